//! Config files, and the settings that are printed or saved.

use std::fs;

use serde_json::{Value, json};

use crate::support::script::{Server, good, whole};
use crate::support::{Client, Ran, run};

fn with_files(words: &str, files: &[(&str, &[u8])]) -> Ran {
    let client = Client::new(words);
    for (name, content) in files {
        let path = client.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    client.finish()
}

fn bodies(server: &Server) -> Vec<Value> {
    server.seen().iter().map(|seen| seen.body.clone()).collect()
}

/// The text of every file that a run left. An unreadable file fails the test, as it may hold a secret.
fn texts_of_files(ran: &Ran) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(ran.path("")).unwrap();
    entries.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
}

#[test]
fn flags_override_the_file_whose_paths_are_its_own() {
    let server = Server::start(|_| good());
    let text = format!(
        "base-url = '{}'\r\nmodel = 'm'\r\nnum_prompts = 9\r\nignore-eos = true\r\ndataset-name = 'custom'\r\n\
         dataset-path = 'rows.jsonl'\r\nsave-result = true\r\nresult-filename = 'r.json'\r\n[extra-body]\r\na = 1\r\nb = 1\r\n",
        server.url
    );
    let utf16: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let ran = with_files(
        "run --num-prompts 1 --config in/run.toml --no-ignore-eos --extra-body.b 2",
        &[
            ("in/run.toml", &utf16),
            ("in/rows.jsonl", br#"{"prompt":"own"}"#),
            ("rows.jsonl", br#"{"prompt":"no"}"#),
        ],
    );
    let [body] = &bodies(&server)[..] else { panic!("{ran:?}") };
    assert_eq!(
        json!([body["prompt"], body["a"], body["b"], body["ignore_eos"]]),
        json!(["own", 1, 2, null])
    );
    let spec = &ran.json("in/r.json")["tokenwire"]["spec"];
    assert_eq!(json!([spec["num-prompts"], spec["extra-body"]]), json!([1, { "a": 1, "b": 2 }]));
}

#[test]
fn a_printed_file_repeats_the_requests_of_a_run_and_of_a_study() {
    for (command, lengths, count) in [("run", "9", 2), ("sweep", "9,5", 4)] {
        let server = Server::start(|_| good());
        let flags = format!(
            "--base-url {} --model m --num-prompts 2 --max-concurrency 1 --input-len {lengths} --top-k -1 --extra-body.stop null",
            server.url
        );
        let printed = Client::new(&format!("{command} {flags} --print-config")).finish();
        assert!(server.seen().is_empty() && fs::read_dir(printed.path("")).unwrap().count() == 0);
        let file = [("c.toml", printed.assert_status(0).stdout.as_bytes())];
        let seed = printed.stdout.parse::<toml::Table>().unwrap()["text-seed"].clone();
        with_files(&format!("{command} --config c.toml"), &file).assert_status(0);
        Client::new(&format!("{command} {flags} --text-seed {seed}")).finish().assert_status(0);
        let mut bodies = bodies(&server);
        // A sweep also asks for the list of models.
        bodies.retain(|body| !body.is_null());
        assert_eq!((bodies.len(), &bodies[..count]), (2 * count, &bodies[count..]));
    }
}

#[test]
fn an_unknown_key_is_refused_with_the_nearest_and_no_output_replaces_the_file() {
    with_files("capacity --config c", &[("c", b"atainment = 0.9")])
        .assert_status(2)
        .assert_says("`atainment`. The nearest known one is `attainment`");
    Client::new("run --config absent.toml").finish().assert_status(2).assert_says("absent.toml");
    let ran = with_files("run --config c --port 1 --model m", &[("c", b"records = 'c'")]);
    assert_eq!(ran.assert_status(2).text("c"), "records = 'c'");
}

#[test]
fn secrets_among_the_settings_reach_the_server_and_no_output() {
    let server = Server::start(|seen| {
        whole(401, &json!({ "error": format!("bad {}", seen.body) }).to_string())
    });
    let url = format!("{}?api-version=1&key=SECRET-1", server.url.replace("//", "//me:SECRET-2@"));
    let flags = r#"--num-prompts 1 --api-key SECRET-3 --header x-team=SECRET-4 --metadata hfToken=SECRET-5 author=me
        --extra-body {"auth":{"v":["SECRET-6"]},"api_key":"SECRET7","seed":4} --chat-template-kwargs {"bearer":"SECRET-8"} --html page.html"#;
    let [printed, dry, sent] =
        ["--print-config", "--dry-run", ""].map(|mode| run(&url, &format!("{flags} {mode}")));
    assert_eq!(bodies(&server)[0]["api_key"], "SECRET7");
    for ran in [&printed, &dry, &sent] {
        let files = texts_of_files(ran);
        let everything =
            files.fold(format!("{}{}", ran.stdout, ran.stderr), |all, text| all + &text);
        assert!(!everything.contains("SECRET"), "{everything}");
    }
    let file: toml::Table = printed.assert_says("header").stdout.parse().unwrap();
    assert_eq!(
        json!([file["base-url"], file["metadata"], file["extra-body"], file.get("header")]),
        json!([[format!("{}?api-version=1", server.url)], ["author=me"], { "auth": {}, "seed": 4 }, null])
    );
}

#[test]
fn short_and_numeric_secrets_and_logins_inside_values_reach_no_output() {
    let server = Server::start(|seen| whole(401, &json!({ "error": seen.body }).to_string()));
    let flags = r#"--num-prompts 1 --metadata password=Zq tp=8 --label http://me:Zq@h --markdown page.md
        --extra-body {"a":[{"api_key":98765432101}],"api_base":"http://me:Zq@h/?token=Zq","thinking_token_budget":8}"#;
    let mistakes = [
        "--metadata api_key:Zq",
        r#"--chat-template-kwargs {"key":"Zq""#,
        "--verbose=http://me:Zq@h",
    ];
    for mode in ["--print-config", "--dry-run", ""].into_iter().chain(mistakes) {
        let ran = run(&format!("{}?key=Zq&Zq", server.url), &format!("{flags} {mode}"));
        let files = texts_of_files(&ran);
        let everything = format!("{}{}{}", ran.stdout, ran.stderr, String::from_iter(files));
        assert!(!everything.contains("Zq") && !everything.contains("98765432101"), "{everything}");
        if mode.is_empty() {
            assert_eq!(ran.result["tp"], "8");
            assert_eq!(ran.result["tokenwire"]["spec"]["extra-body"]["thinking_token_budget"], 8);
        }
    }
}

#[test]
fn report_masks_its_own_secrets_and_those_that_records_hold() {
    let server = Server::start(|seen| whole(401, &json!({ "error": seen.body }).to_string()));
    let flags = r#"--num-prompts 1 --metadata password=a --extra-body {"api_key":98765432101}"#;
    let records =
        run(&server.url, flags).text("records.jsonl").replace("[redacted]", "98765432101");
    let words = "report old.jsonl --metadata token=Zq --save-result --save-detailed --result-filename result.json --html page.html";
    let ran = Client::new(words).with_file("old.jsonl", &records).finish();
    assert_eq!([&ran.result["password"], &ran.result["token"]], ["[redacted]"; 2]);
    let everything = format!("{}{}{}{}", ran.stdout, ran.stderr, ran.result, ran.text("page.html"));
    assert!(!everything.contains("Zq") && !everything.contains("98765432101"), "{everything}");
}

#[test]
fn what_only_resembles_a_secret_stays_in_a_printed_file() {
    let body = json!({ "prompt_cache_key": "a", "properties": { "key": { "type": "string" } } });
    let flags = format!("--header x-model=llama-3-8b --model llama-3-8b --extra-body {body}");
    let file: toml::Table =
        Client::new(&format!("run --print-config {flags}")).finish().stdout.parse().unwrap();
    assert_eq!(json!([file["model"], file["extra-body"]]), json!(["llama-3-8b", body]));
}

#[test]
fn other_tools_flags_keep_their_meanings_side_by_side() {
    let dry =
        |flags: &str| Client::new(&format!("run --dry-run --dataset-name random {flags}")).finish();
    dry("--endpoint-type openai-chat --backend vllm").assert_says("POST /v1/chat/completions");
    let sampled = dry("--flavor sglang --backend sglang --disable-ignore-eos");
    assert!(!sampled.assert_says(r#""temperature":0"#).stdout.contains("ignore_eos"));
    dry("--without-fields max_tokens").assert_says("removes the output limit");
    assert!(!dry("--without-fields max_completion_tokens").stderr.contains("output limit"));
}
