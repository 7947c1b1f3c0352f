//! `/v1/chat/completions`.

use serde_json::json;

use super::openai;
use crate::protocol::{Dialect, FieldWriter, Input, LimitField, ListItem, Prompt, conversation};

pub static DIALECT: Dialect = Dialect {
    names: &["openai-chat", "sglang-oai-chat", "vllm-chat"],
    endpoint: "/v1/chat/completions",
    path_suffix: "chat/completions",
    input: Input::Messages,
    parameters: openai::PARAMETERS,
    ..Dialect::new(write_fields, openai::decode)
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    write_prompt_fields(fields);
    openai::write_streaming(fields, json!({"include_usage": true}));
}

/// Writes the model, the messages and the output limit.
pub fn write_prompt_fields(fields: &mut FieldWriter<'_>) {
    // OpenAI's newer models reject `max_tokens`, while Ollama ignores `max_completion_tokens`.
    let wants_successor = fields.options.strict && !fields.options.lacks_newer_fields;
    let usual =
        if wants_successor { LimitField::MaxCompletionTokens } else { LimitField::MaxTokens };
    fields.model();
    match fields.ask.prompt {
        Prompt::Text(text) => {
            let before = r#"{"role":"user","content":[{"type":"text","text":"#;
            fields.list("messages", [ListItem::Text(before, text, "}]}")]);
        }
        prompt => fields.list("messages", conversation(prompt)),
    }
    openai::write_limit(fields, usual);
}
