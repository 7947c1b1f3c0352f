//! Chooses the model to measure from a server's list, when the user has named none.

use serde::Deserialize;

use crate::protocol::{Dialect, Input};
use crate::record::ReplyKind;

/// The reply of `/v1/models`.
#[derive(Deserialize)]
pub struct ModelList {
    pub data: Vec<Model>,
}

#[derive(Clone, Deserialize)]
pub struct Model {
    pub id: String,
    /// The weights behind the name, where vLLM gives them.
    pub root: Option<String>,
}

/// What a model does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Generate,
    Embed,
    Rerank,
    Transcribe,
    Speak,
    /// A task that no dialect measures, such as making images.
    Other,
}

impl Task {
    fn of(dialect: &Dialect) -> Self {
        match (dialect.input, dialect.output) {
            (Input::Batch, _) => Self::Embed,
            (Input::Ranking, _) => Self::Rerank,
            (Input::Audio, _) => Self::Transcribe,
            (_, ReplyKind::Audio) => Self::Speak,
            _ => Self::Generate,
        }
    }
}

/// A list says nothing of what its models do, but their names usually show it. The first match counts.
const NAME_PARTS: [(&str, Task); 14] = [
    ("rerank", Task::Rerank),
    ("embed", Task::Embed),
    ("bge-", Task::Embed),
    ("-e5-", Task::Embed),
    ("-gte-", Task::Embed),
    ("minilm", Task::Embed),
    ("whisper", Task::Transcribe),
    ("transcribe", Task::Transcribe),
    ("-asr", Task::Transcribe),
    ("tts", Task::Speak),
    ("dall-e", Task::Other),
    ("gpt-image", Task::Other),
    ("diffusion-", Task::Other),
    ("moderation", Task::Other),
];

impl Model {
    /// Whether its name shows that it does something other than what `dialect` measures.
    pub fn is_unsuited_to(&self, dialect: &Dialect) -> bool {
        ![Task::Generate, Task::of(dialect)].contains(&self.task())
    }

    fn task(&self) -> Task {
        // The owner's name, before a slash, says nothing of the model.
        let name = self.id.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let name = format!("-{name}");
        let found = NAME_PARTS.iter().find(|(part, _)| name.contains(part));
        found.map_or(Task::Generate, |(_, task)| *task)
    }
}

impl ModelList {
    /// Returns the first model whose name suits the dialect, or else the first of all.
    pub fn choose(&self, dialect: &Dialect) -> Option<&Model> {
        let wanted = Task::of(dialect);
        self.data.iter().find(|model| model.task() == wanted).or(self.data.first())
    }

    /// Whether the list has other weights than those of `chosen`, and not just other names for them.
    pub fn has_others_than(&self, chosen: &Model) -> bool {
        let weights = |model: &Model| model.root.clone().unwrap_or_else(|| model.id.clone());
        self.data.iter().any(|model| weights(model) != weights(chosen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_model_that_suits_the_dialect_is_chosen() {
        let ids =
            ["text-embedding-3", "BAAI/bge-reranker", "tts-1", "e5-large", "watts/llama", "qwen"];
        let list = ModelList { data: ids.map(|id| Model { id: id.into(), root: None }).into() };
        for (backend, expected) in [
            ("openai", "watts/llama"),
            ("openai-embeddings", "text-embedding-3"),
            ("vllm-rerank", "BAAI/bge-reranker"),
            ("openai-audio-speech", "tts-1"),
            ("openai-audio", "text-embedding-3"),
        ] {
            assert_eq!(list.choose(Dialect::named(backend).unwrap()).unwrap().id, expected);
        }
        let unsuited = |backend| {
            let dialect = Dialect::named(backend).unwrap();
            [0, 5].map(|nth| list.data[nth].is_unsuited_to(dialect))
        };
        assert_eq!(
            [unsuited("openai"), unsuited("openai-embeddings")],
            [[true, false], [false; 2]]
        );
    }
}
