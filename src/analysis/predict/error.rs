//! Why there is no prediction. Each message says what to run instead.

use std::path::PathBuf;

use super::simulation::{MAX_EVENTS, MAX_REQUESTS};
use crate::analysis::explain::NoSteps;
use crate::metrics::{Figure, ReadError};
use crate::render::percent;

const MEASURE: &str = "Measure the loads with `tokenwire sweep` or `tokenwire capacity`";
const PROBE: &str = "Let `tokenwire predict --base-url URL` probe the server";

#[derive(Debug, thiserror::Error)]
pub enum PredictError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("no request of {} got a token, so there is nothing to fit. {PROBE}", .0.display())]
    NoTokens(PathBuf),
    #[error("the server's steps cannot be read from {}, so no model fits. {reason} {MEASURE}", path.display())]
    NoSteps { path: PathBuf, reason: NoSteps },
    #[error(
        "{} was served by {engines} engines, and the model is of one. Probe one replica at its own address, and give --target-rate for a fleet", path.display()
    )]
    SeveralEngines { path: PathBuf, engines: usize },
    #[error("the files are of different models, {:?} and {:?}. Give only those of one server", .0[0], .0[1])]
    OtherModels([String; 2]),
    #[error(
        "the batches vary too little to show what a stream costs. {PROBE}, or add a run at another concurrency with --random-range-ratio 0.5"
    )]
    TooLittleVariation,
    #[error("too few prompts were seen to show what prefill costs. {PROBE}, or give longer runs")]
    TooFewPrompts,
    #[error(
        "the measured prompts seem to have come from the server's prefix cache, so only the measured requests can be predicted. {PROBE}, or measure again with another --seed"
    )]
    CachedPrompts,
    #[error(
        "the server is unlike the model, or its speed changed while it was measured: the best fit misses the measured {figure} by {}. {MEASURE}", percent(*error)
    )]
    Unlike { figure: Figure, error: f64 },
    #[error("a worker of its own prefills the prompts of {}, which the model leaves out. {MEASURE}", .0.display())]
    PrefillWorker(PathBuf),
    #[error(
        "a point has over {MAX_REQUESTS} requests or about {MAX_EVENTS} tokens, which is too long to simulate. Lower --duration or --num-prompts"
    )]
    TooLong,
}
