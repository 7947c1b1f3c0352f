//! Converts recorded conversations to OpenAI's chat form, which every chat dialect can write.
//!
//! Files hold messages as the vendor's API or the tracer had them: Anthropic's blocks, Gemini's
//! parts, the items of OpenAI's Responses, Bedrock's blocks, or OpenTelemetry's parts. Each form
//! can be recognised from its fields, so no option is needed. A message that is already in the chat
//! form stays as it is.

mod chat_form;
mod converter;
mod parts;
mod prompts;
mod rows;
#[cfg(test)]
mod tests;
mod tools;
mod wrapping;

pub use self::chat_form::{
    all_text_of, audio_part, prepend_system_message, text_of, tool_calls, url_part,
};
pub use self::converter::{Converter, is_item};
pub use self::parts::arguments_as_object;
pub use self::prompts::{PromptFormatter, Templating};
pub use self::rows::{
    convert_messages, has_media, messages, refuse_omissions, refuse_placeholder, request_messages,
};
pub use self::tools::{convert_tool_fields, convert_tools, tool_name};
pub use self::wrapping::{Wrapping, formatter_for_flag};
use crate::protocol::Dialect;

/// The fields in which a request may have its system prompt, outside its messages.
pub const SYSTEM_FIELDS: [&str; 3] = ["system", "system_instruction", "instructions"];

/// The API that a run sends to. A part in this API's own form is sent unchanged if the chat form
/// cannot express it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Api {
    #[default]
    Chat,
    Anthropic,
    Responses,
}

impl Api {
    pub fn of(dialect: &Dialect) -> Self {
        match dialect.endpoint {
            "/v1/messages" => Self::Anthropic,
            "/v1/responses" => Self::Responses,
            _ => Self::Chat,
        }
    }
}
