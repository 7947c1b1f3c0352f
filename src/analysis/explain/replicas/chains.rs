//! Links streams that share a clock into chains. A chain ends when its engine goes idle.

use super::clock::{Clock, Fit, MIN_PAIRS, usual_gap};
use super::thinned;
use crate::analysis::explain::Stream;
use crate::analysis::stats::{median, quantile};
use crate::record::Nanos;

/// With more clocks than this at once, the streams are taken to keep their own time.
const MAX_CLOCKS: usize = 64;
/// The scale is estimated from this many streams, each compared with this many that started before it.
const SAMPLED_STREAMS: usize = 128;
const NEIGHBOURS: usize = 24;
/// Only this many ticks of each such stream are compared.
const SAMPLED_TICKS: usize = 128;
/// At least this share of the streams must run beside another stream of their engine.
const MIN_LINKED_SHARE: f64 = 0.3;
const MIN_LINKS: usize = 5;
/// The tolerance is this many times the usual error between two streams of one engine.
const TOLERANCE_FACTOR: f64 = 5.0;
/// The least and the greatest tolerance, as shares of a step. Unrelated clocks have an error of about 0.2.
const MIN_TOLERANCE: f64 = 0.004;
const MAX_TOLERANCE: f64 = 0.07;
/// What rounded stamps add to the error between two streams of one engine, as a share of their resolution.
const ROUNDING_ERROR: f64 = 0.3;
/// Streams must wobble this many times more against other chains than against their own. Among streams
/// that keep their own time, the best match is not that much better than the rest.
const MIN_CONTRAST: f64 = 4.0;

/// The sizes against which the times of one run are judged.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    /// The usual gap of a stream.
    pub step: Nanos,
    /// The largest error at which two clocks count as the same.
    pub tolerance: Nanos,
    /// A millisecond if the stamps are rounded to that, and otherwise zero.
    pub resolution: Nanos,
}

impl Scale {
    /// Returns `None` if no streams ran together.
    pub fn of(streams: &[Stream]) -> Option<Self> {
        let sampled = || thinned(streams, SAMPLED_STREAMS);
        let step = median(sampled().filter_map(|it| usual_gap(&Clock::of(it).ticks)))?;
        let least_error = |nth: usize| {
            let mut own = Clock::of(&streams[nth]);
            own.ticks.truncate(SAMPLED_TICKS);
            let neighbours = streams[..nth].iter().rev().take(NEIGHBOURS);
            let running = neighbours.filter(|it| it.last() > own.first());
            let fits = running.filter_map(|it| own.fit(&Clock::of(it), step));
            fits.filter(|fit| fit.pairs >= MIN_PAIRS).map(Fit::error).min()
        };
        let indexes = (0..streams.len()).step_by(streams.len().div_ceil(SAMPLED_STREAMS));
        let usual_error = quantile(indexes.filter_map(least_error), MIN_LINKED_SHARE)?;
        let is_whole =
            |gap: Nanos| (gap.as_millis_f64() - gap.as_millis_f64().round()).abs() < 1e-3;
        let is_rounded = sampled().flat_map(|it| it.waits().skip(1)).all(|(gap, _)| is_whole(gap));
        let resolution = if is_rounded { Nanos::from_millis(1) } else { Nanos::ZERO };
        let tolerance = usual_error.times(TOLERANCE_FACTOR).max(resolution.times(ROUNDING_ERROR));
        let tolerance = tolerance.clamp(step.times(MIN_TOLERANCE), step.times(MAX_TOLERANCE));
        Some(Self { step, tolerance, resolution })
    }
}

/// Streams that one engine ran without a break.
#[derive(Debug)]
pub struct Chain {
    /// The indexes of the streams, in the order of their first tokens.
    pub streams: Vec<usize>,
    pub clock: Clock,
}

/// Puts each stream in one chain, and returns the chains in the order of their first ticks. Returns `None`
/// unless the streams clearly fall into groups.
pub fn link(streams: &[Stream], scale: Scale) -> Option<Vec<Chain>> {
    let mut order = Vec::from_iter(0..streams.len());
    order.sort_by_key(|nth| streams[*nth].first());
    let (mut chains, mut running) = (Vec::<Chain>::new(), Vec::<usize>::new());
    // How much the linked streams wobble against their own chains, and against the others.
    let (mut within, mut between) = (Vec::new(), Vec::new());
    for nth in order {
        let clock = Clock::of(&streams[nth]);
        running.retain(|chain| chains[*chain].clock.last() > clock.first());
        let fit = |chain: &usize| Some((*chain, chains[*chain].clock.fit(&clock, scale.step)?));
        let fits = running.iter().filter_map(fit).filter(|(_, fit)| fit.pairs >= MIN_PAIRS);
        let mut fits = Vec::from_iter(fits);
        fits.sort_by_key(|(_, fit)| fit.error());
        match fits.split_first().filter(|((_, best), _)| best.error() <= scale.tolerance) {
            Some(((chain, best), others)) => {
                within.push(best.wobble);
                between.extend(median(others.iter().map(|(_, fit)| fit.wobble)));
                chains[*chain].clock.absorb(&clock);
                chains[*chain].streams.push(nth);
            }
            None if running.len() >= MAX_CLOCKS => return None,
            None => {
                running.extend((clock.ticks.len() >= MIN_PAIRS).then_some(chains.len()));
                chains.push(Chain { streams: vec![nth], clock });
            }
        }
    }
    let long_enough = streams.iter().filter(|it| it.bursts.len() > MIN_PAIRS).count();
    let are_linked =
        within.len() >= MIN_LINKS.max((MIN_LINKED_SHARE * long_enough as f64) as usize);
    (are_linked && median(between)? > median(within)?.times(MIN_CONTRAST)).then_some(chains)
}
