//! Command lines and files that were written for related tools.

use std::collections::HashMap;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::script::{Seen, Server, good};
use crate::support::{Client, Mock, Ran, tokenizer, within_deadline};

const SAVING: &str = "--save-result --result-filename result.json";
const TEMPLATE: &str = "{{ bos_token }}sa {{ messages[0].content }} se so";

/// The tokenizer, with a chat template, and `rows` as the file `rows`.
fn folder(rows: &[Value]) -> TempDir {
    let (folder, config) =
        (tokenizer::folder(), json!({"chat_template": TEMPLATE, "bos_token": "bo "}));
    std::fs::write(folder.path().join("tokenizer_config.json"), config.to_string()).unwrap();
    std::fs::write(folder.path().join("rows"), json!(rows).to_string()).unwrap();
    folder
}

/// `@` in `flags` stands for a [`folder`] with `rows`.
fn sent(flags: &str, rows: &[Value]) -> (Vec<Seen>, Ran) {
    let (server, folder) = (Server::start(|_| good()), folder(rows));
    let flags = flags.replace('@', &folder.path().display().to_string());
    let common = format!("--base-url {} --model m --max-concurrency 1 {SAVING}", server.url);
    let ran = Client::new(&format!("run {common} {flags}")).finish();
    (server.seen(), ran)
}

fn dry(flags: &str) -> Ran {
    Client::new(&format!("run --dry-run --num-prompts 2 {flags}")).finish()
}

fn prompt(seen: &Seen) -> &str {
    seen.body["prompt"].as_str().unwrap()
}

fn span(numbers: impl Iterator<Item = usize> + Clone) -> (usize, usize) {
    (numbers.clone().min().unwrap(), numbers.max().unwrap())
}

fn limit(seen: &Seen) -> usize {
    seen.body["max_tokens"].as_u64().unwrap() as usize
}

fn words(count: usize) -> String {
    vec!["ba"; count].join(" ")
}

fn row(turns: &[(&str, &str)]) -> Value {
    let turns = turns.iter().map(|(from, value)| json!({"from": from, "value": value}));
    json!({"conversations": turns.collect::<Value>()})
}

#[test]
fn a_ratio_has_its_flavors_meaning_and_the_run_states_the_range() {
    // InferenceX does not count the start token that the server adds.
    for (flags, inputs, outputs) in [
        ("--random-range-ratio 0.25", (15, 25), (7, 13)),
        ("--flavor sglang --random-range-ratio 0.8", (16, 20), (8, 10)),
        ("--flavor sglang --random-range-ratio 1", (20, 20), (10, 10)),
        ("--flavor sglang", (2, 20), (1, 10)),
        ("--flavor inferencex --random-range-ratio 0.8", (17, 21), (8, 10)),
        ("--flavor inferencex", (21, 21), (10, 10)),
    ] {
        let common = "--backend vllm --dataset-name random --random-input 20 --random-output 10 \
            --num-prompt 150 --num-warmups 0 --tokenizer @";
        let (seen, ran) = sent(&format!("{common} {flags}"), &[]);
        let counts: Vec<_> = seen.iter().map(|seen| tokenizer::count(prompt(seen))).collect();
        assert_eq!(
            (span(counts.into_iter()), span(seen.iter().map(limit))),
            (inputs, outputs),
            "{flags}"
        );
        let [input, output] = [inputs, outputs].map(|(low, high)| {
            if low == high { low.to_string() } else { format!("{low} to {high}") }
        });
        let stated = format!("{input} of input, {output} of output");
        assert!(
            ran.assert_says(&stated).result["tokenwire"]["notes"].to_string().contains(&stated)
        );
    }
    dry("--random-range-ratio 1").assert_status(2).assert_says("--flavor");
    dry("--flavor sglang --dataset-name random --random-range-ratio 1.1").assert_status(2);
}

#[test]
fn each_flavor_has_its_tools_defaults() {
    for (flags, expected) in [
        ("", &[":8000", "POST /v1/completions", "1024 of input, 128 of output"][..]),
        (
            "--flavor sglang --dataset-name random-ids --backend sglang",
            &[
                ":30000",
                "POST /generate",
                "1 to 1024 of input, 1 to 1024 of",
                r#""ignore_eos":true"#,
            ],
        ),
        (
            "--flavor sglang --dataset-name random --backend vllm",
            &[":8000", r#""temperature":0.0"#],
        ),
        (
            "--flavor sglang --dataset-name random",
            &[":30000", "POST /v1/completions", "--backend sglang"],
        ),
        ("--flavor sglang --dataset-name random --backend lmdeploy", &[":23333"]),
        ("--flavor sglang --dataset-name random --port 9 --temperature 0.5", &[":9", ":0.5"]),
        ("--flavor sglang --dataset-name random --dataset-path f", &["no effect: --dataset-path"]),
        (
            "--flavor inferencex --backend sglang",
            &[":8000", "POST /v1/completions", "1024 of input, 128 of", r#""temperature":0.0"#],
        ),
    ] {
        let ran = dry(flags);
        expected.iter().for_each(|words| _ = ran.assert_status(0).assert_says(words));
    }
    assert!(!dry("--flavor inferencex").assert_status(0).stdout.contains("ignore_eos"));
    dry("--flavor inferencex --ignore-eos").assert_says(r#""ignore_eos":true"#);
    dry("--flavor sglang").assert_status(1).assert_says("ShareGPT").assert_says("--dataset-path");
}

#[test]
fn sglangs_command_warms_up_once_and_its_saved_command_repeats_it() {
    let server = Server::start(|_| good());
    let flags = r#"--flavor sglang --backend vllm --dataset-name random --random-input-len 30 --num-prompts 4
        --max-concurrency 1 --tag night --output-details --extra-request-body {"temperature":1,"api_key":"k9"}"#;
    let ran =
        Client::new(&format!("run --base-url {} --model m {SAVING} {flags}", server.url)).finish();
    assert_eq!((server.seen().len(), ran.assert_counts(4, 0).number("tokenwire/seed")), (5, 42.0));
    assert_eq!(ran.number("p95_e2e_latency_ms"), ran.number("p95_e2el_ms"));
    assert_eq!((&ran.result["tag"], ran.list("input_lens").len()), (&json!("night"), 4));
    assert_eq!(server.seen()[4].body["temperature"], 1);
    let limits = [0, 1].map(|nth| server.seen()[nth].body["max_tokens"].as_u64().unwrap());
    assert!(limits[0] == 32 && limits[1] > 32, "{limits:?}");
    let command = ran.result["tokenwire"]["command"].as_str().unwrap();
    assert!(!command.contains("k9"), "{command}");
    let again = shlex::split(command).unwrap();
    Client::new("").with(|program| program.args(&again[1..])).finish().assert_counts(4, 0);
    let asked: Vec<_> =
        server.seen().iter().map(|seen| (prompt(seen).to_owned(), limit(seen))).collect();
    assert_eq!(asked[..5], asked[5..]);
}

#[test]
fn studies_and_the_library_take_a_flavor() {
    let flags = "--flavor inferencex --backend sglang --random-range-ratio 0.75";
    let server = Server::start(|_| good());
    for (study, own) in [
        ("sweep", "--max-concurrency 1,2 --num-prompts 20"),
        ("rounds", "--rounds 2 --concurrent 20"),
    ] {
        let ran = Client::study(study, &server.url, &format!("{flags} {own}")).finish();
        ran.assert_status(0).assert_says("6 to 8 of input, 3 to 4 of output");
    }
    let lines = format!("{flags} --num-prompts 2,3 --output-file all --output-details");
    let all = Client::study("sweep", &server.url, &lines).finish().text("all");
    assert_eq!(all.lines().filter(|line| line.contains("input_lens")).count(), 2);
    let clash = format!("{flags} --output-file result.csv");
    Client::study("sweep", &server.url, &clash).finish().assert_status(2);
    let mut sent = server.seen();
    sent.retain(|seen| seen.line != "GET /v1/models");
    assert!(sent.iter().all(|seen| seen.line == "POST /v1/completions"));
    assert_eq!(span(sent.iter().map(limit)), (3, 4));

    let mock = Mock::instant("");
    let spec = tokenwire::RunSpec::new(&mock.url)
        .set("flavor", ["sglang"])
        .set("model", ["mock"])
        .set("dataset-name", ["random"])
        .set("random-input-len", [8])
        .set("random-output-len", [4])
        .set("random-range-ratio", [1])
        .set("num-prompts", [3]);
    let results = within_deadline("the run", move || spec.run()).unwrap();
    assert_eq!(results.figure("total_output_tokens"), Some(12.0));
    assert!(results.to_json().contains(r#""backend":"sglang-oai""#));
}

#[test]
fn a_relatives_flag_without_a_flavor_gets_a_note() {
    for (flags, named, remedy) in [
        ("--warmup_req=2 --disable-stream", "--warmup-requests, --disable-stream", "sglang"),
        ("--backend sglang-oai", "--backend sglang-oai", "sglang"),
        ("--flush-cache --output-file f", "--flush-cache, --output-file", "sglang"),
        ("--backend openai-chat --use-chat-template", "--use-chat-template", "inferencex"),
        ("--endpoint-type openai", "--endpoint-type", "inferencex"),
    ] {
        let ran = dry(flags);
        ran.assert_status(0).assert_says(&format!("has {named} from"));
        ran.assert_says(&format!("--flavor {remedy}"));
        let flavored = dry(&format!("{flags} --flavor {remedy} --dataset-name random"));
        assert!(!flavored.assert_status(0).stderr.contains("--flavor"), "{}", flavored.stderr);
    }
    assert!(!dry("--num-warmups 2 --no-ignore-eos").stderr.contains("--flavor"));
}

#[test]
fn what_a_relative_has_alone_is_refused_by_name() {
    for (flags, instead) in [
        ("--dataset-name mooncake", "timed_trace"),
        ("--backend trt", "tensorrt-llm"),
        ("--lora-name", "--lora-modules"),
        ("--profile-num-steps", "--profile alone"),
        ("--tokenize-prompt", "as text"),
        ("--dsv4", "openai-chat"),
    ] {
        let ran = dry(&format!("--flavor sglang {flags}"));
        let name = flags.rsplit(' ').next().unwrap();
        ran.assert_status(2).assert_says(&format!("{name} is not supported")).assert_says(instead);
    }
}

#[test]
fn a_template_is_part_of_a_random_prompts_length() {
    let flags = "--use-chat-template --input-len 20 --num-prompts 3 --tokenizer @";
    for (more, count) in [("", 20), ("--flavor inferencex", 21), ("--random-prefix-len 5", 25)] {
        let (seen, ran) = sent(&format!("{flags} {more}"), &[]);
        assert_eq!(ran.assert_counts(3, 0).number("total_input_tokens"), 3.0 * count as f64);
        for text in seen.iter().map(prompt) {
            assert!(text.starts_with("bo sa ") && text.ends_with(" se so"), "{text}");
            assert_eq!(tokenizer::count(text), count);
        }
    }
    let (seen, ran) = sent(&format!("{flags} --backend openai-chat"), &[]);
    ran.assert_says("the server applies the template");
    assert!(!seen[0].body.to_string().contains("bo sa "));
    sent(&format!("{flags} --input-len 4"), &[]).1.assert_status(1).assert_says("at least 5");
    dry("--use-chat-template")
        .assert_status(1)
        .assert_says("needs a tokenizer with a chat template");
}

#[test]
fn sglang_filters_and_wraps_conversations_by_its_own_rules() {
    let exchange = |asked, replied| row(&[("human", &words(asked)), ("gpt", &words(replied))]);
    let rows = [exchange(1, 1), exchange(1500, 9), exchange(9, 0)];
    let common = "--flavor sglang --backend vllm --num-warmups 0 --dataset-path @/rows --tokenizer @ \
        --disable-shuffle --num-prompts 9";
    for (flags, expected) in [
        ("", vec![words(1), words(1500)]),
        ("--dataset-name custom --sharegpt-context-len 1510", vec![words(1)]),
        ("--apply-chat-template --sharegpt-context-len 99", vec!["sa ba se so".to_owned()]),
    ] {
        let (seen, _) = sent(&format!("{common} {flags}"), &rows);
        assert_eq!(seen.iter().map(prompt).collect::<Vec<_>>(), expected, "{flags}");
        assert_eq!((limit(&seen[0]), &seen[0].body["ignore_eos"]), (2, &json!(true)));
    }
}

#[test]
fn sharegpts_prompt_is_the_humans_first_turn_whatever_opens_the_row() {
    let [other, asked, replied] = [9, 5, 6].map(words);
    let (human, reply) = (("human", &*asked), ("gpt", &*replied));
    let rows = [
        row(&[("system", &other), human, reply]),
        row(&[("gpt", &other), human, reply, ("human", &other)]),
        row(&[("system", &other), ("gpt", &other), human, ("human", &other), reply]),
        row(&[("Ann", &asked), ("Bob", &replied)]),
        row(&[("system", &other), ("gpt", &other)]),
        row(&[("gpt", &other), human]),
    ];
    let flags = "--dataset-name sharegpt --dataset-path @/rows --tokenizer @ --num-prompts 0";
    let (seen, ran) = sent(flags, &rows);
    ran.assert_counts(4, 0).assert_says("6 of input, 7 of output");
    assert!(seen.iter().all(|seen| (prompt(seen), limit(seen)) == (&*asked, 7)));
}

#[test]
fn trace_rows_may_hold_their_text_and_lack_hashes_or_a_limit() {
    let rows = [
        json!({"timestamp": 0, "text_input": "Say \"hi\".", "output_length": 5}),
        json!({"timestamp": 10, "input_length": 32, "output_length": 6}),
        json!({"timestamp": 20, "input_length": 32, "hash_ids": [1, 2]}),
        json!({"timestamp": 30.5, "input_length": 32, "output_length": 7, "hash_ids": [1, 3]}),
    ];
    let flags = "--dataset-name timed_trace --dataset-path @/rows";
    let (seen, ran) = sent(flags, &rows);
    assert_eq!(seen.iter().map(limit).collect::<Vec<_>>(), [5, 6, 128, 7]);
    let texts: Vec<Vec<_>> = seen.iter().map(|seen| prompt(seen).split(' ').collect()).collect();
    assert_eq!((prompt(&seen[0]), texts[1].len()), ("Say \"hi\".", 32));
    assert!(texts[2][..16] == texts[3][..16] && texts[1][..16] != texts[2][..16]);
    ran.assert_says("milliseconds")
        .assert_says("no \"output_length\"")
        .assert_says("no \"hash_ids\"");
    let (fresh, _) = sent(&format!("{flags} --fresh-text --text-seed 255"), &rows[..1]);
    assert_eq!(prompt(&fresh[0]), "ff\nSay \"hi\".");
    sent(flags, &rows[1..2]).1.assert_says("milliseconds");
    let of_vllm = json!({"timestamp": 0, "input_length": 8, "output_length": 5, "hash_ids": []});
    assert!(!sent(flags, &[of_vllm]).1.assert_counts(1, 0).stderr.contains("milliseconds"));
    let (_, ran) = sent(flags, &[json!({"timestamp": 0, "output_length": 5})]);
    ran.assert_status(1).assert_says("\"input_length\" or \"text_input\"");
}

const GROUPS: &str = "--dataset-name generated-shared-prefix --gsp-system-prompt-len 12 \
    --gsp-question-len 6 --gsp-output-len 4 --gsp-num-groups 3";

/// Each request's group, numbered as they first appear.
fn groups(seen: &[Seen]) -> Vec<usize> {
    let mut known = HashMap::new();
    let group = |seen| {
        let (start, next): (Vec<_>, _) = (prompt(seen).split(' ').take(6).collect(), known.len());
        *known.entry(start).or_insert(next)
    };
    seen.iter().map(group).collect()
}

#[test]
fn a_shared_prefix_has_groups_times_prompts_requests() {
    let flags = format!("{GROUPS} --gsp-prompts-per-group 4 --tokenizer @");
    let (seen, ran) = sent(&format!("{flags} --gsp-ordered --num-prompts 5"), &[]);
    ran.assert_counts(12, 0).assert_says("--num-prompts has no effect").assert_says("19 of input");
    let in_order = [[0; 4], [1; 4], [2; 4]].concat();
    assert_eq!(groups(&seen), in_order);
    assert!(seen.iter().all(|seen| (tokenizer::count(prompt(seen)), limit(seen)) == (19, 4)));
    let texts: Vec<Vec<_>> = seen.iter().map(|seen| prompt(seen).split(' ').collect()).collect();
    assert!(texts[0][..12] == texts[1][..12] && texts[0][12..] != texts[1][12..]);

    let (seen, ran) = sent(&format!("{flags} --gsp-range-ratio 0.5"), &[]);
    ran.assert_says("10 to 19 of input, 2 to 4 of output");
    let mut shuffled = groups(&seen);
    assert_ne!(shuffled, in_order);
    shuffled.sort_unstable();
    assert_eq!((shuffled, span(seen.iter().map(limit))), (in_order, (2, 4)));
    dry("--dataset-name generated-shared-prefix")
        .assert_says("1024")
        .assert_says("2176 of input, 256");
    let rounds = Client::study("rounds", "http://127.0.0.1:1", GROUPS).finish();
    rounds.assert_status(2).assert_says("prefix_repetition");
}

#[test]
fn shared_prefixes_may_be_uneven_or_open_conversations() {
    let zipf = "--gsp-prompts-per-group 100 --gsp-group-distribution zipf";
    let drawn = groups(&sent(&format!("{GROUPS} {zipf} --gsp-zipf-alpha 2"), &[]).0);
    let sizes = (0..3).map(|group| drawn.iter().filter(|drawn| **drawn == group).count());
    // Weights of 1, 1/4 and 1/9 expect 220, 55 and 24.
    let (least, most) = span(sizes);
    assert!((12..=40).contains(&least) && (195..=245).contains(&most), "{least} {most}");
    dry(&format!("{GROUPS} {zipf}")).assert_status(2).assert_says("--gsp-zipf-alpha");

    let turns = format!("{GROUPS} --gsp-prompts-per-group 1 --gsp-num-turns 2");
    let (seen, _) = sent(&format!("{turns} --backend openai-chat"), &[]);
    let messages = seen.iter().map(|seen| seen.body["messages"].as_array().unwrap().len());
    assert_eq!(messages.collect::<Vec<_>>(), [1, 3, 1, 3, 1, 3]);
    dry(&turns).assert_status(2).assert_says("openai-chat");
}
