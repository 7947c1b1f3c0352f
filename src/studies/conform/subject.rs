//! Sets up both sides of the subject, and says what to check if the control case does not get through.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::adapter::Adapter;
use super::api::Api;
use super::gateway::Gateway;
use super::judge::Reason;
use super::patience::Patience;
use super::player::{Player, Subject, Trial};
use super::results::{EarlyEnd, Results, Role};
use super::settings::ConformSettings;
use super::upstream::Upstream;
use crate::net::{Secrets, redaction};
use crate::record::Nanos;
use crate::run::config::Config;
use crate::run::plan::Plan;
use crate::run::route_to;
use crate::studies::StudyError;
use crate::studies::upstream_settings::local_url;

/// Some gateways lose a reply whose head comes at once. One case tests that, and the others wait this long.
const HEAD_DELAY: Nanos = Nanos::from_millis(10);

/// Starts the upstream and any adapter. Returns their player, and results that are still empty.
pub fn connect<'a>(
    settings: &ConformSettings,
    api: Api,
    interrupt: &'a Arc<AtomicBool>,
) -> Result<(Player<'a>, Results), StudyError> {
    let listen = |head_delay| {
        let address = settings.upstream.address();
        Upstream::start(address, &settings.model, head_delay)
            .map_err(|cause| StudyError::Listen { address, cause })
    };
    let (upstream, subject, results) = match (&settings.base_url, settings.command.first()) {
        (Some(url), _) => {
            let plan = Plan::new(&gateway_config(settings, url, api))?;
            let target = plan.targets.first().ok_or(StudyError::Incomplete(NO_SUBJECT))?;
            let gateway = Gateway {
                route: route_to(&plan, target, interrupt)?,
                head: target.head(&http::Method::POST, &target.endpoint),
                model: settings.model.clone(),
                kept: Mutex::default(),
                has_endless_bodies: AtomicBool::default(),
            };
            let results = Results::new(Role::Gateway, target.origin(), api, plan.secrets.clone());
            (listen(HEAD_DELAY)?, Subject::Gateway(gateway.into()), results)
        }
        (None, Some(program)) => {
            let upstream = listen(Nanos::ZERO)?;
            let adapter = Adapter::start(&settings.command, local_url(upstream.address) + "/v1");
            let program = program.to_string_lossy().into_owned();
            let adapter = adapter.map_err(|cause| StudyError::NoAdapter { program, cause })?;
            let mut secrets = Secrets::default();
            let name = redaction::mask_description(&name_of(settings), &mut secrets);
            (upstream, Subject::Client(adapter), Results::new(Role::Client, name, api, secrets))
        }
        (None, None) => return Err(StudyError::Incomplete(NO_SUBJECT)),
    };
    let patience = Patience { limit: settings.timeout, interrupt };
    Ok((Player { upstream, subject, patience }, results))
}

const NO_SUBJECT: &str = "conform needs a subject. Give a gateway with --base-url and --upstream-port, or a client's adapter after `--`";

/// A gateway is reached just as `run` would reach it.
fn gateway_config(settings: &ConformSettings, url: &str, api: Api) -> Config {
    let mut config = Config::default();
    let server = &mut config.server;
    (server.base_url, server.backend) = (vec![url.to_owned()], Some(api.to_string()));
    (server.model, server.api_key) = (Some(settings.model.clone()), settings.api_key.clone());
    (server.ca_cert, server.insecure) = (settings.ca_cert.clone(), settings.insecure);
    server.header.clone_from(&settings.header);
    config
}

/// Names an adapter by its program and its script. Its other arguments may hold a key.
fn name_of(settings: &ConformSettings) -> String {
    let words = settings.command.iter().map(Path::new).enumerate();
    let files = words.filter(|(nth, word)| *nth == 0 || word.is_file());
    Vec::from_iter(files.filter_map(|(_, word)| Some(word.file_name()?.to_string_lossy())))
        .join(" ")
}

/// `control` is the trial of the control case, which has failed.
pub fn what_to_check(control: &Trial, player: &Player<'_>) -> EarlyEnd {
    let (api, address) = (control.exchange.stream.api, player.upstream.address);
    let wire = control.answer.as_ref().and_then(|answer| answer.wire.as_ref());
    let check = match (&control.reason, wire.map(|wire| wire.status), player.upstream.stray_request()) {
        (Some(Reason::Died(_) | Reason::BadAnswer(_)), ..) => {
            "that the adapter stays running, and writes nothing to stdout but one JSON line with `text`, `finish` and `error` for each line that it reads".to_owned()
        }
        (Some(Reason::Hang(_)), ..) if !player.is_gateway() => {
            "that the adapter reads a line at a time, and flushes each answer".to_owned()
        }
        _ if control.has_reached_upstream() && api == Api::Messages => {
            format!("that the subject streams in the API `{api}`, and keeps each event's `event:` line")
        }
        _ if control.has_reached_upstream() => {
            format!("that the subject streams in the API `{api}`, or choose another with --backend")
        }
        (.., Some(stray)) => format!(
            "--backend, and that the prompt is sent unchanged: the upstream got `{stray}`, and waited for the prompt at a path that ends in {}",
            api.path()
        ),
        _ if !player.is_gateway() => "that the adapter sends its request to the `base_url` that it is given".to_owned(),
        (_, Some(None), _) => "that the gateway is running at --base-url".to_owned(),
        (_, Some(Some(401 | 403)), _) => "--api-key".to_owned(),
        _ => format!("that the gateway knows the model in --model, and forwards it to {address}, where no request came"),
    };
    EarlyEnd::ControlFailed { check }
}
