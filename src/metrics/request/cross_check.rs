//! Holds each reply's events against the server's count of its tokens.

use super::figures::Figures;
use super::output_tokens::CALL_FRAME;
use crate::metrics::counts::{CountSource, CrossCheck, Discord};
use crate::record::{Reply, Tokens};

/// A tool call may open with events for its id and its type, which are no tokens.
const CALL_EVENTS: u64 = 2;

impl CrossCheck {
    pub fn add(&mut self, reply: &Reply, figures: &Figures) {
        let (events, hidden) = (figures.token_events, reply.unstreamed_reasoning);
        let streamed = figures.output - hidden;
        let count = |discord: &mut Discord, tokens| {
            discord.requests += 1;
            discord.token_events += events;
            discord.tokens += tokens;
        };
        let is_usage = figures.output_source == CountSource::Usage;
        let spare_events = figures.first_tool_call.map_or(0, |_| CALL_EVENTS + events / 10);
        // The end of a sequence is a token without an event or text, and so are a few others.
        let visible = streamed.0.saturating_sub(reply.choices());
        let is_packed = visible > events + events / 10;
        let frame = figures.first_tool_call.map_or(0, |_| CALL_FRAME.0);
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
