//! DeepSpeed-MII, which never streams and accepts requests at any path.

use serde::Deserialize;

use super::openai;
use crate::protocol::{
    Channel, Delta, Dialect, FieldWriter, Parameters, Raw, SmallList, each_choice, error_in, json,
};

pub static DIALECT: Dialect = Dialect {
    names: &["deepspeed-mii"],
    endpoint: "/v1/completions",
    path_suffix: "",
    siblings: &[&GENERATE, &GATEWAY],
    parameters: Parameters {
        same: &["temperature", "top_p", "top_k"],
        limit: Some("max_tokens"),
        ..Parameters::NONE
    },
    ..Dialect::new(write_fields, decode)
};

static GENERATE: Dialect = Dialect {
    endpoint: "/generate",
    path_suffix: "generate",
    names_model: false,
    siblings: &[],
    write_fields: write_prompt_fields,
    ..DIALECT
};

/// The REST gateway. It is the only one of the three endpoints that can ignore the end-of-sequence
/// token.
static GATEWAY: Dialect = Dialect {
    path_suffix: "mii/*",
    parameters: Parameters {
        limit: Some("max_new_tokens"),
        can_ignore_eos: true,
        ..DIALECT.parameters
    },
    write_fields: write_gateway_fields,
    decode: decode_gateway,
    ..GENERATE
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    fields.model();
    write_prompt_fields(fields);
}

fn write_prompt_fields(fields: &mut FieldWriter<'_>) {
    fields.prompt("prompt");
    fields.limit("max_tokens");
    write_sampling(fields);
}

fn write_gateway_fields(fields: &mut FieldWriter<'_>) {
    fields.texts("prompts", fields.ask.prompt.texts());
    fields.limit("max_new_tokens");
    write_sampling(fields);
    fields.ignore_eos();
}

fn write_sampling(fields: &mut FieldWriter<'_>) {
    fields.value("temperature", 0.01);
    fields.value("top_p", 1.0);
}

#[derive(Deserialize)]
struct Generated<'a> {
    #[serde(borrow)]
    generated_text: Raw<'a>,
    prompt_length: Option<f64>,
    generated_length: Option<f64>,
    finish_reason: Raw<'a>,
    error: Raw<'a>,
}

fn decode_gateway(data: &str) -> serde_json::Result<Delta<'_>> {
    if !data.starts_with('[') {
        return decode(data);
    }
    each_choice(data, |item| {
        let generated: Generated<'_> = json::object(item)?;
        let mut delta = Delta { error: error_in(generated.error), ..Delta::default() };
        delta.add_text(Channel::Answer, json::text(generated.generated_text)?);
        delta.usage = json::usage(generated.prompt_length, generated.generated_length, None);
        delta.is_usage_per_choice = true;
        delta.finish(json::word(generated.finish_reason));
        Ok(delta)
    })
}

#[derive(Deserialize)]
struct Whole<'a> {
    #[serde(borrow)]
    text: Option<SmallList<Raw<'a>>>,
}

/// Decodes `{"text": ["…"]}`, or the OpenAI format in which later versions answer.
fn decode(data: &str) -> serde_json::Result<Delta<'_>> {
    let mut delta = openai::decode(data)?;
    if !delta.has_choice && !delta.is_end {
        let whole: Whole<'_> = json::object(data)?;
        let first = whole.text.and_then(|texts| *texts.iter().next()?);
        delta.add_text(Channel::Answer, json::text(first)?);
    }
    Ok(delta)
}
