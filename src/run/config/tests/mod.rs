//! Flags, config files and what is written back all describe the same config.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Config, Configurable, file};
use crate::record::flags;
use crate::studies::{Command, StudyConfig};

fn read_into(mut config: impl Configurable, text: &str, folder: &str) -> Result<Value, String> {
    file::read_toml(&mut config, text, Path::new(folder)).map_err(|error| error.to_string())?;
    Ok(config.given().into())
}

fn from_toml(text: &str, folder: &str) -> Result<Value, String> {
    read_into(Config::default(), text, folder)
}

/// Every setting accepts at least one of these values, or one of the choices that its help lists.
const SAMPLES: [&str; 21] = [
    "true",
    "7",
    "0.25",
    "-1",
    "inf",
    "18446744073709551615",
    "1.0000001",
    "2M",
    "1/3",
    "2,3",
    "auto",
    "openai-chat",
    "max_tokens",
    "ttft:0.5",
    "ttft.p99<0.2s",
    "a=b c",
    "2030-01-31T12:00:00.5Z",
    r#"{"a":null,"b":[1,{"c":"\n\""}],"image":3}"#,
    r#"{"input":0.1,"output":0.2}"#,
    "{(8, 9, 1): 0.5}",
    r#"{"name":"a b","weight":0.5,"shuffle":false,"header":{"x":"y"},"extra-body":{"a":null},"goodput":["ttft:5"]}"#,
];

/// Sets each setting to each sample that fits it, checks that a file gives the same again, and
/// returns what was written.
fn round_trips(
    empty: impl Configurable + Clone,
    is_wanted: fn(&super::Setting) -> bool,
) -> Vec<Value> {
    let mut written = Vec::new();
    for setting in empty.settings().into_iter().filter(|setting| is_wanted(setting)) {
        let choices = if setting.is_switch() { vec![] } else { setting.flag.get_possible_values() };
        let samples = SAMPLES.into_iter().chain(choices.iter().map(|choice| choice.get_name()));
        let fitting = samples.filter_map(|sample| {
            let mut config = empty.clone();
            config.apply(setting, &[sample.into()]).ok().map(|()| config.given())
        });
        let fitting: Vec<_> = fitting.collect();
        assert!(!fitting.is_empty(), "no sample fits {}", setting.name);
        for given in fitting {
            assert!(given.contains_key(&setting.name), "{} was not written", setting.name);
            let file = file::write(&empty, &given, Path::new(""));
            assert_eq!(read_into(empty.clone(), &file, ""), Ok(given.clone().into()), "{file}");
            written.push(given.into());
        }
    }
    written
}

#[test]
fn every_setting_is_written_such_that_a_file_and_flags_read_it_again() {
    for given in round_trips(Config::default(), |_| true) {
        let words = shlex::split(&flags(given.as_object().unwrap())).unwrap();
        let config = crate::cli::config_of(words.into_iter().map(Into::into)).unwrap();
        assert_eq!(Value::from(config.given()), given);
    }
    for command in [Command::Sweep, Command::Capacity, Command::Rounds] {
        round_trips(StudyConfig::new(command), |it| it.is_axis() || !it.is_in::<Config>());
    }
}

#[test]
fn every_default_is_valid_and_is_written_only_if_it_was_given() {
    for command in [Command::Sweep, Command::Capacity, Command::Rounds] {
        let empty = StudyConfig::new(command);
        assert!(empty.given().is_empty());
        for setting in empty.settings() {
            let [default] = setting.flag.get_default_values() else { continue };
            let mut config = empty.clone();
            config.apply(setting, &[default.into()]).unwrap();
            assert_eq!(Vec::from_iter(config.given().keys()), [&setting.name]);
            (config.run.explicit, config.axes) = Default::default();
            assert!(config.given().is_empty(), "{} does not start at its default", setting.name);
        }
    }
}

#[test]
fn every_path_is_written_in_full_even_if_it_is_not_utf8() {
    let empty = StudyConfig::new(Command::Rounds);
    for setting in empty.settings().into_iter().filter(|setting| setting.holds::<PathBuf>()) {
        let mut config = empty.clone();
        config.apply(setting, &[OsStr::from_bytes(b"./a\xff").into()]).unwrap();
        assert_eq!(Value::from(config.given()), json!({ &setting.name: "./a\u{fffd}" }));
        let file = file::write(&config, &config.given(), Path::new("/in"));
        assert!(file.contains("\"/in"), "{file}");
    }
}

#[test]
fn a_file_may_use_tomls_own_forms() {
    let text = r#"
        num_prompts = 20.0
        request-rate = inf
        base-url = "h:8000"
        metric-percentiles = [50, 99.9]
        percentile_metrics = ["ttft", "e2el"]
        server-metrics = true
        pin-cpus = false
        disable-stream = true
        best-of = 1
        start-at = 2030-01-31T12:00:00Z
        [goodput]
        ttft = 200
        [metadata]
        tp_size = 2
        [extra-body]
        top_k = 1
        chat_template_kwargs.enable_thinking = false
    "#;
    let expected = json!({
        "num-prompts": 20, "request-rate": "inf", "base-url": ["h:8000"], "metric-percentiles": [50, 99.9],
        "percentile-metrics": "ttft,e2el", "server-metrics": "/metrics", "non-streaming": true,
        "start-at": "2030-01-31T12:00:00Z", "goodput": ["ttft:200"], "metadata": ["tp_size=2"],
        "extra-body": { "top_k": 1, "chat_template_kwargs": { "enable_thinking": false } },
    });
    assert_eq!(from_toml(text, ""), Ok(expected));
}

#[test]
fn paths_are_the_files_own_but_names_on_the_hub_stay() {
    let text = "dataset-path = 'data/rows.jsonl'\ntokenizer = 'Qwen/Qwen2.5-7B'\nrecords = '/dev/stdout'\n\
        html = 'r'\nresult-filename = 'r.json'\nlabel = 'r'";
    let expected = json!({
        "dataset-path": "a/data/rows.jsonl", "tokenizer": "Qwen/Qwen2.5-7B", "records": "/dev/stdout",
        "html": "a/r", "result-filename": "r.json", "result-dir": "a", "label": "r",
    });
    assert_eq!(from_toml(text, "a"), Ok(expected));
    let beside = from_toml("tokenizer = 'src'", env!("CARGO_MANIFEST_DIR")).unwrap();
    assert_eq!(beside["tokenizer"], concat!(env!("CARGO_MANIFEST_DIR"), "/src"));
}

#[test]
fn a_bad_file_is_told_its_fault_without_its_secrets() {
    for (text, words) in [
        ("max-concurency = 1", "`max-concurency`. The nearest known one is `max-concurrency`"),
        ("NUM_PROMPTS = 1", "`num-prompts`"),
        ("max-concurrency = [1, 2]", "whole number"),
        ("num-prompts = 1\nnum_prompts = 2", "one setting"),
        ("ignore-eos = true\nno-ignore-eos = true", "one setting"),
        ("ignore-eos = 'yes'", "true or false"),
        ("best-of = 2", "--extra-body"),
        ("seed = 1\napi-key = sk-SECRET", "line 2"),
        ("extra-body = '{\"key\": SECRET}'", "JSON object"),
        ("label = ['a', 'b']", "one value"),
        ("records = false", "no switch"),
        ("label = 1.10", "quotes"),
        ("metadata.version = 1.10", "quotes"),
        ("[model]\nname = 'a'", "one value"),
    ] {
        let error = from_toml(text, "").unwrap_err();
        assert!(error.contains(words) && !error.contains("SECRET"), "{error}");
    }
}

#[test]
fn a_sweeps_lists_keep_their_order() {
    let given = read_into(
        StudyConfig::new(Command::Sweep),
        "output-len = [3, 1]\nmax-concurrency = '4, 2'",
        "",
    )
    .unwrap();
    assert_eq!(given.to_string(), r#"{"output-len":[3,1],"max-concurrency":[4,2]}"#);
}

#[test]
fn false_turns_off_what_a_dataset_would_turn_on() {
    let given = from_toml("ignore-eos = false\nself-timed = false\ninsecure = false", "");
    assert_eq!(given, Ok(json!({ "disable-ignore-eos": true, "no-self-timed": true })));
}

#[test]
fn a_later_file_adds_to_a_table_and_is_not_overruled_by_an_earlier_one() {
    let mut config = Config::default();
    let mut read = |text| file::read_toml(&mut config, text, Path::new(""));
    read("base-url = 'h'\nmulti-turn-concurrency = 9\nextra-body.a = { b = 1, c = 1 }").unwrap();
    read("max-concurrency = 2\nextra-body.a.c = 2").unwrap();
    assert!(read("port = 1").unwrap_err().to_string().contains("Give --base-url"));
    let expected = json!({ "base-url": ["h"], "max-concurrency": 2, "extra-body": { "a": { "b": 1, "c": 2 } } });
    assert_eq!(Value::from(config.given()), expected);
}
