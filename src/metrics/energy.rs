//! The GPUs' energy over a run, from the pages of DCGM exporters.
//!
//! An exporter repeats its last reading until it takes the next, by default for 30 s. So a value says
//! something only at the moment when it changes. The mean power between such moments stands for the run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::model::{Energy, EnergyTrouble, Instant, Nanos};
use crate::wire::prometheus;

/// In millijoules, and in watts.
const COUNTER: &str = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION";
const GAUGE: &str = "DCGM_FI_DEV_POWER_USAGE";
/// DCGM prints a missing value as 2³¹, 2⁴⁷ or 2⁶³, or a little less.
const REAL_MILLIJOULES: Range<f64> = 1.0..1.4e14;
const REAL_WATTS: Range<f64> = 0.001..1e5;
/// The changes must span this share of the run, and this long.
const LEAST_COVER: (f64, Nanos) = (0.5, Nanos::from_secs(1));
/// A change's moment must be known to within this share of the run, or this long.
const MOST_DOUBT: (f64, Nanos) = (0.03, Nanos::from_millis(300));

#[derive(Default)]
pub struct EnergyWatch {
    /// The values of the `gpu` or `UUID` label that count. Empty for all.
    wanted: Vec<String>,
    /// By UUID, or else by exporter and labels.
    gpus: BTreeMap<(Option<usize>, String), Gpu>,
    /// The exporters that showed any, and those of `wanted` that were among them.
    answered: BTreeSet<usize>,
    found: BTreeSet<String>,
}

#[derive(Default)]
struct Gpu {
    /// The first that showed it. Another's readings would be of other moments.
    exporter: usize,
    counter: Readings,
    gauge: Readings,
}

#[derive(Default)]
struct Readings {
    last: Option<(Instant, f64)>,
    changes: Vec<Change>,
}

#[derive(Clone, Copy)]
struct Change {
    /// The middle and the length of the time in which it came.
    at: Instant,
    doubt: Nanos,
    value: f64,
}

impl EnergyWatch {
    pub fn of(wanted: Vec<String>) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub fn handle_page(&mut self, exporter: usize, page: &str, at: Instant) {
        for sample in prometheus::samples(page).filter(|it| [COUNTER, GAUGE].contains(&it.name)) {
            let labels =
                ["gpu", "UUID", "Hostname"].map(|name| sample.label(name).unwrap_or_default());
            let names = Vec::from_iter(
                self.wanted.iter().filter(|it| labels[..2].contains(&&***it)).cloned(),
            );
            if names.is_empty() && !self.wanted.is_empty() {
                continue;
            }
            self.found.extend(names);
            self.answered.insert(exporter);
            // A GPU has a line for each of its pods and MIG slices, all with the whole board's value.
            let key = sample
                .label("UUID")
                .map_or((Some(exporter), labels.join(" ")), |id| (None, id.to_owned()));
            let gpu = self.gpus.entry(key).or_insert(Gpu { exporter, ..Gpu::default() });
            match sample.name {
                _ if gpu.exporter != exporter => {}
                COUNTER if REAL_MILLIJOULES.contains(&sample.value) => {
                    gpu.counter.add(at, sample.value)
                }
                GAUGE if REAL_WATTS.contains(&sample.value) => gpu.gauge.add(at, sample.value),
                _ => {}
            }
        }
    }

    /// A sum that lacks one GPU would be wrong, so each of the `exporters` and of their GPUs must tell.
    pub fn conclude(
        &self,
        exporters: usize,
        run: &Range<Instant>,
    ) -> Result<Energy, EnergyTrouble> {
        if self.answered.len() < exporters || self.wanted.iter().any(|id| !self.found.contains(id))
        {
            return Err(EnergyTrouble::NoGpu);
        }
        let (duration, mut watts, mut cover) = (run.end - run.start, 0.0, 1.0_f64);
        for Gpu { counter, gauge, .. } in self.gpus.values() {
            counter.last.or(gauge.last).ok_or(EnergyTrouble::Blank)?;
            let is_enough = |(_, span): &(f64, Nanos)| {
                *span >= duration.times(LEAST_COVER.0).max(LEAST_COVER.1)
            };
            let sums = [counter.counted(run), gauge.integrated(run)];
            let (joules, span) =
                sums.into_iter().find(is_enough).ok_or(EnergyTrouble::TooFewReadings)?;
            watts += joules / span.as_secs_f64();
            cover = cover.min(span.share_of(duration));
        }
        Ok(Energy { gpus: self.gpus.len(), watts, cover })
    }
}

impl Readings {
    fn add(&mut self, at: Instant, value: f64) {
        match self.last {
            Some((before, _)) if before == at => return,
            Some((before, old)) if old != value => {
                self.changes.push(Change {
                    at: before + (at - before) / 2,
                    doubt: at - before,
                    value,
                });
            }
            _ => {}
        }
        self.last = Some((at, value));
    }

    /// The joules that a counter gained, and over how long. It falls when the driver is loaded
    /// again, and leaps after a false reading.
    fn counted(&self, run: &Range<Instant>) -> (f64, Nanos) {
        let rises = self.changes.chunk_by(|before, after| {
            let longest = after.at - before.at + before.doubt + after.doubt;
            REAL_WATTS.contains(&((after.value - before.value) / 1e3 / longest.as_secs_f64()))
        });
        sum(rises.filter_map(|rise| {
            let mut timed = rise.iter().filter(|it| it.is_timed_within(run));
            let (first, last) = (timed.next()?, timed.next_back()?);
            Some(((last.value - first.value) / 1e3, last.at - first.at))
        }))
    }

    /// The same by trapezoids, for a gauge.
    fn integrated(&self, run: &Range<Instant>) -> (f64, Nanos) {
        let pairs = self
            .changes
            .array_windows()
            .filter(|pair: &&[_; 2]| pair.iter().all(|it| it.is_timed_within(run)));
        sum(pairs
            .map(|[a, b]| ((a.value + b.value) / 2.0 * (b.at - a.at).as_secs_f64(), b.at - a.at)))
    }
}

impl Change {
    fn is_timed_within(&self, run: &Range<Instant>) -> bool {
        run.contains(&self.at)
            && self.doubt <= (run.end - run.start).times(MOST_DOUBT.0).max(MOST_DOUBT.1)
    }
}

fn sum(parts: impl Iterator<Item = (f64, Nanos)>) -> (f64, Nanos) {
    parts.fold((0.0, Nanos::ZERO), |(joules, span), (more, longer)| (joules + more, span + longer))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The watts of a run from 10 s to 10 + `seconds`. `page` gets the time of the exporter's last refresh.
    fn watts(
        seconds: u64,
        refresh_ms: u64,
        page: impl Fn(f64) -> String,
    ) -> Result<u64, EnergyTrouble> {
        let at = |ms| Instant(Nanos::from_millis(ms));
        let mut watch = EnergyWatch::of(Vec::from_iter(
            ["0", "GPU-b"]
                .into_iter()
                .filter(|id| page(0.0).contains(&format!("\"{id}\"")))
                .map(str::to_owned),
        ));
        for ms in (9_950..10_000 + seconds * 1000).step_by(100) {
            watch.handle_page(0, &page((ms - ms % refresh_ms) as f64 / 1e3), at(ms));
        }
        Ok(watch.conclude(1, &(at(10_000)..at(10_000 + seconds * 1000)))?.watts.round() as u64)
    }

    fn counter(labels: &str, joules: f64) -> String {
        format!("{COUNTER}{{{labels}}} {}\n", joules * 1e3)
    }

    #[test]
    fn each_wanted_gpu_counts_once_whatever_the_refresh() {
        let page = |t: f64| {
            let gpus = [
                (r#"gpu="0",pod="a""#, 300.0),
                (r#"gpu="0",pod="b""#, 300.0),
                (r#"gpu="1",UUID="GPU-b""#, 150.0),
                (r#"gpu="2""#, 70.0),
            ];
            gpus.map(|(labels, watts)| counter(labels, 5e6 + watts * t)).concat()
        };
        assert_eq!(
            [watts(3, 10, page), watts(5, 1000, page), watts(100, 30_000, page)],
            [Ok(450); 3]
        );
        assert_eq!(
            [watts(15, 30_000, page), watts(45, 30_000, page)],
            [Err(EnergyTrouble::TooFewReadings); 2]
        );
    }

    #[test]
    fn a_gpu_that_two_exporters_show_counts_once_and_one_that_none_shows_is_missed() {
        let found = |wanted: &[&str]| {
            let mut watch = EnergyWatch::of(wanted.iter().map(|it| (*it).to_owned()).collect());
            let at = |tenths: u64| Instant(Nanos::from_millis(100 * tenths));
            for (tenths, exporter) in (0..100).flat_map(|tenths| [(tenths, 0), (tenths, 1)]) {
                watch.handle_page(
                    exporter,
                    &counter(r#"UUID="a""#, 9.0 + 30.0 * tenths as f64),
                    at(tenths),
                );
            }
            watch.conclude(2, &(at(0)..at(100))).map(|it| it.watts.round())
        };
        assert_eq!([found(&[]), found(&["a", "b"])], [Ok(300.0), Err(EnergyTrouble::NoGpu)]);
    }

    #[test]
    fn a_reset_a_blank_and_an_outage_cost_only_their_own_time() {
        let page = |t: f64| match t {
            13.0..14.0 => counter(r#"gpu="0""#, 9.223_372_036_854_776e15),
            15.0..15.5 => counter(r#"gpu="0""#, 7.0),
            20.0..23.0 => String::new(),
            ..17.0 => counter(r#"gpu="0""#, 5e6 + 200.0 * t),
            _ => counter(r#"gpu="0""#, 200.0 * (t - 16.9)),
        };
        assert_eq!(watts(20, 500, page), Ok(200));
    }

    #[test]
    fn the_gauge_stands_in_for_a_blank_counter_and_nothing_for_both() {
        let page = |watts: f64| {
            format!("{COUNTER}{{gpu=\"0\"}} 9223372036854775794\n{GAUGE}{{gpu=\"0\"}} {watts}\n")
        };
        assert_eq!(watts(20, 1000, |t| page(100.0 + t % 2.0 * 50.0)), Ok(125));
        assert_eq!(watts(20, 1000, |_| page(100.0)), Err(EnergyTrouble::TooFewReadings));
        let one_blank = |t| page(140_737_488_355_328.0) + &counter(r#"UUID="GPU-b""#, 99.0 * t);
        assert_eq!(watts(20, 1000, one_blank), Err(EnergyTrouble::Blank));
        assert_eq!(watts(20, 1000, |_| "up 1".to_owned()), Err(EnergyTrouble::NoGpu));
    }
}
