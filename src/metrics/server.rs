//! The server's own account of a run, from samples of its Prometheus metrics.

use std::collections::BTreeMap;

use crate::model::{Drafts, Gauge, Nanos, ServerFigures, Speculation, Total};
use crate::wire::prometheus;

/// Ending a name with `_sum` or `_count` selects that part of a histogram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    Waiting,
    Running,
    CacheUsage,
    PrefixQueries,
    PrefixHits,
    Preemptions,
    InputTokens,
    OutputTokens,
    Sum(Timing),
    Count(Timing),
    Drafts,
    DraftTokens,
    Accepted,
    AcceptedAt(u16),
    /// Steps of speculative decoding, each of which gives one token or more.
    Verifications,
    /// The sum over the workers, and the number of those that have drafted; the others show zero.
    Recent(Acceptance),
    Workers(Acceptance),
}

/// SGLang's gauges of its latest steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Acceptance {
    Rate,
    Length,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timing {
    Queue,
    Ttft,
    E2el,
}

fn series_of(sample: &prometheus::Sample<'_>) -> Option<Series> {
    let timing = |name| match name {
        "vllm:request_queue_time_seconds"
        | "sglang:queue_time_seconds"
        | "tgi_request_queue_duration" => Some(Timing::Queue),
        "vllm:time_to_first_token_seconds" | "sglang:time_to_first_token_seconds" => {
            Some(Timing::Ttft)
        }
        "vllm:e2e_request_latency_seconds"
        | "sglang:e2e_request_latency_seconds"
        | "tgi_request_duration" => Some(Timing::E2el),
        _ => None,
    };
    Some(match sample.name {
        "vllm:num_requests_waiting"
        | "llamacpp:requests_deferred"
        | "sglang:num_queue_reqs"
        | "tgi_queue_size" => Series::Waiting,
        "vllm:num_requests_running"
        | "llamacpp:requests_processing"
        | "sglang:num_running_reqs"
        | "tgi_batch_current_size" => Series::Running,
        "vllm:kv_cache_usage_perc" | "vllm:gpu_cache_usage_perc" | "sglang:token_usage" => {
            Series::CacheUsage
        }
        "vllm:prefix_cache_queries_total" => Series::PrefixQueries,
        "vllm:prefix_cache_hits_total" => Series::PrefixHits,
        "vllm:num_preemptions_total" => Series::Preemptions,
        "vllm:prompt_tokens_total"
        | "llamacpp:prompt_tokens_total"
        | "sglang:prompt_tokens_total" => Series::InputTokens,
        "vllm:generation_tokens_total"
        | "llamacpp:tokens_predicted_total"
        | "sglang:generation_tokens_total" => Series::OutputTokens,
        "vllm:spec_decode_num_drafts_total" => Series::Drafts,
        "vllm:spec_decode_num_draft_tokens_total" => Series::DraftTokens,
        "vllm:spec_decode_num_accepted_tokens_total" => Series::Accepted,
        "vllm:spec_decode_num_accepted_tokens_per_pos_total" => {
            Series::AcceptedAt(sample.label("position")?.parse().ok()?)
        }
        "sglang:spec_verify_calls_total" => Series::Verifications,
        "sglang:spec_accept_rate" => Series::Recent(Acceptance::Rate),
        "sglang:spec_accept_length" => Series::Recent(Acceptance::Length),
        name => match name.rsplit_once('_')? {
            (histogram, "sum") => Series::Sum(timing(histogram)?),
            (histogram, "count") => Series::Count(timing(histogram)?),
            _ => return None,
        },
    })
}

type Readings = BTreeMap<Series, f64>;

/// Label sets and servers are added up, except for the cache's usage, where the fullest counts.
fn join(readings: &mut Readings, series: Series, value: f64) {
    let held = readings.entry(series).or_default();
    *held = if series == Series::CacheUsage { held.max(value) } else { *held + value };
}

/// Some servers show a request under several label sets. It is counted once.
fn read(page: &str) -> Readings {
    let known = |sample| Some((series_of(&sample)?, sample));
    let samples: Vec<_> = prometheus::samples(page).filter_map(known).collect();
    let text_stage = samples.iter().filter_map(|(_, sample)| stage_of(sample)).min();
    let mut by_worker = BTreeMap::<_, f64>::new();
    for (series, sample) in &samples {
        let is_later_stage = stage_of(sample) > text_stage;
        if !is_later_stage && !is_part_of_a_total(sample) {
            let worker: Vec<_> = sample.labels().filter(|(name, _)| !names_a_shard(name)).collect();
            let held = by_worker.entry((*series, worker)).or_default();
            *held = held.max(sample.value);
        }
    }
    let mut readings = Readings::new();
    for ((series, _), value) in by_worker {
        join(&mut readings, series, value);
        if let Series::Recent(gauge) = series
            && value > 0.0
        {
            join(&mut readings, Series::Workers(gauge), 1.0);
        }
    }
    readings
}

fn mean_of_workers(readings: &Readings, gauge: Acceptance) -> Option<f64> {
    Some(readings.get(&Series::Recent(gauge))? / readings.get(&Series::Workers(gauge))?)
}

/// A request to vllm-omni passes through its stages, of which the first writes the text.
fn stage_of(sample: &prometheus::Sample<'_>) -> Option<u32> {
    sample.label("stage").filter(|_| sample.name.starts_with("vllm:"))?.parse().ok()
}

/// SGLang gives these two for each priority, beside their totals.
fn is_part_of_a_total(sample: &prometheus::Sample<'_>) -> bool {
    matches!(sample.name, "sglang:num_running_reqs" | "sglang:num_queue_reqs")
        && sample.label("priority").is_some()
}

/// SGLang's ranks that share one copy of the model all report that copy's requests.
fn names_a_shard(label: &str) -> bool {
    matches!(label, "tp_rank" | "pp_rank" | "moe_ep_rank")
}

/// Is handed one page for each server: before the run, during it and after it.
pub struct ServerWatch {
    latest: Vec<Readings>,
    growth: Readings,
    gauges: BTreeMap<Series, Gauge>,
    /// The sum and the number of readings that were new. A gauge keeps its last while nothing runs.
    fresh: BTreeMap<Acceptance, (f64, f64)>,
    samples: u64,
}

impl ServerWatch {
    /// A metric that is not there yet starts from zero: TGI and SGLang set theirs on a request.
    pub fn begin(pages: &[String]) -> Self {
        let latest = pages.iter().map(|page| read(page)).collect();
        let (growth, gauges, fresh) = Default::default();
        Self { latest, growth, gauges, fresh, samples: 0 }
    }

    pub fn handle_pages(&mut self, pages: &[String]) {
        self.count_growth(pages);
        self.samples += 1;
        let mut levels = Readings::new();
        self.latest.iter().flatten().for_each(|(series, value)| join(&mut levels, *series, *value));
        for (series, level) in levels {
            let gauge = self.gauges.entry(series).or_default();
            *gauge = Gauge {
                mean: gauge.mean + (level - gauge.mean) / self.samples as f64,
                max: gauge.max.max(level),
            };
        }
    }

    fn count_growth(&mut self, pages: &[String]) {
        for (latest, page) in self.latest.iter_mut().zip(pages) {
            let readings = read(page);
            for gauge in [Acceptance::Rate, Acceptance::Length] {
                let [old, new] = [&*latest, &readings].map(|it| mean_of_workers(it, gauge));
                if let Some(new) = new.filter(|_| new != old) {
                    let (sum, count) = self.fresh.entry(gauge).or_default();
                    (*sum, *count) = (*sum + new, *count + 1.0);
                }
            }
            for (series, value) in readings {
                let before = latest.insert(series, value).unwrap_or_default();
                // A counter that fell was restarted from zero.
                *self.growth.entry(series).or_default() +=
                    if value < before { value } else { value - before };
            }
        }
    }

    /// Without the `last` pages the counters would be short, and so are left out. `None` if no
    /// page ever had a metric that is known here.
    pub fn conclude(mut self, last: Option<&[String]>) -> Option<ServerFigures> {
        match last {
            Some(pages) => self.count_growth(pages),
            None => self.growth.clear(),
        }
        if self.latest.iter().all(Readings::is_empty) {
            return None;
        }
        let gauge = |series| self.gauges.get(&series).copied();
        let count = |series| self.count(series);
        let mean = |timing| {
            self.ratio(Series::Sum(timing), Series::Count(timing)).map(Nanos::from_secs_f64)
        };
        Some(ServerFigures {
            samples: self.samples,
            waiting: gauge(Series::Waiting),
            running: gauge(Series::Running),
            cache_usage: gauge(Series::CacheUsage),
            prefix_hit_share: self.ratio(Series::PrefixHits, Series::PrefixQueries),
            preemptions: count(Series::Preemptions),
            input_tokens: count(Series::InputTokens),
            output_tokens: count(Series::OutputTokens),
            mean_queue_time: mean(Timing::Queue),
            mean_ttft: mean(Timing::Ttft),
            mean_e2el: mean(Timing::E2el),
            speculation: self.vllms_speculation().or_else(|| self.sglangs_speculation()),
        })
    }

    fn count(&self, series: Series) -> Option<u64> {
        self.growth.get(&series).map(|growth| growth.round() as u64)
    }

    fn ratio(&self, of: Series, to: Series) -> Option<f64> {
        Some(self.growth.get(&of)? / self.growth.get(&to)?).filter(|ratio| ratio.is_finite())
    }

    fn vllms_speculation(&self) -> Option<Speculation> {
        Some(Speculation {
            acceptance_percent: Some(100.0 * self.ratio(Series::Accepted, Series::DraftTokens)?),
            acceptance_length: 1.0 + self.ratio(Series::Accepted, Series::Drafts)?,
            drafts: Some(Drafts {
                count: self.count(Series::Drafts)?,
                tokens: self.count(Series::DraftTokens)?,
                accepted_tokens: self.count(Series::Accepted)?,
                accepted_by_position: (0..=u16::MAX)
                    .map_while(|at| self.ratio(Series::AcceptedAt(at), Series::Drafts))
                    .collect(),
            }),
            approximate: Vec::new(),
        })
    }

    /// SGLang's own length of a request is its output over its verifications.
    fn sglangs_speculation(&self) -> Option<Speculation> {
        let counted = self.ratio(Series::OutputTokens, Series::Verifications);
        let rate = self.typical(Acceptance::Rate);
        let approximate = [
            rate.map(|_| Total::SpecDecodeAcceptanceRate),
            counted.is_none().then_some(Total::SpecDecodeAcceptanceLength),
        ];
        Some(Speculation {
            acceptance_percent: rate.map(|share| 100.0 * share),
            acceptance_length: counted.or_else(|| self.typical(Acceptance::Length))?,
            drafts: None,
            approximate: approximate.into_iter().flatten().collect(),
        })
    }

    /// A gauge that never moved is taken as it stands, unless the counter shows that nothing was drafted.
    fn typical(&self, gauge: Acceptance) -> Option<f64> {
        let standing = || {
            let levels = self.latest.iter().filter_map(|it| mean_of_workers(it, gauge));
            let levels = levels.filter(|_| self.count(Series::Verifications) != Some(0));
            levels.fold((0.0, 0.0), |(sum, count), level| (sum + level, count + 1.0))
        };
        let (sum, count) = self.fresh.get(&gauge).copied().unwrap_or_else(standing);
        Some(sum / count).filter(|mean| mean.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_count_from_before_the_run_and_survive_a_restart() {
        let page = |waiting: u32, tokens: u32| {
            [format!(
                "vllm:num_requests_waiting{{engine=\"0\"}} {waiting}\nvllm:num_requests_waiting{{engine=\"1\"}} 1\nvllm:generation_tokens_total {tokens}"
            )]
        };
        let mut watch = ServerWatch::begin(&page(99, 1000));
        watch.handle_pages(&page(1, 1200));
        watch.handle_pages(&page(7, 30));
        let figures = watch.conclude(Some(&page(99, 50))).unwrap();
        assert_eq!(
            (figures.output_tokens, figures.waiting),
            (Some(250), Some(Gauge { mean: 5.0, max: 8.0 }))
        );
        assert_eq!((figures.mean_ttft, figures.running), (None, None));
        assert_eq!(ServerWatch::begin(&page(0, 0)).conclude(None).unwrap().output_tokens, None);
    }

    #[test]
    fn a_gauge_was_zero_until_it_appeared() {
        let mut watch = ServerWatch::begin(&[String::new()]);
        watch.handle_pages(&[String::new()]);
        watch.handle_pages(&["tgi_queue_size 6".to_owned()]);
        assert_eq!(watch.conclude(None).unwrap().waiting, Some(Gauge { mean: 3.0, max: 6.0 }));
    }

    #[test]
    fn speculation_follows_vllms_formulas() {
        let names = [
            "drafts_total",
            "draft_tokens_total",
            "accepted_tokens_total",
            "accepted_tokens_per_pos_total{position=\"0\"}",
            "accepted_tokens_per_pos_total{position=\"1\"}",
        ];
        let page = |counts: [u32; 5]| {
            [names
                .iter()
                .zip(counts)
                .map(|(name, count)| format!("vllm:spec_decode_num_{name} {count}\n"))
                .collect()]
        };
        let conclude = |last| {
            ServerWatch::begin(&page([5; 5])).conclude(Some(&page(last))).unwrap().speculation
        };
        let found = conclude([15, 25, 20, 14, 11]).unwrap();
        assert_eq!(
            (
                found.acceptance_percent,
                found.acceptance_length,
                found.drafts.unwrap().accepted_by_position
            ),
            (Some(75.0), 2.5, vec![0.9, 0.6])
        );
        assert_eq!(conclude([5; 5]), None);
    }

    #[test]
    fn sglangs_gauges_count_once_for_each_new_reading_of_the_workers_that_draft() {
        let page = |rate: f64, more: &str| {
            let gauges = |rank: u8, rate: f64| {
                format!(
                    "sglang:spec_accept_rate{{dp_rank=\"{rank}\"}} {rate}\nsglang:spec_accept_length{{dp_rank=\"{rank}\"}} {}\n",
                    4.0 * rate
                )
            };
            [gauges(0, rate) + &gauges(1, rate) + &gauges(2, 0.0) + more]
        };
        let conclude = |counters: &str| {
            let mut watch = ServerWatch::begin(&page(1.0, ""));
            [1.0, 0.25, 0.25, 0.25].iter().for_each(|rate| watch.handle_pages(&page(*rate, "")));
            let found = watch.conclude(Some(&page(0.75, counters))).unwrap().speculation.unwrap();
            (found.acceptance_percent, found.acceptance_length, found.approximate.len())
        };
        assert_eq!(conclude(""), (Some(50.0), 2.0, 2));
        let counters = "sglang:generation_tokens_total 90\nsglang:spec_verify_calls_total 40";
        assert_eq!(conclude(counters), (Some(50.0), 2.25, 1));
        let idle = page(0.5, counters);
        assert_eq!(ServerWatch::begin(&idle).conclude(Some(&idle)).unwrap().speculation, None);
    }
}
