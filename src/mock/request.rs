//! Works out what a request asks of the mock.

use serde_json::{Value, json};

use super::MODEL;
use super::content::{MAX_SPOKEN, Wording};
use super::framing::error_json;
use super::http_request::HttpRequest;
use super::route::{Native, Route};
use crate::record::Tokens;

const DEFAULT_OUTPUT: Tokens = Tokens(16);
const MAX_OUTPUT: Tokens = Tokens(1 << 24);

/// What the mock must do for a request.
pub enum Action {
    Generation(Generation),
    Metrics,
    /// Answers at once with this status and JSON body.
    Answer(u16, String),
}

/// A request for output, in terms that all routes share.
pub struct Generation {
    /// The `X-Request-Id` header.
    pub id: Option<String>,
    pub route: Route,
    pub is_http_10: bool,
    pub wording: Wording,
    pub streams: bool,
    pub wants_usage: bool,
    /// Whether every event should hold the usage so far.
    pub wants_running_usage: bool,
    pub wants_text: bool,
    pub wants_audio: bool,
    /// How many texts there are to embed or rank.
    pub sequences: usize,
    /// The words of the prompt, each followed by a space.
    pub text: String,
    /// The length of the prompt. The mock counts each word as one token.
    pub input: Tokens,
    pub output: Tokens,
}

pub struct Request {
    pub action: Action,
    /// The length of the request in bytes.
    pub len: usize,
    /// Whether the connection must close after the reply.
    pub closes: bool,
}

/// Parses the request at the front of `bytes`. Returns `None` until all of it has arrived.
pub fn parse(bytes: &[u8]) -> Option<Request> {
    let request = match HttpRequest::parse(bytes) {
        Ok(request) => request?,
        Err(error) => {
            let action = Action::Answer(error.status(), error_json(&error.to_string()));
            return Some(Request { action, len: bytes.len(), closes: true });
        }
    };
    let body = &*request.body;
    let action = match (request.method, request.path) {
        ("GET", "/v1/models") => {
            let model = json!({"id": MODEL, "object": "model"});
            Action::Answer(200, json!({"object": "list", "data": [model]}).to_string())
        }
        ("GET", "/metrics") => Action::Metrics,
        ("GET", "/health") | ("POST", "/start_profile" | "/stop_profile") => {
            Action::Answer(200, "{}".to_owned())
        }
        ("POST", path) if Route::at(path, false).is_some() => {
            let body = match Route::at(path, false) {
                Some(Route::Transcription) => {
                    super::multipart::as_json(body, request.header("content-type"))
                }
                _ => serde_json::from_slice(body).map_err(|error| format!("invalid body: {error}")),
            };
            let asked = body.and_then(|body| generation(&request, &body));
            asked.map_or_else(|why| Action::Answer(400, error_json(&why)), Action::Generation)
        }
        _ => Action::Answer(404, error_json("no such route")),
    };
    Some(Request { action, len: request.len, closes: request.closes() })
}

fn generation(request: &HttpRequest<'_>, body: &Value) -> Result<Generation, String> {
    let path = request.path;
    let route = Route::at(path, body.get("inputs").is_some()).ok_or("no such route")?;
    let (prompt_field, limit_fields) = route.fields();
    let prompt = body.get(prompt_field).ok_or_else(|| format!("the body has no {prompt_field}"))?;
    let mut text = String::new();
    for part in [&body["system"], &body["query"], prompt] {
        add_words(&mut text, part);
    }
    let input = Tokens::of(memchr::memchr_iter(b' ', text.as_bytes()).count());
    let limit =
        limit_fields.iter().filter_map(|field| body.pointer(field)).find(|it| !it.is_null());
    let output = match route {
        Route::Speech => input,
        Route::Native(Native::Embeddings | Native::Rerank) => Tokens(1),
        _ => limit.map_or(DEFAULT_OUTPUT, |limit| Tokens(limit.as_u64().unwrap_or(0))),
    };
    let modalities = body["modalities"].as_array().filter(|_| route == Route::Chat);
    let lists = |modality: &str| modalities.map(|list| list.iter().any(|it| it == modality));
    let wants_audio = lists("audio").unwrap_or(route == Route::Speech);
    let most = if wants_audio { MAX_SPOKEN } else { MAX_OUTPUT };
    if !(Tokens(1)..=most).contains(&output) {
        return Err(format!("max_tokens must be from 1 to {most}"));
    }
    let streams = route.streams(path, body["stream"].as_bool());
    Ok(Generation {
        id: request.header("x-request-id").map(str::to_owned),
        route,
        is_http_10: request.is_http_10,
        wording: Wording::Words,
        streams,
        wants_usage: !streams || body["stream_options"]["include_usage"] == true,
        wants_running_usage: body["stream_options"]["continuous_usage_stats"] == true,
        wants_text: lists("text").unwrap_or(true) || !wants_audio,
        wants_audio,
        sequences: prompt.as_array().map_or(1, Vec::len),
        text,
        input,
        output,
    })
}

/// Appends the texts and token IDs in `prompt` to `text`, each followed by a space.
fn add_words(text: &mut String, prompt: &Value) {
    match prompt {
        Value::String(words) if !words.is_empty() => text.extend([words, " "]),
        Value::Number(id) => text.extend([&id.to_string(), " "]),
        Value::Array(parts) => parts.iter().for_each(|part| add_words(text, part)),
        Value::Object(_) => {
            ["content", "text"].iter().for_each(|key| add_words(text, &prompt[key]))
        }
        Value::String(_) | Value::Null | Value::Bool(_) => {}
    }
}
