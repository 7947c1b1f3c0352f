//! One row of a dataset file. Column names are matched loosely, and errors name the file and the
//! line.

use serde_json::{Map, Value};

use super::number;
use crate::record::{Nanos, Tokens};
use crate::workload::{DatasetError, RowLocation};

/// The largest token count that a file may give.
pub const MAX_TOKENS: f64 = 1e8;
/// The longest time that a file may give. It is some 300 years, which [`Nanos`] can still hold.
pub const MAX_SECONDS: f64 = 1e10;
/// An error shows at most this much of a wrong value.
const SHOWN_CHARACTERS: usize = 60;

/// One row's values, by column name. The methods that take `names` read the first of those columns
/// that has a value.
#[derive(Debug)]
pub struct Row {
    pub place: RowLocation,
    pub columns: Map<String, Value>,
    /// Whether the row is from a CSV table, whose cells are all text even if they hold numbers or
    /// lists.
    pub is_from_table: bool,
}

/// Whether two names are equal apart from case, spaces and punctuation, as `max_tokens` and `Max
/// Tokens` are.
pub fn same_name(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// A name's letters and digits, in lower case.
pub fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// The first value that is not null under any of `names`, which are matched by [`same_name`].
pub fn field<'a>(object: &'a Map<String, Value>, names: &[&str]) -> Option<&'a Value> {
    names.iter().find_map(|name| {
        let loosely = || object.iter().find(|(key, _)| same_name(key, name)).map(|(_, v)| v);
        object.get(*name).or_else(loosely).filter(|value| !value.is_null())
    })
}

/// Roughly how much memory a JSON value takes.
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
    /// A row whose values have their own JSON types, unlike those of a CSV table.
    pub fn new(place: RowLocation, columns: Map<String, Value>) -> Self {
        Self { place, columns, is_from_table: false }
    }

    /// Roughly how much memory the row takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + bytes_of_fields(&self.columns)
    }

    pub fn get(&self, names: &[&str]) -> Option<&Value> {
        field(&self.columns, names)
    }

    /// Whether the row has the column, even if its value is null.
    pub fn has_column(&self, name: &str) -> bool {
        self.columns.keys().any(|key| same_name(key, name))
    }

    pub fn require(&self, names: &[&str]) -> Result<&Value, DatasetError> {
        self.get(names).ok_or_else(|| self.missing(names))
    }

    /// The error for a row that has none of these columns.
    pub fn missing(&self, names: &[&str]) -> DatasetError {
        let filled = self.columns.iter().filter(|(_, value)| !value.is_null());
        let present = Vec::from_iter(filled.map(|(name, _)| name));
        self.place.error(format!(
            "there is no value for \"{}\"; the row has {present:?}. Add it, or check --dataset-name",
            names.join("\" or \"")
        ))
    }

    /// The error for a wrong value. `expected` completes the sentence "Give …".
    pub fn wrong(&self, names: &[&str], expected: &str) -> DatasetError {
        let name = names.iter().find(|name| self.get(&[name]).is_some()).unwrap_or(&"");
        let shown = self.get(names).unwrap_or(&Value::Null).to_string();
        self.place.error(format!("\"{name}\" is {shown:.SHOWN_CHARACTERS$}. Give {expected}"))
    }

    /// Applies a reader such as [`Self::text`] to a column that may be absent.
    pub fn optional<'a, T>(
        &'a self,
        names: &[&str],
        read: impl FnOnce(&'a Self, &[&str]) -> Result<T, DatasetError>,
    ) -> Result<Option<T>, DatasetError> {
        self.get(names).map(|_| read(self, names)).transpose()
    }

    /// The text in the column, which may have any of `names`. A missing column is an error.
    pub fn text(&self, names: &[&str]) -> Result<&str, DatasetError> {
        self.require(names)?.as_str().ok_or_else(|| self.wrong(names, "text"))
    }

    /// Reads a list, which a table or an export may hold as JSON text.
    pub fn list(&self, names: &[&str]) -> Result<Vec<Value>, DatasetError> {
        let list = match self.require(names)? {
            Value::String(json) => serde_json::from_str(json).ok(),
            other => other.as_array().cloned(),
        };
        list.ok_or_else(|| self.wrong(names, "a list"))
    }

    /// Reads a list like [`Self::list`], but gives an empty one if the column is absent.
    pub fn list_or_empty(&self, name: &str) -> Result<Vec<Value>, DatasetError> {
        Ok(self.optional(&[name], Self::list)?.unwrap_or_default())
    }

    /// Reads an object, which a table or an export may hold as JSON text. `expected` is as in
    /// [`Self::wrong`].
    pub fn object(
        &self,
        names: &[&str],
        expected: &str,
    ) -> Result<Map<String, Value>, DatasetError> {
        let object = match self.require(names)? {
            Value::String(json) => serde_json::from_str(json).ok(),
            other => other.as_object().cloned(),
        };
        object.ok_or_else(|| self.wrong(names, expected))
    }

    /// Reads a value of any type. Text that is valid JSON is parsed, since a table holds lists,
    /// objects and numbers that way.
    pub fn json(&self, name: &str) -> Option<Value> {
        let value = self.get(&[name])?;
        let parsed = value.as_str().and_then(|json| serde_json::from_str(json).ok());
        Some(parsed.unwrap_or_else(|| value.clone()))
    }

    pub fn tokens(&self, names: &[&str]) -> Result<Tokens, DatasetError> {
        let number = match self.require(names)? {
            Value::String(text) => number::count(text),
            other => other.as_f64(),
        };
        let whole = number.filter(|n| n.fract() == 0.0 && (0.0..=MAX_TOKENS).contains(n));
        let expected = "a whole number of tokens from 0 to 100000000, without separators";
        whole.map(|n| Tokens(n as u64)).ok_or_else(|| self.wrong(names, expected))
    }

    pub fn optional_tokens(&self, names: &[&str]) -> Result<Option<Tokens>, DatasetError> {
        self.optional(names, Self::tokens)
    }

    /// Reads an id, which a file may give as text or as a number.
    pub fn id(&self, names: &[&str]) -> Result<String, DatasetError> {
        match self.require(names)? {
            Value::String(name) if !name.is_empty() => Ok(name.clone()),
            Value::Number(number) => Ok(number.to_string().trim_end_matches(".0").to_owned()),
            _ => Err(self.wrong(names, "a name")),
        }
    }

    /// Reads an optional duration. `unit` is in seconds, so it is 0.001 for milliseconds.
    pub fn duration(&self, name: &str, unit: f64) -> Result<Option<Nanos>, DatasetError> {
        let duration = |value: &Value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            let seconds = number.map(|it| it * unit).filter(|it| (0.0..=MAX_SECONDS).contains(it));
            let expected = "a number from zero up, without separators";
            seconds.map(Nanos::from_secs_f64).ok_or_else(|| self.wrong(&[name], expected))
        };
        self.get(&[name]).map(duration).transpose()
    }

    /// Wraps an object from the column `name` as a row of its own, whose errors name this row's place.
    pub fn inner(&self, name: &str, value: Value) -> Result<Self, DatasetError> {
        match value {
            Value::Object(columns) => Ok(Self::new(self.place.clone(), columns)),
            _ => Err(self.wrong(&[name], "a list of objects")),
        }
    }

    /// Reads an optional list of objects, each as a row of its own.
    pub fn inner_rows(&self, name: &str) -> Result<Vec<Self>, DatasetError> {
        self.list_or_empty(name)?.into_iter().map(|item| self.inner(name, item)).collect()
    }
}
