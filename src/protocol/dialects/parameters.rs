//! Translates sampling flags and a dataset row's fields into a dialect's own parameter names.

use serde_json::{Map, Value};

use crate::protocol::{BodyOptions, Choices};

/// An option that only some dialects can send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    IgnoreEos,
    Logprobs,
    LimitField,
    WholeReplies,
}

/// Converts a field of OpenAI's chat format into the dialect's name and value for it. Returns
/// `None` if the field is to be sent unchanged.
pub type Convert = fn(&str, &Value) -> Option<(&'static str, Value)>;

/// The request parameters that a dialect accepts, and its names for them.
#[derive(Clone, Copy)]
pub struct Parameters {
    /// The nested object that holds the parameters, such as `options`, or `None` if they are at the
    /// top of the body.
    pub group: Option<&'static str>,
    /// The parameters that have the same name as in OpenAI's and vLLM's APIs, unless `renamed`
    /// lists them.
    pub same: &'static [&'static str],
    /// Further parameters, each as OpenAI's name and then the dialect's, which may be equal.
    pub renamed: &'static [(&'static str, &'static str)],
    /// The parameter for the output limit, or `None` if the dialect uses OpenAI's fields or has no
    /// limit.
    pub limit: Option<&'static str>,
    /// The parameters that ask for several choices. If a body has more than one of them, the first
    /// in this list counts.
    pub choices: &'static [&'static str],
    pub convert: Convert,
    pub features: &'static [Feature],
}

/// The parameters that have a sampling flag.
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
    /// The parameters of a dialect that accepts none.
    pub const NONE: Self = Self {
        group: None,
        same: &[],
        renamed: &[],
        limit: None,
        choices: &[],
        convert: |_, _| None,
        features: &[Feature::WholeReplies],
    };

    /// Returns the dialect's name for a parameter that is given under OpenAI's name.
    pub fn name_of(&self, setting: &str) -> Option<&'static str> {
        let renamed = self.renamed.iter().find(|(usual, _)| *usual == setting).map(|pair| pair.1);
        match setting {
            "max_tokens" | "max_completion_tokens" => self.limit,
            _ => renamed.or_else(|| self.same.iter().copied().find(|name| *name == setting)),
        }
    }

    /// Returns the output limit in `fields`, if they have one under this dialect's own name.
    pub fn limit_in(&self, fields: &Map<String, Value>) -> Option<u64> {
        match self.group {
            Some(group) => fields.get(group)?.get(self.limit?)?.as_u64(),
            None => fields.get(self.limit?)?.as_u64(),
        }
    }

    /// Collects the fields that replace the dialect's defaults: the sampling flags, then
    /// `--extra-body`, then the dataset row's fields. Later ones override earlier ones.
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
        // A row's `"ignore_eos": false` is dropped where nothing could have turned the field on,
        // because strict servers and APIs without the field would reject it.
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

    /// How many choices a body with these `user_fields` asks for.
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

    /// Sets a field under the dialect's name for it. A field without a counterpart is sent
    /// unchanged, and the server may accept or reject it.
    fn translate(&self, user_fields: &mut Map<String, Value>, key: &str, value: &Value) {
        let Some(name) = self.name_of(key) else {
            let (key, value) = (self.convert)(key, value).unwrap_or_else(|| (key, value.clone()));
            return self.set(user_fields, key, value);
        };
        // Only OpenAI's format accepts a single stop string in the place of a list.
        let value = match value {
            Value::String(_) if key == "stop" => Value::Array(vec![value.clone()]),
            _ => value.clone(),
        };
        match self.group {
            Some(group) => self.set(user_fields, group, Value::from_iter([(name, value)])),
            None => self.set(user_fields, name, value),
        }
    }

    /// Sets a field. The dialect's nested object of parameters is merged instead of replaced.
    fn set(&self, user_fields: &mut Map<String, Value>, key: &str, value: Value) {
        match (user_fields.get_mut(key), value) {
            (Some(Value::Object(settings)), Value::Object(more)) if self.group == Some(key) => {
                settings.extend(more);
            }
            (_, value) => drop(user_fields.insert(key.to_owned(), value)),
        }
    }
}
