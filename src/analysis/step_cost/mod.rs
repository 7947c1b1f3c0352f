//! What one step of a batching engine costs:
//!
//! ```text
//! constant + per_stream × streams + per_context_token × context + per_prefilled_token × prefilled
//! ```
//!
//! `context` is the number of tokens that the step's streams hold in the KV cache. Each term comes with a
//! 95% interval, and a term that the steps cannot show is `None`.

mod regression;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use self::regression::{Fit, Terms};
use crate::metrics::Estimate;
use crate::record::{Nanos, Tokens};
use crate::render::rounded;

/// Comparing each step only with this many neighbours cancels any slower drift of the machine.
const NEIGHBOURS: usize = 32;
/// Two fits disagree if they lie this many margins apart, which chance does once in 200 times.
const DISAGREEMENT: f64 = 1.6;
/// The cost of a prefilled token needs this many measurements.
const MIN_PREFILL_SAMPLES: usize = 3;

/// A step without any prompt in it.
#[derive(Clone, Copy, Debug)]
pub struct DecodeStep {
    pub streams: u32,
    pub context: Tokens,
    pub duration: Nanos,
}

/// The terms of the model, each in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepCost {
    pub constant: Option<Estimate>,
    pub per_stream: Option<Estimate>,
    pub per_context_token: Option<Estimate>,
    pub per_prefilled_token: Option<Estimate>,
    /// Set if the streams' contexts were too alike to tell their cost from that of the streams.
    /// `per_stream` then includes a context of this length.
    pub context_in_stream: Option<Tokens>,
}

impl StepCost {
    /// Fits all terms but that of prefill. `steps` must be in the order of time.
    pub fn of_decoding(steps: &[DecodeStep]) -> Self {
        let is_shown = |term: &Estimate| term.low > 0.0;
        let both = drift_proof_fit(steps, Terms::Both);
        if let Some(fit) = both.filter(|fit| fit.per_context_token.is_some_and(|it| is_shown(&it)))
        {
            return Self {
                constant: Some(fit.constant).filter(is_shown),
                per_stream: Some(fit.per_stream).filter(is_shown),
                per_context_token: fit.per_context_token,
                ..Self::default()
            };
        }
        // With one batch size, the contexts grow only with time, so any drift would pass for their cost.
        let Some(fit) = drift_proof_fit(steps, Terms::Streams) else { return Self::default() };
        let apart = both.map(|fit| fit.per_stream).filter(is_shown);
        let per_stream = Some(fit.per_stream).filter(is_shown).map(|it| match apart {
            Some(apart) => {
                Estimate { low: it.low.min(apart.low), high: it.high.max(apart.high), ..it }
            }
            None => it,
        });
        let streams: u64 = steps.iter().map(|step| u64::from(step.streams)).sum();
        let context = steps.iter().map(|step| step.context).sum::<Tokens>().0 / streams.max(1);
        Self {
            constant: Some(fit.constant).filter(is_shown),
            per_stream,
            context_in_stream: (per_stream.is_some() && apart.is_none()).then_some(Tokens(context)),
            ..Self::default()
        }
    }

    /// Adds the cost of a prefilled token. Each sample is the time that some prompts added to their
    /// steps, and their tokens. The cost is the median by tokens.
    #[must_use]
    pub fn with_prefill(self, samples: &[(Nanos, f64)]) -> Self {
        let samples = samples.iter().filter(|(_, tokens)| *tokens > 0.0);
        let mut costs = Vec::from_iter(samples.map(|(time, it)| (time.as_millis_f64() / it, *it)));
        costs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let total: f64 = costs.iter().map(|(_, tokens)| tokens).sum();
        let at = |share: f64| {
            let mut left = total * share;
            let reaches = |(_, tokens): &&(f64, f64)| {
                left -= tokens;
                left <= 0.0
            };
            costs.iter().find(reaches).or(costs.last()).map_or(0.0, |(cost, _)| *cost)
        };
        // The share of the tokens that lies below the true median is uncertain by this much.
        let margin = costs.iter().map(|(_, tokens)| tokens * tokens).sum::<f64>().sqrt() / total;
        let cost = Estimate { value: at(0.5), low: at(0.5 - margin), high: at(0.5 + margin) };
        let is_shown = costs.len() >= MIN_PREFILL_SAMPLES && cost.low > 0.0;
        Self { per_prefilled_token: is_shown.then_some(cost), ..self }
    }
}

/// Fits over the whole run, which is the more exact. If the machine drifted, though, its slow times also
/// had more streams, and that would pass for their cost. A fit between neighbouring steps is free of this,
/// so it is taken where the two disagree.
fn drift_proof_fit(steps: &[DecodeStep], terms: Terms) -> Option<Fit> {
    let whole = regression::fit(steps, terms, usize::MAX)?;
    let Some(local) = regression::fit(steps, terms, NEIGHBOURS) else { return Some(whole) };
    let agrees = |whole: Option<Estimate>, local: Option<Estimate>| {
        whole.zip(local).is_none_or(|(whole, local)| {
            (whole.value - local.value).abs() <= DISAGREEMENT * (local.high - local.value)
        })
    };
    let is_steady = agrees(Some(whole.per_stream), Some(local.per_stream))
        && agrees(whole.per_context_token, local.per_context_token);
    Some(if is_steady { whole } else { local })
}

/// Writes each term under its key, and the ends of its interval under that key with `_low` and `_high`.
impl Serialize for StepCost {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        for (key, term) in [
            ("constant_ms", self.constant),
            ("ms_per_stream", self.per_stream),
            ("ms_per_context_token", self.per_context_token),
            ("ms_per_prefilled_token", self.per_prefilled_token),
        ] {
            map.serialize_entry(key, &term.map(|it| it.value))?;
            map.serialize_entry(&format!("{key}_low"), &term.map(|it| it.low))?;
            map.serialize_entry(&format!("{key}_high"), &term.map(|it| it.high))?;
        }
        map.serialize_entry("context_tokens_in_stream", &self.context_in_stream)?;
        map.end()
    }
}

/// Lists the terms that are known, as in "10.0 ms (9.80 to 10.2), and 50.0 µs (48.1 to 51.9) a stream".
/// It writes nothing if none is.
impl fmt::Display for StepCost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stream = match self.context_in_stream {
            Some(tokens) => format!(" a stream with its context of {tokens} tokens"),
            None => " a stream".to_owned(),
        };
        let terms = [
            (self.constant, " a step"),
            (self.per_stream, stream.as_str()),
            (self.per_context_token, " a token of context"),
            (self.per_prefilled_token, " a prefilled token"),
        ];
        let term = |(term, name): (Option<Estimate>, &str)| {
            let Estimate { value, low, high } = term?;
            let (factor, unit) = unit_for(value);
            let [value, low, high] = [value, low, high].map(|millis| rounded(millis * factor));
            Some(format!("{value} {unit} ({low} to {high}){name}"))
        };
        f.write_str(&Vec::from_iter(terms.into_iter().filter_map(term)).join(" + "))
    }
}

/// Chooses a unit for a cost of this many milliseconds. Returns the factor to that unit, and its name.
pub fn unit_for(millis: f64) -> (f64, &'static str) {
    match millis {
        1.0.. => (1.0, "ms"),
        0.001.. => (1e3, "µs"),
        _ => (1e6, "ns"),
    }
}
