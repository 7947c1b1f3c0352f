//! The bytes of the mock's replies, and when each is due.

use serde_json::json;

use super::request::Generation;
use super::{Fault, MODEL, Options, Truth};
use crate::units::{Instant, Nanos, WallTime};

/// One token each in the usual vocabularies.
const WORDS: [&str; 8] = [" the", " river", " runs", " past", " a", " quiet", " town", " and"];
const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// What follows a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    More,
    Done,
    Close,
    Reset,
    Stall,
}

pub struct Reply {
    pub truth: Truth,
    asked: Generation,
    fault: Option<Fault>,
    arrived: Instant,
    /// The fields that every event begins with.
    envelope: String,
    tokens_sent: u64,
    events_sent: usize,
    event: String,
}

pub fn write_json(out: &mut Vec<u8>, status: u16, body: &str) {
    let reason = http::StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
    let head =
        format!("HTTP/1.1 {status} {}\r\ncontent-type: application/json", reason.unwrap_or(""));
    out.extend(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes());
}

pub fn error_json(message: &str) -> String {
    json!({ "error": { "message": message } }).to_string()
}

pub fn models_json() -> String {
    json!({ "object": "list", "data": [{ "id": MODEL, "object": "model" }] }).to_string()
}

impl Reply {
    /// A stream's head goes out at once, as vLLM's does.
    pub fn begin(
        mut asked: Generation,
        fault: Option<Fault>,
        (arrived, wall): (Instant, WallTime),
        out: &mut Vec<u8>,
    ) -> Self {
        let object = match (asked.is_chat, asked.streams) {
            (false, _) => "text_completion",
            (true, true) => "chat.completion.chunk",
            (true, false) => "chat.completion",
        };
        let (serial, created) = (wall.0.0, wall.0.0 / 1_000_000_000);
        let envelope = format!(
            r#"{{"id":"mock-{serial}","object":"{object}","created":{created},"model":"{MODEL}""#
        );
        let truth =
            Truth { request_id: asked.id.take(), arrived_unix_ns: wall, sent_after_ns: Vec::new() };
        let mut reply = Self {
            truth,
            asked,
            fault,
            arrived,
            envelope,
            tokens_sent: 0,
            events_sent: 0,
            event: String::new(),
        };
        if reply.asked.streams {
            out.extend(STREAM_HEAD.as_bytes());
            if reply.asked.is_chat {
                reply.write_event(
                    out,
                    r#""choices":[{"index":0,"delta":{"role":"assistant","content":""}}]"#,
                );
            }
        }
        reply
    }

    /// When the last token of the next write is ready.
    pub fn due(&self, options: &Options) -> Instant {
        let last = self.tokens_sent + self.tokens_in_next_write(options) - 1;
        self.arrived + options.ttft + Nanos(options.itl.0.saturating_mul(last))
    }

    /// Notes that the events written so far are about to leave.
    pub fn handle_send(&mut self, at: WallTime) {
        self.truth.sent_after_ns.resize(self.events_sent, at.0 - self.truth.arrived_unix_ns.0);
    }

    pub fn write_next(&mut self, options: &Options, out: &mut Vec<u8>) -> Next {
        let total = self.asked.output.0;
        let until = self.tokens_sent + self.tokens_in_next_write(options);
        let per_event = if self.asked.streams { options.tokens_per_event } else { total };
        while self.tokens_sent < until {
            let tokens = self.tokens_sent..until.min(self.tokens_sent.saturating_add(per_event));
            if let Some(fault) = self.fault.filter(|_| tokens.end > total / 2) {
                return self.strike(fault, out);
            }
            (self.tokens_sent, self.events_sent) = (tokens.end, self.events_sent + 1);
            let finish = if tokens.end == total { "\"length\"" } else { "null" };
            let text: String = tokens.map(|n| WORDS[n as usize % WORDS.len()]).collect();
            let (before, after) = match (self.asked.is_chat, self.asked.streams) {
                (false, _) => (r#""text":""#, "\""),
                (true, true) => (r#""delta":{"content":""#, "\"}"),
                (true, false) => (r#""message":{"role":"assistant","content":""#, "\"}"),
            };
            let choices = [
                r#""choices":[{"index":0,"#,
                before,
                &text,
                after,
                r#","finish_reason":"#,
                finish,
                "}]",
            ]
            .concat();
            if self.asked.streams {
                self.write_event(out, &choices);
            } else {
                let usage =
                    self.usage(options).map(|usage| format!(",{usage}")).unwrap_or_default();
                write_json(out, 200, &format!("{},{choices}{usage}}}", self.envelope));
            }
        }
        if self.tokens_sent < total {
            return Next::More;
        }
        if self.asked.streams {
            if let Some(usage) = self.usage(options) {
                self.write_event(out, &format!(r#""choices":[],{usage}"#));
            }
            end_stream(out, "[DONE]");
        }
        Next::Done
    }

    fn tokens_in_next_write(&self, options: &Options) -> u64 {
        let left = self.asked.output.0 - self.tokens_sent;
        let per_write = options.tokens_per_event.saturating_mul(options.events_per_write);
        if self.asked.streams { left.min(per_write) } else { left }
    }

    fn usage(&self, options: &Options) -> Option<String> {
        let Generation { input, output, wants_usage, .. } = self.asked;
        let total = input + output;
        (wants_usage && options.sends_usage).then(|| {
            format!(r#""usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}}}"#)
        })
    }

    fn strike(&self, fault: Fault, out: &mut Vec<u8>) -> Next {
        let data = match fault {
            Fault::Truncate => return Next::Close,
            Fault::Reset => return Next::Reset,
            Fault::Stall => return Next::Stall,
            Fault::Malformed => r#"{"choices":[{"te"#.to_owned(),
            Fault::ErrorEvent | Fault::Status(_) => error_json("the mock failed on purpose"),
        };
        if self.asked.streams {
            end_stream(out, &data)
        } else {
            write_json(out, 200, &data)
        }
        Next::Done
    }

    fn write_event(&mut self, out: &mut Vec<u8>, fields: &str) {
        self.event.clear();
        self.event.extend([&self.envelope, ",", fields, "}"]);
        write_chunk(out, &self.event);
    }
}

fn write_chunk(out: &mut Vec<u8>, data: &str) {
    use std::io::Write;
    // Writing to a vector cannot fail.
    let _ = write!(out, "{:x}\r\ndata: {data}\n\n\r\n", data.len() + "data: \n\n".len());
}

fn end_stream(out: &mut Vec<u8>, last_data: &str) {
    write_chunk(out, last_data);
    out.extend(LAST_CHUNK);
}
