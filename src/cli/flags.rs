//! Turns settings into flags, and reads the flags that were given into a config.

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::builder::ValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args};
use strum::VariantArray;

use super::spelling::Spelling;
use crate::record::values::OneOf;
use crate::run::config::{Config, ConfigError, Configurable, Setting, file};
use crate::studies::{self, StudyConfig};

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

/// Returns the settings of a run whose fields are in the struct `T`.
pub fn settings_in<T: Args>() -> Vec<&'static Setting> {
    Config::default().settings().into_iter().filter(|setting| setting.is_in::<T>()).collect()
}

/// Adds a flag for each setting to a subcommand.
pub fn with_settings(subcommand: clap::Command, settings: &[&Setting]) -> clap::Command {
    let mut with_lists = studies::Command::VARIANTS.iter().filter(|it| it.takes_lists());
    let takes_lists = with_lists.any(|it| it.to_string() == subcommand.get_name());
    let flags = settings.iter().map(|setting| match unchecked_flag(setting) {
        flag if takes_lists && setting.is_axis() => flag.num_args(1..).value_name("LIST"),
        flag => flag,
    });
    subcommand.args(flags).args_override_self(true)
}

/// Returns a flag that takes any value. The config checks the values later, so that flags and files
/// get the same messages, and so that clap never repeats a secret.
fn unchecked_flag(setting: &Setting) -> Arg {
    if setting.is_switch() {
        return setting.flag.clone();
    }
    let parser: ValueParser = match setting.flag.get_value_parser().possible_values() {
        Some(choices) => OneOf::new(choices, |text| Ok(text.to_owned())).into(),
        None => ValueParser::os_string(),
    };
    setting.flag.clone().value_parser(parser).allow_negative_numbers(true)
}

/// The flags of one subcommand, as clap has split them.
pub struct GivenFlags {
    pub matches: ArgMatches,
    pub spelling: Spelling,
}

impl GivenFlags {
    /// Reads the config `files` into `target`, each over the one before, and then the flags.
    pub fn over_files<T: Configurable>(
        self,
        mut target: T,
        files: &[PathBuf],
    ) -> Result<T, ConfigError> {
        target.run_config().foreign_flags = self.spelling.foreign_flags.clone();
        files.iter().try_for_each(|path| file::read(&mut target, path)).map_err(with_owner)?;
        let settings = target.settings();
        self.apply(&mut target, settings)?;
        Ok(target)
    }

    /// Returns the config of a command that takes only the settings in the struct `T`.
    pub fn only<T: Args>(self) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        self.apply(&mut config, settings_in::<T>())?;
        Ok(config)
    }

    /// Applies the flags among `settings` that were given, in the order of the command line.
    fn apply(
        self,
        target: &mut impl Configurable,
        mut settings: Vec<&Setting>,
    ) -> Result<(), ConfigError> {
        let Self { matches, spelling } = self;
        settings.retain(|it| matches.value_source(it.id()) == Some(ValueSource::CommandLine));
        settings.sort_by_key(|setting| matches.index_of(setting.id()));
        target.run_config().make_way_for(&settings)?;
        for setting in settings {
            let values = matches.get_raw(setting.id()).into_iter().flatten();
            target.apply(setting, &Vec::from_iter(values.map(OsStr::to_owned)))?;
        }
        for (name, fields) in spelling.dotted {
            let setting = target.setting(&name).map_err(with_owner)?;
            let mut object = target.given().remove(&setting.name).unwrap_or_default();
            fields.iter().for_each(|field| field.put_in(&mut object));
            target.apply(setting, &[object.to_string().into()])?;
        }
        Ok(())
    }
}

/// If an unknown key is a setting of another command, says so in place of guessing at a typo.
fn with_owner(error: ConfigError) -> ConfigError {
    match error {
        ConfigError::InFile { path, cause } => {
            ConfigError::InFile { path, cause: with_owner(*cause).into() }
        }
        ConfigError::Unknown { key, nearest } => {
            let has_key =
                |command: &&studies::Command| StudyConfig::new(**command).setting(&key).is_ok();
            match studies::Command::VARIANTS.iter().find(has_key) {
                Some(owner) => ConfigError::OtherCommand { key, owner: owner.to_string() },
                None => ConfigError::Unknown { key, nearest },
            }
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::cli::config_of;

    #[test]
    fn a_repeated_base_url_replaces_the_servers_and_other_lists_add_up() {
        let line = "--base-url a:1 b:2 --header a=1 --assert failed=0 \
            --base_url c:3 d:4 --header b=2 --assert completed=9";
        assert_eq!(
            Value::from(config_of(line.split(' ').map(Into::into)).unwrap().given()),
            json!({
                "base-url": ["c:3", "d:4"],
                "header": ["a=1", "b=2"],
                "assert": ["failed=0", "completed=9"],
            })
        );
    }

    #[test]
    fn a_key_of_another_command_is_named_as_such() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "paired = true").unwrap();
        let error = config_of(["--config".into(), file.path().into()]).err().unwrap();
        assert!(error.to_string().contains("`tokenwire sweep`"), "{error}");
    }
}
