//! The commands of one run: `run`, `demo` and `report`.

use std::path::PathBuf;

use clap::Args;

use super::Error;
use super::output_flags::ReportFlags;
use super::terminal::{Terminal, interrupt_flag, show, tell_notes};
use super::words::Words;
use crate::cluster::{self, Rendezvous};
use crate::mock::{self, Mock};
use crate::model::{Facts, Nanos};
use crate::run::plan::Plan;
use crate::run::{self, Caller, preview_text};

const DEMO_TTFT: Nanos = Nanos::from_millis(50);
const DEMO_ITL: Nanos = Nanos::from_millis(10);
const DEMO_FLAGS: &str = "--backend openai-chat --num-prompts 500 --max-concurrency 50 \
    --input-len 128 --output-len 20 --percentile-metrics ttft,tpot,itl,e2el";

#[derive(Args)]
pub struct RecordFlags {
    /// A file that --records wrote, or the folder of a distributed run
    #[arg(value_name = "RECORDS")]
    path: PathBuf,
    #[command(flatten)]
    report: ReportFlags,
}

pub fn run(plan: &Plan, rendezvous: Option<Rendezvous>) -> Result<(), Error> {
    if plan.output.dry_run {
        show(preview_text::text(plan, &run::preview(plan, &mut Terminal)?));
        return Ok(());
    }
    let caller = Caller {
        interrupt: interrupt_flag()?,
        listener: Some(&mut Terminal),
        peers: rendezvous.map(|peers| Box::new(peers) as _),
        ..Caller::default()
    };
    Ok(run::run(plan, caller)?.check(&plan.output)?)
}

pub fn demo(html: Option<PathBuf>) -> Result<(), Error> {
    let mock = Mock::start(mock::Options::with_timing(DEMO_TTFT, DEMO_ITL), None, Vec::new());
    let mock = mock.map_err(|cause| Error::Mock { port: 0, cause })?;
    let flags = format!("--base-url http://{} {DEMO_FLAGS}", mock.address);
    show(format_args!(
        "The mock sends its first token after {DEMO_TTFT}, then one every {DEMO_ITL}.\n\
         $ tokenwire run {flags}\n"
    ));
    let mut plan = Words::parse(&flags)?.plan()?;
    plan.output.html = html;
    run(&plan, None)
}

pub fn report(flags: &RecordFlags) -> Result<(), Error> {
    let mut notes = Vec::new();
    let output = flags.report.output(&mut notes);
    let adjust = |facts: &mut Facts| {
        flags.report.select(&mut facts.selection, &mut notes);
        tell_notes(&notes);
    };
    cluster::report(&flags.path, &output, adjust, &mut Terminal)?;
    Ok(())
}
