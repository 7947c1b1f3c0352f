//! The figures of the stretch in which the load was whole: after it had built up, and before it
//! began to drain.

use std::ops::Range;

use super::timeline::Timeline;
use crate::model::{Distribution, Instant, Metric, Nanos, Ordered, Row, Steady};

impl Steady {
    /// The window opens one median E2EL after the first start, and closes with the last start.
    /// There is none unless it is at least that long again.
    pub(super) fn of(
        rows: &Ordered<Row>,
        timeline: &Timeline,
        origin: Instant,
        percents: &[f64],
    ) -> Option<Self> {
        let lifetime =
            Distribution::exact(rows.iter().filter_map(|row| row.sample(Metric::E2el)), &[])
                .median?;
        let starts = || rows.iter().filter_map(|row| Some(row.start()? - origin));
        let (opens, closes, slice) =
            (starts().min()? + lifetime, starts().max()?, timeline.slice().0);
        let window =
            Nanos(opens.0.checked_next_multiple_of(slice)?)..Nanos(closes.0 / slice * slice);
        let seconds =
            Some(window.end - window.start).filter(|span| *span > lifetime)?.as_secs_f64();

        let successes = || rows.iter().filter(|row| row.succeeded());
        let begun = || successes().filter(|row| begins_in(&window, row, origin));
        let latency = |metric| {
            (metric, Distribution::exact(begun().filter_map(|row| row.sample(metric)), percents))
        };
        // Counting ends would let a wave of them at either edge decide.
        let share_inside = |row: &Row| {
            let (start, end) = (row.start().unwrap_or(row.end()) - origin, row.end() - origin);
            (end.min(window.end) - start.max(window.start)).as_secs_f64()
                / (end - start).max(Nanos(1)).as_secs_f64()
        };
        Some(Self {
            requests: begun().count() as u64,
            request_throughput: successes().map(share_inside).sum::<f64>() / seconds,
            output_throughput: timeline.tokens_in(&window).as_f64() / seconds,
            latencies: [Metric::Ttft, Metric::Tpot, Metric::E2el].map(latency).into(),
            window,
        })
    }

    pub(super) fn holds(&self, row: &Row, origin: Instant) -> bool {
        begins_in(&self.window, row, origin)
    }
}

fn begins_in(window: &Range<Nanos>, row: &Row, origin: Instant) -> bool {
    row.start().is_some_and(|at| window.contains(&(at - origin)))
}
