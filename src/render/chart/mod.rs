//! A chart, described as data. A page draws it with `html/scripts`, and `picture` draws it as SVG.

mod picture;
mod style;
mod thinning;

use serde::Serialize;

pub use self::picture::write_picture;
pub use self::style::Style;
use super::text::amount;
use crate::record::WallTime;

/// [`Series::of_many`] keeps at most this many points, which is about one for each pixel.
const MAX_LINE_POINTS: usize = 1000;
/// A larger number is damage in a file, and no measurement.
const LARGEST: f64 = 1e18;

#[derive(Clone, Default, Serialize)]
pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    #[serde(skip)]
    pub series: Vec<Series>,
    /// How to read the chart, and what it leaves out.
    pub caption: String,
    pub size: Size,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    /// Several such charts stand side by side on a wide screen.
    #[default]
    Small,
    Wide,
    /// Wide, and about twice as high.
    Large,
}

#[derive(Clone, Default, Serialize)]
pub struct Axis {
    /// Words with their unit, such as "TTFT (ms)".
    pub title: String,
    #[serde(flatten)]
    pub scale: Scale,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(tag = "scale", rename_all = "snake_case")]
pub enum Scale {
    #[default]
    Linear,
    /// Whole numbers.
    Count,
    /// Percentiles, counted in nines so that the tail gets room: P90 is at 1, and P99 at 2.
    Nines,
    /// Seconds since the start of a run. All such charts of a page zoom together.
    RunTime {
        #[serde(skip_serializing_if = "Option::is_none")]
        start_unix_ms: Option<f64>,
    },
}

/// Points that share one look and one entry in the legend.
#[derive(Clone, Default, Serialize)]
pub struct Series {
    /// An empty name leaves the series out of the legend.
    pub name: String,
    pub look: Look,
    #[serde(skip)]
    pub paint: Paint,
    pub points: Vec<Point>,
    /// How many points were dropped to keep the page small.
    #[serde(skip)]
    pub left_out: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Look {
    #[default]
    Line,
    /// A line in which each value holds until the next point.
    Steps,
    Dots,
    /// Small upright marks, which show only when the chart is zoomed in far enough to tell them apart.
    Ticks,
    /// A horizontal bar from each point to its `until`.
    Spans,
    /// A stripe of the chart's whole height from each point to its `until`.
    Bands,
    /// A dashed line to judge the others by, such as a limit.
    Guide,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Paint {
    /// The next of the colours, each of which has its own marker and dashes.
    #[default]
    Next,
    Grey,
    /// The colour of bad news.
    Red,
}

#[derive(Clone, Default, Serialize)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    /// Where a span or a band ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<f64>,
    /// A few words beside the point. They are left out where they would overlap others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flag: Option<Flag>,
    /// Further lines of the point's tooltip, each a name and a value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<(String, String)>,
}

/// Gives a point a marker of its own. The text says what that means, in the legend and the tooltip.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "marker", content = "meaning", rename_all = "snake_case")]
pub enum Flag {
    /// A large marker in a ring, for the point that the answer names. It is never thinned away.
    Chosen(&'static str),
    Cross(&'static str),
    Hollow(&'static str),
    Asterisk(&'static str),
}

impl Chart {
    pub fn new(title: impl Into<String>, x: Axis, y: Axis, series: Vec<Series>) -> Self {
        Self { title: title.into(), x, y, series, ..Self::default() }
    }

    #[must_use]
    pub fn sized(self, size: Size) -> Self {
        Self { size, ..self }
    }

    #[must_use]
    pub fn captioned(self, caption: impl Into<String>) -> Self {
        Self { caption: caption.into(), ..self }
    }

    /// Whether there is nothing to draw. Bands and guides alone show nothing.
    pub fn is_empty(&self) -> bool {
        self.series
            .iter()
            .all(|it| it.points.is_empty() || matches!(it.look, Look::Bands | Look::Guide))
    }

    /// Each series that has points, with its style. A series without points still uses up its style,
    /// so that a configuration looks the same in all charts of a page.
    pub fn styled(&self) -> impl Iterator<Item = (&Series, Style)> {
        let mut used = 0;
        let styled = self.series.iter().map(move |series| {
            let takes_next = series.paint == Paint::Next && series.look != Look::Guide;
            let style = Style::of(series.look, series.paint, used);
            used += usize::from(takes_next);
            (series, style)
        });
        styled.filter(|(series, _)| !series.points.is_empty())
    }

    /// Each flag that some point has, once.
    pub fn flags(&self) -> Vec<Flag> {
        let points = self.series.iter().flat_map(|series| &series.points);
        let flags = std::collections::BTreeSet::from_iter(points.filter_map(|point| point.flag));
        flags.into_iter().collect()
    }
}

impl Axis {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), scale: Scale::Linear }
    }

    pub fn count(title: impl Into<String>) -> Self {
        Self { scale: Scale::Count, ..Self::new(title) }
    }

    pub fn run_time(started: WallTime) -> Self {
        let scale = Scale::RunTime {
            start_unix_ms: Some(started.0.as_millis_f64()).filter(|ms| *ms > 0.0),
        };
        Self { scale, ..Self::new("Time into the run (s)") }
    }
}

impl Series {
    /// Points that are not finite are dropped.
    pub fn new(
        name: impl Into<String>,
        look: Look,
        points: impl IntoIterator<Item: Into<Point>>,
    ) -> Self {
        let can_be_drawn = |it: &Point| [it.x, it.y].iter().all(|it| it.abs() < LARGEST);
        let points = points.into_iter().map(Into::into).filter(can_be_drawn).collect();
        Self { name: name.into(), look, points, ..Self::default() }
    }

    pub fn line(name: impl Into<String>, points: impl IntoIterator<Item: Into<Point>>) -> Self {
        Self::new(name, Look::Line, points)
    }

    /// A series of any number of `(x, y)` pairs in the order of x. If they are too many to draw, the
    /// highest and the lowest of each stretch stay, so that no peak and no dip is lost.
    pub fn of_many(name: impl Into<String>, look: Look, all: &[(f64, f64)]) -> Self {
        let kept = thinning::extremes(all, MAX_LINE_POINTS, |(_, y)| *y);
        Self {
            left_out: all.len() - kept.len(),
            ..Self::new(name, look, kept.iter().map(|nth| all[*nth]))
        }
    }

    /// A horizontal guide at `y`, from zero to `until`.
    pub fn level(name: impl Into<String>, y: f64, until: f64) -> Self {
        Self::new(name, Look::Guide, [(0.0, y), (until, y)])
    }

    #[must_use]
    pub fn painted(self, paint: Paint) -> Self {
        Self { paint, ..self }
    }

    /// A copy with about `most` points at most.
    pub fn thinned(&self, most: usize) -> Self {
        let points = thinning::telling_points(&self.points, most);
        let left_out = self.left_out + self.points.len() - points.len();
        Self { name: self.name.clone(), points, left_out, ..*self }
    }
}

impl Point {
    pub fn new(x: f64, y: f64) -> Self {
        // Digits beyond the sixth decimal show nowhere, and would double the size of a page's data.
        let [x, y] = [x, y].map(|value| (value * 1e6).round() / 1e6);
        Self { x, y, ..Self::default() }
    }

    /// A point of a series of spans or bands.
    pub fn span(from: f64, until: f64, y: f64) -> Self {
        Self { until: Some(Self::new(until, y).x), ..Self::new(from, y) }
    }

    /// Adds a line to the point's tooltip.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.details.push((name.into(), value.to_string()));
        self
    }

    /// Adds a number to the point's tooltip, if there is one.
    #[must_use]
    pub fn with_amount(self, name: impl Into<String>, value: Option<f64>) -> Self {
        match value {
            Some(value) => self.with(name, amount(value)),
            None => self,
        }
    }

    #[must_use]
    pub fn labelled(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    #[must_use]
    pub fn flagged(self, flag: impl Into<Option<Flag>>) -> Self {
        Self { flag: flag.into(), ..self }
    }

    pub fn is_chosen(&self) -> bool {
        matches!(self.flag, Some(Flag::Chosen(_)))
    }
}

impl From<(f64, f64)> for Point {
    fn from((x, y): (f64, f64)) -> Self {
        Self::new(x, y)
    }
}
