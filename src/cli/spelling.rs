//! From the ways in which people spell flags to those that clap knows. vLLM's are underscores for
//! dashes, and dotted keys into a JSON value.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde_json::Value;

use super::error::UsageError;
use super::shortening;
use crate::run::config::refused;
use crate::run::config::relatives::Borrowed;

/// What the spelling says that clap would not keep.
#[derive(Default)]
pub struct Spelled {
    pub borrowed: Borrowed,
    /// By flag, without its dashes.
    pub dotted: BTreeMap<String, Vec<Field>>,
}

/// The `a.b` and the `1` of `--extra-body.a.b 1`.
pub struct Field {
    path: String,
    text: String,
}

/// `arguments` opens with the program's name.
pub fn read(
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<(Vec<OsString>, Spelled), UsageError> {
    let (arguments, mut fields) = normalise(arguments)?;
    let mut arguments = shortening::lengthen(arguments).into_iter().enumerate().peekable();
    let (mut kept, mut spelled) = (Vec::new(), Spelled::default());
    while let Some((nth, argument)) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
        let (flag, attached) =
            text.split_once('=').map_or((text, None), |(flag, value)| (flag, Some(value)));
        let value = attached.or_else(|| arguments.peek()?.1.to_str()).unwrap_or_default();
        spelled.borrowed.notice(flag, value);
        if refused::is_idle(flag, value)? {
            arguments.next_if(|_| attached.is_none());
        } else if let Some(field) = fields.remove(&nth) {
            spelled.dotted.entry(flag.trim_start_matches('-').to_owned()).or_default().push(field);
        } else {
            kept.push(argument);
        }
    }
    Ok((kept, spelled))
}

/// A dotted flag leaves its bare name among the arguments, and its field under that one's place.
fn normalise(
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<(Vec<OsString>, BTreeMap<usize, Field>), UsageError> {
    let (mut arguments, mut plain, mut fields) =
        (arguments.into_iter(), Vec::new(), BTreeMap::new());
    while let Some(argument) = arguments.next() {
        let Some(flag) = argument.to_str().filter(|text| text.starts_with("--")) else {
            plain.push(argument);
            continue;
        };
        let (name, attached) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        let Some((name, path)) = name.split_once('.') else {
            plain.push((name.replace('_', "-") + attached).into());
            continue;
        };
        let name = name.replace('_', "-");
        let text = attached.strip_prefix('=').map(str::to_owned);
        let text = text.or_else(|| arguments.next()?.into_string().ok());
        let text = text.ok_or_else(|| UsageError::DottedWithoutValue(format!("{name}.{path}")))?;
        fields.insert(plain.len(), Field { path: path.to_owned(), text });
        plain.push(name.into());
    }
    Ok((plain, fields))
}

impl Field {
    /// A path that ends in `+` adds the comma-separated items to a list.
    pub fn put_in(&self, mut place: &mut Value) {
        let Self { path, text } = self;
        let parse = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        for key in path.trim_end_matches('+').split('.') {
            if !place.is_object() {
                *place = Value::Null;
            }
            place = &mut place[key];
        }
        *place = match place.take() {
            _ if !path.ends_with('+') => parse(text),
            Value::Array(items) => items.into_iter().chain(text.split(',').map(parse)).collect(),
            _ => text.split(',').map(parse).collect(),
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::cli::spec_of;

    fn given(line: &str) -> Value {
        spec_of(line.split(' ').map(Into::into)).unwrap().given().into()
    }

    #[test]
    fn only_flag_names_lose_their_underscores() {
        assert_eq!(
            given("--served_model_name 1_0 --base_url=a_b.c"),
            json!({ "served-model-name": "1_0", "base-url": ["a_b.c"] })
        );
    }

    #[test]
    fn dotted_keys_add_to_the_object_under_any_of_its_names() {
        for whole in ["--extra-body", "--extra-request-body", "--extra-b"] {
            let dotted = "--extra_body.b_c.d true --extra-body.k+=x,2 --extra-body.k+ y";
            assert_eq!(
                given(&format!(r#"{whole} {{"a":1}} {dotted}"#))["extra-body"],
                json!({ "a": 1, "b_c": { "d": true }, "k": ["x", 2, "y"] })
            );
        }
    }
}
