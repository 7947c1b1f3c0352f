//! Whether the servers' counters rose by about what the run itself caused.

use super::history::Traffic;
use super::samples::ServerSeries::{E2elCount, InputTokens, OutputTokens};
use super::track::{Track, total_growth};

/// The servers must have counted this share of what succeeded. A server may update its counters a
/// moment after its last reply.
const LEAST_SHARE: f64 = 0.9;
/// They may have counted this many times what the run can have caused. At least two thirds of their
/// traffic is then the run's.
const MOST_SHARE: f64 = 1.5;

/// What the client knows about the work that it gave the servers.
#[derive(Clone, Copy)]
pub struct OwnTraffic {
    /// The requests that succeeded, and their tokens.
    pub completed: Traffic,
    /// All requests, as if those that did not succeed had been as large as the others.
    pub sent: Traffic,
    /// The output tokens that this process received, if the servers' usage gave all those counts.
    pub exact_output: Option<u64>,
}

/// Whether the tracks describe the run: all of it, and little else. Pages that count neither tokens
/// nor requests cannot show that.
pub fn covers_run(tracks: &[Track<'_>], own: OwnTraffic) -> bool {
    let (growth, OwnTraffic { completed, sent, .. }) = (total_growth(tracks), own);
    let output = (OutputTokens, completed.output_tokens, sent.output_tokens);
    let requests = (E2elCount, completed.requests, sent.requests);
    let input = (InputTokens, completed.input_tokens, sent.input_tokens);
    // The first counter that both sides have decides. Input comes last, since some servers leave
    // cached tokens out of it.
    let best_first = match own.exact_output {
        Some(_) => [output, requests, input],
        None => [requests, output, input],
    };
    let fits = best_first.into_iter().find_map(|(series, least, most)| {
        let counted = growth.get(&series).filter(|_| least > 0.0)?;
        Some((LEAST_SHARE * least..=MOST_SHARE * most).contains(counted))
    });
    fits == Some(true) && tracks.iter().all(|it| it.is_whole() && it.history.restarts == 0)
}
