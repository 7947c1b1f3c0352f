//! The table of settings as flags, and the flags that were given as a spec.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args};

use super::spelling::Spelled;
use crate::run::config::{Arity, Command, Config, Setting, SpecError};

#[derive(Args, Default)]
#[command(next_help_heading = "Config file")]
pub struct ConfigFlags {
    /// Read settings from a TOML file whose keys are these flags' names. Flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
    /// Print a file for --config that repeats the same requests, and send nothing
    #[arg(long)]
    pub print_config: bool,
}

pub fn with_settings(base: clap::Command, command: Command) -> clap::Command {
    let flags = command.settings().map(|setting| flag(setting, command));
    base.args(flags).args_override_self(true)
}

fn flag(setting: &'static Setting, command: Command) -> Arg {
    let name = setting.name.as_str();
    let named = (Arg::new(name).long(name).aliases(setting.alias))
        .help(setting.help)
        .help_heading(setting.heading)
        .hide(setting.is_hidden);
    if setting.arity == Arity::Switch {
        return named.action(ArgAction::SetTrue);
    }
    let valued = (named.value_name(setting.value_name).value_parser(Listing(&setting.choices)))
        .allow_negative_numbers(true)
        .allow_hyphen_values(name == "api-key");
    match (setting.arity, setting.bare) {
        _ if command == Command::Sweep && setting.is_axis() => {
            valued.num_args(1..).value_name("LIST")
        }
        (Arity::Several, _) if setting.last_list_wins => valued.num_args(1..),
        (Arity::Several, _) => valued.num_args(1..).action(ArgAction::Append),
        (Arity::AnyNumber, _) => valued.num_args(0..).action(ArgAction::Append),
        (_, Some(bare)) => valued.num_args(0..=1).default_missing_value(bare),
        _ => valued,
    }
}

/// Lists choices in the help and in completions. The spec checks the value.
#[derive(Clone)]
struct Listing(&'static [&'static str]);

impl TypedValueParser for Listing {
    type Value = OsString;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&Arg>,
        value: &OsStr,
    ) -> Result<OsString, clap::Error> {
        Ok(value.to_owned())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        let choices = self.0.iter().map(PossibleValue::new);
        (!self.0.is_empty()).then(|| Box::new(choices) as _)
    }
}

/// The config files in turn, and over them the flags in their order.
pub fn read(
    command: Command,
    files: &[PathBuf],
    matches: &ArgMatches,
    spelled: Spelled,
) -> Result<Config, SpecError> {
    let mut spec = Config { borrowed: spelled.borrowed, ..Config::default() };
    files.iter().try_for_each(|path| spec.read(command, path))?;
    let from_user = Some(clap::parser::ValueSource::CommandLine);
    let mut given: Vec<_> =
        command.settings().filter(|own| matches.value_source(&own.name) == from_user).collect();
    given.sort_by_key(|setting| matches.index_of(&setting.name));
    spec.yield_to(&given)?;
    for setting in given {
        spec.set(
            command,
            setting,
            &Vec::from_iter(matches.get_raw(&setting.name).into_iter().flatten()),
        )?;
    }
    for (name, fields) in spelled.dotted {
        let setting = command.setting(&name)?;
        let mut object = spec.given().remove(&setting.name).unwrap_or_default();
        fields.iter().for_each(|field| field.put_in(&mut object));
        spec.set(command, setting, &[object.to_string()])?;
    }
    Ok(spec)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::cli::spec_of;

    #[test]
    fn a_repeated_base_url_replaces_the_servers_and_other_lists_add_up() {
        let line = "--base-url a:1 b:2 --header a=1 --assert failed=0 \
            --base_url c:3 d:4 --header b=2 --assert completed=9";
        assert_eq!(
            Value::from(spec_of(line.split(' ').map(Into::into)).unwrap().given()),
            json!({
                "base-url": ["c:3", "d:4"],
                "header": ["a=1", "b=2"],
                "assert": ["failed=0", "completed=9"],
            })
        );
    }
}
