//! Fits what decoding and prefill cost, from the measured steps.

use std::collections::BTreeMap;

use super::least_squares::{self, Row};
use crate::analysis::explain::Step;
use crate::analysis::predict::error::PredictError;
use crate::analysis::predict::model::{Costs, Model, Policy, PromptWork};
use crate::analysis::predict::observed::{Load, Request};
use crate::record::Tokens;

/// The cost of a stream needs two batch sizes that each had this many steps.
const MIN_STEPS_OF_A_BATCH: usize = 4;
const MIN_EPISODES: usize = 6;
/// Prefix caches work in blocks, so a shorter repeated prefix shows nothing.
const MIN_REPEATED: Tokens = Tokens(64);

/// Steps in a row that all worked on prompts, and the requests whose first tokens they gave.
struct Episode<'a> {
    steps: &'a [Step],
    requests: Vec<&'a Request>,
}

/// Returns a model with the costs, and with the parts of the policy that the steps show directly.
pub fn fit(loads: &[&Load]) -> Result<Model, PredictError> {
    let steps = || loads.iter().flat_map(|load| &load.steps);
    let requests = || loads.iter().flat_map(|load| &load.requests);
    let mut costs = of_decoding(&Vec::from_iter(steps().filter(|step| step.is_plain())))?;
    let [tokens, events] = [|it: &Request| it.served.lengths.output.0, |it: &Request| it.events]
        .map(|count| requests().map(|it| count(it).saturating_sub(1) as f64).sum::<f64>());
    costs.tokens_per_step = (tokens / events).max(1.0);

    let joins = Vec::from_iter(steps().filter(|step| step.first_tokens > 0 && step.decoding > 0));
    let alone = joins.iter().filter(|step| step.streams == step.first_tokens).count();
    let policy = Policy { has_prefill_steps: 2 * alone > joins.len(), ..Policy::default() };
    let mut episodes = Vec::from_iter(loads.iter().flat_map(|load| episodes(load)));
    // On an idle server, a step seems to include the time that its request took to get there.
    if episodes.iter().filter(|it| it.steps[0].decoding > 0).count() >= 4 * MIN_EPISODES {
        episodes.retain(|it| it.steps[0].decoding > 0);
    }
    if episodes.len() < MIN_EPISODES {
        return Err(PredictError::TooFewPrompts);
    }
    let with_cache = |has_prefix_cache| {
        of_prefill(Model { costs, policy: Policy { has_prefix_cache, ..policy } }, &episodes)
    };
    let repeats = Vec::from_iter(requests().filter(|it| it.repeated >= MIN_REPEATED));
    let counted = repeats.iter().map(|it| it.cached).sum::<Option<Tokens>>();
    Ok(match counted {
        _ if repeats.len() < MIN_EPISODES => with_cache(None).0,
        Some(cached) => {
            with_cache(Some(2 * cached.0 > repeats.iter().map(|it| it.repeated.0).sum())).0
        }
        None => {
            let [with, without] = [true, false].map(|has_cache| with_cache(Some(has_cache)));
            if with.1 < without.1 { with.0 } else { without.0 }
        }
    })
}

/// The terms and the steps are those of `explain`. Its fit is of the usual step, though, and leaves
/// uncertain terms open. A prediction needs every term, and the mean step, whose slow cases take time too.
fn of_decoding(plain: &[&Step]) -> Result<Costs, PredictError> {
    let mut by_batch = BTreeMap::<u32, usize>::new();
    plain.iter().for_each(|step| *by_batch.entry(step.streams).or_default() += 1);
    if by_batch.values().filter(|steps| **steps >= MIN_STEPS_OF_A_BATCH).count() < 2 {
        return Err(PredictError::TooLittleVariation);
    }
    let row = |step: &&Step| Row {
        work: [1.0, step.streams.into(), step.context.as_f64()],
        time: step.duration().as_millis_f64(),
        other_time: 0.0,
    };
    let [constant, per_stream, per_context_token] =
        least_squares::fit(&Vec::from_iter(plain.iter().map(row)));
    Ok(Costs { constant, per_stream, per_context_token, ..Costs::default() })
}

fn episodes(load: &Load) -> Vec<Episode<'_>> {
    let mut by_first = Vec::from_iter(&load.requests);
    by_first.sort_by_key(|request| request.served.first);
    let has_prompts = |step: &Step| step.first_tokens > 0 || step.prefill.0 > 0;
    // Such steps go together, since one step may end a prompt and begin the next.
    let groups = load
        .steps
        .chunk_by(|step, next| has_prompts(step) && has_prompts(next) && next.decoding > 0);
    let episode = |steps| {
        let steps: &[Step] = steps;
        let before = |time| by_first.partition_point(|request| request.served.first < time);
        let requests = &by_first[before(steps.first()?.ended)..];
        let count: u32 = steps.iter().map(|step| step.first_tokens).sum();
        let is_clean = count > 0 && steps.iter().all(|step| !step.has_resumption);
        let requests = requests.get(..count as usize).filter(|_| is_clean)?;
        Some(Episode { steps, requests: requests.to_vec() })
    };
    groups.filter_map(episode).collect()
}

/// Adds the costs of prefill to the model. Returns it with the sum of its relative errors.
fn of_prefill(mut model: Model, episodes: &[Episode<'_>]) -> (Model, f64) {
    let row = |episode: &Episode<'_>| {
        let steps = episode.steps.iter().map(|step| f64::from(step.count)).sum();
        let mut work =
            PromptWork { steps, prompts: episode.requests.len() as f64, ..PromptWork::default() };
        for request in &episode.requests {
            let input = request.served.lengths.input;
            let hit = request.repeated.min(input).as_f64()
                * f64::from(model.policy.has_prefix_cache != Some(false));
            work.add_tokens(
                request.cached.map_or(hit, |it| it.min(input).as_f64()),
                input.as_f64(),
            );
        }
        let decoding = episode
            .steps
            .iter()
            .filter(|it| !model.policy.has_prefill_steps || it.streams > it.first_tokens);
        let other_time = decoding
            .map(|it| {
                model.costs.of_decoding(it.streams.into(), it.context.as_f64())
                    + model.costs.constant * f64::from(it.count.saturating_sub(1))
            })
            .sum();
        let whole: f64 = episode.steps.iter().map(|step| step.duration().as_millis_f64()).sum();
        Row {
            work: [work.tokens, work.steps, work.prompts, work.squared_tokens],
            time: whole - other_time,
            other_time,
        }
    };
    let rows = Vec::from_iter(episodes.iter().map(row));
    let (fitted, costs) = (least_squares::fit(&rows), &mut model.costs);
    [
        costs.per_prefilled_token,
        costs.per_prefill_step,
        costs.per_prompt,
        costs.per_squared_token,
    ] = fitted;
    let error = |row: &Row<4>| {
        ((row.fitted(fitted) - row.time) / (row.time + row.other_time)).abs().min(1.0)
    };
    (model, rows.iter().map(error).sum())
}
