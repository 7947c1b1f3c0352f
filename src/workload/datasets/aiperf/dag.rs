//! Reads AIPerf's `dag_jsonl`, in which each row is a conversation whose turns may start other
//! rows. A fork inherits its parent's history, and a spawn starts empty. Each row that no other row
//! starts is a session.

use std::collections::HashMap;

use serde_json::Value;

use super::Loader;
use crate::record::Nanos;
use crate::workload::files::{Row, Source};
use crate::workload::memory_budget::GrowthCheck;
use crate::workload::sessions::{Gate, History, Script, SessionSource, Step};
use crate::workload::{DatasetError, RowLocation, Workload, WorkloadNote, messages};

const ROW_FIELDS: &[&str] =
    &["session_id", "turns", "pre_session_spawns", "context_mode", "orchestrator"];
const TURN_FIELDS: &[&str] =
    &["messages", "model", "max_tokens", "tools", "extra", "delay", "forks", "spawns"];
/// The most requests in one session. A row may be started from many places, so even a small file
/// could ask for any number.
const MAX_REQUESTS: u64 = 100_000;
const MAX_DEPTH: u32 = 100;

/// One row of the file.
struct Conversation {
    place: RowLocation,
    name: String,
    history: History,
    turns: Vec<Turn>,
    /// The conversations that start together with this one. Nothing waits for them.
    pre_session_spawns: Vec<String>,
    /// How many turns are left out, because they follow a fork that ends this conversation.
    unreached: usize,
}

struct Turn {
    step: Step,
    delay: Nanos,
    children: Vec<Child>,
}

/// A conversation that a turn starts.
struct Child {
    name: String,
    /// Whether it starts with its parent's history, as a fork does.
    inherits: bool,
    /// The index of the parent's turn that waits for this child to end.
    join: Option<usize>,
}

#[derive(Default)]
struct Rows {
    all: Vec<Conversation>,
    index_by_name: HashMap<String, usize>,
}

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Workload, DatasetError> {
    let (spec, mut rows, mut growth) =
        (&loader.spec.replay, Rows::default(), GrowthCheck::default());
    Source::file(&spec.path, &["session_id"]).scan(&mut |build| {
        let row = build()?;
        let conversation = Conversation::read(&row, loader)?;
        if rows.index_by_name.insert(conversation.name.clone(), rows.all.len()).is_some() {
            return Err(row.wrong(&["session_id"], "each row its own; an earlier one has this"));
        }
        rows.all.push(conversation);
        growth.add(row.bytes(), rows.all.len(), size_of::<Conversation>())
    })?;
    let mut sessions = SessionSource::new(spec, loader.demand);
    for root in rows.roots()? {
        if !sessions.is_full() {
            let mut script = Script { name: Some(root.name.clone()), ..Script::default() };
            rows.expand(root, Start::default(), &mut script.steps, &mut 0);
            let bytes = size_of_val(&*script.steps);
            sessions.offer(script.continue_after_failure_if_possible(), bytes, |script| script)?;
        }
    }
    let turns = rows.all.iter().map(|row| row.unreached).sum();
    sessions.notes.extend((turns > 0).then_some(WorkloadNote::TurnsAfterFork { turns }));
    sessions.replayed()
}

impl Conversation {
    fn read(row: &Row, loader: &mut Loader<'_>) -> Result<Self, DatasetError> {
        if row.get(&["rounds"]).is_some()
            || row.get(&["orchestrator"]).is_some_and(|it| it != false)
        {
            return Err(row.place.error(
                "orchestrators and rounds are not supported. Give the row turns of its own, with \"spawns\"",
            ));
        }
        loader.note_unused(row, &[ROW_FIELDS]);
        let mode = row.optional(&["context_mode"], Row::text)?;
        let history = match mode.map(str::to_lowercase).as_deref() {
            None | Some("deltas_without_responses") => History::Live,
            Some("deltas_with_responses") => History::Recorded,
            Some("message_array_with_responses") => History::None,
            Some(_) => {
                let modes = "deltas_without_responses, deltas_with_responses or message_array_with_responses";
                return Err(row.wrong(&["context_mode"], modes));
            }
        };
        let given = row.require(&["turns"]).and_then(|_| row.inner_rows("turns"))?;
        let (mut turns, mut tools) = (Vec::new(), None);
        for (nth, turn) in given.iter().enumerate() {
            loader.note_unused(turn, &[TURN_FIELDS]);
            tools = turn.get(&["tools"]).or(tools.filter(|_| history != History::None));
            let (mut children, is_last) = forks(turn)?;
            children.extend(spawns(turn, nth + 1..given.len())?);
            let delay = loader.delay(turn)?;
            turns.push(Turn { step: step_of(turn, tools, loader)?, delay, children });
            if is_last {
                break;
            }
        }
        if turns.is_empty() {
            return Err(row.wrong(&["turns"], "at least one turn"));
        }
        let pre_session_spawns = row.list_or_empty("pre_session_spawns")?;
        let pre_session_spawns =
            pre_session_spawns.iter().map(|name| name_in(row, "pre_session_spawns", name));
        let pre_session_spawns = pre_session_spawns.collect::<Result<_, _>>()?;
        let (place, name, unreached) =
            (row.place.clone(), row.id(&["session_id"])?, given.len() - turns.len());
        Ok(Self { place, name, history, turns, pre_session_spawns, unreached })
    }

    fn children(&self) -> impl Iterator<Item = &String> {
        let of_turns = self.turns.iter().flat_map(|turn| &turn.children);
        of_turns.map(|child| &child.name).chain(&self.pre_session_spawns)
    }
}

fn step_of(turn: &Row, tools: Option<&Value>, loader: &Loader<'_>) -> Result<Step, DatasetError> {
    let messages = messages::messages(turn, &["messages"], loader.part_builder.api)?;
    if messages.is_empty() {
        return Err(turn.wrong(&["messages"], "at least one message"));
    }
    let parts = loader.part_builder.messages(messages)?;
    let fields = [("model", turn.get(&["model"])), ("tools", tools)].into_iter();
    let fields = fields.filter_map(|(name, value)| Some((name.to_owned(), value?.clone())));
    loader.step(turn, parts, fields.collect())
}

/// Reads a turn's forks, and whether they end the parent. Any fork that is not in the background
/// does.
fn forks(turn: &Row) -> Result<(Vec<Child>, bool), DatasetError> {
    let (mut children, mut ends_parent) = (Vec::new(), false);
    for fork in turn.list_or_empty("forks")? {
        let name = name_in(turn, "forks", fork.get("child").unwrap_or(&fork))?;
        children.push(Child { name, inherits: true, join: None });
        ends_parent |= fork["background"] != true;
    }
    Ok((children, ends_parent))
}

/// Reads a turn's spawns. `later` is the range of turns that may wait for them, and by default the
/// first of those does.
fn spawns(turn: &Row, later: std::ops::Range<usize>) -> Result<Vec<Child>, DatasetError> {
    let mut children = Vec::new();
    for spawn in turn.list_or_empty("spawns")? {
        let join = match spawn.get("join_at").filter(|join| !join.is_null()) {
            None => later.clone().next(),
            Some(given) => {
                let join = given.as_f64().filter(|it| it.fract() == 0.0).map(|it| it as usize);
                let expected = "a \"join_at\" that is a later turn of the row, counted from 0";
                let join = join.filter(|it| later.contains(it));
                Some(join.ok_or_else(|| turn.wrong(&["spawns"], expected))?)
            }
        };
        for name in spawn["children"].as_array().map_or(std::slice::from_ref(&spawn), Vec::as_slice)
        {
            children.push(Child { name: name_in(turn, "spawns", name)?, inherits: false, join });
        }
    }
    Ok(children)
}

fn name_in(row: &Row, list: &str, name: &Value) -> Result<String, DatasetError> {
    let text = name.as_str().map(str::to_owned).or(name.as_i64().map(|number| number.to_string()));
    text.ok_or_else(|| row.wrong(&[list], "the session ids of other rows"))
}

/// How a conversation starts: after which step, and with how much of that step's history.
#[derive(Clone, Copy, Default)]
struct Start {
    after: Option<usize>,
    history: History,
}

impl Rows {
    /// Returns the rows that no other row starts. It checks that every child exists, that there is
    /// no cycle, and that no session is too large.
    fn roots(&self) -> Result<Vec<&Conversation>, DatasetError> {
        let mut parents = vec![Vec::new(); self.all.len()];
        for (nth, row) in self.all.iter().enumerate() {
            for name in row.children() {
                let Some(&child) = self.index_by_name.get(name) else {
                    return Err(row.place.error(format!(
                        "no row has the session_id {name:?}, which this one starts. Add it"
                    )));
                };
                parents[child].push(nth);
            }
        }
        // Sizes are summed from the leaves up. A row is done once all of its children are, so the
        // rows of a cycle never are.
        let mut undone = Vec::from_iter(self.all.iter().map(|row| row.children().count()));
        let mut sizes = Vec::from_iter(self.all.iter().map(|row| (row.turns.len() as u64, 0)));
        let mut done = Vec::from_iter((0..undone.len()).filter(|nth| undone[*nth] == 0));
        while let Some(nth) = done.pop() {
            let (requests, depth) = sizes[nth];
            if requests > MAX_REQUESTS || depth > MAX_DEPTH {
                return Err(self.all[nth].place.error(format!(
                    "the row comes to more than {MAX_REQUESTS} requests, or {MAX_DEPTH} levels of children. Split it"
                )));
            }
            for &parent in &parents[nth] {
                sizes[parent] = (sizes[parent].0 + requests, sizes[parent].1.max(depth + 1));
                undone[parent] -= 1;
                done.extend((undone[parent] == 0).then_some(parent));
            }
        }
        if let Some(stuck) = undone.iter().position(|count| *count > 0) {
            return Err(self.cycle_from(stuck, &undone));
        }
        let roots = self.all.iter().zip(parents).filter(|(_, parents)| parents.is_empty());
        Ok(roots.map(|(row, _)| row).collect())
    }

    /// Finds a cycle, and returns the error for it. Every row that is not done has a child that is
    /// not done, so following such children must come back to some row.
    fn cycle_from(&self, mut nth: usize, undone: &[usize]) -> DatasetError {
        let next = |nth: usize| {
            let mut children = self.all[nth].children().map(|name| self.index_by_name[name]);
            children.find(|child| undone[*child] > 0).unwrap_or(nth)
        };
        let mut is_met = vec![false; undone.len()];
        while !std::mem::replace(&mut is_met[nth], true) {
            nth = next(nth);
        }
        let (row, child) = (&self.all[nth], &self.all[next(nth)].name);
        row.place.error(format!(
            "{:?} starts {child:?}, which leads back to it: a cycle. Remove one of the forks or spawns",
            row.name
        ))
    }

    /// Appends the steps of a conversation and of its descendants, and returns the index of its own
    /// last step. `agents` counts the conversations so far.
    fn expand(
        &self,
        row: &Conversation,
        start: Start,
        steps: &mut Vec<Step>,
        agents: &mut u32,
    ) -> Option<usize> {
        let (agent, mut before) = (std::mem::replace(agents, *agents + 1), None);
        let mut joins = vec![Vec::new(); row.turns.len()];
        for (nth, Turn { step, delay, children }) in row.turns.iter().enumerate() {
            let mut step = match (before, start.after) {
                (Some(before), _) => step.clone().following(steps, before, *delay, row.history),
                (None, Some(after)) => Step {
                    gate: Gate::after(after, *delay),
                    agent,
                    parent: Some(after),
                    ..step.clone().inheriting(steps, after, start.history)
                },
                (None, None) => Step { agent, ..step.clone() },
            };
            step.gate.joins = std::mem::take(&mut joins[nth]);
            before = Some(steps.len());
            steps.push(step);
            for child in children {
                let history = if child.inherits { row.history } else { History::None };
                let start = Start { after: before, history };
                let last =
                    self.expand(&self.all[self.index_by_name[&child.name]], start, steps, agents);
                if let Some(awaited) = child.join.and_then(|join| joins.get_mut(join)) {
                    awaited.extend(last);
                }
            }
        }
        let start = Start { history: History::None, ..start };
        for name in &row.pre_session_spawns {
            self.expand(&self.all[self.index_by_name[name]], start, steps, agents);
        }
        before
    }
}
