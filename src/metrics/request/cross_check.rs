//! Holds each reply's events against the server's count of its tokens.

use serde::Serialize;

use super::figures::Figures;
use super::output_tokens::{CALL_FRAME_TOKENS, CountSource};
use crate::record::{Reply, Tokens};

/// A tool call may open with events for its id and its type, which are no tokens.
const CALL_EVENTS: u64 = 2;

/// The replies in which events and tokens differ in one way.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CrossCheck {
    /// Each event holds a token at least, so one of the two is wrong.
    pub more_events_than_tokens: Discrepancy,
    /// The text has far fewer tokens, so some were withheld or never made.
    pub more_tokens_than_text: Discrepancy,
    /// Events hold several tokens each.
    pub packed: Discrepancy,
    /// Those of them without a running usage to say which tokens came when.
    pub packed_without_running_usage: Discrepancy,
    pub unstreamed_reasoning: Discrepancy,
    /// Those of them whose usage does not say how much that was, so that their text had to.
    pub estimated_reasoning: Discrepancy,
    /// Their TTFT is that of an empty event, which the output count needed.
    pub opened_by_empty_event: Discrepancy,
}

impl CrossCheck {
    pub fn add(&mut self, reply: &Reply, figures: &Figures) {
        let (events, hidden) = (figures.token_events, reply.unstreamed_reasoning);
        let streamed = figures.output - hidden;
        let count = |discrepancy: &mut Discrepancy, tokens| {
            discrepancy.requests += 1;
            discrepancy.token_events += events;
            discrepancy.tokens += tokens;
        };
        let is_usage = figures.output_source == CountSource::Usage;
        let spare_events = figures.first_tool_call.map_or(0, |_| CALL_EVENTS + events / 10);
        // The end of a sequence is a token without an event or text, and so are a few others.
        let visible = streamed.0.saturating_sub(reply.choices());
        let is_packed = visible > events + events / 10;
        let frame = figures.first_tool_call.map_or(0, |_| CALL_FRAME_TOKENS.0);
        // Each token holds a byte at least.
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
