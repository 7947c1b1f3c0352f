//! A chart as inline SVG. Only numbers and fixed words enter the drawing; names go in its caption.

use std::io;

use plotters::prelude::*;

const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(140, 148, 160),
    RGBColor(170, 80, 160),
    RGBColor(176, 132, 0),
];
/// A path of so few points shows each of them.
const FEW_POINTS: usize = 40;

type Point = (f64, f64);

#[derive(Clone)]
pub struct Series {
    /// Empty if it needs no legend.
    pub name: String,
    pub paths: Vec<Vec<Point>>,
    /// Numbers to write beside points.
    pub labels: Vec<(Point, f64)>,
}

impl Series {
    pub fn line(name: impl Into<String>, points: impl IntoIterator<Item = Point>) -> Self {
        Self { name: name.into(), paths: vec![points.into_iter().collect()], labels: Vec::new() }
    }
}

#[derive(Clone)]
pub struct Chart {
    pub title: String,
    pub x_title: &'static str,
    pub x_label: fn(f64) -> String,
    pub x_ticks: usize,
    pub size: (u32, u32),
    pub marks_points: bool,
    pub series: Vec<Series>,
}

#[derive(serde::Serialize)]
pub(super) struct Drawn<'a> {
    title: &'a str,
    /// Each series' name and colour.
    legend: Vec<(&'a str, String)>,
    svg: String,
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
            size: (400, 250),
            marks_points,
            series,
        }
    }

    /// `None` if there is nothing to draw.
    pub(super) fn drawn(&self) -> Option<io::Result<Drawn<'_>>> {
        let points = self.series.iter().flat_map(|series| &series.paths).flatten().copied();
        let extent =
            points.reduce(|(x, y), (other_x, other_y)| (x.max(other_x), y.max(other_y)))?;
        let named = self
            .series
            .iter()
            .zip(COLOURS.iter().cycle())
            .filter(|(series, _)| !series.name.is_empty());
        let legend =
            named.map(|(series, RGBColor(r, g, b))| (&*series.name, format!("rgb({r},{g},{b})")));
        let mut svg = String::new();
        let drawn =
            self.draw(&mut svg, extent).map_err(|error| io::Error::other(error.to_string()));
        Some(drawn.map(|()| Drawn { title: &self.title, legend: legend.collect(), svg }))
    }

    fn draw(
        &self,
        svg: &mut String,
        (right, top): Point,
    ) -> Result<(), DrawingAreaErrorKind<io::Error>> {
        let axis = |most: f64| 0.0..if most > 0.0 { most.min(1e18) * 1.04 } else { 1.0 };
        let area = SVGBackend::with_string(svg, self.size).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(10)
            .margin_right(20)
            .x_label_area_size(38)
            .y_label_area_size(50)
            .build_cartesian_2d(axis(right), axis(top))?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(228, 232, 238))
            .label_style(("sans-serif", 15))
            .x_labels(self.x_ticks)
            .y_labels(6)
            .x_desc(self.x_title)
            .x_label_formatter(&|x| (self.x_label)(*x))
            .y_label_formatter(&|y| number(*y))
            .draw()?;
        for (series, colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            chart.draw_series(
                series
                    .paths
                    .iter()
                    .map(|path| PathElement::new(path.clone(), colour.stroke_width(2))),
            )?;
            let marked = series.paths.iter().flatten().filter(|_| self.marks_points);
            chart.draw_series(marked.map(|point| Circle::new(*point, 3, colour.filled())))?;
        }
        let label = |(point, value): &(Point, f64)| {
            EmptyElement::at(*point) + Text::new(number(*value), (-22, 4), ("sans-serif", 14))
        };
        chart.draw_series(self.series.iter().flat_map(|series| &series.labels).map(label))?;
        area.present()
    }
}

pub fn number(value: f64) -> String {
    let (scale, suffix) = match value {
        1e6.. => (1e6, "M"),
        1e4.. => (1e3, "k"),
        _ => (1.0, ""),
    };
    format!("{}{suffix}", (value / scale * 1e6).round() / 1e6)
}
