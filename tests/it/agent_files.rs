//! Sessions of recorded text: MLPerf's, OpenTelemetry's and AIPerf's files.

use serde_json::{Value, json};

use crate::support::replay;
use crate::support::script::{Server, saying, whole};

const NOWHERE: &str = "http://127.0.0.1:1";

#[track_caller]
fn assert_refused(name: &str, rows: &[Value], words: &str) {
    replay(NOWHERE, name, rows, "--dry-run --backend openai-chat")
        .assert_status(1)
        .assert_says(words);
}

fn mlperf(id: &str) -> Vec<Value> {
    let call =
        |id| json!({"id": id, "type": "function", "function": {"name": "ls", "arguments": "{}"}});
    let results =
        json!([{"tool_call_id": "a", "content": "one"}, {"tool_call_id": "b", "content": "two"}]);
    let rows = [
        json!({"role": "user", "content": "Fix it", "system": "Be brief", "model": "recorded", "tools": [{"type": "function"}]}),
        json!({"role": "assistant", "reasoning_content": "Hm", "tool_calls": [call("a"), call("b")]}),
        json!({"role": "tool", "tool_results": results, "delay_seconds": 0.04}),
        json!({"role": "assistant", "content": "Done"}),
    ];
    let numbered = |(mut row, turn): (Value, u32)| {
        (row["conversation_id"], row["turn"]) = (id.into(), turn.into());
        row
    };
    rows.into_iter().zip(1..).map(numbered).collect()
}

#[test]
fn mlperf_sends_the_recorded_history_with_tools_salts_and_delays() {
    let server = Server::numbering();
    let rows = [vec![json!({"_type": "dataset_metadata"})], mlperf("x"), mlperf("y")].concat();
    let ran = replay(&server.url, "mlperf_agentic", &rows, "--num-prompts 3");
    assert_eq!(ran.assert_counts(6, 0).pause(0, 1), 40);
    let seen = server.by_index();
    assert_eq!(seen[1].each("content")[1..], ["Fix it", "-", "one", "two"]);
    assert_eq!(seen[1].each("tool_call_id")[3..], ["a", "b"]);
    let (body, reply) = (&seen[1].body, &seen[1].body["messages"][2]);
    assert!(reply["reasoning_content"] == "Hm" && reply.get("content") == Some(&Value::Null));
    assert!(
        body["tools"].is_array()
            && body["max_completion_tokens"] == 1024
            && body["ignore_eos"].is_null()
    );
    assert_eq!(body["model"], "mock");
    // The expected salts were computed with Python's hashlib.
    let systems = [0, 2, 4].map(|nth| seen[nth].each("content")[0].replace("\n\n", " "));
    assert_eq!(
        systems,
        [
            "[salt: 4461] Be brief [salt: 269d]",
            "[salt: 4461] Be brief [salt: 9299]",
            "[salt: ba75] Be brief [salt: 269d]"
        ]
    );
    assert_eq!([1, 3, 5].map(|nth| &*seen[nth].headers["x-session-id"]), ["x", "y", "x__repeat_2"]);
}

#[test]
fn mlperf_follows_each_rows_own_fields_and_salts_the_repeats_that_have_no_system_prompt() {
    let mut rows = mlperf("x");
    (rows[0]["system"], rows[0]["delay_seconds"]) = (Value::Null, json!(0.03));
    (rows[0]["tool_choice"], rows[2]["tools"]) = (json!("required"), json!([{"type": "custom"}]));
    let server = Server::numbering();
    let ran = replay(&server.url, "mlperf_agentic", &rows, "--num-prompts 2");
    assert_eq!(
        ran.assert_counts(4, 0).assert_says("no system prompt").column("due_ns")[0],
        30_000_000
    );
    let seen = server.by_index();
    let tools =
        |nth: usize| json!([seen[nth].body["tools"][0]["type"], seen[nth].body["tool_choice"]]);
    assert_eq!([0, 1].map(tools), [json!(["function", "required"]), json!(["custom", null])]);
    assert_eq!(
        [0, 2].map(|nth| seen[nth].each("content")[0]),
        ["Fix it", "[salt: ba75]\n\n[salt: 269d]\n\nFix it"]
    );
}

#[test]
fn mlperf_refuses_a_gap_and_rows_that_are_apart() {
    let (x, y) = (mlperf("x"), mlperf("y"));
    assert_refused(
        "mlperf_agentic",
        &[x[0].clone(), x[2].clone()],
        "rows.jsonl, line 2: \"turn\" is 3. Give 2",
    );
    assert_refused(
        "mlperf_agentic",
        &[&x[..2], &y, &x[2..]].concat(),
        "line 7: the conversation \"x\" has rows further up",
    );
}

fn span(id: &str, [start, end]: [u32; 2], messages: &Value, reply: &str) -> Value {
    let time = |millis: u32| format!("2030-01-01T00:00:00.{millis:03}");
    let attributes =
        json!({"gen_ai.input.messages": messages.to_string(), "gen_ai.output.text": reply});
    json!({"span_id": id, "name": "chat m", "start_time": time(start), "end_time": time(end), "attributes": attributes})
}

fn said(turns: &[(&str, &str)]) -> Value {
    turns.iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

/// A trace of four calls: a plan, two workers, and a summary that quotes all three replies.
fn workflow() -> Vec<Value> {
    let summary = [
        ("user", "Go"),
        ("assistant", "The plan"),
        ("assistant", "Left done"),
        ("assistant", "So: Right done"),
        ("user", "Sum"),
    ];
    vec![
        span("4", [500, 600], &said(&summary), "All is well now"),
        span("1", [0, 100], &said(&[("user", "Go")]), "The plan"),
        span("2", [120, 400], &said(&[("user", "Left")]), "Left done"),
        span("2", [120, 400], &said(&[("user", "Left")]), "Left done"),
        span("3", [150, 450], &said(&[("user", "Right")]), "Right done"),
        json!({"span_id": "5", "name": "execute_tool"}),
    ]
}

fn as_otlp(span: &Value) -> Value {
    let nanos =
        |key: &str| span[key].as_str().map(|time| format!("1893456000{}000000", &time[20..]));
    let attributes = span["attributes"].as_object().into_iter().flatten();
    let attributes = Value::from_iter(
        attributes.map(|(key, it)| json!({"key": key, "value": {"stringValue": it}})),
    );
    let span = json!({"traceId": "ab", "spanId": span["span_id"], "name": span["name"], "attributes": attributes,
        "startTimeUnixNano": nanos("start_time"), "endTimeUnixNano": nanos("end_time")});
    json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
}

#[test]
fn spans_of_either_form_follow_what_they_quote_and_get_its_live_reply() {
    for rows in [vec![json!({"spans": workflow()})], workflow().iter().map(as_otlp).collect()] {
        let server = Server::numbering();
        let ran = replay(&server.url, "otel_trace", &rows, "");
        assert_eq!([ran.assert_counts(4, 0).pause(0, 1), ran.pause(0, 2)], [20, 50]);
        assert_eq!(ran.pause(1, 3).min(ran.pause(2, 3)), 50);
        let last = &server.by_index()[3];
        assert_eq!(last.each("content"), ["Go", "reply 0", "reply 1", "So: Right done", "Sum"]);
        assert_eq!((&last.body["max_tokens"], &last.body["model"]), (&json!(3), &json!("mock")));
        assert_eq!(ran.column("parent"), json!([null, 0, 0, null]));
    }
}

#[test]
fn a_failed_span_ends_all_the_rest_of_its_session() {
    let server = Server::start(|seen| {
        if seen.index() == 1 { whole(500, "") } else { saying(&json!({"content": "a"})) }
    });
    let mut spans = workflow();
    spans[4]["start_time"] = "2030-01-01T00:00:00.399".into();
    let ran = replay(&server.url, "otel_trace", &[json!({"spans": spans})], "--time-scale 0.05");
    assert_eq!(ran.assert_counts(1, 1).number("tokenwire/unsent_turns"), 2.0);
}

#[test]
fn a_recorded_tool_call_is_forced_and_its_result_takes_the_live_id() {
    let call = json!({"role": "assistant", "parts": [{"type": "tool_call", "id": "old", "name": "ls", "arguments": {"a": 1}}]});
    let result = json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": "old", "result": "files"}]});
    let question = json!({"role": "user", "parts": [{"type": "text", "content": "List"}]});
    let mut first = span("1", [0, 10], &json!([question]), "");
    first["attributes"] = json!({"gen_ai.input.messages": [question], "gen_ai.output.messages": [call],
        "gen_ai.tool.definitions": [{"type": "function", "name": "ls"}], "gen_ai.usage.output_tokens": 2000});
    let rows =
        [json!({"spans": [first, span("2", [10, 20], &json!([question, call, result]), "Done")]})];
    let live = json!([{"index": 0, "id": "new", "type": "function", "function": {"name": "ls", "arguments": "{\"b\":2}"}}]);
    let server = Server::start(move |_| saying(&json!({"tool_calls": live})));
    replay(&server.url, "otel_trace", &rows, "").assert_counts(2, 0);
    let [first, second] = [0, 1].map(|nth| server.by_index()[nth].body.clone());
    let function = json!({"type": "function", "function": {"name": "ls"}});
    assert_eq!([&first["tool_choice"], &first["tools"][0]], [&function; 2]);
    assert_eq!((&first["max_tokens"], &first["ignore_eos"]), (&json!(8000), &json!(false)));
    assert_eq!(second["messages"][1]["tool_calls"][0]["function"]["arguments"], "{\"b\":2}");
    assert_eq!(
        second["messages"][2],
        json!({"role": "tool", "tool_call_id": "new", "content": "files"})
    );
}

#[test]
fn spans_without_messages_or_times_are_named() {
    let mut bare = workflow().remove(1);
    bare["end_time"] = "soon".into();
    assert_refused(
        "otel_trace",
        &[json!({"spans": [bare]})],
        "line 1: in the span \"1\", it lacks a start or an end",
    );
    assert_refused(
        "otel_trace",
        &[json!({"spans": [{"name": "chat m"}]})],
        "capture of message content",
    );
}

#[test]
fn single_turns_of_a_session_go_in_order_without_history() {
    let rows = [
        json!({"session_id": "s", "text": "a", "output_length": 3, "extra": {"temperature": 0.5}}),
        json!({"texts": [{"name": "x", "contents": ["b", "c"]}], "image": "https://example.com/a.png"}),
        json!({"session_id": "s", "text": "d", "delay": 30}),
    ];
    let server = Server::numbering();
    let ran = replay(&server.url, "single_turn", &rows, "--backend openai-chat");
    let seen = server.by_index();
    assert_eq!((ran.assert_counts(3, 0).pause(0, 1), seen[1].each("content")), (30, vec!["d"]));
    assert!(
        seen[0].body["max_tokens"] == 3
            && seen[0].body["temperature"] == 0.5
            && seen[1].body.get("max_tokens").is_none()
    );
    let kinds = seen[2].body["messages"][0]["content"]
        .as_array()
        .unwrap()
        .iter()
        .map(|part| part["type"].clone());
    assert_eq!(Value::from_iter(kinds), json!(["text", "text", "image_url"]));
    assert_refused(
        "single_turn",
        &[json!({"text": "a", "image": "rows.jsonl"})],
        "nor a file of a known kind",
    );
}

#[test]
fn a_multi_turn_row_holds_live_replies_after_its_system_prompt() {
    let turns =
        json!([{"role": "system", "text": "Be brief"}, {"text": "a"}, {"text": "b", "delay": 20}]);
    let server = Server::numbering();
    let ran = replay(&server.url, "multi_turn", &[json!({"session_id": 7, "turns": turns})], "");
    assert_eq!(server.by_index()[1].each("content"), ["Be brief", "a", "reply 0", "b"]);
    assert_eq!(
        (ran.assert_counts(2, 0).pause(0, 1), ran.column("session")),
        (20, json!(["7", "7"]))
    );
}

#[test]
fn a_pool_is_drawn_from_again_and_again() {
    let server = Server::numbering();
    let ran = replay(
        &server.url,
        "random_pool",
        &["aaaa", "bbbb"].map(|text| json!({"text": text})),
        "--num-prompts 40 --max-concurrency 2",
    );
    let count = |text| server.prompts().iter().filter(|prompt| *prompt == text).count();
    assert!(count("aaaa") > 5 && count("aaaa") + count("bbbb") == 40 && count("bbbb") > 5);
    assert_eq!(ran.number("ideal_cached_share"), 38.0 / 40.0);
}

#[test]
fn mooncake_sessions_start_at_their_times_and_add_to_the_live_history() {
    let rows = [
        json!({"timestamp": 1000, "session_id": "s", "input_length": 600, "hash_ids": [1, 2], "output_length": 2}),
        json!({"timestamp": 1050, "input_length": 520, "hash_ids": [1, 3]}),
        json!({"session_id": "s", "text_input": "More", "delay": 10}),
        json!({"timestamp": 1060, "payload": {"messages": said(&[("user", "Hi")]), "max_tokens": 9, "seed": 4, "stream": false}}),
    ];
    let server = Server::numbering();
    let ran = replay(&server.url, "mooncake_trace", &rows, "--backend openai-chat");
    assert_eq!(
        (ran.assert_counts(4, 0).pause(0, 1), &ran.column("due_ns")[2]),
        (10, &json!(50_000_000))
    );
    let seen = server.by_index();
    let [first, other] = [0, 2].map(|nth| Vec::from_iter(seen[nth].each("content")[0].split(' ')));
    assert!(first.len() == 600 && first[..512] == other[..512] && first[512..520] != other[512..]);
    assert_eq!(
        (seen[1].each("content")[1..].to_vec(), &ran.column("repeated_prefix_tokens")[2]),
        (vec!["reply 0", "More"], &json!(512))
    );
    assert!(
        seen[3].body["max_tokens"] == 9
            && seen[3].body["seed"] == 4
            && seen[3].body["stream"] == true
    );
    replay(NOWHERE, "mooncake_trace", &rows[2..], "--dry-run --backend openai-chat")
        .assert_says("not used: timestamp");
    let mixed = [rows[0].clone(), json!({"session_id": "s", "messages": said(&[("user", "Hi")])})];
    assert_refused("mooncake_trace", &mixed, "line 2: the session mixes");
}

fn node(id: &str, turns: &[Value]) -> Value {
    let turn = |(nth, turn): (usize, &Value)| {
        let mut turn = turn.clone();
        turn["messages"] = said(&[("user", &format!("{id}{nth}"))]);
        turn
    };
    json!({"session_id": id, "turns": Value::from_iter(turns.iter().enumerate().map(turn))})
}

#[test]
fn a_fork_inherits_a_spawn_starts_empty_and_a_join_waits() {
    let first = json!({"spawns": [{"children": ["s"], "join_at": 2}], "forks": [{"child": "b", "background": true}]});
    let rows = [
        node("s", &[json!({"delay": 200, "model": "small"})]),
        node(
            "r",
            &[first, json!({"max_tokens": 7}), json!({"forks": ["b"], "delay": 900}), json!({})],
        ),
        node("b", &[json!({})]),
    ];
    let server = Server::numbering();
    let ran = replay(&server.url, "dag_jsonl", &rows, "--time-scale 0.5 --session-header x-s");
    ran.assert_counts(6, 0).assert_says("1 turns are left out");
    let seen = server.by_index();
    let prompts =
        Vec::from_iter(seen.iter().map(|it| it.each("content").join(",").replace("reply ", "")));
    assert_eq!(prompts, ["r0", "r0,0,b0", "s0", "r0,0,r1", "r0,0,r1,3,r2", "r0,0,r1,3,r2,4,b0"]);
    assert_eq!([ran.pause(0, 2), ran.pause(0, 3)], [400, 0]);
    // The wait for the spawn replaces the turn's own delay, unless the machine is so slow that the
    // spawn ended first.
    assert!(ran.pause(2, 4) == 0 || ran.pause(3, 4) == 1800);
    assert!(seen[2].body["model"] == "small" && seen[3].body["max_tokens"] == 7);
    assert!(seen.iter().all(|it| it.headers["x-s"] == "r"));
}

#[test]
fn a_cycle_a_missing_child_and_a_boundless_graph_are_refused_by_row() {
    let spawning = |id: &str, children: &[&str]| node(id, &[json!({"spawns": children})]);
    assert_refused(
        "dag_jsonl",
        &[spawning("a", &[]), spawning("b", &["c"])],
        "line 2: no row has the session_id \"c\"",
    );
    let ring = [spawning("root", &["a"]), spawning("a", &["b"]), spawning("b", &["a"])];
    assert_refused("dag_jsonl", &ring, "line 2: \"a\" starts \"b\", which leads back to it");
    assert_refused(
        "dag_jsonl",
        &[node("a", &[json!({"spawns": [{"children": ["b"], "join_at": 0}]})])],
        "join_at",
    );
    let doubling = (0..40).map(|nth| spawning(&nth.to_string(), &[&*(nth + 1).to_string(); 2]));
    assert_refused(
        "dag_jsonl",
        &Vec::from_iter(doubling.chain([spawning("40", &[])])),
        "more than 100000 requests",
    );
}

#[test]
fn a_log_of_requests_has_an_ideal_share_that_counts_its_tools() {
    let row = |text: &str| {
        let tools =
            json!([{"type": "function", "function": {"description": "word ".repeat(1000)}}]);
        json!({"url": "/v1/chat/completions", "body": {"messages": said(&[("user", text)]), "tools": tools}})
    };
    let server = Server::numbering();
    let share =
        |rows: &[Value]| replay(&server.url, "openai_batch", rows, "").number("ideal_cached_share");
    assert_eq!(share(&[row("a")]), 0.0);
    assert!((0.49..0.5).contains(&share(&[row("aaaa aaaa"), row("bbbb bbbb")])));
}

#[test]
fn of_two_equal_replies_a_span_gets_the_one_to_its_own_question() {
    let spans = [
        span("1", [0, 100], &said(&[("user", "Left")]), "OK"),
        span("2", [10, 100], &said(&[("user", "Right")]), "OK"),
        span(
            "3",
            [100, 200],
            &said(&[("user", "Left"), ("assistant", "OK"), ("user", "More")]),
            "OK",
        ),
    ];
    let server = Server::numbering();
    replay(&server.url, "otel_trace", &[json!({"spans": spans})], "").assert_counts(3, 0);
    assert_eq!(server.by_index()[2].each("content"), ["Left", "reply 0", "More"]);
}

#[test]
fn a_cap_shortens_the_gaps_between_a_sessions_timestamps() {
    let rows =
        [0, 60_000, 60_100].map(|at| json!({"session_id": "s", "text": "a", "timestamp": at}));
    let ran =
        replay(&Server::numbering().url, "single_turn", &rows, "--trace-idle-gap-cap-seconds 0.5");
    let due = ran.assert_counts(3, 0).column("due_ns")[2].as_u64().unwrap();
    assert!((600_000_000..30_000_000_000).contains(&due), "{due}");
}
