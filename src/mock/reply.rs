//! Writes one reply of the mock piece by piece, and says when the next piece is due.

use std::collections::VecDeque;
use std::ops::Range;

use serde_json::{Value, json};

use super::chaos::Chaos;
use super::content::{self, words};
use super::fixed_timing::Timing;
use super::framing::{Framer, write_json};
use super::native::NativeReply;
use super::request::Generation;
use super::route::{Native, Route};
use super::{Fault, MODEL, Options, Truth};
use crate::record::{EscapedText, FailureClass, FailureKind, Instant, Nanos, Tokens, WallTime};

/// Longer audio is transcribed in pieces of this length, and each piece ends with a finish reason.
const PIECE_SECONDS: u64 = 30;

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
    truth: Truth,
    framer: Framer,
    text: EscapedText,
    asked: Generation,
    fault: Option<Fault>,
    timing: Timing,
    /// For each token that the engine has generated but that is not sent yet, when it may be written.
    ready_at: VecDeque<Instant>,
    /// The fields that every event begins with.
    envelope: String,
    tokens_sent: u64,
    events_sent: usize,
    /// A buffer that is reused for the text of each event.
    event: String,
}

pub fn error_json(message: &str) -> String {
    json!({ "error": { "message": message } }).to_string()
}

pub fn models_json() -> String {
    json!({ "object": "list", "data": [{ "id": MODEL, "object": "model" }] }).to_string()
}

impl Reply {
    /// Starts a reply. If it is streamed, its head is written to `out` at once, as vLLM does.
    pub fn begin(
        mut asked: Generation,
        fault: Option<Fault>,
        (timing, wall): (Timing, WallTime),
        chaos: Option<Chaos>,
        options: &Options,
        out: &mut Vec<u8>,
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
        let mut reply = Self {
            truth,
            framer: Framer { chaos, is_chunked: true, events: options.logs_events.then(Vec::new) },
            text: EscapedText::default(),
            asked,
            fault,
            timing,
            ready_at: VecDeque::new(),
            envelope,
            tokens_sent: 0,
            events_sent: 0,
            event: String::new(),
        };
        if reply.asked.streams {
            reply.write_opening(options, out);
        }
        reply
    }

    pub fn chaos(&mut self) -> Option<&mut Chaos> {
        self.framer.chaos.as_mut()
    }

    pub fn into_truth(self) -> Truth {
        let (text, events) = (self.text.unescape(), self.framer.events);
        Truth {
            text,
            events,
            token_events: self.events_sent,
            output_tokens: Tokens(self.tokens_sent),
            ..self.truth
        }
    }

    /// Returns when the last token of the next write is ready, or `None` if the engine has yet to generate it.
    pub fn due(&self, options: &Options) -> Option<Instant> {
        let later = self.tokens_in_next_write(options) - 1;
        let since_first = Nanos(options.itl.0.saturating_mul(self.tokens_sent + later));
        match options.stepping {
            Some(_) => self.ready_at.get(later as usize).copied(),
            None => Some(self.timing.first_token + since_first),
        }
    }

    /// Takes a token from the engine, which may be written at `ready`.
    pub fn handle_token(&mut self, ready: Instant) {
        if self.tokens_sent == 0 && self.ready_at.is_empty() {
            self.timing.first_token = ready;
        }
        self.timing.end = ready;
        self.ready_at.push_back(ready);
    }

    /// Records the send time of the events that were written since the last call.
    pub fn handle_send(&mut self, at: WallTime) {
        self.truth.sent_after_ns.resize(self.events_sent, at.0 - self.truth.arrived_unix_ns.0);
    }

    /// Writes the events that are due next, or the fault once half of the tokens are sent.
    pub fn write_next(&mut self, options: &Options, out: &mut Vec<u8>) -> Next {
        let total = self.asked.output.0;
        let until = self.tokens_sent + self.tokens_in_next_write(options);
        self.ready_at.drain(..self.ready_at.len().min((until - self.tokens_sent) as usize));
        let per_event = if self.asked.streams { options.tokens_per_event } else { total };
        while self.tokens_sent < until {
            let tokens = self.tokens_sent..until.min(self.tokens_sent.saturating_add(per_event));
            if let Some(fault) = self.fault.filter(|_| tokens.end > total / 2) {
                return self.inject_fault(fault, options, out);
            }
            (self.tokens_sent, self.events_sent) = (tokens.end, self.events_sent + 1);
            let may_be_chaotic =
                matches!(self.asked.route, Route::Completions | Route::Chat) && self.asked.streams;
            let text = match self.chaos().filter(|_| may_be_chaotic) {
                Some(chaos) => tokens.clone().map(|_| chaos.token()).collect(),
                None => words(tokens.clone()),
            };
            if self.asked.wants_text && self.asked.route.has_text() {
                self.text.push(text.as_bytes());
            }
            match self.asked.route {
                Route::Speech => self.write_speech(Tokens(tokens.end - tokens.start), out),
                Route::Native(api) if self.asked.streams => {
                    self.write_native(out, &self.native(api, options).event(tokens));
                }
                Route::Native(api) => {
                    write_json(out, 200, &self.native(api, options).whole().to_string())
                }
                _ if self.asked.streams => self.write_choice(tokens, &text, options, out),
                Route::Transcription => write_json(out, 200, &json!({ "text": text }).to_string()),
                _ => self.write_whole_choice(options, out),
            }
        }
        if self.tokens_sent < total {
            return Next::More;
        }
        if self.asked.streams {
            self.write_closing(options, out);
        }
        self.done()
    }

    fn done(&self) -> Next {
        if self.framer.is_chunked { Next::Done } else { Next::Close }
    }

    fn write_opening(&mut self, options: &Options, out: &mut Vec<u8>) {
        let route = self.asked.route;
        let kind = match route {
            Route::Speech => "audio/pcm",
            _ if route.is_ollama() => "application/x-ndjson",
            _ => "text/event-stream",
        };
        self.framer.begin(
            out,
            kind,
            !matches!(route, Route::Speech | Route::Native(Native::Triton)),
        );
        match route {
            Route::Chat => self.write_event(
                out,
                r#""choices":[{"index":0,"delta":{"role":"assistant","content":""}}]"#,
            ),
            Route::Native(api) => {
                let events = self.native(api, options).opening();
                events.iter().for_each(|event| self.write_native(out, event));
            }
            Route::Completions | Route::Speech | Route::Transcription => {}
        }
    }

    fn write_closing(&mut self, options: &Options, out: &mut Vec<u8>) {
        match self.asked.route {
            Route::Speech => {}
            Route::Native(Native::Sglang) => self.write_framed(out, None, "[DONE]"),
            Route::Native(api) => {
                let events = self.native(api, options).closing();
                events.iter().for_each(|event| self.write_native(out, event));
            }
            Route::Completions | Route::Chat | Route::Transcription => {
                if let Some(usage) = self.usage(options) {
                    self.write_event(out, &format!(r#""choices":[]{usage}"#));
                }
                self.write_framed(out, None, "[DONE]");
            }
        }
        self.framer.end(out);
    }

    fn write_choice(
        &mut self,
        tokens: Range<u64>,
        text: &str,
        options: &Options,
        out: &mut Vec<u8>,
    ) {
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
            let usage = wants_running_usage.then(|| self.usage(options)).flatten();
            self.write_event(out, &choices(text, finish, &usage.unwrap_or_default()));
        }
    }

    fn write_whole_choice(&self, options: &Options, out: &mut Vec<u8>) {
        let Generation { route, output, wants_audio, wants_text, .. } = self.asked;
        let text = wants_text.then(|| words(0..output.0));
        let mut choice = match route {
            Route::Chat => json!({"index": 0, "message": {"role": "assistant", "content": text}}),
            _ => json!({"index": 0, "text": text}),
        };
        choice["finish_reason"] = "length".into();
        if wants_audio {
            choice["message"]["audio"] = json!({"data": content::base64_wav(output)});
        }
        let usage = self.usage(options).unwrap_or_default();
        write_json(out, 200, &format!(r#"{},"choices":[{choice}]{usage}}}"#, self.envelope));
    }

    fn write_speech(&mut self, tokens: Tokens, out: &mut Vec<u8>) {
        if self.asked.streams {
            return self.framer.bytes(out, &[&content::pcm(tokens)]);
        }
        self.framer.begin(out, "audio/pcm", false);
        self.framer.bytes(out, &[&content::pcm(tokens)]);
        self.framer.end(out);
    }

    fn native(&self, api: Native, options: &Options) -> NativeReply<'_> {
        let Timing { arrived, first_token, end, .. } = self.timing;
        let (ttft, e2el) = (first_token - arrived, end - arrived);
        NativeReply { api, asked: &self.asked, sends_usage: options.sends_usage, ttft, e2el }
    }

    fn write_native(&mut self, out: &mut Vec<u8>, event: &Value) {
        self.write_framed(out, event["type"].as_str(), &event.to_string());
    }

    fn write_framed(&mut self, out: &mut Vec<u8>, name: Option<&str>, json: &str) {
        match self.asked.route {
            route if route.is_ollama() => self.framer.json_line(out, json),
            Route::Native(Native::Tgi) => self.framer.event(out, None, "data:", json),
            _ => self.framer.event(out, name, "data: ", json),
        }
    }

    fn tokens_in_next_write(&self, options: &Options) -> u64 {
        let left = self.asked.output.0 - self.tokens_sent;
        let per_write = options.tokens_per_event.saturating_mul(options.events_per_write);
        if self.asked.streams { left.min(per_write) } else { left }
    }

    /// Returns the usage so far as a JSON field with a leading comma, if usage is to be sent.
    fn usage(&self, options: &Options) -> Option<String> {
        let (input, output) = (self.asked.input, Tokens(self.tokens_sent));
        let total = input + output;
        (self.asked.wants_usage && options.sends_usage).then(|| {
            let cached = self.timing.cached.map(|count| format!(r#","prompt_tokens_details":{{"cached_tokens":{count}}}"#)).unwrap_or_default();
            format!(r#","usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}{cached}}}"#)
        })
    }

    /// Ends the reply with `fault`, and records how a client should classify the failure.
    fn inject_fault(&mut self, fault: Fault, options: &Options, out: &mut Vec<u8>) -> Next {
        const MESSAGE: &str = "the mock failed on purpose";
        let is_raw_stream = self.asked.route == Route::Speech && self.asked.streams;
        let kind = match fault {
            Fault::Stall => FailureKind::Timeout,
            Fault::Malformed if !is_raw_stream => FailureKind::Malformed,
            Fault::ErrorEvent | Fault::Status(_) if !is_raw_stream => FailureKind::ServerError,
            _ => FailureKind::Truncated,
        };
        self.truth.failure = Some(FailureClass { kind, status: None });
        let data = match (fault, self.asked.route) {
            (Fault::Truncate, _) => return Next::Close,
            (Fault::Reset, _) => return Next::Reset,
            (Fault::Stall, _) => return Next::Stall,
            // Raw audio has no way to say that something went wrong.
            _ if is_raw_stream => return Next::Close,
            (Fault::Malformed, _) => r#"{"choices":[{"te"#.to_owned(),
            (_, Route::Native(api)) => self.native(api, options).error(MESSAGE).to_string(),
            (Fault::ErrorEvent | Fault::Status(_), _) => error_json(MESSAGE),
        };
        if self.asked.streams {
            self.write_framed(out, None, &data);
            self.framer.end(out);
        } else {
            write_json(out, 200, &data)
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
