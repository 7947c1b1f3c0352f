//! One row of a file, read leniently and with errors that say where it is.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::record::Tokens;
use crate::workload::error::DatasetError;

const MAX_TOKENS: f64 = 1e8;
const SHOWN_CHARACTERS: usize = 60;

#[derive(Clone, Debug)]
pub struct Place {
    pub path: Arc<Path>,
    /// "line", or "row" where there are no lines.
    pub unit: &'static str,
    pub number: u64,
}

impl Place {
    pub fn line(path: &Arc<Path>, number: u64) -> Self {
        Self { path: path.clone(), unit: "line", number }
    }

    pub fn error(&self, cause: impl Into<String>) -> DatasetError {
        DatasetError::Row { place: self.clone(), cause: cause.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} {}", self.path.display(), self.unit, self.number)
    }
}

#[derive(Debug)]
pub struct Row {
    pub place: Place,
    pub columns: Map<String, Value>,
    /// A table's cells are all text, whatever they stand for.
    pub is_from_table: bool,
}

/// Case, spaces and punctuation do not tell names apart.
pub fn same_name(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

pub fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// The value under the first of `names` that has one.
pub fn field<'a>(object: &'a Map<String, Value>, names: &[&str]) -> Option<&'a Value> {
    names.iter().find_map(|name| {
        let loosely = || object.iter().find(|(key, _)| same_name(key, name)).map(|(_, v)| v);
        object.get(*name).or_else(loosely).filter(|value| !value.is_null())
    })
}

pub fn bytes_of(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(list) => list.iter().map(bytes_of).sum(),
            Value::Object(fields) => bytes_of_fields(fields),
            _ => 0,
        }
}

fn bytes_of_fields(fields: &Map<String, Value>) -> usize {
    fields.iter().map(|(name, value)| size_of::<Value>() + name.len() + bytes_of(value)).sum()
}

impl Row {
    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + bytes_of_fields(&self.columns)
    }

    pub fn get(&self, names: &[&str]) -> Option<&Value> {
        field(&self.columns, names)
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.keys().any(|key| same_name(key, name))
    }

    pub fn require(&self, names: &[&str]) -> Result<&Value, DatasetError> {
        self.get(names).ok_or_else(|| self.missing(names))
    }

    pub fn missing(&self, names: &[&str]) -> DatasetError {
        let present: Vec<_> = self.columns.iter().filter(|(_, value)| !value.is_null()).collect();
        let present: Vec<_> = present.into_iter().map(|(name, _)| name).collect();
        self.place.error(format!(
            "there is no value for \"{}\"; the row has {present:?}. Add it, or check --dataset-name",
            names.join("\" or \"")
        ))
    }

    pub fn wrong(&self, names: &[&str], expected: &str) -> DatasetError {
        let name = names.iter().find(|name| self.get(&[name]).is_some()).unwrap_or(&"");
        let value = self.get(names).unwrap_or(&Value::Null).to_string();
        let shown: String = value.chars().take(SHOWN_CHARACTERS).collect();
        self.place.error(format!("\"{name}\" is {shown}. Give {expected}"))
    }

    pub fn text(&self, names: &[&str]) -> Result<&str, DatasetError> {
        self.require(names)?.as_str().ok_or_else(|| self.wrong(names, "text"))
    }

    /// A list, which a table or an export may hold as JSON text.
    pub fn list(&self, names: &[&str]) -> Result<Vec<Value>, DatasetError> {
        let list = match self.require(names)? {
            Value::String(json) => serde_json::from_str(json).ok(),
            other => other.as_array().cloned(),
        };
        list.ok_or_else(|| self.wrong(names, "a list"))
    }

    /// A value of any type. A table holds lists, objects and numbers as JSON text.
    pub fn json(&self, name: &str) -> Option<Value> {
        let value = self.get(&[name])?;
        let parsed = value.as_str().and_then(|json| serde_json::from_str(json).ok());
        Some(parsed.unwrap_or_else(|| value.clone()))
    }

    pub fn tokens(&self, names: &[&str]) -> Result<Tokens, DatasetError> {
        let number = match self.require(names)? {
            Value::String(text) => count(text.trim()),
            other => other.as_f64(),
        };
        let whole = number.filter(|n| n.fract() == 0.0 && (0.0..=MAX_TOKENS).contains(n));
        let expected = "a whole number of tokens from 0 to 100000000, without separators";
        whole.map(|n| Tokens(n as u64)).ok_or_else(|| self.wrong(names, expected))
    }

    pub fn optional_tokens(&self, names: &[&str]) -> Result<Option<Tokens>, DatasetError> {
        self.get(names).map(|_| self.tokens(names)).transpose()
    }
}

/// A count as a spreadsheet shows it. `4.000` is refused, since it may be four or four thousand.
pub fn count(text: &str) -> Option<f64> {
    if text.rsplit_once('.').is_some_and(|(_, decimals)| decimals.len() == 3) {
        return None;
    }
    let whole = text.split('.').next()?;
    let groups = || whole.split([',', ' ', '\'', '’', '\u{a0}', '\u{202f}']);
    if groups().skip(1).all(|group| group.len() == 3) {
        return (groups().collect::<String>() + &text[whole.len()..]).parse().ok();
    }
    text.replace(',', ".").parse().ok()
}
