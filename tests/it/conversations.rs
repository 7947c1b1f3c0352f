//! Multi-turn runs: what each turn contains, when it is sent, and the figures for each turn.

use serde_json::{Value, json};

use crate::support::script::{END, HEAD, Seen, Server, Step, event, send, whole};
use crate::support::{Mock, run};

const CHAT: &str = "--backend openai-chat --multi-turn --multi-turn-num-turns 3";

/// Answers with the request's number, a quotation mark and an emoji. The emoji's surrogate pair is
/// split over two events.
fn numbered_reply(seen: &Seen) -> Vec<Step> {
    let says = |field: &str, text: &str| {
        event(&format!(r#"{{"choices":[{{"delta":{{"{field}":"{text}"}}}}]}}"#))
    };
    let answer = says("content", &format!(r#"reply {} \"\ud83d"#, seen.nth));
    vec![
        send(HEAD),
        says("reasoning", "hm"),
        answer,
        says("content", r"\ude00"),
        event("[DONE]"),
        send(END),
    ]
}

fn text_of(message: &Value) -> &str {
    message["content"].as_str().or(message["content"][0]["text"].as_str()).unwrap()
}

#[test]
fn each_turn_carries_the_real_earlier_answers() {
    let server = Server::start(numbered_reply);
    run(&server.url, &format!("{CHAT} --num-prompts 1")).assert_counts(3, 0);
    let seen = server.seen();
    let last = seen[2].body["messages"].as_array().unwrap();
    let roles: Vec<_> = last.iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["user", "assistant", "user", "assistant", "user"]);
    assert_eq!([text_of(&last[1]), text_of(&last[3])], ["reply 0 \"😀", "reply 1 \"😀"]);
    assert_eq!(text_of(&last[0]), text_of(&seen[0].body["messages"][0]));
    assert_eq!(last[..3], seen[1].body["messages"].as_array().unwrap()[..]);
}

#[test]
fn think_time_follows_each_reply_and_is_in_no_latency() {
    let mock = Mock::instant("");
    let ran = run(
        &mock.url,
        &format!("{CHAT} --num-prompts 4 --max-concurrency 2 --multi-turn-delay-ms 400"),
    );
    ran.assert_counts(12, 0);
    let mut records = ran.records();
    records.sort_by_key(|record| record["index"].as_u64());
    for pair in records.chunks(3).flat_map(|turns| turns.windows(2)) {
        assert_eq!(pair[0]["sample"], pair[1]["sample"]);
        assert_eq!(
            pair[1]["due_ns"].as_u64().unwrap() - pair[0]["end_ns"].as_u64().unwrap(),
            400_000_000
        );
        assert!(pair[1]["start_ns"].as_u64() >= pair[1]["due_ns"].as_u64());
    }
    // A conversation keeps its concurrency slot during its think time.
    assert!(ran.number("duration") >= 1.6 && ran.number("median_ttft_ms") < 300.0);
    let turns = ran.list("per_turn");
    assert_eq!(
        turns.iter().map(|turn| json!([turn["turn"], turn["completed"]])).collect::<Value>(),
        json!([[1, 4], [2, 4], [3, 4]])
    );
    assert!(turns.windows(2).all(
        |pair| pair[0]["total_input_tokens"].as_u64() < pair[1]["total_input_tokens"].as_u64()
    ));
    ran.assert_says("Turn 3");
}

#[test]
fn a_failed_turn_ends_its_conversation_only() {
    let server =
        Server::start(|seen| if seen.nth == 1 { whole(500, "no") } else { numbered_reply(seen) });
    let ran = run(&server.url, &format!("{CHAT} --num-prompts 2 --max-concurrency 1"));
    ran.assert_counts(4, 1).assert_says("1 later turns were not sent");
    assert_eq!(ran.number("per_turn/1/failed"), 1.0);
}

#[test]
fn turns_need_a_chat_backend() {
    run("http://127.0.0.1:1", "--multi-turn --dry-run")
        .assert_status(2)
        .assert_says("--backend openai-chat");
}

#[test]
fn a_conversation_that_would_outlast_the_duration_keeps_its_slot() {
    let mock = Mock::instant("");
    let flags = "--backend openai-chat --multi-turn --duration 2 --max-concurrency 2 --multi-turn-delay-ms 60000";
    run(&mock.url, flags).assert_counts(2, 0);
    let paced = run(&mock.url, &format!("{flags} --request-rate 10 --burstiness inf"));
    paced.assert_counts(2, 0).assert_says("18 scheduled requests");
}

#[test]
fn the_achieved_rate_is_that_of_conversations_and_earlier_answers_are_typed() {
    let mock = Mock::instant("");
    let ran =
        run(&mock.url, "--backend openai-chat --multi-turn --num-prompts 5 --request-rate 10");
    assert!(ran.assert_counts(15, 0).number("achieved_request_rate") <= 10.0);
    let server = Server::start(|_| {
        whole(200, r#"{"status":"completed","output":[{"content":[{"text":"a"}]}]}"#)
    });
    run(&server.url, "--backend openai-responses --multi-turn --num-prompts 1").assert_counts(3, 0);
    assert_eq!(
        server.seen()[1].body["input"][1],
        json!({"type": "message", "role": "assistant", "content": "a"})
    );
}
