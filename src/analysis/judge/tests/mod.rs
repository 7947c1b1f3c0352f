use serde_json::{Value, json};

use super::collector::Judge;
use super::evidence::Evidence;
use super::{Ruling, Thresholds, assess_figures};
use crate::analysis::study_file::read_points;
use crate::metrics::{Class, Facts, GoodputLimits, Metric, Observer, RequestFigures, RunResult};
use crate::record::{Instant, Nanos, Origin, Outcome, Pace, Rate, Record, Tokens};

/// A request's times in ms. One is due every 10 ms.
#[derive(Clone, Default)]
struct Request {
    queue: u64,
    ttft: u64,
    tpot: u64,
    read_late_by: u64,
    class: u8,
    cancelled_after: Option<u64>,
}

const FAST: Request =
    Request { queue: 0, ttft: 20, tpot: 10, read_late_by: 0, class: 0, cancelled_after: None };

fn limits() -> GoodputLimits {
    let limits = [(Metric::Ttft, 5000), (Metric::Tpot, 50)];
    GoodputLimits::of(&limits.map(|(metric, ms)| (metric, Nanos::from_millis(ms)))).unwrap()
}

fn paced() -> Facts {
    Facts { pace: Pace::Rate(Rate(100.0)), requests: Some(400), ..Facts::default() }
}

/// The ruling on 400 requests. It must be the same live, and from what a study saves.
fn ruling(facts: &Facts, request: impl Fn(u64) -> Request) -> Ruling {
    let mut judge = Judge::new(limits(), Thresholds::USUAL, 0);
    judge.handle_start(Origin::default(), facts);
    for nth in 0..400 {
        let (it, ms, mut record) = (request(nth), Nanos::from_millis, Record::default());
        let start = Instant(ms(10 * nth + it.queue));
        (record.tags.sample, record.tags.class) = (nth, it.class);
        (record.sending.due, record.sending.start) = (Instant(ms(10 * nth)), Some(start));
        let mut figures = RequestFigures::of(&record, (Tokens(9), Default::default()), None);
        match it.cancelled_after {
            Some(after) => (record.outcome, record.end) = (Outcome::Cancelled, start + ms(after)),
            None => (figures.ttft, figures.tpot) = (Some(ms(it.ttft)), Some(ms(it.tpot))),
        }
        figures.ttft_slack = ms(it.read_late_by);
        judge.handle_record(&record, &figures);
    }
    let (assessment, evidence) =
        judge.conclude(&RunResult { facts: facts.clone(), ..RunResult::default() });
    let saved: Evidence = serde_json::from_value(json!(evidence.trimmed())).unwrap();
    assert!(saved.classes.iter().all(|class| class.slowest.len() <= 30));
    let [live, later] =
        [assessment, saved.assess(|_| limits(), false)].map(|it| it.ruling(Thresholds::USUAL));
    assert_eq!(live, later);
    live
}

#[test]
fn misses_of_different_limits_add_up() {
    let with = |late: u64, slow: u64| {
        ruling(&paced(), |nth| match nth % 100 {
            0 if nth / 100 < late => Request { ttft: 6000, ..FAST },
            1 if nth / 100 < slow => Request { tpot: 60, ..FAST },
            _ => FAST,
        })
    };
    assert_eq!([with(4, 0), with(2, 2), with(3, 2)], [Ruling::Met, Ruling::Met, Ruling::Missed]);
}

#[test]
fn a_miss_that_a_late_read_explains_is_not_the_servers() {
    let with = |read_late_by| ruling(&paced(), |_| Request { ttft: 5100, read_late_by, ..FAST });
    assert_eq!([50, 200].map(with), [Ruling::Missed, Ruling::ClientLate]);
}

#[test]
fn a_cancelled_request_counts_only_if_it_had_missed() {
    let with = |every: u64, after| {
        ruling(&paced(), |nth| Request {
            cancelled_after: (nth % every == 0).then_some(after),
            ..FAST
        })
    };
    let found = [with(3, 100), with(3, 6000), with(1, 100)];
    assert_eq!(found, [Ruling::Met, Ruling::Missed, Ruling::Unknown]);
}

#[test]
fn each_class_must_meet_the_limits_by_itself() {
    let class = |weight| Class { weight, goodput: Some(limits()), ..Class::default() };
    let facts = Facts { classes: vec![class(99.0), class(1.0)], ..paced() };
    let rare = Request { class: 1, tpot: 60, ..FAST };
    assert_eq!(
        ruling(&facts, |nth| if nth % 200 == 0 { rare.clone() } else { FAST }),
        Ruling::Missed
    );
}

#[test]
fn a_growing_wait_is_the_servers_only_if_the_load_reached_it() {
    let capped = Facts { max_concurrency: Some(4), ..paced() };
    assert_eq!(ruling(&paced(), |nth| Request { ttft: 20 + nth, ..FAST }), Ruling::FallsBehind);
    assert_eq!(ruling(&capped, |nth| Request { ttft: 20 + nth, ..FAST }), Ruling::FallsBehind);
    for step in [1, 50] {
        assert_eq!(
            ruling(&capped, |nth| Request { queue: step * nth, ..FAST }),
            Ruling::NotReached
        );
    }
    // The medians of so wide a spread differ by chance.
    assert_eq!(
        ruling(&paced(), |nth| Request { ttft: nth * 769 % 4001 + nth / 4, ..FAST }),
        Ruling::Met
    );
    let closed = |slots| Facts { max_concurrency: Some(slots), ..Facts::default() };
    assert_eq!(
        [400, 401].map(|it| ruling(&closed(it), |_| FAST)),
        [Ruling::Met, Ruling::NotReached]
    );
}

fn merged(mut usual: Value, changes: Value) -> Value {
    usual.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap());
    usual
}

/// A result as vLLM writes it, of 200 requests at 20 a second.
fn result(changes: Value) -> Value {
    let usual = json!({
        "completed": 200, "request_rate": 20, "duration": 11.0, "total_output_tokens": 20_000,
        "median_ttft_ms": 50, "p99_ttft_ms": 90, "median_tpot_ms": 10, "p99_tpot_ms": 12,
    });
    merged(usual, changes)
}

fn ruling_on_file(content: Value) -> Ruling {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content.to_string()).unwrap();
    assess_figures(&read_points(file.path()).unwrap()[0], limits(), None).ruling(Thresholds::USUAL)
}

#[test]
fn figures_that_leave_room_for_too_many_misses_decide_nothing() {
    let ours = |spec| json!({ "client_limited": false, "cancelled": 50, "spec": spec });
    let classes = json!({ "spec": { "class": [{}, {}] } });
    let per_class = [json!({ "completed": 199 }), json!({ "completed": 1, "p99_tpot_ms": 70 })];
    let late = Vec::from_iter((0..200).map(|nth| if nth < 3 { 6.0 } else { 0.05 }));
    let closed = |changes| merged(json!({ "request_rate": "inf" }), changes);
    for (changes, expected) in [
        (json!({}), Ruling::Met),
        (json!({ "p99_tpot_ms": 51 }), Ruling::Missed),
        (json!({ "p99_tpot_ms": 45 }), Ruling::Met),
        (json!({ "p99_tpot_ms": 45, "failed": 1 }), Ruling::Unknown),
        (closed(json!({ "p99_tpot_ms": 45, "p99_ttft_ms": 4500 })), Ruling::Unknown),
        (json!({ "median_tpot_ms": -1.5 }), Ruling::Unknown),
        (json!({ "ttfts": late }), Ruling::Missed),
        (
            json!({ "duration": 14.0, "median_ttft_ms": 1500, "p99_ttft_ms": 3000 }),
            Ruling::FallsBehind,
        ),
        (json!({ "duration": 30.0, "max_concurrency": 2 }), Ruling::NotReached),
        (closed(json!({ "max_concurrency": 256 })), Ruling::NotReached),
        (closed(json!({ "tokenwire": ours(json!({ "cancel-after-ms": 100 })) })), Ruling::Met),
        (closed(json!({ "tokenwire": ours(json!({ "cancel-after-ms": 6000 })) })), Ruling::Unknown),
        (json!({ "tokenwire": classes }), Ruling::Unknown),
        (json!({ "tokenwire": classes, "per_class": per_class }), Ruling::Missed),
    ] {
        assert_eq!(ruling_on_file(result(changes.clone())), expected, "{changes}");
    }
}

#[test]
fn a_sweeps_row_without_evidence_hides_no_repeat_and_no_cancelled_request() {
    let with = |row, spec| {
        let own = json!({ "study": "sweep", "spec": spec });
        ruling_on_file(json!({ "tokenwire": own, "points": [result(row)] }))
    };
    // Two repeats whose P99s are this far from their mean of 40.
    let repeats = |apart: f64| {
        let (low, high) = (40.0 - 12.7 * apart, 40.0 + 12.7 * apart);
        json!({ "repeats": 2, "completed": 400, "p99_tpot_ms": 40, "p99_tpot_ms_low": low, "p99_tpot_ms_high": high })
    };
    assert_eq!([5.0, 20.0].map(|it| with(repeats(it), json!({}))), [Ruling::Met, Ruling::Unknown]);
    let cancelling = json!({ "cancel-share": 0.5, "cancel-after-ms": 6000 });
    assert_eq!(with(json!({}), cancelling), Ruling::Unknown);
}
