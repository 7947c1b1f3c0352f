//! `/v1/chat/completions`.

use super::body::{Fields, LimitField};
use super::{Ask, Dialect, Input, Output, openai};

pub static DIALECT: Dialect = Dialect {
    names: &["openai-chat"],
    endpoint: "/v1/chat/completions",
    path_suffix: "chat/completions",
    input: Input::Messages,
    output: Output::Text,
    key_header: None,
    headers: &[],
    names_model: true,
    write_fields,
    decode: openai::decode,
};

fn write_fields(fields: &mut Fields<'_>, ask: &Ask<'_>) {
    let options = fields.options;
    // OpenAI's newer models refuse `max_tokens`, and Ollama ignores its successor.
    let usual =
        if options.strict { LimitField::MaxCompletionTokens } else { LimitField::MaxTokens };
    fields.value("model", &ask.model);
    let before = r#"[{"role":"user","content":[{"type":"text","text":"#;
    fields.prompt("messages", before, ask.prompt, "}]}]");
    openai::write_limit(fields, usual, ask.limit);
    openai::write_streaming(fields);
}
