//! The `burstgpt` dataset: the lengths of its answered GPT-4 requests, drawn at random or replayed.

use super::{Dataset, FlagError, Properties, Setup};
use crate::record::Tokens;
use crate::workload::files::{
    Columns, Order, Pool, Row, Source, Trace, TraceSpec, same_name, synthetic,
};
use crate::workload::{DatasetError, Demand, Workload};

const COLUMNS: Columns<'_> =
    Columns { time: &["Timestamp"], input: &["Request tokens"], output: &["Response tokens"] };
const RULE: &str = "a row needs the Model GPT-4, and Response tokens above zero";

#[derive(Clone, Debug)]
pub struct BurstGpt {
    trace: TraceSpec,
    /// How rows are drawn when the trace is not replayed on its own clock.
    order: Order,
}

impl Dataset for BurstGpt {
    fn names() -> &'static [&'static str] {
        &["burstgpt"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let trace = setup.take_trace(false)?;
        let in_turn = Order { shuffle: false, oversample: false };
        let order = if trace.speed.is_some() { in_turn } else { setup.take_order(true) };
        Ok(Self { trace, order })
    }

    fn properties(&self) -> Properties {
        let is_timed = self.trace.speed.is_some();
        Properties { wants_full_length: is_timed, ..Properties::of_trace(is_timed) }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let Self { trace, order } = self;
        if trace.speed.is_some() {
            let keep =
                |row: &Row| is_used(row)?.then(|| Ok((COLUMNS.lengths(row)?, ()))).transpose();
            return Trace::read(trace, COLUMNS, demand.wanted, RULE, keep)?.replay_lengths(demand);
        }
        let pool =
            Pool::draw(Source::file(&trace.path, COLUMNS.input), *order, demand, RULE, |row| {
                is_used(row)?.then(|| Ok(trace.to_send(COLUMNS.lengths(row)?))).transpose()
            })?;
        let sample = synthetic(pool.items.iter(), demand)?;
        Ok(pool.workload(*order, demand, sample))
    }
}

fn is_used(row: &Row) -> Result<bool, DatasetError> {
    Ok(same_name(row.text(&["Model"])?, "GPT-4") && row.tokens(COLUMNS.output)? > Tokens::ZERO)
}
