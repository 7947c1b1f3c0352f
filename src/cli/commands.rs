//! The commands that a spec describes.

use std::path::{Path, PathBuf};

use super::error::Error;
use super::spec_of;
use super::terminal::{Terminal, interrupt_flag, show, tell_notes};
use crate::analysis::explain::{self, Collector, Explained};
use crate::metrics::{Facts, RunResult};
use crate::mock::{self, Mock};
use crate::record::Nanos;
use crate::run::config::{Command, Config};
use crate::run::plan::{Plan, masking};
use crate::run::{self, Caller, cluster, preview_text};
use crate::studies::Study;

const DEMO_TTFT: Nanos = Nanos::from_millis(50);
const DEMO_ITL: Nanos = Nanos::from_millis(10);
const DEMO_FLAGS: &str = "--backend openai-chat --num-prompts 500 --max-concurrency 50 \
    --input-len 128 --output-len 20 --percentile-metrics ttft,tpot,itl,e2el";

pub fn run(spec: &Config) -> Result<(), Error> {
    let (plan, rendezvous) = cluster::launch(spec, interrupt_flag)?;
    if plan.output.dry_run {
        show(preview_text::text(&plan, &run::preview(&plan, &mut Terminal)?));
        return Ok(());
    }
    let (interrupt, peers) = (interrupt_flag()?, rendezvous.map(|peers| Box::new(peers) as _));
    let mut collector = Collector::with_room(explain::EVENTS_AFTER_A_RUN);
    let (listener, observer) = (Some(&mut Terminal as _), Some(&mut collector as _));
    let finished = run::run(&plan, Caller { interrupt, listener, observer, peers, paths: None })?;
    tell_first_finding(collector, &finished.result);
    Ok(finished.check(&plan.output)?)
}

fn tell_first_finding(collector: Collector, run: &RunResult) {
    // One rank cannot tell the others' prompts from pauses.
    if run.facts.shard.is_some() {
        return;
    }
    let Some(explanation) = collector.explain(run) else { return };
    if let Some(finding) = (Explained { explanation: &explanation, run }).first_finding() {
        show(format_args!(
            "Finding: {finding}. `tokenwire explain` on the --records file says more.\n"
        ));
    }
}

pub fn study(command: Command, spec: &Config) -> Result<(), Error> {
    Ok(Study::new(command, spec)?.conduct(&interrupt_flag()?, &Terminal)?)
}

pub fn print_config(command: Command, spec: &Config) -> Result<(), Error> {
    let plan =
        if command == Command::Run { Plan::new(spec)? } else { Study::new(command, spec)?.sample };
    show(masking::config_file(spec, &plan.secrets));
    Ok(())
}

pub fn demo(html: Option<PathBuf>) -> Result<(), Error> {
    let mock = Mock::start(mock::Options::with_timing(DEMO_TTFT, DEMO_ITL), None, Vec::new());
    let mock = mock.map_err(|cause| Error::Mock { port: 0, cause })?;
    let flags = format!("--base-url http://{} {DEMO_FLAGS}", mock.address);
    show(format_args!(
        "The mock sends its first token after {DEMO_TTFT}, then one every {DEMO_ITL}.\n\
         $ tokenwire run {flags}\n"
    ));
    let mut spec = spec_of(flags.split_whitespace().map(Into::into))?;
    spec.report.html = html;
    run(&spec)
}

pub fn report(records: &Path, Config { report, .. }: &Config) -> Result<(), Error> {
    let mut notes = Vec::new();
    let output = report.output(None, &mut notes);
    let adjust = |facts: &mut Facts| {
        report.select(&mut facts.selection, &mut notes);
        tell_notes(&notes);
    };
    cluster::report(records, &output, adjust, &mut Terminal)?;
    Ok(())
}
