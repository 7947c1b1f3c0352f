//! The `weka_trace` dataset: recorded agent sessions with lengths and block hashes, but no text.
//!
//! A trace is kept as a few numbers for each request. Its script is made when it is played, and each
//! prompt's text only when that is due.

mod chains;
mod graph;
mod prompts;
mod start;
mod trace;

use std::mem::take;
use std::ops::RangeInclusive;

use clap::Args;
use rand::RngExt;
use serde::Serialize;
use serde_json::{Map, json};
use strum::{Display, EnumString, VariantNames};

use self::prompts::Style;
use self::start::Start;
use self::trace::Trace;
use super::{Dataset, FlagError, Properties, Setup, inputs, take_value};
use crate::protocol::{Input, Text};
use crate::record::values::{self, Tag};
use crate::record::{Tokens, digest};
use crate::workload::files::{self, Source};
use crate::workload::hub::{self, SubsetAndSplit};
use crate::workload::memory_budget::{self, COPIES};
use crate::workload::sessions::{
    AfterFailure, BlockText, PlayPosition, ReplaySpec, Script, SessionSource,
};
use crate::workload::tokenizer::{ChatTemplate, Counter};
use crate::workload::{DatasetError, Demand, Purpose, Sample, Words, Workload, WorkloadNote};

/// The flags of `weka_trace`, besides those of all sessions.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets of agent sessions")]
pub struct WekaFlags {
    /// Multiply weka_trace's lengths by this, to fit a smaller model
    #[arg(long, value_name = "X", default_value = "1", value_parser = values::length_scale)]
    pub length_scale: Option<f64>,
    /// Pause for weka_trace's think_time, and not for the gap between its requests
    #[arg(long, hide = true)]
    pub use_think_time_only: bool,
    /// Play weka_trace by AgentX's rules, in --max-concurrency lanes
    #[arg(long, value_name = "NAME", value_parser = values::choice::<Scenario>())]
    #[arg(group = Tag::WholeRun)]
    pub scenario: Option<Scenario>,
    /// The least share of a trace's time that a lane skips at its start
    #[arg(long, value_name = "RATIO", default_value = "0", value_parser = values::share)]
    #[arg(hide = true, group = Tag::WholeRun)]
    pub trajectory_start_min_ratio: Option<f64>,
    /// The greatest share of a trace's time that a lane skips at its start
    #[arg(long, value_name = "RATIO", default_value = "1", value_parser = values::share)]
    #[arg(hide = true, group = Tag::WholeRun)]
    pub trajectory_start_max_ratio: Option<f64>,
}

/// A benchmark whose rules say how the traces are played.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames, Serialize)]
#[strum(ascii_case_insensitive)]
pub enum Scenario {
    #[strum(to_string = "agentx", serialize = "inferencex-agentx-mvp")]
    #[serde(rename = "agentx")]
    AgentX,
}

#[derive(Clone, Debug)]
pub struct WekaTrace {
    replay: ReplaySpec,
    /// The subset and split, if the traces are a data set on the hub.
    part: SubsetAndSplit,
    /// Multiplies all lengths, by way of the block size.
    length_scale: f64,
    uses_think_time: bool,
    agentx: Option<AgentX>,
}

/// The rules of InferenceX's AgentX benchmark.
#[derive(Clone, Debug)]
struct AgentX {
    /// The sessions that run at once. The first session of each lane begins in its middle.
    lanes: u64,
    /// The range from which such a session draws the share of its time that it skips.
    starts: RangeInclusive<f64>,
}

impl AgentX {
    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let lanes = setup.max_concurrency.ok_or_else(|| {
            FlagError::new(
                "--scenario agentx plays a fixed number of lanes. Give it as --max-concurrency",
            )
        })?;
        let flags = &mut setup.flags.weka;
        let earliest = take_value(&mut flags.trajectory_start_min_ratio);
        let starts = earliest..=take_value(&mut flags.trajectory_start_max_ratio);
        if starts.is_empty() {
            return Err(FlagError::new(
                "--trajectory-start-min-ratio is above --trajectory-start-max-ratio. Swap them",
            ));
        }
        Ok(Self { lanes: lanes as u64, starts })
    }
}

/// Turns a trace into a script each time that it is played.
struct Player {
    spec: WekaTrace,
    text: BlockText,
    counter: Counter,
    text_seed: u64,
    must_alternate: bool,
}

impl Dataset for WekaTrace {
    fn names() -> &'static [&'static str] {
        &["weka_trace"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        Ok(Self {
            replay: setup.take_replay(None)?,
            part: setup.take_hub_part(),
            length_scale: take_value(&mut setup.flags.weka.length_scale),
            uses_think_time: take(&mut setup.flags.weka.use_think_time_only),
            agentx: setup.flags.weka.scenario.take().map(|_| AgentX::new(setup)).transpose()?,
        })
    }

    fn properties(&self) -> Properties {
        let sessions = Properties::of_sessions();
        Properties { ignores_fresh_text: true, wants_full_length: true, ..sessions }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        inputs::check_sessions(input)
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let (path, words) = (&self.replay.path, Words::of(demand.tokenizer)?);
        let (paths, mut notes) = match path.is_dir() {
            true => (files::json_files_in(path)?, Vec::new()),
            false => hub::find(&path.to_string_lossy(), &self.part)?,
        };
        let player = Player {
            spec: self.clone(),
            text: BlockText::new(&words),
            counter: demand.counter(),
            text_seed: demand.seeds.text,
            must_alternate: roles_must_alternate(demand),
        };
        let mut source = SessionSource::new(&self.replay, demand);
        let (mut orphans, mut blocks, mut repeated) = (0, 0, 0);
        Source { paths: &paths, columns: &[] }.scan_json(&mut |place, json| {
            let trace = Trace::read(place, json)?;
            let script = player.script(&trace, PlayPosition { number: 0, index: 0, pass: 0 }, None);
            let longest = script.expected_lengths().iter().map(|it| it.0.input).max();
            let (tokens, bytes) = (longest.unwrap_or_default().as_f64(), trace.bytes());
            if self.replay.context_limit.is_none_or(|limit| tokens <= limit.as_f64()) {
                let what = format_args!("{place}: {}", memory_budget::prompts(tokens));
                let need = tokens * words.mean_bytes() * COPIES;
                memory_budget::check(need, what, "Set --max-context-length")?;
            }
            source.offer(script, bytes, |script| {
                let sent = script.steps.iter().map(|step| step.repeated.tokens).sum::<Tokens>();
                repeated += sent.0 / player.block(&trace).0;
                blocks += trace.calls().map(|call| call.whole_blocks(trace.block)).sum::<u64>();
                orphans += trace.orphans;
                trace
            })?;
            Ok(!source.is_full())
        })?;
        let is_played_whole = self.agentx.is_none() && blocks > 0;
        notes.extend(is_played_whole.then_some(WorkloadNote::BlocksRepeated { repeated, blocks }));
        notes.extend(
            (orphans > 0).then_some(WorkloadNote::SubAgentsWithoutParent { count: orphans }),
        );
        source.notes.extend(notes);
        let mut rng = demand.seeds.rng(Purpose::Rows);
        let workload = source.workload(move |trace, playing| {
            let opening = player.spec.agentx.as_ref().filter(|rules| playing.number < rules.lanes);
            let start = opening.map(|rules| rng.random_range(rules.starts.clone()));
            Sample::playing(player.script(trace, playing, start))
        })?;
        let primed = self.agentx.as_ref().map_or(0, |rules| rules.lanes);
        Ok(Workload { renews_text: true, primed, ..workload })
    }
}

/// Whether the model's chat template refuses two messages in a row from one speaker, as Gemma's does.
fn roles_must_alternate(demand: Demand<'_>) -> bool {
    let tokenizer = demand.tokenizer.filter(|_| demand.input == Input::Messages);
    // The server applies the template, so one that cannot be read here is no error.
    let template = tokenizer.and_then(|tokenizer| ChatTemplate::of(tokenizer).ok().flatten());
    let messages = ["user", "user", "assistant", "assistant", "user"]
        .map(|role| json!({ "role": role, "content": "a" }));
    template.is_some_and(|template| template.render(&messages, None, Map::new()).is_err())
}

impl Player {
    fn block(&self, trace: &Trace) -> Tokens {
        Tokens(((trace.block.as_f64() * self.spec.length_scale).round() as u64).max(1))
    }

    /// Builds the script of one playing. `start` is the share of the trace's time that is skipped.
    fn script(&self, trace: &Trace, playing: PlayPosition, start: Option<f64>) -> Script {
        let block = self.block(trace);
        // AgentX plays a trace's own text again, and marks each playing after its system prompt.
        let is_marked = self.spec.agentx.is_some();
        let marker = is_marked.then(|| {
            let text = format!("[rid:{:012x}]\n\n", digest((self.text_seed, playing.number)) >> 16);
            (Text::new(&text), self.counter.text(&text).unwrap_or_default())
        });
        let style = Style {
            recorded_block: trace.block,
            block,
            specials: self.counter.specials(),
            marker,
            is_known: is_marked && playing.pass > 0,
            output: self.spec.replay.output,
            must_alternate: self.must_alternate,
        };
        let mut nodes = graph::nodes(trace, &self.spec);
        style.write_prompts(&mut nodes);
        let start = start.map(|share| Start::new(&nodes, share));
        let sent = start.as_ref().map_or_else(|| (0..nodes.len()).collect(), Start::sent);
        style.mark_repeats(&mut nodes, sent);
        let own = if is_marked { playing.index as u64 } else { playing.number };
        let whole = Script {
            name: Some(trace.name.clone().unwrap_or_else(|| format!("trace-{}", playing.index))),
            steps: nodes.into_iter().map(|node| node.step).collect(),
            after_failure: match self.spec.agentx {
                Some(_) => AfterFailure::GoOnUnlessTooLong,
                None => AfterFailure::GoOn,
            },
            has_agent_ids: self.spec.agentx.is_some(),
            blocks: Some(self.text.keyed(digest((self.text_seed, own)), block)),
            ..Script::default()
        };
        match start {
            Some(start) => start.cut(whole),
            None => whole,
        }
    }
}
