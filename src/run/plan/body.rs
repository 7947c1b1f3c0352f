//! Checks the settings that say what a request's body holds.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::error::PlanError;
use super::flavor::ToolDefaults;
use super::note::FlagNote;
use crate::net::{Target, Vendor};
use crate::protocol::settings::BodySettings;
use crate::protocol::{BodyContent, BodyOptions, Dialect, Prompt, Text, Unusable};
use crate::record::Tokens;
use crate::run::config::Config;
use crate::sys::text_file;
use crate::wire::request::{Body, HeadTemplate};
use crate::workload::ChosenDataset;

/// Returns what all bodies share: what the user gave, and the defaults of the dataset and flavor.
pub fn options(
    config: &Config,
    dataset: &ChosenDataset,
    dialect: &Dialect,
    targets: &[Target],
) -> Result<BodyOptions, PlanError> {
    let (defaults, properties) = (ToolDefaults::of(config.related.flavor), &dataset.properties);
    let wants_full_length = defaults.ignores_eos.unwrap_or(properties.wants_full_length);
    let mut body = given_options(&config.body, targets, wants_full_length)?;
    check_sendable(dialect, &body)?;
    let is_chat_stream = dialect.names.contains(&"openai-chat") && !body.whole_replies;
    if properties.wants_running_usage && is_chat_stream && !body.strict {
        let running = json!({ "include_usage": true, "continuous_usage_stats": true });
        body.overrides.entry("stream_options").or_insert(running);
    }
    if !body.lacks_newer_fields {
        body.limit_field = body.limit_field.or(properties.limit_field);
    }
    if let Some(temperature) = defaults.temperature_for(dialect) {
        body.sampling.entry("temperature").or_insert(temperature.into());
    }
    Ok(body)
}

/// `wants_full_length` turns `ignore_eos` on, except for a strict host, which would refuse it.
fn given_options(
    settings: &BodySettings,
    targets: &[Target],
    wants_full_length: bool,
) -> Result<BodyOptions, PlanError> {
    let given = [
        ("temperature", settings.temperature.map(Value::from)),
        ("top_p", settings.top_p.map(Value::from)),
        ("top_k", settings.top_k.map(Value::from)),
        ("min_p", settings.min_p.map(Value::from)),
        ("frequency_penalty", settings.frequency_penalty.map(Value::from)),
        ("presence_penalty", settings.presence_penalty.map(Value::from)),
        ("repetition_penalty", settings.repetition_penalty.map(Value::from)),
    ];
    let mut overrides = hyperparameters(settings.hyperparameter_path.as_ref())?;
    // A flag wins over the file. The dialect later writes either under its own name for the field.
    let given = given.map(|(key, value)| {
        let from_file = overrides.remove(key);
        Some((key.to_owned(), value.or(from_file)?))
    });
    overrides.extend(settings.extra_body.clone().unwrap_or_default());
    let strict = targets.iter().any(Target::is_strict);
    let mut withheld = settings.without_fields.clone();
    let keeps_eos = settings.no_ignore_eos || settings.disable_ignore_eos;
    withheld.extend(keeps_eos.then(|| "ignore_eos".to_owned()));
    Ok(BodyOptions {
        ignore_eos: (settings.ignore_eos || (wants_full_length && !strict))
            && !withheld.iter().any(|name| name == "ignore_eos"),
        sampling: given.into_iter().flatten().collect(),
        whole_replies: settings.non_streaming || overrides.get("stream") == Some(&json!(false)),
        strict,
        lacks_newer_fields: targets.iter().any(|target| target.vendor() == Some(Vendor::Mistral)),
        bare: settings.no_ignore_eos,
        limit_field: settings.max_tokens_field,
        logprobs: settings.logprobs,
        overrides,
        withheld,
    })
}

/// Fails if the backend has no field for a flag that was given.
fn check_sendable(dialect: &Dialect, options: &BodyOptions) -> Result<(), PlanError> {
    let unusable = dialect.unusable_flags(options);
    let instead = match &unusable[..] {
        [] => return Ok(()),
        [Unusable::NonStreaming] => "give --endpoint the path that ends in /generate",
        all if all.contains(&Unusable::NotJson) => "ask for json",
        all if all.contains(&Unusable::NotPcm) => "ask for pcm",
        _ => "put the server's own field in --extra-body",
    };
    let flags = Vec::from_iter(unusable.iter().map(Unusable::to_string)).join(" or ");
    let backend = dialect.names.first().copied().unwrap_or_default();
    Err(PlanError::UnusableFlags { flags, backend, instead })
}

fn hyperparameters(path: Option<&PathBuf>) -> Result<Map<String, Value>, PlanError> {
    let Some(path) = path else { return Ok(Map::new()) };
    let error = |cause: String| PlanError::Hyperparameters { path: path.clone(), cause };
    let text = text_file::read_text(path).map_err(|cause| error(cause.to_string()))?;
    let fields: Option<_> = text_file::parse_yaml(&text).map_err(error)?;
    Ok(fields.unwrap_or_default())
}

/// Returns a note if the bodies do not carry the dataset's output limits.
pub fn limit_note(dialect: &Dialect, options: &BodyOptions) -> Option<FlagNote> {
    let unlimited = withholds_the_limit(dialect, options).then_some(FlagNote::NoOutputLimit);
    options.fixed_limit().map(FlagNote::FixedOutputLimit).or(unlimited)
}

/// Whether `--without-fields` removes the output limit. Dialects name that field differently, so
/// this writes two bodies with different limits and sees whether they are the same.
fn withholds_the_limit(dialect: &Dialect, options: &BodyOptions) -> bool {
    let head = HeadTemplate::new(&http::Method::POST, "/", &http::HeaderMap::new());
    let carries_limit = |options: &BodyOptions| {
        let [low, high] = [1, 2].map(Tokens).map(|limit| {
            let (mut body, prompt) = (Body::default(), &Prompt::Text(Text::default()));
            dialect.write_body(
                &mut body,
                options,
                &BodyContent { model: "", prompt, limit, fields: None },
            );
            head.render(None, &body).to_vec()
        });
        low != high
    };
    !carries_limit(options)
        && carries_limit(&BodyOptions { withheld: Vec::new(), ..options.clone() })
}
