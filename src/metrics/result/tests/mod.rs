//! Tests of the verdicts of runs and studies.

use crate::metrics::audit::{Cause, Lateness, NoPackets, Scope, Shortfall};
use crate::metrics::figure::{Descriptor, Figure, Statistic, Total};
use crate::metrics::latency::{Backlog, NoSteadyState};
use crate::metrics::limits::assertion;
use crate::metrics::metric::Metric;
use crate::metrics::report::Report;
use crate::metrics::result::{RunResult, Stop, verdict_of_runs};
use crate::record::ConcernKind::{self, *};
use crate::record::{Nanos, Pace, Rate, Verdict};

fn run(completed: u64, failed: u64) -> RunResult {
    let mut run = RunResult::default();
    (run.summary.counts.completed, run.summary.counts.failed) = (completed, failed);
    run.summary.audit.has_figures = completed > 0;
    run.summary.figures = vec![(Figure::Total(Total::Failed), Some(failed as f64))];
    run
}

fn kinds(verdict: &Verdict) -> Vec<ConcernKind> {
    verdict.concerns().iter().map(|concern| concern.kind).collect()
}

fn doubt(scope: Scope, descriptor: Descriptor) -> Cause {
    let (reported, by) = (Nanos::from_millis(123), Nanos::from_millis(45));
    Cause::UncertainFigure {
        late: Lateness::Reads,
        scope,
        metric: Metric::Tpot,
        descriptor,
        reported,
        by,
    }
}

#[test]
fn only_a_run_without_any_concern_is_vouched_for() {
    let sound = run(50, 0).verdict();
    assert!(sound.is_good());
    assert_eq!(sound.to_string(), "the figures describe the server, not the client.");

    let failing = run(23, 27).verdict();
    assert!(!failing.is_good());
    assert_eq!(
        failing.to_string(),
        "27 of 50 requests failed (54.0%), and the figures leave them out. \
         The self-audit found no fault in the client."
    );
    assert_eq!(kinds(&run(0, 4).verdict()), [NoSuccess]);
}

#[test]
fn the_worst_news_comes_first() {
    let troubled = |failed| {
        let mut run = run(1000, failed);
        run.facts.selection.assertions = vec![assertion("failed=0").unwrap()];
        run.summary.audit.causes = vec![Cause::AggregatorBehind];
        run.summary.audit.shortfall = Some(Shortfall::Concurrency { asked: 8, peak: 2 });
        run
    };
    assert_eq!(
        kinds(&troubled(100).verdict()),
        [BrokenLimit, Failures, ClientLimited, LoadNotReached]
    );
    assert_eq!(
        kinds(&troubled(1).verdict()),
        [BrokenLimit, ClientLimited, LoadNotReached, Failures]
    );
    let interrupted = RunResult { stop: Some(Stop::Interrupted), ..troubled(0) }.verdict();
    assert_eq!(kinds(&interrupted), [Partial, ClientLimited]);
    assert!(interrupted.kept_limits.is_empty());
    assert!(troubled(0).verdict().to_string().ends_with("These limits were kept: failed=0."));
}

#[test]
fn goodput_is_judged_with_the_wait_before_sending() {
    let with_goodput = |good, from_schedule| {
        let mut run = run(100, 0);
        let totals = [
            (Total::RequestThroughput, 10.0),
            (Total::RequestGoodput, good),
            (Total::RequestGoodputFromSchedule, from_schedule),
        ];
        run.summary.figures.extend(totals.map(|(total, it)| (Figure::Total(total), Some(it))));
        run.verdict()
    };
    assert!(with_goodput(9.95, 9.95).is_good());
    assert!(with_goodput(10.0, 4.0).to_string().starts_with(
        "60.0% of the successful requests missed the --goodput limits, counted from the schedule."
    ));
}

#[test]
fn a_server_falls_behind_only_if_its_latency_grows_markedly_under_a_rate() {
    let falls_behind = |pace, to| {
        let (mut run, [from, to]) = (run(100, 0), [100, to].map(Nanos::from_millis));
        (run.facts.pace, run.summary.duration) = (pace, Nanos::from_secs(10));
        run.summary.no_steady_state =
            Some(NoSteadyState::Latency { metric: Metric::Ttft, from, to });
        run.verdict().has(FellBehind)
    };
    let rate = Pace::Rate(Rate(14.0));
    assert!(falls_behind(rate, 3000));
    assert!(
        !falls_behind(rate, 150) && !falls_behind(rate, 20) && !falls_behind(Pace::Unpaced, 3000)
    );
}

#[test]
fn a_run_that_is_too_overloaded_for_a_steady_state_has_fallen_behind() {
    let (mut run, [from, to]) = (run(100, 0), [600, 4000].map(Nanos::from_millis));
    (run.facts.pace, run.summary.duration) = (Pace::Rate(Rate(200.0)), Nanos::from_secs(5));
    run.summary.no_steady_state = Some(NoSteadyState::TooShort);
    assert!(run.verdict().is_good());
    run.backlog = Some(Backlog::Steep { metric: Metric::Ttft, from, to });
    assert_eq!(kinds(&run.verdict()), [FellBehind]);
}

#[test]
fn a_doubted_figure_that_the_summary_lacks_is_printed() {
    for (scope, descriptor, row) in [
        (
            Scope::Steady,
            Descriptor::Of(Statistic::Median),
            "P50 TPOT in the steady state (ms): 123.00",
        ),
        (Scope::Run, Descriptor::Deviation, "the deviation of TPOT (ms): 123.00"),
    ] {
        let mut run = run(10, 0);
        run.summary.audit.causes = vec![doubt(scope, descriptor)];
        let text = Report::new(&run).to_string();
        assert!(Vec::from_iter(text.split_whitespace()).join(" ").contains(row), "{text}");
        assert_eq!(text.contains("Steady State"), scope == Scope::Steady);
    }
}

#[test]
fn the_advice_on_packets_fits_the_reason_for_their_absence() {
    let advice = |packet_stamps, no_packets| {
        let mut run = run(10, 0);
        (run.facts.packet_stamps, run.facts.no_packets) = (packet_stamps, no_packets);
        run.summary.audit.causes = vec![doubt(Scope::Run, Descriptor::Deviation)];
        run.verdict().to_string()
    };
    assert!(advice(false, Some(NoPackets::NoCapability)).contains("setcap"));
    assert!(advice(false, Some(NoPackets::ServerUnseen)).contains("real address"));
    assert!(advice(false, None).contains("--clock packet"));
    assert!(!advice(false, Some(NoPackets::Unsupported)).contains("packet"));
    assert!(!advice(true, None).contains("packet"));
}

#[test]
fn a_study_tells_each_kind_of_concern_once_by_its_worst_run() {
    let cut_on_purpose = RunResult { stop: Some(Stop::Decided), ..run(10, 0) };
    let runs = [("a", run(9, 1)), ("b", run(5, 5)), ("c", run(8, 2)), ("d", cut_on_purpose)];
    let verdict = verdict_of_runs(runs.iter().map(|(name, run)| (format!("at {name}"), run)));
    assert_eq!(
        verdict.to_string(),
        "at b, 5 of 10 requests failed (50.0%), and the figures leave them out. \
         Another 2 of the 4 runs have such a fault. The self-audit found no fault in the client."
    );
}
