//! What the completions and chat dialects share: the limit, streaming flags and reply format.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::value::RawValue;

use super::body::{Fields, LimitField};
use super::delta::{Channel, Delta, Few, Fragment};
use super::errors::message_in;
use crate::record::Usage;
use crate::units::Tokens;

pub(super) fn write_limit(fields: &mut Fields<'_>, usual: LimitField, limit: Tokens) {
    fields.value(fields.options.limit_field.unwrap_or(usual).name(), &limit);
}

pub(super) fn write_streaming(fields: &mut Fields<'_>) {
    let streams = !fields.options.whole_replies;
    fields.value("stream", &streams);
    if streams {
        fields.raw("stream_options", r#"{"include_usage":true}"#);
    }
    if fields.options.ignore_eos {
        fields.raw("ignore_eos", "true");
    }
    fields.options.sampling.iter().for_each(|(key, value)| fields.value(key, value));
}

// Strings stay raw: unescaping them would allocate, and is left to another thread.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    choices: Option<Few<Choice<'a>>>,
    usage: Option<Counts>,
    error: Option<&'a RawValue>,
    object: Option<&'a RawValue>,
    r#type: Option<&'a RawValue>,
    detail: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    delta: Option<Message<'a>>,
    message: Option<Message<'a>>,
    finish_reason: Option<&'a RawValue>,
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
    if !data.starts_with('{') {
        return Err(serde_json::Error::custom("expected a JSON object"));
    }
    let event: Event<'_> = serde_json::from_str(data)?;
    delta.error = error_in(event.error);
    let is_flat_error =
        [event.object, event.r#type].into_iter().flatten().any(|kind| kind.get() == "\"error\"");
    if is_flat_error || (event.detail.is_some() && event.choices.is_none()) {
        delta.error = Some(message_in(data));
    }
    delta.usage = event.usage.as_ref().map(usage).unwrap_or_default();
    for choice in event.choices.iter().flat_map(Few::iter) {
        add_choice(&mut delta, choice)?;
    }
    Ok(delta)
}

fn add_choice<'a>(delta: &mut Delta<'a>, choice: &Choice<'a>) -> Result<(), serde_json::Error> {
    delta.has_choice = true;
    match choice.delta.as_ref().or(choice.message.as_ref()) {
        Some(message) => add_message(delta, message)?,
        None => delta.has_empty_text |= add_text(delta, Channel::Answer, choice.text, 0)?,
    }
    delta.error = delta.error.take().or_else(|| error_in(choice.error));
    match choice.finish_reason.and_then(inside_quotes) {
        None | Some("") => {}
        Some(reason @ ("error" | "abort")) => {
            delta.error.get_or_insert_with(|| format!("the finish reason is \"{reason}\""));
        }
        Some("length") => delta.finish_reason = Some(Cow::Borrowed("length")),
        Some("stop") => delta.finish_reason = Some(Cow::Borrowed("stop")),
        Some(reason) => delta.finish_reason = Some(reason.chars().take(64).collect()),
    }
    Ok(())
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
    delta.has_empty_text |= is_empty && message.role.is_none();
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

fn inside_quotes(value: &RawValue) -> Option<&str> {
    value.get().strip_prefix('"')?.strip_suffix('"')
}

fn error_in(field: Option<&RawValue>) -> Option<String> {
    let json = field?.get();
    (!matches!(json, "\"\"" | "{}" | "false")).then(|| message_in(json))
}

fn usage(counts: &Counts) -> Usage {
    let tokens = |count: Option<f64>| count.map(|count| Tokens(u64::from(count as u32)));
    let nonzero = |count| tokens(count).filter(|count| *count > Tokens::ZERO);
    Usage {
        input: nonzero(counts.prompt_tokens),
        output: nonzero(counts.completion_tokens),
        cached: tokens(counts.prompt_tokens_details.as_ref().and_then(|d| d.cached_tokens)),
    }
}
