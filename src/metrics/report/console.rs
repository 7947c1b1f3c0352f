//! The console report: vLLM's table, then what needs attention, the verdict, the failures and the notes.

use super::{breakdowns, client, server, steady};
use crate::metrics::audit::{Cause, Scope, uncertain_figure_name};
use crate::metrics::figure::{Descriptor, Statistic};
use crate::metrics::latency::Distribution;
use crate::metrics::metric::Metric;
use crate::metrics::names::{costs, label_ending, names};
use crate::metrics::result::RunResult;
use crate::protocol::hint_for;
use crate::record::{Nanos, ReplyKind};
use crate::render::Table;

/// The whole report. `is_verbose` adds the steady state, the confidence intervals and the self-audit.
pub fn text(result: &RunResult, is_verbose: bool) -> String {
    let (mut table, summary) = (Table::default(), &result.summary);
    write_totals(&mut table, result);
    for (metric, distribution) in summary.distributions() {
        write_distribution(&mut table, metric, &distribution);
    }
    server::write_speculation(&mut table, result);
    write_sessions(&mut table, result);
    table.title("", '=');
    breakdowns::write_groups(&mut table, result);
    if is_verbose || summary.audit.has_uncertain_figure_in(Scope::Steady) {
        steady::write_steady_state(&mut table, summary);
    }
    if is_verbose {
        steady::write_intervals(&mut table, summary);
    }
    server::write_metrics(&mut table, result);
    breakdowns::write_ranks(&mut table, result);
    if is_verbose {
        table.title("Client", '-');
    }
    costs(result).for_each(|(name, value)| table.row(&format!("{name}:"), value));
    client::write_notable(&mut table, result);
    if is_verbose {
        client::write_audit(&mut table, result);
    }
    write_uncertain_figure(&mut table, result);
    table.line(format_args!("Verdict: {}", result.verdict()));
    write_failures(&mut table, result);
    result.later_notes().iter().for_each(|note| table.line(format_args!("Note: {note}")));
    table.into_text()
}

/// Writes each class of failure, with the server's messages and a hint at the remedy if one is known.
fn write_failures(table: &mut Table, result: &RunResult) {
    for (class, group) in &result.counts().failures {
        table.line(format_args!("Failed, {class}: {} requests", group.count));
        group.messages.iter().for_each(|message| table.line(format_args!("    {message}")));
        if let Some(hint) = group.messages.iter().find_map(|message| hint_for(*class, message)) {
            hint.split(". ").for_each(|sentence| table.line(format_args!("    {sentence}.")));
        }
    }
}

/// Writes the figure that the verdict calls into doubt, unless the table already shows that figure.
fn write_uncertain_figure(table: &mut Table, result: &RunResult) {
    let summary = &result.summary;
    let Some(&Cause::UncertainFigure { scope, metric, descriptor, reported, .. }) =
        summary.audit.causes.first()
    else {
        return;
    };
    let is_in_table = match descriptor {
        Descriptor::Of(Statistic::Percentile(at)) => {
            result.facts.selection.percentiles.contains(&at)
        }
        Descriptor::Of(_) => true,
        Descriptor::Deviation => false,
    };
    if !(scope == Scope::Run && summary.reports(metric) && is_in_table) {
        let figure = uncertain_figure_name(scope, metric, descriptor, &result.facts);
        table.number(&format!("In doubt, {figure} (ms):"), Some(reported.as_millis_f64()));
    }
}

/// Writes the counts and throughputs at the head of the table, under vLLM's labels.
fn write_totals(table: &mut Table, result: &RunResult) {
    let (facts, summary) = (&result.facts, &result.summary);
    let counts = &summary.counts;
    table.title(" Serving Benchmark Result ", '=');
    table.row("Successful requests:", counts.completed);
    table.row("Failed requests:", counts.failed);
    if counts.interrupted > 0 {
        table.row("Interrupted requests:", counts.interrupted);
    }
    if counts.cancelled > 0 {
        table.row("Cancelled requests:", counts.cancelled);
    }
    if let Some(limit) = facts.max_concurrency {
        table.row("Maximum request concurrency:", limit);
    }
    if let Some(rate) = facts.pace.rate() {
        table.number("Request rate configured (RPS):", Some(rate.0));
    }
    table.number("Benchmark duration (s):", Some(summary.duration.as_secs_f64()));
    table.row("Total input tokens:", counts.input_tokens);
    let output = facts.output;
    let has_tokens = matches!(output, ReplyKind::Text | ReplyKind::TextAndAudio);
    if has_tokens {
        table.row("Total generated tokens:", counts.output_tokens);
    }
    table.number("Request throughput (req/s):", summary.request_throughput());
    if output == ReplyKind::Numbers {
        table.number("Input throughput (inputs/s):", summary.sequence_throughput());
    }
    if summary.good_requests.is_some() {
        table.number("Request goodput (req/s):", summary.request_goodput());
    }
    if has_tokens {
        table.number("Output token throughput (tok/s):", summary.output_throughput());
        let peak_output = summary.peak_output.map(|tokens| tokens.as_f64());
        table.number("Peak output token throughput (tok/s):", peak_output);
    }
    if output != ReplyKind::Numbers {
        table.number("Peak concurrent requests:", Some(summary.peak_concurrency as f64));
    }
    if counts.input_audio > Nanos::ZERO {
        table.number("RTFx (Inverse Real-Time Factor):", Some(summary.rtfx()));
    }
    table.number("Total token throughput (tok/s):", summary.total_token_throughput());
    if counts.audio_duration > Nanos::ZERO {
        table.number(
            "Total audio duration generated (s):",
            Some(counts.audio_duration.as_secs_f64()),
        );
        table.row("Total audio frames generated:", counts.audio_frames);
        table.number("Audio throughput (audio s/s):", summary.audio_throughput());
    }
}

/// Writes one metric's block, with its mean, its median and the percentiles that were asked for.
fn write_distribution(table: &mut Table, metric: Metric, distribution: &Distribution<f64>) {
    let ((title, name), unit) = (names(metric), label_ending(metric.unit()));
    table.title(title, '-');
    let mut row =
        |statistic: &str, value| table.number(&format!("{statistic} {name}{unit}:"), value);
    row("Mean", distribution.mean);
    row("Median", distribution.median);
    for (percent, value) in &distribution.percentiles {
        row(&format!("P{percent}"), *value);
    }
}

fn write_sessions(table: &mut Table, result: &RunResult) {
    let Some(sessions) = &result.summary.sessions else { return };
    table.title("Sessions", '-');
    table.row("Whole sessions:", format_args!("{} of {}", sessions.completed, sessions.begun));
    for (name, time) in
        [("session time", &sessions.time), ("time without pauses", &sessions.active_time)]
    {
        for (statistic, span) in [("Mean", time.mean), ("Median", time.median), ("P99", time.p99)] {
            table.number(&format!("{statistic} {name} (s):"), span.map(Nanos::as_secs_f64));
        }
    }
}
