//! `/v1/chat/completions`.

use super::body::{Fields, LimitField, Prompt};
use super::{Dialect, openai};
use crate::units::Tokens;

pub static DIALECT: Dialect = Dialect {
    names: &["openai-chat"],
    endpoint: "/v1/chat/completions",
    path_suffix: "chat/completions",
    is_templated: true,
    write_fields,
    decode: openai::decode,
};

fn write_fields(fields: &mut Fields<'_>, prompt: &Prompt, limit: Tokens) {
    let options = fields.options;
    // OpenAI's newer models refuse `max_tokens`, and Ollama ignores its successor.
    let usual =
        if options.strict { LimitField::MaxCompletionTokens } else { LimitField::MaxTokens };
    fields.value("model", &options.model);
    let before = r#"[{"role":"user","content":[{"type":"text","text":"#;
    fields.prompt("messages", before, prompt, "}]}]");
    openai::write_limit(fields, usual, limit);
    openai::write_streaming(fields);
}
