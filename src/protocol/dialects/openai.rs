//! What the dialects in OpenAI's style share: the output limit, the streaming fields and the reply
//! format.

use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::{Result, Value};

use crate::protocol::{
    ALL_SAMPLING, Channel, Delta, FieldWriter, Fragment, LimitField, Parameters, Raw, SmallList,
    UsageCounts, error_in, json, message_in, reader, timings,
};
use crate::record::{StatedSound, Usage};

pub const PARAMETERS: Parameters = Parameters {
    same: ALL_SAMPLING,
    choices: &["n"],
    can_ignore_eos: true,
    has_limit_field: true,
    ..Parameters::NONE
};

/// Writes the output limit under the `usual` name, unless `--max-tokens-field` gives another.
pub fn write_limit(fields: &mut FieldWriter<'_>, usual: LimitField) {
    fields.limit(fields.options.limit_field.unwrap_or(usual).name());
}

/// Writes `stream`, `stream_options` and `ignore_eos`.
pub fn write_streaming(fields: &mut FieldWriter<'_>, stream_options: Value) {
    fields.stream();
    if !fields.options.whole_replies {
        fields.value("stream_options", stream_options);
    }
    fields.ignore_eos();
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    choices: Option<SmallList<Choice<'a>>>,
    usage: Option<UsageCounts>,
    error: Raw<'a>,
    object: Raw<'a>,
    r#type: Raw<'a>,
    detail: Raw<'a>,
    modality: Raw<'a>,
    timings: Raw<'a>,
    metrics: Raw<'a>,
    x_groq: Raw<'a>,
}

/// Groq's `x_groq` extension, which may hold the error or the usage.
#[derive(Deserialize)]
struct Groq<'a> {
    #[serde(borrow)]
    error: Raw<'a>,
    usage: Raw<'a>,
}

/// A finish reason. SGLang sends it as an object, and other servers as a string.
#[derive(Deserialize)]
pub struct Finish<'a> {
    #[serde(borrow)]
    pub r#type: Raw<'a>,
    pub message: Raw<'a>,
}

impl<'a> Finish<'a> {
    pub fn read(field: Raw<'a>) -> Self {
        let object = field.filter(|field| field.get().starts_with('{'));
        json::extension(object).unwrap_or(Self { r#type: field, message: None })
    }
}

/// Gemini's `extra_content` extension.
#[derive(Deserialize)]
struct Extra {
    google: Google,
}

#[derive(Deserialize)]
struct Google {
    thought: bool,
}

#[derive(Deserialize)]
struct AudioMetadata {
    frame_count: u64,
    sample_rate_hz: u32,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    text: Raw<'a>,
    delta: Option<Message<'a>>,
    message: Option<Message<'a>>,
    finish_reason: Raw<'a>,
    index: Raw<'a>,
    usage: Raw<'a>,
    audio_metadata: Raw<'a>,
    arrival_time: Raw<'a>,
    error: Raw<'a>,
}

#[derive(Deserialize)]
struct Message<'a> {
    role: Option<IgnoredAny>,
    #[serde(borrow)]
    content: Raw<'a>,
    refusal: Raw<'a>,
    reasoning: Raw<'a>,
    reasoning_content: Raw<'a>,
    reasoning_text: Raw<'a>,
    thinking: Raw<'a>,
    reasoning_details: Raw<'a>,
    tool_calls: Option<SmallList<ToolCall<'a>>>,
    function_call: Option<Function<'a>>,
    audio: Option<Audio<'a>>,
    extra_content: Raw<'a>,
}

#[derive(Deserialize)]
struct Audio<'a> {
    #[serde(borrow)]
    data: Raw<'a>,
    transcript: Raw<'a>,
}

#[derive(Deserialize)]
pub struct ToolCall<'a> {
    #[serde(borrow)]
    pub function: Option<Function<'a>>,
    pub id: Raw<'a>,
    index: Raw<'a>,
}

#[derive(Deserialize)]
pub struct Function<'a> {
    #[serde(borrow)]
    pub name: Raw<'a>,
    pub arguments: Raw<'a>,
}

/// One item of a text field that is a list.
#[derive(Deserialize)]
struct ContentPart<'a> {
    #[serde(borrow)]
    text: Raw<'a>,
    thinking: Raw<'a>,
    summary: Raw<'a>,
}

pub fn decode(data: &str) -> Result<Delta<'_>> {
    if data == "[DONE]" {
        return Ok(Delta { is_end: true, ..Delta::default() });
    }
    let mut delta = Delta::default();
    let event: Event<'_> = json::object(data)?;
    let groq = json::extension::<Groq<'_>>(event.x_groq);
    delta.error = error_in(event.error).or_else(|| error_in(groq.as_ref()?.error));
    let is_flat_error =
        [event.object, event.r#type].into_iter().flatten().any(|kind| kind.get() == "\"error\"");
    if is_flat_error || (event.detail.is_some() && event.choices.is_none()) {
        delta.error = Some(message_in(data));
    }
    let modality = json::word(event.modality);
    for (nth, choice) in event.choices.iter().flat_map(SmallList::iter).enumerate() {
        let delta = delta.for_choice(nth, json::index(choice.index));
        match choice.delta.as_ref() {
            Some(message) if !matches!(modality, "" | "text") => {
                // Audio comes with a choice index of its own, but is not a further choice of text.
                delta.choice = 0;
                add_media(delta, message, modality, choice.finish_reason.is_some());
            }
            _ => add_choice(delta, choice)?,
        }
        let stated = json::extension::<AudioMetadata>(choice.audio_metadata);
        delta.stated_sound = stated
            .filter(|stated| stated.sample_rate_hz > 0)
            .map(|it| StatedSound { frames: it.frame_count, frames_per_second: it.sample_rate_hz });
        delta.error = delta.error.take().or_else(|| error_in(choice.error));
        let reason = json::word(Finish::read(choice.finish_reason).r#type);
        // Some gateways send the string "null" while there is no reason yet.
        delta.finish(if reason == "null" { "" } else { reason });
    }
    let counts =
        event.usage.or_else(|| json::extension(groq?.usage)).as_ref().map(UsageCounts::usage);
    // In an event with audio, the counts may be those of the speech model, so they are ignored.
    if let Some(counts) = counts.filter(|counts| *counts != Usage::default() && !delta.is_media) {
        for other in &mut delta.others {
            other.usage = Usage::default();
        }
        (delta.usage, delta.is_usage_per_choice) = (counts, false);
    }
    if event.timings.is_some() || event.metrics.is_some() {
        timings::add_llama_cpp(&mut delta, event.timings);
        delta.timings = timings::latest(timings::of_vllm(event.metrics), delta.timings);
    }
    Ok(delta)
}

fn add_choice<'a>(delta: &mut Delta<'a>, choice: &Choice<'a>) -> Result<()> {
    delta.has_choice = true;
    match (&choice.delta, &choice.message) {
        (None, None) => delta.has_empty_text |= add_text(delta, Channel::Answer, choice.text, 0)?,
        (None, Some(message)) => {
            add_message(delta, message)?;
            delta.is_cumulative = !delta.fragments.is_empty();
        }
        (Some(new), whole) => {
            add_message(delta, new)?;
            if let Some(whole) = whole.as_ref().filter(|_| delta.fragments.is_empty()) {
                add_message(delta, whole)?;
                delta.is_snapshot = true;
            }
        }
    }
    if let Some(counts) = json::extension::<UsageCounts>(choice.usage) {
        (delta.usage, delta.is_usage_per_choice) = (counts.usage(), true);
    }
    delta.elapsed = timings::seconds(json::extension(choice.arrival_time));
    Ok(())
}

/// Adds the audio of a vllm-omni event, which has base64 in the place of text.
fn add_media<'a>(delta: &mut Delta<'a>, message: &Message<'a>, modality: &str, is_last: bool) {
    delta.is_media = true;
    let places = [message.content, message.audio.as_ref().and_then(|audio| audio.data)];
    let data =
        places.into_iter().flatten().filter_map(json::inside_quotes).max_by_key(|data| data.len());
    let is_marker = is_last || message.role.is_some();
    if let Some(data) = data.filter(|data| modality == "audio" && !(data.is_empty() && is_marker)) {
        delta.audio.push(data);
    }
}

fn add_message<'a>(delta: &mut Delta<'a>, message: &Message<'a>) -> Result<()> {
    // Some servers send the same reasoning under two names, so only the first field with content is
    // used.
    let Message { reasoning, reasoning_content, reasoning_text, thinking, .. } = *message;
    let names = [reasoning, reasoning_content, reasoning_text, thinking, message.reasoning_details];
    let reasoning = names.into_iter().flatten().reduce(|kept, other| match kept.get() {
        "\"\"" | "[]" => other,
        _ => kept,
    });
    // Gemini marks a summary of its reasoning with `thought`. In a whole reply, the same text goes
    // on with a closing tag and the answer, so the think tags are left to split it.
    let is_summary = json::extension::<Extra>(message.extra_content)
        .is_some_and(|extra| extra.google.thought)
        && message.content.is_some_and(|text| !reader::has_closing_tag(text.get().as_bytes()));
    let channel = if is_summary { Channel::Summary } else { Channel::Answer };
    let is_empty = add_text(delta, Channel::Reasoning, reasoning, 0)?
        | add_text(delta, channel, message.content, 0)?;
    delta.has_role |= message.role.is_some();
    delta.has_empty_text |= is_empty && message.role.is_none() && message.audio.is_none();
    if let Some(audio) = &message.audio {
        let transcript = audio.transcript.filter(|_| delta.fragments.is_empty());
        add_text(delta, Channel::Answer, transcript, 0)?;
        json::text(audio.data)?.into_iter().for_each(|data| delta.audio.push(data));
    }
    add_text(delta, Channel::Answer, message.refusal, 0)?;

    let calls = message.tool_calls.iter().flat_map(SmallList::iter);
    let calls = calls.map(|call| (json::index(call.index), call.id, call.function.as_ref()));
    let lone = message.function_call.as_ref().map(|function| (None, None, Some(function)));
    for (index, id, function) in calls.chain(lone) {
        let (name, arguments) = function.map_or((None, None), |it| (it.name, it.arguments));
        delta.add_call(index, id, name, arguments);
        delta.has_empty_text |= !delta.has_role && delta.fragments.is_empty();
    }
    Ok(())
}

/// Adds a text field, which is a string or a list of parts that hold strings. Returns whether the
/// field was the empty string.
fn add_text<'a>(
    delta: &mut Delta<'a>,
    channel: Channel,
    field: Raw<'a>,
    depth: u8,
) -> Result<bool> {
    let Some(field) = field else { return Ok(false) };
    match json::inside_quotes(field) {
        Some("") => return Ok(true),
        Some(escaped) => delta.fragments.push(Fragment { channel, escaped }),
        None if depth > 2 => return Err(serde_json::Error::custom("text is nested too deeply")),
        None => {
            for part in serde_json::from_str::<SmallList<ContentPart<'_>>>(field.get())?.iter() {
                match part.text {
                    None => add_text(delta, Channel::Summary, part.summary, depth + 1)?,
                    text => add_text(delta, channel, text, depth + 1)?,
                };
                add_text(delta, Channel::Reasoning, part.thinking, depth + 1)?;
            }
        }
    }
    Ok(false)
}
