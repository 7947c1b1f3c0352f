//! Server dialects: a request body out, token events in. Nothing here does I/O or reads a clock.

mod body;
mod chat;
mod completions;
mod delta;
mod errors;
mod events;
mod openai;
mod prompt;
mod reader;
mod repeat;
#[cfg(test)]
mod tests;

pub use body::{BodyOptions, LimitField};
pub use errors::status_failure;
pub use prompt::{Ask, Input, Message, Output, Prompt, Text};
pub use reader::{Arrival, ReplyReader, Stage};

use crate::wire::request::Body;

/// One kind of endpoint.
pub struct Dialect {
    /// The values of `--backend` that select it.
    pub names: &'static [&'static str],
    pub endpoint: &'static str,
    /// How the paths of its endpoints end.
    pub path_suffix: &'static str,
    pub input: Input,
    pub output: Output,
    /// The header that carries the key, if it is not a bearer token.
    pub key_header: Option<&'static str>,
    pub headers: &'static [(&'static str, &'static str)],
    /// Whether bodies name the model, so that it must be looked up when the user gives none.
    pub names_model: bool,
    write_fields: fn(&mut body::Fields<'_>, &Ask<'_>),
    decode: delta::Decode,
}

/// Longer path suffixes come first.
pub static DIALECTS: [&Dialect; 2] = [&chat::DIALECT, &completions::DIALECT];

impl Dialect {
    pub fn named(name: &str) -> Option<&'static Self> {
        DIALECTS.iter().copied().find(|dialect| dialect.names.contains(&name))
    }

    pub fn serving(path: &str) -> Option<&'static Self> {
        let path = path.trim_end_matches('/');
        DIALECTS.iter().copied().find(|dialect| path.ends_with(dialect.path_suffix))
    }

    /// The dialect to speak at `path` when `--backend` names this one. The error is how the path
    /// should have ended. A chat endpoint selects the chat body, since no other would be accepted.
    pub fn at(&'static self, path: &str) -> Result<&'static Self, &'static str> {
        match Self::serving(path) {
            Some(served) if served.path_suffix.ends_with(self.path_suffix) => Ok(served),
            Some(_) => Err(self.path_suffix),
            None => Ok(self),
        }
    }

    /// The flags behind `options` that this dialect has no way to send.
    pub fn unusable_flags(&self, options: &BodyOptions) -> Vec<String> {
        (options.logprobs.is_some() && self.input != Input::Text)
            .then(|| "--logprobs".to_owned())
            .into_iter()
            .collect()
    }

    pub fn write_body(&self, body: &mut Body, options: &BodyOptions, ask: &Ask<'_>) {
        let mut fields = body::Fields::open(body, options);
        (self.write_fields)(&mut fields, ask);
        fields.close();
    }
}
