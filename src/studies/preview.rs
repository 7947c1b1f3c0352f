//! What a study would send, for `--dry-run`.

use std::fmt::Write;

use super::points::{Told, own_flags};
use super::{Audience, Point, StudyError};
use crate::record::Given;
use crate::render::Grid;
use crate::run::plan::Plan;
use crate::run::{self, preview_text};

/// Each of `points` is run `repeats` times. `outlook` says what cannot be known yet.
pub fn show(
    points: &[Point],
    repeats: u64,
    outlook: Option<&str>,
    shared: &Given,
    audience: &dyn Audience,
) -> Result<(), StudyError> {
    let mut told = Told::to(audience);
    let titles = ["Point", "Settings", "Requests", "Input tokens", "Output tokens"];
    let mut table = vec![Vec::from(titles.map(str::to_owned))];
    let (mut requests, mut is_cut, mut first) = (0_u64, false, None);
    for point in points {
        let plan = Plan::new(&point.spec)?;
        let preview = run::preview(&plan, &mut told)?;
        let counts = [preview.requests, preview.totals.input.0, preview.totals.output.0];
        let counts =
            counts.map(|count| if preview.is_cut { "open".to_owned() } else { count.to_string() });
        let names = [point.name.clone().unwrap_or_default(), own_flags(point, shared)];
        table.push(names.into_iter().chain(counts).collect());
        (requests, is_cut) = (requests + preview.requests, is_cut || preview.is_cut);
        first.get_or_insert_with(|| preview_text::text(&plan, &preview));
    }
    let mut text = format!("{}\n{}", first.unwrap_or_default(), Grid(&table));
    let runs = repeats.saturating_mul(points.len() as u64);
    let _ = match outlook {
        Some(outlook) => writeln!(text, "{outlook}"),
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
    audience.handle_answer(&text);
    Ok(())
}
