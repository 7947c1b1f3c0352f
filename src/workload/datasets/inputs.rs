//! Checks that a backend can send a dataset's prompts, for `Dataset::check_input`.

use crate::protocol::Input;
use crate::workload::DatasetError;

/// Fails with "this backend cannot carry `what`", followed by the remedy.
pub fn refuse(what: &'static str, remedy: &'static str) -> Result<(), DatasetError> {
    Err(DatasetError::NotCarried { what, remedy })
}

/// Checks a dataset whose samples are single prompts of text.
pub fn check_text(input: Input) -> Result<(), DatasetError> {
    match input {
        Input::Audio => refuse("text", "Use --dataset-name random-audio or custom_audio"),
        Input::Ranking => refuse("a prompt without documents", "Use --dataset-name random-rerank"),
        Input::Text | Input::Messages | Input::Batch => Ok(()),
    }
}

/// Checks a dataset whose samples are audio clips.
pub fn check_audio(input: Input) -> Result<(), DatasetError> {
    if input == Input::Audio { Ok(()) } else { refuse("audio files", "Use --backend openai-audio") }
}

/// Checks a dataset of sessions that can be sent as chat messages or as plain text.
pub fn check_sessions(input: Input) -> Result<(), DatasetError> {
    match input {
        Input::Batch | Input::Ranking => refuse("sessions", "Use --backend openai-chat"),
        _ => check_text(input),
    }
}

/// Checks a dataset of sessions that can be sent only as chat messages.
pub fn check_chat_sessions(input: Input) -> Result<(), DatasetError> {
    match input {
        Input::Text => refuse("sessions of messages", "Use --backend openai-chat"),
        _ => check_sessions(input),
    }
}
