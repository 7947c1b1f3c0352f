//! Scores a server by rounds of simultaneous requests, after one warm-up request. Some fleets score
//! each worker in this way when it starts.

mod report;
mod settings;

use std::path::Path;

pub use self::report::findings;
pub use self::settings::RoundsSettings;
use super::{Point, Runner, StudyError};
use crate::analysis::MeasuredRun;
use crate::metrics::Total;
use crate::run::Listener;
use crate::run::config::Config;
use crate::sys::text_file;

#[derive(Default)]
pub struct Rounds(pub Vec<MeasuredRun>);

impl Rounds {
    pub fn points<'a>(
        settings: &RoundsSettings,
        base: &'a Config,
    ) -> impl Iterator<Item = Point> + use<'a> {
        let concurrent = settings.concurrent;
        (1..=settings.rounds).map(move |round| {
            let mut config = base.clone();
            config.load.num_prompts = Some(concurrent.cast_signed());
            config.load.max_concurrency = Some(concurrent as usize);
            config.load.num_warmups =
                Some(if round == 1 { base.load.num_warmups.unwrap_or(1) } else { 0 });
            Point { name: Some(format!("round-{round}")), config }
        })
    }

    pub fn run(
        &mut self,
        settings: &RoundsSettings,
        base: &Config,
        runner: &mut dyn Runner,
    ) -> Result<(), StudyError> {
        for point in Self::points(settings, base) {
            self.0.push(runner.measure(&point, &mut ())?);
        }
        Ok(())
    }

    /// Each round's output tokens per second. Only successful requests add any.
    pub fn scores(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|it| it.result.total(Total::OutputThroughput).unwrap_or_default())
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.scores().sum::<f64>() / self.0.len() as f64)
    }

    pub fn best(&self) -> Option<f64> {
        self.scores().reduce(f64::max)
    }
}

/// Shows the score that `--score-file` already holds, if it holds one.
pub fn shows_stored_score(path: &Path, listener: &dyn Listener) -> bool {
    if !path.is_file() {
        return false;
    }
    let (text, path) = (text_file::read_text(path).unwrap_or_default(), path.display());
    let is_score = text.trim().parse().is_ok_and(|score: f64| score.is_finite() && score >= 0.0);
    if is_score {
        listener.handle_progress(&format_args!("{path} holds a score, so nothing is measured."));
        listener.handle_answer(&format_args!("{}\n", text.trim()));
    } else {
        listener.handle_progress(&format_args!("{path} holds no score, and will be replaced."));
    }
    is_score
}
