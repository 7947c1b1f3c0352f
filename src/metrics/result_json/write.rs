//! Writes a result.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::metrics::figure::{Figure, Total};
use crate::metrics::metric::Metric;
use crate::metrics::report::Report;
use crate::metrics::request::gaps;
use crate::metrics::summary::Summary;
use crate::record::{Nanos, Pace, ReplyKind};
use crate::render::local_time;

/// An array with one item for each request. These are written straight from the summary.
#[derive(Clone, Copy)]
enum Column {
    InputLens,
    OutputLens,
    Ttfts,
    Itls,
    Latencies,
    StartTimes,
    QueueTimes,
    GeneratedTexts,
    Errors,
    ServerQueueTimes,
    ServerTtfts,
}

/// Each column's key, and whether only a detailed result has it.
const COLUMNS: [(&str, Column, bool); 9] = [
    ("input_lens", Column::InputLens, true),
    ("output_lens", Column::OutputLens, true),
    ("ttfts", Column::Ttfts, true),
    ("itls", Column::Itls, true),
    ("latencies", Column::Latencies, false),
    ("start_times", Column::StartTimes, true),
    ("queue_times", Column::QueueTimes, false),
    ("generated_texts", Column::GeneratedTexts, true),
    ("errors", Column::Errors, true),
];

enum Entry<'a> {
    Value(Value),
    Column(Column, &'a Summary),
}

/// An object in which a repeated key keeps its first place and takes its last value.
#[derive(Default)]
struct Object<'a>(Vec<(String, Entry<'a>)>);

impl<'a> Object<'a> {
    fn put(&mut self, key: &str, entry: Entry<'a>) {
        match self.0.iter_mut().find(|(held, _)| held == key) {
            Some((_, held)) => *held = entry,
            None => self.0.push((key.to_owned(), entry)),
        }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.put(key, Entry::Value(value.into()));
    }
}

impl Serialize for Entry<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (column, summary) = match self {
            Self::Value(value) => return value.serialize(out),
            Self::Column(column, summary) => (column, summary),
        };
        let (rows, details) = (summary.rows.iter(), summary.details.iter());
        // vLLM's format has no null here.
        let seconds = |span: Option<Nanos>| span.unwrap_or_default().as_secs_f64();
        match column {
            Column::InputLens => out.collect_seq(details.map(|detail| detail.input)),
            Column::OutputLens => out.collect_seq(details.map(|detail| detail.output)),
            Column::Ttfts => out.collect_seq(rows.map(|row| seconds(row.sample(Metric::Ttft)))),
            Column::Itls => out
                .collect_seq(details.map(|detail| {
                    gaps(&detail.bursts).map(Nanos::as_secs_f64).collect::<Vec<_>>()
                })),
            Column::Latencies => out.collect_seq(rows.map(|row| seconds(row.sample(Metric::E2el)))),
            Column::StartTimes => {
                out.collect_seq(rows.map(|row| seconds(row.start().map(|at| at.0))))
            }
            Column::QueueTimes => out.collect_seq(rows.map(|row| seconds(row.queue_time()))),
            Column::GeneratedTexts => out.collect_seq(details.map(|detail| &detail.text)),
            Column::ServerQueueTimes => out.collect_seq(
                details.map(|detail| detail.server_timings.queue.map(Nanos::as_secs_f64)),
            ),
            Column::ServerTtfts => out.collect_seq(
                details.map(|detail| detail.server_timings.prefill().map(Nanos::as_secs_f64)),
            ),
            Column::Errors => out.collect_seq(details.map(|detail| &detail.error)),
        }
    }
}

impl Report<'_> {
    pub fn write_json(&self, out: &mut dyn Write, detailed: bool) -> io::Result<()> {
        let object = self.object(detailed);
        let entries = object.0.iter().map(|(key, entry)| (key, entry));
        Ok(serde_json::Serializer::new(out).collect_map(entries)?)
    }

    /// The JSON without its per-request arrays.
    pub fn brief_json(&self) -> Map<String, Value> {
        let values = self.object(false).0.into_iter().filter_map(|(key, entry)| match entry {
            Entry::Value(value) => Some((key, value)),
            Entry::Column(..) => None,
        });
        values.collect()
    }

    fn object(&self, detailed: bool) -> Object<'_> {
        let mut object = Object::default();
        self.set_settings(&mut object);
        let figures: Vec<_> = self.outcome.figures().collect();
        let mut rate_changes = self.rate_changes();
        for alike in
            figures.chunk_by(|(a, _), (b, _)| a.metric().is_some() && a.metric() == b.metric())
        {
            let (first, _) = alike[0];
            let is_past_totals =
                first.metric().is_some() || first == Figure::Total(Total::SpecDecodeAcceptanceRate);
            if let Some(changes) = rate_changes.take_if(|_| is_past_totals) {
                object.set("rps_change_events", changes);
            }
            alike.iter().for_each(|&(figure, value)| {
                object.set(&figure.key(), figure_value(figure, value))
            });
            match first {
                Figure::Of(metric, _) => self.set_aliases(&mut object, metric, alike),
                Figure::Total(total) => self.set_lists_after(&mut object, total, detailed),
                Figure::Spread(..) => {}
            }
        }
        self.group_lists().into_iter().for_each(|(key, list)| object.set(&key, list));
        object.set("steady_state", self.steady_state_json());
        object.set("no_steady_state", self.no_steady_state_json());
        if let Some(server) = self.server_json() {
            object.set("server_metrics", server);
        }
        object.set("tokenwire", self.run_facts());
        object
    }

    fn set_aliases(
        &self,
        object: &mut Object<'_>,
        metric: Metric,
        figures: &[(Figure, Option<f64>)],
    ) {
        for (alias, _) in
            self.facts().selection.aliases.iter().filter(|(_, meant)| *meant == metric)
        {
            for (figure, value) in figures {
                object.set(&figure.key().replacen(metric.key(), alias, 1), *value);
            }
        }
    }

    /// vLLM has its lists among its figures.
    fn set_lists_after<'a>(&'a self, object: &mut Object<'a>, total: Total, detailed: bool) {
        use Column::{Errors, InputLens, Latencies, QueueTimes};
        let summary = &self.outcome.summary;
        let has_server_timings =
            || summary.details.iter().any(|detail| detail.server_timings != Default::default());
        match total {
            Total::TokenThroughput => {
                for (key, column, is_detail) in COLUMNS {
                    let applies = self.facts().output != ReplyKind::Numbers
                        || matches!(column, InputLens | Latencies | QueueTimes | Errors);
                    if applies && (detailed || !is_detail) {
                        object.put(key, Entry::Column(column, summary));
                    }
                }
            }
            Total::Rtfx if has_server_timings() => {
                object.put("server_queue_times", Entry::Column(Column::ServerQueueTimes, summary));
                object.put("server_ttfts", Entry::Column(Column::ServerTtfts, summary));
            }
            Total::SpecDecodeAcceptanceLength => {
                let approximate =
                    self.outcome.speculation().into_iter().flat_map(|it| &it.approximate);
                let keys: Vec<_> = approximate.map(|total| Figure::Total(*total).key()).collect();
                if !keys.is_empty() {
                    object.set("spec_decode_approximate", keys);
                }
            }
            Total::SpecDecodeAcceptedTokens => {
                let drafts = self.outcome.speculation().and_then(|found| found.drafts.as_ref());
                let shares = drafts.map(|drafts| &drafts.accepted_by_position);
                object.set("spec_decode_per_position_acceptance_rates", json!(shares));
            }
            _ => {}
        }
    }

    fn rate_changes(&self) -> Option<Value> {
        let changes = self.outcome.rate_changes.iter().map(|(rps, at)| {
            let local = local_time(*at);
            json!({ "rps": rps, "timestamp": format!("{local:.6}") })
        });
        (changes.len() > 0).then(|| changes.collect())
    }

    fn set_settings(&self, object: &mut Object<'_>) {
        let facts = self.facts();
        let finite = |number: Option<f64>| number.map_or(json!("inf"), Value::from);
        object.set("date", self.date.as_str());
        object.set("endpoint_type", facts.backend.as_str());
        object.set("backend", facts.backend.as_str());
        object.set("label", facts.label.as_deref());
        object.set("model_id", facts.model_id.as_str());
        object.set("tokenizer_id", facts.tokenizer_id.as_deref());
        object.set("num_prompts", self.outcome.num_prompts());
        for (key, value) in &facts.metadata {
            object.set(key, value.as_str());
        }
        object.set("request_rate", finite(facts.pace.rate().map(|rate| rate.0)));
        object.set("burstiness", finite(facts.burstiness));
        object.set("max_concurrency", facts.max_concurrency);
        if let Pace::Ramp(ramp) = facts.pace {
            object.set("ramp_up_strategy", ramp.name());
            object.set("ramp_up_start_rps", ramp.start);
            object.set("ramp_up_end_rps", ramp.end);
        }
    }
}

/// A count is written as a whole number.
pub fn figure_value(figure: Figure, value: Option<f64>) -> Value {
    if figure.is_count() { value.map(|count| count as u64).into() } else { value.into() }
}
