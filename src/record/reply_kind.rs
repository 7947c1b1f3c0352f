//! What the replies of an endpoint hold.

use serde::{Deserialize, Serialize};

/// What a dialect's replies hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyKind {
    #[default]
    Text,
    /// Whichever of the two the body's `modalities` ask for.
    TextAndAudio,
    Audio,
    /// Embeddings or scores: no tokens, and the latency ends with the body.
    Numbers,
}
