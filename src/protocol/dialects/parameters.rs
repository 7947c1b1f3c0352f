//! Translates sampling flags and a dataset row's fields into a dialect's own parameter names.

use serde_json::{Map, Value};

use crate::protocol::BodyOptions;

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
    /// A body can ask the server to go on past the end-of-sequence token.
    pub can_ignore_eos: bool,
    /// The dialect can send `--logprobs`.
    pub has_logprobs: bool,
    /// `--max-tokens-field` can choose the field for the output limit.
    pub has_limit_field: bool,
    /// The endpoint always streams, so `--non-streaming` is an error.
    pub only_streams: bool,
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
        can_ignore_eos: false,
        has_logprobs: false,
        has_limit_field: false,
        only_streams: false,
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
        self.get(fields, self.limit?)?.as_u64()
    }

    /// Looks up a parameter in a body's `fields`, or in their nested object if the dialect has one.
    fn get<'a>(&self, fields: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
        self.group.map_or_else(|| fields.get(name), |group| fields.get(group)?.get(name))
    }

    /// Collects the fields that replace the dialect's defaults: the sampling flags, then
    /// `--extra-body`, then the dataset row's fields. Later ones override earlier ones.
    pub fn user_fields(
        &self,
        options: &BodyOptions,
        row: Option<&Map<String, Value>>,
    ) -> Map<String, Value> {
        let mut user_fields = Map::new();
        for (key, value) in &options.sampling {
            self.translate(&mut user_fields, key, value);
        }
        for (key, value) in &options.overrides {
            self.set(&mut user_fields, key, value.clone());
        }
        // A row's `"ignore_eos": false` is dropped where nothing could have turned the field on,
        // because strict servers and APIs without the field would reject it.
        let may_be_on = (self.can_ignore_eos && (options.ignore_eos || !options.strict))
            || options.overrides.contains_key("ignore_eos");
        for (key, value) in row.into_iter().flatten() {
            if key != "ignore_eos" || *value != false || may_be_on {
                self.translate(&mut user_fields, key, value);
            }
        }
        user_fields
    }

    /// Removes the fields that `--without-fields` names, in the nested object too.
    pub fn remove_withheld(&self, user_fields: &mut Map<String, Value>, options: &BodyOptions) {
        user_fields.retain(|key, _| !options.withholds(key));
        if let Some(Value::Object(nested)) = self.group.and_then(|key| user_fields.get_mut(key)) {
            nested.retain(|key, _| !options.withholds(key));
        }
    }

    /// How many choices a body with these `user_fields` asks for.
    pub fn choices_in(&self, user_fields: &Map<String, Value>) -> u32 {
        let count = self.choices.iter().find_map(|name| self.get(user_fields, name)?.as_f64());
        count.map_or(1, |count| count as u32)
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
