//! The figures of one request.

use serde::{Deserialize, Serialize};

use super::GoodputLimits;
use super::audio::AudioFigures;
use crate::record::{Burst, Record, Reply, Stamp};
use crate::units::{Instant, Nanos, Tokens};

const FASTEST_TOKEN: Nanos = Nanos::from_micros(20);

/// Where a count of tokens came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CountSource {
    #[default]
    Usage,
    Tokenizer,
    Events,
}

/// Counts the tokens of a text, if there is a tokenizer.
pub type CountTokens<'a> = &'a (dyn Fn(&str) -> Option<Tokens> + Sync);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figures {
    pub input: Tokens,
    pub output: Tokens,
    pub output_source: CountSource,
    pub token_events: u64,
    pub first_byte: Option<Nanos>,
    pub first_event: Option<Nanos>,
    pub ttft: Option<Nanos>,
    pub first_answer: Option<Nanos>,
    pub e2el: Option<Nanos>,
    pub tpot: Option<Nanos>,
    /// Tokens per second after the first read of any.
    pub decode_speed: Option<f64>,
    pub audio: Option<AudioFigures>,
    /// The token steps that TPOT is the mean of; zero when it is undefined.
    pub decode_steps: u32,
    /// From being due until the start.
    pub queue_time: Option<Nanos>,
    /// By how much the true TTFT and E2EL may be shorter.
    pub ttft_slack: Nanos,
    pub e2el_slack: Nanos,
}

impl Figures {
    pub fn of(record: &Record, audio: Option<AudioFigures>, count_tokens: CountTokens<'_>) -> Self {
        let (reply, start) = (&record.reply, record.sending.start);
        let since_start = |at: Option<Instant>| Some(at? - start?);
        let (output, output_source) = output_tokens(record, count_tokens);
        let last_token = reply.bursts.last().map(|b| Stamp { slack: b.last_slack(), ..b.stamp });
        let end = last_token.into_iter().chain(reply.finish).max_by_key(|end| (end.at, end.slack));
        let came_at_once = came_at_once(reply, start.unwrap_or_default());
        let steps = if came_at_once { Tokens::ZERO } else { output - Tokens(1) };
        let first = reply.bursts.first();
        let decoding = first
            .zip(end)
            .map(|(first, end)| end.at - first.stamp.at)
            .filter(|_| steps > Tokens::ZERO);
        let before_first =
            |first: &Burst| Tokens(first.events.into()) + reply.unstreamed_reasoning();
        let decoded = first.map(|first| output - first.tokens_so_far.max(before_first(first)));
        let speed =
            decoded.zip(decoding).map(|(tokens, span)| tokens.as_f64() / span.as_secs_f64());
        Self {
            tpot: decoding.map(|span| span / steps.0),
            decode_speed: speed.filter(|speed| speed.is_finite() && *speed > 0.0),
            audio,
            input: reply.usage.input.unwrap_or(record.asked.input),
            output,
            output_source,
            token_events: reply.token_events(),
            first_byte: since_start(reply.first_byte),
            first_event: since_start(reply.first_event),
            ttft: since_start(reply.bursts.first().map(|burst| burst.stamp.at)),
            first_answer: since_start(reply.first_answer),
            e2el: since_start(end.map(|end| end.at)).max(audio.map(|audio| audio.end)),
            decode_steps: u32::try_from(steps.0).unwrap_or(u32::MAX),
            queue_time: start.map(|start| start - record.sending.due),
            ttft_slack: reply.bursts.first().map_or(Nanos::ZERO, |burst| burst.first_slack()),
            e2el_slack: end.map_or(Nanos::ZERO, |end| end.slack),
        }
    }

    /// Several tokens came, but all at once, so nothing is known of their pace.
    pub fn hides_its_pace(&self) -> bool {
        self.output > Tokens(1) && self.tpot.is_none()
    }

    /// `waited` is added to TTFT and E2EL, to count them from an earlier instant than the start.
    pub fn meets(&self, limits: &GoodputLimits, waited: Nanos) -> bool {
        let within = |figure: Option<Nanos>, limit: Option<Nanos>| {
            limit.is_none_or(|limit| figure.is_some_and(|figure| figure <= limit))
        };
        within(self.ttft.map(|ttft| ttft + waited), limits.ttft)
            && within(self.e2el.map(|e2el| e2el + waited), limits.e2el)
            && (self.output <= Tokens(1) || within(self.tpot, limits.tpot))
    }
}

/// One read, or a buffer flushed in several: many events to a read, faster than any model, after a
/// far longer wait.
fn came_at_once(reply: &Reply, start: Instant) -> bool {
    let [first, .., last] = reply.bursts[..] else { return true };
    let (events, span) = (reply.token_events(), last.stamp.at - first.stamp.at);
    events >= 2 * reply.bursts.len() as u64
        && span / events < FASTEST_TOKEN
        && span < (first.stamp.at - start) / 10
}

fn output_tokens(record: &Record, count_tokens: CountTokens<'_>) -> (Tokens, CountSource) {
    let reply = &record.reply;
    if let Some(count) = reply.usage.output {
        return (count, CountSource::Usage);
    }
    // A failed reply's count enters no figure, and its text may be huge.
    let text =
        record.failure.is_none().then(|| reply.other_text.unescape() + &reply.answer.unescape());
    match text.and_then(|text| count_tokens(&text)) {
        Some(count) if count > Tokens::ZERO => (count, CountSource::Tokenizer),
        _ => (Tokens(reply.token_events()), CountSource::Events),
    }
}
