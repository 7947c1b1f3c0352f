//! Puts sampling flags and a dataset row's fields under a dialect's own names.

use serde_json::{Map, Value};

use crate::protocol::Choices;
use crate::protocol::body::BodyOptions;

/// Something that a flag asks for, and only some dialects can send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    IgnoreEos,
    Logprobs,
    LimitField,
    WholeReplies,
}

/// A field of OpenAI's chat form under the dialect's name and in its shape, if they differ.
pub type Convert = fn(&str, &Value) -> Option<(&'static str, Value)>;

#[derive(Clone, Copy)]
pub struct Parameters {
    /// The object that holds the settings, unless they are at the top of the body.
    pub group: Option<&'static str>,
    /// The settings that keep the name that OpenAI's and vLLM's APIs give them.
    pub same: &'static [&'static str],
    /// The others: that name, then the dialect's.
    pub renamed: &'static [(&'static str, &'static str)],
    /// The setting for the output limit, unless it is OpenAI's.
    pub limit: Option<&'static str>,
    /// The settings that ask for several choices. The first that is sent counts.
    pub choices: &'static [&'static str],
    pub convert: Convert,
    pub features: &'static [Feature],
}

pub const ALL_SAMPLING: &[&str] = &[
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
];

impl Parameters {
    pub const NONE: Self = Self {
        group: None,
        same: &[],
        renamed: &[],
        limit: None,
        choices: &[],
        convert: |_, _| None,
        features: &[Feature::WholeReplies],
    };

    pub fn name_of(&self, setting: &str) -> Option<&'static str> {
        let renamed =
            || self.renamed.iter().find(|(usual, _)| *usual == setting).map(|pair| pair.1);
        match setting {
            "max_tokens" | "max_completion_tokens" => self.limit,
            _ => self.same.iter().copied().find(|name| *name == setting).or_else(renamed),
        }
    }

    /// The fields that replace the dialect's own: sampling flags, then `--extra-body`, then the row's.
    pub fn user_fields(
        &self,
        options: &BodyOptions,
        row: Option<&Map<String, Value>>,
    ) -> Map<String, Value> {
        let mut user_fields = Map::new();
        options
            .sampling
            .iter()
            .for_each(|(key, value)| self.translate(&mut user_fields, key, value));
        options
            .overrides
            .iter()
            .for_each(|(key, value)| self.set(&mut user_fields, key, value.clone()));
        // Strict hosts and APIs without the field refuse it, so it is not turned off where it was never on.
        let may_be_on =
            self.features.contains(&Feature::IgnoreEos) && (options.ignore_eos || !options.strict);
        let is_needless = |(key, value): &(&String, &Value)| {
            *key == "ignore_eos"
                && **value == false
                && !may_be_on
                && !options.overrides.contains_key(*key)
        };
        let row = row.into_iter().flatten().filter(|field| !is_needless(field));
        row.for_each(|(key, value)| self.translate(&mut user_fields, key, value));
        user_fields
    }

    /// How many choices a body with these `user_fields` fields asks for.
    pub fn choices_in(&self, options: &BodyOptions, user_fields: &Map<String, Value>) -> Choices {
        let sent = |name: &&str| {
            let value = match self.group {
                Some(group) => {
                    user_fields.get(group).filter(|_| !options.withholds(group))?.get(name)
                }
                None => user_fields.get(*name),
            };
            value.filter(|_| !options.withholds(name))?.as_f64()
        };
        Choices(self.choices.iter().find_map(sent).map_or(1, |count| count as u32))
    }

    /// A field without a counterpart goes as it is, for the server to take or refuse.
    fn translate(&self, user_fields: &mut Map<String, Value>, key: &str, value: &Value) {
        let Some(name) = self.name_of(key) else {
            let (key, value) = (self.convert)(key, value).unwrap_or_else(|| (key, value.clone()));
            return self.set(user_fields, key, value);
        };
        // Only OpenAI's form takes a lone stop string.
        let value = match value {
            Value::String(_) if key == "stop" => Value::Array(vec![value.clone()]),
            _ => value.clone(),
        };
        match self.group {
            Some(group) => self.set(user_fields, group, Value::from_iter([(name, value)])),
            None => self.set(user_fields, name, value),
        }
    }

    fn set(&self, user_fields: &mut Map<String, Value>, key: &str, value: Value) {
        match (user_fields.get_mut(key), value) {
            (Some(Value::Object(settings)), Value::Object(more)) if self.group == Some(key) => {
                settings.extend(more);
            }
            (_, value) => drop(user_fields.insert(key.to_owned(), value)),
        }
    }
}
