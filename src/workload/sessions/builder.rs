//! Makes sessions' long requests on a thread of their own, so that no loop has to.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::player::Play;
use crate::record::Instant;
use crate::sys::CpuYield;
use crate::wire::request::Body;
use crate::workload::request::Request;

struct Job {
    due: Instant,
    play: Arc<Play>,
    step: usize,
    reply_to: Sender<Request>,
}

/// One loop's end.
pub struct Orders {
    orders: Sender<Job>,
    reply_to: Sender<Request>,
    made: Receiver<Request>,
}

pub struct Builder {
    orders: Receiver<Job>,
    /// By due time and index.
    backlog: BTreeMap<(Instant, u64), Job>,
    body: Body,
}

pub fn builder() -> (Builder, Orders) {
    let (sender, orders) = crossbeam_channel::unbounded();
    (Builder { orders, backlog: BTreeMap::new(), body: Body::default() }, Orders::to(sender))
}

impl Orders {
    fn to(orders: Sender<Job>) -> Self {
        let (reply_to, made) = crossbeam_channel::unbounded();
        Self { orders, reply_to, made }
    }

    /// For a further loop.
    pub fn another(&self) -> Self {
        Self::to(self.orders.clone())
    }

    pub fn place(&self, play: &Arc<Play>, step: usize, due: Instant) {
        let (play, reply_to) = (Arc::clone(play), self.reply_to.clone());
        // The builder outlives every loop.
        let _ = self.orders.send(Job { due, play, step, reply_to });
    }

    pub fn poll_made(&self) -> Option<Request> {
        self.made.try_recv().ok()
    }
}

impl Builder {
    /// Works until every loop's end is gone.
    pub fn serve(mut self) {
        while let Ok(job) = self.orders.recv() {
            self.enqueue(job);
            let mut cpu_yield = CpuYield::begin();
            while self.make_one() {
                cpu_yield.give_way();
            }
        }
    }

    /// Makes the request that is due first, and says whether there was any.
    pub fn make_one(&mut self) -> bool {
        while let Ok(job) = self.orders.try_recv() {
            self.enqueue(job);
        }
        let Some((_, job)) = self.backlog.pop_first() else { return false };
        // A loop that has ended wants nothing more.
        if job.reply_to.send(job.play.request(job.step, &mut self.body)).is_err() {
            self.backlog.retain(|_, other| !other.reply_to.same_channel(&job.reply_to));
        }
        true
    }

    fn enqueue(&mut self, job: Job) {
        self.backlog.insert((job.due, job.play.label.index + job.step as u64), job);
    }
}
