use super::*;

fn ms(millis: u64) -> Nanos {
    Nanos::from_millis(millis)
}

fn plain() -> Stepping {
    Stepping { step: ms(10), ..Stepping::default() }
}

/// What an engine did with requests that all arrived at time zero.
struct Served {
    /// Each event's stream, time in milliseconds and tokens.
    events: Vec<(char, u64, u64)>,
    steps: Vec<StepTruth>,
    preempted: Vec<char>,
    metrics: Metrics,
}

fn job(input: u64, output: u64) -> Job {
    Job { input: Tokens(input), cached: Tokens::ZERO, output: Tokens(output) }
}

fn submit(config: Stepping, jobs: &[(char, u64, u64)]) -> Engine<char> {
    let mut engine = Engine::new(config);
    for &(id, input, output) in jobs {
        engine.submit(id, job(input, output), Instant::default());
    }
    engine
}

fn finish(mut engine: Engine<char>) -> Served {
    let (mut events, mut steps, mut preempted) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(progress) = engine.advance(engine.due()) {
        events.extend(progress.events.iter().map(|it| (it.id, it.at.0.0 / ms(1).0, it.tokens.0)));
        steps.extend(progress.step);
        preempted.extend(progress.preempted);
    }
    events.sort_by_key(|&(id, at, _)| (at, id));
    Served { events, steps, preempted, metrics: engine.metrics() }
}

fn serve(config: Stepping, jobs: &[(char, u64, u64)]) -> Served {
    finish(submit(config, jobs))
}

impl Served {
    fn of(&self, id: char) -> Vec<(u64, u64)> {
        self.events.iter().filter(|it| it.0 == id).map(|it| (it.1, it.2)).collect()
    }
}

#[test]
fn a_long_prompt_is_prefilled_in_chunks_and_the_rest_wait_for_slots() {
    let config = Stepping {
        per_stream: ms(1),
        per_prompt_token: ms(2),
        batch_tokens: Some(Tokens(4)),
        slots: Some(2),
        ..plain()
    };
    let mut engine = submit(config, &[('a', 1, 3), ('b', 6, 1), ('c', 0, 1)]);
    assert!(engine.advance(Instant(ms(12))).is_none());
    let served = finish(engine);
    assert_eq!(
        served.events,
        [('a', 13, 1), ('a', 33, 1), ('a', 49, 1), ('b', 49, 1), ('c', 60, 1)]
    );
    assert_eq!(served.metrics.totals.queue, ms(13 + 49));
}

#[test]
fn a_full_cache_preempts_the_newest_stream_which_goes_first_and_is_computed_again() {
    let config = Stepping { kv_tokens: Some(Tokens(13)), ..plain() };
    let served = serve(config, &[('a', 4, 5), ('b', 4, 4), ('c', 8, 1)]);
    assert_eq!(served.preempted, ['b']);
    assert_eq!(served.of('a'), [10, 20, 30, 40, 50].map(|at| (at, 1)));
    assert_eq!(served.of('b'), [20, 30, 60, 70].map(|at| (at, 1)));
    assert_eq!(served.of('c'), [(80, 1)]);
    let steps = Vec::from_iter(served.steps.iter().map(|it| (it.prefill_tokens.0, it.preempted)));
    assert_eq!(steps, [(4, 0), (4, 0), (0, 0), (0, 1), (0, 0), (6, 0), (0, 0), (8, 0)]);
    let totals = served.metrics.totals;
    assert_eq!((totals.preemptions, totals.requests), (1, 3));
    assert_eq!((totals.input, totals.output), (Tokens(16), Tokens(10)));
}

#[test]
fn a_request_that_is_larger_than_the_cache_runs_alone() {
    let config = Stepping { kv_tokens: Some(Tokens(2)), ..plain() };
    let served = serve(config, &[('a', 9, 2), ('b', 9, 1)]);
    assert_eq!(served.events, [('a', 10, 1), ('a', 20, 1), ('b', 30, 1)]);
}

#[test]
fn steps_grow_with_the_context() {
    let served = serve(Stepping { per_context_token: ms(1), ..plain() }, &[('a', 5, 3)]);
    assert_eq!(served.of('a'), [(15, 1), (31, 1), (48, 1)]);
}

#[test]
fn each_stream_counts_its_interval_from_its_own_first_token() {
    let config = Stepping { stream_interval: Tokens(3), ..plain() };
    let served = serve(config, &[('a', 1, 8), ('b', 1, 6)]);
    assert_eq!(served.of('a'), [(10, 1), (40, 3), (70, 3), (80, 1)]);
    assert_eq!(served.of('b'), [(20, 1), (50, 3), (70, 2)]);
}

#[test]
fn a_writer_that_is_behind_merges_tokens_only_if_asked_and_more_writers_keep_up() {
    let (slow, jobs) = (Stepping { per_write: ms(9), ..plain() }, [('a', 1, 60), ('b', 1, 60)]);
    let behind = serve(slow, &jobs);
    assert_eq!((behind.events.len(), behind.of('b').last()), (120, Some(&(1091, 1))));
    let merged = serve(Stepping { merges_tokens: true, ..slow }, &jobs);
    for id in ['a', 'b'] {
        let events = merged.of(id);
        assert_eq!(events.iter().map(|it| it.1).sum::<u64>(), 60);
        assert!(events.len() < 40 && events.iter().all(|it| it.0 < 640), "{events:?}");
    }
    let shared = serve(Stepping { merges_tokens: true, writers: 2, ..slow }, &jobs);
    assert_eq!(shared.of('a'), Vec::from_iter((1..=60).map(|nth| (nth * 10 + 9, 1))));
}

#[test]
fn a_prefill_worker_takes_prompts_in_turn_and_leaves_the_steps_alone() {
    let config = Stepping { separate_prefill: true, per_prompt_token: ms(1), ..plain() };
    let served = serve(config, &[('a', 5, 6), ('b', 22, 2), ('c', 3, 1)]);
    assert_eq!(served.of('a'), [15, 25, 35, 45, 55, 65].map(|at| (at, 1)));
    assert_eq!((served.of('b'), served.of('c')), (vec![(47, 1), (65, 1)], vec![(60, 1)]));
    assert!(served.steps.iter().all(|step| step.prefill_tokens == Tokens::ZERO));
}

#[test]
fn an_aborted_prompt_gives_no_token_to_the_next_request_with_its_id() {
    let mut engine = submit(Stepping { separate_prefill: true, ..plain() }, &[('a', 1, 5)]);
    engine.abort('a');
    engine.submit('a', job(1, 1), Instant::default());
    assert_eq!(finish(engine).events, [('a', 20, 1)]);
}

#[test]
fn replicas_wander_apart_within_the_given_share() {
    let [first, second] = [0, 1].map(|replica| {
        let mut engine = Engine::replica(Stepping { wander: 0.03, ..plain() }, replica, 7);
        engine.submit('a', job(1, 1), Instant::default());
        let end = engine.due().0;
        assert_eq!(finish(engine).steps[0].replica, replica);
        assert!(end.distance_to(ms(10)) <= Nanos::from_micros(300));
        end
    });
    assert_ne!(first, second);
}
