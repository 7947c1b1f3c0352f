//! The first finding, which a run shows at its end and on its page.

use super::collector::Collector;
use super::explanation::Explanation;
use super::report::Explained;
use crate::metrics::{Facts, Observer, RequestFigures, RunResult};
use crate::record::{Origin, Record};
use crate::render::Card;

/// A run with more token events gets no finding. This many take well under a second to explain.
const MAX_EVENTS: usize = 1_000_000;

/// Collects a run's records, and explains them when it is first asked.
pub struct FirstFinding {
    collector: Option<Collector>,
    explanation: Option<Explanation>,
}

impl Default for FirstFinding {
    fn default() -> Self {
        Self { collector: Some(Collector::with_limit(MAX_EVENTS)), explanation: None }
    }
}

impl FirstFinding {
    pub fn headline(&mut self, run: &RunResult) -> Option<String> {
        self.explained(run)?.first_finding()
    }

    fn explained<'a>(&'a mut self, run: &'a RunResult) -> Option<Explained<'a>> {
        // One rank does not see the other ranks' prompts, and would take their prefills for pauses.
        if let Some(collector) = self.collector.take().filter(|_| run.facts.shard.is_none()) {
            self.explanation = collector.explain(run);
        }
        Some(Explained { explanation: self.explanation.as_ref()?, run })
    }
}

impl Observer for FirstFinding {
    fn handle_start(&mut self, origin: Origin, facts: &Facts) {
        self.collector.iter_mut().for_each(|collector| collector.handle_start(origin, facts));
    }

    fn handle_record(&mut self, record: &Record, figures: &RequestFigures) {
        self.collector.iter_mut().for_each(|collector| collector.handle_record(record, figures));
    }

    fn finding(&mut self, run: &RunResult) -> Option<Card> {
        self.explained(run)?.first_card()
    }
}
