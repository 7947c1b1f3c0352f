//! `tokenwire calibrate`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use crossbeam_channel::Receiver;

use super::error::Error;
use super::terminal::{show, tell_saved};
use crate::mock::{MODEL, Mock, Options, Truth};
use crate::record::{Nanos, Tokens, values};
use crate::render::files::Paths;
use crate::run::config::Config;
use crate::run::plan::Plan;
use crate::studies::calibrate::{self, Ladder, Load, Rig, SendTimes, TTFT, calibrate};
use crate::sys;

/// The mock logs a reply just after sending it.
const LOG_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct CalibrateFlags {
    /// The most streams to try
    #[arg(long, value_name = "N", default_value = "8192", value_parser = values::size)]
    max_streams: usize,
    /// How long each load is held
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = values::seconds)]
    duration: Nanos,
    /// The P99 error up to which a load counts as measured faithfully
    #[arg(long, value_name = "MICROSECONDS", default_value = "100", value_parser = values::count)]
    tolerance_us: u64,
    /// Write a page with charts, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl CalibrateFlags {
    /// `spec` has the settings of the loops.
    pub fn run(&self, mut spec: Config) -> Result<(), Error> {
        let html = Paths::default().claim_given(self.html.as_ref(), "--html")?;
        let loops = spec.loops.plan()?;
        // A real server has its own machine; the nearest thing is a core that no loop uses.
        let mut allowed = sys::allowed_cpus();
        let mock_cpu = allowed.iter().position(|cpu| !loops.cpus.contains(cpu));
        let mock_cpu =
            mock_cpu.filter(|_| allowed.len() > loops.count).map(|at| allowed.remove(at));
        if mock_cpu.is_some() {
            sys::pin_thread(&allowed).map_err(crate::run::RunError::System)?;
        }

        spec.server.model = Some(MODEL.to_owned());
        spec.shape.common.input_len = Some(Tokens(16));
        spec.source.skip_tokenizer_init = true;
        spec.recording.disable_tqdm = true;
        // They were chosen before the mock took its core.
        spec.loops.pin_cpus = None;
        // Both ends of each stream are files of this process.
        let room = sys::reserve_files(self.max_streams * 2 + 128).saturating_sub(128) / 2;
        let ladder = Ladder {
            max_streams: self.max_streams.min(room).max(1),
            step_duration: self.duration,
            tolerance: Nanos::from_micros(self.tolerance_us),
        };
        let start = |load: Load| {
            let (log, truths) = crossbeam_channel::unbounded();
            let options = Options {
                events_per_write: load.per_write,
                ..Options::with_timing(TTFT, load.itl())
            };
            let mock = Mock::start(options, Some(log), mock_cpu.into_iter().collect());
            let mock = mock.map_err(|cause| Error::Mock { port: 0, cause })?;
            spec.server.base_url = vec![mock.address.to_string()];
            spec.shape.common.output_len = Some(load.tokens());
            let plan = Plan { loops: loops.clone(), ..Plan::new(&spec)? };
            Ok::<_, Error>(MockRig { plan, truths, _mock: mock })
        };
        show(calibrate::heading());
        let calibration = calibrate(ladder, start, |step| show(calibrate::step(step)))?;
        show(calibrate::conclusion(&calibration, ladder));
        if let Some(file) = html {
            tell_saved(
                "the page",
                &file.write(|out| calibrate::page(&calibration, ladder).write(out))?,
            );
        }
        Ok(())
    }
}

struct MockRig {
    plan: Plan,
    truths: Receiver<Truth>,
    _mock: Mock,
}

impl Rig for MockRig {
    fn plan(&self) -> Plan {
        self.plan.clone()
    }

    fn send_times(&self, count: u64) -> SendTimes {
        let logged = (0..count).map_while(|_| self.truths.recv_timeout(LOG_PATIENCE).ok());
        logged.filter_map(|truth| Some((truth.request_id?, truth.sent_after_ns))).collect()
    }
}
