//! What all datasets of recorded sessions share: keeping a file's first usable sessions, and
//! playing them in turn, several times over if the run needs more.

use std::collections::HashMap;
use std::path::PathBuf;

use super::script::Script;
use crate::record::{Nanos, Tokens};
use crate::workload::memory_budget::GrowthCheck;
use crate::workload::{DatasetError, Demand, Ranges, Sample, Wanted, Workload, WorkloadNote};

const RULE: &str = "no request's input and output may exceed --max-context-length";

/// The settings that all datasets of recorded sessions have.
#[derive(Clone, Debug)]
pub struct ReplaySpec {
    pub path: PathBuf,
    pub pauses: Pauses,
    /// A session is left out if any of its requests has more tokens than this, output included.
    pub context_limit: Option<Tokens>,
    /// Replaces every request's output limit.
    pub output: Option<Tokens>,
    /// Whether sessions are played again if the run needs more than the file has.
    pub may_repeat: bool,
}

/// How recorded pauses are shortened for the replay.
#[derive(Clone, Copy, Debug)]
pub struct Pauses {
    /// How many times as fast as recorded to play. Infinity removes all pauses.
    pub speed: f64,
    /// The cap on a pause. It applies to the recorded length, before `speed`.
    pub longest: Option<Nanos>,
}

impl Pauses {
    /// The length of a recorded pause in the replay: first capped, and then scaled.
    pub fn of(self, recorded: Nanos) -> Nanos {
        self.scaled(recorded.min(self.longest.unwrap_or(Nanos::MAX)))
    }

    /// Scales a recorded duration by the speed, without the cap.
    pub fn scaled(self, span: Nanos) -> Nanos {
        Nanos::from_secs_f64(span.as_secs_f64() / self.speed)
    }
}

/// Identifies one playing of a session, since a run may play a session several times.
#[derive(Clone, Copy, Debug)]
pub struct PlayPosition {
    /// How many sessions the run has started before this one.
    pub number: u64,
    /// The session's index among those that the [`SessionSource`] keeps.
    pub index: usize,
    /// How many times all the kept sessions have been played before.
    pub pass: u64,
}

/// Collects a dataset's sessions, and turns them into a workload. `T` is what the dataset stores
/// for each session.
pub struct SessionSource<T> {
    spec: ReplaySpec,
    wanted: Wanted,
    kept: Vec<T>,
    /// How many sessions were left out for exceeding the context limit.
    too_long: u64,
    ranges: Option<Ranges>,
    most_requests: usize,
    /// The largest [`Script::width`] of any kept session.
    width: usize,
    growth: GrowthCheck,
    pub notes: Vec<WorkloadNote>,
}

impl<T: Send + 'static> SessionSource<T> {
    pub fn new(spec: &ReplaySpec, demand: Demand<'_>) -> Self {
        Self {
            spec: spec.clone(),
            wanted: demand.wanted,
            kept: Vec::new(),
            too_long: 0,
            ranges: None,
            most_requests: 0,
            width: 0,
            growth: GrowthCheck::default(),
            notes: Vec::new(),
        }
    }

    /// Whether the run has all the sessions that it needs.
    pub fn is_full(&self) -> bool {
        self.wanted == Wanted::Count(self.kept.len() as u64)
    }

    /// Keeps a session unless it is too long. `keep` turns the script into what is stored, which
    /// takes about `bytes` of memory.
    pub fn offer(
        &mut self,
        script: Script,
        bytes: usize,
        keep: impl FnOnce(Script) -> T,
    ) -> Result<(), DatasetError> {
        let lengths = Vec::from_iter(script.expected_lengths().into_iter().map(|it| it.0));
        let longest = lengths.iter().map(|it| it.input + it.output).max();
        if self.spec.context_limit.is_some_and(|limit| longest > Some(limit)) {
            self.too_long += 1;
            return Ok(());
        }
        let ranges = lengths.iter().map(Ranges::from).chain(self.ranges);
        self.ranges = Some(Ranges::spanning(ranges));
        self.most_requests = self.most_requests.max(script.steps.len());
        self.width = self.width.max(script.width());
        let fields = script.steps.iter().filter_map(|step| step.fields.as_ref());
        let mut models = fields.filter_map(|fields| fields.get("model")?.as_str());
        let is_noted = |note: &WorkloadNote| matches!(note, WorkloadNote::RowsNameModels { .. });
        if let Some(name) = models.next().filter(|_| !self.notes.iter().any(is_noted)) {
            self.notes.push(WorkloadNote::RowsNameModels { first: format!("{name:.80}") });
        }
        self.kept.push(keep(script));
        self.growth.add(bytes, self.kept.len(), size_of::<T>())
    }

    /// Makes the workload. `play` builds the sample for each playing of a session. A name that was
    /// used before gets a suffix such as `__repeat_2`, so that no two sessions of a run share an
    /// id.
    pub fn workload(
        self,
        mut play: impl FnMut(&T, PlayPosition) -> Sample + Send + 'static,
    ) -> Result<Workload, DatasetError> {
        let Self { spec, kept, too_long: skipped, mut notes, .. } = self;
        let (path, count) = (spec.path.display().to_string(), kept.len() as u64);
        if kept.is_empty() {
            let rule = if skipped > 0 { RULE } else { "a session needs at least one request" };
            return Err(DatasetError::NoRows { path, rows: skipped, rule });
        }
        if skipped > 0 {
            let (tried, are_first) = (skipped + count, true);
            notes.push(WorkloadNote::RowsFiltered { skipped, tried, are_first, path, rule: RULE });
        }
        let may_repeat = spec.may_repeat && self.wanted != Wanted::All;
        let mut uses = HashMap::<String, u64>::new();
        let samples = (0..if may_repeat { u64::MAX } else { count }).map(move |number| {
            let index = (number % count) as usize;
            let mut sample =
                play(&kept[index], PlayPosition { number, index, pass: number / count });
            if let Some(name) = sample.script.as_mut().and_then(|script| script.name.as_mut()) {
                match *uses.entry(name.clone()).and_modify(|nth| *nth += 1).or_insert(1) {
                    1 => {}
                    nth => *name += &format!("__repeat_{nth}"),
                }
            }
            sample
        });
        Ok(Workload {
            distinct: Some(count),
            may_repeat,
            most_requests: self.most_requests as u64,
            width: self.width,
            notes,
            ..Workload::endless(samples, self.ranges.unwrap_or_default())
        })
    }
}

impl SessionSource<Script> {
    /// Makes a workload that plays each script unchanged.
    pub fn replayed(self) -> Result<Workload, DatasetError> {
        self.workload(|script, _| Sample::replaying(script.clone()))
    }
}
