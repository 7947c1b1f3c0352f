//! A result, ours or vLLM's, as its JSON has it.

use std::path::Path;

use serde_json::{Map, Value};

use super::{ReadError, check_schema, unreadable};
use crate::metrics::Samples;
use crate::model::{Figure, Metric, Nanos, Statistic};
use crate::sys::text_file;

#[derive(Clone, Debug, Default)]
pub struct SavedResult(pub Map<String, Value>);

impl SavedResult {
    /// The file's last result, and how many it holds.
    pub fn read(path: &Path) -> Result<(Self, usize), ReadError> {
        let bad = |cause: String| ReadError::BadResult { path: path.to_owned(), cause };
        let text = without_non_finite(&text_file::read_text(path).map_err(unreadable(path))?);
        let mut results = Vec::new();
        for value in serde_json::Deserializer::from_str(&text).into_iter() {
            match value.map_err(|error| bad(error.to_string()))? {
                Value::Array(items) => results.extend(items),
                value => results.push(value),
            }
        }
        let count = results.len();
        match results.pop() {
            Some(Value::Object(keys))
                if keys.get("tokenwire").is_some_and(|own| own["study"].is_string()) =>
            {
                Err(bad("it holds a study's findings, whose runs are in the folder beside it"
                    .to_owned()))
            }
            Some(Value::Object(keys)) if keys.get("completed").is_some_and(Value::is_number) => {
                let result = Self(keys);
                check_schema(path, result.own("schema").as_u64())?;
                Ok((result, count))
            }
            _ => Err(bad("it has no number under `completed`".to_owned())),
        }
    }

    /// Null if it is missing.
    pub fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    /// One of the facts that only tokenwire records.
    pub fn own(&self, key: &str) -> &Value {
        &self.get("tokenwire")[key]
    }

    pub fn figure(&self, figure: Figure) -> Option<f64> {
        let value = self.get(&figure.key()).as_f64();
        match figure {
            Figure::Of(metric, Statistic::Percentile(50.0)) if value.is_none() => {
                self.figure(Figure::Of(metric, Statistic::Median))
            }
            // vLLM writes 0 for a figure without samples.
            Figure::Of(..) if self.get("tokenwire").is_null() => {
                value.filter(|value| *value != 0.0)
            }
            _ => value,
        }
    }

    pub fn is_client_limited(&self) -> bool {
        self.own("client_limited") == true
    }

    /// A latency's samples, if the result has the arrays for it.
    pub fn samples(&self, metric: Metric) -> Option<Samples> {
        let column = |key| {
            self.successes(key).map(|items| items.into_iter().map(seconds).collect::<Vec<_>>())
        };
        let gaps = || {
            self.successes("itls").map(|lists| {
                lists.into_iter().map(|list| list.as_array().into_iter().flatten().map(seconds))
            })
        };
        let sums =
            |a: Vec<Nanos>, b: Vec<Nanos>| a.into_iter().zip(b).map(|(a, b)| a + b).collect();
        let e2els = || {
            column("latencies")
                .or_else(|| Some(sums(column("ttfts")?, gaps()?.map(Iterator::sum).collect())))
        };
        let list = match metric {
            Metric::Ttft => {
                column("ttfts")?.into_iter().filter(|ttft| *ttft > Nanos::ZERO).collect()
            }
            Metric::Itl => gaps()?.flatten().collect(),
            Metric::E2el => e2els()?,
            Metric::TtftFromSchedule => sums(column("queue_times")?, column("ttfts")?),
            Metric::E2elFromSchedule => sums(column("queue_times")?, e2els()?),
            Metric::Tpot => {
                let spans =
                    e2els()?.into_iter().zip(column("ttfts")?).map(|(e2el, ttft)| e2el - ttft);
                let steps = self
                    .successes("output_lens")?
                    .into_iter()
                    .map(|len| (len.as_f64().unwrap_or(0.0) as u64).saturating_sub(1));
                let paced =
                    spans.zip(steps).filter(|(span, steps)| *span > Nanos::ZERO && *steps > 0);
                paced.map(|(span, steps)| span / steps).collect()
            }
            _ => return None,
        };
        Some(Samples::listed(list.into_iter()))
    }

    /// When each successful request ended, on some clock.
    pub fn ends(&self) -> Option<Vec<Nanos>> {
        let spans = self.successes("start_times")?.into_iter().zip(self.successes("latencies")?);
        Some(spans.map(|(start, latency)| seconds(start) + seconds(latency)).collect())
    }

    /// An array's items for the requests that succeeded, if those can be told from the others.
    fn successes(&self, key: &str) -> Option<Vec<&Value>> {
        let (items, completed) =
            (self.get(key).as_array()?, self.get("completed").as_f64()? as u64);
        let succeeded = |nth: &usize| match self.get("errors")[nth].as_str() {
            _ if items.len() as u64 == completed => true,
            Some(error) => error.is_empty() && self.get("output_lens")[nth] != 0,
            None => self.get("latencies")[nth].as_f64() > Some(0.0),
        };
        let kept: Vec<_> = (0..items.len()).filter(succeeded).map(|nth| &items[nth]).collect();
        (kept.len() as u64 == completed).then_some(kept)
    }
}

fn seconds(value: &Value) -> Nanos {
    Nanos::from_secs_f64(value.as_f64().unwrap_or_default())
}

/// Python writes `Infinity` and `NaN`, which JSON does not have.
fn without_non_finite(json: &str) -> String {
    let (mut clean, mut rest) = (String::with_capacity(json.len()), json);
    let (mut is_quoted, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        let word = ["Infinity", "-Infinity", "NaN"]
            .into_iter()
            .filter(|_| !is_quoted)
            .find(|word| rest.starts_with(word));
        let (taken, after) = rest.split_at(word.map_or(next.len_utf8(), str::len));
        clean += word.map_or(taken, |word| if word == "Infinity" { "\"inf\"" } else { "null" });
        is_quoted ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        rest = after;
    }
    clean
}
