//! The charts of `tokenwire capacity`.

use super::misses::misses;
use super::{Capacity, Stage, Trial};
use crate::analysis::judge::Ruling;
use crate::analysis::rows::with_figures;
use crate::metrics::names::{label, names};
use crate::metrics::{Figure, Metric, Statistic};
use crate::render::{Axis, Chart, Flag, Look, Paint, Point, Series};

/// The share of requests within the limits against the load, and then each latency that has a limit.
pub fn plots(search: &Capacity, load: &str) -> Vec<Chart> {
    let goal = &search.goal;
    let chart =
        |title: &str, y: String, level: (&str, f64), value: &dyn Fn(&Trial) -> Option<f64>| {
            let line = |name, look, is_full: bool| {
                let trials = search.trials.iter().filter(|it| it.stage != Stage::Probe);
                let own = trials.filter(|trial| (trial.stage == Stage::Full) == is_full);
                let mut points =
                    Vec::from_iter(own.filter_map(|it| Some(point(search, it, value(it)?))));
                points.sort_by(|a, b| a.x.total_cmp(&b.x));
                Series::new(name, look, points)
            };
            let highest = search.trials.iter().map(|trial| trial.load).fold(0.0, f64::max);
            let series = vec![
                line("full trials", Look::Line, true),
                line("shorter trials", Look::Dots, false).painted(Paint::Grey),
                Series::level(level.0, level.1, highest),
            ];
            Chart::new(title, Axis::new(load), Axis::new(y), series)
        };
    let share = "Requests within the limits (%)".to_owned();
    let met = |trial: &Trial| Some(trial.assessment.share_met()? * 100.0);
    let mut charts =
        vec![chart("Attainment against load", share, ("goal", goal.attainment * 100.0), &met)];
    // In a mix each class has its own limits, and no percentile of ITL shows a request's longest gap.
    let limits =
        goal.limits.all().filter(|(it, _)| goal.rarest_share.is_none() && *it != Metric::Itl);
    for (metric, limit) in limits.filter_map(|(metric, limit)| Some((metric, limit?))) {
        let own = Figure::Of(metric, Statistic::Percentile(99.0));
        let is_reported = |it: &Figure| {
            search.trials.iter().any(|trial| trial.measured.result.figure(*it).is_some())
        };
        let tail = own.counted_from_schedule().filter(is_reported).unwrap_or(own);
        let title = format!("{} against load", names(metric).1);
        let value = |trial: &Trial| trial.measured.result.figure(tail);
        charts.push(chart(&title, label(tail), ("limit", limit.as_millis_f64()), &value));
    }
    charts
}

fn point(search: &Capacity, trial: &Trial, y: f64) -> Point {
    let mut point = Point::new(trial.load, y).with("Outcome", <&str>::from(trial.ruling));
    for miss in misses(trial) {
        let words = Vec::from_iter(miss.share().into_iter().chain([miss.how_far]));
        point = point.with(miss.name, words.join(": "));
    }
    let point = with_figures(point, |figure| trial.measured.result.figure(figure));
    match trial.ruling {
        _ if search.is_best(trial) => {
            point.labelled(trial.load.to_string()).flagged(Flag::Chosen("the capacity"))
        }
        Ruling::Met => point,
        Ruling::Missed | Ruling::FallsBehind => point.flagged(Flag::Hollow("missed")),
        _ => point.flagged(Flag::Asterisk("cannot be judged")),
    }
}
