//! The mock's page of Prometheus metrics, under vLLM's names.

use crate::record::{Nanos, Tokens};

/// The state of one engine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Metrics {
    pub waiting: usize,
    pub running: usize,
    /// The share of the KV cache that is in use, if the cache has a size.
    pub kv_usage: Option<f64>,
    pub totals: Totals,
}

/// Sums since the engine started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// The finished requests, over which `queue` and `e2el` are summed.
    pub requests: u64,
    /// The first tokens, over which `ttft` is summed.
    pub first_tokens: u64,
    pub preemptions: u64,
    pub input: Tokens,
    pub cached: Tokens,
    pub output: Tokens,
    pub queue: Nanos,
    pub ttft: Nanos,
    pub e2el: Nanos,
}

impl Metrics {
    /// Returns the lines of the page, with `labels` such as `{engine="0"}` after each name.
    pub fn lines(&self, labels: &str) -> String {
        let totals = self.totals;
        let values = [
            ("num_requests_waiting", self.waiting as f64),
            ("num_requests_running", self.running as f64),
            ("prompt_tokens_total", totals.input.as_f64()),
            ("generation_tokens_total", totals.output.as_f64()),
            ("prefix_cache_queries_total", totals.input.as_f64()),
            ("prefix_cache_hits_total", totals.cached.as_f64()),
            ("request_success_total", totals.requests as f64),
            ("num_preemptions_total", totals.preemptions as f64),
            ("request_queue_time_seconds_sum", totals.queue.as_secs_f64()),
            ("request_queue_time_seconds_count", totals.requests as f64),
            ("time_to_first_token_seconds_sum", totals.ttft.as_secs_f64()),
            ("time_to_first_token_seconds_count", totals.first_tokens as f64),
            ("e2e_request_latency_seconds_sum", totals.e2el.as_secs_f64()),
            ("e2e_request_latency_seconds_count", totals.requests as f64),
        ];
        let kv_usage = self.kv_usage.map(|share| ("kv_cache_usage_perc", share));
        let values = values.into_iter().chain(kv_usage);
        values.map(|(name, value)| format!("vllm:{name}{labels} {value}\n")).collect()
    }
}
