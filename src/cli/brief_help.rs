//! What `-h` shows of the commands that send requests: one screen. `--help` has the rest.

use clap::Arg;

use crate::studies::Command;

/// The flags that `-h` shows, each with a text that fits on one line.
const COMMON: [(&str, &str); 18] = [
    ("base-url", "The server [default: http://127.0.0.1:8000]"),
    ("backend", "openai (default), openai-chat, ollama and more"),
    ("model", "[default: the first that the server lists]"),
    ("tokenizer", "A hub name or a path [default: the model's]"),
    ("api-key", "[default: $OPENAI_API_KEY]"),
    ("num-prompts", "How many requests to send [default: 1000]"),
    ("duration", "Send for this long instead"),
    ("max-concurrency", "The most in flight [default: all at once]"),
    ("request-rate", "Requests per second, at random times"),
    ("dataset-name", "random (default), sharegpt, weka_trace and more"),
    ("dataset-path", "The dataset's file"),
    ("input-len", "Tokens in each prompt [default: 1024]"),
    ("output-len", "Tokens in each reply [default: 128]"),
    ("goodput", "Limits on ttft, tpot, itl and e2el: ttft:500"),
    ("save-result", "Write the result as JSON"),
    ("records", "Write a line per request, for `explain`"),
    ("html", "Write a page with charts"),
    ("dry-run", "Show what would be sent, and send nothing"),
];
const OF_STUDIES: [(&str, &str); 10] = [
    ("upstream-port", "The port that the gateway forwards to"),
    ("target-rate", "Size a fleet for this many requests/s"),
    ("verify", "Measure the recommended point"),
    ("max-regression", "Fail if B is worse by more"),
    ("json", "Write the findings as JSON"),
    ("repeat", "Run each point this often"),
    ("search", "Raise rate or concurrency"),
    ("attainment", "The share that must meet the limits"),
    ("rounds", "How many rounds to measure"),
    ("concurrent", "The requests of each round"),
];

/// The flags that have another meaning in `ab`.
const IN_AB: [(&str, &str); 4] = [
    ("duration", "The most time in all [default: 120]"),
    ("max-concurrency", "The most in flight [default: 8]"),
    ("records", "The folder for both sides' records"),
    ("model-b", "Also --header-b, --extra-body-b, and all with -a"),
];
/// The flags that have another meaning or default in `overhead`.
const IN_OVERHEAD: [(&str, &str); 6] = [
    ("base-url", "The gateway"),
    ("backend", "openai-chat (default), anthropic and more"),
    ("duration", "The time of each load [default: 4]"),
    ("max-concurrency", "[default: 1 to 256, until it falls behind]"),
    ("input-len", "Tokens in each prompt [default: 64]"),
    ("output-len", "Tokens in each reply [default: 32]"),
];
const NOT_IN_OVERHEAD: [&str; 7] = [
    "tokenizer",
    "num-prompts",
    "dataset-name",
    "dataset-path",
    "goodput",
    "save-result",
    "records",
];
const NOT_IN_PREDICT: [&str; 4] = ["save-result", "dry-run", "api-key", "dataset-path"];
const NOT_IN_AB: [&str; 7] =
    ["base-url", "num-prompts", "save-result", "goodput", "dataset-path", "api-key", "dry-run"];

/// Hides all but the common flags, and adds examples. `study` is `None` for `tokenwire run`.
pub fn shortened(full: clap::Command, study: Option<Command>) -> clap::Command {
    let examples: &[&str] = match study {
        None => &[
            "--num-prompts 200 --max-concurrency 16",
            "--request-rate 5 --duration 60 --html r.html",
            "--max-concurrency 16 --records r.jsonl",
        ],
        Some(Command::Sweep) => &["--max-concurrency 1,8,64 --duration 30"],
        Some(Command::Capacity) => &["--goodput ttft:500 tpot:50"],
        Some(Command::Rounds) => &["--concurrent 16"],
        Some(Command::Predict) => &["--input-len 512 --max-concurrency 1,8,64"],
        Some(Command::Overhead) => &["--upstream-port 8001 --model m"],
        Some(Command::Ab) => &["--max-concurrency 8 --max-regression tpot.median:2%"],
    };
    let command = study.map_or("run".to_owned(), |study| study.to_string());
    let server = if study == Some(Command::Ab) { "URL_A URL_B" } else { "--base-url URL" };
    let examples = examples.iter().map(|flags| format!("  tokenwire {command} {server} {flags}\n"));
    let ending = format!("Examples:\n{}\n--help lists every flag.", String::from_iter(examples));
    let briefly = |flag: Arg| {
        let takes_values = flag.get_action().takes_values();
        // clap writes a sweep's list as `<LIST>...`, which is so wide that it would move every help
        // text to a line of its own.
        let is_list = flag.get_value_names().is_some_and(|names| names == ["LIST"]);
        let flag = if is_list { flag.num_args(1) } else { flag };
        if flag.is_positional() {
            return flag;
        }
        let (own, hidden): (&[_], &[&str]) = match study {
            Some(Command::Ab) => (&IN_AB, &NOT_IN_AB),
            Some(Command::Predict) => (&[], &NOT_IN_PREDICT),
            Some(Command::Overhead) => (&IN_OVERHEAD, &NOT_IN_OVERHEAD),
            _ => (&[], &[]),
        };
        let shown = OF_STUDIES.iter().chain(own).chain(&COMMON);
        let mut shown = shown.enumerate().filter(|(_, (name, _))| !hidden.contains(name));
        match shown.find(|(_, (name, _))| flag.get_long() == Some(*name)) {
            Some((nth, (_, help))) => flag
                .help(help)
                .help_heading(None)
                .display_order(nth)
                .hide_possible_values(takes_values),
            None => flag.hide(true),
        }
    };
    full.mut_args(briefly).after_help(ending)
}
