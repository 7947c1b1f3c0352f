//! The findings of `tokenwire predict`.

mod rows;
mod tables;

use serde::Serialize;

use self::rows::MAIN_FIGURES;
pub use self::rows::{CapacityRow, PointRow, Verification};
use super::fit::{CHECKED, HeldOut};
use super::model::Model;
use super::predictor::Predictor;
use super::reach::Reach;
use crate::analysis::{Findings, Invocation, as_flags};
use crate::metrics::{Figure, verdict_of_runs};
use crate::record::{Concern, ConcernKind, Notable, Note, Verdict};
use crate::render::{Document, Statement, Tone, counted, percent, rounded};

#[derive(Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
enum ReportNote {
    #[error(
        "The measurements had up to {} streams at once, which held up to {} tokens, and prompts of up to {}. Beyond that, a limit that they never met may make the server slower than predicted.",
        .0.largest_batch, .0.largest_context, .0.longest_prompt
    )]
    MeasuredRange(Reach),
    #[error(
        "The model could be checked only on the other half of the same load, so the intervals leave out its error at other loads. Add a run at another concurrency, or let predict probe the server."
    )]
    CheckedOnHalves,
}

impl Notable for ReportNote {}

/// All that was predicted.
#[derive(Default)]
pub struct Forecast {
    pub points: Vec<PointRow>,
    pub capacities: Vec<CapacityRow>,
    pub verification: Option<Verification>,
    pub notes: Vec<Note>,
}

/// The keys of the JSON besides its points.
#[derive(Serialize)]
pub struct Summary {
    model_id: String,
    model: Model,
    measured_range: Reach,
    held_out: HeldOut,
    errors: Vec<ErrorRow>,
    capacities: Vec<CapacityRow>,
    verification: Option<Verification>,
}

#[derive(Serialize)]
struct ErrorRow {
    figure: String,
    median_error: Option<f64>,
    largest_error: Option<f64>,
}

impl Forecast {
    /// The point with the most throughput for its latency, among those that can be trusted if there are any.
    pub fn knee(&self) -> Option<usize> {
        let rank = |nth: &usize| {
            let row = &self.points[*nth];
            (!row.falls_behind, !row.extrapolated, row.power().unwrap_or_default().to_bits())
        };
        (0..self.points.len()).max_by_key(rank)
    }

    pub fn findings(self, predictor: &Predictor) -> Findings<Summary, PointRow> {
        let (fit, verdict) = (&predictor.fit, self.verdict(predictor));
        let tables = [
            Some(tables::points(&self.points)),
            (!self.capacities.is_empty()).then(|| tables::capacities(&self.capacities)),
            self.verification.as_ref().map(tables::verification),
            Some(tables::errors(&fit.errors)),
        ];
        let charts =
            MAIN_FIGURES[2..4].iter().map(|it| tables::against_throughput(&self.points, *it));
        let document = Document {
            answer: self.answer(),
            headlines: fit
                .model
                .in_words()
                .into_iter()
                .map(|(name, it)| (name.to_owned(), it))
                .collect(),
            lead_charts: charts.filter(|_| self.points.len() > 1).collect(),
            tables: tables.into_iter().flatten().collect(),
            ..Document::default()
        };
        let error_row = |(nth, figure): (usize, Figure)| ErrorRow {
            figure: figure.key(),
            median_error: fit.errors.median(nth),
            largest_error: fit.errors.largest(nth),
        };
        let own_notes = [
            Some(ReportNote::MeasuredRange(predictor.reach)),
            (fit.held_out == HeldOut::Halves).then_some(ReportNote::CheckedOnHalves),
        ];
        let notes = own_notes.into_iter().flatten().map(Note::from).chain(self.notes);
        Findings {
            kind: "predict",
            summary: Summary {
                model_id: predictor
                    .runs
                    .first()
                    .map(|run| run.facts.model_id.clone())
                    .unwrap_or_default(),
                model: fit.model,
                measured_range: predictor.reach,
                held_out: fit.held_out,
                errors: CHECKED.into_iter().enumerate().map(error_row).collect(),
                capacities: self.capacities,
                verification: self.verification,
            },
            rows_key: "points",
            rows: self.points,
            verdict,
            notes: notes.map(Into::into).collect(),
            invocation: Invocation::default(),
            document,
        }
    }

    fn answer(&self) -> Statement {
        let words = match (self.capacities.first(), self.knee().map(|nth| &self.points[nth])) {
            (Some(row), _) if row.capacity == 0.0 => "no rate keeps the limits".to_owned(),
            (Some(row), _) => {
                let [rate, low, high] =
                    [row.capacity, row.capacity_low, row.capacity_high].map(rounded);
                let fleet = row
                    .replicas
                    .map(|count| format!(", so the target takes {}", counted(count, "replica")));
                let workload = if row.workload.is_empty() {
                    String::new()
                } else {
                    format!(" with {}", as_flags(&row.workload))
                };
                format!(
                    "one replica serves {rate} requests/s within the limits{workload} ({low} to {high}){}",
                    fleet.unwrap_or_default()
                )
            }
            (None, Some(row)) => {
                let load = match (row.request_rate, row.max_concurrency) {
                    (Some(rate), _) => format!("{rate} requests/s"),
                    (None, Some(slots)) => format!("concurrency {slots}"),
                    (None, None) => "this load".to_owned(),
                };
                let [throughput, ttft, _, tpot, _] = MAIN_FIGURES
                    .map(|it| row.estimate(it).map_or("no".to_owned(), |it| rounded(it.value)));
                let best = if self.points.len() > 1 {
                    "the best throughput for its latency is "
                } else {
                    ""
                };
                let behind = if row.falls_behind { ", and the server falls behind" } else { "" };
                format!(
                    "{best}{throughput} output tokens/s at {load}, with a median TTFT of {ttft} ms and TPOT of {tpot} ms{behind}"
                )
            }
            (None, None) => "nothing".to_owned(),
        };
        Statement::of_clause(Tone::Doubt, &format!("Predicted, not measured: {words}"))
    }

    fn verdict(&self, predictor: &Predictor) -> Verdict {
        let fitted = predictor.runs.iter().map(|run| ("in a run that was fitted".to_owned(), run));
        let verified =
            self.verification.iter().map(|it| ("in the verifying run".to_owned(), &it.run));
        let mut verdict = verdict_of_runs(fitted.chain(verified));
        // What load the measured runs reached says nothing about the predicted ones.
        [ConcernKind::LoadNotReached, ConcernKind::FellBehind, ConcernKind::MissedGoodput]
            .into_iter()
            .for_each(|kind| verdict.remove(kind));
        let errors = &predictor.fit.errors;
        let mut text = format!(
            "these figures are predictions. On data that it had not seen, the model missed the throughput by up to {}.",
            percent(errors.largest(0).unwrap_or_default())
        );
        let extrapolated = self.points.iter().filter(|row| row.extrapolated).count();
        if extrapolated > 0 {
            text +=
                &format!(" It had to extrapolate for {}.", counted(extrapolated as u64, "point"));
        }
        if self
            .verification
            .as_ref()
            .is_some_and(|it| !it.figures.iter().all(|it| it.is_within_interval()))
        {
            text += " The verifying run fell outside the predicted intervals, so measure the loads that matter.";
        }
        verdict.extend([Concern::new(ConcernKind::Predicted, text)]);
        verdict
    }
}
