//! `--print-config`: the settings as a config file without secrets.

use std::path::Path;

use serde_json::Value;

use super::{Configurable, file};
use crate::net::redaction::{URL_SETTINGS, masked_settings};
use crate::net::{MASK, Secrets};
use crate::record::Given;

/// Returns a config file that holds no secrets, and that repeats the same requests.
pub fn config_file(mut settings: impl Configurable, secrets: &Secrets) -> String {
    let config = settings.run_config();
    let had_seed = config.source.has_seed();
    config.source.default_text_seed(rand::random());
    // A model's name is sent as it is, so it cannot become an absolute path. If it names local
    // files, they are written as the tokenizer, whose path can.
    let local_model = config.server.model.clone().filter(|model| Path::new(model).exists());
    config.source.tokenizer = config.source.tokenizer.take().or(local_model);
    let whole = settings.given();
    let shown = without_masks(masked_settings(whole.clone(), secrets));
    let changed = whole.iter().filter(|(name, value)| shown.get(*name) != Some(value));
    let changed = changed.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let mut comments = String::new();
    if !had_seed {
        comments += "# Without text-seed, each run has text that no server has cached.\n";
    }
    if !changed.is_empty() {
        comments += &format!("# What may be secret is left out of these: {changed}.\n");
    }
    comments + &file::write(&settings, &shown, &std::env::current_dir().unwrap_or_default())
}

/// Drops each value, or part of a query, that was masked, so that the rest can be run.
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
