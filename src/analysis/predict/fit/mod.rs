//! Fits a model to the measured loads, and checks it on loads that it has not seen.

mod check;
mod costs;
mod least_squares;
mod policy;

pub use self::check::{CHECKED, Errors};
use super::error::PredictError;
use super::model::Model;
use super::observed::Load;

/// A model is refused if it misses a typical load by more than these shares. Each comes with the place
/// of its figure in [`CHECKED`]: throughput, TPOT and TTFT.
const MAX_ERRORS: [(usize, f64); 3] = [(0, 0.2), (1, 0.2), (3, 0.5)];
/// With fewer loads than this, leaving some out takes so much from the fit that its misses may be larger by
/// [`LENIENCY`].
const TELLING_CHECKS: usize = 5;
const LENIENCY: f64 = 4.0;
/// The loads are dealt into at most this many parts, each of which is left out in turn.
const MAX_FOLDS: usize = 4;

/// A model, with the errors that it made on what it had not seen.
pub struct Fit {
    pub model: Model,
    pub errors: Errors,
    pub held_out: HeldOut,
}

/// What the check kept from the fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HeldOut {
    Loads,
    /// Half of each load. That cannot show the error at other loads.
    Halves,
}

impl Fit {
    pub fn of(loads: &[Load]) -> Result<Self, PredictError> {
        let model = model_of(&Vec::from_iter(loads))?;
        let mut own = Errors::default();
        loads.iter().for_each(|load| own.add(&model, load));
        refuse_if_unlike(&own, 1.0)?;
        let errors = cross_check(loads, loads.len().min(MAX_FOLDS));
        if errors.checks() > 1 {
            refuse_if_unlike(
                &errors,
                if errors.checks() < TELLING_CHECKS { LENIENCY } else { 1.0 },
            )?;
            return Ok(Self { model, errors, held_out: HeldOut::Loads });
        }
        let errors = cross_check(&Vec::from_iter(loads.iter().flat_map(Load::halves)), 2);
        match errors.checks() {
            0 => Err(PredictError::TooFewPrompts),
            _ => Ok(Self { model, errors, held_out: HeldOut::Halves }),
        }
    }
}

fn refuse_if_unlike(errors: &Errors, leniency: f64) -> Result<(), PredictError> {
    for (nth, most) in MAX_ERRORS {
        if let Some(error) = errors.median(nth).filter(|error| *error > most * leniency) {
            return Err(PredictError::Unlike { figure: CHECKED[nth], error });
        }
    }
    Ok(())
}

fn model_of(loads: &[&Load]) -> Result<Model, PredictError> {
    Ok(policy::choose(costs::fit(loads)?, loads))
}

/// Predicts each of `folds` parts of the loads from the others, where those allow a fit.
fn cross_check(loads: &[Load], folds: usize) -> Errors {
    let mut errors = Errors::default();
    for fold in 0..folds {
        let part = |is_held_out: bool| {
            loads
                .iter()
                .enumerate()
                .filter(move |(nth, _)| (nth % folds == fold) == is_held_out)
                .map(|it| it.1)
        };
        if let Ok(model) = model_of(&Vec::from_iter(part(false))) {
            part(true).for_each(|load| errors.add(&model, load));
        }
    }
    errors
}
