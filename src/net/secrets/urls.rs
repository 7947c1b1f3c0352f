//! Finds and masks the logins and keys of URLs inside any text.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::names::Secrecy;
use super::{MASK, Secrets};

/// The query parameters that sign a URL. They are secret, although their names do not suggest it.
const SIGNATURES: [&str; 2] = ["sig", "signature"];

/// Compiles a pattern that is a constant in the source.
#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile each")]
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the constant patterns are valid")
}

/// A login after a scheme, as in `://bob:pw@`. The second alternative is a password with an unescaped `/`.
/// That password must not be all digits, or `://host:8000/a@b` would match.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?<before>://)(?<secret>[^\s/?#"]+|[^\s/?#":@\[]*:[0-9]*[^\s0-9/?#",][^\s@"]*)(?<after>@(?:sha256:)?)"#,
    )
});
/// A login without a scheme, as in `bob:pw@db:5432`. The host must have a port, or be a domain with a
/// path, because otherwise a name such as `llama3:8b@main` would match.
static BARE_LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?<before>^|[\s=])(?<secret>[a-zA-Z0-9_.-]+:[^\s/]+)(?<after>@[a-zA-Z0-9_.-]+(?:\.[a-z]{2,}/|:[0-9]{2,5}(?:$|[\s/])))",
    )
});
/// A login in a URL that is percent-encoded as a whole, as the value of a query parameter is.
static ENCODED_LOGIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?i)(?<before>%3A%2F%2F)(?<secret>[^\s&"/]+?)(?<after>%40)"#));
/// curl's `-u NAME:PASSWORD`. A value that begins with a digit is Docker's `-u UID:GID`.
static CURL_LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?<before>(?:^|\s)(?:-u|--user)[ =]["']?)(?<secret>[a-zA-Z][^\s:"']*:[^\s"']+)(?<after>)"#,
    )
});
static URL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"://[^\s"'<>]+"#));
static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?<name>[?&#;][a-zA-Z0-9_.-]+=)(?<value>[^?&#;]+)"));

/// Masks the login and the secret query values of each URL in `text`, and adds them to `found`.
pub fn mask_urls(text: &str, found: &mut Secrets) -> String {
    let mut text = text.to_owned();
    let logins = [(&LOGIN, "@"), (&BARE_LOGIN, "@"), (&ENCODED_LOGIN, "%40"), (&CURL_LOGIN, "-u")];
    for (login, marker) in logins {
        if text.contains(marker) {
            let mask = |parts: &Captures<'_>| {
                // An image such as `vllm:v1@sha256:ab` has no login.
                if parts["after"].starts_with("@sha256:") {
                    return parts[0].to_owned();
                }
                found.add_login(&parts["secret"]);
                [&parts["before"], MASK, &parts["after"]].concat()
            };
            text = login.replace_all(&text, mask).into_owned();
        }
    }
    if !text.contains("://") {
        return text;
    }
    let mut mask_parameter = |parts: &Captures<'_>| {
        let name = parts["name"].trim_end_matches('=').to_ascii_lowercase();
        let is_signature =
            name.rsplit(['?', '&', '-', '_']).next().is_some_and(|end| SIGNATURES.contains(&end));
        if !is_signature && !Secrecy::of_name(&parts["name"]).covers(&parts["value"]) {
            return parts[0].to_owned();
        }
        found.add_encoded(&parts["value"]);
        [&parts["name"], MASK].concat()
    };
    let mask =
        |url: &Captures<'_>| PARAMETER.replace_all(&url[0], &mut mask_parameter).into_owned();
    URL.replace_all(&text, mask).into_owned()
}
