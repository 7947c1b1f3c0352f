//! What a study would send, for `--dry-run`.

use std::fmt::Write;

use super::runner::{FirstNotes, own_flags};
use super::{Point, StudyError};
use crate::record::Given;
use crate::render::Grid;
use crate::run::plan::Plan;
use crate::run::{self, Listener, preview_text};

/// Shows the first point in full, and a line for each. Each point is run `repeats` times.
/// `later_points` describes the points that depend on earlier results, if there are any.
pub fn show(
    points: &[Point],
    repeats: u64,
    later_points: Option<&str>,
    shared: &Given,
    listener: &dyn Listener,
) -> Result<(), StudyError> {
    let first_notes = FirstNotes::to(listener);
    let titles = ["Point", "Settings", "Requests", "Input tokens", "Output tokens"];
    let mut table = Vec::<Vec<String>>::new();
    let (mut requests, mut is_cut, mut first) = (0_u64, false, None);
    for point in points {
        let plan = Plan::new(&point.config)?;
        let preview = run::preview(&plan, &first_notes)?;
        let counts = [preview.requests, preview.totals.input.0, preview.totals.output.0];
        let counts =
            counts.map(|count| if preview.is_cut { "open".to_owned() } else { count.to_string() });
        let names = [point.name.clone().unwrap_or_default(), own_flags(point, shared)];
        table.push(names.into_iter().chain(counts).collect());
        (requests, is_cut) = (requests + preview.requests, is_cut || preview.is_cut);
        first.get_or_insert_with(|| preview_text::text(&plan, &preview));
    }
    let mut text = format!("{}\n{}", first.unwrap_or_default(), Grid::new(titles, table));
    let runs = repeats.saturating_mul(points.len() as u64);
    let _ = match later_points {
        Some(later_points) => writeln!(text, "{later_points}"),
        None if is_cut => writeln!(
            text,
            "{runs} runs. An open count depends on the server's speed, or is over a million."
        ),
        None => writeln!(
            text,
            "{runs} runs, with {} requests in all, besides any warm-ups.",
            requests.saturating_mul(repeats)
        ),
    };
    listener.handle_answer(&text);
    Ok(())
}
