//! Tells apart the agents whose requests one list holds, by what their prompts begin with.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::trace::Call;
use crate::record::Nanos;

/// Recorded times are rounded.
pub const TIME_TOLERANCE: Nanos = Nanos::from_micros(1);
/// A fork that comes later than this, and keeps under half of the prompt, is another conversation.
const MAX_COMPACTION_GAP: Nanos = Nanos::from_secs(3600);
/// Only so many of the latest agents are tried, which keeps the time linear.
const MAX_RECENT_CHAINS: usize = 256;

#[derive(Default)]
struct Chain {
    calls: Vec<usize>,
    /// The latest of them that has hashes.
    tail: Option<usize>,
    /// The chains that forked from that request, each with the blocks that it kept.
    forks: Vec<(usize, u64)>,
}

/// Each agent's requests, as places in `calls`. The list's own agent comes first.
pub fn chains(calls: &[Call]) -> Vec<Vec<usize>> {
    let (mut chains, mut recent) = (vec![Chain::default()], VecDeque::from([0]));
    for (nth, call) in calls.iter().enumerate() {
        let has_evidence = call.hashes.count() > 0 && !(nth == 0 && is_preamble(calls));
        let own = match chains[0].tail {
            Some(_) if has_evidence => continued_or_forked(&mut chains, &recent, calls, call),
            _ => 0,
        };
        recent.retain(|chain| *chain != own);
        recent.push_front(own);
        recent.truncate(MAX_RECENT_CHAINS);
        let chain = &mut chains[own];
        chain.calls.push(nth);
        if has_evidence {
            (chain.tail, chain.forks) = (Some(nth), Vec::new());
        }
    }
    // An heir is always a later chain, so it has taken in its own heirs by then.
    for nth in (0..chains.len()).rev() {
        if let Some(successor) = successor_of(&chains[nth], &chains, calls) {
            let mut rest = std::mem::take(&mut chains[successor].calls);
            chains[nth].calls.append(&mut rest);
        }
    }
    let mut agents =
        Vec::from_iter(chains.into_iter().map(|it| it.calls).filter(|it| !it.is_empty()));
    agents.iter_mut().for_each(|calls| calls.sort_unstable());
    agents
}

/// An opening request that nothing builds on, such as one for a title, does not show who the agent is.
fn is_preamble(calls: &[Call]) -> bool {
    let Some((first, rest)) = calls.split_first() else { return false };
    rest.iter().all(|other| other.hashes.common_count(&first.hashes) == 0)
}

fn continued_or_forked(
    chains: &mut Vec<Chain>,
    recent: &VecDeque<usize>,
    calls: &[Call],
    call: &Call,
) -> usize {
    let tails = recent.iter().filter_map(|&nth| {
        let tail = &calls[chains[nth].tail?];
        let kept = Some(tail.hashes.common_count(&call.hashes)).filter(|kept| *kept > 0)?;
        let length = tail.hashes.count();
        Some((kept == length && may_follow(tail, call), kept, length, Reverse(nth)))
    });
    let (nearest, next) = (tails.max(), chains.len());
    match nearest {
        Some((true, .., Reverse(nth))) => return nth,
        Some((false, kept, _, Reverse(nth))) => chains[nth].forks.push((next, kept)),
        None => {}
    }
    chains.push(Chain::default());
    next
}

/// The fork that goes on for a chain whose last prompt nothing extends, as after a compaction.
fn successor_of(chain: &Chain, chains: &[Chain], calls: &[Call]) -> Option<usize> {
    let tail = &calls[chain.tail?];
    let can_continue = |(fork, kept): &&(usize, u64)| {
        chains[*fork].calls.first().map(|first| &calls[*first]).is_some_and(|first| {
            let is_other =
                first.start - tail.end() > MAX_COMPACTION_GAP && kept * 2 < tail.hashes.count();
            may_follow(tail, first) && !is_other
        })
    };
    let successors = chain.forks.iter().filter(can_continue);
    successors.max_by_key(|(fork, kept)| (*kept, Reverse(*fork))).map(|(fork, _)| *fork)
}

fn may_follow(before: &Call, call: &Call) -> bool {
    before.model == call.model && before.end() <= call.start + TIME_TOLERANCE
}
