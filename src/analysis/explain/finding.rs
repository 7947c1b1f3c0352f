//! A finding: a cause that takes much of the time or makes a tail, with the evidence for it.

use std::fmt;

use serde::Serialize;

use super::breakdown::Phase;
use super::cause::{Advice, Cause, FOR_A_PREFILL_WORKER};
use super::interval::Interval;
use super::serialize::{millis, optional_millis, optional_secs};
use super::tail::TailMetric;
use crate::record::{Nanos, Tokens};
use crate::render::{counted, percent, rounded};

const SLOTS_OR_CACHE: &str = " All requests are alike, so the limit may be the KV cache instead, and more slots \
    would then not help. A run with --random-range-ratio 0.5 or --server-metrics tells which.";

/// How many moments a finding gives the user to look at.
const SHOWN_MOMENTS: usize = 3;

#[derive(Clone, Debug)]
pub struct Finding {
    /// The engine's index in the explanation.
    pub engine: usize,
    pub cause: Cause,
    /// The time lost to the cause, summed over the engine's requests.
    pub time_lost: Nanos,
    /// The share of the engine's time in the diagnosis's `phase` that is lost to the cause.
    pub share: f64,
    /// The tail that the cause makes, if any, and its share of what those requests lose to the median.
    pub tail: Option<(TailMetric, f64)>,
    pub diagnosis: Diagnosis,
}

impl Finding {
    pub fn advice(&self) -> Advice {
        match self.diagnosis.evidence {
            Evidence::PrefillWorker { .. } => FOR_A_PREFILL_WORKER,
            _ => self.cause.advice(),
        }
    }

    /// What is wrong, as a clause.
    pub fn meaning(&self) -> String {
        match self.diagnosis.evidence {
            Evidence::PrefillWorker { .. } => "prompts wait for each other's prefill".to_owned(),
            Evidence::Imbalance { is_overloaded: true, .. } => {
                "this replica gets more than its share".to_owned()
            }
            Evidence::Imbalance { .. } => "this replica is slower than the others".to_owned(),
            _ => self.cause.to_string(),
        }
    }

    /// What the cause costs, as in "42.1% of the requests' time".
    pub fn cost(&self) -> String {
        match self.tail.filter(|_| !self.diagnosis.is_costly) {
            Some((metric, share)) => {
                format!("{} of what the slowest requests by {metric} lose", percent(share))
            }
            None => format!("{} of {}", percent(self.share), self.diagnosis.phase),
        }
    }
}

/// What a detector says about a cause.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// The part of the requests' time of which the finding gives a share.
    pub phase: Phase,
    pub confidence: Confidence,
    pub evidence: Evidence,
    /// The longest few intervals in which the cause shows, for the user to look at.
    pub moments: Vec<Interval>,
    /// Whether the cause takes enough of the time to be a finding even if it makes no tail.
    pub is_costly: bool,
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
        Self { phase, confidence, evidence, moments, is_costly: true }
    }

    #[must_use]
    pub fn costly_if(self, is_costly: bool) -> Self {
        Self { is_costly, ..self }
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
        "The server is full at a batch of {full_at}, and {requests} requests began only when another had ended, \
         after a median of {median_wait}.{}",
        if *may_be_cache { SLOTS_OR_CACHE } else { "" }
    )]
    Queue {
        full_at: u32,
        /// The requests were so alike that a full KV cache would look the same.
        may_be_cache: bool,
        requests: usize,
        #[serde(rename = "median_wait_ms", serialize_with = "millis")]
        median_wait: Nanos,
    },
    #[error(
        "{requests} requests waited for the prompts before theirs, for a median of {median_wait}, while decoding \
         went on at its pace. Prompts are taken at {} tokens/s.",
        rounded(*.prompt_tokens_per_s)
    )]
    PrefillWorker {
        requests: usize,
        #[serde(rename = "median_wait_ms", serialize_with = "millis")]
        median_wait: Nanos,
        prompt_tokens_per_s: f64,
    },
    #[error("A gap grows by {} µs for each prompt token that is prefilled within it.", rounded(*.ms_per_prefilled_token * 1e3))]
    PrefillInGaps { ms_per_prefilled_token: f64 },
    #[error(transparent)]
    Preemption(FullCache),
    #[error(
        "Its tokens come every {pace}, and its peers' every {peers_pace}. It served {} of the requests.",
        percent(*.request_share)
    )]
    Imbalance {
        is_overloaded: bool,
        #[serde(rename = "pace_ms", serialize_with = "millis")]
        pace: Nanos,
        #[serde(rename = "peers_pace_ms", serialize_with = "millis")]
        peers_pace: Nanos,
        request_share: f64,
    },
    #[error("{} of about {median}, {}.", counted(*.count as u64, "pause"), period_in_words(*.period))]
    Pause {
        count: usize,
        #[serde(rename = "median_ms", serialize_with = "millis")]
        median: Nanos,
        #[serde(rename = "period_s", serialize_with = "optional_secs")]
        period: Option<Nanos>,
    },
    #[error("Events leave {per_event} apart{}{}.", writing_in_words(*.writing_share), if *.merges_tokens { ", and merges the tokens that wait" } else { "" })]
    FrontEnd {
        #[serde(rename = "ms_per_event", serialize_with = "millis")]
        per_event: Nanos,
        /// The share of a step that writing its events takes. `None` if the writer never catches up.
        writing_share: Option<f64>,
        merges_tokens: bool,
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

/// The evidence of a full KV cache.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct FullCache {
    pub preemptions: usize,
    pub counted_by_server: Option<u64>,
    #[serde(rename = "longest_stall_ms", serialize_with = "optional_millis")]
    pub longest_stall: Option<Nanos>,
    /// The time that the engine spent on computing preempted streams again.
    #[serde(rename = "recomputing_ms", serialize_with = "optional_millis")]
    pub recomputing: Option<Nanos>,
    /// The requests that waited for room before their first token.
    pub waiting_requests: usize,
    /// The most tokens that the streams held at once.
    pub cache_tokens: Option<Tokens>,
}

impl std::error::Error for FullCache {}

impl fmt::Display for FullCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stalls = counted(self.preemptions as u64, "time");
        let waiting = Some(self.waiting_requests as u64).filter(|count| *count > 0);
        let sentences = [
            self.longest_stall.map(|it| {
                format!("A stream stood still while the others went on {stalls}, for up to {it}.")
            }),
            self.counted_by_server
                .map(|it| format!("The server counted {}.", counted(it, "preemption"))),
            self.recomputing.map(|it| format!("Computing them again took the engine {it}.")),
            waiting.map(|it| format!("{} waited for room.", counted(it, "new request"))),
            self.cache_tokens.map(|it| format!("The cache holds about {it} tokens.")),
        ];
        f.write_str(&Vec::from_iter(sentences.into_iter().flatten()).join(" "))
    }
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
