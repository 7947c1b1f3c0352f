//! Fits what one prompt token costs, and whether a repeated token costs less than a new one.

use crate::analysis::explain::Stream;
use crate::analysis::stats::{median, quantile, weighted_median};
use crate::record::{Nanos, Tokens};

/// A sample is an outlier if it costs this many times the 90th percentile of the cost per new token.
const OUTLIER_FACTOR: f64 = 4.0;

/// One or more prompts, and the time that they took together.
#[derive(Clone, Copy, Debug, Default)]
pub struct PrefillSample {
    pub time: Nanos,
    /// The input tokens that the server certainly computed.
    computed: Tokens,
    /// The repeated tokens that a cache may have held, if the server does not report its hits.
    maybe_cached: Tokens,
}

impl PrefillSample {
    pub fn of(stream: &Stream, time: Nanos) -> Self {
        let mut sample = Self { time, ..Self::default() };
        sample.add_prompt(stream);
        sample
    }

    pub fn add_prompt(&mut self, stream: &Stream) {
        let maybe_cached = stream.cached.map_or(stream.repeated, |_| Tokens::ZERO);
        self.computed += stream.input - stream.cached.unwrap_or(maybe_cached);
        self.maybe_cached += maybe_cached;
    }
}

#[derive(Default)]
pub struct PrefillCost {
    /// `None` if there was no sample to fit.
    pub secs_per_token: Option<f64>,
    /// What a repeated token costs as a share of a new one, if the server does not report its hits.
    pub repeat_share: Option<f64>,
    /// The cost is all of TTFT, because prompts of one length cannot show which part of it is fixed.
    pub is_upper_bound: bool,
}

impl PrefillCost {
    /// Fits the cost to the time that prompts added to steps.
    pub fn from_steps(samples: &[PrefillSample]) -> Self {
        let cost = Self { repeat_share: repeat_share(samples), ..Self::default() };
        let per_token = |it: &PrefillSample| {
            Some(cost.tokens(it)).filter(|n| *n > 0.0).map(|n| (it.time.as_secs_f64() / n, n))
        };
        Self { secs_per_token: weighted_median(samples.iter().filter_map(per_token)), ..cost }
    }

    /// Fits the cost to whole TTFTs. These have a fixed part too, so the cost is the slope from the
    /// shortest tenth of the prompts to the longest tenth.
    pub fn from_ttfts(samples: &[PrefillSample]) -> Self {
        let cost = Self { repeat_share: repeat_share(samples), ..Self::default() };
        let [low, high] = [0.1, 0.9]
            .map(|share| quantile(samples.iter().map(|it| cost.tokens(it)), share).unwrap_or(0.0));
        let medians = |is_among: &dyn Fn(f64) -> bool| {
            let own = || samples.iter().filter(|it| is_among(cost.tokens(it)));
            median(own().map(|it| cost.tokens(it)))
                .zip(median(own().map(|it| it.time.as_secs_f64())))
        };
        let (short, long) = (medians(&|tokens| tokens <= low), medians(&|tokens| tokens >= high));
        let is_upper_bound = high < 1.25 * low;
        let slope = |((x, y), (long_x, long_y)): ((f64, f64), (f64, f64))| match is_upper_bound {
            true => y / x,
            false => (long_y - y).max(0.0) / (long_x - x),
        };
        let secs_per_token = short.zip(long).map(slope).filter(|cost| cost.is_finite());
        Self { secs_per_token, is_upper_bound, ..cost }
    }

    /// Returns a sample's size in new tokens. A repeated token counts as its share of a new one.
    pub fn tokens(&self, sample: &PrefillSample) -> f64 {
        sample.computed.as_f64() + sample.maybe_cached.as_f64() * self.repeat_share.unwrap_or(1.0)
    }

    /// Returns the time that the fitted cost gives the median sample.
    pub fn of_median_sample(&self, samples: &[PrefillSample]) -> Nanos {
        let tokens = median(samples.iter().map(|it| self.tokens(it))).unwrap_or(0.0);
        self.of_tokens(Tokens(tokens as u64))
    }

    /// Estimates how many tokens of a stream's prompt the server computed.
    pub fn computed_tokens(&self, stream: &Stream) -> Tokens {
        Tokens(self.tokens(&PrefillSample::of(stream, Nanos::ZERO)) as u64)
    }

    pub fn of_tokens(&self, computed: Tokens) -> Nanos {
        Nanos::from_secs_f64(self.secs_per_token.unwrap_or(0.0) * computed.as_f64())
    }

    pub fn of_prompt(&self, stream: &Stream) -> Nanos {
        self.of_tokens(self.computed_tokens(stream))
    }
}

/// Fits `time = a * new + b * repeated` by least squares, and returns `b / a`, from 0 to 1. Returns
/// `None` if new and repeated tokens always come in one ratio, which leaves the fit undetermined.
fn repeat_share(samples: &[PrefillSample]) -> Option<f64> {
    let point = |it: &PrefillSample| {
        (it.computed.as_f64(), it.maybe_cached.as_f64(), it.time.as_secs_f64())
    };
    let points = || samples.iter().map(point).filter(|(new, old, _)| new + old > 0.0);
    let per_new = points().filter(|(new, ..)| *new > 0.0).map(|(new, _, time)| time / new);
    let limit = OUTLIER_FACTOR * quantile(per_new, 0.9)?;
    let kept = points().filter(|(new, old, time)| time / (new + old) <= limit);
    // These are the sums of the normal equations, with n for new, o for old (repeated) and t for time.
    let [nn, no, oo, nt, ot] = kept.fold([0.0; 5], |[nn, no, oo, nt, ot], (new, old, time)| {
        [nn + new * new, no + new * old, oo + old * old, nt + new * time, ot + old * time]
    });
    let (of_new, of_old) = (nt * oo - ot * no, ot * nn - nt * no);
    let is_determined = nn * oo - no * no > 1e-3 * nn * oo;
    is_determined.then(|| if of_new > 0.0 { (of_old / of_new).clamp(0.0, 1.0) } else { 1.0 })
}
