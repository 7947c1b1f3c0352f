//! Tests on servers without steps, with and without a limit on slots. Times are in seconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::LogNormal;

use super::simulation::explain;
use crate::analysis::explain::finding::Evidence;
use crate::analysis::explain::stream::{CompactBurst, Stream};
use crate::record::Nanos;

const REQUESTS: u64 = 120;

#[derive(Clone, Copy, Debug)]
enum Load {
    Random { rate: f64 },
    Even { rate: f64 },
    Closed { concurrency: u64 },
}

/// When a request gives its slot to the next.
#[derive(Clone, Copy)]
enum Release {
    AtTheEnd,
    AtTheFirstToken,
}

/// Draws the time from getting a slot to the first token. The number is the run's progress, from 0 to 1.
type Ttft = fn(&mut Rng, f64) -> f64;

fn log_normal(rng: &mut Rng, median: f64, sigma: f64) -> f64 {
    rng.sample(LogNormal::new(median.ln(), sigma).unwrap())
}

fn serve(slots: usize, release: Release, ttft: Ttft, (load, spread, seed): Setting) -> Vec<Stream> {
    let (mut rng, secs) = (Rng::seed_from_u64(seed), Nanos::from_secs_f64);
    let mut free_at = BinaryHeap::from(vec![Reverse(Nanos::ZERO); slots]);
    let (mut start, mut ends) = (Nanos::ZERO, BinaryHeap::<Reverse<Nanos>>::new());
    let stream = |index| {
        start = match load {
            Load::Random { rate } => start + secs(-rng.random::<f64>().ln() / rate),
            Load::Even { rate } => start + secs(1.0 / rate),
            Load::Closed { concurrency } if index < concurrency => start + secs(30e-6),
            Load::Closed { .. } => ends.pop().unwrap().0 + secs(200e-6),
        };
        let admitted = free_at.pop().unwrap().0.max(start);
        let first = admitted + secs(ttft(&mut rng, index as f64 / REQUESTS as f64));
        let events = (12.0 * (1.0 + spread * rng.random_range(-1.0..1.0))) as u32;
        let at = |nth| first + secs(0.03 * f64::from(nth) + 3e-4 * rng.random::<f64>());
        let bursts = (0..events).map(at).map(|at| CompactBurst::new(at, 1, Nanos::ZERO)).collect();
        let stream = Stream { index, start, first_byte: start, bursts, ..Stream::default() };
        ends.push(Reverse(stream.last()));
        free_at.push(Reverse(match release {
            Release::AtTheEnd => stream.last(),
            Release::AtTheFirstToken => first,
        }));
        stream
    };
    (0..REQUESTS).map(stream).collect()
}

/// A load, the share by which reply lengths vary, and a seed.
type Setting = (Load, f64, u64);

fn settings() -> impl Iterator<Item = Setting> {
    let loads = [
        Load::Random { rate: 30.0 },
        Load::Random { rate: 100.0 },
        Load::Even { rate: 30.0 },
        Load::Closed { concurrency: 12 },
        Load::Closed { concurrency: 32 },
    ];
    let all = loads.into_iter().flat_map(|load| [(load, 0.0), (load, 0.5)]);
    all.zip(0..).map(|((load, spread), seed)| (load, spread, seed))
}

fn full_at(streams: Vec<Stream>) -> Option<u32> {
    explain([streams]).findings.iter().find_map(|finding| match finding.diagnosis.evidence {
        Evidence::Queue { full_at, .. } => Some(full_at),
        _ => None,
    })
}

#[test]
fn a_server_without_slots_is_never_full_however_its_ttft_varies() {
    let laws: [Ttft; 8] = [
        |rng, _| log_normal(rng, 0.15, 0.8),
        |rng, _| log_normal(rng, 0.15, 1.5),
        |rng, _| rng.random_range(0.02..1.0),
        |rng, _| if rng.random_bool(0.2) { 1.01 } else { 0.05 },
        |_, progress| 0.05 + 2.0 * progress,
        |rng, progress| log_normal(rng, 0.05 + 2.0 * progress, 0.3),
        |_, progress| if progress < 0.5 { 0.05 } else { 1.0 },
        |_, progress| if progress < 0.5 { 1.0 } else { 0.05 },
    ];
    for (nth, ttft) in laws.into_iter().enumerate() {
        for setting in settings() {
            let streams = serve(REQUESTS as usize, Release::AtTheEnd, ttft, setting);
            assert_eq!(full_at(streams), None, "law {nth}, {setting:?}");
        }
    }
}

#[test]
fn a_server_that_is_slow_to_read_its_requests_is_not_full() {
    let laws: [Ttft; 3] =
        [|_, _| 0.05, |rng, _| log_normal(rng, 0.05, 0.2), |rng, _| log_normal(rng, 0.05, 0.8)];
    for (nth, reading) in laws.into_iter().enumerate() {
        for setting in settings() {
            let streams = serve(1, Release::AtTheFirstToken, reading, setting);
            assert_eq!(full_at(streams), None, "law {nth}, {setting:?}");
        }
    }
}

#[test]
fn slots_are_found_without_steps_and_under_a_varying_ttft() {
    let laws: [Ttft; 2] = [|_, _| 0.1, |rng, _| log_normal(rng, 0.05, 0.4)];
    for (nth, ttft) in laws.into_iter().enumerate() {
        for (slots, setting) in
            [1, 4, 8].into_iter().flat_map(|n| settings().map(move |it| (n, it)))
        {
            let streams = serve(slots, Release::AtTheEnd, ttft, setting);
            assert_eq!(full_at(streams), Some(slots as u32), "law {nth}, {setting:?}");
        }
    }
}

#[test]
fn most_backlogs_are_found_even_if_ttft_varies_as_much_as_a_reply_takes() {
    let is_found = |seed: &u64| {
        let setting = (Load::Random { rate: 30.0 }, 0.0, *seed);
        full_at(serve(4, Release::AtTheEnd, |rng, _| log_normal(rng, 0.15, 0.8), setting))
            == Some(4)
    };
    let found = (0..20).filter(is_found).count();
    assert!(found >= 16, "{found}");
}

#[test]
fn slots_are_found_whatever_order_the_requests_are_served_in() {
    let setting = (Load::Closed { concurrency: 12 }, 0.5, 0);
    let mut streams = serve(4, Release::AtTheEnd, |_, _| 0.05, setting);
    // Each four requests that waited together swap their starts, so the last to come is served first.
    for waiters in streams[4..].chunks_mut(4) {
        let starts = Vec::from_iter(waiters.iter().map(|it| it.start));
        waiters.iter_mut().rev().zip(starts).for_each(|(it, start)| it.start = start);
    }
    assert_eq!(full_at(streams), Some(4));
}

#[test]
fn one_slot_is_found_although_some_requests_jump_the_queue() {
    let setting = (Load::Closed { concurrency: 3 }, 0.0, 0);
    let mut streams = serve(1, Release::AtTheEnd, |_, _| 0.05, setting);
    for pair in streams[4..].chunks_mut(2).step_by(5) {
        (pair[0].start, pair[1].start) = (pair[1].start, pair[0].start);
    }
    streams.sort_by_key(|stream| stream.start);
    assert_eq!(full_at(streams), Some(1));
}
