//! Weka's traces of agents, and the figures of sessions.

#![allow(clippy::single_range_in_vec_init, reason = "a prompt is a list of runs of hashes")]

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Value, json};

use crate::support::script::{Server, Step, good, whole};
use crate::support::{Client, Mock, Ran, replay, tokenizer};

/// A request whose input is four tokens for each block, and two tokens more.
fn call(t: f64, api_time: f64, hashes: &[Range<u64>]) -> Value {
    let hashes = Vec::from_iter(hashes.iter().cloned().flatten());
    json!({"type": "n", "t": t, "model": "m", "in": 4 * hashes.len() + 2, "out": 5, "api_time": api_time, "hash_ids": hashes})
}

fn sub_agent(t: f64, seconds: f64, requests: &[Value]) -> Value {
    json!({"type": "subagent", "t": t, "duration_ms": seconds * 1e3, "system_tokens": 4, "requests": requests})
}

fn trace(requests: &[Value]) -> Value {
    json!({"id": "t", "block_size": 4, "hash_id_scope": "local", "tool_tokens": 5, "system_tokens": 2, "requests": requests})
}

/// A trace of four turns. The third waits for a sub-agent, and the fourth drops a block.
fn agent() -> Value {
    let inner = [call(0.0, 1.0, &[50..53]), call(3.0, 1.0, &[50..57])];
    trace(&[
        call(0.0, 1.0, &[0..4]),
        call(6.0, 1.0, &[0..8]),
        sub_agent(9.0, 4.0, &inner),
        call(20.0, 1.0, &[0..12]),
        call(28.0, 1.0, &[0..11, 20..23]),
    ])
}

fn weka(url: &str, traces: &[Value], flags: &str) -> Ran {
    replay(url, "weka_trace", traces, &format!("--time-scale 100 {flags}"))
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

#[test]
fn a_trace_keeps_its_lengths_its_pauses_and_its_sub_agent() {
    let server = Server::start(|_| good());
    let ran = weka(&server.url, &[agent()], "--session-header X-Session");
    ran.assert_counts(6, 0).assert_says("Ideal cached share:").assert_says("hit is 54.2% of the");
    let seen = server.by_index();
    let prompts = Vec::from_iter(seen.iter().map(|it| words(it.body["prompt"].as_str().unwrap())));
    assert_eq!(Vec::from_iter(prompts.iter().map(Vec::len)), [18, 34, 14, 30, 50, 58]);
    let common = |a: usize, b: usize| {
        prompts[a].iter().zip(&prompts[b]).take_while(|(a, b)| a == b).count() / 4
    };
    assert_eq!(
        [common(0, 1), common(1, 2), common(2, 3), common(1, 4), common(4, 5)],
        [4, 0, 3, 8, 11]
    );
    assert!(seen.iter().all(|it| it.body["max_tokens"] == 5 && it.body["ignore_eos"] == true));
    assert!(seen.iter().all(|it| it.headers["x-session"] == "t"));

    let pauses =
        [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)].map(|(after, before)| ran.pause(after, before));
    assert_eq!(pauses, [50, 0, 20, 0, 70]);
    assert_eq!(ran.column("parent"), json!([null, null, 1, 1, null, null]));
    assert_eq!(ran.column("turn"), json!([1, 2, 1, 2, 3, 4]));
    assert_eq!(ran.number("ideal_cached_share"), 4.0 * (4.0 + 3.0 + 8.0 + 11.0) / 204.0);
    let agents = ran.list("per_agent").iter().map(|row| json!([row["agent"], row["completed"]]));
    assert_eq!(Value::from_iter(agents), json!([["parent", 4], ["sub_agent", 2]]));
    let pauses = ran.number("mean_session_time_ms") - ran.number("mean_session_active_time_ms");
    assert!(pauses >= 140.0 && ran.number("completed_sessions") == 1.0, "{pauses}");

    ran.then("report records.jsonl --save-result --result-filename again.json").assert_status(0);
    let again = ran.json("again.json");
    for key in [
        "ideal_cached_share",
        "p99_session_time_ms",
        "per_agent",
        "per_turn",
        "per_context_length",
        "per_new_tokens",
    ] {
        assert!(!again[key].is_null() && again[key] == ran.result[key], "{key}");
    }
    assert_eq!(again["tokenwire"]["partial"], false);
}

#[test]
fn on_a_chat_backend_blocks_become_messages_that_keep_their_roles() {
    let server = Server::numbering();
    weka(&server.url, &[agent()], "--backend openai-chat").assert_counts(6, 0);
    let seen = server.by_index();
    let shape = |nth: usize| {
        let lengths = seen[nth].each("content").into_iter().map(|text| words(text).len());
        let parts = seen[nth].each("role").into_iter().zip(lengths);
        Vec::from_iter(parts.map(|(role, length)| format!("{}{length}", &role[..1]))).join(" ")
    };
    assert_eq!(
        [0, 1, 2, 5].map(shape),
        ["s8 u10", "s8 u8 a8 u10", "s4 u10", "s8 u8 a8 u8 a8 u4 a8 u6"]
    );
    assert_eq!(seen[1].each("content")[..3], seen[5].each("content")[..3]);
    assert!(
        seen.iter()
            .flat_map(|it| it.each("content"))
            .all(|text| !text.starts_with(' ') && !text.contains("reply"))
    );
}

#[test]
fn replies_in_a_row_stay_apart_unless_the_chat_template_would_refuse_them() {
    let steps = [4, 5, 6].map(|blocks| call(blocks as f64, 0.5, &[0..blocks]));
    let roles = |template: &str| {
        let server = Server::numbering();
        let flags = "--backend openai-chat --dataset-name weka_trace --dataset-path t.json --ignore-trace-delays";
        let client =
            Client::new(&format!("run --base-url {} --model m --tokenizer . {flags}", server.url));
        let client = client.with_file("t.json", &trace(&steps).to_string());
        let client = client
            .with_file("tokenizer.json", &tokenizer::json())
            .with_file("chat_template.jinja", template);
        client.finish().assert_status(0);
        server.by_index()[2].each("role").join(" ")
    };
    assert_eq!(roles("{{ messages }}"), "system user assistant assistant user");
    let strict =
        "{% if messages[0].role == messages[1].role %}{{ raise_exception('no') }}{% endif %}";
    assert_eq!(roles(strict), "system user assistant user");
}

#[test]
fn no_two_playings_share_a_block_or_an_id() {
    let server = Server::start(|_| good());
    let long = json!({"id": "t", "requests": [{"t": 0, "in": 6400, "out": 0, "hash_ids": Vec::from_iter(0..100)}]});
    weka(&server.url, &[long.clone(), long], "--num-prompts 3 --session-header x-s")
        .assert_counts(3, 0);
    let prompts = server.prompts();
    let blocks =
        prompts.iter().flat_map(|it| Vec::from_iter(words(it).chunks(64).map(|it| it.join(" "))));
    assert_eq!(blocks.collect::<HashSet<_>>().len(), 300);
    let seen = server.by_index();
    assert_eq!(
        Vec::from_iter(seen.iter().map(|it| &*it.headers["x-s"])),
        ["t", "t__repeat_2", "t__repeat_3"]
    );
    assert_eq!(seen[0].body["max_tokens"], 1);
}

#[test]
fn the_limit_counts_sessions_while_sub_agents_run_in_parallel() {
    let child = |t, first| sub_agent(t, 1.0, &[call(0.0, 1.0, &[first..first + 2])]);
    let wide = trace(&[
        call(0.0, 1.0, &[0..2]),
        child(2.0, 10),
        child(2.0, 20),
        child(2.0, 30),
        call(9.0, 1.0, &[0..3]),
    ]);
    let mock = Mock::start("--ttft-ms 300 --itl-ms 0");
    let ran = weka(&mock.url, &[wide], "--num-prompts 2 --max-concurrency 1");
    assert_eq!(ran.assert_counts(10, 0).number("max_concurrent_requests"), 3.0);
    assert_eq!(ran.pause(4, 5), 0);
}

#[test]
fn agents_in_one_list_are_told_apart_and_an_overlap_starts_with_its_parent() {
    let server = Server::start(|_| [vec![Step::Wait(100)], good()].concat());
    let flat = trace(&[
        call(0.0, 5.0, &[0..4]),
        call(2.0, 1.0, &[0..2, 30..32]),
        call(4.0, 1.0, &[0..2, 30..34]),
        call(10.0, 1.0, &[0..6]),
        // A compaction: nothing extends the request before it.
        call(12.0, 1.0, &[0..2, 40..41]),
    ]);
    let ran = weka(&server.url, &[flat], "");
    assert_eq!(ran.assert_counts(5, 0).column("agent"), json!([0, 1, 1, 0, 0]));
    assert_eq!(ran.column("due_ns")[1], 20_000_000);
}

#[test]
fn a_trace_goes_on_after_a_failure_but_under_agentx_an_overflow_ends_its_agent() {
    let server = Server::start(|seen| match seen.index() {
        1 => whole(500, "no"),
        2 => whole(400, "exceeds the context"),
        _ => good(),
    });
    weka(&server.url, &[agent()], "").assert_counts(4, 2).assert_says("--max-context-length");
    let flags =
        "--scenario agentx --max-concurrency 1 --num-prompts 2 --trajectory-start-max-ratio 0";
    let ran = weka(&server.url, &[agent(), agent()], flags);
    ran.assert_counts(9, 2).assert_says("1 later turns were not sent");
    assert_eq!([ran.number("total_sessions"), ran.number("completed_sessions")], [2.0, 1.0]);
    let is_partial = |name: &str| {
        ran.then(&format!("report {name} --save-result --result-filename {name}.json"));
        ran.json(&format!("{name}.json"))["tokenwire"]["partial"] == true
    };
    let text = ran.text("records.jsonl");
    std::fs::write(ran.path("cut"), &text[..=text.trim_end().rfind('\n').unwrap()]).unwrap();
    assert_eq!(["records.jsonl", "cut"].map(is_partial), [false, true]);
}

#[test]
fn a_dry_run_gives_the_totals_and_flags_scale_filter_and_shorten() {
    let short = trace(&[call(0.0, 1.0, &[0..2]), call(5000.0, 1.0, &[0..3])]);
    let row = |flags: &str, label: &str| {
        let ran =
            weka("http://127.0.0.1:1", &[agent(), short.clone()], &format!("--dry-run {flags}"));
        let line = ran.assert_status(0).stdout.lines().find_map(|line| line.strip_prefix(label));
        line.unwrap().trim().to_owned()
    };
    let labels = [
        "Sessions:",
        "Sub-agents:",
        "Requests:",
        "Total input tokens:",
        "Total output tokens:",
        "Ideal cached share:",
    ];
    assert_eq!(labels.map(|label| row("", label)), ["2", "1", "8", "228", "40", "49.1%"]);
    assert_eq!(row("--length-scale 0.5", "Total input tokens:"), "114");
    assert_eq!(
        [62, 63].map(|limit| row(&format!("--max-context-length {limit}"), "Sessions:")),
        ["1", "2"]
    );

    let server = Server::start(|_| good());
    for (flags, pause) in [
        ("--trace-idle-gap-cap-seconds 4", 30),
        ("--ignore-trace-delays", 0),
        ("--system-idle-gap-cap-seconds 0.02", 20),
    ] {
        assert_eq!(
            weka(&server.url, std::slice::from_ref(&short), flags).pause(0, 1),
            pause,
            "{flags}"
        );
    }
}

#[test]
fn agentx_starts_midway_after_a_primer_and_marks_each_playing() {
    let server = Server::numbering();
    let flags = "--backend openai-chat --scenario agentx --max-concurrency 1 --num-prompts 2 --session-header x-s \
        --trajectory-start-min-ratio 0.375 --trajectory-start-max-ratio 0.375";
    let ran = weka(&server.url, &[agent()], flags);
    assert_eq!(ran.assert_counts(9, 0).column("turn"), json!([2, 3, 4, 1, 2, 1, 2, 3, 4]));
    assert_eq!(ran.column("due_ns")[0], 15_000_000);
    let seen = server.seen();
    assert!(seen[..2].iter().all(|it| it.body["max_tokens"] == 1));
    let ids = HashSet::from_iter(seen[..5].iter().map(|it| &*it.headers["x-s"]));
    assert_eq!((ids, &ran.column("session")[0]), (HashSet::from(["t", "t__agent_1"]), &json!("t")));
    let marker =
        |nth: usize| seen[nth].each("content")[1].split_once("]\n\n").unwrap().0.to_owned();
    let markers = Vec::from_iter((0..11).map(marker));
    assert!(markers[..5].iter().all(|it| *it == markers[0] && it.len() == "[rid:".len() + 12));
    assert!(markers[5..].iter().all(|it| *it == markers[5] && *it != markers[0]));
    assert_eq!(seen[4].each("content")[0], seen[10].each("content")[0]);
    // The primers have sent what the first requests of both agents begin with.
    assert!(
        ran.column("repeated_prefix_tokens").as_array().unwrap()[..2]
            .iter()
            .all(|it| it.as_u64() > Some(12))
    );
}

#[test]
fn a_run_by_duration_ends_though_its_sessions_would_sleep_on() {
    let (mock, sleepy) =
        (Mock::instant(""), trace(&[call(0.0, 1.0, &[0..2]), call(1e6, 1.0, &[0..3])]));
    for flags in ["", "--system-idle-gap-cap-seconds 30"] {
        let ran = weka(
            &mock.url,
            std::slice::from_ref(&sleepy),
            &format!("--duration 20 --max-concurrency 2 {flags}"),
        );
        assert_eq!(ran.assert_counts(2, 0).number("tokenwire/unsent_turns"), 2.0);
        assert_eq!([ran.number("duration"), ran.number("request_throughput")], [20.0, 0.1]);
        ran.then("report records.jsonl --save-result --result-filename again.json");
        assert_eq!(ran.json("again.json")["tokenwire"]["partial"], false, "{flags}");
    }
}

#[test]
fn a_folder_gives_its_traces_and_a_fault_names_its_place() {
    let (pretty, flags) = (
        serde_json::to_string_pretty(&agent()).unwrap(),
        "run --dry-run --dataset-name weka_trace --dataset-path .",
    );
    let dry = |second: &str| {
        Client::new(flags)
            .with_file("a.json", &pretty)
            .with_file("b.json", second)
            .with_file("._a.json", "?")
            .finish()
    };
    dry(&pretty).assert_status(0).assert_says("408");
    for (from, to, words) in [
        ("\"in\": 30", "\"in\": -1", "b.json, line 1: requests[2].requests[1].in is -1"),
        ("\"out\": 5", "\"out\": \"x\"", "b.json, line 1: the row is not a Weka trace"),
        ("\"t\": 6.0", "\"u\": 6.0", "there is no requests[1].t"),
        ("local", "global", "hash_id_scope"),
    ] {
        dry(&pretty.replace(from, to)).assert_status(1).assert_says(words);
    }
}

#[test]
fn a_fork_keeps_the_roles_of_the_blocks_that_it_shares() {
    let fork = trace(&[
        call(0.0, 1.0, &[0..4]),
        call(2.0, 9.0, &[0..9]),
        call(3.0, 1.0, &[0..8, 30..32]),
        call(20.0, 1.0, &[0..12]),
    ]);
    let server = Server::numbering();
    let ran = weka(&server.url, &[fork], "--backend openai-chat");
    assert_eq!(ran.assert_counts(4, 0).column("agent"), json!([0, 0, 1, 0]));
    let seen = server.by_index();
    assert_eq!(seen[2].each("role"), ["system", "user", "assistant", "user"]);
    assert_eq!(seen[1].each("content")[..3], seen[2].each("content")[..3]);
}
