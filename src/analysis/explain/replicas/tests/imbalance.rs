use super::fleet::{FLEET, Fleet, Routing};
use crate::analysis::explain::Stream;
use crate::analysis::explain::replicas::ImbalanceKind::{Overloaded, Slower};
use crate::analysis::explain::replicas::{Imbalance, ImbalanceKind, imbalances, split};

const SEEDS: u64 = 10;

fn compare(engines: &[Vec<Stream>]) -> Vec<Imbalance> {
    imbalances(&Vec::from_iter(engines.iter().map(Vec::as_slice)))
}

fn assert_named(fleets: &[Fleet], expected: &[(usize, ImbalanceKind)]) {
    for (nth, fleet) in fleets.iter().enumerate() {
        for seed in 0..SEEDS {
            let found = compare(&fleet.run(seed).by_engine());
            let named = Vec::from_iter(found.iter().map(|it| (it.engine, it.kind)));
            assert_eq!(named, expected, "fleet {nth}, seed {seed}");
        }
    }
}

#[test]
fn a_replica_that_is_30_percent_slower_is_named() {
    let slow = Fleet { steps: &[10.0, 13.0], requests: 100, ..FLEET };
    let fleets = [
        slow,
        Fleet { load: 0.3, ..slow },
        Fleet { per_stream: 0.05, ..slow },
        Fleet { drift: 0.3, ..slow },
        Fleet { per_prompt_token: 0.03, ..slow },
        Fleet { slots: 6, ..slow },
        Fleet { steps: &[10.0, 13.0, 10.0, 10.0], routing: Routing::Random, ..slow },
    ];
    assert_named(&fleets, &[(1, Slower)]);
}

#[test]
fn a_slow_replica_is_described() {
    let engines = Fleet { steps: &[10.0, 10.0, 20.0], per_stream: 0.0, ..FLEET }.run(0).by_engine();
    let [found] = &compare(&engines)[..] else { panic!("one replica is slow") };
    assert!((found.pace.as_millis_f64() - 20.0).abs() < 0.5, "{found:?}");
    assert!((found.peers_pace.as_millis_f64() - 10.0).abs() < 0.5, "{found:?}");
    assert!((found.request_share - 1.0 / 3.0).abs() < 1e-9, "{found:?}");
    assert!((found.excess_of_gaps - 0.5).abs() < 0.05, "{found:?}");
    assert!((found.excess_of_ttft - 0.5).abs() < 0.1, "{found:?}");
    let is_own = |index| engines[2].iter().any(|stream| Some(stream.index) == index);
    assert_eq!(found.moments.iter().filter(|it| is_own(it.request)).count(), 3);
}

#[test]
fn a_replica_that_gets_too_many_requests_is_named_only_if_they_take_longer() {
    let favoured = Fleet { routing: Routing::Favouring(0.8), ..FLEET };
    let strained = [Fleet { per_stream: 0.06, ..favoured }, Fleet { slots: 6, ..favoured }];
    assert_named(&strained, &[(0, Overloaded)]);
    assert_named(&[favoured], &[]);
}

#[test]
fn one_fast_replica_makes_the_others_slow_only_if_it_is_far_faster() {
    assert_named(&[Fleet { steps: &[10.0, 13.0, 13.0], ..FLEET }], &[]);
    assert_named(&[Fleet { steps: &[10.0, 20.0, 20.0], ..FLEET }], &[(1, Slower), (2, Slower)]);
}

#[test]
fn a_replica_with_longer_prompts_is_not_slower() {
    let long = Fleet { first_input: 10.0, per_context_token: 0.001, load: 0.3, ..FLEET };
    assert_named(&[long, Fleet { per_context_token: 0.0001, load: 3.0, ..long }], &[]);
}

#[test]
fn equal_replicas_raise_at_most_one_false_alarm_in_100_runs() {
    let random = Fleet { routing: Routing::Random, per_stream: 0.1, requests: 80, ..FLEET };
    let fleets = [
        random,
        Fleet { requests: 20, neighbour: 0.5, ..random },
        Fleet { slots: 6, per_stream: 0.005, ..random },
        Fleet { load: 1.5, neighbour: 0.5, drift: 0.3, ..random },
        Fleet { steps: &[10.0; 4], load: 1.5, ..random },
    ];
    let alarms = |fleet: &Fleet, seed| {
        let run = fleet.run(seed);
        let pick = |group: &Vec<usize>| group.iter().map(|nth| run.streams[*nth].clone()).collect();
        let by_clock = Vec::from_iter(split(&run.streams).unwrap_or_default().iter().map(pick));
        !compare(&run.by_engine()).is_empty() || !compare(&by_clock).is_empty()
    };
    let count: usize =
        fleets.iter().map(|it| (0..20).filter(|seed| alarms(it, *seed)).count()).sum();
    assert!(count <= 1, "{count} false alarms in 100 runs");
}

#[test]
fn replicas_without_gaps_are_not_named() {
    assert!(compare(&[]).is_empty());
    assert!(compare(&[vec![], vec![Stream::default(); 9], vec![Stream::default(); 99]]).is_empty());
}
