//! Writes a result: puts the sections, the flat figure keys and the arrays into vLLM's order.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::columns::{Column, ColumnWriter};
use super::run_section::RunSection;
use super::sections::{GroupEntry, NoSteadySection, RateChange, Settings};
use crate::metrics::figure::{Figure, Total};
use crate::metrics::metric::Metric;
use crate::metrics::result::RunResult;
use crate::record::ReplyKind;

/// A result, ready to be serialized.
pub struct ResultJson<'a> {
    result: &'a RunResult,
    /// Every key, in order. A key that is set twice keeps its first place and takes its last value,
    /// as in vLLM. That happens when `--metadata` uses one of the result's own keys.
    keys: Map<String, Value>,
    /// The per-request arrays to write. Each has a null in `keys` that holds its place.
    columns: Vec<Column>,
}

impl<'a> ResultJson<'a> {
    /// `is_detailed` adds the arrays of `--save-detailed`.
    pub fn new(result: &'a RunResult, date: &str, is_detailed: bool) -> Self {
        let mut json = Self { result, keys: Map::new(), columns: Vec::new() };
        let summary = &result.summary;
        if let Value::Object(settings) = json!(Settings::new(result, date)) {
            json.keys = settings;
        }
        json.add_figures(is_detailed);
        json.add_breakdowns();
        json.set("steady_state", &summary.steady);
        json.set("no_steady_state", summary.no_steady_state.map(NoSteadySection::new));
        if let Some(server) = &result.server {
            json.set("server_metrics", server);
        }
        json.set("tokenwire", RunSection::new(result));
        json
    }

    /// The result without its per-request arrays.
    pub fn without_columns(mut self) -> Map<String, Value> {
        for column in &self.columns {
            self.keys.shift_remove(column.as_ref());
        }
        self.keys
    }

    fn set(&mut self, key: &str, value: impl Serialize) {
        self.keys.insert(key.to_owned(), json!(value));
    }

    /// Adds each figure under its flat key, such as `mean_ttft_ms`, and the lists that vLLM has
    /// between its figures.
    fn add_figures(&mut self, is_detailed: bool) {
        let figures = Vec::from_iter(self.result.figures());
        let mut rate_changes = Some(&self.result.rate_changes).filter(|it| !it.is_empty());
        // A chunk is either all statistics of one metric, or one other figure.
        for chunk in figures.chunk_by(|a, b| a.0.metric().is_some() && a.0.metric() == b.0.metric())
        {
            let (first, _) = chunk[0];
            let is_past_totals =
                first.metric().is_some() || first == Figure::Total(Total::SpecDecodeAcceptanceRate);
            if let Some(changes) = rate_changes.take_if(|_| is_past_totals) {
                self.set("rps_change_events", Vec::from_iter(changes.iter().map(RateChange::new)));
            }
            for &(figure, value) in chunk {
                self.set(&figure.key(), figure_value(figure, value));
            }
            match first {
                Figure::Of(metric, _) => self.add_aliases(metric, chunk),
                Figure::Total(total) => self.add_lists_after(total, is_detailed),
                Figure::Spread(..) => {}
            }
        }
    }

    /// Repeats the statistics of `metric` under each other tool's name that the user gave for it.
    fn add_aliases(&mut self, metric: Metric, statistics: &[(Figure, Option<f64>)]) {
        let aliases = &self.result.facts.selection.aliases;
        for (alias, _) in aliases.iter().filter(|(_, meant)| *meant == metric) {
            for (figure, value) in statistics {
                self.set(&figure.key().replacen(metric.key(), alias, 1), value);
            }
        }
    }

    /// Adds the lists that follow `total` in the file, if there are any.
    fn add_lists_after(&mut self, total: Total, is_detailed: bool) {
        use Column::*;
        let result = self.result;
        let has_server_timings =
            || result.summary.details.iter().any(|it| it.server_timings != Default::default());
        match total {
            Total::TokenThroughput if !is_detailed => self.add_columns(&[Latencies, QueueTimes]),
            Total::TokenThroughput if result.facts.output == ReplyKind::Numbers => {
                self.add_columns(&[InputLens, Latencies, QueueTimes, Errors]);
            }
            Total::TokenThroughput => {
                self.add_columns(&[InputLens, OutputLens, Ttfts, Itls, Latencies, StartTimes]);
                self.add_columns(&[QueueTimes, GeneratedTexts, Errors]);
            }
            Total::Rtfx if has_server_timings() => {
                self.add_columns(&[ServerQueueTimes, ServerTtfts]);
            }
            Total::SpecDecodeAcceptanceLength => {
                let approximate = result.speculation().into_iter().flat_map(|it| &it.approximate);
                let keys = Vec::from_iter(approximate.map(|total| Figure::Total(*total).key()));
                if !keys.is_empty() {
                    self.set("spec_decode_approximate", keys);
                }
            }
            Total::SpecDecodeAcceptedTokens => {
                let drafts = result.speculation().and_then(|it| it.drafts.as_ref());
                let shares = drafts.map(|drafts| &drafts.accepted_by_position);
                self.set("spec_decode_per_position_acceptance_rates", shares);
            }
            _ => {}
        }
    }

    fn add_columns(&mut self, columns: &[Column]) {
        self.columns.extend(columns);
        columns.iter().for_each(|column| self.set(column.as_ref(), Value::Null));
    }

    /// Adds `per_class`, `per_turn` and the other lists of groups that the run has.
    fn add_breakdowns(&mut self) {
        // The groups are sorted by kind, so the entries of one list are next to each other.
        let entries = self.result.summary.sorted_groups().into_iter();
        let entries = entries.map(|(key, group)| GroupEntry::new(key, group, self.result));
        for list in Vec::from_iter(entries).chunk_by(|a, b| a.list == b.list) {
            self.set(list[0].list, list);
        }
    }
}

impl Serialize for ResultJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (mut object, summary) = (out.serialize_map(None)?, &self.result.summary);
        for (key, value) in &self.keys {
            match self.columns.iter().find(|column| column.as_ref() == key) {
                Some(column) => object.serialize_entry(key, &ColumnWriter(*column, summary))?,
                None => object.serialize_entry(key, value)?,
            }
        }
        object.end()
    }
}

/// A figure as JSON. A count is written as an integer, and a figure without a value as null.
fn figure_value(figure: Figure, value: Option<f64>) -> Value {
    if figure.is_count() { value.map(|count| count as u64).into() } else { value.into() }
}
