//! Finds the proxy for a server in `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`.

use std::net::IpAddr;

use base64::Engine as _;

use super::url::{Url, host_and_port};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    /// The environment variable that named the proxy.
    pub variable: String,
    pub host: String,
    pub port: u16,
    /// The `user:password` in the proxy's URL.
    pub login: Option<String>,
}

/// Names the variable that holds no usable proxy. Its value is not repeated, since it may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} is not the URL of a plain HTTP proxy. Write it like http://proxy:3128, or add the host to no_proxy"
)]
pub struct ProxyError(String);

impl Proxy {
    /// Returns the proxy to use for a server, or `None` for a direct connection. A server on this machine
    /// is always reached directly. `variable` reads an environment variable.
    pub fn for_server(
        is_tls: bool,
        host: &str,
        port: u16,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, ProxyError> {
        let either_case = |name: &str| {
            let mut names = [name.to_owned(), name.to_uppercase()].into_iter();
            names.find_map(|name| {
                Some((variable(&name).filter(|value| !value.trim().is_empty())?, name))
            })
        };
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let is_exempt = either_case("no_proxy").is_some_and(|(list, _)| {
            list.split([',', ' ']).any(|entry| entry_matches(entry, &host, port))
        });
        let named = either_case(if is_tls { "https_proxy" } else { "http_proxy" })
            .or_else(|| either_case("all_proxy"));
        let named = named.filter(|_| !is_exempt && !is_local(&host));
        named
            .map(|(url, variable)| Self::parse(&url, &variable).ok_or(ProxyError(variable)))
            .transpose()
    }

    /// Returns the value of the `Proxy-Authorization` header, if the proxy has a login.
    pub fn authorization(&self) -> Option<String> {
        self.login.as_deref().map(basic_authorization)
    }

    fn parse(url: &str, variable: &str) -> Option<Self> {
        let Url { host, port, login, .. } =
            Url::parse_origin(url).ok().filter(|url| !url.is_tls)?;
        Some(Self { variable: variable.to_owned(), host, port, login })
    }
}

pub fn basic_authorization(login: &str) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login))
}

fn is_local(host: &str) -> bool {
    let address = host.parse().map(|address: IpAddr| address.to_canonical());
    address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
        || entry_matches("localhost", host, 0)
}

/// Whether an entry of `no_proxy` matches a server. An entry is `*`, a network such as `10.0.0.0/8`, or an
/// address or a domain with or without a port.
fn entry_matches(entry: &str, host: &str, port: u16) -> bool {
    let entry = entry.trim().to_ascii_lowercase();
    let bits = |text: &str| match text.parse().ok()? {
        IpAddr::V4(address) => Some((u128::from(address.to_bits()), 32_u32)),
        IpAddr::V6(address) => Some((address.to_bits(), 128)),
    };
    if let Some((network, length)) = entry.split_once('/') {
        return match (bits(network), bits(host), length.parse()) {
            (Some((network, width)), Some((address, own_width)), Ok(length))
                if width == own_width =>
            {
                (network ^ address).unbounded_shr(width.saturating_sub(length)) == 0
            }
            _ => false,
        };
    }
    // An IPv6 address may come without its brackets.
    let host_port = entry.trim_start_matches(['*', '.']);
    let (name, own_port) = host_and_port(host_port).unwrap_or((host_port.to_owned(), None));
    let is_named = match bits(host) {
        Some(address) => bits(&name) == Some(address),
        None => format!(".{host}").ends_with(&format!(".{}", name.trim_end_matches('.'))),
    };
    entry == "*" || (is_named && own_port.is_none_or(|own| own == port))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(host: &str, url: &str, no_proxy: &str) -> Result<Option<Proxy>, ProxyError> {
        let variables = [("HTTPS_PROXY", url), ("http_proxy", "other"), ("no_proxy", no_proxy)];
        Proxy::for_server(true, host, 443, |name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn loopback_and_listed_hosts_go_direct() {
        for (host, no_proxy, is_direct) in [
            ("LocalHost", "", true),
            ("127.0.0.9", "", true),
            ("::1", "", true),
            ("a.corp.test", "x, .corp.test", true),
            ("corp.test", "*.corp.test:443", true),
            ("corp.test", "corp.test:80", false),
            ("notcorp.test", "corp.test,", false),
            ("192.0.2.7", "192.0.2.0/29", true),
            ("192.0.2.8", "192.0.2.0/29,2.8", false),
            ("2001:db8::1", "2001:DB8:0::1", true),
            ("2001:db8::1", "[2001:db8::1]:443", true),
            ("2001:db8::1", "[2001:db8::1]:80", false),
            ("any.test", "*", true),
        ] {
            assert_eq!(
                proxy(host, "p:1", no_proxy).unwrap().is_none(),
                is_direct,
                "{host} {no_proxy}"
            );
        }
    }

    #[test]
    fn reads_the_login_and_refuses_other_kinds_of_proxy() {
        let found = proxy("a.test", "http://me:p%40ss@[::1]:3128/", "").unwrap().unwrap();
        assert_eq!(
            (found.host.as_str(), found.port, found.login.as_deref()),
            ("::1", 3128, Some("me:p@ss"))
        );
        let unescaped = proxy("a.test", "me:1/#?@@p", "").unwrap().unwrap();
        assert_eq!((unescaped.port, unescaped.login.as_deref()), (80, Some("me:1/#?@")));
        assert!(
            proxy("a.test", "socks5://p:1", "").is_err() && proxy("a.test", "p:99999", "").is_err()
        );
    }
}
