//! The sessions of one event loop, and their requests whose due time is known. It is handed the
//! time, and does no I/O.
//!
//! A short request is built on the loop as soon as its due time is known. A long one is ordered
//! from the builder thread. If it is not ready in time, the delay counts as send lag.

use std::collections::{BTreeMap, BTreeSet};

use crate::record::{Instant, Nanos, Record, Sending};
use crate::wire::request::Body;
use crate::workload::Request;
use crate::workload::sessions::{AfterFailure, BuildQueue, Session};

/// How many overdue requests are searched for one that has been built. So a few slow builds do not
/// hold up the requests behind them.
const LOOKAHEAD: usize = 64;

pub struct SessionQueue {
    /// The sessions, by the index of their first request.
    sessions: BTreeMap<u64, ActiveSession>,
    /// The due time and the index of each request that waits to be sent.
    entries: BTreeSet<(Instant, u64)>,
    /// The waiting requests that have been built, by index.
    built: BTreeMap<u64, Request>,
    /// The due time of the first entry.
    pub next_due: Instant,
    orders: BuildQueue,
    /// A buffer that is reused to build short requests.
    body: Body,
    longest_idle: Option<Nanos>,
}

struct ActiveSession {
    session: Box<Session>,
    /// When the latest of the session's requests released its socket.
    freed_at: Instant,
    /// The session would have continued past the cutoff.
    is_cut_off: bool,
}

/// What happens to a slot whose request or session has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotRelease {
    FreeFrom(Instant),
    /// The slot is not used again, because its session would have held it past the cutoff.
    Retired,
}

/// Why a request that was given a slot is not sent at once.
pub enum Deferral {
    /// The request's session opens with a pause.
    Pause,
    /// The opening pause would last past the cutoff, so the session never begins.
    PastCutoff,
}

impl SessionQueue {
    pub fn new(orders: BuildQueue, longest_idle: Option<Nanos>) -> Self {
        let (sessions, entries, built, body) = Default::default();
        Self { sessions, entries, built, next_due: Instant::NEVER, orders, body, longest_idle }
    }

    /// Starts the session that an admitted request opens, if it opens one. Returns the request if
    /// it is to be sent now.
    #[inline]
    pub fn admit(
        &mut self,
        mut request: Request,
        sending: Sending,
        cutoff: Instant,
    ) -> Result<Request, Deferral> {
        let Some(mut session) = request.session.take() else { return Ok(request) };
        let (first, released) = (request.index, sending.due + sending.slot_wait);
        let due = session.begin(released);
        let admitted = if due <= released {
            session.handle_start(0, released);
            Ok(request)
        } else if due > cutoff && !self.skips_idle_time() {
            return Err(Deferral::PastCutoff);
        } else {
            self.entries.insert((due, first));
            self.built.insert(first, request);
            Err(Deferral::Pause)
        };
        self.sessions
            .insert(first, ActiveSession { session, freed_at: released, is_cut_off: false });
        self.schedule_due_steps(first, cutoff);
        admitted
    }

    /// Returns the next session request that may be sent at `now`.
    pub fn poll_request(&mut self, now: Instant, cutoff: Instant) -> Option<(Request, Sending)> {
        self.collect_built();
        let (due, index) = self.first_ready(now.min(cutoff))?;
        self.entries.remove(&(due, index));
        let request = self.built.remove(&index)?;
        let (first, active) = self.session_of(index)?;
        active.session.handle_start((index - first) as usize, due);
        self.schedule_due_steps(first, cutoff);
        Some((request, Sending { due, send_lag: now - due, ..Sending::default() }))
    }

    pub fn has_one_ready(&self, now: Instant) -> bool {
        self.first_ready(now).is_some()
    }

    fn first_ready(&self, now: Instant) -> Option<(Instant, u64)> {
        let overdue = self.entries.iter().take_while(|(due, _)| *due <= now);
        overdue.take(LOOKAHEAD).find(|(_, index)| self.built.contains_key(index)).copied()
    }

    /// Tells a session that one of its requests has ended, and counts in `record` the requests that
    /// will now never be sent. Returns what happens to the slot, or `None` if the session keeps it.
    #[inline]
    pub fn handle_end(
        &mut self,
        record: &mut Record,
        freed_at: Instant,
        cutoff: Instant,
    ) -> Option<SlotRelease> {
        let place = record.tags.session.map(|place| place.step as usize);
        let found = place.and_then(|step| Some((step, self.session_of(record.index)?)));
        let Some((step, (first, active))) = found else {
            return Some(SlotRelease::FreeFrom(freed_at));
        };
        active.freed_at = active.freed_at.max(freed_at);
        active.session.handle_end(step, &record.outcome, &record.reply, freed_at);
        if !record.outcome.is_success()
            && active.session.script().after_failure == AfterFailure::EndSession
        {
            let active = self.sessions.get(&first)?;
            let indexes = first..first + active.session.script().steps.len() as u64;
            let is_kept = |index: &u64| {
                !indexes.contains(index) || !active.session.is_given_up((index - first) as usize)
            };
            self.entries.retain(|(_, index)| is_kept(index));
            self.built.retain(|index, _| is_kept(index));
        }
        self.schedule_due_steps(first, cutoff);
        record.unsent_turns = self.sessions.get_mut(&first)?.session.take_unsent();
        self.close_if_over(first)
    }

    /// Shortens an idle period. Nothing has been in flight `since` that instant, and no new session
    /// starts before `next_arrival`. If the wait would exceed `longest_idle`, all due times move
    /// earlier by the same amount.
    pub fn handle_idleness(&mut self, since: Instant, next_arrival: Instant) {
        let Some(limit) = self.longest_idle.map(|longest| since + longest) else { return };
        if self.next_due > limit && self.next_due != Instant::NEVER && next_arrival > limit {
            let ahead = self.next_due - limit;
            let earlier = |(due, index): &(Instant, u64)| (Instant(due.0 - ahead), *index);
            self.entries = self.entries.iter().map(earlier).collect();
            self.next_due = limit;
        }
    }

    #[inline]
    pub fn skips_idle_time(&self) -> bool {
        self.longest_idle.is_some()
    }

    /// Gives up the requests that are due after `cutoff`. They were kept until now because skipping
    /// idle time might have moved them ahead of it.
    pub fn give_up_after(&mut self, cutoff: Instant) -> Vec<SlotRelease> {
        let late = self.entries.split_off(&(cutoff + Nanos(1), 0));
        self.note_next_due();
        let give_up = |(_, index): (Instant, u64)| {
            self.built.remove(&index);
            let (first, active) = self.session_of(index)?;
            active.session.give_up((index - first) as usize);
            active.is_cut_off = true;
            self.close_if_over(first)
        };
        late.into_iter().filter_map(give_up).collect()
    }

    /// Stops all sessions. Returns the requests that were only waiting for their due time, so that
    /// they get records, and gives up the rest.
    pub fn stop(&mut self) -> Vec<(Request, Sending)> {
        let entries = std::mem::take(&mut self.entries);
        let waiting = entries.into_iter().filter_map(|(due, index)| {
            let (first, ActiveSession { session, .. }) = self.session_of(index)?;
            let step = (index - first) as usize;
            session.handle_start(step, due);
            Some((session.play().unmade_request(step), Sending { due, ..Sending::default() }))
        });
        let waiting = waiting.collect();
        self.sessions.values_mut().for_each(|active| active.session.give_up_all());
        self.note_next_due();
        waiting
    }

    /// Finds the session that holds the request `index`, and the index of that session's first
    /// request.
    fn session_of(&mut self, index: u64) -> Option<(u64, &mut ActiveSession)> {
        let (first, active) = self.sessions.range_mut(..=index).next_back()?;
        (index - first < active.session.script().steps.len() as u64).then_some((*first, active))
    }

    /// Queues each step of a session whose due time has become known, and has its request built.
    fn schedule_due_steps(&mut self, first: u64, cutoff: Instant) {
        let Some(ActiveSession { session, is_cut_off, .. }) = self.sessions.get_mut(&first) else {
            return;
        };
        while let Some((step, due)) = session.poll_due() {
            if due > cutoff && self.longest_idle.is_none() {
                session.give_up(step);
                *is_cut_off = true;
                continue;
            }
            let (play, index) = (session.play(), first + step as u64);
            self.entries.insert((due, index));
            if play.is_quick(step) {
                self.built.insert(index, play.request(step, &mut self.body));
            } else {
                self.orders.place(play, step, due);
            }
        }
        self.note_next_due();
    }

    fn collect_built(&mut self) {
        while let Some(request) = self.orders.poll_made() {
            let index = request.index;
            let is_awaited = |(first, active): (u64, &mut ActiveSession)| {
                !active.session.is_given_up((index - first) as usize)
            };
            if self.session_of(index).is_some_and(is_awaited) {
                self.built.insert(index, request);
            }
        }
    }

    fn note_next_due(&mut self) {
        self.next_due = self.entries.first().map_or(Instant::NEVER, |(due, _)| *due);
    }

    fn close_if_over(&mut self, first: u64) -> Option<SlotRelease> {
        self.sessions.get(&first).filter(|active| active.session.is_over())?;
        let ActiveSession { freed_at, is_cut_off, .. } = self.sessions.remove(&first)?;
        Some(if is_cut_off { SlotRelease::Retired } else { SlotRelease::FreeFrom(freed_at) })
    }
}
