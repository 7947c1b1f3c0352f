use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

use super::{DecodeStep, StepCost};
use crate::metrics::Estimate;
use crate::record::{Nanos, Tokens};

/// Steps of 10 ms, 0.3 ms a stream and `per_token` ms a token of context, with 3% of noise and some
/// outliers. `swing` is how far the machine drifts; it has more streams while it is slow.
fn steps(seed: u64, prompts: [u64; 2], per_token: f64, swing: f64) -> Vec<DecodeStep> {
    let (mut rng, mut contexts) = (Rng::seed_from_u64(seed), vec![prompts[0]]);
    let step = |nth: u32| {
        let slowness = 1.0 + swing * (f64::from(nth) / 150.0).sin();
        contexts.retain(|_| rng.random_bool(0.98));
        if contexts.is_empty() || rng.random_bool(0.15 * slowness.powi(3)) {
            contexts.push(rng.random_range(prompts[0]..=prompts[1]));
        }
        let (streams, context) = (contexts.len() as u32, Tokens(contexts.iter().sum()));
        let work = 10.0 + 0.3 * f64::from(streams) + per_token * context.as_f64();
        let noise = if rng.random_bool(0.02) { 3.0 } else { rng.random_range(0.97..1.03) };
        DecodeStep {
            streams,
            context,
            duration: Nanos::from_secs_f64(work * slowness * noise / 1e3),
        }
    };
    (0..3000).map(step).collect()
}

fn holds(term: Option<Estimate>, truth: f64) -> bool {
    term.is_some_and(|term| (term.low..=term.high).contains(&truth))
}

#[test]
fn the_intervals_hold_the_true_costs_also_under_drift() {
    for swing in [0.0, 0.15] {
        let costs =
            (0..40).map(|seed| StepCost::of_decoding(&steps(seed, [200, 4000], 4e-4, swing)));
        let costs = Vec::from_iter(costs);
        let streams = costs.iter().filter(|it| holds(it.per_stream, 0.3)).count();
        let contexts = costs.iter().filter(|it| holds(it.per_context_token, 4e-4)).count();
        assert!(streams >= 33 && contexts >= 33, "{swing}: {streams} and {contexts} of 40");
    }
}

#[test]
fn a_term_that_the_steps_cannot_show_is_absent() {
    let is_invented = |seed: &u64| {
        StepCost::of_decoding(&steps(*seed, [200, 4000], 0.0, 0.0)).per_context_token.is_some()
    };
    assert!((0..40).filter(is_invented).count() <= 3);

    let alike = StepCost::of_decoding(&steps(0, [1000, 1000], 4e-4, 0.0));
    assert!(alike.per_context_token.is_none() && holds(alike.per_stream, 0.7), "{alike}");
    assert_eq!(alike.context_in_stream, Some(Tokens(1000)));

    let one_size = DecodeStep { streams: 4, context: Tokens(9), duration: Nanos::from_millis(9) };
    let free = [(Nanos::ZERO, 100.0); 9];
    assert_eq!(StepCost::of_decoding(&[one_size; 99]).with_prefill(&free).to_string(), "");
}
