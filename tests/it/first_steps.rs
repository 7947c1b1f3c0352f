//! What a newcomer sees: the help, the summary, the default load, progress and dry runs.

use crate::support::script::{Server, good};
use crate::support::{Client, Mock, run};

#[test]
fn the_short_help_fits_a_screen_and_the_long_one_has_the_rest() {
    for command in ["run", "bench serve", "sweep", "capacity", "rounds"] {
        let help = |flag| {
            Client::new(&format!("{command} {flag}"))
                .with(|it| it.env("COLUMNS", "80"))
                .finish()
                .stdout
        };
        let (short, long) = (help("-h"), help("--help"));
        assert!(short.lines().count() <= 45 && short.contains("--max-concurrency"), "{short}");
        assert!(!short.contains("--pin-cpus") && long.contains("--pin-cpus"));
    }
}

#[test]
fn the_summary_ends_with_the_verdict_and_leaves_the_audit_to_a_flag() {
    let ran = run(&Mock::instant("").url, "--num-prompts 3");
    let (_, after_table) = ran.stdout.split_once(&"=".repeat(50)).unwrap();
    let rows = after_table
        .lines()
        .filter(|line| !line.starts_with("Note") && !line.starts_with("Finding"));
    assert!(rows.count() <= 4 && after_table.contains("\nVerdict: "), "{after_table}");
    ran.then("report records.jsonl --verbose")
        .assert_says("Uncertain stamps:")
        .assert_says("Steady State");
}

#[test]
fn the_default_load_is_announced_unless_one_was_given() {
    let said = |flags| Client::new(&format!("run --dry-run {flags}")).finish().stderr;
    assert!(
        said("")
            .contains("All 1000 prompts of 1024 tokens will be sent at once. --max-concurrency")
    );
    for flags in ["--max-concurrency 2", "--request-rate 2", "--num-prompts 2"] {
        assert!(!said(flags).contains("at once"), "{flags}");
    }
}

#[test]
fn without_a_terminal_progress_is_a_plain_line() {
    let mock = Mock::start("--ttft-ms 9000");
    let start =
        |flags| Client::study("sweep", &mock.url, &format!("--num-prompts 3 {flags}")).start();
    let [told, silent] = ["", "--disable-tqdm"].map(start).map(|running| running.finish());
    told.assert_says(" s: 0 of 3 ended, 3 in flight, 0 failed; speeds").assert_says("\npoint-1 ");
    assert!(!silent.stderr.contains("in flight") && !told.stderr.contains('\u{1b}'));
}

#[test]
fn a_studys_dry_run_shows_its_points_and_neither_sends_nor_writes() {
    let server = Server::start(|_| good());
    for (command, flags, words) in [
        (
            "sweep",
            "--max-concurrency 1,4 --num-prompts 5,7 --repeat 3",
            "12 runs, with 72 requests in all",
        ),
        ("sweep", "--max-concurrency 1,4 --duration 9", "depends on the server's speed"),
        ("capacity", "--goodput ttft:100 --request-rate 40", "--num-prompts 80 --request-rate 80"),
        ("rounds", "--rounds 2", "2 runs, with 20 requests in all"),
    ] {
        let ran = Client::study(command, &server.url, &format!("{flags} --dry-run --html p.html"))
            .finish();
        ran.assert_status(0).assert_says(words).assert_says("POST /v1/completions");
        assert_eq!(std::fs::read_dir(&ran.folder).unwrap().count(), 0);
    }
    assert!(server.seen().is_empty());
}
