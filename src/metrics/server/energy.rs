//! The GPUs' mean power during a run, from the pages of NVIDIA's dcgm-exporter.
//!
//! An exporter usually refreshes its values less often than it is read. So only the moments at
//! which a value changed are used, each known to within the time between two readings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::prometheus;
use super::samples::{GpuReading, GpuSample, Monitored, Offset};
use crate::record::Nanos;

/// The power that the GPUs drew during a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Energy {
    pub gpus: usize,
    /// The mean power of all the GPUs together.
    pub watts: f64,
    /// The share of the run that was measured.
    pub coverage: f64,
}

/// Why the exporters' readings give no energy figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnergyTrouble {
    #[error(
        "an exporter did not answer, or lacked the GPUs' energy and power. Check --gpu-metrics, \
         and any --gpu-ids"
    )]
    NoGpu,
    #[error("the exporter has only blank values for a GPU. --gpu-ids picks the others")]
    Blank,
    #[error(
        "the run was too short for the exporter's refresh or its slow answers, or its readings \
         never changed. Run for four refreshes and at least 2 s, or start dcgm-exporter with -c 1000"
    )]
    TooFewReadings,
    /// One address answered for several machines, and too rarely for each of them to be measured.
    #[error(
        "one address answered for several machines, as a load balancer does. Give \
         --gpu-metrics each machine's own exporter"
    )]
    SeveralExporters,
}

/// dcgm-exporter 4.9 renamed its fields, and counts whole joules instead of millijoules.
const MILLIJOULES: &str = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION";
const JOULES: &str = "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL";
const WATTS: [&str; 2] = ["DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_BOARD_POWER_WATTS"];
/// DCGM prints a missing value as 2³¹, 2⁴⁷ or 2⁶³, or a little less. Only values in these ranges
/// are real.
const REAL_JOULES: Range<f64> = 0.001..1.4e11;
const REAL_WATTS: Range<f64> = 0.001..1e5;
/// If a counter rises faster than this, the two readings are not from the same board.
const MOST_BOARD_WATTS: f64 = 5e3;
/// A GPU's power is reported only if its first and its last change of value are at least this share
/// of the run, and at least this many seconds, apart.
const LEAST_COVERAGE: (f64, f64) = (0.5, 1.0);
/// The time of a change must be known to within this share of the run, or to within this many
/// seconds.
const MOST_UNCERTAINTY: (f64, f64) = (0.03, 0.3);
/// Labels are cut to this many bytes, since every sample stores them.
const LONGEST_LABEL: usize = 128;

/// The GPUs on an exporter's page. `wanted` has the indexes or UUIDs that count, or is empty for all.
pub fn read_gpu_page(page: &str, wanted: &[String]) -> Vec<GpuReading> {
    // A GPU has a line for each of its pods and MIG slices, all with the whole board's value.
    let mut gpus = BTreeMap::new();
    let is_known = |name: &str| [MILLIJOULES, JOULES].contains(&name) || WATTS.contains(&name);
    for sample in prometheus::samples(page).filter(|sample| is_known(sample.name)) {
        let label =
            |name| sample.label(name).map(|it| &it[..it.floor_char_boundary(LONGEST_LABEL)]);
        let (index, uuid) = (label("gpu").unwrap_or_default(), label("UUID"));
        let host = label("Hostname").or(label("hostname")).filter(|_| uuid.is_none());
        let gpu = gpus.entry((uuid, host, index)).or_insert_with(|| GpuReading {
            index: index.into(),
            uuid: uuid.map(Box::from),
            host: host.map(Box::from),
            ..GpuReading::default()
        });
        let real = |value: f64, range: Range<f64>| range.contains(&value).then_some(value);
        match sample.name {
            MILLIJOULES => gpu.joules = real(sample.value / 1e3, REAL_JOULES).or(gpu.joules),
            JOULES => gpu.joules = gpu.joules.or(real(sample.value, REAL_JOULES)),
            _ => gpu.watts = gpu.watts.or(real(sample.value, REAL_WATTS)),
        }
    }
    let is_wanted =
        |gpu: &GpuReading| wanted.is_empty() || wanted.iter().any(|id| gpu.is_called(id));
    gpus.into_values().filter(is_wanted).collect()
}

/// The identity of a GPU: its UUID, or else the place where it was found.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum GpuKey<'a> {
    Uuid(&'a str),
    Labels { exporter: &'a str, host: Option<&'a str>, index: &'a str },
}

/// The readings of one GPU that one process took from one exporter. They are not mixed with other
/// sources', which refresh at other moments.
#[derive(Default)]
struct GpuHistory {
    counter: Readings,
    gauge: Readings,
    /// The number of pages that showed the GPU.
    pages: usize,
}

/// The history of one counter or gauge.
#[derive(Default)]
struct Readings {
    /// The time and the value of the latest reading.
    last: Option<(f64, f64)>,
    changes: Vec<ValueChange>,
}

/// A change of the value between two readings.
#[derive(Clone, Copy)]
struct ValueChange {
    /// The middle between the two readings, in seconds from the start of the schedule.
    at: f64,
    /// The seconds between the two readings.
    uncertainty: f64,
    /// The new value.
    value: f64,
}

/// The power of all the GPUs that `processes` read, each GPU counted once. A sum that lacks one GPU
/// would be wrong, so it fails unless every exporter and every GPU has usable readings.
pub fn energy(
    processes: &[(&Monitored, &[GpuSample])],
    duration: Nanos,
) -> Result<Energy, EnergyTrouble> {
    let mut gpus = BTreeMap::<GpuKey<'_>, BTreeMap<_, GpuHistory>>::new();
    let (mut answered, mut found) = (BTreeSet::new(), BTreeSet::new());
    let mut pages = BTreeMap::<_, usize>::new();
    for (process, (monitored, samples)) in processes.iter().enumerate() {
        for sample in samples.iter().filter(|sample| !sample.gpus.is_empty()) {
            let Some(address) = monitored.exporters.get(sample.exporter) else { continue };
            answered.insert(&address.id);
            *pages.entry((process, sample.exporter)).or_default() += 1;
            for gpu in &sample.gpus {
                found.extend(monitored.gpu_ids.iter().filter(|id| gpu.is_called(id)));
                let (exporter, host, index) = (&*address.id, gpu.host.as_deref(), &*gpu.index);
                let key = (gpu.uuid.as_deref())
                    .map_or(GpuKey::Labels { exporter, host, index }, GpuKey::Uuid);
                let histories = gpus.entry(key).or_default();
                histories.entry((process, sample.exporter)).or_default().add(sample.at, gpu);
            }
        }
    }
    let is_complete = |monitored: &Monitored| {
        monitored.exporters.iter().all(|address| answered.contains(&address.id))
            && monitored.gpu_ids.iter().all(|id| found.contains(id))
    };
    if !processes.iter().all(|(monitored, _)| is_complete(monitored)) {
        return Err(EnergyTrouble::NoGpu);
    }
    let seconds = duration.as_secs_f64();
    let mut total = Energy { gpus: gpus.len(), watts: 0.0, coverage: 1.0 };
    for (key, histories) in &gpus {
        let is_nameless = matches!(key, GpuKey::Labels { .. });
        if is_nameless && histories.values().any(|history| history.counter.are_of_several_boards())
        {
            return Err(EnergyTrouble::SeveralExporters);
        }
        let measured = histories.values().filter_map(|history| history.measured(seconds));
        let Some((joules, span)) = measured.max_by(|a, b| a.1.total_cmp(&b.1)) else {
            return Err(if histories.values().all(GpuHistory::is_blank) {
                EnergyTrouble::Blank
            } else if histories
                .iter()
                .all(|(source, history)| history.pages * 4 < pages[source] * 3)
            {
                EnergyTrouble::SeveralExporters
            } else {
                EnergyTrouble::TooFewReadings
            });
        };
        total.watts += joules / span;
        total.coverage = total.coverage.min(span / seconds);
    }
    Ok(total)
}

impl GpuHistory {
    fn add(&mut self, at: Offset, gpu: &GpuReading) {
        let at = at.seconds_since(Offset(0));
        self.pages += 1;
        gpu.joules.into_iter().for_each(|joules| self.counter.add(at, joules));
        gpu.watts.into_iter().for_each(|watts| self.gauge.add(at, watts));
    }

    fn is_blank(&self) -> bool {
        self.counter.last.or(self.gauge.last).is_none()
    }

    /// The joules used in a part of a run of `seconds`, and the length of that part, if it is long
    /// enough. The counter is preferred to the gauge.
    fn measured(&self, seconds: f64) -> Option<(f64, f64)> {
        let is_enough =
            |(_, span): &(f64, f64)| *span >= LEAST_COVERAGE.1.max(seconds * LEAST_COVERAGE.0);
        [self.counter.counted(seconds), self.gauge.integrated(seconds)].into_iter().find(is_enough)
    }
}

impl Readings {
    fn add(&mut self, at: f64, value: f64) {
        match self.last {
            Some((before, _)) if before == at => return,
            Some((before, old)) if old != value => {
                self.changes.push(ValueChange {
                    at: before.midpoint(at),
                    uncertainty: at - before,
                    value,
                });
            }
            _ => {}
        }
        self.last = Some((at, value));
    }

    /// Whether the counter jumps in a way that neither resets nor single false readings explain.
    /// That is how the exporters behind a load balancer look when their GPUs have no UUIDs.
    fn are_of_several_boards(&self) -> bool {
        const MOST_JUMPS: usize = 4;
        let fits = |joules: f64, before: &ValueChange, after: &ValueChange| {
            (0.0..=MOST_BOARD_WATTS * before.longest_until(after)).contains(&joules)
        };
        let continues =
            |old: &ValueChange, new: &ValueChange| fits(new.value - old.value, old, new);
        let jumps = self.changes.array_windows().filter(|[old, new]| !continues(old, new));
        let jumps: Vec<_> = jumps.take(MOST_JUMPS + 1).collect();
        let is_explained = |[old, new]: &&[ValueChange; 2]| {
            let is_reset = fits(new.value, old, new);
            // After a false reading, the next change returns to where the counter was before.
            let is_false =
                jumps.iter().any(|[left, back]| left.at == new.at && continues(old, back));
            let is_return = jumps.iter().any(|[left, _]| left.at < old.at && continues(left, new));
            is_reset || is_false || is_return
        };
        jumps.len() > MOST_JUMPS || !jumps.iter().all(is_explained)
    }

    /// The joules that a counter gained, and over how many seconds. Only its plausible rises count:
    /// it falls when the driver is reloaded, and jumps after a false reading.
    fn counted(&self, seconds: f64) -> (f64, f64) {
        let rises = self.changes.chunk_by(|before, after| {
            REAL_WATTS.contains(&((after.value - before.value) / before.longest_until(after)))
        });
        sum(rises.filter_map(|rise| {
            let mut timed = rise.iter().filter(|it| it.is_timed_within(seconds));
            let (first, last) = (timed.next()?, timed.next_back()?);
            Some((last.value - first.value, last.at - first.at))
        }))
    }

    /// The joules under a power gauge by the trapezoid rule, and over how many seconds.
    fn integrated(&self, seconds: f64) -> (f64, f64) {
        let pairs = self
            .changes
            .array_windows()
            .filter(|pair: &&[_; 2]| pair.iter().all(|it| it.is_timed_within(seconds)));
        sum(pairs.map(|[a, b]| (a.value.midpoint(b.value) * (b.at - a.at), b.at - a.at)))
    }
}

impl ValueChange {
    /// Whether the change lies within a run of `seconds`, and its time is known well enough.
    fn is_timed_within(&self, seconds: f64) -> bool {
        (0.0..seconds).contains(&self.at)
            && self.uncertainty <= MOST_UNCERTAINTY.1.max(seconds * MOST_UNCERTAINTY.0)
    }

    /// The most seconds that can have passed between the two changes.
    fn longest_until(&self, later: &Self) -> f64 {
        later.at - self.at + self.uncertainty + later.uncertainty
    }
}

fn sum(parts: impl Iterator<Item = (f64, f64)>) -> (f64, f64) {
    parts.fold((0.0, 0.0), |(joules, span), (more, longer)| (joules + more, span + longer))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::server::samples::PageAddress;

    /// A process that reads the exporter `id` ten times a second. `page` gets the time of the
    /// exporter's last refresh, on a clock that shows 10 s at the start.
    fn process(
        id: &str,
        wanted: &[&str],
        (seconds, refresh_ms): (i64, i64),
        page: impl Fn(f64) -> String,
    ) -> (Monitored, Vec<GpuSample>) {
        let monitored = Monitored {
            exporters: vec![PageAddress { id: id.to_owned(), ..PageAddress::default() }],
            gpu_ids: wanted.iter().map(|it| (*it).to_owned()).collect(),
            ..Monitored::default()
        };
        let sample = |ms: i64| GpuSample {
            at: Offset((ms - 10_000) * 1_000_000),
            exporter: 0,
            gpus: read_gpu_page(&page((ms - ms % refresh_ms) as f64 / 1e3), &monitored.gpu_ids),
            error: None,
        };
        let samples = (9_950..10_000 + seconds * 1000).step_by(100).map(sample).collect();
        (monitored, samples)
    }

    fn total(seconds: i64, all: &[(Monitored, Vec<GpuSample>)]) -> Result<u64, EnergyTrouble> {
        let all = Vec::from_iter(all.iter().map(|(monitored, samples)| (monitored, &samples[..])));
        Ok(energy(&all, Nanos::from_secs(seconds as u64))?.watts.round() as u64)
    }

    fn watts(
        seconds: i64,
        refresh_ms: i64,
        page: impl Fn(f64) -> String,
    ) -> Result<u64, EnergyTrouble> {
        total(seconds, &[process("a", &[], (seconds, refresh_ms), page)])
    }

    fn counter(labels: &str, joules: f64) -> String {
        format!("{MILLIJOULES}{{{labels}}} {}\n", joules * 1e3)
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
        let found =
            |timing: (i64, i64)| total(timing.0, &[process("a", &["0", "GPU-b"], timing, page)]);
        assert_eq!([(3, 10), (5, 1000), (100, 30_000)].map(found), [Ok(450); 3]);
        assert_eq!(
            [(15, 30_000), (45, 30_000)].map(found),
            [Err(EnergyTrouble::TooFewReadings); 2]
        );
        assert_eq!(
            total(3, &[process("a", &["0", "9"], (3, 10), page)]),
            Err(EnergyTrouble::NoGpu)
        );
    }

    #[test]
    fn a_gpu_counts_once_whatever_its_exporters_and_ranks() {
        let rank = |id, labels: &str, seconds| {
            process(id, &[], (seconds, 100), |t| counter(labels, 9.0 + 300.0 * t))
        };
        let (named, nameless) = (r#"UUID="x""#, r#"gpu="0""#);
        assert_eq!(total(10, &[rank("a", named, 2), rank("b", named, 10)]), Ok(300));
        assert_eq!(total(10, &[rank("a", nameless, 10), rank("a", nameless, 2)]), Ok(300));
        assert_eq!(total(10, &[rank("a", nameless, 10), rank("b", nameless, 10)]), Ok(600));
    }

    #[test]
    fn exporters_behind_a_balancer_give_the_sum_or_nothing() {
        let found = |labels: [&str; 2], turn: fn(f64) -> bool| {
            watts(20, 100, |t| {
                let nth = usize::from(turn(t));
                counter(labels[nth], [5e6, 3e6][nth] + 200.0 * t)
                    + &format!("{}{{{}}} {t}", WATTS[0], labels[nth])
            })
        };
        let in_turn = |t: f64| (t * 10.0).round() % 2.0 == 0.0;
        let (once, now_and_then) = (|t| t > 14.0, |t| (t % 4.0) < 1.0);
        let (named, nameless) = ([r#"UUID="x""#, r#"UUID="y""#], [r#"gpu="0""#; 2]);
        assert_eq!(found(named, in_turn), Ok(400));
        assert_eq!(found([r#"hostname="x""#, r#"hostname="y""#], in_turn), Ok(400));
        assert_eq!(
            [
                found(named, once),
                found(nameless, once),
                found(nameless, in_turn),
                found(nameless, now_and_then)
            ],
            [Err(EnergyTrouble::SeveralExporters); 4]
        );
    }

    #[test]
    fn a_reset_a_blank_a_false_reading_and_an_outage_cost_only_their_own_time() {
        for false_reading in [7.0, 2_147_483.632] {
            let page = |t: f64| match t {
                13.0..14.0 => counter(r#"gpu="0""#, 9.223_372_036_854_776e15),
                15.0..15.5 => counter(r#"gpu="0""#, false_reading),
                20.0..23.0 => String::new(),
                ..17.0 => counter(r#"gpu="0""#, 5e6 + 200.0 * t),
                _ => counter(r#"gpu="0""#, 200.0 * (t - 16.9)),
            };
            assert_eq!(watts(20, 500, page), Ok(200));
        }
    }

    #[test]
    fn the_newer_names_count_joules() {
        let joules = |t: f64| format!("{JOULES}{{gpu=\"0\"}} {}\n", 5e6 + 200.0 * t);
        assert_eq!(watts(20, 1000, joules), Ok(200));
        assert_eq!(watts(20, 1000, |t| joules(t) + &counter(r#"gpu="0""#, 200.0 * t)), Ok(200));
    }

    #[test]
    fn the_gauge_stands_in_for_a_blank_counter_and_nothing_for_both() {
        for (blank, gauge) in [MILLIJOULES, JOULES].into_iter().zip(WATTS) {
            let page = |watts: f64| {
                format!("{blank}{{gpu=\"0\"}} 9223372036854775794\n{gauge}{{gpu=\"0\"}} {watts}\n")
            };
            assert_eq!(watts(20, 1000, |t| page(100.0 + t % 2.0 * 50.0)), Ok(125));
            assert_eq!(watts(20, 1000, |_| page(100.0)), Err(EnergyTrouble::TooFewReadings));
            let one_blank = |t| page(140_737_488_355_328.0) + &counter(r#"UUID="GPU-b""#, 99.0 * t);
            assert_eq!(watts(20, 1000, one_blank), Err(EnergyTrouble::Blank));
        }
        assert_eq!(watts(20, 1000, |_| "up 1".to_owned()), Err(EnergyTrouble::NoGpu));
    }
}
