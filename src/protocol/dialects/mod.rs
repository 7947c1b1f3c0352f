//! One file for each dialect, and the helpers that they share.
//!
//! To add a dialect, write a file that defines a [`Dialect`], declare it here and list it in
//! [`DIALECTS`]. `llama_cpp.rs` is a short example.

mod anthropic;
pub mod chat;
mod chat_form;
pub mod completions;
mod deepspeed_mii;
mod embeddings;
mod llama_cpp;
mod ollama;
mod omni;
mod openai;
mod parameters;
mod rerank;
mod responses;
pub mod sglang;
mod speech;
mod tensorrt_llm;
mod tgi;
mod timings;
mod transcription;

pub use self::chat_form::arguments;
#[cfg(test)]
pub use self::openai::decode;
#[cfg(test)]
pub use self::parameters::ALL_SAMPLING;
pub use self::parameters::{Feature, Parameters};
pub use self::tensorrt_llm::LLM_API;
#[cfg(test)]
pub use self::tgi::DIALECT;
pub use self::timings::latest;
use super::Dialect;

/// Every dialect that `--backend` can name. If two serve the same path, that path selects the
/// earlier one.
pub static DIALECTS: [&Dialect; 15] = [
    &chat::DIALECT,
    &completions::DIALECT,
    &responses::DIALECT,
    &anthropic::DIALECT,
    &ollama::DIALECT,
    &llama_cpp::DIALECT,
    &sglang::DIALECT,
    &tgi::DIALECT,
    &tensorrt_llm::DIALECT,
    &deepspeed_mii::DIALECT,
    &embeddings::DIALECT,
    &rerank::DIALECT,
    &omni::DIALECT,
    &speech::DIALECT,
    &transcription::DIALECT,
];
