//! A chart of each step's duration against its batch size.

use crate::analysis::explain::report::Explained;
use crate::analysis::explain::steps::Step;
use crate::record::Nanos;
use crate::render::{Axis, Chart, Look, Point, Series, Size};

/// Each kind of step gets about this many dots, and one more for each of its longest few.
const SAMPLED_STEPS: usize = 400;
const LONGEST_STEPS: usize = 40;

pub fn chart(explained: &Explained<'_>, engine: usize) -> Option<Chart> {
    let steps = explained.engines()[engine].steps.as_ref().ok()?;
    let dots = |name, is_among: fn(&Step) -> bool| {
        let mut own = Vec::from_iter(steps.all.iter().filter(|it| it.count == 1 && is_among(it)));
        own.sort_by_key(|step| std::cmp::Reverse(step.duration()));
        let (longest, rest) = own.split_at(own.len().min(LONGEST_STEPS));
        let drawn = longest.iter().chain(rest.iter().step_by(rest.len() / SAMPLED_STEPS + 1));
        let dot = |step: &&Step| {
            Point::new(step.streams.into(), step.duration().as_millis_f64())
                .with("Time into the run (s)", format!("{:.3}", step.began.as_secs_f64()))
        };
        Series::new(name, Look::Dots, drawn.map(dot))
    };
    let mut series = vec![
        dots("decoding only", |it| it.lost() == Nanos::ZERO),
        dots("with prefill", |it| it.lost() > Nanos::ZERO && it.pause == Nanos::ZERO),
        dots("with a pause", |it| it.pause > Nanos::ZERO),
    ];
    let caption = match series.iter().map(|series| series.points.len() as u64).sum::<u64>() {
        drawn if drawn == steps.count => String::new(),
        drawn => format!(
            "This shows {drawn} of the {} steps: the longest, and an even sample of the others \
             whose own length is known.",
            steps.count
        ),
    };
    let usual = steps.by_batch.iter().map(|it| (f64::from(it.streams), it.median.as_millis_f64()));
    series.push(Series::of_many("usual", Look::Guide, &Vec::from_iter(usual)));
    let title = format!("Step time against batch size{}", explained.of_engine(engine));
    let chart =
        Chart::new(title, Axis::count("Streams in the step"), Axis::new("Step time (ms)"), series);
    Some(chart.sized(Size::Large).captioned(caption))
}
