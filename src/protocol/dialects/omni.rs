//! vllm-omni's chat endpoint, whose events carry text or base64 audio.

use super::{chat, openai};
use crate::protocol::body::FieldWriter;
use crate::protocol::prompt::{Ask, Input};
use crate::protocol::{Dialect, Format};
use crate::record::ReplyKind;

pub static DIALECT: Dialect = Dialect {
    names: &["openai-chat-omni"],
    endpoint: "/v1/chat/completions",
    path_suffix: "chat/completions",
    input: Input::Messages,
    output: ReplyKind::TextAndAudio,
    key_header: None,
    headers: &[],
    names_model: true,
    siblings: &[],
    parameters: openai::PARAMETERS,
    format: Format::EventsUntilMarker,
    write_fields,
    decode: openai::decode,
};

fn write_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    chat::write_prompt_fields(fields, ask);
    fields.raw("temperature", "0.0");
    openai::write_streaming(fields, r#"{"include_usage":true,"continuous_usage_stats":true}"#);
}
