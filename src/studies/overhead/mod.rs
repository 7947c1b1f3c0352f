//! `tokenwire overhead`: measures the delay that a gateway adds, with tokenwire on both of its sides.
//!
//! The mock is the upstream, and ordinary runs go through the gateway to it. `pairing` sets each token's
//! arrival against its write, and `point` judges one load.

mod pairing;
mod point;
mod report;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crossbeam_channel::Receiver;

use self::pairing::{ITL, Pairing, TTFT};
use self::point::{Point, Timed};
use super::clashes::refuse_clashes;
use super::ending::{claim_exports, early_end, publish};
use super::predict::LOAD_FLAGS;
use super::sweep::Sweep;
use super::upstream_settings::local_url;
use super::{Command, StudyConfig, StudyError, preview};
use crate::analysis::{Invocation, as_flags};
use crate::metrics::Stop;
use crate::mock::{MODEL, Mock, Options, Truth};
use crate::net::{Secrets, redaction};
use crate::protocol::{Dialect, Input};
use crate::record::{self, Nanos, ReplyKind};
use crate::render::files::Paths;
use crate::run::config::{Config, Configurable};
use crate::run::plan::{Plan, TokenizerCache};
use crate::run::{self, Caller, Listener, check_verdict};

/// Without a load, the concurrency rises through these until the gateway falls behind.
const CONCURRENCIES: [usize; 5] = [1, 4, 16, 64, 256];
const DURATION: Nanos = Nanos::from_secs(4);
const FLOOR_DURATION: Nanos = Nanos::from_millis(1500);
/// The lengths of random prompts, unless a flag sets them.
const LENGTHS: [(&str, &str); 2] = [("input-len", "64"), ("output-len", "32")];
/// The upstream is never silent for long, so a reply that is has been lost in the gateway.
const IDLE_TIMEOUT: Nanos = Nanos::from_secs(10);
/// So many requests go through the gateway one by one, before any load does.
const LONE_REQUESTS: i64 = 3;

/// A measurement whose settings have been checked.
pub struct Overhead {
    given: StudyConfig,
    /// The settings that each point starts from. They name no file to write.
    base: Config,
    sample: Plan,
    sweep: Sweep,
    /// The loads are the default ones, so they end where the gateway falls behind.
    climbs: bool,
}

/// The upstream, and what each run needs.
struct Bench<'a> {
    mock: Mock,
    log: Receiver<Truth>,
    tokenizer: TokenizerCache,
    interrupt: &'a Arc<AtomicBool>,
}

impl Overhead {
    pub fn new(given: &StudyConfig) -> Result<Self, StudyError> {
        refuse_clashes(given)?;
        if given.own.upstream.upstream_port.is_none() {
            return Err(StudyError::Incomplete(
                "overhead needs --upstream-port, the port that the gateway at --base-url forwards to",
            ));
        }
        let (mut base, mut axes) = (given.run.clone(), given.axes.clone());
        // A duration without a load would be refused, and the default load is still to come.
        let duration = base.load.duration.take();
        Dialect::named("openai-chat").into_iter().for_each(|chat| base.server.default_to(chat));
        let asked = Plan::new(&base)?;
        // A count alone means that all requests go at once, as in `run`.
        let has_load = asked.load.pace.is_scheduled() || asked.load.max_concurrency.is_some();
        let climbs = !has_load && base.load.num_prompts.is_none();
        if climbs {
            let slots = CONCURRENCIES.map(|it| it.to_string());
            base.set("max-concurrency", &slots[..1])?;
            axes.push(("max-concurrency".to_owned(), slots.to_vec()));
        }
        base.load.duration = duration;
        add_defaults(&mut base, &asked)?;
        let sample = Plan::new(&base)?;
        if sample.dialect.output != ReplyKind::Text
            || sample.dialect.input == Input::Audio
            || sample.body.whole_replies
        {
            return Err(StudyError::Incomplete(
                "overhead times only text that is streamed in reply to text. Try --backend openai-chat",
            ));
        }
        let sweep = Sweep::checked(&axes, &given.own.sweep, &base)?;
        Ok(Self { given: given.clone(), base, sample, sweep, climbs })
    }

    pub fn secrets(&self) -> &Secrets {
        &self.sample.secrets
    }

    pub fn run(
        self,
        interrupt: &Arc<AtomicBool>,
        listener: &dyn Listener,
    ) -> Result<(), StudyError> {
        let (own, report) = (&self.given.own, &self.given.run.report);
        if self.base.recording.dry_run {
            return preview::show(
                &self.sweep.points(&self.base)?,
                1,
                None,
                &self.base.given(),
                listener,
            );
        }
        let mut paths = Paths::new(interrupt).reading(run::inputs(&self.sample));
        let json = own.output.json.clone().or(report.result_path("overhead.json"));
        let exports = claim_exports(&mut paths, &json, report)?;
        self.sample.notes.iter().for_each(|note| listener.handle_note(&note.clone().into()));

        let (bench, mut points) = (Bench::start(&self.given, interrupt)?, Vec::new());
        let ended = self.measure(&bench, &mut points, listener);
        if points.is_empty() {
            return ended;
        }
        let mut findings = report::findings(&points, &self.sweep.varied);
        findings.verdict.extend(early_end(&ended));
        let spec = redaction::masked_settings(self.given.given(), self.secrets());
        let command = Some(record::command_line(Command::Overhead, &spec));
        findings.invocation = Invocation { command, spec: Some(spec), partial: ended.is_err() };
        publish(&findings, exports, listener)?;
        ended?;
        Ok(check_verdict(&findings.verdict, &self.sample.output)?)
    }

    fn measure(
        &self,
        bench: &Bench<'_>,
        points: &mut Vec<Point>,
        listener: &dyn Listener,
    ) -> Result<(), StudyError> {
        let besides_load = |point: &Point| point.settings[..point.settings.len() - 1].to_vec();
        let mut lone_delays = HashMap::new();
        for (cell, nth) in self.sweep.cells.iter().zip(1..) {
            let is_past_limit = |point: &Point| {
                cell.settings.starts_with(&besides_load(point))
                    && point.falls_behind() != Some(false)
            };
            if self.climbs && points.last().is_some_and(is_past_limit) {
                continue;
            }
            let (flags, count) = (as_flags(&cell.settings), self.sweep.cells.len());
            listener.handle_progress(&format_args!("Load {nth} of {count}: {flags}"));
            let config = cell.config(&self.base)?;
            let workload = cell.settings.iter().filter(|it| !LOAD_FLAGS.contains(&it.0.as_str()));
            let added_alone = match lone_delays.entry(Vec::from_iter(workload)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => *place.insert(bench.added_alone(config.clone())?),
            };
            let (through, stop) = bench.time(&config)?;
            let point =
                Point { settings: cell.settings.clone(), through, floor: None, added_alone };
            let point = points.push_mut(point);
            stop?;
            let (floor, stop) = bench.time(&bench.without_gateway(config))?;
            stop?;
            point.floor = Some(floor);
        }
        Ok(())
    }
}

/// Fills in what makes a short test of a gateway that needs no tokenizer.
fn add_defaults(config: &mut Config, plan: &Plan) -> Result<(), StudyError> {
    config.report.leave_out_files();
    config.source.skip_tokenizer_init |= config.source.tokenizer.is_none();
    // A gateway may answer a prompt that it has seen from its cache.
    config.source.fresh_text |= config.source.text_seed.is_none();
    config.client.idle_timeout.get_or_insert(IDLE_TIMEOUT);
    let given = config.given();
    for (flag, tokens) in LENGTHS.into_iter().filter(|_| plan.dataset.name == "random") {
        if !given.keys().any(|name| name.ends_with(flag)) {
            config.set(flag, &[tokens])?;
        }
    }
    if config.load.num_prompts.is_none() && !plan.dataset.properties.plays_once {
        config.load.duration.get_or_insert(DURATION);
    }
    Ok(())
}

impl<'a> Bench<'a> {
    fn start(given: &StudyConfig, interrupt: &'a Arc<AtomicBool>) -> Result<Self, StudyError> {
        let (address, (to_log, log)) =
            (given.own.upstream.address(), crossbeam_channel::unbounded());
        let options = Options {
            host: Some(address.ip()),
            port: address.port(),
            numbers_tokens: true,
            ..Options::with_timing(TTFT, ITL)
        };
        let mock = Mock::start(options, Some(to_log), Vec::new());
        let mock = mock.map_err(|cause| StudyError::Listen { address, cause })?;
        Ok(Self { mock, log, tokenizer: TokenizerCache::default(), interrupt })
    }

    /// Makes one run. It comes with an error if it stopped in a way that must end the study.
    fn time(&self, config: &Config) -> Result<(Timed, Result<(), StudyError>), StudyError> {
        let mut plan = Plan::new(config)?.without_default_metrics();
        (plan.times_answer, plan.tokenizer_cache) = (true, self.tokenizer.clone());
        let mut pairing = Pairing::new(&self.log);
        let caller = Caller {
            interrupt: Arc::clone(self.interrupt),
            observer: Some(&mut pairing),
            ..Caller::default()
        };
        let finished = run::run(&plan, caller)?;
        let stop = match finished.result.stop {
            Some(Stop::AllFailed(_)) => Ok(()),
            _ => finished.check_stop().map_err(StudyError::from),
        };
        Ok((Timed { result: finished.result, delays: pairing.finish() }, stop))
    }

    /// Sends a few requests one by one. That shows that they reach the upstream, before any load is
    /// sent, and what the gateway adds to a reply when it has nothing else to do.
    fn added_alone(&self, mut config: Config) -> Result<Nanos, StudyError> {
        let load = &mut config.load;
        (load.num_prompts, load.max_concurrency) = (Some(LONE_REQUESTS), Some(1));
        (load.duration, load.request_rate, load.ramp_up_strategy) = (Some(DURATION), None, None);
        (load.ramp_up_start_rps, load.ramp_up_end_rps, load.cancel_share) = (None, None, None);
        config.recording.disable_tqdm = true;
        let (lone, stop) = self.time(&config)?;
        stop?;
        lone.added_e2el().ok_or_else(|| {
            let mut failures = lone.result.counts().failures.iter();
            let cause =
                failures.find_map(|(class, it)| Some(format!("{class}, {}", it.messages.first()?)));
            let cause = cause
                .unwrap_or("the replies lacked its tokens, or were another server's".to_owned());
            StudyError::NotForwarded { address: self.mock.address, cause }
        })
    }

    /// Returns settings that send the load of `config` straight to the upstream, for a short time.
    fn without_gateway(&self, mut config: Config) -> Config {
        let server = &mut config.server;
        server.backend = server.dialect().names.first().map(|name| (*name).to_owned());
        (server.base_url, server.endpoint) = (vec![local_url(self.mock.address)], None);
        server.model.get_or_insert(MODEL.to_owned());
        config.load.duration =
            Some(config.load.duration.map_or(FLOOR_DURATION, |it| it.min(FLOOR_DURATION)));
        config
    }
}
