//! The answer of `tokenwire chart` in words: the choice under limits, or else who leads at which speed.

use super::Lines;
use super::choice::{Choice, Doubt};
use super::leaders::{Lead, Range, Rivalry};
use super::point::Point;
use crate::metrics::Total;
use crate::render::{Grid, GridRow, Statement, Tone, amount, listed, rounded};

/// The sentence names this many ranges of speed. The table has all.
const NAMED_RANGES: usize = 4;

pub fn of_choice(lines: &Lines, choice: &Choice<'_>, claim: &str) -> Statement {
    let words = choice_in_words(lines, choice, claim);
    match (choice.leader, choice.doubt) {
        (Some(_), None) => Statement::of_clause(Tone::Chosen, &words),
        (None, None) => Statement::of_own_words(Tone::Bad, &words),
        _ => Statement::of_own_words(Tone::Doubt, &words),
    }
}

/// `obstacle` is what makes the lines unfit to compare, if anything does.
pub fn of_ranges(lines: &Lines, ranges: &[Range], obstacle: Option<Doubt>) -> Statement {
    if let ([line], Some((speed, most))) = (&lines.all[..], lines.front().last()) {
        let (name, unit) = (line.name(), lines.throughput_unit());
        let (most, speed) = (rounded(*most), rounded(*speed));
        let words = format!("{name} serves up to {most} {unit}, at {speed} tokens/s per user");
        return Statement::of_clause(Tone::Plain, &words);
    }
    let (Some(slowest), Some(fastest)) = (ranges.first(), ranges.last()) else {
        let words = match obstacle {
            Some(doubt) => format!("the runs cannot tell who leads, since {}", why(lines, doubt)),
            None => "no point both is free of failures and has a speed per user".to_owned(),
        };
        return Statement::of_own_words(Tone::Doubt, &words);
    };
    let all_speeds = format!("{} to {}", rounded(slowest.from), rounded(fastest.until));
    let (mut sure, open): (Vec<&Range>, Vec<_>) =
        ranges.iter().partition(|it| it.lead.rivals.is_none());
    if sure.is_empty() {
        let words =
            format!("from {all_speeds} tokens/s per user, {}", lead_in_words(lines, &slowest.lead));
        let words = if open.len() == 1 {
            words
        } else {
            "no configuration clearly leads at any speed".to_owned()
        };
        return Statement::of_own_words(Tone::Doubt, &words);
    }
    sure.sort_by(|a, b| (b.until / b.from).total_cmp(&(a.until / a.from)));
    let unnamed = sure.split_off(sure.len().min(NAMED_RANGES));
    sure.sort_by(|a, b| a.from.total_cmp(&b.from));
    let clause = |(nth, range): (usize, &&Range)| {
        let (verb, unit) = if nth == 0 { (" leads", " tokens/s per user") } else { ("", "") };
        format!("{}{verb} from {}{unit}", lines.all[range.lead.leader].name(), speeds(range))
    };
    let rest = match (unnamed.is_empty(), open.is_empty()) {
        (false, _) => "; the table has the other speeds",
        (true, false) => "; at the other speeds the runs cannot tell",
        (true, true) => "",
    };
    let clauses = listed(&Vec::from_iter(sure.iter().enumerate().map(clause)));
    Statement::of_clause(Tone::Chosen, &format!("{clauses}{rest}"))
}

pub fn table_of_ranges(lines: &Lines, ranges: &[Range]) -> Option<Grid> {
    let row = |range: &Range| {
        let tone = if range.lead.rivals.is_some() { Tone::Doubt } else { Tone::Plain };
        GridRow { tone, ..vec![speeds(range), lead_in_words(lines, &range.lead)].into() }
    };
    let table = Grid::new(["Tokens/s per user", "Who serves the most"], ranges.iter().map(row));
    let legend = "Between two measured loads, throughput is read off a straight line.";
    (lines.all.len() > 1 && !ranges.is_empty()).then(|| table.titled("Leaders by speed", legend))
}

fn speeds(range: &Range) -> String {
    format!("{} to {}", rounded(range.from), rounded(range.until))
}

fn lead_in_words(lines: &Lines, Lead { leader, rivals }: &Lead) -> String {
    let leader = lines.all[*leader].name();
    let Some((rivals, rivalry)) = rivals else { return leader };
    let mut names = Vec::from_iter(rivals.iter().map(|nth| lines.all[*nth].name()));
    if *rivalry == Rivalry::NotPushed {
        return format!("{leader} leads so far; raise the load of {} to tell", listed(&names));
    }
    names.insert(0, leader);
    format!("{} are level", listed(&names))
}

/// The choice in words. `claim` is what is said of a leader that is beyond doubt, such as "costs the least".
pub fn choice_in_words(
    lines: &Lines,
    Choice { leader, doubt }: &Choice<'_>,
    claim: &str,
) -> String {
    let leader = leader.map(|(nth, point)| (lines.all[nth].name(), served(lines, point)));
    match (leader, doubt.map(|doubt| why(lines, doubt))) {
        (Some((name, served)), None) if lines.all.len() == 1 => {
            format!("{name} keeps the limits with up to {served}")
        }
        (Some((name, served)), None) => format!("{name} {claim} within the limits: {served}"),
        (Some((name, served)), Some(why)) => {
            format!("the runs cannot tell, since {why}. So far {name} leads, with {served}")
        }
        (None, Some(why)) => format!("the runs cannot tell, since {why}"),
        (None, None) => "no configuration met the limits at any of these loads".to_owned(),
    }
}

fn why(lines: &Lines, doubt: Doubt) -> String {
    let named = |nth: usize| lines.all[nth].name();
    match doubt {
        Doubt::OtherWork => "the workloads differ".to_owned(),
        Doubt::OtherUnits => {
            "only some files have a number of GPUs; give --gpus for each".to_owned()
        }
        Doubt::WithinNoise(nth) => {
            format!("{} is within the noise of the leader; add `sweep --repeat`", named(nth))
        }
        Doubt::LoadsTooFarApart(nth) => {
            format!("{} may serve more between two of its loads; try `capacity`", named(nth))
        }
        Doubt::NotPushed(nth) => {
            format!("{} was not pushed to the limits; raise its load", named(nth))
        }
        Doubt::LoadNotReached(nth) => format!(
            "{} never reached one of its loads; give it more prompts or sessions, or a rate more room under --max-concurrency",
            named(nth)
        ),
        Doubt::ClientLimited(nth) => {
            format!("{} has client-limited points; their verdicts say what to try", named(nth))
        }
        Doubt::Unjudged(nth) => {
            format!(
                "{} has a point that ended early, or whose file holds too little to judge it; run it again with `sweep` or --records",
                named(nth)
            )
        }
    }
}

fn served(lines: &Lines, point: &Point) -> String {
    let unit = lines.throughput_unit();
    let loads = [
        point.concurrency().map(|it| format!(" at concurrency {it}")),
        point.rate().map(|it| format!(" with {it} requests/s offered")),
    ];
    let total = |total| point.result.total(total).map(amount);
    let costs = [
        total(Total::CostPerMillionOutputTokens)
            .map(|it| format!(", at a cost of {it} per million output tokens")),
        total(Total::JoulesPerOutputToken).map(|it| format!(", with {it} J per output token")),
    ];
    let rest = String::from_iter(loads.into_iter().chain(costs).flatten());
    format!("{} {unit}{rest}", amount(point.throughput() / lines.divisor()(point)))
}
