//! The replies of each dialect.

use proptest::prelude::*;

use crate::protocol::reader::{Arrival, EventReader, ReplyReader, Stage};
use crate::protocol::{Dialect, json};
use crate::record::{
    AudioData, Failure, FailureKind, Instant, Nanos, Reply, ServerTimings, Stamp, Tokens,
};
use crate::wire::sse::Item;

fn stamp(millis: u64) -> Stamp {
    Stamp { at: Instant(Nanos::from_millis(millis)), slack: Nanos::ZERO }
}

/// Returns a reader that has been fed the `pieces` of a body. The nth piece, from one, arrives at n
/// milliseconds.
fn fed(backend: &str, pieces: impl IntoIterator<Item = Vec<u8>>) -> ReplyReader {
    let mut reader = ReplyReader::new(Dialect::named(backend).unwrap(), Tokens(4));
    for (nth, piece) in (0..).zip([b"HTTP/1.1 200 OK\r\n\r\n".into()].into_iter().chain(pieces)) {
        reader.handle_bytes(&piece, Arrival { stamp: stamp(nth), is_exact: true });
    }
    reader
}

fn streamed(backend: &str, events: &[&str]) -> ReplyReader {
    let (before, after) = if backend == "ollama" { ("", "\n") } else { ("data: ", "\n\n") };
    fed(backend, events.iter().map(|event| [before, event, after].concat().into()))
}

fn good(backend: &str, events: &[&str]) -> Reply {
    let (reply, failure) = streamed(backend, events).conclude(None);
    assert_eq!(failure, None);
    reply
}

fn token_times(reply: &Reply) -> Vec<u64> {
    reply.bursts.iter().map(|burst| burst.stamp.at.0.0 / 1_000_000).collect()
}

fn millis(spans: [Option<u64>; 3]) -> ServerTimings {
    let [queue, ttft, e2el] = spans.map(|span| span.map(Nanos::from_millis));
    ServerTimings { queue, ttft, e2el }
}

#[test]
fn anthropic_times_thinking_and_calls_and_adds_up_the_prompt() {
    let reply = good(
        "anthropic",
        &[
            r#"{"type":"message_start","message":{"usage":{"input_tokens":2,"cache_read_input_tokens":30,"cache_creation_input_tokens":8,"output_tokens":1}}}"#,
            r#"{"type":"content_block_start","content_block":{"type":"thinking","thinking":""}}"#,
            r#"{"type":"content_block_delta","delta":{"thinking":"hm"}}"#,
            r#"{"type":"content_block_delta","delta":{"signature":"x"}}"#,
            r#"{"type":"content_block_start","content_block":{"type":"tool_use","name":"f","input":{}}}"#,
            r#"{"type":"content_block_delta","delta":{"partial_json":""}}"#,
            r#"{"type":"content_block_delta","delta":{"partial_json":"{}"}}"#,
            r#"{"type":"new_kind"}"#,
            r#"{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"input_tokens":3,"output_tokens":6}}"#,
        ],
    );
    assert_eq!((token_times(&reply), reply.first_answer), (vec![3, 5, 7], Some(stamp(5).at)));
    assert_eq!(reply.usage, json::usage(Some(41.0), Some(6.0), Some(30.0)));
}

#[test]
fn responses_times_reasoning_and_calls() {
    let reply = good(
        "openai-responses",
        &[
            r#"{"type":"response.reasoning_text.delta","delta":"hm"}"#,
            r#"{"type":"response.output_item.added","item":{"type":"function_call","name":"f","arguments":""}}"#,
            r#"{"type":"response.function_call_arguments.delta","delta":"{}"}"#,
            r#"{"type":"response.function_call_arguments.done","name":"f","arguments":"{}"}"#,
            r#"{"type":"response.completed","response":{"error":null}}"#,
        ],
    );
    assert_eq!((token_times(&reply), reply.first_answer), (vec![1, 2, 3], Some(stamp(2).at)));
    assert_eq!(reply.other_text.unescape(), "hmf{}");
}

#[test]
fn sglang_counts_hidden_tokens_whether_or_not_its_text_is_cumulative() {
    for texts in [["a", "a", "ab", "abc", "abc"], ["a", "", "b", "c", ""]] {
        let event = |(text, count)| {
            format!(
                r#"{{"text":"{text}","meta_info":{{"completion_tokens":{count},"cached_tokens":2,"e2e_latency":0.5}}}}"#
            )
        };
        let events: Vec<_> = texts.iter().zip([1, 2, 3, 5, 5]).map(event).collect();
        let reply =
            good("sglang", &events.iter().map(|it| &**it).chain(["[DONE]"]).collect::<Vec<_>>());
        assert_eq!((token_times(&reply), &*reply.answer.unescape()), (vec![1, 2, 3, 4], "abc"));
        assert_eq!(reply.usage, json::usage(None, Some(5.0), Some(2.0)));
        assert_eq!(reply.server_timings, millis([None, None, Some(500)]));
    }
}

#[test]
fn tgi_counts_a_special_token_but_keeps_it_out_of_the_text() {
    let reply = good(
        "tgi",
        &[
            r#"{"token":{"text":"a","special":false},"generated_text":null,"details":null}"#,
            r#"{"token":{"text":"</s>","special":true},"generated_text":"a","details":null}"#,
        ],
    );
    assert_eq!((token_times(&reply), &*reply.answer.unescape()), (vec![1, 2], "a"));
}

#[test]
fn reads_each_servers_own_timings() {
    let token = r#"{"choices":[{"text":"a"}]}"#;
    for (backend, events, expected) in [
        (
            "openai",
            &[token, r#"{"choices":[],"timings":{"prompt_ms":4,"predicted_ms":6.0}}"#, "[DONE]"][..],
            [None, Some(4), Some(10)],
        ),
        (
            "openai",
            &[
                token,
                r#"{"metrics":{"queue_time_ms":1,"time_to_first_token_ms":2,"generation_time_ms":4}}"#,
                "[DONE]",
            ],
            [Some(1), Some(3), Some(7)],
        ),
        ("openai", &[token, r#"{"metrics":[1,"x"],"timings":"soon"}"#, "[DONE]"], [None; 3]),
        (
            "openai-chat",
            &[
                r#"{"choices":[{"delta":{"role":"assistant","content":""},"arrival_time":0.001}]}"#,
                r#"{"choices":[{"delta":{"content":"a"},"arrival_time":0.002}]}"#,
                r#"{"choices":[{"delta":{"content":"b"},"arrival_time":0.005,"finish_reason":"stop"}]}"#,
            ],
            [None, Some(2), Some(5)],
        ),
        (
            "ollama",
            &[
                r#"{"response":"a","done":true,"load_duration":1000000,"prompt_eval_duration":2000000,"total_duration":9000000}"#,
            ],
            [None, Some(3), Some(9)],
        ),
    ] {
        assert_eq!(good(backend, events).server_timings, millis(expected), "{events:?}");
    }
}

const OMNI: [&str; 6] = [
    r#"{"modality":"audio","choices":[{"delta":{"role":"assistant","content":""}}]}"#,
    r#"{"modality":"text","choices":[{"delta":{"content":"a"},"finish_reason":"stop"}],"usage":{"completion_tokens":1}}"#,
    r#"{"modality":"audio","choices":[{"delta":{"content":"QUJD"}}],"usage":{"completion_tokens":90}}"#,
    r#"{"modality":"image","choices":[{"delta":{"content":"QUJD"}}]}"#,
    r#"{"modality":"audio","choices":[{"delta":{"audio":{"data":"REVG"}},"finish_reason":"stop"}]}"#,
    "[DONE]",
];

#[test]
fn audio_goes_on_after_the_text_and_stays_out_of_its_figures() {
    assert_eq!(streamed("openai-chat-omni", &OMNI[..3]).stage(), Stage::Generating);
    let reply = good("openai-chat-omni", &OMNI);
    let audio: Vec<_> =
        reply.audio.iter().map(|packet| (packet.stamp, packet.data.clone())).collect();
    assert_eq!(
        audio,
        [(3, "QUJD"), (5, "REVG")].map(|(at, data)| (stamp(at), AudioData::Base64(data.into())))
    );
    assert_eq!(
        (token_times(&reply), reply.finish, reply.usage.output),
        (vec![2], Some(stamp(2)), Some(Tokens(1)))
    );
}

#[test]
fn each_broken_stream_fails_with_its_kind_and_the_servers_words() {
    use FailureKind::*;
    let (responses, anthropic) = (
        r#"{"type":"response.output_text.delta","delta":"a"}"#,
        r#"{"type":"content_block_delta","delta":{"text":"a"}}"#,
    );
    for (backend, events, kind, words) in [
        (
            "openai-responses",
            &[responses, r#"{"type":"response.failed","response":{"error":{"message":"died"}}}"#][..],
            ServerError,
            "died",
        ),
        ("openai-responses", &[responses, "[DONE]"], Truncated, "without finishing"),
        ("anthropic", &[anthropic, "[DONE]"], Truncated, "without finishing"),
        (
            "anthropic",
            &[
                r#"{"type":"message_start","message":{"usage":{"output_tokens":1}}}"#,
                r#"{"type":"message_stop"}"#,
            ],
            Malformed,
            "without generating",
        ),
        ("ollama", &[r#"{"response":"a","done":false}"#], Truncated, "without finishing"),
        (
            "ollama",
            &[r#"{"response":"","done":true,"done_reason":"load"}"#],
            Malformed,
            "without generating",
        ),
        ("ollama", &["<html>Sign in"], Malformed, "Sign in"),
        (
            "sglang",
            &[
                r#"{"text":"a","meta_info":{"finish_reason":{"type":"abort","message":"died"}}}"#,
                "[DONE]",
            ],
            ServerError,
            "died",
        ),
        ("sglang", &[r#"{"text":"a"}"#], Truncated, "without finishing"),
        ("tgi", &[r#"{"token":{"text":"a"}}"#], Truncated, "without finishing"),
        ("tensorrt-llm", &[r#"{"model_name":"x"}"#], Malformed, "without generating"),
        ("openai-chat-omni", &OMNI[..5], Truncated, "without finishing"),
        ("openai-audio-speech", &[r#"{"audio":"QUJD"}"#], Malformed, "not raw PCM"),
    ] {
        let failure = streamed(backend, events).conclude(None).1.unwrap();
        assert!(
            failure.kind() == kind && failure.message.contains(words),
            "{failure} for {events:?}"
        );
    }
}

#[test]
fn a_body_without_the_output_asked_for_fails() {
    for (backend, body) in [
        ("openai-embeddings", r#"{"data":[],"usage":{"prompt_tokens":3}}"#),
        ("openai-embeddings", r#"{"data":[{"embedding":[1]},{"embedding":[]}]}"#),
        ("vllm-rerank", r#"{"results":[{"index":0}]}"#),
        ("deepspeed-mii", r#"{"text":[]}"#),
        ("openai-audio-speech", ""),
        ("openai-audio-speech", "RIFF\0\0\0\0WAVE"),
    ] {
        let failure = fed(backend, [body.into()]).conclude(None).1;
        assert_eq!(failure.as_ref().map(Failure::kind), Some(FailureKind::Malformed), "{body}");
    }
}

#[test]
fn speech_in_mp3_without_a_tag_is_not_raw_audio() {
    let frame = [&[0xFF, 0xFB, 0x90, 0x00][..], &[0; 413]].concat();
    let failure = fed("openai-audio-speech", [frame.repeat(3)]).conclude(None).1;
    assert!(failure.unwrap().message.contains("MP3"));
}

#[test]
fn raw_audio_may_begin_like_json_and_has_a_packet_for_each_read() {
    let (reply, failure) =
        fed("openai-audio-speech", [b"{\0 ".into(), vec![0; 5000]]).conclude(None);
    let audio: Vec<_> = reply.audio.into_iter().map(|packet| (packet.stamp, packet.data)).collect();
    assert_eq!(
        (audio, failure),
        (vec![(stamp(1), AudioData::Pcm(3)), (stamp(2), AudioData::Pcm(5000))], None)
    );
}

/// Events with a hole, `@`, for text.
const SHAPES: [(&str, &[&str]); 8] = [
    (
        "openai-responses",
        &[
            r#"{"type":"response.output_text.delta","delta":"@"}"#,
            r#"{"type":"response.output_text.done","delta":"@"}"#,
            r#"{"type":"response.output_item.added","item":{"name":"@"}}"#,
        ],
    ),
    (
        "anthropic",
        &[
            r#"{"type":"content_block_delta","delta":{"text":"@"}}"#,
            r#"{"type":"content_block_delta","delta":{"text":"@"},"usage":{"input_tokens":2}}"#,
            r#"{"type":"message_delta","usage":{"input_tokens":5}}"#,
        ],
    ),
    (
        "ollama",
        &[
            r#"{"message":{"content":"@"},"done":false}"#,
            r#"{"response":"","thinking":"@"}"#,
            r#"{"response":"@","done":true}"#,
        ],
    ),
    (
        "llama.cpp",
        &[
            r#"{"content":"@"}"#,
            r#"{"content":"@","timings":{"prompt_ms":1}}"#,
            r#"{"content":"@","timings":{"prompt_ms":2}}"#,
        ],
    ),
    ("sglang", &[r#"{"text":"@"}"#, r#"{"text":"@","meta_info":{"completion_tokens":1}}"#]),
    (
        "tgi",
        &[
            r#"{"token":{"text":"@"}}"#,
            r#"{"token":{"text":"@","special":true}}"#,
            r#"{"token":{"text":"@"},"generated_text":"@"}"#,
        ],
    ),
    ("tensorrt-llm", &[r#"{"text_output":"@"}"#, r#"{"text_output":["@"]}"#]),
    (
        "openai-chat-omni",
        &[
            r#"{"choices":[{"delta":{"content":"@"}}],"modality":"text"}"#,
            r#"{"choices":[{"delta":{"content":"@"}}],"modality":"audio"}"#,
            r#"{"choices":[{"delta":{"content":"@","audio":{"data":"QQ"}}}]}"#,
            r#"{"choices":[{"text":"@","arrival_time":1}]}"#,
            r#"{"choices":[{"text":"@","arrival_time":2}]}"#,
        ],
    ),
];
const TEXTS: [&str; 8] = ["", "a", "ab", "abc", "\\n", "é", "\"", "a\",\"done\":true,\"x\":\""];

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_fast_path_equals_the_general_one_in_every_dialect(
        (backend, shapes) in prop::sample::select(&SHAPES[..]),
        events in prop::collection::vec(
            (
                any::<prop::sample::Index>(),
                prop_oneof![9 => 0..6usize, 1 => 6..TEXTS.len()],
                prop_oneof![9 => Just(""), 9 => Just("named"), 1 => Just("error")],
            ),
            1..10,
        ),
    ) {
        let decode = Dialect::named(backend).unwrap().decode;
        let [mut fast, mut general] = [(); 2].map(|()| EventReader::new(decode, Tokens(1), crate::protocol::reader::Limits::USUAL));
        for (now, (shape, text, name)) in (0..).zip(events) {
            let data = shape.get(shapes).replace('@', TEXTS[text]);
            let item = Item::Event { name: name.as_bytes(), data: data.as_bytes() };
            let outcome = fast.handle_item(item, stamp(now));
            prop_assert_eq!(&outcome, &general.handle_any_item(item, stamp(now)));
            if outcome.is_err() {
                break;
            }
        }
        prop_assert_eq!((fast.ended, fast.into_reply()), (general.ended, general.into_reply()));
    }
}
