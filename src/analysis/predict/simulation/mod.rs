//! A discrete-event simulation of one run: a `client` sends to a `server`, step by step.

mod client;
mod outcome;
mod server;

use self::client::Client;
pub use self::client::Traffic;
use self::outcome::Gaps;
pub use self::outcome::{Served, figure_of};
use self::server::Server;
use super::model::{Model, from_millis};
use crate::metrics::{Figure, Metric};
use crate::record::Nanos;

/// A simulation is given up after this many requests or token events, which take a few seconds.
pub const MAX_REQUESTS: u64 = 2_000_000;
pub const MAX_EVENTS: u64 = 1_000_000_000;

/// A simulated run.
#[derive(Default)]
pub struct Simulated {
    pub requests: Vec<Served>,
    gaps: Gaps,
    /// The streams of a step on average and at most, and the most tokens that they held.
    pub mean_batch: f64,
    pub largest_batch: f64,
    pub largest_context: f64,
}

impl Simulated {
    pub fn figure(&self, figure: Figure) -> Option<f64> {
        match figure {
            Figure::Of(Metric::Itl, statistic) => self.gaps.statistic(statistic),
            _ => figure_of(&self.requests, figure),
        }
    }
}

/// Returns `None` if the run is too long to simulate.
pub fn simulate(model: &Model, traffic: Traffic<'_>) -> Option<Simulated> {
    if traffic.count.or(traffic.concurrency.map(|slots| slots as u64)) > Some(MAX_REQUESTS) {
        return None;
    }
    let (mut client, mut server) = (Client::new(traffic), Server::new(model));
    let (mut run, mut events, mut now) = (Simulated::default(), Vec::new(), Nanos::ZERO);
    let (delay, mut steps, mut all_events) = (from_millis(model.costs.before_scheduling), 0_u64, 0);
    loop {
        if server.is_idle() {
            let Some(start) = client.next_start() else { break };
            now = now.max(start + delay);
        }
        while client.next_start().is_some_and(|start| start + delay <= now) {
            let (id, turn) = client.send()?;
            server.submit(id, turn);
        }
        let work = server.step(&mut events);
        now += model.step_time(work).max(Nanos(1));
        run.largest_batch = run.largest_batch.max(work.streams);
        run.largest_context = run.largest_context.max(work.context);
        (steps, all_events) = (steps + 1, all_events + events.len() as u64);
        for event in events.drain(..) {
            let request = &mut client.requests[event.id];
            if request.first == Nanos::ZERO {
                request.first = now;
            } else {
                run.gaps.add(now - request.last);
                request.longest_gap = request.longest_gap.max(now - request.last);
            }
            request.last = now;
            if event.is_last {
                client.handle_end(event.id, now);
            }
        }
        // A step costs about as much time and memory as this many events.
        if all_events + 20 * steps > MAX_EVENTS || client.requests.len() as u64 > MAX_REQUESTS {
            return None;
        }
    }
    Some(Simulated {
        requests: client.requests,
        mean_batch: all_events as f64 / steps.max(1) as f64,
        ..run
    })
}
