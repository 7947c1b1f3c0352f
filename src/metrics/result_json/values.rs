//! Reads single values leniently, since a result may come from another tool or another release.

use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::net::Url;

/// Reads a struct that has `#[serde(default)]` from `object`.
///
/// A key whose value does not fit its field is left out, so that it does not cost the other keys.
/// For example, vLLM's `--metadata num_prompts=20` replaces that number with a string.
pub fn lenient<T: DeserializeOwned + Default>(object: &Value) -> T {
    let fits = |entry: &_| T::deserialize(MapDeserializer::new([*entry].into_iter())).is_ok();
    let entries = object.as_object().into_iter().flatten().map(|(key, value)| (&**key, value));
    T::deserialize(MapDeserializer::new(entries.filter(fits))).unwrap_or_default()
}

/// The value, if it is a finite number. Python's `Infinity` arrives here as 1e308.
pub fn as_finite(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| number.abs() < 1e308)
}

/// The value as a count. It is capped at 1e18, so that the sum of a few counts cannot overflow.
pub fn as_count(value: &Value) -> Option<u64> {
    as_finite(value).filter(|count| *count >= 0.0).map(|count| count.min(1e18) as u64)
}

/// The scheme, host and port of each URL in `urls`, which is one URL or a list. The other parts of a
/// URL may hold secrets.
pub fn origins(urls: &Value) -> Vec<String> {
    let urls = urls.as_array().into_iter().flatten().chain([urls]).filter_map(Value::as_str);
    let origin =
        |url: Url| format!("http{}://{}", if url.is_tls { "s" } else { "" }, url.host_port);
    urls.filter_map(|url| Url::parse(url).ok()).map(origin).collect()
}

/// A count that is read with [`as_count`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Count(pub u64);

impl TryFrom<Value> for Count {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        as_count(&value).map(Self).ok_or("expected a count")
    }
}

/// A number, or `None` for infinity, which vLLM writes as `"inf"`.
#[derive(Default, Deserialize)]
#[serde(from = "Value")]
pub struct OrInfinite(pub Option<f64>);

impl From<Value> for OrInfinite {
    fn from(value: Value) -> Self {
        Self(as_finite(&value))
    }
}

impl Serialize for OrInfinite {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(number) => out.serialize_f64(number),
            None => out.serialize_str("inf"),
        }
    }
}
