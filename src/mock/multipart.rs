//! Converts the multipart form of a transcription request to the JSON body of an equivalent request.

use std::io::Cursor;

use memchr::memmem;
use serde_json::{Value, json};

/// The audio file becomes a prompt of one word for each second, rounded up.
pub fn as_json(body: &[u8], content_type: Option<&str>) -> Result<Value, String> {
    let boundary =
        content_type.and_then(|kind| kind.strip_prefix("multipart/form-data; boundary="));
    let delimiter =
        format!("--{}", boundary.ok_or("the body is no multipart form")?.trim_matches('"'));
    let starts: Vec<_> = memmem::find_iter(body, &delimiter).collect();
    let mut fields = json!({});
    for ends in starts.windows(2) {
        let (name, value) = part(&body[ends[0]..ends[1]]).ok_or("a part of the form is broken")?;
        fields[name] = match name {
            "file" => "sound ".repeat(seconds(value)?).trim_end().into(),
            _ => serde_json::from_slice(&value.to_ascii_lowercase()).unwrap_or_default(),
        };
    }
    fields["stream_options"] = json!({
        "include_usage": fields["stream_include_usage"],
        "continuous_usage_stats": fields["stream_continuous_usage_stats"],
    });
    Ok(fields)
}

/// Returns the name and the value of one part of a form.
fn part(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (head, rest) = bytes.split_at(memmem::find(bytes, b"\r\n\r\n")?);
    let name = str::from_utf8(head).ok()?.split_once("; name=\"")?.1.split_once('"')?.0;
    Some((name, rest[4..].strip_suffix(b"\r\n")?))
}

/// Returns the length of a WAV file in seconds, rounded up.
fn seconds(file: &[u8]) -> Result<usize, String> {
    let wav =
        hound::WavReader::new(Cursor::new(file)).map_err(|error| format!("bad file: {error}"))?;
    let seconds = wav.duration().div_ceil(wav.spec().sample_rate.max(1)) as usize;
    // The header may count samples that the file lacks.
    (seconds <= file.len() / 8).then_some(seconds).ok_or("bad file: it is cut short".to_owned())
}
