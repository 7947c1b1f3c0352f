//! Words for replies whose events are not one token each, with the figures that this touches.

use crate::metrics::{CrossCheck, Discord};

pub(super) fn about(check: &CrossCheck) -> impl Iterator<Item = String> {
    let note = |discord: Discord, words: &dyn Fn(u64, u64, f64) -> String| {
        let Discord { requests, token_events, tokens } = discord;
        (requests > 0).then(|| {
            format!(
                "{requests} replies {}",
                words(token_events, tokens.0, tokens.as_f64() / token_events as f64)
            )
        })
    };
    let remedy = match check.packed_without_running_usage.requests {
        0 => "",
        _ => {
            " Without running usage, decode speed takes the first event for one token, and peak \
             throughput spreads tokens evenly; and if some of the tokens were reasoning that the server \
             withheld, TPOT and decode speed are too fast. Ask for continuous_usage_stats in --extra-body, \
             if the server has it."
        }
    };
    [
        note(check.more_events_than_tokens, &|events, tokens, _| {
            format!(
                "had {events} token events, but their usage counts only {tokens} tokens; both cannot be right. \
                 If the usage is wrong, output tokens, their throughput and decode speed are too low, and TPOT too \
                 high. If events split tokens, ITL is too low."
            )
        }),
        note(check.more_tokens_than_text, &|events, tokens, _| {
            format!(
                "have a usage of {tokens} tokens, far more than the text of their {events} events has. The rest \
                 was withheld, as reasoning often is, or the usage is wrong. Output tokens and their throughput \
                 include it; TTFT and ITL do not, and TPOT and decode speed may be far too fast."
            )
        }),
        note(check.packed, &|_, _, each| {
            format!(
                "have several tokens an event, {each:.1} on average, so ITL is the gap between events and not \
                 between tokens.{remedy}"
            )
        }),
        note(check.unstreamed_reasoning, &|_, tokens, _| {
            format!(
                "count {tokens} tokens of reasoning that was never streamed, or only summarised. Output tokens \
                 and their throughput include them; TPOT and decode speed are those of the answer."
            )
        }),
        note(check.estimated_reasoning, &|_, _, _| {
            "do not say how many of their tokens were reasoning, so all that their answer's text does not \
             account for was taken for it. Their TPOT and decode speed are estimates, as good as --tokenizer \
             fits the model."
                .to_owned()
        }),
        note(check.opened_by_empty_event, &|_, _, _| {
            "have their TTFT at an empty event, which the output count needs for a hidden token. If it was a \
             keep-alive, TTFT is too low and TPOT too high."
                .to_owned()
        }),
    ]
    .into_iter()
    .flatten()
}
