//! A grid of runs, with the mean of each figure over its repeats.
//!
//! A series is the cells that differ only in load. Its knee is the load with the most throughput for
//! its latency: beyond it, more load mostly adds waiting.

mod plots;
mod report;
mod settings;
mod unused_list;

use std::collections::BTreeMap;

pub use self::report::findings;
pub use self::settings::{Axis, SweepSettings};
use self::unused_list::unused_list;
use super::{Point, Runner, StudyError};
use crate::analysis::{MeasuredRun, RealLoad, Setting};
use crate::metrics::{Estimate, Figure, Metric, Statistic, Total};
use crate::run::config::{Config, ConfigError};
use crate::run::plan::Plan;

pub const MAX_CELLS: usize = 10_000;
/// The flags that set the load. The first of them that varies is the one that has a knee.
const LOADS: [&str; 2] = ["max-concurrency", "request-rate"];
/// Past a knee, throughput over latency must fall to this share of its peak.
const FALL: f64 = 0.95;

/// One combination of settings, and the runs that were made with it.
#[derive(Default)]
pub struct Cell {
    pub settings: Vec<Setting>,
    pub repeats: Vec<MeasuredRun>,
}

pub struct Sweep {
    pub cells: Vec<Cell>,
    /// The flags that have several values.
    pub varied: Vec<String>,
    is_paired: bool,
    repeats: u64,
}

impl Sweep {
    pub fn new(axes: &[Axis], settings: &SweepSettings) -> Result<Self, StudyError> {
        let (is_paired, repeats) = (settings.paired, settings.repeat);
        let lists: Vec<_> = axes.iter().filter(|(_, values)| values.len() > 1).collect();
        let count = match lists.array_windows().find(|[a, b]| is_paired && a.1.len() != b.1.len()) {
            Some([a, b]) => {
                return Err(StudyError::Unpaired(a.0.clone(), a.1.len(), b.0.clone(), b.1.len()));
            }
            None if is_paired => lists.first().map_or(1, |(_, values)| values.len()),
            None => lists.iter().fold(1, |count, (_, values)| values.len().saturating_mul(count)),
        };
        if count > MAX_CELLS {
            return Err(StudyError::TooManyPoints);
        }
        let cell = |nth: usize| {
            let mut stride = count;
            let setting = |(flag, values): &Axis| {
                stride = if is_paired { 1 } else { stride / values.len().max(1) };
                Some((flag.clone(), values.get((nth / stride).checked_rem(values.len())?)?.clone()))
            };
            Cell { settings: axes.iter().filter_map(setting).collect(), repeats: Vec::new() }
        };
        let varied = lists.iter().map(|(flag, _)| flag.clone()).collect();
        Ok(Self { cells: (0..count).map(cell).collect(), varied, is_paired, repeats })
    }

    /// Also checks the settings of every cell, and that each list has an effect.
    pub fn checked(
        axes: &[Axis],
        settings: &SweepSettings,
        base: &Config,
    ) -> Result<Self, StudyError> {
        let sweep = Self::new(axes, settings)?;
        for cell in &sweep.cells {
            Plan::new(&cell.config(base)?)?;
        }
        match unused_list(&sweep, base) {
            Some(flag) => Err(StudyError::UnusedList(flag.to_owned())),
            None => Ok(sweep),
        }
    }

    /// One point for each cell, without the repeats.
    pub fn points(&self, base: &Config) -> Result<Vec<Point>, ConfigError> {
        let point = |(cell, nth): (&Cell, u64)| {
            Ok(Point { name: Some(format!("point-{nth}")), config: cell.config(base)? })
        };
        self.cells.iter().zip(1..).map(point).collect()
    }

    /// Repeats go round all cells in turn, so that a drift of the server falls on all alike.
    pub fn run(&mut self, base: &Config, runner: &mut dyn Runner) -> Result<(), StudyError> {
        for (name, nth) in self.names().zip((0..self.cells.len()).cycle()) {
            let cell = &mut self.cells[nth];
            let point = Point { name: Some(name), config: cell.config(base)? };
            cell.repeats.push(runner.measure(&point, &mut ())?);
        }
        Ok(())
    }

    /// Groups the measured cells into series. A key is the settings that a series shares, and a value
    /// is the indexes of its cells by rising load.
    pub fn series(&self) -> BTreeMap<Vec<Setting>, Vec<usize>> {
        let load = self.load_flag();
        let goes_with_load =
            |flag: &str| Some(flag) == load || (self.is_paired && !flag.ends_with("-len"));
        let mut series = BTreeMap::<_, Vec<_>>::new();
        for (nth, cell) in
            self.cells.iter().enumerate().filter(|(_, cell)| !cell.repeats.is_empty())
        {
            let shared = cell.settings.iter().filter(|(flag, _)| {
                load.is_some() && self.varied.contains(flag) && !goes_with_load(flag)
            });
            series.entry(shared.cloned().collect()).or_default().push(nth);
        }
        let load_of = |nth: &usize| self.load_of(*nth).unwrap_or_default();
        for cells in series.values_mut() {
            cells.sort_by(|a, b| f64::total_cmp(&load_of(a), &load_of(b)));
        }
        series
    }

    /// In each series, the cell with the most throughput for its latency, if more load lowers that.
    ///
    /// A cell whose load was not reached is never the knee. It shows that the knee has been passed
    /// only if the server held more requests there.
    pub fn knees(&self) -> Vec<usize> {
        let knee = |places: Vec<usize>| {
            let cells = || places.iter().map(|nth| (*nth, &self.cells[*nth]));
            let power = |cell: &Cell| cell.power(self.reaches(cell)).unwrap_or_default();
            let reached = cells().filter(|(_, cell)| self.reaches(cell));
            let (nth, best) = reached.max_by(|a, b| power(a.1).total_cmp(&power(b.1)))?;
            let is_fuller = |cell: &Cell| cell.load()?.is_fuller_than(best.load()?);
            let (_, last) =
                cells().rfind(|(_, cell)| self.reaches(cell) || is_fuller(cell) == Some(true))?;
            (power(last) < FALL * power(best)).then_some(nth)
        };
        self.series().into_values().filter(|_| self.varies_load()).filter_map(knee).collect()
    }

    /// Whether the server saw the load that the cell is labelled with.
    pub fn reaches(&self, cell: &Cell) -> bool {
        let Some(MeasuredRun { result, .. }) = cell.repeats.first() else { return true };
        let is_paced_cap = self.load_flag() == Some(LOADS[0]) && result.facts.is_scheduled();
        match result.facts.max_concurrency.zip(result.total(Total::PeakConcurrency)) {
            // Under a rate, a concurrency is only a limit, which the requests may never come up to.
            Some((limit, peak)) if is_paced_cap && !result.facts.is_multi_turn => {
                peak >= limit as f64
            }
            _ => RealLoad::of(result).is_as_asked,
        }
    }

    /// The names of all runs, in the order of the cells for each repeat.
    pub fn names(&self) -> impl Iterator<Item = String> + use<> {
        let (cells, repeats) = (self.cells.len(), self.repeats);
        let name = move |nth, repeat| match repeats {
            1 => format!("point-{nth}"),
            _ => format!("point-{nth}-repeat-{repeat}"),
        };
        (1..=repeats).flat_map(move |repeat| (1..=cells).map(move |nth| name(nth, repeat)))
    }

    pub fn varies_load(&self) -> bool {
        self.load_flag().is_some()
    }

    pub fn load_of(&self, cell: usize) -> Option<f64> {
        let load = self.load_flag()?;
        self.cells.get(cell)?.settings.iter().find(|(flag, _)| flag == load)?.1.parse().ok()
    }

    fn load_flag(&self) -> Option<&'static str> {
        LOADS.into_iter().find(|flag| self.varied.iter().any(|varied| varied == flag))
    }
}

impl Cell {
    pub fn config(&self, base: &Config) -> Result<Config, ConfigError> {
        let mut config = base.clone();
        for (name, value) in &self.settings {
            config.set(name, &[value])?;
        }
        Ok(config)
    }

    pub fn total(&self, figure: Figure) -> f64 {
        self.values(figure).iter().sum()
    }

    pub fn mean(&self, figure: Figure) -> Option<f64> {
        Some(self.total(figure) / self.values(figure).len() as f64).filter(|mean| mean.is_finite())
    }

    pub fn interval(&self, figure: Figure) -> Option<Estimate> {
        Estimate::of_repeats(&self.values(figure))
    }

    /// Whether any repeat had failures, or was cut short.
    fn is_unsound(&self) -> bool {
        self.repeats.iter().any(|run| run.result.counts().failed > 0 || run.result.is_partial())
    }

    fn is_client_limited(&self) -> bool {
        self.repeats.iter().any(|run| run.result.is_client_limited())
    }

    /// The load that reached the server. The repeats share one schedule, so the first stands for all.
    fn load(&self) -> Option<RealLoad> {
        self.repeats.first().map(|first| RealLoad::of(&first.result))
    }

    /// Throughput over mean latency. A server that sheds load keeps its latency low, so failures
    /// count against it. The wait before sending counts too, unless the client held the load back.
    fn power(&self, is_reached: bool) -> Option<f64> {
        let mean = |metric| self.mean(Figure::Of(metric, Statistic::Mean));
        let latency =
            mean(Metric::E2elFromSchedule).filter(|_| is_reached).or(mean(Metric::E2el))?;
        let [completed, failed] =
            [Total::Completed, Total::Failed].map(|it| self.total(Figure::Total(it)));
        let served = if failed > 0.0 { completed / (completed + failed) } else { 1.0 };
        Some(served * self.mean(Figure::Total(Total::RequestThroughput))? / latency)
    }

    fn values(&self, figure: Figure) -> Vec<f64> {
        self.repeats.iter().filter_map(|measured| measured.result.figure(figure)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sweep(axes: &[(&str, &str)], is_paired: bool) -> Result<Sweep, StudyError> {
        let axis = |(flag, values): &(&str, &str)| {
            ((*flag).to_owned(), values.split(',').map(str::to_owned).collect())
        };
        Sweep::new(
            &axes.iter().map(axis).collect::<Vec<_>>(),
            &SweepSettings { paired: is_paired, repeat: 1, restart: false },
        )
    }

    #[test]
    fn lists_are_crossed_or_paired() {
        let cells = |is_paired| {
            let cells = sweep(&[("a", "1,2"), ("b", "x"), ("c", "3,4")], is_paired).unwrap().cells;
            cells
                .into_iter()
                .map(|cell| cell.settings.into_iter().map(|(_, value)| value).collect())
                .collect::<Vec<String>>()
        };
        assert_eq!(cells(false), ["1x3", "1x4", "2x3", "2x4"]);
        assert_eq!(cells(true), ["1x3", "2x4"]);
        assert!(sweep(&[("a", "1,2"), ("b", "1,2,3")], true).is_err());
    }

    #[test]
    fn each_series_has_its_knee_where_the_slots_run_out() {
        let mut sweep =
            sweep(&[("input-len", "4,2,99"), ("max-concurrency", "8,1,2,4")], false).unwrap();
        for cell in &mut sweep.cells {
            let [slots, load] = [0, 1].map(|nth| cell.settings[nth].1.parse::<f64>().unwrap());
            let mut measured = MeasuredRun::default();
            measured.result.summary.figures = vec![
                (Figure::Total(Total::RequestThroughput), Some(load.min(slots))),
                (Figure::Of(Metric::E2el, Statistic::Mean), Some((load / slots).max(1.0))),
            ];
            cell.repeats.push(measured);
        }
        assert_eq!(sweep.knees(), [6, 3]);
        let shedding = &mut sweep.cells[8].repeats[0].result.summary.figures;
        shedding.extend([
            (Figure::Total(Total::Completed), Some(1.0)),
            (Figure::Total(Total::Failed), Some(3.0)),
        ]);
        assert_eq!(sweep.knees(), [6, 3, 11]);
    }

    #[test]
    fn a_rate_that_a_concurrency_limit_held_back_shows_no_knee() {
        // Each is a rate, its throughput, and its mean latency at the server and from the schedule.
        let knees = |last: [f64; 4]| {
            let mut sweep = sweep(&[("request-rate", "10,20,80")], false).unwrap();
            let runs = [[10.0, 10.0, 100.0, 100.0], [20.0, 20.0, 100.0, 100.0], last];
            for (cell, [rate, served, own, whole]) in sweep.cells.iter_mut().zip(runs) {
                let mut measured = MeasuredRun::default();
                measured.result.facts.pace = crate::record::Pace::Rate(crate::record::Rate(rate));
                measured.result.summary.counts.samples = 100;
                measured.result.summary.figures = vec![
                    (Figure::Total(Total::RequestThroughput), Some(served)),
                    (Figure::Of(Metric::E2el, Statistic::Mean), Some(own)),
                    (Figure::Of(Metric::E2elFromSchedule, Statistic::Mean), Some(whole)),
                ];
                cell.repeats.push(measured);
            }
            sweep.knees()
        };
        assert!(knees([80.0, 21.0, 100.0, 1900.0]).is_empty());
        assert_eq!(knees([80.0, 21.0, 800.0, 1900.0]), [1]);
    }
}
