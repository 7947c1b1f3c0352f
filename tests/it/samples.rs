//! Files of every released format keep opening, whole. The samples must never be written again.

use std::path::Path;

use serde_json::Value;

use crate::support::Client;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");

/// Records hold neither text nor the sockets that carried no request, and start their clock at zero.
/// Wording may change.
fn is_rebuilt(key: &str) -> bool {
    !key.contains("connect")
        && !["date", "generated_texts", "start_times", "audit", "notes", "verdict"].contains(&key)
}

fn assert_holds(old: &Value, new: &Value, path: &str) {
    match old.as_object() {
        Some(fields) => {
            let kept = fields.iter().filter(|(key, _)| is_rebuilt(key));
            kept.for_each(|(key, field)| assert_holds(field, &new[key], &format!("{path}/{key}")));
        }
        None => match (old.as_array(), new.as_array()) {
            (Some(old), Some(new)) if old.len() == new.len() => {
                old.iter().zip(new).for_each(|(old, new)| assert_holds(old, new, path));
            }
            _ => assert_eq!(old, new, "{path}"),
        },
    }
}

#[test]
fn released_records_and_results_open_whole() {
    let versions: Vec<_> =
        Path::new(SAMPLES).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!versions.is_empty());
    for folder in versions {
        let [records, result] = ["records.jsonl", "result.json"].map(|name| folder.join(name));
        let with_files = |words, files: &[&Path]| {
            Client::new(words).with(|command| command.args(files)).finish()
        };
        let rebuilt = with_files(
            "report --save-result --save-detailed --result-filename result.json",
            &[&records],
        );
        let old = serde_json::from_slice(&std::fs::read(&result).unwrap()).unwrap();
        assert_holds(&old, &rebuilt.assert_status(0).result, "");

        let compared = with_files("compare --json result.json", &[&result, &records]);
        let changes = compared.assert_status(0).list("changes");
        assert!(
            changes.len() > 10
                && changes
                    .iter()
                    .all(|row| row["a"] == row["b"] && row["verdict"] == "no clear change"),
            "{}",
            compared.stdout
        );
    }
}
