//! vLLM's `/v1/rerank`.

use super::body::{Fields, Item};
use super::vocabulary::Vocabulary;
use super::{Ask, Dialect, Format, Input, Output, embeddings};

pub static DIALECT: Dialect = Dialect {
    names: &["vllm-rerank"],
    endpoint: "/v1/rerank",
    path_suffix: "rerank",
    input: Input::Ranking,
    output: Output::Numbers,
    key_header: None,
    headers: &[],
    names_model: true,
    siblings: &[],
    vocabulary: Vocabulary::NO_SETTINGS,
    format: Format::Events,
    write_fields,
    decode: embeddings::decode,
};

fn write_fields(fields: &mut Fields<'_>, ask: &Ask<'_>) {
    let documents = match ask.prompt.texts() {
        [_, documents @ ..] if !documents.is_empty() => documents,
        // A lone text is ranked against itself.
        texts => texts,
    };
    fields.value("model", &ask.model);
    fields.prompt("query", ask.prompt);
    fields.list("documents", documents.iter().map(|text| Item::Text("", text, "")));
    fields.raw("truncate_prompt_tokens", "-1");
}
