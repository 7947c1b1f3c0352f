//! Decides which notes a result calls for.

use super::note::FigureNote::{self, *};
use super::note::LengthCause;
use super::{RunResult, Stop};
use crate::metrics::audit::NetworkFigures;
use crate::metrics::counts::Mismatch;
use crate::metrics::figure::Figure;
use crate::metrics::groups::GroupKey;
use crate::metrics::header_values::HeaderGroup;
use crate::metrics::limits::Assertion;
use crate::metrics::metric::Metric;
use crate::metrics::request::{CountSource, CrossCheck, Discrepancy};
use crate::metrics::sessions::SessionFigures;
use crate::record::Nanos;

/// A chat template adds about this many tokens at most, and a server may cache them.
const TEMPLATE_TOKENS: f64 = 128.0;

/// The server may report first uses of prefixes as cached, up to this share of the input, without a
/// note.
const CACHE_TOLERANCE: f64 = 0.05;

/// A round trip gets a note if it is longer than this span and more than this share of the median
/// TTFT.
const LONG_ROUND_TRIP: (Nanos, f64) = (Nanos::from_millis(1), 0.05);
/// The reads that the packet clock missed get a note if they are over one in this many, or if late
/// reads have made a figure uncertain.
const MISSED_ONE_IN: u64 = 100;

/// The notes that the figures of `run` call for, in the order in which they are shown.
pub fn figure_notes(run: &RunResult) -> impl Iterator<Item = FigureNote> {
    (on_requests(run).into_iter())
        .chain(on_stamps(run))
        .chain(on_network(run))
        .chain(on_events(&run.counts().cross_check))
        .chain(on_lengths(run))
        .chain([on_acceptance(run)])
        .chain([on_cache_use(run), on_cut_sessions(run), on_header(run), on_weak_percentiles(run)])
        .chain(run.facts.selection.assertions.iter().map(|limit| on_wait(run, limit)))
        .flatten()
}

fn on_requests(run: &RunResult) -> Vec<Option<FigureNote>> {
    let (facts, counts, audit) = (&run.facts, run.counts(), &run.summary.audit);
    let any = |count: u64| Some(count).filter(|count| *count > 0);
    let repeated = facts.distinct_prompts.filter(|rows| counts.samples > *rows);
    let is_saturated = audit.is_loop_saturated() && !facts.busy_poll;
    vec![
        facts.shard.map(OneRank),
        match run.stop {
            Some(Stop::Interrupted) => Some(Interrupted),
            Some(Stop::Incomplete) => Some(MissingRecords),
            Some(Stop::Decided) => Some(StoppedOnceMissed),
            _ => None,
        },
        any(run.unsent()).map(|requests| UnsentRequests { requests }),
        any(counts.unsent_turns).map(|turns| UnsentTurns { turns }),
        run.summary.cut_tail.map(SlowRequestsCut),
        any(counts.overflows).filter(|_| facts.replays_sessions).map(|requests| {
            let voids_agentx = facts.scenario.is_some() && requests * 100 > counts.requests();
            SessionsOverflow { requests, voids_agentx }
        }),
        any(counts.compressed_audio).map(|replies| CompressedAudio { replies }),
        repeated.map(|rows| RepeatedRows { rows, requests: counts.samples }),
        counts.output_sources.get(&CountSource::Events).map(|&replies| NoUsage { replies }),
        any(counts.without_tpot)
            .filter(|_| !facts.whole_replies)
            .map(|replies| TokensAtOnce { replies }),
        any(counts.lingered).map(|replies| RepliesLeftOpen { replies }),
        (run.summary.is_bunched()).then_some(BunchedEvents {
            bunched: audit.bunched_events,
            events: counts.token_events,
        }),
        audit.loop_load.filter(|_| is_saturated).map(|load| BusyLoop { load }),
    ]
}

fn on_stamps(run: &RunResult) -> [Option<FigureNote>; 3] {
    let (audit, network) = (&run.summary.audit, &run.summary.network);
    let read_late = audit.has_late_reads();
    let (missed, reads) = (network.missed_reads, network.reads);
    [
        (read_late && !run.facts.packet_stamps).then_some(MergedReads),
        (missed > if read_late { 0 } else { reads / MISSED_ONE_IN })
            .then_some(MissedPackets { missed, reads }),
        audit.causes.iter().find_map(|it| audit.throttling(*it)).map(CpuThrottled),
    ]
}

fn on_network(run: &RunResult) -> [Option<FigureNote>; 3] {
    let network = &run.summary.network;
    let NetworkFigures { resent, out_of_order, .. } = *network;
    let long = (network.round_trip.median.zip(network.share_of_ttft))
        .filter(|(span, share)| *span > LONG_ROUND_TRIP.0 && *share > LONG_ROUND_TRIP.1);
    [
        long.map(|(round_trip, share_of_ttft)| LongRoundTrip { round_trip, share_of_ttft }),
        (resent + out_of_order > 0).then_some(Retransmissions { resent, out_of_order }),
        network.ack_waits.map(Nagle),
    ]
}

fn on_lengths(run: &RunResult) -> [Option<FigureNote>; 3] {
    let (facts, counts) = (&run.facts, run.counts());
    let any = |lengths: Mismatch| Some(lengths).filter(|lengths| lengths.requests > 0);
    let input = any(counts.input_mismatch).map(|lengths| {
        let (asked, got) = (lengths.mean_asked(), lengths.mean_got());
        let cause = match facts.tokenizer_id {
            _ if facts.takes_messages && (0.0..TEMPLATE_TOKENS).contains(&(got - asked)) => {
                LengthCause::ChatTemplate
            }
            None => LengthCause::NoTokenizer,
            Some(_) if got < asked => LengthCause::ServerCountsFewer,
            Some(_) => LengthCause::ServerCountsMore,
        };
        InputLengthDiffers { lengths, cause }
    });
    let short = |lengths| ShortReplies { lengths, ignore_eos: facts.ignore_eos };
    [input, any(counts.output_short).map(short), any(counts.output_long).map(LongReplies)]
}

/// A note if the server cached more input than this run's own prompts can explain.
fn on_cache_use(run: &RunResult) -> Option<FigureNote> {
    let counts = run.counts();
    let cached = counts.cached_tokens?;
    // Even unrelated prompts share a start-of-text token, and now and then a first word.
    let unavoidable = if run.facts.takes_messages { TEMPLATE_TOKENS / 2.0 } else { 4.0 };
    let (input, repeated) = (counts.input_tokens, counts.repeated_prefix_tokens);
    // The prefixes are in the client's count of tokens, which may be lower than the server's.
    let scale = (input.as_f64() / counts.asked_input_tokens.as_f64().max(1.0)).max(1.0);
    let first_uses = (counts.prefix_tokens - repeated).as_f64() * scale;
    let possible = repeated.as_f64() * scale
        + first_uses.min(CACHE_TOLERANCE * input.as_f64())
        + unavoidable * counts.completed as f64;
    (cached.as_f64() > possible).then_some(CacheHits { cached, input })
}

fn on_cut_sessions(run: &RunResult) -> Option<FigureNote> {
    let SessionFigures { begun, completed, time, .. } = run.summary.sessions.as_ref()?;
    (time.mean.is_none() && *completed > 0)
        .then(|| SessionsCut { sessions: begun - completed, begun: *begun })
}

fn on_acceptance(run: &RunResult) -> Option<FigureNote> {
    (run.speculation().is_some() && run.facts.has_random_text).then_some(AcceptanceOfRandomText)
}

fn on_header(run: &RunResult) -> Option<FigureNote> {
    let header = run.facts.group_header.clone()?;
    if run.summary.header_values.is_empty() {
        // A run without a success may have had no reply at all, and has worse news to tell.
        return run.has_success().then_some(NoGroupHeader(header));
    }
    let further = GroupKey::Header(HeaderGroup::FurtherValues);
    run.summary.groups.contains_key(&further).then_some(TooManyHeaderValues(header))
}

fn on_weak_percentiles(run: &RunResult) -> Option<FigureNote> {
    let weak = run.summary.latencies.iter().flat_map(|(metric, latency)| {
        latency.weak_percentiles().map(|percent| (*metric, percent, latency.samples))
    });
    let weak: Vec<_> = weak.collect();
    (!weak.is_empty()).then_some(WeakPercentiles(weak))
}

/// A note if `limit` holds, but would not with the wait before sending inside its figure.
fn on_wait(run: &RunResult, limit: &Assertion) -> Option<FigureNote> {
    use Metric::{AudioTtfp, FirstAnswer, FirstToolCall, LastToolArgument};
    let own = run.figure(limit.figure).filter(|own| limit.holds_for(Some(*own)))?;
    let (assertion, breaks) = (limit.text.clone(), |value| !limit.holds_for(Some(value)));
    if let Figure::Of(FirstAnswer | FirstToolCall | LastToolArgument | AudioTtfp, statistic) =
        limit.figure
    {
        // These metrics are not kept for each request, so the same statistic of the queue times is
        // added instead.
        run.figure(Figure::Of(Metric::E2elFromSchedule, statistic))?;
        let waits = run.summary.samples(Metric::ClientQueueTime);
        let value = waits.statistic(statistic)?.as_millis_f64();
        let wait = Figure::Of(Metric::ClientQueueTime, statistic);
        let note = AssertOmitsQueue { assertion, wait, value };
        return breaks(own + value).then_some(note);
    }
    let whole = limit.figure.counted_from_schedule()?;
    let value = run.figure(whole)?;
    breaks(value).then_some(AssertOmitsWait { assertion, whole, value })
}

fn on_events(check: &CrossCheck) -> Vec<Option<FigureNote>> {
    let any = |replies: Discrepancy| Some(replies).filter(|replies| replies.requests > 0);
    let has_running_usage = check.packed_without_running_usage.requests == 0;
    vec![
        any(check.more_events_than_tokens).map(MoreEventsThanTokens),
        any(check.more_tokens_than_text).map(MoreTokensThanText),
        any(check.packed).map(|replies| PackedEvents { replies, has_running_usage }),
        any(check.unstreamed_reasoning).map(UnstreamedReasoning),
        any(check.estimated_reasoning).map(EstimatedReasoning),
        any(check.opened_by_empty_event).map(OpenedByEmptyEvent),
    ]
}
