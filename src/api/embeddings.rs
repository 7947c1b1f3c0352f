//! `/v1/embeddings`.

use serde::Deserialize;

use super::body::{Fields, Item};
use super::delta::Delta;
use super::errors::{error_in, message_in};
use super::json::{self, Raw};
use super::vocabulary::Vocabulary;
use super::{Ask, Dialect, Format, Input, Prompt};
use crate::model::Output;

pub static DIALECT: Dialect = Dialect {
    names: &["openai-embeddings"],
    endpoint: "/v1/embeddings",
    path_suffix: "embeddings",
    input: Input::Batch,
    output: Output::Numbers,
    key_header: None,
    headers: &[],
    names_model: true,
    siblings: &[],
    vocabulary: Vocabulary::NO_SETTINGS,
    format: Format::Events,
    write_fields,
    decode,
};

fn write_fields(fields: &mut Fields<'_>, ask: &Ask<'_>) {
    fields.value("model", &ask.model);
    match ask.prompt {
        Prompt::Batch(texts) => {
            fields.list("input", texts.iter().map(|text| Item::Text("", text, "")))
        }
        prompt => fields.prompt("input", prompt),
    }
    fields.raw("truncate_prompt_tokens", "-1");
}

/// Embeddings, or the results of ranking.
#[derive(Deserialize)]
struct Whole<'a> {
    #[serde(borrow, alias = "results")]
    data: Option<Vec<Entry<'a>>>,
    usage: Option<Counts>,
    object: Raw<'a>,
    error: Raw<'a>,
    detail: Raw<'a>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow, alias = "relevance_score")]
    embedding: Raw<'a>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<f64>,
    total_tokens: Option<f64>,
}

/// The numbers are checked to be there, but never converted.
pub(super) fn decode(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    let whole: Whole<'_> = json::object(data)?;
    let is_filled =
        |entry: &Entry<'_>| entry.embedding.is_some_and(|it| !matches!(it.get(), "[]" | "\"\""));
    let input = whole.usage.and_then(|counts| counts.prompt_tokens.or(counts.total_tokens));
    let flat_error = || (json::word(whole.object) == "error").then(|| message_in(data));
    Ok(Delta {
        results: whole
            .data
            .filter(|data| data.iter().all(is_filled))
            .map_or(0, |data| data.len() as u32),
        usage: json::usage(input, None, None),
        error: error_in(whole.error.or(whole.detail)).or_else(flat_error),
        ..Delta::default()
    })
}
