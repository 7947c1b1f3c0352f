//! Whether a run, a study or a comparison can be relied on, as one value.
//!
//! The console and every file show it, and the exit status is derived from it. `metrics/result`
//! builds the verdict of a run or a study.

use std::fmt;

use serde::Serialize;

/// If a smaller share of the requests failed, no P99 can have moved, so the failures are listed
/// after all other concerns.
const FEW_FAILURES: f64 = 0.01;

/// All that is wrong with a run, a study or a comparison, and which limits it kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// The concerns, with the worst first.
    concerns: Vec<Concern>,
    /// Each `--assert` or `--max-regression` that was kept, as the user would write it.
    pub kept_limits: Vec<String>,
    pub audited: Audited,
}

/// One thing that is wrong with a run, a study or a comparison.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Concern {
    pub kind: ConcernKind,
    /// One or more sentences. The first may follow a colon, so it begins in lower case.
    pub text: String,
    /// The share of the requests that the concern is about.
    #[serde(skip)]
    pub share: f64,
}

/// The kinds of concern, from the worst to the least bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConcernKind {
    /// No request succeeded.
    NoSuccess,
    /// The run was interrupted, stopped itself, or lacks some of its records.
    Partial,
    /// An `--assert` or `--max-regression` was not kept.
    BrokenLimit,
    /// A `--max-regression` passed, but the interval of the change reaches past its limit.
    UndecidedLimit,
    /// The figures were predicted, and not measured.
    Predicted,
    /// Some requests failed.
    Failures,
    /// The client itself may have moved the figures or lowered the load.
    ClientLimited,
    /// The server got less than the concurrency or the rate that was asked for.
    LoadNotReached,
    /// Requests came at a steady rate, and the server's backlog grew throughout.
    FellBehind,
    /// Requests missed the `--goodput` limits.
    MissedGoodput,
    /// The record file or the histogram log could not be written whole.
    CutFile,
}

/// Which of the runs behind a verdict have a self-audit. Other tools' results have none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audited {
    #[default]
    None,
    Some,
    All,
}

impl Concern {
    /// A concern about all requests.
    pub fn new(kind: ConcernKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), share: 1.0 }
    }

    /// The concern of a capacity search or a chart in which no load met the limits.
    pub fn no_load_met() -> Self {
        Self::new(ConcernKind::MissedGoodput, "no load was shown to meet the limits.")
    }

    pub fn no_success() -> Self {
        Self::new(
            ConcernKind::NoSuccess,
            "no request succeeded, so there are no figures to vouch for.",
        )
    }

    /// The key by which concerns are sorted.
    fn rank(&self) -> (bool, ConcernKind) {
        (self.kind == ConcernKind::Failures && self.share < FEW_FAILURES, self.kind)
    }
}

impl Verdict {
    pub fn new(audited: Audited) -> Self {
        Self { audited, ..Self::default() }
    }

    pub fn concerns(&self) -> &[Concern] {
        &self.concerns
    }

    pub fn of_kind(&self, kind: ConcernKind) -> impl Iterator<Item = &Concern> {
        self.concerns.iter().filter(move |concern| concern.kind == kind)
    }

    pub fn has(&self, kind: ConcernKind) -> bool {
        self.of_kind(kind).next().is_some()
    }

    /// Whether there is no concern, and a self-audit vouches for the figures.
    pub fn is_good(&self) -> bool {
        self.concerns.is_empty() && self.audited != Audited::None
    }

    pub fn remove(&mut self, kind: ConcernKind) {
        self.concerns.retain(|concern| concern.kind != kind);
    }
}

impl Extend<Concern> for Verdict {
    fn extend<I: IntoIterator<Item = Concern>>(&mut self, concerns: I) {
        self.concerns.extend(concerns);
        self.concerns.sort_by_key(Concern::rank);
    }
}

/// Writes the verdict as one paragraph, which every medium shows unchanged.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let concerns = self.concerns().iter().map(|concern| concern.text.clone());
        let kept = (!self.kept_limits.is_empty())
            .then(|| format!("these limits were kept: {}.", self.kept_limits.join(", ")));
        let mut sentences = concerns.chain(on_the_audit(self)).chain(kept);
        f.write_str(&sentences.next().unwrap_or_default())?;
        sentences.try_for_each(|sentence| write!(f, " {}", capitalised(&sentence)))
    }
}

const CLEAN: &str = "the figures describe the server, not the client.";

/// What the self-audit has to say, unless a concern has said it.
fn on_the_audit(verdict: &Verdict) -> Option<String> {
    if [ConcernKind::ClientLimited, ConcernKind::NoSuccess, ConcernKind::Predicted]
        .into_iter()
        .any(|kind| verdict.has(kind))
    {
        return None;
    }
    let found = match verdict.concerns() {
        [] => CLEAN,
        _ => "the self-audit found no fault in the client.",
    };
    Some(match verdict.audited {
        Audited::All => found.to_owned(),
        Audited::Some => format!("another tool's results have no self-audit. In ours, {found}"),
        Audited::None => "no run has a self-audit.".to_owned(),
    })
}

pub fn capitalised(sentence: &str) -> String {
    let mut rest = sentence.chars();
    rest.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(rest).collect()
}
