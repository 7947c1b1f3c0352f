//! `tokenwire conform`, against sound subjects and subjects with planted bugs.

use std::io::{self, Write};
use std::net::TcpListener;

use nix::sys::signal::Signal;

use crate::support::subjects::{Bug, Relay, conform_client, gateway};
use crate::support::{Client, Ran, serve, unused_port, wait_for};

fn through(relay: Relay, flags: &str) -> Ran {
    Client::new(&format!("conform {} --json result.json {flags}", gateway(relay))).finish()
}

/// The cases with this outcome, each as its id and its reason.
fn with_outcome(ran: &Ran, outcome: &str) -> Vec<String> {
    let cases = ran.list("cases").iter().filter(|case| case["outcome"] == outcome);
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    cases.map(|case| format!("{} {}", text(&case["id"]), text(&case["reason"]))).collect()
}

#[test]
fn a_gateway_that_passes_bytes_on_passes_every_case() {
    let ran = through(Relay::Sound, "--timeout 20 --fuzz 1");
    assert_eq!(
        with_outcome(ran.assert_status(0), "pass").len(),
        ran.list("cases").len(),
        "{}",
        ran.stdout
    );
    assert!(ran.number("fuzzed_streams") > 0.0 && ran.list("found").is_empty());
    for backend in ["anthropic", "openai-responses"] {
        through(
            Relay::Sound,
            &format!("--backend {backend} --timeout 20 --cases tool-calls errors"),
        )
        .assert_status(0);
    }
}

#[test]
fn held_tokens_and_a_lost_hang_up_fail_only_their_cases() {
    let flags = "--timeout 2 --cases line-ends buffering/paced-tokens hang-up/in-silence";
    for (relay, failure) in [
        (Relay::Buffers, "buffering/paced-tokens held_back"),
        (Relay::IgnoresHangUp, "hang-up/in-silence lost_hang_up"),
    ] {
        assert_eq!(with_outcome(through(relay, flags).assert_status(4), "fail"), [failure]);
    }
}

#[test]
fn a_sound_client_skips_only_what_it_cannot_show() {
    let ran = conform_client(
        "--timeout 20 --cases splits line-ends bom fields unicode text usage errors hang-up",
        Bug::None,
    )
    .finish();
    assert!(with_outcome(ran.assert_status(0), "pass").len() >= 60, "{}", ran.stdout);
    for skipped in with_outcome(&ran, "skip") {
        assert!(
            skipped.ends_with("not_reported") || skipped.ends_with("needs_gateway"),
            "{skipped}"
        );
    }
}

#[test]
fn a_failure_is_shown_in_every_medium_and_can_be_listed_as_known() {
    let flags =
        "--cases unicode/whole* unicode/split-2-bytes text/markup --junit j.xml --html p.html";
    let ran = conform_client(flags, Bug::SplitsCharacters).finish();
    assert_eq!(with_outcome(ran.assert_status(4), "fail"), ["unicode/split-2-bytes changed_text"]);
    for words in
        ["\\xc3\\r\\n ¦ ", "\"text\":\"a é b\"", "\"text\":\"a \u{fffd}\u{fffd} b\"", "UTF-8"]
    {
        ran.assert_says(words);
    }
    let junit = ran.text("j.xml");
    assert!(
        junit.contains(r#"tests="4" failures="1""#) && junit.contains("&quot;text&quot;"),
        "{junit}"
    );
    assert!(ran.text("p.html").contains("1 of 4 cases failed"));

    let known = conform_client(&format!("{flags} --known-failures unicode"), Bug::SplitsCharacters)
        .finish();
    assert_eq!(
        with_outcome(known.assert_status(0), "warn"),
        ["unicode/split-2-bytes changed_text"]
    );
    known.assert_says("now pass: unicode/whole-characters");
}

#[test]
fn an_adapter_that_hangs_or_dies_costs_one_case() {
    let flags = "--timeout 2 --cases comments/between-events comments/empty fields/id-field fields/id-block";
    let ran = conform_client(flags, Bug::HangsAndDies).finish();
    assert_eq!(
        with_outcome(ran.assert_status(4), "fail"),
        ["comments/between-events hang", "fields/id-field died"]
    );
    assert_eq!(with_outcome(&ran, "pass").len(), 3);
}

#[test]
fn fuzzing_shrinks_a_bug_of_two_features_and_its_file_replays() {
    let ran = conform_client("--cases control --fuzz 6 --result-dir found", Bug::NeedsTwoFeatures)
        .finish();
    let found = &ran.assert_status(4).list("found")[0];
    assert!(found["body_bytes"].as_u64().unwrap() < 600, "{found}");
    assert!(found["features"].as_array().unwrap().len() <= 4, "{found}");
    let saved = ran.text(found["file"].as_str().unwrap());
    for (bug, status) in [(Bug::NeedsTwoFeatures, 4), (Bug::None, 0)] {
        conform_client("--replay s.json", bug)
            .with_file("s.json", &saved)
            .finish()
            .assert_status(status);
    }
    let cut_short = conform_client("--replay s.json", Bug::None).with_file("s.json", &saved[..99]);
    cut_short.finish().assert_status(1).assert_says("cannot replay s.json");
}

#[test]
fn a_failed_control_case_ends_the_pass_and_says_what_to_check() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let refusing = listener.local_addr().unwrap();
    serve(listener, |_, mut socket| {
        socket.write_all(b"HTTP/1.1 401 No\r\ncontent-length: 16\r\n\r\nsk-secret-key-12")?;
        io::copy(&mut socket, &mut io::sink()).map(drop)
    });
    let upstream = format!("--upstream-port {} --api-key sk-secret-key-12", unused_port());
    for (subject, words) in [
        (format!("--base-url {refusing} {upstream}"), "Check --api-key"),
        (format!("--base-url 127.0.0.1:{} {upstream} --timeout 0.2", unused_port()), "is running"),
        ("-- /bin/echo --max_c.x hello".to_owned(), "no answer: --max_c.x hello"),
        ("-- /bin/true".to_owned(), "stays running"),
    ] {
        let ran = Client::new(&format!("conform --json result.json {subject}")).finish();
        assert_eq!(with_outcome(ran.assert_status(4).assert_says(words), "fail").len(), 1);
        assert!(
            with_outcome(&ran, "pass").is_empty() && !ran.text("result.json").contains("sk-secret")
        );
    }
}

#[test]
fn bad_settings_are_refused_with_their_remedy() {
    for (flags, status, words) in [
        ("", 2, "needs a subject"),
        ("--base-url 127.0.0.1:1", 2, "--upstream-port"),
        ("--cases unicod -- /bin/true", 2, "families splits, line-ends"),
        ("-- /no/such/adapter", 1, "cannot start the adapter"),
    ] {
        Client::new(&format!("conform {flags}")).finish().assert_status(status).assert_says(words);
    }
}

#[test]
fn an_interrupt_keeps_the_cases_so_far() {
    let client = Client::new("conform --json result.json -- /bin/sh -c");
    let marker = client.folder.path().join("began");
    let running = client.with(|command| command.arg("read job; : >began; read never")).start();
    wait_for("the adapter's first job", || marker.exists());
    running.signal(Signal::SIGINT);
    let ran = running.finish();
    assert_eq!(ran.assert_status(130).result["tokenwire"]["partial"], true);
}
