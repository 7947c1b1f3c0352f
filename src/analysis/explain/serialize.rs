//! Functions for `#[serde(serialize_with)]` that write a duration in the unit that its key names.

use serde::{Serialize, Serializer};

use crate::record::Nanos;

pub fn millis<S: Serializer>(time: &Nanos, out: S) -> Result<S::Ok, S::Error> {
    time.as_millis_f64().serialize(out)
}

pub fn optional_millis<S: Serializer>(time: &Option<Nanos>, out: S) -> Result<S::Ok, S::Error> {
    time.map(Nanos::as_millis_f64).serialize(out)
}

pub fn optional_secs<S: Serializer>(time: &Option<Nanos>, out: S) -> Result<S::Ok, S::Error> {
    time.map(Nanos::as_secs_f64).serialize(out)
}
