//! The charts of `tokenwire sweep`.

use super::Sweep;
use crate::analysis::Setting;
use crate::analysis::rows::{LIMITED, UNSOUND, with_figures};
use crate::metrics::Figure;
use crate::metrics::names::label;
use crate::record::capitalised;
use crate::render::{Axis, Chart, Flag, Point, Series, listed};

/// A latency that counts from the schedule in the runs that have one. A rate of `inf` has none.
#[derive(Clone, Copy)]
pub struct Latency {
    pub figure: Figure,
    pub from_schedule: Option<Figure>,
}

impl Latency {
    /// The figure after which a column or an axis is named.
    pub fn titled(self) -> Figure {
        self.from_schedule.unwrap_or(self.figure)
    }

    pub fn read<T>(self, value: impl Fn(Figure) -> Option<T>) -> Option<T> {
        self.from_schedule.and_then(&value).or_else(|| value(self.figure))
    }
}

/// The title of a swept setting, such as "Input length (tokens)" for `input-len`.
pub fn flag_in_words(flag: &str) -> String {
    capitalised(&match (flag, flag.strip_suffix("-len")) {
        ("max-concurrency", _) => "concurrency".to_owned(),
        ("request-rate", _) => "rate (requests/s)".to_owned(),
        ("num-prompts", _) => "prompts".to_owned(),
        (_, Some(length)) => format!("{} length (tokens)", length.replace('-', " ")),
        _ => flag.replace('-', " "),
    })
}

/// Settings as in "concurrency 4, input length 128 tokens".
pub fn in_words<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> String {
    let setting =
        |(flag, value): &Setting| match flag_in_words(flag).to_lowercase().split_once(" (") {
            Some((name, unit)) => format!("{name} {value} {}", unit.trim_end_matches(')')),
            None => format!("{} {value}", flag_in_words(flag).to_lowercase()),
        };
    Vec::from_iter(settings.into_iter().map(setting)).join(", ")
}

/// One line for each series of the sweep. Each point is labelled with what sets it apart in its line.
pub fn against_throughput(
    sweep: &Sweep,
    knees: &[usize],
    throughput: Figure,
    latency: Latency,
) -> Chart {
    let point = |nth: usize, shared: &[Setting]| {
        let cell = &sweep.cells[nth];
        let varied = || cell.settings.iter().filter(|(flag, _)| sweep.varied.contains(flag));
        let own =
            Vec::from_iter(varied().filter(|it| !shared.contains(it)).map(|it| it.1.as_str()));
        let point = Point::new(cell.mean(throughput)?, latency.read(|it| cell.mean(it))?);
        let point =
            varied().fold(point, |point, (flag, value)| point.with(flag_in_words(flag), value));
        let point = with_figures(point, |figure| cell.mean(figure));
        if knees.contains(&nth) {
            let name = format!("knee: {}", own.join(", "));
            return Some(point.labelled(name).flagged(Flag::Chosen("the knee")));
        }
        let flags = [
            cell.is_unsound().then_some(UNSOUND),
            cell.is_client_limited().then_some(LIMITED),
            (!sweep.reaches(cell)).then_some(Flag::Hollow("the load was not reached")),
        ];
        Some(point.labelled(own.join(", ")).flagged(flags.into_iter().flatten().next()))
    };
    let line = |(shared, cells): (Vec<_>, Vec<usize>)| {
        Series::line(in_words(&shared), cells.into_iter().filter_map(|nth| point(nth, &shared)))
    };
    let (y, lines) = (label(latency.titled()), sweep.series());
    let shared = lines.keys().next().cloned().unwrap_or_default();
    let own = sweep.varied.iter().filter(|flag| shared.iter().all(|(other, _)| other != *flag));
    let own = listed(&Vec::from_iter(own.map(|flag| flag_in_words(flag).to_lowercase())));
    let title = format!("{} against throughput", label(latency.figure).trim_end_matches(" (ms)"));
    let series = lines.into_iter().map(line).collect();
    let chart = Chart::new(title, Axis::new(label(throughput)), Axis::new(y), series);
    if own.is_empty() {
        chart
    } else {
        chart.captioned(format!("Each point is labelled with its {own}."))
    }
}
