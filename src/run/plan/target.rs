//! Checks the settings that say where requests go, and where metrics are read.

use std::env;
use std::net::{IpAddr, Ipv6Addr};

use super::error::PlanError;
use super::note::FlagNote;
use crate::metrics::Metric;
use crate::net::settings::ServerSettings;
use crate::net::{EnvironmentKey, Proxy, Target};
use crate::protocol::{DIALECTS, Dialect};

const MAX_TARGETS: usize = 256;

/// Returns the servers, and the dialect that their endpoint speaks.
pub fn targets(
    server: &ServerSettings,
    notes: &mut Vec<FlagNote>,
) -> Result<(Vec<Target>, &'static Dialect), PlanError> {
    let backend = server.backend.clone().unwrap_or_default();
    let chosen = Dialect::named(&backend).unwrap_or(DIALECTS[0]);
    for (flag, values) in [("--base-url", &server.base_url), ("--ip-list", &server.ip_list)] {
        if let Some(at) = values.iter().skip(1).position(|value| !is_plainly_address(value)) {
            return Err(PlanError::StrayAddress(flag, at + 2));
        }
    }
    let mut urls: Vec<_> = server.base_url.iter().chain(&server.ip_list).cloned().collect();
    if urls.is_empty() {
        let (host, port) = (&server.host, server.port.unwrap_or_default());
        urls.push(match host.parse::<Ipv6Addr>() {
            Ok(address) => format!("[{address}]:{port}"),
            Err(_) => format!("{host}:{port}"),
        });
    }
    if urls.len() > MAX_TARGETS {
        return Err(PlanError::TooManyTargets(MAX_TARGETS));
    }
    let (mut targets, mut dialect) = (Vec::<Target>::new(), None);
    for url in urls {
        let mut target = Target::new(&url, chosen, server.endpoint.as_deref())?;
        target.set_headers(chosen, &server.header)?;
        let of_environment =
            || EnvironmentKey::find(&target.vendors(), chosen, |name| env::var(name).ok());
        match server.api_key.clone().map_or_else(of_environment, EnvironmentKey::Found) {
            EnvironmentKey::Found(key) => target.set_key(chosen, &key)?,
            EnvironmentKey::Withheld(variable) if !target.has_credentials() => {
                notes.push(FlagNote::KeyWithheld { variable, origin: target.origin() });
            }
            _ => {}
        }
        target.set_proxy()?;
        let mismatch = |suffix| PlanError::Endpoint { backend: backend.clone(), suffix };
        let spoken =
            chosen.at(target.endpoint.split('?').next().unwrap_or_default()).map_err(mismatch)?;
        if !std::ptr::eq(*dialect.get_or_insert(spoken), spoken) {
            return Err(PlanError::MixedEndpoints);
        }
        targets.push(target);
    }
    if let Some(Proxy { variable, host, port, .. }) = targets.iter().find_map(|it| it.proxy.clone())
    {
        notes.push(FlagNote::Proxied { host, port, variable });
    }
    Ok((targets, dialect.unwrap_or(chosen)))
}

/// Whether `word` can only be an address. `--base-url` takes every word up to the next flag, so a
/// stray word would otherwise be looked up as a host, and that host would be sent the API key.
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

/// Returns each host and path that `--server-metrics` points to. The run's API key and headers go
/// only to the run's own servers.
pub fn metrics_sources(
    given: Option<&str>,
    targets: &[Target],
) -> Result<Vec<(Target, String)>, PlanError> {
    let Some(given) = given else { return Ok(Vec::new()) };
    if given.starts_with('/') {
        given.parse::<http::uri::PathAndQuery>().map_err(|_| PlanError::MetricsUrl)?;
        return Ok(targets.iter().map(|it| (it.clone(), it.root_path(given))).collect());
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

/// Returns the host and path of each DCGM exporter. One that was given twice is listed once.
pub fn gpu_sources(
    urls: &[String],
    targets: &[Target],
) -> Result<Vec<(Target, String)>, PlanError> {
    let mut sources = Vec::<(Target, String)>::new();
    for url in urls {
        let source = metrics_sources(Some(url), targets).ok().filter(|_| !url.starts_with('/'));
        let is_new = |(new, path): &(Target, String)| {
            !sources.iter().any(|it| it.0.origin() == new.origin() && it.1 == *path)
        };
        let source = source.ok_or(PlanError::GpuMetricsUrl)?.pop().filter(is_new);
        sources.extend(source);
    }
    Ok(sources)
}
