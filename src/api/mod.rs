//! Server dialects: a request body out, token events in. Nothing here does I/O or reads a clock.

mod body;
mod chat;
mod completions;
mod delta;
mod errors;
mod events;
mod openai;
mod reader;
mod repeat;
#[cfg(test)]
mod tests;

pub use body::{BodyOptions, LimitField, Prompt};
pub use errors::status_failure;
pub use reader::{Arrival, ReplyReader, Stage};

use crate::units::Tokens;
use crate::wire::request::Body;

/// One kind of endpoint.
pub struct Dialect {
    /// The values of `--backend` that select it.
    pub names: &'static [&'static str],
    pub endpoint: &'static str,
    /// How the paths of its endpoints end.
    pub path_suffix: &'static str,
    /// Whether the server wraps the prompt in a chat template.
    pub is_templated: bool,
    write_fields: fn(&mut body::Fields<'_>, &Prompt, Tokens),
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

    pub fn write_body(
        &self,
        body: &mut Body,
        options: &BodyOptions,
        prompt: &Prompt,
        limit: Tokens,
    ) {
        let mut fields = body::Fields::open(body, options);
        (self.write_fields)(&mut fields, prompt, limit);
        fields.close();
    }
}
