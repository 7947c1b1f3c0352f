//! The studies against simulated servers, on a virtual clock.

use super::capacity::{Bracket, Capacity, Goal};
use super::{Point, Runner, StudyError};
use crate::analysis::MeasuredRun;
use crate::analysis::judge::{Judge, Ruling, Thresholds};
use crate::metrics::{Facts, Figure, GoodputLimits, Metric, Observer, RequestFigures, Statistic};
use crate::record::{Failure, Instant, Nanos, Origin, Outcome, Pace, Rate, Record, Tokens};
use crate::run::config::Config;
use crate::studies::capacity::Search;
use crate::workload::{Arrivals, Seeds};

/// Serves each request in 100 ms, first come first served, with the first token after 20 ms.
struct Slots {
    count: usize,
    /// The client sends no faster than this.
    client_rate: f64,
    is_poisson: bool,
}

impl Runner for Slots {
    fn measure(
        &mut self,
        point: &Point,
        observer: &mut dyn Observer,
    ) -> Result<MeasuredRun, StudyError> {
        let load = &point.config.load;
        let (rate, count) = (load.request_rate, load.num_prompts.unwrap() as usize);
        let pace = rate.map_or(Pace::Unpaced, |rate| Pace::Rate(Rate(rate)));
        observer.handle_start(
            Origin::default(),
            &Facts { requests: Some(count as u64), pace, ..Facts::default() },
        );
        let mut ends = Vec::new();
        let arrivals = |rate| {
            Arrivals::new(
                Rate(rate),
                if self.is_poisson { 1.0 } else { f64::INFINITY },
                count as u64,
                Seeds { shape: 0, text: 0 },
            )
        };
        let mut arrivals = rate.map(arrivals);
        while ends.len() < count && !observer.has_seen_enough() {
            let nth = ends.len();
            let end_before =
                |back: usize| nth.checked_sub(back).map_or(0.0, |earlier| ends[earlier]);
            let due = match &mut arrivals {
                Some(arrivals) => arrivals.next().unwrap().as_secs_f64(),
                None => end_before(load.max_concurrency.unwrap()),
            };
            let sent = due.max(nth as f64 / self.client_rate);
            let taken = sent.max(end_before(self.count));
            let mut record = Record::default();
            (record.tags.sample, record.sending.due) =
                (nth as u64, Instant(Nanos::from_secs_f64(due)));
            record.sending.send_lag = Nanos::from_secs_f64(sent - due);
            let figures = RequestFigures {
                ttft: Some(Nanos::from_secs_f64(taken + 0.02 - sent)),
                tpot: Some(Nanos::from_millis(10)),
                queue_time: Some(record.sending.send_lag),
                ..RequestFigures::of(&record, (Tokens(9), Default::default()), None)
            };
            observer.handle_record(&record, &figures);
            ends.push(taken + 0.1);
        }
        let mut measured = MeasuredRun::default();
        measured.result.summary.figures =
            vec![(Figure::Of(Metric::E2el, Statistic::Median), Some(100.0))];
        Ok(measured)
    }
}

fn search(mut server: Slots, search: Search, ttft: Option<u64>, tpot: u64) -> Capacity {
    let limits = GoodputLimits {
        itl: None,
        ttft: ttft.map(Nanos::from_millis),
        tpot: Some(Nanos::from_millis(tpot)),
        e2el: None,
    };
    let mut capacity = Capacity::new(
        Goal {
            search,
            limits,
            attainment: 0.99,
            has_random_arrivals: server.is_poisson,
            ..Goal::default()
        },
        Config::default(),
    );
    capacity.run(&mut server, |_| ()).unwrap();
    capacity
}

#[test]
fn the_bracket_is_within_five_percent_of_slots_over_service_time() {
    for count in [1, 3, 8, 100] {
        for ttft in [Some(50), Some(200), Some(60_000), None] {
            let found = search(
                Slots { count, client_rate: f64::INFINITY, is_poisson: false },
                Search::Rate,
                ttft,
                30,
            );
            let [low, high] = [found.bracket().low, found.bracket().high.unwrap()]
                .map(|rate| rate / (count as f64 * 10.0));
            assert!(0.95 < low && low < high && high < 1.05, "{count} {ttft:?}: {low} to {high}");
        }
    }
}

#[test]
fn under_poisson_arrivals_the_bracket_is_near_the_long_runs_capacity() {
    let server = || Slots { count: 4, client_rate: f64::INFINITY, is_poisson: true };
    let Bracket { low, high } = search(server(), Search::Rate, Some(200), 30).bracket();
    let long_run_meets = |rate: f64| {
        let mut judge = Judge::new(
            GoodputLimits { ttft: Some(Nanos::from_millis(200)), ..GoodputLimits::default() },
            Thresholds { allowance: 1.0, ..Thresholds::USUAL },
            0,
        );
        let mut point = Point { name: None, config: Config::default() };
        (point.config.load.request_rate, point.config.load.num_prompts) =
            (Some(rate), Some(200_000));
        server().measure(&point, &mut judge).unwrap();
        judge.conclude(&Default::default()).0.share_met() >= Some(0.99)
    };
    assert!(
        long_run_meets(low * 0.95) && !long_run_meets(high.unwrap() * 1.05),
        "{low} to {high:?}"
    );
}

#[test]
fn concurrency_is_found_exactly() {
    // Up to twice the slots, a request waits for one other at most.
    let found = search(
        Slots { count: 6, client_rate: f64::INFINITY, is_poisson: false },
        Search::Concurrency,
        Some(150),
        30,
    );
    assert_eq!((found.bracket().low, found.bracket().high), (12.0, Some(13.0)));
}

#[test]
fn limits_that_a_lone_request_misses_end_the_search_at_once() {
    let found = search(
        Slots { count: 6, client_rate: f64::INFINITY, is_poisson: false },
        Search::Rate,
        None,
        5,
    );
    assert_eq!((found.bracket().low, found.bracket().high, found.trials.len()), (0.0, None, 1));
}

#[test]
fn a_slow_client_is_not_taken_for_the_servers_capacity() {
    let found = search(
        Slots { count: 100, client_rate: 300.0, is_poisson: false },
        Search::Rate,
        Some(200),
        30,
    );
    assert!(
        found.bracket().high.is_none() && (found.bracket().low / 300.0 - 1.0).abs() < 0.05,
        "{} {:?}",
        found.bracket().low,
        found.bracket().high
    );
    assert!(
        found.trials.iter().all(|trial| matches!(trial.ruling, Ruling::Met | Ruling::ClientLate))
    );
}

/// Judges four conversations of 48 turns, with a goal of 90%. `turn` ends a conversation by failing.
fn judge_conversations(turn: impl Fn(u64, u32) -> Option<Nanos>) -> (Ruling, u64) {
    let limits = GoodputLimits { ttft: Some(Nanos::from_millis(200)), ..GoodputLimits::default() };
    let thresholds = Thresholds { allowance: 0.1, ..Thresholds::USUAL };
    let (mut judge, mut sent) = (Judge::new(limits, thresholds, 0), 0);
    judge.handle_start(
        Origin::default(),
        &Facts { requests: Some(4), most_requests: 48, ..Facts::default() },
    );
    for sample in 0..4 {
        for nth in 0..48 {
            let (mut record, ttft) = (Record::default(), turn(sample, nth));
            (record.tags.sample, record.tags.turn) = (sample, nth);
            if ttft.is_none() {
                record.outcome = Outcome::Failure(Failure::status(503, String::new()));
                record.unsent_turns = u64::from(47 - nth);
            }
            let figures = RequestFigures::of(&record, (Tokens(9), Default::default()), None);
            judge.handle_record(&record, &RequestFigures { ttft, ..figures });
            sent += 1;
            if judge.has_seen_enough() {
                return (judge.conclude(&Default::default()).0.ruling(thresholds), sent);
            } else if ttft.is_none() {
                break;
            }
        }
    }
    (judge.conclude(&Default::default()).0.ruling(thresholds), sent)
}

#[test]
fn long_conversations_are_judged_by_all_their_turns() {
    let late_now_and_then =
        |_, turn| Some(Nanos::from_millis(if turn % 16 == 0 { 400 } else { 9 }));
    assert_eq!(judge_conversations(late_now_and_then), (Ruling::Met, 192));
    let refuses_the_last = |sample, _| (sample < 3).then_some(Nanos::from_millis(9));
    assert_eq!(judge_conversations(refuses_the_last), (Ruling::Missed, 145));
}
