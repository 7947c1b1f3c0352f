//! The sentences of an explanation.

use crate::analysis::explain::explanation::{NoSteps, Steps, Use};
use crate::analysis::explain::finding::{Evidence, Finding, Phase, Sign, Slowness, Sureness};
use crate::render::percent;

pub fn name(cause: Slowness) -> &'static str {
    cause.into()
}

/// As in "prefill: new prompts stall … That takes 42.1% of the time between tokens".
pub fn claim(finding: &Finding, of_server: &str) -> String {
    let cause = finding.evidence.cause();
    let meaning = match cause {
        Slowness::Prefill => "new prompts stall the other requests",
        Slowness::Queue => "requests wait for a slot",
        Slowness::Pause => "every stream stops at once, and no prompt explains it",
        Slowness::FrontEnd => "writing the tokens holds them up",
        Slowness::Nagle => "tokens wait for an acknowledgement",
        Slowness::Buffering => "events are held back, and come in piles",
        Slowness::Network => "the network delays the tokens",
        Slowness::CacheMiss => "prefixes that were sent before cost as much as new ones",
        Slowness::Client => "the stamps or the load were not good enough to tell",
    };
    let phase = match finding.phase {
        Phase::Ttft => "the time to the first token",
        Phase::Gaps => "the time between tokens",
        Phase::Whole => "the requests' time",
    };
    let (sureness, share): (&str, _) = (finding.sureness.into(), percent(finding.share));
    format!("{}{of_server} ({sureness}): {meaning}; {share} of {phase}", name(cause))
}

pub fn basis(sureness: Sureness) -> &'static str {
    match sureness {
        Sureness::Measured => "It was counted, not inferred.",
        Sureness::Likely => "It is inferred from arrival times.",
        Sureness::Possible => "It is inferred, and another cause could look the same.",
    }
}

pub fn evidence(evidence: &Evidence) -> String {
    match *evidence {
        Evidence::Prefill { steps, chunks, longest, usual } => format!(
            "{steps} steps had prompts in them, {chunks} of them earlier chunks that gave no first token. \
             The longest took {longest}, where a usual step takes {usual}."
        ),
        Evidence::Queue { full_at, requests, median_wait } => format!(
            "The server is full at a batch of {full_at}. {requests} requests began only when another had ended, \
             after a median of {median_wait}."
        ),
        Evidence::Pause { count, median, period } => {
            let period = period.map_or("with no period".to_owned(), |it| format!("every {it}"));
            format!("{count} pauses of about {median}, {period}.")
        }
        Evidence::FrontEnd { per_event, writing_share: Some(share) } => {
            format!(
                "Events leave {per_event} apart, so writing takes {} of a step.",
                percent(share)
            )
        }
        Evidence::FrontEnd { per_event, writing_share: None } => format!(
            "Events leave {per_event} apart without a break, so their writer never catches up with the engine."
        ),
        Evidence::Nagle { replies, median_wait } => format!(
            "In {replies} replies, a token came {median_wait} after the head, which is the delay of an acknowledgement."
        ),
        Evidence::Buffering { events_at_once, median_hold } => {
            format!(
                "Events come {events_at_once:.1} at once, and the first of them about {median_hold} late."
            )
        }
        Evidence::Network { round_trip, lost_segments } => format!(
            "A round trip takes {round_trip}, and {lost_segments} segments were sent again or came out of order."
        ),
        Evidence::CacheMiss { repeated, missed } => {
            format!(
                "Of {repeated} input tokens that had been sent before, about {missed} were computed again."
            )
        }
        Evidence::Client { uncertain_share, send_lag } => format!(
            "{} of the stamps may be off by over half their gap, and sends were {send_lag} late in all.",
            percent(uncertain_share)
        ),
    }
}

pub fn moments(signs: &[Sign]) -> String {
    let moment = |Sign { at, span, request }: &Sign| {
        let request = request.map(|index| format!(" (request {index})")).unwrap_or_default();
        format!("{:.3} s for {span}{request}", at.as_secs_f64())
    };
    Vec::from_iter(signs.iter().map(moment)).join("; ")
}

pub fn steps(steps: &Result<Steps, NoSteps>) -> String {
    let steps = match steps {
        Ok(steps) => steps,
        Err(reason) => return format!("none can be read. {}", no_steps(*reason)),
    };
    let Steps { count, median, largest_batch, .. } = steps;
    let costs = [("A stream", steps.per_stream), ("A prefilled token", steps.per_prefilled_token)];
    let costs =
        costs.map(|(what, cost)| cost.map(|it| format!(" {what} adds {it}.")).unwrap_or_default());
    format!(
        "{count}, with a median of {median} and up to {largest_batch} streams.{}",
        costs.concat()
    )
}

pub fn no_steps(reason: NoSteps) -> String {
    match reason {
        NoSteps::TooFewTogether => {
            "Too few streams ran together, or too briefly, to show a common clock."
        }
        NoSteps::OwnTime => "The streams keep their own time.",
        NoSteps::SeveralEngines(count) => {
            return format!(
                "This address seems to hide about {count} engines; try each one's own."
            );
        }
        NoSteps::SeveralTokensPerEvent => {
            "Each event has several tokens, so a stream may skip steps. A run with a stream interval \
             of 1 would show the steps, and whether their writer keeps up."
        }
        NoSteps::WriterBehind => "The pace of the tokens is their writer's.",
        NoSteps::Buffered => "The events come in piles.",
        NoSteps::WholeReplies => {
            "Each reply came all at once: the server is that fast, or a proxy holds whole replies. \
             Replies of different lengths (--random-range-ratio 0.5) tell the two apart."
        }
        NoSteps::UncertainStamps => "The stamps are too uncertain.",
    }
    .to_owned()
}

pub fn use_key(on: Use) -> &'static str {
    match on {
        Use::UsualPace => "usual_pace",
        Use::OwnPrompt => "own_prompt",
        Use::Lost(cause) => name(cause),
        Use::Unexplained => "unexplained",
    }
}
