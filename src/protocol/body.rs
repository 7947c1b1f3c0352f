//! Writes a request's body, as JSON or as a multipart form.
//!
//! A dialect writes its default fields first. A default is skipped if the user or the dataset sets
//! the same key, and those fields are written last.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value};

use super::options::BodyOptions;
use super::prompt::{Ask, Message, Prompt, Text};
use super::{form, recorded};
use crate::wire::request::Body;

/// One item of a list in a body.
pub enum ListItem<'a> {
    /// A JSON string, with raw JSON to write before it and after it.
    Text(&'a str, &'a Text, &'a str),
    /// A chat message: its role, and its content as a plain string.
    Message(&'a str, &'a Text),
    Json(Cow<'a, Value>),
}

/// Lists the chat messages in `prompt`. `convert` turns one message in OpenAI's chat format into
/// the dialect's own items.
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

/// Writes the fields of one body. A dialect calls one method for each of its default fields.
pub struct FieldWriter<'a> {
    body: &'a mut Body,
    pub options: &'a BodyOptions,
    /// The fields that the user and the dataset set. They replace defaults, and are written last.
    user_fields: Map<String, Value>,
    /// Whether this request asks the server to ignore the end-of-sequence token. A request without
    /// an output limit never does, since nothing would then end its reply.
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

    /// Writes the output limit, if the request has one.
    pub fn limit(&mut self, key: &str, ask: &Ask<'_>) {
        if let Some(limit) = ask.optional_limit() {
            self.value(key, &limit);
        }
    }

    /// Writes a field whose value is given as JSON text.
    pub fn raw(&mut self, key: &str, json: &str) {
        if self.default_key(key) {
            self.body.push(json.as_bytes());
        }
    }

    /// Writes a field whose value is the prompt's first text.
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

    /// Writes a nested object of parameters, such as Ollama's `options`. The user's object of the
    /// same name is merged into it key by key, so that setting one parameter does not remove the
    /// output limit. A null in `settings` is left out.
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

    /// Writes `ignore_eos` if the request asks for it. The field is vLLM's, and other servers have
    /// adopted it.
    pub fn ignore_eos(&mut self) {
        if self.ignores_eos {
            self.raw("ignore_eos", "true");
        }
    }

    /// Writes the user's fields, and ends the body.
    pub fn close(mut self) {
        if let Prompt::Audio(clip) = self.prompt {
            self.user_fields
                .iter()
                .for_each(|(key, value)| form::write_field(self.body, key, value));
            form::write_file(self.body, "file", &clip.wav);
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

    /// Whether the body is a multipart form. A form can be written only with [`Self::value`] and
    /// the methods that call it.
    fn is_form(&self) -> bool {
        matches!(self.prompt, Prompt::Audio(_))
    }

    fn takes_default(&self, key: &str) -> bool {
        self.options.allows_default(key)
            && !self.user_fields.keys().any(|user_fields| user_fields == key)
            && !matches!(self.prompt, Prompt::Recorded(body) if !recorded::may_add(body, key))
    }

    /// Writes `key` if the dialect's default for it is wanted, and returns whether it did.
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
        // Serialising plain values into memory cannot fail.
        let _ = serde_json::to_writer(&mut *self.body, value);
    }
}
