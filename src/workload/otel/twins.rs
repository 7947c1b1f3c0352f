//! Finds the calls that several spans recorded, and keeps one record of each.
//!
//! A framework, its SDK and a gateway may each trace the same call, and an exporter that retries
//! writes a span twice. Equal prompts alone prove nothing, since programs also sample in parallel.

use std::collections::HashMap;

use super::call::Call;
use super::spans::SpanId;

/// A longer chain of parents is taken for a cycle.
const MOST_DEPTH: usize = 256;
/// A call is compared with so many of the latest that have its response id. Some servers give every
/// reply the same one.
const MOST_CANDIDATES: usize = 64;

/// `parents` has the parent of every span, whether it is a model's call or not.
pub fn merged(calls: Vec<Call>, parents: &HashMap<SpanId, SpanId>) -> Vec<Call> {
    without_shared_replies(without_wrappers(without_copies(calls), parents))
}

/// Leaves out a span that was exported before.
fn without_copies(mut calls: Vec<Call>) -> Vec<Call> {
    let mut seen = std::collections::HashSet::new();
    calls.retain(|call| seen.insert(call.identity()));
    calls
}

/// Where a span wraps another of the same call, keeps the fuller one. Where it wraps several, as
/// around retries or the steps of an agent, keeps those.
fn without_wrappers(calls: Vec<Call>, parents: &HashMap<SpanId, SpanId>) -> Vec<Call> {
    let places: HashMap<_, _> =
        calls.iter().enumerate().filter_map(|(nth, call)| Some((call.id?, nth))).collect();
    let (mut inside, mut depths) = (vec![Vec::new(); calls.len()], Vec::new());
    for (nth, call) in calls.iter().enumerate() {
        let ancestors = std::iter::successors(call.id, |id| parents.get(id).copied());
        let outer = ancestors.skip(1).take(MOST_DEPTH).filter_map(|id| places.get(&id).copied());
        // Some tracers wrongly nest each call under the one before, which has already ended.
        let mut outer = outer.filter(|outer| *outer != nth && calls[*outer].overlaps(call));
        let nearest = outer.next();
        nearest.into_iter().for_each(|outer| inside[outer].push(nth));
        depths.push(outer.count() + usize::from(nearest.is_some()));
    }
    let mut order = Vec::from_iter(0..calls.len());
    order.sort_by_key(|nth| std::cmp::Reverse(depths[*nth]));
    let mut calls = Vec::from_iter(calls.into_iter().map(Some));
    // By call: the calls that stand for it, once it has turned out to be a wrapper.
    let mut stand_ins = Vec::from_iter((0..calls.len()).map(|nth| vec![nth]));
    for nth in order {
        let inner = inside[nth].iter().flat_map(|inner| std::mem::take(&mut stand_ins[*inner]));
        // In a cycle of parents, a call is inside itself.
        let inner = Vec::from_iter(inner.filter(|inner| *inner != nth));
        let is_alike = |outer: &Call, inner: &usize| {
            calls[*inner].as_ref().is_some_and(|inner| inner.is_like(outer))
        };
        if !calls[nth].as_ref().is_some_and(|outer| inner.iter().any(|it| is_alike(outer, it))) {
            continue;
        }
        let Some(outer) = calls[nth].take() else { continue };
        match inner[..] {
            [only] => calls[only] = calls[only].take().map(|inner| inner.merged_with(outer)),
            _ => inner.iter().for_each(|nth| {
                calls[*nth].iter_mut().for_each(|inner| inner.join_conversation_of(&outer));
            }),
        }
        stand_ins[nth] = inner;
    }
    calls.into_iter().flatten().collect()
}

/// Merges the calls that have one response id.
fn without_shared_replies(calls: Vec<Call>) -> Vec<Call> {
    let (mut kept, mut by_id) = (Vec::<Option<Call>>::new(), HashMap::<u64, Vec<usize>>::new());
    for call in calls {
        let Some(candidates) = call.response_id.map(|id| by_id.entry(id).or_default()) else {
            kept.push(Some(call));
            continue;
        };
        let is_twin = |nth: &&usize| kept[**nth].as_ref().is_some_and(|it| it.had_reply_of(&call));
        match candidates.iter().rev().take(MOST_CANDIDATES).find(is_twin) {
            Some(&twin) => kept[twin] = kept[twin].take().map(|twin| twin.merged_with(call)),
            None => {
                candidates.push(kept.len());
                kept.push(Some(call));
            }
        }
    }
    kept.into_iter().flatten().collect()
}

impl Call {
    fn overlaps(&self, other: &Self) -> bool {
        (self.start < other.end && other.start < self.end) || self.start == other.start
    }

    fn has_reply(&self) -> bool {
        !self.reply.is_empty() || !self.call_ids.is_empty()
    }

    /// Whether both have the same last message or the same reply.
    fn is_like(&self, other: &Self) -> bool {
        let has_same_reply = self.reply == other.reply && self.call_ids == other.call_ids;
        self.question == other.question || (self.has_reply() && has_same_reply)
    }

    /// Whether two calls with one response id are the same. Ollama draws its ids from 999, so they
    /// must also agree in time or in their prompt.
    fn had_reply_of(&self, other: &Self) -> bool {
        let is_near = self.trace == other.trace || self.session == other.session;
        match self.overlaps(other) {
            true => self.is_like(other) || (is_near && !(self.has_reply() && other.has_reply())),
            false => is_near && self.messages == other.messages,
        }
    }

    /// The record with more of the prompt, or else the shorter one, with what only the other has.
    fn merged_with(self, other: Self) -> Self {
        let rank = |call: &Self| (call.held_input, std::cmp::Reverse(call.end - call.start));
        let (mut kept, other) =
            if rank(&other) > rank(&self) { (other, self) } else { (self, other) };
        kept.join_conversation_of(&other);
        kept.response_id = kept.response_id.or(other.response_id);
        kept.recorded_input = kept.recorded_input.or(other.recorded_input);
        kept.recorded_output = kept.recorded_output.or(other.recorded_output);
        if !kept.has_reply() {
            (kept.reply, kept.call_ids) = (other.reply, other.call_ids);
            kept.estimated_output = other.estimated_output;
        }
        kept
    }

    /// Often only the framework's span names the conversation.
    fn join_conversation_of(&mut self, other: &Self) {
        if other.session.is_conversation && !self.session.is_conversation {
            self.session = other.session.clone();
        }
    }
}
