//! A command must never lose a result, destroy a file or leave a profiler running, even when it is
//! interrupted or a pipe blocks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

use crate::support::script::{Server, Step, good, whole};
use crate::support::{Client, Mock, Ran, run, unused_port, wait_for, within_deadline};

/// A pause that outlasts the tests' deadline.
const HANG: Step = Step::Wait(600_000);

/// How many requests to `path` the server has received.
fn calls(server: &Server, path: &str) -> usize {
    server.seen().iter().filter(|seen| seen.line.ends_with(path)).count()
}

/// A server that answers paths containing `word` with `other`, completions with a successful
/// stream, and everything else with an empty 200.
fn server_with(word: &'static str, other: Vec<Step>) -> Server {
    Server::with_metrics(move |seen| match &seen.line {
        line if line.contains(word) => other.clone(),
        line if line.contains("completions") => good(),
        _ => whole(200, ""),
    })
}

/// Creates a FIFO named `pipe` in the client's folder, and makes that folder its `TMPDIR`.
fn with_fifo(client: Client) -> (Client, std::path::PathBuf) {
    let pipe = client.folder.path().join("pipe");
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let temporary = client.folder.path().to_owned();
    (client.with(|command| command.env("TMPDIR", temporary)), pipe)
}

/// Starts `client`, and sends it one SIGINT as soon as its result file exists.
fn interrupted_after_saving(client: Client) -> Ran {
    let result = client.folder.path().join("result.json");
    let running = client.start();
    wait_for("the result file", || result.exists());
    running.signal(Signal::SIGINT);
    running.finish()
}

/// The names of the files in `folder` that begin with `start`.
fn names_in(folder: &Path, start: &str) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| name.into_string().unwrap()).filter(|name| name.starts_with(start)).collect()
}

#[test]
fn no_output_overwrites_an_input_or_another_output() {
    const ROWS: &str = "{\"prompt\":\"Name three rivers.\"}\n";
    let server = Server::start(|_| good());
    let dataset = "--dataset-name custom --dataset-path rows.jsonl";
    for (command, flags) in [
        ("run", format!("{dataset} --records hard.jsonl")),
        ("run", format!("{dataset} --dry-run --html hard.jsonl")),
        ("run", "--dataset-name hf --dataset-path set --hdr-log set/train.jsonl".to_owned()),
        ("run", "--tokenizer set --html set/tokenizer_config.json".to_owned()),
        ("run", "--ca-cert rows.jsonl --output-file hard.jsonl".to_owned()),
        ("run", "--hyperparameter-path rows.jsonl --records hard.jsonl".to_owned()),
        ("run", "--save-result --result-dir out --records latest/result.json".to_owned()),
        ("sweep", format!("{dataset} --html hard.jsonl")),
        ("sweep", "--html result.csv".to_owned()),
        ("rounds", format!("{dataset} --score-file hard.jsonl")),
        ("rounds", "--records a --hdr-log a".to_owned()),
    ] {
        let words =
            format!("{command} --base-url {} --model m --result-filename result.json", server.url);
        let client = Client::new(&format!("{words} {flags}"));
        let at = |name: &str| client.folder.path().join(name);
        let inputs =
            ["rows.jsonl", "set/train.jsonl", "set/tokenizer.json", "set/tokenizer_config.json"];
        fs::create_dir(at("set")).unwrap();
        inputs.iter().for_each(|name| fs::write(at(name), ROWS).unwrap());
        fs::hard_link(at("rows.jsonl"), at("hard.jsonl")).unwrap();
        symlink("out", at("latest")).unwrap();
        let ran = client.finish();
        ran.assert_says("is named for two purposes").assert_status(2);
        assert!(inputs.iter().all(|name| ran.text(name) == ROWS), "{flags}");
    }
    assert!(server.seen().is_empty());
}

#[test]
fn an_input_folder_accepts_new_outputs_but_its_records_are_not_overwritten() {
    let ran = run(&Mock::instant("").url, "--num-prompts 2");
    ran.then("report . --hdr-log records.jsonl").assert_status(2);
    ran.then("compare . result.json --json records.jsonl").assert_status(2);
    ran.then("report . --save-result --result-filename result.json").assert_status(0);
    assert_eq!(ran.records().len(), 2);
}

#[test]
fn a_second_study_moves_the_first_ones_files_aside() {
    let mock = Mock::instant("");
    let sweep =
        format!("sweep --base-url {} --input-len 8 --output-len 2 --num-prompts 2", mock.url);
    let first = Client::new(&format!("{sweep} --max-concurrency 1,2")).finish();
    let before = ["sweep.json", "sweep.csv"].map(|name| first.text(name));
    let second = first.then(&format!("{sweep} --max-concurrency 3,4"));
    second.assert_status(0).assert_says("Moved the earlier sweep.csv to sweep-2");
    let aside = names_in(first.folder.path(), "sweep-2");
    assert!(before.iter().all(|old| aside.iter().any(|name| first.text(name) == *old)));
    assert_eq!(
        first.json("sweep.json")["tokenwire"]["spec"]["max-concurrency"].to_string(),
        "[3,4]"
    );
}

#[test]
fn results_from_the_same_second_get_different_names() {
    let ran = run(&Mock::instant("").url, "--num-prompts 2");
    // A report's file name holds the time at which its run ended, so all three want the same name.
    for _ in 0..3 {
        ran.then("report records.jsonl --save-result").assert_status(0);
    }
    assert_eq!(names_in(ran.folder.path(), "openai-").len(), 3);
}

#[test]
fn no_other_run_may_overwrite_the_records_of_a_run_in_progress() {
    let server = Server::start(|seen| if seen.nth < 2 { good() } else { vec![HANG] });
    let client = Client::against(&server.url, "--num-prompts 3 --max-concurrency 1");
    let records = client.folder.path().join("records.jsonl");
    let running = client.start();
    running.await_records(2);
    for flag in ["--records", "--hdr-log", "--html", "--output-file"] {
        let second = run(&server.url, &format!("{flag} {}", records.display()));
        second.assert_status(2).assert_says("another run is writing");
    }
    running.signal(Signal::SIGINT);
    assert_eq!(running.finish().outcomes(), ["ok", "ok", "interrupted"]);
}

#[test]
fn a_run_that_sends_nothing_leaves_earlier_records() {
    let mock = Mock::instant("");
    let ran = run(&mock.url, "--num-prompts 3");
    let again = |url: &str, flags: &str| {
        ran.then(&format!("run --base-url {url} --input-len 8 --records records.jsonl {flags}"))
    };
    let nowhere = format!("http://127.0.0.1:{}", unused_port());
    again(&nowhere, "--model m").assert_status(1);
    again(&nowhere, "--hdr-log new.log").assert_status(1);
    again(&mock.url, "--hdr-log .").assert_status(1);
    assert!(ran.records().len() == 3 && !ran.path("new.log").exists());
    again(&mock.url, "--num-prompts 1").assert_status(0);
    assert_eq!(ran.records().len(), 1);
}

#[test]
fn a_reader_that_begins_late_gets_every_record() {
    let mock = Mock::instant("");
    let flags = "--num-prompts 400 --max-concurrency 4 --records pipe";
    let (client, pipe) = with_fifo(Client::against(&mock.url, flags));
    let result = pipe.with_file_name("result.json");
    let running = client.start();
    let reader = within_deadline("a writer on the FIFO", || File::open(pipe)).unwrap();
    wait_for("the result file", || result.exists());
    let records = within_deadline("the end of the FIFO", || io::read_to_string(reader)).unwrap();
    assert_eq!(records.lines().count(), 400);
    let ran = running.finish();
    assert!(names_in(ran.assert_status(0).folder.path(), "tokenwire-").is_empty());
}

#[test]
fn the_result_and_records_survive_a_fifo_reader_that_stops() {
    let mock = Mock::instant("");
    let flags = "--num-prompts 400 --max-concurrency 4 --records pipe";
    let (client, pipe) = with_fifo(Client::against(&mock.url, flags));
    let _reader =
        File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(pipe).unwrap();
    let ran = interrupted_after_saving(client);
    ran.assert_status(1).assert_counts(400, 0).assert_says("What its reader missed is in");
    let rescue = names_in(ran.folder.path(), "tokenwire-").remove(0);
    assert_eq!(ran.text(&rescue).lines().count(), 400);
}

#[test]
fn the_result_survives_an_html_fifo_that_nothing_reads() {
    let mock = Mock::instant("");
    let (client, _) = with_fifo(Client::against(&mock.url, "--num-prompts 2 --html pipe"));
    let ran = interrupted_after_saving(client);
    ran.assert_status(1).assert_counts(2, 0).assert_says("cannot write pipe");
}

#[test]
fn the_result_survives_a_blocked_stdout() {
    let (mut stdout, reader) = std::os::unix::net::UnixStream::pair().unwrap();
    stdout.set_nonblocking(true).unwrap();
    while stdout.write(&[0; 512]).is_ok() {}
    stdout.set_nonblocking(false).unwrap();
    let mock = Mock::instant("");
    let client = Client::against(&mock.url, "--num-prompts 2")
        .with(|command| command.stdout(std::os::fd::OwnedFd::from(stdout)));
    interrupted_after_saving(client).assert_counts(2, 0);
    let shown = within_deadline("the end of stdout", || io::read_to_string(reader)).unwrap();
    assert!(shown.bytes().all(|byte| byte == 0));
}

#[test]
fn the_result_is_saved_before_the_profiler_has_stopped() {
    let hanging = server_with("stop_profile", vec![HANG]);
    let ran = interrupted_after_saving(Client::against(&hanging.url, "--num-prompts 5 --profile"));
    ran.assert_counts(5, 0).assert_says("has not answered /stop_profile");

    let failing = server_with("stop_profile", [vec![Step::Wait(1000)], whole(500, "")].concat());
    let ran = run(&failing.url, "--num-prompts 5 --profile");
    ran.assert_status(0).assert_counts(5, 0).assert_says("/stop_profile failed (status 500");
}

#[test]
fn the_result_does_not_wait_for_metrics_that_hang() {
    let server = Server::with_metrics(|seen| match seen.nth {
        0 => whole(200, "vllm:num_requests_running 0\n"),
        _ if seen.line.ends_with("/metrics") => vec![HANG],
        _ => good(),
    });
    let ran = run(&server.url, "--num-prompts 2 --server-metrics");
    ran.assert_status(0).assert_counts(2, 0).assert_says("did not come in time");
}

#[test]
fn a_rank_that_gives_up_stops_its_profiler() {
    let (server, stuck) =
        (server_with("completions", good()), server_with("completions", vec![HANG]));
    let shared = tempfile::tempdir().unwrap();
    let flags = format!(
        "--num-prompts 4 --num-warmups 2 --profile --result-dir {}",
        shared.path().display()
    );
    let ranks = [(&server, 0), (&stuck, 1)].map(|(server, rank)| {
        Client::against(&server.url, &format!("{flags} --shard {rank}/2")).start()
    });
    wait_for("/start_profile", || calls(&server, "/start_profile") == 1);
    let [first, second] = ranks;
    second.signal(Signal::SIGINT);
    second.finish().assert_status(130);
    first.finish().assert_status(1).assert_says("rank 1 gave up");
    assert_eq!(calls(&server, "/stop_profile"), 1);
}

#[test]
fn one_interrupt_ends_every_wait_on_the_server() {
    for command in ["run", "sweep"] {
        for (path, flags) in [
            ("/v1/models", ""),
            ("/v1/completions", "--model m --ready-check-timeout-sec 600"),
            ("/flush_cache", "--model m --flush-cache"),
            ("/start_profile", "--model m --profile"),
            ("/metrics", "--model m --server-metrics"),
        ] {
            let server = server_with(path, vec![HANG]);
            let words = format!(
                "{command} --base-url {} --input-len 8 --num-prompts 2 {flags}",
                server.url
            );
            let running = Client::new(&words).start();
            wait_for(path, || calls(&server, path) > 0);
            running.signal(Signal::SIGINT);
            running.finish().assert_status(130);
            assert_eq!(calls(&server, "/stop_profile"), calls(&server, "/start_profile"));
        }
    }
}

#[test]
fn one_interrupt_ends_a_wait_for_a_pipe() {
    let mock = Mock::instant("");
    for command in ["run", "sweep"] {
        let words =
            format!("{command} --base-url {} --dataset-name custom --dataset-path pipe", mock.url);
        let (client, pipe) = with_fifo(Client::new(&words));
        let running = client.start();
        let _silent_writer =
            within_deadline("a reader on the FIFO", || File::options().write(true).open(pipe))
                .unwrap();
        running.signal(Signal::SIGINT);
        running.finish().assert_status(130);
    }
    // The run creates its record file first. Then it waits for a reader on the log's FIFO.
    let (client, pipe) = with_fifo(Client::against(&mock.url, "--hdr-log pipe"));
    let running = client.start();
    wait_for("the record file", || pipe.with_file_name("records.jsonl").exists());
    running.signal(Signal::SIGINT);
    running.finish().assert_status(130);
}

#[test]
fn a_flush_counts_only_if_the_server_confirms_it() {
    let (page, error) = (whole(200, "<html>app</html>"), whole(200, r#"{"error":"no such path"}"#));
    for (answer, words) in [
        (page.clone(), "no other way worked"),
        (error, "no such path"),
        (whole(206, r#"{"status":"partial_success"}"#), "only some of its workers"),
    ] {
        let server =
            Server::start(move |seen| if seen.body.is_null() { answer.clone() } else { good() });
        run(&server.url, "--num-prompts 1 --flush-cache")
            .assert_says("was not flushed")
            .assert_says(words);
    }
    let behind_a_page = server_with("flush_cache", page);
    let ran = run(&behind_a_page.url, "--num-prompts 1 --flush-cache");
    assert!(
        calls(&behind_a_page, "?reset_external=true") == 1 && !ran.stdout.contains("not flushed")
    );
}
