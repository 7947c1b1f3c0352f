//! The queue of rendered requests between the workload's thread and the loops.
//!
//! It is bounded in count and bytes. The feeder is woken once for many requests, because waking a
//! thread costs a loop more than sending a request does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use crate::sys::Courtesy;
use crate::workload::Request;

const SPARE_REQUESTS: usize = 2048;
const MAX_BYTES: usize = 32 << 20;
const WAKE_AFTER_REQUESTS: usize = 64;
const WAKE_AFTER_BYTES: usize = 256 << 10;

/// A queue for each of `targets`, which holds `burst` requests for the run's first instant and
/// some more.
pub fn intake(burst: usize, targets: usize) -> (Feeder, Vec<Intake>) {
    let (bell, wakes) = crossbeam_channel::bounded(1);
    let bytes = Arc::new(AtomicUsize::new(0));
    let queue = |_| {
        let (sender, requests) = crossbeam_channel::unbounded();
        let (bell, bytes) = (bell.clone(), Arc::clone(&bytes));
        (sender, Intake { requests, bell, bytes, taken_requests: 0, taken_bytes: 0 })
    };
    let (senders, intakes) = (0..targets).map(queue).unzip();
    let max_requests = burst.saturating_add(SPARE_REQUESTS).div_ceil(targets.max(1));
    (Feeder { senders, wakes, bytes, max_requests }, intakes)
}

pub struct Feeder {
    senders: Vec<Sender<Request>>,
    wakes: Receiver<()>,
    bytes: Arc<AtomicUsize>,
    max_requests: usize,
}

impl Feeder {
    /// Fills the queue, and says whether `requests` may have more.
    pub fn fill(&self, requests: &mut impl Iterator<Item = Request>) -> bool {
        let mut courtesy = Courtesy::begin();
        while !self.is_filled_to(1) {
            if self.is_filled_to(2) {
                courtesy.give_way();
            }
            let Some(request) = requests.next() else { return false };
            self.bytes.fetch_add(request.payload.own_bytes(), Relaxed);
            let sender = self.senders.get(usize::from(request.tags.target));
            if sender.is_none_or(|sender| sender.send(request).is_err()) {
                return false;
            }
        }
        true
    }

    /// Whether every queue is at least one `nth` full.
    fn is_filled_to(&self, nth: usize) -> bool {
        self.senders.iter().all(|sender| sender.len() >= self.max_requests / nth)
            || self.bytes.load(Relaxed) >= MAX_BYTES / nth
    }

    /// Keeps the queue filled until `requests` ends or every [`Intake`] is gone.
    pub fn feed(self, mut requests: impl Iterator<Item = Request>) {
        while self.wakes.recv().is_ok() && self.fill(&mut requests) {}
    }
}

#[derive(Clone)]
pub struct Intake {
    requests: Receiver<Request>,
    bell: Sender<()>,
    bytes: Arc<AtomicUsize>,
    taken_requests: usize,
    taken_bytes: usize,
}

impl Intake {
    pub fn take(&mut self) -> Result<Request, TryRecvError> {
        let request = self.requests.try_recv();
        if let Ok(request) = &request {
            self.bytes.fetch_sub(request.payload.own_bytes(), Relaxed);
            self.taken_bytes += request.payload.own_bytes();
            self.taken_requests += 1;
        }
        if request.is_err()
            || self.taken_requests >= WAKE_AFTER_REQUESTS.min(self.requests.len())
            || self.taken_bytes >= WAKE_AFTER_BYTES
        {
            (self.taken_requests, self.taken_bytes) = (0, 0);
            // A full bell has already been rung.
            let _ = self.bell.try_send(());
        }
        request
    }

    pub fn queued(&self) -> usize {
        self.requests.len()
    }
}
