//! `/v1/rerank`, as vLLM and SGLang serve it.

use serde::Deserialize;

use super::embeddings;
use crate::protocol::{Delta, Dialect, FieldWriter, Input, json};
use crate::record::ReplyKind;

pub static DIALECT: Dialect = Dialect {
    names: &["vllm-rerank"],
    endpoint: "/v1/rerank",
    path_suffix: "rerank",
    input: Input::Ranking,
    output: ReplyKind::Numbers,
    ..Dialect::new(write_fields, decode)
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    let documents = match fields.ask.prompt.texts() {
        [_, documents @ ..] if !documents.is_empty() => documents,
        // A prompt of one text is used as both the query and the document.
        texts => texts,
    };
    fields.model();
    fields.prompt("query");
    fields.texts("documents", documents);
    if !fields.options.strict {
        fields.value("truncate_prompt_tokens", -1);
    }
}

#[derive(Deserialize)]
struct Ranked {
    score: Option<f64>,
    meta_info: Option<MetaInfo>,
}

#[derive(Deserialize)]
struct MetaInfo {
    prompt_tokens: Option<f64>,
}

/// Decodes SGLang's bare list of scores, or vLLM's reply, which is shaped like one of embeddings.
fn decode(data: &str) -> serde_json::Result<Delta<'_>> {
    if !data.starts_with('[') {
        return embeddings::decode(data);
    }
    let list: Vec<Ranked> = serde_json::from_str(data)?;
    let input = list.iter().map(|ranked| ranked.meta_info.as_ref()?.prompt_tokens).sum();
    let is_complete = list.iter().all(|ranked| ranked.score.is_some());
    let results = if is_complete { list.len() as u32 } else { 0 };
    Ok(Delta { results, usage: json::usage(input, None, None), ..Delta::default() })
}
