//! What happens between the warm-up and the measured requests.

use crate::support::script::{Seen, Server, Step, good, whole};
use crate::support::{Client, run};

const COMPLETION: &str = "POST /v1/completions";

/// Answers each of `routes` by how the request's line begins, and any other side call with a 404.
fn serving(routes: &'static [(&str, u16, &str)]) -> Server {
    Server::start(move |seen: &Seen| -> Vec<Step> {
        match routes.iter().find(|(line, ..)| seen.line.starts_with(line)) {
            Some((_, status, body)) => whole(*status, body),
            None if seen.line == COMPLETION => good(),
            None => whole(404, "{}"),
        }
    })
}

fn lines(server: &Server) -> Vec<String> {
    server.seen().into_iter().map(|seen| seen.line).collect()
}

#[test]
fn each_kind_of_server_is_flushed_in_its_own_way_after_the_warm_up() {
    let (sglang, vllm) = ("POST /flush_cache", "POST /reset_prefix_cache");
    let erase = ["POST /slots/0?action=erase", "POST /slots/1?action=erase"];
    for (server, calls) in [
        (serving(&[("POST /flush_cache", 200, "Cache flushed.")]), vec![sglang]),
        (
            serving(&[("POST /flush_cache?", 200, ""), ("POST /flush_cache", 400, "busy")]),
            vec![sglang, "POST /flush_cache?timeout=60"],
        ),
        (serving(&[("POST /reset", 200, r#"{"success":true}"#)]), vec![sglang, vllm]),
        (
            serving(&[("GET /slots", 200, r#"[{"id":0},{"id":1}]"#), ("POST /slots/", 200, "{}")]),
            vec![sglang, vllm, "GET /slots", erase[0], erase[1]],
        ),
        (
            serving(&[("GET /props", 200, r#"{"total_slots":1}"#), ("POST /slots/", 200, "{}")]),
            vec![sglang, vllm, "GET /slots", "GET /props", erase[0]],
        ),
    ] {
        let ran =
            run(&format!("{}/v1", server.url), "--num-prompts 1 --num-warmups 1 --flush-cache");
        assert!(!ran.assert_counts(1, 0).stdout.contains("not flushed"), "{}", ran.stdout);
        assert_eq!(lines(&server), [&[COMPLETION], &calls[..], &[COMPLETION]].concat());
    }
}

#[test]
fn a_flush_that_is_refused_is_in_the_result() {
    for (server, said) in [
        (serving(&[]), "VLLM_SERVER_DEV_MODE"),
        (
            serving(&[("POST /flush_cache", 400, "busy")]),
            "/flush_cache?timeout=0.1 gave status 400: busy",
        ),
        (serving(&[("POST /flush_cache", 401, "bad key SECRET-123")]), "bad key [redacted]"),
        (serving(&[("POST /reset", 200, r#"{"success":false}"#)]), "requests still hold it"),
        (
            serving(&[
                ("GET /slots", 200, "[{}]"),
                ("POST /slots/", 501, "needs --slot-save-path"),
            ]),
            "needs --slot-save-path",
        ),
    ] {
        let flags = "--num-prompts 1 --flush-cache --flush-cache-timeout 0.1 --api-key SECRET-123";
        let ran = run(&server.url, flags);
        ran.assert_status(0).assert_says("was not flushed").assert_says(said);
        assert!(ran.result["tokenwire"]["notes"].to_string().contains(said));
    }
}

#[test]
fn vllm_is_asked_again_while_it_holds_blocks() {
    let server = Server::start(|seen| match seen.nth {
        0 => whole(404, ""),
        1..4 => whole(200, &format!(r#"{{"success":{}}}"#, seen.nth == 3)),
        _ => good(),
    });
    let ran = run(&server.url, "--num-prompts 1 --flush-cache --flush-cache-timeout 60");
    assert!(!ran.assert_counts(1, 0).stdout.contains("not flushed"));
}

#[test]
fn a_study_flushes_each_server_once_for_each_run_and_tells_of_a_refusal() {
    let (willing, unable) = (serving(&[("POST /flush_cache", 200, "")]), serving(&[]));
    let urls = format!("{0} {1} {0}/v1", willing.url, unable.url);
    Client::study("sweep", &urls, "--num-prompts 3,6 --flush-cache")
        .finish()
        .assert_status(0)
        .assert_says(&format!("The cache of {} was not flushed", unable.url));
    let flushes = willing.seen().into_iter().filter(|seen| seen.line != COMPLETION);
    assert_eq!(flushes.map(|seen| seen.nth).collect::<Vec<_>>(), [0, 3]);
}
