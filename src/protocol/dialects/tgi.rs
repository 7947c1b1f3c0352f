//! Text Generation Inference's `/generate_stream`, and `/generate` for whole replies.

use serde::Deserialize;
use serde_json::{Result, json};

use crate::protocol::{
    Channel, Delta, Dialect, FieldWriter, Fragment, Parameters, Raw, error_in, json,
};

pub static DIALECT: Dialect = Dialect {
    names: &["tgi"],
    endpoint: "/generate_stream",
    path_suffix: "generate_stream",
    names_model: false,
    siblings: &[&WHOLE],
    parameters: Parameters {
        group: Some("parameters"),
        same: &[
            "temperature",
            "top_p",
            "top_k",
            "frequency_penalty",
            "repetition_penalty",
            "seed",
            "stop",
        ],
        limit: Some("max_new_tokens"),
        only_streams: true,
        ..Parameters::NONE
    },
    ..Dialect::new(write_fields, decode)
};

static WHOLE: Dialect = Dialect {
    endpoint: "/generate",
    path_suffix: "generate",
    siblings: &[],
    parameters: Parameters { only_streams: false, ..DIALECT.parameters },
    ..DIALECT
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    fields.prompt("inputs");
    // The token counts come only with `details`.
    let settings = json!({
        "best_of": 1,
        "max_new_tokens": fields.ask.optional_limit(),
        "do_sample": true,
        "temperature": 0.01,
        "top_p": 0.99,
        "details": true,
    });
    fields.group("parameters", settings);
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    token: Option<Token<'a>>,
    generated_text: Raw<'a>,
    details: Option<Details<'a>>,
    error: Raw<'a>,
}

#[derive(Deserialize)]
struct Token<'a> {
    #[serde(borrow)]
    text: Raw<'a>,
    special: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Details<'a> {
    #[serde(borrow)]
    finish_reason: Raw<'a>,
    input_length: Option<f64>,
    generated_tokens: Option<f64>,
}

fn decode(data: &str) -> Result<Delta<'_>> {
    let event: Event<'_> = json::object(data)?;
    let mut delta = Delta { error: error_in(event.error), ..Delta::default() };
    match event.token {
        // The last event also holds the whole text in `generated_text`, which must not be added
        // again.
        Some(token) => {
            let text = json::text(token.text)?.filter(|_| token.special != Some(true));
            let escaped = text.unwrap_or_default();
            delta.fragments.push(Fragment { channel: Channel::Answer, escaped });
            delta.has_choice = true;
        }
        None => {
            delta.add_text(Channel::Answer, json::text(event.generated_text)?);
            delta.is_snapshot = true;
        }
    }
    if event.generated_text.is_some() || event.details.is_some() {
        let details = event.details.unwrap_or_default();
        delta.usage = json::usage(details.input_length, details.generated_tokens, None);
        delta.end(json::word(details.finish_reason));
    }
    Ok(delta)
}
