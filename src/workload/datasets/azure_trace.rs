//! The `azure_trace` dataset: the times and lengths of Azure's published inference traces.

use super::{Dataset, FlagError, Properties, Setup};
use crate::workload::error::DatasetError;
use crate::workload::files::{Columns, Moment, Trace, TraceSpec};
use crate::workload::{Demand, Workload};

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
        Properties {
            ignores_fresh_text: true,
            wants_full_length: true,
            is_timed: self.trace.speed.is_some(),
            ..Properties::default()
        }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let mut checks_time = self.trace.speed.is_some();
        let trace = Trace::read(&self.trace, COLUMNS, demand.wanted, RULE, |row| {
            if std::mem::take(&mut checks_time)
                && Moment::of(row, COLUMNS.time)?
                    .number
                    .is_some_and(|n| SPREADSHEET_DAYS.contains(&n))
            {
                let expected = "a date and time, since this may be seconds or a spreadsheet's days";
                return Err(row.wrong(COLUMNS.time, expected));
            }
            Ok(Some((COLUMNS.lengths(row)?, ())))
        })?;
        trace.replay_lengths(&self.trace, demand)
    }
}
