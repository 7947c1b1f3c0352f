//! Turns a server's page of Prometheus metrics into the values that tokenwire knows.

use std::collections::{BTreeMap, BTreeSet};

use super::prometheus::{self, Sample};
use super::samples::ServerPage;
use super::samples::ServerSeries::{self, *};

/// No real metric is larger, and sums of such values stay finite.
const LARGEST: f64 = 1e18;

/// The server software that a metric comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ServerKind {
    Vllm,
    Sglang,
    LlamaCpp,
    Tgi,
    TensorRt,
    Dynamo,
}

/// The prefix of each server's metric names. SGLang's router writes `_` for the `:` in its workers'
/// names.
const PREFIXES: [(&str, ServerKind); 7] = [
    ("vllm:", ServerKind::Vllm),
    ("sglang:", ServerKind::Sglang),
    ("sglang_", ServerKind::Sglang),
    ("llamacpp:", ServerKind::LlamaCpp),
    ("tgi_", ServerKind::Tgi),
    ("trtllm_", ServerKind::TensorRt),
    ("dynamo_frontend_", ServerKind::Dynamo),
];

/// A line of the page that tokenwire knows.
struct KnownSample<'a> {
    kind: ServerKind,
    series: ServerSeries,
    sample: Sample<'a>,
}

/// Reads a page of Prometheus metrics, and adds up each series over its label sets. A request that
/// the page shows several times is counted once.
pub fn read_server_page(text: &str) -> ServerPage {
    let (mut lines, mut process_starts, mut creations) = (Vec::new(), Vec::new(), Vec::new());
    for sample in prometheus::samples(text).filter(|it| (0.0..LARGEST).contains(&it.value)) {
        match sample.name {
            "process_start_time_seconds" => process_starts.push(sample.value),
            name if name.ends_with("_created") => creations.push(sample.value),
            _ => lines.extend(KnownSample::of(sample)),
        }
    }
    drop_repeats(&mut lines);
    let mut values = add_up(&lines);
    // Dynamo counts a request as in flight while it still waits for its first token.
    if lines.iter().any(|line| line.kind == ServerKind::Dynamo && line.series == Running) {
        let waiting = values.get(&Waiting).copied().unwrap_or_default();
        values.entry(Running).and_modify(|running| *running = (*running - waiting).max(0.0));
    }
    let earliest = |times: Vec<f64>| times.into_iter().reduce(f64::min);
    values.extend(earliest(process_starts).or(earliest(creations)).map(|at| (StartTime, at)));
    ServerPage(values)
}

/// Leaves out the lines that count requests which other lines count too.
fn drop_repeats(lines: &mut Vec<KnownSample<'_>>) {
    let text_stage = lines.iter().filter_map(KnownSample::stage).min();
    let has_decoder = lines.iter().any(|line| line.sglang_role() == Some("decode"));
    let of_engines = lines.iter().filter(|line| line.kind != ServerKind::Dynamo);
    let of_engines: BTreeSet<_> = of_engines.map(|line| line.series).collect();
    lines.retain(|line| {
        let is_gauge_by_priority = line.kind == ServerKind::Sglang
            && matches!(line.series, Waiting | Running)
            && line.sample.label("priority").is_some();
        // A disaggregated request is reported by its prefill worker and again by its decode worker.
        let is_counted_by_decoder = has_decoder
            && line.sglang_role() == Some("prefill")
            && matches!(
                line.series,
                InputTokens
                    | OutputTokens
                    | CachedTokens
                    | TtftSum
                    | TtftCount
                    | E2elSum
                    | E2elCount
            );
        let is_counted_by_engine =
            line.kind == ServerKind::Dynamo && of_engines.contains(&line.series);
        let is_later_stage = line.stage() > text_stage;
        !(is_gauge_by_priority || is_counted_by_decoder || is_counted_by_engine || is_later_stage)
    });
}

/// Gives each series one value for all the workers on the page.
fn add_up(lines: &[KnownSample<'_>]) -> BTreeMap<ServerSeries, f64> {
    // SGLang's ranks that share one copy of the model all report that copy's requests.
    let names_a_shard = |label| matches!(label, "tp_rank" | "pp_rank" | "moe_ep_rank");
    let mut by_worker = BTreeMap::<_, f64>::new();
    for KnownSample { series, sample, .. } in lines {
        let worker: Vec<_> = sample.labels().filter(|(name, _)| !names_a_shard(*name)).collect();
        let held = by_worker.entry((*series, worker)).or_default();
        *held = held.max(sample.value);
    }
    let mut by_series = BTreeMap::<_, Vec<f64>>::new();
    for ((series, _), value) in by_worker {
        by_series.entry(series).or_default().push(value);
    }
    let total = |(series, values): (ServerSeries, Vec<f64>)| {
        let total = values.iter().fold(0.0, |total, value| join(series, total, *value));
        if !matches!(series, RecentAcceptanceRate | RecentAcceptanceLength) {
            return Some((series, total));
        }
        // A worker that has not drafted shows zero.
        let drafting = values.iter().filter(|value| **value > 0.0).count();
        (drafting > 0).then(|| (series, total / drafting as f64))
    };
    by_series.into_iter().filter_map(total).collect()
}

/// Adds one worker's or server's `value` to `total`. For the cache's usage, the fullest cache
/// counts instead.
pub fn join(series: ServerSeries, total: f64, value: f64) -> f64 {
    if series == CacheUsage { total.max(value) } else { total + value }
}

impl<'a> KnownSample<'a> {
    fn of(sample: Sample<'a>) -> Option<Self> {
        let (name, kind) = PREFIXES
            .into_iter()
            .find_map(|(prefix, kind)| Some((sample.name.strip_prefix(prefix)?, kind)))?;
        let series = match name {
            "spec_decode_num_accepted_tokens_per_pos_total" => {
                AcceptedAt(sample.label("position")?.parse().ok()?)
            }
            _ => plain_series(kind, name).or_else(|| histogram_series(kind, name))?,
        };
        Some(Self { kind, series, sample })
    }

    /// A request to vllm-omni passes through its stages, of which the first writes the text.
    fn stage(&self) -> Option<u32> {
        self.sample.label("stage").filter(|_| self.kind == ServerKind::Vllm)?.parse().ok()
    }

    fn sglang_role(&self) -> Option<&'a str> {
        self.sample.label("engine_type").filter(|_| self.kind == ServerKind::Sglang)
    }
}

/// The series of a counter or a gauge. `name` has the server's prefix removed.
fn plain_series(kind: ServerKind, name: &str) -> Option<ServerSeries> {
    use ServerKind::*;
    Some(match (kind, name) {
        (Vllm | TensorRt, "num_requests_waiting")
        | (Sglang, "num_queue_reqs")
        | (LlamaCpp, "requests_deferred")
        | (Tgi, "queue_size")
        | (Dynamo, "queued_requests") => Waiting,
        (Vllm | TensorRt, "num_requests_running")
        | (Sglang, "num_running_reqs")
        | (LlamaCpp, "requests_processing")
        | (Tgi, "batch_current_size")
        | (Dynamo, "active_requests" | "inflight_requests") => Running,
        (Vllm, "kv_cache_usage_perc" | "gpu_cache_usage_perc")
        | (Sglang, "token_usage")
        | (TensorRt, "kv_cache_utilization") => CacheUsage,
        (Vllm, "prefix_cache_queries_total") => PrefixQueries,
        (Vllm, "prefix_cache_hits_total") => PrefixHits,
        (Vllm, "external_prefix_cache_queries_total") => ExternalPrefixQueries,
        (Vllm, "external_prefix_cache_hits_total") => ExternalPrefixHits,
        (Sglang, "cached_tokens_total") | (Dynamo, "cached_tokens_sum") => CachedTokens,
        (TensorRt, "kv_cache_reused_blocks_total") => ReusedBlocks,
        (TensorRt, "kv_cache_missed_blocks_total") => MissedBlocks,
        (Vllm, "num_preemptions_total") | (Sglang, "num_retracted_requests_total") => Preemptions,
        (Vllm | Sglang | LlamaCpp | TensorRt, "prompt_tokens_total")
        | (Dynamo, "input_sequence_tokens_sum") => InputTokens,
        (Vllm | Sglang | TensorRt, "generation_tokens_total")
        | (LlamaCpp, "tokens_predicted_total")
        | (Dynamo, "output_tokens_total") => OutputTokens,
        (_, "spec_decode_num_drafts_total") => Drafts,
        (_, "spec_decode_num_draft_tokens_total") => DraftTokens,
        (_, "spec_decode_num_accepted_tokens_total") => AcceptedTokens,
        (Sglang, "spec_verify_calls_total") => Verifications,
        (Sglang, "spec_accept_rate") => RecentAcceptanceRate,
        (Sglang, "spec_accept_length") | (TensorRt, "spec_decode_acceptance_length") => {
            RecentAcceptanceLength
        }
        _ => return None,
    })
}

/// The series of a histogram's sum or count.
fn histogram_series(kind: ServerKind, name: &str) -> Option<ServerSeries> {
    use ServerKind::*;
    let (histogram, part) = name.rsplit_once('_')?;
    let (sum, count) = match (kind, histogram) {
        (Vllm | TensorRt, "request_queue_time_seconds")
        | (Sglang, "queue_time_seconds")
        | (Tgi, "request_queue_duration") => (QueueTimeSum, QueueTimeCount),
        (_, "time_to_first_token_seconds") => (TtftSum, TtftCount),
        (_, "e2e_request_latency_seconds")
        | (Tgi, "request_duration")
        | (Dynamo, "request_duration_seconds") => (E2elSum, E2elCount),
        _ => return None,
    };
    match part {
        "sum" => Some(sum),
        "count" => Some(count),
        _ => None,
    }
}
