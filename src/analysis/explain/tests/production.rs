//! The causes of production servers: a full KV cache, replicas, long tails, stream intervals and
//! disaggregated prefill. Also what the server's metrics and other clients' stamps change.

use super::simulation::{
    LOAD, Load, causes, explain, explain_run, healthy, hold, ms, simulate, us,
};
use crate::analysis::explain::breakdown::Category;
use crate::analysis::explain::finding::{Confidence, Evidence};
use crate::analysis::explain::steps::NoSteps;
use crate::analysis::explain::{Cause, Explanation, Stream, TailMetric, other_clients};
use crate::metrics::{DetailedRequest, RunResult, ServerFigures, Source};
use crate::mock::Stepping;
use crate::record::{Nanos, Tokens};

const LONG_REPLIES: Load = Load { input: 60, output: 200, requests: 80, ..LOAD };

fn with_cache(tokens: u64) -> Stepping {
    Stepping { kv_tokens: Some(Tokens(tokens)), ..healthy(ms(10)) }
}

fn first_evidence(explanation: &Explanation) -> Evidence {
    explanation.findings[0].diagnosis.evidence
}

#[test]
fn preemptions_are_counted_and_give_the_size_of_the_cache() {
    for (seed, (size, spacing)) in (0..).zip([(1500, None), (2200, None), (1500, Some(ms(170)))]) {
        let run = simulate(with_cache(size), Load { seed, spacing, ..LONG_REPLIES });
        let logged: usize = run.log.iter().map(|(_, step)| step.preempted).sum();
        let explanation = explain([run.streams]);
        assert_eq!(causes(&explanation), [Cause::Preemption]);
        let Evidence::Preemption(found) = first_evidence(&explanation) else { panic!() };
        assert!((logged * 8 / 10..=logged).contains(&found.preemptions), "{found:?} of {logged}");
        assert!(found.cache_tokens.unwrap().0.abs_diff(size) < size / 20, "{found:?}");
        assert!(found.recomputing.is_some());
    }
}

#[test]
fn a_wait_for_room_is_no_queue_even_without_a_preemption() {
    for seed in 0..6 {
        let rules = Stepping { per_prompt_token: us(1), ..with_cache(20_000) };
        let load = Load { input: 3000, output: 20, concurrency: 12, seed, ..LOAD };
        assert_eq!(
            causes(&explain([simulate(rules, load).streams])),
            [Cause::Preemption],
            "{seed}"
        );
    }
}

#[test]
fn tokens_without_an_event_are_no_preemption() {
    for has_usage in [true, false] {
        let mut streams = simulate(healthy(ms(10)), LONG_REPLIES).streams;
        for stream in streams.iter_mut().step_by(2) {
            let from = 10 + stream.index as usize % 50;
            stream.bursts.drain(from..from + 30);
            stream.output = if has_usage { stream.output } else { Tokens(stream.events()) };
        }
        assert_eq!(causes(&explain([streams])), []);
    }
}

#[test]
fn a_queue_that_only_the_tail_meets_is_a_finding() {
    let load = Load { requests: 400, spacing: Some(ms(110)), output: 100, seed: 2, ..LOAD };
    let explanation =
        explain([simulate(Stepping { slots: Some(14), ..healthy(ms(10)) }, load).streams]);
    assert_eq!(causes(&explanation), [Cause::Queue]);
    let (finding, tail) = (&explanation.findings[0], &explanation.tails[0]);
    assert!(finding.share < 0.02 && finding.tail.unwrap().0 == TailMetric::Ttft, "{finding:?}");
    let slowest = explanation.engines[0].streams.iter().max_by_key(|it| it.ttft()).unwrap();
    assert_eq!(
        (tail.worst[0].index, tail.worst[0].cause),
        (slowest.index, Category::Lost(Cause::Queue))
    );
}

#[test]
fn a_queue_is_found_after_a_slow_start() {
    let load = Load { concurrency: 6, requests: 24, output: 24, ..LOAD };
    let mut streams = simulate(Stepping { slots: Some(4), ..healthy(ms(10)) }, load).streams;
    for stream in &mut streams {
        hold(stream, |nth, all| all[nth].at + ms(130));
        stream.start += if stream.index < 6 { Nanos::ZERO } else { ms(130) };
    }
    assert_eq!(causes(&explain([streams])), [Cause::Queue]);
}

#[test]
fn a_tail_of_the_opening_burst_is_named_but_is_no_finding() {
    let load = Load { concurrency: 32, requests: 400, input: 500, output: 300, ..LOAD };
    let explanation = explain([simulate(healthy(ms(10)), load).streams]);
    let tail = &explanation.tails[0];
    assert!(tail.is_long() && tail.is_opening_burst && causes(&explanation).is_empty(), "{tail:?}");
}

#[test]
fn context_has_a_cost_of_its_own_and_the_commonest_batch_has_a_time() {
    let rules = Stepping {
        per_stream: us(300),
        per_context_token: Nanos(400),
        per_prompt_token: us(2),
        ..healthy(ms(10))
    };
    let load = Load { input: 2000, spread: 0.9, spacing: Some(ms(200)), ..LOAD };
    let explanation = explain([simulate(rules, load).streams]);
    let cost = explanation.engines[0].steps.as_ref().unwrap().cost;
    let terms = [cost.constant, cost.per_stream, cost.per_context_token, cost.per_prefilled_token];
    for (term, truth) in terms.into_iter().zip([10.0, 0.3, 4e-4, 2e-3]) {
        assert!((term.unwrap().value / truth - 1.0).abs() < 0.1, "{cost}");
    }
    let queued = explain([simulate(Stepping { slots: Some(5), ..rules }, LOAD).streams]);
    let by_batch = &queued.engines[0].steps.as_ref().unwrap().by_batch;
    assert_eq!(by_batch.iter().max_by_key(|size| size.steps).unwrap().streams, 5);
}

#[test]
fn a_stream_interval_hides_the_steps_but_not_prefill_and_is_no_fault() {
    for (interval, concurrency, spread) in
        [(10, 64, 0.4), (20, 4, 0.1), (50, 16, 0.0), (50, 8, 0.4)]
    {
        let rules = Stepping { stream_interval: Tokens(interval), ..healthy(ms(5)) };
        let load = Load { concurrency, spread, output: 400, requests: 4 * concurrency, ..LOAD };
        let explanation = explain([simulate(rules, load).streams]);
        assert_eq!(causes(&explanation), []);
        assert_eq!(
            explanation.engines[0].steps.as_ref().err(),
            Some(&NoSteps::StreamInterval(interval))
        );
    }
    let rules =
        Stepping { stream_interval: Tokens(50), per_prompt_token: us(40), ..healthy(ms(5)) };
    let load = Load { input: 1000, output: 300, ..LOAD };
    assert_eq!(causes(&explain([simulate(rules, load).streams])), [Cause::Prefill]);
}

#[test]
fn several_writers_that_merge_tokens_are_the_front_end() {
    for writers in [1, 2, 4] {
        let per_write = ms(10).times(2.5 * writers as f64 / 64.0);
        let rules = Stepping { writers, per_write, merges_tokens: true, ..healthy(ms(10)) };
        let load = Load { concurrency: 64, requests: 256, output: 100, ..LOAD };
        assert_eq!(
            causes(&explain([simulate(rules, load).streams])),
            [Cause::FrontEnd],
            "{writers}"
        );
    }
}

#[test]
fn a_wait_at_a_prefill_worker_is_prefill_and_no_queue() {
    for (seed, spread) in [(0, 0.5), (1, 0.0), (2, 0.2)] {
        let rules =
            Stepping { separate_prefill: true, per_prompt_token: us(50), ..healthy(ms(10)) };
        let explanation =
            explain([simulate(rules, Load { input: 1500, spread, seed, ..LOAD }).streams]);
        assert_eq!(causes(&explanation), [Cause::Prefill]);
        assert!(explanation.findings[0].advice().any.contains("prefill workers"));
    }
}

#[test]
fn a_slow_replica_is_named_by_its_clock_its_header_or_its_address() {
    let replica = |step, seed| {
        let load = Load { spacing: Some(ms(150)), requests: 80, seed, ..LOAD };
        simulate(Stepping { wander: 0.03, ..healthy(ms(step)) }, load).streams
    };
    let (fast, slow) = (replica(10, 1), replica(20, 2));
    let named = |streams: &[Stream], name: &str| {
        Vec::from_iter(streams.iter().map(|it| Stream { header: Some(name.into()), ..it.clone() }))
    };
    let by_header = explain([[named(&fast, "a"), named(&slow, "b")].concat()]);
    assert_eq!(by_header.engines[1].id.header.as_deref(), Some("b"));
    for explanation in
        [explain([[&fast[..], &slow].concat()]), by_header, explain([fast.clone(), slow])]
    {
        assert_eq!(causes(&explanation), [Cause::Imbalance]);
        let named = explanation.engines[explanation.findings[0].engine].steps.as_ref().unwrap();
        assert!(named.median.distance_to(ms(20)) < ms(1));
    }
    assert_eq!(causes(&explain([fast.clone(), replica(10, 3)])), []);
    let (odd, even) = fast.iter().cloned().partition::<Vec<_>, _>(|it| it.index % 2 == 1);
    assert_eq!(explain([[named(&odd, "hit"), named(&even, "miss")].concat()]).engines.len(), 1);
}

#[test]
fn the_servers_metrics_confirm_a_finding_or_overrule_it() {
    let with = |rules, load, server: ServerFigures| {
        let mut run = RunResult {
            server: Some(ServerFigures { covers_run: true, ..server }),
            ..RunResult::default()
        };
        run.summary.counts.completed = 120;
        let explanation = explain_run([simulate(rules, load).streams], &run);
        let first = explanation.findings.first().map(|it| (it.cause, it.diagnosis.confidence));
        (first, explanation.overruled)
    };
    let preempted = |count| ServerFigures { preemptions: Some(count), ..ServerFigures::default() };
    let measured = |cause| (Some((cause, Confidence::Measured)), vec![]);
    assert_eq!(with(with_cache(1500), LONG_REPLIES, preempted(90)), measured(Cause::Preemption));
    assert!(with(with_cache(1500), LONG_REPLIES, preempted(0)).1.contains(&Cause::Preemption));
    let slots = Stepping { slots: Some(4), ..healthy(ms(10)) };
    let queued = |mean| ServerFigures { mean_queue_time: Some(mean), ..ServerFigures::default() };
    assert_eq!(with(slots, LOAD, queued(ms(1400))), measured(Cause::Queue));
    assert_eq!(with(slots, LOAD, queued(ms(1))), (None, vec![Cause::Queue]));
}

#[test]
fn another_clients_stall_is_not_the_servers_but_a_real_pause_is() {
    let of_other_client = |streams: Vec<Stream>| {
        let request = |it: &Stream| DetailedRequest {
            index: it.index,
            start: it.start,
            events: it.bursts.iter().flat_map(|it| vec![it.at; it.events as usize]).collect(),
            input: it.input,
            output: it.output,
            cached: None,
            is_success: true,
        };
        let streams = other_clients::streams(&Vec::from_iter(streams.iter().map(request)));
        causes(&explain_run(
            [streams],
            &RunResult { source: Source::ForeignResult, ..RunResult::default() },
        ))
    };
    let mut late = simulate(healthy(ms(10)), LOAD).streams;
    let after_stall = |at: Nanos| at.max(Nanos(at.0 - at.0 % ms(1000).0) + ms(150));
    late.iter_mut().for_each(|stream| hold(stream, |nth, all| after_stall(all[nth].at)));
    assert!(of_other_client(late).iter().all(|cause| *cause == Cause::Client));
    let paused = Stepping { pause: ms(150), pause_every: ms(1000), ..healthy(ms(10)) };
    assert_eq!(of_other_client(simulate(paused, LOAD).streams), [Cause::Pause]);
    let slow_to_read = Stepping { per_write: us(400), ..healthy(ms(10)) };
    assert_eq!(of_other_client(simulate(slow_to_read, LOAD).streams), []);
}
