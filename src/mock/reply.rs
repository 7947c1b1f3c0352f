//! Writes one reply of the mock piece by piece, and says when the next piece is due.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use super::chaos::Chaos;
use super::content;
use super::fixed_timing::Timing;
use super::framing::{Framer, error_json};
use super::native::NativeReply;
use super::request::Generation;
use super::route::{Native, Route};
use super::{Fault, MODEL, Options, Truth};
use crate::record::{EscapedText, FailureClass, FailureKind, Instant, Nanos, Tokens, WallTime};

/// Longer audio is transcribed in pieces of this length, and each piece ends with a finish reason.
const PIECE_SECONDS: u64 = 30;
/// The fields of a chat's first event, which names the role and holds no token.
const CHAT_OPENING: &str = r#""choices":[{"index":0,"delta":{"role":"assistant","content":""}}]"#;
const BROKEN_JSON: &str = r#"{"choices":[{"te"#;

/// What the connection does after a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The reply goes on.
    More,
    /// The reply is complete, and the connection may take another request.
    Done,
    Close,
    Reset,
    /// The connection stays open, and nothing more is sent.
    Stall,
}

/// A reply in progress.
pub struct Reply {
    options: Arc<Options>,
    /// The truth so far. It also counts the tokens and the events that have been written.
    truth: Truth,
    framer: Framer,
    text: EscapedText,
    asked: Generation,
    fault: Option<Fault>,
    timing: Timing,
    /// For each token that the engine has generated but that is not sent yet, when it may be written,
    /// and the size of the event that the engine put it in.
    ready_at: VecDeque<(Instant, Tokens)>,
    /// The fields that every event begins with.
    envelope: String,
    /// A buffer that is reused for the text of each event.
    event: String,
}

impl Reply {
    /// Makes the reply to a request that arrived at `wall`.
    pub fn new(
        mut asked: Generation,
        fault: Option<Fault>,
        timing: Timing,
        wall: WallTime,
        chaos: Option<Chaos>,
        options: &Arc<Options>,
    ) -> Self {
        let object = match (asked.route == Route::Chat, asked.streams) {
            _ if asked.route == Route::Transcription => "transcription.chunk",
            (false, _) => "text_completion",
            (true, true) => "chat.completion.chunk",
            (true, false) => "chat.completion",
        };
        let (serial, created) = (wall.0.0, wall.0.0 / 1_000_000_000);
        let envelope = format!(
            r#"{{"id":"mock-{serial}","object":"{object}","created":{created},"model":"{MODEL}""#
        );
        asked.text = String::new();
        let truth = Truth {
            request_id: asked.id.take(),
            input_tokens: asked.input,
            arrived_unix_ns: wall,
            ..Truth::default()
        };
        Self {
            options: Arc::clone(options),
            truth,
            framer: Framer::new(chaos, asked.is_http_10, options.logs_events),
            text: EscapedText::default(),
            asked,
            fault,
            timing,
            ready_at: VecDeque::new(),
            envelope,
            event: String::new(),
        }
    }

    /// Adds a header that names the replica, as a load balancer may.
    pub fn name_replica(&mut self, replica: usize) {
        self.framer.headers = format!("x-upstream: replica-{replica}\r\n");
    }

    pub fn chaos(&mut self) -> Option<&mut Chaos> {
        self.framer.chaos.as_mut()
    }

    pub fn into_truth(self) -> Truth {
        let features = self.framer.chaos.map(|chaos| chaos.used);
        Truth { text: self.text.unescape(), events: self.framer.events, features, ..self.truth }
    }

    /// Returns when the last token of the next write is ready, or `None` if the engine has yet to generate it.
    pub fn due(&self) -> Option<Instant> {
        let later = self.tokens_in_next_write() - 1;
        let since_first = self.options.itl.0.saturating_mul(self.truth.output_tokens.0 + later);
        if self.options.replicas.is_empty() {
            return Some(self.timing.first_token + Nanos(since_first));
        }
        self.ready_at.get(later as usize).map(|(ready, _)| *ready)
    }

    /// Takes an event's tokens from the engine, which may be written at `ready`.
    pub fn handle_event(&mut self, ready: Instant, tokens: Tokens) {
        if self.truth.token_events == 0 && self.ready_at.is_empty() {
            self.timing.first_token = ready;
        }
        self.timing.end = ready;
        self.ready_at.extend(std::iter::repeat_n((ready, tokens), tokens.as_usize()));
    }

    /// Records the send time of the events that were written since the last call.
    pub fn handle_send(&mut self, at: WallTime) {
        let after = at.0 - self.truth.arrived_unix_ns.0;
        self.truth.sent_after_ns.resize(self.truth.token_events, after);
    }

    /// Writes the events that are due next, or the fault once half of the tokens are sent.
    pub fn write_next(&mut self, out: &mut Vec<u8>) -> Next {
        let (total, sent) = (self.asked.output.0, self.truth.output_tokens.0);
        let until = sent + self.tokens_in_next_write();
        let per_event = if self.asked.streams { self.tokens_in_next_event() } else { total };
        self.ready_at.drain(..self.ready_at.len().min((until - sent) as usize));
        for first in (sent..until).step_by(per_event as usize) {
            let tokens = first..until.min(first.saturating_add(per_event));
            if let Some(fault) = self.fault.filter(|_| tokens.end > total / 2) {
                return self.inject_fault(fault, out);
            }
            self.truth.output_tokens = Tokens(tokens.end);
            self.truth.token_events += 1;
            let text = self.escaped_text(tokens.clone());
            if self.asked.wants_text && self.asked.route.has_text() {
                self.text.push(text.as_bytes());
            }
            match self.asked.route {
                Route::Speech => self.write_speech(Tokens(tokens.end - tokens.start), out),
                Route::Native(api) if self.asked.streams => {
                    self.write_native(out, [self.native(api).event(tokens)]);
                }
                Route::Native(api) => self.framer.whole(out, &self.native(api).whole().to_string()),
                _ if self.asked.streams => self.write_choice(tokens, &text, out),
                Route::Transcription => {
                    self.framer.whole(out, &json!({ "text": text }).to_string())
                }
                _ => self.write_whole_choice(out),
            }
        }
        if until < total {
            return Next::More;
        }
        if self.asked.streams {
            self.write_closing(out);
        }
        self.done()
    }

    /// Returns the text of these tokens, escaped for a JSON string.
    fn escaped_text(&mut self, tokens: Range<u64>) -> String {
        let Generation { route, streams, wording, .. } = self.asked;
        let may_be_awkward = matches!(route, Route::Completions | Route::Chat) && streams;
        let chaos = self.chaos().filter(|_| may_be_awkward);
        let awkward =
            chaos.and_then(|it| tokens.clone().map(|_| it.token()).collect::<Option<String>>());
        match awkward.map(|text| Value::from(text).to_string()) {
            Some(quoted) => quoted[1..quoted.len() - 1].to_owned(),
            None => wording.text(tokens),
        }
    }

    fn done(&self) -> Next {
        if self.framer.is_chunked { Next::Done } else { Next::Close }
    }

    /// Writes the head of a streamed reply. Call this at once, since vLLM too sends its head before any token.
    pub fn write_opening(&mut self, out: &mut Vec<u8>) {
        if !self.asked.streams {
            return;
        }
        let route = self.asked.route;
        let kind = match route {
            Route::Speech => "audio/pcm",
            _ if route.is_ollama() => "application/x-ndjson",
            _ => "text/event-stream",
        };
        self.framer.begin(out, kind, route.has_end_marker());
        match route {
            Route::Chat => self.write_event(out, CHAT_OPENING),
            Route::Native(api) => self.write_native(out, self.native(api).opening()),
            Route::Completions | Route::Speech | Route::Transcription => {}
        }
    }

    fn write_closing(&mut self, out: &mut Vec<u8>) {
        match self.asked.route {
            Route::Speech => {}
            Route::Native(Native::Sglang) => self.write_framed(out, None, "[DONE]"),
            Route::Native(api) => self.write_native(out, self.native(api).closing()),
            Route::Completions | Route::Chat | Route::Transcription => {
                if let Some(usage) = self.usage() {
                    self.write_event(out, &format!(r#""choices":[]{usage}"#));
                }
                self.write_framed(out, None, "[DONE]");
            }
        }
        self.framer.end(out);
    }

    fn write_choice(&mut self, tokens: Range<u64>, text: &str, out: &mut Vec<u8>) {
        let Generation { route, output, wants_audio, wants_text, wants_running_usage, .. } =
            self.asked;
        let pieces = self.asked.input.0.div_ceil(PIECE_SECONDS).max(1);
        let ends_piece =
            route == Route::Transcription && tokens.end.is_multiple_of(output.0.div_ceil(pieces));
        let finish = match (tokens.end == output.0, ends_piece) {
            (true, _) => "\"length\"",
            (_, true) => "\"stop\"",
            _ => "null",
        };
        let (before, after) = match route {
            Route::Chat | Route::Transcription => (r#""delta":{"content":""#, "\"}"),
            _ => (r#""text":""#, "\""),
        };
        let choices = |text: &str, finish, rest: &str| {
            let opening = r#""choices":[{"index":0,"#;
            [opening, before, text, after, r#","finish_reason":"#, finish, "}]", rest].concat()
        };
        if wants_audio {
            let wav = content::base64_wav(Tokens(tokens.end - tokens.start));
            let finish = if wants_text { "null" } else { finish };
            self.write_event(out, &choices(&wav, finish, r#","modality":"audio""#));
        }
        if wants_text {
            let usage = wants_running_usage.then(|| self.usage()).flatten();
            self.write_event(out, &choices(text, finish, &usage.unwrap_or_default()));
        }
    }

    fn write_whole_choice(&self, out: &mut Vec<u8>) {
        let Generation { route, output, wants_audio, wants_text, .. } = self.asked;
        let text = wants_text.then(|| self.asked.wording.text(0..output.0));
        let mut choice = match route {
            Route::Chat => json!({"index": 0, "message": {"role": "assistant", "content": text}}),
            _ => json!({"index": 0, "text": text}),
        };
        choice["finish_reason"] = "length".into();
        if wants_audio {
            choice["message"]["audio"] = json!({"data": content::base64_wav(output)});
        }
        let usage = self.usage().unwrap_or_default();
        self.framer.whole(out, &format!(r#"{},"choices":[{choice}]{usage}}}"#, self.envelope));
    }

    fn write_speech(&mut self, tokens: Tokens, out: &mut Vec<u8>) {
        if self.asked.streams {
            return self.framer.bytes(out, &[&content::pcm(tokens)]);
        }
        self.framer.begin(out, "audio/pcm", false);
        self.framer.bytes(out, &[&content::pcm(tokens)]);
        self.framer.end(out);
    }

    fn native(&self, api: Native) -> NativeReply<'_> {
        let Timing { arrived, first_token, end, .. } = self.timing;
        let (ttft, e2el) = (first_token - arrived, end - arrived);
        NativeReply { api, asked: &self.asked, sends_usage: self.options.sends_usage, ttft, e2el }
    }

    fn write_native(&mut self, out: &mut Vec<u8>, events: impl IntoIterator<Item = Value>) {
        for event in events {
            self.write_framed(out, event["type"].as_str(), &event.to_string());
        }
    }

    fn write_framed(&mut self, out: &mut Vec<u8>, name: Option<&str>, json: &str) {
        match self.asked.route {
            route if route.is_ollama() => self.framer.json_line(out, json),
            Route::Native(Native::Tgi) => self.framer.event(out, None, "data:", json),
            _ => self.framer.event(out, name, "data: ", json),
        }
    }

    fn tokens_in_next_event(&self) -> u64 {
        let from_engine = self.ready_at.front().map_or(1, |(_, tokens)| tokens.0);
        self.options.tokens_per_event.max(from_engine)
    }

    fn tokens_in_next_write(&self) -> u64 {
        let left = self.asked.output.0 - self.truth.output_tokens.0;
        let per_write = self.tokens_in_next_event().saturating_mul(self.options.events_per_write);
        if self.asked.streams { left.min(per_write) } else { left }
    }

    /// Returns the usage so far as a JSON field with a leading comma, if usage is to be sent.
    fn usage(&self) -> Option<String> {
        let (input, output) = (self.asked.input, self.truth.output_tokens);
        let total = input + output;
        (self.asked.wants_usage && self.options.sends_usage).then(|| {
            let details = |count| format!(r#","prompt_tokens_details":{{"cached_tokens":{count}}}"#);
            let cached = self.timing.cached.map(details).unwrap_or_default();
            format!(r#","usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}{cached}}}"#)
        })
    }

    /// Ends the reply with `fault`, and records how a client should classify the failure.
    fn inject_fault(&mut self, fault: Fault, out: &mut Vec<u8>) -> Next {
        const MESSAGE: &str = "the mock failed on purpose";
        let is_raw_stream = self.asked.route == Route::Speech && self.asked.streams;
        let kind = match fault {
            Fault::Stall => FailureKind::Timeout,
            Fault::Malformed if !is_raw_stream => FailureKind::Malformed,
            Fault::ErrorEvent | Fault::Status(_) if !is_raw_stream => FailureKind::ServerError,
            _ => FailureKind::Truncated,
        };
        self.truth.failure = Some(FailureClass { kind, status: None });
        // Anthropic's SDK skips an event that has no name.
        let (name, data) = match (fault, self.asked.route) {
            (Fault::EarlyEnd, route) if self.asked.streams && route.has_end_marker() => {
                self.framer.end(out);
                return self.done();
            }
            (Fault::Truncate | Fault::EarlyEnd, _) => return Next::Close,
            (Fault::Reset, _) => return Next::Reset,
            (Fault::Stall, _) => return Next::Stall,
            // Raw audio has no way to say that something went wrong.
            _ if is_raw_stream => return Next::Close,
            (Fault::Malformed, Route::Native(api)) => {
                (self.native(api).token_event_name(), BROKEN_JSON.to_owned())
            }
            (Fault::Malformed, _) => (None, BROKEN_JSON.to_owned()),
            (_, Route::Native(api)) => {
                let error = self.native(api).error(MESSAGE);
                (error["type"].as_str().map(str::to_owned), error.to_string())
            }
            (Fault::ErrorEvent | Fault::Status(_), _) => (None, error_json(MESSAGE)),
        };
        if self.asked.streams {
            self.write_framed(out, name.as_deref(), &data);
            self.framer.end(out);
        } else {
            self.framer.whole(out, &data)
        }
        self.done()
    }

    /// Writes an event in OpenAI's form, with `fields` after the common ones.
    fn write_event(&mut self, out: &mut Vec<u8>, fields: &str) {
        self.event.clear();
        self.event.extend([&self.envelope, ",", fields, "}"]);
        self.framer.event(out, None, "data: ", &self.event);
    }
}
