//! What one event of a reply says, in a form that is the same for all dialects.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::json::{self, Raw};
use super::small_list::SmallList;
use super::usage::InputParts;
use crate::record::{Nanos, ServerTimings, StatedSound, Usage};

/// Decodes one event, or one whole reply.
pub type Decode = for<'a> fn(&'a str) -> Result<Delta<'a>, serde_json::Error>;

/// The kind of output that a piece of text belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Answer,
    Reasoning,
    /// A summary of reasoning that the server does not send in full.
    Summary,
    /// A part of a tool call, with the call's index if the server gives one.
    Call(CallPart, Option<u32>),
}

/// The parts of a tool call, in the order in which a [`Delta`] lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallPart {
    /// The call's id. It tells calls apart, but the model did not generate it.
    Id,
    Name,
    /// The arguments, or a piece of them, as JSON text inside a string.
    Arguments,
    /// The arguments as a JSON object.
    Object,
}

impl Channel {
    pub const GROUPS: usize = 3;

    /// The number of the text that this channel is added to: the answer, the reasoning or the tool
    /// calls.
    #[inline]
    pub fn group(self) -> usize {
        match self {
            Self::Answer => 0,
            Self::Reasoning | Self::Summary => 1,
            Self::Call(..) => 2,
        }
    }
}

/// The finish reasons that mean that the server gave up on the request. Every other reason is a
/// success.
const ERROR_FINISH_REASONS: [&str; 11] = [
    "error",
    "abort",
    "aborted",
    "cancelled",
    "canceled",
    "timeout",
    "recover_stop",
    "insufficient_system_resource",
    "network_error",
    "function_call_filter",
    "malformed_function_call",
];

/// A piece of generated output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment<'a> {
    pub channel: Channel,
    /// The contents of a JSON string, still escaped and borrowed from the event. It is empty for a
    /// token that has no text.
    pub escaped: &'a str,
}

/// One decoded event. A dialect's decoder sets the fields that apply, and leaves the rest at their
/// defaults.
#[derive(Debug, Default)]
pub struct Delta<'a> {
    /// The index of the choice that this delta describes.
    pub choice: u32,
    /// The deltas of any further choices in the same event.
    pub others: Vec<Self>,
    pub fragments: SmallList<Fragment<'a>>,
    /// The event has a field for output, even if that field is empty. A final event that holds only
    /// the usage has none.
    pub has_choice: bool,
    /// The event announces the speaker's role, as the first event of a chat stream does.
    pub has_role: bool,
    /// A text field is present but empty, in an event that does not announce the role.
    pub has_empty_text: bool,
    pub finish_reason: Option<Cow<'static, str>>,
    pub usage: Usage,
    /// The output count in `usage` covers only this choice, and not the whole reply.
    pub is_usage_per_choice: bool,
    /// The message of an error that the event reports.
    pub error: Option<String>,
    /// The event is the dialect's end marker, such as `[DONE]`.
    pub is_end: bool,
    /// The text is probably all the text so far, and not only the new part.
    pub is_cumulative: bool,
    /// The event holds complete texts and tool calls, which may already have been streamed. Each
    /// one counts only if it is new.
    pub is_snapshot: bool,
    /// The event is a snapshot of one segment of a transcription. It counts only if the stream has
    /// no text deltas.
    pub is_segment: bool,
    /// The event shows that the model reasons, even if it holds no reasoning text.
    pub shows_reasoning: bool,
    /// Pieces of audio, as the contents of base64 strings.
    pub audio: SmallList<&'a str>,
    /// The length of that audio, if the server states it.
    pub stated_sound: Option<StatedSound>,
    /// The event carries audio or an image, so its finish reason does not mark the end of the text.
    pub is_media: bool,
    /// How many embeddings or rerank scores the event holds.
    pub results: u32,
    /// The input counts, if the server reports them in Anthropic's three parts.
    pub input_parts: Option<InputParts>,
    pub timings: ServerTimings,
    /// The time since the server began work on the request, by the server's own clock.
    pub elapsed: Option<Nanos>,
}

impl<'a> Delta<'a> {
    /// Adds a text field, if it is present. An empty field is noted too, since it may stand for a
    /// token that has no text.
    #[inline]
    pub fn add_text(&mut self, channel: Channel, text: Option<&'a str>) {
        self.has_choice |= text.is_some();
        match text {
            None => {}
            Some("") => self.has_empty_text = true,
            Some(escaped) => self.fragments.push(Fragment { channel, escaped }),
        }
    }

    /// Adds the parts of a tool call that an event holds. Some servers send a call with no parts,
    /// which adds nothing.
    pub fn add_call(&mut self, index: Option<u32>, id: Raw<'a>, name: Raw<'a>, arguments: Raw<'a>) {
        let (id, name) = (json::word(id), json::word(name));
        let arguments = match arguments.map(RawValue::get) {
            Some(object) if object.starts_with('{') && object != "{}" => (CallPart::Object, object),
            _ => (CallPart::Arguments, json::word(arguments)),
        };
        // Some servers repeat the id with every piece of the arguments. It is dropped there,
        // because only an event with a single fragment can take the fast path.
        let id = if name.is_empty() && !arguments.1.is_empty() { "" } else { id };
        for (part, escaped) in [(CallPart::Id, id), (CallPart::Name, name), arguments] {
            if !escaped.is_empty() {
                self.has_choice = true;
                self.fragments.push(Fragment { channel: Channel::Call(part, index), escaped });
            }
        }
    }

    /// Sets the finish reason, unless `reason` is empty. A reason such as `abort` also sets the
    /// error.
    pub fn finish(&mut self, reason: &str) {
        self.finish_reason = Some(match reason {
            "" => return,
            "length" => Cow::Borrowed("length"),
            "stop" => Cow::Borrowed("stop"),
            _ => {
                let (kind, _detail) = reason.split_once(':').unwrap_or((reason, ""));
                let reason: Cow<'_, str> = reason.chars().take(64).collect();
                if ERROR_FINISH_REASONS.iter().any(|known| known.eq_ignore_ascii_case(kind)) {
                    self.error.get_or_insert_with(|| format!("the finish reason is \"{reason}\""));
                }
                reason
            }
        });
    }

    /// Returns the delta to fill in for the event's `nth` choice. `index` is the index that the
    /// server gave that choice, if any.
    #[inline]
    pub fn for_choice(&mut self, nth: usize, index: Option<u32>) -> &mut Self {
        let delta = if nth == 0 { self } else { self.others.push_mut(Self::default()) };
        delta.choice = index.unwrap_or(nth as u32);
        delta
    }

    /// Sets a finish reason that is also the end marker. An empty `reason` becomes `stop`.
    pub fn end(&mut self, reason: &str) {
        self.finish(if reason.is_empty() { "stop" } else { reason });
        self.is_end = true;
    }

    /// Returns the event's only piece of text, if adding that text to the first choice is all that
    /// the event does besides giving the usage.
    #[inline]
    pub fn only_fragment(&self) -> Option<&Fragment<'a>> {
        // The pattern names every field, so that a new field cannot be added without deciding how
        // the fast path treats it.
        match self {
            Self {
                choice: 0,
                others,
                fragments,
                has_choice: _,
                has_role: _,
                has_empty_text: _,
                finish_reason: None,
                usage: _,
                error: None,
                is_end: false,
                is_usage_per_choice: _,
                is_cumulative: false,
                is_snapshot: false,
                is_segment: false,
                shows_reasoning: _,
                audio,
                stated_sound: _,
                is_media: false,
                results: 0,
                input_parts: None,
                timings: ServerTimings { queue: None, ttft: None, e2el: None },
                elapsed: None,
            } if audio.is_empty() && others.is_empty() => fragments.only(),
            _ => None,
        }
    }
}

/// Decodes an event that is either one object, or a list with one object for each choice.
pub fn each_choice(data: &str, decode: Decode) -> Result<Delta<'_>, serde_json::Error> {
    if !data.starts_with('[') {
        return decode(data);
    }
    let mut all = Delta::default();
    for (nth, item) in serde_json::from_str::<SmallList<&RawValue>>(data)?.iter().enumerate() {
        let place = all.for_choice(nth, None);
        *place = Delta { choice: place.choice, ..decode(item.get())? };
    }
    Ok(all)
}
