//! Parses one Weka trace, and keeps only what a replay needs.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::record::{Nanos, Tokens, digest};
use crate::workload::files::{MAX_SECONDS, MAX_TOKENS, parse_row};
use crate::workload::synthetic::HashList;
use crate::workload::{DatasetError, RowLocation};

const MAX_REQUESTS: usize = 50_000;
const DEFAULT_BLOCK_SIZE: f64 = 64.0;

/// One recorded session.
pub struct Trace {
    pub name: Option<String>,
    /// The tokens that one hash stands for.
    pub block: Tokens,
    /// The trace's top-level list of requests, followed by the list of each sub-agent.
    pub lists: Vec<List>,
    /// How many sub-agents are left out, because no request comes before them that could start
    /// them.
    pub orphans: u64,
}

/// One `requests` list of the file. It may hold the requests of several agents.
pub struct List {
    /// The tokens of the tools and the system prompt, with which each request begins.
    pub opening: Tokens,
    /// The requests, in order of their start.
    pub calls: Vec<Call>,
    /// The sub-agent's entry. It is `None` for the top-level list.
    pub entry: Option<SubAgent>,
}

/// A sub-agent's entry in the top-level list. A sub-agent that is nested deeper shares its
/// ancestor's entry.
#[derive(Clone, Copy)]
pub struct SubAgent {
    pub position: usize,
    pub start: Nanos,
    pub end: Nanos,
}

/// One recorded request.
pub struct Call {
    /// The request's index in its list, in the file's order.
    pub position: usize,
    pub start: Nanos,
    pub duration: Nanos,
    pub think_time: Option<Nanos>,
    /// The digest of the model's name.
    pub model: u64,
    pub input: Tokens,
    pub output: Tokens,
    /// At most one hash for each block of the input, renumbered in order of first appearance.
    pub hashes: HashList,
}

impl Call {
    /// How many full blocks of the input have a hash.
    pub fn whole_blocks(&self, block: Tokens) -> u64 {
        self.hashes.count().min(self.input.0 / block.0)
    }

    pub fn end(&self) -> Nanos {
        self.start + self.duration
    }
}

/// A trace as the file has it.
#[derive(Deserialize)]
struct RawTrace {
    id: Option<Value>,
    block_size: Option<f64>,
    hash_id_scope: Option<String>,
    tool_tokens: Option<f64>,
    system_tokens: Option<f64>,
    requests: Vec<Entry>,
}

/// A request or a sub-agent, as the file has it.
#[derive(Deserialize)]
struct Entry {
    r#type: Option<String>,
    t: Option<f64>,
    model: Option<String>,
    r#in: Option<f64>,
    out: Option<f64>,
    hash_ids: Option<Vec<Id>>,
    api_time: Option<f64>,
    think_time: Option<f64>,
    duration_ms: Option<f64>,
    tool_tokens: Option<f64>,
    system_tokens: Option<f64>,
    requests: Option<Vec<Entry>>,
}

/// An entry of `hash_ids`. A file may give it as a number or as text, and 7, 7.0 and "7" are equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Value")]
struct Id(u64);

impl TryFrom<Value> for Id {
    type Error = &'static str;

    fn try_from(id: Value) -> Result<Self, Self::Error> {
        let of_text = |text: &str| text.parse().unwrap_or_else(|_| digest(text));
        let of_float = || id.as_f64().map(|number| of_text(&number.to_string()));
        let whole = id.as_u64().or_else(|| id.as_i64().map(i64::cast_unsigned));
        let hash = whole.or_else(|| id.as_str().map(of_text)).or_else(of_float);
        hash.map(Self).ok_or("a hash is neither a number nor text")
    }
}

impl Trace {
    pub fn read(place: &RowLocation, json: &[u8]) -> Result<Self, DatasetError> {
        let raw: RawTrace = parse_row(place, json, "a Weka trace")?;
        if raw.hash_id_scope.is_some_and(|scope| !scope.trim().eq_ignore_ascii_case("local")) {
            return Err(place.error(
                "\"hash_id_scope\" is not \"local\", but traces share no blocks here. Set it to \"local\"",
            ));
        }
        let (block, lists, requests, numbers, latest) = Default::default();
        let mut reader = Reader { place, block, lists, requests, numbers, latest };
        reader.block =
            reader.tokens("", "block_size", raw.block_size.or(Some(DEFAULT_BLOCK_SIZE)))?;
        if reader.block == Tokens::ZERO {
            let cause = "\"block_size\" is 0. Give the tokens that one hash stands for";
            return Err(place.error(cause));
        }
        let opening = reader.opening("", [raw.tool_tokens, raw.system_tokens])?;
        reader.list("", raw.requests, opening, None)?;
        let Reader { block, mut lists, .. } = reader;
        let first = lists[0].calls.iter().map(|call| call.position).min();
        let first =
            first.ok_or_else(|| place.error("the trace has no request of its own. Remove it"))?;
        let is_orphan = |list: &List| list.entry.is_some_and(|entry| entry.position < first);
        let orphans = lists.iter().filter(|list| is_orphan(list)).count() as u64;
        lists.retain(|list| !is_orphan(list) && !list.calls.is_empty());
        let name = raw.id.map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned));
        Ok(Self { name: name.filter(|name| !name.is_empty()), block, lists, orphans })
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.lists.iter().flat_map(|list| &list.calls)
    }

    pub fn bytes(&self) -> usize {
        self.calls().map(|call| size_of::<Call>() + call.hashes.bytes()).sum()
    }
}

/// Validates a [`RawTrace`]. The methods' `at` is a JSON path such as `requests[3].`, for errors.
struct Reader<'a> {
    place: &'a RowLocation,
    block: Tokens,
    lists: Vec<List>,
    requests: usize,
    /// The number that each of the file's hashes has been given.
    numbers: HashMap<Id, u64>,
    /// The previous request's hashes and their numbers. The next request mostly begins with them,
    /// which saves lookups.
    latest: (Vec<Id>, Vec<u64>),
}

impl Reader<'_> {
    /// Reads a list of entries, whose JSON path is `within`. For a sub-agent's list, `nested` holds
    /// its top-level entry and the sub-agent's own start.
    fn list(
        &mut self,
        within: &str,
        entries: Vec<Entry>,
        opening: Tokens,
        nested: Option<(SubAgent, Nanos)>,
    ) -> Result<(), DatasetError> {
        let (own, mut calls) = (self.lists.len(), Vec::new());
        self.lists.push(List { opening, calls: Vec::new(), entry: nested.map(|it| it.0) });
        for (position, mut entry) in entries.into_iter().enumerate() {
            let at = format!("{within}requests[{position}].");
            let time = self.seconds(&at, "t", entry.t)?.ok_or_else(|| self.lacks(&at, "t"))?;
            // Some files count a nested time from its sub-agent's start, and some from the trace's.
            let start = nested.filter(|(_, since)| time < *since).map_or(time, |it| it.1 + time);
            match entry.r#type.as_deref().map(str::to_ascii_lowercase).as_deref() {
                Some("subagent") => {
                    let outer = nested.map(|it| it.0);
                    self.sub_agent(&at, entry, SubAgent { position, start, end: start }, outer)?;
                }
                Some("n" | "s") | None => calls.push(self.call(&at, &mut entry, position, start)?),
                Some(other) => {
                    let shown = format!("{other:.60}");
                    let cause = format!("{at}type is {shown:?}. Give \"n\", \"s\" or \"subagent\"");
                    return Err(self.place.error(cause));
                }
            }
        }
        calls.sort_by_key(|call| call.start);
        calls.shrink_to_fit();
        self.lists[own].calls = calls;
        Ok(())
    }

    fn sub_agent(
        &mut self,
        at: &str,
        entry: Entry,
        own: SubAgent,
        outer: Option<SubAgent>,
    ) -> Result<(), DatasetError> {
        let opening = self.opening(at, [entry.tool_tokens, entry.system_tokens])?;
        let duration =
            self.seconds(at, "duration_ms", entry.duration_ms.map(|ms| ms.max(0.0) / 1e3))?;
        let entries = entry.requests.ok_or_else(|| self.lacks(at, "requests"))?;
        let first = self.lists.len();
        self.list(at, entries, opening, Some((outer.unwrap_or(own), own.start)))?;
        if outer.is_none() {
            let last_end = self.lists[first..].iter().flat_map(|it| &it.calls).map(Call::end).max();
            let end =
                duration.map(|duration| own.start + duration).or(last_end).unwrap_or(own.start);
            self.lists[first..].iter_mut().for_each(|it| it.entry = Some(SubAgent { end, ..own }));
        }
        Ok(())
    }

    fn call(
        &mut self,
        at: &str,
        entry: &mut Entry,
        position: usize,
        start: Nanos,
    ) -> Result<Call, DatasetError> {
        self.requests += 1;
        if self.requests > MAX_REQUESTS {
            let cause = format!("the trace has more than {MAX_REQUESTS} requests. Split it");
            return Err(self.place.error(cause));
        }
        let input = self.tokens(at, "in", entry.r#in)?;
        let mut ids = entry.hash_ids.take().unwrap_or_default();
        ids.truncate(input.0.div_ceil(self.block.0) as usize);
        let span = |name, seconds: Option<f64>| self.seconds(at, name, seconds.map(|s| s.max(0.0)));
        Ok(Call {
            position,
            start,
            duration: span("api_time", entry.api_time)?.unwrap_or_default(),
            think_time: span("think_time", entry.think_time)?,
            model: digest(&entry.model),
            input,
            output: self.tokens(at, "out", entry.out)?,
            hashes: self.numbered(ids),
        })
    }

    /// Replaces hashes by consecutive numbers, which a [`HashList`] stores in next to no memory.
    fn numbered(&mut self, ids: Vec<Id>) -> HashList {
        let (latest, numbers) = &mut self.latest;
        numbers.truncate(ids.iter().zip(&*latest).take_while(|(a, b)| a == b).count());
        for id in &ids[numbers.len()..] {
            let next = self.numbers.len() as u64;
            numbers.push(*self.numbers.entry(*id).or_insert(next));
        }
        *latest = ids;
        numbers.iter().copied().collect()
    }

    fn opening(&self, at: &str, [tools, system]: [Option<f64>; 2]) -> Result<Tokens, DatasetError> {
        Ok(self.tokens(at, "tool_tokens", tools.or(Some(0.0)))?
            + self.tokens(at, "system_tokens", system.or(Some(0.0)))?)
    }

    fn tokens(&self, at: &str, name: &str, count: Option<f64>) -> Result<Tokens, DatasetError> {
        match count.ok_or_else(|| self.lacks(at, name))? {
            count if count.fract() == 0.0 && (0.0..=MAX_TOKENS).contains(&count) => {
                Ok(Tokens(count as u64))
            }
            count => Err(self.place.error(format!(
                "{at}{name} is {count}. Give a whole number of tokens from 0 to {MAX_TOKENS}"
            ))),
        }
    }

    fn seconds(
        &self,
        at: &str,
        name: &str,
        seconds: Option<f64>,
    ) -> Result<Option<Nanos>, DatasetError> {
        match seconds {
            Some(seconds) if !(0.0..=MAX_SECONDS).contains(&seconds) => Err(self
                .place
                .error(format!("{at}{name} comes to {seconds} s. Give 0 to {MAX_SECONDS} s"))),
            seconds => Ok(seconds.map(Nanos::from_secs_f64)),
        }
    }

    fn lacks(&self, at: &str, name: &str) -> DatasetError {
        self.place.error(format!("there is no {at}{name}. Add it, or check --dataset-name"))
    }
}
