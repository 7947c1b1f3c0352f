//! A small tokenizer in the style of SentencePiece.
//!
//! It adds a start token, and splits words outside its vocabulary into letters. Its file asks for
//! truncation, which tokenwire must ignore.

use serde_json::{Value, json};

/// The text of its `tokenizer.json`.
pub fn json() -> String {
    let letters = || 'a'..='z';
    let words = letters()
        .flat_map(|first| ['a', 'e', 'o'].map(|second| json!([format!("▁{first}{second}"), -1.0])));
    let singles = letters().chain(['▁']).map(|letter| json!([letter, -9.0]));
    let vocabulary: Vec<Value> =
        [json!(["<s>", 0.0])].into_iter().chain(words).chain(singles).collect();
    let start = json!({"SpecialToken": {"id": "<s>", "type_id": 0}});
    let text = |id| json!({"Sequence": {"id": id, "type_id": 0}});
    json!({
        "truncation": {"max_length": 16, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, text("A")],
            "pair": [start, text("A"), text("B")],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "model": {"type": "Unigram", "unk_id": 0, "vocab": vocabulary},
    })
    .to_string()
}

/// The number of tokens that a server with this tokenizer would count in `prompt`.
pub fn count(prompt: &str) -> usize {
    let mut tokenizer: tokenizers::Tokenizer = json().parse().unwrap();
    tokenizer.with_truncation(None).unwrap();
    tokenizer.encode(prompt, true).unwrap().len()
}

/// A temporary folder that holds the tokenizer as `tokenizer.json`.
pub fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), json()).unwrap();
    folder
}
