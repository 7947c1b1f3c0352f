//! The secrets in a spec, and the spec without them.

use std::path::Path;

use serde_json::{Map, Value};

use crate::net::{MASK, Secrets, masked_url};
use crate::spec::config::CLASS;
use crate::spec::{Given, RunSpec, config};

/// A field of `--extra-body` or `--metadata` whose name has one of these words may be a secret.
const SECRET_WORDS: [&str; 18] = [
    "key",
    "accesstoken",
    "authtoken",
    "secretkey",
    "bearer",
    "jwt",
    "keys",
    "secrets",
    "passwd",
    "cookie",
    "apikey",
    "token",
    "secret",
    "password",
    "auth",
    "authorization",
    "credential",
    "credentials",
];
/// But not one that has any of these too.
const HARMLESS_WORDS: [&str; 5] = ["bos", "eos", "pad", "stop", "cache"];
const JSON: [&str; 2] = ["extra-body", "chat-template-kwargs"];
/// A secret that is repeated in these is masked. A model or a path may be named like a header's value.
const FREE_TEXTS: [&str; 3] = ["metadata", "tag", "request-id-prefix"];

const SCHEMA_TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "object", "array"];
const URLS: [&str; 6] =
    ["base-url", "ip-list", "host", "endpoint", "server-metrics", "gpu-metrics"];

/// A server may repeat any of the body's fields in an error.
pub fn add_secret_fields(
    body: &Map<String, Value>,
    metadata: &[(String, String)],
    secrets: &mut Secrets,
) {
    visit_secrets(&mut body.clone().into(), false, &mut |secret| secrets.add(secret));
    metadata.iter().filter(|(name, _)| is_secret(name)).for_each(|(_, value)| secrets.add(value));
}

/// Masks the fields that are named like secrets, however short they are.
pub fn mask_fields(body: &mut Value) {
    visit_secrets(body, false, &mut |secret| MASK.clone_into(secret));
}

/// The key is left out, so that the environment can give it.
pub fn masked(mut given: Given, secrets: &Secrets) -> Given {
    given.shift_remove("api-key");
    for (setting, value) in &mut given {
        if let (CLASS, Value::Array(classes)) = (setting.as_str(), &mut *value) {
            for class in classes.iter_mut().filter_map(Value::as_object_mut) {
                *class = masked(std::mem::take(class), secrets);
            }
        }
        if JSON.contains(&setting.as_str()) {
            mask_fields(value);
        }
        visit_texts(value, &mut |text| {
            let (name, _) = text.split_once('=').unwrap_or_default();
            *text = match setting.as_str() {
                "header" => format!("{name}={MASK}"),
                "metadata" if is_secret(name) => format!("{name}={MASK}"),
                url if URLS.contains(&url) => masked_url(text),
                free if FREE_TEXTS.contains(&free) || JSON.contains(&free) => {
                    secrets.clean_text(std::mem::take(text))
                }
                _ => return,
            }
        });
    }
    given
}

/// Drops what [`masked`] has masked, so that the rest can be run.
fn without_masks(given: Given) -> Given {
    fn keep(value: &mut Value, is_url: bool) -> bool {
        match value {
            Value::String(url) if is_url && url.contains(MASK) => {
                let (place, query) = url.split_once('?').unwrap_or((url, ""));
                let pairs: Vec<_> = query.split('&').filter(|pair| !pair.contains(MASK)).collect();
                *url = format!("{place}?{}", pairs.join("&")).trim_end_matches('?').to_owned();
            }
            Value::Array(items) if !items.is_empty() => {
                items.retain_mut(|item| keep(item, is_url));
                return !items.is_empty();
            }
            Value::Object(fields) => fields.retain(|_, field| keep(field, is_url)),
            _ => {}
        }
        !value.as_str().is_some_and(|text| text.contains(MASK))
    }
    let kept = |(name, mut value): (String, Value)| {
        keep(&mut value, URLS.contains(&&*name)).then_some((name, value))
    };
    given.into_iter().filter_map(kept).collect()
}

fn visit_texts(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    visit_secrets(value, true, visit);
}

/// Every text under a secret's name, at any depth.
fn visit_secrets(value: &mut Value, is_inside: bool, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) if is_inside => visit(text),
        Value::Array(items) => {
            items.iter_mut().for_each(|item| visit_secrets(item, is_inside, visit))
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                // A schema describes a field of that name, and holds no value of it.
                let is_schema = field.get("type").is_some_and(|kind| {
                    kind.is_array() || SCHEMA_TYPES.iter().any(|known| kind == known)
                });
                visit_secrets(field, is_inside || (is_secret(name) && !is_schema), visit);
            }
        }
        _ => {}
    }
}

fn is_secret(name: &str) -> bool {
    let spaced = name
        .chars()
        .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c]))
        .collect::<String>();
    let has_any = |words: &[&str]| {
        let mut parts =
            [name, &spaced].into_iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
        parts.any(|part| words.contains(&&*part.to_lowercase()))
    };
    has_any(&SECRET_WORDS) && !has_any(&HARMLESS_WORDS)
}

/// What `--print-config` prints: a file without secrets that repeats the requests of `spec`.
pub fn config_file(spec: &RunSpec, secrets: &Secrets) -> String {
    let mut repeating = spec.clone();
    repeating.fix_text_seed(rand::random());
    // The model's name is sent as it is, so it cannot be made a whole path.
    let own_files = spec.server.model.clone().filter(|model| Path::new(model).exists());
    repeating.source.tokenizer = spec.source.tokenizer.clone().or(own_files);
    let whole = repeating.given();
    let shown = without_masks(masked(whole.clone(), secrets));
    let changed = whole.iter().filter(|(name, value)| shown.get(*name) != Some(value));
    let changed = changed.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let comments = [
        (
            !spec.has_own_seed(),
            "# Without text-seed, each run has text that no server has cached.\n".to_owned(),
        ),
        (!changed.is_empty(), format!("# What may be secret is left out of these: {changed}.\n")),
    ];
    let comments: String =
        comments.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect();
    comments + &config::write(&shown, &std::env::current_dir().unwrap_or_default())
}
