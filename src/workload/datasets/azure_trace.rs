//! The `azure_trace` dataset: the times and lengths of Azure's published inference traces.

use std::mem::take;

use super::{Dataset, FlagError, Properties, Setup};
use crate::workload::files::{Columns, Timestamp, Trace, TraceSpec};
use crate::workload::{DatasetError, Demand, Workload};

const COLUMNS: Columns<'_> =
    Columns { time: &["TIMESTAMP"], input: &["ContextTokens"], output: &["GeneratedTokens"] };
const RULE: &str = "a row needs TIMESTAMP, ContextTokens and GeneratedTokens";
/// The years 2009 to 2036 as a spreadsheet counts them, in days.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 40_000.0..50_000.0;

#[derive(Debug)]
pub struct AzureTrace {
    trace: TraceSpec,
}

impl Dataset for AzureTrace {
    fn names() -> &'static [&'static str] {
        &["azure_trace"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        Ok(Self { trace: setup.take_trace(true)? })
    }

    fn properties(&self) -> Properties {
        Properties::of_trace(self.trace.speed.is_some())
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let mut checks_time = self.trace.speed.is_some();
        let trace = Trace::read(&self.trace, COLUMNS, demand.wanted, RULE, |row| {
            let first =
                take(&mut checks_time).then(|| Timestamp::of(row, COLUMNS.time)).transpose()?;
            if first.and_then(|it| it.number).is_some_and(|n| SPREADSHEET_DAYS.contains(&n)) {
                let expected = "a date and time, since this may be seconds or a spreadsheet's days";
                return Err(row.wrong(COLUMNS.time, expected));
            }
            Ok(Some((COLUMNS.lengths(row)?, ())))
        })?;
        trace.replay_lengths(demand)
    }
}
