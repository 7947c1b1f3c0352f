//! Reads the timings that servers report in their replies.

use serde::Deserialize;

use super::delta::Delta;
use super::json::{Raw, extension, tokens};
use crate::record::{Nanos, ServerTimings};

/// A larger number of seconds is a date, not a duration.
const MAX_SECONDS: f64 = 1e7;

/// Converts a duration in seconds, unless it is negative or too large to be one.
#[inline]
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

/// Reads llama.cpp's `timings`, whose clock starts when a server slot takes the request. The object
/// also counts the cached input tokens. That count is used only if `delta` has the input count too.
pub fn add_llama_cpp(delta: &mut Delta<'_>, timings: Raw<'_>) {
    let timings: LlamaTimings = extension(timings).unwrap_or_default();
    let ttft = millis(timings.prompt_ms);
    delta.timings =
        ServerTimings { queue: None, ttft, e2el: sum(ttft, millis(timings.predicted_ms)) };
    delta.usage.cached = delta.usage.cached.or(delta.usage.input.and(tokens(timings.cache_n)));
}

/// Reads vLLM's `metrics`, which gives three consecutive durations: the queue, the time to the
/// first token and the generation.
pub fn of_vllm(metrics: Raw<'_>) -> ServerTimings {
    let metrics: VllmMetrics = extension(metrics).unwrap_or_default();
    let queue = millis(metrics.queue_time_ms);
    let ttft = sum(queue.or(Some(Nanos::ZERO)), millis(metrics.time_to_first_token_ms));
    ServerTimings { queue, ttft, e2el: sum(ttft, millis(metrics.generation_time_ms)) }
}

/// Combines two reports, and prefers each value of the `new` one.
#[inline]
pub fn latest(new: ServerTimings, old: ServerTimings) -> ServerTimings {
    ServerTimings {
        queue: new.queue.or(old.queue),
        ttft: new.ttft.or(old.ttft),
        e2el: new.e2el.or(old.e2el),
    }
}
