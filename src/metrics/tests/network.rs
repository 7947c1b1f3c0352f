//! What the audit makes of uploads, packets and the network. Times are in milliseconds.

use super::fixtures::{burst, ms, request, stalled, summarise, summarise_with};
use crate::metrics::audit::{AckWaits, Cause, Clock, Impact, Lateness};
use crate::metrics::metric::Metric;
use crate::record::{CpuLimit, Instant, Nanos, Network, Pace, Record, Setup};

const TO_FIGURES: Impact = Impact { on_figures: true, on_load: false };

#[test]
fn a_stall_in_an_upload_puts_ttft_in_doubt_but_no_gap() {
    let audit = |lag| {
        let mut record = request(0, [3500, 3600, 3700], Some(3));
        record.sending.upload_lag = ms(lag);
        summarise(vec![record]).audit
    };
    assert_eq!(audit(20).causes, []);
    let stalled = audit(500);
    assert_eq!((stalled.longest_upload_lag, stalled.impact()), (ms(500), TO_FIGURES));
    assert!(stalled.causes.iter().all(|cause| cause.lateness() == Some(Lateness::Uploads)));
}

#[test]
fn late_sends_harm_the_load_and_late_reads_the_figures() {
    let late = |mut record: Record| {
        (record.sending.send_lag, record.sending.start) = (ms(900), Some(Instant(ms(900))));
        record.reply.bursts.iter_mut().for_each(|it| it.stamp.at = it.stamp.at + ms(900));
        Record { end: record.end + ms(900), ..record }
    };
    let impact = |record| summarise(vec![record; 16]).audit.impact();
    assert_eq!(impact(stalled(1)), Impact::default());
    assert_eq!(impact(stalled(30)), TO_FIGURES);
    assert_eq!(impact(late(stalled(1))), Impact { on_figures: false, on_load: true });
    assert_eq!(impact(late(stalled(30))), Impact { on_figures: true, on_load: true });
}

#[test]
fn the_clock_is_the_packets_only_if_they_stamped_most_reads() {
    for (missed_reads, clock) in [(0, Clock::Packet), (50, Clock::Packet), (51, Clock::Kernel)] {
        let network = Network { reads: 100, missed_reads, ..Network::default() };
        let records = vec![Record { network, ..stalled(1) }];
        assert_eq!(
            summarise_with(records, |facts, _| facts.packet_stamps = true).audit.clock,
            clock
        );
    }
}

#[test]
fn the_round_trip_is_set_against_the_median_ttft() {
    let record = |round_trip| Record {
        network: Network { round_trip: Some(ms(round_trip)), resent: 2, ..Network::default() },
        ..request(0, [200], Some(1))
    };
    let network = summarise([10, 50, 90].map(record).into()).network;
    assert!((network.share_of_ttft.unwrap() - 0.25).abs() < 0.001 && network.resent == 6);
}

#[test]
fn a_server_whose_tokens_echo_late_reads_limits_the_run_and_chance_does_not() {
    let causes = |echoes, echoed_segments, chance_echoes| {
        let network =
            Network { reads: 300, echoes, echoed_segments, chance_echoes, ..Network::default() };
        summarise(vec![Record { network, ..stalled(1) }; 4]).audit.causes
    };
    assert_eq!(causes(30, 30, 1), [Cause::HeldAcks { reads: 116 }]);
    assert_eq!(causes(2, 50, 0), [Cause::HeldAcks { reads: 200 }]);
    assert_eq!([causes(30, 30, 25), causes(1, 25, 0)], [[], []]);
}

/// The head comes at once, then so many `events` at `first`, and then one every 5 ms.
fn paused(first: u64, events: u32, is_new: bool) -> Record {
    let mut record = request(0, (0..9).map(|nth| first + 5 * nth), None);
    record.reply.first_byte = Some(Instant(ms(1)));
    record.reply.bursts[0] = burst(first, events, Nanos::from_micros(400));
    record.sending.setup = is_new.then(Setup::default);
    record
}

#[test]
fn a_wait_for_an_ack_is_told_from_a_prefill_of_the_same_length() {
    let waits = |first: Record, later: Record, quick_ack| {
        let records = [vec![first], vec![later; 19]].concat();
        summarise_with(records, |facts, _| facts.quick_ack = quick_ack).network.ack_waits
    };
    let found = Some(AckWaits { replies: 19, mean: ms(42) });
    assert_eq!(waits(paused(6, 1, false), paused(43, 8, false), false), found);
    assert_eq!(waits(paused(25, 1, true), paused(43, 1, false), false), None);
    let mut overtaken = paused(43, 1, false);
    overtaken.reply.bursts[1].stamp.at = Instant(ms(45));
    assert_eq!(waits(paused(25, 1, true), overtaken, false), found);
    assert_eq!(waits(paused(43, 1, true), paused(43, 1, false), false), None);
    assert_eq!(waits(paused(6, 1, true), paused(70, 8, false), false), None);
    assert_eq!(waits(paused(6, 1, true), paused(43, 8, false), true), None);
}

#[test]
fn one_quick_reply_among_new_connections_that_wait_alike_is_no_sign_of_nagle() {
    for later in [paused(43, 1, true), paused(43, 1, false)] {
        let records = [vec![paused(25, 1, true)], vec![paused(43, 1, true); 4], vec![later; 15]];
        assert_eq!(summarise(records.concat()).network.ack_waits, None);
    }
}

#[test]
fn late_reads_of_punctual_requests_do_not_harm_the_load() {
    let mut record = request(0, [500, 510], Some(2));
    record.reply.bursts[0] = burst(500, 3, ms(400));
    let audit = summarise_with(vec![record; 16], |facts, _| {
        facts.selection.metrics = vec![Metric::Ttft, Metric::TtftFromSchedule];
        facts.pace = Pace::Trace;
    })
    .audit;
    let from_schedule =
        |it: &Cause| matches!(it, Cause::UncertainFigure { metric: Metric::TtftFromSchedule, .. });
    assert!(audit.causes.iter().any(from_schedule), "{:?}", audit.causes);
    assert_eq!(audit.impact(), TO_FIGURES);
}

#[test]
fn an_exact_segment_of_several_events_excuses_no_uncertain_ones_after_it() {
    let mut record = request(0, [100], None);
    record.reply.bursts = vec![burst(100, 2, Nanos::ZERO), burst(118, 3, ms(18))];
    assert_eq!(summarise(vec![record; 16]).audit.impact(), TO_FIGURES);
}

#[test]
fn a_cpu_limit_is_named_only_for_what_a_stall_can_cause() {
    let limit = CpuLimit { cores: 0.5, throttled: ms(300) };
    let mut audit = summarise(vec![stalled(30); 16]).audit;
    (audit.cpu_limit, audit.longest_stall) = (Some(limit), Some(ms(80)));
    assert_eq!(audit.throttling(audit.causes[0]), Some(limit));
    assert_eq!(audit.throttling(Cause::AggregatorBehind), None);
    audit.longest_stall = Some(ms(900));
    assert_eq!(audit.throttling(audit.causes[0]), None);
}
