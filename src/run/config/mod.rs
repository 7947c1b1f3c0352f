//! What the user asked for. Flags, config files and Rust all make a [`Config`].
//!
//! A spec holds only what was given, each value checked by itself. `run::plan` adds the defaults
//! and checks the values against each other.

mod class;
mod client;
mod dataset;
pub mod file;
mod images;
mod output;
mod parsers;
pub mod refused;
pub mod relatives;
mod shape;
mod study;
mod table;
#[cfg(test)]
mod tests;
mod traffic;
mod written;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

pub use self::class::Class;
use self::class::Classes;
use self::client::{Client, Machines, ReplyLimits};
pub use self::client::{ClockChoice, Loops};
use self::dataset::Related;
pub use self::dataset::{DatasetName, Flavor, Source};
use self::output::Recording;
pub use self::output::{Collection, Output, Reporting, Save, with_label};
use self::relatives::Borrowed;
use self::shape::{
    AudioShape, CommonShape, HfShape, PrefixShape, QuestionShape, RandomShape, RowShape,
    SessionShape, TraceShape, TurnShape,
};
pub use self::shape::{GroupDistribution, Scenario, Shape, SharedPrefixShape};
pub use self::study::{Axis, Search, Study};
use self::study::{CapacitySpec, RoundsSpec, SweepSpec};
pub use self::table::{Arity, Setting};
pub use self::traffic::{Body, Load, LoraAssignment, RampStrategy, Server};
use crate::record::Given;

#[derive(Clone, Default)]
pub struct Config {
    pub server: Server,
    pub load: Load,
    pub source: Source,
    pub shape: Shape,
    pub mix: Classes,
    pub related: Related,
    pub body: Body,
    pub client: Client,
    pub loops: Loops,
    pub limits: ReplyLimits,
    pub report: Reporting,
    pub recording: Recording,
    pub machines: Machines,
    /// Empty for a single run, and for the points of a study.
    pub study: Study,
    pub borrowed: Borrowed,
    /// The config files that it was read from.
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SpecError {
    #[error("invalid value{} for --{name}: {expected}", value.as_ref().map(|value| format!(" '{value}'")).unwrap_or_default())]
    Value { name: &'static str, value: Option<String>, expected: String },
    #[error("{what} is not supported. {instead}")]
    Refused { what: String, instead: &'static str },
    #[error("unknown key `{key}`. The nearest known one is `{nearest}`")]
    Unknown { key: String, nearest: &'static str },
    #[error("`{key}` is a key of `tokenwire {owner}`. Remove it, or use that command")]
    OtherCommand { key: String, owner: Command },
    #[error("`{0}` and `{1}` are one setting. Remove either")]
    Twice(String, String),
    #[error("--{0} does not work with --{1}. Remove either")]
    Clash(&'static str, &'static str),
    #[error("--{0} cannot change a config file's base-url. Give --base-url")]
    PartOfUrl(&'static str),
    #[error("{0}. Give a TOML file of `flag-name = value` lines, as --print-config writes")]
    Unreadable(String),
    #[error("`{0}` holds for the whole run. Move it above the first [[class]]")]
    NotOfClass(String),
    #[error("in {}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<Self> },
}

/// A command that is described by a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Command {
    Run,
    Sweep,
    Capacity,
    Rounds,
    Report,
    Calibrate,
}

/// The groups of settings in the order of the help, each with the commands that take it.
static TABLE: LazyLock<Vec<(&[Command], Vec<Setting>)>> = LazyLock::new(|| {
    use Command::{Calibrate, Capacity, Report, Rounds, Run, Sweep};
    const RUNS: &[Command] = &[Run, Sweep, Capacity, Rounds];
    vec![
        (&[Sweep], SweepSpec::settings()),
        (&[Capacity], CapacitySpec::settings()),
        (&[Rounds], RoundsSpec::settings()),
        (RUNS, Server::settings()),
        (RUNS, Load::settings()),
        (RUNS, Source::settings()),
        (RUNS, CommonShape::settings()),
        (RUNS, RandomShape::settings()),
        (RUNS, PrefixShape::settings()),
        (RUNS, SharedPrefixShape::settings()),
        (RUNS, RowShape::settings()),
        (RUNS, QuestionShape::settings()),
        (RUNS, AudioShape::settings()),
        (RUNS, HfShape::settings()),
        (RUNS, TraceShape::settings()),
        (RUNS, TurnShape::settings()),
        (RUNS, SessionShape::settings()),
        (RUNS, Classes::settings()),
        (RUNS, Related::settings()),
        (RUNS, Body::settings()),
        (RUNS, Client::settings()),
        (&[Run, Sweep, Capacity, Rounds, Calibrate], Loops::settings()),
        (RUNS, ReplyLimits::settings()),
        (&[Run, Sweep, Capacity, Rounds, Report], Reporting::settings()),
        (RUNS, Recording::settings()),
        (RUNS, Machines::settings()),
    ]
});

fn all_settings() -> impl Iterator<Item = &'static Setting> {
    TABLE.iter().flat_map(|(_, settings)| settings)
}

impl Command {
    pub fn settings(self) -> impl Iterator<Item = &'static Setting> {
        let own = TABLE.iter().filter(move |(commands, _)| commands.contains(&self));
        own.flat_map(|(_, settings)| settings)
    }

    /// `key` may have underscores for dashes.
    pub fn setting(self, key: &str) -> Result<&'static Setting, SpecError> {
        let name = key.replace('_', "-");
        let find = |command: Self| {
            command.settings().find(|own| own.name == name || own.alias == Some(&name))
        };
        find(self).ok_or_else(|| {
            let (key, mut commands) =
                (key.to_owned(), <Self as strum::VariantArray>::VARIANTS.iter());
            if let Some(&owner) = commands.find(|command| find(**command).is_some()) {
                return SpecError::OtherCommand { key, owner };
            }
            let likeness = |own: &str| strsim::jaro_winkler(own, &name.to_lowercase());
            let names = self.settings().map(|own| own.name.as_str());
            let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            SpecError::Unknown { key, nearest: nearest.unwrap_or_default() }
        })
    }
}

impl Config {
    /// Replaces a setting's values. For a sweep, a list of them may make an axis.
    pub fn set(
        &mut self,
        command: Command,
        setting: &'static Setting,
        texts: &[impl AsRef<OsStr>],
    ) -> Result<(), SpecError> {
        (setting.access.clear)(self);
        let is_axis = command == Command::Sweep && setting.is_axis();
        if !is_axis && !setting.is_separated {
            return texts.iter().try_for_each(|text| self.add(setting, text.as_ref()));
        }
        let texts: Vec<_> = texts.iter().map(|text| text.as_ref().to_string_lossy()).collect();
        let items = texts.iter().flat_map(|text| text.split(','));
        let mut items: Vec<_> = items.map(|item| item.trim().to_owned()).collect();
        items.iter().try_for_each(|item| self.add(setting, item.as_ref()))?;
        if is_axis {
            items.first().map_or(Ok(()), |first| self.add(setting, first.as_ref()))?;
            self.study.axes.retain(|(name, _)| *name != setting.name);
            if !items.is_empty() {
                self.study.axes.push((setting.name.clone(), std::mem::take(&mut items)));
            }
        }
        Ok(())
    }

    /// Makes way for a further source, such as the flags after a file, that gives `settings`.
    pub fn yield_to(&mut self, settings: &[&Setting]) -> Result<(), SpecError> {
        let gives = |name: &str| settings.iter().any(|setting| setting.name == name);
        let has_url = !self.server.base_url.is_empty() && !gives("base-url");
        if let Some(part) = ["host", "port"].into_iter().find(|part| has_url && gives(part)) {
            return Err(SpecError::PartOfUrl(part));
        }
        let is_rival = |other: &&Setting| settings.iter().any(|own| own.rival == Some(&other.name));
        all_settings().filter(is_rival).for_each(|rival| (rival.access.clear)(self));
        Ok(())
    }

    /// Adds to a list, and replaces any other value.
    pub fn add(&mut self, setting: &'static Setting, text: &OsStr) -> Result<(), SpecError> {
        (setting.access.put)(self, text).map_err(|expected| {
            let value = (!setting.is_secret).then(|| text.to_string_lossy().into_owned());
            SpecError::Value { name: &setting.name, value, expected }
        })?;
        let denial = all_settings().find(|other| setting.denial == Some(&other.name));
        if let Some(denial) = denial.filter(|_| text == "false") {
            return self.add(denial, "true".as_ref());
        }
        let opposes = |a: &Setting, b: &Setting| a.opposite == Some(&b.name);
        if setting.arity == Arity::Switch && (setting.access.written)(self).is_some() {
            let others =
                all_settings().filter(|other| opposes(setting, other) || opposes(other, setting));
            others.for_each(|other| (other.access.clear)(self));
        }
        Ok(())
    }

    /// All that was given, secrets too. A sweep's axes come last, in their own order.
    pub fn given(&self) -> Given {
        let written = |own: &Setting| Some((own.name.clone(), (own.access.written)(self)?));
        let mut given: Given = all_settings().filter_map(written).collect();
        for (name, texts) in &self.study.axes {
            let number = |text: &String| serde_json::from_str(text).unwrap_or(Value::from(&**text));
            given.shift_remove(name);
            given.insert(name.clone(), texts.iter().map(number).collect());
        }
        given
    }

    /// Its dataset, and the files that hold settings.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let Self { source, body, .. } = self;
        let named = [&source.dataset_path, &source.dataset, &body.hyperparameter_path];
        let of_classes = self.mix.class.iter().flat_map(|class| class.own.inputs());
        named.into_iter().flatten().chain(&self.files).cloned().chain(of_classes).collect()
    }
}
