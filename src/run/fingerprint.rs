//! Compares the ranks' tokenizers by their behaviour, since one name can stand for different files.

use serde::{Deserialize, Serialize};

use crate::record::digest;
use crate::workload::{Tokenizer, Words};

/// A text that different tokenizers are likely to split differently.
const PROBE: &str = "Unbelievably, the 1234567 TOKENIZERS' counts weren't équivalents.\n\n\tfor (i = 0; i < n; ++i) {}    \
    Привет, мир! 你好，世界。こんにちは 🦀 <s></s><|im_start|><|eot_id|><think>[INST]";

/// A value that is equal for tokenizers that behave alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fingerprint {
    NoTokenizer,
    Of(u64),
}

impl Fingerprint {
    /// Returns a digest of the words that prompts are made of, the special tokens added, and how text is cut.
    pub fn of(tokenizer: Option<&Tokenizer>) -> Self {
        let Some(tokenizer) = tokenizer else { return Self::NoTokenizer };
        let words = Words::of(Some(tokenizer)).ok();
        let words = words.map(|words| (words.openers, words.followers, words.added_specials.0));
        let count = |(end, _)| tokenizer.count(&PROBE[..end]).ok().map(|tokens| tokens.0);
        Self::Of(digest((words, PROBE.char_indices().map(count).collect::<Vec<_>>())))
    }
}
