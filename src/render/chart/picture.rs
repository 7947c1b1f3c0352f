//! A chart of lines as an SVG file, for `--svg`. Only numbers enter the drawing itself. All words are
//! in the template around it, which escapes them.

use std::io::{self, Write};

use minijinja::context;
use minijinja::value::Serde;
use plotters::coord::types::RangedCoordf64;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::style::Style;
use super::{Chart, Flag, Look, Point, Series};
use crate::render::template;

const TEMPLATE: &str = include_str!("picture.svg");
const SIZE: (u32, u32) = (560, 360);
const GRID: RGBColor = RGBColor(228, 232, 238);

type Drawing = Result<(), DrawingAreaErrorKind<io::Error>>;
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// Writes a chart as an SVG file that has its title and its legend inside the picture.
pub fn write_picture(chart: Option<&Chart>, out: &mut dyn Write) -> io::Result<()> {
    let chart = chart.filter(|chart| !chart.is_empty());
    let chart = chart.ok_or_else(|| io::Error::other("no point has the figures to draw"))?;
    let mut drawing = String::new();
    draw(chart, &mut drawing).map_err(|error| io::Error::other(error.to_string()))?;
    let key = |(series, style): (&Series, Style)| {
        let corners = if series.look == Look::Guide { Vec::new() } else { style.corners() };
        context! { name => &series.name, style => Serde(style), corners => Serde(corners) }
    };
    let context = context! {
        chart => Serde(chart),
        keys => Vec::from_iter(chart.styled().filter(|(it, _)| !it.name.is_empty()).map(key)),
        flags => Serde(chart.flags()),
        width => SIZE.0,
        height => SIZE.1,
        drawing,
    };
    writeln!(out, "{}", template::render(TEMPLATE, context, usize::MAX)?)
}

fn draw(chart: &Chart, svg: &mut String) -> Drawing {
    let axis = |of: fn(&Point) -> f64| {
        let values = || chart.series.iter().flat_map(|series| &series.points).map(of);
        let (least, most) = (values().fold(0.0, f64::min), values().fold(0.0, f64::max));
        least..if most > least { most + (most - least) * 0.05 } else { least + 1.0 }
    };
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut plot = ChartBuilder::on(&area)
        .margin(12)
        .x_label_area_size(20)
        .y_label_area_size(48)
        .build_cartesian_2d(axis(|point| point.x), axis(|point| point.y))?;
    plot.configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .label_style(("sans-serif", 15))
        .x_labels(7)
        .y_labels(6)
        .x_label_formatter(&|x| tick(*x))
        .y_label_formatter(&|y| tick(*y))
        .draw()?;
    // Guides come first, so that they lie under the lines.
    let mut all = Vec::from_iter(chart.styled());
    all.sort_by_key(|(series, _)| series.look != Look::Guide);
    all.into_iter().try_for_each(|(series, style)| draw_series(&mut plot, series, style))?;
    area.present()
}

fn draw_series(plot: &mut Plot<'_, '_>, series: &Series, style: Style) -> Drawing {
    let [red, green, blue] = style.colour;
    let colour = RGBColor(red, green, blue);
    let path = Vec::from_iter(series.points.iter().map(|point| (point.x, point.y)));
    let stroke = colour.stroke_width(if series.look == Look::Guide { 1 } else { 2 });
    match *style.dashes {
        [dash, gap] => plot.draw_series([DashedPathElement::new(path, dash, gap, stroke)]),
        _ => plot.draw_series([PathElement::new(path, stroke)]),
    }?;
    for point in series.points.iter().filter(|_| series.look != Look::Guide) {
        let at = || EmptyElement::at((point.x, point.y));
        let marker = |fill: RGBColor| Polygon::new(style.corners(), fill.filled());
        let outline = [style.corners(), style.corners()].concat();
        let cross = Cross::new((0, 0), 5, stroke);
        let plus = PathElement::new([(-7, 0), (7, 0), (0, 0), (0, -7), (0, 7)], stroke);
        let ring = Circle::new((0, 0), 10, BLACK.stroke_width(2));
        let area = plot.plotting_area();
        match point.flag {
            None => area.draw(&(at() + marker(colour))),
            Some(Flag::Chosen(_)) => area.draw(&(at() + marker(colour) + ring)),
            Some(Flag::Cross(_)) => area.draw(&(at() + cross)),
            Some(Flag::Asterisk(_)) => area.draw(&(at() + cross + plus)),
            Some(Flag::Hollow(_)) => {
                area.draw(&(at() + marker(WHITE) + PathElement::new(outline, colour)))
            }
        }?;
    }
    Ok(())
}

/// A short label for an axis, such as `2.5M`.
fn tick(value: f64) -> String {
    let (scale, suffix) = match value.abs() {
        1e6.. => (1e6, "M"),
        1e4.. => (1e3, "k"),
        _ => (1.0, ""),
    };
    format!("{}{suffix}", (value / scale * 1e6).round() / 1e6)
}
