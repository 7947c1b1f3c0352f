//! Bodies of the type `multipart/form-data`.

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::wire::request::Body;

/// All requests use the same boundary, so that their HTTP head can be built once.
macro_rules! boundary {
    () => {
        "tokenwire-7f3a9c1e5b8d4f6092e1c7a3d5b9f048"
    };
}

pub const CONTENT_TYPE: &str = concat!("multipart/form-data; boundary=", boundary!());
pub const DELIMITER: &str = concat!("--", boundary!());

/// Writes one field. A list becomes one part for each item, as in OpenAI's libraries, and a null is
/// left out.
pub fn write_field(body: &mut Body, name: &str, value: &Value) {
    let text = match value {
        Value::Null => return,
        Value::Array(items) => {
            let name = format!("{}[]", name.trim_end_matches("[]"));
            return items.iter().for_each(|item| write_field(body, &name, item));
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    open_part(body, name, "");
    body.push(text.as_bytes());
    body.push(b"\r\n");
}

/// Writes the last `fields` and the audio file, and ends the form.
pub fn close(body: &mut Body, fields: &Map<String, Value>, wav: &Bytes) {
    fields.iter().for_each(|(name, value)| write_field(body, name, value));
    open_part(body, "file", "; filename=\"audio.wav\"\r\nContent-Type: audio/wav");
    body.push_shared(wav);
    body.push(format!("\r\n{DELIMITER}--\r\n").as_bytes());
}

fn open_part(body: &mut Body, name: &str, more: &str) {
    let name = name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
    let head =
        format!("{DELIMITER}\r\nContent-Disposition: form-data; name=\"{name}\"{more}\r\n\r\n");
    body.push(head.as_bytes());
}
