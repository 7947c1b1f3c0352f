//! SGLang's own `/generate`.

use serde::Deserialize;
use serde_json::{Result, json};

use super::openai::Finish;
use crate::protocol::{
    ALL_SAMPLING, Channel, Delta, Dialect, FieldWriter, Parameters, Raw, each_choice, error_in,
    json, timings,
};

pub static DIALECT: Dialect = Dialect {
    names: &["sglang", "sglang-native"],
    endpoint: "/generate",
    path_suffix: "generate",
    names_model: false,
    parameters: Parameters {
        group: Some("sampling_params"),
        same: ALL_SAMPLING,
        renamed: &[("stop", "stop"), ("seed", "sampling_seed")],
        limit: Some("max_new_tokens"),
        can_ignore_eos: true,
        choices: &["n"],
        ..Parameters::NONE
    },
    has_cumulative_stream: true,
    ..Dialect::new(write_fields, decode)
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    fields.prompt("text");
    // Without a limit, SGLang would stop at 128 tokens.
    let (limit, ignores_eos) = (fields.ask.required_limit(), fields.ignores_eos());
    let settings = json!({"temperature": 0.0, "max_new_tokens": limit, "ignore_eos": ignores_eos});
    fields.group("sampling_params", settings);
    fields.stream();
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    text: Raw<'a>,
    index: Raw<'a>,
    meta_info: Option<MetaInfo<'a>>,
    error: Raw<'a>,
    detail: Raw<'a>,
}

#[derive(Deserialize)]
struct MetaInfo<'a> {
    #[serde(borrow)]
    finish_reason: Raw<'a>,
    prompt_tokens: Option<f64>,
    completion_tokens: Option<f64>,
    cached_tokens: Option<f64>,
    e2e_latency: Option<f64>,
}

fn decode(data: &str) -> Result<Delta<'_>> {
    if data == "[DONE]" {
        return Ok(Delta { is_end: true, ..Delta::default() });
    }
    each_choice(data, decode_choice)
}

fn decode_choice(data: &str) -> Result<Delta<'_>> {
    let event: Event<'_> = json::object(data)?;
    let mut delta = Delta { error: error_in(event.error.or(event.detail)), ..Delta::default() };
    // A server without a tokenizer sends counts but no text.
    let text = json::text(event.text)?.or(event.meta_info.as_ref().map(|_| ""));
    delta.add_text(Channel::Answer, text);
    delta.choice = json::index(event.index).unwrap_or(0);
    (delta.is_cumulative, delta.is_usage_per_choice) = (true, true);
    let Some(meta) = event.meta_info else { return Ok(delta) };
    delta.usage = json::usage(meta.prompt_tokens, meta.completion_tokens, meta.cached_tokens);
    delta.timings.e2el = timings::seconds(meta.e2e_latency);
    let finish = Finish::read(meta.finish_reason);
    let reason = json::word(finish.r#type);
    if reason == "abort" {
        delta.error = delta.error.or_else(|| error_in(finish.message));
    }
    delta.finish(reason);
    Ok(delta)
}
