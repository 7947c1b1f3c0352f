//! The `--html` page of an explanation. The charts are thinned, so its size does not grow with the run.

mod cards;
mod step_times;
mod timeline;

pub use self::cards::card;
use super::{Explained, MIN_SHOWN_SHARE, tails};
use crate::analysis::explain::{Breakdown, Category, Phase};
use crate::render::{self, Document, Statement, Tone};

/// Only this many engines get charts. Those with findings come first.
const MAX_ENGINES: usize = 8;

pub fn build(explained: &Explained<'_>) -> Document {
    let (explanation, facts) = (explained.explanation, &explained.run.facts);
    let (findings, engines) = (&explanation.findings, 0..explained.engines().len());
    let mut drawn = Vec::from_iter(engines.clone());
    drawn.sort_by_key(|nth| findings.iter().position(|it| it.engine == *nth).unwrap_or(usize::MAX));
    let undrawn = drawn.split_off(drawn.len().min(MAX_ENGINES)).len();
    let mut notes = Vec::from_iter(engines.map(|nth| explained.steps_summary(nth)));
    notes.extend(explained.caveats());
    notes.extend((undrawn > 0).then(|| format!("Another {undrawn} engines have no charts.")));
    let cards = findings.iter().zip(1..).map(|(it, rank)| card(explained, it, &format!("{rank}.")));
    let in_words = |category: &Category| category.in_words().to_owned();
    let sentences = explanation
        .tails
        .iter()
        .map(|tail| tails::sentence(tail, |it| it.in_words().to_lowercase()));
    let worst = tails::table(explained, in_words)
        .map(|table| table.titled("The slowest requests", Vec::from_iter(sentences).join(" ")));
    let time = (!drawn.is_empty()).then(|| explained.breakdown_table(in_words));
    let titles = match drawn.len() {
        0 | 1 => ["Time to the first token", "Time between tokens"],
        _ => ["Time to the first token, on all engines", "Time between tokens, on all engines"],
    };
    let breakdown = explanation.breakdown();
    let bars = titles
        .into_iter()
        .zip([Phase::Ttft, Phase::Gaps])
        .map(|(title, phase)| bars(explained, title, &breakdown, phase));
    Document {
        title: format!("tokenwire explain: {}", facts.label.as_ref().unwrap_or(&facts.model_id)),
        answer: answer(explained),
        verdict: (&explained.run.verdict()).into(),
        cards: cards.collect(),
        breakdowns: bars.collect(),
        lead_charts: drawn
            .iter()
            .map(|nth| timeline::chart(explained, *nth, drawn.len()))
            .collect(),
        tables: worst.into_iter().chain(time).collect(),
        sections: vec![(
            "Steps",
            drawn.iter().filter_map(|nth| step_times::chart(explained, *nth)).collect(),
        )],
        notes,
        command: facts.command.clone(),
        ..Document::default()
    }
}

fn answer(explained: &Explained<'_>) -> Statement {
    let (explanation, run) = (explained.explanation, explained.run);
    let Some(first) = explanation.findings.first() else {
        if let Some(tail) = explanation.tails.iter().find(|it| it.is_long() && !it.is_opening_burst)
        {
            let (metric, threshold, median) = (tail.metric, tail.threshold, tail.median);
            let words = format!(
                "No known cause explains a {metric} of {threshold} or more in the slowest requests, against a median of {median}"
            );
            return Statement::of_clause(Tone::Doubt, &words);
        }
        let has_steps = !explanation.engines.is_empty()
            && explanation.engines.iter().all(|it| it.steps.is_ok());
        let tone = match run.has_success() {
            true if has_steps && run.verdict().is_good() => Tone::Good,
            true => Tone::Doubt,
            false => Tone::Bad,
        };
        return Statement::new(tone, explained.without_findings());
    };
    let (of_engine, confidence) = (explained.of_engine(first.engine), first.diagnosis.confidence);
    let finding = format!(
        "the main finding{of_engine} is that {}, which takes {} ({confidence})",
        first.meaning(),
        first.cost()
    );
    match run.is_client_limited() {
        true => Statement::of_clause(
            Tone::Doubt,
            &format!("The client did not keep up, so this may be its doing: {finding}"),
        ),
        false => Statement::of_own_words(cards::tone(first), &finding),
    }
}

/// Each category's share of the time in `phase`, with the largest first.
fn bars(
    explained: &Explained<'_>,
    title: &'static str,
    breakdown: &Breakdown,
    phase: Phase,
) -> render::Breakdown {
    let part = |category: &Category| {
        let findings = &explained.explanation.findings;
        let is_found = findings.iter().any(|it| Category::Lost(it.cause) == *category);
        let tone = if is_found { Tone::Bad } else { Tone::Plain };
        (category.in_words().to_owned(), breakdown.share(*category, phase), tone)
    };
    let mut parts = Vec::from_iter(breakdown.0.keys().map(part));
    parts.retain(|(_, share, _)| *share >= MIN_SHOWN_SHARE);
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    render::Breakdown { title, parts }
}
