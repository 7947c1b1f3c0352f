//! What another tool measured, in tokenwire's terms, and the result that follows from it.

use serde_json::Value;

use crate::metrics::counts::Counts;
use crate::metrics::facts::{Facts, mask_facts};
use crate::metrics::figure::{Figure, Quantity, Total};
use crate::metrics::latency::Distribution;
use crate::metrics::metric::Metric;
use crate::metrics::result::{RunResult, Source, Stop};
use crate::metrics::result_json::values::as_finite;
use crate::net::Secrets;
use crate::record::{Nanos, Tokens};

/// The percentiles above the median that all these tools save.
pub const PERCENTS: [f64; 4] = [75.0, 90.0, 95.0, 99.0];

#[derive(Default)]
pub struct Measured {
    pub facts: Facts,
    /// The counts of requests. The token totals are filled in from `input` and `output`.
    pub counts: Counts,
    /// The tokens of the successful requests, if the tool counted them.
    pub input: Option<Tokens>,
    pub output: Option<Tokens>,
    pub duration: Nanos,
    /// The successful requests per second.
    pub request_throughput: Option<f64>,
    /// The latencies in milliseconds.
    pub latencies: Vec<(Metric, Distribution<f64>)>,
    pub stop: Option<Stop>,
}

impl Measured {
    pub fn into_result(self) -> RunResult {
        let Self { mut facts, mut counts, input, output, request_throughput, stop, .. } = self;
        mask_facts(&mut facts, &Secrets::default());
        counts.samples = counts.requests();
        counts.input_tokens = input.unwrap_or_default();
        counts.output_tokens = output.unwrap_or_default();
        let completed = counts.completed as f64;
        let throughput = |tokens: Option<Tokens>| {
            Some(request_throughput? * tokens?.as_f64() / completed).filter(|it| it.is_finite())
        };
        let totals = [
            (Total::Duration, Some(self.duration.as_secs_f64())),
            (Total::Completed, Some(completed)),
            (Total::Failed, Some(counts.failed as f64)),
            (Total::InputTokens, input.map(Tokens::as_f64)),
            (Total::OutputTokens, output.map(Tokens::as_f64)),
            (Total::RequestThroughput, request_throughput),
            (Total::OutputThroughput, throughput(output)),
            (Total::TokenThroughput, throughput(input.zip(output).map(|(a, b)| a + b))),
        ];
        let mut result =
            RunResult { source: Source::ForeignResult, facts, stop, ..RunResult::default() };
        let summary = &mut result.summary;
        summary.figures = totals.map(|(total, value)| (Figure::Total(total), value)).into();
        for (metric, latency) in &self.latencies {
            summary.figures.extend(latency.figures(Quantity::Metric(*metric)));
        }
        summary.audit.has_figures = counts.completed > 0;
        (summary.counts, summary.duration) = (counts, self.duration);
        result
    }
}

/// The value, if it is a finite number above zero.
pub fn as_positive(value: &Value) -> Option<f64> {
    as_finite(value).filter(|number| *number > 0.0)
}

/// A latency from a tool's own statistics, where `millis` is the length of their unit.
///
/// It is `None` if the mean is missing, or if a statistic is negative, since a tool whose clock went
/// wrong has measured nothing.
pub fn stated_latency<'a>(
    [mean, deviation]: [&Value; 2],
    percentile: impl Fn(&str) -> &'a Value,
    millis: f64,
) -> Option<Distribution<f64>> {
    let in_millis = |value| as_finite(value).map(|it| it * millis).filter(|it| it.is_finite());
    let at = |percent: f64| in_millis(percentile(&format!("p{percent}")));
    let latency = Distribution {
        mean: Some(in_millis(mean)?),
        deviation: in_millis(deviation),
        ..Distribution::new(0, None, &PERCENTS, at)
    };
    let mut values = PERCENTS.map(at).into_iter().chain([latency.mean, latency.median]);
    values.all(|value| value.is_none_or(|value| value >= 0.0)).then_some(latency)
}

/// The `--backend` that speaks the API which another tool calls `api`. An unknown name is kept.
pub fn backend_of(api: &Value) -> String {
    let api = api.as_str().unwrap_or_default();
    match api.trim_start_matches("/v1/") {
        "chat" | "chat/completions" | "chat_completions" => "openai-chat",
        "completions" | "text_completions" => "openai",
        "embeddings" => "openai-embeddings",
        "responses" => "openai-responses",
        _ => api,
    }
    .to_owned()
}
