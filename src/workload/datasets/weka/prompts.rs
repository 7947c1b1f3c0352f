//! Cuts each request's blocks into messages, such that a prompt keeps the messages of the one before
//! as far as it keeps its blocks.

use std::collections::BTreeSet;

use super::graph::Node;
use crate::protocol::Text;
use crate::record::Tokens;
use crate::workload::sessions::{Context, Part, Span};
use crate::workload::synthetic::HashList;

const SYSTEM: &str = "system";
const USER: &str = "user";
const ASSISTANT: &str = "assistant";
/// So many of the latest agents are searched for the one that a new agent forked from.
const MAX_FORK_SOURCES: usize = 64;

/// How a playing turns recorded lengths into text.
pub struct Style {
    /// A block's tokens in the recording, and as it is sent.
    pub recorded_block: Tokens,
    pub block: Tokens,
    /// What a server adds to each prompt.
    pub specials: Tokens,
    /// What opens the first message from the user.
    pub marker: Option<(Text, Tokens)>,
    /// The same system prompts were sent in an earlier playing.
    pub is_known: bool,
    pub output: Option<Tokens>,
    /// Messages in a row from one speaker are joined, since the chat template would refuse them.
    pub must_alternate: bool,
}

/// A message: its role, and the number of blocks up to its end.
type Segment = (&'static str, u64);

impl Style {
    /// Gives each node its prompt and its output limit.
    pub fn write_prompts(&self, nodes: &mut [Node<'_>]) {
        // By agent: its latest node, and that one's segments.
        let mut latest = Vec::<(usize, Vec<Segment>)>::new();
        for nth in 0..nodes.len() {
            let (node, agent) = (&nodes[nth], nodes[nth].step.agent as usize);
            // A new agent's blocks keep the roles that they have where it takes them from.
            let shared = |(other, _): &&(usize, _)| {
                nodes[*other].call.hashes.common_count(&node.call.hashes)
            };
            let recent = latest.iter().rev().take(MAX_FORK_SOURCES).chain(latest.first());
            let (source, mut segments) = match node.before {
                Some(before) => (Some(before), std::mem::take(&mut latest[agent].1)),
                None => recent
                    .max_by_key(shared)
                    .cloned()
                    .map_or_else(Default::default, |it| (Some(it.0), it.1)),
            };
            let kept = self.advance(&mut segments, node, source.map(|source| &nodes[source]));
            let kept = node.before.map_or(0, |_| kept);
            let parts =
                (kept..segments.len()).map(|at| self.part(node, nth, &segments, at)).collect();
            latest.resize_with(latest.len().max(agent + 1), Default::default);
            latest[agent] = (nth, segments);
            let context =
                node.before.filter(|_| kept > 0).map(|step| Context { step, parts: kept });
            let (overhead, output) = (self.specials, self.scaled(node.call.output).max(Tokens(1)));
            let step = &mut nodes[nth].step;
            (step.context, step.parts) = (context, parts);
            (step.overhead, step.output) = (overhead, self.output.unwrap_or(output));
        }
    }

    /// Sets what an unbounded cache would hold of each of `sent`, which are places in `nodes`.
    pub fn mark_repeats(&self, nodes: &mut [Node<'_>], mut sent: Vec<usize>) {
        sent.sort_by_key(|nth| nodes[*nth].time);
        let mut earlier = BTreeSet::<&HashList>::new();
        for nth in sent {
            let (node, hashes) = (&nodes[nth], &nodes[nth].call.hashes);
            let before = earlier.range::<&HashList, _>(..hashes).next_back();
            let neighbours =
                before.into_iter().chain(earlier.range::<&HashList, _>(hashes..).take(1));
            let common = neighbours.map(|other| other.common_count(hashes)).max().unwrap_or(0);
            let (whole, system) = (self.whole_blocks(node), self.system_blocks(node));
            let blocks = common.max(if self.is_known { system } else { 0 }).min(whole);
            let marker = self.marker.as_ref().filter(|_| blocks > system);
            nodes[nth].step.repeated.tokens =
                Tokens(blocks * self.block.0) + marker.map_or(Tokens::ZERO, |it| it.1);
            earlier.insert(hashes);
        }
    }

    /// Makes `segments` the node's, and says how many of them the request before had just so.
    fn advance(
        &self,
        segments: &mut Vec<Segment>,
        node: &Node<'_>,
        before: Option<&Node<'_>>,
    ) -> usize {
        let whole = self.whole_blocks(node);
        // A prompt ends as the user's, if need be with its last block.
        let before_user = whole.saturating_sub(u64::from(self.tail(node) == Tokens::ZERO));
        let common = before.map_or(0, |before| {
            let common = before.call.hashes.common_count(&node.call.hashes);
            common.min(self.whole_blocks(before)).min(before_user)
        });
        let reached = segments.partition_point(|(_, end)| *end < common);
        segments.truncate(if common > 0 { reached + 1 } else { 0 });
        segments.last_mut().into_iter().for_each(|(_, end)| *end = common);
        let kept = segments.len().saturating_sub(1);

        let has_user = segments.iter().take(2).any(|(role, _)| *role == USER);
        let (role, end) = match before.filter(|_| has_user) {
            Some(_) if node.before.is_none() => (USER, whole),
            Some(before) => {
                (ASSISTANT, common + before.call.output.0.div_ceil(self.recorded_block.0))
            }
            None => (SYSTEM, self.system_blocks(node)),
        };
        let first =
            Some((role, end.min(before_user))).filter(|(role, end)| *role != USER && *end > common);
        // A fork goes on inside the message in which it leaves its source.
        let is_joined = self.must_alternate || node.before.is_none();
        for (role, end) in first.into_iter().chain([(USER, whole)]) {
            segments.pop_if(|(last, _)| *last == role && (is_joined || role == SYSTEM));
            segments.push((role, end));
        }
        kept
    }

    fn part(&self, node: &Node<'_>, nth: usize, segments: &[Segment], at: usize) -> Part {
        let ((role, end), hashes) = (segments[at], &node.call.hashes);
        let start = segments[..at].last().map_or(0, |(_, end)| *end);
        let is_first_of_user = role == USER && segments[..at].iter().all(|it| it.0 == SYSTEM);
        let marker = self.marker.as_ref().filter(|_| is_first_of_user);
        // Hashes are numbered from zero, so a tail without one takes its own from the other end.
        let tail = match at + 1 == segments.len() {
            true => (hashes.get(end).unwrap_or(!(nth as u64)), self.tail(node)),
            false => (0, Tokens::ZERO),
        };
        let blocks = Tokens((end - start) * self.block.0);
        let tokens = blocks + tail.1 + marker.map_or(Tokens::ZERO, |it| it.1);
        let (marker, hashes) = (marker.map(|(text, _)| text.clone()), hashes.slice(start..end));
        Part::Blocks(Span { role, marker, hashes, tail, tokens })
    }

    fn whole_blocks(&self, node: &Node<'_>) -> u64 {
        node.call.whole_blocks(self.recorded_block)
    }

    fn system_blocks(&self, node: &Node<'_>) -> u64 {
        node.list.opening.0.div_ceil(self.recorded_block.0)
    }

    /// What follows the whole blocks. A prompt has one token at least.
    fn tail(&self, node: &Node<'_>) -> Tokens {
        let whole = self.whole_blocks(node);
        let rest = self.scaled(node.call.input - Tokens(whole * self.recorded_block.0));
        (rest - self.specials).max(Tokens(u64::from(whole == 0)))
    }

    fn scaled(&self, recorded: Tokens) -> Tokens {
        let scaled = recorded.as_f64() * self.block.as_f64() / self.recorded_block.as_f64();
        Tokens(scaled.round() as u64)
    }
}
