//! Says for each trial that missed which limit it broke, and by how much.

use serde::Serialize;

use super::{Capacity, Stage, Trial};
use crate::analysis::judge::{Overrun, Ruling};
use crate::metrics::names;
use crate::record::Nanos;
use crate::render::{Columns, Grid, Title, Tone, counted, percent, rounded};

/// One reason for which a trial missed.
#[derive(Default, Serialize)]
pub struct Miss {
    /// `ttft`, `tpot`, `e2el` or `itl` for a limit, or else `failures` or `wait_growth`.
    cause: &'static str,
    class: Option<String>,
    limit_ms: Option<f64>,
    /// The requests that broke the limit or failed, and those that they are counted among.
    requests: Option<u64>,
    of_requests: Option<u64>,
    median_excess_ms: Option<f64>,
    largest_excess_ms: Option<f64>,
    /// The name of the limit in words, such as "TTFT 200 ms".
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub how_far: String,
    /// What went wrong as a clause, such as "12 of 80 requests broke the limit of TTFT 200 ms".
    #[serde(skip)]
    pub clause: String,
}

/// The reasons for which `trial` missed, with the limit that most requests broke first.
pub fn misses(trial: &Trial) -> Vec<Miss> {
    if trial.ruling == Ruling::Met {
        return Vec::new();
    }
    let classes = &trial.measured.result.facts.classes;
    let of_overrun =
        |it: &Overrun| Miss::of(it, classes.get(it.class).map(|class| class.name.clone()));
    let mut all = Vec::from_iter(trial.assessment.overruns.iter().map(of_overrun));
    all.sort_by_key(|miss| std::cmp::Reverse(miss.requests));
    if trial.ruling == Ruling::FallsBehind {
        let growth = rounded(trial.assessment.wait_growth() * 1e3);
        let clause = format!("the wait grew by {growth} ms in each second");
        let (name, how_far) = ("keeping up".to_owned(), clause.clone());
        all.insert(0, Miss { cause: "wait_growth", name, how_far, clause, ..Miss::default() });
    }
    all
}

impl Miss {
    fn of(overrun: &Overrun, class: Option<String>) -> Self {
        let Overrun { limit, late, of, median_excess, largest_excess, .. } = *overrun;
        let whose = class.as_ref().map(|class| format!(" of {class}")).unwrap_or_default();
        let name = limit.map(|(metric, limit)| format!("{} {limit}", names::limit_name(metric)));
        let deed =
            name.as_ref().map_or("failed".to_owned(), |it| format!("broke the limit of {it}"));
        Self {
            cause: limit.map_or("failures", |(metric, _)| metric.key()),
            class,
            limit_ms: limit.map(|(_, limit)| limit.as_millis_f64()),
            requests: Some(late),
            of_requests: Some(of),
            median_excess_ms: median_excess.map(Nanos::as_millis_f64),
            largest_excess_ms: largest_excess.map(Nanos::as_millis_f64),
            how_far: match (median_excess.zip(largest_excess), limit) {
                (Some((median, most)), _) => {
                    format!("over by a median of {median}, and at most {most}")
                }
                (None, Some(_)) => "they have no such figure".to_owned(),
                (None, None) => "a failure counts as a miss".to_owned(),
            },
            name: name.unwrap_or("failures".to_owned()) + &whose,
            clause: format!("{late} of {}{whose} {deed}", counted(of, "request")),
        }
    }

    /// How many requests broke the limit, as in "12 of 80 (15.0%)".
    pub fn share(&self) -> Option<String> {
        let (requests, of) = self.requests.zip(self.of_requests)?;
        Some(format!("{requests} of {of} ({})", percent(requests as f64 / of as f64)))
    }
}

/// A row for each reason of each trial. `None` if no trial missed.
pub fn table(search: &Capacity, load: Title) -> Option<Grid> {
    let trials = search.trials.iter().zip(1_u64..);
    let rows =
        trials.flat_map(|(trial, nth)| misses(trial).into_iter().map(move |it| (nth, trial, it)));
    let rows = Vec::from_iter(rows);
    let mut columns = Columns::of(&rows);
    columns.add("Trial", |(nth, ..)| *nth);
    columns.add(load, |(_, trial, _)| (trial.stage != Stage::Probe).then_some(trial.load));
    columns.add("Limit", |(.., miss)| miss.name.as_str());
    columns.add("Requests that broke it", |(.., miss)| miss.share());
    columns.add("By how much", |(.., miss)| miss.how_far.as_str());
    let legend = "A trial stops once it has missed. Requests that were then still within the limits are not counted.";
    (!rows.is_empty())
        .then(|| columns.into_grid(|_| Tone::Plain).titled("Why trials missed", legend))
}
