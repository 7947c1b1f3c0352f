//! Separates the agents whose requests are mixed in one list. A request continues an agent if its
//! prompt extends that agent's last prompt.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::trace::Call;
use crate::record::Nanos;

/// Recorded times are rounded, so requests that overlap by no more than this count as consecutive.
pub const TIME_TOLERANCE: Nanos = Nanos::from_micros(1);
/// A fork that comes later than this, and keeps under half of the prompt, is a new conversation and
/// not a compaction of the old one.
const MAX_COMPACTION_GAP: Nanos = Nanos::from_secs(3600);
/// A request is compared with only this many of the latest agents, which keeps the time linear.
const MAX_RECENT_CHAINS: usize = 256;

/// The requests of one agent so far.
#[derive(Default)]
struct Chain {
    calls: Vec<usize>,
    /// The latest of `calls` that has hashes.
    tail: Option<usize>,
    /// The chains that forked from `tail`, each with the number of blocks that it shares with it.
    forks: Vec<(usize, u64)>,
}

/// Returns each agent's requests, as indexes into `calls`. The list's main agent comes first.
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
    // A successor is always a later chain. Going backwards, it has absorbed its own successors
    // before it is absorbed.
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

/// Whether no other request shares a block with the first. Such a request, as for a conversation's
/// title, says nothing about the main agent's prompt.
fn is_preamble(calls: &[Call]) -> bool {
    let Some((first, rest)) = calls.split_first() else { return false };
    rest.iter().all(|other| other.hashes.common_count(&first.hashes) == 0)
}

/// Returns the chain that `call` continues, or starts a new one. A new chain is noted as a fork of
/// the chain with which it shares the most blocks.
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

/// Finds the fork that continues a chain whose last prompt is never extended, as happens when an
/// agent compacts its context.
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

/// Whether one agent could have sent `call` after `before`.
fn may_follow(before: &Call, call: &Call) -> bool {
    before.model == call.model && before.end() <= call.start + TIME_TOLERANCE
}
