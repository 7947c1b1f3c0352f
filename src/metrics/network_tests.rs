//! What the audit makes of uploads, packets and the network. Times are in milliseconds.

use super::tests::{burst, ms, request, stalled, summarise, summarise_with};
use crate::model::{
    AckWaits, Cause, Clock, Harm, Instant, Lateness, Nanos, Network, Record, Setup,
};

const TO_FIGURES: Harm = Harm { to_figures: true, to_load: false };

#[test]
fn a_stall_in_an_upload_puts_ttft_in_doubt_but_no_gap() {
    let audit = |lag| {
        let mut record = request(0, [3500, 3600, 3700], Some(3));
        record.sending.upload_lag = ms(lag);
        summarise(vec![record]).audit
    };
    assert_eq!(audit(20).causes, []);
    let stalled = audit(500);
    assert_eq!((stalled.longest_upload_lag, stalled.harm()), (ms(500), TO_FIGURES));
    assert!(stalled.causes.iter().all(|cause| cause.lateness() == Some(Lateness::Uploads)));
}

#[test]
fn late_sends_harm_the_load_and_late_reads_the_figures() {
    let late = |mut record: Record| {
        (record.sending.send_lag, record.sending.start) = (ms(900), Some(Instant(ms(900))));
        record.reply.bursts.iter_mut().for_each(|it| it.stamp.at = it.stamp.at + ms(900));
        Record { end: record.end + ms(900), ..record }
    };
    let harm = |record| summarise(vec![record; 16]).audit.harm();
    assert_eq!(harm(stalled(1)), Harm::default());
    assert_eq!(harm(stalled(30)), TO_FIGURES);
    assert_eq!(harm(late(stalled(1))), Harm { to_figures: false, to_load: true });
    assert_eq!(harm(late(stalled(30))), Harm { to_figures: true, to_load: true });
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
    let causes = |echoes, chance_echoes| {
        let network = Network { reads: 300, echoes, chance_echoes, ..Network::default() };
        summarise(vec![Record { network, ..stalled(1) }; 4]).audit.causes
    };
    assert_eq!(causes(30, 1), [Cause::HeldAcks { reads: 116 }]);
    assert_eq!([causes(30, 25), causes(1, 0)], [[], []]);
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
    assert_eq!(waits(paused(25, 1, true), paused(43, 1, false), false), found);
    assert_eq!(waits(paused(43, 1, true), paused(43, 1, false), false), None);
    assert_eq!(waits(paused(6, 1, true), paused(70, 8, false), false), None);
    assert_eq!(waits(paused(6, 1, true), paused(43, 8, false), true), None);
}
