//! `--group-by-header`, which breaks a run down by a header of its replies.

use serde_json::{Value, json};

use crate::reports::assert_rebuilt_whole;
use crate::support::script::{Server, Step, good, send};
use crate::support::{Ran, run};

const FLAG: &str = "--group-by-header X-Upstream --max-concurrency 1";

/// A successful reply from `upstream`.
fn from(upstream: &str) -> Vec<Step> {
    let head =
        format!("HTTP/1.1 200 OK\r\nx-upstream: {upstream}\r\ntransfer-encoding: chunked\r\n\r\n");
    [&[send(&head)], &good()[1..]].concat()
}

/// A server that answers each request by its index in the run.
fn balancer(reply: fn(usize) -> Vec<Step>) -> Server {
    Server::start(move |seen| reply(seen.index()))
}

/// Each group's value, successes and failures.
fn groups(ran: &Ran) -> Vec<Value> {
    let row = |group: &Value| json!([group["value"], group["completed"], group["failed"]]);
    ran.list("per_header").iter().map(row).collect()
}

#[test]
fn each_value_gets_its_own_figures_and_failures_in_every_report() {
    let server = balancer(|index| match index {
        0 | 1 => [vec![Step::Wait(300)], from("slow")].concat(),
        2 => vec![send("HTTP/1.1 502 X\r\nX-Upstream: fast\r\ncontent-length: 0\r\n\r\n")],
        3 => good(),
        _ => from("fast"),
    });
    let ran = run(&server.url, &format!("{FLAG} --num-prompts 7 --html a.html --markdown a.md"));
    assert_eq!(groups(&ran), [json!(["fast", 3, 1]), json!(["slow", 2, 0]), json!([null, 1, 0])]);
    let ttft = |nth| ran.number(&format!("per_header/{nth}/median_ttft_ms"));
    assert!(ttft(0) < ttft(1) && ttft(1) >= 300.0);
    assert_eq!(ran.column("group"), json!(["slow", "slow", "fast", null, "fast", "fast", "fast"]));
    assert_eq!(ran.records()[0]["run"]["group_header"], "X-Upstream");
    ran.assert_says("X-Upstream: slow").assert_says("Without X-Upstream");
    assert!(["a.html", "a.md"].iter().all(|page| ran.text(page).contains("Upstream: slow")));
    assert_rebuilt_whole(&ran).assert_says("X-Upstream: slow");
}

#[test]
fn a_header_that_no_reply_has_gives_a_note_and_no_breakdown() {
    let ran = run(&balancer(|_| good()).url, &format!("{FLAG} --num-prompts 2"));
    assert!(ran.assert_says("No reply had the header X-Upstream").result["per_header"].is_null());
}

#[test]
fn values_are_bounded_in_length_and_number_and_hold_no_secret() {
    let server = balancer(|index| from(&format!("sk-very-secret\t{}{index}", "a".repeat(200))));
    let ran = run(&server.url, &format!("{FLAG} --num-prompts 70 --api-key sk-very-secret"));
    let groups = groups(ran.assert_says("had more than 64 values"));
    assert_eq!((groups.len(), &groups[64]), (65, &json!([null, 6, 0])));
    assert_eq!(ran.result["per_header"][64]["further_values"], true);
    let value = groups[0][0].as_str().unwrap();
    assert!(value.starts_with("[redacted] aaa") && value.chars().count() == 80, "{value}");
    assert!(!ran.text("records.jsonl").contains("very-secret"));
    assert_rebuilt_whole(&ran);
}

#[test]
fn a_header_with_credentials_is_refused() {
    let server = balancer(|_| good());
    for name in ["Set-Cookie", "authorization", "x-api-key"] {
        let ran = run(&server.url, &format!("--num-prompts 1 --group-by-header {name}"));
        ran.assert_status(2).assert_says("no credentials");
    }
}
