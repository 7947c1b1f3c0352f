//! Lists the figures that a run reports, in the order of its result file.

use super::cost::{cost_figures, speed_per_user};
use super::facts::Facts;
use super::figure::{Figure, Quantity, Total};
use super::groups::GroupKey;
use super::metric::Metric;
use super::sessions::SessionFigures;
use super::summary::Summary;
use crate::record::{ReplyKind, Tokens};

/// Every figure that the run reports: first those of vLLM's result in vLLM's order, then
/// tokenwire's own. A figure without samples is listed without a value.
pub fn reported_figures(summary: &Summary, facts: &Facts) -> Vec<(Figure, Option<f64>)> {
    let total = |(total, value)| (Figure::Total(total), value);
    let mut figures: Vec<_> = vllm_totals(summary, facts).into_iter().map(total).collect();
    for (metric, distribution) in summary.distributions() {
        figures.extend(distribution.figures(Quantity::Metric(metric)));
    }
    figures.extend(own_totals(summary, facts).into_iter().map(total));
    for (is_repeat, series) in
        [(false, Quantity::TtftFirstPrefix), (true, Quantity::TtftRepeatedPrefix)]
    {
        let group = summary.groups.get(&GroupKey::Prefix { is_repeat });
        if let Some((_, ttft)) = group.and_then(|group| group.latencies.first()) {
            figures.extend(ttft.in_millis().figures(series));
        }
    }
    if let Some(SessionFigures { begun, completed, time, active_time }) = &summary.sessions {
        let counts = [(Total::Sessions, *begun), (Total::CompletedSessions, *completed)];
        figures.extend(counts.map(|(name, count)| total((name, Some(count as f64)))));
        figures.extend(time.in_millis().figures(Quantity::SessionTime));
        figures.extend(active_time.in_millis().figures(Quantity::SessionActiveTime));
    }
    figures.push(total((Total::MeanTokensPerEvent, summary.tokens_per_event())));
    if !summary.reports(Metric::DecodeSpeed) {
        figures.extend(summary.decode_speed.figures(Quantity::Metric(Metric::DecodeSpeed)));
    }
    figures.extend(summary.audit.send_lag.in_millis().figures(Quantity::SendLag));
    figures.extend(summary.connect.in_millis().figures(Quantity::Connect));
    if facts.uses_tls() {
        figures.extend(summary.tls_handshake.in_millis().figures(Quantity::TlsHandshake));
    }
    let tpot = summary.latencies.iter().find(|(metric, _)| *metric == Metric::Tpot);
    let speed = tpot.map(|(_, tpot)| speed_per_user(tpot.median?.as_millis_f64()));
    figures.extend(speed.map(|speed| total((Total::OutputThroughputPerUser, speed))));
    // One rank has only a share of the tokens that the GPUs made.
    if facts.shard.is_none() {
        figures.extend(cost_figures(facts.selection.hardware, summary.token_rates()));
    }
    figures.shrink_to_fit();
    figures
}

/// The totals that vLLM's result has for this kind of reply.
fn vllm_totals(summary: &Summary, facts: &Facts) -> Vec<(Total, Option<f64>)> {
    let counts = &summary.counts;
    let mut totals = vec![
        (Total::Duration, Some(summary.duration.as_secs_f64())),
        (Total::Completed, Some(counts.completed as f64)),
        (Total::Failed, Some(counts.failed as f64)),
        (Total::InputTokens, Some(counts.input_tokens.as_f64())),
    ];
    let requests = (Total::RequestThroughput, summary.request_throughput());
    let goodput = (Total::RequestGoodput, summary.request_goodput());
    let tokens = (Total::TokenThroughput, summary.total_token_throughput());
    if facts.output == ReplyKind::Numbers {
        totals.extend([
            (Total::InputSequences, Some(counts.sequences as f64)),
            requests,
            (Total::InputSequenceThroughput, summary.sequence_throughput()),
            tokens,
        ]);
        totals.extend(summary.good_requests.map(|_| goodput));
        return totals;
    }
    totals.extend([
        (Total::OutputTokens, Some(counts.output_tokens.as_f64())),
        requests,
        goodput,
        (Total::OutputThroughput, summary.output_throughput()),
        tokens,
        (Total::PeakOutput, summary.peak_output.map(Tokens::as_f64)),
        (Total::PeakConcurrency, Some(summary.peak_concurrency as f64)),
        (Total::Rtfx, Some(summary.rtfx())),
    ]);
    if matches!(facts.output, ReplyKind::Audio | ReplyKind::TextAndAudio) {
        totals.extend([
            (Total::AudioDuration, Some(counts.audio_duration.as_secs_f64())),
            (Total::AudioFrames, Some(counts.audio_frames as f64)),
            (Total::AudioThroughput, summary.audio_throughput()),
        ]);
    }
    totals
}

/// The totals that only tokenwire reports.
fn own_totals(summary: &Summary, facts: &Facts) -> Vec<(Total, Option<f64>)> {
    let achieved = (Total::AchievedRequestRate, summary.achieved_rate);
    let mut totals = Vec::from_iter(facts.is_scheduled().then_some(achieved));
    totals.extend([
        (Total::RequestGoodputFromSchedule, summary.request_goodput_from_schedule()),
        (Total::CachedTokens, summary.counts.cached_tokens.map(Tokens::as_f64)),
        (Total::CachedShare, summary.cached_share()),
        (Total::IdealCachedShare, summary.ideal_cached_share(facts)),
    ]);
    if let Some((shared, repeated)) = summary.prefix_shares() {
        totals.extend([
            (Total::PrefixShare, Some(shared)),
            (Total::RepeatedPrefixShare, Some(repeated)),
        ]);
    }
    totals
}
