//! The settings that a user gave, as files store them and as a command line repeats them.

use std::fmt::Display;

use serde_json::{Map, Value};

/// The key that holds the classes of a mixed workload.
pub const CLASS: &str = "class";

/// The name and value of each setting that was given, in the form that files store.
pub type Given = Map<String, Value>;

/// Returns a shell command that repeats a run or a study.
pub fn command_line(command: impl Display, given: &Given) -> String {
    format!("tokenwire {command} {}", flags(given))
}

/// Returns the settings as flags, quoted for a shell.
pub fn flags(given: &Given) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let flag = |(name, value): (&String, &Value)| {
        // A list of numbers is one value with commas, as in `--metric-percentiles 50,99`.
        let is_one = value.as_array().is_some_and(|items| items.iter().any(Value::is_number));
        let mut texts: Vec<_> = match value {
            Value::Bool(_) => return format!("--{name}"),
            Value::Array(items) => items.iter().map(text).collect(),
            value => vec![text(value)],
        };
        if is_one {
            texts = vec![texts.join(",")];
        }
        let quoted = texts.iter().map(|text| shlex::try_quote(text).unwrap_or_default());
        if texts.iter().any(|text| text.starts_with('-')) {
            quoted.map(|text| format!("--{name}={text}")).collect::<Vec<_>>().join(" ")
        } else {
            quoted.fold(format!("--{name}"), |words, text| words + " " + &text)
        }
    };
    given.iter().map(flag).collect::<Vec<_>>().join(" ")
}
