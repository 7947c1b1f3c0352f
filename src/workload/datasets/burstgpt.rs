//! The `burstgpt` dataset: the lengths of its answered GPT-4 requests, drawn at random or replayed.

use crate::record::Tokens;
use crate::workload::error::DatasetError;
use crate::workload::files::{
    Columns, Order, Pool, Row, Source, Trace, TraceSpec, same_name, synthetic,
};
use crate::workload::{Demand, Workload};

const COLUMNS: Columns<'_> =
    Columns { time: &["Timestamp"], input: &["Request tokens"], output: &["Response tokens"] };
const RULE: &str = "a row needs the Model GPT-4, and Response tokens above zero";

#[derive(Clone, Debug)]
pub struct BurstGptSpec {
    pub trace: TraceSpec,
    /// Not used in a replay.
    pub order: Order,
}

pub fn load(spec: &BurstGptSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let BurstGptSpec { trace, order } = spec;
    if trace.speed.is_some() {
        let keep = |row: &Row| is_used(row)?.then(|| Ok((COLUMNS.lengths(row)?, ()))).transpose();
        return Trace::read(trace, COLUMNS, demand.wanted, RULE, keep)?
            .replay_lengths(trace, demand);
    }
    let pool = Pool::draw(Source::file(&trace.path, COLUMNS.input), *order, demand, RULE, |row| {
        is_used(row)?.then(|| Ok(trace.to_send(COLUMNS.lengths(row)?))).transpose()
    })?;
    let sample = synthetic(pool.items.iter(), demand)?;
    Ok(pool.workload(*order, demand, sample))
}

fn is_used(row: &Row) -> Result<bool, DatasetError> {
    Ok(same_name(row.text(&["Model"])?, "GPT-4") && row.tokens(COLUMNS.output)? > Tokens::ZERO)
}
