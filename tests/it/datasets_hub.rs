//! Data sets and tokenizers from a stand-in for the hub, and local copies of them.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine as _;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::script::{Server, Step, good, send, whole};
use crate::support::{Client, Ran, run, tokenizer, unused_port};

/// A Parquet file that pyarrow wrote in two row groups. `question` is "one" to "three", `chat` has
/// one message from the user, `limit` is 11 to 13, and `image` holds bytes.
const PARQUET: &[u8] = include_bytes!("../fixtures/questions.parquet");
const IN_ORDER: &str = "--dataset-name hf --max-concurrency 1 --disable-shuffle --num-prompts 3";

fn hub() -> Server {
    let files =
        ["README.md", "data/train-00000-of-00001.jsonl", "data/test-00000-of-00001.parquet"];
    let info =
        json!({"sha": "c1", "siblings": files.map(|name| json!({"rfilename": name}))}).to_string();
    Server::start(move |seen| match seen.line.as_str() {
        "GET /api/datasets/org/set" => whole(200, &info),
        "GET /datasets/org/set/resolve/c1/data/test-00000-of-00001.parquet" => vec![
            send(&format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", PARQUET.len())),
            Step::Send(PARQUET.to_vec()),
        ],
        "GET /api/datasets/org/gated" => whole(401, ""),
        _ => whole(404, ""),
    })
}

#[test]
fn only_the_chosen_split_is_downloaded_and_only_once() {
    let (hub, server, cache) = (hub(), Server::start(|_| good()), tempfile::tempdir().unwrap());
    let run = |offline, flags| {
        let variables = [("HF_ENDPOINT", &*hub.url), ("HF_HUB_OFFLINE", offline)];
        Client::against(
            &server.url,
            &format!("{IN_ORDER} --dataset-path org/set --hf-split test {flags}"),
        )
        .with(|command| command.envs(variables).env("HF_HOME", cache.path()))
        .finish()
    };
    run("1", "").assert_status(1).assert_says("HF_HUB_OFFLINE");
    run("0", "")
        .assert_counts(3, 0)
        .assert_says("column \"question\"")
        .assert_says("only their text");
    run("1", "").assert_counts(3, 0);
    run("0", "--hf-split dev").assert_status(1).assert_says("--hf-split from: test, train");
    run("0", "").assert_counts(3, 0);
    let downloads = hub.seen().iter().filter(|seen| seen.line.contains("resolve")).count();
    assert_eq!((downloads, server.prompts().join(" ")), (1, ["one two three"; 3].join(" ")));
    run("0", "--dataset-path org/gated").assert_status(1).assert_says("HF_TOKEN");
}

#[test]
fn a_local_copy_is_read_by_its_card_and_by_column() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Server::start(|_| good()));
    let card = "---\r\nconfigs:\r\n- config_name: easy\r\n  data_files: b.*\r\n---\r\n# A set\r\n";
    for (name, content) in
        [("README.md", card.as_bytes()), ("a.parquet", b"PAR1"), ("b.parquet", PARQUET)]
    {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let columns = "--hf-subset easy --hf-prompt-column chat --hf-output-column limit";
    run(&server.url, &format!("{IN_ORDER} {columns} --dataset-path {}", folder.path().display()))
        .assert_counts(3, 0);
    let sent =
        server.seen().into_iter().map(|seen| json!([seen.body["prompt"], seen.body["max_tokens"]]));
    assert_eq!(
        sent.collect::<Value>(),
        json!([["say one", 11], ["say two", 12], ["say three", 13]])
    );
}

fn write(folder: &Path, name: &str, content: &str) {
    fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    fs::write(folder.join(name), content).unwrap();
}

fn row(prompt: &str) -> String {
    json!({"prompt": prompt}).to_string()
}

/// The prompts of one run over every row.
fn sent(flags: &str, variables: &[(&str, &str)]) -> (String, Ran) {
    let server = Server::start(|_| good());
    let ran = Client::against(&server.url, &format!("{IN_ORDER} --no-oversample {flags}"))
        .with(|command| command.env_remove("HF_HUB_OFFLINE").envs(variables.iter().copied()))
        .finish();
    (server.prompts().join(" "), ran)
}

/// Each of the files has one row, whose prompt is the file's name.
fn files_read(names: &str, card: &str, flags: &str) -> (String, Ran) {
    let folder = tempfile::tempdir().unwrap();
    names.split(' ').for_each(|name| write(folder.path(), name, &row(name)));
    write(folder.path(), "README.md", card);
    sent(&format!("--dataset-path {} {flags}", folder.path().display()), &[])
}

#[test]
fn without_a_card_one_rule_places_all_files() {
    let (read, ran) = files_read("train.jsonl extra.jsonl", "", "");
    assert_eq!(read, "train.jsonl");
    ran.assert_says("left out: 1, such as extra.jsonl");
    let names = "test/train_a.jsonl train/b.jsonl";
    assert_eq!(files_read(names, "", "--hf-split test").0, "test/train_a.jsonl");
    assert_eq!(files_read("2023/a.jsonl 2024/a.jsonl", "", "").0, "2023/a.jsonl 2024/a.jsonl");
}

#[test]
fn a_cards_files_are_globs_that_must_match() {
    let read = |glob| {
        let card = format!("---\nconfigs:\n- config_name: a\n  data_files: '{glob}'\n---\n");
        files_read("a1.jsonl ab.jsonl x/train.jsonl pretrain.jsonl", &card, "")
    };
    assert_eq!(read("**/train.jsonl").0, "x/train.jsonl");
    assert_eq!(read("?[0-9].jsonl").0, "a1.jsonl");
    read("y/*").1.assert_status(1).assert_says(r#"file matches ["y/*"]"#);
}

/// A repository whose commits are `c0`, `c1` and so on, with a cache for its client.
struct Hub {
    server: Server,
    commits: Arc<Mutex<Vec<Value>>>,
    home: TempDir,
}

impl Hub {
    /// `files` maps names to contents. `trouble` may answer the nth request in the hub's place.
    fn troubled(files: Value, trouble: fn(usize) -> Option<Vec<Step>>) -> Self {
        let commits = Arc::new(Mutex::new(vec![files]));
        let shared = Arc::clone(&commits);
        let server = Server::start(move |seen| {
            trouble(seen.nth).unwrap_or_else(|| Self::answer(&shared.lock().unwrap(), &seen.line))
        });
        Self { server, commits, home: tempfile::tempdir().unwrap() }
    }

    fn of(files: Value) -> Self {
        Self::troubled(files, |_| None)
    }

    fn answer(commits: &[Value], line: &str) -> Vec<Step> {
        let last = commits.len() - 1;
        let Some((_, rest)) = line.split_once("/resolve/") else {
            let names = commits[last].as_object().unwrap().keys();
            let siblings: Value = names.map(|name| json!({"rfilename": name})).collect();
            return whole(
                200,
                &json!({"sha": format!("c{last}"), "siblings": siblings}).to_string(),
            );
        };
        let (revision, file) = rest.split_once('/').unwrap();
        let at = revision[1..].parse().unwrap_or(last);
        let Some(content) = commits[at][file].as_str() else { return whole(404, "") };
        let hash = content.bytes().fold(0_u128, |hash, b| hash.wrapping_mul(257) ^ u128::from(b));
        let head = format!("x-repo-commit: c{at}\r\netag: \"{hash:040x}\"");
        let body = if line.starts_with("HEAD") { "" } else { content };
        vec![send(&format!(
            "HTTP/1.1 200 OK\r\n{head}\r\ncontent-length: {}\r\n\r\n{body}",
            content.len()
        ))]
    }

    fn commit(&self, files: Value) {
        self.commits.lock().unwrap().push(files);
    }

    /// Runs the client with these environment `variables`, of which later ones override earlier ones.
    fn sent(&self, flags: &str, variables: &[(&str, &str)]) -> (String, Ran) {
        let home = self.home.path().to_str().unwrap();
        sent(flags, &[&[("HF_ENDPOINT", &*self.server.url), ("HF_HOME", home)], variables].concat())
    }

    /// What a row's prompt "ba" becomes under the repository's tokenizer.
    fn templated(&self, variables: &[(&str, &str)]) -> (String, Ran) {
        write(self.home.path(), "rows.jsonl", &row("ba"));
        let rows = self.home.path().join("rows.jsonl");
        self.sent(&format!("--tokenizer org/name --dataset-path {}", rows.display()), variables)
    }
}

const SET: &str = "--dataset-path org/set";
const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

fn refusal(status: u16, header: &str) -> Option<Vec<Step>> {
    Some(vec![send(&format!("HTTP/1.1 {status} X\r\n{header}\r\ncontent-length: 0\r\n\r\n"))])
}

fn model(template: &str) -> Value {
    json!({"tokenizer.json": tokenizer::json(), "chat_template.jinja": template})
}

#[test]
fn a_busy_hub_is_asked_five_more_times() {
    let hub = Hub::troubled(json!({"a.jsonl": row("one")}), |nth| {
        refusal(*[408, 429, 500, 502, 504].get(nth)?, "retry-after: 0")
    });
    assert_eq!(hub.sent(SET, &[]).0, "one");
    for (trouble, tries) in [
        ((|_| refusal(503, "retry-after: 0")) as fn(_) -> _, 6),
        (|_| refusal(429, "retry-after: 86400"), 1),
        (|_| refusal(501, "retry-after: 0"), 1),
    ] {
        let hub = Hub::troubled(json!({}), trouble);
        hub.sent(SET, &[]).1.assert_status(1).assert_says("answered");
        assert_eq!(hub.server.seen().len(), tries);
    }
}

#[test]
fn a_rate_limit_is_waited_out_and_a_broken_download_is_repeated() {
    let hub = Hub::troubled(model("T"), |nth| match nth {
        0 => refusal(429, "ratelimit: \"api\";r=0;t=1"),
        1 => Some(vec![send("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{"), Step::Close]),
        _ => None,
    });
    let start = Instant::now();
    assert_eq!(hub.templated(&[]).0, "T");
    assert!(start.elapsed() >= Duration::from_secs(4));
}

#[test]
fn a_data_set_follows_the_hub_and_the_cache_answers_when_the_hub_does_not() {
    let hub = Hub::of(json!({"train-a.jsonl": row("old"), "test-a.jsonl": row("gone")}));
    assert_eq!(hub.sent(SET, &[]).0, "old");
    hub.commit(json!({"train-a.jsonl": row("new"), "test-b.jsonl": row("added")}));
    assert_eq!(hub.sent(&format!("{SET} --hf-split test"), &[]).0, "added");
    hub.sent(SET, OFFLINE).1.assert_status(1).assert_says("not cached");
    assert_eq!(hub.sent(SET, &[]).0, "new");
    let busy = Server::start(|_| whole(503, ""));
    for endpoint in [&busy.url, &format!("http://127.0.0.1:{}", unused_port())] {
        let (read, ran) = hub.sent(SET, &[("HF_ENDPOINT", endpoint)]);
        assert_eq!(read, "new");
        ran.assert_says("The cached copy of org/set is read");
    }
    assert_eq!(busy.seen().len(), 1);
}

#[test]
fn a_tokenizers_files_all_come_from_the_current_commit() {
    let hub = Hub::of(model("old"));
    assert_eq!(hub.templated(&[]).0, "old");
    hub.commit(model("new"));
    hub.sent("--dataset-name random --tokenizer org/name", &[]).1.assert_counts(3, 0);
    assert_eq!(hub.templated(OFFLINE).0, "new");
    hub.commit(json!({"tokenizer.json": tokenizer::json()}));
    assert_eq!([hub.templated(&[]).0, hub.templated(OFFLINE).0], ["ba"; 2]);
    let asks_for_main = |line: &str| line.contains("/main/") && !line.ends_with("/tokenizer.json");
    assert!(!hub.server.seen().iter().any(|seen| asks_for_main(&seen.line)));
    // Content is kept once, and other programs keep the commit whose weights they have.
    let cache = hub.home.path().join("hub/models--org--name");
    assert_eq!(fs::read_dir(cache.join("blobs")).unwrap().count(), 3);
    assert_eq!(fs::read_to_string(cache.join("refs/main")).unwrap(), "c0");
}

#[test]
fn a_mirror_may_name_the_commit_only_in_answer_to_head() {
    let hub = Hub::troubled(model("T"), |nth| (nth == 0).then(|| whole(200, &tokenizer::json())));
    assert_eq!(hub.templated(&[]).0, "T");
    assert_eq!(hub.server.seen()[1].line, "HEAD /org/name/resolve/main/tokenizer.json");
    assert!(hub.home.path().join("hub/models--org--name/snapshots/c0/tokenizer.json").is_file());
}

#[test]
fn a_cache_from_version_0_1_answers_offline() {
    let hub = Hub::of(json!({}));
    let siblings = json!([{"rfilename": "a.jsonl"}, {"rfilename": "b.jsonl"}]);
    for (name, content) in [
        (
            "datasets--org--set/tokenwire-info.json",
            &*json!({"sha": "c0", "siblings": siblings}).to_string(),
        ),
        ("datasets--org--set/refs/main", "c1"),
        ("datasets--org--set/snapshots/c1/a.jsonl", &row("one")),
        ("datasets--org--set/snapshots/c2/b.jsonl", &row("two")),
        ("models--org--name/refs/main", "c0"),
        ("models--org--name/snapshots/c1/tokenizer.json", &tokenizer::json()),
        ("models--org--name/snapshots/main/chat_template.jinja", "T"),
    ] {
        write(&hub.home.path().join("hub"), name, content);
    }
    assert_eq!([hub.sent(SET, OFFLINE).0, hub.templated(OFFLINE).0], ["one two", "T"]);
    assert!(hub.server.seen().is_empty());
}

#[test]
fn the_hub_clients_variables_are_read() {
    let hub = Hub::of(json!({"a.jsonl": row("one")}));
    let home = hub.home.path().to_str().unwrap();
    write(hub.home.path(), "key", "from-file\n");
    let (legacy, file) = (("HUGGING_FACE_HUB_TOKEN", "legacy"), ("HF_TOKEN_PATH", "~/key"));
    for (variables, expected) in [
        (&[file, ("HOME", home)][..], Some("Bearer from-file")),
        (&[file, ("HOME", home), legacy], Some("Bearer legacy")),
        (&[legacy, ("HF_TOKEN", "own")], Some("Bearer own")),
        (&[("HF_TOKEN", "own"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True")], None),
    ] {
        hub.sent(SET, variables).1.assert_counts(1, 0);
        let last = hub.server.seen().pop().unwrap();
        assert_eq!(last.headers.get("authorization").map(String::as_str), expected);
    }
    for (name, path, folder) in [
        ("HUGGINGFACE_HUB_CACHE", "$HF_HOME/a", "a"),
        ("HF_HUB_CACHE", "${HOME}/b", "b"),
        ("HF_HOME", "~/c", "c/hub"),
    ] {
        hub.sent(SET, &[("HOME", home), (name, path)]).1.assert_counts(1, 0);
        assert!(hub.home.path().join(folder).join("datasets--org--set").is_dir(), "{name}");
    }
    let (_, ran) = hub.templated(&[("TRANSFORMERS_OFFLINE", "1")]);
    ran.assert_status(1).assert_says("not cached, and TRANSFORMERS_OFFLINE is set");
}

#[test]
fn tekken_and_tiktoken_files_give_exact_lengths_and_other_forms_are_named() {
    let pairs =
        |start| ('a'..='z').flat_map(move |c| [format!("{start}{c}"), format!("{start}{c}o")]);
    let words = pairs("").skip(1).step_by(2).chain(pairs(" ")).map(String::into_bytes);
    let tokens = (0..=u8::MAX).map(|byte| vec![byte]).chain(words);
    let tokens = tokens.map(|bytes| base64::engine::general_purpose::STANDARD.encode(bytes));
    let lines: String = tokens.clone().zip(0..).map(|(t, rank)| format!("{t} {rank}\n")).collect();
    let vocab: Value =
        tokens.zip(0..).map(|(t, rank)| json!({"rank": rank, "token_bytes": t})).collect();
    let config =
        json!({"pattern": r" ?\w+", "default_vocab_size": 999, "default_num_special_tokens": 9});
    let tekken = json!({"tekken.json": json!({"config": config, "vocab": vocab}).to_string()});
    let class = r#"{"tokenizer_class": "TikTokenTokenizer"}"#;
    let flags = "--dataset-name random --random-input-len 20 --num-prompts 1 --tokenizer org/name";
    // Only Mistral's tokenizer adds a start token to a prompt.
    for (files, words) in
        [(tekken, 19), (json!({"tiktoken.model": lines, "tokenizer_config.json": class}), 20)]
    {
        let hub = Hub::of(files);
        for (prompt, ran) in [hub.sent(flags, &[]), hub.sent(flags, OFFLINE)] {
            assert_eq!(prompt.split(' ').count(), words, "{}", ran.stderr);
        }
    }
    let (_, ran) = Hub::of(json!({"tokenizer.model": ""})).sent(flags, &[]);
    ran.assert_status(1).assert_says("SentencePiece");
}
