//! From the ways in which people spell flags to those that clap knows. vLLM's are underscores for
//! dashes, and dotted keys into a JSON value.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde_json::Value;

use super::planning::UsageError;
use super::relatives::Borrowed;
use super::{refused, shortening};

pub struct Line {
    pub arguments: Vec<OsString>,
    pub borrowed: Borrowed,
}

pub fn read(arguments: impl IntoIterator<Item = OsString>) -> Result<Line, UsageError> {
    let mut arguments = refused::sift(shortening::lengthen(normalise(arguments)?))?;
    let borrowed = Borrowed::find(&mut arguments);
    Ok(Line { arguments, borrowed })
}

/// Rewrites `--extra_body.a.b 1` and the like as flags that clap knows.
fn normalise(arguments: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>, UsageError> {
    let (mut arguments, mut plain) = (arguments.into_iter(), Vec::<OsString>::new());
    let mut objects = BTreeMap::<String, Value>::new();
    while let Some(argument) = arguments.next() {
        let Some(flag) = argument.to_str().filter(|text| text.starts_with("--")) else {
            plain.push(argument);
            continue;
        };
        let (name, value) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let Some((name, path)) = name.split_once('.') else {
            let value = value.map(|value| format!("={value}")).unwrap_or_default();
            plain.push((name.replace('_', "-") + &value).into());
            continue;
        };
        let name = name.replace('_', "-");
        let value = value.map(str::to_owned).or_else(|| arguments.next()?.into_string().ok());
        let value =
            value.ok_or_else(|| UsageError::DottedWithoutValue(format!("{name}.{path}")))?;
        let given = last_value(&plain, &name).and_then(|json| serde_json::from_str(json).ok());
        set(objects.entry(name).or_insert(given.unwrap_or_default()), path, &value);
    }
    plain.extend(objects.into_iter().map(|(name, object)| format!("{name}={object}").into()));
    Ok(plain)
}

fn last_value<'a>(arguments: &'a [OsString], name: &str) -> Option<&'a str> {
    (0..arguments.len()).rev().find_map(|at| match arguments[at].to_str()?.strip_prefix(name)? {
        "" => arguments.get(at + 1)?.to_str(),
        rest => rest.strip_prefix('='),
    })
}

/// A path that ends in `+` adds the comma-separated items to a list.
fn set(mut place: &mut Value, path: &str, text: &str) {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn normalised(line: &str) -> String {
        let arguments = normalise(line.split(' ').map(OsString::from)).unwrap();
        arguments.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn only_flag_names_lose_their_underscores() {
        assert_eq!(
            normalised("--num_prompts 1_0 --base_url=a_b.c"),
            "--num-prompts 1_0 --base-url=a_b.c"
        );
    }

    #[test]
    fn dotted_keys_add_to_the_object_given_before() {
        assert_eq!(
            normalised(
                r#"--extra-body {"a":1} --extra_body.b_c.d true --extra-body.k+=x,2 --extra-body.k+ y"#
            ),
            r#"--extra-body {"a":1} --extra-body={"a":1,"b_c":{"d":true},"k":["x",2,"y"]}"#
        );
    }
}
