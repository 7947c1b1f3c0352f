//! TensorRT-LLM behind Triton: `generate_stream`, and `generate` for whole replies.

use serde::Deserialize;

use crate::protocol::{
    Channel, Delta, Dialect, FieldWriter, Format, Parameters, Raw, SmallList, error_in, json,
};

pub static DIALECT: Dialect = Dialect {
    names: &["tensorrt-llm"],
    endpoint: "/v2/models/ensemble/generate_stream",
    path_suffix: "generate_stream",
    names_model: false,
    siblings: &[&WHOLE, &LLM_API, &LLM_API_WHOLE],
    parameters: Parameters {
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
        can_ignore_eos: true,
        only_streams: true,
        ..Parameters::NONE
    },
    format: Format::EventsUntilBodyEnds,
    ..Dialect::new(write_fields, decode)
};

static WHOLE: Dialect = Dialect {
    endpoint: "/v2/models/ensemble/generate",
    path_suffix: "generate",
    siblings: &[],
    parameters: Parameters { only_streams: false, ..DIALECT.parameters },
    write_fields: write_prompt_fields,
    ..DIALECT
};

/// The Triton model that serves TensorRT-LLM's LLM API. It has its own parameter names, and no
/// parameter to ignore the end-of-sequence token.
static LLM_API: Dialect = Dialect {
    endpoint: "/v2/models/tensorrt_llm/generate_stream",
    path_suffix: "tensorrt_llm/generate_stream",
    siblings: &[],
    parameters: Parameters {
        renamed: &[
            ("temperature", "sampling_param_temperature"),
            ("top_p", "sampling_param_top_p"),
            ("top_k", "sampling_param_top_k"),
            ("frequency_penalty", "sampling_param_frequency_penalty"),
            ("presence_penalty", "sampling_param_presence_penalty"),
            ("seed", "sampling_param_seed"),
            ("stop", "sampling_param_stop"),
        ],
        limit: Some("sampling_param_max_tokens"),
        only_streams: true,
        ..Parameters::NONE
    },
    has_cumulative_stream: true,
    write_fields: |fields| write_llm_api_fields(fields, true),
    decode: decode_llm_api,
    ..DIALECT
};

static LLM_API_WHOLE: Dialect = Dialect {
    endpoint: "/v2/models/tensorrt_llm/generate",
    path_suffix: "tensorrt_llm/generate",
    parameters: Parameters { only_streams: false, ..LLM_API.parameters },
    has_cumulative_stream: false,
    write_fields: |fields| write_llm_api_fields(fields, false),
    ..LLM_API
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    write_prompt_fields(fields);
    fields.stream();
    fields.value("streaming", true);
}

/// Triton ignores a scalar input that the model does not know. So each parameter is sent under all
/// of its names, which also works for an LLM API model that is deployed under another name.
fn write_prompt_fields(fields: &mut FieldWriter<'_>) {
    fields.value("accumulate_tokens", true);
    fields.prompt("text_input");
    fields.value("temperature", 0.0);
    fields.value("top_p", 1.0);
    fields.value("max_tokens", fields.ask.required_limit());
    fields.value("exclude_input_in_output", true);
    write_llm_api_settings(fields);
    if fields.ignores_eos() {
        fields.value("min_length", fields.ask.limit);
        fields.value("min_tokens", fields.ask.limit);
        fields.value("end_id", -1);
    }
}

fn write_llm_api_fields(fields: &mut FieldWriter<'_>, streams: bool) {
    fields.prompt("text_input");
    fields.value("sampling_param_temperature", 0.0);
    write_llm_api_settings(fields);
    fields.value("streaming", streams);
}

fn write_llm_api_settings(fields: &mut FieldWriter<'_>) {
    fields.value("sampling_param_max_tokens", fields.ask.required_limit());
    fields.value("sampling_param_exclude_input_from_output", true);
    fields.value("return_finish_reason", true);
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    text_output: Raw<'a>,
    finish_reason: Raw<'a>,
    error: Raw<'a>,
}

fn decode(data: &str) -> serde_json::Result<Delta<'_>> {
    let event: Event<'_> = json::object(data)?;
    let mut delta = Delta { error: error_in(event.error), ..Delta::default() };
    let (texts, reasons) = (beams(event.text_output)?, beams(event.finish_reason)?);
    let count = texts.iter().count().max(reasons.iter().count());
    let (mut texts, mut reasons) = (texts.iter().copied(), reasons.iter().copied());
    for nth in 0..count {
        let (text, reason) = (texts.next().flatten(), json::word(reasons.next().flatten()));
        let beam = delta.for_choice(nth, None);
        beam.add_text(Channel::Answer, json::text(text)?);
        // An unfinished beam has Python's `None` as its reason, written as a string.
        beam.finish(if reason == "None" { "" } else { reason });
    }
    Ok(delta)
}

/// Reads an output that is either a list with one value for each beam, or a single value.
fn beams(output: Raw<'_>) -> serde_json::Result<SmallList<Raw<'_>>> {
    let mut beams = SmallList::default();
    match output {
        Some(list) if list.get().starts_with('[') => return serde_json::from_str(list.get()),
        bare => beams.push(bare),
    }
    Ok(beams)
}

fn decode_llm_api(data: &str) -> serde_json::Result<Delta<'_>> {
    let mut delta = decode(data)?;
    delta.is_cumulative = true;
    delta.others.iter_mut().for_each(|beam| beam.is_cumulative = true);
    Ok(delta)
}
