//! TLS: which certificates are trusted, how replies are stamped, and how handshakes are timed.

use rcgen::IsCa;

use crate::support::script::{Step, TOKEN, good, good_then, send};
use crate::support::tls::TlsServer;
use crate::support::{Client, run};

#[test]
fn an_unknown_certificate_is_refused_at_once_with_the_remedies() {
    let tls = TlsServer::start(|_| {}, 0, good());
    run(&tls.url, "").assert_status(1).assert_says("--ca-cert").assert_says("--insecure");
    assert!(tls.server.seen().is_empty());
    run(&tls.url, "--num-prompts 2 --insecure").assert_counts(2, 0);
}

#[test]
fn a_named_certificate_is_trusted_only_for_its_name_and_dates() {
    let plain = TlsServer::start(|params| params.is_ca = IsCa::NoCa, 0, good());
    for tls in [plain, TlsServer::start(|_| {}, 0, good())] {
        let flags = tls.trusted("--num-prompts 2");
        Client::new(&format!("run --base-url {} {flags}", tls.url)).finish().assert_status(0);
        assert_eq!(tls.server.seen()[1].body["model"], "found");
        run(&tls.url.replace("localhost", "127.0.0.1"), &flags)
            .assert_status(1)
            .assert_says("not valid for name");
    }
    let expired =
        TlsServer::start(|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1), 0, good());
    run(&expired.url, &expired.trusted("")).assert_status(1).assert_says("expired");
}

#[test]
fn the_handshake_is_timed_separately_even_when_every_request_needs_one() {
    let tls = TlsServer::start(|_| {}, 400, good_then(&[Step::Close]));
    let ran = run(&tls.url, &tls.trusted("--num-prompts 3 --max-concurrency 1"));
    assert!(ran.assert_counts(3, 0).number("median_ttft_ms") < 200.0);
    assert!(ran.number("median_tls_handshake_ms") > 350.0);
}

#[test]
fn long_prompts_pass_and_the_kernel_stamps_the_replies() {
    let tls = TlsServer::start(|_| {}, 0, good());
    let ran = run(&tls.url, &tls.trusted("--num-prompts 8 --max-concurrency 2 --input-len 500000"));
    assert_eq!(ran.assert_counts(8, 0).number("tokenwire/connections_opened"), 2.0);
    assert!(tls.server.prompts().iter().all(|prompt| prompt.split(' ').count() == 500_000));
    assert_eq!(ran.result["tokenwire"]["clock"], crate::output::usual_clock());
}

#[test]
fn a_handshake_that_never_ends_runs_into_the_connect_timeout() {
    let tls = TlsServer::start(|_| {}, 60_000, good());
    run(&tls.url, "--connect-timeout 0.3")
        .assert_status(1)
        .assert_says("no TLS handshake within 300 ms");
}

#[test]
fn a_close_without_close_notify_fails_only_a_reply_that_may_have_been_cut() {
    for (backend, body, outcome) in [
        ("openai", format!("data: {TOKEN}\n\ndata: [DONE]\n\n"), "ok"),
        ("openai", format!("data: {TOKEN}\n\n"), "truncated"),
        ("tensorrt-llm", "data: {\"text_output\":\"a\"}\n\n".to_owned(), "truncated"),
    ] {
        let tls = TlsServer::start(
            |_| (),
            0,
            vec![send(&format!("HTTP/1.1 200 OK\r\n\r\n{body}")), Step::Close],
        );
        assert_eq!(
            run(&tls.url, &tls.trusted(&format!("--backend {backend} --num-prompts 2"))).outcomes(),
            [outcome; 2]
        );
    }
}
