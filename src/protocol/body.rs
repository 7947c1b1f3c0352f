//! Writes a request's body, as JSON or as a multipart form.
//!
//! A dialect writes its default fields first. A default is skipped if the user or the dataset sets
//! the same key, and those fields are written last.

use serde::Serialize;
use serde_json::{Map, Value};

use super::options::BodyOptions;
use super::prompt::{BodyContent, Message, Prompt, Text};
use super::{form, recorded};
use crate::wire::request::Body;

/// One item of a list in a body.
pub enum ListItem<'a> {
    /// A JSON string, with raw JSON to write before it and after it.
    Text(&'a str, &'a Text, &'a str),
    /// A chat message: its role, and its content as a plain string.
    Message(&'a str, &'a Text),
    /// A whole message in OpenAI's chat format. It is sent unchanged, or the dialect converts it.
    Chat(&'a Value),
    /// A value that the dialect has built.
    Json(Value),
}

/// Lists the chat messages in `prompt`. A plain text becomes a message from the user.
pub fn conversation(prompt: &Prompt) -> Vec<ListItem<'_>> {
    let Prompt::Messages(messages) = prompt else {
        return prompt.texts().iter().map(|text| ListItem::Message("user", text)).collect();
    };
    let items = messages.iter().map(|message| match message {
        Message::Text { role, text } => ListItem::Message(role, text),
        Message::Json(message) => ListItem::Chat(message),
    });
    items.collect()
}

/// Writes the fields of one body. A dialect calls one method for each of its default fields.
pub struct FieldWriter<'a> {
    body: &'a mut Body,
    pub options: &'a BodyOptions,
    /// The fields that the user and the dataset set. They replace defaults, and are written last.
    user_fields: Map<String, Value>,
    pub ask: BodyContent<'a>,
    is_empty: bool,
}

impl<'a> FieldWriter<'a> {
    pub fn open(
        body: &'a mut Body,
        options: &'a BodyOptions,
        user_fields: Map<String, Value>,
        ask: BodyContent<'a>,
    ) -> Self {
        if !matches!(ask.prompt, Prompt::Audio(_)) {
            body.push(b"{");
        }
        Self { body, options, user_fields, ask, is_empty: true }
    }

    /// Writes a field. A body with audio is a multipart form, which can be written only with this
    /// method and those that call it.
    pub fn value(&mut self, key: &str, value: impl Serialize) {
        if !self.takes_default(key) {
            return;
        }
        if let Prompt::Audio(_) = self.ask.prompt {
            form::write_field(self.body, key, &serde_json::to_value(value).unwrap_or_default());
        } else {
            self.key(key);
            self.json(value);
        }
    }

    pub fn model(&mut self) {
        self.value("model", self.ask.model);
    }

    /// Writes the output limit, if the request has one.
    pub fn limit(&mut self, key: &str) {
        if let Some(limit) = self.ask.optional_limit() {
            self.value(key, limit);
        }
    }

    /// Writes a field whose value is the prompt's first text.
    pub fn prompt(&mut self, key: &str) {
        if self.takes_default(key) {
            self.key(key);
            self.text(self.ask.prompt.texts().first().unwrap_or(&Text::default()));
        }
    }

    /// Writes a field whose value is a list of strings.
    pub fn texts(&mut self, key: &str, texts: &[Text]) {
        self.list(key, texts.iter().map(|text| ListItem::Text("", text, "")));
    }

    pub fn list<'i>(&mut self, key: &str, items: impl IntoIterator<Item = ListItem<'i>>) {
        if !self.takes_default(key) {
            return;
        }
        self.key(key);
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
                    self.json(role);
                    self.body.push(br#","content":"#);
                    self.text(text);
                    self.body.push(b"}");
                }
                ListItem::Chat(message) => self.json(message),
                ListItem::Json(value) => self.json(value),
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
                usual.append(user_fields);
                self.user_fields.shift_remove(key);
            }
        }
        self.value(key, settings);
    }

    pub fn stream(&mut self) {
        self.value("stream", !self.options.whole_replies);
    }

    /// Whether this request asks the server to ignore the end-of-sequence token. A request without
    /// an output limit never does, since nothing would then end its reply.
    pub fn ignores_eos(&self) -> bool {
        self.options.ignore_eos && self.ask.optional_limit().is_some()
    }

    /// Writes `ignore_eos` if the request asks for it. The field is vLLM's, and other servers have
    /// adopted it.
    pub fn ignore_eos(&mut self) {
        if self.ignores_eos() {
            self.value("ignore_eos", true);
        }
    }

    /// Writes the user's fields, and ends the body.
    pub fn close(mut self) {
        if let Prompt::Audio(clip) = self.ask.prompt {
            return form::close(self.body, &self.user_fields, &clip.wav);
        }
        for (key, value) in std::mem::take(&mut self.user_fields) {
            self.key(&key);
            self.json(value);
        }
        self.body.push(b"}");
    }

    fn text(&mut self, text: &Text) {
        self.body.push(b"\"");
        text.runs.iter().for_each(|run| self.body.push_shared(run));
        self.body.push(b"\"");
    }

    /// Whether the dialect's default for `key` is wanted.
    fn takes_default(&self, key: &str) -> bool {
        self.options.allows_default(key)
            && !self.user_fields.contains_key(key)
            && !matches!(self.ask.prompt, Prompt::Recorded(body) if !recorded::may_add(body, key))
    }

    fn key(&mut self, key: &str) {
        if !std::mem::take(&mut self.is_empty) {
            self.body.push(b",");
        }
        self.json(key);
        self.body.push(b":");
    }

    fn json(&mut self, value: impl Serialize) {
        // Serialising plain values into memory cannot fail.
        let _ = serde_json::to_writer(&mut *self.body, &value);
    }
}
