//! What clap and serde derive from a struct of settings, in the form that flags and files need.

use std::any::TypeId;
use std::collections::BTreeSet;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::builder::Resettable::Reset;
use clap::builder::ValueParser;
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use serde::Serialize;
use serde_json::Value;
use strum::VariantArray;

use super::error::ConfigError;
use crate::record::Given;
use crate::record::values::{self, Tag};

/// One field of a struct of settings.
pub struct Setting {
    /// The name of its flag and of its key, such as `num-prompts`.
    pub name: String,
    /// The flag as the field's attributes declare it, but without the tags.
    pub flag: Arg,
    tags: Vec<Tag>,
}

impl Setting {
    /// Returns clap's id for the flag, which is the name of the field.
    pub fn id(&self) -> &str {
        self.flag.get_id().as_str()
    }

    pub fn has(&self, tag: Tag) -> bool {
        self.tags.contains(&tag)
    }

    /// Whether `name`, with dashes, is the setting's name or one of its aliases.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.flag.get_aliases().is_some_and(|all| all.contains(&name))
    }

    /// Whether a sweep may give it a list of values.
    pub fn is_axis(&self) -> bool {
        self.has(Tag::SweepAxis) || self.has(Tag::InputLength) || self.has(Tag::OutputLength)
    }

    /// Whether its flag takes no value.
    pub fn is_switch(&self) -> bool {
        !self.flag.get_action().takes_values()
    }

    /// Whether its field is a `Vec`.
    pub fn is_list(&self) -> bool {
        matches!(self.flag.get_action(), ArgAction::Append)
            || self.flag.get_num_args().is_some_and(|count| count.max_values() > 1)
    }

    /// Whether each of its values is parsed to a `T`.
    pub fn holds<T: 'static>(&self) -> bool {
        self.flag.get_value_parser().type_id() == TypeId::of::<T>()
    }

    /// Whether its field is in the struct `T`.
    pub fn is_in<T: Args>(&self) -> bool {
        command_of::<T>().get_arguments().any(|flag| flag.get_id() == self.flag.get_id())
    }

    /// Returns the value that the flag stands for when it has none, as `--pin-cpus` stands for
    /// `--pin-cpus auto`. clap has no getter for it, so this parses the bare flag.
    pub fn bare_value(&self) -> Option<OsString> {
        let flag = (!self.is_switch()).then(|| self.flag.clone())?;
        let parser = Command::new("").arg(flag.value_parser(ValueParser::os_string()));
        let matches = parser.try_get_matches_from(["", &format!("--{}", self.name)]).ok()?;
        matches.get_one(self.id()).cloned()
    }

    /// Returns the error for a value that is refused. It leaves a secret value out.
    pub fn refusal(&self, value: Option<String>, expected: impl Into<String>) -> ConfigError {
        let value = value.filter(|_| !self.has(Tag::Secret));
        ConfigError::Value { name: self.name.clone(), value, expected: expected.into() }
    }

    fn parse_error(&self, error: &clap::Error) -> ConfigError {
        let value = error.get(ContextKind::InvalidValue).map(ToString::to_string);
        match error.source() {
            Some(expected) => self.refusal(value, expected.to_string()),
            None if error.kind() == ErrorKind::InvalidUtf8 => {
                self.refusal(value, "give text in UTF-8")
            }
            None if self.holds::<PathBuf>() => self.refusal(value, "give a path"),
            None => self.refusal(value, "give one value"),
        }
    }

    /// Returns the flag for [`Schema::set`]. It has no default, so that parsing one setting leaves
    /// the others alone, and it may stand without a value, which empties its field.
    fn setter(&self) -> Arg {
        let flag =
            self.flag.clone().default_value(Reset).default_missing_value(Reset).num_args(0..=1);
        let flag = flag.action(if self.is_list() { ArgAction::Append } else { ArgAction::Set });
        if self.is_switch() { flag.value_parser(values::switch) } else { flag }
    }

    fn default_value(&self) -> Option<&OsStr> {
        let declared = self.flag.get_default_values().first().map(AsRef::as_ref);
        if self.is_switch() { Some("false".as_ref()) } else { declared }
    }
}

/// The settings of one struct that derives `clap::Args` and `Serialize`.
pub struct Schema {
    /// The settings in the order of their fields, which is also that of the help.
    pub settings: Vec<Setting>,
    setters: Command,
    defaults: Given,
}

impl Schema {
    pub fn of<T: Args + Serialize>(defaults: &T) -> Self {
        let declared = command_of::<T>();
        // clap lists the members of a group only once the command is built.
        let mut built = declared.clone();
        built.build();
        let has_tag = |flag: &Arg, tag: Tag| {
            let group = built.get_groups().find(|group| *group.get_id() == clap::Id::from(tag));
            group.is_some_and(|group| group.get_args().any(|id| id == flag.get_id()))
        };
        let setting = |flag: &Arg| Setting {
            name: flag.get_long().unwrap_or_default().to_owned(),
            flag: flag.clone().group(Reset),
            tags: Tag::VARIANTS.iter().copied().filter(|tag| has_tag(flag, *tag)).collect(),
        };
        let settings: Vec<_> = declared.get_arguments().map(setting).collect();
        let mut setters = Command::new("").no_binary_name(true).args_override_self(true);
        setters = setters.args(settings.iter().map(Setting::setter));
        setters.build();
        Self { settings, setters, defaults: serialized(defaults) }
    }

    /// Parses `values` into the setting's field of `target`. Without values, the field returns to
    /// its default.
    pub fn set(
        &self,
        target: &mut impl FromArgMatches,
        setting: &Setting,
        values: &[OsString],
    ) -> Result<(), ConfigError> {
        let flag = OsString::from(format!("--{}", setting.name));
        let with_value = |value: &OsStr| OsString::from_iter([&*flag, "=".as_ref(), value]);
        let words = match values {
            [] => vec![setting.default_value().map_or(flag.clone(), with_value)],
            values => values.iter().map(|value| with_value(value)).collect(),
        };
        let matches = self.setters.clone().try_get_matches_from(words);
        let updated = matches.and_then(|matches| target.update_from_arg_matches(&matches));
        updated.map_err(|error| setting.parse_error(&error))
    }

    /// Returns the fields of `settings` that differ from their defaults, or are named in `explicit`.
    /// Fields that are `None`, `false` or an empty list are always left out.
    pub fn given(&self, settings: &impl Serialize, explicit: &BTreeSet<String>) -> Given {
        let mut given = serialized(settings);
        given.retain(|name, value| {
            let is_empty =
                value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty);
            !is_empty && (explicit.contains(name) || self.defaults.get(name) != Some(&*value))
        });
        given
    }
}

/// Returns a struct of settings with each field at its `default_value`. The struct's derived
/// `Default` does not know those values.
pub fn defaults<T: Args + Default>() -> T {
    let matches = command_of::<T>().try_get_matches_from([""]);
    // This fails only for a default that its own parser refuses, which a test rules out.
    matches.and_then(|matches| T::from_arg_matches(&matches)).unwrap_or_default()
}

fn command_of<T: Args>() -> Command {
    T::augment_args(Command::new(""))
}

/// Returns every field under the name of its flag.
fn serialized(settings: &impl Serialize) -> Given {
    let Ok(Value::Object(fields)) = serde_json::to_value(settings) else { return Given::new() };
    fields.into_iter().map(|(name, value)| (name.replace('_', "-"), tidied(value))).collect()
}

/// Writes whole numbers as users do: `20`, and not `20.0`.
pub fn tidied(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(tidied).collect(),
        Value::Number(ref number) if number.is_f64() => {
            let text = number.as_f64().unwrap_or_default().to_string();
            serde_json::from_str(&text).unwrap_or(value)
        }
        other => other,
    }
}
