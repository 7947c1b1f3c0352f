//! How many tokens a reply had, and which of its blank events were some of them.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::model::{Burst, Instant, Nanos, Record, Reply, Tokens, sequences};

/// Where a count of tokens came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CountSource {
    #[default]
    Usage,
    Tokenizer,
    Events,
}

/// Counts the tokens of a text, if there is a tokenizer.
pub type CountTokens<'a> = &'a (dyn Fn(&str) -> Option<Tokens> + Sync);

/// Counts the output, and leaves only token events in the reply's bursts.
pub(super) fn settle(record: &mut Record, count_tokens: CountTokens<'_>) -> (Tokens, CountSource) {
    let (reply, succeeded) = (&mut record.reply, record.outcome.is_success());
    // A failed reply's count enters no figure, and its text may be huge.
    let text =
        |reply: &Reply| succeeded.then(|| reply.other_text.unescape() + &reply.answer.unescape());
    let sure = reply.sure_events();
    let (output, source) = match reply.usage.output {
        Some(count) => {
            // In a whole reply of several choices, llama.cpp counts only the first.
            let all = Tokens(count.0.saturating_mul(reply.choices()));
            let in_text = (all > count).then(|| count_tokens(&text(reply)?)).flatten();
            match in_text.filter(|in_text| in_text.is_nearer(all, count)) {
                Some(in_text) => (in_text, CountSource::Tokenizer),
                None => (count, CountSource::Usage),
            }
        }
        None => match text(reply).and_then(|text| count_tokens(&text)) {
            Some(count) if count > Tokens::ZERO => (count, CountSource::Tokenizer),
            _ if sure == Tokens::ZERO && reply.met_its_limit() => {
                (Tokens::of(reply.blanks.len()).min(record.asked.output), CountSource::Events)
            }
            _ => (sure, CountSource::Events),
        },
    };
    if reply.blanks.is_empty() {
        return (output, source);
    }
    let mut needed = output - reply.unstreamed_reasoning - sure;
    if needed > Tokens::ZERO {
        // Events may hold several tokens each. Only outside ASCII can a blank be a part of the text.
        let in_text = text(reply).filter(|text| text.is_ascii()).and_then(|it| count_tokens(&it));
        needed = needed - (in_text.unwrap_or_default() - sure);
    }
    let candidates = Tokens::of(reply.blanks.iter().filter(|blank| blank.may_count).count());
    if source == CountSource::Usage && !reply.met_its_limit() && needed != candidates {
        // Most servers count the end of the sequence, which comes as the finish reason.
        needed = needed - Tokens::of(sequences(&reply.bursts).count());
    }
    keep_blanks(reply, needed);
    (output, source)
}

/// Keeps the `needed` blanks that came nearest before text, or else last.
fn keep_blanks(reply: &mut Reply, needed: Tokens) {
    let (mut blanks, bursts) = (std::mem::take(&mut reply.blanks), &mut reply.bursts);
    let (mut ranked, mut next_text) = (Vec::new(), None::<Instant>);
    let mut position: u64 = bursts.iter().map(|burst| u64::from(burst.events)).sum();
    for (nth, burst) in bursts.iter().enumerate().rev() {
        for from_last in 0..burst.events {
            position -= 1;
            let Some(blank) = blanks.pop_if(|blank| blank.position == position) else {
                next_text = Some(burst.stamp.at);
                continue;
            };
            let lead = next_text.map_or(Nanos::MAX, |text| text - burst.stamp.at);
            ranked.push((!blank.may_count, lead, Reverse(position), nth, from_last == 0));
        }
        next_text = next_text.filter(|_| !burst.opens_sequence);
    }
    ranked.sort_unstable();
    let kept = ranked.partition_point(|(is_no_token, ..)| !is_no_token).min(needed.as_usize());
    for &(.., nth, is_last) in &ranked[kept..] {
        bursts[nth].events -= 1;
        bursts[nth].last_is_exact &= !is_last;
    }
    let mut opens = false;
    let mut is_first = true;
    bursts.retain_mut(|burst: &mut Burst| {
        opens |= burst.opens_sequence;
        if burst.events > 0 {
            burst.opens_sequence = std::mem::take(&mut opens) & !std::mem::take(&mut is_first);
        }
        burst.events > 0
    });
}
