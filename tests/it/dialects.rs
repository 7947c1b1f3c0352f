//! Each dialect against the mock. Text dialects go through the whole program. Audio, embeddings and
//! ranking are checked on the parsed reply.

use std::io::{Read, Write};

use base64::Engine as _;
use serde_json::{Value, json};
use tokenwire::unstable::{
    Arrival, AudioData, DIALECTS, Dialect, Failure, FailureKind, Reply, ReplyReader, Stage, Tokens,
};

use crate::support::{Mock, run};

const STREAMED: [&str; 11] = [
    "lmdeploy",
    "scalellm",
    "openai-responses",
    "anthropic",
    "ollama",
    "ollama --endpoint /api/generate",
    "llama.cpp",
    "sglang",
    "tgi",
    "tensorrt-llm",
    "openai-chat-omni",
];
const NOT_STREAMED: [&str; 11] = [
    "openai-responses --non-streaming",
    "anthropic --non-streaming",
    "ollama --non-streaming",
    "ollama --endpoint /api/generate --non-streaming",
    "llama.cpp --non-streaming",
    "sglang --non-streaming",
    "tgi --endpoint /generate",
    "tensorrt-llm --endpoint /v2/models/ensemble/generate",
    "deepspeed-mii",
    "deepspeed-mii --endpoint /mii/any",
    "openai-chat-omni --non-streaming",
];

#[test]
fn every_text_dialect_reads_the_mocks_words_and_counts() {
    let mock = Mock::instant("");
    for (backends, events) in [(STREAMED, 4), (NOT_STREAMED, 1)] {
        for backend in backends {
            let ran = run(&mock.url, &format!("--num-prompts 2 --backend {backend}"));
            ran.assert_counts(2, 0);
            assert_eq!(ran.list("generated_texts"), [" the river runs past"; 2], "{backend}");
            assert_eq!(ran.list("itls")[0].as_array().unwrap().len(), events - 1, "{backend}");
            // TensorRT-LLM reports no usage and the run has no tokenizer, so events are counted.
            let has_usage = !backend.contains("tensorrt");
            assert_eq!(
                ran.list("output_lens"),
                [if has_usage { 4 } else { events }; 2],
                "{backend}"
            );
        }
    }
}

/// Sends `body` to the backend's endpoint on a connection of its own, and parses the reply.
fn request(mock: &Mock, backend: &str, body: &Value) -> (Reply, Option<FailureKind>) {
    let (dialect, body) = (Dialect::named(backend).unwrap(), body.to_string());
    let mut socket = mock.connect();
    let head = format!("POST {} HTTP/1.1\r\nconnection: close", dialect.endpoint);
    write!(socket, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    let (mut bytes, mut reader) = (Vec::new(), ReplyReader::new(dialect, Tokens(4)));
    socket.read_to_end(&mut bytes).unwrap();
    reader.handle_bytes(&bytes, Arrival::default());
    let is_cut = reader.stage() != Stage::Over;
    let cut = is_cut.then(|| Failure::new(FailureKind::Truncated, "closed"));
    let (reply, failure) = reader.conclude(cut);
    (reply, failure.map(|failure| failure.kind()))
}

#[test]
fn every_dialect_fails_with_the_kind_of_the_mocks_fault() {
    for (fault, kind) in [
        ("status-503", FailureKind::Status),
        ("error-event", FailureKind::ServerError),
        ("malformed", FailureKind::Malformed),
        ("truncate", FailureKind::Truncated),
    ] {
        let mock = Mock::instant(&format!("--fault {fault}"));
        // A transcription request is not JSON, so `transcription.rs` tests that dialect's faults.
        for dialect in DIALECTS.iter().filter(|it| it.names != ["openai-audio"]) {
            for stream in [true, false] {
                let backend = dialect.names[0];
                let mut body = json!({"stream": stream});
                let prompts = ["prompt", "messages", "input", "text", "text_input", "documents"];
                for field in if backend == "tgi" { &["inputs"][..] } else { &prompts } {
                    body[field] = "a b c d".into();
                }
                // Raw audio has no events, so any fault after the head can only cut it short.
                let is_raw =
                    backend == "openai-audio-speech" && stream && kind != FailureKind::Status;
                // Ollama's unstreamed reply is one line. The fault cuts off its line feed too,
                // so it reads as truncated.
                let is_line = backend == "ollama" && !stream && kind == FailureKind::Malformed;
                let expected = if is_raw || is_line { FailureKind::Truncated } else { kind };
                assert_eq!(
                    request(&mock, backend, &body).1,
                    Some(expected),
                    "{backend} {fault} {stream}"
                );
            }
        }
    }
}

#[test]
fn embeddings_and_ranking_give_a_finish_and_the_input_count() {
    let mock = Mock::instant("");
    for (backend, body) in [
        ("openai-embeddings", json!({"input": ["a b", "c d e"]})),
        ("vllm-rerank", json!({"query": "a b", "documents": ["c", "d e"]})),
    ] {
        let (reply, failure) = request(&mock, backend, &body);
        assert_eq!((failure, reply.usage.input, reply.usage.output), (None, Some(Tokens(5)), None));
        assert!(reply.finish.is_some() && reply.bursts.is_empty());
    }
}

#[test]
fn the_mock_sends_eighty_milliseconds_of_audio_for_each_token() {
    const WAV_HEADER: usize = 44;
    let sample_bytes = |reply: &Reply| -> usize {
        let bytes = |data: &AudioData| match data {
            AudioData::Pcm(bytes) => *bytes as usize,
            AudioData::Base64(text) => {
                base64::engine::general_purpose::STANDARD.decode(text).unwrap().len() - WAV_HEADER
            }
        };
        reply.audio.iter().map(|packet| bytes(&packet.data)).sum()
    };
    let mock = Mock::instant("");
    for stream in [true, false] {
        let chat = |modalities| json!({"messages": [], "max_tokens": 3, "stream": stream, "modalities": modalities});
        for (backend, body, text) in [
            ("openai-audio-speech", json!({"input": "a b c", "stream": stream}), ""),
            ("openai-chat-omni", chat(json!(["text", "audio"])), " the river runs"),
            ("openai-chat-omni", chat(json!(["audio"])), ""),
        ] {
            let (reply, failure) = request(&mock, backend, &body);
            assert_eq!((failure, sample_bytes(&reply)), (None, 2 * 24 * 80 * 3), "{body}");
            assert_eq!(
                (&*reply.answer.unescape(), reply.bursts.is_empty()),
                (text, text.is_empty())
            );
        }
    }
}
