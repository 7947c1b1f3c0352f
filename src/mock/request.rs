//! Reads what a client asks of the mock.

use serde::Deserialize;
use serde_json::Value;

use crate::units::Tokens;

const MAX_REQUEST_BYTES: usize = 256 << 20;
const USUAL_OUTPUT: Tokens = Tokens(16);
const MAX_OUTPUT: Tokens = Tokens(1 << 24);

pub enum Asked {
    Generation(Generation),
    Models,
    /// A route that only acknowledges.
    Nothing,
    Refused(u16, String),
}

pub struct Generation {
    pub id: Option<String>,
    pub is_chat: bool,
    pub streams: bool,
    pub wants_usage: bool,
    /// The mock takes each word for a token.
    pub input: Tokens,
    pub output: Tokens,
}

pub struct Request {
    pub asked: Asked,
    /// How many bytes it took.
    pub len: usize,
    pub closes: bool,
}

#[derive(Deserialize)]
struct Body {
    #[serde(default, alias = "messages")]
    prompt: Value,
    max_tokens: Option<Tokens>,
    max_completion_tokens: Option<Tokens>,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
}

/// The request at the front of `bytes`, once it is whole.
pub fn parse(bytes: &[u8]) -> Option<Request> {
    let unreadable = |status, why: &str| {
        Some(Request {
            asked: Asked::Refused(status, why.to_owned()),
            len: bytes.len(),
            closes: true,
        })
    };
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Request::new(&mut headers);
    let head_len = match head.parse(bytes) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if bytes.len() < 1 << 20 => return None,
        _ => return unreadable(400, "the request is not HTTP/1.1"),
    };
    let header = |name: &str| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(found.value).ok()
    };
    let len = match header("content-length").map_or(Ok(0), str::parse::<usize>) {
        _ if header("transfer-encoding").is_some() => {
            return unreadable(411, "send Content-Length");
        }
        Ok(body_len) if body_len <= MAX_REQUEST_BYTES => head_len + body_len,
        _ => return unreadable(413, "the request is too long"),
    };
    let body = bytes.get(head_len..len)?;
    let asked = match (head.method?, head.path?.split('?').next()?) {
        ("GET", "/v1/models") => Asked::Models,
        ("GET", "/health") | ("POST", "/start_profile" | "/stop_profile") => Asked::Nothing,
        ("POST", "/v1/completions") => generation(body, false, header("x-request-id")),
        ("POST", "/v1/chat/completions") => generation(body, true, header("x-request-id")),
        _ => Asked::Refused(404, "no such route".to_owned()),
    };
    let closes = head.version == Some(0)
        || header("connection").is_some_and(|v| v.eq_ignore_ascii_case("close"));
    Some(Request { asked, len, closes })
}

fn generation(body: &[u8], is_chat: bool, id: Option<&str>) -> Asked {
    let body: Body = match serde_json::from_slice(body) {
        Ok(body) => body,
        Err(error) => return Asked::Refused(400, format!("invalid body: {error}")),
    };
    let output = body.max_completion_tokens.or(body.max_tokens).unwrap_or(USUAL_OUTPUT);
    if !(Tokens(1)..=MAX_OUTPUT).contains(&output) {
        return Asked::Refused(400, format!("max_tokens must be from 1 to {MAX_OUTPUT}"));
    }
    let streams = body.stream.unwrap_or(false);
    Asked::Generation(Generation {
        id: id.map(str::to_owned),
        is_chat,
        streams,
        wants_usage: !streams || body.stream_options["include_usage"] == true,
        input: words_in(&body.prompt),
        output,
    })
}

fn words_in(prompt: &Value) -> Tokens {
    match prompt {
        Value::String(text) if text.is_empty() => Tokens::ZERO,
        Value::String(text) => Tokens::of(1 + memchr::memchr_iter(b' ', text.as_bytes()).count()),
        Value::Number(_) => Tokens(1),
        Value::Array(parts) => parts.iter().map(words_in).sum(),
        Value::Object(_) => words_in(&prompt["content"]) + words_in(&prompt["text"]),
        Value::Null | Value::Bool(_) => Tokens::ZERO,
    }
}
