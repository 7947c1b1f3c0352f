//! Runs that are shared among several processes, called ranks, and the merging of their records.

use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::reports::exporter;
use crate::support::script::{Seen, Server, Step, good, whole};
use crate::support::{BINARY, Client, Mock, Ran, run, tokenizer};

fn rank_flags(url: &str, folder: &Path, flags: &str) -> String {
    format!(
        "run --base-url {url} --model m --input-len 8 --output-len 2 --result-dir {} {flags}",
        folder.display()
    )
}

/// Runs three ranks as Slurm would launch them, and returns them in the order 2, 1, 0.
fn three_ranks(flags: impl Fn(usize) -> String) -> [Ran; 3] {
    let start = |rank: usize| {
        let launched = [("SLURM_PROCID", rank.to_string()), ("SLURM_NTASKS", "3".to_owned())];
        Client::new(&format!("{} --distributed --rendezvous-timeout 60", flags(rank)))
            .with(|command| command.envs(launched))
            .start()
    };
    [2, 1, 0].map(start).map(|running| running.finish())
}

/// Merges the record files in `folder` with `tokenwire report`.
fn merged(folder: &Path) -> Ran {
    Client::new(&format!(
        "report {} --save-result --save-detailed --result-filename result.json",
        folder.display()
    ))
    .finish()
}

/// The id and the body of each request that `server` received, sorted.
fn requests(server: &Server) -> Vec<(String, String)> {
    let mut all: Vec<_> = server
        .seen()
        .into_iter()
        .map(|seen| (seen.headers["x-request-id"].clone(), seen.body.to_string()))
        .collect();
    all.sort();
    all
}

/// The index and the due time of each first turn, sorted.
fn due_times(records: impl Iterator<Item = Value>) -> Vec<(Option<u64>, Option<u64>)> {
    let mut all: Vec<_> = records
        .filter(|record| record["turn"] == 1)
        .map(|record| (record["index"].as_u64(), record["due_ns"].as_u64()))
        .collect();
    all.sort();
    all
}

#[test]
fn together_the_ranks_send_what_one_process_would() {
    let folder = tempfile::tempdir().unwrap();
    let soon = || (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 2).to_string();
    // The cases share a folder, so each must cope with the rendezvous files and the records that
    // the previous case left there.
    for (flags, count, is_timed) in [
        ("--request-rate 100 --random-range-ratio 0.5 --num-warmups 4", 20, false),
        ("--request-rate 100 --max-concurrency 4 --backend openai-chat --multi-turn", 60, false),
        ("--lora-modules a b", 20, true),
    ] {
        let (flags, [shared, alone]) =
            (format!("--num-prompts 20 {flags}"), [(); 2].map(|()| Server::start(|_| good())));
        let start = if is_timed { format!("--start-at {}", soon()) } else { String::new() };
        let ranks =
            three_ranks(|_| rank_flags(&shared.url, folder.path(), &format!("{flags} {start}")));
        ranks.iter().for_each(|rank| assert!(!rank.assert_status(0).stderr.contains("No result")));
        let report = merged(folder.path());
        assert_eq!(
            report.assert_status(0).assert_counts(count, 0).assert_says("Start skew").result["tokenwire"]
                ["partial"],
            false
        );

        let seed = report.number("tokenwire/text_seed") as u32;
        let same = format!(
            "{flags} --text-seed {seed} --request-id-prefix bench-{seed:08x}- --records records.jsonl"
        );
        let single = Client::new(&rank_flags(&alone.url, folder.path(), &same)).finish();
        assert_eq!(requests(&shared), requests(&alone));
        let texts = [0, 1, 2].map(|rank| {
            std::fs::read_to_string(folder.path().join(format!("records.rank-{rank}.jsonl")))
                .unwrap()
        });
        let records = || {
            texts
                .iter()
                .flat_map(|text| text.lines())
                .map(|line| serde_json::from_str::<Value>(line).unwrap())
        };
        assert_eq!(due_times(records()), due_times(single.records().into_iter()));
        let mut ttfts: Vec<_> =
            records().map(|record| record["ttft_ns"].as_f64().unwrap()).collect();
        ttfts.sort_by(f64::total_cmp);
        let median = ttfts[ttfts.len() / 2].midpoint(ttfts[ttfts.len() / 2 - 1]);
        assert!((report.number("median_ttft_ms") * 1e6 - median).abs() <= 1.0);
    }
}

#[test]
fn concurrency_is_a_total_and_a_bad_set_of_shards_is_named() {
    let (mock, [folder, other]) = (Mock::start(""), [(); 2].map(|()| tempfile::tempdir().unwrap()));
    for folder in [&other, &folder] {
        three_ranks(|_| {
            rank_flags(&mock.url, folder.path(), "--num-prompts 40 --max-concurrency 4 --seed 1")
        });
    }
    let whole = merged(folder.path());
    assert!(whole.number("max_concurrent_requests") <= 4.0);
    assert_eq!(
        [0, 1, 2].map(|rank| whole.number(&format!("tokenwire/ranks/{rank}/completed"))),
        [20.0, 10.0, 10.0]
    );

    let file = |name: &str| folder.path().join(name);
    let shards =
        [0, 1, 2].map(|rank| std::fs::read(file(&format!("records.rank-{rank}.jsonl"))).unwrap());
    std::fs::write(file("stray.gz"), b"\x1f\x8bjunk").unwrap();
    merged(folder.path()).assert_status(0);
    std::fs::write(file("all.jsonl"), shards.concat()).unwrap();
    merged(folder.path()).assert_status(1).assert_counts(40, 0).assert_says("all.jsonl, line 21");
    std::fs::write(file("records.rank-2.jsonl"), &shards[2][..shards[2].len() - 9]).unwrap();
    merged(folder.path()).assert_counts(39, 0).assert_says("rank 2 ended early");
    std::fs::copy(file("records.rank-1.jsonl"), file("a-second-copy-of-it.jsonl")).unwrap();
    std::fs::copy(other.path().join("records.rank-2.jsonl"), file("records.rank-2.jsonl")).unwrap();
    let flawed = merged(folder.path());
    flawed
        .assert_status(1)
        .assert_counts(30, 0)
        .assert_says("rank 1 is duplicated")
        .assert_says("rank-2.jsonl is foreign")
        .assert_says("rank 2 of 3 is missing");
    assert_eq!(flawed.result["tokenwire"]["partial"], true);
}

#[test]
fn merged_ranks_count_a_server_and_a_gpu_once() {
    let (mock, exporter, folder) = (Mock::start(""), exporter(), tempfile::tempdir().unwrap());
    let flags = "--duration 3 --max-concurrency 3 --num-warmups 3 --server-metrics --gpu-metrics";
    let [rank, ..] =
        three_ranks(|_| rank_flags(&mock.url, folder.path(), &format!("{flags} {}", exporter.url)));
    assert!(!rank.assert_status(0).stdout.contains("Joules"));
    let whole = merged(folder.path());
    assert_eq!(whole.number("server_metrics/output_tokens"), whole.number("total_output_tokens"));
    assert!((200.0..400.0).contains(&whole.number("gpu_watts")));
    assert!(whole.number("joules_per_output_token") > 0.0);
    assert!(!whole.result["tokenwire"]["notes"].to_string().contains("One rank has only"));
    assert!(whole.number("tokenwire/ranks/1/audit/loop_load") > 0.0);
}

#[test]
fn a_slow_metrics_page_does_not_delay_an_agreed_start() {
    let server = Server::with_metrics(|seen| match &*seen.line {
        "GET /metrics" => [vec![Step::Wait(8000)], whole(200, "")].concat(),
        _ => good(),
    });
    let soon = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 2;
    let flags = format!("--num-prompts 1 --server-metrics --start-at {soon}");
    let ran = run(&server.url, &flags);
    assert!(ran.assert_says("metrics were not read").number("queue_times/0") < 4.0);
}

#[test]
fn each_server_is_flushed_once_after_every_rank_has_warmed_up() {
    let script = |seen: &Seen| match seen.headers.get("x-request-id") {
        None => whole(200, ""),
        Some(id) if id.ends_with("warmup-1") => [vec![Step::Wait(500)], good()].concat(),
        Some(_) => good(),
    };
    let ([shared, own], folder) = ([script; 2].map(Server::start), tempfile::tempdir().unwrap());
    let flags =
        "--num-prompts 3 --num-warmups 6 --max-concurrency 3 --flush-cache --output-file all.jsonl";
    let [last, ..] = three_ranks(|rank| {
        rank_flags(if rank == 2 { &own.url } else { &shared.url }, folder.path(), flags)
    });
    assert_eq!(last.assert_status(0).json("all.rank-2.jsonl")["completed"], 1);
    for (server, warmups) in [(shared, 4), (own, 2)] {
        let flushes = server.seen().into_iter().filter(|seen| seen.line == "POST /flush_cache");
        assert_eq!(flushes.map(|seen| seen.nth).collect::<Vec<_>>(), [warmups]);
    }
}

#[test]
fn a_late_start_makes_the_run_client_limited() {
    let past = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 2;
    let ran = run(
        &Mock::start("").url,
        &format!("--num-prompts 4 --max-concurrency 1 --start-at {past} --fail-if-client-limited"),
    );
    ran.assert_status(3).assert_says("after the start");
}

#[test]
fn no_rank_starts_unless_all_can() {
    let (server, folder) = (Server::start(|_| good()), tempfile::tempdir().unwrap());
    let usual = rank_flags(&server.url, folder.path(), "");
    for (odd, said) in [
        ("--num-prompts 9", "rank 2 has other flags"),
        ("--port 1 --records /dev/null/x", "rank 2 gave up"),
    ] {
        let [.., leader] =
            three_ranks(|rank| format!("{usual} {}", if rank == 2 { odd } else { "" }));
        leader.assert_status(1).assert_says(said);
    }
    for (flags, status, said) in [
        ("--shard 0/2 --rendezvous-timeout 0.2", 1, "ranks [1] were not ready"),
        ("--distributed", 2, "--shard"),
        ("--shard 0/3 --max-concurrency 2", 2, "--max-concurrency"),
        ("--start-at 2020-01-01T00:00:00Z", 2, "ago"),
    ] {
        Client::new(&format!("{usual} {flags}")).finish().assert_status(status).assert_says(said);
    }
    assert!(server.seen().is_empty());
}

#[test]
fn ranks_with_different_tokenizers_neither_start_nor_merge() {
    let (usual, server) = (tokenizer::json(), Server::start(|_| good()));
    let other = usual.replace("▁ka", "▁ki");
    // Each rank looks for the model's tokenizer in its own folder. `second` is what rank 1 finds.
    let two_ranks = |second: Option<&str>, flags: &str| {
        let folder = tempfile::tempdir().unwrap();
        let running = [(0, Some(usual.as_str())), (1, second)].map(|(rank, json)| {
            let flags = format!("--num-prompts 2 --shard {rank}/2 {flags}");
            let client = Client::new(&rank_flags(&server.url, folder.path(), &flags));
            let model = client.folder.path().join("m");
            std::fs::create_dir(&model).unwrap();
            json.inspect(|json| std::fs::write(model.join("tokenizer.json"), json).unwrap());
            client.start()
        });
        (running.map(|running| running.finish()), folder)
    };
    for (second, said) in
        [(Some(other.as_str()), "another tokenizer"), (None, "rank 1 has no tokenizer")]
    {
        for rank in two_ranks(second, "").0 {
            rank.assert_status(1).assert_says(said);
        }
    }
    assert!(server.seen().is_empty());
    for (second, status) in [(Some(usual.as_str()), 0), (Some(other.as_str()), 1), (None, 1)] {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let (_, folder) = two_ranks(second, &format!("--start-at {now}"));
        assert_eq!(
            merged(folder.path()).assert_status(status).stderr.contains("foreign"),
            status == 1
        );
    }
}

#[test]
#[ignore = "needs mpiexec"]
fn three_ranks_under_mpiexec() {
    let (mock, folder) = (Mock::start(""), tempfile::tempdir().unwrap());
    let flags =
        rank_flags(&mock.url, folder.path(), "--distributed --num-prompts 90 --request-rate 100");
    let mut mpiexec = Command::new("mpiexec");
    mpiexec.args(["-n", "3", BINARY]);
    // MPI needs the user's environment, if only to find its own programs.
    Client::of(mpiexec, &flags)
        .with(|command| command.envs(std::env::vars_os()))
        .finish()
        .assert_status(0);
    assert_eq!(
        merged(folder.path())
            .assert_status(0)
            .assert_counts(90, 0)
            .number("tokenwire/ranks/2/completed"),
        30.0
    );
}
