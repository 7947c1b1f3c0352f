//! One choice of a reply: which of its events are token events, when they arrived and what text
//! they held.

use memchr::memmem;

use super::calls::{CallForm, Calls};
use super::channel_text::ChannelText;
use super::think_tags::{TAG_BYTES, ThinkTags, trim_start};
use crate::protocol::delta::{CallPart, Channel, Delta, Fragment};
use crate::protocol::small_list::SmallList;
use crate::record::{Blank, Burst, ChoiceTimes, Instant, Reply, Stamp, Tokens, Usage};

/// The most bursts for which memory is reserved at the first token. Longer replies grow by
/// doubling.
const MAX_RESERVED_BURSTS: usize = 256;
/// The most snapshots that can add to one text. Each needs a search of the text so far, so this
/// bounds the cost.
const MAX_SNAPSHOTS: u64 = 64;

/// What an event counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Token,
    /// An event with empty text. Only the final output count can show whether it was a token.
    Blank,
    Other,
}

#[derive(Debug, Default)]
pub struct Sequence {
    /// The token events and blanks, grouped by arrival time.
    bursts: Vec<Burst>,
    /// How many token events and blanks there were.
    events: u64,
    blanks: Vec<Blank>,
    answer: ChannelText,
    /// When the first text of the answer arrived that was not white space.
    first_text: Option<Instant>,
    /// How many pieces of the answer, and how many of the reasoning, came from snapshots.
    snapshots: [u64; 2],
    think_tags: ThinkTags,
    extras: Option<Box<Extras>>,
    /// The latest output count that came with an event of this choice.
    pub output_count: Option<Tokens>,
    /// The latest token event came with an output count.
    has_running_usage: bool,
    pub finish: Option<Stamp>,
    /// The choice has had a finish reason, and no token event since.
    pub is_finished: bool,
}

/// The state for reasoning, tool calls and transcription segments. Most replies have none, so it is
/// allocated on first use.
#[derive(Debug, Default)]
struct Extras {
    reasoning: ChannelText,
    /// Some of the reasoning was only a summary.
    is_summary: bool,
    /// How many pieces of the answer were segments of a transcription.
    segments: u64,
    calls: Calls,
    call_text: ChannelText,
}

/// How much reasoning was streamed as it was generated.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamedReasoning {
    pub events: u64,
    pub bytes: u64,
}

impl Sequence {
    #[inline]
    pub fn has_tokens(&self) -> bool {
        self.events > self.blanks.len() as u64
    }

    pub fn answer_len(&self) -> usize {
        self.answer.text().len()
    }

    pub fn blanks(&self) -> u64 {
        self.blanks.len() as u64
    }

    #[inline]
    pub fn has_begun(&self) -> bool {
        self.finish.is_some() || self.events > 0
    }

    /// The arrival times of the first event and the last.
    #[inline]
    pub fn span(&self) -> Option<(Instant, Instant)> {
        Some((self.bursts.first()?.stamp.at, self.bursts.last()?.stamp.at))
    }

    /// Whether the start of the answer is still to be found, so that the next text must be
    /// inspected. That is so before the first text that is not white space, and again after a
    /// closing think tag.
    #[inline]
    pub fn awaits_answer(&self) -> bool {
        self.first_text.is_none() || self.think_tags.awaits_answer()
    }

    #[inline]
    pub fn mark_exact(&mut self, at: Instant, is_exact: impl FnOnce() -> bool) {
        if let Some(burst) = self.bursts.last_mut().filter(|burst| burst.stamp.at == at) {
            burst.last_is_exact = is_exact();
        }
    }

    #[inline]
    pub fn latest_came_alone(&self) -> bool {
        self.bursts.last().is_some_and(|burst| burst.uncertain_events() == 0)
    }

    /// Records the tool calls in `delta`, and removes from `delta` every fragment that has arrived
    /// before.
    #[inline]
    pub fn keep_new(&mut self, delta: &mut Delta<'_>, at: Instant) {
        let is_of_call = |fragment: &Fragment<'_>| matches!(fragment.channel, Channel::Call(..));
        let has_calls = delta.fragments.iter().any(is_of_call);
        if !has_calls && !delta.is_snapshot {
            return;
        }
        if delta.is_segment {
            return self.keep_segment(delta);
        }
        let (mut new, mut in_snapshot) = (SmallList::default(), [false; 2]);
        for fragment in delta.fragments.iter().filter(|fragment| !is_of_call(fragment)) {
            if !delta.is_snapshot || self.lacks(fragment) {
                in_snapshot[fragment.channel.group()] = delta.is_snapshot;
                new.push(*fragment);
            }
        }
        self.snapshots = [0, 1].map(|group| self.snapshots[group] + u64::from(in_snapshot[group]));
        if has_calls {
            let form = match (delta.is_snapshot || delta.is_cumulative, &delta.finish_reason) {
                (false, _) => CallForm::Pieces,
                (true, None) => CallForm::WholeCalls,
                (true, Some(_)) => CallForm::AllCalls,
            };
            self.extras.get_or_insert_default().calls.add(&delta.fragments, form, at, &mut new);
        }
        delta.fragments = new;
    }

    /// A transcription segment repeats the deltas before it, so it is kept only in a stream that
    /// has no deltas.
    fn keep_segment(&mut self, delta: &mut Delta<'_>) {
        let segments = &mut self.extras.get_or_insert_default().segments;
        if self.answer.pieces() > *segments {
            delta.fragments = SmallList::default();
        }
        *segments += u64::from(!delta.fragments.is_empty());
    }

    /// Whether a text in a snapshot is new. It is not new if its channel was streamed in deltas, or
    /// if the same text has arrived before. Reasoning that arrives after the answer or a tool call
    /// has begun is not counted as output either.
    fn lacks(&self, fragment: &Fragment<'_>) -> bool {
        let reasoning = self.extras.as_ref().map(|extras| &extras.reasoning);
        let has_called = self.extras.as_ref().is_some_and(|extras| extras.calls.first.is_some());
        let (pieces, is_awaited) = match fragment.channel {
            Channel::Answer => (self.first_text.map_or(0, |_| self.answer.pieces()), true),
            _ => {
                (reasoning.map_or(0, ChannelText::pieces), self.first_text.is_none() && !has_called)
            }
        };
        let snapshots = self.snapshots[fragment.channel.group()];
        // Both texts are searched, because some servers stream as reasoning what their snapshot
        // then calls the answer.
        let mut texts = reasoning.into_iter().chain([&self.answer]).map(ChannelText::text);
        let (whole, is_first) = (fragment.escaped.as_bytes(), snapshots == 0);
        let has_it = |text: &[u8]| {
            if is_first { text == whole } else { memmem::find(text, whole).is_some() }
        };
        is_awaited && pieces <= snapshots && snapshots < MAX_SNAPSHOTS && !texts.any(has_it)
    }

    /// Decides whether an event is a token event. An event with text usually is. One without text
    /// is a token only if the output count shows it. `earlier` is the reply's usage before this
    /// event.
    pub fn kind_of(&self, delta: &Delta<'_>, earlier: Usage) -> EventKind {
        let (count, is_marker) = (delta.usage.output, delta.finish_reason.is_some());
        let has_risen = count > self.output_count;
        let is_token = match count {
            Some(_) if delta.is_cumulative => has_risen,
            _ if !delta.fragments.is_empty() => true,
            _ if !delta.has_choice || !delta.audio.is_empty() || self.is_finished => false,
            None if delta.has_empty_text && !is_marker => return EventKind::Blank,
            None => false,
            // This is a running count only if the previous token had a count too. Otherwise it is
            // the final total.
            Some(_) if self.has_tokens() => self.has_running_usage && has_risen,
            Some(_) => !delta.has_role && has_risen && (!is_marker || earlier.input.is_some()),
        };
        if is_token { EventKind::Token } else { EventKind::Other }
    }

    /// Whether the output `count` of an event proves it to be a token.
    #[inline]
    fn is_proven_by(&self, count: Option<Tokens>) -> bool {
        self.has_running_usage && count > self.output_count
    }

    /// Adds an event's text. The event itself must be added afterwards, by
    /// [`Self::add_token_event`] or [`Self::add_blank`].
    pub fn add_fragments(&mut self, delta: &Delta<'_>, kind: EventKind, at: Instant) {
        let is_proven = self.is_proven_by(delta.usage.output);
        let last = delta.fragments.iter().last().map(|fragment| fragment.channel.group());
        let mut begun = [false; Channel::GROUPS];
        for &Fragment { channel, escaped } in delta.fragments.iter() {
            // If the text later proves to be a repeat, the event stops counting as a token, unless
            // a rising output count has proved it to be one. In an event with several channels only
            // the last channel decides this, since new text would be there.
            let decides = kind == EventKind::Token && !is_proven && Some(channel.group()) == last;
            let position = decides.then_some(self.events);
            let quoted;
            let text = match channel {
                Channel::Call(CallPart::Id, _) => continue,
                Channel::Call(CallPart::Object, _) => {
                    quoted = serde_json::Value::from(escaped).to_string();
                    &quoted[1..quoted.len() - 1]
                }
                _ => escaped,
            };
            if channel == Channel::Answer
                && self.first_text.is_none()
                && !trim_start(text.as_bytes()).is_empty()
            {
                self.first_text = Some(at);
            }
            let channel_text = self.channel_text(channel);
            channel_text.expects_cumulative |= delta.is_cumulative;
            match text.as_bytes() {
                [] => continue,
                more if begun[channel.group()] => channel_text.extend(more),
                piece => channel_text.push(piece, position),
            }
            begun[channel.group()] = true;
        }
        if begun[Channel::Answer.group()] {
            let (tail, piece) = (self.answer.tail(TAG_BYTES), self.answer.tail(0));
            self.think_tags.watch(tail, piece, at, self.events);
        }
    }

    /// Adds the text of an event that matched the fast path. It is one piece, and cannot close a
    /// think tag.
    #[inline]
    pub fn add_plain_text(
        &mut self,
        channel: Channel,
        piece: &[u8],
        count: Option<Tokens>,
        at: Instant,
    ) {
        let position = (!self.is_proven_by(count)).then_some(self.events);
        if let Channel::Call(part, index) = channel {
            self.extras.get_or_insert_default().calls.add_arguments(part, index, piece, at);
        }
        self.channel_text(channel).push(piece, position);
    }

    #[inline]
    fn channel_text(&mut self, channel: Channel) -> &mut ChannelText {
        if channel == Channel::Answer {
            return &mut self.answer;
        }
        let extras = self.extras.get_or_insert_default();
        extras.is_summary |= channel == Channel::Summary;
        match channel {
            Channel::Call(..) => &mut extras.call_text,
            _ => &mut extras.reasoning,
        }
    }

    /// Adds a token event. `count` is the output count that came with it.
    #[inline]
    pub fn add_token_event(&mut self, stamp: Stamp, count: Option<Tokens>, expected: Tokens) {
        (self.has_running_usage, self.is_finished) = (count.is_some(), false);
        self.add_event(stamp, count.unwrap_or_default(), expected);
    }

    pub fn add_blank(&mut self, stamp: Stamp, expected: Tokens) {
        self.blanks.push(Blank { position: self.events, may_count: true });
        let tokens_so_far = self.bursts.last().map(|last| last.tokens_so_far);
        self.add_event(stamp, tokens_so_far.unwrap_or_default(), expected);
    }

    #[inline]
    fn add_event(&mut self, stamp: Stamp, tokens_so_far: Tokens, expected: Tokens) {
        self.events += 1;
        match self.bursts.last_mut() {
            Some(burst) if burst.stamp.at == stamp.at => {
                burst.events = burst.events.saturating_add(1);
                (burst.tokens_so_far, burst.last_is_exact) = (tokens_so_far, false);
            }
            _ => {
                if self.bursts.is_empty() {
                    self.bursts.reserve_exact(expected.as_usize().min(MAX_RESERVED_BURSTS));
                }
                self.bursts.push(Burst { tokens_so_far, ..Burst::of_one(stamp) });
            }
        }
    }

    /// Counts the finish event as the only token. This is for a choice whose first token was the
    /// end-of-sequence token, which has no text.
    pub fn end_at_once(&mut self) {
        if let Some(finish) = self.finish.filter(|_| !self.has_tokens()) {
            self.blanks.iter_mut().for_each(|blank| blank.may_count = false);
            self.add_event(finish, Tokens::ZERO, Tokens(1));
        }
    }

    /// Adds this choice to `reply`, and its reasoning to `streamed`. `share` is the choice's part
    /// of the usage. The reply's answer comes only from its first choice, and from later ones if
    /// `continues` says that they are really the same choice.
    pub fn conclude(
        mut self,
        reply: &mut Reply,
        streamed: &mut StreamedReasoning,
        share: Usage,
        continues: bool,
    ) -> ChoiceTimes {
        if self.has_running_usage {
            self.blanks.iter_mut().for_each(|blank| blank.may_count = false);
        }
        let extras = self.extras.map_or_else(Extras::default, |extras| *extras);
        let [answered, reasoned, called] =
            [&self.answer, &extras.reasoning, &extras.call_text].map(|text| Tokens(text.pieces()));
        let thought_tokens = share.reasoning.unwrap_or(reasoned);
        let rest = |others: Tokens| share.output.map(|output| output - others);
        let blanks = &mut self.blanks;
        let mut answer = self.answer.conclude(rest(thought_tokens + called), blanks);
        let mut reasoning =
            extras.reasoning.conclude(share.reasoning.or(rest(answered + called)), blanks);
        let calls = extras.call_text.conclude(rest(thought_tokens + answered), blanks);

        let (mut first_text, mut streamed_events) = (self.first_text, reasoned.0);
        let (tagged, answered) = self.think_tags.reasoning_in(&answer, !reasoning.is_empty());
        if tagged > 0 {
            reasoning.extend(answer.drain(..tagged));
            (first_text, streamed_events) =
                answered.map_or((None, self.events), |(at, position)| (Some(at), position));
        }
        if !reasoning.is_empty() {
            reply.reasoned = true;
            *reply.reasoning_bytes.get_or_insert(0) += reasoning.len() as u64;
        }
        let first_call = extras.calls.first;
        let first_answer = first_text.into_iter().chain(first_call.map(|call| call.begun)).min();
        reply.first_answer = reply.first_answer.into_iter().chain(first_answer).min();
        reply.first_call =
            reply.first_call.into_iter().chain(first_call).min_by_key(|call| call.begun);
        reply.other_text.push(&reasoning);
        reply.other_text.push(&calls);
        let is_first = reply.bursts.is_empty();
        if is_first && first_call.is_some() {
            reply.calls = extras.calls.into_list();
        }
        if is_first || continues { &mut reply.answer } else { &mut reply.other_text }
            .append(answer);

        let before = reply.token_events();
        self.blanks.sort_unstable_by_key(|blank| blank.position);
        let placed = |blank: &Blank| Blank { position: before + blank.position, ..*blank };
        reply.blanks.extend(self.blanks.iter().map(placed));
        if is_first {
            reply.bursts = self.bursts;
        } else if let Some(first) = self.bursts.first_mut() {
            first.opens_sequence = !continues;
            reply.bursts.append(&mut self.bursts);
        }
        if !extras.is_summary {
            streamed.events += streamed_events;
            streamed.bytes += reasoning.len() as u64;
        }
        ChoiceTimes { first_answer, finish: self.finish.map(|finish| finish.at) }
    }
}
