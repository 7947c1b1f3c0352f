//! Parses all URLs: a server's, a proxy's, the Hugging Face Hub's, and the entries of `no_proxy`.

use http::Uri;
use http::uri::Authority;
use percent_encoding::percent_decode_str;

use super::secrets::MASK;

/// The only query parameter that is known not to be a key, and so is never masked.
pub const PUBLIC_PARAMETER: &str = "api-version";

#[derive(Debug, PartialEq, Eq)]
pub enum UrlError {
    Malformed,
    /// The scheme is neither HTTP nor HTTPS.
    Scheme,
}

/// An HTTP or HTTPS URL.
#[derive(Clone)]
pub struct Url {
    pub is_tls: bool,
    /// The name or the address. An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    /// The host and the port as they were written.
    pub host_port: String,
    /// The URL's `user:password`, percent-decoded.
    pub login: Option<String>,
    uri: Uri,
}

impl Url {
    /// Parses a URL. If it has no scheme, `http://` is assumed.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = split_scheme(text.trim());
        let whole = [if scheme.is_empty() { "http://" } else { scheme }, rest].concat();
        let uri: Uri = whole.parse().map_err(|_| UrlError::Malformed)?;
        let is_tls = match uri.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err(UrlError::Scheme),
        };
        let (login, host_port) = split_login(uri.authority().map_or("", Authority::as_str));
        let (host, port) = host_and_port(host_port).ok_or(UrlError::Malformed)?;
        let port = port.unwrap_or(if is_tls { 443 } else { 80 });
        Ok(Self { is_tls, host, port, host_port: host_port.to_owned(), login, uri })
    }

    /// Parses a URL that must have no path or query. Its password may then hold any character unescaped.
    pub(super) fn parse_origin(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = split_scheme(text.trim());
        let (login, host_port) = split_login(rest);
        let url = Self::parse(&[scheme, host_port].concat())?;
        let is_bare = url.path().trim_matches('/').is_empty() && url.query().is_none();
        is_bare.then_some(Self { login, ..url }).ok_or(UrlError::Malformed)
    }

    pub fn path(&self) -> &str {
        self.uri.path()
    }

    pub fn query(&self) -> Option<&str> {
        self.uri.query()
    }

    pub fn has_origin_of(&self, other: &Self) -> bool {
        (self.is_tls, self.port) == (other.is_tls, other.port)
            && self.host.eq_ignore_ascii_case(&other.host)
    }

    /// Returns the URL to which a redirect from this one to `location` leads.
    pub fn follow(&self, location: &str) -> String {
        let scheme = self.uri.scheme_str().unwrap_or_default();
        let authority = self.uri.authority().map_or("", Authority::as_str);
        let folder = self.path().rsplit_once('/').unwrap_or_default().0;
        match location.as_bytes() {
            [b'/', b'/', ..] => format!("{scheme}:{location}"),
            [b'/', ..] => format!("{scheme}://{authority}{location}"),
            _ if split_scheme(location).0.is_empty() => {
                format!("{scheme}://{authority}{folder}/{location}")
            }
            _ => location.to_owned(),
        }
    }
}

/// Reads `host`, `host:port` or `[address]:port`.
pub fn host_and_port(host_port: &str) -> Option<(String, Option<u16>)> {
    let authority: Authority = host_port.parse().ok()?;
    // The `http` crate treats a port that is out of range as no port, so the port is parsed here.
    let port = host_port.strip_prefix(authority.host())?.strip_prefix(':').map(str::parse);
    let host = Some(authority.host().trim_matches(['[', ']'])).filter(|host| !host.is_empty())?;
    Some((host.to_owned(), port.transpose().ok()?))
}

/// Returns a URL, a host or a path as it may be shown: without a login, and with its query's values masked.
pub fn masked_url(text: &str) -> String {
    let (scheme, rest) = split_scheme(text);
    let rest = match Url::parse(text) {
        Ok(Url { login: Some(_), host_port, uri, .. }) => {
            &rest.replacen(uri.authority().map_or("", Authority::as_str), &host_port, 1)
        }
        Ok(_) => rest,
        Err(_) if text.starts_with('/') && !text.starts_with("//") => rest,
        // In a malformed URL, any `@` may end a login. After a `?`, it may instead be inside a key, so
        // nothing on either side of it is safe to show.
        Err(_) => match rest.rsplit_once('@') {
            Some((before, _)) if before.contains('?') => MASK,
            Some((_, after)) => after,
            None => rest,
        },
    };
    let Some((path, query)) = rest.split_once('?') else { return [scheme, rest].concat() };
    let pair = |pair: &str| match pair.split_once('=') {
        Some((PUBLIC_PARAMETER, _)) => pair.to_owned(),
        Some((name, _)) => format!("{name}={MASK}"),
        None => MASK.to_owned(),
    };
    format!("{scheme}{path}?{}", Vec::from_iter(query.split('&').map(pair)).join("&"))
}

/// Splits off the scheme together with its `://`. The first part is empty if there is no scheme.
fn split_scheme(text: &str) -> (&str, &str) {
    let end = text.find("://").filter(|end| !text[..*end].contains(['/', '?', '@', ':']));
    text.split_at(end.map_or(0, |end| end + "://".len()))
}

fn split_login(authority: &str) -> (Option<String>, &str) {
    let decoded = |login| percent_decode_str(login).decode_utf8_lossy().into_owned();
    authority
        .rsplit_once('@')
        .map_or((None, authority), |(login, host_port)| (Some(decoded(login)), host_port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_url_has_no_login_or_key_whether_or_not_it_parses() {
        for (url, expected) in [
            ("http://me:pw@h/v1?api-version=1&key=k&k2", "http://h/v1?api-version=1&key=*&*"),
            ("me:p@w@[::1]:80/a@b", "[::1]:80/a@b"),
            ("h:8000", "h:8000"),
            ("/a@b?to=http://k", "/a@b?to=*"),
            ("h/?to=http://k", "h/?to=*"),
            ("ftp://me:pw@h", "ftp://h"),
            ("//me:pw@h", "h"),
            ("http://me:p/w#d@h/v1?key=k", "http://h/v1?key=*"),
            ("http://me:p?w@h", "http://*"),
            ("http://a b/?key=k@k", "http://*"),
            ("", ""),
        ] {
            assert_eq!(masked_url(url), expected.replace('*', MASK));
        }
    }

    #[test]
    fn a_redirect_keeps_what_it_does_not_name() {
        let from = Url::parse("https://Hub.test/a/b?c").unwrap();
        for (location, expected, is_same) in [
            ("/x?to=http://y", "https://Hub.test/x?to=http://y", true),
            ("x", "https://Hub.test/a/x", true),
            ("//cdn.test/x", "https://cdn.test/x", false),
            ("https://hub.test:443?x", "https://hub.test:443?x", true),
            ("http://hub.test:443/", "http://hub.test:443/", false),
        ] {
            assert_eq!(from.follow(location), expected);
            assert_eq!(Url::parse(expected).unwrap().has_origin_of(&from), is_same);
        }
    }
}
