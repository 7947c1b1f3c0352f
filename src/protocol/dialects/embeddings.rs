//! `/v1/embeddings`.

use serde::Deserialize;

use crate::protocol::{
    Delta, Dialect, FieldWriter, Input, Prompt, Raw, error_in, json, message_in,
};
use crate::record::ReplyKind;

pub static DIALECT: Dialect = Dialect {
    names: &["openai-embeddings"],
    endpoint: "/v1/embeddings",
    path_suffix: "embeddings",
    input: Input::Batch,
    output: ReplyKind::Numbers,
    ..Dialect::new(write_fields, decode)
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    fields.model();
    match fields.ask.prompt {
        Prompt::Batch(texts) => fields.texts("input", texts),
        _ => fields.prompt("input"),
    }
    fields.value("truncate_prompt_tokens", -1);
}

/// A reply of embeddings or of rerank scores.
#[derive(Deserialize)]
struct Whole<'a> {
    #[serde(borrow, alias = "results")]
    data: Option<Vec<Entry<'a>>>,
    usage: Option<InputCounts>,
    object: Raw<'a>,
    error: Raw<'a>,
    detail: Raw<'a>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow, alias = "relevance_score")]
    embedding: Raw<'a>,
    index: Raw<'a>,
}

#[derive(Deserialize)]
struct InputCounts {
    prompt_tokens: Option<f64>,
    total_tokens: Option<f64>,
}

/// Checks that each entry has its numbers, but does not parse them.
pub fn decode(data: &str) -> serde_json::Result<Delta<'_>> {
    let whole: Whole<'_> = json::object(data)?;
    let is_filled =
        |entry: &Entry<'_>| entry.embedding.is_some_and(|it| !matches!(it.get(), "[]" | "\"\""));
    let input = whole.usage.and_then(|counts| counts.prompt_tokens.or(counts.total_tokens));
    let flat_error = || (json::word(whole.object) == "error").then(|| message_in(data));
    Ok(Delta {
        results: whole.data.filter(|data| data.iter().all(is_filled)).map_or(0, |it| distinct(&it)),
        usage: json::usage(input, None, None),
        error: error_in(whole.error.or(whole.detail)).or_else(flat_error),
        ..Delta::default()
    })
}

/// Counts the entries, where two entries with the same index count as one. Some servers give every
/// entry the index 0, and then all of them count.
fn distinct(entries: &[Entry<'_>]) -> u32 {
    let mut indexes = Vec::from_iter(entries.iter().filter_map(|entry| json::index(entry.index)));
    indexes.sort_unstable();
    let repeats = match indexes.last() {
        None | Some(0) => 0,
        Some(_) => indexes.array_windows().filter(|[before, index]| before == index).count(),
    };
    (entries.len() - repeats) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_comes_twice_is_one_result() {
        for (indexes, results) in [([0, 1, 2], 3), ([0, 1, 1], 2), ([0, 0, 0], 3)] {
            let entries = indexes.map(|it| format!(r#"{{"index":{it},"embedding":[0.5]}}"#));
            let reply = format!(r#"{{"data":[{}]}}"#, entries.join(","));
            assert_eq!(decode(&reply).unwrap().results, results, "{indexes:?}");
        }
    }
}
