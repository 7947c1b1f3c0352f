//! Finds what prompts add to the gaps when a stream interval hides the steps.
//!
//! Every gap then spans the same number of steps. A first token is sent at once, so it marks when a prompt
//! was prefilled, and a gap's length can be fitted to the prompt tokens that fell within it.

use crate::analysis::explain::{CompactBurst, Confidence, Diagnosis, Evidence, Phase, Stream};
use crate::record::{Nanos, Tokens};

const MIN_GAPS: usize = 30;
/// The share of the variation in the gaps that the prompts must explain.
const MIN_EXPLAINED: f64 = 0.6;
/// Other streams' events of a prompt's own step arrive within this time of its first token.
const SAME_STEP: Nanos = Nanos::from_millis(2);

pub struct PrefillInGaps {
    /// Each first token's time, with the prompt tokens of all requests up to it.
    prompts: Vec<(Nanos, Tokens)>,
    secs_per_token: f64,
}

impl PrefillInGaps {
    pub fn detect(streams: &[Stream]) -> Option<Self> {
        let computed = |it: &Stream| (it.first(), it.input - it.cached.unwrap_or_default());
        let mut prompts = Vec::from_iter(streams.iter().map(computed));
        prompts.sort_unstable();
        let mut sum = Tokens::ZERO;
        for (_, tokens) in &mut prompts {
            sum += *tokens;
            *tokens = sum;
        }
        let found = Self { prompts, secs_per_token: 0.0 };
        // A stream's last gap is shorter, since its last tokens do not wait for a full interval.
        let gaps = streams.iter().flat_map(|it| it.bursts[..it.bursts.len() - 1].array_windows());
        let point = |[a, b]: &[CompactBurst; 2]| {
            (found.tokens_within(a.at, b.at).as_f64(), (b.at - a.at).as_secs_f64())
        };
        let points = Vec::from_iter(gaps.map(point));
        let mean = |of: &dyn Fn(&(f64, f64)) -> f64| {
            points.iter().map(of).sum::<f64>() / points.len() as f64
        };
        let (tokens, time) = (mean(&|it| it.0), mean(&|it| it.1));
        let covariance = mean(&|it| (it.0 - tokens) * (it.1 - time));
        let [of_tokens, of_time] =
            [mean(&|it| (it.0 - tokens).powi(2)), mean(&|it| (it.1 - time).powi(2))];
        let is_explained =
            covariance > 0.0 && covariance.powi(2) >= MIN_EXPLAINED * of_tokens * of_time;
        (points.len() >= MIN_GAPS && is_explained)
            .then(|| Self { secs_per_token: covariance / of_tokens, ..found })
    }

    fn tokens_within(&self, from: Nanos, until: Nanos) -> Tokens {
        let up_to = |at: Nanos| {
            let before = &self.prompts
                [..self.prompts.partition_point(|(first, _)| *first <= at + SAME_STEP)];
            before.last().map_or(Tokens::ZERO, |(_, tokens)| *tokens)
        };
        up_to(until) - up_to(from)
    }

    /// The time that prompts took between two events of a stream.
    pub fn within(&self, from: Nanos, until: Nanos) -> Nanos {
        Nanos::from_secs_f64(self.secs_per_token * self.tokens_within(from, until).as_f64())
    }

    pub fn diagnosis(&self, streams: &[Stream], phase: Phase) -> Diagnosis {
        let gaps = streams.iter().flat_map(|stream| {
            let gaps = stream
                .bursts
                .array_windows()
                .filter(|[a, b]| self.within(a.at, b.at) > (b.at - a.at) / 4);
            gaps.map(|[a, b]| stream.interval(a.at, b.at - a.at))
        });
        let evidence =
            Evidence::PrefillInGaps { ms_per_prefilled_token: self.secs_per_token * 1e3 };
        Diagnosis::new(phase, Confidence::Likely, evidence, gaps)
    }
}
