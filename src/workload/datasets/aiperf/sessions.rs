//! Reads AIPerf's `single_turn`, `multi_turn` and `mooncake_trace`. Rows with the same `session_id`
//! form a chain of turns.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::content::{Content, FIELDS};
use super::{BODY_FIELDS, Layout, Loader, MILLISECOND};
use crate::protocol::Input;
use crate::record::{Nanos, Tokens, digest};
use crate::workload::datasets::timed_trace;
use crate::workload::files::{Row, Source, bytes_of, same_name};
use crate::workload::memory_budget::{self, COPIES, GrowthCheck};
use crate::workload::messages::{self, Api, SYSTEM_FIELDS};
use crate::workload::sessions::{BlockSpan, BlockText, History, Part, Script, SessionSource, Step};
use crate::workload::{DatasetError, Sample, Wanted, Words, Workload, WorkloadNote};

const ID: &[&str] = &["session_id"];
const COMMON_FIELDS: &[&str] = &["session_id", "type", "output_length", "extra", "delay"];
/// What OpenAI's chat, Gemini and OpenAI's Responses call a request's messages.
const MESSAGES: &[&str] = &["messages", "contents", "input"];
/// A row of `mooncake_trace` has exactly one of these.
const MOONCAKE_FIELDS: [&str; 4] = ["input_length", "text_input", "messages", "payload"];

/// A session whose turns are still being read.
#[derive(Default)]
struct Chain {
    script: Script,
    history: History,
    /// The first turn's timestamp. It is `None` unless the run follows the timestamps.
    timestamp: Option<Nanos>,
    /// The latest timestamp of any turn so far.
    latest: Nanos,
    /// A system prompt that is waiting for the first turn, with which it is sent.
    system_prompt: Vec<Part>,
}

struct Reader<'a, 'b> {
    loader: &'a mut Loader<'b>,
    /// The words for synthetic text, which only `mooncake_trace` needs.
    words: Option<Words>,
    /// How many sessions the run needs, if that is known. The rows of further sessions are skipped.
    max_sessions: Option<u64>,
    chains: Vec<Chain>,
    index_by_name: HashMap<String, usize>,
    /// How many turns have been read, over all sessions.
    turns: u64,
    growth: GrowthCheck,
}

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Workload, DatasetError> {
    let Loader { spec, demand, .. } = *loader;
    let words =
        (spec.layout == Layout::Mooncake).then(|| Words::of(demand.tokenizer)).transpose()?;
    let blocks = words.as_ref().map(|it| BlockText::new(it).keyed(demand.seeds.text, spec.block));
    let max_sessions = match demand.wanted {
        Wanted::Count(count) if spec.replay.context_limit.is_none() => Some(count),
        _ => None,
    };
    let (chains, index_by_name, turns, growth) = Default::default();
    let mut reader = Reader { loader, words, max_sessions, chains, index_by_name, turns, growth };
    let columns = [FIELDS, &MOONCAKE_FIELDS, &["turns"]].concat();
    let notes =
        Source::file(&spec.replay.path, &columns).scan(&mut |build| reader.add_row(&build()?))?;

    let mut chains = reader.chains;
    chains.sort_by_key(|chain| chain.timestamp);
    let (mut sessions, mut schedule, mut first) =
        (SessionSource::new(&spec.replay, demand), Vec::new(), None);
    for Chain { script, timestamp, .. } in chains {
        if !sessions.is_full() {
            let script =
                Script { blocks: blocks.clone(), ..script }.continue_after_failure_if_possible();
            sessions.offer(script, 0, |script| {
                let due =
                    timestamp.map(|at| spec.replay.pauses.scaled(at - *first.get_or_insert(at)));
                schedule.extend(due);
                (script, due)
            })?;
        }
    }
    sessions.notes.extend(notes);
    sessions.notes.extend(schedule.last().map(|&last_due| WorkloadNote::TraceSpan { last_due }));
    let workload = sessions.workload(move |(script, due_after), _| Sample {
        due_after: *due_after,
        ..Sample::replaying(script.clone())
    })?;
    Ok(Workload { schedule, ..workload })
}

impl Reader<'_, '_> {
    fn add_row(&mut self, row: &Row) -> Result<(), DatasetError> {
        let name = row.optional(ID, Row::id)?;
        let known = name.as_ref().and_then(|name| self.index_by_name.get(name)).copied();
        let place = known.unwrap_or(self.chains.len());
        if self.max_sessions == Some(place as u64) {
            return Ok(());
        }
        let history = match self.loader.spec.layout {
            Layout::MultiTurn => History::Live,
            Layout::Mooncake if row.get(&MOONCAKE_FIELDS[..2]).is_some() => History::Live,
            _ => History::None,
        };
        if known.is_none() {
            self.index_by_name.extend(name.clone().map(|name| (name, place)));
            let script = Script { name, ..Script::default() };
            self.chains.push(Chain { script, history, ..Chain::default() });
        }
        if self.chains[place].history != history {
            return Err(row.place.error(
                "the session mixes new turns (input_length, text_input) with whole requests (messages, payload). Use one kind",
            ));
        }
        if self.loader.spec.layout != Layout::MultiTurn {
            return self.add_turn(place, row);
        }
        self.loader.note_unused(row, &[ID, &["type", "turns"]]);
        row.require(&["turns"])?;
        row.inner_rows("turns")?.iter().try_for_each(|turn| self.add_turn(place, turn))?;
        match self.chains[place].script.steps.is_empty() {
            true => Err(row.wrong(&["turns"], "at least one turn besides the system's")),
            false => Ok(()),
        }
    }

    /// Adds a turn to the session at index `place` in `chains`.
    fn add_turn(&mut self, place: usize, row: &Row) -> Result<(), DatasetError> {
        let Loader { spec, demand, .. } = *self.loader;
        self.turns += 1;
        let timing: &[&str] = if spec.is_timed { &["timestamp"] } else { &[] };
        let role = row.optional(&["role"], Row::text)?.unwrap_or("user");
        let (mut parts, fields) = if spec.layout == Layout::Mooncake {
            let system = row.get(&["messages"]).map_or(&[][..], |_| &SYSTEM_FIELDS);
            let known = [COMMON_FIELDS, timing, &MOONCAKE_FIELDS, &["hash_ids", "tools"], system];
            self.loader.note_unused(row, &known);
            self.mooncake_turn(row)?
        } else {
            self.loader.note_unused(row, &[COMMON_FIELDS, timing, FIELDS, &["role"]]);
            let content = Content::of(row, demand.input)?;
            let media = content.media.iter().map(bytes_of).sum();
            self.growth.add(media, self.turns as usize, 0)?;
            (content.parts(role, &self.loader.part_builder, demand.input)?, Map::new())
        };
        self.growth.add(row.bytes(), self.turns as usize, size_of::<Step>())?;
        let Chain { script, history, timestamp, latest, system_prompt } = &mut self.chains[place];
        let steps = &mut script.steps;
        if role == "system" && steps.is_empty() && spec.layout == Layout::MultiTurn {
            system_prompt.append(&mut parts);
            return Ok(());
        }
        let parts = std::mem::take(system_prompt).into_iter().chain(parts).collect();
        let mut step = self.loader.step(row, parts, fields)?;
        let own_time = row.duration("timestamp", MILLISECOND)?.filter(|_| spec.is_timed);
        let Some(before) = steps.len().checked_sub(1) else {
            if spec.is_timed && own_time.is_none() {
                let cause = "the session has no timestamp. Add one, or --no-self-timed";
                return Err(row.place.error(cause));
            }
            (*timestamp, *latest) = (own_time, own_time.unwrap_or_default());
            steps.push(step);
            return Ok(());
        };
        if *history == History::Live && demand.input != Input::Messages {
            let cause = "a later turn holds the replies before it. Use --backend openai-chat";
            return Err(row.place.error(cause));
        }
        let gap =
            own_time.map_or(Nanos::ZERO, |own| own - std::mem::replace(latest, own.max(*latest)));
        step.gate.not_before = steps[before].gate.not_before + spec.replay.pauses.of(gap);
        steps.push(step.following(steps, before, self.loader.delay(row)?, *history));
        Ok(())
    }

    /// Reads the messages and the body fields of a row of `mooncake_trace`.
    fn mooncake_turn(&self, row: &Row) -> Result<(Vec<Part>, Map<String, Value>), DatasetError> {
        row.require(&MOONCAKE_FIELDS)?;
        match MOONCAKE_FIELDS.map(|name| row.get(&[name]).is_some()) {
            [true, false, false, false] => Ok((vec![self.blocks(row)?], Map::new())),
            [false, true, false, false] => Ok((
                vec![self.loader.part_builder.text("user", row.text(&["text_input"])?)?],
                Map::new(),
            )),
            [false, false, true, false] => {
                let tools = row.get(&["tools"]).map(|tools| ("tools".to_owned(), tools.clone()));
                Ok((self.messages(row)?, tools.into_iter().collect()))
            }
            [false, false, false, true] => {
                let mut body =
                    row.inner("payload", row.object(&["payload"], BODY_FIELDS)?.into())?;
                if body.get(&["prompt"]).is_some() {
                    let part = self.loader.part_builder.text("user", body.text(&["prompt"])?)?;
                    body.columns.retain(|name, _| name != "prompt" && name != "messages");
                    return Ok((vec![part], body.columns));
                }
                // For Anthropic's own API, the system prompt stays a body field, which keeps its
                // `cache_control` marks.
                let own = (self.loader.part_builder.api == Api::Anthropic)
                    .then(|| body.columns.shift_remove("system"));
                let parts = self.messages(&body)?;
                let read = [MESSAGES, &SYSTEM_FIELDS].concat();
                body.columns.retain(|name, _| !read.iter().any(|it| same_name(it, name)));
                body.columns.extend(own.flatten().map(|system| ("system".to_owned(), system)));
                Ok((parts, body.columns))
            }
            _ => Err(row
                .place
                .error(format!("the row has several of {MOONCAKE_FIELDS:?}. Keep one"))),
        }
    }

    fn messages(&self, row: &Row) -> Result<Vec<Part>, DatasetError> {
        match messages::request_messages(row, MESSAGES, self.loader.part_builder.api)? {
            _ if self.loader.demand.input != Input::Messages => {
                Err(row.place.error("the row holds messages. Use --backend openai-chat"))
            }
            messages if messages.is_empty() => Err(row.wrong(MESSAGES, "at least one message")),
            messages => self.loader.part_builder.messages(messages),
        }
    }

    /// Makes a message of synthetic text from a row's `input_length` and `hash_ids`.
    fn blocks(&self, row: &Row) -> Result<Part, DatasetError> {
        let (specials, word_bytes) =
            self.words.as_ref().map(|it| (it.added_specials, it.mean_bytes())).unwrap_or_default();
        let tokens = (row.tokens(&["input_length"])? - specials).max(Tokens(1));
        let what = format_args!("{}: {}", row.place, memory_budget::prompts(tokens.as_f64()));
        let need = tokens.as_f64() * word_bytes * COPIES;
        memory_budget::check(need, what, "Mend or remove the row")?;
        let hashes = row.optional(&["hash_ids"], timed_trace::hashes)?.unwrap_or_default();
        let whole = hashes.count().min(tokens.0 / self.loader.spec.block.0);
        let rest = tokens - Tokens(whole * self.loader.spec.block.0);
        let tail = (hashes.get(whole).unwrap_or(digest(("turn", self.turns))), rest);
        let hashes = hashes.slice(0..whole);
        Ok(Part::Blocks(BlockSpan { role: "user", marker: None, hashes, tail, tokens }))
    }
}
