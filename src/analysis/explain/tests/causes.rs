//! Each test injects a cause into the mock's engine or into its streams, and expects `explain` to find it.

use proptest::prelude::*;

use super::simulation::{LOAD, Load, causes, explain, healthy, hold, ms, simulate, us};
use crate::analysis::explain::breakdown::Phase;
use crate::analysis::explain::cause::Cause;
use crate::analysis::explain::collector::Collector;
use crate::analysis::explain::explanation::Explanation;
use crate::analysis::explain::finding::{Confidence, Evidence};
use crate::analysis::explain::steps::NoSteps;
use crate::analysis::explain::stream::{AbandonedRequest, CompactBurst, Stream};
use crate::metrics::{self, RunResult};
use crate::mock::Stepping;
use crate::record::{Nanos, Tokens, digest};

/// Step times in milliseconds.
const STEPS: [u64; 4] = [4, 10, 17, 30];

fn no_steps(explanation: &Explanation) -> Option<NoSteps> {
    explanation.engines[0].steps.as_ref().err().copied()
}

fn is_within(found: f64, truth: f64, share: f64) -> bool {
    (found / truth - 1.0).abs() <= share
}

/// Returns each step time under a closed loop and under an open loop.
fn settings() -> impl Iterator<Item = (Stepping, Load)> {
    let loads =
        |step| [None, Some(ms(4 * step))].map(|spacing| Load { spacing, seed: step, ..LOAD });
    STEPS.into_iter().flat_map(move |step| loads(step).map(|load| (healthy(ms(step)), load)))
}

/// Explains a run, whose steps must agree with the engine's log.
fn explain_steps(rules: Stepping, load: Load) -> Explanation {
    let run = simulate(rules, load);
    let explanation = explain([run.streams.clone()]);
    let steps = explanation.engines[0].steps.as_ref().unwrap();
    assert!(
        is_within(steps.count as f64, run.log.len() as f64, 0.02),
        "{} of {}",
        steps.count,
        run.log.len()
    );
    // Where half the steps have prompts in them, one step more or less moves the median far.
    let near_median = run.step_time(0.49).times(0.98)..run.step_time(0.51).times(1.02);
    assert!(near_median.contains(&steps.median), "{} {near_median:?}", steps.median);
    assert_eq!(Some(steps.largest_batch as usize), run.log.iter().map(|it| it.1.tokens).max());
    explanation
}

#[test]
fn a_healthy_engine_has_steps_and_no_finding() {
    for (rules, load) in settings() {
        let explanation = explain_steps(rules, load);
        assert_eq!(causes(&explanation), []);
        let per_stream =
            explanation.engines[0].steps.as_ref().unwrap().cost.per_stream.unwrap().value;
        assert!(is_within(per_stream * 1e3, 40.0, 0.15), "{per_stream}");
    }
}

#[test]
fn prefill_is_found_whole_or_in_chunks() {
    for ((rules, load), chunk) in settings().flat_map(|it| [(it, None), (it, Some(Tokens(200)))]) {
        let rules = Stepping { per_prompt_token: rules.step / 400, batch_tokens: chunk, ..rules };
        let load = Load { input: 600, spacing: load.spacing.map(|it| it + it), ..load };
        let (explanation, truth) =
            (explain_steps(rules, load), simulate(rules, load).prefill_share(rules));
        assert_eq!(causes(&explanation), [Cause::Prefill]);
        assert!(
            is_within(explanation.findings[0].share, truth, 0.05),
            "{:?} {truth}",
            explanation.findings
        );
        let cost =
            explanation.engines[0].steps.as_ref().unwrap().cost.per_prefilled_token.unwrap().value;
        assert!(is_within(cost, rules.per_prompt_token.as_millis_f64(), 0.1), "{cost}");
    }
}

#[test]
fn a_prefill_cost_below_the_noise_of_the_steps_is_not_reported() {
    let load = Load { requests: 16, concurrency: 4, spread: 0.0, ..LOAD };
    // Each 100 ms of the run takes longer or shorter at random, by up to the share `swing`.
    let cost = |per_prompt_token, swing: f64| {
        let rules = Stepping { per_prompt_token, ..healthy(ms(100)) };
        let stretch = |slice: u64| 1.0 + swing * ((digest(slice) % 2001) as f64 / 1000.0 - 1.0);
        let drifted = |at: Nanos| {
            let (slices, rest) = (at.0 / ms(100).0, Nanos(at.0 % ms(100).0));
            ms(100).times((0..slices).map(stretch).sum()) + rest.times(stretch(slices))
        };
        let mut streams = simulate(rules, load).streams;
        for stream in &mut streams {
            hold(stream, |nth, all| drifted(all[nth].at));
            (stream.start, stream.first_byte) = (drifted(stream.start), drifted(stream.first_byte));
        }
        explain([streams]).engines[0]
            .steps
            .as_ref()
            .unwrap()
            .cost
            .per_prefilled_token
            .map(|it| it.value)
    };
    assert!(is_within(cost(us(20), 0.0).unwrap(), 0.02, 0.1));
    assert_eq!(cost(us(20), 0.15), None);
    assert!(cost(ms(5), 0.15).is_some());
}

#[test]
fn chunks_that_no_stream_witnessed_are_counted() {
    let rules =
        Stepping { per_prompt_token: us(50), batch_tokens: Some(Tokens(256)), ..healthy(ms(10)) };
    explain_steps(rules, Load { input: 1500, spacing: Some(ms(400)), output: 24, ..LOAD });
}

#[test]
fn a_slow_first_step_is_not_taken_for_many_chunks() {
    let rules =
        Stepping { per_prompt_token: us(50), batch_tokens: Some(Tokens(256)), ..healthy(ms(10)) };
    let run = simulate(rules, Load { input: 600, ..LOAD });
    let mut streams = run.streams;
    for stream in &mut streams {
        hold(stream, |nth, all| all[nth].at + ms(400));
        stream.start += if stream.index < 16 { Nanos::ZERO } else { ms(400) };
    }
    assert!(explain([streams]).engines[0].steps.as_ref().unwrap().count <= run.log.len() as u64);
}

#[test]
fn a_wait_behind_other_prompts_is_no_wait_for_a_slot() {
    let rules =
        Stepping { per_prompt_token: us(40), batch_tokens: Some(Tokens(94)), ..healthy(ms(14)) };
    let explanation =
        explain_steps(rules, Load { concurrency: 32, input: 320, output: 24, ..LOAD });
    assert_eq!(causes(&explanation), [Cause::Prefill]);
}

#[test]
fn short_replies_show_steps_too() {
    explain_steps(healthy(ms(10)), Load { output: 10, requests: 600, ..LOAD });
}

#[test]
fn a_queue_is_found_with_its_number_of_slots() {
    for ((rules, load), slots) in settings().zip([2, 10, 8, 9, 12, 6, 3, 4]) {
        let explanation = explain_steps(Stepping { slots: Some(slots), ..rules }, load);
        assert_eq!(causes(&explanation), [Cause::Queue]);
        let evidence = explanation.findings[0].diagnosis.evidence;
        assert!(
            matches!(evidence, Evidence::Queue { full_at, .. } if full_at as usize == slots),
            "{evidence:?}"
        );
    }
}

#[test]
fn a_queue_in_which_few_requests_wait_is_found() {
    let load = Load { concurrency: 10, spread: 0.0, ..LOAD };
    let explanation =
        explain([simulate(Stepping { slots: Some(8), ..healthy(ms(10)) }, load).streams]);
    assert_eq!(
        (causes(&explanation), explanation.findings[0].diagnosis.confidence),
        (vec![Cause::Queue], Confidence::Likely),
        "{:?}",
        explanation.findings
    );
}

#[test]
fn whole_replies_and_long_prompts_are_no_queue() {
    let mut whole = simulate(healthy(ms(10)), Load { concurrency: 120, ..LOAD }).streams;
    whole.iter_mut().for_each(|it| it.bursts = it.bursts.split_off(it.bursts.len() - 1));
    let of_own_time = (0..200).map(|index| {
        let (start, input) =
            (ms(50 * index) + us(index * index * 977 % 40_000), 200 + index * 7919 % 3600);
        let bursts = (0..8).map(|nth| {
            CompactBurst::new(start + us(200 * input) + ms(50 + 10 * nth), 1, Nanos::ZERO)
        });
        Stream {
            index,
            start,
            first_byte: start,
            input: Tokens(input),
            bursts: bursts.collect(),
            ..Stream::default()
        }
    });
    for streams in [whole, of_own_time.collect()] {
        assert_eq!(causes(&explain([streams])), []);
    }
}

#[test]
fn prompts_that_stall_very_short_replies_show_the_steps() {
    let rules = Stepping { per_prompt_token: us(40), ..healthy(ms(10)) };
    let explanation = explain_steps(rules, Load { concurrency: 8, input: 1000, output: 5, ..LOAD });
    assert_eq!(causes(&explanation), [Cause::Prefill]);
}

#[test]
fn the_prompt_of_a_request_that_left_is_no_pause() {
    let rules = Stepping { per_prompt_token: us(40), ..healthy(ms(10)) };
    let streams =
        simulate(rules, Load { input: 3000, spacing: Some(ms(600)), output: 200, ..LOAD }).streams;
    let (left, stayed): (Vec<_>, _) = streams.into_iter().partition(|it| it.index % 3 == 1);
    let mut collector = Collector::with_limit(0);
    collector.streams.insert(0, stayed);
    collector.abandoned.insert(
        0,
        left.iter()
            .map(|it| AbandonedRequest { lifetime: it.start..it.first(), input: it.input })
            .collect(),
    );
    assert!(!causes(&collector.explain(&RunResult::default()).unwrap()).contains(&Cause::Pause));
}

#[test]
fn steps_whose_tokens_were_all_held_are_counted_once_and_are_no_pause() {
    let run = simulate(healthy(ms(4)), Load { concurrency: 8, spread: 0.0, ..LOAD });
    let mut streams = run.streams;
    for stream in &mut streams {
        let acknowledged = stream.first_byte + ms(41 + stream.index % 4);
        hold(stream, |nth, all| all[nth].at.max(acknowledged));
    }
    let explanation = explain([streams]);
    let steps = explanation.engines[0].steps.as_ref().unwrap();
    assert!(
        is_within(steps.count as f64, run.log.len() as f64, 0.02),
        "{} {}",
        steps.count,
        run.log.len()
    );
    assert_eq!((causes(&explanation), steps.largest_batch), (vec![Cause::Nagle], 8));
}

#[test]
fn pauses_are_found_with_their_length_and_period() {
    for (rules, load) in settings() {
        let rules = Stepping { pause: ms(120), pause_every: rules.step.times(90.0), ..rules };
        let explanation = explain_steps(rules, load);
        assert_eq!(causes(&explanation), [Cause::Pause]);
        let Evidence::Pause { median, period, .. } = explanation.findings[0].diagnosis.evidence
        else {
            unreachable!()
        };
        assert!(is_within(median.as_millis_f64(), 120.0, 0.02), "{median}");
        assert!(is_within(period.unwrap().as_secs_f64(), rules.pause_every.as_secs_f64(), 0.03));
    }
}

#[test]
fn a_slow_writer_is_found_and_hides_the_steps_once_it_falls_behind() {
    for step in STEPS {
        for (share, reason) in [(0.6, None), (1.5, Some("writer_behind"))] {
            let rules = Stepping { per_write: ms(step).times(share / 32.0), ..healthy(ms(step)) };
            let explanation =
                explain([simulate(rules, Load { concurrency: 32, requests: 240, ..LOAD }).streams]);
            assert_eq!(
                (causes(&explanation), no_steps(&explanation).map(<&str>::from)),
                (vec![Cause::FrontEnd], reason)
            );
        }
    }
}

#[test]
fn a_wait_for_an_acknowledgement_is_found() {
    for (rules, load) in
        settings().filter(|(rules, load)| rules.step < ms(20) || load.spacing.is_some())
    {
        let mut streams = simulate(rules, load).streams;
        for stream in &mut streams {
            let acknowledged = stream.first_byte + ms(41 + stream.index % 4);
            hold(stream, |nth, all| all[nth].at.max(acknowledged));
        }
        assert_eq!(causes(&explain([streams])), [Cause::Nagle], "{rules:?}");
    }
}

#[test]
fn a_first_token_that_takes_as_long_as_an_acknowledgement_is_no_such_wait() {
    assert_eq!(causes(&explain_steps(healthy(ms(20)), LOAD)), []);
    let mut streams = simulate(healthy(ms(20)), LOAD).streams;
    for stream in streams.iter_mut().skip(16).step_by(12) {
        hold(stream, |nth, all| all[nth].at + if nth == 0 { ms(3) } else { Nanos::ZERO });
    }
    assert_eq!(causes(&explain([streams])), []);
}

#[test]
fn a_usual_step_before_steps_with_prompts_shows_no_held_token() {
    for seed in 0..40 {
        let rules = Stepping { per_prompt_token: us(40), ..healthy(ms(16)) };
        let load = Load { concurrency: 32, input: 300, output: 40, requests: 96, seed, ..LOAD };
        assert_eq!(causes(&explain([simulate(rules, load).streams])), [Cause::Prefill], "{seed}");
    }
}

#[test]
fn a_proxy_that_holds_events_is_found() {
    for pile in [6, 1000] {
        let mut streams = simulate(healthy(ms(10)), LOAD).streams;
        for stream in &mut streams {
            hold(stream, |nth, all| all[((nth / pile + 1) * pile).min(all.len()) - 1].at);
        }
        let explanation = explain([streams]);
        assert_eq!(
            (causes(&explanation), no_steps(&explanation)),
            (vec![Cause::Buffering], Some(NoSteps::Buffered))
        );
    }
}

#[test]
fn a_server_that_makes_each_reply_at_once_is_no_proxy() {
    for spread in [0.0, 0.5] {
        let mut streams = simulate(healthy(ms(10)), Load { spread, ..LOAD }).streams;
        for stream in &mut streams {
            let ready = stream.start + ms(50 + stream.index * 7 % 30);
            hold(stream, |_, _| ready);
        }
        let explanation = explain([streams]);
        assert_eq!(
            (causes(&explanation), no_steps(&explanation)),
            (vec![], Some(NoSteps::WholeReplies))
        );
    }
}

#[test]
fn streams_that_send_at_every_twentieth_step_are_no_slow_writer() {
    let stream = |index: u64| {
        // The engine's steps are about 5 ms long, and drift alike for all streams.
        let step_end =
            |step: u64| ms(5 * step) + us((3000.0 * (step as f64 / 300.0).sin().abs()) as u64);
        let first = index * 105;
        let bursts =
            (1..=21).map(|nth| CompactBurst::new(step_end(first + 20 * nth), 1, Nanos::ZERO));
        let start = step_end(first + 19);
        Stream { index, start, first_byte: start, bursts: bursts.collect(), ..Stream::default() }
    };
    // Steps in which the streams follow each other closely enough to pass for one step's writing.
    let rules = Stepping { per_write: ms(10).times(0.6 / 32.0), ..healthy(ms(10)) };
    let in_steps = simulate(rules, Load { concurrency: 32, ..LOAD }).streams;
    for streams in [(0..60).map(stream).collect(), in_steps] {
        let causes_at = |tokens_per_event| {
            let (mut collector, mut run) = (Collector::with_limit(0), RunResult::default());
            collector.streams.insert(0, Vec::clone(&streams));
            (run.summary.counts.token_events, run.summary.counts.output_tokens) =
                (1, Tokens(tokens_per_event));
            causes(&collector.explain(&run).unwrap())
        };
        assert_eq!([causes_at(1), causes_at(20)], [vec![Cause::FrontEnd], vec![]]);
    }
}

#[test]
fn round_trips_and_repairs_are_the_networks() {
    let mut far = simulate(healthy(ms(10)), LOAD).streams;
    let mut lossy = far.clone();
    for stream in &mut far {
        hold(stream, |nth, all| all[nth].at + ms(60));
        (stream.round_trip, stream.first_byte) = (Some(ms(60)), stream.first_byte + ms(60));
    }
    for stream in lossy.iter_mut().step_by(3) {
        hold(stream, |nth, all| all[if (10..20).contains(&nth) { 20 } else { nth }].at);
        stream.lost_segments = 1;
    }
    for streams in [far, lossy] {
        assert_eq!(causes(&explain([streams])), [Cause::Network]);
    }
}

#[test]
fn repeated_prefixes_that_cost_as_much_as_new_ones_are_misses() {
    let rules = Stepping { per_prompt_token: us(25), ..healthy(ms(10)) };
    let streams = simulate(rules, Load { input: 600, ..LOAD }).streams;
    let first_cause = |adjust: fn(&mut Stream)| {
        let mut streams = streams.clone();
        streams.iter_mut().filter(|it| it.index % 8 > 0).for_each(adjust);
        explain([streams]).findings.first().map(|it| (it.cause, it.diagnosis.confidence))
    };
    let missed = first_cause(|it| it.repeated = it.input - Tokens(20));
    assert_eq!(missed, Some((Cause::CacheMiss, Confidence::Likely)));
    let counted =
        first_cause(|it| (it.repeated, it.cached) = (it.input - Tokens(20), Some(Tokens::ZERO)));
    assert_eq!(counted, Some((Cause::CacheMiss, Confidence::Measured)));
    let hit = first_cause(|it| (it.repeated, it.input) = (Tokens(4000), it.input + Tokens(4000)));
    assert_eq!(hit, Some((Cause::Prefill, Confidence::Likely)));
}

#[test]
fn late_reads_are_the_clients_and_no_pause_or_proxy() {
    let mut streams = simulate(healthy(ms(10)), LOAD).streams;
    for stream in &mut streams {
        hold(stream, |nth, all| Nanos(all[nth].at.0.next_multiple_of(ms(100).0)));
        stream.bursts.iter_mut().for_each(|it| *it = CompactBurst::new(it.at, it.events, ms(99)));
    }
    let explanation = explain([streams]);
    assert_eq!(
        (causes(&explanation), no_steps(&explanation)),
        (vec![Cause::Client], Some(NoSteps::UncertainStamps))
    );
}

#[test]
fn late_sends_alone_show_no_negative_share_of_uncertain_stamps() {
    let mut streams = simulate(healthy(ms(10)), LOAD).streams;
    streams.iter_mut().for_each(|stream| stream.send_lag = ms(200));
    let (mut collector, mut run) = (Collector::with_limit(0), RunResult::default());
    collector.streams.insert(0, streams);
    run.summary.audit.causes.push(metrics::Cause::Recorded);
    let explanation = collector.explain(&run).unwrap();
    assert_eq!(causes(&explanation), [Cause::Client]);
    let evidence = explanation.findings[0].diagnosis.evidence;
    assert!(evidence.to_string().starts_with("0.0% of the stamps"), "{evidence}");
    let json = serde_json::to_string(&evidence).unwrap();
    assert!(json.starts_with(r#"{"uncertain_share":0.0,"#), "{json}");
}

#[test]
fn streams_that_keep_their_own_time_have_no_steps() {
    let stream = |index: u64, start: Nanos| {
        let at = |nth: u64| start + ms(50 + 10 * nth) + us((index * 7 + nth * 13) % 20);
        let bursts = (0..40).map(|nth| CompactBurst::new(at(nth), 1, Nanos::ZERO)).collect();
        Stream { index, start, first_byte: start, bursts, ..Stream::default() }
    };
    let in_waves = |index| ms(441 * (index / 16)) + us(30 * (index % 16));
    let evenly = |index| us(10_625 * index);
    let unevenly = |index| ms(25 * index) + us(index * index * 977 % 20_000);
    let shifting = |index| us(30 * (index % 16)) + ms(100 * (index / 16)) + us(1100 * (index / 16));
    for start in [in_waves, evenly, unevenly, shifting] {
        let explanation = explain([(0..160).map(|index| stream(index, start(index))).collect()]);
        assert_eq!(
            (causes(&explanation), no_steps(&explanation)),
            (vec![], Some(NoSteps::OwnTime))
        );
    }
}

#[test]
fn one_stream_at_a_time_shows_no_steps() {
    let explanation = explain([simulate(healthy(ms(10)), Load { concurrency: 1, ..LOAD }).streams]);
    assert_eq!(
        (causes(&explanation), no_steps(&explanation)),
        (vec![], Some(NoSteps::TooFewTogether))
    );
}

#[test]
fn engines_are_told_apart_by_address_and_behind_one() {
    let of = |rules, seed| simulate(rules, Load { seed, ..LOAD }).streams;
    let (first, second) = (of(healthy(ms(10)), 1), of(healthy(us(10_300)), 2));
    let behind_one = explain([[first.clone(), second].concat()]);
    assert_eq!((causes(&behind_one), behind_one.engines.len()), (vec![], 2));
    let apart = explain([first, of(Stepping { slots: Some(4), ..healthy(ms(10)) }, 2)]);
    assert!(apart.engines.iter().all(|server| server.steps.is_ok()));
    assert_eq!((causes(&apart), apart.findings[0].engine), (vec![Cause::Queue], 1));
}

#[test]
fn findings_are_ranked_by_the_time_that_they_take() {
    for (slots, pause, order) in
        [(4, 60, [Cause::Queue, Cause::Pause]), (13, 500, [Cause::Pause, Cause::Queue])]
    {
        let rules = Stepping {
            slots: Some(slots),
            pause: ms(pause),
            pause_every: ms(1000),
            ..healthy(ms(10))
        };
        assert_eq!(causes(&explain_steps(rules, LOAD)), order);
    }
}

proptest! {
    #[test]
    fn all_time_is_attributed_once_whatever_the_streams(
        drawn in prop::collection::vec((0..50_000_u64, prop::collection::vec((0..20_000_u64, 1..3_u32), 1..30)), 0..24),
        scale in prop::sample::select(vec![0, 1, 1000, u64::MAX / 100_000]),
    ) {
        let streams = Vec::from_iter(drawn.into_iter().map(|(start, gaps)| {
            let (start, mut at) = (Nanos(start * scale), Nanos(start * scale));
            let bursts = gaps.into_iter().map(|(gap, events)| {
                at += Nanos(gap * scale);
                CompactBurst::new(at, events, Nanos::ZERO)
            });
            Stream { start, first_byte: start, bursts: bursts.collect(), input: Tokens(9), ..Stream::default() }
        }));
        let whole: Nanos = streams.iter().map(|it| it.last() - it.start).sum();
        prop_assert_eq!(explain([streams]).breakdown().total(Phase::Whole), whole);
    }
}
