//! One class of a mixed workload: a name, a weight, and the settings in which it differs from the run.

use std::path::Path;

use serde_json::{Map, Value};

use super::file::{merged, table_of};
use super::table::{Setting, settings};
use super::written::Written;
use super::{Command, Config, SpecError};
use crate::record::Given;
use crate::record::values::{self, Parsed};

/// Besides these, a class may have what shapes a dataset or a request's body.
const OWN_SETTINGS: [&str; 12] = [
    "goodput",
    "model",
    "served-model-name",
    "lora-modules",
    "lora-assignment",
    "api-key",
    "header",
    "session-header",
    "multi-turn-delay-ms",
    "cancel-share",
    "cancel-after-ms",
    "hyperparameter-path",
];
const OWN_HEADINGS: [&str; 3] = ["Dataset", "Conversations", "Request"];
/// They are under those headings, but hold for the whole run.
const SHARED_SETTINGS: [&str; 8] = [
    "non-streaming",
    "audio-sample-rate",
    "request-id-prefix",
    "self-timed",
    "scenario",
    "system-idle-gap-cap-seconds",
    "trajectory-start-min-ratio",
    "trajectory-start-max-ratio",
];

settings! {
    Classes in mix, "Dataset" {
        /// One [[class]] of a config file, as a JSON object
        class: Vec<Class> = "CLASS" Class::parse, secret(), hidden();
    }
}

#[derive(Clone)]
pub struct Class {
    pub name: String,
    pub weight: f64,
    /// Only what it gives itself.
    pub own: Box<Config>,
    /// The same, with the switches that it turns off.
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

    /// The spec of a run of this class alone.
    pub fn laid_over(&self, run: &Config) -> Result<Config, SpecError> {
        let (mut spec, own) = (Config { mix: Classes::default(), ..run.clone() }, &self.own);
        let gives = |ending: &str| self.keys.keys().any(|key| key.ends_with(ending));
        if own.source.dataset_name.is_some_and(|name| Some(name) != run.source.dataset_name) {
            (spec.source.dataset_path, spec.source.dataset) = (None, None);
        }
        // The run's general lengths would win over the class's special ones, and likewise its name.
        spec.shape.common.input_len.take_if(|_| gives("input-len"));
        spec.shape.common.output_len.take_if(|_| gives("output-len"));
        spec.server.served_model_name.take_if(|_| own.server.model.is_some());
        spec.shape.random.sequence_distribution.take_if(|_| gives("input-len"));
        spec.server.lora_modules.retain(|_| own.server.model.is_none());
        spec.read_table(Command::Run, &table_of(&self.keys), Path::new(""))?;
        spec.server.header = [&run.server.header[..], &own.server.header].concat();
        if let (Some(usual), Some(own)) = (&run.body.extra_body, &own.body.extra_body) {
            spec.body.extra_body =
                merged(usual.clone().into(), own.clone().into()).as_object().cloned();
        }
        Ok(spec)
    }
}

fn own_settings(keys: &Given) -> Result<(Config, Given), SpecError> {
    let (mut own, mut switched_off) = (Config::default(), Given::new());
    own.read_table(Command::Run, &table_of(keys), Path::new(""))?;
    for (key, value) in keys {
        let Ok(setting) = Command::Run.setting(key) else { continue };
        if !may_differ(setting) {
            return Err(SpecError::NotOfClass(key.clone()));
        }
        switched_off.extend((*value == false).then(|| (setting.name.clone(), false.into())));
    }
    switched_off.extend(own.given());
    Ok((own, switched_off))
}

fn may_differ(setting: &Setting) -> bool {
    let (name, heading) = (setting.name.as_str(), setting.heading);
    let is_under_heading = OWN_HEADINGS.iter().any(|start| heading.starts_with(start));
    OWN_SETTINGS.contains(&name)
        || (is_under_heading && !SHARED_SETTINGS.contains(&name) && name != crate::record::CLASS)
}

impl Written for Class {
    fn write(&self) -> Value {
        let own = [("name", self.name.as_str().into()), ("weight", self.weight.write())];
        let own = own.map(|(key, value)| (key.to_owned(), value));
        Map::from_iter(own.into_iter().chain(self.keys.clone())).into()
    }
}
