//! The settings in which the workloads of two runs differ, for `compare` and `chart`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::metrics::Facts;
use crate::run::config::Topic;

/// These settings, and those of the request body, change only how the work is asked for.
const MANNER: [&str; 17] = [
    "duration",
    "num-warmups",
    "warmup-overlap",
    "flush-cache",
    "profile",
    "dataset-path",
    "dataset",
    "tokenizer",
    "skip-tokenizer-init",
    "flavor",
    "lora-modules",
    "lora-assignment",
    "session-header",
    "connections",
    "requests-per-connection",
    "retries",
    "timeout",
];
/// Every tool's result has these in keys of their own, by which they are compared.
const IN_EVERY_RESULT: [&str; 9] = [
    "num-prompts",
    "request-rate",
    "burstiness",
    "max-concurrency",
    "multi-turn-concurrency",
    "ramp-up-start-rps",
    "ramp-up-end-rps",
    "dataset-name",
    "seed",
];
/// These are settings of the load, the dataset or the body, but leave the work as it is.
const INCIDENTAL: [&str; 9] = [
    "text-seed",
    "fresh-text",
    "request-id-prefix",
    "ready-check-timeout-sec",
    "flush-cache-timeout",
    "tokenizer-mode",
    "trust-remote-code",
    "enable-multimodal-chat",
    "no-stream",
];
/// Giving one of these values is the same as giving none.
const NEUTRAL: [(&str, f64); 9] = [
    ("time-scale", 1.0),
    ("length-scale", 1.0),
    ("random-batch-size", 1.0),
    ("cancel-share", 0.0),
    ("cancel-after-ms", 0.0),
    ("multi-turn-delay-ms", 0.0),
    ("random-prefix-len", 0.0),
    ("num-warmups", 0.0),
    ("retries", 0.0),
];

/// A run's workload-shaping settings. Nested ones have names such as `extra-body.top_k`.
pub struct Workload(BTreeMap<String, Entry>);

struct Entry {
    value: Value,
    is_other_work: bool,
}

pub struct OtherSetting<'a> {
    pub name: &'a str,
    /// As JSON, or "unset".
    pub values: [String; 2],
    /// The setting moves the throughput by itself, whatever the server is.
    pub is_other_work: bool,
}

impl Workload {
    /// Absent if the run's file holds no settings, as other tools' files do not.
    pub fn of(facts: &Facts) -> Option<Self> {
        let spec = facts.spec.clone()?;
        let mut all = Self(BTreeMap::new());
        for (name, value) in spec {
            match (name.as_str(), value) {
                ("class", Value::Array(classes)) => {
                    classes.into_iter().for_each(|class| all.add_class(class));
                }
                // The mean lengths are compared instead, since several flags can set one length.
                (length, _) if is_plain_length(length) => {}
                (name, value) => all.add_setting("", name, value),
            }
        }
        Some(all)
    }

    /// Each setting's name, and its value as JSON.
    pub fn settings(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(|(name, entry)| (name.clone(), entry.value.to_string()))
    }

    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = OtherSetting<'a>> {
        let names = BTreeSet::from_iter(self.0.keys().chain(other.0.keys()));
        names.into_iter().filter_map(move |name| {
            let entries = [self, other].map(|workload| workload.0.get(name));
            let values = entries.map(|it| it.map_or("unset".to_owned(), |it| it.value.to_string()));
            let is_other_work = entries.into_iter().flatten().any(|it| it.is_other_work);
            (values[0] != values[1]).then_some(OtherSetting { name, values, is_other_work })
        })
    }

    fn add_class(&mut self, class: Value) {
        let Value::Object(mut settings) = class else { return };
        let name = settings.remove("name").unwrap_or_default();
        let prefix = format!("class.{}.", name.as_str().unwrap_or_default());
        for (name, value) in settings {
            // No key of a result names these for each class in a way that is compared.
            if ["weight", "dataset-name", "model"].contains(&name.as_str()) {
                self.add(format!("{prefix}{name}"), value, name != "model");
            } else {
                self.add_setting(&prefix, &name, value);
            }
        }
    }

    fn add_setting(&mut self, prefix: &str, name: &str, value: Value) {
        let is_neutral = NEUTRAL.iter().any(|it| it.0 == name && value.as_f64() == Some(it.1));
        if is_neutral || IN_EVERY_RESULT.contains(&name) || INCIDENTAL.contains(&name) {
            return;
        }
        let topic = Topic::of(name);
        let is_manner = MANNER.contains(&name) || topic == Some(Topic::Body);
        if is_manner || topic.is_some() {
            self.add(format!("{prefix}{name}"), value, !is_manner);
        }
    }

    fn add(&mut self, name: String, value: Value, is_other_work: bool) {
        match value {
            Value::Object(fields) => fields.into_iter().for_each(|(key, field)| {
                self.add(format!("{name}.{key}"), field, is_other_work);
            }),
            value => drop(self.0.insert(name, Entry { value, is_other_work })),
        }
    }
}

pub fn is_plain_length(name: &str) -> bool {
    (name.ends_with("input-len") || name.ends_with("output-len")) && name != "per-turn-input-len"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::run::config::{Config, Configurable};

    fn differences(specs: [Value; 2]) -> Vec<(String, bool)> {
        let facts = specs.map(|it| Facts { spec: it.as_object().cloned(), ..Facts::default() });
        let [a, b] = facts.each_ref().map(|facts| Workload::of(facts).unwrap());
        let named =
            |it: OtherSetting<'_>| (format!("{} {}", it.name, it.values[1]), it.is_other_work);
        a.differences(&b).map(named).collect()
    }

    #[test]
    fn each_setting_that_shapes_the_work_is_named() {
        let class = |weight| json!([{ "name": "chat", "weight": weight, "goodput": [weight] }]);
        let found = differences([
            json!({ "class": class(1), "extra-body": { "n": 1, "top_k": 5 }, "cancel-share": 0.5 }),
            json!({ "class": class(3), "extra-body": { "n": 2, "top_k": 5 }, "time-scale": 10 }),
        ]);
        let expected = [
            ("cancel-share unset", true),
            ("class.chat.weight 3", true),
            ("extra-body.n 2", false),
            ("time-scale 10", true),
        ];
        assert_eq!(found, expected.map(|(text, is_other_work)| (text.to_owned(), is_other_work)));
    }

    #[test]
    fn outputs_addresses_spellings_and_defaults_are_no_difference() {
        let found = differences([
            json!({ "port": 1, "records": "a", "text-seed": 7, "input-len": 8, "time-scale": 1 }),
            json!({ "port": 2, "label": "b", "text-seed": 9, "random-input-len": 8 }),
        ]);
        assert_eq!(found, []);
    }

    #[test]
    fn every_listed_name_is_a_setting() {
        let neutral = NEUTRAL.map(|it| it.0);
        for name in [&MANNER[..], &IN_EVERY_RESULT, &INCIDENTAL, &neutral].concat() {
            assert!(Config::default().setting(name).is_ok(), "{name}");
        }
    }
}
