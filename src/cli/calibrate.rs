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
use crate::run::plan::{Loops, Plan};
use crate::studies::calibrate::{self, Ladder, Load, Rig, SendTimes, TTFT, calibrate};
use crate::sys;

/// How long to wait for the mock's log of a reply, which it writes just after sending the reply.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);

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
    /// `config` holds only the settings of the event loops.
    pub fn run(&self, mut config: Config) -> Result<(), Error> {
        let html = Paths::default().claim_given(self.html.as_ref(), "--html")?;
        let loops = Loops::new(&config.loops)?;
        // A real server has its own machine; the nearest thing is a core that no loop uses.
        let mut allowed = sys::allowed_cpus();
        let mock_cpu = allowed.iter().position(|cpu| !loops.cpus.contains(cpu));
        let mock_cpu =
            mock_cpu.filter(|_| allowed.len() > loops.count).map(|at| allowed.remove(at));
        if mock_cpu.is_some() {
            sys::pin_thread(&allowed).map_err(crate::run::RunError::System)?;
        }

        config.server.model = Some(MODEL.to_owned());
        config.dataset_flags.common.input_len = Some(Tokens(16));
        config.source.skip_tokenizer_init = true;
        config.recording.disable_tqdm = true;
        // `loops` already holds the CPUs, which were chosen before the mock took its core.
        config.loops.pin_cpus = None;
        // Each stream takes two file descriptors, since both of its ends are in this process.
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
            config.server.base_url = vec![mock.address.to_string()];
            config.dataset_flags.common.output_len = Some(load.tokens());
            let plan = Plan { loops: loops.clone(), ..Plan::new(&config)? };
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
        let logged = (0..count).map_while(|_| self.truths.recv_timeout(LOG_TIMEOUT).ok());
        logged.filter_map(|truth| Some((truth.request_id?, truth.sent_after_ns))).collect()
    }
}
