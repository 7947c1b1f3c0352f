//! The timings that servers add to replies in OpenAI's form.

use serde::Deserialize;

use crate::protocol::delta::Delta;
use crate::protocol::json::{Raw, extension, tokens};
use crate::record::{Nanos, ServerTimings};

/// Anything longer is a date, not a span.
const MAX_SECONDS: f64 = 1e7;

pub fn seconds(count: Option<f64>) -> Option<Nanos> {
    count.filter(|count| (0.0..MAX_SECONDS).contains(count)).map(Nanos::from_secs_f64)
}

fn millis(count: Option<f64>) -> Option<Nanos> {
    seconds(count.map(|count| count / 1e3))
}

pub fn sum(first: Option<Nanos>, second: Option<Nanos>) -> Option<Nanos> {
    Some(first? + second?)
}

#[derive(Default, Deserialize)]
struct LlamaTimings {
    cache_n: Option<f64>,
    prompt_ms: Option<f64>,
    predicted_ms: Option<f64>,
}

#[derive(Default, Deserialize)]
struct VllmMetrics {
    queue_time_ms: Option<f64>,
    time_to_first_token_ms: Option<f64>,
    generation_time_ms: Option<f64>,
}

/// llama.cpp's clock starts when a slot takes the request. Its timings also count the cache hits,
/// which `delta` gets if it has the count of the input that they are a part of.
pub fn add_llama_cpp(delta: &mut Delta<'_>, timings: Raw<'_>) {
    let timings: LlamaTimings = extension(timings).unwrap_or_default();
    let ttft = millis(timings.prompt_ms);
    delta.timings =
        ServerTimings { queue: None, ttft, e2el: sum(ttft, millis(timings.predicted_ms)) };
    delta.usage.cached = delta.usage.cached.or(delta.usage.input.and(tokens(timings.cache_n)));
}

/// Its three spans follow one another.
pub fn of_vllm(metrics: Raw<'_>) -> ServerTimings {
    let metrics: VllmMetrics = extension(metrics).unwrap_or_default();
    let queue = millis(metrics.queue_time_ms);
    let ttft = sum(queue.or(Some(Nanos::ZERO)), millis(metrics.time_to_first_token_ms));
    ServerTimings { queue, ttft, e2el: sum(ttft, millis(metrics.generation_time_ms)) }
}

pub fn latest(new: ServerTimings, old: ServerTimings) -> ServerTimings {
    ServerTimings {
        queue: new.queue.or(old.queue),
        ttft: new.ttft.or(old.ttft),
        e2el: new.e2el.or(old.e2el),
    }
}
