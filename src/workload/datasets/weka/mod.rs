//! The `weka_trace` dataset: recorded agent sessions with lengths and block hashes, but no text.
//!
//! A trace is kept as a few numbers for each request. Its script is made when it is played, and each
//! prompt's text only when that is due.

mod chains;
mod graph;
mod prompts;
mod start;
mod trace;

use std::ops::RangeInclusive;

use rand::RngExt;
use serde_json::{Map, json};

use self::prompts::Style;
use self::start::Start;
use self::trace::Trace;
use crate::protocol::{Input, Text};
use crate::record::{Tokens, digest};
use crate::workload::error::DatasetError;
use crate::workload::files::{self, Source};
use crate::workload::hub::{self, Part};
use crate::workload::memory_budget::{self, COPIES};
use crate::workload::note::WorkloadNote;
use crate::workload::sessions::{
    AfterFailure, BlockText, Playing, ReplaySpec, Script, SessionSource,
};
use crate::workload::synthetic::Words;
use crate::workload::tokenizer::{ChatTemplate, Counter};
use crate::workload::{Demand, Purpose, Sample, Workload};

#[derive(Clone, Debug)]
pub struct WekaSpec {
    pub replay: ReplaySpec,
    /// Of a data set on the hub.
    pub part: Part,
    /// Multiplies all lengths, by way of the block size.
    pub length_scale: f64,
    pub uses_think_time: bool,
    pub agentx: Option<AgentX>,
}

/// The rules of InferenceX's AgentX benchmark.
#[derive(Clone, Debug)]
pub struct AgentX {
    /// So many sessions begin in their middle, at a share of their time from `starts`.
    pub lanes: u64,
    pub starts: RangeInclusive<f64>,
}

struct Player {
    spec: WekaSpec,
    text: BlockText,
    specials: Tokens,
    counter: Counter,
    text_seed: u64,
    must_alternate: bool,
}

pub fn load(spec: &WekaSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let (path, words) = (&spec.replay.path, Words::of(demand.tokenizer)?);
    let (paths, notes) = match path.is_dir() {
        true => (files::json_files_in(path)?, Vec::new()),
        false => hub::find(&path.to_string_lossy(), &spec.part)?,
    };
    let player = Player {
        spec: spec.clone(),
        text: BlockText::new(&words),
        specials: words.added_specials,
        counter: demand.counter(),
        text_seed: demand.seeds.text,
        must_alternate: roles_must_alternate(demand),
    };
    let mut shelf = SessionSource::new(&spec.replay, demand);
    let (mut orphans, mut blocks, mut repeated) = (0, 0, 0);
    Source { paths: &paths, columns: &[] }.scan_json(&mut |place, json| {
        let trace = Trace::read(place, json)?;
        let script = player.script(&trace, Playing { number: 0, place: 0, pass: 0 }, None);
        let longest = script.expected_lengths().iter().map(|it| it.0.input).max();
        let (tokens, bytes) = (longest.unwrap_or_default().as_f64(), trace.bytes());
        if spec.replay.context_limit.is_none_or(|limit| tokens <= limit.as_f64()) {
            let what = format_args!("{place}: {}", memory_budget::prompts(tokens));
            memory_budget::check(
                tokens * words.mean_bytes() * COPIES,
                what,
                "Set --max-context-length",
            )?;
        }
        shelf.offer(script, bytes, |script| {
            let sent = script.steps.iter().map(|step| step.repeated.tokens).sum::<Tokens>();
            repeated += sent.0 / player.block(&trace).0;
            blocks += trace.calls().map(|call| call.whole_blocks(trace.block)).sum::<u64>();
            orphans += trace.orphans;
            trace
        })?;
        Ok(!shelf.is_full())
    })?;
    shelf.notes.extend(notes);
    let is_played_whole = spec.agentx.is_none() && blocks > 0;
    shelf
        .notes
        .extend(is_played_whole.then_some(WorkloadNote::BlocksRepeated { repeated, blocks }));
    shelf
        .notes
        .extend((orphans > 0).then_some(WorkloadNote::SubAgentsWithoutParent { count: orphans }));
    let mut rng = demand.seeds.rng(Purpose::Rows);
    let workload = shelf.workload(move |trace, playing| {
        let opening = player.spec.agentx.as_ref().filter(|rules| playing.number < rules.lanes);
        let start = opening.map(|rules| rng.random_range(rules.starts.clone()));
        Sample::playing(player.script(trace, playing, start))
    })?;
    let primed = spec.agentx.as_ref().map_or(0, |rules| rules.lanes);
    Ok(Workload { renews_text: true, primed, ..workload })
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

    /// `start` is the share of the trace's time that is skipped.
    fn script(&self, trace: &Trace, playing: Playing, start: Option<f64>) -> Script {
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
            specials: self.specials,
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
        let own = if is_marked { playing.place as u64 } else { playing.number };
        let whole = Script {
            name: Some(trace.name.clone().unwrap_or_else(|| format!("trace-{}", playing.place))),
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
