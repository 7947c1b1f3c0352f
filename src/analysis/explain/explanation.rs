//! Why a run was slow, as far as arrival times can tell. Times count from the start of the schedule.

use std::collections::BTreeMap;

use super::finding::{Finding, Phase, Sign, Slowness};
use super::stream::Stream;
use crate::record::{Nanos, WallTime};

#[derive(Debug, Default)]
pub struct Explanation {
    pub started: WallTime,
    pub servers: Vec<ServerWork>,
    /// The one that takes the most of the users' time comes first.
    pub findings: Vec<Finding>,
}

/// What one address did.
#[derive(Debug)]
pub struct ServerWork {
    pub target: u8,
    /// In the order of their starts. Only requests that got a token have one.
    pub streams: Vec<Stream>,
    pub steps: Result<Steps, NoSteps>,
    /// When every stream stood still, and for how long.
    pub pauses: Vec<Sign>,
    pub account: Account,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NoSteps {
    /// Too few streams ran together, or too briefly, to show that they move together.
    TooFewTogether,
    OwnTime,
    /// Groups of streams each move together. About so many take turns.
    SeveralEngines(u32),
    /// Groups take turns, but each stream may just be sending at every few steps.
    SeveralTokensPerEvent,
    /// Tokens leave at the pace of their writer, which hides the engine's.
    WriterBehind,
    Buffered,
    /// Each reply's events came together, and nothing shows whether they were held or made at once.
    WholeReplies,
    UncertainStamps,
}

#[derive(Debug)]
pub struct Steps {
    pub all: Vec<Step>,
    /// With those whose tokens came together with a later one's.
    pub count: u64,
    pub median: Nanos,
    pub largest_batch: u32,
    /// The usual step without prefill, at each size that had one.
    pub by_batch: Vec<BatchTime>,
    /// What one more stream adds to a step. Absent unless the sizes differ enough.
    pub per_stream: Option<Nanos>,
    /// What a token of a prompt adds. Absent if no first token came in a timed step.
    pub per_prefilled_token: Option<Nanos>,
    /// The share of a usual step for which its tokens were being written.
    pub writing_share: f64,
}

/// One turn of a batching engine, which gives each of its streams one token event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The step before ended then, or else its first request started.
    pub began: Nanos,
    /// When its first and its last event arrived.
    pub ended: Nanos,
    pub written: Nanos,
    /// The streams that got an event, and those of them for which it was the first.
    pub streams: u32,
    pub firsts: u32,
    /// The streams that were between two of their events.
    pub waiting: u32,
    /// More than one if every stream's events of several steps were read at once.
    pub count: u32,
    /// The parts of its time that went to prompts, and in which nothing seems to have run.
    pub prefill: Nanos,
    pub pause: Nanos,
}

impl Step {
    pub fn duration(&self) -> Nanos {
        self.ended - self.began
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchTime {
    pub streams: u32,
    pub steps: u64,
    pub median: Nanos,
}

/// What the users' time went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// Steps of their usual length, or gaps of theirs.
    UsualPace,
    OwnPrompt,
    Lost(Slowness),
    Unexplained,
}

/// Time, added up over requests: before their first token, and after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub ttft: Nanos,
    pub gaps: Nanos,
}

impl Spent {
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

#[derive(Clone, Debug, Default)]
pub struct Account(pub BTreeMap<Use, Spent>);

impl Account {
    pub fn spent(&self, on: Use) -> Spent {
        self.0.get(&on).copied().unwrap_or_default()
    }

    pub fn add(&mut self, on: Use, Spent { ttft, gaps }: Spent) {
        let sum = self.0.entry(on).or_default();
        (sum.ttft, sum.gaps) = (sum.ttft + ttft, sum.gaps + gaps);
    }

    pub fn whole(&self) -> Spent {
        let sum = |phase| self.0.values().map(|spent| spent.of(phase)).sum();
        Spent { ttft: sum(Phase::Ttft), gaps: sum(Phase::Gaps) }
    }

    /// Zero if the phase took no time.
    pub fn share(&self, on: Use, phase: Phase) -> f64 {
        self.spent(on).of(phase).share_of(self.whole().of(phase))
    }
}

impl Explanation {
    pub fn account(&self) -> Account {
        let mut all = Account::default();
        let parts = self.servers.iter().flat_map(|server| &server.account.0);
        parts.for_each(|(on, spent)| all.add(*on, *spent));
        all
    }
}

impl ServerWork {
    pub fn slots(&self) -> u32 {
        self.streams.iter().map(|stream| stream.slot + 1).max().unwrap_or(0)
    }
}

impl Steps {
    /// The latest step whose first event had arrived by then.
    pub fn ended_by(&self, at: Nanos) -> Option<usize> {
        self.all.partition_point(|step| step.ended <= at).checked_sub(1)
    }
}
