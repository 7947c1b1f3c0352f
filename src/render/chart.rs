//! A chart as inline SVG. Only numbers and fixed words enter the drawing; names go in its caption.

use std::io;

use plotters::coord::types::RangedCoordf64;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

/// The colours of lines. Each is legible on both a light and a dark page.
const COLOURS: [RGBColor; 8] = [
    RGBColor(30, 130, 200),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(140, 148, 160),
    RGBColor(180, 90, 175),
    RGBColor(176, 142, 0),
    RGBColor(225, 60, 105),
    RGBColor(20, 175, 195),
];
/// The style sheet looks for these two colours, and replaces them on a dark page.
const GRID: RGBColor = RGBColor(228, 232, 238);
const INK: RGBColor = BLACK;
/// A line with at most this many points gets a dot on each.
const FEW_POINTS: usize = 40;

pub type Point = (f64, f64);
type Drawing<T> = Result<T, DrawingAreaErrorKind<io::Error>>;
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// How a series is drawn. Hairlines, dashes, rings and crosses mark the points of other series, so they
/// get no colour of their own.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Look {
    #[default]
    Line,
    Dots,
    /// Rectangles. Each path holds two opposite corners.
    Bands,
    Hairlines,
    Dashes,
    Rings,
    Crosses,
}

/// Points that share one look and one entry in the legend.
#[derive(Clone, Default)]
pub struct Series {
    /// An empty name leaves the series out of the legend.
    pub name: String,
    pub look: Look,
    pub paths: Vec<Vec<Point>>,
    /// Numbers to write beside points.
    pub labels: Vec<(Point, f64)>,
}

impl Series {
    pub fn line(name: impl Into<String>, points: impl IntoIterator<Item = Point>) -> Self {
        Self::of(name, Look::Line, [points])
    }

    pub fn of<P: IntoIterator<Item = Point>>(
        name: impl Into<String>,
        look: Look,
        paths: impl IntoIterator<Item = P>,
    ) -> Self {
        let can_be_drawn = |(x, y): &Point| [x, y].iter().all(|it| (0.0..1e18).contains(*it));
        let paths =
            paths.into_iter().map(|path| path.into_iter().filter(can_be_drawn).collect()).collect();
        Self { name: name.into(), look, paths, labels: Vec::new() }
    }

    fn points(&self) -> impl Iterator<Item = Point> {
        self.paths.iter().flatten().copied()
    }
}

/// A chart, described as data.
#[derive(Clone)]
pub struct Chart {
    pub title: String,
    pub x_title: &'static str,
    pub x_label: fn(f64) -> String,
    pub x_ticks: usize,
    pub x_from: f64,
    pub size: (u32, u32),
    pub marks_points: bool,
    pub series: Vec<Series>,
}

/// A chart as the templates take it.
#[derive(serde::Serialize)]
pub struct Drawn<'a> {
    title: &'a str,
    legend: Vec<LegendEntry<'a>>,
    svg: String,
    /// A wide chart keeps its width on a narrow screen, and scrolls.
    is_wide: bool,
}

#[derive(serde::Serialize)]
struct LegendEntry<'a> {
    name: &'a str,
    sign: char,
    colour: String,
}

impl Chart {
    pub fn new(title: impl Into<String>, x_title: &'static str, series: Vec<Series>) -> Self {
        let marks_points =
            series.iter().flat_map(|series| &series.paths).all(|path| path.len() <= FEW_POINTS);
        Self {
            title: title.into(),
            x_title,
            x_label: number,
            x_ticks: 7,
            x_from: 0.0,
            size: (400, 250),
            marks_points,
            series,
        }
    }

    /// `None` if there is nothing to draw.
    pub fn drawn(&self) -> Option<io::Result<Drawn<'_>>> {
        let points = self.series.iter().flat_map(Series::points);
        let extent =
            points.reduce(|(x, y), (other_x, other_y)| (x.max(other_x), y.max(other_y)))?;
        let is_shown = |it: &Series| !it.name.is_empty() && it.points().next().is_some();
        let legend = self.coloured().filter(|(series, _)| is_shown(series)).map(|(series, rgb)| {
            let sign = match series.look {
                Look::Line | Look::Bands => '■',
                Look::Dots => '●',
                Look::Hairlines => '|',
                Look::Dashes => '┄',
                Look::Rings => '○',
                Look::Crosses => '✕',
            };
            let colour = if rgb == INK { "currentColor".to_owned() } else { css(rgb) };
            LegendEntry { name: &series.name, sign, colour }
        });
        let (mut svg, is_wide) = (String::new(), self.size.0 > 1000);
        let drawn =
            self.draw(&mut svg, extent).map_err(|error| io::Error::other(error.to_string()));
        Some(drawn.map(|()| Drawn { title: &self.title, legend: legend.collect(), svg, is_wide }))
    }

    fn coloured(&self) -> impl Iterator<Item = (&Series, RGBColor)> {
        let mut colours = COLOURS.into_iter().cycle();
        self.series.iter().map(move |series| match series.look {
            Look::Line | Look::Dots | Look::Bands => (series, colours.next().unwrap_or(INK)),
            _ => (series, INK),
        })
    }

    fn draw(&self, svg: &mut String, (right, top): Point) -> Drawing<()> {
        let axis = |least: f64, most: f64| {
            least..least + if most > least { (most - least).min(1e18) * 1.04 } else { 1.0 }
        };
        let area = SVGBackend::with_string(svg, self.size).into_drawing_area();
        let mut plot = ChartBuilder::on(&area)
            .margin(10)
            .margin_right(20)
            .x_label_area_size(38)
            .y_label_area_size(50)
            .build_cartesian_2d(axis(self.x_from, right), axis(0.0, top))?;
        plot.configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(("sans-serif", 15))
            .x_labels(self.x_ticks)
            .y_labels(6)
            .x_desc(self.x_title)
            .x_label_formatter(&|x| (self.x_label)(*x))
            .y_label_formatter(&|y| number(*y))
            .draw()?;
        for (series, colour) in self.coloured() {
            self.draw_series(&mut plot, series, colour)?;
        }
        let label = |(point, value): &(Point, f64)| {
            EmptyElement::at(*point) + Text::new(number(*value), (-22, 4), ("sans-serif", 14))
        };
        plot.draw_series(self.series.iter().flat_map(|series| &series.labels).map(label))?;
        area.present()
    }

    fn draw_series(&self, plot: &mut Plot<'_, '_>, it: &Series, colour: RGBColor) -> Drawing<()> {
        let paths =
            |style: ShapeStyle| it.paths.iter().map(move |path| PathElement::new(&**path, style));
        let circles =
            |size: i32, style: ShapeStyle| it.points().map(move |at| Circle::new(at, size, style));
        match it.look {
            Look::Line => {
                plot.draw_series(paths(colour.stroke_width(2)))?;
                plot.draw_series(circles(3, colour.filled()).filter(|_| self.marks_points))
            }
            Look::Dots => plot.draw_series(circles(2, colour.filled())),
            Look::Bands => plot.draw_series(it.paths.iter().filter_map(|path| {
                Some(Rectangle::new(*path.first_chunk()?, colour.mix(0.35).filled()))
            })),
            Look::Hairlines => plot.draw_series(paths(colour.mix(0.25).into())),
            Look::Dashes => plot.draw_series(
                it.paths
                    .iter()
                    .map(|path| DashedPathElement::new(path.clone(), 5, 4, colour.stroke_width(1))),
            ),
            Look::Rings => plot.draw_series(circles(7, colour.into())),
            Look::Crosses => plot.draw_series(it.points().map(|at| Cross::new(at, 6, colour))),
        }?;
        Ok(())
    }
}

fn css(RGBColor(r, g, b): RGBColor) -> String {
    format!("rgb({r},{g},{b})")
}

/// A short label for an axis, such as `2.5M`.
pub fn number(value: f64) -> String {
    let (scale, suffix) = match value {
        1e6.. => (1e6, "M"),
        1e4.. => (1e3, "k"),
        _ => (1.0, ""),
    };
    format!("{}{suffix}", (value / scale * 1e6).round() / 1e6)
}
