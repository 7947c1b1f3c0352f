use super::Lines;
use super::choice::{Doubt, RankBy, choose};
use super::leaders::{Rivalry, ranges};
use super::mismatch::mismatches;
use super::point::{Point, WithinLimits};
use crate::analysis::study_file::StoredPoint;
use crate::metrics::{Cause, Figure, GoodputLimits, Hardware, Metric, RunResult, Statistic, Total};
use crate::record::{Nanos, Tokens};

/// A point's concurrency, output throughput, median TPOT and P99 TTFT.
type Figures = (usize, f64, f64, f64);

fn stored((concurrency, throughput, tpot, ttft): Figures) -> StoredPoint {
    let mut result = RunResult::default();
    result.facts.max_concurrency = Some(concurrency);
    let counts = &mut result.summary.counts;
    (counts.completed, counts.input_tokens, counts.output_tokens) =
        (100, Tokens(5000), Tokens(2000));
    counts.samples = 1000;
    result.summary.figures = vec![
        (Figure::Total(Total::OutputThroughput), Some(throughput)),
        (Figure::Of(Metric::Tpot, Statistic::Median), Some(tpot)),
        (Figure::Of(Metric::Ttft, Statistic::Percentile(99.0)), Some(ttft)),
    ];
    StoredPoint { result, ..StoredPoint::default() }
}

fn limit(metric: Metric, millis: u64) -> GoodputLimits {
    GoodputLimits::of(&[(metric, Nanos::from_millis(millis))]).unwrap()
}

/// Against a leader that serves 1000 within a TTFT of 100 ms, on as many GPUs as the first of `gpus`.
fn against(rival: &[Figures], gpus: [Option<u32>; 2], adjust: fn(&mut StoredPoint)) -> Lines {
    let leader = [(1, 100.0, 10.0, 20.0), (16, 1000.0, 12.0, 90.0), (64, 1100.0, 20.0, 900.0)];
    let limits = Some(limit(Metric::Ttft, 100));
    let [first, second] = gpus.map(|gpus| Hardware { gpus, hour_price: None });
    let own = rival.iter().map(|it| {
        let mut point = stored(*it);
        adjust(&mut point);
        ("b".to_owned(), Point::new(point, second, limits))
    });
    let all = leader
        .into_iter()
        .rev()
        .map(|it| ("a".to_owned(), Point::new(stored(it), first, limits)))
        .chain(own);
    Lines::of(all.collect(), limits)
}

fn decided(lines: &Lines) -> (Option<usize>, Option<Doubt>) {
    let choice = choose(lines, RankBy::Throughput).unwrap();
    (choice.leader.map(|it| it.0), choice.doubt)
}

#[test]
fn a_leader_wins_only_if_no_other_load_could_change_that() {
    let cases: [(&[Figures], _); 13] = [
        (&[(16, 400.0, 12.0, 50.0), (64, 380.0, 30.0, 500.0)], None),
        (&[(16, 900.0, 12.0, 50.0), (64, 850.0, 30.0, 500.0)], Some(Doubt::LoadsTooFarApart(1))),
        (&[(8, 500.0, 12.0, 50.0), (16, 700.0, 12.0, 500.0)], None),
        (&[(8, 500.0, 12.0, 50.0), (16, 510.0, 12.0, 80.0)], None),
        (&[(8, 500.0, 30.0, 50.0)], Some(Doubt::NotPushed(1))),
        (&[(4, 400.0, 10.0, 50.0), (5, 416.0, 10.0, 50.0)], Some(Doubt::NotPushed(1))),
        (&[(4, 400.0, 10.0, 50.0), (256, 90.0, 99.0, 900.0)], Some(Doubt::LoadsTooFarApart(1))),
        (&[(4, 400.0, 10.0, 50.0), (8, 90.0, 99.0, 900.0)], None),
        (&[(1, 50.0, 12.0, 500.0)], None),
        (&[(16, 990.0, 12.0, 50.0)], Some(Doubt::WithinNoise(1))),
        (&[(8, 500.0, 11.0, 50.0), (64, 2000.0, 20.0, 500.0)], Some(Doubt::LoadsTooFarApart(1))),
        (&[(1, 100.0, 10.0, 50.0), (8, 700.0, 11.0, 50.0)], Some(Doubt::NotPushed(1))),
        (&[(8, 500.0, 11.0, 50.0), (8, 505.0, 11.0, 50.0)], Some(Doubt::NotPushed(1))),
    ];
    for (rival, doubt) in cases {
        assert_eq!(decided(&against(rival, [None; 2], |_| ())), (Some(0), doubt), "{rival:?}");
    }
}

#[test]
fn a_concurrency_that_too_few_samples_never_made_shows_no_saturation() {
    let rival = [(8, 500.0, 12.0, 50.0), (12, 500.0, 12.0, 50.0)];
    let doubt = |adjust| decided(&against(&rival, [None; 2], adjust)).1;
    assert_eq!(doubt(|_| ()), None);
    assert_eq!(doubt(|it| it.result.summary.counts.samples = 8), Some(Doubt::LoadNotReached(1)));
    // These take two waves at either concurrency.
    assert_eq!(doubt(|it| it.result.summary.counts.samples = 16), Some(Doubt::NotPushed(1)));
}

#[test]
fn the_cheapest_is_chosen_too_where_prices_differ() {
    let rival = [(8, 700.0, 12.0, 50.0), (16, 750.0, 12.0, 500.0)];
    let cheapest = |prices: [f64; 2]| {
        let mut lines = against(&rival, [Some(1); 2], |_| ());
        for (line, price) in lines.all.iter_mut().zip(prices) {
            line.points.iter_mut().for_each(|point| point.hardware.hour_price = Some(price));
        }
        choose(&lines, RankBy::Cost).map(|choice| (choice.leader.unwrap().0, choice.doubt))
    };
    assert_eq!(
        [[2.0, 2.0], [4.0, 1.0], [1.0, 4.0]].map(cheapest),
        [None, Some((1, None)), Some((0, None))]
    );
}

#[test]
fn other_pauses_are_other_work() {
    let point = |label: &str, scale: f64| {
        let mut point = stored((1, 100.0 * scale, 10.0, 20.0));
        point.result.facts.spec = serde_json::json!({ "time-scale": scale }).as_object().cloned();
        (label.to_owned(), Point::new(point, Hardware::default(), Some(limit(Metric::Ttft, 100))))
    };
    let lines = Lines::of(vec![point("a", 1.0), point("b", 10.0)], Some(limit(Metric::Ttft, 100)));
    assert_eq!(
        (&*mismatches(&lines)[0].what, decided(&lines).1),
        ("time-scale", Some(Doubt::OtherWork))
    );
}

#[test]
fn throughput_is_compared_for_each_gpu_or_not_at_all() {
    let rival = [(8, 700.0, 12.0, 50.0), (16, 750.0, 12.0, 500.0)];
    assert_eq!(decided(&against(&rival, [Some(2), Some(1)], |_| ())), (Some(1), None));
    assert_eq!(decided(&against(&rival, [Some(2), None], |_| ())).1, Some(Doubt::OtherUnits));
}

#[test]
fn other_work_wide_intervals_and_a_limited_client_leave_it_open() {
    let doubt = |rival, adjust| decided(&against(&[rival], [None; 2], adjust)).1;
    let (slow, late) = ((8, 800.0, 30.0, 50.0), (32, 1500.0, 30.0, 500.0));
    assert_eq!(
        doubt(slow, |it| it.result.summary.counts.input_tokens = Tokens(9000)),
        Some(Doubt::OtherWork)
    );
    assert_eq!(
        doubt(slow, |it| it.intervals =
            vec![(Figure::Total(Total::OutputThroughput), [500.0, 1100.0])]),
        Some(Doubt::WithinNoise(1))
    );
    assert_eq!(
        doubt(late, |it| it.result.summary.audit.causes.push(Cause::Recorded)),
        Some(Doubt::ClientLimited(1))
    );
}

#[test]
fn lengths_differ_within_a_line_too_but_not_by_chance() {
    let differs = |inputs: [u64; 2]| {
        let point = |input| {
            let mut point = stored((1, 100.0, 10.0, 20.0));
            point.result.summary.counts.input_tokens = Tokens(input);
            ("a".to_owned(), Point::new(point, Hardware::default(), None))
        };
        !mismatches(&Lines::of(inputs.map(point).into(), None)).is_empty()
    };
    assert_eq!([[5000, 5500], [5010, 5520], [5010, 9020]].map(differs), [true, false, true]);
}

#[test]
fn a_point_with_failures_neither_wins_nor_joins_the_front() {
    let lines =
        against(&[(8, 5000.0, 50.0, 50.0)], [None; 2], |it| it.result.summary.counts.failed = 2);
    assert_eq!(decided(&lines).0, Some(0));
    assert_eq!(Vec::from_iter(lines.front().iter().map(|it| it.1)), [100.0, 1000.0, 1100.0]);
    let beaten = against(&[(8, 900.0, 15.0, 50.0), (9, 1050.0, 16.0, 50.0)], [None; 2], |_| ());
    assert_eq!(
        Vec::from_iter(beaten.front().iter().map(|it| it.1)),
        [100.0, 1000.0, 1050.0, 1100.0]
    );
}

#[test]
fn a_limit_that_no_percentile_settles_needs_the_runs_own_goodput() {
    let within_limits = |metric, millis, own: Option<(u64, f64)>| {
        let mut point = stored((1, 100.0, 10.0, 20.0));
        point.result.facts.selection.goodput = own.map(|(millis, _)| limit(metric, millis));
        point.result.summary.figures.extend([
            (Figure::Of(Metric::Itl, Statistic::Percentile(99.0)), Some(15.0)),
            (Figure::Total(Total::RequestThroughput), Some(1.0)),
            (Figure::Total(Total::RequestGoodput), own.map(|(_, share)| share)),
        ]);
        Point::new(point, Hardware::default(), Some(limit(metric, millis))).within_limits()
    };
    assert_eq!(
        [9, 11].map(|it| within_limits(Metric::Tpot, it, None)),
        [WithinLimits::Missed, WithinLimits::Unknown]
    );
    assert_eq!(
        [14, 50].map(|it| within_limits(Metric::Itl, it, None)),
        [WithinLimits::Missed, WithinLimits::Unknown]
    );
    let own = [(40, 0.99), (60, 1.0), (60, 0.9), (40, 0.9)]
        .map(|it| within_limits(Metric::Itl, 50, Some(it)));
    assert_eq!(
        own,
        [WithinLimits::Met, WithinLimits::Unknown, WithinLimits::Missed, WithinLimits::Unknown]
    );
}

#[test]
fn each_range_of_speed_has_its_leader_or_its_doubt() {
    let leads = |rival: &[Figures]| {
        let ranges = ranges(&against(rival, [None; 2], |_| ())).into_iter();
        Vec::from_iter(ranges.map(|it| (it.until.round(), it.lead.leader, it.lead.rivals)))
    };
    // The first line serves 1100 at 50 tokens/s per user, 1000 at 83 and 100 at 100.
    let quick_but_small = [(1, 200.0, 5.0, 20.0), (2, 400.0, 8.0, 20.0), (4, 410.0, 16.0, 20.0)];
    let level = Some((vec![1], Rivalry::WithinNoise));
    assert_eq!(leads(&quick_but_small), [(94.0, 0, None), (95.0, 0, level), (200.0, 1, None)]);
    let never_pushed = leads(&quick_but_small[..2]);
    assert_eq!(never_pushed[0], (94.0, 0, Some((vec![1], Rivalry::NotPushed))));
}
