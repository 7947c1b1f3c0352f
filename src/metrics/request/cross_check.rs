//! Compares each reply's token events with the server's count of its tokens.

use serde::Serialize;

use super::figures::RequestFigures;
use super::output_tokens::{CALL_FRAME_TOKENS, CountSource};
use crate::record::{Reply, Tokens};

/// A tool call may open with events for its ID and its type, which are not tokens.
const CALL_EVENTS: u64 = 2;

/// The sums over the replies whose events and tokens differ in one particular way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Discrepancy {
    pub requests: u64,
    pub token_events: u64,
    pub tokens: Tokens,
}

impl Discrepancy {
    pub fn tokens_per_event(self) -> f64 {
        self.tokens.as_f64() / self.token_events as f64
    }
}

/// The replies whose events and tokens differ, by kind. A result file holds this, so its fields are
/// part of that format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CrossCheck {
    /// Replies with more events than tokens. Each event holds at least one token, so one of the
    /// counts is wrong.
    pub more_events_than_tokens: Discrepancy,
    /// Replies whose text has far fewer tokens than their usage. Some were withheld or never
    /// generated.
    pub more_tokens_than_text: Discrepancy,
    /// Replies whose events hold several tokens each.
    pub packed: Discrepancy,
    /// Packed replies without a running usage to say which tokens came when.
    pub packed_without_running_usage: Discrepancy,
    /// Replies with reasoning that the usage counts, but that was not streamed.
    pub unstreamed_reasoning: Discrepancy,
    /// Replies with unstreamed reasoning whose amount had to be estimated from their text.
    pub estimated_reasoning: Discrepancy,
    /// Replies whose TTFT is that of an empty event, which was needed to reach the output count.
    pub opened_by_empty_event: Discrepancy,
}

impl CrossCheck {
    pub fn add(&mut self, reply: &Reply, figures: &RequestFigures) {
        let (events, hidden) = (figures.token_events, reply.unstreamed_reasoning);
        let streamed = figures.output - hidden;
        let count = |discrepancy: &mut Discrepancy, tokens| {
            discrepancy.requests += 1;
            discrepancy.token_events += events;
            discrepancy.tokens += tokens;
        };
        let is_usage = figures.output_source == CountSource::Usage;
        let spare_events = figures.first_tool_call.map_or(0, |_| CALL_EVENTS + events / 10);
        // The end-of-sequence token has neither an event nor text, so one token of each sequence is
        // left out. A tenth more is allowed for other such tokens.
        let visible = streamed.0.saturating_sub(reply.choices());
        let is_packed = visible > events + events / 10;
        let frame = figures.first_tool_call.map_or(0, |_| CALL_FRAME_TOKENS.0);
        // Each token holds at least one byte, so the text cannot have more tokens than bytes.
        let outgrows_bytes = is_packed
            && figures.audio.is_none()
            && figures.text_bytes.is_some_and(|bytes| visible > bytes + events + frame);
        if is_usage && events > figures.output.0 + spare_events {
            count(&mut self.more_events_than_tokens, figures.output);
        } else if is_usage && (outgrows_bytes || reply.has_tokens_beyond_text) {
            count(&mut self.more_tokens_than_text, streamed);
        } else if is_packed && figures.tpot.is_some() {
            count(&mut self.packed, streamed);
            if reply.bursts.first().is_some_and(|first| first.tokens_so_far == Tokens::ZERO) {
                count(&mut self.packed_without_running_usage, streamed);
            }
        }
        if hidden > Tokens::ZERO {
            count(&mut self.unstreamed_reasoning, hidden);
            if reply.usage.reasoning.is_none() {
                count(&mut self.estimated_reasoning, hidden);
            }
        }
        if figures.opens_blank {
            count(&mut self.opened_by_empty_event, figures.output);
        }
    }
}
