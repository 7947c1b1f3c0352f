//! The settings of a study: its own, and those of the runs that it makes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Args;
use serde::Serialize;
use serde_json::Value;

use super::ab::AbSettings;
use super::capacity::CapacitySettings;
use super::predict::PredictSettings;
use super::rounds::RoundsSettings;
use super::sweep::{Axis, SweepSettings};
use super::upstream_settings::UpstreamSettings;
use crate::record::Given;
use crate::record::values::write;
use crate::run::config::{Config, ConfigError, Configurable, Schema, Setting, defaults};

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::of(&defaults::<StudySettings>()));

/// A command that makes a study.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Command {
    Sweep,
    Capacity,
    Rounds,
    Ab,
    Predict,
    Overhead,
}

impl Command {
    /// Whether the flags of the load and the lengths take lists.
    pub fn takes_lists(self) -> bool {
        matches!(self, Self::Sweep | Self::Predict | Self::Overhead)
    }
}

/// The studies' own settings. Each command takes only its own part.
#[derive(Clone, Default, Args, Serialize)]
pub struct StudySettings {
    #[command(flatten)]
    #[serde(flatten)]
    pub sweep: SweepSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub capacity: CapacitySettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub rounds: RoundsSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub ab: AbSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub predict: PredictSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub upstream: UpstreamSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub output: JsonSettings,
}

/// For the studies that write JSON only if they are asked to.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Output")]
pub struct JsonSettings {
    /// Write the findings as JSON
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "write::path")]
    pub json: Option<PathBuf>,
}

/// All that the user asked of a study.
#[derive(Clone)]
pub struct StudyConfig {
    pub command: Command,
    pub own: StudySettings,
    /// The settings that its runs start from. They hold the first value of each axis.
    pub run: Config,
    /// A sweep's lists, in the order in which they were given.
    pub axes: Vec<Axis>,
}

impl StudyConfig {
    pub fn new(command: Command) -> Self {
        Self { command, own: defaults(), run: Config::default(), axes: Vec::new() }
    }

    /// Makes an axis of `values`, each of which may be a list with commas.
    fn set_axis(&mut self, name: &str, values: &[OsString]) -> Result<(), ConfigError> {
        let texts: Vec<_> = values.iter().map(|value| value.to_string_lossy()).collect();
        let items = texts.iter().flat_map(|text| text.split(','));
        let items: Vec<_> = items.map(|item| item.trim().to_owned()).collect();
        // Setting each value checks it, and the first is set again to stay.
        items.iter().chain(items.first()).try_for_each(|item| self.run.set(name, &[item]))?;
        self.axes.retain(|(axis, _)| axis != name);
        self.axes.push((name.to_owned(), items));
        Ok(())
    }
}

impl Configurable for StudyConfig {
    fn settings(&self) -> Vec<&'static Setting> {
        let own = SCHEMA.settings.iter().filter(|setting| match self.command {
            Command::Sweep => setting.is_in::<SweepSettings>(),
            Command::Capacity => setting.is_in::<CapacitySettings>(),
            Command::Rounds => setting.is_in::<RoundsSettings>(),
            Command::Ab => setting.is_in::<AbSettings>() || setting.is_in::<JsonSettings>(),
            Command::Predict => {
                setting.is_in::<PredictSettings>()
                    || setting.is_in::<JsonSettings>()
                    || setting.name == "paired"
            }
            Command::Overhead => {
                setting.is_in::<UpstreamSettings>()
                    || setting.is_in::<JsonSettings>()
                    || setting.name == "paired"
            }
        });
        own.chain(self.run.settings()).collect()
    }

    fn apply(&mut self, setting: &Setting, values: &[OsString]) -> Result<(), ConfigError> {
        if SCHEMA.settings.iter().any(|own| own.name == setting.name) {
            self.run.explicit.insert(setting.name.clone());
            SCHEMA.set(&mut self.own, setting, values)
        } else if self.command.takes_lists() && setting.is_axis() {
            self.set_axis(&setting.name, values)
        } else {
            self.run.apply(setting, values)
        }
    }

    /// The study's own settings come first, and a sweep's axes last.
    fn given(&self) -> Given {
        let mut given = SCHEMA.given(&self.own, &self.run.explicit);
        given.extend(self.run.given());
        for (name, texts) in &self.axes {
            let number = |text: &String| serde_json::from_str(text).unwrap_or(Value::from(&**text));
            given.shift_remove(name);
            given.insert(name.clone(), texts.iter().map(number).collect());
        }
        given
    }

    fn run_config(&mut self) -> &mut Config {
        &mut self.run
    }
}
