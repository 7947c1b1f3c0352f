//! The secrets in a spec, and the spec without them.

use std::path::Path;

use serde_json::{Map, Value};

use crate::net::redaction::{URL_SETTINGS, mask_json, masked_settings as masked, secrets_in};
use crate::net::{MASK, Secrets};
use crate::record::Given;
use crate::run::config::{Config, file};

/// Adds the secrets in `spec` and in `body`, which also has the fields of a hyperparameter file.
pub fn add_secrets(spec: &Config, body: &Map<String, Value>, secrets: &mut Secrets) {
    *secrets = secrets_in(&spec.given()).merged(secrets);
    mask_json(&mut body.clone().into(), secrets);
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
        keep(&mut value, URL_SETTINGS.contains(&&*name)).then_some((name, value))
    };
    given.into_iter().filter_map(kept).collect()
}

/// What `--print-config` prints: a file without secrets that repeats the requests of `spec`.
pub fn config_file(spec: &Config, secrets: &Secrets) -> String {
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
    comments + &file::write(&shown, &std::env::current_dir().unwrap_or_default())
}
