//! Output tokens by the second in which they arrived.

use crate::record::Burst;
use crate::units::{Instant, Tokens};

pub struct Timeline {
    origin: Instant,
    seconds: Vec<Tokens>,
}

impl Timeline {
    pub fn new(origin: Instant) -> Self {
        Self { origin, seconds: Vec::new() }
    }

    /// Spreads a reply's tokens over its events: by its running usage if it has one, else evenly.
    pub fn add(&mut self, bursts: &[Burst], events: u64, output: Tokens) {
        let is_running = bursts.iter().all(|burst| burst.tokens_so_far > Tokens::ZERO);
        let (mut events_so_far, mut placed) = (0, Tokens::ZERO);
        let second_of = |burst: &Burst| ((burst.stamp.at - self.origin).0 / 1_000_000_000) as usize;
        for group in bursts.chunk_by(|a, b| second_of(a) == second_of(b)) {
            let Some(last) = group.last() else { continue };
            events_so_far += group.iter().map(|burst| u64::from(burst.events)).sum::<u64>();
            let so_far = if is_running && events_so_far < events {
                last.tokens_so_far.min(output)
            } else {
                Tokens(output.0.saturating_mul(events_so_far) / events.max(1))
            };
            let second = second_of(last);
            if self.seconds.len() <= second {
                self.seconds.resize(second + 1, Tokens::ZERO);
            }
            self.seconds[second] += so_far - placed;
            placed = placed.max(so_far);
        }
    }

    pub fn peak(&self) -> Option<Tokens> {
        self.seconds.iter().copied().max()
    }
}
