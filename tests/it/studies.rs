//! Sweeps, the capacity search and rounds, from the flags to their files.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::script::{Server, Step, good, whole};
use crate::support::{Client, Mock, Ran, wait_for};

fn column(ran: &Ran, list: &str, key: &str) -> Value {
    ran.list(list).iter().map(|row| row[key].clone()).collect()
}

/// The prompts that the server was sent. A study also asks it for its models.
fn prompts(server: &Server) -> Vec<String> {
    server.seen().iter().filter_map(|seen| Some(seen.body["prompt"].as_str()?.to_owned())).collect()
}

fn await_prompts(server: &Server, count: usize) {
    wait_for(&format!("{count} prompts"), || prompts(server).len() >= count);
}

/// The text of each file in the folders of earlier points, sorted.
fn moved_aside(ran: &Ran) -> Vec<String> {
    let entries = |path| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let is_aside = |path: &std::path::PathBuf| {
        path.file_name().unwrap().to_string_lossy().starts_with("earlier-")
    };
    let files = entries(ran.path("")).filter(is_aside).flat_map(entries);
    let mut texts = Vec::from_iter(files.map(|path| std::fs::read_to_string(path).unwrap()));
    texts.sort();
    texts
}

#[test]
fn a_paired_sweep_finds_the_knee_where_the_slots_run_out() {
    let mock = Mock::start("--slots 4 --ttft-ms 170 --itl-ms 10");
    let flags =
        "--num-prompts 2,8,48 --max-concurrency 1,4,16 --paired --html page.html --label =x";
    let ran = Client::study("sweep", &mock.url, flags).finish();
    ran.assert_status(0).assert_says("Knee: --num-prompts 8 --max-concurrency 4");
    assert_eq!(column(&ran, "points", "completed"), json!([2, 8, 48]));
    assert_eq!(column(&ran, "points", "knee"), json!([false, true, false]));
    assert_eq!(
        ran.json(ran.result["points"][2]["result_files"][0].as_str().unwrap())["max_concurrency"],
        16
    );
    let csv = ran.text("result.csv");
    assert!(csv.lines().count() == 4 && csv.contains("p99_ttft_ms") && csv.contains(",'=x,"));
    assert!(ran.text("page.html").contains("against throughput"));
}

#[test]
fn every_point_has_fresh_text_even_from_a_file_and_under_a_seed() {
    for dataset in ["--seed 1", "--dataset-name custom --dataset-path rows"] {
        let server = Server::start(|_| good());
        let client = Client::study(
            "sweep",
            &server.url,
            &format!("--num-prompts 1 --output-len 2,3 --repeat 2 {dataset}"),
        );
        std::fs::write(client.folder.path().join("rows"), r#"{"prompt":"the same"}"#).unwrap();
        let ran = client.finish();
        let openings: HashSet<_> = prompts(&server)
            .iter()
            .map(|prompt| prompt[..prompt.len().min(20)].to_owned())
            .collect();
        assert_eq!(openings.len(), 4, "{ran:?}");
        assert!(ran.number("points/1/mean_ttft_ms_low") < ran.number("points/1/mean_ttft_ms_high"));
    }
}

#[test]
fn an_interrupted_sweep_resumes_but_a_finished_one_does_not() {
    let server =
        Server::start(|seen| if seen.nth == 4 { vec![Step::Wait(60_000)] } else { good() });
    let flags = format!(
        "sweep --base-url {} --model m --num-prompts 2,3 --max-concurrency 1 --records r.jsonl",
        server.url
    );
    let running = Client::new(&flags).start();
    await_prompts(&server, 4);
    running.signal(Signal::SIGINT);
    let cut = running.finish();
    assert_eq!(cut.assert_status(130).json("sweep.json")["tokenwire"]["partial"], true);
    cut.then(&flags).assert_status(0).assert_says("measured earlier");
    assert_eq!(
        (prompts(&server).len(), &cut.json("sweep.json")["points"][1]["completed"]),
        (4 + 3, &json!(3))
    );
    assert_eq!(cut.text("r.point-1.jsonl").lines().count(), 2);
    assert_eq!(cut.json("sweep.json")["points"][0]["evidence"][0]["classes"][0]["succeeded"], 2);
    cut.then(&flags).assert_status(0);
    assert_eq!(prompts(&server).len(), 4 + 3 + 5);
}

#[test]
fn a_second_study_moves_the_first_ones_records_and_logs_aside() {
    let server = Server::start(|_| good());
    for (command, name, [first, second]) in [
        ("sweep", "point", ["--num-prompts 1,2", "--num-prompts 3"]),
        ("rounds", "round", ["--rounds 2", "--rounds 1"]),
    ] {
        let files = "--records r.jsonl --hdr-log h.log";
        let ran = Client::study(command, &server.url, &format!("{first} {files}")).finish();
        let names =
            [1, 2].map(|nth| [format!("r.{name}-{nth}.jsonl"), format!("h.{name}-{nth}.log")]);
        let mut texts = Vec::from_iter(names.iter().flatten().map(|name| ran.text(name)));
        texts.sort();
        let private = ran.path(&names[0][0]);
        std::fs::set_permissions(&private, PermissionsExt::from_mode(0o600)).unwrap();
        ran.then(&format!("{command} --base-url {} --model m {second} {files}", server.url))
            .assert_status(0);
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(moved_aside(&ran), texts);
        assert_eq!(names.map(|[records, _]| ran.path(&records).exists()), [true, false]);
    }
}

/// Serves the weights `alpha` as `m` until a request has an output limit of 3, and then `later`.
/// It `stalls` that request, or else answers it.
fn changing_server(later: &'static str, stalls: bool) -> Server {
    let has_changed = Arc::new(AtomicBool::new(false));
    Server::start(move |seen| {
        if seen.line.contains("/v1/models") {
            let root = if has_changed.load(Relaxed) { later } else { "alpha" };
            let model = json!({ "id": "m", "root": root, "created": seen.nth });
            return whole(200, &json!({ "data": [model] }).to_string());
        }
        let changes = seen.body["max_tokens"] == 3 && !has_changed.swap(true, Relaxed);
        if changes && stalls { vec![Step::Wait(60_000)] } else { good() }
    })
}

#[test]
fn a_sweep_never_joins_the_points_of_two_models() {
    for model in ["", "--model m"] {
        let flags = |server: &Server| {
            format!(
                "sweep --base-url {} --num-prompts 1 --output-len 2,3 --skip-tokenizer-init {model}",
                server.url
            )
        };
        for (later, sent) in [("alpha", 2 + 1), ("beta", 2 + 2)] {
            let server = changing_server(later, true);
            let running = Client::new(&flags(&server)).start();
            await_prompts(&server, 2);
            running.signal(Signal::SIGINT);
            running.finish().assert_status(130).then(&flags(&server)).assert_status(0);
            assert_eq!(prompts(&server).len(), sent, "{later} {model}");
        }
        let ran = Client::new(&flags(&changing_server("beta", false))).finish();
        ran.assert_status(1).assert_says("from the model alpha to beta");
        assert_eq!(ran.json("sweep.json")["points"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn only_the_same_sweep_on_the_same_files_resumes_and_not_while_it_runs() {
    let server =
        Server::start(|seen| if seen.nth == 2 { vec![Step::Wait(60_000)] } else { good() });
    let flags = |route| {
        format!(
            "sweep --base-url {} --model m --num-prompts 1 --output-len 2,3 --dataset-name hf \
             --dataset-path set --header x-route={route}",
            server.url
        )
    };
    let client = Client::new(&flags("blue"));
    let (folder, rows) =
        (client.folder.path().to_owned(), client.folder.path().join("set/train.jsonl"));
    std::fs::create_dir(folder.join("set")).unwrap();
    std::fs::write(&rows, r#"{"prompt":"one"}"#).unwrap();
    let running = client.start();
    await_prompts(&server, 2);
    let twin = Client::new(&flags("blue")).with(|command| command.current_dir(&folder)).finish();
    running.signal(Signal::SIGINT);
    let cut = running.finish();
    twin.assert_status(1).assert_says("the same sweep is running");
    cut.then(&flags("green")).assert_status(0);
    std::fs::write(&rows, r#"{"prompt":"another"}"#).unwrap();
    cut.then(&flags("blue")).assert_status(0);
    assert_eq!(prompts(&server).len(), 2 + 2 + 2);
}

#[test]
fn a_short_file_is_not_taken_for_the_servers_capacity() {
    let server = Server::start(|_| good());
    let flags = "--search concurrency --goodput ttft:60000 --dataset-name custom --dataset-path rows --no-oversample";
    let client = Client::study("capacity", &server.url, flags);
    std::fs::write(client.folder.path().join("rows"), "{\"prompt\":\"a\"}\n".repeat(20)).unwrap();
    std::fs::write(client.folder.path().join("result.csv"), "mine").unwrap();
    let ran = client.finish();
    ran.assert_says("at least 6 concurrent")
        .assert_says("too few rows")
        .assert_says("Moved the earlier result.csv");
    assert!(ran.result["capacity_high"].is_null());
}

#[test]
fn one_interrupt_ends_a_study_whose_stderr_is_blocked() {
    let server = Server::start(|_| good());
    let (_unread, mut full) = std::os::unix::net::UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while std::io::Write::write(&mut full, &[0; 1024]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let client = Client::study("sweep", &server.url, "--num-prompts 1");
    let points = client.folder.path().join("result-points");
    let running = client.with(|command| command.stderr(std::os::fd::OwnedFd::from(full))).start();
    wait_for("the folder of points", || points.exists());
    running.signal(Signal::SIGINT);
    running.finish().assert_status(130);
}

#[test]
fn a_bad_study_is_refused_before_anything_is_sent() {
    let server = Server::start(|_| good());
    for (command, flags, remedy) in [
        ("sweep", "--max-concurrency 1,x", "whole number"),
        ("sweep", "--max-concurrency 1,2 --num-prompts 1,2,3 --paired", "one length"),
        ("sweep", "--dataset-name custom --dataset-path result.csv", "overwrite"),
        ("sweep", "--num-prompts 1,2 --records r.html --html r.point-2.html", "overwrite"),
        ("capacity", "--goodput ttft:9 --hdr-log h.md --markdown h.trial-7.md", "overwrite"),
        ("sweep", "--random-input-len 10,20", "--random-input-len has no effect"),
        ("sweep", "--sonnet-prefix-len 10,20", "--sonnet-prefix-len has no effect"),
        ("sweep", r#"--input-len 10,20 --class {"name":"a","input-len":5}"#, "has no effect"),
        ("sweep", r#"--output-len 2,3 --extra-body {"max_tokens":5}"#, "has no effect"),
        ("sweep", "--num-prompts 50,60 --request-rate 1 --duration 2", "has no effect"),
        ("capacity", "", "--goodput"),
        ("rounds", "--dataset-name azure_trace --dataset-path t.csv", "--no-self-timed"),
        ("rounds", "--num-prompts 5", "--concurrent"),
    ] {
        Client::study(command, &server.url, flags).finish().assert_status(2).assert_says(remedy);
    }
    assert!(server.seen().is_empty());
}

#[test]
fn capacity_brackets_the_mocks_slots() {
    // A fourth request would wait 900 ms for a slot.
    let mock = Mock::start("--slots 3 --ttft-ms 0 --itl-ms 300");
    let ran = Client::study(
        "capacity",
        &mock.url,
        "--search concurrency --goodput ttft:450 --num-prompts 6 --max-concurrency 4",
    )
    .finish();
    assert_eq!(
        [ran.assert_status(0).number("capacity_low"), ran.number("capacity_high")],
        [3.0, 4.0]
    );
    assert!(column(&ran, "trials", "stopped_early").as_array().unwrap().contains(&json!(true)));
}

#[test]
fn rounds_score_what_was_received_and_a_stored_score_stands() {
    let server = Server::start(|seen| if seen.nth % 4 == 1 { whole(500, "no") } else { good() });
    let flags = "--rounds 2 --concurrent 4 --score-file score";
    let ran = Client::study("rounds", &server.url, flags).finish();
    assert_eq!((column(&ran, "rounds", "failed"), server.seen().len()), (json!([1, 1]), 1 + 8));
    let scores = [0, 1].map(|nth| 6.0 / ran.number(&format!("rounds/{nth}/duration")));
    assert_eq!(ran.text("score").parse(), Ok(scores[0].max(scores[1])));
    assert_eq!(ran.number("mean_output_throughput"), (scores[0] + scores[1]) / 2.0);
    let again = ran.then(&format!("rounds --base-url {} {flags}", server.url));
    assert_eq!(
        (again.assert_status(0).stdout.trim(), server.seen().len()),
        (&*ran.text("score"), 9)
    );

    let failed = Client::study("rounds", &Mock::instant("--fault status-500").url, flags).finish();
    assert!(!failed.assert_status(1).path("score").exists());
}

#[test]
fn the_mock_charges_for_uncached_input_and_its_metrics_stand_beside_ours() {
    let mock = Mock::start("--ttft-ms 0 --itl-ms 0 --prefill-ms-per-token 2 --prefix-cache");
    let flags =
        "--num-prompts 4 --max-concurrency 1 --random-prefix-len 64 --server-metrics --save-result";
    let ran = Client::study("run", &mock.url, flags).finish();
    assert_eq!(
        [ran.number("total_cached_tokens"), ran.number("server_metrics/output_tokens")],
        [192.0, 16.0]
    );
    assert_eq!(ran.number("server_metrics/mean_ttft_ms"), (144.0 + 3.0 * 16.0) / 4.0);
    assert!(ran.assert_says("Mean TTFT, server / client").number("mean_ttft_ms") >= 48.0);
}
