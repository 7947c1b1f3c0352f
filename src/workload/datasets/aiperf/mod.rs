//! AIPerf's input files. Their times are in milliseconds, and a turn without a limit sends none.

mod content;
mod dag;
mod pool;
mod sessions;

use std::collections::BTreeSet;
use std::mem::take;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use strum::{EnumString, VariantNames};

use super::timed_trace::MOONCAKE_BLOCK;
use super::{Dataset, FlagError, ImpliedBackend, Properties, Setup, inputs};
use crate::protocol::Input;
use crate::record::Tokens;
use crate::workload::error::DatasetError;
use crate::workload::files::{Row, Source, field, same_name};
use crate::workload::note::WorkloadNote;
use crate::workload::sessions::{Pauses, ReplaySpec};
use crate::workload::{Demand, Workload};

const MILLISECOND: f64 = 1e-3;
const LIMITS: [&str; 2] = ["max_completion_tokens", "max_tokens"];
/// Body fields that a row may not set, since measuring depends on them.
const NOT_FROM_ROWS: [&str; 2] = ["stream", "stream_options"];
const MOST_NAMED_FIELDS: usize = 20;

/// The form of the file, which is also the dataset's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Layout {
    #[default]
    SingleTurn,
    MultiTurn,
    RandomPool,
    #[strum(serialize = "mooncake_trace")]
    Mooncake,
    #[strum(serialize = "dag_jsonl")]
    Dag,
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

impl Dataset for AiperfSpec {
    fn names() -> &'static [&'static str] {
        Layout::VARIANTS
    }

    fn implied_backend(
        name: &str,
        _: Option<&PathBuf>,
    ) -> Result<Option<ImpliedBackend>, DatasetError> {
        let needs_chat = matches!(name.parse(), Ok(Layout::MultiTurn | Layout::Dag));
        Ok(ImpliedBackend::named("openai-chat").filter(|_| needs_chat))
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let layout: Layout = setup.name.parse().unwrap_or_default();
        let mut replay = match layout {
            // A pool has no sessions, so the flags of sessions have no effect on it.
            Layout::RandomPool => ReplaySpec {
                path: setup.take_path()?,
                pauses: Pauses { speed: 1.0, longest: None },
                context_limit: None,
                output: setup.take_output_len(),
                may_repeat: true,
            },
            _ => setup.take_replay(None)?,
        };
        let flags = &mut setup.flags.trace;
        let is_timed = !matches!(layout, Layout::RandomPool | Layout::Dag)
            && !take(&mut flags.no_self_timed)
            && (take(&mut flags.self_timed)
                || first_row_has(&replay.path, "timestamp") == Some(true));
        replay.may_repeat &= !is_timed;
        let block = flags.timed_trace_chunk_hash_size.take_if(|_| layout == Layout::Mooncake);
        Ok(Self { layout, replay, is_timed, block: block.unwrap_or(MOONCAKE_BLOCK) })
    }

    fn properties(&self) -> Properties {
        // Mooncake rows without an input length are a user's own requests, whose replies end freely.
        let wants_full_length = self.layout == Layout::Mooncake
            && first_row_has(&self.replay.path, "input_length") != Some(false);
        Properties {
            wants_full_length,
            is_timed: self.is_timed,
            plays_once: self.layout != Layout::RandomPool,
            ..Properties::of_sessions()
        }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        match self.layout {
            Layout::SingleTurn | Layout::RandomPool if input == Input::Batch => Ok(()),
            Layout::MultiTurn | Layout::Dag => inputs::check_chat_sessions(input),
            _ => inputs::check_sessions(input),
        }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let mut unused = Unused::default();
        let mut workload = match self.layout {
            Layout::RandomPool => pool::load(self, demand, &mut unused),
            Layout::Dag => dag::load(&self.replay, demand, &mut unused),
            _ => sessions::load(self, demand, &mut unused),
        }?;
        let names = Vec::from_iter(unused.0);
        workload
            .notes
            .extend((!names.is_empty()).then_some(WorkloadNote::RowFieldsUnused { names }));
        Ok(workload)
    }
}

/// Whether the first row, or its first turn, has the field `name`. Returns `None` for a pipe, which
/// can be read only once.
fn first_row_has(path: &Path, name: &str) -> Option<bool> {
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

/// The names of the rows' fields that tokenwire does not use, for a note.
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

/// Returns a turn's body fields and its output limit. The row's `extra` object wins over `fields`,
/// and a limit in either of them wins over the row's own column `limit_name`.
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

/// Returns the row's object `name`, or an empty one if the row lacks it.
fn object_in(row: &Row, name: &str) -> Result<Map<String, Value>, DatasetError> {
    let object = match row.get(&[name]) {
        None => Some(Map::new()),
        Some(Value::String(json)) => serde_json::from_str(json).ok(),
        Some(other) => other.as_object().cloned(),
    };
    object.ok_or_else(|| row.wrong(&[name], "an object of body fields"))
}
