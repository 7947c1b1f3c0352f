//! The reply reader, on replies in OpenAI's format.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::protocol::prompt::{BodyContent, Prompt, Text};
use crate::protocol::reader::{Arrival, EventReader, ReplyReader};
use crate::protocol::{BodyOptions, Dialect};
use crate::record::{Failure, FailureKind, Instant, Nanos, Reply, Stamp, Tokens};
use crate::wire::request::{Body, HeadTemplate};
use crate::wire::sse::Item;

const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\n\r\n";
const DONE: &str = "data: [DONE]\n\n";

fn chat() -> &'static Dialect {
    Dialect::named("openai-chat").unwrap()
}

fn at(millis: usize) -> Instant {
    Instant(Nanos::from_millis(millis as u64))
}

/// Reads `pieces`, the nth arriving at n milliseconds.
fn read(pieces: &[&str], cut: Option<FailureKind>) -> (Reply, Option<Failure>) {
    let mut reader = ReplyReader::new(chat(), Tokens(4));
    for (nth, piece) in pieces.iter().enumerate() {
        let stamp = Stamp { at: at(nth), slack: Nanos(7) };
        reader.handle_bytes(piece.as_bytes(), Arrival { stamp, is_exact: true });
    }
    reader.conclude(cut.map(|kind| Failure::new(kind, "cut")))
}

fn event(value: &Value) -> String {
    format!("data: {value}\n\n")
}

fn delta(fields: Value) -> Value {
    json!({"choices": [{"delta": fields, "finish_reason": null}]})
}

fn text(content: &str) -> Value {
    delta(json!({"content": content}))
}

fn finishing(mut event: Value, reason: &str) -> Value {
    event["choices"][0]["finish_reason"] = reason.into();
    event
}

fn using(mut event: Value, prompt: u64, completion: u64) -> Value {
    event["usage"] = json!({"prompt_tokens": prompt, "completion_tokens": completion});
    event
}

/// A successful stream whose nth event, from one, arrives at n milliseconds.
fn stream(events: &[Value]) -> Reply {
    let events: Vec<_> = events.iter().map(event).collect();
    let pieces: Vec<_> =
        [STREAM_HEAD].into_iter().chain(events.iter().map(|e| &**e)).chain([DONE]).collect();
    let (reply, failure) = read(&pieces, None);
    assert_eq!(failure, None);
    reply
}

#[test]
fn tells_token_events_from_the_rest() {
    let role = || delta(json!({"role": "assistant", "content": ""}));
    let empty = || delta(json!({}));
    for (events, token_events) in [
        (vec![role(), text("a"), text(""), text("b"), finishing(text(""), "stop")], vec![2, 3, 4]),
        (vec![json!({"choices": []}), text(""), finishing(text("a"), "length")], vec![2, 3]),
        (vec![delta(json!({"role": "assistant", "content": "a"})), role()], vec![1]),
        (
            vec![
                delta(json!({"refusal": "no"})),
                delta(json!({"refusal": null, "tool_calls": []})),
            ],
            vec![1],
        ),
        (
            vec![
                delta(json!({"tool_calls": [{"id": "x"}]})),
                delta(json!({"function_call": {"name": "f"}})),
            ],
            vec![1, 2],
        ),
        (
            vec![
                delta(json!({"reasoning": "", "reasoning_content": "a"})),
                delta(json!({"thinking": "b"})),
            ],
            vec![1, 2],
        ),
        // Running usage shows hidden tokens, the closing one too; a flat count shows none.
        (
            vec![
                using(role(), 5, 0),
                using(empty(), 5, 1),
                using(text(""), 5, 1),
                using(finishing(empty(), "stop"), 5, 2),
            ],
            vec![2, 4],
        ),
        (vec![using(empty(), 5, 1), using(text("a"), 5, 2)], vec![1, 2]),
        (vec![using(role(), 5, 1), using(text("a"), 5, 1)], vec![2]),
        (vec![using(role(), 5, 0), text("a"), using(finishing(empty(), "stop"), 5, 9)], vec![2]),
        // A final usage is not a token, whichever event carries it.
        (vec![text("a"), using(finishing(empty(), "stop"), 5, 9)], vec![1]),
        (vec![text("a"), using(text(""), 5, 9)], vec![1]),
        (vec![text("a"), finishing(empty(), "stop"), text("")], vec![1]),
        (vec![using(text("a"), 0, 0), using(finishing(text(""), "stop"), 5, 2)], vec![1]),
        (vec![role(), using(finishing(empty(), "length"), 5, 64)], vec![]),
    ] {
        let found: Vec<_> = stream(&events).bursts.iter().map(|burst| burst.stamp.at).collect();
        assert_eq!(found, token_events.into_iter().map(at).collect::<Vec<_>>(), "{events:?}");
    }
}

#[test]
fn usage_is_the_last_that_is_not_zero() {
    let reply = stream(&[
        using(text("a"), 5, 1),
        using(text("b"), 5, 2),
        using(text("c"), 5, 3),
        using(text("d"), 0, 0),
    ]);
    assert_eq!((reply.usage.input, reply.usage.output), (Some(Tokens(5)), Some(Tokens(3))));
}

#[test]
fn reasoning_is_timed_but_kept_out_of_the_answer() {
    let parts = json!([{"type": "thinking", "thinking": [{"type": "text", "text": "m"}]}]);
    let reply = stream(&[
        delta(json!({"reasoning": "h", "reasoning_content": "h"})),
        delta(json!({"content": parts})),
        text(""),
        text("yes"),
    ]);
    assert_eq!((reply.bursts[0].stamp.at, reply.first_answer), (at(1), Some(at(4))));
    assert_eq!((reply.other_text.unescape(), reply.answer.unescape()), ("hm".into(), "yes".into()));
}

#[test]
fn a_surrogate_pair_joins_across_events() {
    let halves = [r"\ud83d", r"\ude80\n"].map(|half| event(&text("@")).replace('@', half));
    let (reply, _) = read(&[STREAM_HEAD, &halves[0], &halves[1], DONE], None);
    assert_eq!(reply.answer.unescape(), "🚀\n");
}

#[test]
fn only_the_event_that_closes_a_read_has_an_exact_stamp() {
    let token = event(&text("a"));
    let (reply, _) = read(
        &[STREAM_HEAD, &token, &token.repeat(3), &format!("{token}: ping\n\nda"), "ta: [DONE]"],
        None,
    );
    let uncertain: Vec<_> = reply.bursts.iter().map(|b| (b.events, b.uncertain_events())).collect();
    assert_eq!(uncertain, [(1, 0), (3, 2), (1, 1)]);
}

#[test]
fn each_broken_reply_fails_with_its_kind_and_the_servers_words() {
    use FailureKind::*;
    let token = event(&text("a"));
    let after_token = |rest: &str| format!("{STREAM_HEAD}{token}{rest}");
    let whole = |status, body: &str| {
        format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    };
    let then_done = |error: &str| after_token(&format!("{error}\n\n{DONE}"));
    for (bytes, cut, kind, words) in [
        (
            then_done(r#"data: {"type":"error","code":"x","message":"died"}"#),
            None,
            ServerError,
            "died",
        ),
        (then_done(r#"data: {"detail":"died"}"#), None, ServerError, "died"),
        (then_done(r#"{"object":"error","message":"died"}"#), None, ServerError, "died"),
        (
            then_done("{\n  \"error\": {\n    \"message\": \"died\"\n  }\n}"),
            None,
            ServerError,
            "died",
        ),
        (
            after_token(&(event(&finishing(text(""), "stop")) + &token)),
            Some(Truncated),
            Truncated,
            "cut",
        ),
        (
            after_token("data: {\"error\":{\"message\":\"died\"}}\n\ndata: [DONE]\n\n"),
            None,
            ServerError,
            "died",
        ),
        (
            after_token("data: {\"object\":\"error\",\"message\":\"died\"}\n\n"),
            None,
            ServerError,
            "died",
        ),
        (after_token("event: error\ndata: died\n\ndata: [DONE]\n\n"), None, ServerError, "died"),
        (
            after_token("error: {\"message\":\"died\"}\n\ndata: [DONE]\n\n"),
            None,
            ServerError,
            "died",
        ),
        (after_token("{\"error\":\"died\"}"), Some(Truncated), ServerError, "died"),
        (after_token(&event(&finishing(text(""), "abort"))), None, ServerError, "abort"),
        (after_token("data: {\"choi\n\ndata: [DONE]\n\n"), None, Malformed, "{\"choi"),
        (after_token("data: [1]\n\ndata: [DONE]\n\n"), None, Malformed, "[1]"),
        (after_token("data: {\"choi"), None, Truncated, "inside an event"),
        (after_token(""), None, Truncated, "without finishing"),
        (after_token(""), Some(Timeout), Timeout, "cut"),
        (format!("{STREAM_HEAD}{DONE}"), None, Malformed, "without generating"),
        (whole(200, ""), None, Truncated, "without finishing"),
        (whole(200, "<html>Sign in</html>"), None, Malformed, "Sign in"),
        (whole(200, r#"{"status":"ok"}"#), None, Malformed, "\"status\""),
        (whole(200, r#"{"error":"busy"}"#), None, ServerError, "busy"),
        (whole(422, r#"{"detail":"no such field"}"#), None, Status, "no such field"),
        (whole(503, ""), None, Status, "Service Unavailable"),
        (
            "HTTP/1.1 200 OK\r\ncontent-encoding: br\r\n\r\n".to_owned(),
            None,
            Malformed,
            "compressed",
        ),
    ] {
        let failure = read(&[&bytes], cut).1.unwrap_or_else(|| panic!("succeeded: {bytes}"));
        assert!(failure.kind() == kind && failure.message.contains(words), "{failure} for {bytes}");
    }
}

#[test]
fn odd_but_complete_replies_succeed() {
    let token = event(&text("a"));
    let finish = event(&finishing(text(""), "stop"));
    let filtered = json!({"error": null, "choices": [{"delta": {}, "content_filter_results": {"error": {"code": "x"}}}]});
    for (rest, cut) in [
        (finish.clone(), None),
        (finish.clone(), Some(FailureKind::Truncated)),
        (finish.trim_end().to_owned(), None),
        (format!("{DONE}garbage"), Some(FailureKind::Timeout)),
        (format!("event: ping\ndata: 12:00\n\ndata:\n\n{}{DONE}", event(&filtered)), None),
    ] {
        let (reply, failure) = read(&[STREAM_HEAD, &token, &rest], cut);
        assert_eq!((reply.token_events(), failure), (1, None), "{rest}");
    }
}

#[test]
fn broken_framing_after_the_end_marker_is_no_failure() {
    let body = event(&text("a")) + DONE;
    let head = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    assert_eq!(read(&[head, &format!("{:x}\r\n{body}\r\nzz", body.len())], None).1, None);
}

#[test]
fn a_whole_reply_is_one_token_event_at_its_last_byte() {
    let (reply, failure) = read(
        &[STREAM_HEAD, "\n ", r#"{"choices":[{"message":"#, r#"{"content":"hi"}}]}"#, "\n"],
        None,
    );
    assert_eq!((reply.answer.unescape(), failure), ("hi".into(), None));
    assert_eq!((reply.token_events(), reply.bursts[0].stamp.at), (1, at(3)));
}

fn body(dialect: &Dialect, options: BodyOptions) -> String {
    let mut body = Body::default();
    let prompt = &Prompt::Text(Text::new("a\"b"));
    dialect.write_body(
        &mut body,
        &options,
        &BodyContent { model: "m", prompt, limit: Tokens(9), fields: None },
    );
    let request =
        HeadTemplate::new(&http::Method::POST, "/", &Default::default()).render(None, &body);
    String::from_utf8(request.to_vec()).unwrap().split_once("\r\n\r\n").unwrap().1.to_owned()
}

#[test]
fn bodies_follow_the_host_and_give_way_to_the_users_fields() {
    assert_eq!(
        body(Dialect::named("openai").unwrap(), BodyOptions::default()),
        r#"{"model":"m","prompt":"a\"b","repetition_penalty":1.0,"max_tokens":9,"logprobs":null,"stream":true,"stream_options":{"include_usage":true}}"#
    );
    assert_eq!(
        body(chat(), BodyOptions { strict: true, whole_replies: true, ..Default::default() }),
        r#"{"model":"m","messages":[{"role":"user","content":[{"type":"text","text":"a\"b"}]}],"max_completion_tokens":9,"stream":false}"#
    );
    let overrides = json!({"model": "other", "messages": [], "stream_options": null})
        .as_object()
        .unwrap()
        .clone();
    assert_eq!(
        body(chat(), BodyOptions { overrides, ..Default::default() }),
        r#"{"max_tokens":9,"stream":true,"model":"other","messages":[],"stream_options":null}"#
    );
}

/// Events with holes: `@` for text, `#` for a count, `%` for a total and `~` for padding. Some differ from
/// others only around those.
const SHAPES: [&str; 20] = [
    r#"{"choices":[{"text":"@","token_ids":[#]}]}"#,
    r#"{"choices":[{"text":"@"}],"tokens":[%,#]}"#,
    r#"{"choices":[{"text":"@"}],"usage":{"prompt_tokens":3,"total_tokens":%,"completion_tokens":#},"obfuscation":"~"}"#,
    r#"{"choices":[{"text":"@","usage":{"prompt_tokens": 3, "completion_tokens": #}}]}"#,
    r#"{"choices":[{"text":"@"}],"usage":{"output_tokens":2},"other":{"completion_tokens":#}}"#,
    r#"{"choices":[{"text":"@"}],"usage":{"prompt_tokens":3,"cached_tokens":1,"total_tokens":%,"completion_tokens":#}}"#,
    r#"{"choices":[{"text":"@"}],"usage":{"completion_tokens":#,"reasoning_tokens":3}}"#,
    r#"{"sequence_number":#,"created_at":"~","choices":[{"text":"@"}]}"#,
    r#"{"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":#}}"#,
    r#"{"choices":[{"index":1,"text":"@"}]}"#,
    r#"{"choices":[{"message":{"content":"@"}}]}"#,
    r#"{"choices":[{"text":"@","finish_reason":null}],"usage":null}"#,
    r#"{"choices":[{"text":"@","finish_reason":"stop"}],"usage":null}"#,
    r#"{"choices":[{"text":"@"}],"usage":{"prompt_tokens":0,"completion_tokens":0}}"#,
    r#"{"choices":[{"text":"@"}],"usage":{"prompt_tokens":3,"completion_tokens":2}}"#,
    r#"{"choices":[{"delta":{"role":"assistant","content":"@"}}]}"#,
    r#"{"choices":[{"delta":{"reasoning":"@","reasoning_content":"x","content":""}}]}"#,
    r#" {"choices":[{"delta":{"content":[{"text":"@"}]}}]} "#,
    r#"{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"@"}}]}}]}"#,
    "[DONE]",
];
const PIECES: [&[u8]; 20] = [
    b"<think>",
    b"</think",
    b">",
    b"\\u003e",
    b"a",
    b" b",
    b"\\n",
    b"\\\"",
    b"\\\\",
    b"\\u00e9",
    b"\\ud83d",
    "é".as_bytes(),
    b"\\",
    b"\"",
    b"\\u12",
    b"\\x",
    b"\t",
    b"\xc3",
    b"\",\"finish_reason\":\"stop",
    b"\"}],\"error\":\"e\",\"x\":[{\"y\":\"",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_fast_path_equals_the_general_one(
        usual_shape in 0..SHAPES.len(),
        events in prop::collection::vec(
            (
                prop::option::weighted(0.2, 0..SHAPES.len()),
                prop::collection::vec(prop_oneof![6 => 0..12usize, 1 => 12..PIECES.len()], 0..4),
                0..2usize,
                prop::option::weighted(0.1, prop::sample::select(&["0", "01", "2.5", "1e1", "4", "4294967296", ""][..])),
                (prop_oneof![8 => Just(3usize), 1 => 0..6usize], prop_oneof![8 => 4..6usize, 1 => 0..PIECES.len()]),
            ),
            1..8,
        ),
    ) {
        let [mut fast, mut general] = [(); 2].map(|()| EventReader::new(chat().decode, Tokens(1), crate::protocol::reader::Limits::USUAL));
        let mut now = 0;
        for ((shape, pieces, wait, odd_count, (prompt, padding)), nth) in events.into_iter().zip(1..) {
            let text: Vec<u8> = pieces.into_iter().flat_map(|piece| PIECES[piece]).copied().collect();
            let shape = SHAPES[shape.unwrap_or(usual_shape)]
                .replace('#', &odd_count.map_or(nth.to_string(), str::to_owned))
                .replace('%', &(prompt + nth).to_string())
                .replace('~', &String::from_utf8_lossy(PIECES[padding]));
            let around: Vec<_> = shape.split('@').map(str::as_bytes).collect();
            let data = around.join(&text[..]);
            now += wait;
            let (item, stamp) = (Item::Event { name: b"", data: &data }, Stamp { at: at(now), slack: Nanos(1) });
            let outcome = fast.handle_item(item, stamp);
            prop_assert_eq!(&outcome, &general.handle_any_item(item, stamp));
            prop_assert_eq!((fast.finish(), fast.ended, fast.last_was_token), (general.finish(), general.ended, general.last_was_token));
            if outcome.is_err() {
                break;
            }
        }
        prop_assert_eq!(fast.into_reply(), general.into_reply());
    }
}

#[test]
fn events_with_a_running_count_and_padding_take_the_fast_path() {
    thread_local!(static PARSED: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    let counting: crate::protocol::delta::Decode = |data| {
        PARSED.set(PARSED.get() + 1);
        (chat().decode)(data)
    };
    let mut reader =
        EventReader::new(counting, Tokens(200), crate::protocol::reader::Limits::USUAL);
    for nth in 1..=200 {
        let usage = json!({"prompt_tokens": 7, "total_tokens": 7 + nth, "completion_tokens": nth});
        let padding = "x".repeat(nth % 9);
        let data = json!({"choices": [{"text": format!("{nth} ")}], "usage": usage, "obfuscation": padding});
        let item = Item::Event { name: b"", data: &data.to_string().into_bytes() };
        reader.handle_item(item, Stamp { at: at(nth), slack: Nanos(1) }).unwrap();
    }
    assert_eq!((reader.into_reply().usage.output, PARSED.get()), (Some(Tokens(200)), 2));
}

#[test]
fn an_event_of_several_lines_teaches_no_pattern_that_would_join_other_lines() {
    let mut reader = ReplyReader::new(chat(), Tokens(8));
    for piece in [
        "HTTP/1.1 200 OK\r\n\r\ndata: {\"choices\":\ndata: [{\"text\":\"a\"}]}\n\n",
        "data: {\"choices\":\n[{\"text\":\"b\"}]}\n\n",
    ] {
        reader.handle_bytes(piece.as_bytes(), Default::default());
    }
    let (reply, failure) = reader.conclude(None);
    assert_eq!(reply.answer.unescape(), "a");
    assert_eq!(failure.unwrap().kind(), crate::record::FailureKind::Malformed);
}
