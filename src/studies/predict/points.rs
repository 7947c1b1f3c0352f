//! Turns the settings of each point into the traffic that `run` would send, and predicts it.

use std::collections::HashMap;
use std::rc::Rc;

use super::server::shapes_the_runs;
use crate::analysis::Setting;
use crate::analysis::predict::{
    CapacityRow, MAX_REQUESTS, PointRow, PredictError, Predictor, Search, Traffic,
};
use crate::metrics::GoodputLimits;
use crate::record::{Nanos, Notable, Note, Pace, Tokens};
use crate::run::config::{Config, Topic};
use crate::run::plan::{Plan, TokenizerCache};
use crate::run::{Outline, Turn, due_times};
use crate::studies::StudyError;
use crate::workload::Wanted;

/// Under a rate, the lengths of this many samples are drawn at once, and serve every lower count too.
const DRAWN_AT_ONCE: u64 = 2000;
/// The samples of each trial of the search for the capacity.
const TRIAL_SAMPLES: u64 = 3000;
/// These settings change when samples are sent, but not what they are.
pub const LOAD_FLAGS: [&str; 2] = ["max-concurrency", "request-rate"];

#[derive(Clone, Copy, Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
enum PointNote {
    #[error(
        "No flag sets the lengths, so they are those of the measured requests. --input-len and --output-len, or a dataset, set others."
    )]
    MeasuredLengths,
    #[error(
        "The measured prompts seem to have come from the server's prefix cache. The predictions hold only for prompts that are cached too; new ones take longer."
    )]
    CachedPrompts,
    #[error(
        "The model may end replies of this dataset early, but the prediction takes each to its limit. --ignore-eos makes a run do the same."
    )]
    RepliesMayStopEarly,
    #[error(
        "Some requests have no output limit, so they are predicted with the mean length of the measured replies."
    )]
    RepliesWithoutLimit,
    #[error("The predictions are of the model that was measured, whatever --model names.")]
    OtherModel,
}

impl Notable for PointNote {}

/// Whether any flag says what the requests are.
pub fn has_lengths(config: &Config) -> bool {
    config.given().keys().any(|name| shapes_the_runs(name) && Topic::of(name) != Some(Topic::Load))
}

/// Predicts points. It keeps what is slow to find, since many points share their samples.
pub struct Points<'a> {
    predictor: &'a Predictor,
    tokenizer: TokenizerCache,
    /// The latest samples, and the settings that they came from.
    drawn: Option<(String, Rc<Outline>)>,
    /// The highest rate for those samples, by the limit on concurrency.
    highest_rates: HashMap<Option<usize>, f64>,
    pub notes: Vec<Note>,
}

impl<'a> Points<'a> {
    pub fn new(predictor: &'a Predictor) -> Self {
        Self {
            predictor,
            tokenizer: TokenizerCache::default(),
            drawn: None,
            highest_rates: HashMap::new(),
            notes: Vec::new(),
        }
    }

    /// Gives a run without a count the duration of the measured ones. A trace ends by itself.
    pub fn completed(&self, config: &Config) -> Result<Config, StudyError> {
        let (mut config, plan) = (config.clone(), Plan::new(config)?);
        let (load, runs) = (&mut config.load, &self.predictor.runs);
        let has_pace = plan.load.max_concurrency.is_some() || plan.load.pace.rate().is_some();
        if load.num_prompts.is_none()
            && load.duration.is_none()
            && has_pace
            && !plan.dataset.properties.plays_once
        {
            let durations =
                runs.iter().map(|run| run.facts.duration.unwrap_or(run.summary.duration));
            let seconds = (durations.sum::<Nanos>() / runs.len() as u64).as_secs_f64();
            load.duration = Some(Nanos::from_secs_f64(seconds.round().max(1.0)));
        }
        Ok(config)
    }

    /// `workload` is the point's own settings besides its load.
    pub fn predict(
        &mut self,
        config: &Config,
        workload: Vec<Setting>,
    ) -> Result<PointRow, StudyError> {
        let plan = Plan::new(config)?;
        let outline = self.outline(config, &plan)?;
        let count = match plan.load.wanted {
            Wanted::Count(count) if is_endless(&plan) => Some(count),
            Wanted::OpenEnded if is_endless(&plan) => None,
            _ => outline.count,
        };
        if count > Some(MAX_REQUESTS) {
            return Err(PredictError::TooLong.into());
        }
        let by_rate = due_times(&plan, count.unwrap_or_default());
        let (predictor, concurrency) = (self.predictor, plan.load.max_concurrency);
        let traffic = Traffic {
            samples: &outline.samples,
            count,
            due_times: if plan.load.pace == Pace::Trace { &outline.trace_times } else { &by_rate },
            concurrency,
            duration: plan.load.duration,
            ..Traffic::default()
        };
        let highest_rate = || {
            *self
                .highest_rates
                .entry(concurrency)
                .or_insert_with(|| predictor.highest_rate(&outline.samples, concurrency))
        };
        let prediction =
            predictor.with_variants(predictor.predict(traffic, highest_rate)?, traffic);
        Ok(PointRow::new(predictor, &prediction, &plan, workload))
    }

    /// `config` must have a rate of one a second.
    pub fn capacity(
        &mut self,
        config: &Config,
        limits: GoodputLimits,
        workload: Vec<Setting>,
        target_rate: Option<f64>,
    ) -> Result<CapacityRow, StudyError> {
        let plan = Plan::new(config)?;
        let outline = self.outline(config, &plan)?;
        let (samples, concurrency) = (&outline.samples[..], plan.load.max_concurrency);
        let search =
            Search { samples, concurrency, due_times: &due_times(&plan, TRIAL_SAMPLES), limits };
        Ok(CapacityRow::new(
            &search.run(self.predictor)?,
            workload,
            target_rate,
            plan.selection.hardware,
        ))
    }

    fn outline(&mut self, config: &Config, plan: &Plan) -> Result<Rc<Outline>, StudyError> {
        let mut config = config.clone();
        if let (true, wanted) = (is_endless(plan), plan.load.wanted) {
            // Such a dataset draws the same lengths in the same order, whatever the load and the count are.
            let needed = if let Wanted::Count(count) = wanted { count } else { DRAWN_AT_ONCE };
            let count = if plan.load.duration.is_some() {
                DRAWN_AT_ONCE
            } else {
                needed.min(10 * DRAWN_AT_ONCE)
            };
            let load = &mut config.load;
            (load.num_prompts, load.duration, load.request_rate) =
                (Some(count.cast_signed()), None, None);
            load.max_concurrency = None;
        }
        let mut given = config.given();
        given.shift_remove("max-concurrency");
        let key = serde_json::Value::from(given).to_string();
        if let Some((_, outline)) = self.drawn.as_ref().filter(|(own, _)| *own == key) {
            return Ok(Rc::clone(outline));
        }
        let outline = Rc::new(self.draw(config, plan)?);
        self.highest_rates.clear();
        Ok(Rc::clone(&self.drawn.insert((key, outline)).1))
    }

    fn draw(&mut self, mut config: Config, plan: &Plan) -> Result<Outline, StudyError> {
        let (own, runs) = (&self.predictor.own_samples, &self.predictor.runs);
        if plan
            .model
            .as_ref()
            .is_some_and(|model| runs.iter().all(|run| run.facts.model_id != *model))
        {
            self.note(PointNote::OtherModel.into());
        }
        if self.predictor.had_cached_prompts {
            if has_lengths(&config) {
                return Err(PredictError::CachedPrompts.into());
            }
            self.note(PointNote::CachedPrompts.into());
        }
        if !has_lengths(&config) {
            self.note(PointNote::MeasuredLengths.into());
            return Ok(Outline { samples: own.clone(), ..Outline::default() });
        }
        // Random prompts have the lengths that are asked for, with or without a tokenizer.
        if is_endless(plan) {
            (config.source.tokenizer, config.source.skip_tokenizer_init) = (None, true);
        }
        let mut drawing = Plan::new(&config)?;
        drawing.tokenizer_cache = self.tokenizer.clone();
        let fitted = self.predictor.runs.first().map(|run| &run.facts);
        let model = plan
            .model
            .clone()
            .or(fitted.map(|it| it.tokenizer_id.clone().unwrap_or(it.model_id.clone())));
        let mut outline = Outline::of(&drawing, &model.unwrap_or_default(), MAX_REQUESTS)?;
        let output = |turn: &Turn| turn.lengths.output.0;
        let usual = Tokens(own.iter().flatten().map(output).sum::<u64>() / own.len().max(1) as u64);
        for turn in outline.samples.iter_mut().flatten().filter(|turn| output(turn) == 0) {
            turn.lengths.output = usual;
            self.note(PointNote::RepliesWithoutLimit.into());
        }
        if (outline.may_stop_early || !is_endless(plan)) && !plan.body.ignore_eos {
            self.note(PointNote::RepliesMayStopEarly.into());
        }
        std::mem::take(&mut outline.notes)
            .into_iter()
            .filter(|_| !is_endless(plan))
            .for_each(|note| self.note(note));
        Ok(outline)
    }

    fn note(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// Whether the run sends random prompts, of which there are as many as it needs.
fn is_endless(plan: &Plan) -> bool {
    plan.dataset.name == "random" && plan.classes.is_empty()
}
