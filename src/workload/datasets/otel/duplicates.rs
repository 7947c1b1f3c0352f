//! Finds the calls that several spans recorded, and keeps one record of each.
//!
//! A framework, its SDK and a gateway may each trace the same call, and an exporter that retries
//! writes a span twice. Equal prompts alone prove nothing, since programs also sample in parallel.

use std::collections::HashMap;

use super::call::Call;
use super::spans::SpanId;
use crate::record::digest;

/// A longer chain of parents is taken for a cycle.
const MAX_DEPTH: usize = 256;
/// A call is compared with only this many of the latest calls that have the same key, since some
/// servers give every reply the same id.
const MAX_CANDIDATES: usize = 64;
/// Tracers cut replies short or wrap them, so only this many characters of a reply's start are
/// compared.
const COMPARED_REPLY_CHARACTERS: usize = 24;

/// Returns one record of each call. `parents` maps every span to its parent, whether it is a call
/// to a model or not.
pub fn merged(calls: Vec<Call>, parents: &HashMap<SpanId, SpanId>) -> Vec<Call> {
    let calls = without_wrappers(without_copies(calls), parents);
    let calls = without_duplicates(calls, |call| Some(call.response_id?.digest), share_response);
    without_duplicates(calls, exchange_key, are_from_different_tracers)
}

/// Drops the spans that an exporter wrote more than once.
fn without_copies(mut calls: Vec<Call>) -> Vec<Call> {
    let mut seen = std::collections::HashSet::new();
    calls.retain(|call| call.identity().is_none_or(|it| seen.insert(it)));
    calls
}

/// Drops the spans that only wrap other spans of the same call. A wrapper of one span is merged
/// with it. A wrapper of several, such as retries or the steps of an agent, is replaced by them.
fn without_wrappers(calls: Vec<Call>, parents: &HashMap<SpanId, SpanId>) -> Vec<Call> {
    let indexes: HashMap<_, _> =
        calls.iter().enumerate().filter_map(|(nth, call)| Some((call.id?, nth))).collect();
    let (mut inside, mut depths) = (vec![Vec::new(); calls.len()], Vec::new());
    for (nth, call) in calls.iter().enumerate() {
        let ancestors = std::iter::successors(call.id, |id| parents.get(id).copied());
        let outer = ancestors.skip(1).take(MAX_DEPTH).filter_map(|id| indexes.get(&id).copied());
        // Some tracers wrongly nest each call under the one before, which has already ended.
        let mut outer = outer.filter(|outer| *outer != nth && overlap(&calls[*outer], call));
        let nearest = outer.next();
        nearest.into_iter().for_each(|outer| inside[outer].push(nth));
        depths.push(outer.count() + usize::from(nearest.is_some()));
    }
    let mut order = Vec::from_iter(0..calls.len());
    order.sort_by_key(|nth| std::cmp::Reverse(depths[*nth]));
    let mut calls = Vec::from_iter(calls.into_iter().map(Some));
    // For each call, the calls that stand for it: itself, or its inner calls once it has proved to
    // be a wrapper.
    let mut replacements = Vec::from_iter((0..calls.len()).map(|nth| vec![nth]));
    for nth in order {
        let inner = inside[nth].iter().flat_map(|inner| std::mem::take(&mut replacements[*inner]));
        // In a cycle of parents, a call is inside itself.
        let inner = Vec::from_iter(inner.filter(|inner| *inner != nth));
        let is_alike = |outer: &Call, inner: &usize| {
            let Some(inner) = &calls[*inner] else { return false };
            are_alike(inner, outer) && !are_separate_responses(inner, outer)
        };
        if !calls[nth].as_ref().is_some_and(|outer| inner.iter().any(|it| is_alike(outer, it))) {
            continue;
        }
        let Some(outer) = calls[nth].take() else { continue };
        match inner[..] {
            [only] => calls[only] = calls[only].take().map(|inner| merge(inner, outer)),
            _ => inner.iter().for_each(|nth| {
                calls[*nth].iter_mut().for_each(|inner| adopt_conversation(inner, &outer));
            }),
        }
        replacements[nth] = inner;
    }
    calls.into_iter().flatten().collect()
}

/// Merges the calls that have the same `key` and that `are_duplicates` accepts.
fn without_duplicates(
    calls: Vec<Call>,
    key: fn(&Call) -> Option<u64>,
    are_duplicates: fn(&Call, &Call) -> bool,
) -> Vec<Call> {
    let (mut kept, mut by_key) = (Vec::<Option<Call>>::new(), HashMap::<u64, Vec<usize>>::new());
    for call in calls {
        let Some(candidates) = key(&call).map(|key| by_key.entry(key).or_default()) else {
            kept.push(Some(call));
            continue;
        };
        let is_duplicate =
            |nth: &&usize| kept[**nth].as_ref().is_some_and(|it| are_duplicates(it, &call));
        match candidates.iter().rev().take(MAX_CANDIDATES).find(is_duplicate) {
            Some(&earlier) => {
                kept[earlier] = kept[earlier].take().map(|earlier| merge(earlier, call))
            }
            None => {
                candidates.push(kept.len());
                kept.push(Some(call));
            }
        }
    }
    kept.into_iter().flatten().collect()
}

/// Whether two calls were in flight at the same time.
fn overlap(a: &Call, b: &Call) -> bool {
    (a.start < b.end && b.start < a.end) || a.start == b.start
}

fn has_reply(call: &Call) -> bool {
    !call.reply.is_empty() || !call.call_ids.is_empty()
}

/// Whether two calls have the same last message or the same reply.
fn are_alike(a: &Call, b: &Call) -> bool {
    a.last_message == b.last_message
        || (has_reply(a) && a.reply == b.reply && a.call_ids == b.call_ids)
}

/// Whether both calls recorded a reply, and neither reply can be a cut or wrapped copy of the other.
fn replies_differ(a: &Call, b: &Call) -> bool {
    let holds_start = |whole: &Call, part: &Call| {
        whole
            .reply
            .contains(&String::from_iter(part.reply.trim().chars().take(COMPARED_REPLY_CHARACTERS)))
    };
    match !a.call_ids.is_empty() && !b.call_ids.is_empty() {
        true => !a.call_ids.iter().any(|id| b.call_ids.contains(id)),
        false => !holds_start(a, b) && !holds_start(b, a),
    }
}

/// Whether the server answered each call separately, as when a second model gets the same question.
fn are_separate_responses(a: &Call, b: &Call) -> bool {
    a.response_id.zip(b.response_id).is_some_and(|(a, b)| a != b) && replies_differ(a, b)
}

/// Whether two records with one response id are of the same call. Some servers reuse ids, so the
/// records must also agree in time or in their prompt.
fn share_response(a: &Call, b: &Call) -> bool {
    let is_near = a.trace == b.trace || a.session == b.session;
    let is_id_long = a.response_id.is_some_and(|id| id.is_long);
    if replies_differ(a, b) && !(is_id_long && overlap(a, b)) {
        return false;
    }
    match (overlap(a, b), is_near) {
        (true, true) => are_alike(a, b) || !(has_reply(a) && has_reply(b)),
        (true, false) => a.last_message == b.last_message || (is_id_long && are_alike(a, b)),
        (false, true) => a.messages.ends_with(&b.messages) || b.messages.ends_with(&a.messages),
        (false, false) => false,
    }
}

/// A digest of a call's trace, last message and reply. It is `None` unless the call has a reply and
/// its tracer is known.
fn exchange_key(call: &Call) -> Option<u64> {
    (has_reply(call) && !call.tracers.is_empty())
        .then(|| digest((call.trace, call.last_message, &call.reply, &call.call_ids)))
}

/// Whether two libraries recorded these calls at the same time. Their spans of one call may lie side
/// by side with no id in common, whereas parallel samples would be recorded by the same library.
fn are_from_different_tracers(a: &Call, b: &Call) -> bool {
    overlap(a, b) && !a.tracers.iter().any(|tracer| b.tracers.contains(tracer))
}

/// Merges two records of one call. The record with more of the prompt is kept, or the quicker one in a
/// tie, and the other record fills in what it lacks.
fn merge(a: Call, b: Call) -> Call {
    let rank = |call: &Call| (call.held_input, std::cmp::Reverse(call.end - call.start));
    let (mut kept, other) = if rank(&b) > rank(&a) { (b, a) } else { (a, b) };
    adopt_conversation(&mut kept, &other);
    kept.tracers.extend(&other.tracers);
    kept.tracers.sort_unstable();
    kept.tracers.dedup();
    kept.response_id = kept.response_id.or(other.response_id);
    kept.recorded_input = kept.recorded_input.or(other.recorded_input);
    kept.recorded_output = kept.recorded_output.or(other.recorded_output);
    if !has_reply(&kept) {
        (kept.reply, kept.call_ids) = (other.reply, other.call_ids);
        kept.estimated_output = other.estimated_output;
    }
    kept
}

/// Moves `call` into the conversation of `other`, since often only a framework's span names it.
fn adopt_conversation(call: &mut Call, other: &Call) {
    if other.session.is_conversation && !call.session.is_conversation {
        call.session = other.session.clone();
    }
}
