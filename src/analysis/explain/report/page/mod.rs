//! The `--html` page of an explanation. The charts are thinned, so its size does not grow with the run.

mod cards;
mod step_times;
mod timeline;

pub use self::cards::card;
use super::{Explained, MIN_SHOWN_SHARE};
use crate::analysis::explain::{Breakdown, Category, Phase};
use crate::render::{self, Document, Statement, Tone, percent};

/// Only this many servers get charts. Those with findings come first.
const MAX_SERVERS: usize = 8;

pub fn build(explained: &Explained<'_>) -> Document {
    let (findings, facts) = (&explained.explanation.findings, &explained.run.facts);
    let mut drawn = Vec::from_iter(explained.servers());
    let rank_of = |target| findings.iter().position(|it| it.target == target).unwrap_or(usize::MAX);
    drawn.sort_by_key(|server| rank_of(server.target));
    let undrawn = drawn.split_off(drawn.len().min(MAX_SERVERS)).len();
    let mut notes =
        Vec::from_iter(explained.servers().iter().map(|it| explained.steps_summary(it)));
    notes.extend(explained.caveats());
    notes.extend((undrawn > 0).then(|| format!("Another {undrawn} servers have no charts.")));
    let cards = findings.iter().zip(1..).map(|(it, rank)| card(explained, it, &format!("{rank}.")));
    let timelines = drawn.iter().map(|it| timeline::chart(explained, it, drawn.len()));
    let breakdown = explained.explanation.breakdown();
    Document {
        title: format!("tokenwire explain: {}", facts.label.as_ref().unwrap_or(&facts.model_id)),
        answer: answer(explained),
        verdict: (&explained.run.verdict()).into(),
        cards: cards.collect(),
        breakdowns: [
            ("Time to the first token", Phase::Ttft),
            ("Time between tokens", Phase::Gaps),
        ]
        .map(|(title, phase)| bars(explained, title, &breakdown, phase))
        .into(),
        lead_charts: timelines.collect(),
        tables: vec![explained.breakdown_table(|category| category.in_words().to_owned())],
        sections: vec![(
            "Steps",
            drawn.iter().filter_map(|it| step_times::chart(explained, it)).collect(),
        )],
        notes,
        command: facts.command.clone(),
        ..Document::default()
    }
}

fn answer(explained: &Explained<'_>) -> Statement {
    let Some(first) = explained.explanation.findings.first() else {
        let servers = explained.servers();
        let tone = match servers.iter().all(|server| server.steps.is_ok()) {
            _ if servers.is_empty() => Tone::Bad,
            true if explained.run.verdict().is_good() => Tone::Good,
            _ => Tone::Doubt,
        };
        return Statement::new(tone, explained.without_findings());
    };
    let (cause, diagnosis, share) = (first.cause, &first.diagnosis, percent(first.share));
    let clause = format!(
        "The main finding{} is that {cause}, which takes {share} of {} ({})",
        explained.of_server(first.target),
        diagnosis.phase,
        diagnosis.confidence
    );
    Statement::of_clause(Tone::Bad, &clause)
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
