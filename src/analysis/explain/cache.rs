//! What a token of a prompt costs, and how much of what was sent before is paid for again.

use super::finding::{Evidence, Sign, Sureness};
use super::quantile::{longest, median, quantile, weighted_median};
use super::stream::Stream;
use crate::record::{Nanos, Tokens};

/// Caches work in blocks, so a shorter miss is none.
const LEAST_MISS: Tokens = Tokens(32);
/// The share of the repeated input that must be missed.
const NOTABLE_MISSES: f64 = 0.25;
/// An observation that costs so many times as much as nearly all others has something else in it.
const WILD: f64 = 4.0;

/// Some prompts, and the time that they took together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    pub took: Nanos,
    /// The input that was surely computed, and that which a cache may have held unseen.
    computed: Tokens,
    doubtful: Tokens,
}

impl Observation {
    pub fn add(&mut self, stream: &Stream) {
        let doubtful = stream.cached.map_or(stream.repeated, |_| Tokens::ZERO);
        self.computed += stream.input - stream.cached.unwrap_or(doubtful);
        self.doubtful += doubtful;
    }
}

pub struct Cost {
    /// In seconds. Absent without any observation.
    pub per_token: Option<f64>,
    /// What a repeated token costs as a share of a new one, where the server does not count its hits.
    repeat_share: Option<f64>,
    is_from_steps: bool,
    /// The cost is all of a wait, since prompts of one length cannot show which part is fixed.
    is_upper_bound: bool,
}

impl Cost {
    /// From the time that prompts added to steps.
    pub fn of_steps(episodes: &[Observation]) -> Self {
        let mut cost = Self {
            per_token: None,
            repeat_share: repeat_share(episodes),
            is_from_steps: true,
            is_upper_bound: false,
        };
        let ratio = |it: &Observation| {
            Some(cost.tokens(it)).filter(|n| *n > 0.0).map(|n| (it.took.as_secs_f64() / n, n))
        };
        cost.per_token = weighted_median(episodes.iter().filter_map(ratio));
        cost
    }

    /// From whole waits for a first token, which have a fixed part too.
    pub fn of_waits(waits: &[Observation]) -> Self {
        let mut cost = Self { repeat_share: repeat_share(waits), ..Self::of_steps(&[]) };
        let [low, high] = [0.1, 0.9]
            .map(|share| quantile(waits.iter().map(|it| cost.tokens(it)), share).unwrap_or(0.0));
        let middle = |is_among: &dyn Fn(f64) -> bool| {
            let own = || waits.iter().filter(|it| is_among(cost.tokens(it)));
            median(own().map(|it| cost.tokens(it)))
                .zip(median(own().map(|it| it.took.as_secs_f64())))
        };
        let (short, long) = (middle(&|tokens| tokens <= low), middle(&|tokens| tokens >= high));
        let is_upper_bound = high < 1.25 * low;
        let slope = |((x, y), (long_x, long_y)): ((f64, f64), (f64, f64))| match is_upper_bound {
            true => y / x,
            false => (long_y - y).max(0.0) / (long_x - x),
        };
        cost.per_token = short.zip(long).map(slope).filter(|cost| cost.is_finite());
        Self { is_from_steps: false, is_upper_bound, ..cost }
    }

    fn tokens(&self, observation: &Observation) -> f64 {
        observation.computed.as_f64()
            + observation.doubtful.as_f64() * self.repeat_share.unwrap_or(1.0)
    }

    /// The tokens of a prompt that were computed.
    pub fn work(&self, stream: &Stream) -> Tokens {
        let mut own = Observation::default();
        own.add(stream);
        Tokens(self.tokens(&own) as u64)
    }

    pub fn of(&self, work: Tokens) -> Nanos {
        Nanos::from_secs_f64(self.per_token.unwrap_or(0.0) * work.as_f64())
    }

    pub fn is_upper_bound(&self) -> bool {
        self.is_upper_bound
    }
}

/// By least squares. Absent if new and repeated tokens always come in one ratio.
fn repeat_share(observations: &[Observation]) -> Option<f64> {
    let point =
        |it: &Observation| (it.computed.as_f64(), it.doubtful.as_f64(), it.took.as_secs_f64());
    let points = || observations.iter().map(point).filter(|(new, old, _)| new + old > 0.0);
    let of_new = points().filter(|(new, ..)| *new > 0.0).map(|(new, _, took)| took / new);
    let most = WILD * quantile(of_new, 0.9)?;
    let tame = points().filter(|(new, old, took)| took / (new + old) <= most);
    let [nn, no, oo, nt, ot] = tame.fold([0.0; 5], |[nn, no, oo, nt, ot], (new, old, took)| {
        [nn + new * new, no + new * old, oo + old * old, nt + new * took, ot + old * took]
    });
    let (of_new, of_old) = (nt * oo - ot * no, ot * nn - nt * no);
    let is_determined = nn * oo - no * no > 1e-3 * nn * oo;
    is_determined.then(|| if of_new > 0.0 { (of_old / of_new).clamp(0.0, 1.0) } else { 1.0 })
}

pub struct Misses {
    /// Of all the work on prompts.
    pub share_of_work: f64,
    pub sureness: Sureness,
    pub evidence: Evidence,
    pub signs: Vec<Sign>,
}

pub fn misses(streams: &[Stream], cost: &Cost) -> Option<Misses> {
    // Requests that came together, before any had been served, had nothing to hit.
    let served = streams.iter().map(Stream::first).min()?;
    let repeats = || streams.iter().filter(|it| it.repeated >= LEAST_MISS && it.start >= served);
    // A wait's fixed part makes a hit look like part of a miss.
    let least_share = if cost.is_from_steps { 0.5 } else { 0.85 };
    let inferred = cost
        .repeat_share
        .filter(|share| *share >= least_share && !cost.is_upper_bound)
        .unwrap_or(0.0);
    let missed = |stream: &Stream| match stream.cached {
        Some(cached) => {
            Some(stream.repeated - cached).filter(|it| *it >= LEAST_MISS).unwrap_or_default()
        }
        None => Tokens((stream.repeated.as_f64() * inferred) as u64),
    };
    let (repeated, all_missed): (Tokens, Tokens) =
        (repeats().map(|it| it.repeated).sum(), repeats().map(missed).sum());
    let work: Tokens = streams.iter().map(|stream| cost.work(stream)).sum();
    let sign = |it: &Stream| Sign { at: it.start, span: it.ttft(), request: Some(it.index) };
    (all_missed.as_f64() > NOTABLE_MISSES * repeated.as_f64()).then(|| Misses {
        share_of_work: (all_missed.as_f64() / work.as_f64()).min(1.0),
        sureness: match repeats().all(|it| it.cached.is_some()) {
            _ if cost.is_upper_bound => Sureness::Possible,
            true => Sureness::Measured,
            false if cost.is_from_steps => Sureness::Likely,
            false => Sureness::Possible,
        },
        evidence: Evidence::CacheMiss { repeated, missed: all_missed },
        signs: longest(repeats().filter(|it| missed(it) > Tokens::ZERO).map(sign)),
    })
}
