//! Masks the secrets in settings, request bodies and free text.
//!
//! A secret is found by where it stands: under a secret's name, or in a URL. So it may have any
//! length or type, and an equal value elsewhere is left alone. Each function also adds what it has
//! masked to `found`, so that it can be masked again where a server repeats it.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::secret_names::Secrecy;
use super::secrets::{MASK, Secrets};
use super::url::masked_url;
use crate::record::{CLASS, Given};

/// The settings whose values are addresses.
pub const URL_SETTINGS: [&str; 6] =
    ["base-url", "ip-list", "host", "endpoint", "server-metrics", "gpu-metrics"];
const JSON_SETTINGS: [&str; 2] = ["extra-body", "chat-template-kwargs"];
/// The settings that only describe a run, and are sent to no server.
const DESCRIPTIONS: [&str; 3] = ["label", "tag", "version"];
const SCHEMA_TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "object", "array"];
const SCHEMA_KEYWORDS: [&str; 5] = ["enum", "anyOf", "oneOf", "allOf", "$ref"];
/// Query parameters that are secret besides those with a secret's name. They sign a URL.
const SIGNATURES: [&str; 2] = ["sig", "signature"];

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile each")]
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns in this file are valid")
}

/// A login after a scheme. The second form is a password with a bare `/`, which a port is not.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?<before>://)(?<secret>[^\s/?#"]+|[^\s/?#":@\[]*:[0-9]*[^\s0-9/?#",][^\s@"]*)(?<after>@(?:sha256:)?)"#,
    )
});
/// A login without a scheme. Only a port, or a domain with a path, tells it from a name such as `llama3:8b@main`.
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
/// `NAME=`, `--NAME ` or `NAME: `, as in a command line, a list of variables or a header.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?<name>--[a-zA-Z0-9_.-]+ +|[a-zA-Z0-9_.-]+(?:=|["']?(?<colon>:) *))(?<scheme>(?:Bearer|Basic) +)?"#,
    )
});
static ASSIGNED_VALUE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:"[^"]+"|'[^']+'|-?[^\s,;&-][^\s,;&]*)"#));

/// Masks the login and the secret query values of each URL in `text`.
pub fn mask_urls(text: &str, found: &mut Secrets) -> String {
    let mut text = text.to_owned();
    let logins = [(&LOGIN, "@"), (&BARE_LOGIN, "@"), (&ENCODED_LOGIN, "%40"), (&CURL_LOGIN, "-u")];
    for (login, sign) in logins {
        if text.contains(sign) {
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

/// Masks every text and number under a secret's name, at any depth, and the secrets in other texts.
pub fn mask_json(value: &mut Value, found: &mut Secrets) {
    mask_under(Secrecy::None, value, found);
}

/// `secrecy` is the highest of the names above `value`. A boolean is a switch, and stays.
fn mask_under(secrecy: Secrecy, value: &mut Value, found: &mut Secrets) {
    match value {
        Value::String(text) if secrecy.covers(text) => {
            found.add(&std::mem::replace(text, MASK.to_owned()))
        }
        // The text may be a prompt, in which words such as "key" and "token" are ordinary.
        Value::String(text) => *text = mask_string(text, Secrecy::Certain, found),
        Value::Number(number) if secrecy.covers(&number.to_string()) => {
            found.add(&std::mem::replace(value, MASK.into()).to_string());
        }
        Value::Array(items) => match &mut items[..] {
            // Headers may be listed as pairs of a name and a value.
            [Value::String(name), value] if secrecy == Secrecy::None && is_secret_header(name) => {
                mask_under(Secrecy::Certain, value, found)
            }
            items => items.iter_mut().for_each(|item| mask_under(secrecy, item, found)),
        },
        Value::Object(fields) => {
            // Lists of headers and variables often have the form `{"name": …, "value": …}`.
            let entry = fields.get("name").and_then(Value::as_str).map(Secrecy::of_name);
            // A map may have URLs for its keys.
            if fields.keys().any(|name| name.contains("://")) {
                let named = std::mem::take(fields).into_iter();
                *fields = named.map(|(name, field)| (mask_urls(&name, found), field)).collect();
            }
            for (name, field) in fields {
                let own = match entry {
                    _ if is_schema(field) => Secrecy::None,
                    Some(entry) if name == "value" => entry,
                    _ => Secrecy::of_name(name),
                };
                mask_under(secrecy.max(own), field, found);
            }
        }
        _ => {}
    }
}

/// Lists of a schema's field names, such as `["password", "name"]`, must not pass for a header.
fn is_secret_header(name: &str) -> bool {
    let is_header = name.contains('-') || name.eq_ignore_ascii_case("authorization");
    is_header && !name.contains([' ', '=', ':']) && Secrecy::of_name(name) >= Secrecy::Likely
}

/// A schema describes a field of its name, and holds no value of it.
fn is_schema(field: &Value) -> bool {
    let is_type = |kind: &Value| kind.is_array() || SCHEMA_TYPES.iter().any(|known| kind == known);
    field.get("type").is_some_and(is_type)
        || SCHEMA_KEYWORDS.iter().any(|word| field.get(word).is_some())
}

/// A string may itself hold JSON. It keeps its spelling unless that has a secret.
fn mask_string(text: &str, least: Secrecy, found: &mut Secrets) -> String {
    match serde_json::from_str(text) {
        Ok(inner @ (Value::Object(_) | Value::Array(_))) => {
            let mut masked = inner.clone();
            mask_json(&mut masked, found);
            if masked == inner { text.to_owned() } else { masked.to_string() }
        }
        _ => mask_assignments(&mask_urls(text, found), least, found),
    }
}

/// Masks a text that describes a run, such as a label. It may quote a server's command line.
pub fn mask_description(text: &str, found: &mut Secrets) -> String {
    mask_string(text, Secrecy::Possible, found)
}

/// Masks the values that `text` assigns to names of at least this secrecy.
fn mask_assignments(text: &str, least: Secrecy, found: &mut Secrets) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for parts in ASSIGNMENT.captures_iter(text) {
        let (whole, secrecy) = (parts.get_match(), Secrecy::of_name(&parts["name"]));
        let may_be_prose = parts.name("colon").is_some() && parts.name("scheme").is_none();
        let is_in_query = text[..whole.start()].ends_with(['?', '&']);
        let least = if may_be_prose {
            Secrecy::Certain
        } else if is_in_query {
            Secrecy::Possible
        } else {
            least
        };
        if whole.start() >= copied
            && secrecy >= least
            && let Some(value) = ASSIGNED_VALUE.find(&text[whole.end()..])
            && let secret = value.as_str().trim_matches(['"', '\''])
            && secrecy.covers(secret)
            && !(may_be_prose
                && value.as_str().trim_end_matches('.').chars().all(char::is_alphabetic))
        {
            found.add(secret);
            masked.extend([&text[copied..whole.end()], MASK]);
            copied = whole.end() + value.end();
        }
    }
    masked + &text[copied..]
}

/// Masks the value of a metadata key or of a form's field.
pub fn mask_named(name: &str, value: &str, found: &mut Secrets) -> String {
    if !Secrecy::of_name(name).covers(value) {
        return mask_description(value, found);
    }
    found.add(value);
    MASK.to_owned()
}

/// The settings as they may be shown. `known` are masked where a description or a body repeats them.
pub fn masked_settings(mut given: Given, known: &Secrets) -> Given {
    mask_settings(&mut given, known, &mut Secrets::default());
    given
}

fn mask_settings(given: &mut Given, known: &Secrets, found: &mut Secrets) {
    // The key is left out, so that the environment can give it when the run is repeated.
    given.shift_remove("api-key");
    for (setting, value) in given {
        let setting = setting.as_str();
        if let (CLASS, Value::Array(classes)) = (setting, &mut *value) {
            let classes = classes.iter_mut().filter_map(Value::as_object_mut);
            classes.for_each(|class| mask_settings(class, known, found));
            continue;
        }
        if JSON_SETTINGS.contains(&setting) {
            mask_json(value, found);
        }
        for_each_text(value, &mut |text| {
            let (name, named) = text.split_once('=').unwrap_or(("", text));
            *text = match setting {
                "header" => format!("{name}={MASK}"),
                "metadata" => {
                    format!("{name}={}", unsent(known, found, |own| mask_named(name, named, own)))
                }
                "request-id-prefix" => known.clean_text(mask_description(text, found)),
                _ if URL_SETTINGS.contains(&setting) => masked_url(text),
                _ if JSON_SETTINGS.contains(&setting) => known.clean_text(text.clone()),
                _ if DESCRIPTIONS.contains(&setting) => {
                    unsent(known, found, |own| mask_description(text, own))
                }
                _ => mask_urls(text, found),
            }
        });
    }
}

/// Applies `mask` to a text that no server gets, and then masks any `known` key in it.
pub fn unsent(
    known: &Secrets,
    found: &mut Secrets,
    mask: impl FnOnce(&mut Secrets) -> String,
) -> String {
    let mut own = Secrets::default();
    let masked = mask(&mut own);
    found.add_distinctive(own);
    known.clean_description(masked)
}

fn for_each_text(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_text(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| for_each_text(field, visit)),
        _ => {}
    }
}

/// The secrets in the bodies, descriptions and other values of these settings.
pub fn secrets_in(given: &Given) -> Secrets {
    let mut found = Secrets::default();
    mask_settings(&mut given.clone(), &Secrets::default(), &mut found);
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::metrics::{Facts, mask_facts};

    fn starred(text: impl ToString) -> String {
        text.to_string().replace(MASK, "*")
    }

    #[test]
    fn logins_and_keys_are_masked_inside_any_text() {
        for (text, expected) in [
            ("see http://bob:p@w@h:80/a@b, then", "see http://*@h:80/a@b, then"),
            ("redis://:pw@h https://tok@h", "redis://*@h https://*@h"),
            ("s3://id:a/b+c@bucket/x", "s3://*@bucket/x"),
            ("curl -u bob:pw -u 1000:1000 h", "curl -u * -u 1000:1000 h"),
            ("to=http%3A%2F%2Fbob%3Apw%40h", "to=http%3A%2F%2F*%40h"),
            (r#"{"http://bob:pw@h":1}"#, r#"{"http://*@h":1}"#),
            (
                r#"[["x-api-key","k"],["password","name"]]"#,
                r#"[["x-api-key","*"],["password","name"]]"#,
            ),
            ("bob:pw@db:5432/x", "*@db:5432/x"),
            ("bob:pw@db.example/x", "*@db.example/x"),
            ("Authorization: Bearer abc and api_key: k9", "Authorization: Bearer * and api_key: *"),
            (r#"--config {"password": "pw", "n": 1}"#, r#"--config {"password": *, "n": 1}"#),
            (
                "https://h/a?size=3&api_key=k&X-Amz-Signature=f",
                "https://h/a?size=3&api_key=*&X-Amz-Signature=*",
            ),
            ("https://h/?to=https://g/?token=t", "https://h/?to=https://g/?token=*"),
            ("HF_TOKEN=a vllm --api-key 'b c' --tp 2", "HF_TOKEN=* vllm --api-key * --tp 2"),
            (r#"{"db": {"password": 7}, "n": 7}"#, r#"{"db":{"password":"*"},"n":7}"#),
        ] {
            let masked = mask_description(text, &mut Secrets::default());
            assert_eq!(starred(&masked), expected);
            assert_eq!(mask_description(&masked, &mut Secrets::default()), masked);
        }
        for text in [
            "http://h:8000/a@b?size=3",
            "vllm:v1@sha256:12345ab me@example.org",
            "docker://vllm:v1@sha256:ab vllm:v1@sha256:1234 llama3:8b@h100/tp2",
            "--no-auth --max-tokens 5 auth=false",
            "--no-auth again --kv-key-bits 8, key: 5 runs, secret: patience.",
            r#"{"n": 1}"#,
        ] {
            assert_eq!(mask_description(text, &mut Secrets::default()), text);
        }
    }

    #[test]
    fn a_field_is_masked_by_its_name_whatever_its_type() {
        let mut body = json!({"a": [{"api_key": 7}], "auth": {"pins": [1.5, "x"], "on": true}, "max_tokens": 7});
        let mut found = Secrets::default();
        mask_json(&mut body, &mut found);
        let expected = json!({"a": [{"api_key": "*"}], "auth": {"pins": ["*", "*"], "on": true}, "max_tokens": 7});
        assert_eq!(starred(body), expected.to_string());
        assert_eq!(
            starred(found.clean_message("bad key 7, wait for 7 s")),
            "bad key *, wait for 7 s"
        );
    }

    #[test]
    fn a_body_loses_the_secrets_in_its_texts_and_keeps_its_prompts_and_schemas() {
        let body = |secret: &str| {
            json!({
                "dsn": format!("host=h password={secret}"),
                "callback": format!("/done?token={secret}"),
                "headers": [{"name": "x-api-key", "value": secret}, format!("Authorization: Bearer {secret}")],
                "system": "Sort with key=len.",
                "properties": {"key": {"enum": ["a"]}},
                "token_interval": 4,
            })
        };
        let mut masked = body("k9");
        mask_json(&mut masked, &mut Secrets::default());
        assert_eq!(masked, body(MASK));
    }

    #[test]
    fn facts_lose_their_secrets_and_nothing_else() {
        let spec = json!({"metadata": ["password=ten", "tp=2"], "class": [{"extra-body": {"token": 12345}}]});
        let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        let mut facts = Facts {
            spec: spec.as_object().cloned(),
            command: Some("tokenwire run --metadata password=ten".to_owned()),
            label: Some("llama-3-8b with sk-12345678".to_owned()),
            metadata: vec![pair("password", "ten"), pair("nodes", "ten")],
            ..Facts::default()
        };
        let mut known = Secrets::default();
        known.add("sk-12345678");
        known.add_named("x-model", "llama-3-8b");
        let all = mask_facts(&mut facts, &known);
        assert_eq!(facts.metadata, [pair("password", MASK), pair("nodes", "ten")]);
        assert_eq!(starred(facts.label.unwrap()), "llama-3-8b with *");
        assert_eq!(
            starred(facts.command.unwrap()),
            r#"tokenwire run --metadata 'password=*' 'tp=2' --class '{"extra-body":{"token":"*"}}'"#
        );
        assert_eq!(starred(all.clean_message("12345 failed ten times")), "* failed ten times");
    }
}
