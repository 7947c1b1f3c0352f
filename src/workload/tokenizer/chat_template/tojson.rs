//! Jinja's `tojson` filter, with the exact output of Python's `json.dumps`. Other spacing or
//! escapes would change the prompt's tokens.

use minijinja::Error;
use minijinja::value::{Kwargs, Rest};
use serde_json::{Number, Value};

use super::invalid;

/// The filter's parameters, in the order in which they may be given without names.
const PARAMETERS: [&str; 4] = ["ensure_ascii", "indent", "separators", "sort_keys"];

pub fn filter(
    value: &minijinja::Value,
    placed: Rest<minijinja::Value>,
    named: Kwargs,
) -> Result<String, Error> {
    let argument = |name| {
        let by_place = PARAMETERS.iter().zip(placed.iter()).find(|(known, _)| **known == name);
        let given = named.peek(name).ok().or(by_place.map(|(_, value)| value.clone()));
        given.filter(|value: &minijinja::Value| !value.is_none() && !value.is_undefined())
    };
    let indent = match argument("indent") {
        Some(width) if width.is_number() => Some(" ".repeat(u8::try_from(width)?.into())),
        text => text.map(|text| text.to_string()),
    };
    let separators = match argument("separators") {
        Some(pair) => Vec::from_iter(pair.try_iter()?.map(|text| text.to_string())),
        None => vec![if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()],
    };
    let [comma, colon] = separators.try_into().map_err(|_| invalid("separators must be a pair"))?;
    let is_ascii = argument("ensure_ascii").is_some_and(|flag| flag.is_true());
    let mut value = serde_json::to_value(value).map_err(invalid)?;
    if argument("sort_keys").is_some_and(|flag| flag.is_true()) {
        value.sort_all_objects();
    }
    Ok(Style { is_ascii, indent, comma, colon }.json(&value, 0))
}

/// The options of `json.dumps`.
struct Style {
    is_ascii: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl Style {
    fn json(&self, value: &Value, depth: usize) -> String {
        let inner = |item| self.json(item, depth + 1);
        match value {
            Value::Array(items) => self.enclose('[', items.iter().map(inner).collect(), ']', depth),
            Value::Object(fields) => {
                let field =
                    |(key, item): (&String, _)| self.string(key) + &self.colon + &inner(item);
                self.enclose('{', fields.iter().map(field).collect(), '}', depth)
            }
            Value::String(text) => self.string(text),
            Value::Number(value) => number(value),
            Value::Bool(_) | Value::Null => value.to_string(),
        }
    }

    fn enclose(&self, open: char, items: Vec<String>, close: char, depth: usize) -> String {
        let line = |depth| match &self.indent {
            Some(indent) if !items.is_empty() => format!("\n{}", indent.repeat(depth)),
            _ => String::new(),
        };
        let (inside, outside) = (line(depth + 1), line(depth));
        format!("{open}{inside}{}{outside}{close}", items.join(&format!("{}{inside}", self.comma)))
    }

    fn string(&self, text: &str) -> String {
        let json = Value::from(text).to_string();
        if !self.is_ascii {
            return json;
        }
        let escaped = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        json.encode_utf16().map(escaped).collect()
    }
}

/// Writes a number as Python does. Rust's `Debug` switches to an exponent at the same sizes, but
/// Python gives the exponent a sign and at least two digits, as in `1e-05`.
fn number(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return number.to_string();
    };
    let text = format!("{float:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i16>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
