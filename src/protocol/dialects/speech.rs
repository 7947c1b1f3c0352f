//! `/v1/audio/speech`, answered with raw PCM.

use super::openai;
use super::parameters::Parameters;
use crate::protocol::body::FieldWriter;
use crate::protocol::prompt::{Ask, Input};
use crate::protocol::{Dialect, Format};
use crate::record::ReplyKind;

pub static DIALECT: Dialect = Dialect {
    names: &["openai-audio-speech"],
    endpoint: "/v1/audio/speech",
    path_suffix: "audio/speech",
    input: Input::Text,
    output: ReplyKind::Audio,
    key_header: None,
    headers: &[],
    names_model: true,
    siblings: &[],
    parameters: Parameters::NONE,
    format: Format::Pcm,
    write_fields,
    decode: openai::decode,
};

fn write_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    fields.value("model", &ask.model);
    fields.prompt("input", ask.prompt);
    if fields.options.strict {
        // OpenAI requires a voice. Other servers have their own voices, and a default among them.
        fields.value("voice", &"alloy");
    } else {
        fields.stream();
    }
    if !fields.options.whole_replies {
        fields.value("stream_format", &"audio");
    }
    fields.value("response_format", &"pcm");
}
