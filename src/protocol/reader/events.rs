//! Sorts a stream's events by choice, and builds the [`Reply`] from them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::fast_path::{Match, Pattern};
use super::limits::Limits;
use super::sequence::{EventKind, Sequence, StreamedReasoning};
use crate::protocol::delta::{Channel, Decode, Delta};
use crate::protocol::usage::InputParts;
use crate::protocol::{Choices, errors, timings};
use crate::record::{
    AudioData, AudioPacket, Failure, FailureKind, Instant, Reply, Stamp, Tokens, Usage,
};
use crate::wire::sse::Item;

/// How much of a bad event an error message quotes. It is enough to recognise the event, and to
/// hold the whole of any API key in it, so that the key can be masked.
const QUOTED_BYTES: usize = 8 * 1024;
/// Choices with a higher index are merged into this one, which bounds the memory.
const LAST_CHOICE: u32 = 4095;
/// A reply is near its limit within this many events of it. The count is not exact, because the
/// end-of-sequence token does not always get an event.
const LAST_EVENTS: u64 = 2;
/// Reasoning that really was streamed has at least this many bytes for each token, or else nearly
/// one event for each token. Anything less was only a summary.
const BYTES_PER_STREAMED_TOKEN: u64 = 3;

/// What the latest output count is known to cover.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UsageScope {
    Unknown,
    /// The count came in a trailer, which is an event with usage but no choice.
    Trailer,
    /// The count covers one choice. Either the dialect says so, or a count was lower than the one
    /// before it, which a total never is.
    OneChoice,
}

/// The state of one reply's events, for all of its choices.
pub struct EventReader {
    /// The reply so far. The text and the times of each choice are added only by
    /// [`Self::into_reply`].
    pub reply: Reply,
    /// The dialect's end marker has come.
    pub ended: bool,
    /// The latest item was a token event, or an event with empty text.
    pub last_was_token: bool,
    /// The first lines that were not part of any event, kept for the error message.
    pub stray: Option<String>,
    /// Choice 0, which is usually the only one.
    first: Sequence,
    others: BTreeMap<u32, Sequence>,
    /// The choice that had the latest token event or event with empty text.
    latest: u32,
    pub asked: Choices,
    /// How many output counts came in trailers, and their sum.
    trailers: (u64, Tokens),
    /// How many of `others` have not finished yet.
    unfinished_others: usize,
    pub has_tokens: bool,
    /// How many embeddings or scores came.
    results: u32,
    usage_scope: UsageScope,
    input_parts: InputParts,
    pattern: Pattern,
    pub decode: Decode,
    pub limits: Limits,
    /// Whether the fast path is used.
    pub learns_patterns: bool,
    /// Whether [`Reply::answer_times`] is filled in. Only the general path does that.
    pub times_answer: bool,
    token_events: u64,
    /// How many of those took the general path.
    pub parsed_token_events: u64,
    /// The request's output limit for each choice, or zero if it has none.
    expected: Tokens,
}

impl EventReader {
    pub fn new(decode: Decode, expected: Tokens, limits: Limits) -> Self {
        Self {
            reply: Reply::default(),
            ended: false,
            last_was_token: false,
            stray: None,
            first: Sequence::default(),
            others: BTreeMap::new(),
            latest: 0,
            asked: Choices::default(),
            trailers: (0, Tokens::ZERO),
            unfinished_others: 0,
            has_tokens: false,
            results: 0,
            usage_scope: UsageScope::Unknown,
            input_parts: InputParts::default(),
            pattern: Pattern::default(),
            decode,
            limits,
            learns_patterns: true,
            times_answer: false,
            token_events: 0,
            parsed_token_events: 0,
            expected,
        }
    }

    /// Whether the reply shows any sign of generation.
    pub fn has_output(&self) -> bool {
        let reply = &self.reply;
        self.has_tokens
            || reply.usage.output.is_some()
            || (self.token_events > 0 && reply.met_its_limit())
            || self.results > 0
            || reply.audio.iter().any(|packet| packet.data != AudioData::Base64(Vec::new()))
    }

    /// Returns when the last choice finished, or `None` while some choice is open or missing.
    #[inline]
    pub fn finish(&self) -> Option<Stamp> {
        let first_is_open = !self.first.is_finished && self.first.span().is_some();
        let is_open = first_is_open || self.unfinished_others > 0 || self.lacks_choices();
        self.reply.finish.filter(|_| !is_open || self.index_counts_events())
    }

    #[inline]
    fn lacks_choices(&self) -> bool {
        self.asked.0 > 1 && self.begun() < self.asked.0.min(LAST_CHOICE + 1) as usize
    }

    /// How many choices have had an event or a finish reason.
    #[inline]
    fn begun(&self) -> usize {
        usize::from(self.first.has_begun()) + self.others.len()
    }

    /// Fails a reply that has fewer complete choices than were asked for. Some servers give no
    /// finish reasons at all, which is accepted. No server gives them to only some choices, so that
    /// means a truncated reply.
    pub fn check_choices(&self) -> Result<(), Failure> {
        let (asked, begun) = (self.asked.0, self.begun());
        let finished = self.sequences().filter(|it| it.finish.is_some()).count();
        let message = if self.results >= asked.max(1) {
            return Ok(());
        } else if self.results > 0 {
            format!(
                "only {} of the {asked} embeddings or scores that were asked for came; send smaller batches if the server has a limit",
                self.results
            )
        } else if self.lacks_choices() {
            format!(
                "only {begun} of the {asked} choices that were asked for came; ask for one if the server ignores `n`"
            )
        } else if asked > 1 && (1..begun).contains(&finished) {
            format!("only {finished} of the reply's {begun} choices finished")
        } else {
            return Ok(());
        };
        Err(Failure::new(FailureKind::Truncated, message))
    }

    /// Whether the server puts a counter of events or blocks where the choice's index belongs. Its
    /// apparent choices then follow one another in time, and only the last one finishes. They are
    /// really one choice.
    fn index_counts_events(&self) -> bool {
        let Some((_, last)) = self.others.last_key_value() else { return false };
        let spans = self.sequences().filter_map(Sequence::span).flat_map(<[_; 2]>::from);
        self.asked.0 <= 1
            && last.is_finished
            && self.first.finish.is_none()
            && self.unfinished_others == self.others.len() - 1
            && spans.is_sorted()
    }

    fn sequences(&self) -> impl Iterator<Item = &Sequence> {
        [&self.first].into_iter().chain(self.others.values())
    }

    #[inline]
    fn sequence(&mut self, choice: u32) -> &mut Sequence {
        if choice == 0 {
            return &mut self.first;
        }
        self.others.entry(choice).or_insert_with(|| {
            self.unfinished_others += 1;
            Sequence::default()
        })
    }

    /// Records whether the stamp `at` is exact for the latest token event, if that event has this
    /// stamp.
    #[inline]
    pub fn mark_exact(&mut self, at: Instant, is_exact: impl FnOnce() -> bool) {
        self.sequence(self.latest).mark_exact(at, is_exact);
    }

    /// The output limit of all choices together, or zero if there is none.
    #[inline]
    fn limit(&self) -> u64 {
        self.expected.0.saturating_mul(self.asked.0.max(1).into())
    }

    #[inline]
    pub fn is_near_limit(&self) -> bool {
        self.token_events.abs_diff(self.limit()) <= LAST_EVENTS
    }

    /// It is `u64::MAX` if there is no limit, or the server ignores it.
    #[inline]
    pub fn events_left(&self) -> u64 {
        self.limit().checked_sub(self.token_events).unwrap_or(u64::MAX)
    }

    /// Whether the latest read held a single token event with an exact stamp. This is never true of
    /// a reply with audio.
    #[inline]
    pub fn latest_came_alone(&self) -> bool {
        let sequence = self.others.get(&self.latest).unwrap_or(&self.first);
        self.reply.audio.is_empty() && sequence.latest_came_alone()
    }

    /// Returns the output tokens of all `count` choices together. The `last` count that the server
    /// sent may be that total, or may cover only one choice. Where the events do not say which, the
    /// reading that is nearer to the number of token events wins.
    fn total_output(&self, last: Tokens, count: u64) -> Tokens {
        let sum = match (self.usage_scope, self.trailers) {
            // llama.cpp ends each choice with a trailer of its own.
            (UsageScope::Trailer, (trailers, sum)) if trailers == count => sum,
            (UsageScope::Trailer, _) => return last,
            _ => self.sequences().filter_map(|it| it.output_count).sum(),
        };
        // An event with empty text is a hidden token or a keep-alive. Hidden tokens occur in every
        // choice and keep-alives in only one, so each choice is credited with as many as the choice
        // with the fewest has.
        let blanks = || self.sequences().map(Sequence::blanks);
        let events =
            self.token_events - blanks().sum::<u64>() + count * blanks().min().unwrap_or(0);
        let is_one_limit = self.reply.met_its_limit() && last == self.expected;
        let is_sum = self.usage_scope == UsageScope::OneChoice
            || (is_one_limit && events != last.0)
            || Tokens(events).is_nearer(sum, last);
        if is_sum { sum.max(last) } else { last }
    }

    /// Merges the choices into the finished reply.
    pub fn into_reply(mut self) -> Reply {
        let continues = self.index_counts_events();
        let begun = self.sequences().filter(|it| it.has_begun()).count();
        let count = if continues { 1 } else { begun.max(1) as u64 };
        if let Some(last) = self.reply.usage.output.filter(|_| count > 1) {
            self.reply.usage.output = Some(self.total_output(last, count));
        }
        let (mut reply, mut streamed) = (self.reply, StreamedReasoning::default());
        let usage = reply.usage;
        let part = |tokens: Option<Tokens>| tokens.map(|tokens| Tokens(tokens.0 / count));
        let share = Usage { output: part(usage.output), reasoning: part(usage.reasoning), ..usage };
        let has_one_token = usage.output == Some(Tokens(count)) || (count > 1 && self.has_tokens);
        let mut add = |mut sequence: Sequence| {
            if has_one_token && !(reply.met_its_limit() && sequence.blanks() > 0) {
                sequence.end_at_once();
            }
            let has_events = sequence.span().is_some();
            let times = sequence.conclude(&mut reply, &mut streamed, share, continues);
            if count > 1 && has_events {
                reply.choice_times.push(times);
            }
        };
        add(self.first);
        self.others.into_values().for_each(add);
        let room =
            (streamed.events + streamed.events / 2).max(streamed.bytes / BYTES_PER_STREAMED_TOKEN);
        reply.unstreamed_reasoning =
            usage.reasoning.filter(|tokens| tokens.0 > room).unwrap_or_default();
        reply
    }

    /// Handles one item of the stream, by the fast path if it matches the learned pattern.
    #[inline]
    pub fn handle_item(&mut self, item: Item<'_>, stamp: Stamp) -> Result<(), Failure> {
        if let Item::Event { name, data } = item
            && name != b"error"
            && self.try_fast_path(data, stamp)?
        {
            return Ok(());
        }
        self.handle_any_item(item, stamp)
    }

    /// Handles an event's `data` if it matches the learned pattern, and returns whether it did.
    #[inline]
    pub fn try_fast_path(&mut self, data: &[u8], stamp: Stamp) -> Result<bool, Failure> {
        let Some(Match { channel, text, count }) = self.pattern.find(data).filter(|_| !self.ended)
        else {
            return Ok(false);
        };
        self.first.add_plain_text(channel, text, count, stamp.at);
        self.count_event()?;
        self.first.add_token_event(stamp, count, self.expected);
        if count.is_some() {
            (self.first.output_count, self.reply.usage.output) = (count, count);
        }
        Ok(true)
    }

    /// Handles one item by the general path, which parses its JSON.
    pub fn handle_any_item(&mut self, item: Item<'_>, stamp: Stamp) -> Result<(), Failure> {
        self.last_was_token = false;
        self.pattern.forget_if_counted();
        match item {
            _ if self.ended => Ok(()),
            Item::Stray(line) => self.handle_stray(line, stamp),
            Item::Event { name: b"error", data } => {
                let message = errors::message_in(&String::from_utf8_lossy(data));
                Err(Failure::new(FailureKind::ServerError, message))
            }
            Item::Event { name, data } => {
                let data = data.trim_ascii();
                let is_ping =
                    !matches!(name, b"" | b"message") && !matches!(data.first(), Some(b'{' | b'['));
                if is_ping || data.is_empty() {
                    return Ok(());
                }
                let json = text_of(data);
                let delta = self.decode(&json, stamp)?;
                if let Cow::Borrowed(json) = json
                    && self.learns_patterns
                {
                    self.pattern.learn(json, &delta, self.decode);
                }
                self.apply(delta, false, stamp)
            }
        }
    }

    /// Handles a line outside any event. Servers send errors and whole replies that way, either as
    /// `error: …` or as bare JSON of one or more lines.
    fn handle_stray(&mut self, line: &[u8], stamp: Stamp) -> Result<(), Failure> {
        if let Some(error) = line.strip_prefix(b"error:") {
            return Err(Failure::new(FailureKind::ServerError, errors::message_in(&quote(error))));
        }
        let lines = self.stray.get_or_insert_default();
        let has_room = lines.len() < QUOTED_BYTES;
        if has_room {
            lines.extend([&quote(line), "\n"]);
        }
        let json = match line.first() {
            Some(b'}') if has_room => Cow::Owned(lines.clone()),
            Some(b'{') => text_of(line),
            _ => return Ok(()),
        };
        self.limits.check_depth(json.as_bytes())?;
        let Ok(delta) = (self.decode)(&json) else {
            return errors::error_in_event(&json).map_or(Ok(()), Err);
        };
        if delta.has_choice {
            self.reply.first_event.get_or_insert(stamp.at);
        }
        self.apply(delta, false, stamp)
    }

    /// Handles a whole JSON reply as one token event for each choice.
    pub fn handle_whole(&mut self, body: &[u8], stamp: Stamp) -> Result<(), Failure> {
        let json = text_of(body.trim_ascii());
        let mut delta = self.decode(&json, stamp)?;
        if !delta.has_choice && delta.results == 0 {
            self.stray = Some(quote(body));
        }
        if delta.results > 0 {
            (self.results, self.reply.finish) = (delta.results, Some(stamp));
        }
        // A single reading of the server's clock gives the end-to-end time, but says nothing about
        // the first token.
        self.reply.server_timings.e2el = delta.elapsed.take();
        self.ended = true;
        self.apply(delta, true, stamp)
    }

    fn decode<'a>(&mut self, json: &'a str, stamp: Stamp) -> Result<Delta<'a>, Failure> {
        self.reply.first_event.get_or_insert(stamp.at);
        self.limits.check_depth(json.as_bytes())?;
        (self.decode)(json).map_err(|error| {
            let message = format!("cannot decode an event ({error}): {}", quote(json.as_bytes()));
            errors::error_in_event(json)
                .unwrap_or_else(|| Failure::new(FailureKind::Malformed, message))
        })
    }

    fn apply(&mut self, mut delta: Delta<'_>, is_whole: bool, stamp: Stamp) -> Result<(), Failure> {
        self.apply_choice(&mut delta, is_whole, stamp)?;
        delta.others.iter_mut().try_for_each(|other| self.apply_choice(other, is_whole, stamp))?;
        // The fast path handles only one choice and does not inspect the text. So it must be off
        // for a reply with several choices, and while the start of the answer is still to be found.
        let hides_answer = self.pattern.is_of(Channel::Answer) && self.first.awaits_answer();
        if !self.others.is_empty() || hides_answer {
            self.pattern.forget();
        }
        Ok(())
    }

    fn apply_choice(
        &mut self,
        delta: &mut Delta<'_>,
        is_whole: bool,
        stamp: Stamp,
    ) -> Result<(), Failure> {
        if let Some(message) = delta.error.take() {
            self.reply.finish_reason = delta.finish_reason.take();
            return Err(Failure::new(FailureKind::ServerError, message));
        }
        let (choice, earlier, expected) =
            (delta.choice.min(LAST_CHOICE), self.reply.usage, self.expected);
        self.reply.reasoning_bytes =
            self.reply.reasoning_bytes.or(delta.shows_reasoning.then_some(0));
        let sequence = self.sequence(choice);
        sequence.keep_new(delta, stamp.at);
        let is_counted = delta.has_choice && delta.usage.output.is_some() && delta.audio.is_empty();
        let kind = match is_whole {
            true if is_counted || !delta.fragments.is_empty() => EventKind::Token,
            true => EventKind::Other,
            false => sequence.kind_of(delta, earlier),
        };
        let was_finished = sequence.is_finished;
        sequence.add_fragments(delta, kind, stamp.at);
        if self.times_answer && kind == EventKind::Token {
            self.reply.answer_times.push((self.first.answer_len(), stamp.at));
        }
        self.add_timings(delta, kind == EventKind::Token);
        if kind != EventKind::Other {
            self.count_event()?;
            self.parsed_token_events += 1;
            self.mark_exact(stamp.at, || false);
            self.latest = choice;
            self.has_tokens |= kind == EventKind::Token;
        }
        self.add_usage(delta);
        for data in delta.audio.iter() {
            let (data, stated) = (AudioData::Base64(data.as_bytes().into()), delta.stated_sound);
            self.reply.audio.push(AudioPacket { stamp, data, stated });
        }
        let last_audio = self.reply.audio.last().map(|packet| packet.stamp.at);
        let sequence = self.sequence(choice);
        match kind {
            EventKind::Token => sequence.add_token_event(stamp, delta.usage.output, expected),
            EventKind::Blank => sequence.add_blank(stamp, expected),
            EventKind::Other => {}
        }
        if delta.has_choice {
            sequence.output_count = delta.usage.output.or(sequence.output_count);
        }
        let reason = delta.finish_reason.take().filter(|_| !sequence.is_finished);
        // A finish reason that comes after later audio is not timed, because it would stretch the
        // text's time per token.
        let waited = last_audio > sequence.span().map(|(_, last)| last);
        let finishes = reason.is_some() && !delta.is_media && !waited;
        if finishes {
            (sequence.finish, sequence.is_finished) = (Some(stamp), true);
        }
        let is_finished = sequence.is_finished;
        if choice > 0 {
            self.unfinished_others += usize::from(was_finished);
            self.unfinished_others -= usize::from(is_finished);
        }
        if finishes {
            self.reply.finish = Some(stamp);
        }
        self.reply.finish_reason = reason.or(self.reply.finish_reason.take());
        self.ended |= delta.is_end;
        Ok(())
    }

    fn add_usage(&mut self, delta: &Delta<'_>) {
        if let Some(count) = delta.usage.output {
            let has_fallen = !self.others.is_empty() && Some(count) < self.reply.usage.output;
            self.usage_scope = if delta.is_usage_per_choice {
                UsageScope::OneChoice
            } else if !delta.has_choice {
                self.trailers = (self.trailers.0 + 1, self.trailers.1 + count);
                UsageScope::Trailer
            } else if has_fallen
                || (self.usage_scope == UsageScope::OneChoice && delta.finish_reason.is_none())
            {
                UsageScope::OneChoice
            } else {
                UsageScope::Unknown
            };
        }
        let usage = &mut self.reply.usage;
        *usage = Usage {
            input: delta.usage.input.or(usage.input),
            output: delta.usage.output.or(usage.output),
            cached: delta.usage.cached.or(usage.cached),
            reasoning: delta.usage.reasoning.or(usage.reasoning),
        };
        if let Some(new) = delta.input_parts {
            self.input_parts = self.input_parts.updated_by(new);
            (usage.input, usage.cached) = (self.input_parts.total(), self.input_parts.read);
        }
    }

    fn add_timings(&mut self, delta: &Delta<'_>, is_token: bool) {
        let mut new = delta.timings;
        if is_token && !self.has_tokens {
            new.ttft = new.ttft.or(delta.elapsed);
        }
        if is_token || delta.finish_reason.is_some() {
            new.e2el = new.e2el.or(delta.elapsed);
        }
        self.reply.server_timings = timings::latest(new, self.reply.server_timings);
    }

    #[inline]
    fn count_event(&mut self) -> Result<(), Failure> {
        self.token_events += 1;
        if self.token_events > self.limits.token_events {
            return Err(self.limits.token_events_failure());
        }
        self.last_was_token = true;
        Ok(())
    }
}

/// Invalid bytes become U+FFFD, as the event stream standard says. `String::from_utf8_lossy` gives the
/// same text, but checks it one byte at a time, which is too slow for the path of a token.
fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_without_bom_handling(bytes).0
}

fn quote(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(QUOTED_BYTES)]).into_owned()
}
