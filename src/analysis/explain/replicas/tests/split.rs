use super::fleet::{FLEET, Fleet, Routing, Simulated};
use crate::analysis::explain::engine::engines_at;
use crate::analysis::explain::replicas::overlap::are_distinct;
use crate::analysis::explain::replicas::split;
use crate::analysis::explain::steps::{Candidates, common_clock};
use crate::analysis::explain::{CompactBurst, Stream};
use crate::record::Nanos;

const SEEDS: u64 = 10;
const ONE: Fleet = Fleet { steps: &[10.0], load: 12.0, ..FLEET };

/// Whether `split` finds the right number of engines, and puts 90% of the streams with their own.
fn is_split_rightly(run: &Simulated, engines: usize) -> bool {
    let Some(groups) = split(&run.streams) else { return false };
    assert!(groups.iter().all(|group| group.is_sorted()));
    let mut all = groups.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..run.streams.len()));
    let commonest = |group: &Vec<usize>| {
        (0..engines).map(|it| group.iter().filter(|nth| run.owners[**nth] == it).count()).max()
    };
    groups.len() == engines
        && groups.iter().filter_map(commonest).sum::<usize>() * 10 >= all.len() * 9
}

fn assert_split(fleets: &[Fleet]) {
    for (nth, fleet) in fleets.iter().enumerate() {
        let right =
            (0..SEEDS).filter(|seed| is_split_rightly(&fleet.run(*seed), fleet.steps.len()));
        let right = right.count() as u64;
        assert!(
            right * 10 >= SEEDS * 9,
            "fleet {nth} was split rightly in {right} of {SEEDS} runs"
        );
    }
}

fn assert_never_split(fleets: &[Fleet]) {
    for (nth, fleet) in fleets.iter().enumerate() {
        for seed in 0..SEEDS {
            assert_eq!(split(&fleet.run(seed).streams), None, "fleet {nth}, seed {seed}");
        }
    }
}

#[test]
fn equal_engines_are_told_apart_at_any_load() {
    assert_split(&[
        FLEET,
        Fleet { load: 1.5, ..FLEET },
        Fleet { load: 4.0, is_closed: true, ..FLEET },
        Fleet { steps: &[25.0; 2], load: 100.0, requests: 600, is_closed: true, ..FLEET },
        Fleet { steps: &[10.0; 8], requests: 240, routing: Routing::LeastBusy, ..FLEET },
    ]);
}

#[test]
fn an_engine_is_known_by_its_pace_after_it_was_idle() {
    let sparse = Fleet { load: 1.5, routing: Routing::Random, ..FLEET };
    assert_split(&[
        Fleet { steps: &[10.0, 14.0], ..sparse },
        Fleet { steps: &[10.0, 20.0, 60.0], ..sparse },
    ]);
}

#[test]
fn engines_are_told_apart_through_noise() {
    assert_split(&[
        Fleet { jitter: 0.5, ..FLEET },
        Fleet { per_write: 0.2, writers: 2, ..FLEET },
        Fleet { whole_millis: true, ..FLEET },
        Fleet { per_prompt_token: 0.05, ..FLEET },
        Fleet { preemption: 0.02, merging: 0.05, ..FLEET },
        Fleet { steps: &[700.0; 2], wander: 0.3, per_stream: 0.1, neighbour: 0.5, ..FLEET },
    ]);
}

#[test]
fn one_engine_is_not_split_by_idle_times_or_preemption() {
    assert_never_split(&[ONE, Fleet { load: 2.0, ..ONE }, Fleet { preemption: 0.1, ..ONE }]);
}

#[test]
fn one_engine_is_not_split_by_its_writers() {
    assert_never_split(&[
        Fleet { per_write: 1.2, ..ONE },
        Fleet { writers: 2, per_write: 1.3, ..ONE },
        Fleet { writers: 3, per_write: 3.0, ..ONE },
        Fleet { writers: 2, jitter: 4.0, ..ONE },
        Fleet { writers: 2, merging: 0.5, ..ONE },
    ]);
}

#[test]
fn one_engine_is_not_split_by_a_stream_interval() {
    assert_never_split(&[
        Fleet { interval: 2, ..ONE },
        Fleet { interval: 2, preemption: 0.05, ..ONE },
        Fleet { interval: 2, merging: 0.05, wander: 0.4, ..ONE },
        Fleet { interval: 3, per_prompt_token: 0.02, ..ONE },
        Fleet { interval: 3, per_prompt_token: 0.02, per_stream: 0.1, wander: 0.15, ..ONE },
        Fleet { interval: 8, output: 200.0, load: 24.0, ..ONE },
    ]);
}

#[test]
fn streams_that_keep_their_own_time_are_not_split() {
    let alone = Fleet { steps: &[10.0; 40], routing: Routing::LeastBusy, load: 0.4, ..FLEET };
    assert_never_split(&[alone, Fleet { wander: 0.005, ..alone }]);
    // These streams are punctual, and fall into three groups by the phase at which they started.
    let punctual = |nth: u64| {
        let start = Nanos::from_micros(nth * 50_000 + nth % 3 * 3_300);
        let burst =
            |it: u64| CompactBurst::new(start + Nanos::from_millis(10 * it), 1, Nanos::ZERO);
        Stream { start, bursts: (1..60).map(burst).collect(), ..Stream::default() }
    };
    assert_eq!(split(&Vec::from_iter((0..100).map(punctual))), None);
}

#[test]
fn streams_without_gaps_are_not_split() {
    assert_eq!(split(&[]), None);
    for (at, events) in [(Nanos::ZERO, 0), (Nanos::ZERO, 1), (Nanos::ZERO, 20), (Nanos::MAX, 20)] {
        let bursts = vec![CompactBurst::new(at, 1, Nanos::ZERO); events];
        assert_eq!(split(&vec![Stream { bursts, ..Stream::default() }; 50]), None);
    }
}

#[test]
fn two_engines_with_short_replies_never_pass_for_one_or_for_three() {
    let short = Fleet { per_prompt_token: 0.005, input: 300.0, is_closed: true, ..FLEET };
    for (output, jitter) in [(8.0, 0.05), (12.0, 0.3), (16.0, 0.5)] {
        for seed in 0..SEEDS {
            let run = Fleet { output, jitter, load: 6.0, requests: 300, ..short }.run(seed);
            let found = engines_at(0, run.streams, true);
            assert!(found.len() <= 2, "{} engines, with seed {seed}", found.len());
            if let [(_, streams)] = &found[..] {
                let candidates = Candidates::of(streams, Nanos::from_millis(10), |_| false);
                assert!(common_clock::check(&candidates).is_err(), "{output} tokens, seed {seed}");
            }
        }
    }
}

#[test]
fn pieces_of_one_engine_are_not_distinct() {
    let one = ONE.run(0).streams;
    let dealt = |owner: fn(usize) -> usize| {
        [0, 1].map(|group| Vec::from_iter((0..one.len()).filter(|nth| owner(*nth) == group)))
    };
    assert!(!are_distinct(&one, &dealt(|nth| nth % 2)));
    assert!(!are_distinct(&one, &dealt(|nth| usize::from(nth < 60))));
    let two = FLEET.run(0).streams;
    assert!(are_distinct(&two, &dealt(|nth| nth % 2)));
}
