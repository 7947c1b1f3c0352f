//! `/v1/audio/transcriptions` and `/v1/audio/translations`.

use serde::Deserialize;

use super::openai;
use crate::protocol::{
    ALL_SAMPLING, Channel, Delta, Dialect, FieldWriter, Format, Input, LimitField, Parameters, Raw,
    form, json,
};

pub static DIALECT: Dialect = Dialect {
    names: &["openai-audio"],
    endpoint: "/v1/audio/transcriptions",
    path_suffix: "audio/transcriptions",
    input: Input::Audio,
    headers: &[("content-type", form::CONTENT_TYPE)],
    siblings: &[&TRANSLATIONS],
    parameters: Parameters { same: ALL_SAMPLING, has_limit_field: true, ..Parameters::NONE },
    // The server cuts long audio into pieces, each with its own finish reason.
    format: Format::EventsUntilMarker,
    ..Dialect::new(write_fields, decode)
};

static TRANSLATIONS: Dialect = Dialect {
    endpoint: "/v1/audio/translations",
    path_suffix: "audio/translations",
    siblings: &[],
    ..DIALECT
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    let options = fields.options;
    fields.model();
    fields.stream();
    // The remaining fields exist only in vLLM, or imitate its benchmark client.
    if options.strict {
        return;
    }
    openai::write_limit(fields, LimitField::MaxCompletionTokens);
    if options.sends_optional_defaults() {
        fields.value("language", "en");
    }
    if !options.whole_replies {
        fields.value("stream_include_usage", true);
        fields.value("stream_continuous_usage_stats", true);
    }
}

/// A whole reply, or one of OpenAI's transcription events.
#[derive(Deserialize)]
struct Transcript<'a> {
    #[serde(borrow)]
    r#type: Raw<'a>,
    delta: Raw<'a>,
    text: Raw<'a>,
}

/// Decodes a chat event, which is what vLLM streams, or else OpenAI's transcription format.
fn decode(data: &str) -> serde_json::Result<Delta<'_>> {
    let mut delta = openai::decode(data)?;
    if delta.has_choice || delta.is_end || delta.error.is_some() {
        return Ok(delta);
    }
    let event: Transcript<'_> = json::object(data)?;
    match json::word(event.r#type) {
        "transcript.text.delta" => delta.add_text(Channel::Answer, json::text(event.delta)?),
        "transcript.text.segment" => {
            delta.add_text(Channel::Answer, json::text(event.text)?);
            (delta.is_snapshot, delta.is_segment, delta.has_empty_text) = (true, true, false);
        }
        "transcript.text.done" | "" if event.text.is_some() => {
            delta.add_text(Channel::Answer, json::text(event.text)?);
            (delta.is_snapshot, delta.is_end, delta.has_empty_text) = (true, true, false);
        }
        _ => {}
    }
    Ok(delta)
}
