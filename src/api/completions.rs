//! `/v1/completions`.

use super::body::{Fields, LimitField, Prompt};
use super::{Dialect, openai};
use crate::units::Tokens;

pub static DIALECT: Dialect = Dialect {
    names: &["openai", "vllm"],
    endpoint: "/v1/completions",
    path_suffix: "completions",
    is_templated: false,
    write_fields,
    decode: openai::decode,
};

fn write_fields(fields: &mut Fields<'_>, prompt: &Prompt, limit: Tokens) {
    let options = fields.options;
    fields.value("model", &options.model);
    fields.prompt("prompt", "", prompt, "");
    if !options.strict {
        fields.raw("repetition_penalty", "1.0");
    }
    openai::write_limit(fields, LimitField::MaxTokens, limit);
    fields.value("logprobs", &options.logprobs);
    openai::write_streaming(fields);
}
