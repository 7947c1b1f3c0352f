//! Finds the calls that several spans recorded, and keeps one record of each.
//!
//! A framework, its SDK and a gateway may each trace the same call, and an exporter that retries
//! writes a span twice. Equal prompts alone prove nothing, since programs also sample in parallel.

use std::collections::HashMap;

use super::call::Call;
use super::spans::SpanId;
use crate::record::digest;

/// A longer chain of parents is taken for a cycle.
const MOST_DEPTH: usize = 256;
/// A call is compared with so many of the latest that have its key. Some servers give every reply the
/// same id.
const MOST_CANDIDATES: usize = 64;
/// Tracers cut replies short or wrap them, so only so many characters of the start are compared.
const REPLY_OPENING: usize = 24;

/// `parents` has the parent of every span, whether it is a model's call or not.
pub fn merged(calls: Vec<Call>, parents: &HashMap<SpanId, SpanId>) -> Vec<Call> {
    let calls = without_wrappers(without_copies(calls), parents);
    let calls = without_twins(calls, |call| Some(call.response_id?.digest), Call::had_reply_of);
    without_twins(calls, Call::exchange, Call::is_other_tracers_record_of)
}

/// Leaves out a span that was exported before.
fn without_copies(mut calls: Vec<Call>) -> Vec<Call> {
    let mut seen = std::collections::HashSet::new();
    calls.retain(|call| call.identity().is_none_or(|it| seen.insert(it)));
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
            calls[*inner]
                .as_ref()
                .is_some_and(|inner| inner.is_like(outer) && !inner.is_other_response_than(outer))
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

/// Merges the calls that have the same `key` and that `are_twins` accepts.
fn without_twins(
    calls: Vec<Call>,
    key: fn(&Call) -> Option<u64>,
    are_twins: fn(&Call, &Call) -> bool,
) -> Vec<Call> {
    let (mut kept, mut by_key) = (Vec::<Option<Call>>::new(), HashMap::<u64, Vec<usize>>::new());
    for call in calls {
        let Some(candidates) = key(&call).map(|key| by_key.entry(key).or_default()) else {
            kept.push(Some(call));
            continue;
        };
        let is_twin = |nth: &&usize| kept[**nth].as_ref().is_some_and(|it| are_twins(it, &call));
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

    /// Whether both recorded a reply, and neither can be a form of the other.
    fn contradicts(&self, other: &Self) -> bool {
        let holds_start = |own: &Self, other: &Self| {
            own.reply.contains(&String::from_iter(other.reply.trim().chars().take(REPLY_OPENING)))
        };
        let have_calls = !self.call_ids.is_empty() && !other.call_ids.is_empty();
        match have_calls {
            true => !self.call_ids.iter().any(|id| other.call_ids.contains(id)),
            false => !holds_start(self, other) && !holds_start(other, self),
        }
    }

    /// Whether the server answered each by itself, as when a second model is asked the same question.
    fn is_other_response_than(&self, other: &Self) -> bool {
        let ids = self.response_id.zip(other.response_id);
        ids.is_some_and(|(own, its)| own != its) && self.contradicts(other)
    }

    /// Whether two calls with one response id are the same. Some servers use an id again, so the calls
    /// must also agree in time or in their prompt.
    fn had_reply_of(&self, other: &Self) -> bool {
        let is_near = self.trace == other.trace || self.session == other.session;
        let is_id_long = self.response_id.is_some_and(|id| id.is_long);
        if self.contradicts(other) && !(is_id_long && self.overlaps(other)) {
            return false;
        }
        let (own, its) = (&self.messages, &other.messages);
        match (self.overlaps(other), is_near) {
            (true, true) => self.is_like(other) || !(self.has_reply() && other.has_reply()),
            (true, false) => self.question == other.question || (is_id_long && self.is_like(other)),
            (false, true) => own.ends_with(its) || its.ends_with(own),
            (false, false) => false,
        }
    }

    /// The digest of its trace, its last message and its reply. Absent unless it has a reply and its
    /// tracer is known.
    fn exchange(&self) -> Option<u64> {
        (self.has_reply() && !self.tracers.is_empty())
            .then(|| digest((self.trace, self.question, &self.reply, &self.call_ids)))
    }

    /// Two libraries' spans of one call may lie side by side, with no id in common. Parallel samples
    /// would each have a record by the same library.
    fn is_other_tracers_record_of(&self, other: &Self) -> bool {
        self.overlaps(other) && !self.tracers.iter().any(|it| other.tracers.contains(it))
    }

    /// The record with more of the prompt, or else the shorter one, with what only the other has.
    fn merged_with(self, other: Self) -> Self {
        let rank = |call: &Self| (call.held_input, std::cmp::Reverse(call.end - call.start));
        let (mut kept, other) =
            if rank(&other) > rank(&self) { (other, self) } else { (self, other) };
        kept.join_conversation_of(&other);
        kept.tracers.extend(&other.tracers);
        kept.tracers.sort_unstable();
        kept.tracers.dedup();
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
