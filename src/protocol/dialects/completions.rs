//! `/v1/completions`.

use serde_json::json;

use super::{chat, openai};
use crate::protocol::{Dialect, FieldWriter, LimitField, Parameters};

pub static DIALECT: Dialect = Dialect {
    names: &["openai", "vllm", "lmdeploy", "scalellm", "sglang-oai", "openai-comp"],
    endpoint: "/v1/completions",
    path_suffix: "completions",
    siblings: &[&chat::DIALECT],
    parameters: Parameters { has_logprobs: true, ..openai::PARAMETERS },
    ..Dialect::new(write_fields, openai::decode)
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    let options = fields.options;
    fields.model();
    fields.prompt("prompt");
    fields.value("repetition_penalty", 1.0);
    openai::write_limit(fields, LimitField::MaxTokens);
    if options.logprobs.is_some() || options.sends_optional_defaults() {
        fields.value("logprobs", options.logprobs);
    }
    openai::write_streaming(fields, json!({"include_usage": true}));
}
