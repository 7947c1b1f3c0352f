//! The flags of `run` that the user gave, in their plain spelling. A study changes some for each of
//! its points, and a result records them.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, Parser};
use serde_json::Value;

use super::flags::RunFlags;
use super::relatives::Borrowed;
use super::spelling::{self, Line};
use super::{Error, flavor};
use crate::model::digest;
use crate::net::{MASK, Secrets};
use crate::run::plan::Plan;

/// A field of `--extra-body` or `--metadata` whose name has one of these words may be a secret.
const SECRET_WORDS: [&str; 9] = [
    "key",
    "apikey",
    "token",
    "secret",
    "password",
    "auth",
    "authorization",
    "credential",
    "credentials",
];
/// But not one that has any of these too.
const TOKENIZER_WORDS: [&str; 4] = ["bos", "eos", "pad", "stop"];

#[derive(Parser)]
#[command(name = "tokenwire run", infer_long_args = true, args_override_self = true)]
struct OnlyRun {
    #[command(flatten)]
    flags: RunFlags,
}

#[derive(Clone, Debug, Default)]
pub struct Words {
    /// Each flag without its dashes, and its values. A switch has none.
    flags: Vec<(String, Vec<OsString>)>,
    pub borrowed: Borrowed,
}

impl Words {
    /// Those of `command`'s flags that `matches` has from the command line, in their order.
    pub fn given(command: &clap::Command, matches: &ArgMatches) -> Self {
        let mut given: Vec<_> = (command
            .get_arguments()
            .filter(|arg| matches.try_contains_id(arg.get_id().as_str()).is_ok()))
        .filter(|arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine))
        .collect();
        given.sort_by_key(|arg| matches.index_of(arg.get_id().as_str()));
        let words = given.into_iter().filter_map(|arg| {
            let values =
                matches.get_raw(arg.get_id().as_str())?.filter(|_| arg.get_action().takes_values());
            Some((arg.get_long()?.to_owned(), values.map(OsStr::to_owned).collect()))
        });
        Self { flags: words.collect(), ..Self::default() }
    }

    pub fn of_run(matches: &ArgMatches, borrowed: Borrowed) -> Self {
        Self { borrowed, ..Self::given(&OnlyRun::command(), matches) }
    }

    /// `flags` is split at white space.
    pub fn parse(flags: &str) -> Result<Self, Error> {
        Self::from_arguments(flags.split_whitespace().map(OsString::from))
    }

    pub fn from_arguments(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, Error> {
        let line = ["tokenwire", "run"].map(OsString::from).into_iter().chain(arguments);
        let Line { arguments, borrowed } = spelling::read(line)?;
        let matches = OnlyRun::command().try_get_matches_from(arguments.into_iter().skip(1));
        Ok(Self::of_run(&matches.map_err(super::without_stray_word)?, borrowed))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[OsString])> {
        self.flags.iter().map(|(flag, values)| (flag.as_str(), values.as_slice()))
    }

    pub fn has(&self, flag: &str) -> bool {
        self.iter().any(|(given, _)| given == flag)
    }

    /// Removes the flag, and returns its value.
    pub fn take(&mut self, flag: &str) -> Option<OsString> {
        let at = self.iter().position(|(given, _)| given == flag)?;
        Some(self.flags.remove(at).1.pop().unwrap_or_default())
    }

    pub fn set(&mut self, flag: &str, value: impl Into<OsString>) {
        self.take(flag);
        self.flags.push((flag.to_owned(), vec![value.into()]));
    }

    pub fn get(&self, flag: &str) -> Option<&OsStr> {
        self.iter().find(|(given, _)| *given == flag)?.1.last().map(OsString::as_os_str)
    }

    /// If `flag` names a file, puts `name` before its extension.
    pub fn add_to_file_name(&mut self, flag: &str, name: &str) {
        let Some(path) = self.get(flag).map(Path::new).filter(|path| !path.starts_with("/dev"))
        else {
            return;
        };
        let named =
            path.with_extension(name).with_added_extension(path.extension().unwrap_or_default());
        self.set(flag, named);
    }

    /// The same for the same flags in any order, `ignored` aside, in every process of one release.
    pub fn digest(&self, ignored: &[&str]) -> u64 {
        let mut words: Vec<_> = self.iter().filter(|(flag, _)| !ignored.contains(flag)).collect();
        words.sort();
        digest(words)
    }

    pub fn switch_on(&mut self, flag: &str) {
        self.take(flag);
        self.flags.push((flag.to_owned(), Vec::new()));
    }

    pub fn flags(&self) -> Result<RunFlags, Error> {
        let arguments = self.iter().flat_map(|(flag, values)| {
            let attached = values.iter().map(move |value| {
                [format!("--{flag}=").as_ref(), value.as_os_str()].join(OsStr::new(""))
            });
            attached.chain(values.is_empty().then(|| format!("--{flag}").into()))
        });
        Ok(OnlyRun::try_parse_from(["run".into()].into_iter().chain(arguments))?.flags)
    }

    pub fn plan(&self) -> Result<Plan, Error> {
        let mut repeating = self.clone();
        // Only the user's own seed repeats text. A flavor's does not.
        if !self.has("seed") && !self.has("text-seed") {
            repeating.set("text-seed", rand::random::<u32>().to_string());
        }
        let plan = flavor::plan(&repeating)?;
        repeating.take("start-at");
        Ok(Plan { command: Some(repeating.command("run", &plan.secrets)), ..plan })
    }

    /// For a shell, and without secrets. The key is left out, so that the environment can give it.
    pub fn command(&self, name: &str, secrets: &Secrets) -> String {
        let mut command = format!("tokenwire {name}");
        for (flag, values) in self.iter().filter(|(flag, _)| *flag != "api-key") {
            let values: Vec<_> = values
                .iter()
                .map(|value| masked(flag, &value.to_string_lossy(), secrets))
                .collect();
            let quoted = values.iter().map(|value| shlex::try_quote(value).unwrap_or_default());
            if values.iter().any(|value| value.starts_with('-')) {
                command.extend(quoted.map(|value| format!(" --{flag}={value}")));
            } else {
                command += &quoted.fold(format!(" --{flag}"), |words, value| words + " " + &value);
            }
        }
        command
    }
}

fn masked(flag: &str, value: &str, secrets: &Secrets) -> String {
    let (name, _) = value.split_once('=').unwrap_or_default();
    match flag {
        "header" => format!("{name}={MASK}"),
        "metadata" if is_secret(name) => format!("{name}={MASK}"),
        "base-url" | "ip-list" | "host" | "endpoint" | "server-metrics" => masked_url(value),
        "extra-body" => {
            let mut body = serde_json::from_str(value).unwrap_or_default();
            mask_fields(&mut body);
            secrets.clean_text(body.to_string())
        }
        _ => secrets.clean_text(value.to_owned()),
    }
}

fn is_secret(name: &str) -> bool {
    let spaced = name
        .chars()
        .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c]))
        .collect::<String>();
    let has_any = |words: &[&str]| {
        let mut parts =
            [name, &spaced].into_iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
        parts.any(|part| words.contains(&&*part.to_lowercase()))
    };
    has_any(&SECRET_WORDS) && !has_any(&TOKENIZER_WORDS)
}

fn mask_fields(value: &mut Value) {
    value.as_array_mut().into_iter().flatten().for_each(mask_fields);
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        if field.is_string() && is_secret(name) {
            *field = MASK.into();
        }
        mask_fields(field);
    }
}

fn masked_url(url: &str) -> String {
    let (place, query) =
        url.split_once('?').map_or((url, None), |(place, query)| (place, Some(query)));
    let (scheme, rest) = place.split_at(place.find("://").map_or(0, |at| at + "://".len()));
    let login_end = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    let pair = |pair: &str| match pair.split_once('=') {
        Some(("api-version", _)) => pair.to_owned(),
        Some((name, _)) => format!("{name}={MASK}"),
        None => MASK.to_owned(),
    };
    let query =
        query.map(|query| format!("?{}", query.split('&').map(pair).collect::<Vec<_>>().join("&")));
    [scheme, &rest[login_end.map_or(0, |at| at + 1)..], &query.unwrap_or_default()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_repeats_the_run_without_its_secrets() {
        let flags = r#"--base-url http://me:pw@h/v1?api-version=1&key=k1 --api-key k2 --header a=k3 b=k4 --top-k -1 --seed 3
            --ignore-eos --no-ignore-eos --extra-body {"n":[{"hfToken":"k5","author":"me"}]} --label it's --goodput ttft:1 tpot:2"#;
        let command = Words::parse(flags).unwrap().plan().unwrap().command.unwrap();
        let expected = r#"tokenwire run --base-url http://h/v1?api-version=1&key=[redacted] --header a=[redacted] b=[redacted] --top-k=-1 --seed 3 --no-ignore-eos --extra-body {"n":[{"hfToken":"[redacted]","author":"me"}]} --label it's --goodput ttft:1 tpot:2"#;
        assert_eq!(shlex::split(&command).unwrap().join(" "), expected);
    }
}
