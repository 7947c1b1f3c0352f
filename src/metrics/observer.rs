//! Lets other code, such as the progress bar and the record writer, see each request as it ends.

use super::facts::Facts;
use super::request::RequestFigures;
use super::result::RunResult;
use crate::record::{Origin, Record};
use crate::render::Card;

/// Sees each request as it is counted.
pub trait Observer: Send {
    /// Called before any record, with the instant from which due times count.
    fn handle_start(&mut self, _origin: Origin, _facts: &Facts) {}
    /// Called once for each request that has ended, in no particular order.
    fn handle_record(&mut self, record: &Record, figures: &RequestFigures);
    /// Called when no record is waiting, which is a good moment to flush.
    fn handle_pause(&mut self) {}
    /// Whether the rest of the run could tell this observer nothing more, so that the run may stop.
    fn has_seen_enough(&self) -> bool {
        false
    }
    /// What the records show about the server, for the run's page. It may be asked more than once.
    fn finding(&mut self, _result: &RunResult) -> Option<Card> {
        None
    }
}

impl Observer for () {
    fn handle_record(&mut self, _: &Record, _: &RequestFigures) {}
}

/// Passes every call on to two observers.
pub struct ObserverPair<'a>(pub [&'a mut dyn Observer; 2]);

impl Observer for ObserverPair<'_> {
    fn handle_start(&mut self, origin: Origin, facts: &Facts) {
        self.0.iter_mut().for_each(|observer| observer.handle_start(origin, facts));
    }

    fn handle_record(&mut self, record: &Record, figures: &RequestFigures) {
        self.0.iter_mut().for_each(|observer| observer.handle_record(record, figures));
    }

    fn handle_pause(&mut self) {
        self.0.iter_mut().for_each(|observer| observer.handle_pause());
    }

    fn has_seen_enough(&self) -> bool {
        self.0.iter().any(|observer| observer.has_seen_enough())
    }
}
