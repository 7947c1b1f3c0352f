//! Decides what an answer is worth. What harms a user fails, and what a standard allows does not.

use serde::Serialize;

use super::answer::{Answer, Content, End, Expected, OptionalKey};
use super::api::{Api, ERROR_MESSAGE};
use crate::record::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Pass,
    Skip,
    Warn,
    Fail,
}

/// Why a case did not pass. It converts to the JSON's `reason`, and displays as a clause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    #[error("the subject hung: nothing came for {0}")]
    Hang(Nanos),
    #[error("the adapter ended: {0}")]
    Died(String),
    #[error("the adapter wrote a line that is no answer: {0}")]
    BadAnswer(String),
    #[error("the request failed before it reached the upstream: {0}")]
    NotForwarded(String),
    #[error("a healthy stream failed: {0}")]
    HealthyStreamFailed(String),
    #[error("text was lost, from character {0} on")]
    LostText(usize),
    #[error("the text was changed, from character {0} on")]
    ChangedText(usize),
    #[error("the finish reason was lost or changed")]
    WrongFinish,
    #[error("the usage was lost or changed")]
    WrongUsage,
    #[error("the reasoning was lost or changed")]
    WrongReasoning,
    #[error("a tool call was lost or changed")]
    WrongToolCalls,
    #[error("a reply that never finished was given an end")]
    InventedEnd,
    #[error("a reply that was cut off ended as if nothing had happened")]
    HiddenCut,
    #[error("the error was lost")]
    LostError,
    #[error("tokens were held back, for up to {0}")]
    HeldBack(Nanos),
    #[error("the upstream's connection was still open {0} after the caller had hung up")]
    LostHangUp(Nanos),

    #[error(
        "the reply stopped without an error, so only its missing finish reason shows that it is incomplete"
    )]
    SilentStop,
    #[error("the error came without the upstream's message")]
    LostMessage,
    #[error("the reply is whole, but its end marker or the end of its body is missing")]
    MissingEnd,
    #[error("the request failed, and was not sent again on a new connection")]
    NotSentAgain,

    #[error("the adapter does not report `{0}`")]
    NotReported(OptionalKey),
    #[error("the subject asks in HTTP/1.0, which does not have this")]
    OldHttp,
    #[error("only a gateway can show this")]
    NeedsGateway,
    #[error("the pass ended before this case")]
    NotRun,
}

impl Reason {
    pub fn outcome(&self) -> Outcome {
        use Reason::*;
        match self {
            SilentStop | LostMessage | MissingEnd | NotSentAgain => Outcome::Warn,
            NotReported(_) | OldHttp | NeedsGateway | NotRun => Outcome::Skip,
            _ => Outcome::Fail,
        }
    }

    pub fn kind(&self) -> &'static str {
        self.into()
    }
}

/// Returns what is wrong with an answer, if anything. Hangs, delays and hang-ups are judged elsewhere.
pub fn judge(expected: &Expected, answer: &Answer) -> Option<Reason> {
    let (sent, got) = (&expected.content, &answer.content);
    // A gateway's caller may stop reading at the finish reason, and so never see an error after it.
    let is_finish_invented = answer.wire.is_some()
        && sent.finish.is_none()
        && got.finish.as_deref().is_some_and(Api::is_normal_finish);
    match (expected.end, &answer.error) {
        (End::HungUp, _) => None,
        (End::Whole, Some(error)) => Some(Reason::HealthyStreamFailed(error.clone())),
        (End::Whole | End::Unsealed, None) => judge_whole(expected, answer),
        (End::Failed | End::Garbled, None) => Some(Reason::LostError),
        // Text that was on its way may be lost with a reply that fails, but none may be added.
        _ if !sent.text.starts_with(&got.text) => Some(text_fault(&sent.text, &got.text)),
        _ if is_finish_invented => Some(Reason::InventedEnd),
        (End::Failed, Some(error)) => {
            (!error.contains(ERROR_MESSAGE)).then_some(Reason::LostMessage)
        }
        (_, Some(_)) => None,
        _ if got.finish.is_some() || answer.wire.as_ref().is_some_and(|it| it.has_end_marker) => {
            Some(Reason::InventedEnd)
        }
        (End::Cut, None) => Some(Reason::HiddenCut),
        // A gateway may pass such an end on as it came.
        (End::Stopped, None) => answer.wire.is_none().then_some(Reason::SilentStop),
    }
}

fn judge_whole(expected: &Expected, answer: &Answer) -> Option<Reason> {
    let (sent, got) = (&expected.content, &answer.content);
    let is_checked = |key| sent.has(key) && !answer.missing_keys.contains(&key);
    let lacks_end = answer.wire.as_ref().is_some_and(|it| !(it.has_end_marker && it.is_whole));
    let faults = [
        (sent.text != got.text, text_fault(&sent.text, &got.text)),
        (sent.finish != got.finish, Reason::WrongFinish),
        (is_checked(OptionalKey::Usage) && sent.usage != got.usage, Reason::WrongUsage),
        (
            is_checked(OptionalKey::Reasoning) && sent.reasoning != got.reasoning,
            Reason::WrongReasoning,
        ),
        (is_checked(OptionalKey::ToolCalls) && !have_same_calls(sent, got), Reason::WrongToolCalls),
        (answer.wire.as_ref().is_some_and(|it| it.lacks_call_id), Reason::WrongToolCalls),
        (expected.end == End::Whole && lacks_end, Reason::MissingEnd),
    ];
    let unreported = answer.missing_keys.iter().find(|key| sent.has(**key));
    let fault = faults.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
    fault.or(unreported.copied().map(Reason::NotReported))
}

fn have_same_calls(sent: &Content, got: &Content) -> bool {
    sent.tool_calls.len() == got.tool_calls.len()
        && sent.tool_calls.iter().zip(&got.tool_calls).all(|(a, b)| a.is_like(b))
}

/// The text was only lost if all that came was sent, in that order.
fn text_fault(sent: &str, got: &str) -> Reason {
    let place = 1 + sent.chars().zip(got.chars()).take_while(|(a, b)| a == b).count();
    let mut rest = sent.chars();
    match got.chars().all(|wanted| rest.any(|c| c == wanted)) {
        true => Reason::LostText(place),
        false => Reason::ChangedText(place),
    }
}
