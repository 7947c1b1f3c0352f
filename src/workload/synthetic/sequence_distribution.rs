//! Weighted pairs of an input and an output length, each fixed or drawn around its mean.

use std::fmt;

use serde::Deserialize;

use crate::record::Tokens;
use crate::record::values::{self, Parsed};

/// The value of `--sequence-distribution`. At least one pair has a weight above zero.
#[derive(Clone, Debug, PartialEq)]
pub struct SequenceDistribution(pub Vec<LengthPair>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LengthPair {
    pub input: LengthDistribution,
    pub output: LengthDistribution,
    pub weight: f64,
}

/// The distribution of one length. A deviation of zero makes the length fixed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LengthDistribution {
    pub mean: Tokens,
    /// The standard deviation of the length itself, in tokens, also when it is log-normal.
    pub deviation: f64,
    pub is_log_normal: bool,
}

impl LengthDistribution {
    pub fn normal(mean: Tokens, deviation: f64) -> Self {
        Self { mean, deviation, is_log_normal: false }
    }
}

const LOG_NORMAL: &str = "lognormal";
const EXPECTED: &str = "give INPUT,OUTPUT:WEIGHT pairs, in quotes, such as '256,128:70;4096,512:30'. \
    A length is from 1 to 100000000 tokens, and may be MEAN|STDDEV or MEAN|STDDEV|lognormal";

/// AIPerf's JSON spelling of a distribution.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonPairs {
    pairs: Vec<JsonPair>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonPair {
    isl: f64,
    osl: f64,
    #[serde(default)]
    isl_stddev: f64,
    #[serde(default)]
    osl_stddev: f64,
    prob: f64,
}

/// Parses `256,128:70;4096,512:30`, or AIPerf's bracket or JSON spelling of the same.
pub fn parse_distribution(text: &str) -> Parsed<SequenceDistribution> {
    let plain: String = text.split_whitespace().collect();
    let items: Vec<_> = if plain.starts_with('{') {
        let json: JsonPairs =
            serde_json::from_str(text).map_err(|it| format!("{it}; {EXPECTED}"))?;
        let item = |JsonPair { isl, osl, isl_stddev, osl_stddev, prob }| {
            format!("{isl}|{isl_stddev},{osl}|{osl_stddev}:{prob}")
        };
        json.pairs.into_iter().map(item).collect()
    } else if let Some(list) = plain.strip_prefix("[(").and_then(|rest| rest.strip_suffix(']')) {
        list.split(",(").map(|item| item.replacen(')', "", 1)).collect()
    } else {
        plain.split_terminator(';').map(str::to_owned).collect()
    };
    let mut pairs =
        items.iter().map(|item| pair(item)).collect::<Option<Vec<_>>>().ok_or(EXPECTED)?;
    pairs.retain(|pair| pair.weight > 0.0);
    if pairs.is_empty() {
        return Err(format!("no pair has any weight; {EXPECTED}"));
    }
    Ok(SequenceDistribution(pairs))
}

/// Parses a standard deviation in tokens.
pub fn parse_deviation(text: &str) -> Parsed<f64> {
    let number = values::finite(text).ok().filter(|number| (0.0..=1e8).contains(number));
    number.ok_or("give a number of tokens from 0 to 100000000".to_owned())
}

fn pair(text: &str) -> Option<LengthPair> {
    let (lengths, weight) = text.split_once(':').unwrap_or((text, "1"));
    let (input, output) = lengths.split_once(',')?;
    let weight = weight.trim_end_matches('%').parse().ok().filter(|it| (0.0..1e12).contains(it))?;
    Some(LengthPair { input: law(input)?, output: law(output)?, weight })
}

fn law(text: &str) -> Option<LengthDistribution> {
    let (mean, spread, is_log_normal) = match text.split('|').collect::<Vec<_>>()[..] {
        [mean] => (mean, "0", false),
        [mean, spread] | [mean, spread, "normal"] => (mean, spread, false),
        [mean, spread, LOG_NORMAL | "log-normal"] => (mean, spread, true),
        _ => return None,
    };
    let (mean, deviation) = (values::tokens(mean).ok()?, parse_deviation(spread).ok()?);
    Some(LengthDistribution { mean, deviation, is_log_normal })
}

impl fmt::Display for SequenceDistribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let law = |LengthDistribution { mean, deviation, is_log_normal }| match is_log_normal {
            true => format!("{mean}|{deviation}|{LOG_NORMAL}"),
            false if deviation > 0.0 => format!("{mean}|{deviation}"),
            false => mean.to_string(),
        };
        let pair = |it: &LengthPair| format!("{},{}:{}", law(it.input), law(it.output), it.weight);
        f.write_str(&self.0.iter().map(pair).collect::<Vec<_>>().join(";"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_pairs() {
        let json = r#"{"pairs": [{"isl": 64, "isl_stddev": 2.5, "osl": 8, "prob": 70},
            {"isl": 9, "osl": 3, "osl_stddev": 1, "prob": 30}]}"#;
        for text in [json, "[(64|2.5, 8):70, (9,3|1):30]", "64|2.5,8:70%; 9,3|1:30; 1,1:0;"] {
            assert_eq!(parse_distribution(text).unwrap().to_string(), "64|2.5,8:70;9,3|1:30");
        }
        assert_eq!(parse_distribution("9|4|lognormal,2").unwrap().to_string(), "9|4|lognormal,2:1");
    }

    #[test]
    fn what_is_no_distribution_is_refused() {
        for text in ["", "9", "0,1", "9,9:0", "9,9:-1", "9|nan,9", "9|1|gamma,9", "9,9,9", "{}"] {
            assert!(
                parse_distribution(text).unwrap_err().contains("INPUT,OUTPUT:WEIGHT"),
                "{text}"
            );
        }
    }
}
