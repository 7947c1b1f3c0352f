//! The mock's endpoints. They are listed separately from the client's dialects, so that a mistake in
//! either list makes a test fail.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Completions,
    Chat,
    Speech,
    Transcription,
    Native(Native),
}

/// An API that replies in JSON of its own, rather than in the form of OpenAI's completions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Native {
    Responses,
    Anthropic,
    OllamaChat,
    OllamaGenerate,
    LlamaCpp,
    Sglang,
    Tgi,
    Triton,
    Mii,
    Embeddings,
    Rerank,
}

impl Route {
    /// Finds the route of a path. TGI and SGLang share `/generate`, and only TGI's body has `inputs`.
    pub fn at(path: &str, has_inputs: bool) -> Option<Self> {
        let in_triton = path.strip_prefix("/v2/models/").and_then(|rest| rest.split_once('/'));
        Some(Self::Native(match path {
            "/v1/completions" => return Some(Self::Completions),
            "/v1/chat/completions" => return Some(Self::Chat),
            "/v1/audio/speech" => return Some(Self::Speech),
            "/v1/audio/transcriptions" | "/v1/audio/translations" => {
                return Some(Self::Transcription);
            }
            "/v1/responses" => Native::Responses,
            "/v1/messages" => Native::Anthropic,
            "/api/chat" => Native::OllamaChat,
            "/api/generate" => Native::OllamaGenerate,
            "/completion" => Native::LlamaCpp,
            "/generate" if !has_inputs => Native::Sglang,
            "/generate" | "/generate_stream" => Native::Tgi,
            "/v1/embeddings" => Native::Embeddings,
            "/rerank" | "/v1/rerank" | "/v2/rerank" => Native::Rerank,
            _ if path.starts_with("/mii/") => Native::Mii,
            _ if matches!(in_triton, Some((_, "generate" | "generate_stream"))) => Native::Triton,
            _ => return None,
        }))
    }

    /// Returns the body's field for the prompt, and JSON pointers to where the output limit may be.
    pub fn fields(self) -> (&'static str, &'static [&'static str]) {
        const OPENAI_LIMITS: &[&str] = &["/max_completion_tokens", "/max_tokens"];
        match self {
            Self::Completions => ("prompt", OPENAI_LIMITS),
            Self::Transcription => ("file", OPENAI_LIMITS),
            Self::Chat => ("messages", OPENAI_LIMITS),
            Self::Speech | Self::Native(Native::Embeddings) => ("input", &[]),
            Self::Native(Native::Responses) => ("input", &["/max_output_tokens"]),
            Self::Native(Native::Anthropic) => ("messages", &["/max_tokens"]),
            Self::Native(Native::OllamaChat) => ("messages", &["/options/num_predict"]),
            Self::Native(Native::OllamaGenerate) => ("prompt", &["/options/num_predict"]),
            Self::Native(Native::LlamaCpp) => ("prompt", &["/n_predict"]),
            Self::Native(Native::Sglang) => ("text", &["/sampling_params/max_new_tokens"]),
            Self::Native(Native::Tgi) => ("inputs", &["/parameters/max_new_tokens"]),
            Self::Native(Native::Triton) => {
                ("text_input", &["/max_tokens", "/sampling_param_max_tokens"])
            }
            Self::Native(Native::Mii) => ("prompts", &["/max_new_tokens"]),
            Self::Native(Native::Rerank) => ("documents", &[]),
        }
    }

    /// Whether the reply is streamed. `asked` is the body's `stream` field.
    pub fn streams(self, path: &str, asked: Option<bool>) -> bool {
        match self {
            Self::Native(Native::Mii | Native::Embeddings | Native::Rerank) => false,
            Self::Native(Native::Tgi | Native::Triton) => path.ends_with("_stream"),
            _ => asked.unwrap_or(self.is_ollama()),
        }
    }

    /// Whether the reply holds generated text.
    pub fn has_text(self) -> bool {
        !matches!(self, Self::Speech | Self::Native(Native::Embeddings | Native::Rerank))
    }

    /// Whether a stream says that it is complete, and does not just end.
    pub fn has_end_marker(self) -> bool {
        !matches!(self, Self::Speech | Self::Native(Native::Triton))
    }

    pub fn is_ollama(self) -> bool {
        matches!(self, Self::Native(Native::OllamaChat | Native::OllamaGenerate))
    }
}
