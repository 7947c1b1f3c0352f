//! One line of a record file, and its conversion from and to a request's record and figures.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::ending::RunEnd;
use super::stored_error::StoredError;
use crate::metrics::facts::Facts;
use crate::metrics::request::{
    AudioFigures, CountSource, RequestFigures, Sound, gaps, longest_gap,
};
use crate::metrics::server::{GpuSample, ServerSample};
use crate::record::{
    Burst, ClipLength, HeldBack, InSession, Instant, Lengths, Nanos, Network, Origin, Outcome,
    PrefixUse, Record, Reply, Sending, ServerTimings, Setup, Skipped, Stamp, Tags, Tokens, Usage,
    WallTime,
};
use crate::render::SCHEMA;

/// A time later than this means that the line is damaged.
const LONGEST_RUN: Nanos = Nanos::from_secs(366 * 24 * 3600);

/// The fields are the line's keys, in order, and `docs/formats.md` explains each. Times are integer
/// nanoseconds.
///
/// A new field must be an `Option` or have `#[serde(default)]`, so that older files still open.
#[derive(Default, Serialize, Deserialize)]
pub struct RecordLine {
    pub(super) schema: u32,
    pub(super) run_unix_ns: WallTime,
    index: u64,
    sample: u64,
    turn: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<String>,
    /// The request's number in its session, from 1. Only a session's requests have `step`, `steps`,
    /// `agent` and `parent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<u32>,
    /// The index of the request that started this request's sub-agent, or null for the main agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Option<u64>>,
    #[serde(default)]
    class: u8,
    target: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    ok: bool,
    error: Option<StoredError>,
    due_ns: Nanos,
    start_ns: Option<Nanos>,
    end_ns: Nanos,
    slot_wait_ns: Nanos,
    socket_wait_ns: Nanos,
    send_lag_ns: Nanos,
    connect_ns: Option<Nanos>,
    tls_ns: Option<Nanos>,
    upload_ns: Option<Nanos>,
    first_byte_ns: Option<Nanos>,
    first_event_ns: Option<Nanos>,
    ttft_ns: Option<Nanos>,
    first_answer_ns: Option<Nanos>,
    e2el_ns: Option<Nanos>,
    tpot_ns: Option<Nanos>,
    itl_ns: Vec<Nanos>,
    /// The runs of token events whose timestamps are uncertain. Each has the position of its first
    /// event, its number of events, and how much earlier they may have arrived.
    uncertain: Vec<(u64, u32, Nanos)>,
    asked_input_tokens: Tokens,
    asked_output_tokens: Tokens,
    input_tokens: Tokens,
    output_tokens: Tokens,
    output_source: CountSource,
    cached_tokens: Option<Tokens>,
    reasoning_tokens: Option<Tokens>,
    prefix_tokens: Option<Tokens>,
    repeated_prefix_tokens: Option<Tokens>,
    decode_speed: Option<f64>,
    server_queue_ns: Option<Nanos>,
    server_ttft_ns: Option<Nanos>,
    server_e2el_ns: Option<Nanos>,
    audio_ttfp_ns: Option<Nanos>,
    audio_end_ns: Option<Nanos>,
    audio_duration_ns: Option<Nanos>,
    audio_underrun_ns: Option<Nanos>,
    token_events: u64,
    finish_reason: Option<String>,
    replays: u32,
    retries: u32,
    throttled: u32,
    input_is_servers: bool,
    sequences: u32,
    /// The running usage after each read, if the server sends one.
    running_tokens: Option<Vec<Tokens>>,
    e2el_uncertainty_ns: Nanos,
    reasoned: bool,
    audio_frames: Option<u64>,
    lingered: bool,
    unsent_turns: u64,
    /// For a reply with several sequences: the position of each sequence's first token event, and
    /// that event's time from the request's start.
    #[serde(skip_serializing_if = "Option::is_none")]
    choices: Option<Vec<(u64, Nanos)>>,
    first_tool_call_ns: Option<Nanos>,
    last_tool_argument_ns: Option<Nanos>,
    unstreamed_reasoning_tokens: Option<Tokens>,
    text_bytes: Option<u64>,
    #[serde(default)]
    opened_by_empty_event: bool,
    #[serde(default)]
    more_tokens_than_text: bool,
    /// How much earlier the first audio packet may have arrived, and the largest such bound of any.
    audio_uncertainty_ns: Option<(Nanos, Nanos)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    held_for: Option<HeldBack>,
    #[serde(default)]
    upload_lag_ns: Nanos,
    #[serde(default)]
    network: Network,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_audio_ns: Option<Nanos>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    may_stop_early: bool,
    /// The description of the run, which only the file's first line has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Box<Facts>>,
    /// The last three fields are only read. [`RecordWriter`](super::RecordWriter) appends their keys
    /// itself, after the line has been serialized.
    #[serde(default, skip_serializing)]
    pub(super) server_samples: Vec<ServerSample>,
    #[serde(default, skip_serializing)]
    pub(super) gpu_samples: Vec<GpuSample>,
    #[serde(skip_serializing)]
    pub(super) run_end: Option<Box<RunEnd>>,
}

impl RecordLine {
    pub fn new(record: &Record, figures: &RequestFigures, origin: Origin) -> Self {
        let (sending, reply, place) = (&record.sending, &record.reply, record.tags.session);
        let sound = figures.audio.and_then(|audio| audio.sound);
        let running = || reply.bursts.iter().map(|burst| burst.tokens_so_far);
        // Each burst, with the position of its first event among all token events of the reply.
        let positioned = || {
            reply.bursts.iter().scan(0, |position, burst| {
                Some((std::mem::replace(position, *position + u64::from(burst.events)), burst))
            })
        };
        let choices =
            positioned().filter(|(position, burst)| *position == 0 || burst.opens_sequence).map(
                |(position, burst)| (position, burst.stamp.at - sending.start.unwrap_or_default()),
            );
        // Events that shared a TCP segment are listed with a bound of zero, so that the reader can
        // put them into one burst again.
        let uncertain = positioned()
            .filter(|(_, burst)| burst.uncertain_events() > 0 || burst.events > 1)
            .map(|(first, burst)| (first, burst.inner_events(), burst.stamp.slack));
        Self {
            schema: SCHEMA,
            run_unix_ns: origin.wall,
            index: record.index,
            sample: record.tags.sample,
            turn: record.tags.turn.saturating_add(1),
            session: record.session_id.as_deref().map(str::to_owned),
            step: place.map(|place| place.step + 1),
            steps: place.map(|place| place.steps),
            agent: place.map(|place| place.agent),
            parent: place.map(|place| Some(record.first_of_sample() + u64::from(place.parent?))),
            class: record.tags.class,
            target: record.tags.target,
            group: record.group.as_deref().map(str::to_owned),
            ok: record.outcome.is_success(),
            error: StoredError::of(&record.outcome),
            due_ns: sending.due - origin.instant,
            start_ns: sending.start.map(|start| start - origin.instant),
            end_ns: record.end - origin.instant,
            slot_wait_ns: sending.slot_wait,
            socket_wait_ns: sending.socket_wait,
            send_lag_ns: sending.send_lag,
            connect_ns: sending.setup.map(|setup| setup.connect),
            tls_ns: sending.setup.and_then(|setup| setup.tls),
            upload_ns: sending.upload,
            first_byte_ns: figures.first_byte,
            first_event_ns: figures.first_event,
            ttft_ns: figures.ttft,
            first_answer_ns: figures.first_answer,
            e2el_ns: figures.e2el,
            tpot_ns: figures.tpot,
            itl_ns: gaps(&reply.bursts).collect(),
            uncertain: uncertain.collect(),
            asked_input_tokens: record.asked.input,
            asked_output_tokens: record.asked.output,
            input_tokens: figures.input,
            output_tokens: figures.output,
            output_source: figures.output_source,
            cached_tokens: reply.usage.cached,
            reasoning_tokens: reply.usage.reasoning,
            prefix_tokens: record.tags.prefix.map(|prefix| prefix.tokens),
            repeated_prefix_tokens: record.tags.prefix.map(|prefix| prefix.repeated),
            decode_speed: figures.decode_speed,
            server_queue_ns: reply.server_timings.queue,
            server_ttft_ns: reply.server_timings.ttft,
            server_e2el_ns: reply.server_timings.e2el,
            audio_ttfp_ns: figures.audio.map(|audio| audio.ttfp),
            audio_end_ns: figures.audio.map(|audio| audio.end),
            audio_duration_ns: sound.map(|sound| sound.duration),
            audio_underrun_ns: sound.map(|sound| sound.underrun),
            token_events: figures.token_events,
            finish_reason: reply.finish_reason.as_deref().map(str::to_owned),
            replays: sending.replays,
            retries: sending.retries,
            throttled: sending.throttled,
            input_is_servers: reply.usage.input.is_some(),
            sequences: record.tags.sequences,
            running_tokens: running()
                .any(|tokens| tokens > Tokens::ZERO)
                .then(|| running().collect()),
            e2el_uncertainty_ns: figures.e2el_slack,
            reasoned: reply.reasoned,
            audio_frames: sound.map(|sound| sound.frames),
            lingered: record.lingered,
            unsent_turns: record.unsent_turns,
            choices: (reply.choices() > 1).then(|| choices.collect()),
            first_tool_call_ns: figures.first_tool_call,
            last_tool_argument_ns: figures.last_tool_argument,
            unstreamed_reasoning_tokens: Some(reply.unstreamed_reasoning),
            text_bytes: figures.text_bytes,
            opened_by_empty_event: figures.opens_blank,
            more_tokens_than_text: reply.has_tokens_beyond_text,
            audio_uncertainty_ns: figures.audio.map(|audio| (audio.ttfp_slack, audio.slack)),
            held_for: Some(sending.held_back).filter(|held_back| *held_back != HeldBack::default()),
            upload_lag_ns: sending.upload_lag,
            network: record.network,
            input_audio_ns: record.tags.clip.map(ClipLength::span),
            may_stop_early: record.tags.may_stop_early,
            ..Self::default()
        }
    }

    /// Rebuilds the request's record, without the reply's text, and its figures. Instants count from
    /// the start of the run. If no run can have written this line, the error says why.
    pub fn restore(self) -> Result<(Record, RequestFigures), &'static str> {
        let (bursts, session) = (self.bursts(), self.place_in_session()?);
        let last_token = bursts.iter().map(|burst| burst.stamp.at.0).max().unwrap_or_default();
        if self.ok == self.error.is_some() {
            return Err("`ok` contradicts `error`");
        }
        if self.index > u32::MAX.into() || last_token.max(self.end_ns) > LONGEST_RUN {
            return Err("its index or its times are beyond those of any run");
        }
        let sound = self.audio_duration_ns.map(|duration| Sound {
            duration,
            frames: self.audio_frames.unwrap_or_default(),
            underrun: self.audio_underrun_ns.unwrap_or_default(),
        });
        // In an older line, reasoning tokens count as unstreamed if the reply showed no reasoning.
        let unstreamed_reasoning = (self.unstreamed_reasoning_tokens)
            .or(self.reasoning_tokens.filter(|_| !self.reasoned))
            .unwrap_or_default();
        let reply = Reply {
            bursts,
            finish_reason: self.finish_reason.map(Cow::Owned),
            usage: Usage {
                input: self.input_is_servers.then_some(self.input_tokens),
                output: None,
                cached: self.cached_tokens,
                reasoning: self.reasoning_tokens,
            },
            reasoned: self.reasoned,
            unstreamed_reasoning,
            has_tokens_beyond_text: self.more_tokens_than_text,
            server_timings: ServerTimings {
                queue: self.server_queue_ns,
                ttft: self.server_ttft_ns,
                e2el: self.server_e2el_ns,
            },
            ..Reply::default()
        };
        let (ttfp_slack, slack) = self.audio_uncertainty_ns.unwrap_or_default();
        let figures = RequestFigures {
            input: self.input_tokens,
            output: self.output_tokens,
            output_source: self.output_source,
            token_events: self.token_events,
            first_byte: self.first_byte_ns,
            first_event: self.first_event_ns,
            ttft: self.ttft_ns,
            text_bytes: self.text_bytes,
            opens_blank: self.opened_by_empty_event,
            first_answer: self.first_answer_ns,
            first_tool_call: self.first_tool_call_ns,
            last_tool_argument: self.last_tool_argument_ns,
            e2el: self.e2el_ns,
            tpot: self.tpot_ns,
            longest_gap: longest_gap(&reply.bursts),
            decode_speed: self.decode_speed,
            audio: self.audio_ttfp_ns.zip(self.audio_end_ns).map(|(ttfp, end)| AudioFigures {
                ttfp,
                end,
                ttfp_slack,
                slack,
                sound,
            }),
            decode_steps: RequestFigures::decode_steps(&reply, self.output_tokens),
            queue_time: self.start_ns.map(|start| start - self.due_ns),
            ttft_slack: reply.first_burst().map_or(Nanos::ZERO, Burst::first_slack),
            e2el_slack: self.e2el_uncertainty_ns,
        };
        let prefix = self
            .prefix_tokens
            .zip(self.repeated_prefix_tokens)
            .map(|(tokens, repeated)| PrefixUse { tokens, repeated });
        let record = Record {
            index: self.index,
            asked: Lengths { input: self.asked_input_tokens, output: self.asked_output_tokens },
            tags: Tags {
                sample: self.sample,
                skipped: Skipped::default(),
                turn: self.turn.saturating_sub(1),
                session,
                target: self.target,
                class: self.class,
                prefix,
                sequences: self.sequences,
                clip: self.input_audio_ns.map(ClipLength::nearest),
                may_stop_early: self.may_stop_early,
            },
            session_id: self.session.map(Into::into),
            group: self.group.map(Into::into),
            unsent_turns: self.unsent_turns,
            sending: Sending {
                due: Instant(self.due_ns),
                slot_wait: self.slot_wait_ns,
                socket_wait: self.socket_wait_ns,
                send_lag: self.send_lag_ns,
                start: self.start_ns.map(Instant),
                upload: self.upload_ns,
                upload_lag: self.upload_lag_ns,
                setup: self.connect_ns.map(|connect| Setup { connect, tls: self.tls_ns }),
                replays: self.replays,
                retries: self.retries,
                throttled: self.throttled,
                held_back: self.held_for.unwrap_or_default(),
            },
            network: self.network,
            reply,
            end: Instant(self.end_ns),
            lingered: self.lingered,
            outcome: self.error.map_or(Outcome::Success, StoredError::into_outcome),
        };
        Ok((record, figures))
    }

    /// `None` for a request outside a session. The line counts steps from 1 and gives the parent as an
    /// index in the run, whereas a record has both as steps from 0.
    fn place_in_session(&self) -> Result<Option<InSession>, &'static str> {
        let Some((step, steps)) = self.step.zip(self.steps) else { return Ok(None) };
        let step = step.checked_sub(1).filter(|step| *step < steps && self.index >= (*step).into());
        let step = step.ok_or("`step` contradicts `steps` or `index`")?;
        let parent = self.parent.flatten().and_then(|parent| {
            u32::try_from(parent.checked_sub(self.index - u64::from(step))?).ok()
        });
        Ok(Some(InSession { step, steps, agent: self.agent.unwrap_or(0), parent }))
    }

    /// Groups the token events into bursts again, each with the events that one read delivered.
    ///
    /// A burst is a run of events from `uncertain`, perhaps followed by one exact event with the same
    /// time, or it is one exact event alone.
    fn bursts(&self) -> Vec<Burst> {
        let Some((start, ttft)) = self.start_ns.map(Instant).zip(self.ttft_ns) else {
            return Vec::new();
        };
        let (mut uncertain, mut running) =
            (self.uncertain.iter().peekable(), self.running_tokens.iter().flatten());
        let only_sequence = [(0, ttft)];
        let mut choices = self.choices.as_deref().unwrap_or(&only_sequence).iter().peekable();
        let mut bursts = Vec::<Burst>::with_capacity(self.itl_ns.len() + 1);
        let (mut gaps, mut at) = (self.itl_ns.iter(), start);
        // How many events of the current run in `uncertain` are still to come.
        let mut remaining = 0;
        for position in 0.. {
            // The first event of a sequence has its own time, and no gap before it.
            let gap = match choices.next_if(|(first, _)| *first == position) {
                Some((_, after)) => {
                    at = start + *after;
                    None
                }
                None => {
                    let Some(&gap) = gaps.next() else { break };
                    at = at + gap;
                    Some(gap)
                }
            };
            let new_run = uncertain.next_if(|(first, ..)| *first == position);
            match bursts
                .last_mut()
                .filter(|last| new_run.is_none() && gap == Some(Nanos::ZERO) && !last.last_is_exact)
            {
                Some(last) => {
                    (last.events, last.last_is_exact) =
                        (last.events.saturating_add(1), remaining == 0);
                    remaining -= remaining.min(1);
                }
                None => {
                    remaining = new_run.map_or(0, |(_, count, _)| count.saturating_sub(1));
                    let stamp =
                        Stamp { at, slack: new_run.map_or(Nanos::ZERO, |(.., slack)| *slack) };
                    let tokens_so_far = running.next().copied().unwrap_or_default();
                    bursts.push(Burst {
                        stamp,
                        events: 1,
                        tokens_so_far,
                        last_is_exact: new_run.is_none(),
                        opens_sequence: gap.is_none() && position > 0,
                    });
                }
            }
        }
        bursts
    }
}
