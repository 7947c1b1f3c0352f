//! Trouble on the client's own machine: SIGKILL, full disks, closed pipes and little memory.

use nix::sys::signal::Signal;

use crate::support::script::{Server, Step, good};
use crate::support::{Client, Mock, run};

const LONG_RUN: &str = "--num-prompts 100000 --max-concurrency 4";

#[test]
fn after_a_kill_every_whole_line_is_reported() {
    let mock = Mock::instant("");
    let running = Client::against(&mock.url, LONG_RUN).start();
    running.await_records(200);
    running.signal(Signal::SIGKILL);
    let killed = running.finish();
    killed
        .then("report records.jsonl --save-result --result-filename result.json")
        .assert_status(0);
    let (lines, result) =
        (killed.text("records.jsonl").matches("}\n").count(), killed.json("result.json"));
    assert!(
        result["completed"].as_u64().unwrap().abs_diff(lines as u64) <= 1
            && result["tokenwire"]["partial"] == true
    );
}

#[test]
fn an_unwritable_file_is_found_before_anything_is_sent() {
    let server = Server::start(|_| good());
    for flag in ["--result-filename", "--records", "--html", "--hdr-log"] {
        run(&server.url, &format!("{flag} /dev/null/x")).assert_status(1).assert_says(flag);
    }
    assert!(server.seen().is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_under_one_output_does_not_lose_the_others() {
    let mock = Mock::instant("");
    run(&mock.url, "--num-prompts 200 --records /dev/full")
        .assert_status(1)
        .assert_counts(200, 0)
        .assert_says("--records");
    let rescue = tempfile::tempdir().unwrap();
    let client = Client::against(&mock.url, "--num-prompts 5 --result-filename /dev/full");
    let ran = client.with(|command| command.env("TMPDIR", rescue.path())).finish();
    assert_eq!(ran.assert_status(1).assert_says("Successful requests").records().len(), 5);
    let copy = rescue.path().read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(
        ran.assert_says(copy.to_str().unwrap()).json(copy.to_str().unwrap())["completed"],
        5
    );
}

#[test]
fn a_result_that_does_not_fit_leaves_the_old_one_whole() {
    let mock = Mock::instant("");
    let client = Client::against(&mock.url, "--num-prompts 100");
    let ran = client
        .in_shell(r#"echo '{"old":1}' > result.json; ulimit -f 8; TMPDIR=. exec "$@""#)
        .finish();
    assert_eq!(
        ran.assert_status(1)
            .assert_says("Successful requests:                     100")
            .number("old"),
        1.0
    );
    ran.then("report records.jsonl").assert_status(0).assert_says("partial");
}

#[test]
fn the_summary_goes_to_stderr_when_nobody_reads_stdout() {
    let (mock, (reader, writer)) = (Mock::instant(""), std::io::pipe().unwrap());
    drop(reader);
    let ran = Client::against(&mock.url, "--num-prompts 3")
        .with(|command| command.stdout(writer))
        .finish();
    ran.assert_status(0).assert_counts(3, 0).assert_says("Successful requests");
}

#[test]
#[cfg(target_os = "linux")]
fn long_prompts_and_later_turns_that_wait_for_a_slot_do_not_fill_the_memory() {
    let server = Server::start(|_| [vec![Step::Wait(20)], good()].concat());
    for flags in [
        "--dataset-name sonnet --dataset-path lines.txt --sonnet-input-len 100000",
        "--backend openai-chat --multi-turn --multi-turn-num-turns 30 --random-input-len 4000",
    ] {
        let flags = format!("--duration 0.01 --max-concurrency 1 {flags}");
        let script = r#"yes 'a long line of words, to be drawn again and again' | head -9 > lines.txt
            ulimit -d 250000; exec "$@""#;
        Client::against(&server.url, &flags)
            .in_shell(script)
            .finish()
            .assert_status(0)
            .assert_counts(1, 0);
    }
}
