//! The figures of one request.

use super::audio::AudioFigures;
use super::output_tokens::CountSource;
use crate::metrics::limits::GoodputLimits;
use crate::record::{
    Burst, ChoiceTimes, Instant, Nanos, Record, Reply, Stamp, Tokens, event_count, sequences,
};

/// Events that follow each other faster than this were flushed from a buffer, since no model
/// generates so fast.
pub const FASTEST_TOKEN: Nanos = Nanos::from_micros(200);
/// This takes the place of [`FASTEST_TOKEN`] if events were waiting in the socket, since the
/// client's reads then set their pace.
const FASTEST_WAITING_TOKEN: Nanos = Nanos::from_millis(1);
/// If another sequence had more reads than this between a sequence's last token and its finish
/// reason, the server held that finish reason back.
const READS_BEFORE_A_FINISH: usize = 2;
/// If over this share of a reply's tokens may have been generated before its first event, its TPOT
/// is unknown.
const HIDDEN_SHARE: f64 = 0.2;

/// The figures of one request. Times count from its start, and `docs/figures.md` defines them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestFigures {
    pub input: Tokens,
    pub output: Tokens,
    pub output_source: CountSource,
    pub token_events: u64,
    /// The size of all the reply's text, in its escaped form. Older record files lack it.
    pub text_bytes: Option<u64>,
    pub first_byte: Option<Nanos>,
    pub first_event: Option<Nanos>,
    pub ttft: Option<Nanos>,
    /// Whether the first token event had no text, and came over a quarter sooner than the first
    /// event with text.
    pub opens_blank: bool,
    pub first_answer: Option<Nanos>,
    pub first_tool_call: Option<Nanos>,
    pub last_tool_argument: Option<Nanos>,
    pub e2el: Option<Nanos>,
    pub tpot: Option<Nanos>,
    pub longest_gap: Option<Nanos>,
    /// The tokens per second after the first read that held any.
    pub decode_speed: Option<f64>,
    pub audio: Option<AudioFigures>,
    /// The number of tokens that TPOT is the mean over, or would be if it were defined.
    pub decode_steps: Tokens,
    /// The time from when the request was due until its start.
    pub queue_time: Option<Nanos>,
    /// How much shorter the true TTFT may be.
    pub ttft_slack: Nanos,
    /// How much shorter the true E2EL may be.
    pub e2el_slack: Nanos,
}

impl RequestFigures {
    /// Computes the figures of `record`, whose output `count_output` has counted.
    pub fn of(
        record: &Record,
        (output, output_source): (Tokens, CountSource),
        audio: Option<AudioFigures>,
    ) -> Self {
        let (reply, start) = (&record.reply, record.sending.start);
        let since_start = |at: Option<Instant>| Some(at? - start?);
        let last_tokens =
            reply.last_bursts().map(|last| Stamp { slack: last.last_slack(), ..last.stamp });
        let text_end = last_tokens.chain(reply.finish).max_by_key(|end| (end.at, end.slack));
        let end = text_end.into_iter().chain(reply.audio.last().map(|packet| packet.stamp));
        let end = end.max_by_key(|end| (end.at, end.slack));
        let first = reply.first_burst();
        let ttft = since_start(first.map(|first| first.stamp.at));
        let first_sure = since_start(reply.first_sure_event);
        let decode_steps = Self::decode_steps(reply, output);
        let decoding = text_end
            .and_then(|end| decoding(reply, start.unwrap_or_default(), end.at))
            .filter(|_| decode_steps > Tokens::ZERO);
        let speed = decoding.map(|(span, before)| (output - before).as_f64() / span.as_secs_f64());
        let text_bytes = reply.answer.as_bytes().len() + reply.other_text.as_bytes().len();
        Self {
            tpot: decoding.map(|(span, _)| span / decode_steps.0),
            longest_gap: super::gaps::longest_gap(&reply.bursts),
            decode_speed: speed.filter(|speed| speed.is_finite() && *speed > 0.0),
            audio,
            input: reply.usage.input.unwrap_or(record.asked.input),
            output,
            output_source,
            token_events: reply.token_events(),
            text_bytes: Some(text_bytes as u64),
            first_byte: since_start(reply.first_byte),
            first_event: since_start(reply.first_event),
            ttft,
            opens_blank: ttft.zip(first_sure).is_some_and(|(ttft, sure)| sure - ttft > sure / 4),
            first_answer: if reply.reasoned { since_start(reply.first_answer) } else { ttft },
            first_tool_call: since_start(reply.first_call.map(|call| call.begun)),
            last_tool_argument: since_start(reply.first_call.map(|call| call.last_argument)),
            e2el: since_start(end.map(|end| end.at)),
            decode_steps,
            queue_time: start.map(|start| start - record.sending.due),
            ttft_slack: first.map_or(Nanos::ZERO, Burst::first_slack),
            e2el_slack: end.map_or(Nanos::ZERO, |end| end.slack),
        }
    }

    /// The number of streamed tokens, less the first of each sequence.
    pub fn decode_steps(reply: &Reply, output: Tokens) -> Tokens {
        output - reply.unstreamed_reasoning - Tokens(reply.choices())
    }

    /// Whether much of the output was withheld and may have been generated before the first token
    /// event, as hidden reasoning is. Tokens that are withheld between events do not distort TPOT.
    pub fn follows_withheld_tokens(&self, reply: &Reply) -> bool {
        let Some(first) = reply.first_burst().filter(|_| reply.has_tokens_beyond_text) else {
            return false;
        };
        let share_before = match first.tokens_so_far {
            Tokens::ZERO => self.ttft.unwrap_or_default().share_of(self.e2el.unwrap_or_default()),
            so_far => (so_far - Tokens(first.events.into())).as_f64() / self.output.as_f64(),
        };
        reply.bursts.len() > 1 && share_before > HIDDEN_SHARE
    }

    /// Drops TPOT and the decode speed if withheld tokens from before the first event would make
    /// the later ones look fast. Running usage says how many those were, so with it the decode
    /// speed is right and stays.
    pub fn drop_inflated_speed(&mut self, reply: &Reply) {
        if self.follows_withheld_tokens(reply) {
            let has_running_usage = reply.bursts.iter().any(|it| it.tokens_so_far > Tokens::ZERO);
            (self.tpot, self.decode_speed) =
                (None, self.decode_speed.filter(|_| has_running_usage));
        }
    }

    /// Whether the reply had several tokens but no TPOT, as when they all came at once.
    pub fn lacks_tpot(&self) -> bool {
        self.decode_steps > Tokens::ZERO && self.tpot.is_none()
    }

    /// Whether the request meets the goodput limits. `waited` is added to TTFT and E2EL, to count
    /// them from an earlier instant than the start.
    pub fn meets(&self, limits: &GoodputLimits, waited: Nanos) -> bool {
        let within = |figure: Option<Nanos>, limit: Option<Nanos>| {
            limit.is_none_or(|limit| figure.is_some_and(|figure| figure <= limit))
        };
        let has_no_pace = self.decode_steps == Tokens::ZERO && self.token_events > 0;
        let keeps_pace = within(self.tpot, limits.tpot) && within(self.longest_gap, limits.itl);
        within(self.ttft.map(|ttft| ttft + waited), limits.ttft)
            && within(self.e2el.map(|e2el| e2el + waited), limits.e2el)
            && (self.output <= Tokens(1) || has_no_pace || keeps_pace)
    }
}

/// The time that the sequences spent decoding, added up, and the number of tokens that came before
/// that time began. Reasoning that was not streamed has no times, so decoding then begins with the
/// answer.
fn decoding(reply: &Reply, start: Instant, end: Instant) -> Option<(Nanos, Tokens)> {
    let hidden = reply.unstreamed_reasoning;
    let whole = ChoiceTimes { first_answer: reply.first_answer, finish: Some(end) };
    let longest = sequences(&reply.bursts).max_by_key(|it| it.last().map(|last| last.stamp.at))?;
    let reads_before = |at: Instant| longest.partition_point(|burst| burst.stamp.at <= at);
    let is_alone = reply.choices() == 1;
    let (mut span, mut before, mut counted) = (Nanos::ZERO, hidden, Tokens::ZERO);
    for (nth, sequence) in sequences(&reply.bursts).enumerate() {
        let own = if is_alone { Some(&whole) } else { reply.choice_times.get(nth) };
        let own = own.copied().unwrap_or_default();
        let from =
            if hidden > Tokens::ZERO && reply.reasoned { own.first_answer } else { Some(start) };
        let Some(from) = from else { continue };
        let timed = &sequence[sequence.partition_point(|burst| burst.stamp.at < from)..];
        let (Some(first), Some(last)) = (timed.first(), timed.last()) else { continue };
        let opening = first_bunch(timed);
        before += Tokens(event_count(opening));
        counted += opening.last().unwrap_or(first).tokens_so_far;
        if !came_at_once(timed, start) {
            let last = last.stamp.at;
            let is_prompt =
                |at: &Instant| reads_before(*at) <= reads_before(last) + READS_BEFORE_A_FINISH;
            span += own.finish.filter(is_prompt).map_or(last, |at| at.max(last)) - first.stamp.at;
        }
    }
    (span > Nanos::ZERO).then_some((span, before.max(counted)))
}

/// The first burst, with any that were flushed along with it. Those follow it at once, and a
/// silence over ten times as long follows them.
fn first_bunch(bursts: &[Burst]) -> &[Burst] {
    let gap = |[before, after]: &[Burst; 2]| after.stamp.at - before.stamp.at;
    let gaps = || bursts.array_windows().map(gap);
    let followers = gaps().take_while(|gap| *gap < FASTEST_TOKEN).count();
    let span = gaps().take(followers).sum::<Nanos>();
    let is_bunch = gaps().nth(followers).is_some_and(|silence| span < silence / 10);
    bursts.get(..=if is_bunch { followers } else { 0 }).unwrap_or_default()
}

/// Whether the events came in one read or were flushed from a buffer: faster than any model
/// generates, and after a far longer wait. A flush can be many bursts, since a proxy may write each
/// event by itself and the packet clock then times each.
fn came_at_once(bursts: &[Burst], start: Instant) -> bool {
    let [first, second, ..] = bursts else { return true };
    let span = bursts.last().unwrap_or(second).stamp.at - first.stamp.at;
    if span >= (first.stamp.at - start) / 10 {
        return false;
    }
    let events = event_count(bursts);
    let had_backlog = bursts.array_windows().any(|[before, burst]| burst.waited_with(before));
    let is_piled_up = had_backlog && events >= 2 * bursts.len() as u64;
    span / events < if is_piled_up { FASTEST_WAITING_TOKEN } else { FASTEST_TOKEN }
}
