//! The console report: vLLM's table, then what needs attention, the verdict, the failures and the notes.

use std::fmt::{self, Display};

use super::{Report, client};
use crate::metrics::audit::{Cause, Scope, doubted_figure};
use crate::metrics::figure::{Aspect, Statistic};
use crate::metrics::latency::Distribution;
use crate::metrics::metric::Metric;
use crate::metrics::names::{costs, label_ending, names};
use crate::protocol::hint_for;
use crate::record::{Nanos, ReplyKind};
use crate::render::Table;

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut table, summary) = (Table::default(), &self.outcome.summary);
        self.totals(&mut table);
        for (metric, distribution) in summary.distributions() {
            block(&mut table, metric, &distribution);
        }
        self.write_speculation(&mut table);
        self.write_sessions(&mut table);
        table.title("", '=');
        self.write_groups(&mut table);
        if self.is_verbose || summary.audit.doubts(Scope::Steady) {
            self.write_steady_state(&mut table);
        }
        if self.is_verbose {
            self.write_intervals(&mut table);
        }
        self.write_server(&mut table);
        self.write_ranks(&mut table);
        if self.is_verbose {
            table.title("Client", '-');
        }
        costs(self.outcome).for_each(|(name, value)| table.row(&format!("{name}:"), value));
        client::write_notable(&mut table, self.outcome);
        if self.is_verbose {
            client::write_audit(&mut table, self.outcome);
        }
        self.write_doubted_figure(&mut table);
        table.line(format_args!("Verdict: {}", self.outcome.verdict()));
        for (class, group) in &summary.counts.failures {
            table.line(format_args!("Failed, {class}: {} requests", group.count));
            group.messages.iter().for_each(|message| table.line(format_args!("    {message}")));
            if let Some(hint) = group.messages.iter().find_map(|message| hint_for(*class, message))
            {
                hint.split(". ").for_each(|sentence| table.line(format_args!("    {sentence}.")));
            }
        }
        self.outcome.later_notes().iter().for_each(|note| table.line(format_args!("Note: {note}")));
        f.write_str(&table.into_text())
    }
}

impl Report<'_> {
    /// The figure that the verdict doubts, unless the table above has it.
    fn write_doubted_figure(&self, table: &mut Table) {
        let summary = &self.outcome.summary;
        let Some(&Cause::Doubt { scope, metric, aspect, reported, .. }) =
            summary.audit.causes.first()
        else {
            return;
        };
        let is_asked_for = |(own, distribution): (Metric, Distribution<f64>)| {
            own == metric
                && match aspect {
                    Aspect::Of(Statistic::Percentile(percent)) => {
                        distribution.percentiles.iter().any(|(own, _)| *own == percent)
                    }
                    Aspect::Of(_) => true,
                    Aspect::Deviation => false,
                }
        };
        if scope != Scope::Run || !summary.distributions().any(is_asked_for) {
            let figure = doubted_figure(scope, metric, aspect, self.facts());
            table.number(&format!("In doubt, {figure} (ms):"), Some(reported.as_millis_f64()));
        }
    }

    fn totals(&self, table: &mut Table) {
        let (facts, summary) = (self.facts(), &self.outcome.summary);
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
        let output = self.facts().output;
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
}

fn block(table: &mut Table, metric: Metric, distribution: &Distribution<f64>) {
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
