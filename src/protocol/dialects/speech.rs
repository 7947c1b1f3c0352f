//! `/v1/audio/speech`, answered with raw PCM.

use super::openai;
use crate::protocol::{Dialect, FieldWriter, Format};
use crate::record::ReplyKind;

pub static DIALECT: Dialect = Dialect {
    names: &["openai-audio-speech"],
    endpoint: "/v1/audio/speech",
    path_suffix: "audio/speech",
    output: ReplyKind::Audio,
    format: Format::Pcm,
    ..Dialect::new(write_fields, openai::decode)
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    fields.model();
    fields.prompt("input");
    if fields.options.strict {
        // OpenAI requires a voice. Other servers have their own voices, and a default among them.
        fields.value("voice", "alloy");
    } else {
        fields.stream();
    }
    if !fields.options.whole_replies {
        fields.value("stream_format", "audio");
    }
    fields.value("response_format", "pcm");
}
