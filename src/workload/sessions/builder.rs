//! Builds sessions' long requests on a thread of their own, so that no event loop is held up by
//! them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::player::Play;
use crate::record::Instant;
use crate::sys::CpuYield;
use crate::wire::request::Body;
use crate::workload::request::Request;

/// One step of a session whose request is to be built.
struct Job {
    due: Instant,
    play: Arc<Play>,
    step: usize,
    reply_to: Sender<Request>,
}

/// One event loop's handle to the [`Builder`], through which it submits steps and receives their
/// requests.
pub struct BuildQueue {
    orders: Sender<Job>,
    reply_to: Sender<Request>,
    made: Receiver<Request>,
}

/// Builds the requests that the event loops submit, the earliest due first.
pub struct Builder {
    orders: Receiver<Job>,
    /// The waiting jobs, by due time and then by request index.
    backlog: BTreeMap<(Instant, u64), Job>,
    body: Body,
}

/// Creates a builder, and the first event loop's handle to it.
pub fn builder() -> (Builder, BuildQueue) {
    let (sender, orders) = crossbeam_channel::unbounded();
    (Builder { orders, backlog: BTreeMap::new(), body: Body::default() }, BuildQueue::to(sender))
}

impl BuildQueue {
    fn to(orders: Sender<Job>) -> Self {
        let (reply_to, made) = crossbeam_channel::unbounded();
        Self { orders, reply_to, made }
    }

    /// A handle to the same builder for another event loop.
    pub fn another(&self) -> Self {
        Self::to(self.orders.clone())
    }

    /// Asks for the request of `step` to be built. It arrives through [`Self::poll_made`].
    pub fn place(&self, play: &Arc<Play>, step: usize, due: Instant) {
        let (play, reply_to) = (Arc::clone(play), self.reply_to.clone());
        // Sending cannot fail, since the builder outlives every event loop.
        let _ = self.orders.send(Job { due, play, step, reply_to });
    }

    pub fn poll_made(&self) -> Option<Request> {
        self.made.try_recv().ok()
    }
}

impl Builder {
    /// Builds requests until every handle has been dropped.
    pub fn serve(mut self) {
        while let Ok(job) = self.orders.recv() {
            self.enqueue(job);
            let mut cpu_yield = CpuYield::begin();
            while self.make_one() {
                cpu_yield.yield_if_due();
            }
        }
    }

    /// Builds the request that is due first. Returns false if no job was waiting.
    pub fn make_one(&mut self) -> bool {
        while let Ok(job) = self.orders.try_recv() {
            self.enqueue(job);
        }
        let Some((_, job)) = self.backlog.pop_first() else { return false };
        // If an event loop has ended, its other jobs are dropped too.
        if job.reply_to.send(job.play.request(job.step, &mut self.body)).is_err() {
            self.backlog.retain(|_, other| !other.reply_to.same_channel(&job.reply_to));
        }
        true
    }

    fn enqueue(&mut self, job: Job) {
        self.backlog.insert((job.due, job.play.label.index + job.step as u64), job);
    }
}
