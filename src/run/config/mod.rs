//! What the user asked for. Flags, config files and Rust callers all fill in a [`Config`].
//!
//! A setting is one field of a struct that derives `clap::Args` and `Serialize`. Each feature keeps
//! such structs in its `settings.rs`, and [`Config`] joins them. Here each value is checked by
//! itself; `run::plan` checks the values against each other.

mod class;
mod error;
pub mod file;
mod print;
pub mod refused;
mod relations;
pub mod relatives;
mod schema;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::Args;
use serde::Serialize;

pub use self::class::Class;
use self::class::MixSettings;
pub use self::error::ConfigError;
pub use self::print::config_file;
use self::relatives::ForeignFlags;
pub use self::schema::{Schema, Setting, defaults};
pub use self::settings::RecordingSettings;
use self::settings::{ClusterSettings, RelatedToolSettings};
use crate::engine::settings::{ConnectionSettings, LoopSettings};
use crate::metrics::settings::ReportSettings;
use crate::net::settings::ServerSettings;
use crate::protocol::settings::{BodySettings, LimitSettings};
use crate::record::Given;
use crate::workload::DatasetFlags;
use crate::workload::settings::{LoadSettings, SourceSettings};

static DEFAULT: LazyLock<Config> = LazyLock::new(|| Config {
    server: defaults(),
    load: defaults(),
    source: defaults(),
    dataset_flags: defaults(),
    mix: defaults(),
    related: defaults(),
    body: defaults(),
    client: defaults(),
    loops: defaults(),
    limits: defaults(),
    report: defaults(),
    recording: defaults(),
    machines: defaults(),
    explicit: BTreeSet::new(),
    foreign_flags: ForeignFlags::default(),
    files: Vec::new(),
});
static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::of(&*DEFAULT));

/// All settings of one run, in the order in which the help and saved files list them.
#[derive(Clone, Args, Serialize)]
pub struct Config {
    #[command(flatten)]
    #[serde(flatten)]
    pub server: ServerSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub load: LoadSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub source: SourceSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub dataset_flags: DatasetFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub mix: MixSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub related: RelatedToolSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub body: BodySettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub client: ConnectionSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub loops: LoopSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: LimitSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub report: ReportSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub recording: RecordingSettings,
    #[command(flatten)]
    #[serde(flatten)]
    pub machines: ClusterSettings,
    /// The names of the settings that the user gave. It tells `--threads 1` from the default.
    #[arg(skip)]
    #[serde(skip)]
    pub explicit: BTreeSet<String>,
    #[arg(skip)]
    #[serde(skip)]
    pub foreign_flags: ForeignFlags,
    /// The config files that the settings were read from.
    #[arg(skip)]
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        DEFAULT.clone()
    }
}

impl Config {
    /// Reads a config file. Paths in it are relative to the file.
    pub fn from_file(path: &Path) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        file::read(&mut config, path)?;
        Ok(config)
    }

    /// Reads the text of a config file. Paths in it are relative to the working folder.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        file::read_toml(&mut config, text, Path::new(""))?;
        Ok(config)
    }

    /// Replaces a setting with the values that its flag would take. A switch takes `true` or
    /// `false`, and no values at all restore the default.
    pub fn set(&mut self, key: &str, values: &[impl AsRef<OsStr>]) -> Result<(), ConfigError> {
        let values: Vec<_> = values.iter().map(|value| value.as_ref().to_owned()).collect();
        self.apply(self.setting(key)?, &values)
    }

    /// Returns the settings that were given or changed, secrets included.
    pub fn given(&self) -> Given {
        self.given_in(self)
    }

    /// Returns the given settings that are in `part`, which is a copy of one of the config's fields.
    pub fn given_in(&self, part: &impl Serialize) -> Given {
        SCHEMA.given(part, &self.explicit)
    }

    /// Returns the files that the run reads: datasets, hyperparameters and config files.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let Self { source, body, .. } = self;
        let named = [&source.dataset_path, &source.dataset, &body.hyperparameter_path];
        let of_classes = self.mix.class.iter().flat_map(|class| class.own.inputs());
        named.into_iter().flatten().chain(&self.files).cloned().chain(of_classes).collect()
    }

    /// Prepares for a further source of settings, such as the flags after a config file. It drops
    /// the earlier settings that would defeat the `later` ones.
    pub fn make_way_for(&mut self, later: &[&Setting]) -> Result<(), ConfigError> {
        let gives = |name: &str| later.iter().any(|setting| setting.name == name);
        let keeps_url = !self.server.base_url.is_empty() && !gives("base-url");
        if let Some(part) = ["host", "port"].into_iter().find(|part| keeps_url && gives(part)) {
            return Err(ConfigError::PartOfUrl(part));
        }
        let mut rivals = later.iter().filter_map(|setting| relations::rival(&setting.name));
        rivals.try_for_each(|rival| self.reset(rival))
    }

    fn reset(&mut self, key: &str) -> Result<(), ConfigError> {
        self.apply(self.setting(key)?, &[])
    }
}

/// What flags and config files are read into: a run's [`Config`], or a study's, which wraps one.
pub trait Configurable {
    /// Returns all of its settings, in the order of the help.
    fn settings(&self) -> Vec<&'static Setting>;

    /// Replaces the values of one of its settings. No values at all restore the default.
    fn apply(&mut self, setting: &Setting, values: &[OsString]) -> Result<(), ConfigError>;

    /// Returns the settings that were given or changed, secrets included.
    fn given(&self) -> Given;

    /// Returns the settings that a single run has.
    fn run_config(&mut self) -> &mut Config;

    /// Finds a setting by its name or an alias, with dashes or underscores.
    fn setting(&self, key: &str) -> Result<&'static Setting, ConfigError> {
        let (all, name) = (self.settings(), key.replace('_', "-"));
        all.iter().copied().find(|setting| setting.is_named(&name)).ok_or_else(|| {
            let likeness = |known: &str| strsim::jaro_winkler(known, &name.to_lowercase());
            let names = all.iter().copied().map(|setting| setting.name.as_str());
            let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            ConfigError::Unknown { key: key.to_owned(), nearest: nearest.unwrap_or_default() }
        })
    }
}

impl Configurable for Config {
    fn settings(&self) -> Vec<&'static Setting> {
        SCHEMA.settings.iter().collect()
    }

    fn apply(&mut self, setting: &Setting, values: &[OsString]) -> Result<(), ConfigError> {
        values.iter().try_for_each(|value| refused::check_value(setting, value))?;
        SCHEMA.set(self, setting, values)?;
        let Some(value) = values.last() else {
            self.explicit.remove(&setting.name);
            return Ok(());
        };
        self.explicit.insert(setting.name.clone());
        match relations::negation(&setting.name) {
            Some(negation) if value == "false" => self.set(negation, &["true"]),
            _ if value == "false" => Ok(()),
            _ => relations::opposites(&setting.name).try_for_each(|other| self.reset(other)),
        }
    }

    fn given(&self) -> Given {
        self.given_in(self)
    }

    fn run_config(&mut self) -> &mut Config {
        self
    }
}

/// The part of the workload that a setting describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// How many requests are sent, and when.
    Load,
    /// Which prompts are sent.
    Dataset,
    /// What a request's body holds besides its prompt.
    Body,
}

impl Topic {
    /// Returns `None` for settings of the server, the client and the output, and for unknown keys.
    pub fn of(key: &str) -> Option<Self> {
        match DEFAULT.setting(key).ok()? {
            setting if setting.is_in::<LoadSettings>() => Some(Self::Load),
            setting if setting.is_in::<SourceSettings>() => Some(Self::Dataset),
            setting if setting.is_in::<DatasetFlags>() => Some(Self::Dataset),
            setting => setting.is_in::<BodySettings>().then_some(Self::Body),
        }
    }
}
