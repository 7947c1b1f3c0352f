//! Reads the texts, images, audio and video of one turn in AIPerf's files.

use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::protocol::Input;
use crate::workload::DatasetError;
use crate::workload::files::Row;
use crate::workload::messages::{audio_part, url_part};
use crate::workload::sessions::{Part, PartBuilder};

pub const FIELDS: &[&str] =
    &["text", "texts", "image", "images", "audio", "audios", "video", "videos"];
const MAX_MEDIA_BYTES: u64 = 256 << 20;
/// The file endings that are read, and their media types. No other file is, because a dataset must
/// not be able to send the user's other files to a server.
const MEDIA_TYPES: [(&str, &str); 13] = [
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
    ("bmp", "image/bmp"),
    ("wav", "audio/wav"),
    ("mp3", "audio/mp3"),
    ("flac", "audio/flac"),
    ("ogg", "audio/ogg"),
    ("mp4", "video/mp4"),
    ("webm", "video/webm"),
    ("mov", "video/quicktime"),
];

#[derive(Clone, Default)]
pub struct Content {
    pub texts: Vec<String>,
    /// Images, audio and video, as the content parts of a chat message.
    pub media: Vec<Value>,
}

impl Content {
    pub fn of(row: &Row, input: Input) -> Result<Self, DatasetError> {
        row.require(FIELDS)?;
        let mut content = Self { texts: items(row, ["text", "texts"])?, media: Vec::new() };
        for names in [["image", "images"], ["audio", "audios"], ["video", "videos"]] {
            for item in items(row, names)? {
                content.media.push(media_part(row, names[0], &item)?);
            }
        }
        if !content.media.is_empty() && input != Input::Messages {
            return Err(row.place.error("the row holds more than text. Use --backend openai-chat"));
        }
        if content.media.is_empty() && content.texts.iter().all(String::is_empty) {
            return Err(row.wrong(FIELDS, "some text"));
        }
        Ok(content)
    }

    /// Makes one message of all the content. For a backend that takes a batch of inputs, it makes
    /// one part for each text.
    pub fn parts(
        self,
        role: &str,
        part_builder: &PartBuilder,
        input: Input,
    ) -> Result<Vec<Part>, DatasetError> {
        let content: Value = match (&self.texts[..], input) {
            (texts, Input::Batch) => {
                return texts.iter().map(|it| part_builder.text("user", it)).collect();
            }
            ([text], _) if self.media.is_empty() => text.as_str().into(),
            (texts, Input::Messages) => {
                let texts = texts.iter().map(|text| json!({ "type": "text", "text": text }));
                texts.chain(self.media).collect()
            }
            (texts, _) => texts.join("\n").into(),
        };
        Ok(vec![part_builder.message(json!({ "role": role, "content": content }))?])
    }
}

/// The strings under a singular column, such as `text`, and then those under its plural.
fn items(row: &Row, [one, several]: [&str; 2]) -> Result<Vec<String>, DatasetError> {
    let (lone, listed) = (row.optional(&[one], Row::text)?, row.list_or_empty(several)?);
    let listed = listed.iter().flat_map(|item| {
        item["contents"].as_array().map_or(std::slice::from_ref(item), Vec::as_slice)
    });
    let all = lone.map(Some).into_iter().chain(listed.map(Value::as_str));
    let all = all.map(|item| item.map(str::to_owned)).collect::<Option<_>>();
    all.ok_or_else(|| {
        row.wrong(&[several], r#"a list of texts, or of {"name": …, "contents": […]}"#)
    })
}

/// Makes the content part for an image, audio or video. `given` is a URL or a file's path. Audio
/// may also be inline, as in `wav,BASE64`.
fn media_part(row: &Row, kind: &str, given: &str) -> Result<Value, DatasetError> {
    let is_url = given.starts_with("data:") || given.contains("://");
    let inline = given.split_once(',').filter(|(format, _)| {
        kind == "audio" && MEDIA_TYPES.iter().any(|(known, _)| format.eq_ignore_ascii_case(known))
    });
    let (media_type, data) = match inline {
        Some((format, data)) => (format!("audio/{}", format.to_lowercase()), data.to_owned()),
        None if is_url => return Ok(url_part(kind, given)),
        None => read_media_file(row, kind, given)?,
    };
    Ok(match media_type.strip_prefix("audio/") {
        Some(format) => audio_part(&data, format),
        None => url_part(kind, &format!("data:{media_type};base64,{data}")),
    })
}

/// Returns a file's media type, and its content in base64. A relative path is looked up beside the
/// dataset first, and then in the working folder.
fn read_media_file(row: &Row, kind: &str, name: &str) -> Result<(String, String), DatasetError> {
    let wrong =
        |cause: &str| row.place.error(format!("the {kind} {:?} {cause}", format!("{name:.200}")));
    let ending = Path::new(name).extension().unwrap_or_default();
    let is_its = |(known, media_type): &(&str, &str)| {
        ending.eq_ignore_ascii_case(known) && media_type.starts_with(kind)
    };
    let known = MEDIA_TYPES.into_iter().find(is_its);
    let (_, media_type) =
        known.ok_or_else(|| wrong("is no URL, nor a file of a known kind. Give either"))?;
    let beside = Some(row.place.path.with_file_name("").join(name)).filter(|path| path.exists());
    let mut bytes = Vec::new();
    std::fs::File::open(beside.unwrap_or(name.into()))
        .and_then(|file| file.take(MAX_MEDIA_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| wrong(&format!("cannot be read: {cause}. Check its path")))?;
    if bytes.len() as u64 > MAX_MEDIA_BYTES {
        return Err(wrong(&format!("is over {} MiB. Give it as a URL", MAX_MEDIA_BYTES >> 20)));
    }
    Ok((media_type.to_owned(), BASE64_STANDARD.encode(bytes)))
}
