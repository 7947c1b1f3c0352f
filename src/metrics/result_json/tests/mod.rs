use std::io::{self, Read};
use std::path::Path;

use super::read::read_text;
use crate::metrics::counts::FailureGroup;
use crate::metrics::figure::{Figure, Statistic, Total};
use crate::metrics::metric::Metric;
use crate::metrics::read_error::ReadError;
use crate::metrics::report::Report;
use crate::metrics::result::note::FigureNote;
use crate::metrics::result::{RunResult, Source, Stop};
use crate::record::{ConcernKind, FailureClass, FailureKind, Nanos, Note, Pace, Ramp};

/// Hands out its text one byte at a time, so that every word is split between reads.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let most = out.len().min(1);
        self.0.read(&mut out[..most])
    }
}

fn read(text: &str) -> Result<(RunResult, usize), ReadError> {
    read_text(Trickle(text.as_bytes()), Path::new("result.json"))
}

fn mean(result: &RunResult, metric: Metric) -> Option<Nanos> {
    result.summary.samples(metric).statistic(Statistic::Mean)
}

#[test]
fn what_was_written_is_read_back() {
    let mut written = RunResult { stop: Some(Stop::Decided), ..RunResult::default() };
    written.facts.model_id = "NaN \"Infinity\\".to_owned();
    written.facts.metadata = vec![("errors".to_owned(), "none".to_owned())];
    written.summary.figures = vec![
        (Figure::Total(Total::Completed), Some(3.0)),
        (Figure::Total(Total::Failed), Some(2.0)),
        (Figure::Of(Metric::Ttft, Statistic::Percentile(99.9)), Some(0.0)),
        (Figure::Of(Metric::Tpot, Statistic::Mean), None),
    ];
    let class = FailureClass { kind: FailureKind::Status, status: Some(500) };
    let group = FailureGroup { count: 2, messages: vec!["boom".to_owned()] };
    written.summary.counts.failures.insert(class, group);
    let json = serde_json::to_string(&Report::new(&written).json_without_arrays()).unwrap();

    let (result, _) = read(&json).unwrap();
    assert!(result.figures().eq(written.figures()));
    assert_eq!(
        (result.source, &result.facts.model_id),
        (Source::OwnResult, &written.facts.model_id)
    );
    assert_eq!(result.counts().failures[&class].messages, ["boom"]);
    assert!(matches!(result.stop, Some(Stop::Decided)));
    let text = Note::from(FigureNote::StoppedOnceMissed).to_string();
    let kind = "stopped_once_missed".to_owned();
    assert_eq!(result.all_notes(), [Note { kind, text: text.clone() }]);
    let released = read(&json.replace("note_kinds", "unknown")).unwrap().0;
    assert_eq!(released.all_notes(), [Note { kind: "recorded".to_owned(), text }]);
}

#[test]
fn sglangs_result_has_its_figures_and_only_the_samples_of_successes() {
    let (result, _) = read(
        r#"{"request_rate": Infinity, "completed": 2, "mean_e2e_latency_ms": 350, "p99_tpot_ms": 0,
        "mean_ttft_ms": NaN, "duration": -Infinity, "server_info": {"ttfts": [9]}, "ttfts": [0.1, 9, 0.3],
        "itls": [[0.1], [9, 9], [0.1, 0.1]], "output_lens": [2, 3, 3], "errors": ["", "boom", ""]}"#,
    )
    .unwrap();
    let values: Vec<_> = result.figures().map(|(_, value)| value).collect();
    assert_eq!(values, [Some(2.0), Some(350.0), None, None, None]);
    assert_eq!((result.counts().failed, result.facts.pace), (1, Pace::Unpaced));
    let metrics = [Metric::Ttft, Metric::Itl, Metric::Tpot, Metric::E2el];
    assert_eq!(
        metrics.map(|it| mean(&result, it)),
        [200, 100, 100, 350].map(|ms| Some(Nanos::from_millis(ms)))
    );
    assert_eq!(mean(&result, Metric::TtftFromSchedule), None);
    assert!(result.audit().is_none() && mean(&result.without_requests(), Metric::Itl).is_none());
}

#[test]
fn the_last_of_several_results_is_used() {
    let (first, last) = (r#"{"completed": 1, "ttfts": [1]}"#, r#"{"completed": 2}"#);
    for text in
        [format!("{first}\n{last}\n"), format!("[{first}, {last}]"), format!("[{first}]{last}")]
    {
        let (result, count) = read(&text).unwrap();
        assert_eq!((result.counts().completed, count, mean(&result, Metric::Ttft)), (2, 2, None));
    }
    for text in [
        "",
        "[]",
        "Nope",
        "7",
        r#"{"completed": 1"#,
        r#"{"completed": 1}]"#,
        r#"{"completed": "1"}"#,
    ] {
        assert!(matches!(read(text), Err(ReadError::BadResult { .. })), "{text}");
    }
}

#[test]
fn impossible_figures_and_samples_are_no_measurement() {
    let text = r#"{"completed": 2, "failed": -1, "num_prompts": 3, "output_throughput": -5,
        "mean_tpot_ms": -1.5, "p99_tpot_ms": 0.1, "mean_itl_ms": Infinity, "mean_ttft_ms": 4,
        "latencies": [0.5, -0.5]}"#;
    let (result, _) = read(text).unwrap();
    let known = result.figures().filter(|(_, value)| value.is_some());
    assert_eq!(
        Vec::from_iter(known.map(|(figure, _)| figure.key())),
        ["completed", "mean_ttft_ms"]
    );
    assert_eq!((result.counts().failed, mean(&result, Metric::E2el)), (1, None));
}

#[test]
fn a_result_keeps_the_concerns_about_its_load() {
    let has = |text: &str, kind| read(text).unwrap().0.verdict().has(kind);
    let behind = r#"{"completed": 9, "request_rate": 40,
        "tokenwire": {"client_limited": false, "concerns": [{"kind": "fell_behind"}]}}"#;
    assert!(has(behind, ConcernKind::FellBehind));
    for (load, is_short) in [
        (r#""max_concurrency": 64"#, true),
        (r#""max_concurrency": 9"#, false),
        (r#""max_concurrency": 64, "request_rate": 2"#, false),
    ] {
        let text = format!(r#"{{"completed": 9, {load}}}"#);
        assert_eq!(has(&text, ConcernKind::LoadNotReached), is_short, "{load}");
    }
}

#[test]
fn a_value_of_the_wrong_type_costs_no_other_key() {
    let text = r#"{"completed": 9, "num_prompts": "20", "label": 7, "model_id": "m",
        "ramp_up_start_rps": 2.0, "ramp_up_end_rps": 4, "max_concurrency": [1],
        "tokenwire": {"client_limited": true, "seed": -1, "text_seed": 5, "clock": "sundial",
            "failures": [{"kind": "unheard_of", "count": 1}, {"kind": "timeout", "count": 2}]}}"#;
    let (result, _) = read(text).unwrap();
    let facts = &result.facts;
    assert_eq!((facts.num_prompts, &facts.label, facts.max_concurrency), (None, &None, None));
    assert_eq!((&*facts.model_id, facts.text_seed, facts.burstiness), ("m", 5, Some(1.0)));
    assert_eq!(facts.pace, Pace::Ramp(Ramp { is_exponential: false, start: 2, end: 4 }));
    assert!(result.is_client_limited());
    assert_eq!(Vec::from_iter(result.counts().failures.values().map(|it| it.count)), [2]);
}

#[test]
fn metadata_under_one_of_the_results_own_keys_does_not_repeat_that_key() {
    let mut written = RunResult::default();
    written.summary.figures = vec![(Figure::Total(Total::TokenThroughput), None)];
    written.facts.metadata =
        ["label", "latencies", "errors"].map(|key| (key.to_owned(), "mine".to_owned())).into();
    let mut json = Vec::new();
    Report::new(&written).write_json(&mut json, false).unwrap();
    let json = String::from_utf8(json).unwrap();
    for entry in [r#""label":"mine""#, r#""latencies":[]"#, r#""errors":"mine""#] {
        let (key, _) = entry.split_once(':').unwrap();
        assert!(json.contains(entry) && json.matches(key).count() == 1, "{entry} in {json}");
    }
}
