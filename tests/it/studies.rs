//! Sweeps, the capacity search and rounds, from the flags to their files.

use std::collections::HashSet;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::script::{Server, Step, good, whole};
use crate::support::{Client, Mock, Ran};

fn column(ran: &Ran, list: &str, key: &str) -> Value {
    ran.list(list).iter().map(|row| row[key].clone()).collect()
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
        let openings: HashSet<_> = server
            .prompts()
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
        Server::start(|seen| if seen.nth == 3 { vec![Step::Wait(60_000)] } else { good() });
    let flags = format!(
        "sweep --base-url {} --model m --num-prompts 2,3 --max-concurrency 1 --records r.jsonl",
        server.url
    );
    let running = Client::new(&flags).start();
    while server.seen().len() < 4 {
        running.await_lines("r.point-2.jsonl", 1);
    }
    running.signal(Signal::SIGINT);
    let cut = running.finish();
    assert_eq!(cut.assert_status(130).json("sweep.json")["tokenwire"]["partial"], true);
    cut.then(&flags).assert_status(0).assert_says("measured earlier");
    assert_eq!(
        (server.seen().len(), &cut.json("sweep.json")["points"][1]["completed"]),
        (4 + 3, &json!(3))
    );
    cut.then(&flags).assert_status(0);
    assert_eq!(server.seen().len(), 4 + 3 + 5);
}

/// Lists the model `name(nth)`, and stalls the request with an output limit of 3 while it is `alpha`.
fn changing_server(name: impl Fn(usize) -> &'static str + Send + Sync + 'static) -> Server {
    Server::start(move |seen| match name(seen.nth) {
        id if seen.line.contains("/v1/models") => {
            whole(200, &json!({ "data": [{ "id": id }] }).to_string())
        }
        "alpha" if seen.body["max_tokens"] == 3 => vec![Step::Wait(60_000)],
        _ => good(),
    })
}

#[test]
fn a_sweep_never_joins_the_points_of_two_models() {
    let flags = |server: &Server| {
        format!("sweep --base-url {} --num-prompts 1 --output-len 2,3", server.url)
    };
    // The sweep asks for the model, and then each point does before its request.
    let server = changing_server(|nth| if nth < 5 { "alpha" } else { "beta" });
    let running = Client::new(&flags(&server)).start();
    while server.seen().len() < 5 {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    running.signal(Signal::SIGINT);
    let cut = running.finish();
    let again = cut.assert_status(130).then(&flags(&server));
    assert!(!again.assert_status(0).stderr.contains("measured earlier"));
    assert_eq!(server.seen().len(), 10);

    let server = changing_server(|nth| if nth < 3 { "alpha" } else { "beta" });
    let ran = Client::new(&flags(&server)).finish();
    ran.assert_status(1).assert_says("from the model alpha to beta");
    assert_eq!(ran.json("sweep.json")["points"].as_array().unwrap().len(), 1);
}

#[test]
fn only_the_same_sweep_on_the_same_files_resumes_and_not_while_it_runs() {
    let server =
        Server::start(|seen| if seen.nth == 1 { vec![Step::Wait(60_000)] } else { good() });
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
    while server.seen().len() < 2 {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let twin = Client::new(&flags("blue")).with(|command| command.current_dir(&folder)).finish();
    running.signal(Signal::SIGINT);
    let cut = running.finish();
    twin.assert_status(1).assert_says("the same sweep is running");
    cut.then(&flags("green")).assert_status(0);
    std::fs::write(&rows, r#"{"prompt":"another"}"#).unwrap();
    cut.then(&flags("blue")).assert_status(0);
    assert_eq!(server.seen().len(), 2 + 2 + 2);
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
    while !points.exists() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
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
