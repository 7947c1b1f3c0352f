//! The limits that a user sets on figures, and the parsers of `--assert`, `--goodput` and
//! `--max-regression`.

use super::figure::Figure;
use super::metric::{Metric, Unit};
use crate::record::values::{Parsed, finite, millis, number_in};
use crate::record::{Given, Nanos};

/// The comparison in an [`Assertion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Below,
    AtMost,
    Equal,
    AtLeast,
    Above,
}

/// A limit that a run's figure must keep, from `--assert`.
#[derive(Clone, Debug, PartialEq)]
pub struct Assertion {
    /// The assertion as the user wrote it.
    pub text: String,
    pub figure: Figure,
    pub relation: Relation,
    /// The limit, in the figure's own unit.
    pub limit: f64,
}

impl Assertion {
    /// Whether `value` keeps the limit. A missing value never does.
    pub fn holds_for(&self, value: Option<f64>) -> bool {
        value.is_some_and(|value| match self.relation {
            Relation::Below => value < self.limit,
            Relation::AtMost => value <= self.limit,
            Relation::Equal => value == self.limit,
            Relation::AtLeast => value >= self.limit,
            Relation::Above => value > self.limit,
        })
    }
}

/// The limits that a request must meet to count towards goodput.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct GoodputLimits {
    #[serde(rename = "ttft_ns")]
    pub ttft: Option<Nanos>,
    #[serde(rename = "tpot_ns")]
    pub tpot: Option<Nanos>,
    #[serde(rename = "e2el_ns")]
    pub e2el: Option<Nanos>,
    /// The limit on a request's longest gap between token events.
    #[serde(rename = "itl_ns")]
    pub itl: Option<Nanos>,
}

impl GoodputLimits {
    pub const METRICS: [Metric; 4] = [Metric::Ttft, Metric::Tpot, Metric::E2el, Metric::Itl];

    /// The limits in `given`, or `None` if it is empty. If a metric appears twice, its last limit
    /// holds.
    pub fn of(given: &[(Metric, Nanos)]) -> Option<Self> {
        let limit = |wanted| given.iter().rfind(|(metric, _)| *metric == wanted).map(|it| it.1);
        let [ttft, tpot, e2el, itl] = Self::METRICS.map(limit);
        (!given.is_empty()).then_some(Self { ttft, tpot, e2el, itl })
    }

    /// The limits of `--goodput` among the settings that a file stores for its run.
    pub fn in_settings(settings: &Given) -> Option<Self> {
        let texts = settings.get("goodput")?.as_array()?.iter();
        Self::of(&Vec::from_iter(texts.filter_map(|text| goodput_limit(text.as_str()?).ok())))
    }

    /// Each of [`Self::METRICS`] with its limit, if it has one.
    pub fn all(self) -> impl Iterator<Item = (Metric, Option<Nanos>)> {
        Self::METRICS.into_iter().zip([self.ttft, self.tpot, self.e2el, self.itl])
    }

    /// The tightest limits that a request meets whenever it meets either `self` or `other`.
    pub fn loosest(self, other: Self) -> Self {
        let looser = |own: Option<Nanos>, other: Option<Nanos>| Some(own?.max(other?));
        let (ttft, tpot) = (looser(self.ttft, other.ttft), looser(self.tpot, other.tpot));
        Self { ttft, tpot, e2el: looser(self.e2el, other.e2el), itl: looser(self.itl, other.itl) }
    }

    /// The lower of the limits on TTFT and E2EL, which are the two that time in a queue counts
    /// against.
    pub fn tightest_wait(&self) -> Option<Nanos> {
        self.ttft.into_iter().chain(self.e2el).min()
    }
}

/// Parses one value of `--goodput`, such as `ttft:200`.
pub fn goodput_limit(text: &str) -> Parsed<(Metric, Nanos)> {
    let limit =
        text.split_once(':').and_then(|(name, ms)| Some((Metric::named(name)?, millis(ms).ok()?)));
    let limit = limit.filter(|(metric, _)| GoodputLimits::METRICS.contains(metric));
    limit.ok_or("give ttft:MS, tpot:MS, itl:MS or e2el:MS".to_owned())
}

fn figure(name: &str) -> Parsed<Figure> {
    let expected = "name a figure such as ttft.p99, tpot.median, e2el.mean, output_throughput or failed, \
        or a result's key with its own unit, such as mean_ttft_ms";
    Figure::named(name).ok_or(expected.to_owned())
}

/// Parses one value of `--assert`, such as `ttft.p99<200ms`.
pub fn assertion(text: &str) -> Parsed<Assertion> {
    use Relation::{Above, AtLeast, AtMost, Below, Equal};
    let signs =
        [("<=", AtMost), (">=", AtLeast), ("==", Equal), ("<", Below), (">", Above), ("=", Equal)];
    let split =
        signs.into_iter().find_map(|(sign, relation)| Some((text.split_once(sign)?, relation)));
    let ((name, limit), relation) =
        split.ok_or("give a limit such as 'ttft.p99<200ms', in quotes")?;
    let (figure, limit) = (figure(name)?, limit.trim());
    let number = limit.trim_end_matches(char::is_alphabetic);
    let own_micros = figure.time_unit().map(|unit| if unit == Unit::Millis { 1e3 } else { 1e6 });
    let (micros, own_micros) = match (&limit[number.len()..], own_micros) {
        ("", _) => (1.0, 1.0),
        ("us" | "µs", Some(own)) => (1.0, own),
        ("ms", Some(own)) => (1e3, own),
        ("s", Some(own)) => (1e6, own),
        (_, Some(_)) => return Err("give the time in us, ms or s".to_owned()),
        (_, None) => return Err(format!("give {figure} a bare number")),
    };
    let limit = finite(number)? * micros / own_micros;
    Ok(Assertion { text: text.to_owned(), figure, relation, limit })
}

/// Parses one value of `--max-regression`, such as `ttft.p99:5%`, into a figure and the share by
/// which it may get worse.
pub fn tolerance(text: &str) -> Parsed<(Figure, f64)> {
    let expected = "a figure and a percentage, as in ttft.p99:5%";
    let parts = text.trim().strip_suffix('%').and_then(|text| text.split_once(':'));
    let (name, percent) = parts.ok_or(format!("give {expected}"))?;
    Ok((figure(name)?, number_in(percent, 0.0..=f64::MAX, expected)? / 100.0))
}
