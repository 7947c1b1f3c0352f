//! TensorRT-LLM behind Triton: `generate_stream`, and `generate` for whole replies.

use serde::Deserialize;

use super::body::Fields;
use super::delta::{Channel, Delta, Few};
use super::errors::error_in;
use super::json::{self, Raw};
use super::vocabulary::{Feature, Vocabulary};
use super::{Ask, Dialect, Format, Input, Output};

/// Beyond every vocabulary, so that no token ends the reply.
const UNUSED_TOKEN_ID: u32 = 1 << 20;

pub static DIALECT: Dialect = Dialect {
    names: &["tensorrt-llm"],
    endpoint: "/v2/models/ensemble/generate_stream",
    path_suffix: "generate_stream",
    input: Input::Text,
    output: Output::Text,
    key_header: None,
    headers: &[],
    names_model: false,
    siblings: &[&WHOLE],
    vocabulary: Vocabulary {
        same: &[
            "temperature",
            "top_p",
            "top_k",
            "frequency_penalty",
            "presence_penalty",
            "repetition_penalty",
        ],
        renamed: &[("stop", "stop_words")],
        limit: Some("max_tokens"),
        features: &[Feature::IgnoreEos],
        ..Vocabulary::NO_SETTINGS
    },
    format: Format::EventsUntilBodyEnds,
    write_fields,
    decode,
};

static WHOLE: Dialect = Dialect {
    endpoint: "/v2/models/ensemble/generate",
    path_suffix: "generate",
    siblings: &[],
    vocabulary: Vocabulary {
        features: &[Feature::IgnoreEos, Feature::WholeReplies],
        ..DIALECT.vocabulary
    },
    write_fields: write_question,
    ..DIALECT
};

fn write_fields(fields: &mut Fields<'_>, ask: &Ask<'_>) {
    write_question(fields, ask);
    fields.stream();
}

fn write_question(fields: &mut Fields<'_>, ask: &Ask<'_>) {
    fields.raw("accumulate_tokens", "true");
    fields.prompt("text_input", ask.prompt);
    fields.raw("temperature", "0.0");
    fields.raw("top_p", "1.0");
    fields.value("max_tokens", &ask.limit);
    if fields.options.ignore_eos {
        fields.value("min_length", &ask.limit);
        fields.value("end_id", &UNUSED_TOKEN_ID);
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    text_output: Raw<'a>,
    error: Raw<'a>,
}

fn decode(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    let event: Event<'_> = json::object(data)?;
    let mut delta = Delta { error: error_in(event.error), ..Delta::default() };
    match event.text_output {
        Some(beams) if beams.get().starts_with('[') => {
            for beam in serde_json::from_str::<Few<Raw<'_>>>(beams.get())?.iter() {
                delta.add_text(Channel::Answer, json::text(*beam)?);
            }
        }
        text => delta.add_text(Channel::Answer, json::text(text)?),
    }
    Ok(delta)
}
