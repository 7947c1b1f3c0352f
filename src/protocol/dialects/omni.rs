//! vllm-omni's chat endpoint, whose events carry text or base64 audio.

use serde_json::json;

use super::{chat, openai};
use crate::protocol::{Dialect, FieldWriter, Format};
use crate::record::ReplyKind;

pub static DIALECT: Dialect = Dialect {
    names: &["openai-chat-omni"],
    output: ReplyKind::TextAndAudio,
    format: Format::EventsUntilMarker,
    write_fields,
    ..chat::DIALECT
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    chat::write_prompt_fields(fields);
    fields.value("temperature", 0.0);
    openai::write_streaming(fields, json!({"include_usage": true, "continuous_usage_stats": true}));
}
