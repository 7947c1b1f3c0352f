//! Writes a request's body, as JSON or as a form. The user's own fields replace the dialect's.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value};

use super::prompt::{Ask, Message, Prompt, Text};
use super::{form, recorded};
use crate::record::Tokens;
use crate::wire::request::Body;

/// Fields that dialects set as other clients do, and that no figure depends on.
const OPTIONAL_DEFAULTS: [&str; 6] = [
    "repetition_penalty",
    "truncate_prompt_tokens",
    "temperature",
    "top_p",
    "best_of",
    "do_sample",
];

/// The body field that carries the output limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}

impl LimitField {
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }
}

/// What all bodies of a run share.
#[derive(Clone, Debug, Default)]
pub struct BodyOptions {
    pub whole_replies: bool,
    /// The host refuses fields that OpenAI's API does not define.
    pub strict: bool,
    /// It also refuses `max_completion_tokens` and `stream_options`, which that API gained later.
    pub has_early_api: bool,
    /// The user wants no field that was not asked for, unless measuring needs it.
    pub bare: bool,
    pub limit_field: Option<LimitField>,
    pub logprobs: Option<u32>,
    pub ignore_eos: bool,
    /// The sampling flags that were given, under the names of OpenAI's and vLLM's APIs.
    pub sampling: Map<String, Value>,
    /// `--extra-body`, which wins over all of the above.
    pub overrides: Map<String, Value>,
    /// Fields and settings that are never sent, whoever sets them.
    pub withheld: Vec<String>,
}

impl BodyOptions {
    pub(super) fn sends_optional_defaults(&self) -> bool {
        !self.strict && !self.bare
    }

    pub(super) fn withholds(&self, key: &str) -> bool {
        self.withheld.iter().any(|name| name == key)
    }

    /// Whether a dialect may set `key` of its own accord.
    fn allows_default(&self, key: &str) -> bool {
        let is_unwanted = (!self.sends_optional_defaults() && OPTIONAL_DEFAULTS.contains(&key))
            || (self.has_early_api && key == "stream_options");
        !is_unwanted && !self.withholds(key)
    }

    /// The output limit that `--extra-body` sets for every request, if it does.
    pub fn fixed_limit(&self) -> Option<Tokens> {
        let named = |dialect: &&super::Dialect| {
            let name = dialect.parameters.limit?;
            match dialect.parameters.group {
                Some(group) => self.overrides.get(group)?.get(name)?.as_u64(),
                None => self.overrides.get(name)?.as_u64(),
            }
        };
        let fields = [LimitField::MaxCompletionTokens, LimitField::MaxTokens];
        let usual = fields.iter().find_map(|field| self.overrides.get(field.name())?.as_u64());
        super::dialects::DIALECTS.iter().find_map(named).or(usual).map(Tokens)
    }
}

/// One item of a list in a body.
pub enum ListItem<'a> {
    /// A string between two pieces of JSON text.
    Text(&'a str, &'a Text, &'a str),
    /// A message whose content is a plain string.
    Message(&'a str, &'a Text),
    Json(Cow<'a, Value>),
}

/// The conversation in `prompt`. `convert` turns one message of OpenAI's chat form into the dialect's.
pub fn conversation<'a, I: IntoIterator<Item = Cow<'a, Value>>>(
    prompt: &'a Prompt,
    convert: impl Fn(&'a Value) -> I,
) -> Vec<ListItem<'a>> {
    let Prompt::Messages(messages) = prompt else {
        return prompt.texts().iter().map(|text| ListItem::Message("user", text)).collect();
    };
    let mut items = Vec::with_capacity(messages.len());
    for message in messages {
        match message {
            Message::Text { role, text } => items.push(ListItem::Message(role, text)),
            Message::Json(message) => {
                items.extend(convert(message).into_iter().map(ListItem::Json))
            }
        }
    }
    items
}

pub struct FieldWriter<'a> {
    body: &'a mut Body,
    pub options: &'a BodyOptions,
    /// The user's and the dataset's fields, which are written last.
    user_fields: Map<String, Value>,
    /// Never without a limit, since then nothing would end the reply.
    pub ignores_eos: bool,
    prompt: &'a Prompt,
    is_empty: bool,
}

impl<'a> FieldWriter<'a> {
    pub fn open(
        body: &'a mut Body,
        options: &'a BodyOptions,
        mut user_fields: Map<String, Value>,
        ask: &Ask<'a>,
    ) -> Self {
        user_fields.retain(|key, _| !options.withholds(key));
        if !matches!(ask.prompt, Prompt::Audio(_)) {
            body.push(b"{");
        }
        let ignores_eos = options.ignore_eos && ask.optional_limit().is_some();
        Self { body, options, user_fields, ignores_eos, prompt: ask.prompt, is_empty: true }
    }

    pub fn value(&mut self, key: &str, value: &impl Serialize) {
        if self.is_form() {
            if self.takes_default(key) {
                form::write_field(self.body, key, &serde_json::to_value(value).unwrap_or_default());
            }
        } else if self.default_key(key) {
            self.json(value);
        }
    }

    /// The output limit, if there is one.
    pub fn limit(&mut self, key: &str, ask: &Ask<'_>) {
        if let Some(limit) = ask.optional_limit() {
            self.value(key, &limit);
        }
    }

    /// A field whose value is given as JSON text.
    pub fn raw(&mut self, key: &str, json: &str) {
        if self.default_key(key) {
            self.body.push(json.as_bytes());
        }
    }

    /// A field whose value is the prompt's first text.
    pub fn prompt(&mut self, key: &str, prompt: &Prompt) {
        if self.default_key(key) {
            self.text(prompt.texts().first().unwrap_or(&Text::default()));
        }
    }

    pub fn list<'i>(&mut self, key: &str, items: impl IntoIterator<Item = ListItem<'i>>) {
        if !self.default_key(key) {
            return;
        }
        self.body.push(b"[");
        for (nth, item) in items.into_iter().enumerate() {
            if nth > 0 {
                self.body.push(b",");
            }
            match item {
                ListItem::Text(before, text, after) => {
                    self.body.push(before.as_bytes());
                    self.text(text);
                    self.body.push(after.as_bytes());
                }
                ListItem::Message(role, text) => {
                    self.body.push(br#"{"role":"#);
                    self.json(&role);
                    self.body.push(br#","content":"#);
                    self.text(text);
                    self.body.push(b"}");
                }
                ListItem::Json(value) => self.json(&value),
            }
        }
        self.body.push(b"]");
    }

    /// An object of settings. The user's replace these one by one, so that the limit survives.
    /// A null among `settings` is left out.
    pub fn group(&mut self, key: &str, mut settings: Value) {
        if let Some(usual) = settings.as_object_mut() {
            usual.retain(|name, value| !value.is_null() && self.options.allows_default(name));
            if let Some(Value::Object(user_fields)) = self.user_fields.get_mut(key) {
                user_fields.retain(|name, _| !self.options.withholds(name));
                usual.append(user_fields);
                self.user_fields.shift_remove(key);
            }
        }
        self.value(key, &settings);
    }

    pub fn stream(&mut self) {
        self.value("stream", &!self.options.whole_replies);
    }

    /// vLLM's field, which other servers have taken up.
    pub fn ignore_eos(&mut self) {
        if self.ignores_eos {
            self.raw("ignore_eos", "true");
        }
    }

    pub fn close(mut self) {
        if let Prompt::Audio(clip) = self.prompt {
            self.user_fields
                .iter()
                .for_each(|(key, value)| form::write_field(self.body, key, value));
            form::write_file(self.body, "file", clip);
            return form::close(self.body);
        }
        for (key, value) in std::mem::take(&mut self.user_fields) {
            self.key(&key);
            self.json(&value);
        }
        self.body.push(b"}");
    }

    fn text(&mut self, text: &Text) {
        self.body.push(b"\"");
        text.runs.iter().for_each(|run| self.body.push_shared(run));
        self.body.push(b"\"");
    }

    /// A form takes only plain values.
    fn is_form(&self) -> bool {
        matches!(self.prompt, Prompt::Audio(_))
    }

    fn takes_default(&self, key: &str) -> bool {
        self.options.allows_default(key)
            && !self.user_fields.keys().any(|user_fields| user_fields == key)
            && !matches!(self.prompt, Prompt::Recorded(body) if !recorded::may_add(body, key))
    }

    fn default_key(&mut self, key: &str) -> bool {
        let wanted = self.takes_default(key);
        if wanted {
            self.key(key);
        }
        wanted
    }

    fn key(&mut self, key: &str) {
        if !std::mem::take(&mut self.is_empty) {
            self.body.push(b",");
        }
        self.json(&key);
        self.body.push(b":");
    }

    fn json(&mut self, value: &impl Serialize) {
        // Plain values and an in-memory writer leave nothing that can fail.
        let _ = serde_json::to_writer(&mut *self.body, value);
    }
}
