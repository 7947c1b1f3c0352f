//! llama.cpp's own `/completion`.

use serde::Deserialize;

use crate::protocol::{
    ALL_SAMPLING, Channel, Delta, Dialect, FieldWriter, Parameters, Raw, each_choice, error_in,
    json, timings,
};

pub static DIALECT: Dialect = Dialect {
    names: &["llama.cpp"],
    endpoint: "/completion",
    path_suffix: "completion",
    names_model: false,
    parameters: Parameters {
        same: ALL_SAMPLING,
        renamed: &[("repetition_penalty", "repeat_penalty"), ("stop", "stop")],
        limit: Some("n_predict"),
        can_ignore_eos: true,
        choices: &["n_cmpl", "n"],
        ..Parameters::NONE
    },
    ..Dialect::new(write_fields, |data| each_choice(data, decode_choice))
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    fields.prompt("prompt");
    fields.limit("n_predict");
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

fn decode_choice(data: &str) -> serde_json::Result<Delta<'_>> {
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
        let reason = json::word(event.stop_type);
        delta.finish(if reason.is_empty() { "stop" } else { reason });
    }
    Ok(delta)
}
