//! What the completions and chat dialects share: the limit, streaming flags and reply format.

use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::value::RawValue;

use super::body::{Fields, LimitField};
use super::delta::{Channel, Delta, Few, Fragment};
use super::errors::{error_in, message_in};
use super::json::{self, inside_quotes};
use super::timings;
use super::vocabulary::{ALL_SAMPLING, Feature, Vocabulary};
use crate::record::Usage;
use crate::units::Tokens;

pub(super) const VOCABULARY: Vocabulary = Vocabulary {
    same: ALL_SAMPLING,
    features: &[Feature::IgnoreEos, Feature::LimitField, Feature::WholeReplies],
    ..Vocabulary::NO_SETTINGS
};

pub(super) fn write_limit(fields: &mut Fields<'_>, usual: LimitField, limit: Tokens) {
    fields.value(fields.options.limit_field.unwrap_or(usual).name(), &limit);
}

pub(super) fn write_streaming(fields: &mut Fields<'_>, stream_options: &str) {
    fields.stream();
    if !fields.options.whole_replies {
        fields.raw("stream_options", stream_options);
    }
    fields.ignore_eos();
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    choices: Option<Few<Choice<'a>>>,
    usage: Option<Counts>,
    error: Option<&'a RawValue>,
    object: Option<&'a RawValue>,
    r#type: Option<&'a RawValue>,
    detail: Option<&'a RawValue>,
    modality: Option<&'a RawValue>,
    timings: Option<&'a RawValue>,
    metrics: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    delta: Option<Message<'a>>,
    message: Option<Message<'a>>,
    finish_reason: Option<&'a RawValue>,
    arrival_time: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    role: Option<IgnoredAny>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Option<&'a RawValue>,
    reasoning: Option<&'a RawValue>,
    reasoning_content: Option<&'a RawValue>,
    reasoning_text: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    reasoning_details: Option<&'a RawValue>,
    tool_calls: Option<Few<ToolCall<'a>>>,
    function_call: Option<Function<'a>>,
    audio: Option<Audio<'a>>,
}

#[derive(Deserialize)]
struct Audio<'a> {
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    transcript: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(borrow)]
    function: Option<Function<'a>>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    arguments: Option<&'a RawValue>,
}

/// One item of a text field that is a list.
#[derive(Deserialize)]
struct ContentPart<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    summary: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<f64>,
    completion_tokens: Option<f64>,
    prompt_tokens_details: Option<CacheCounts>,
    completion_tokens_details: Option<json::OutputCounts>,
}

#[derive(Deserialize)]
struct CacheCounts {
    cached_tokens: Option<f64>,
}

pub(super) fn decode(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    let mut delta = Delta::default();
    if data == "[DONE]" {
        delta.is_end = true;
        return Ok(delta);
    }
    let event: Event<'_> = json::object(data)?;
    delta.error = error_in(event.error);
    let is_flat_error =
        [event.object, event.r#type].into_iter().flatten().any(|kind| kind.get() == "\"error\"");
    if is_flat_error || (event.detail.is_some() && event.choices.is_none()) {
        delta.error = Some(message_in(data));
    }
    if event.timings.is_some() || event.metrics.is_some() {
        delta.timings =
            timings::latest(timings::of_vllm(event.metrics), timings::of_llama_cpp(event.timings));
    }
    let modality = json::word(event.modality);
    for choice in event.choices.iter().flat_map(Few::iter) {
        match choice.delta.as_ref() {
            Some(message) if !matches!(modality, "" | "text") => {
                add_media(&mut delta, message, modality, choice.finish_reason.is_some());
            }
            _ => add_choice(&mut delta, choice)?,
        }
        delta.error = delta.error.take().or_else(|| error_in(choice.error));
        delta.finish(json::word(choice.finish_reason));
    }
    // Beside audio, the counts may be those of the model that speaks.
    if !delta.is_media {
        delta.usage = event.usage.as_ref().map(usage).unwrap_or_default();
    }
    Ok(delta)
}

fn add_choice<'a>(delta: &mut Delta<'a>, choice: &Choice<'a>) -> Result<(), serde_json::Error> {
    delta.has_choice = true;
    match choice.delta.as_ref().or(choice.message.as_ref()) {
        Some(message) => add_message(delta, message)?,
        None => delta.has_empty_text |= add_text(delta, Channel::Answer, choice.text, 0)?,
    }
    delta.elapsed = timings::seconds(json::extension(choice.arrival_time));
    Ok(())
}

/// vllm-omni puts base64 where text would be.
fn add_media<'a>(delta: &mut Delta<'a>, message: &Message<'a>, modality: &str, is_last: bool) {
    delta.is_media = true;
    let places = [message.content, message.audio.as_ref().and_then(|audio| audio.data)];
    let data = places.into_iter().flatten().filter_map(inside_quotes).max_by_key(|data| data.len());
    let is_marker = is_last || message.role.is_some();
    if let Some(data) = data.filter(|data| modality == "audio" && !(data.is_empty() && is_marker)) {
        delta.audio.push(data);
    }
}

fn add_message<'a>(delta: &mut Delta<'a>, message: &Message<'a>) -> Result<(), serde_json::Error> {
    // Some servers repeat the reasoning under two names.
    let Message { reasoning, reasoning_content, reasoning_text, thinking, .. } = *message;
    let names = [reasoning, reasoning_content, reasoning_text, thinking, message.reasoning_details];
    let reasoning = names.into_iter().flatten().reduce(|kept, other| match kept.get() {
        "\"\"" | "[]" => other,
        _ => kept,
    });
    let is_empty = add_text(delta, Channel::Reasoning, reasoning, 0)?
        | add_text(delta, Channel::Answer, message.content, 0)?;
    delta.has_role |= message.role.is_some();
    delta.has_empty_text |= is_empty && message.role.is_none() && message.audio.is_none();
    if let Some(audio) = &message.audio {
        let transcript = audio.transcript.filter(|_| delta.fragments.is_empty());
        add_text(delta, Channel::Answer, transcript, 0)?;
        json::text(audio.data)?.into_iter().for_each(|data| delta.audio.push(data));
    }
    add_text(delta, Channel::Answer, message.refusal, 0)?;

    let calls = message.tool_calls.iter().flat_map(Few::iter).map(|call| call.function.as_ref());
    for function in calls.chain(message.function_call.as_ref().map(Some)) {
        let strings = function.iter().flat_map(|f| [f.name, f.arguments]).flatten();
        let mut texts = strings.filter_map(inside_quotes).filter(|text| !text.is_empty());
        for escaped in std::iter::once(texts.next().unwrap_or_default()).chain(texts) {
            delta.fragments.push(Fragment { channel: Channel::ToolCall, escaped });
        }
    }
    Ok(())
}

/// Adds a string, or a list of parts that hold strings. Says whether it was the empty string.
fn add_text<'a>(
    delta: &mut Delta<'a>,
    channel: Channel,
    field: Option<&'a RawValue>,
    depth: u8,
) -> Result<bool, serde_json::Error> {
    let Some(field) = field else { return Ok(false) };
    match inside_quotes(field) {
        Some("") => return Ok(true),
        Some(escaped) => delta.fragments.push(Fragment { channel, escaped }),
        None if depth > 2 => return Err(serde_json::Error::custom("text is nested too deeply")),
        None => {
            for part in serde_json::from_str::<Few<ContentPart<'_>>>(field.get())?.iter() {
                add_text(delta, channel, part.text.or(part.summary), depth + 1)?;
                add_text(delta, Channel::Reasoning, part.thinking, depth + 1)?;
            }
        }
    }
    Ok(false)
}

fn usage(counts: &Counts) -> Usage {
    let cached = counts.prompt_tokens_details.as_ref().and_then(|details| details.cached_tokens);
    let reasoning = json::reasoning(counts.completion_tokens_details.as_ref());
    Usage { reasoning, ..json::usage(counts.prompt_tokens, counts.completion_tokens, cached) }
}
