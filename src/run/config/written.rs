//! How each kind of value is written, such that its parser reads the same value again.

use std::ffi::OsStr;
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::client::ClockChoice;
use super::dataset::{DatasetName, Flavor};
use super::images::{Buckets, MostImages};
use super::shape::{GroupDistribution, Scenario};
use super::study::Search;
use super::table::Place;
use super::traffic::{LoraAssignment, RampStrategy};
use crate::metrics::Metric;
use crate::metrics::limits::Assertion;
use crate::protocol::LimitField;
use crate::record::values::{List, Millis, OutputLength, Parsed, RangeRatio};
use crate::record::{ByteCount, Nanos, Shard, Tokens, WallTime};
use crate::workload::SequenceDistribution;

pub trait Written: Sized {
    const PLACE: Place = Place::Anywhere;

    fn write(&self) -> Value;

    fn read(text: &OsStr, parse: fn(&str) -> Parsed<Self>) -> Parsed<Self> {
        parse(text.to_str().ok_or("give text in UTF-8")?)
    }
}

impl Written for PathBuf {
    const PLACE: Place = Place::Path;

    fn write(&self) -> Value {
        self.to_string_lossy().into()
    }

    fn read(text: &OsStr, _: fn(&str) -> Parsed<Self>) -> Parsed<Self> {
        if text.is_empty() { Err("give a path".to_owned()) } else { Ok(text.into()) }
    }
}

impl<T: Written> Written for List<T> {
    fn write(&self) -> Value {
        if self.0.is_empty() { "auto".into() } else { self.0.iter().map(T::write).collect() }
    }
}

macro_rules! written {
    ($($($kind:ty),+ => |$value:pat_param| $form:expr;)*) => {$($(
        impl Written for $kind {
            fn write(&self) -> Value {
                let $value = self;
                json!($form)
            }
        }
    )+)*};
}

written! {
    bool, u16, u32, u64, usize, i64, String, Tokens, RangeRatio, Map<String, Value> => |value| value;
    ClockChoice, DatasetName, Flavor, GroupDistribution, LoraAssignment, RampStrategy, Scenario, Search, Buckets, SequenceDistribution
        => |value| value.to_string();
    f64 => |number| plain_number(*number);
    Nanos => |span| if *span == Nanos::MAX { "inf".into() } else { plain_number(span.as_secs_f64()) };
    Millis => |Millis(span)| plain_number(span.as_millis_f64());
    WallTime => |at| jiff::Timestamp::from_nanosecond(at.0.0.into()).unwrap_or_default().to_string();
    MostImages => |most| json!({ "image": most.0 });
    ByteCount => |size| size.0;
    Shard => |Shard { rank, ranks }| format!("{rank}/{ranks}");
    LimitField => |field| field.name();
    OutputLength => |length| if let OutputLength::Fixed(tokens) = length { json!(tokens) } else { json!(-1) };
    Assertion => |assertion| assertion.text;
    (Metric, Nanos) => |(metric, limit)| format!("{}:{}", metric.key(), limit.as_millis_f64());
    (String, String) => |(key, value)| format!("{key}={value}");
}

/// Whole numbers have no decimal point, and JSON has no infinity.
fn plain_number(number: f64) -> Value {
    serde_json::from_str(&number.to_string()).unwrap_or_else(|_| number.to_string().into())
}
