//! Turns the requests of a detailed result, such as that of `vllm bench serve --save-detailed`, into streams.
//!
//! Such a client stamps an event when it gets round to reading it, and keeps no bound on that delay. A
//! stall of the client shows all the same: the events that waited are then read in a pile, whereas a server
//! that stalled goes on at its usual pace. So each pile gets the whole wait before it as its error bound.

use super::stream::{CompactBurst, Stream};
use crate::analysis::stats::median;
use crate::metrics::DetailedRequest;
use crate::record::Nanos;

/// Events that are closer than this share of the median gap were read in one pile.
const PILE: f64 = 0.25;

pub fn streams(requests: &[DetailedRequest]) -> Vec<Stream> {
    let gaps = requests.iter().flat_map(|it| it.events.array_windows().map(|[a, b]| *b - *a));
    let closest = median(gaps).unwrap_or_default().times(PILE);
    let stream = |request: &DetailedRequest| {
        let mut before = request.start;
        let burst = |pile: &[Nanos]| {
            let at = pile[pile.len() - 1];
            let wait = at - std::mem::replace(&mut before, at);
            CompactBurst::new(
                at,
                pile.len() as u32,
                if pile.len() > 1 { wait } else { Nanos::ZERO },
            )
        };
        Stream {
            index: request.index,
            start: request.start,
            first_byte: request.start,
            bursts: request.events.chunk_by(|a, b| *b - *a <= closest).map(burst).collect(),
            is_success: request.is_success,
            input: request.input,
            output: request.output,
            cached: request.cached,
            ..Stream::default()
        }
    };
    requests.iter().filter(|request| !request.events.is_empty()).map(stream).collect()
}
