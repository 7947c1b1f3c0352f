//! Replies recorded from real servers must give what an independent parser read from them, which
//! is stored in `tests/captures/expected.json`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use tokenwire::unstable::{Arrival, Dialect, ReplyReader, Stage, Tokens};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures");

/// How many token events of a capture have empty text. Only vLLM sends such events, for a partial
/// character or a special token.
const EMPTY_TOKEN_EVENTS: [(&str, u64); 5] = [
    ("vllm/chat_stream_continuous_usage", 1),
    ("vllm/chat_stream_ignore_eos", 5),
    ("vllm/chat_stream_utf8", 7),
    ("vllm/completions_stream_utf8", 8),
    ("vllm/completions_stream_utf8_cut", 5),
];

fn backend_of(capture: &str) -> &'static str {
    let marks = [
        ("/chat", "openai-chat"),
        ("/completions", "openai"),
        ("/messages", "anthropic"),
        ("/responses", "openai-responses"),
        ("ollama/native", "ollama"),
        ("llama.cpp/native", "llama.cpp"),
    ];
    marks.iter().find(|(mark, _)| capture.contains(mark)).unwrap().1
}

#[test]
fn every_capture_reads_as_expected_however_it_is_split() {
    let expected = std::fs::read(format!("{FOLDER}/expected.json")).unwrap();
    let cases: Map<String, Value> = serde_json::from_slice(&expected).unwrap();
    assert!(cases.len() > 40);
    for (name, mut expected) in cases {
        let bytes = std::fs::read(format!("{FOLDER}/{name}.http")).unwrap();
        let backend = backend_of(&name);
        if backend == "anthropic" {
            // Anthropic's `input_tokens` omits the cached tokens, which are part of the prompt.
            let counts = ["prompt_tokens", "cached_tokens"].map(|key| expected[key].as_u64());
            expected["prompt_tokens"] = counts.into_iter().flatten().sum::<u64>().into();
        }
        let dialect = Dialect::named(backend);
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

/// With `--nocapture`, this prints the shares that `docs/performance.md` gives.
#[test]
fn a_real_servers_token_events_take_the_fast_path_unless_they_hold_timings_or_no_text() {
    let expected = std::fs::read(format!("{FOLDER}/expected.json")).unwrap();
    let mut servers = BTreeMap::<String, [u64; 3]>::new();
    for name in serde_json::from_slice::<Map<String, Value>>(&expected).unwrap().keys() {
        let bytes = std::fs::read(format!("{FOLDER}/{name}.http")).unwrap();
        let mut reader = ReplyReader::new(Dialect::named(backend_of(name)).unwrap(), Tokens(8));
        reader.handle_bytes(&bytes, Arrival::default());
        let parsed = reader.parsed_token_events();
        let events = reader.conclude(None).0.token_events();
        // The first event is learned. The last may hold the finish reason, and `created` may tick.
        let empty = EMPTY_TOKEN_EVENTS.iter().find(|(case, _)| case == name).map_or(0, |it| it.1);
        let has_timings = name.ends_with("timings_per_token");
        assert!(parsed <= 3 + empty || has_timings, "{name}: {parsed} of {events} were parsed");
        let [replies, fast, all] =
            servers.entry(name.split('/').next().unwrap().into()).or_default();
        (*replies, *fast, *all) =
            (*replies + events.min(1), *fast + events - parsed, *all + events);
    }
    for (server, [replies, fast, all]) in servers {
        println!("{server}: {fast} of {all} token events in {replies} replies");
    }
}
