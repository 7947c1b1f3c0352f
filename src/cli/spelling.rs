//! Rewrites the spellings that vLLM accepts into those that clap knows: underscores for dashes,
//! shortened flags, and dotted keys into a JSON value.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde_json::Value;

use super::error::Error;
use crate::run::config::refused;
use crate::run::config::relatives::ForeignFlags;

/// A dotted key is split into this many parts at most, so that a very long one cannot overflow the
/// stack. The JSON parser then refuses it, since it takes only 128 levels.
const MOST_KEYS: usize = 200;

/// What the command line says that clap would not keep.
#[derive(Default)]
pub struct Spelling {
    pub foreign_flags: ForeignFlags,
    /// The dotted keys of each flag, under the flag's name without its dashes.
    pub dotted: BTreeMap<String, Vec<Field>>,
}

/// One dotted key with its value: the `a.b` and the `1` of `--extra-body.a.b 1`.
pub struct Field {
    path: String,
    text: String,
}

/// Returns the arguments for clap, and what was taken out of them. The first argument is the
/// program's name.
pub fn read(
    root: &clap::Command,
    arguments: Vec<OsString>,
) -> Result<(Vec<OsString>, Spelling), Error> {
    let names = flag_names(root, &arguments);
    let mut arguments = arguments.into_iter().peekable();
    let (mut kept, mut spelling) = (Vec::new(), Spelling::default());
    // What follows `--` is another program's command line.
    while let Some(argument) = arguments.next_if(|argument| argument != "--") {
        let Some(word) = argument.to_str().and_then(|text| text.strip_prefix("--")) else {
            kept.push(argument);
            continue;
        };
        let (key, attached) = split(word, '=');
        let (name, path) = split(key, '.');
        let name = completed(name.replace('_', "-"), &names);
        let flag = format!("--{name}");
        let value = attached.or_else(|| arguments.peek()?.to_str()).map(str::to_owned);
        spelling.foreign_flags.notice(&flag, value.as_deref().unwrap_or_default());
        let is_dropped = refused::can_be_dropped(&flag, value.as_deref().unwrap_or_default())?;
        if let Some(path) = path {
            let text = value.ok_or_else(|| Error::DottedWithoutValue(format!("{flag}.{path}")))?;
            spelling.dotted.entry(name).or_default().push(Field { path: path.to_owned(), text });
        } else if !is_dropped {
            kept.push(attached.map_or(flag.clone(), |value| format!("{flag}={value}")).into());
            continue;
        }
        // The flag does not go to clap, so neither does its value.
        arguments.next_if(|_| attached.is_none());
    }
    kept.extend(arguments);
    Ok((kept, spelling))
}

/// Splits `text` at the first `mark`, if it has one.
fn split(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// Returns the names and aliases of the flags of the subcommand that `arguments` choose.
fn flag_names<'a>(root: &'a clap::Command, arguments: &[OsString]) -> Vec<&'a str> {
    let words = arguments.iter().skip(1);
    let command = words.fold(root, |outer, word| outer.find_subcommand(word).unwrap_or(outer));
    let names =
        |flag: &'a clap::Arg| flag.get_aliases().into_iter().flatten().chain(flag.get_long());
    command.get_arguments().flat_map(names).collect()
}

/// Returns the only one of `names` that begins with `start`, or else `start` itself. clap would
/// complete it too, but too late for dotted keys and for the note on other tools' flags.
fn completed(start: String, names: &[&str]) -> String {
    match Vec::from_iter(names.iter().filter(|name| name.starts_with(&start)))[..] {
        [only] if !start.is_empty() => (*only).to_owned(),
        _ => start,
    }
}

impl Field {
    /// Sets the field in the object `place`. A path that ends in `+` adds the value's
    /// comma-separated items to a list.
    pub fn put_in(&self, mut place: &mut Value) {
        let Self { path, text } = self;
        let parse = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        for key in path.trim_end_matches('+').splitn(MOST_KEYS, '.') {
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

    use crate::cli::config_of;

    fn given(line: &str) -> Value {
        config_of(line.split(' ').map(Into::into)).unwrap().given().into()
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

    #[test]
    fn a_flag_may_be_shortened_to_a_prefix_that_fits_no_other() {
        assert_eq!(
            given("--num_p 3 --endpoint-t=vllm --endpoint /a --warmup-r 2"),
            json!({ "num-prompts": 3, "endpoint-type": "vllm", "endpoint": "/a", "num-warmups": 2 })
        );
        assert!(config_of(["--num".into(), "3".into()]).is_err());
    }

    #[test]
    fn a_very_deep_dotted_key_is_refused() {
        let flag = format!("--extra-body{}a", ".".repeat(130_000));
        let error = crate::cli::config_of([flag.into(), "1".into()]).err().unwrap();
        assert!(error.to_string().contains("recursion limit"), "{error}");
    }
}
