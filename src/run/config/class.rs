//! One class of a mixed workload: a name, a weight, and the settings in which it differs from the run.

use std::path::Path;

use clap::Args;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::error::ConfigError;
use super::file::{merged, read_table, table_of};
use super::schema::tidied;
use super::{Config, Configurable, Topic};
use crate::record::Given;
use crate::record::values::{self, Parsed, Tag};

/// The classes of a mixed workload.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset")]
pub struct MixSettings {
    /// One `[[class]]` table of a config file, as a JSON object
    #[arg(long, value_name = "CLASS", num_args = 1.., value_parser = Class::parse)]
    #[arg(hide = true, group = Tag::Secret)]
    pub class: Vec<Class>,
}

/// One kind of request in a mixed workload.
#[derive(Clone)]
pub struct Class {
    pub name: String,
    /// How often it is drawn, relative to the other classes.
    pub weight: f64,
    /// A config that holds only the settings that the class gives itself.
    pub own: Box<Config>,
    /// The class's settings as a file writes them, including the switches that it turns off.
    pub keys: Given,
}

impl Class {
    fn parse(text: &str) -> Parsed<Self> {
        let mut keys = values::json_object(text)?;
        let name = keys.shift_remove("name");
        let name = name.as_ref().and_then(Value::as_str).map(str::trim).filter(|it| !it.is_empty());
        let name = name.ok_or("give each class a `name`, in quotes")?.to_owned();
        let in_class = |cause: &dyn std::fmt::Display| format!("in the class {name:?}, {cause}");
        let weight = keys.shift_remove("weight").map_or(Ok(1.0), |weight| {
            values::factor(&weight.as_str().map_or_else(|| weight.to_string(), str::to_owned))
        });
        let weight = weight.map_err(|expected| in_class(&format!("for `weight`, {expected}")))?;
        let (own, keys) = own_settings(&keys).map_err(|cause| in_class(&cause))?;
        Ok(Self { name, weight, own: Box::new(own), keys })
    }

    /// Returns the config of a run of this class alone: the run's settings, overridden by its own.
    pub fn laid_over(&self, run: &Config) -> Result<Config, ConfigError> {
        let (mut config, own) = (Config { mix: MixSettings::default(), ..run.clone() }, &self.own);
        if own.source.dataset_name.is_some_and(|name| Some(name) != run.source.dataset_name) {
            (config.source.dataset_path, config.source.dataset) = (None, None);
        }
        // Drop the run's settings that would defeat the class's own. For example, the run's
        // --input-len would win over the class's --random-input-len.
        let gives = |tag| self.keys.keys().flat_map(|key| own.setting(key)).any(|it| it.has(tag));
        if gives(Tag::InputLength) {
            config.dataset_flags.common.input_len = None;
            config.dataset_flags.random.sequence_distribution = None;
        }
        if gives(Tag::OutputLength) {
            config.dataset_flags.common.output_len = None;
        }
        if own.server.model.is_some() {
            config.server.served_model_name = None;
            config.server.lora_modules.clear();
        }
        read_table(&mut config, &table_of(&self.keys), Path::new(""))?;
        config.server.header = [&run.server.header[..], &own.server.header].concat();
        if let (Some(shared), Some(own)) = (&run.body.extra_body, &own.body.extra_body) {
            config.body.extra_body =
                merged(shared.clone().into(), own.clone().into()).as_object().cloned();
        }
        Ok(config)
    }
}

impl Serialize for Class {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut table = Map::new();
        table.insert("name".to_owned(), self.name.as_str().into());
        table.insert("weight".to_owned(), tidied(self.weight.into()));
        table.extend(self.keys.clone());
        table.serialize(out)
    }
}

/// Parses a class's keys, and returns the values of [`Class::own`] and [`Class::keys`].
fn own_settings(keys: &Given) -> Result<(Config, Given), ConfigError> {
    let (mut own, mut written) = (Config::default(), Given::new());
    read_table(&mut own, &table_of(keys), Path::new(""))?;
    for (key, value) in keys {
        let Ok(setting) = own.setting(key) else { continue };
        let shapes_requests = matches!(Topic::of(key), Some(Topic::Dataset | Topic::Body));
        if setting.has(Tag::WholeRun) || !(shapes_requests || setting.has(Tag::PerClass)) {
            return Err(ConfigError::NotOfClass(key.clone()));
        }
        written.extend((*value == false).then(|| (setting.name.clone(), false.into())));
    }
    written.extend(own.given());
    Ok((own, written))
}
