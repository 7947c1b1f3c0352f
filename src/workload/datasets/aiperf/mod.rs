//! AIPerf's input files. Their times are in milliseconds, and a turn without a limit sends none.

mod content;
mod dag;
mod pool;
mod sessions;

use std::collections::BTreeSet;
use std::mem::take;
use std::path::Path;

use serde_json::{Map, Value};
use strum::{EnumString, VariantNames};

use super::timed_trace::MOONCAKE_BLOCK;
use super::{Dataset, FlagError, ImpliedBackend, Properties, Setup, inputs};
use crate::protocol::Input;
use crate::record::{Nanos, Tokens};
use crate::workload::files::{Row, Source, field, same_name};
use crate::workload::sessions::{Part, PartBuilder, Pauses, ReplaySpec, Step};
use crate::workload::{DatasetError, Demand, Workload, WorkloadNote};

const MILLISECOND: f64 = 1e-3;
const LIMITS: [&str; 2] = ["max_completion_tokens", "max_tokens"];
/// Body fields that a row may not set, since measuring depends on them.
const NOT_FROM_ROWS: [&str; 2] = ["stream", "stream_options"];
/// What `extra` and `payload` must hold, in the words of an error.
const BODY_FIELDS: &str = "an object of body fields";
const MOST_NAMED_FIELDS: usize = 20;

/// The form of the file, which is also the dataset's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
enum Layout {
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
pub struct AiperfFile {
    layout: Layout,
    replay: ReplaySpec,
    /// Each session starts at its own timestamp.
    is_timed: bool,
    /// The tokens of one of Mooncake's hashes.
    block: Tokens,
}

impl Dataset for AiperfFile {
    fn names() -> &'static [&'static str] {
        Layout::VARIANTS
    }

    fn implied_backend(
        name: &str,
        _: Option<&Path>,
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
        let part_builder = PartBuilder::new(demand);
        let mut loader = Loader { spec: self, demand, part_builder, unused: BTreeSet::new() };
        let mut workload = match self.layout {
            Layout::RandomPool => pool::load(&mut loader),
            Layout::Dag => dag::load(&mut loader),
            _ => sessions::load(&mut loader),
        }?;
        workload.notes.extend(WorkloadNote::unused_fields(loader.unused));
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

/// What the readers of all layouts share while they load a file.
struct Loader<'a> {
    spec: &'a AiperfFile,
    demand: Demand<'a>,
    part_builder: PartBuilder,
    /// The names of the rows' fields that tokenwire does not use, for a note.
    unused: BTreeSet<String>,
}

impl Loader<'_> {
    /// Remembers the fields of `row` that are in none of the `known` lists.
    fn note_unused(&mut self, row: &Row, known: &[&[&str]]) {
        let is_known = |name: &str| known.iter().copied().flatten().any(|it| same_name(it, name));
        for (name, _) in row.columns.iter().filter(|(name, it)| !it.is_null() && !is_known(name)) {
            if self.unused.len() < MOST_NAMED_FIELDS {
                self.unused.insert(name.clone());
            }
        }
    }

    /// Makes the step for a turn. The row's `extra` object wins over the body `fields`, and an
    /// output limit in either of them wins over the row's own column for it.
    fn step(
        &self,
        row: &Row,
        parts: Vec<Part>,
        mut fields: Map<String, Value>,
    ) -> Result<Step, DatasetError> {
        let extra = row.optional(&["extra"], |row, names| row.object(names, BODY_FIELDS))?;
        fields.extend(extra.unwrap_or_default());
        fields.retain(|name, _| !NOT_FROM_ROWS.contains(&name.as_str()));
        let mut body = Row::new(row.place.clone(), fields);
        let column = if self.spec.layout == Layout::Dag { "max_tokens" } else { "output_length" };
        let limit = body.optional_tokens(&LIMITS)?.or(row.optional_tokens(&[column])?);
        // A recorded reply may have been empty, but zero would send no limit at all.
        let limit = self.spec.replay.output.or(limit.map(|limit| limit.max(Tokens(1))));
        body.columns.retain(|name, _| !LIMITS.contains(&name.as_str()));
        Ok(Step::new(parts, limit.unwrap_or_default(), self.part_builder.extras(body.columns)?))
    }

    /// Returns the pause before a turn.
    fn delay(&self, row: &Row) -> Result<Nanos, DatasetError> {
        Ok(self.spec.replay.pauses.of(row.duration("delay", MILLISECOND)?.unwrap_or_default()))
    }
}
