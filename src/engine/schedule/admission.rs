//! Decides when each request may be sent, by its due time and the concurrency limit. It is handed
//! the time, and does no I/O.
//!
//! A request is taken from the queue only once a slot is free for it. So several loops can share
//! one queue, and no loop holds a request that another could send.

use std::collections::VecDeque;

use crossbeam_channel::TryRecvError;

use super::request_queue::RequestQueue;
use crate::engine::warm_up::{OverlappedWarmUp, is_warm_up};
use crate::record::{Instant, Nanos, Sending};
use crate::workload::Request;

/// A request that is later than this because the queues' memory was full has changed the load.
const NOTABLE_LAG: Nanos = Nanos::from_millis(10);

#[derive(Default)]
pub struct Admission<'a> {
    /// The queue of requests, or `None` once no more will be sent.
    queue: Option<RequestQueue>,
    /// The request that has been taken from the queue, and waits for its due time.
    next: Option<Request>,
    /// The number of slots.
    capacity: usize,
    /// The instant from which due times count.
    origin: Instant,
    /// No request is released after this instant.
    pub cutoff: Instant,
    /// Set during an overlapped warm-up, until the first measured request fixes the origin and the
    /// cutoff.
    warm_up_overlap: Option<OverlappedWarmUp<'a>>,
    /// How many slots have never been used.
    unused_slots: usize,
    /// When each of the other free slots was given back, oldest first.
    freed: VecDeque<Instant>,
    /// The latest instant at which a slot was free, but the queue was empty because other targets'
    /// requests filled the memory.
    starved_at: Option<Instant>,
    /// Some request left late because other targets' requests filled the memory.
    pub was_starved: bool,
}

impl<'a> Admission<'a> {
    pub fn new(queue: RequestQueue, capacity: usize, origin: Instant, cutoff: Instant) -> Self {
        let queue = Some(queue);
        Self { queue, capacity, unused_slots: capacity, origin, cutoff, ..Self::default() }
    }

    /// Declares that the queue begins with warm-up requests, to which no cutoff applies.
    pub fn with_warm_up(self, warm_up_overlap: OverlappedWarmUp<'a>) -> Self {
        Self { warm_up_overlap: Some(warm_up_overlap), cutoff: Instant::NEVER, ..self }
    }

    pub fn is_warming_up(&self) -> bool {
        self.warm_up_overlap.is_some()
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.capacity - self.unused_slots - self.freed.len()
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.queue.is_none()
    }

    /// Stops all further requests, including those of sessions that have begun.
    pub fn stop(&mut self) {
        self.cutoff = Instant::default();
        self.close();
    }

    fn close(&mut self) {
        (self.queue, self.next) = (None, None);
    }

    /// A lower bound on the number of requests that are still to be sent.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.queue.as_ref().map_or(0, RequestQueue::queued) + usize::from(self.next.is_some())
    }

    /// Gives back a slot, which is free from the instant `at`.
    pub fn handle_end(&mut self, at: Instant) {
        debug_assert!(self.in_flight() > 0, "a slot is given back twice");
        // Slots come back nearly in order of time. The exception is a slot that backs off after a
        // failed connect.
        let later = self.freed.iter().rev().take_while(|freed| **freed > at).count();
        self.freed.insert(self.freed.len() - later, at);
    }

    /// Takes a slot out of use, because its session would have held it past the cutoff.
    pub fn retire_slot(&mut self) {
        debug_assert!(self.in_flight() > 0, "a free slot is retired");
        self.capacity -= 1;
        if self.capacity == 0 {
            self.close();
        }
    }

    /// When the next request may be sent. Returns `None` if a slot is free but no request has been
    /// taken from the queue yet.
    #[inline]
    pub fn poll_deadline(&self) -> Option<Instant> {
        let Some(free) = self.slot_free_since().filter(|_| !self.is_closed()) else {
            return Some(Instant::NEVER);
        };
        Some(free.max(self.origin + self.next.as_ref()?.due_after.unwrap_or_default()))
    }

    /// Returns the next request and gives it a slot, if it may be sent at `now`.
    pub fn poll_request(&mut self, now: Instant) -> Option<(Request, Sending)> {
        let free_since = self.slot_free_since()?;
        if self.next.is_none() {
            let queue = self.queue.as_mut()?;
            match queue.take() {
                Ok(request) => self.next = Some(request),
                Err(TryRecvError::Empty) if queue.is_memory_full() => self.starved_at = Some(now),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => self.close(),
            }
        }
        let &Request { index, due_after, .. } = self.next.as_ref()?;
        if let Some(OverlappedWarmUp { origin, duration }) =
            self.warm_up_overlap.take_if(|_| !is_warm_up(index))
        {
            self.origin = *origin.get_or_init(|| free_since);
            self.cutoff = duration.map_or(Instant::NEVER, |span| self.origin + span);
        }
        // Another loop may have started the measured run a moment after this slot became free.
        let free_since = free_since.max(self.origin);
        let due = due_after.map_or(free_since, |after| self.origin + after);
        let released = due.max(free_since);
        if released > self.cutoff {
            self.close();
        }
        let request = self.next.take_if(|_| released <= now)?;
        match self.unused_slots.checked_sub(1) {
            Some(left) => self.unused_slots = left,
            None => drop(self.freed.pop_front()),
        }
        self.was_starved |= self.starved_at.is_some_and(|at| at - released > NOTABLE_LAG);
        let (slot_wait, send_lag) = (released - due, now - released);
        Some((request, Sending { due, slot_wait, send_lag, ..Sending::default() }))
    }

    #[inline]
    fn slot_free_since(&self) -> Option<Instant> {
        if self.unused_slots > 0 { Some(self.origin) } else { self.freed.front().copied() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;

    use super::*;
    use crate::engine::{as_warm_up, request_queues};

    fn at(millis: u64) -> Instant {
        Instant(Nanos::from_millis(millis))
    }

    fn admission(due: &[Option<u64>], capacity: usize, cutoff: Instant) -> Admission<'static> {
        let (feeder, mut queues) = request_queues(0, 1);
        feeder.fill(&mut due.iter().zip(0..).map(|(due, index)| Request {
            index,
            due_after: due.map(Nanos::from_millis),
            ..Request::default()
        }));
        Admission::new(queues.remove(0), capacity, at(0), cutoff)
    }

    /// Due time, slot wait and send lag, in milliseconds.
    fn admit(admission: &mut Admission<'_>, now: u64) -> Option<[u64; 3]> {
        let (_, sent) = admission.poll_request(at(now))?;
        Some([sent.due.0, sent.slot_wait, sent.send_lag].map(|n| n.0 / 1_000_000))
    }

    #[test]
    fn deadlines_neither_slip_nor_skip() {
        let mut open = admission(&[Some(100), Some(200), Some(300)], 9, Instant::NEVER);
        assert_eq!(admit(&mut open, 99), None);
        assert_eq!(open.poll_deadline(), Some(at(100)));
        assert_eq!(admit(&mut open, 250), Some([100, 0, 150]));
        assert_eq!(admit(&mut open, 250), Some([200, 0, 50]));
        assert_eq!(admit(&mut open, 250), None);
        assert_eq!(open.poll_deadline(), Some(at(300)));
    }

    #[test]
    fn the_clock_of_all_loops_starts_when_a_warm_up_first_hands_over_its_slot() {
        let (feeder, queues) = request_queues(0, 1);
        let requests = |count| (0..count).map(|index| Request { index, ..Request::default() });
        feeder.fill(&mut requests(3).map(as_warm_up).chain(requests(9)));
        let origin = OnceLock::new();
        let warm_up_overlap =
            OverlappedWarmUp { origin: &origin, duration: Some(Nanos::from_millis(100)) };
        let [mut one, mut other] = [(); 2].map(|()| {
            Admission::new(queues[0].clone(), 1, at(0), at(100)).with_warm_up(warm_up_overlap)
        });
        assert!(admit(&mut one, 0).is_some() && admit(&mut other, 0).is_some());
        one.handle_end(at(400));
        assert!(admit(&mut one, 400).is_some() && origin.get().is_none());

        one.handle_end(at(800));
        assert_eq!((admit(&mut one, 802), origin.get()), (Some([800, 0, 2]), Some(&at(800))));
        other.handle_end(at(799));
        assert_eq!(admit(&mut other, 803), Some([800, 0, 3]));
        other.handle_end(at(890));
        assert_eq!(admit(&mut other, 890), Some([890, 0, 0]));
        one.handle_end(at(901));
        assert!(admit(&mut one, 901).is_none() && one.is_closed());
    }

    #[test]
    fn waiting_for_a_slot_is_not_send_lag() {
        let mut limited = admission(&[Some(100), Some(200)], 1, Instant::NEVER);
        assert!(admit(&mut limited, 100).is_some());
        assert_eq!(admit(&mut limited, 300), None);
        limited.handle_end(at(600));
        assert_eq!(admit(&mut limited, 601), Some([200, 400, 1]));
    }

    #[test]
    fn in_a_closed_loop_a_request_is_due_when_its_slot_frees_until_the_cutoff() {
        let mut closed = admission(&[None; 3], 1, at(700));
        assert_eq!(admit(&mut closed, 0), Some([0, 0, 0]));
        closed.handle_end(at(500));
        assert_eq!(admit(&mut closed, 502), Some([500, 0, 2]));
        closed.handle_end(at(1000));
        assert_eq!(admit(&mut closed, 1000), None);
        assert!(closed.is_closed() && closed.in_flight() == 0);
    }
}
