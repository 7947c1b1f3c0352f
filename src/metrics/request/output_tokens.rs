//! Counts a reply's output tokens, and decides which of its blank events were tokens.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::record::{Burst, Instant, Nanos, Record, Reply, Tokens, event_count, sequences};

/// Few texts have fewer bytes per token than this, on average.
const LEAST_BYTES_PER_TOKEN: u64 = 3;
/// Most texts have at least this many bytes per token.
const USUAL_BYTES_PER_TOKEN: u64 = 4;
/// An allowance for tokens without text: a template's markers around reasoning, and the end of a
/// sequence.
const MARKER_TOKENS: Tokens = Tokens(8);
/// An allowance for the tokens that a template puts around a tool call, which have no text either.
pub const CALL_FRAME_TOKENS: Tokens = Tokens(32);

/// Where the count of a reply's output tokens came from.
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

/// Counts the output tokens of `record`, and removes from its bursts the blank events that were not
/// tokens.
pub fn count_output(record: &mut Record, count_tokens: CountTokens<'_>) -> (Tokens, CountSource) {
    let (reply, succeeded) = (&mut record.reply, record.outcome.is_success());
    // A failed reply's count enters no figure, and its text may be huge.
    let text =
        |reply: &Reply| succeeded.then(|| reply.other_text.unescape() + &reply.answer.unescape());
    let (output, source) = count(reply, record.asked.output, |reply| count_tokens(&text(reply)?));
    if succeeded && source == CountSource::Usage {
        find_withheld(reply, output, count_tokens);
    }
    forget_shared_running_usage(reply, output);
    if reply.blanks.is_empty() {
        return (output, source);
    }
    let sure = reply.sure_events();
    let mut needed = output - reply.unstreamed_reasoning - sure;
    if needed > Tokens::ZERO {
        // Events may hold several tokens each, and tokens that the text accounts for need no blank
        // event. That is certain only for ASCII, since elsewhere a blank may be half a character.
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

/// Counts the output by the usage, else by `count_text`, else by the token events.
fn count(
    reply: &Reply,
    limit: Tokens,
    count_text: impl Fn(&Reply) -> Option<Tokens>,
) -> (Tokens, CountSource) {
    if let Some(usage) = reply.usage.output {
        let of_all_choices = Tokens(usage.0.saturating_mul(reply.choices()));
        let in_text =
            may_count_one_choice(reply, usage, limit).then(|| count_text(reply)).flatten();
        return match in_text.filter(|in_text| in_text.is_nearer(of_all_choices, usage)) {
            Some(in_text) => (in_text, CountSource::Tokenizer),
            None => (usage, CountSource::Usage),
        };
    }
    match count_text(reply) {
        Some(in_text) if in_text > Tokens::ZERO => (in_text, CountSource::Tokenizer),
        _ if reply.sure_events() == Tokens::ZERO && reply.met_its_limit() => {
            let blanks = Tokens::of(reply.blanks.len());
            (if limit == Tokens::ZERO { blanks } else { blanks.min(limit) }, CountSource::Events)
        }
        _ => (reply.sure_events(), CountSource::Events),
    }
}

/// Whether the usage `count` may cover only one of several choices, as in llama.cpp's replies that
/// are not streamed.
///
/// If so, the text is counted instead. But the tokenizer may be another model's, so `count` stands
/// wherever the events or the output limit show that it is the total.
fn may_count_one_choice(reply: &Reply, count: Tokens, limit: Tokens) -> bool {
    let (choices, sure) = (reply.choices(), reply.sure_events());
    let ends_a_sequence = || reply.last_bursts().any(|last| last.tokens_so_far == count);
    choices > 1
        && count.0 != limit.0.saturating_mul(choices)
        && (count <= limit || reply.answer.unescape().is_ascii())
        && (count < sure
            || sure == Tokens(choices)
            || (count.0 > reply.token_events() + choices && ends_a_sequence()))
}

/// Clears a running usage that counts all sequences together, since it says nothing about any one
/// of them.
fn forget_shared_running_usage(reply: &mut Reply, output: Tokens) {
    let sum: Tokens = reply.last_bursts().map(|last| last.tokens_so_far).sum();
    if reply.last_bursts().count() > 1 && sum > output {
        reply.bursts.iter_mut().for_each(|burst| burst.tokens_so_far = Tokens::ZERO);
    }
}

/// Looks for tokens that the usage counts, but that neither events nor text account for.
///
/// If the reply reasons and its usage does not count reasoning separately, they are taken as
/// unstreamed reasoning. Otherwise the reply is only marked, since nothing says when they were
/// generated.
fn find_withheld(reply: &mut Reply, output: Tokens, count_tokens: CountTokens<'_>) {
    let frame = reply.first_call.map_or(Tokens::ZERO, |_| CALL_FRAME_TOKENS);
    let streamed =
        output - reply.unstreamed_reasoning - Tokens((MARKER_TOKENS + frame).0 * reply.choices());
    // Another model's tokenizer easily differs by a quarter.
    let exceeds = |tokens: u64, by_one_in: u64| streamed.0 > tokens + tokens / by_one_in;
    let texts = [&reply.answer, &reply.other_text];
    let [answer_bytes, other_bytes] = texts.map(|text| text.as_bytes().len() as u64);
    let (bytes, events) = (answer_bytes + other_bytes, reply.token_events());
    let is_plausible = streamed.0 <= bytes / USUAL_BYTES_PER_TOKEN && !reply.reasoned;
    if !exceeds(events, 4) || is_plausible || !reply.audio.is_empty() {
        return;
    }
    let counted = count_tokens(&texts[0].unescape()).zip(count_tokens(&texts[1].unescape()));
    let in_text =
        counted.map_or(bytes / LEAST_BYTES_PER_TOKEN, |(answer, other)| (answer + other).0);
    let is_unsplit = reply.usage.reasoning.is_none() && exceeds(in_text.max(events), 2);
    let Some(reasoning_bytes) = reply.reasoning_bytes.filter(|_| is_unsplit) else {
        reply.has_tokens_beyond_text = exceeds(in_text, 4);
        return;
    };
    let [answer, other] = counted.map_or(
        [answer_bytes, other_bytes].map(|bytes| bytes / USUAL_BYTES_PER_TOKEN),
        |(answer, other)| [answer.0, other.0],
    );
    let said = answer
        + other.saturating_mul(other_bytes.saturating_sub(reasoning_bytes)) / other_bytes.max(1);
    let answering = sequences(&reply.bursts).enumerate().flat_map(|(nth, sequence)| {
        let from = reply.choice_times.get(nth).map_or(reply.first_answer, |own| own.first_answer);
        sequence.iter().filter(move |burst| from.is_some_and(|from| burst.stamp.at >= from))
    });
    let answer_events = answering.map(|burst| u64::from(burst.events)).sum::<u64>();
    // With an event for each token, the events are the better count.
    let said = if said <= answer_events + answer_events / 4 { answer_events } else { said };
    reply.unstreamed_reasoning = output - Tokens(said);
}

/// Keeps `needed` of the blank events as token events, and removes the others from the bursts. It
/// prefers the blanks that came most shortly before text, and then the latest ones.
fn keep_blanks(reply: &mut Reply, needed: Tokens) {
    let (mut blanks, bursts) = (std::mem::take(&mut reply.blanks), &mut reply.bursts);
    let (mut ranked, mut next_text) = (Vec::new(), None::<Instant>);
    let mut position = event_count(bursts);
    for (nth, burst) in bursts.iter().enumerate().rev() {
        for from_last in 0..burst.events {
            position -= 1;
            let Some(blank) = blanks.pop_if(|blank| blank.position == position) else {
                next_text = Some(burst.stamp.at);
                reply.first_sure_event = reply.first_sure_event.into_iter().chain(next_text).min();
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
    {
        let mut are_left = sequences(bursts).map(|it| it.iter().any(|burst| burst.events > 0));
        reply.choice_times.retain(|_| are_left.next() == Some(true));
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
