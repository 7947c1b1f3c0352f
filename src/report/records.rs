//! One line of a record file. Times are integer nanoseconds; `docs/formats.md` has each field.

use serde::Serialize;

use super::SCHEMA;
use crate::failure::Failure;
use crate::metrics::{CountSource, Figures, gaps};
use crate::record::Record;
use crate::units::{Instant, Nanos, Tokens, WallTime};

/// The start of a run, on both clocks.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub instant: Instant,
    pub wall: WallTime,
}

#[derive(Serialize)]
pub struct Line<'a> {
    schema: u32,
    run_unix_ns: WallTime,
    index: u64,
    sample: u64,
    turn: u32,
    target: u8,
    ok: bool,
    error: Option<&'a Failure>,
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
    /// The position of a first token event, how many in a row, and their bound.
    uncertain: Vec<(u64, u32, Nanos)>,
    asked_input_tokens: Tokens,
    asked_output_tokens: Tokens,
    input_tokens: Tokens,
    output_tokens: Tokens,
    output_source: CountSource,
    cached_tokens: Option<Tokens>,
    prefix_tokens: Option<Tokens>,
    prefix_is_repeat: Option<bool>,
    decode_speed: Option<f64>,
    server_queue_ns: Option<Nanos>,
    server_ttft_ns: Option<Nanos>,
    server_e2el_ns: Option<Nanos>,
    audio_ttfp_ns: Option<Nanos>,
    audio_end_ns: Option<Nanos>,
    audio_duration_ns: Option<Nanos>,
    audio_underrun_ns: Option<Nanos>,
    token_events: u64,
    finish_reason: Option<&'a str>,
    replays: u32,
    retries: u32,
}

impl<'a> Line<'a> {
    pub fn new(record: &'a Record, figures: &Figures, origin: Origin) -> Self {
        let (sending, reply) = (&record.sending, &record.reply);
        let sound = figures.audio.and_then(|audio| audio.sound);
        let mut position = 0;
        let uncertain = reply.bursts.iter().filter_map(|burst| {
            let first = position;
            position += u64::from(burst.events);
            Some((first, burst.uncertain_events(), burst.stamp.slack))
                .filter(|(_, count, _)| *count > 0)
        });
        Self {
            schema: SCHEMA,
            run_unix_ns: origin.wall,
            index: record.index,
            sample: record.tags.sample,
            turn: record.tags.turn.saturating_add(1),
            target: record.tags.target,
            ok: record.failure.is_none(),
            error: record.failure.as_ref(),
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
            prefix_tokens: record.tags.prefix.map(|prefix| prefix.tokens),
            prefix_is_repeat: record.tags.prefix.map(|prefix| prefix.is_repeat),
            decode_speed: figures.decode_speed,
            server_queue_ns: reply.server_timings.queue,
            server_ttft_ns: reply.server_timings.ttft,
            server_e2el_ns: reply.server_timings.e2el,
            audio_ttfp_ns: figures.audio.map(|audio| audio.ttfp),
            audio_end_ns: figures.audio.map(|audio| audio.end),
            audio_duration_ns: sound.map(|sound| sound.duration),
            audio_underrun_ns: sound.map(|sound| sound.underrun),
            token_events: figures.token_events,
            finish_reason: reply.finish_reason.as_deref(),
            replays: sending.replays,
            retries: sending.retries,
        }
    }
}
