//! The record and result files of every release must keep opening, with nothing lost.
//!
//! The files in `tests/samples` are as those releases wrote them. Never regenerate them.

use std::path::Path;

use serde_json::Value;

use crate::support::Client;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");

/// Whether `report` must rebuild this key exactly. Records hold no generated text, the date depends
/// on the time zone, and the wording of notes and verdicts may change.
fn is_rebuilt(key: &str) -> bool {
    !["date", "generated_texts", "notes", "verdict", "concerns"].contains(&key)
}

/// Like [`is_rebuilt`], for records without `run_end`. Those also lack the event loop's own
/// statistics, and their clock starts at zero.
fn is_rebuilt_without_ending(key: &str) -> bool {
    is_rebuilt(key) && !key.contains("connect") && !["start_times", "audit"].contains(&key)
}

/// Checks that `new` has every value that `old` has, under the keys for which `is_rebuilt` holds.
fn assert_holds(old: &Value, new: &Value, path: &str, is_rebuilt: fn(&str) -> bool) {
    match old.as_object() {
        Some(fields) => {
            let kept = fields.iter().filter(|(key, _)| is_rebuilt(key));
            kept.for_each(|(key, field)| {
                assert_holds(field, &new[key], &format!("{path}/{key}"), is_rebuilt)
            });
        }
        None => match (old.as_array(), new.as_array()) {
            (Some(old), Some(new)) if old.len() == new.len() => {
                old.iter().zip(new).for_each(|(old, new)| assert_holds(old, new, path, is_rebuilt));
            }
            // The first release only approximated Student's distribution.
            _ if path.contains("/intervals/") && old.is_number() => {
                let error = new.as_f64().unwrap() - old.as_f64().unwrap();
                assert!(error.abs() <= 1e-4 * old.as_f64().unwrap(), "{path}: {old} {new}");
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
        let has_ending = std::fs::read_to_string(&records).unwrap().contains("\"run_end\"");
        let keys = if has_ending { is_rebuilt } else { is_rebuilt_without_ending };
        assert_holds(&old, &rebuilt.assert_status(0).result, "", keys);

        let compared = with_files("compare --json result.json", &[&result, &records]);
        let changes = compared.assert_status(0).list("changes");
        // Figures of cost and energy have no samples to judge a change by.
        let is_unchanged = |row: &Value| {
            let is_of_cost = ["output_throughput_per_gpu", "joules_per_output_token"]
                .iter()
                .any(|key| row["figure"] == *key);
            let verdict = if is_of_cost { "unknown" } else { "no clear change" };
            row["a"] == row["b"] && row["verdict"] == verdict
        };
        assert!(changes.len() > 10 && changes.iter().all(is_unchanged), "{}", compared.stdout);
    }
}

#[test]
fn records_from_before_samples_were_stored_say_what_they_lack() {
    let records = std::fs::read_to_string(format!("{SAMPLES}/schema-1/records.jsonl")).unwrap();
    let flags = r#""run":{"spec":{"server-metrics":"/metrics","gpu-metrics":["http://gpus"]},"#;
    let report = |text: &str| Client::new("report old").with_file("old", text).finish();
    report(&records.replacen(r#""run":{"#, flags, 1))
        .assert_status(0)
        .assert_says("The run had --server-metrics")
        .assert_says("did not store energy");
    assert!(!report(&records).stdout.contains("The run had"));
}
