//! A chart as a page holds it: its legend for the template, and its points as JSON for the scripts.

use std::io;

use serde::Serialize;
use serde_json::Value;

use super::Limits;
use crate::render::chart::Style;
use crate::render::text::{printable, shortened};
use crate::render::{Chart, Flag, Look, Point, Series};

#[derive(Serialize)]
pub struct ChartView {
    chart: Chart,
    /// The legend, with one key for each series in `json`.
    keys: Vec<Key>,
    flags: Vec<Flag>,
    points_shown: usize,
    points_left_out: usize,
    series_left_out: usize,
    /// The `ChartData` of `scripts/types.d.ts`. It is safe inside a script element.
    json: String,
}

#[derive(Serialize)]
struct Key {
    name: String,
    look: Look,
    style: Style,
    corners: Vec<(i32, i32)>,
}

#[derive(Serialize)]
struct ChartData<'a> {
    #[serde(flatten)]
    chart: &'a Chart,
    series: &'a [StyledSeries],
}

#[derive(Serialize)]
struct StyledSeries {
    #[serde(flatten)]
    series: Series,
    #[serde(flatten)]
    style: Style,
}

impl ChartView {
    pub fn of(chart: &Chart, limits: Limits) -> io::Result<Self> {
        let mut all = Vec::from_iter(chart.styled().enumerate());
        let series_left_out = all.len().saturating_sub(limits.series_of_a_chart);
        all.sort_by_key(|(_, (series, _))| !series.points.iter().any(Point::is_chosen));
        all.truncate(limits.series_of_a_chart);
        all.sort_by_key(|(nth, _)| *nth);
        let shown = Vec::from_iter(all.into_iter().map(|(_, (series, style))| StyledSeries {
            series: series.thinned(limits.points_of_a_series),
            style,
        }));
        let key = |StyledSeries { series, style }: &StyledSeries| Key {
            name: series.name.clone(),
            look: series.look,
            style: *style,
            corners: style.corners(),
        };
        let mut data = serde_json::to_value(ChartData { chart, series: &shown })?;
        make_printable(&mut data, limits.chars_of_a_text);
        let (x, y) = (chart.x.clone(), chart.y.clone());
        Ok(Self {
            chart: Chart::new(&chart.title, x, y, Vec::new())
                .captioned(&chart.caption)
                .sized(chart.size),
            keys: shown.iter().map(key).collect(),
            flags: chart.flags(),
            points_shown: shown.iter().map(|it| it.series.points.len()).sum(),
            points_left_out: shown.iter().map(|it| it.series.left_out).sum(),
            series_left_out,
            // Only a `<` can end a script element or open a comment in it.
            json: data.to_string().replace('<', "\\u003c"),
        })
    }
}

/// Treats every text in `value` as the template treats the page's other texts.
fn make_printable(value: &mut Value, max_chars: usize) {
    match value {
        Value::String(text) => *text = printable(&shortened(text, max_chars)),
        Value::Array(items) => items.iter_mut().for_each(|it| make_printable(it, max_chars)),
        Value::Object(map) => map.values_mut().for_each(|it| make_printable(it, max_chars)),
        _ => {}
    }
}
