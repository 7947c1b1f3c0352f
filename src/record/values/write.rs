//! Serializers that write a setting in the form that its parser reads, for `serialize_with`.

use std::fmt::Display;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use crate::record::{ByteCount, Nanos, Shard, WallTime};

type Written<S> = Result<<S as Serializer>::Ok, <S as Serializer>::Error>;

pub fn text<S: Serializer>(value: &Option<impl Display>, out: S) -> Written<S> {
    value.as_ref().map(ToString::to_string).serialize(out)
}

/// Replaces bytes that are not UTF-8, on which serde's own serializer would fail.
pub fn path<S: Serializer>(path: &Option<PathBuf>, out: S) -> Written<S> {
    text(&path.as_ref().map(|path| path.display()), out)
}

/// Writes infinity as text, since JSON has no number for it.
pub fn number_or_inf<S: Serializer>(number: &Option<f64>, out: S) -> Written<S> {
    if *number == Some(f64::INFINITY) { out.serialize_str("inf") } else { number.serialize(out) }
}

pub fn seconds<S: Serializer>(span: &(impl Copy + Into<Option<Nanos>>), out: S) -> Written<S> {
    let seconds = |span: Nanos| if span == Nanos::MAX { f64::INFINITY } else { span.as_secs_f64() };
    number_or_inf(&(*span).into().map(seconds), out)
}

pub fn millis<S: Serializer>(span: &Option<Nanos>, out: S) -> Written<S> {
    span.map(Nanos::as_millis_f64).serialize(out)
}

pub fn bytes<S: Serializer>(size: &Option<ByteCount>, out: S) -> Written<S> {
    size.map(|size| size.0).serialize(out)
}

pub fn wall_time<S: Serializer>(time: &Option<WallTime>, out: S) -> Written<S> {
    let date = |at: WallTime| jiff::Timestamp::from_nanosecond(at.0.0.into()).unwrap_or_default();
    text(&time.map(date), out)
}

pub fn shard<S: Serializer>(shard: &Option<Shard>, out: S) -> Written<S> {
    shard.map(|Shard { rank, ranks }| format!("{rank}/{ranks}")).serialize(out)
}

pub fn key_values<S: Serializer>(pairs: &[(String, String)], out: S) -> Written<S> {
    out.collect_seq(pairs.iter().map(|(key, value)| format!("{key}={value}")))
}
