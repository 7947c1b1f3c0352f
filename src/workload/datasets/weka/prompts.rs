//! Cuts each request's blocks into messages.
//!
//! A trace records blocks, but no messages or roles. The cuts are chosen so that a prompt shares
//! messages with the one before as far as it shares blocks, which keeps the recorded prefix cache
//! hits.

use std::collections::BTreeSet;

use super::graph::Node;
use crate::protocol::Text;
use crate::record::Tokens;
use crate::workload::sessions::{BlockSpan, Context, Part};
use crate::workload::synthetic::HashList;

const SYSTEM: &str = "system";
const USER: &str = "user";
const ASSISTANT: &str = "assistant";
/// A new agent is compared with this many of the latest agents, to find the one that it forked
/// from.
const MAX_FORK_SOURCES: usize = 64;

/// The settings with which one playing turns recorded lengths into text.
pub struct Style {
    /// The tokens of one block in the recording.
    pub recorded_block: Tokens,
    /// The tokens of one block as it is sent, after any scaling of lengths.
    pub block: Tokens,
    /// The special tokens that a server adds to each prompt.
    pub specials: Tokens,
    /// Text that starts the user's first message, and its length. It sets this playing apart from
    /// others of the same trace.
    pub marker: Option<(Text, Tokens)>,
    /// Whether an earlier playing has sent the same system prompts.
    pub is_known: bool,
    /// Replaces every request's output limit.
    pub output: Option<Tokens>,
    /// Whether consecutive messages of one role must be joined, because the chat template would
    /// refuse them.
    pub must_alternate: bool,
}

/// A message's role, and the number of blocks in the prompt up to the message's end.
type Segment = (&'static str, u64);

impl Style {
    /// Gives each node its prompt and its output limit.
    pub fn write_prompts(&self, nodes: &mut [Node<'_>]) {
        // For each agent: its latest node, and that node's segments.
        let mut latest = Vec::<(usize, Vec<Segment>)>::new();
        for nth in 0..nodes.len() {
            let (node, agent) = (&nodes[nth], nodes[nth].step.agent as usize);
            // Blocks that a new agent shares with an earlier one keep the roles that they have
            // there.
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

    /// Sets how much of each request a prefix cache of unlimited size would hold. `sent` lists the
    /// indexes of the nodes that reach the server.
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

    /// Turns `segments` from those of `before` into those of `node`. Returns how many leading
    /// segments stay unchanged.
    fn advance(
        &self,
        segments: &mut Vec<Segment>,
        node: &Node<'_>,
        before: Option<&Node<'_>>,
    ) -> usize {
        let whole = self.whole_blocks(node);
        // A prompt must end with a message from the user. If there is no tail, that takes the last
        // block.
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
        // A fork continues the message in which it diverges from its source, so that their common
        // prefix stays the same.
        let is_joined = self.must_alternate || node.before.is_none();
        for (role, end) in first.into_iter().chain([(USER, whole)]) {
            segments.pop_if(|(last, _)| *last == role && (is_joined || role == SYSTEM));
            segments.push((role, end));
        }
        kept
    }

    /// Makes the part for segment `at` of the `nth` node.
    fn part(&self, node: &Node<'_>, nth: usize, segments: &[Segment], at: usize) -> Part {
        let ((role, end), hashes) = (segments[at], &node.call.hashes);
        let start = segments[..at].last().map_or(0, |(_, end)| *end);
        let is_first_of_user = role == USER && segments[..at].iter().all(|it| it.0 == SYSTEM);
        let marker = self.marker.as_ref().filter(|_| is_first_of_user);
        // A tail without a hash needs one that no block has. Hashes count up from zero, so it
        // counts down from the largest number.
        let tail = match at + 1 == segments.len() {
            true => (hashes.get(end).unwrap_or(!(nth as u64)), self.tail(node)),
            false => (0, Tokens::ZERO),
        };
        let blocks = Tokens((end - start) * self.block.0);
        let tokens = blocks + tail.1 + marker.map_or(Tokens::ZERO, |it| it.1);
        let (marker, hashes) = (marker.map(|(text, _)| text.clone()), hashes.slice(start..end));
        Part::Blocks(BlockSpan { role, marker, hashes, tail, tokens })
    }

    fn whole_blocks(&self, node: &Node<'_>) -> u64 {
        node.call.whole_blocks(self.recorded_block)
    }

    fn system_blocks(&self, node: &Node<'_>) -> u64 {
        node.list.opening.0.div_ceil(self.recorded_block.0)
    }

    /// The tokens that follow the whole blocks. A prompt without blocks gets at least one.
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
