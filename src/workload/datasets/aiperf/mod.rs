//! AIPerf's input files. Their times are in milliseconds, and a turn without a limit sends none.

mod content;
mod dag;
mod pool;
mod sessions;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value};

use crate::record::Tokens;
use crate::workload::error::DatasetError;
use crate::workload::files::{Row, Source, field, same_name};
use crate::workload::note::WorkloadNote;
use crate::workload::sessions::ReplaySpec;
use crate::workload::{Demand, Workload};

const MILLISECOND: f64 = 1e-3;
const LIMITS: [&str; 2] = ["max_completion_tokens", "max_tokens"];
/// The run decides on these, since measuring depends on them.
const NOT_FROM_ROWS: [&str; 2] = ["stream", "stream_options"];
const MOST_NAMED_FIELDS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    SingleTurn,
    MultiTurn,
    RandomPool,
    Mooncake,
    Dag,
}

impl Layout {
    pub fn name(self) -> &'static str {
        match self {
            Self::SingleTurn => "single_turn",
            Self::MultiTurn => "multi_turn",
            Self::RandomPool => "random_pool",
            Self::Mooncake => "mooncake_trace",
            Self::Dag => "dag_jsonl",
        }
    }
}

#[derive(Clone, Debug)]
pub struct AiperfSpec {
    pub layout: Layout,
    pub replay: ReplaySpec,
    /// Each session starts at its own timestamp.
    pub is_timed: bool,
    /// The tokens of one of Mooncake's hashes.
    pub block: Tokens,
}

pub fn load(spec: &AiperfSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let mut unused = Unused::default();
    let mut workload = match spec.layout {
        Layout::RandomPool => pool::load(spec, demand, &mut unused),
        Layout::Dag => dag::load(&spec.replay, demand, &mut unused),
        _ => sessions::load(spec, demand, &mut unused),
    }?;
    let names = Vec::from_iter(unused.0);
    workload.notes.extend((!names.is_empty()).then_some(WorkloadNote::RowFieldsUnused { names }));
    Ok(workload)
}

/// Whether the first row, or its first turn, has a field. A pipe is not looked into, since it can be
/// read only once.
pub fn first_row_has(path: &Path, name: &str) -> Option<bool> {
    let (paths, mut found) = ([path.to_owned()], None);
    let mut look = |_: &_, json: &[u8]| {
        let row: Value = serde_json::from_slice(json).unwrap_or_default();
        let mut rows = [&row, &row["turns"][0]].into_iter().filter_map(Value::as_object);
        found = Some(rows.any(|row| field(row, &[name]).is_some()));
        Ok(false)
    };
    // Whatever is wrong with the file is reported when it is loaded.
    path.is_file().then(|| Source { paths: &paths, columns: &[] }.scan_json(&mut look));
    found
}

/// The names in rows that mean nothing here.
#[derive(Default)]
struct Unused(BTreeSet<String>);

impl Unused {
    fn notice(&mut self, row: &Row, known: &[&[&str]]) {
        let is_known = |name: &str| known.iter().copied().flatten().any(|it| same_name(it, name));
        for (name, _) in row.columns.iter().filter(|(name, it)| !it.is_null() && !is_known(name)) {
            if self.0.len() < MOST_NAMED_FIELDS {
                self.0.insert(name.clone());
            }
        }
    }
}

/// A turn's body fields and its output limit. `extra` wins over `fields`, and either over the row's
/// own limit under `limit_name`.
fn body_of(
    row: &Row,
    mut fields: Map<String, Value>,
    limit_name: &str,
    spec: &ReplaySpec,
) -> Result<(Map<String, Value>, Tokens), DatasetError> {
    fields.extend(object_in(row, "extra")?);
    fields.retain(|name, _| !NOT_FROM_ROWS.contains(&name.as_str()));
    let mut body = Row { place: row.place.clone(), columns: fields, is_from_table: false };
    let limit = match body.optional_tokens(&LIMITS)?.or(row.optional_tokens(&[limit_name])?) {
        // A recorded reply may have been empty, but zero would send no limit at all.
        Some(limit) => limit.max(Tokens(1)),
        None => Tokens::ZERO,
    };
    body.columns.retain(|name, _| !LIMITS.contains(&name.as_str()));
    Ok((body.columns, spec.output.unwrap_or(limit)))
}

/// Empty if the row lacks it.
fn object_in(row: &Row, name: &str) -> Result<Map<String, Value>, DatasetError> {
    let object = match row.get(&[name]) {
        None => Some(Map::new()),
        Some(Value::String(json)) => serde_json::from_str(json).ok(),
        Some(other) => other.as_object().cloned(),
    };
    object.ok_or_else(|| row.wrong(&[name], "an object of body fields"))
}
