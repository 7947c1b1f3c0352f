//! Decides which causes are worth a finding. Every server spends some time on most of them.

use super::explanation::{Account, Step, Use};
use super::finding::{Evidence, Finding, Phase, Sign, Slowness, Sureness};
use super::quantile::{longest, median};
use super::server_view::Inquiry;
use super::stream::Stream;
use super::{holds, pauses};
use crate::record::Nanos;

/// The share of the gaps that prefill must take, or of the whole time.
const PREFILL: (f64, f64) = (0.125, 0.25);
const QUEUE: f64 = 0.1;
/// Of the whole time for pauses that recur, and of the gaps for others, which a busy machine makes too.
const PAUSE: (f64, f64) = (0.01, 0.05);
/// Of a step.
pub const WRITING: f64 = 0.4;
/// Of TTFT, or of the gaps.
const NETWORK: (f64, f64) = (0.2, 0.02);
const LEAST_ROUND_TRIP: Nanos = Nanos::from_millis(1);
const CACHE_MISS: f64 = 0.05;
/// Of the events that are uncertain, or of the whole time that is send lag.
const CLIENT: f64 = 0.1;

struct Found {
    phase: Phase,
    sureness: Sureness,
    evidence: Evidence,
    signs: Vec<Sign>,
}

pub fn of(inquiry: &Inquiry<'_>, account: &Account, target: u8) -> Vec<Finding> {
    let judges = [prefill, queue, pause, front_end, nagle, buffering, network, cache_miss, client];
    let finding = |Found { phase, sureness, evidence, signs }| {
        let on = Use::Lost(evidence.cause());
        Finding {
            target,
            spent: account.spent(on),
            share: account.share(on, phase),
            phase,
            sureness,
            evidence,
            signs,
        }
    };
    judges.iter().filter_map(|judge| judge(inquiry, account)).map(finding).collect()
}

fn share(account: &Account, cause: Slowness, phase: Phase) -> f64 {
    account.share(Use::Lost(cause), phase)
}

fn of_request(stream: &Stream, at: Nanos, span: Nanos) -> Sign {
    Sign { at, span, request: Some(stream.index) }
}

fn of_step(step: &Step, span: Nanos) -> Sign {
    Sign { at: step.began, span, request: None }
}

fn prefill(inquiry: &Inquiry<'_>, account: &Account) -> Option<Found> {
    let (steps, limits) =
        (inquiry.steps.as_ref().ok()?, [(Phase::Gaps, PREFILL.0), (Phase::Whole, PREFILL.1)]);
    let (phase, _) = limits
        .into_iter()
        .find(|(phase, least)| share(account, Slowness::Prefill, *phase) >= *least)?;
    let long = || steps.all.iter().filter(|step| step.prefill > Nanos::ZERO);
    let signs =
        longest(long().filter(|step| step.waiting > 0).map(|step| of_step(step, step.duration())));
    let evidence = Evidence::Prefill {
        steps: long().count() as u64,
        chunks: long().filter(|step| step.firsts == 0).count() as u64,
        longest: signs.first().map_or(Nanos::ZERO, |sign| sign.span),
        usual: median(steps.all.iter().map(|step| step.duration() - step.prefill - step.pause))?,
    };
    Some(Found { phase, sureness: Sureness::Likely, evidence, signs })
}

fn queue(inquiry: &Inquiry<'_>, account: &Account) -> Option<Found> {
    let queue = inquiry
        .queue
        .as_ref()
        .filter(|_| share(account, Slowness::Queue, Phase::Whole) >= QUEUE)?;
    let waiters =
        || inquiry.streams.iter().zip(&queue.waits).filter(|(_, wait)| **wait > Nanos::ZERO);
    Some(Found {
        phase: Phase::Whole,
        sureness: if queue.is_sharp { Sureness::Likely } else { Sureness::Possible },
        evidence: Evidence::Queue {
            full_at: queue.slots,
            requests: waiters().count() as u64,
            median_wait: median(waiters().map(|(_, wait)| *wait))?,
        },
        signs: longest(waiters().map(|(stream, wait)| of_request(stream, stream.start, *wait))),
    })
}

fn pause(inquiry: &Inquiry<'_>, account: &Account) -> Option<Found> {
    let (all, period) = (&inquiry.pauses, pauses::period(&inquiry.pauses));
    let (phase, least) = match period.is_some() || pauses::recur(all) {
        true => (Phase::Whole, PAUSE.0),
        false => (Phase::Gaps, PAUSE.1),
    };
    let median = pauses::typical_length(all)?;
    (share(account, Slowness::Pause, phase) >= least).then(|| Found {
        phase,
        sureness: if period.is_some() && inquiry.steps.is_ok() {
            Sureness::Likely
        } else {
            Sureness::Possible
        },
        evidence: Evidence::Pause { count: all.len() as u64, median, period },
        signs: longest(all.iter().copied()),
    })
}

fn front_end(inquiry: &Inquiry<'_>, _: &Account) -> Option<Found> {
    let (per_event, writing_share, signs) = match (&inquiry.steps, inquiry.writer) {
        (Ok(steps), _) if steps.writing_share >= WRITING => {
            let shared = || steps.all.iter().filter(|step| step.streams > 1);
            let writing = |step: &Step| Sign {
                at: step.ended,
                span: step.written - step.ended,
                request: None,
            };
            let per_event =
                median(shared().map(|step| writing(step).span / (step.streams - 1).into()))?;
            (per_event, Some(steps.writing_share), longest(shared().map(writing)))
        }
        (_, Some(writer)) => (
            writer.per_event,
            None,
            longest(inquiry.streams.iter().map(|it| of_request(it, it.start, it.ttft()))),
        ),
        _ => return None,
    };
    let evidence = Evidence::FrontEnd { per_event, writing_share };
    Some(Found { phase: Phase::Whole, sureness: Sureness::Likely, evidence, signs })
}

fn nagle(inquiry: &Inquiry<'_>, _: &Account) -> Option<Found> {
    let held = inquiry.streams.iter().filter_map(|stream| inquiry.ack_wait(stream));
    let signs = Vec::from_iter(held.map(|it| it.wait));
    let evidence = Evidence::Nagle {
        replies: signs.len() as u64,
        median_wait: median(signs.iter().map(|it| it.span))?,
    };
    Some(Found { phase: Phase::Ttft, sureness: Sureness::Likely, evidence, signs: longest(signs) })
}

fn buffering(inquiry: &Inquiry<'_>, _: &Account) -> Option<Found> {
    let piles = inquiry.piles.as_ref()?;
    Some(Found {
        phase: Phase::Ttft,
        sureness: if piles.is_plain { Sureness::Likely } else { Sureness::Possible },
        evidence: Evidence::Buffering {
            events_at_once: piles.events_at_once,
            median_hold: piles.median_hold,
        },
        signs: piles.signs.clone(),
    })
}

fn network(inquiry: &Inquiry<'_>, account: &Account) -> Option<Found> {
    let (streams, round_trip) = (inquiry.streams, inquiry.round_trip);
    let is_far = round_trip >= LEAST_ROUND_TRIP
        && share(account, Slowness::Network, Phase::Ttft) >= NETWORK.0;
    let is_lossy = share(account, Slowness::Network, Phase::Gaps) >= NETWORK.1;
    let repairs = streams.iter().flat_map(|stream| holds::repairs(stream, inquiry.pace));
    let trips = streams
        .iter()
        .filter_map(|it| Some(of_request(it, it.start, it.round_trip.or(it.connect)?)));
    let lost_segments = streams.iter().map(|stream| u64::from(stream.lost_segments)).sum();
    (is_far || is_lossy).then(|| Found {
        phase: if is_lossy { Phase::Whole } else { Phase::Ttft },
        sureness: if is_lossy { Sureness::Likely } else { Sureness::Measured },
        evidence: Evidence::Network { round_trip, lost_segments },
        signs: if is_lossy { longest(repairs) } else { longest(trips) },
    })
}

fn cache_miss(inquiry: &Inquiry<'_>, account: &Account) -> Option<Found> {
    let misses = inquiry
        .misses
        .as_ref()
        .filter(|_| share(account, Slowness::CacheMiss, Phase::Whole) >= CACHE_MISS)?;
    Some(Found {
        phase: Phase::Whole,
        sureness: misses.sureness,
        evidence: misses.evidence,
        signs: misses.signs.clone(),
    })
}

fn client(inquiry: &Inquiry<'_>, account: &Account) -> Option<Found> {
    let (streams, uncertain_share) = (inquiry.streams, inquiry.uncertain_share);
    let send_lag: Nanos = streams.iter().map(|stream| stream.send_lag).sum();
    // Requests that are due at once can only leave one after another.
    let is_late = inquiry.is_load_doubted && send_lag.share_of(account.whole().total()) >= CLIENT;
    let doubts = streams.iter().flat_map(|stream| {
        let uncertain = stream.waits().filter(|(wait, it)| holds::is_uncertain(*wait, *it));
        let late = of_request(stream, stream.start - stream.send_lag, stream.send_lag);
        uncertain.map(|(_, it)| of_request(stream, it.at - it.slack(), it.slack())).chain([late])
    });
    (uncertain_share >= CLIENT || is_late).then(|| Found {
        phase: Phase::Whole,
        sureness: Sureness::Measured,
        evidence: Evidence::Client { uncertain_share, send_lag },
        signs: longest(doubts),
    })
}
