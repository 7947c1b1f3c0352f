//! The interval of a change from the pairs of blocks that `ab` measured.
//!
//! Each pair gives one ratio of B to A, from which a slow drift of the machine has cancelled. Two pairs
//! in opposite orders, such as ABBA, make a *round*, in which a steady drift cancels too.

use std::collections::BTreeMap;

use super::average::Average;
use super::block::{Block, is_price, is_throughput, value_of};
use super::sequence::{FIRST_LOOK, Spread};
use crate::analysis::compare::change::{Change, NoInterval, Outlook};
use crate::analysis::compare::side::{Failures, Side, mean};
use crate::metrics::{Estimate, Figure, RunResult, Total};
use crate::record::Nanos;

/// The pairs of one `ab`, in the order in which they ran.
pub struct Pairs<'a>(Vec<[Block<'a>; 2]>);

/// Whether a request rate would fix the figure, whatever the server does. A block is too short to
/// show that a server cannot keep the rate up.
pub fn is_set_by_the_rate(figure: Figure) -> bool {
    let is_goodput = |it| matches!(it, Total::RequestGoodput | Total::RequestGoodputFromSchedule);
    matches!(figure, Figure::Total(it) if (is_throughput(it) || is_price(it)) && !is_goodput(it))
}

impl<'a> Pairs<'a> {
    /// Returns `None` unless all runs are blocks of the same `ab`.
    pub fn of(sides: &'a [Side; 2]) -> Option<Self> {
        let study = &sides[0].runs().next()?.facts.pair.as_ref()?.study;
        let numbered = |run: &'a RunResult| {
            Some((run.facts.pair.as_ref().filter(|pair| pair.study == *study)?.number, run))
        };
        let [a, b] =
            sides.each_ref().map(|it| it.runs().map(numbered).collect::<Option<BTreeMap<_, _>>>());
        let (a, b) = (a?, b?);
        let pairs = a.into_iter().filter_map(|(number, own)| Some([own, *b.get(&number)?]));
        Some(Self(pairs.map(Block::pair).collect())).filter(|pairs| pairs.count() > 0)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// `alarms` is the allowed share of false alarms.
    pub fn change(&self, figure: Figure, alarms: f64) -> Option<Change> {
        if let Figure::Total(total @ (Total::Completed | Total::Failed)) = figure {
            return Some(Change::of_counts(
                total,
                [0, 1].map(|side| self.failures(side)),
                [1; 2],
                alarms,
            ));
        }
        if is_set_by_the_rate(figure) && self.0[0][0].run.facts.is_scheduled() {
            return None;
        }
        let is_goodput = matches!(figure, Figure::Total(total) if is_throughput(total));
        let fell_behind = self.0.iter().flatten().any(|block| block.run.backlog.is_some());
        // A queue that grows would miss the limits only after the short block has ended.
        let Some((size, units)) = self.units(figure).filter(|_| !(is_goodput && fell_behind))
        else {
            let [a, b] = values_of(&self.0, figure)?.map(|(value, _)| value);
            return Some(Change::new(figure, [a, b], Err(NoInterval::FewPairs)));
        };
        let (values, ratios) = Average::of(figure).combine(&units)?;
        let spreads = Spreads::of(&ratios, size == 1)?;
        let margin = spreads.margin(1.0, alarms);
        // The margin falls roughly with the root of the time, and faster while the values are few.
        let mut factors = (5..=40).map(|quarters| f64::from(quarters) / 4.0);
        let factor = factors.find(|factor| spreads.margin(*factor, alarms) <= margin / 2.0);
        let outlook = Outlook {
            may_stop: units.len() >= FIRST_LOOK,
            time_to_halve: factor.map(|factor| self.time_taken().times(factor - 1.0)),
        };
        let interval = Estimate::of_change(values, margin).ok_or(NoInterval::FewPairs);
        Some(Change { outlook: Some(outlook), ..Change::new(figure, values, interval) })
    }

    /// Cuts the pairs into at least two *units* that each give the figure on both sides. A unit is one
    /// pair if that is enough, and else as few whole rounds as are. Returns its size, and the values.
    fn units(&self, figure: Figure) -> Option<(usize, Vec<[f64; 2]>)> {
        let mut sizes = [1].into_iter().chain((2..=self.count() / 2).step_by(2));
        sizes.find_map(|size| {
            let count = Some(self.count() / size).filter(|count| *count > 1)?;
            let unit = |nth: usize| {
                let end = if nth + 1 == count { self.count() } else { (nth + 1) * size };
                let both = values_of(&self.0[nth * size..end], figure)?;
                let is_sound = both.iter().all(|(value, is_enough)| *is_enough && *value > 0.0);
                is_sound.then(|| both.map(|(value, _)| value))
            };
            Some((size, (0..count).map(unit).collect::<Option<_>>()?))
        })
    }

    fn failures(&self, side: usize) -> Failures {
        let counts = self.0.iter().map(|pair| pair[side].run.counts());
        let failed = counts.clone().map(|it| it.failed).sum();
        Failures { failed, of: failed + counts.map(|it| it.completed).sum::<u64>() }
    }

    /// The time from the start of the first block to the end of the last.
    fn time_taken(&self) -> Nanos {
        let runs = || self.0.iter().flatten().map(|block| block.run);
        let end = runs().map(|run| run.started.0 + run.summary.duration).max();
        end.unwrap_or_default() - runs().map(|run| run.started.0).min().unwrap_or_default()
    }
}

fn values_of(pairs: &[[Block<'_>; 2]], figure: Figure) -> Option<[(f64, bool); 2]> {
    let of_side = |side: usize| value_of(pairs.iter().map(move |pair| pair[side]), figure);
    Some([of_side(0)?, of_side(1)?])
}

/// The spread of the units' ratios, and that of the rounds if the units are single pairs.
struct Spreads {
    units: Spread,
    rounds: Option<Spread>,
}

impl Spreads {
    fn of(ratios: &[f64], are_pairs: bool) -> Option<Self> {
        let rounds = Vec::from_iter(ratios.chunks(2).filter_map(mean));
        let rounds = Spread::of(&rounds).filter(|_| are_pairs && ratios.len().is_multiple_of(2));
        Some(Self { units: Spread::of(ratios)?, rounds })
    }

    /// The margin after `factor` times as many pairs with the same spread.
    ///
    /// Pairs give the narrower margin on a steady machine, since there are more of them, and rounds
    /// on a drifting one. Each gets half of the false alarms, so the narrower may be taken.
    fn margin(&self, factor: f64, alarms: f64) -> f64 {
        let units = self.units.with_more(factor);
        if units.count < FIRST_LOOK {
            return units.margin_of_one_look(alarms);
        }
        let spreads = self.rounds.map(|it| it.with_more(factor)).into_iter().chain([units]);
        spreads.map(|it| it.margin_at_any_time(alarms / 2.0)).fold(f64::INFINITY, f64::min)
    }
}
