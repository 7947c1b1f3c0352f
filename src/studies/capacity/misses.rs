//! Says for each trial that missed which limit it broke, and by how much.

use serde::Serialize;

use super::{Capacity, Stage, Trial};
use crate::analysis::judge::{Overrun, Ruling};
use crate::metrics::names;
use crate::record::Nanos;
use crate::render::{Columns, Grid, Title, Tone, percent, rounded};

/// One reason for which a trial missed.
#[derive(Serialize)]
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
}

/// The reasons for which `trial` missed, with the limit that most requests broke first.
pub fn misses(trial: &Trial) -> Vec<Miss> {
    if trial.ruling == Ruling::Met {
        return Vec::new();
    }
    let (facts, counts) = (&trial.measured.result.facts, trial.measured.result.counts());
    let plain = |cause, name: &str, how_far| Miss {
        cause,
        class: None,
        limit_ms: None,
        requests: None,
        of_requests: None,
        median_excess_ms: None,
        largest_excess_ms: None,
        name: name.to_owned(),
        how_far,
    };
    let of_limit = |it: &Overrun| {
        let class = facts.classes.get(it.class).map(|class| class.name.clone());
        let whose = class.as_ref().map(|class| format!(" of {class}")).unwrap_or_default();
        let name = format!("{} {}{whose}", names::limit_name(it.metric), it.limit);
        let how_far = match it.median_excess.zip(it.largest_excess) {
            Some((median, most)) => format!("over by a median of {median}, and at most {most}"),
            None => "they have no such figure".to_owned(),
        };
        Miss {
            class,
            limit_ms: Some(it.limit.as_millis_f64()),
            requests: Some(it.late),
            of_requests: Some(it.of),
            median_excess_ms: it.median_excess.map(Nanos::as_millis_f64),
            largest_excess_ms: it.largest_excess.map(Nanos::as_millis_f64),
            ..plain(it.metric.key(), &name, how_far)
        }
    };
    let mut all = Vec::from_iter(trial.assessment.overruns.iter().map(of_limit));
    all.extend((counts.failed > 0).then(|| Miss {
        requests: Some(counts.failed),
        of_requests: Some(counts.requests()),
        ..plain("failures", "no failures", "they failed".to_owned())
    }));
    all.sort_by_key(|miss| std::cmp::Reverse(miss.requests));
    if trial.ruling == Ruling::FallsBehind {
        let growth = rounded(trial.assessment.wait_growth() * 1e3);
        let how_far = format!("the wait grew by {growth} ms in each second");
        all.insert(0, plain("wait_growth", "a steady wait", how_far));
    }
    all
}

impl Miss {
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
    let legend =
        "A trial stops once it has missed, so some requests would have taken longer still.";
    (!rows.is_empty())
        .then(|| columns.into_grid(|_| Tone::Plain).titled("Why trials missed", legend))
}
