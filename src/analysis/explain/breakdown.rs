//! Where the requests' time went, summed by category.

use std::collections::BTreeMap;

use serde::Serialize;

use super::cause::Cause;
use crate::record::Nanos;

/// What a part of a request's time was spent on. It converts to its key in tables and JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(into = "&'static str")]
#[strum(serialize_all = "snake_case")]
pub enum Category {
    /// Decoding at the normal speed: steps of normal length or, without steps, normal gaps.
    UsualPace,
    /// The prefill of the request's own prompt.
    OwnPrompt,
    #[strum(transparent)]
    Lost(Cause),
    Unexplained,
}

impl Category {
    /// The category's name on a page.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::UsualPace => "Decoding at the usual pace",
            Self::OwnPrompt => "The request's own prompt",
            Self::Lost(Cause::Prefill) => "Prefill of other prompts",
            Self::Lost(Cause::Queue) => "Queueing",
            Self::Lost(Cause::Preemption) => "A full KV cache",
            Self::Lost(Cause::Imbalance) => "Unequal replicas",
            Self::Lost(Cause::Pause) => "Pauses",
            Self::Lost(Cause::FrontEnd) => "The server's front end",
            Self::Lost(Cause::Nagle) => "Nagle's algorithm",
            Self::Lost(Cause::Buffering) => "Buffering",
            Self::Lost(Cause::Network) => "The network",
            Self::Lost(Cause::CacheMiss) => "Cache misses",
            Self::Lost(Cause::Client) => "The client",
            Self::Unexplained => "Unexplained",
        }
    }
}

/// A part of each request's time: before its first token, after it, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[strum(to_string = "the time to the first token")]
    Ttft,
    #[strum(to_string = "the time between tokens")]
    Gaps,
    #[strum(to_string = "the requests' time")]
    Whole,
}

/// The time of one or many requests, split at the first token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    pub ttft: Nanos,
    pub gaps: Nanos,
}

impl Latency {
    /// All of `time` before the first token if `phase` is TTFT, and otherwise after it.
    pub fn in_phase(phase: Phase, time: Nanos) -> Self {
        match phase {
            Phase::Ttft => Self { ttft: time, ..Self::default() },
            _ => Self { gaps: time, ..Self::default() },
        }
    }

    pub fn total(self) -> Nanos {
        self.ttft + self.gaps
    }

    pub fn of(self, phase: Phase) -> Nanos {
        match phase {
            Phase::Ttft => self.ttft,
            Phase::Gaps => self.gaps,
            Phase::Whole => self.total(),
        }
    }
}

/// The time in each category, summed over requests. The categories add up to all of the requests' time.
#[derive(Clone, Debug, Default)]
pub struct Breakdown(pub BTreeMap<Category, Latency>);

impl Breakdown {
    pub fn get(&self, category: Category) -> Latency {
        self.0.get(&category).copied().unwrap_or_default()
    }

    pub fn add(&mut self, category: Category, Latency { ttft, gaps }: Latency) {
        let sum = self.0.entry(category).or_default();
        (sum.ttft, sum.gaps) = (sum.ttft + ttft, sum.gaps + gaps);
    }

    /// Moves a share of one category's TTFT and a share of its gaps to another category.
    pub fn transfer(&mut self, from: Category, to: Category, [of_ttft, of_gaps]: [f64; 2]) {
        let Some(time) = self.0.get_mut(&from) else { return };
        let part = |time: Nanos, share| time.times(share).min(time);
        let moved = Latency { ttft: part(time.ttft, of_ttft), gaps: part(time.gaps, of_gaps) };
        *time = Latency { ttft: time.ttft - moved.ttft, gaps: time.gaps - moved.gaps };
        self.add(to, moved);
    }

    /// Returns the time in `phase`, summed over all categories.
    pub fn total(&self, phase: Phase) -> Nanos {
        self.0.values().map(|time| time.of(phase)).sum()
    }

    /// Returns the category's share of the time in `phase`, or zero if the phase took no time.
    pub fn share(&self, category: Category, phase: Phase) -> f64 {
        self.get(category).of(phase).share_of(self.total(phase))
    }
}

impl<'a> std::iter::Sum<&'a Self> for Breakdown {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.flat_map(|it| &it.0).for_each(|(category, time)| sum.add(*category, *time));
        sum
    }
}
