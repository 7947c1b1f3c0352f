//! Studies of many runs. They ask for runs and read results, and never reach into the engine.

pub mod calibration;
pub mod capacity;
pub mod compare;
pub mod findings;
mod judge;
pub mod rounds;
#[cfg(test)]
mod simulation;
pub mod sweep;
mod trial_size;

use std::path::PathBuf;

use crate::metrics::Observer;
use crate::model::RunResult;

/// A flag of `run`, without its dashes, and its value.
pub type Setting = (String, String);

/// One run of a study: the study's own flags, with these settings.
#[derive(Clone, Debug, Default)]
pub struct Point {
    /// Unique in its study. A point without one is not kept.
    pub name: Option<String>,
    pub settings: Vec<Setting>,
}

impl Point {
    fn new(name: Option<String>, settings: &[(&str, String)]) -> Self {
        let settings = settings.iter().map(|(flag, value)| ((*flag).to_owned(), value.clone()));
        Self { name, settings: settings.collect() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub result: RunResult,
    pub file: Option<PathBuf>,
}

/// Runs points, each with fresh text, and keeps their results.
pub trait Runner {
    /// What ends the study, such as an interrupt.
    type Error;

    fn measure(
        &mut self,
        point: &Point,
        observer: &mut dyn Observer,
    ) -> Result<Measured, Self::Error>;
}
