//! Decides which events are token events, and builds the [`Reply`] from them.

use std::borrow::Cow;

use super::delta::{Channel, Decode, Delta, Uncached};
use super::repeat::Pattern;
use super::restated::Restated;
use super::{Limits, errors, timings};
use crate::failure::{Failure, FailureKind};
use crate::record::{AudioData, AudioPacket, Burst, Reply, Stamp, Usage};
use crate::units::Tokens;
use crate::wire::sse::Item;

/// Enough of a bad event to recognise it, and to hold the whole of any key that it repeats.
const QUOTED_BYTES: usize = 8 * 1024;
/// Room for this many reads is made at once; longer replies grow by doubling.
const MAX_RESERVED_BURSTS: usize = 256;

pub struct Events {
    pub reply: Reply,
    /// The dialect's end marker has come.
    pub ended: bool,
    /// The latest item was a token event.
    pub last_was_token: bool,
    /// The first lines that were no part of an event stream.
    pub stray: Option<String>,
    has_numbers: bool,
    restated: Option<Box<Restated>>,
    uncached: Uncached,
    pattern: Pattern,
    pub decode: Decode,
    pub limits: Limits,
    /// Off only to check the fast path against the general one.
    pub learns_patterns: bool,
    token_events: u64,
    expected: Tokens,
}

impl Events {
    pub fn new(decode: Decode, expected: Tokens, limits: Limits) -> Self {
        Self {
            reply: Reply::default(),
            ended: false,
            last_was_token: false,
            stray: None,
            has_numbers: false,
            restated: None,
            uncached: Uncached::default(),
            pattern: Pattern::default(),
            decode,
            limits,
            learns_patterns: true,
            token_events: 0,
            expected,
        }
    }

    pub fn has_output(&self) -> bool {
        let reply = &self.reply;
        !reply.bursts.is_empty()
            || reply.usage.output.is_some()
            || self.has_numbers
            || reply.audio.iter().any(|packet| packet.data != AudioData::Base64(Vec::new()))
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = self.reply;
        reply.answer.push(self.restated.as_deref().map_or(&[], Restated::text));
        if !reply.reasoned {
            reply.first_answer = reply.bursts.first().map(|burst| burst.stamp.at);
        }
        reply
    }

    #[inline]
    pub fn handle_item(&mut self, item: Item<'_>, stamp: Stamp) -> Result<(), Failure> {
        if let Item::Event { name, data } = item
            && name != b"error"
            && !self.ended
            && let Some((channel, text)) = self.pattern.text_of(data)
        {
            self.add_text(channel, text, stamp);
            return self.add_token_event(stamp, Tokens::ZERO);
        }
        self.handle_any_item(item, stamp)
    }

    pub(super) fn handle_any_item(&mut self, item: Item<'_>, stamp: Stamp) -> Result<(), Failure> {
        self.last_was_token = false;
        match item {
            _ if self.ended => Ok(()),
            Item::Stray(line) => self.handle_stray(&quote(line)),
            Item::Event { name: b"error", data } => {
                Err(Failure::new(FailureKind::ServerError, errors::message_in(&text(data))))
            }
            Item::Event { name, data } => {
                let data = data.trim_ascii();
                let is_ping =
                    !matches!(name, b"" | b"message") && !matches!(data.first(), Some(b'{' | b'['));
                if is_ping || data.is_empty() {
                    return Ok(());
                }
                let json = text(data);
                let delta = self.decode(&json, stamp)?;
                if let Cow::Borrowed(json) = json
                    && self.learns_patterns
                {
                    self.pattern.learn(json, &delta);
                }
                let is_token = self.is_token_event(&delta);
                self.apply(delta, is_token, stamp)
            }
        }
    }

    /// Servers also report errors outside any event: as `error: …`, or as bare JSON of one or more lines.
    fn handle_stray(&mut self, line: &str) -> Result<(), Failure> {
        let lines = self.stray.get_or_insert_default();
        let has_room = lines.len() < QUOTED_BYTES;
        if has_room {
            lines.extend([line, "\n"]);
        }
        let in_json = |json| (self.decode)(json).ok()?.error;
        let error = (line.strip_prefix("error:").map(errors::message_in))
            .or_else(|| in_json(line))
            .or_else(|| {
                in_json(Some(lines.as_str()).filter(|_| has_room && line.starts_with('}'))?)
            });
        error.map_or(Ok(()), |message| Err(Failure::new(FailureKind::ServerError, message)))
    }

    /// Reads a whole JSON reply as one token event.
    pub fn handle_whole(&mut self, body: &[u8], stamp: Stamp) -> Result<(), Failure> {
        let json = text(body.trim_ascii());
        let mut delta = self.decode(&json, stamp)?;
        if !delta.has_choice && !delta.has_numbers {
            self.stray = Some(quote(body));
        }
        let is_token = !delta.fragments.is_empty()
            || delta.restated.is_some_and(|text| !text.is_empty())
            || (delta.has_choice && delta.usage.output.is_some() && delta.audio.is_empty());
        if delta.has_numbers {
            (self.has_numbers, self.reply.finish) = (true, Some(stamp));
        }
        // One reading of the server's clock says nothing of its first token.
        self.reply.server_timings.e2el = delta.elapsed.take();
        self.ended = true;
        self.apply(delta, is_token, stamp)
    }

    fn decode<'a>(&mut self, json: &'a str, stamp: Stamp) -> Result<Delta<'a>, Failure> {
        self.reply.first_event.get_or_insert(stamp.at);
        self.limits.check_depth(json.as_bytes())?;
        (self.decode)(json).map_err(|error| {
            let message = format!("cannot decode an event ({error}): {}", quote(json.as_bytes()));
            Failure::new(FailureKind::Malformed, message)
        })
    }

    fn is_token_event(&self, delta: &Delta<'_>) -> bool {
        if !delta.fragments.is_empty() {
            return true;
        }
        if let Some(text) = delta.restated {
            let earlier = self.reply.usage.output;
            return delta.usage.output.map_or(!text.is_empty(), |count| Some(count) > earlier);
        }
        if !delta.has_choice || !delta.audio.is_empty() || self.reply.finish.is_some() {
            return false;
        }
        let is_marker = delta.finish_reason.is_some();
        let earlier = self.reply.usage;
        match (delta.usage.output, self.reply.bursts.last()) {
            (None, _) => delta.has_empty_text && !is_marker,
            // Usage is running only if the token before had it too; otherwise it is the total.
            (count, Some(last)) => last.tokens_so_far > Tokens::ZERO && count > earlier.output,
            (count, None) => {
                !delta.has_role && count > earlier.output && (!is_marker || earlier.input.is_some())
            }
        }
    }

    fn apply(&mut self, delta: Delta<'_>, is_token: bool, stamp: Stamp) -> Result<(), Failure> {
        if let Some(message) = delta.error {
            return Err(Failure::new(FailureKind::ServerError, message));
        }
        for fragment in delta.fragments.iter() {
            self.add_text(fragment.channel, fragment.escaped.as_bytes(), stamp);
        }
        if let Some(text) = delta.restated {
            self.restated.get_or_insert_default().push(text.as_bytes());
        }
        self.add_timings(&delta, is_token);
        if is_token {
            self.add_token_event(stamp, delta.usage.output.unwrap_or_default())?;
        }
        self.add_usage(&delta);
        let reply = &mut self.reply;
        for data in delta.audio.iter() {
            reply
                .audio
                .push(AudioPacket { stamp, data: AudioData::Base64(data.as_bytes().into()) });
        }
        if delta.finish_reason.is_some() && reply.finish.is_none() {
            // A finish reason that waited for the audio would stretch the text's time per token.
            let last_token = reply.bursts.last().map(|burst| burst.stamp.at);
            let waited = reply.audio.last().map(|packet| packet.stamp.at) > last_token;
            reply.finish = Some(stamp).filter(|_| !delta.is_media && !waited);
            reply.finish_reason = delta.finish_reason;
        }
        self.ended |= delta.is_end;
        Ok(())
    }

    fn add_usage(&mut self, delta: &Delta<'_>) {
        let usage = &mut self.reply.usage;
        *usage = Usage {
            input: delta.usage.input.or(usage.input),
            output: delta.usage.output.or(usage.output),
            cached: delta.usage.cached.or(usage.cached),
            reasoning: delta.usage.reasoning.or(usage.reasoning),
        };
        if let Some(new) = delta.uncached {
            let plain = new.plain.or(self.uncached.plain);
            let written_to_cache = new.written_to_cache.or(self.uncached.written_to_cache);
            self.uncached = Uncached { plain, written_to_cache };
            let total = [plain, written_to_cache, usage.cached].into_iter().flatten().sum();
            usage.input = Some(total).filter(|total| *total > Tokens::ZERO);
        }
    }

    fn add_timings(&mut self, delta: &Delta<'_>, is_token: bool) {
        let mut new = delta.timings;
        if is_token && self.reply.bursts.is_empty() {
            new.ttft = new.ttft.or(delta.elapsed);
        }
        if is_token || delta.finish_reason.is_some() {
            new.e2el = new.e2el.or(delta.elapsed);
        }
        self.reply.server_timings = timings::latest(new, self.reply.server_timings);
    }

    #[inline]
    fn add_text(&mut self, channel: Channel, escaped: &[u8], stamp: Stamp) {
        let reply = &mut self.reply;
        match channel {
            Channel::Answer => reply.answer.push(escaped),
            Channel::Reasoning | Channel::ToolCall => reply.other_text.push(escaped),
        }
        if channel == Channel::Reasoning {
            reply.reasoned = true;
        } else {
            reply.first_answer.get_or_insert(stamp.at);
        }
    }

    #[inline]
    fn add_token_event(&mut self, stamp: Stamp, tokens_so_far: Tokens) -> Result<(), Failure> {
        self.token_events += 1;
        if self.token_events > self.limits.token_events {
            return Err(self.limits.token_events_failure());
        }
        self.last_was_token = true;
        // Output after a finish reason belongs to another choice, which has yet to finish.
        self.reply.finish = None;
        let bursts = &mut self.reply.bursts;
        match bursts.last_mut() {
            Some(burst) if burst.stamp.at == stamp.at => {
                burst.events = burst.events.saturating_add(1);
                burst.tokens_so_far = tokens_so_far;
            }
            _ => {
                if bursts.is_empty() {
                    bursts.reserve_exact(self.expected.as_usize().min(MAX_RESERVED_BURSTS));
                }
                bursts.push(Burst { stamp, events: 1, tokens_so_far, last_is_exact: false });
            }
        }
        Ok(())
    }
}

/// Invalid UTF-8 becomes U+FFFD, as the event stream standard says.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn quote(bytes: &[u8]) -> String {
    text(&bytes[..bytes.len().min(QUOTED_BYTES)]).into_owned()
}
