//! The little of a record that explaining needs.

use std::sync::Arc;

use crate::record::{Nanos, Tokens};

/// Token events that arrived together, in two words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub at: Nanos,
    pub events: u32,
    /// How much earlier some of them may have come.
    slack_micros: u32,
}

impl Delivery {
    pub fn new(at: Nanos, events: u32, slack: Nanos) -> Self {
        Self { at, events, slack_micros: u32::try_from(slack.0.div_ceil(1000)).unwrap_or(u32::MAX) }
    }

    pub fn slack(self) -> Nanos {
        Nanos::from_micros(self.slack_micros.into())
    }
}

/// One sequence of a request's token events.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub index: u64,
    pub sequence: u32,
    /// No two streams of a server have the same one at the same time.
    pub slot: u32,
    pub session: Option<Arc<str>>,
    pub start: Nanos,
    pub first_byte: Nanos,
    /// At least one, in order of time.
    pub deliveries: Vec<Delivery>,
    pub is_success: bool,
    pub input: Tokens,
    /// The server's count, if it gives one.
    pub cached: Option<Tokens>,
    /// The input that an earlier prompt began with.
    pub repeated: Tokens,
    pub send_lag: Nanos,
    pub round_trip: Option<Nanos>,
    /// Present if it was the first on its connection.
    pub connect: Option<Nanos>,
    /// Segments that were sent again, or came out of order.
    pub lost_segments: u32,
}

impl Stream {
    pub fn first(&self) -> Nanos {
        self.deliveries.first().map_or(self.start, |first| first.at)
    }

    pub fn last(&self) -> Nanos {
        self.deliveries.last().map_or(self.start, |last| last.at)
    }

    pub fn ttft(&self) -> Nanos {
        self.first() - self.start
    }

    pub fn events(&self) -> u64 {
        self.deliveries.iter().map(|delivery| u64::from(delivery.events)).sum()
    }

    /// Each delivery, with the time since the one before or since the start.
    pub fn waits(&self) -> impl Iterator<Item = (Nanos, Delivery)> {
        let before = [self.start].into_iter().chain(self.deliveries.iter().map(|it| it.at));
        before.zip(&self.deliveries).map(|(before, delivery)| (delivery.at - before, *delivery))
    }
}
