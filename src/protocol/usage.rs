//! Reads a reply's `usage` object, under the names that servers and gateways give its counts.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::json::{self, Raw};
use crate::record::{Tokens, Usage};

/// The counts in a `usage` object. If a count appears under several names, the highest value is
/// kept, because gateways fill the names that they do not use with zeros.
#[derive(Clone, Copy, Debug, Default)]
pub struct UsageCounts {
    /// `prompt_tokens`.
    prompt: Option<Tokens>,
    /// `input_tokens`.
    input: Option<Tokens>,
    output: Option<Tokens>,
    total: Option<Tokens>,
    reasoning: Option<Tokens>,
    /// Cache hits, under the names of APIs that include them in the input count.
    cached: Option<Tokens>,
    /// Cache hits, under the names of APIs that leave them out of the input count.
    cache_reads: Option<Tokens>,
    cache_writes: Option<Tokens>,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Name {
    PromptTokens,
    InputTokens,
    #[serde(alias = "output_tokens")]
    CompletionTokens,
    TotalTokens,
    #[serde(alias = "thinking_tokens")]
    ReasoningTokens,
    /// OpenAI's name. The aliases are DeepSeek's, Mistral's, Bifrost's and Gemini's.
    #[serde(
        alias = "prompt_cache_hit_tokens",
        alias = "num_cached_tokens",
        alias = "cached_read_tokens",
        alias = "cachedContentTokenCount",
        alias = "cached_content_token_count"
    )]
    CachedTokens,
    /// Anthropic's name, which LiteLLM passes on. The aliases include Bedrock's.
    #[serde(
        alias = "cache_read_tokens",
        alias = "cacheReadInputTokens",
        alias = "cacheReadInputTokenCount"
    )]
    CacheReadInputTokens,
    #[serde(
        alias = "cache_creation_tokens",
        alias = "cache_write_tokens",
        alias = "cache_write_input_tokens",
        alias = "cached_write_tokens",
        alias = "cached_creation_tokens",
        alias = "cacheWriteInputTokens",
        alias = "cacheWriteInputTokenCount"
    )]
    CacheCreationInputTokens,
    #[serde(alias = "input_tokens_details", alias = "prompt_token_details")]
    PromptTokensDetails,
    #[serde(alias = "output_tokens_details")]
    CompletionTokensDetails,
    #[serde(other)]
    Other,
}

impl<'de> Deserialize<'de> for UsageCounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for UsageCounts {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of token counts")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        // Some of these fields are extensions to OpenAI's API, so an unexpected shape there must
        // not fail the reply.
        let lenient = |field: Raw<'de>| json::tokens(json::extension(field));
        let details = |field: Raw<'de>| json::extension::<Self>(field).unwrap_or_default();
        while let Some(name) = fields.next_key()? {
            let (count, new) = match name {
                Name::PromptTokens => (&mut self.prompt, json::tokens(fields.next_value()?)),
                Name::InputTokens => (&mut self.input, lenient(fields.next_value()?)),
                Name::CompletionTokens => (&mut self.output, json::nonzero(fields.next_value()?)),
                Name::TotalTokens => (&mut self.total, json::tokens(fields.next_value()?)),
                Name::ReasoningTokens => (&mut self.reasoning, json::nonzero(fields.next_value()?)),
                Name::CachedTokens => (&mut self.cached, lenient(fields.next_value()?)),
                Name::CacheReadInputTokens => {
                    (&mut self.cache_reads, lenient(fields.next_value()?))
                }
                Name::CacheCreationInputTokens => {
                    (&mut self.cache_writes, lenient(fields.next_value()?))
                }
                Name::PromptTokensDetails => {
                    let details = details(fields.next_value()?);
                    self.cache_writes = self.cache_writes.max(details.cache_writes);
                    (&mut self.cached, details.hits())
                }
                Name::CompletionTokensDetails => {
                    (&mut self.reasoning, details(fields.next_value()?).reasoning)
                }
                Name::Other => {
                    fields.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            *count = new.max(*count);
        }
        Ok(self)
    }
}

impl UsageCounts {
    fn hits(&self) -> Option<Tokens> {
        self.cached.max(self.cache_reads)
    }

    /// Returns the usage of a reply in one of OpenAI's formats. The input covers the whole prompt
    /// and the output includes all reasoning, even if the server counts cached or reasoning tokens
    /// separately.
    pub fn usage(&self) -> Usage {
        let input =
            self.prompt.max(self.input).map(|input| input + self.uncounted_cache_tokens(input));
        let input = input.filter(|input| *input > Tokens::ZERO);
        let cached = self.hits().map(|hits| input.map_or(hits, |input| hits.min(input)));
        let usage = Usage { input, cached, ..self.output() };
        let output = self.output.unwrap_or_default();
        let surplus = input.zip(self.total).map(|(input, total)| total - input - output);
        let splits_cache = self.cache_reads.max(self.cache_writes) > Some(Tokens::ZERO);
        let apart = match (self.reasoning, surplus.filter(|surplus| *surplus > Tokens::ZERO)) {
            (Some(tokens), surplus) if surplus == Some(tokens) || tokens > output => tokens,
            // Tokens that only the total includes are taken to be reasoning, unless the server
            // counts the cache separately. The cache could then make up any part of them.
            (None, Some(surplus)) if !splits_cache => surplus,
            _ => return usage,
        };
        Usage { output: Some(output + apart), reasoning: Some(apart), ..usage }
    }

    /// Returns the tokens read from or written to the cache that `input` leaves out. Some gateways
    /// to Anthropic and Bedrock leave them out and others do not. They were left out if the total
    /// includes them on top of `input`, or if they exceed `input`.
    fn uncounted_cache_tokens(&self, input: Tokens) -> Tokens {
        let [reads, writes, total, output, reasoning] =
            [self.hits(), self.cache_writes, self.total, self.output, self.reasoning]
                .map(Option::unwrap_or_default);
        let surplus = total - input - output;
        let fills_total = |part: &Tokens| {
            *part > Tokens::ZERO
                && (surplus == *part + reasoning || (surplus == *part && surplus != reasoning))
        };
        // A server that counts whole cache blocks may report a few more hits than the prompt has
        // tokens.
        let tolerance = Tokens(if self.cache_reads.is_none() { input.0 / 8 } else { 0 });
        match [reads + writes, reads, writes].into_iter().find(fills_total) {
            Some(part) => part,
            None if reads > input + tolerance => reads + writes,
            None if writes > input => writes,
            None => Tokens::ZERO,
        }
    }

    /// Returns only the output counts, as the server gave them.
    pub fn output(&self) -> Usage {
        Usage { output: self.output, reasoning: self.reasoning, ..Usage::default() }
    }

    /// Returns the input counts of a reply in Anthropic's format.
    pub fn input_parts(&self) -> InputParts {
        let (read, written) = (self.hits(), self.cache_writes);
        let hits = read.unwrap_or_default();
        // Servers that imitate the API may add OpenAI's counts, whose input includes the cached
        // tokens.
        let prompt = self.prompt.filter(|_| self.prompt > self.input.max(Some(Tokens::ZERO)));
        let includes_hits = self.cached > self.cache_reads;
        let uncached = match (prompt, self.input) {
            (Some(prompt), _) if prompt >= hits => {
                Some(prompt - hits - written.unwrap_or_default())
            }
            (_, Some(input)) if includes_hits && input >= hits => Some(input - hits),
            (_, input) => input,
        };
        InputParts { uncached, read, written }
    }
}

/// The input as Anthropic's API counts it: in three parts, and with no total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputParts {
    uncached: Option<Tokens>,
    /// The tokens read from the cache.
    pub read: Option<Tokens>,
    /// The tokens written to the cache.
    written: Option<Tokens>,
}

impl InputParts {
    pub fn total(&self) -> Option<Tokens> {
        let parts = [self.uncached, self.read, self.written].into_iter().flatten();
        Some(parts.sum()).filter(|all| *all > Tokens::ZERO)
    }

    /// Combines these counts with those of a later event, which normally replace them. But some
    /// gateways repeat a few of the earlier counts and fill in zeros for the rest, so an event with
    /// no new count replaces nothing.
    pub fn updated_by(self, new: Self) -> Self {
        let is_new = |new: Option<Tokens>, old| new > Some(Tokens::ZERO) && new != old;
        let repeats_total = new.read.is_none() && new.uncached == self.total();
        let has_changed = (is_new(new.uncached, self.uncached) && !repeats_total)
            || is_new(new.read, self.read)
            || is_new(new.written, self.written);
        let (first, second) = if has_changed { (new, self) } else { (self, new) };
        Self {
            uncached: first.uncached.or(second.uncached),
            read: first.read.or(second.read),
            written: first.written.or(second.written),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_do_not_add_up_inflate_nothing() {
        for (fields, expected) in [
            (r#""prompt_tokens":1000,"total_tokens":1004,"cached_tokens":1024"#, [1000, 1000, 4]),
            (r#""prompt_tokens":100,"total_tokens":104,"cached_tokens":900"#, [1000, 900, 4]),
            (
                r#""prompt_tokens":9,"cached_tokens":0,"input_tokens":"9","input_tokens_details":[]"#,
                [9, 0, 4],
            ),
            (r#""prompt_tokens":1000,"cache_read_input_tokens":1024"#, [2024, 1024, 4]),
            (
                r#""prompt_tokens":600,"total_tokens":1024,"cache_read_input_tokens":400"#,
                [600, 400, 4],
            ),
        ] {
            let counts = format!(r#"{{"completion_tokens":4,{fields}}}"#);
            let usage = serde_json::from_str::<UsageCounts>(&counts).unwrap().usage();
            let got = [usage.input, usage.cached, usage.output];
            assert_eq!(got, expected.map(|count| Some(Tokens(count))), "{fields}");
        }
    }
}
