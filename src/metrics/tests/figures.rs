//! Figures from records on a virtual clock. Times are in milliseconds.

use super::fixtures::{burst, latency, ms, request, stalled, summarise, summarise_with};
use crate::metrics::Modalities;
use crate::metrics::audit::{Cause, Lateness, Scope};
use crate::metrics::cost::{Hardware, cost_figures, energy_figures};
use crate::metrics::facts::Facts;
use crate::metrics::figure::{Descriptor, Statistic};
use crate::metrics::groups::GroupKey;
use crate::metrics::latency::Samples;
use crate::metrics::limits::GoodputLimits;
use crate::metrics::metric::Metric;
use crate::metrics::request::CountSource;
use crate::metrics::result::RunResult;
use crate::metrics::selection::Selection;
use crate::metrics::summary::Summary;
use crate::record::{
    AudioData, AudioPacket, Burst, Failure, FailureKind, Instant, Nanos, Outcome, Pace, PrefixUse,
    Record, Stamp, Tokens,
};

#[test]
fn statistics_are_numpys() {
    let summary = summarise([10, 20, 40, 130].map(|ttft| request(0, [ttft], Some(1))).into());
    let ttft = latency(&summary, Metric::Ttft);
    assert_eq!((ttft.mean, ttft.median), (Some(ms(50)), Some(ms(30))));
    assert_eq!(ttft.deviation, Some(Nanos(47_434_165)));
    assert_eq!(
        ttft.percentiles,
        [(25.0, Some(Nanos(17_500_000))), (99.0, Some(Nanos(127_300_000)))]
    );
    assert_eq!(ttft.weak_percentiles().collect::<Vec<_>>(), [25.0, 99.0]);
}

#[test]
fn several_tokens_an_event_show_in_tpot_and_the_peak_but_not_in_the_gaps() {
    let summary = summarise(vec![request(0, (1..=50).map(|n| n * 40 - 1), Some(200))]);
    assert_eq!(latency(&summary, Metric::Itl).mean, Some(ms(40)));
    assert_eq!(latency(&summary, Metric::Tpot).mean, Some(ms(1960) / 199));
    assert_eq!((summary.tokens_per_event(), summary.peak_output), (Some(4.0), Some(Tokens(100))));
}

#[test]
fn running_usage_places_tokens_in_their_second() {
    let mut record = request(0, [900, 1100, 1200], Some(12));
    for (burst, so_far) in record.reply.bursts.iter_mut().zip([10, 11, 12]) {
        burst.tokens_so_far = Tokens(so_far);
    }
    assert_eq!(summarise(vec![record]).peak_output, Some(Tokens(10)));
}

#[test]
fn decode_speed_leaves_out_all_that_the_first_event_held_and_counts_hidden_tokens() {
    let mut front_loaded = request(0, [100, 150, 200], Some(20));
    front_loaded.reply.bursts[0].tokens_so_far = Tokens(10);
    let hidden = request(0, [10, 110], Some(11));
    assert_eq!(
        summarise(vec![front_loaded, hidden]).decode_speed.percentiles,
        [(25.0, Some(100.0)), (99.0, Some(100.0))]
    );
}

#[test]
fn tokens_that_may_have_been_withheld_before_the_text_leave_the_pace_unknown() {
    let pace = |ttft: u64, first_running_usage: Option<u64>| {
        let mut record = request(0, (0..5).map(|nth| ttft + nth * 100), Some(100));
        record.reply.answer.push(b"one two three four five");
        let so_far = first_running_usage.into_iter().flat_map(|first| first..);
        record.reply.bursts.iter_mut().zip(so_far).for_each(|(it, n)| it.tokens_so_far = Tokens(n));
        let summary = summarise(vec![record]);
        assert_eq!(summary.counts.without_tpot, 0);
        (latency(&summary, Metric::Tpot).mean, summary.decode_speed.mean)
    };
    assert_eq!(pace(9500, None), (None, None));
    assert_eq!(pace(9500, Some(96)), (None, Some(10.0)));
    // So short a TTFT has no room for them, so they were made between the events.
    assert_eq!(pace(20, None).0, Some(ms(400) / 99));
}

fn notes(summary: Summary) -> Vec<String> {
    let notes = RunResult { summary, ..RunResult::default() }.later_notes();
    notes.iter().map(|note| note.kind.clone()).collect()
}

#[test]
fn more_cached_input_than_the_prompts_repeat_is_noted() {
    // The server counts 3,000 tokens where the client counts 1,000. Half of the prefixes are repeats.
    let is_noted = |cached_of_a_first_use: u64| {
        let uses = [0, 990, 0, 990].map(|repeated| {
            let mut record = request(0, [10], Some(1));
            record.asked.input = Tokens(1000);
            record.tags.prefix =
                Some(PrefixUse { tokens: Tokens(990), repeated: Tokens(repeated) });
            record.reply.usage.input = Some(Tokens(3000));
            record.reply.usage.cached = Some(Tokens(cached_of_a_first_use.max(3 * repeated)));
            record
        });
        notes(summarise(uses.into())).contains(&"cache_hits".to_owned())
    };
    assert_eq!([0, 100, 2970].map(is_noted), [false, false, true]);
}

#[test]
fn giving_up_the_slowest_requests_is_noted_and_giving_up_others_is_not() {
    let summary = |after: u64| {
        let mut cancelled = Record { outcome: Outcome::Cancelled, ..request(0, [], None) };
        cancelled.end = Instant(ms(after));
        summarise([vec![request(0, [100, 200], None); 20], vec![cancelled; 5]].concat())
    };
    let tail = summary(900).cut_tail.map(|it| (it.metric, it.reported, it.at_least));
    assert_eq!(tail, Some((Metric::Ttft, ms(100), ms(900))));
    let is_noted = |after| notes(summary(after)).contains(&"slow_requests_cut".to_owned());
    assert_eq!([50, 900].map(is_noted), [false, true]);
}

#[test]
fn audio_extends_e2el_but_not_tpot_and_must_come_if_asked_for() {
    let mut spoken = request(0, [100, 110], Some(2));
    let stamp = Stamp { at: Instant(ms(500)), slack: Nanos::ZERO };
    spoken.reply.audio.push(AudioPacket { stamp, data: AudioData::Pcm(48_000), stated: None });
    let silent = request(0, [100, 110], Some(2));
    let summary = summarise_with(vec![spoken, silent], |_, modalities| modalities.audio = true);
    assert_eq!((summary.counts.completed, summary.counts.failed), (1, 1));
    assert_eq!(latency(&summary, Metric::Tpot).mean, Some(ms(10)));
    assert_eq!(latency(&summary, Metric::E2el).mean, Some(ms(500)));
    let means: Vec<_> =
        summary.extras.iter().map(|(metric, found)| (metric.key(), found.mean.unwrap())).collect();
    assert_eq!(
        means,
        [
            ("audio_ttfp", 500.0),
            ("audio_rtf", 0.5),
            ("audio_duration", 1.0),
            ("audio_underrun", 0.0)
        ]
    );
}

#[test]
fn first_and_repeated_uses_of_a_prefix_are_told_apart() {
    let uses = [(false, 400), (true, 20), (true, 40), (true, 60)].map(|(is_repeat, ttft)| {
        let mut record = request(0, [ttft], Some(1));
        (record.asked.input, record.tags.prefix) = (
            Tokens(100),
            Some(PrefixUse {
                tokens: Tokens(80),
                repeated: Tokens(if is_repeat { 80 } else { 0 }),
            }),
        );
        record
    });
    let summary = summarise(uses.into());
    let ttfts: Vec<_> = summary.groups.values().map(|group| group.latencies[0].1.median).collect();
    assert_eq!(
        (ttfts, summary.prefix_shares()),
        (vec![Some(ms(400)), Some(ms(40))], Some((0.8, 0.6)))
    );
}

#[test]
fn e2el_ends_at_the_last_token_or_finish_marker_and_not_at_the_trailer() {
    for (finish, e2el) in [(None, 100), (Some(120), 120)] {
        let mut record = request(0, [50, 100], Some(2));
        record.reply.finish = finish.map(|at| Stamp { at: Instant(ms(at)), slack: Nanos::ZERO });
        record.end = Instant(ms(300));
        let summary = summarise(vec![record]);
        assert_eq!(
            (latency(&summary, Metric::E2el).mean, summary.duration),
            (Some(ms(e2el)), ms(300))
        );
    }
}

#[test]
fn output_is_counted_by_usage_then_text_then_events_and_never_by_the_limit() {
    for (usage, text, count, source) in [
        (Some(9), "a b c", 9, CountSource::Usage),
        (None, "a b c", 3, CountSource::Tokenizer),
        (None, "", 2, CountSource::Events),
    ] {
        let mut record = request(0, [10, 20], usage);
        record.asked.output = Tokens(200);
        record.reply.answer.push(text.as_bytes());
        let counts = summarise(vec![record]).counts;
        assert_eq!((counts.output_tokens, counts.output_sources[&source]), (Tokens(count), 1));
        let short = counts.output_short;
        assert_eq!((short.mean_asked(), short.mean_got()), (200.0, count as f64));
    }
}

#[test]
fn a_reply_that_came_at_once_has_no_tpot_and_misses_a_tpot_limit() {
    let mut buffered = request(0, [100], Some(8));
    buffered.reply.bursts[0].events = 8;
    let mut flushed = request(0, [], Some(1000));
    flushed.reply.bursts = vec![burst(100, 600, Nanos::ZERO), burst(101, 400, Nanos::ZERO)];
    let mut one_by_one = request(0, [100; 8], Some(8));
    for (burst, nth) in one_by_one.reply.bursts.iter_mut().zip(0..) {
        burst.stamp.at = burst.stamp.at + Nanos::from_micros(40 * nth);
    }
    for (record, is_good) in [
        (one_by_one, false),
        (flushed, false),
        (buffered, false),
        (request(0, [100], Some(8)), false),
        (request(0, [100], Some(1)), true),
        (request(0, [151], Some(1)), false),
    ] {
        let summary = summarise(vec![record]);
        assert_eq!(latency(&summary, Metric::Tpot).mean, None);
        assert_eq!(summary.good_requests, Some(is_good.into()));
    }
}

#[test]
fn queueing_shows_only_in_the_figures_from_the_schedule() {
    let queued = (0..8).map(|n| {
        let mut record = request(100 + n * 500, [500], Some(1));
        record.sending.due = Instant(ms(100 + n * 100));
        record.sending.slot_wait = ms(n * 400);
        record
    });
    let summary = summarise_with(queued.collect(), |facts, _| facts.pace = Pace::Trace);
    assert_eq!(latency(&summary, Metric::E2el).mean, Some(ms(500)));
    assert_eq!(latency(&summary, Metric::E2elFromSchedule).mean, Some(ms(1900)));
    assert_eq!(summary.peak_concurrency, 1);
    assert!(!summary.audit.is_client_limited());
}

#[test]
fn the_first_answer_is_reported_once_a_reply_reasons() {
    let mut reasoning = request(0, [100, 900], Some(2));
    (reasoning.reply.reasoned, reasoning.reply.first_answer) = (true, Some(Instant(ms(900))));
    let summary = summarise(vec![request(0, [100], Some(1)), reasoning]);
    assert_eq!(latency(&summary, Metric::Ttft).mean, Some(ms(100)));
    assert_eq!(latency(&summary, Metric::FirstAnswer).mean, Some(ms(500)));
}

#[test]
fn failures_enter_no_figure() {
    let failed = |outcome| Record { outcome, ..request(0, [5, 10], Some(2)) };
    let summary = summarise(vec![
        failed(Outcome::Failure(Failure::new(FailureKind::Truncated, "x"))),
        failed(Outcome::Interrupted),
    ]);
    let counts = &summary.counts;
    assert_eq!((counts.completed, counts.failed, counts.interrupted), (0, 1, 1));
    assert_eq!((counts.output_tokens, summary.peak_output), (Tokens::ZERO, None));
    assert!(
        summary.latencies.iter().all(|(_, found)| found.mean.is_none() && found.median.is_none())
    );
}

#[test]
fn a_long_stall_limits_the_run_and_a_hiccup_does_not() {
    let audit = summarise(vec![stalled(30); 16]).audit;
    assert!(
        matches!(audit.causes[..], [Cause::UncertainFigure { metric: Metric::Itl, .. }]),
        "{audit:?}"
    );
    assert_eq!(
        (audit.uncertain_events, audit.uncertainty, audit.bunched_events),
        (29 * 16, ms(300), 0)
    );
    assert_eq!(summarise(vec![stalled(2); 16]).audit.causes, []);
}

#[test]
fn a_server_that_bunches_is_not_the_clients_fault() {
    let mut record = request(0, [], Some(100));
    record.reply.bursts = (1..=25).map(|n| burst(n * 40, 4, Nanos::from_micros(550))).collect();
    let summary = summarise(vec![record; 16]);
    assert!(summary.is_bunched() && !summary.audit.is_client_limited());
}

#[test]
fn a_bunch_is_known_although_the_packet_clock_times_each_of_its_events() {
    let bunched_events = |micros_of: fn(u64) -> u64| {
        let mut record = request(0, 0..100, Some(100));
        for (nth, burst) in (0..).zip(&mut record.reply.bursts) {
            burst.stamp.at = Instant(Nanos::from_micros(micros_of(nth)));
        }
        summarise_with(vec![record], |facts, _| facts.packet_stamps = true).audit.bunched_events
    };
    assert_eq!(bunched_events(|nth| (1 + nth / 4) * 40_000 + nth % 4 * 20), 75);
    assert_eq!(bunched_events(|nth| 300_000 + nth * 20), 99);
    assert_eq!(bunched_events(|nth| 300_000 + nth * 500), 0, "a fast model");
    assert_eq!(bunched_events(|nth| 150 + nth * 50), 0, "a server that never waits");
}

#[test]
fn the_first_bunch_is_no_part_of_the_decode_speed_even_if_its_events_have_their_own_times() {
    let mut record = request(0, 0..40, Some(40));
    for (nth, burst) in (0..).zip(&mut record.reply.bursts) {
        burst.stamp.at = Instant(Nanos::from_micros((1 + nth / 8) * 80_000 + nth % 8 * 20));
    }
    let speed = summarise(vec![record]).decode_speed.median.unwrap();
    assert!((speed - 100.0).abs() < 0.5, "{speed}");
}

#[test]
fn late_sends_and_a_full_pool_limit_the_run() {
    let waiting = |lag: u64, slot_wait: u64| -> Vec<_> {
        let delayed = |n: u64| {
            let mut record = request(n * 100 + lag + slot_wait, [50], Some(1));
            record.sending.due = Instant(ms(n * 100));
            (record.sending.send_lag, record.sending.slot_wait) = (ms(lag), ms(slot_wait));
            record
        };
        (1..100).map(delayed).collect()
    };
    let causes = |records, adjust: fn(&mut Facts, &mut Modalities)| {
        summarise_with(records, adjust).audit.causes
    };
    assert!(matches!(causes(waiting(20, 0), |_, _| {})[..], [Cause::IdleSlots { .. }]));
    let scheduled = causes(waiting(20, 0), |facts, _| facts.pace = Pace::Trace);
    assert!(matches!(
        scheduled[0],
        Cause::UncertainFigure { metric: Metric::TtftFromSchedule, .. }
    ));
    assert_eq!(
        causes(waiting(0, 20), |facts, _| facts.max_concurrency = None),
        [Cause::PoolFull { requests: 99 }]
    );
    assert_eq!(causes(waiting(0, 20), |_, _| {}), []);
}

#[test]
fn the_mean_and_every_reported_percentile_are_audited() {
    let run = |late: u64, percentiles: Vec<f64>| {
        let mut records = vec![request(0, [100], Some(1)); 300];
        records[0].reply.bursts =
            vec![Burst { last_is_exact: false, ..burst(100 + late, 1, ms(late)) }];
        let adjust = |facts: &mut Facts, _: &mut _| {
            (facts.selection.percentiles, facts.selection.goodput) = (percentiles, None);
        };
        summarise_with(records, adjust).audit.causes.into_iter().find_map(|cause| match cause {
            Cause::UncertainFigure { metric: Metric::Ttft, descriptor, .. } => Some(descriptor),
            _ => None,
        })
    };
    assert_eq!(run(50, vec![99.0]), None);
    assert_eq!(run(50, vec![99.9]), Some(Descriptor::Of(Statistic::Percentile(99.9))));
    assert_eq!(run(250, vec![99.0]), Some(Descriptor::Deviation));
    assert_eq!(run(900, vec![99.0]), Some(Descriptor::Of(Statistic::Mean)));
}

#[test]
fn parts_of_the_run_goodput_and_the_first_answer_are_audited() {
    let causes = |spoil: fn(&mut Record), adjust: fn(&mut Facts, &mut Modalities)| {
        let mut records = vec![request(0, [100, 140], Some(2)); 300];
        records[..4].iter_mut().for_each(spoil);
        summarise_with(records, adjust).audit.causes
    };
    fn late_first(record: &mut Record) {
        record.reply.bursts[0] = Burst { last_is_exact: false, ..burst(100, 1, ms(30)) };
        record.tags.turn = 1;
    }
    fn only_median(facts: &mut Facts, _: &mut Modalities) {
        facts.selection = Selection { metrics: vec![Metric::Ttft], ..Selection::default() };
    }
    assert_eq!(causes(late_first, only_median), []);
    let by_turn = causes(late_first, |facts, modalities| {
        only_median(facts, modalities);
        facts.is_multi_turn = true;
    });
    assert!(matches!(
        by_turn[..],
        [Cause::UncertainFigure { scope: Scope::Group(GroupKey::Turn(1)), .. }, ..]
    ));
    let limited = causes(late_first, |facts, modalities| {
        only_median(facts, modalities);
        facts.selection.goodput = Some(GoodputLimits { ttft: Some(ms(90)), ..Default::default() });
    });
    assert_eq!(limited, [Cause::Goodput { late: Lateness::Reads, requests: 4 }]);
    let only_answers = |facts: &mut Facts, _: &mut Modalities| {
        let metrics = vec![Metric::FirstAnswer];
        facts.selection =
            Selection { metrics, percentiles: vec![0.5, 99.5], ..Selection::default() };
    };
    assert!(matches!(
        causes(late_first, only_answers)[..],
        [Cause::UncertainFigure { metric: Metric::FirstAnswer, .. }]
    ));
    // A group shows its E2EL whichever metrics were asked for.
    let late_last = |record: &mut Record| {
        record.reply.bursts[1] = Burst { last_is_exact: false, ..burst(140, 1, ms(30)) };
        record.tags.turn = 1;
    };
    let by_turn = causes(late_last, |facts, modalities| {
        only_median(facts, modalities);
        facts.is_multi_turn = true;
    });
    assert!(
        matches!(by_turn[..], [.., Cause::UncertainFigure { metric: Metric::E2el, .. }]),
        "{by_turn:?}"
    );
    let late_answer = |record: &mut Record| {
        record.reply.bursts[1] = Burst { last_is_exact: false, ..burst(140, 1, ms(30)) };
        (record.reply.reasoned, record.reply.first_answer) = (true, Some(Instant(ms(140))));
    };
    assert!(matches!(
        causes(late_answer, only_answers)[..],
        [Cause::UncertainFigure { metric: Metric::FirstAnswer, .. }]
    ));
}

#[test]
fn a_late_read_in_any_choice_puts_tpot_in_doubt() {
    let mut record = request(0, [100, 140], Some(4));
    let late = Burst { last_is_exact: false, opens_sequence: true, ..burst(130, 1, ms(30)) };
    record.reply.bursts.extend([late, burst(140, 1, Nanos::ZERO)]);
    let causes = summarise(vec![record; 16]).audit.causes;
    assert!(
        causes
            .iter()
            .any(|cause| matches!(cause, Cause::UncertainFigure { metric: Metric::Tpot, .. }))
    );
}

#[test]
fn a_stall_across_the_turn_of_a_second_puts_the_peak_in_doubt() {
    let mut record = request(0, (1..=3000).map(|n| n * 10), Some(3000));
    record.reply.bursts.splice(80..110, [burst(1100, 30, ms(300))]);
    let summary = summarise_with(vec![record], |facts, _| facts.selection = Selection::default());
    assert_eq!(summary.audit.causes, [Cause::Peak { by: Tokens(19) }]);
}

#[test]
fn a_flush_that_takes_many_reads_is_not_the_clients_fault_unless_it_looked_away() {
    let flushed = |looked_away: Nanos| {
        let mut record = request(0, [], Some(2000));
        let read = |nth| burst(3000 + nth, 20, looked_away + ms(nth));
        record.reply.bursts = (0..100).map(read).collect();
        summarise(vec![record])
    };
    let watched = flushed(Nanos::from_micros(500));
    assert_eq!((&watched.audit.causes[..], watched.counts.without_tpot), (&[][..], 1));
    assert!(watched.is_bunched() && flushed(ms(500)).audit.is_client_limited());
}

#[test]
fn with_packets_a_flush_that_fills_the_window_is_not_the_clients_fault_but_a_stream_is() {
    // Ten exact segments, this far apart, and then ninety that waited for room in the window.
    let causes = |apart: u64| {
        let mut record = request(0, [], Some(2000));
        let exact = (0..10).map(|nth| burst(3000 + nth * apart, 20, Nanos::ZERO));
        let held = (2..92).map(|nth| burst(3000 + 9 * apart + nth, 20, ms(nth)));
        record.reply.bursts = exact.chain(held).collect();
        summarise(vec![record]).audit.causes
    };
    assert_eq!(causes(1), []);
    assert_ne!(causes(10), []);
}

#[test]
fn requests_that_are_due_at_once_must_leave_at_once() {
    let causes = |micros_each: u64| {
        let sent = |nth: u64| {
            let mut record = request(nth * micros_each / 1000, [3000], Some(1));
            (record.sending.due, record.sending.send_lag) =
                (Instant::default(), Nanos::from_micros(nth * micros_each));
            record
        };
        summarise((0..=300).map(sent).collect()).audit.causes
    };
    assert_eq!(causes(100), []);
    assert_eq!(causes(10_000), [Cause::SlowBurst { requests: 301, took: ms(3000) }]);
}

#[test]
fn a_run_without_a_success_neither_vouches_nor_blames() {
    let failed = |nth: u64| {
        let mut record = request(nth * 1000 + 500, [], None);
        (record.sending.due, record.sending.send_lag) = (Instant(ms(nth * 1000)), ms(500));
        Record { outcome: Outcome::Failure(Failure::status(500, String::new())), ..record }
    };
    let audit = summarise((0..4).map(failed).collect()).audit;
    assert!(!audit.has_figures && !audit.is_client_limited());
}

#[test]
fn goodput_from_the_schedule_counts_the_wait() {
    let queued = |nth: u64| {
        let mut record = request(nth * 40, [100], Some(1));
        (record.sending.due, record.sending.slot_wait) = (Instant::default(), ms(nth * 40));
        record
    };
    let summary = summarise((0..5).map(queued).collect());
    assert_eq!((summary.good_requests, summary.good_requests_from_schedule), (Some(5), Some(2)));
}

/// Two slots, each with a request a second of ten tokens; then one straggler of ten seconds.
fn two_slots_and_a_straggler() -> Vec<Record> {
    let even = (0..40).map(|nth| request(nth / 2 * 1000, (1..=10).map(|token| token * 100), None));
    even.chain([request(20_000, [9000, 10_000], None)]).collect()
}

#[test]
fn the_steady_window_leaves_out_the_build_up_and_the_drain() {
    let summary = summarise(two_slots_and_a_straggler());
    assert_eq!(summary.output_throughput(), Some(402.0 / 30.0));
    let steady = summary.steady.unwrap();
    assert!(
        steady.window.start.distance_to(ms(1000)) < ms(5)
            && steady.window.end.distance_to(ms(20_000)) < ms(5)
    );
    assert!((steady.output_throughput - 20.0).abs() < 0.15, "{steady:?}");
    assert_eq!((steady.requests, steady.latencies[0].1.p99), (36, Some(ms(100))));
    assert!(summarise(vec![request(0, [100, 200], None); 9]).steady.is_none());
}

#[test]
fn the_time_series_accounts_for_every_token_and_every_moment_in_flight() {
    let mut records = two_slots_and_a_straggler();
    records[40].outcome = Outcome::Failure(Failure::new(FailureKind::Truncated, ""));
    let summary = summarise(records);
    let time_series = summary.time_series;
    assert_eq!(summary.output_by_second.iter().copied().sum::<Tokens>(), Tokens(400));
    assert!(
        (time_series[100].in_flight - 2.0).abs() < 1e-9
            && (time_series[190].in_flight - 1.0).abs() < 1e-9
    );
    assert_eq!(time_series.iter().position(|moment| moment.failures_so_far > 0), Some(199));
}

#[test]
fn a_tail_has_no_upper_bound_until_the_samples_reach_past_it() {
    let scattered = |count: u64| Samples::listed((0..count).map(|nth| ms(nth * 7919 % count)));
    assert_eq!(scattered(71).percentile_interval(99.0).unwrap().high, None);
    let firm = scattered(10_000).percentile_interval(99.0).unwrap();
    assert!(
        (ms(9860)..ms(9890)).contains(&firm.low)
            && (ms(9910)..ms(9930)).contains(&firm.high.unwrap()),
        "{firm:?}"
    );
    // The same samples, with all the slow ones in one stretch, say far less.
    assert!(Samples::listed((0..10_000).map(ms)).percentile_interval(99.0).unwrap().low < ms(9500));
}

#[test]
fn a_limit_on_gaps_fails_a_stream_that_froze_and_doubts_one_that_was_read_late() {
    let judged = |record: Record| {
        let summary = summarise_with(vec![record], |facts, _| {
            facts.selection.metrics.clear();
            facts.selection.goodput = GoodputLimits::of(&[(Metric::Itl, ms(50))]);
        });
        (summary.good_requests, summary.audit.is_client_limited())
    };
    assert_eq!(judged(request(0, [900, 950, 1000], Some(3))), (Some(1), false));
    assert_eq!(judged(request(0, [900, 901, 952, 953], Some(4))), (Some(0), false));
    assert_eq!(judged(request(0, [900], Some(1))), (Some(1), false));
    assert_eq!(judged(request(0, [900], Some(30))), (Some(0), false));
    let mut late = request(0, [900, 910, 990, 1000], None);
    late.reply.bursts[2] = burst(990, 8, ms(75));
    assert_eq!(judged(late), (Some(0), true));
}

#[test]
fn gpus_money_and_energy_are_charged_to_each_kind_of_token() {
    let mut summary = Summary { duration: ms(10_000), ..Summary::default() };
    (summary.counts.input_tokens, summary.counts.output_tokens) = (Tokens(30_000), Tokens(10_000));
    let hardware = Hardware { gpus: Some(4), hour_price: Some(1.8) };
    summary.figures = cost_figures(hardware, summary.token_rates());
    summary.figures.extend(energy_figures(Some(1200.0), Some(summary.token_rates())));
    let shown =
        summary.figures.iter().map(|(figure, value)| format!("{figure} {:.3}", value.unwrap()));
    assert_eq!(
        Vec::from_iter(shown).join(", "),
        "gpus 4.000, output_throughput_per_gpu 250.000, input_throughput_per_gpu 750.000, \
         total_throughput_per_gpu 1000.000, gpu_hour_price 1.800, cost_per_million_output_tokens 2.000, \
         cost_per_million_input_tokens 0.667, cost_per_million_total_tokens 0.500, gpu_watts 1200.000, \
         joules_per_output_token 1.200, joules_per_input_token 0.400, joules_per_total_token 0.300"
    );
}
