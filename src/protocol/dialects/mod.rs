//! One file for each dialect, and the helpers that they share.
//!
//! To add a dialect, write a file that defines a [`Dialect`], declare it here and list it in
//! [`DIALECTS`]. `llama_cpp.rs` is a short example.

mod anthropic;
mod chat;
mod chat_form;
mod completions;
mod deepspeed_mii;
mod embeddings;
mod llama_cpp;
mod ollama;
mod omni;
mod openai;
pub(super) mod parameters;
mod rerank;
mod responses;
mod sglang;
mod speech;
mod tensorrt_llm;
mod tgi;
mod transcription;

pub use self::chat_form::arguments;
use super::Dialect;

/// Every dialect that `--backend` can name. If two serve the same path, that path selects the
/// earlier one.
pub static DIALECTS: &[&Dialect] = &[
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
