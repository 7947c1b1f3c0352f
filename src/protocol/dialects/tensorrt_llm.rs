//! TensorRT-LLM behind Triton: `generate_stream`, and `generate` for whole replies.

use serde::Deserialize;

use crate::protocol::{
    Ask, Channel, Delta, Dialect, Feature, FieldWriter, Format, Parameters, Raw, SmallList,
    error_in, json,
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
        features: &[Feature::IgnoreEos],
        ..Parameters::NONE
    },
    format: Format::EventsUntilBodyEnds,
    ..Dialect::new(write_fields, decode)
};

static WHOLE: Dialect = Dialect {
    endpoint: "/v2/models/ensemble/generate",
    path_suffix: "generate",
    siblings: &[],
    parameters: Parameters {
        features: &[Feature::IgnoreEos, Feature::WholeReplies],
        ..DIALECT.parameters
    },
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
        features: &[],
        ..Parameters::NONE
    },
    has_cumulative_stream: true,
    write_fields: |fields, ask| write_llm_api_fields(fields, ask, true),
    decode: decode_llm_api,
    ..DIALECT
};

static LLM_API_WHOLE: Dialect = Dialect {
    endpoint: "/v2/models/tensorrt_llm/generate",
    path_suffix: "tensorrt_llm/generate",
    parameters: Parameters { features: &[Feature::WholeReplies], ..LLM_API.parameters },
    has_cumulative_stream: false,
    write_fields: |fields, ask| write_llm_api_fields(fields, ask, false),
    ..LLM_API
};

fn write_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    write_prompt_fields(fields, ask);
    fields.stream();
    fields.raw("streaming", "true");
}

/// Triton ignores a scalar input that the model does not know. So each parameter is sent under all
/// of its names, which also works for an LLM API model that is deployed under another name.
fn write_prompt_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    fields.raw("accumulate_tokens", "true");
    fields.prompt("text_input", ask.prompt);
    fields.raw("temperature", "0.0");
    fields.raw("top_p", "1.0");
    fields.value("max_tokens", &ask.required_limit());
    fields.raw("exclude_input_in_output", "true");
    write_llm_api_settings(fields, ask);
    if fields.ignores_eos {
        fields.value("min_length", &ask.limit);
        fields.value("min_tokens", &ask.limit);
        fields.raw("end_id", "-1");
    }
}

fn write_llm_api_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>, streams: bool) {
    fields.prompt("text_input", ask.prompt);
    fields.raw("sampling_param_temperature", "0.0");
    write_llm_api_settings(fields, ask);
    fields.value("streaming", &streams);
}

fn write_llm_api_settings(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    fields.value("sampling_param_max_tokens", &ask.required_limit());
    fields.raw("sampling_param_exclude_input_from_output", "true");
    fields.raw("return_finish_reason", "true");
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    text_output: Raw<'a>,
    finish_reason: Raw<'a>,
    error: Raw<'a>,
}

fn decode(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    let event: Event<'_> = json::object(data)?;
    let mut delta = Delta { error: error_in(event.error), ..Delta::default() };
    let (texts, reasons) = (beams(event.text_output)?, beams(event.finish_reason)?);
    let (mut texts, mut reasons) = (texts.iter().copied(), reasons.iter().copied());
    for nth in 0.. {
        let (text, reason) = (texts.next(), reasons.next());
        if text.is_none() && reason.is_none() {
            break;
        }
        let beam = delta.for_choice(nth, None);
        beam.add_text(Channel::Answer, json::text(text.flatten())?);
        // An unfinished beam has Python's `None` as its reason, written as a string.
        beam.finish(Some(json::word(reason.flatten())).filter(|it| *it != "None").unwrap_or(""));
    }
    Ok(delta)
}

/// Reads an output that is either a list with one value for each beam, or a single value.
fn beams(output: Raw<'_>) -> Result<SmallList<Raw<'_>>, serde_json::Error> {
    let mut beams = SmallList::default();
    match output {
        Some(list) if list.get().starts_with('[') => return serde_json::from_str(list.get()),
        bare => beams.push(bare),
    }
    Ok(beams)
}

fn decode_llm_api(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    let mut delta = decode(data)?;
    delta.is_cumulative = true;
    delta.others.iter_mut().for_each(|beam| beam.is_cumulative = true);
    Ok(delta)
}
