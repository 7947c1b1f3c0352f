//! A finding: a cause that takes much of the time, with the evidence for it.

use serde::Serialize;

use super::breakdown::Phase;
use super::cause::Cause;
use super::interval::Interval;
use super::serialize::{millis, optional_secs};
use crate::record::{Nanos, Tokens};
use crate::render::percent;

/// How many moments a finding gives the user to look at.
const SHOWN_MOMENTS: usize = 3;

#[derive(Clone, Debug)]
pub struct Finding {
    /// The server's position in `--base-url`.
    pub target: u8,
    pub cause: Cause,
    /// The time lost to the cause, summed over the server's requests.
    pub time_lost: Nanos,
    /// The share of the server's time in the diagnosis's `phase` that is lost to the cause.
    pub share: f64,
    pub diagnosis: Diagnosis,
}

/// What a detector says about a cause that is worth reporting.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// The part of the requests' time of which the finding gives a share.
    pub phase: Phase,
    pub confidence: Confidence,
    pub evidence: Evidence,
    /// The longest few intervals in which the cause shows, for the user to look at.
    pub moments: Vec<Interval>,
}

impl Diagnosis {
    /// Makes a diagnosis whose moments are the longest of `intervals`, longest first.
    pub fn new(
        phase: Phase,
        confidence: Confidence,
        evidence: Evidence,
        intervals: impl IntoIterator<Item = Interval>,
    ) -> Self {
        let mut moments = Vec::<Interval>::new();
        for new in intervals {
            moments.insert(moments.partition_point(|it| it.duration >= new.duration), new);
            moments.truncate(SHOWN_MOMENTS);
        }
        Self { phase, confidence, evidence, moments }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Confidence {
    /// The kernel, the server or the client itself counted the cause.
    Measured,
    /// The cause is inferred from a pattern of arrival times that no other known cause produces.
    Likely,
    /// The cause is inferred, and another cause could look the same.
    Possible,
}

impl Confidence {
    /// Returns `Likely` if no other known cause fits the pattern, and `Possible` otherwise.
    pub fn inferred(is_unambiguous: bool) -> Self {
        if is_unambiguous { Self::Likely } else { Self::Possible }
    }

    pub fn sentence(self) -> &'static str {
        match self {
            Self::Measured => "It was counted, not inferred.",
            Self::Likely => "It is inferred from arrival times.",
            Self::Possible => "It is inferred, and another cause could look the same.",
        }
    }
}

/// The numbers behind a finding. They display as a sentence, and serialize as the JSON's `evidence`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(untagged)]
pub enum Evidence {
    #[error(
        "{steps} steps had prompts in them, {chunk_steps} of them earlier chunks that gave no first token. \
         The longest took {longest}, where a usual step takes {usual}."
    )]
    Prefill {
        steps: usize,
        chunk_steps: usize,
        #[serde(rename = "longest_ms", serialize_with = "millis")]
        longest: Nanos,
        #[serde(rename = "usual_ms", serialize_with = "millis")]
        usual: Nanos,
    },
    #[error(
        "The server is full at a batch of {full_at}. {requests} requests began only when another had ended, \
         after a median of {median_wait}."
    )]
    Queue {
        full_at: u32,
        requests: usize,
        #[serde(rename = "median_wait_ms", serialize_with = "millis")]
        median_wait: Nanos,
    },
    #[error("{count} pauses of about {median}, {}.", period_in_words(*.period))]
    Pause {
        count: usize,
        #[serde(rename = "median_ms", serialize_with = "millis")]
        median: Nanos,
        #[serde(rename = "period_s", serialize_with = "optional_secs")]
        period: Option<Nanos>,
    },
    #[error("Events leave {per_event} apart{}.", writing_in_words(*.writing_share))]
    FrontEnd {
        #[serde(rename = "ms_per_event", serialize_with = "millis")]
        per_event: Nanos,
        /// The share of a step that writing its events takes. `None` if the writer never catches up.
        writing_share: Option<f64>,
    },
    #[error(
        "In {replies} replies, a token came {median_wait} after the head, which is the delay of an acknowledgement."
    )]
    Nagle {
        replies: usize,
        #[serde(rename = "median_wait_ms", serialize_with = "millis")]
        median_wait: Nanos,
    },
    #[error(
        "Events come {events_at_once:.1} at once, and the first of them about {median_hold} late."
    )]
    Buffering {
        events_at_once: f64,
        #[serde(rename = "median_hold_ms", serialize_with = "millis")]
        median_hold: Nanos,
    },
    #[error(
        "A round trip takes {round_trip}, and {lost_segments} segments were sent again or came out of order."
    )]
    Network {
        #[serde(rename = "round_trip_ms", serialize_with = "millis")]
        round_trip: Nanos,
        lost_segments: u64,
    },
    #[error(
        "Of {repeated_tokens} input tokens that had been sent before, about {missed_tokens} were computed again."
    )]
    CacheMiss { repeated_tokens: Tokens, missed_tokens: Tokens },
    #[error(
        "{} of the stamps may be off by over half their gap, and sends were {send_lag} late in all.",
        percent(*.uncertain_share)
    )]
    Client {
        uncertain_share: f64,
        #[serde(rename = "send_lag_ms", serialize_with = "millis")]
        send_lag: Nanos,
    },
}

fn period_in_words(period: Option<Nanos>) -> String {
    period.map_or("with no period".to_owned(), |period| format!("every {period}"))
}

fn writing_in_words(share_of_step: Option<f64>) -> String {
    match share_of_step {
        Some(share) => format!(", so writing takes {} of a step", percent(share)),
        None => " without a break, so their writer never catches up with the engine".to_owned(),
    }
}
