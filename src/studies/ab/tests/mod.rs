//! `ab` against simulated servers on a drifting machine, in virtual time.

use std::f64::consts::TAU;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde_json::Value;

use super::schedule::{Budget, Load, Schedule, Timing};
use super::{Measurer, Question};
use crate::analysis::compare::{Comparison, Side, Sources, findings};
use crate::metrics::{Columns, Figure, Pair, RunResult};
use crate::record::Nanos;
use crate::studies::StudyError;

const SLOTS: u64 = 4;
/// The seconds that a request takes at the usual speed of the machine.
const USUAL_REQUEST: f64 = 0.25;
const BUDGET: Nanos = Nanos::from_secs(120);

/// How the speed of the machine changes with time.
#[derive(Clone, Copy, Debug)]
enum Drift {
    /// By a fifth in each direction, once in 40 s.
    Swing,
    /// At random, by 10% in all, and with a memory of 20 s.
    Wander,
    /// A neighbour takes 30% of the speed for spells of about 10 s.
    Neighbour,
}

struct Machine {
    drift: Drift,
    /// How much longer B's requests take than A's.
    slowdown: f64,
    rng: Rng,
    now: f64,
    /// The phase of a swing, or the present level of another drift.
    state: f64,
}

impl Machine {
    fn new(drift: Drift, slowdown: f64, seed: u64) -> Self {
        let mut rng = Rng::seed_from_u64(seed);
        Self { drift, slowdown, state: rng.sample(StandardNormal), rng, now: 0.0 }
    }

    /// The factor on the time of the next wave of requests.
    fn slowness(&mut self) -> f64 {
        match self.drift {
            Drift::Swing => 1.0 + 0.2 * (TAU * (self.now / 40.0 + self.state)).sin(),
            Drift::Wander => {
                let kept = (-USUAL_REQUEST / 20.0).exp();
                let new: f64 = self.rng.sample(StandardNormal);
                self.state = kept * self.state + (1.0 - kept * kept).sqrt() * new;
                (0.1 * self.state).exp()
            }
            Drift::Neighbour => {
                self.state *= if self.rng.random_bool(USUAL_REQUEST / 10.0) { -1.0 } else { 1.0 };
                if self.state > 0.0 { 1.3 } else { 1.0 }
            }
        }
    }

    fn numbered(&mut self, side: usize, requests: u64, number: u64) -> RunResult {
        let mut run = self.run(side, requests);
        run.facts.pair = Some(Pair { study: "simulated".to_owned(), number });
        run
    }

    fn run(&mut self, side: usize, requests: u64) -> RunResult {
        let (mut columns, began) = (Columns::default(), self.now);
        for _ in 0..requests / SLOTS {
            let wave = USUAL_REQUEST * self.slowness() * [1.0, 1.0 + self.slowdown][side];
            for _ in 0..SLOTS {
                let mut noisy = |seconds: f64, spread: f64| {
                    Nanos::from_secs_f64(
                        seconds * (spread * self.rng.sample::<f64, _>(StandardNormal)).exp(),
                    )
                };
                let (ttft, decode) = (noisy(0.1 * wave, 0.2), noisy(0.9 * wave, 0.02));
                columns.ttfts.push(ttft);
                columns.e2els.push(ttft + decode);
            }
            self.now += wave;
        }
        let mut run = RunResult::default();
        (run.summary.counts.completed, run.summary.peak_concurrency) = (requests, SLOTS);
        columns.add_to(&mut run.summary);
        run.summary.duration = Nanos::from_secs_f64(self.now - began);
        for name in ["ttft.mean", "ttft.median", "e2el.mean", "e2el.median", "e2el.p90"] {
            let Some(figure @ Figure::Of(metric, statistic)) = Figure::named(name) else {
                continue;
            };
            let value = run.summary.samples(metric).statistic(statistic).map(Nanos::as_millis_f64);
            run.summary.figures.push((figure, value));
        }
        run
    }
}

impl Measurer for Machine {
    fn warm_up(&mut self, side: usize, requests: u64) -> Result<Timing, StudyError> {
        Ok(Timing { request: self.run(side, requests).summary.duration, ..Timing::default() })
    }

    fn pair(
        &mut self,
        order: [usize; 2],
        schedule: &Schedule,
        number: u64,
    ) -> Result<[RunResult; 2], StudyError> {
        Ok(order.map(|side| self.numbered(side, schedule.requests, number)))
    }

    fn time_spent(&self) -> Nanos {
        Nanos::from_secs_f64(self.now)
    }
}

fn ab(machine: &mut Machine, seed: u64) -> [Side; 2] {
    let budget = Budget { time: Some(BUDGET), requests: None };
    let question = Question { load: Load::Slots(SLOTS), budget, tolerances: Vec::new(), seed };
    let mut sides = <[Side; 2]>::default();
    question.answer(machine, &mut sides, &()).unwrap();
    assert!(machine.time_spent() < BUDGET.times(1.03));
    sides
}

/// One run of each side, which together take about as long as `ab` may.
fn two_plain_runs(machine: &mut Machine, _seed: u64) -> [Side; 2] {
    let waves = (BUDGET.as_secs_f64() / 2.0 / USUAL_REQUEST) as u64;
    [0, 1].map(|side| Side::from_iter([machine.run(side, waves * SLOTS)]))
}

/// In how many of `trials` comparisons any figure is called better, and in how many worse.
fn called_changed(
    measure: fn(&mut Machine, u64) -> [Side; 2],
    (drift, slowdown): (Drift, f64),
    trials: u64,
) -> [u64; 2] {
    let (mut counts, mut seconds) = ([0; 2], 0.0);
    for seed in 0..trials {
        let mut machine = Machine::new(drift, slowdown, seed);
        let comparison = Comparison::of(measure(&mut machine, seed), &[]).unwrap();
        let sources = Sources { names: Default::default(), records: None };
        let rows = Vec::from_iter(
            findings(&comparison, sources).rows.iter().map(|it| serde_json::json!(it)),
        );
        for (count, verdict) in counts.iter_mut().zip(["better", "worse"]) {
            *count += u64::from(rows.iter().any(|row: &Value| row["verdict"] == verdict));
        }
        seconds += machine.now / trials as f64;
    }
    println!(
        "{drift:?}, {slowdown}: better and worse in {counts:?} of {trials}, in {seconds:.0} s"
    );
    counts
}

#[test]
fn equal_servers_are_called_different_in_at_most_one_percent_of_comparisons() {
    let alarms = [Drift::Swing, Drift::Wander, Drift::Neighbour]
        .map(|drift| called_changed(ab, (drift, 0.0), 100).iter().sum::<u64>());
    assert!(alarms.iter().sum::<u64>() <= 3, "{alarms:?}");
}

#[test]
fn a_slowdown_of_five_percent_is_found_under_drift() {
    for (drift, least) in [(Drift::Swing, 50), (Drift::Wander, 45), (Drift::Neighbour, 5)] {
        let [better, worse] = called_changed(ab, (drift, 0.05), 50);
        assert!(better == 0 && worse >= least, "{drift:?}: {better} better, {worse} worse");
    }
}

#[test]
fn two_plain_runs_in_the_same_time_miss_that_slowdown() {
    for drift in [Drift::Swing, Drift::Wander, Drift::Neighbour] {
        let alarms = called_changed(two_plain_runs, (drift, 0.0), 100);
        let [_, found] = called_changed(two_plain_runs, (drift, 0.05), 50);
        assert!(alarms.iter().sum::<u64>() <= 10 && found <= 10, "{drift:?}: {alarms:?}, {found}");
    }
}

#[test]
fn a_clear_answer_ends_the_study_early() {
    let mut machine = Machine::new(Drift::Swing, 0.5, 1);
    ab(&mut machine, 1);
    assert!(machine.now < 60.0, "{} s", machine.now);
}

#[test]
fn a_side_that_is_quick_only_in_the_ramps_is_not_better() {
    let mut machine = Machine::new(Drift::Swing, 0.0, 1);
    let mut block = |side: usize, number| {
        let mut run = machine.numbered(side, 4 * SLOTS, number);
        let in_ramps = Nanos::from_millis([250, 50][side]);
        let e2els = [in_ramps, Nanos::from_millis(250 + number % 3), in_ramps];
        let e2els = [0, 1, 1, 2].into_iter().flat_map(|wave| [e2els[wave]; SLOTS as usize]);
        Columns { e2els: e2els.collect(), ..Columns::default() }.add_to(&mut run.summary);
        run
    };
    let sides = [0, 1].map(|side| Side::from_iter((1..=12).map(|number| block(side, number))));
    let sources = Sources { names: Default::default(), records: None };
    let rows = serde_json::json!(findings(&Comparison::of(sides, &[]).unwrap(), sources).rows);
    let e2el = rows.as_array().unwrap().iter().find(|row| row["figure"] == "mean_e2el_ms").unwrap();
    assert_eq!((&e2el["change_share"], &e2el["verdict"]), (&0.0.into(), &"no clear change".into()));
}

#[test]
fn a_few_slow_blocks_count_in_full_in_a_mean() {
    let mut machine = Machine::new(Drift::Swing, 0.0, 1);
    let mut block = |side: usize, number| {
        let mut run = machine.numbered(side, 4 * SLOTS, number);
        let e2el = Nanos::from_millis(if side == 1 && number <= 3 { 500 } else { 100 });
        Columns { e2els: vec![e2el; 4 * SLOTS as usize], ..Columns::default() }
            .add_to(&mut run.summary);
        run
    };
    let sides = [0, 1].map(|side| Side::from_iter((1..=12).map(|number| block(side, number))));
    let sources = Sources { names: Default::default(), records: None };
    let rows = serde_json::json!(findings(&Comparison::of(sides, &[]).unwrap(), sources).rows);
    let e2el = rows.as_array().unwrap().iter().find(|row| row["figure"] == "mean_e2el_ms").unwrap();
    assert_eq!(e2el["change_share"], 1.0);
}
