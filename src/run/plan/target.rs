//! Checks the settings that say where requests go and what their bodies hold.

use std::env;
use std::net::{IpAddr, Ipv6Addr};

use serde_json::{Map, Value, json};

use super::error::PlanError;
use super::note::FlagNote;
use crate::metrics::Metric;
use crate::net::{EnvironmentKey, Target, Vendor};
use crate::protocol::{BodyOptions, DIALECTS, Dialect};
use crate::run::config;
use crate::sys::text_file;

pub const MAX_TARGETS: usize = 256;

impl config::Server {
    /// The servers, and the dialect that their endpoint speaks.
    pub(super) fn targets(
        &self,
        notes: &mut Vec<FlagNote>,
    ) -> Result<(Vec<Target>, &'static Dialect), PlanError> {
        let backend = self.backend.clone().unwrap_or_default();
        let chosen = Dialect::named(&backend).unwrap_or(DIALECTS[0]);
        for (flag, values) in [("--base-url", &self.base_url), ("--ip-list", &self.ip_list)] {
            if let Some(at) = values.iter().skip(1).position(|value| !is_plainly_address(value)) {
                return Err(PlanError::StrayAddress(flag, at + 2));
            }
        }
        let mut urls: Vec<_> = self.base_url.iter().chain(&self.ip_list).cloned().collect();
        if urls.is_empty() {
            let (host, port) =
                (self.host.as_deref().unwrap_or("127.0.0.1"), self.port.unwrap_or_default());
            urls.push(match host.parse::<Ipv6Addr>() {
                Ok(address) => format!("[{address}]:{port}"),
                Err(_) => format!("{host}:{port}"),
            });
        }
        if urls.len() > MAX_TARGETS {
            return Err(PlanError::TooManyTargets);
        }
        let (mut targets, mut dialect) = (Vec::new(), None);
        for url in urls {
            let mut target = Target::new(&url, chosen, self.endpoint.as_deref())?;
            target.set_headers(chosen, &self.header)?;
            let of_environment =
                || EnvironmentKey::find(&target.vendors(), chosen, |name| env::var(name).ok());
            match self.api_key.clone().map_or_else(of_environment, EnvironmentKey::Found) {
                EnvironmentKey::Found(key) => target.set_key(chosen, &key)?,
                EnvironmentKey::Withheld(variable) if !target.has_credentials() => {
                    notes.push(FlagNote::KeyWithheld { variable, origin: target.origin() });
                }
                _ => {}
            }
            target.set_proxy()?;
            let mismatch = |suffix| PlanError::Endpoint { backend: backend.clone(), suffix };
            let spoken = chosen
                .at(target.endpoint.split('?').next().unwrap_or_default())
                .map_err(mismatch)?;
            if !std::ptr::eq(*dialect.get_or_insert(spoken), spoken) {
                return Err(PlanError::MixedEndpoints);
            }
            targets.push(target);
        }
        Ok((targets, dialect.unwrap_or(chosen)))
    }
}

/// A list takes every word up to the next flag, and a bare word would be looked up and sent the key.
fn is_plainly_address(word: &str) -> bool {
    let authority = word.trim().split(['/', '?']).next().unwrap_or_default();
    // A limit such as `ttft:200` has strayed from `--goodput`.
    let has_port = |(host, port): (&str, &str)| {
        !host.is_empty() && Metric::named(host).is_none() && port.parse::<u16>().is_ok()
    };
    word.contains("://")
        || authority.rsplit_once(':').is_some_and(has_port)
        || authority.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

/// Where `--server-metrics` points. The run's key and headers go only to the run's own servers.
pub fn metrics_sources(
    given: Option<&str>,
    targets: &[Target],
) -> Result<Vec<(Target, String)>, PlanError> {
    let Some(given) = given else { return Ok(Vec::new()) };
    if given.starts_with('/') {
        given.parse::<http::uri::PathAndQuery>().map_err(|_| PlanError::MetricsUrl)?;
        return Ok(targets
            .iter()
            .map(|target| (target.clone(), target.root_path(given)))
            .collect());
    }
    let mut source =
        Target::new(given, DIALECTS[0], Some("/")).map_err(|_| PlanError::MetricsUrl)?;
    source.set_headers(DIALECTS[0], &[])?;
    source.set_proxy()?;
    if let Some(own) = targets.iter().find(|target| target.origin() == source.origin()) {
        source.headers = own.headers.clone();
    }
    let path = source.own_path().unwrap_or_else(|| source.root_path("/metrics"));
    Ok(vec![(source, path)])
}

impl config::Body {
    /// `wants_full_length` is the dataset's wish, which a strict host would refuse.
    pub(super) fn options(
        &self,
        dialect: &Dialect,
        targets: &[Target],
        wants_full_length: bool,
    ) -> Result<BodyOptions, PlanError> {
        let given = [
            ("temperature", self.temperature.map(Value::from)),
            ("top_p", self.top_p.map(Value::from)),
            ("top_k", self.top_k.map(Value::from)),
            ("min_p", self.min_p.map(Value::from)),
            ("frequency_penalty", self.frequency_penalty.map(Value::from)),
            ("presence_penalty", self.presence_penalty.map(Value::from)),
            ("repetition_penalty", self.repetition_penalty.map(Value::from)),
        ];
        let mut overrides = self.hyperparameters()?;
        // A flag wins over the file, and either goes under the dialect's own name.
        let given = given.map(|(key, value)| {
            let from_file = overrides.remove(key);
            (key, value.or(from_file))
        });
        overrides.extend(self.extra_body.clone().unwrap_or_default());
        let strict = targets.iter().any(Target::is_strict);
        let mut withheld = self.without_fields.clone();
        let keeps_eos = self.no_ignore_eos || self.disable_ignore_eos;
        withheld.extend(keeps_eos.then(|| "ignore_eos".to_owned()));
        let options = BodyOptions {
            ignore_eos: (self.ignore_eos || (wants_full_length && !strict))
                && !withheld.iter().any(|name| name == "ignore_eos"),
            sampling: given
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?)))
                .collect(),
            whole_replies: self.non_streaming || overrides.get("stream") == Some(&json!(false)),
            strict,
            has_early_api: targets.iter().any(|target| target.vendor() == Some(Vendor::Mistral)),
            bare: self.no_ignore_eos,
            limit_field: self.max_tokens_field,
            logprobs: self.logprobs,
            overrides,
            withheld,
        };
        match dialect.unusable_flags(&options).join(" or ") {
            flags if flags.is_empty() => Ok(options),
            flags => Err(PlanError::UnusableFlags {
                instead: match flags.as_str() {
                    "--non-streaming" => "give --endpoint the path that ends in /generate",
                    _ if flags.contains("other than json") => "ask for json",
                    _ if flags.contains("response_format") => "ask for pcm",
                    _ => "put the server's own field in --extra-body",
                },
                flags,
                backend: dialect.names.first().copied().unwrap_or_default(),
            }),
        }
    }

    fn hyperparameters(&self) -> Result<Map<String, Value>, PlanError> {
        let Some(path) = &self.hyperparameter_path else { return Ok(Map::new()) };
        let error = |cause: String| PlanError::Hyperparameters { path: path.clone(), cause };
        let text = text_file::read_text(path).map_err(|cause| error(cause.to_string()))?;
        let fields: Option<_> = text_file::parse_yaml(&text).map_err(error)?;
        Ok(fields.unwrap_or_default())
    }
}
