//! Masks the secrets in settings, request bodies and free text.
//!
//! A secret is recognised by its position: under a name such as `api_key`, or in a URL. It may therefore
//! have any length or type, and an equal value elsewhere is left alone. Each function also adds what it
//! has masked to `found`, so that the secret can be masked again if a server repeats it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

pub use super::secrets::mask_urls;
use super::secrets::{MASK, Secrecy, Secrets, pattern};
use super::url::masked_url;
use crate::record::{CLASS, Given};

/// The settings whose values are addresses.
pub const URL_SETTINGS: [&str; 6] =
    ["base-url", "ip-list", "host", "endpoint", "server-metrics", "gpu-metrics"];
/// The settings whose values are JSON that goes into each request's body.
const JSON_SETTINGS: [&str; 2] = ["extra-body", "chat-template-kwargs"];
/// The settings that only describe a run, and are sent to no server.
const DESCRIPTIONS: [&str; 3] = ["label", "tag", "version"];
/// The types and keywords by which a JSON Schema is recognised.
const SCHEMA_TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "object", "array"];
const SCHEMA_KEYWORDS: [&str; 5] = ["enum", "anyOf", "oneOf", "allOf", "$ref"];
/// `NAME=`, `--NAME ` or `NAME: `, as in a command line, a list of variables or a header.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?<name>--[a-zA-Z0-9_.-]+ +|[a-zA-Z0-9_.-]+(?:=|["']?(?<colon>:) *))(?<scheme>(?:Bearer|Basic) +)?"#,
    )
});
/// The value after an [`ASSIGNMENT`]: a quoted text, or a word that is not the next `--flag`.
static ASSIGNED_VALUE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:"[^"]+"|'[^']+'|-?[^\s,;&-][^\s,;&]*)"#));

/// Masks every string and number under a secret's name, at any depth. In other strings, it masks only
/// the secrets that they contain.
pub fn mask_json(value: &mut Value, found: &mut Secrets) {
    mask_under(Secrecy::None, value, found);
}

/// Masks `value`. `secrecy` is the highest secrecy of the names that lead to it. A boolean is never masked.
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

/// Whether `name` is that of a header with a secret value. It must look like a header, because a
/// schema's list of fields, such as `["password", "name"]`, has the same shape as a name and a value.
fn is_secret_header(name: &str) -> bool {
    let is_header = name.contains('-') || name.eq_ignore_ascii_case("authorization");
    is_header && !name.contains([' ', '=', ':']) && Secrecy::of_name(name) >= Secrecy::Likely
}

/// Whether `field` is a JSON Schema. A schema under the name `password` describes a password, but holds none.
fn is_schema(field: &Value) -> bool {
    let is_type = |kind: &Value| kind.is_array() || SCHEMA_TYPES.iter().any(|known| kind == known);
    field.get("type").is_some_and(is_type)
        || SCHEMA_KEYWORDS.iter().any(|word| field.get(word).is_some())
}

/// Masks the secrets in a string. If the string holds JSON, it is rewritten only if that JSON has a secret.
/// `least` is as for [`mask_assignments`].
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

/// Masks the values that `text` assigns to names whose secrecy is at least `least`. The bar is higher for
/// `NAME: value`, which may be prose, and lower inside a query.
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

/// Returns the settings as they may be shown. The `known` secrets are also masked wherever a description
/// or a body repeats them.
pub fn masked_settings(mut given: Given, known: &Secrets) -> Given {
    mask_settings(&mut given, known, &mut Secrets::default());
    given
}

fn mask_settings(given: &mut Given, known: &Secrets, found: &mut Secrets) {
    // The key is left out, so that the environment can give it when the run is repeated.
    given.shift_remove("api-key");
    for (setting, value) in given {
        // `ab` has some settings once more for each of its sides.
        let setting =
            ["-a", "-b"].iter().find_map(|it| setting.strip_suffix(it)).unwrap_or(setting);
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

/// Masks a text that is sent to no server, such as a label: first with `mask`, and then any `known` key.
/// Only long secrets are added to `found`, because a server could repeat a short one only by chance.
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

/// Returns the secrets in the bodies, descriptions and other values of these settings.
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
