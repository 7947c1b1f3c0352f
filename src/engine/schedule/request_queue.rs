//! The queues that carry rendered requests from the workload's thread to the event loops. There is
//! one queue for each target server.
//!
//! A queue is filled up to a number of requests or of bytes. The workload is a single sequence, so
//! keeping a fast target's queue filled overfills a slow target's queue. That backlog may grow to
//! [`MAX_BYTES`]. The feeder then stops, and a loop that runs out of requests reports it.
//!
//! The feeder is woken once for many requests, because waking a thread costs a loop more than
//! sending a request does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use crate::sys::CpuYield;
use crate::workload::Request;

/// How many requests, or else bytes, the queues hold beyond the opening burst.
const SPARE_REQUESTS: usize = 2048;
const SPARE_BYTES: usize = 32 << 20;
/// No request is rendered while all queues together hold this many bytes.
const MAX_BYTES: usize = 192 << 20;
const WAKE_AFTER_REQUESTS: usize = 64;
const WAKE_AFTER_BYTES: usize = 256 << 10;

/// A request, and the memory that it takes while it waits.
type SizedRequest = (Request, usize);

/// Creates a queue for each of `targets`. Together they hold the `burst` of requests that are due
/// at the run's first instant, and a reserve.
pub fn request_queues(burst: usize, targets: usize) -> (Feeder, Vec<RequestQueue>) {
    let (waker, wakes) = crossbeam_channel::bounded(1);
    let is_memory_full = Arc::new(AtomicBool::new(false));
    let ends = |_| {
        let (sender, requests) = crossbeam_channel::unbounded();
        let bytes = Arc::new(AtomicUsize::new(0));
        let queue = QueueSender { sender, bytes: Arc::clone(&bytes) };
        let (waker, is_memory_full) = (waker.clone(), Arc::clone(&is_memory_full));
        (
            queue,
            RequestQueue {
                requests,
                waker,
                bytes,
                is_memory_full,
                taken_requests: 0,
                taken_bytes: 0,
            },
        )
    };
    let (senders, queues) = (0..targets).map(ends).unzip();
    let each = |total: usize| total.div_ceil(targets.max(1));
    let feeder = Feeder {
        senders,
        wakes,
        is_memory_full,
        burst: each(burst),
        full_requests: each(burst.saturating_add(SPARE_REQUESTS)),
        full_bytes: each(SPARE_BYTES),
    };
    (feeder, queues)
}

/// The workload's end of all the queues.
pub struct Feeder {
    senders: Vec<QueueSender>,
    wakes: Receiver<()>,
    is_memory_full: Arc<AtomicBool>,
    /// A queue is full when it has `full_requests`, or when it has both its `burst` of requests and
    /// `full_bytes`.
    burst: usize,
    full_requests: usize,
    full_bytes: usize,
}

struct QueueSender {
    sender: Sender<SizedRequest>,
    /// The bytes in the queue. Only the queue's [`RequestQueue`]s share this `Arc`, so its count shows
    /// whether any loop is left.
    bytes: Arc<AtomicUsize>,
}

impl Feeder {
    /// Fills the queues. Returns `false` once the requests have run out or every loop has ended.
    pub fn fill(&self, requests: &mut impl Iterator<Item = Request>) -> bool {
        let mut cpu_yield = CpuYield::begin();
        while !self.is_filled_to(1) {
            let bytes: usize = self.open_queues().map(|queue| queue.bytes.load(Relaxed)).sum();
            if bytes >= MAX_BYTES {
                self.set_memory_full(self.open_queues().count() > 1);
                return true;
            }
            if self.is_filled_to(2) {
                cpu_yield.yield_if_due();
            }
            let Some(request) = requests.next() else { return false };
            let Some(queue) = self.senders.get(usize::from(request.tags.target)) else {
                return false;
            };
            let bytes = request.own_bytes();
            queue.bytes.fetch_add(bytes, Relaxed);
            // The error is ignored, because the other targets still need requests after this
            // target's loops have ended.
            let _ = queue.sender.send((request, bytes));
        }
        self.set_memory_full(false);
        self.open_queues().next().is_some()
    }

    /// Keeps the queues filled until `requests` ends or every [`RequestQueue`] is gone.
    pub fn feed(self, mut requests: impl Iterator<Item = Request>) {
        while self.wakes.recv().is_ok() && self.fill(&mut requests) {}
    }

    fn open_queues(&self) -> impl Iterator<Item = &QueueSender> {
        self.senders.iter().filter(|queue| Arc::strong_count(&queue.bytes) > 1)
    }

    /// Whether every queue is at least 1/`nth` full.
    fn is_filled_to(&self, nth: usize) -> bool {
        self.open_queues().all(|QueueSender { sender, bytes }| {
            let len = sender.len();
            len >= self.full_requests / nth
                || (len >= self.burst / nth && bytes.load(Relaxed) >= self.full_bytes / nth)
        })
    }

    fn set_memory_full(&self, is_memory_full: bool) {
        if !self.is_memory_full.swap(is_memory_full, Relaxed) && is_memory_full {
            log::debug!("the waiting requests have reached {} MiB", MAX_BYTES >> 20);
        }
    }
}

/// An event loop's end of one target's queue.
#[derive(Clone)]
pub struct RequestQueue {
    requests: Receiver<SizedRequest>,
    waker: Sender<()>,
    bytes: Arc<AtomicUsize>,
    is_memory_full: Arc<AtomicBool>,
    /// The requests and the bytes taken since the feeder was last woken.
    taken_requests: usize,
    taken_bytes: usize,
}

impl RequestQueue {
    pub fn take(&mut self) -> Result<Request, TryRecvError> {
        let taken = self.requests.try_recv();
        if let Ok((_, bytes)) = taken {
            self.bytes.fetch_sub(bytes, Relaxed);
            self.taken_bytes += bytes;
            self.taken_requests += 1;
        }
        if taken.is_err()
            || self.taken_requests >= WAKE_AFTER_REQUESTS.min(self.requests.len())
            || self.taken_bytes >= WAKE_AFTER_BYTES
        {
            (self.taken_requests, self.taken_bytes) = (0, 0);
            // If the channel is full, a wake-up is already pending.
            let _ = self.waker.try_send(());
        }
        taken.map(|(request, _)| request)
    }

    pub fn queued(&self) -> usize {
        self.requests.len()
    }

    /// Whether the feeder has stopped because other targets' requests fill the memory.
    pub fn is_memory_full(&self) -> bool {
        self.is_memory_full.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::heavy;

    #[test]
    fn a_queue_is_bounded_in_count_and_bytes_but_holds_the_opening_burst_if_that_fits() {
        for (mib, burst, queued) in [(0, 10, 2058), (1, 2, 32), (1, 100, 100), (1, 5000, 192)] {
            let (feeder, queues) = request_queues(burst, 1);
            assert!(feeder.fill(&mut heavy(mib, 1)));
            assert_eq!((queues[0].queued(), queues[0].is_memory_full()), (queued, false));
        }
    }

    #[test]
    fn a_fast_target_is_fed_until_a_slow_ones_backlog_jams_and_again_once_that_has_left() {
        let (feeder, mut queues) = request_queues(2, 2);
        let (mut fast, mut requests) = (queues.remove(0), heavy(1, 2));
        let mut drain = |fast: &mut RequestQueue| {
            (0..1000).take_while(|_| feeder.fill(&mut requests) && fast.take().is_ok()).count()
        };
        assert_eq!((drain(&mut fast), queues[0].queued(), fast.is_memory_full()), (192, 192, true));
        drop(queues);
        assert_eq!((drain(&mut fast), fast.is_memory_full()), (1000, false));
        drop(fast);
        assert!(!feeder.fill(&mut requests));
    }
}
