//! The server under test: its address, its paths and the headers that it is sent.

use std::net::IpAddr;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::proxy::{Proxy, ProxyError, basic_authorization};
use super::secrets::Secrets;
use super::url::{PUBLIC_PARAMETER, Url, UrlError};
use super::vendor::Vendor;
use crate::protocol::Dialect;
use crate::wire::request::HeadTemplate;

/// The headers that can carry an API key.
const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

/// Why the server's address or headers cannot be used. No message repeats a URL or a header, since either
/// may hold a key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error(
        "the server's address is not a valid URL. Write it like --base-url http://127.0.0.1:8000"
    )]
    Url,
    #[error("--base-url must start with http:// or https://")]
    Scheme,
    #[error("--endpoint is not a valid path. Write it like /v1/completions")]
    Endpoint,
    #[error("--header value number {0} is not NAME=VALUE. Quote a value that holds spaces")]
    HeaderForm(usize),
    #[error("--header value number {0} holds a line break or another control character. Remove it")]
    HeaderValue(usize),
    #[error("--header cannot set {0}, which tokenwire works out for each request. Remove it")]
    HeaderReserved(HeaderName),
    #[error(
        "the API key holds a line break or another control character. Check --api-key, OPENAI_API_KEY and ANTHROPIC_API_KEY"
    )]
    Key,
    #[error(transparent)]
    Proxy(#[from] ProxyError),
}

/// One server under test.
#[derive(Clone)]
pub struct Target {
    pub is_tls: bool,
    /// The name or the address. An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    pub proxy: Option<Proxy>,
    pub headers: HeaderMap,
    pub secrets: Secrets,
    /// The path and query that requests are posted to.
    pub endpoint: String,
    url: Url,
    /// The URL's path, without any endpoint that it names.
    base_path: String,
    /// The URL already settles the API's version, so the `/v1` of a default endpoint is not added to it.
    has_version: bool,
}

impl Target {
    /// Requests go to `endpoint` if it is given, or else to the endpoint that the URL names, or else to
    /// the dialect's default.
    pub fn new(url: &str, dialect: &Dialect, endpoint: Option<&str>) -> Result<Self, TargetError> {
        let url = Url::parse(url).map_err(|error| match error {
            UrlError::Malformed => TargetError::Url,
            UrlError::Scheme => TargetError::Scheme,
        })?;
        let path = url.path().trim_end_matches('/');
        let named_dialect = Dialect::serving(path).filter(|_| endpoint.is_none());
        let base_path =
            named_dialect.and_then(|d| path.strip_suffix(d.path_suffix)).unwrap_or(path);
        let mut target = Self {
            is_tls: url.is_tls,
            host: url.host.clone(),
            port: url.port,
            proxy: None,
            headers: HeaderMap::new(),
            secrets: Secrets::default(),
            endpoint: String::new(),
            url: url.clone(),
            base_path: base_path.trim_end_matches('/').to_owned(),
            has_version: named_dialect.is_some_and(|named| named.endpoint.starts_with("/v1/"))
                || holds_version(path),
        };
        target.add_query_secrets(url.query().unwrap_or_default());
        target.endpoint = match endpoint {
            Some(given) => target.given_path(given)?,
            None if named_dialect.is_some() => target.join(path, ""),
            None => target.api_path(dialect.endpoint),
        };
        Ok(target)
    }

    /// Returns the scheme, the host and the port, which are the part of the URL that is safe to show.
    pub fn origin(&self) -> String {
        format!("{}://{}", if self.is_tls { "https" } else { "http" }, self.url.host_port)
    }

    /// Returns the vendors that the `Host` header and the URL name. The two can differ if the server is
    /// reached through a tunnel.
    pub fn vendors(&self) -> Vec<Vendor> {
        let named = self.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let named = named.and_then(|host| host.split(':').next());
        named.into_iter().chain([self.host.as_str()]).filter_map(Vendor::of_host).collect()
    }

    pub fn vendor(&self) -> Option<Vendor> {
        self.vendors().first().copied()
    }

    /// Whether the host is known to refuse fields that its API lacks.
    pub fn is_strict(&self) -> bool {
        self.vendor().is_some_and(Vendor::is_strict)
    }

    /// Whether a header or the URL's login already says who is calling.
    pub fn has_credentials(&self) -> bool {
        KEY_HEADERS.iter().any(|name| self.headers.contains_key(*name))
    }

    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    }

    /// Returns the path and query for a standard path of the API, such as `/v1/models`.
    pub fn api_path(&self, path: &str) -> String {
        match path.strip_prefix("/v1") {
            Some(versionless) if self.has_version => self.join(&self.base_path, versionless),
            _ => self.root_path(path),
        }
    }

    /// Returns the path and query for `--endpoint`. It is appended to the base path as it is, except that
    /// `/v1` is not doubled.
    fn given_path(&mut self, path: &str) -> Result<String, TargetError> {
        let path = format!("/{}", path.trim_start_matches('/'));
        let parsed = path.parse::<http::uri::PathAndQuery>().map_err(|_| TargetError::Endpoint)?;
        self.add_query_secrets(parsed.query().unwrap_or_default());
        if path.starts_with("/v1/") {
            return Ok(self.root_path(&path));
        }
        Ok(self.join(&self.base_path, &path))
    }

    /// Returns the URL's own base path and query, if it has a path.
    pub fn own_path(&self) -> Option<String> {
        (!self.base_path.is_empty()).then(|| self.join(&self.base_path, ""))
    }

    /// Returns the path and query for a path that is not under `/v1`, such as `/metrics`.
    pub fn root_path(&self, path: &str) -> String {
        self.join(self.base_path.strip_suffix("/v1").unwrap_or(&self.base_path), path)
    }

    fn join(&self, base: &str, path: &str) -> String {
        let Some(query) = self.url.query() else { return format!("{base}{path}") };
        format!("{base}{path}{}{query}", if path.contains('?') { '&' } else { '?' })
    }

    /// Adds the values of a query to the secrets.
    fn add_query_secrets(&mut self, query: &str) {
        let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        for (name, value) in pairs.filter(|(name, _)| *name != PUBLIC_PARAMETER) {
            self.secrets.add_named(name, value);
        }
    }

    /// Sets the default headers and then the `given` ones, which have the form `NAME=VALUE` and override them.
    pub fn set_headers(&mut self, dialect: &Dialect, given: &[String]) -> Result<(), TargetError> {
        let value = |text: &str, error| HeaderValue::from_bytes(text.as_bytes()).map_err(|_| error);
        self.headers.insert(header::HOST, value(&self.url.host_port, TargetError::Url)?);
        for (name, default) in [
            (header::USER_AGENT, concat!("tokenwire/", env!("CARGO_PKG_VERSION"))),
            (header::ACCEPT, "*/*"),
            (header::ACCEPT_ENCODING, "identity"),
            (header::CONTENT_TYPE, "application/json"),
        ] {
            self.headers.insert(name, HeaderValue::from_static(default));
        }
        for &(name, default) in dialect.headers {
            self.headers.insert(name, HeaderValue::from_static(default));
        }
        let mut user_headers = HeaderMap::new();
        for (header, number) in given.iter().zip(1..) {
            let (name, text) = header.split_once('=').ok_or(TargetError::HeaderForm(number))?;
            let name: HeaderName =
                name.trim().parse().map_err(|_| TargetError::HeaderForm(number))?;
            if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
                return Err(TargetError::HeaderReserved(name));
            }
            self.secrets.add_named(name.as_str(), text.trim());
            user_headers.insert(name, value(text.trim(), TargetError::HeaderValue(number))?);
        }
        if let Some(login) = self.url.login.clone().filter(|login| !login.is_empty()) {
            let basic = self.add_login_secrets(&login);
            self.headers.insert(header::AUTHORIZATION, value(&basic, TargetError::Url)?);
        }
        self.headers.extend(user_headers);
        Ok(())
    }

    /// Adds the API key to the headers, without replacing any. Call [`Self::set_headers`] first.
    pub fn set_key(&mut self, dialect: &Dialect, key: &str) -> Result<(), TargetError> {
        let key = key.trim();
        self.secrets.add(key);
        let takes_one = self.vendor().is_some_and(Vendor::takes_one_key_header);
        if key.is_empty() || (takes_one && self.has_credentials()) {
            return Ok(());
        }
        let is_azure = matches!(self.vendor(), Some(Vendor::Azure | Vendor::AzureFoundry));
        let own = dialect.key_header.or(is_azure.then_some("api-key"));
        // Servers that only imitate Anthropic's API look for a bearer token.
        let bearer =
            (own.is_none() || !takes_one).then(|| ("authorization", format!("Bearer {key}")));
        for (name, text) in bearer.into_iter().chain(own.map(|name| (name, key.to_owned()))) {
            let value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| TargetError::Key)?;
            self.headers.entry(name).or_insert(value);
        }
        Ok(())
    }

    /// Uses the proxy that the environment names. Plain HTTP requests go to the proxy itself, so they carry
    /// its login in a header. TLS goes through a tunnel instead.
    pub fn set_proxy(&mut self) -> Result<(), TargetError> {
        self.proxy =
            Proxy::for_server(self.is_tls, &self.host, self.port, |name| std::env::var(name).ok())?;
        if let Some(login) = self.proxy.as_ref().and_then(|proxy| proxy.login.clone()) {
            let basic =
                HeaderValue::try_from(self.add_login_secrets(&login)).ok().filter(|_| !self.is_tls);
            self.headers.extend(basic.map(|basic| (header::PROXY_AUTHORIZATION, basic)));
        }
        Ok(())
    }

    /// Returns the head of a request. Through a proxy without a tunnel, it names the whole URL.
    pub fn head(&self, method: &http::Method, path: &str) -> HeadTemplate {
        let origin =
            if self.proxy.is_some() && !self.is_tls { self.origin() } else { String::new() };
        HeadTemplate::new(method, &(origin + path), &self.headers)
    }

    /// Adds a login to the secrets, and returns the value of its `Authorization` header.
    fn add_login_secrets(&mut self, login: &str) -> String {
        let basic = basic_authorization(login);
        self.secrets.add(&basic);
        self.secrets.add_login(login);
        basic
    }
}

/// Whether `path` already says which version of the API it means, so that `/chat/completions`
/// follows it directly. A version further up may be a proxy's own, so only known forms count.
fn holds_version(path: &str) -> bool {
    let is_version = |segment: &str| {
        segment.strip_prefix('v').is_some_and(|n| n.starts_with(|c: char| c.is_ascii_digit()))
    };
    match Vec::from_iter(path.split('/'))[..] {
        [.., last] | [.., last, "openai"] if is_version(last) => true,
        // This is a path of Vertex AI.
        [.., version, "projects", _, "locations", _, "endpoints", _] => is_version(version),
        // In Cloudflare's AI Gateway, an account and a gateway follow the version.
        ["", "v1", _, _, "compat" | "openai"] => true,
        // Azure's deployments have their version in the query.
        _ => path.contains("/openai/deployments/"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(url: &str) -> Target {
        with_header(url, "a=b").unwrap()
    }

    fn with_header(url: &str, header: &str) -> Result<Target, TargetError> {
        let chat = Dialect::named("openai-chat").unwrap();
        let mut target = Target::new(url, chat, None)?;
        target.set_headers(chat, &[header.to_owned()])?;
        target.set_key(chat, "sk-test").map(|()| target)
    }

    #[test]
    fn joins_the_usual_endpoint() {
        for (url, path) in [
            ("localhost:8000", "/v1/chat/completions"),
            ("http://h/v1/", "/v1/chat/completions"),
            ("http://h/llm", "/llm/v1/chat/completions"),
            ("http://h/v1/chat/completions", "/v1/chat/completions"),
            ("https://h/v1beta/openai/", "/v1beta/openai/chat/completions"),
            (
                "https://h/v1beta1/projects/p/locations/l/endpoints/openapi",
                "/v1beta1/projects/p/locations/l/endpoints/openapi/chat/completions",
            ),
            ("https://h/v1/me/gate/compat", "/v1/me/gate/compat/chat/completions"),
            ("http://h/api/v1/pods/p/proxy", "/api/v1/pods/p/proxy/v1/chat/completions"),
            (
                "https://h/openai/deployments/d?api-version=1",
                "/openai/deployments/d/chat/completions?api-version=1",
            ),
        ] {
            assert_eq!(target(url).endpoint, path);
        }
    }

    #[test]
    fn appends_a_given_endpoint() {
        for (url, given, path) in [
            ("http://h/v1", "/v1/completions", "/v1/completions"),
            ("http://h/v1", "completions", "/v1/completions"),
            ("http://h/a?b=1", "/c/completions?d=2", "/a/c/completions?d=2&b=1"),
        ] {
            assert_eq!(target(url).given_path(given).unwrap(), path);
        }
        assert_eq!(target("h").given_path("/a b\r\n"), Err(TargetError::Endpoint));
    }

    #[test]
    fn knows_the_strict_hosts() {
        assert!(target("https://API.openai.com/v1").is_strict());
        assert!(!target("https://notopenai.com").is_strict());
        assert!(!target("https://api.openai.com.example").is_strict());
        let azure = target("https://mine.openai.azure.com:443");
        assert!(azure.is_strict());
        assert_eq!(azure.headers["api-key"], "sk-test");
    }

    #[test]
    fn hosts_that_refuse_two_key_headers_get_one() {
        let messages = Dialect::named("anthropic").unwrap();
        for (url, header, expected) in [
            ("https://api.anthropic.com", "a=b", &["x-api-key"][..]),
            ("https://bedrock-mantle.us-east-1.api.aws/anthropic", "a=b", &["x-api-key"]),
            ("https://aws-external-anthropic.us-west-2.api.aws", "a=b", &["x-api-key"]),
            (
                "https://bedrock-mantle.eu-west-1.api.aws",
                "Authorization=Bearer b",
                &["authorization"],
            ),
            ("http://h", "a=b", &["authorization", "x-api-key"]),
        ] {
            let mut target = Target::new(url, messages, None).unwrap();
            target.set_headers(messages, &[header.to_owned()]).unwrap();
            target.set_key(messages, "k").unwrap();
            let sent = KEY_HEADERS.into_iter().filter(|name| target.headers.contains_key(*name));
            assert_eq!(Vec::from_iter(sent), expected, "{url}");
        }
    }

    #[test]
    fn a_login_becomes_a_header_and_is_not_shown() {
        let target = target("http://me:p%40ss@[::1]:81/?key=abcdefgh");
        assert_eq!((target.host.as_str(), target.port), ("::1", 81));
        assert_eq!(target.origin(), "http://[::1]:81");
        assert_eq!(target.headers["authorization"], "Basic bWU6cEBzcw==");
        assert_eq!(target.secrets.clean_message("p@ss abcdefgh"), "[redacted] [redacted]");
    }

    #[test]
    fn refuses_bad_addresses_and_headers() {
        let error = |url, header| with_header(url, header).err();
        assert_eq!(error("ftp://h", "a=b"), Some(TargetError::Scheme));
        assert_eq!(error("http://h:99999", "a=b"), Some(TargetError::Url));
        assert_eq!(error("h", "a: b"), Some(TargetError::HeaderForm(1)));
        assert_eq!(error("h", "a=b\r\nc: d"), Some(TargetError::HeaderValue(1)));
    }
}
