//! One choice of a reply: which of its events are token events, and what they held.

use super::delta::{Channel, Delta, Fragment};
use super::think_tags::{TAG_BYTES, Thought};
use super::transcript::Transcript;
use crate::model::{Blank, Burst, FirstCall, Instant, Reply, Stamp, Tokens, Usage};

/// Room for this many reads is made at once; longer replies grow by doubling.
const MAX_RESERVED_BURSTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Token,
    /// Its text is empty, so only the output count can show whether it was a token.
    Blank,
    Other,
}

#[derive(Debug, Default)]
pub struct Sequence {
    /// Token events and blanks.
    bursts: Vec<Burst>,
    events: u64,
    blanks: Vec<Blank>,
    answer: Transcript,
    first_text: Option<Instant>,
    thought: Thought,
    aside: Option<Box<Aside>>,
    /// The latest output count that came with one of its events.
    pub counted: Option<Tokens>,
    /// Its latest token event had such a count.
    is_running: bool,
    pub finish: Option<Stamp>,
    /// No token event has followed its finish reason.
    pub is_finished: bool,
}

/// What most replies lack.
#[derive(Debug, Default)]
struct Aside {
    reasoning: Transcript,
    is_summary: bool,
    calls: Transcript,
    first_call: Option<FirstCall>,
    first_slot: Option<u32>,
    has_later_call: bool,
}

/// How much reasoning came as it was generated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streamed {
    pub events: u64,
    pub bytes: u64,
}

impl Sequence {
    pub fn has_tokens(&self) -> bool {
        self.events > self.blanks.len() as u64
    }

    pub fn has_blanks(&self) -> bool {
        !self.blanks.is_empty()
    }

    pub fn has_text(&self) -> bool {
        self.answer.pieces() > 0 || self.aside.is_some()
    }

    /// When its first event came, and its last.
    pub fn span(&self) -> Option<(Instant, Instant)> {
        Some((self.bursts.first()?.stamp.at, self.bursts.last()?.stamp.at))
    }

    /// Whether its next text must be looked at, whatever that holds.
    pub fn awaits_answer(&self) -> bool {
        self.thought == Thought::Closed
    }

    #[inline]
    pub fn mark_exact(&mut self, at: Instant, is_exact: impl FnOnce() -> bool) {
        if let Some(burst) = self.bursts.last_mut().filter(|burst| burst.stamp.at == at) {
            burst.last_is_exact = is_exact();
        }
    }

    /// `earlier` is the reply's usage before this event.
    pub fn kind_of(&self, delta: &Delta<'_>, earlier: Usage) -> Kind {
        let (count, is_marker) = (delta.usage.output, delta.finish_reason.is_some());
        let has_risen = count > self.counted;
        let is_token = match count {
            Some(_) if delta.is_restating => has_risen,
            _ if !delta.fragments.is_empty() => true,
            _ if !delta.has_choice || !delta.audio.is_empty() || self.is_finished => false,
            None if delta.has_empty_text && !is_marker => return Kind::Blank,
            None => false,
            // Usage is running only if the token before had it too; otherwise it is the total.
            Some(_) if self.has_tokens() => self.is_running && has_risen,
            Some(_) => !delta.has_role && has_risen && (!is_marker || earlier.input.is_some()),
        };
        if is_token { Kind::Token } else { Kind::Other }
    }

    /// Adds the text of an event that is yet to be added itself.
    pub fn add_fragments(&mut self, delta: &Delta<'_>, kind: Kind, at: Instant) {
        let is_proven = self.is_running && delta.usage.output > self.counted;
        let last = delta.fragments.iter().last().map(|fragment| fragment.channel.group());
        let mut begun = [false; Channel::GROUPS];
        for &Fragment { channel, escaped } in delta.fragments.iter() {
            // Of an event with several channels, the last one is where new text would be.
            let decides = kind == Kind::Token && !is_proven && Some(channel.group()) == last;
            let position = decides.then_some(self.events);
            let transcript = self.transcript(channel, !escaped.is_empty(), at);
            transcript.expects_restating |= delta.is_restating;
            match escaped.as_bytes() {
                [] => continue,
                more if begun[channel.group()] => transcript.extend(more),
                piece => transcript.push(piece, position),
            }
            begun[channel.group()] = true;
        }
        if begun[Channel::Answer.group()] {
            self.thought.watch(self.answer.tail(TAG_BYTES), self.answer.tail(0), at, self.events);
        }
    }

    /// The same for an event that is one piece of text, with no end of a tag in it.
    #[inline]
    pub fn add_plain_text(&mut self, channel: Channel, piece: &[u8], at: Instant) {
        let position = Some(self.events);
        self.transcript(channel, true, at).push(piece, position);
    }

    #[inline]
    fn transcript(&mut self, channel: Channel, has_text: bool, at: Instant) -> &mut Transcript {
        if channel == Channel::Answer {
            self.first_text.get_or_insert(at);
            return &mut self.answer;
        }
        self.aside.get_or_insert_default().transcript(channel, has_text, at)
    }

    /// `count` is the output count that came with it.
    #[inline]
    pub fn add_token_event(&mut self, stamp: Stamp, count: Option<Tokens>, expected: Tokens) {
        (self.is_running, self.is_finished) = (count.is_some(), false);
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

    /// Takes the finish event for the one token, which was the end of the sequence.
    pub fn end_at_once(&mut self) {
        if let Some(finish) = self.finish.filter(|_| !self.has_tokens()) {
            self.blanks.iter_mut().for_each(|blank| blank.may_count = false);
            self.add_event(finish, Tokens::ZERO, Tokens(1));
        }
    }

    /// Adds it to `reply`. `share` is its part of the usage. Only a reply's first sequence, or one
    /// that `continues` it, gives the answer.
    pub fn conclude(mut self, reply: &mut Reply, share: Usage, continues: bool) -> Streamed {
        if self.is_running {
            self.blanks.iter_mut().for_each(|blank| blank.may_count = false);
        }
        let aside = self.aside.map_or_else(Aside::default, |aside| *aside);
        let [answered, reasoned, called] =
            [&self.answer, &aside.reasoning, &aside.calls].map(|text| Tokens(text.pieces()));
        let thought_tokens = share.reasoning.unwrap_or(reasoned);
        let rest = |others: Tokens| share.output.map(|output| output - others);
        let blanks = &mut self.blanks;
        let mut answer = self.answer.conclude(rest(thought_tokens + called), blanks);
        let mut reasoning =
            aside.reasoning.conclude(share.reasoning.or(rest(answered + called)), blanks);
        let calls = aside.calls.conclude(rest(thought_tokens + answered), blanks);

        let (mut first_text, mut streamed_events) = (self.first_text, reasoned.0);
        let tagged = self.thought.reasoning_in(&answer, !reasoning.is_empty());
        if tagged > 0 {
            reasoning.extend(answer.drain(..tagged));
            (first_text, streamed_events) = match self.thought {
                Thought::Answered(at, position) => (Some(at), position),
                _ => (None, self.events),
            };
        }
        reply.reasoned |= !reasoning.is_empty();
        let first_call = aside.first_call.map(|call| call.begun);
        reply.first_answer =
            [reply.first_answer, first_text, first_call].into_iter().flatten().min();
        reply.first_call =
            reply.first_call.into_iter().chain(aside.first_call).min_by_key(|call| call.begun);
        reply.other_text.push(&reasoning);
        reply.other_text.push(&calls);
        let is_first = reply.bursts.is_empty();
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
        match aside.is_summary {
            true => Streamed::default(),
            false => Streamed { events: streamed_events, bytes: reasoning.len() as u64 },
        }
    }
}

impl Aside {
    fn transcript(&mut self, channel: Channel, has_text: bool, at: Instant) -> &mut Transcript {
        let (Channel::ToolName(slot) | Channel::ToolArguments(slot)) = channel else {
            self.is_summary |= channel == Channel::Summary;
            return &mut self.reasoning;
        };
        match &mut self.first_call {
            None => {
                (self.first_call, self.first_slot) =
                    (Some(FirstCall { begun: at, last_argument: at }), slot);
            }
            Some(call) => {
                // Where calls have no numbers, a name opens the next.
                self.has_later_call |=
                    channel == Channel::ToolName(None) && self.calls.pieces() > 0;
                if has_text && !self.has_later_call && slot.is_none_or(|_| slot == self.first_slot)
                {
                    call.last_argument = at;
                }
            }
        }
        &mut self.calls
    }
}
