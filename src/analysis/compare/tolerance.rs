//! One limit of `--max-regression`.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::metrics::{Figure, limits};
use crate::render::percent_as_given;

/// By what share a figure may get worse. It is written as in `ttft.p99:5%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    pub figure: Figure,
    pub share: f64,
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        limits::tolerance(text).map(|(figure, share)| Self { figure, share })
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.figure, percent_as_given(self.share))
    }
}

impl Serialize for Tolerance {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
