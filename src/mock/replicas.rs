//! The batching engines behind the mock's one port, and the load balancer in front of them.

use mio::Token;

use super::step_engine::{Engine, Job, Progress, Stepping};
use crate::record::Instant;

/// The settings of one batching engine.
#[derive(Clone, Copy, Debug)]
pub struct Replica {
    pub stepping: Stepping,
    /// Replicas get requests in proportion to their weights.
    pub weight: u64,
}

struct Upstream {
    engine: Engine<Token>,
    weight: u64,
    requests: u64,
}

pub struct Replicas(Vec<Upstream>);

impl Replicas {
    pub fn new(replicas: &[Replica], seed: u64) -> Self {
        let upstream = |(nth, &Replica { stepping, weight }): (usize, &Replica)| Upstream {
            engine: Engine::replica(stepping, nth, seed),
            weight,
            requests: 0,
        };
        Self(replicas.iter().enumerate().map(upstream).collect())
    }

    /// Gives a request to the next replica of a weighted round robin, and returns that replica's number.
    /// Returns `None` if the mock does not batch.
    pub fn submit(&mut self, id: Token, job: Job, now: Instant) -> Option<usize> {
        let turn = |it: &Upstream| (it.requests as f64 + 0.5) / it.weight as f64;
        let upstreams = self.0.iter_mut().enumerate();
        let (nth, upstream) = upstreams.min_by(|a, b| turn(a.1).total_cmp(&turn(b.1)))?;
        upstream.requests += 1;
        upstream.engine.submit(id, job, now);
        Some(nth)
    }

    pub fn abort(&mut self, id: Token) {
        self.0.iter_mut().for_each(|it| it.engine.abort(id));
    }

    /// Returns when any replica next has tokens, or `Instant::NEVER` if all are idle.
    pub fn due(&self) -> Instant {
        self.0.iter().map(|it| it.engine.due()).fold(Instant::NEVER, Instant::min)
    }

    pub fn advance(&mut self, now: Instant) -> Vec<Progress<Token>> {
        self.0.iter_mut().filter_map(|it| it.engine.advance(now)).collect()
    }

    /// Returns the metrics page. Each replica has a label of its own, as under vLLM's data parallelism.
    pub fn metrics(&self) -> String {
        let lines = |(nth, it): (usize, &Upstream)| {
            it.engine.metrics().lines(&format!("{{engine=\"{nth}\"}}"))
        };
        self.0.iter().enumerate().map(lines).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_go_round_in_proportion_to_the_weights() {
        let turns = |weights: &[u64]| {
            let replica = |&weight: &u64| Replica { stepping: Stepping::default(), weight };
            let mut replicas = Replicas::new(&Vec::from_iter(weights.iter().map(replica)), 0);
            let submit = |id| replicas.submit(Token(id), Job::default(), Instant::default());
            Vec::from_iter((0..8).filter_map(submit))
        };
        assert_eq!(turns(&[1, 1, 1]), [0, 1, 2, 0, 1, 2, 0, 1]);
        assert_eq!(turns(&[3, 1]), [0, 0, 1, 0, 0, 0, 1, 0]);
    }
}
