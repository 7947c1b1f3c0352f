//! Sends the random and ShareGPT datasets to the completions and chat endpoints of a real server,
//! and compares the token counts. The test runs only on request:
//!
//! ```sh
//! TOKENWIRE_TEST_URL=http://127.0.0.1:8080 TOKENWIRE_TEST_TOKENIZER=NAME cargo test real_server -- --ignored
//! ```

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::sync::{Arc, Mutex};
use std::{env, io, thread};

use serde_json::json;

use crate::support::{Client, connect, serve};

/// The bytes that the server sent, by the number of their connection.
type Received = BTreeMap<usize, Vec<u8>>;

/// Starts a relay to `address` that keeps every byte from the server, so that the test can read the
/// server's counts without tokenwire's parsers. Returns the relay's URL and those bytes.
fn recording_relay(address: String) -> (String, Arc<Mutex<Received>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let received = Arc::new(Mutex::new(Received::new()));
    let all = Arc::clone(&received);
    serve(listener, move |connection, mut client| {
        let mut server = connect(&address);
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
        let mut buffer = [0; 1 << 16];
        while let Ok(len @ 1..) = server.read(&mut buffer) {
            all.lock().unwrap().entry(connection).or_default().extend(&buffer[..len]);
            client.write_all(&buffer[..len])?;
        }
        client.shutdown(Shutdown::Both)
    });
    (url, received)
}

/// Adds up the numbers that follow `key` in the server's replies.
fn sum_after(key: &str, received: &Received) -> f64 {
    let text = String::from_iter(received.values().map(|bytes| String::from_utf8_lossy(bytes)));
    let digits = text.split(key).skip(1).map(|rest| rest.split([',', '}']).next().unwrap());
    digits.map(|number| number.trim().parse::<f64>().unwrap()).sum()
}

#[test]
#[ignore = "needs TOKENWIRE_TEST_URL, a real server over plain HTTP"]
fn real_server_counts_equal_ours() {
    let url = env::var("TOKENWIRE_TEST_URL").unwrap();
    let tokenizer = env::var("TOKENWIRE_TEST_TOKENIZER").map(|name| format!("--tokenizer {name}"));
    let rows = ["a river", "the moon", "an old town", "a long road"].map(|topic| {
        let prompt = format!("Write a short story about {topic}. Once upon a time,");
        json!({"conversations": [{"value": prompt}, {"value": "It was a quiet day, and nothing at all happened until the evening."}]})
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!(rows).to_string()).unwrap();
    let sharegpt = format!("--dataset-name sharegpt --dataset-path {}", file.path().display());

    for backend in ["openai", "openai-chat"] {
        for dataset in ["--random-input-len 32 --random-output-len 16", &sharegpt] {
            let (url, received) =
                recording_relay(url.trim_start_matches("http://").trim_end_matches('/').to_owned());
            let flags = format!(
                "run --base-url {url} --backend {backend} {dataset} {} --num-prompts 8 --max-concurrency 2
                 --save-result --result-filename result.json --records records.jsonl",
                tokenizer.as_deref().unwrap_or_default()
            );
            let ran =
                Client::new(&flags).with(|command| command.env_clear().envs(env::vars())).finish();
            println!("{}{}", ran.stderr, ran.stdout);
            ran.assert_counts(8, 0);
            let received = received.lock().unwrap();
            assert_eq!(
                ran.number("total_input_tokens"),
                sum_after("\"prompt_tokens\":", &received)
            );
            assert_eq!(
                ran.number("total_output_tokens"),
                sum_after("\"completion_tokens\":", &received)
            );
            let records = ran.records();
            assert!(
                records
                    .iter()
                    .all(|r| r["output_tokens"].as_u64() <= r["asked_output_tokens"].as_u64())
            );
        }
    }
}
