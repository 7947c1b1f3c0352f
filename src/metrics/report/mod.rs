//! A run's result, as the console, Markdown and the HTML page show it.

mod client;
mod console;
mod groups;
mod page;
mod parts;
mod ranks;
mod server;
mod steady;

use super::facts::Facts;
use super::groups::GroupKey;
use super::result::RunResult;
use crate::record::WallTime;
use crate::render::vllm_date;

/// A run that was measured or rebuilt from records, ready to be shown.
pub struct Report<'a> {
    pub(super) outcome: &'a RunResult,
    /// Local time, as vLLM writes it.
    pub date: String,
    is_verbose: bool,
}

impl<'a> Report<'a> {
    pub fn new(outcome: &'a RunResult) -> Self {
        let date = vllm_date(WallTime(outcome.started.0 + outcome.summary.duration));
        Self { outcome, date, is_verbose: false }
    }

    /// Whether its text is to have all that is known, and not only what needs attention.
    #[must_use]
    pub fn with_audit(&self, is_verbose: bool) -> Self {
        Self { is_verbose, date: self.date.clone(), ..*self }
    }

    pub(super) fn group_name(&self, key: GroupKey) -> String {
        match key {
            GroupKey::Target(nth) => {
                self.facts().targets.get(usize::from(nth)).cloned().unwrap_or_default()
            }
            GroupKey::Class(nth) => self
                .facts()
                .classes
                .get(usize::from(nth))
                .map(|it| it.name.clone())
                .unwrap_or_default(),
            GroupKey::Agent { is_sub: false } => "Parents".to_owned(),
            GroupKey::Agent { is_sub: true } => "Sub-agents".to_owned(),
            GroupKey::Context(band) => format!("Input up to {}", band.lengths().end()),
            GroupKey::NewInput(band) => format!("New input up to {}", band.lengths().end()),
            GroupKey::Turn(nth) => format!("Turn {}", u16::from(nth) + 1),
            GroupKey::Prefix { is_repeat: false } => "First use of a prefix".to_owned(),
            GroupKey::Prefix { is_repeat: true } => "Repeated prefix".to_owned(),
        }
    }

    pub fn facts(&self) -> &'a Facts {
        &self.outcome.facts
    }
}
