//! Reads the messages in a dataset's row, and refuses those that cannot be sent.

use serde_json::{Value, json};

use super::chat_form::prepend_system_message;
use super::converter::{Converter, is_item};
use super::{Api, SYSTEM_FIELDS};
use crate::workload::DatasetError;
use crate::workload::files::{Row, field, same_name};

/// SPEED-Bench publishes this sentence in place of each question that it may not redistribute.
const PLACEHOLDER: &str = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE";

/// Reads a row's messages, in OpenAI's chat form. A part that `api` cannot take is an error.
pub fn messages(row: &Row, names: &[&str], api: Api) -> Result<Vec<Value>, DatasetError> {
    let mut converter = Converter::new(api);
    let messages = convert_messages(row, names, &mut converter)?;
    refuse_omissions(row, &converter).map(|()| messages)
}

/// Reads the messages of a row that is a whole request. A system prompt in a field of its own
/// becomes the first message.
pub fn request_messages(row: &Row, names: &[&str], api: Api) -> Result<Vec<Value>, DatasetError> {
    let mut messages = messages(row, names, api)?;
    let system = row.get(&SYSTEM_FIELDS).filter(|_| !messages.is_empty());
    prepend_system_message(
        system.and_then(|it| Converter::new(api).system_message(it)),
        &mut messages,
    );
    Ok(messages)
}

/// Fails if `converter` has had to leave out a part.
pub fn refuse_omissions(row: &Row, converter: &Converter) -> Result<(), DatasetError> {
    let Some(kind) = converter.omitted.first() else { return Ok(()) };
    Err(row.place.error(format!(
        "a message has a part of the type {kind:?}, which this backend cannot carry or whose content \
         is not in the file. Remove the part, or use the --backend that it was recorded for"
    )))
}

/// Fails if `question` is SPEED-Bench's placeholder.
pub fn refuse_placeholder(row: &Row, question: &str) -> Result<(), DatasetError> {
    match question.trim_start().starts_with(PLACEHOLDER) {
        true => Err(row.place.error(
            "the row holds SPEED-Bench's placeholder, and not its question. Fetch the questions with \
             NVIDIA's specdec_bench, and give the file that it writes",
        )),
        false => Ok(()),
    }
}

/// Converts a row's messages to OpenAI's chat form, from any vendor's form or from ShareGPT's
/// `from` and `value`. Parts that cannot be sent are left out, and listed in `converter.omitted`.
pub fn convert_messages(
    row: &Row,
    names: &[&str],
    converter: &mut Converter,
) -> Result<Vec<Value>, DatasetError> {
    let convert = |(index, message): (usize, Value)| {
        if is_item(&message) && !message["content"].is_string() {
            return Some(message);
        }
        let Value::Object(message) = message else { return None };
        let given = field(&message, &["role", "from"]).and_then(Value::as_str);
        let role = given.map(|role| role.trim().to_lowercase());
        let role = match role.as_deref() {
            Some("human") => "user",
            Some("gpt" | "chatgpt" | "bing" | "bard" | "bot" | "model") => "assistant",
            Some(other) => other,
            None => ["user", "assistant"][index % 2],
        };
        let content = field(&message, &["content", "value"]).cloned().unwrap_or_default();
        let mut clean = json!({"role": role, "content": content});
        let is_read =
            |key: &str| ["role", "from", "content", "value"].iter().any(|n| same_name(n, key));
        // Parquet gives every message all keys, with null for the missing ones, and servers refuse
        // those.
        for (key, value) in message.into_iter().filter(|(k, v)| !v.is_null() && !is_read(k)) {
            clean[key] = value;
        }
        Some(clean)
    };
    let messages: Option<Vec<_>> = row.list(names)?.into_iter().enumerate().map(convert).collect();
    let expected = r#"a list of {"role": …, "content": …}"#;
    let messages = converter.convert(messages.ok_or_else(|| row.wrong(names, expected))?);
    let mut texts = messages.iter().filter_map(|message| message["content"].as_str());
    texts.try_for_each(|text| refuse_placeholder(row, text))?;
    Ok(messages)
}

/// Whether a row has a column of images, video or audio.
pub fn has_media(row: &Row) -> bool {
    ["image", "images", "video", "audio"].iter().any(|name| row.columns.contains_key(*name))
}
