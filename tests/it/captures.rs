//! Replies recorded from real servers read as an independent parser reads them.

use serde_json::{Map, Value, json};
use tokenwire::unstable::{Arrival, Dialect, ReplyReader, Stage, Tokens};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures");

/// Only vLLM sends a partial character or a special token as an event with empty text.
const EMPTY_TOKEN_EVENTS: [(&str, u64); 5] = [
    ("vllm/chat_stream_continuous_usage", 1),
    ("vllm/chat_stream_ignore_eos", 5),
    ("vllm/chat_stream_utf8", 7),
    ("vllm/completions_stream_utf8", 8),
    ("vllm/completions_stream_utf8_cut", 5),
];

#[test]
fn every_capture_reads_as_expected_however_it_is_split() {
    let expected = std::fs::read(format!("{FOLDER}/expected.json")).unwrap();
    let cases: Map<String, Value> = serde_json::from_slice(&expected).unwrap();
    assert!(cases.len() > 40);
    for (name, expected) in cases {
        let bytes = std::fs::read(format!("{FOLDER}/{name}.http")).unwrap();
        let dialect = Dialect::named(if name.contains("/chat") { "openai-chat" } else { "openai" });
        for piece_len in [1, 7, 300, bytes.len()] {
            let mut reader = ReplyReader::new(dialect.unwrap(), Tokens(8));
            bytes
                .chunks(piece_len)
                .for_each(|piece| reader.handle_bytes(piece, Arrival::default()));
            assert_eq!(reader.stage(), Stage::Over, "{name}");
            let status = reader.status();
            let (reply, failure) = reader.conclude(None);
            let empty = EMPTY_TOKEN_EVENTS.iter().find(|(case, _)| *case == name);
            let events = reply.token_events() - empty.map_or(0, |(_, count)| *count);
            let read = json!({
                "status": status,
                "text": reply.answer.unescape(),
                "text_events": events,
                "prompt_tokens": reply.usage.input,
                "completion_tokens": reply.usage.output,
                "cached_tokens": reply.usage.cached,
                "finish_reason": reply.finish_reason,
                "error": failure.map(|failure| failure.message),
            });
            assert_eq!(read, expected, "{name} in pieces of {piece_len}");
        }
    }
}
