//! The console, every output file and the exit status must agree on one verdict.

use nix::sys::signal::Signal;

use crate::support::script::{Server, Step, good, whole};
use crate::support::{Client, Mock, Ran, run, wait_for};

const PAGES: &str = "--html page.html --markdown page.md";

/// Asserts that the console, the JSON, the HTML and the Markdown all show a bad verdict that
/// contains `words`, and that one of its concerns is of this `kind`.
#[track_caller]
fn assert_shown(ran: &Ran, kind: &str, words: &str) {
    let own = &ran.result["tokenwire"];
    let verdict = own["verdict"].as_str().unwrap();
    let concerns = own["concerns"].as_array().unwrap();
    assert!(verdict.contains(words) && concerns.iter().any(|it| it["kind"] == kind), "{own}");
    ran.assert_says(&format!("Verdict: {verdict}\n"));
    let page = ran.text("page.html");
    assert!(page.contains(words) && page.contains(r#"<p class="bad">"#));
    assert!(ran.text("page.md").contains(words));
}

#[test]
fn failures_are_in_the_verdict_but_not_in_the_exit_status() {
    let server = Server::start(|seen| if seen.nth % 2 == 0 { good() } else { whole(500, "no") });
    let ran = run(&server.url, &format!("--num-prompts 10 --max-concurrency 1 {PAGES}"));
    assert_shown(ran.assert_status(0), "failures", "5 of 10 requests failed (50.0%)");
    assert!(!ran.stdout.contains("describe the server"));
}

#[test]
fn a_broken_assertion_is_saved_and_a_report_repeats_it() {
    let mock = Mock::instant("");
    let flags = format!("--num-prompts 3 --assert completed=4 failed=0 {PAGES}");
    let (ran, words) = (run(&mock.url, &flags), "completed=4 does not hold, since completed is 3");
    assert_shown(ran.assert_status(4), "broken_limit", words);
    ran.assert_says("limits were kept: failed=0");
    ran.then("report records.jsonl").assert_status(0).assert_says(words);

    let ran = Client::study("sweep", &mock.url, &format!("{flags} --output-len 2,3")).finish();
    assert_shown(ran.assert_status(4), "broken_limit", words);
}

#[test]
fn a_load_that_was_not_reached_is_in_the_verdict() {
    let mock = Mock::start("--ttft-ms 100 --itl-ms 0");
    for (load, words) in [
        ("--num-prompts 4 --max-concurrency 32", "concurrency of 32 was not reached"),
        ("--num-prompts 12 --request-rate 200 --max-concurrency 1", "was not reached"),
    ] {
        let ran = run(&mock.url, &format!("{load} {PAGES}"));
        assert_shown(ran.assert_status(0), "load_not_reached", words);
        assert_eq!(ran.result["tokenwire"]["load_as_asked"], false);
    }
}

#[test]
fn an_interrupted_study_says_so() {
    let server =
        Server::start(
            |seen| if seen.body["max_tokens"] == 3 { vec![Step::Wait(30_000)] } else { good() },
        );
    let flags = format!("--num-prompts 1 --output-len 2,3 {PAGES}");
    let running = Client::study("sweep", &server.url, &flags).start();
    wait_for("the second point's request", || {
        server.seen().iter().any(|seen| seen.body["max_tokens"] == 3)
    });
    running.signal(Signal::SIGINT);
    let ran = running.finish();
    assert_shown(ran.assert_status(130), "partial", "the study was interrupted");
    ran.then("chart result.json").assert_says("Verdict: the study of result ended early");
}

#[test]
fn a_saved_comparison_says_whether_its_gate_was_kept() {
    let flags = "--num-prompts 20 --max-concurrency 20";
    let a = run(&Mock::start("--ttft-ms 20").url, flags);
    let b = run(&Mock::start("--ttft-ms 600").url, flags);
    let compare = |limit: &str| {
        let [a, b] = [&a, &b].map(|ran| ran.path("records.jsonl").display().to_string());
        let gate = format!("--max-regression ttft.median:{limit}");
        Client::new(&format!("compare {a} {b} {gate} --json result.json {PAGES}")).finish()
    };
    assert_shown(compare("10%").assert_status(4), "broken_limit", "--max-regression was not kept");
    let kept = compare("90000%");
    assert!(kept.assert_status(0).text("page.md").contains("kept: --max-regression ttft.median"));
}

#[test]
fn pages_have_each_class_and_the_verdict_names_one_that_missed_its_limits() {
    let mix =
        "[[class]]\nname = 'chat'\ngoodput = ['ttft:1']\n[[class]]\nname = 'bulk'\nweight = 4\n";
    let mock = Mock::start("--ttft-ms 30 --itl-ms 0");
    let ran = Client::against(&mock.url, &format!("--config mix.toml --num-prompts 10 {PAGES}"))
        .with_file("mix.toml", mix)
        .finish();
    assert_shown(ran.assert_status(0), "missed_goodput", "of the class chat missed its limits");
    assert!(ran.text("page.md").contains("\n| bulk | 8 | 0 |"));
    assert!(ran.text("page.html").contains(r#">bulk</td><td data-title="Succeeded">8<"#));
}

#[test]
fn every_file_that_a_full_disk_cuts_short_is_named() {
    let mock = Mock::instant("");
    let ran = Client::against(&mock.url, "--num-prompts 100 --max-concurrency 4 --html page.html")
        .in_shell(r#"ulimit -f 40; TMPDIR=. exec "$@""#)
        .finish();
    ran.assert_status(1)
        .assert_says("records.jsonl could not be written whole")
        .assert_says("records.jsonl was cut short")
        .assert_says("cannot write page.html");
    assert!((1..100).contains(&ran.records().len()));

    let records = ran.path("records.jsonl");
    for command in ["chart", "explain", "report"] {
        Client::new(&format!("{command} {} --html page.html", records.display()))
            .in_shell(r#"ulimit -f 1; TMPDIR=. exec "$@""#)
            .finish()
            .assert_status(1)
            .assert_says("cannot write page.html");
    }
}
