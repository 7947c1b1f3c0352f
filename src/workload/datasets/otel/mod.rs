//! The `otel_trace` dataset: the calls to models in OpenTelemetry traces, by the GenAI conventions.

mod call;
mod duplicates;
mod graph;
mod spans;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use self::call::{Call, Messages};
use self::spans::{SessionKey, Span, SpanId};
use super::{Dataset, FlagError, ImpliedBackend, Properties, Setup, inputs};
use crate::protocol::Input;
use crate::record::{Nanos, Tokens};
use crate::workload::files::{self, Source};
use crate::workload::memory_budget::GrowthCheck;
use crate::workload::sessions::{PartBuilder, ReplaySpec, SessionSource};
use crate::workload::{DatasetError, Demand, Wanted, Workload, WorkloadNote};

/// The default of `--trace-idle-gap-cap-seconds`.
const LONGEST_PAUSE: Nanos = Nanos::from_secs(15);
/// The most calls in one session. Finding which call depends on which takes quadratic time.
const MOST_CALLS: usize = 5000;
const MOST_NAMED_KINDS: usize = 10;
const RULE: &str = "a span needs the gen_ai.operation.name chat, generate_content or text_completion, \
    and gen_ai.input.messages, which the traced program records only if its capture of message \
    content is on";

#[derive(Debug)]
pub struct OtelTrace(ReplaySpec);

impl Dataset for OtelTrace {
    fn names() -> &'static [&'static str] {
        &["otel_trace"]
    }

    fn implied_backend(_: &str, _: Option<&Path>) -> Result<Option<ImpliedBackend>, DatasetError> {
        Ok(ImpliedBackend::named("openai-chat"))
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        setup.take_replay(Some(LONGEST_PAUSE)).map(Self)
    }

    fn properties(&self) -> Properties {
        Properties { wants_full_length: true, ..Properties::of_sessions() }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        inputs::check_chat_sessions(input)
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        load(&self.0, demand)
    }
}

fn load(spec: &ReplaySpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let path = &spec.path;
    let paths = if path.is_dir() { files::json_files_in(path)? } else { vec![path.clone()] };
    // With a context limit, it is not known beforehand how many sessions will be left out.
    let mut wanted = if spec.context_limit.is_some() { Wanted::All } else { demand.wanted };
    let (sessions, Gathered { messages, without_messages, repeats, .. }) = loop {
        let mut gathered = Gathered::read(&paths, PartBuilder::new(demand), wanted)?;
        let sessions = gathered.take_sessions()?;
        match (demand.wanted, wanted) {
            // Some of the traces that were read held only duplicate records of other traces' calls.
            (Wanted::Count(needed), Wanted::Count(read))
                if (sessions.len() as u64) < needed && gathered.has_skipped =>
            {
                wanted = Wanted::Count(read.saturating_mul(2));
            }
            _ if sessions.is_empty() => {
                let path = path.display().to_string();
                return Err(DatasetError::NoRows { path, rows: gathered.spans, rule: RULE });
            }
            _ => break (sessions, gathered),
        }
    };
    let (mut source, mut losses) = (SessionSource::new(spec, demand), Losses::default());
    for calls in sessions {
        if !source.is_full() {
            let script = graph::script(&calls, &messages, spec);
            source.offer(script, 0, |script| {
                calls.iter().for_each(|call| losses.add(call));
                script
            })?;
        }
    }
    let notes = [
        (without_messages > 0)
            .then_some(WorkloadNote::SpansWithoutMessages { count: without_messages }),
        (repeats > 0).then_some(WorkloadNote::SpansRepeatCalls { count: repeats }),
    ];
    source.notes.extend(notes.into_iter().chain(losses.notes()).flatten());
    source.replayed()
}

/// Returns the sessions in the order of the files, with each one's calls sorted by their start.
fn by_session(calls: Vec<Call>) -> Result<Vec<Vec<Call>>, DatasetError> {
    let (mut sessions, mut places) = (Vec::<Vec<Call>>::new(), HashMap::new());
    for call in calls {
        let place = *places.entry(call.session.clone()).or_insert(sessions.len());
        sessions.resize_with(places.len(), Vec::new);
        if sessions[place].len() == MOST_CALLS {
            let cause = format!("a session has more than {MOST_CALLS} calls to models. Split it");
            return Err(call.place.error(cause));
        }
        sessions[place].push(call);
    }
    sessions.iter_mut().for_each(|calls| calls.sort_by_key(|call| call.start));
    Ok(sessions)
}

/// The calls of all files. They are gathered before sessions are formed, because a collector writes
/// spans as they end, so a session's spans may be anywhere in the files.
#[derive(Default)]
struct Gathered {
    /// The sessions that are read: traces, and conversations. Each kind has the run's whole count,
    /// because a trace may turn out to hold only duplicate records of a conversation's calls.
    sessions: [HashSet<SessionKey>; 2],
    calls: Vec<Call>,
    parents: HashMap<SpanId, SpanId>,
    messages: Messages,
    spans: u64,
    without_messages: u64,
    /// The number of spans that duplicate another span of the same call.
    repeats: u64,
    /// Some calls were passed over, because their sessions were not wanted.
    has_skipped: bool,
    growth: GrowthCheck,
}

impl Gathered {
    fn read(
        paths: &[PathBuf],
        part_builder: PartBuilder,
        wanted: Wanted,
    ) -> Result<Self, DatasetError> {
        let mut gathered = Self { messages: Messages::new(part_builder), ..Self::default() };
        let mut rows = 0;
        Source { paths, columns: &[] }.scan(&mut |build| {
            rows += 1;
            spans::of(build()?, rows)?.into_iter().try_for_each(|span| gathered.add(&span, wanted))
        })?;
        Ok(gathered)
    }

    /// Returns the sessions, with one record of each call.
    fn take_sessions(&mut self) -> Result<Vec<Vec<Call>>, DatasetError> {
        let recorded = self.calls.len();
        let calls = duplicates::merged(std::mem::take(&mut self.calls), &self.parents);
        self.repeats = (recorded - calls.len()) as u64;
        by_session(calls)
    }

    fn add(&mut self, span: &Span, wanted: Wanted) -> Result<(), DatasetError> {
        self.spans += 1;
        let sessions = &mut self.sessions[usize::from(span.session.is_conversation)];
        let is_wanted =
            sessions.contains(&span.session) || wanted != Wanted::Count(sessions.len() as u64);
        // A span between two records of a call need not name their conversation.
        if is_wanted || !span.is_model_call() {
            self.parents.extend(span.id.zip(span.parent));
        }
        self.has_skipped |= !is_wanted && span.is_model_call();
        if !is_wanted || !span.is_model_call() {
            return Ok(());
        }
        let Some(call) = Call::of(span, &mut self.messages)? else {
            self.without_messages += 1;
            return Ok(());
        };
        sessions.insert(span.session.clone());
        let bytes =
            self.messages.take_new_bytes() + size_of_val(&*call.messages) + call.reply.len();
        self.calls.push(call);
        self.growth.add(bytes, self.calls.len(), size_of::<Call>())
    }
}

/// What the recorded requests had that the replayed ones lack.
#[derive(Default)]
struct Losses {
    with_omissions: u64,
    kinds: BTreeSet<String>,
    /// The calls whose usage counts far more input than their spans hold, and both counts.
    short: u64,
    recorded: Tokens,
    held: Tokens,
}

impl Losses {
    fn add(&mut self, call: &Call) {
        self.with_omissions += u64::from(!call.omitted.is_empty());
        self.kinds.extend(call.omitted.iter().cloned());
        if let Some(recorded) = call.recorded_input.filter(|_| call.lacks_input()) {
            self.short += 1;
            self.recorded += recorded;
            self.held += call.held_input;
        }
    }

    fn notes(self) -> [Option<WorkloadNote>; 2] {
        let Self { with_omissions, kinds, short, recorded, held } = self;
        let kinds = kinds.into_iter().take(MOST_NAMED_KINDS).collect();
        [
            (with_omissions > 0)
                .then_some(WorkloadNote::PartsOmitted { requests: with_omissions, kinds }),
            (short > 0).then_some(WorkloadNote::SpansLackInput { count: short, recorded, held }),
        ]
    }
}
