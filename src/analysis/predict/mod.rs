//! Predicts runs that were not made. `docs/predicting.md` describes the method.
//!
//! `observed` reads the measured loads, and `fit` makes a `model` of them and checks it. The
//! `predictor` then runs the `simulation` for any traffic, and `reach` marks what lies far from the data.

mod cached_prompts;
mod capacity;
mod error;
mod fit;
mod model;
mod observed;
mod predictor;
mod reach;
mod report;
mod simulation;
#[cfg(test)]
mod tests;

pub use self::capacity::Search;
pub use self::error::PredictError;
pub use self::predictor::{Prediction, Predictor};
pub use self::report::{CapacityRow, Forecast, PointRow, Verification};
pub use self::simulation::{MAX_REQUESTS, Traffic};
