//! Finds how a server schedules, by replaying the measured loads under each policy that it might have.

use crate::analysis::predict::model::{Admission, Model, Policy};
use crate::analysis::predict::observed::{Load, most_at_once};
use crate::analysis::predict::simulation::figure_of;
use crate::metrics::{Figure, Metric, Statistic, Total};
use crate::record::{Nanos, Tokens};

/// The figures by which a replay is judged. Here ITL is each request's longest gap, which shows the
/// size of the chunks.
const JUDGED: [Figure; 7] = [
    Figure::Total(Total::OutputThroughput),
    Figure::Of(Metric::Tpot, Statistic::Median),
    Figure::Of(Metric::Ttft, Statistic::Mean),
    Figure::Of(Metric::Ttft, Statistic::Median),
    Figure::Of(Metric::Ttft, Statistic::Percentile(95.0)),
    Figure::Of(Metric::Itl, Statistic::Median),
    Figure::Of(Metric::Itl, Statistic::Percentile(90.0)),
];
/// A rule or a limit is believed only if the error without it is this much larger: by a factor, and
/// by an amount. Noise alone lets some rule fit a little better.
const LEAST_GAIN: (f64, f64) = (1.08, 0.08);
const ROUNDS: usize = 2;

/// Gives the variants of a model in one respect. The first has no such rule or limit.
type Variants = fn(Model, &[&Load]) -> Vec<Model>;

/// Completes a model that has its costs.
pub fn choose(model: Model, loads: &[&Load]) -> Model {
    // A wrong rule can stand in for the right one if it is tried first, so two orders are tried.
    let orders: [[Variants; 4]; 2] =
        [[capacities, budgets, admissions, delays], [admissions, delays, capacities, budgets]];
    let [first, second] = orders.map(|respects| refine(model, loads, respects));
    if error(&second, loads) < error(&first, loads) { second } else { first }
}

/// Takes the best variant in each respect in turn.
fn refine(mut model: Model, loads: &[&Load], respects: [Variants; 4]) -> Model {
    let mut unchanged = 0;
    for variants in respects.iter().cycle().take(ROUNDS * respects.len()) {
        let before = (model.policy, model.costs.before_scheduling);
        let judged =
            Vec::from_iter(variants(model, loads).into_iter().map(|it| (error(&it, loads), it)));
        let best = judged.iter().min_by(|a, b| a.0.total_cmp(&b.0));
        if let Some((plain, best)) = judged.first().zip(best) {
            let is_clear = plain.0 > best.0 * LEAST_GAIN.0 && plain.0 > best.0 + LEAST_GAIN.1;
            model = if is_clear { best.1 } else { plain.1 };
        }
        // Once no other respect has changed since one was chosen, it would be chosen again.
        unchanged =
            if before == (model.policy, model.costs.before_scheduling) { unchanged + 1 } else { 1 };
        if unchanged == respects.len() {
            break;
        }
    }
    model
}

/// The sum of all relative errors, on a log scale.
fn error(model: &Model, loads: &[&Load]) -> f64 {
    let of_load = |[real, simulated]: [Vec<_>; 2]| {
        let ratios = JUDGED
            .iter()
            .filter_map(|it| Some(figure_of(&simulated, *it)? / figure_of(&real, *it)?));
        ratios.map(|ratio| ratio.ln().abs()).filter(|it| it.is_finite()).sum()
    };
    loads.iter().map(|load| load.replay(model).map_or(f64::INFINITY, of_load)).sum()
}

fn with(model: Model, policies: impl IntoIterator<Item = Policy>) -> Vec<Model> {
    policies.into_iter().map(|policy| Model { policy, ..model }).collect()
}

/// If a limit was met, it is the most that was ever seen.
fn capacities(model: Model, loads: &[&Load]) -> Vec<Model> {
    let slots = loads.iter().map(|load| most_at_once(&load.requests, |it| it.first)).max();
    let kv_tokens = loads.iter().flat_map(|load| &load.steps).map(|step| step.context).max();
    let limits = [(None, None), (slots, None), (None, kv_tokens)];
    let mut variants =
        with(model, limits.map(|(slots, kv_tokens)| Policy { slots, kv_tokens, ..model.policy }));
    // Both limits together must earn their place against the better of the two alone.
    let both = Model { policy: Policy { slots, kv_tokens, ..model.policy }, ..model };
    let alone = variants[1..].iter().map(|it| error(it, loads)).fold(f64::INFINITY, f64::min);
    let together = error(&both, loads);
    variants.extend(
        (alone > together * LEAST_GAIN.0 && alone > together + LEAST_GAIN.1).then_some(both),
    );
    variants
}

fn budgets(model: Model, loads: &[&Load]) -> Vec<Model> {
    // A step with prompts but no first token did a full chunk.
    let steps = loads.iter().flat_map(|load| &load.steps);
    let chunks =
        steps.filter(|it| it.first_tokens == 0 && it.count == 1 && it.prefill > Nanos::ZERO);
    let mut times = Vec::from_iter(chunks.map(|step| step.prefill.as_millis_f64()));
    times.sort_by(f64::total_cmp);
    let seen =
        times.get(times.len() / 2).map(|time| (time / model.costs.per_prefilled_token) as u64);
    let sizes =
        (7..=14).map(|power| 1 << power).chain(seen.filter(|size| (16..1 << 20).contains(size)));
    let budgets = [None].into_iter().chain(sizes.map(|size| Some(Tokens(size))));
    with(model, budgets.map(|token_budget| Policy { token_budget, ..model.policy }))
}

fn admissions(model: Model, _: &[&Load]) -> Vec<Model> {
    let every = [1, 2, 3, 4, 6, 8, 12, 16].map(Admission::Every);
    let by_ratio = [4, 8, 12, 16, 20, 24, 32].map(Admission::ByRatio);
    let rules = [Admission::AtOnce].into_iter().chain(every).chain(by_ratio);
    with(model, rules.map(|admission| Policy { admission, ..model.policy }))
}

/// The time before scheduling is tried in multiples of the shortest step.
fn delays(model: Model, _: &[&Load]) -> Vec<Model> {
    let delayed = |steps: f64| {
        let mut model = model;
        model.costs.before_scheduling = steps * model.costs.of_decoding(1.0, 0.0);
        model
    };
    [0.0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 8.0].map(delayed).into()
}
