//! One request's record, as Rust callers see it.

use std::fmt;
use std::time::Duration;

use crate::metrics::{RequestFigures, gaps};
use crate::record::{self, FailureKind};

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome<'a> {
    /// The whole reply arrived.
    Success,
    /// The request failed, and so enters no latency or throughput.
    #[non_exhaustive]
    Failure {
        /// What went wrong.
        kind: FailureKind,
        /// The HTTP status, if that is what went wrong.
        status: Option<u16>,
        /// The cause, in the server's own words where it gave any. Secrets are masked.
        message: &'a str,
    },
    /// The workload closed the request on purpose, as `cancel-share` asks.
    Cancelled,
    /// The run was stopped while the request was in flight.
    Interrupted,
}

/// One measured request that has just ended.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(super) record: &'a record::Record,
    pub(super) figures: &'a RequestFigures,
}

impl<'a> Record<'a> {
    /// The request's place in the schedule, from zero. Requests can end in another order.
    pub fn index(&self) -> u64 {
        self.record.index
    }

    /// How the request ended.
    pub fn outcome(&self) -> Outcome<'a> {
        match &self.record.outcome {
            record::Outcome::Success => Outcome::Success,
            record::Outcome::Failure(record::Failure { class, message }) => {
                Outcome::Failure { kind: class.kind, status: class.status, message }
            }
            record::Outcome::Cancelled => Outcome::Cancelled,
            record::Outcome::Interrupted | record::Outcome::Cut => Outcome::Interrupted,
        }
    }

    /// The number of tokens in the prompt.
    pub fn input_tokens(&self) -> u64 {
        self.figures.input.0
    }

    /// The number of tokens in the reply.
    pub fn output_tokens(&self) -> u64 {
        self.figures.output.0
    }

    /// The time to the first token. `None` if no token came.
    pub fn ttft(&self) -> Option<Duration> {
        self.figures.ttft.map(Into::into)
    }

    /// The time for each output token after the first. `None` if the reply does not show it.
    pub fn tpot(&self) -> Option<Duration> {
        self.figures.tpot.map(Into::into)
    }

    /// The time for the whole request. `None` if the reply does not show it.
    pub fn e2el(&self) -> Option<Duration> {
        self.figures.e2el.map(Into::into)
    }

    /// The gaps between the reply's token events, in order. With several choices (`n` above 1), each
    /// choice's gaps follow those of the one before.
    pub fn token_gaps(&self) -> impl Iterator<Item = Duration> + use<'a> {
        gaps(&self.record.reply.bursts).map(Into::into)
    }
}

/// Leaves out the reply's text, which may repeat a secret.
impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Record");
        fields.field("index", &self.index()).field("outcome", &self.outcome());
        fields.field("ttft", &self.ttft()).field("e2el", &self.e2el()).finish_non_exhaustive()
    }
}
