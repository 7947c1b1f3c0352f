//! Figures per target, per turn and per use of a prefix, on the console and in JSON.

use serde_json::{Map, Value, json};

use super::Report;
use super::console::{MISSING, Table};
use super::statistics::add_latencies;
use crate::metrics::{Group, GroupKey};
use crate::model::Nanos;

impl Report<'_> {
    fn group_name(&self, key: GroupKey) -> String {
        match key {
            GroupKey::Target(nth) => {
                self.facts().targets.get(usize::from(nth)).cloned().unwrap_or_default()
            }
            GroupKey::Turn(nth) => format!("Turn {}", u16::from(nth) + 1),
            GroupKey::Prefix { is_repeat: false } => "First use of a prefix".to_owned(),
            GroupKey::Prefix { is_repeat: true } => "Repeated prefix".to_owned(),
        }
    }

    pub(super) fn write_groups(&self, table: &mut Table) {
        let groups = &self.outcome.summary.groups;
        let names: Vec<_> = groups.keys().map(|key| self.group_name(*key)).collect();
        let Some(width) = names.iter().map(String::len).max() else { return };
        let mut line = |name: &str, cells: Vec<String>| {
            let cells: String = cells.iter().map(|cell| format!(" {cell:>9}")).collect();
            table.line(format_args!("{name:<width$}{cells}"));
        };
        let titles = [
            "Succeeded",
            "Failed",
            "Input",
            "Cached",
            "Output",
            "TTFT",
            "P99 TTFT",
            "TPOT",
            "E2EL",
        ];
        line("", titles.map(str::to_owned).into());
        for (name, group) in names.iter().zip(groups.values()) {
            let millis = |span: Option<Nanos>| {
                span.map_or(MISSING.to_owned(), |span| format!("{:.2}", span.as_millis_f64()))
            };
            let mut cells = vec![
                group.completed.to_string(),
                group.failed.to_string(),
                group.input_tokens.to_string(),
                group.cached_tokens.map_or(MISSING.to_owned(), |tokens| tokens.to_string()),
                group.output_tokens.to_string(),
            ];
            for (nth, (_, latency)) in group.latencies.iter().enumerate() {
                cells.push(millis(latency.median));
                cells.extend((nth == 0).then(|| millis(latency.p99)));
            }
            line(name, cells);
        }
        table.line("Tokens are totals; times are medians in ms.");
    }

    /// The result's `per_target`, `per_turn` and `per_prefix_use` lists, where there are any.
    pub(super) fn group_lists(&self) -> Map<String, Value> {
        let mut lists = Map::new();
        for (&key, group) in &self.outcome.summary.groups {
            let (list, identity) = match key {
                GroupKey::Target(_) => ("per_target", ("target", json!(self.group_name(key)))),
                GroupKey::Turn(nth) => ("per_turn", ("turn", json!(u16::from(nth) + 1))),
                GroupKey::Prefix { is_repeat } => {
                    ("per_prefix_use", ("use", json!(if is_repeat { "repeated" } else { "first" })))
                }
            };
            if let Value::Array(items) = lists.entry(list).or_insert(json!([])) {
                items.push(self.group_json(identity, group));
            }
        }
        lists
    }

    fn group_json(&self, (name, identity): (&str, Value), group: &Group) -> Value {
        let summary = &self.outcome.summary;
        let mut object = json!({
            name: identity,
            "completed": group.completed,
            "failed": group.failed,
            "total_input_tokens": group.input_tokens,
            "total_output_tokens": group.output_tokens,
            "total_cached_tokens": group.cached_tokens,
            "request_throughput": summary.per_second(group.completed as f64),
            "output_throughput": summary.per_second(group.output_tokens.as_f64()),
        });
        add_latencies(&mut object, &group.latencies);
        object
    }
}
