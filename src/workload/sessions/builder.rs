//! Makes sessions' long requests on a thread of their own, so that no loop has to.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::player::Play;
use crate::record::Instant;
use crate::sys::CpuYield;
use crate::wire::request::Body;
use crate::workload::request::Request;

struct Order {
    due: Instant,
    play: Arc<Play>,
    step: usize,
    customer: Sender<Request>,
}

/// One loop's end.
pub struct Orders {
    orders: Sender<Order>,
    customer: Sender<Request>,
    made: Receiver<Request>,
}

pub struct Builder {
    orders: Receiver<Order>,
    /// By due time and index.
    backlog: BTreeMap<(Instant, u64), Order>,
    body: Body,
}

pub fn builder() -> (Builder, Orders) {
    let (sender, orders) = crossbeam_channel::unbounded();
    (Builder { orders, backlog: BTreeMap::new(), body: Body::default() }, Orders::to(sender))
}

impl Orders {
    fn to(orders: Sender<Order>) -> Self {
        let (customer, made) = crossbeam_channel::unbounded();
        Self { orders, customer, made }
    }

    /// For a further loop.
    pub fn another(&self) -> Self {
        Self::to(self.orders.clone())
    }

    pub fn place(&self, play: &Arc<Play>, step: usize, due: Instant) {
        let (play, customer) = (Arc::clone(play), self.customer.clone());
        // The builder outlives every loop.
        let _ = self.orders.send(Order { due, play, step, customer });
    }

    pub fn poll_made(&self) -> Option<Request> {
        self.made.try_recv().ok()
    }
}

impl Builder {
    /// Works until every loop's end is gone.
    pub fn serve(mut self) {
        while let Ok(order) = self.orders.recv() {
            self.take(order);
            let mut cpu_yield = CpuYield::begin();
            while self.make_one() {
                cpu_yield.give_way();
            }
        }
    }

    /// Makes the request that is due first, and says whether there was any.
    pub fn make_one(&mut self) -> bool {
        while let Ok(order) = self.orders.try_recv() {
            self.take(order);
        }
        let Some((_, order)) = self.backlog.pop_first() else { return false };
        // A loop that has ended wants nothing more.
        if order.customer.send(order.play.request(order.step, &mut self.body)).is_err() {
            self.backlog.retain(|_, other| !other.customer.same_channel(&order.customer));
        }
        true
    }

    fn take(&mut self, order: Order) {
        self.backlog.insert((order.due, order.play.label.index + order.step as u64), order);
    }
}
