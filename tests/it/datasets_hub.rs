//! Data sets from a stand-in for the hub, and local copies of them.

use serde_json::json;

use crate::support::script::{Server, Step, good, send, whole};
use crate::support::{Client, run};

/// Written by pyarrow, in two row groups: `question` is "one" to "three", `chat` has one message
/// from the user, `limit` is 11 to 13, and `image` holds bytes.
const PARQUET: &[u8] = include_bytes!("../fixtures/questions.parquet");
const IN_ORDER: &str = "--dataset-name hf --max-concurrency 1 --disable-shuffle --num-prompts 3";

fn hub() -> Server {
    let files =
        ["README.md", "data/train-00000-of-00001.jsonl", "data/test-00000-of-00001.parquet"];
    let info = json!({"siblings": files.map(|name| json!({"rfilename": name}))}).to_string();
    Server::start(move |seen| match seen.line.as_str() {
        "GET /api/datasets/org/set" => whole(200, &info),
        "GET /datasets/org/set/resolve/main/data/test-00000-of-00001.parquet" => vec![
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
    assert_eq!(
        (hub.seen().len(), server.prompts().join(" ")),
        (2, "one two three one two three".into())
    );
    run("0", "--dataset-path org/gated").assert_status(1).assert_says("HF_TOKEN");
}

#[test]
fn a_local_copy_is_read_by_its_card_and_by_column() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Server::start(|_| good()));
    let card = "---\r\nconfigs:\r\n- config_name: easy\r\n  data_files: b.*\r\n---\r\n# A set\r\n";
    for (name, content) in
        [("README.md", card.as_bytes()), ("a.parquet", b"PAR1"), ("b.parquet", PARQUET)]
    {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let columns = "--hf-subset easy --hf-prompt-column chat --hf-output-column limit";
    run(&server.url, &format!("{IN_ORDER} {columns} --dataset-path {}", folder.path().display()))
        .assert_counts(3, 0);
    let sent =
        server.seen().into_iter().map(|seen| json!([seen.body["prompt"], seen.body["max_tokens"]]));
    assert_eq!(
        sent.collect::<serde_json::Value>(),
        json!([["say one", 11], ["say two", 12], ["say three", 13]])
    );
}
