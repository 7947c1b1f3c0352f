//! HTTP requests to the hub, with proxies, redirects and retries.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, Method};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::{HubError, is_plain_name, settings};
use crate::net::{Proxy, Url, masked_url};

const MAX_REDIRECTS: usize = 8;
const RETRY_WAITS: [Duration; 5] = [seconds(1), seconds(2), seconds(4), seconds(8), seconds(8)];
/// The longest wait that the hub may ask for. It is a little over the window of the hub's rate
/// limits.
const LONGEST_WAIT: Duration = seconds(310);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempts {
    /// One try with a short timeout, for when the cache can answer instead.
    Once,
    /// Several tries, with the [`RETRY_WAITS`] between them.
    Retry,
}

/// A successful response whose body has not been read yet.
pub struct Download {
    pub commit: Option<String>,
    /// The hash of the content. The cache stores a file under it, so commits can share the file.
    pub blob: Option<String>,
    pub body: ureq::Body,
}

/// Requests `path` and passes the response to `take`. Both are repeated if the hub is busy or the
/// transfer breaks, as far as `attempts` allows.
pub fn get<T>(
    path: &str,
    attempts: Attempts,
    mut take: impl FnMut(Download) -> Result<T, HubError>,
) -> Result<T, HubError> {
    if let Some(switch) = settings::offline_switch() {
        return Err(HubError::Offline(switch));
    }
    let agent = agent(attempts);
    let mut waits = RETRY_WAITS.into_iter().filter(|_| attempts == Attempts::Retry);
    loop {
        let result = follow(&agent, &Method::GET, path).and_then(&mut take);
        let wait = match &result {
            Err(HubError::Busy { wait, .. }) => waits.next().map(|usual| wait.unwrap_or(usual)),
            Err(HubError::Broken(_)) => waits.next(),
            // Other errors are not retried, so that a machine without a network fails at once.
            _ => None,
        };
        match wait.filter(|wait| *wait <= LONGEST_WAIT) {
            Some(wait) => {
                log::debug!("asking the hub for {path} again in {wait:?}");
                thread::sleep(wait);
            }
            None => return result,
        }
    }
}

/// Asks for the commit with `HEAD` if the response named none. The hub's own client uses `HEAD`,
/// and some mirrors name the commit only then.
pub fn with_commit(path: &str, answer: Download) -> Download {
    let head = || follow(&agent(Attempts::Once), &Method::HEAD, path).ok();
    match answer.commit.is_none().then(head).flatten() {
        Some(head) => Download { body: answer.body, ..head },
        None => answer,
    }
}

/// Sends a request and follows its redirects. ureq cannot do that here, because only the hub's own
/// response names the commit, the token must not reach other hosts, and each host may have another
/// proxy.
fn follow(agent: &ureq::Agent, method: &Method, path: &str) -> Result<Download, HubError> {
    let (endpoint, token) = (settings::endpoint(), settings::token());
    let (mut url, mut commit, mut blob) = (format!("{endpoint}{path}"), None, None);
    let hub = Url::parse(&endpoint).map_err(|_| HubError::Endpoint)?;
    for _ in 0..MAX_REDIRECTS {
        let at = Url::parse(&url).map_err(|_| HubError::Redirects)?;
        let is_hub = at.has_origin_of(&hub);
        let proxy = Proxy::for_server(at.is_tls, &at.host, at.port, settings::variable)?;
        let response = call(agent, method, &url, proxy, token.as_deref().filter(|_| is_hub))?;
        let header = |name| header(response.headers(), name);
        let status = response.status().as_u16();
        log::debug!("{method} {} gave status {status}", masked_url(&url));
        commit = commit.or(header("x-repo-commit").filter(|c| is_plain_name(c)).map(str::to_owned));
        let tag = header("x-linked-etag").or(header("etag").filter(|_| is_hub && status == 200));
        blob = blob.or(tag.and_then(hash_in_etag));
        url = match (status, header("location")) {
            (200, _) => return Ok(Download { commit, blob, body: response.into_body() }),
            (300..=399, Some(next)) => at.follow(next),
            (401 | 403, _) => return Err(HubError::Denied(status)),
            (408 | 429 | 500 | 502..=504, _) => {
                let wait = requested_wait(response.headers(), SystemTime::now());
                return Err(HubError::Busy { status, wait });
            }
            _ => return Err(HubError::Status(status)),
        };
    }
    Err(HubError::Redirects)
}

fn call(
    agent: &ureq::Agent,
    method: &Method,
    url: &str,
    proxy: Option<Proxy>,
    token: Option<&str>,
) -> Result<http::Response<ureq::Body>, HubError> {
    let failed = |cause| match (network(cause), &proxy) {
        (HubError::Network(cause), Some(proxy)) => {
            HubError::Proxied { variable: proxy.variable.clone(), cause }
        }
        (error, _) => error,
    };
    let mut request = if method == Method::HEAD { agent.head(url) } else { agent.get(url) };
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    let tunnel = proxy.as_ref().map(tunnel).transpose().map_err(failed)?;
    request.config().proxy(tunnel).build().call().map_err(failed)
}

fn tunnel(proxy: &Proxy) -> Result<ureq::Proxy, ureq::Error> {
    let Proxy { host, port, login, .. } = proxy;
    let host = if host.contains(':') { &format!("[{host}]") } else { host };
    let mut builder = ureq::Proxy::builder(ureq::ProxyProtocol::Http).host(host).port(*port);
    if let Some(login) = login {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        builder = builder.username(user).password(password);
    }
    builder.build()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Returns an ETag if it is a SHA-1 or SHA-256 hash. A mirror's other ETags may be the same for
/// different files.
fn hash_in_etag(tag: &str) -> Option<String> {
    let hash = tag.trim_start_matches("W/").trim_matches('"');
    let is_hash = matches!(hash.len(), 40 | 64) && hash.bytes().all(|b| b.is_ascii_hexdigit());
    is_hash.then(|| hash.to_owned())
}

/// How long the hub asks the client to wait, by `RateLimit` or else by `Retry-After`. In
/// `RateLimit`, `r` is the number of requests left, and `t` is the whole seconds until more are
/// allowed.
fn requested_wait(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let spent = |limit: &str| {
        let field = |key| limit.split(';').find_map(|f| f.trim().strip_prefix(key)?.parse().ok());
        field("t=").filter(|_| field("r=") == Some(0)).map(|t: u64| seconds(t.saturating_add(1)))
    };
    let limits = header(headers, "ratelimit").unwrap_or_default();
    limits.split(',').filter_map(spent).max().or_else(|| {
        let after = header(headers, "retry-after")?.trim();
        after.parse().ok().map(seconds).or_else(|| {
            Some(httpdate::parse_http_date(after).ok()?.duration_since(now).unwrap_or_default())
        })
    })
}

pub fn network(error: ureq::Error) -> HubError {
    match error {
        ureq::Error::Io(cause) if is_broken_connection(&cause) => HubError::Broken(cause),
        error => HubError::Network(Box::new(error)),
    }
}

pub fn is_broken_connection(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn agent(attempts: Attempts) -> ureq::Agent {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(if roots.is_empty() {
            RootCerts::WebPki
        } else {
            RootCerts::new_with_certs(&roots)
        });
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(seconds(5)))
        .timeout_connect(Some(seconds(5)))
        .timeout_recv_response(Some(seconds(if attempts == Attempts::Once { 10 } else { 60 })))
        .timeout_global(Some(seconds(3600)))
        .build()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_rate_limit_says_how_long_to_wait_or_else_retry_after_does() {
        for (limit, after, expected) in [
            (r#""api";r=0;t=55"#, "3", Some(56)),
            (r#""api";r=4;t=55, "resolvers"; r=0; t=9"#, "", Some(10)),
            (r#""api";r=4;t=55"#, "3", Some(3)),
            ("", "Thu, 01 Jan 1970 00:01:07 GMT", Some(7)),
            ("", "Thu, 01 Jan 1970 00:00:07 GMT", Some(0)),
            ("r=0;t=18446744073709551615", "", Some(u64::MAX)),
            ("r=0", "soon", None),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("ratelimit", limit.parse().unwrap());
            headers.insert("retry-after", after.parse().unwrap());
            let wait = requested_wait(&headers, SystemTime::UNIX_EPOCH + seconds(60));
            assert_eq!(wait, expected.map(seconds), "{limit} {after}");
        }
    }
}
