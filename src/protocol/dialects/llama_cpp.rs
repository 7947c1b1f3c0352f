//! llama.cpp's own `/completion`.

use serde::Deserialize;

use super::parameters::{Feature, Parameters};
use super::timings;
use crate::protocol::body::FieldWriter;
use crate::protocol::delta::{Channel, Delta};
use crate::protocol::errors::error_in;
use crate::protocol::json::{self, Raw};
use crate::protocol::prompt::{Ask, Input};
use crate::protocol::{Dialect, Format};
use crate::record::ReplyKind;

pub static DIALECT: Dialect = Dialect {
    names: &["llama.cpp"],
    endpoint: "/completion",
    path_suffix: "completion",
    input: Input::Text,
    output: ReplyKind::Text,
    key_header: None,
    headers: &[],
    names_model: false,
    siblings: &[],
    parameters: Parameters {
        same: &[
            "temperature",
            "top_p",
            "top_k",
            "min_p",
            "frequency_penalty",
            "presence_penalty",
            "stop",
        ],
        renamed: &[("repetition_penalty", "repeat_penalty")],
        limit: Some("n_predict"),
        features: &[Feature::IgnoreEos, Feature::WholeReplies],
        choices: &["n_cmpl", "n"],
        ..Parameters::NONE
    },
    format: Format::Events,
    write_fields,
    decode,
};

fn write_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    fields.prompt("prompt", ask.prompt);
    fields.limit("n_predict", ask);
    fields.stream();
    fields.ignore_eos();
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    content: Raw<'a>,
    index: Raw<'a>,
    stop: Option<bool>,
    stop_type: Raw<'a>,
    tokens_evaluated: Option<f64>,
    tokens_predicted: Option<f64>,
    timings: Raw<'a>,
    prompt_progress: Raw<'a>,
    error: Raw<'a>,
}

fn decode(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    json::each_choice(data, decode_choice)
}

fn decode_choice(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    let event: Event<'_> = json::object(data)?;
    let mut delta = Delta { error: error_in(event.error), ..Delta::default() };
    (delta.choice, delta.is_usage_per_choice) = (json::index(event.index).unwrap_or(0), true);
    // An empty text in a report of the prompt's progress is not a token.
    let is_output = |text: &&str| !text.is_empty() || event.prompt_progress.is_none();
    delta.add_text(Channel::Answer, json::text(event.content)?.filter(is_output));
    delta.usage = json::usage(event.tokens_evaluated, event.tokens_predicted, None);
    timings::add_llama_cpp(&mut delta, event.timings);
    if event.stop == Some(true) {
        // This is a finish reason but not the end marker, since further choices may follow.
        delta.finish(
            Some(json::word(event.stop_type)).filter(|it| !it.is_empty()).unwrap_or("stop"),
        );
    }
    Ok(delta)
}
