//! The warm-up and the measured requests.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::clock::PacketClock;
use super::error::RunError;
use super::loops::{EventLoops, PhasePlan};
use super::note::RunNote;
use super::output::{Expected, LiveOutput};
use super::plan::Plan;
use super::pool_size::PoolSize;
use super::prepare::Prepared;
use super::rendezvous::Rendezvous;
use super::schedule::{arrivals, rate_changes};
use super::server::{
    DefaultRead, Profilers, Sampler, ServerClient, flush_caches, meter_power, monitored,
    without_secrets,
};
use crate::engine::{Control, as_warm_up};
use crate::metrics::{
    Aggregator, AggregatorInputs, Modalities, Observer, ObserverPair, RunResult, Stop, Summary,
    TelemetryLog,
};
use crate::record::{
    ClipLength, Failure, Instant, Lengths, LoopStats, Nanos, Note, Origin, Outcome, Record,
    ReplyKind, Tokens, WallTime,
};
use crate::sys;
use crate::workload::{Renderer, Request, Tokenizer, Words, fillers, with_clips};

/// The threads are started this long before an agreed start.
const LEAD: Nanos = Nanos::from_millis(100);
/// The server's metrics are read from this long before an agreed start. By then all ranks have warmed up.
const BASELINE_LEAD: Nanos = Nanos::from_secs(2);
/// The output limit of warm-ups if the measured requests have none. A reply to random words might
/// otherwise never end.
const WARM_UP_LIMIT: Tokens = Tokens(128);

/// Warms up and measures. Setting `interrupt` ends the run early, with what has been measured.
pub fn measure(
    plan: &Plan,
    prepared: Prepared<'_>,
    live: &mut LiveOutput,
    observer: &mut dyn Observer,
    mut peers: Option<Rendezvous>,
    profilers: &mut Profilers<'_>,
    interrupt: &Arc<AtomicBool>,
) -> Result<RunResult, RunError> {
    let Prepared { mut facts, mut servers, renderer, tokenizer, workload, pool_size, .. } =
        prepared;
    if let Some((peers, fingerprint)) = peers.as_mut().zip(prepared.fingerprint) {
        peers.compare_tokenizers(fingerprint, interrupt)?;
    }
    let load = &plan.load;
    let keeper = plan.policy.kernel_stamps.then(sys::StampKeeper::start).and_then(Result::ok);
    let (control, mut notes) = (Control::new(Arc::clone(interrupt)), Vec::new());
    if !plan.output.recording.disable_tqdm {
        live.wants_progress = Some(Expected {
            point: plan.output.point.clone(),
            requests: facts.expected_requests(),
            in_flight: Arc::clone(&control.in_flight),
        });
    }
    // Warm-ups that overlap the run are in flight too, but give no record.
    if !load.warmup_overlap {
        live.in_flight = Arc::clone(&control.in_flight);
    }
    let count = prepared.total.unwrap_or(u64::MAX);
    // Without a schedule or a concurrency limit, every request is due at the start.
    let at_once = load.max_concurrency.is_none().then_some(Nanos::ZERO);
    let mut samples = workload.samples;
    let primed = Vec::from_iter(samples.by_ref().take(workload.primed.min(count) as usize));
    let primers = renderer.primers(&primed);
    let mut samples = primed.into_iter().chain(samples).peekable();
    let typical_lengths = samples.peek().map(|first| first.lengths).unwrap_or_default();
    let typical_clip = samples.peek().and_then(|first| first.prompt.clip_length());
    let with_due_time =
        |request: Request| Request { due_after: request.due_after.or(at_once), ..request };
    let requests = renderer.clone().requests(samples, count, arrivals(plan, count));
    let mut requests = requests.map(with_due_time).peekable();
    let (first_lengths, first_due) =
        requests.peek().map(|first| (first.asked, first.due_after)).unwrap_or_default();

    log::debug!("connecting to {} servers", servers.len());
    let mut clock = PacketClock::new(plan.loops.clock, plan.loops.count.max(servers.len()));
    let connected = connect(&mut servers, plan, pool_size, &mut clock, &control)?;
    (facts.packet_stamps, facts.no_packets) = (clock.is_used(), clock.obstacle);
    facts.monitored = Some(monitored(plan));
    facts.first_due = first_due.unwrap_or_default();
    facts.kernel_stamps = keeper.as_ref().is_some_and(|keeper| keeper.is_stamping);
    let count_tokens = |text: &str| tokenizer.as_ref()?.count(text).ok();
    let setting = AggregatorInputs {
        facts: &facts,
        count_tokens: &count_tokens,
        secrets: &plan.secrets,
        modalities: modalities(plan),
        pcm: plan.pcm,
        keeps_details: plan.output.keeps_details(),
    };
    let mut loops = match connected {
        Ok(loops) => loops,
        Err(_) if control.is_interrupted() => return Err(RunError::Interrupted),
        Err((target, failure)) => {
            live.spare_earlier_run();
            let observer = &mut ObserverPair([live, observer]);
            let (summary, started) =
                unreached(setting, first_lengths, &failure, plan.start_at, observer);
            let stop = Stop::Unreachable { origin: plan.targets[target].origin(), failure };
            let result = RunResult::new(facts, summary, started, Some(stop), Vec::new());
            live.end_run(&result, LoopStats::default());
            return Ok(result);
        }
    };
    let mut warm_ups =
        warm_ups(plan, &renderer, tokenizer.as_ref(), typical_lengths, typical_clip)?;
    if let Some(warm_ups) = warm_ups.take_if(|_| !load.warmup_overlap) {
        log::debug!("warming up with {} requests", load.warmups);
        let failures = loops.send_unmeasured(warm_ups, load.warmups, interrupt)?;
        failures.into_iter().for_each(|failure| control.handle_failed_warm_up(failure));
    }
    notes.extend(flush_caches(plan, &mut servers, peers.as_mut(), interrupt)?);
    if let count @ 1.. = primers.len() as u64 {
        log::debug!("priming the cache with {count} requests");
        let failures = loops.send_unmeasured(primers, count, interrupt)?;
        failures.into_iter().for_each(|failure| control.handle_failed_warm_up(failure));
    }
    profilers.start(&mut servers);
    let phase = PhasePlan {
        ahead: pool_size.ahead,
        spares: pool_size.spares,
        duration: load.duration,
        longest_idle: load.longest_idle,
        opens_with_warm_up: warm_ups.is_some(),
    };
    let requests = warm_ups.into_iter().flatten().map(as_warm_up).chain(requests);
    let requests = loops.load(requests, phase, &control)?;
    let agreed = peers.as_mut().map(|peers| peers.agree_on_start(interrupt)).transpose()?;
    let agreed = agreed.or(plan.start_at);
    let near_start = agreed.map(|wall| await_start(wall, BASELINE_LEAD, &control).instant);
    let telemetry_log = TelemetryLog::default();
    if !(plan.server_metrics.is_empty() && plan.gpu_metrics.is_empty()) {
        live.telemetry_log = Some(telemetry_log.clone());
    }
    let meter = meter_power(plan, &telemetry_log, interrupt);
    let latest = near_start.map(|at| Instant(at.0 - LEAD));
    let sampler = Sampler::begin(plan, &telemetry_log, latest, interrupt);
    let default_read = DefaultRead::begin(plan, &mut servers, &telemetry_log, latest, interrupt);
    let agreed = agreed.map(|wall| await_start(wall, LEAD, &control));
    sampler.iter().for_each(Sampler::handle_start);
    if control.is_interrupted() {
        live.spare_earlier_run();
    }

    log::debug!("measuring");
    let observer = &mut ObserverPair([live, observer]);
    let start = agreed.map(|origin| origin.instant);
    let ((aggregator, origin), stats, breakdown) =
        loops.run(requests, start, &control, |instant, records| {
            let origin =
                agreed.unwrap_or_else(|| Origin { instant, wall: sys::wall_time_at(instant) });
            let mut aggregator = begin(setting, origin, observer);
            aggregator.drain(records, observer, || control.cut());
            (aggregator, origin)
        })?;
    drop(meter);
    sampler.into_iter().for_each(|sampler| sampler.end(interrupt));
    drop(loops);
    // A server with a thread for each connection has one free for this read by now. It comes before
    // the profilers stop, since a server answers nothing while it writes its trace.
    default_read.into_iter().for_each(|read| read.end(interrupt));
    profilers.stop();
    notes.extend(control.failed_warm_ups().map(|(requests, first)| RunNote::WarmUpFailed {
        requests,
        first: without_secrets(first.clone(), &plan.secrets),
    }));
    notes.extend(stats.gave_up_reuse.then_some(RunNote::ConnectionsNotReused));

    let summary = aggregator.conclude(&stats);
    notes.extend(profilers.early_notes());
    let stop = (breakdown.map(|error| Stop::Broken(error.to_string())))
        .or_else(|| stop(&control, &summary, facts.requests, plan));
    let rate_changes = rate_changes(plan, count, origin, summary.duration);
    let notes = notes.into_iter().map(Note::from).collect();
    let mut result =
        RunResult { rate_changes, ..RunResult::new(facts, summary, origin.wall, stop, notes) };
    let telemetry = live.end_run(&result, stats);
    result.add_telemetry(&[(result.facts.monitored.clone().unwrap_or_default(), telemetry)]);
    Ok(result)
}

/// Returns the warm-up requests: fresh text with the lengths `like`, or fresh audio as long as `clip`.
fn warm_ups(
    plan: &Plan,
    renderer: &Renderer,
    tokenizer: Option<&Tokenizer>,
    like: Lengths,
    clip: Option<ClipLength>,
) -> Result<Option<impl Iterator<Item = Request> + Send + use<>>, RunError> {
    let load = &plan.load;
    if load.warmups == 0 {
        return Ok(None);
    }
    let limit = if like.output == Tokens::ZERO { WARM_UP_LIMIT } else { like.output };
    let output = load.warmup_output.map_or(limit, |most| most.min(limit));
    let words = Words::of(tokenizer).or_else(|_| Words::of(None))?;
    let samples =
        with_clips(fillers(words, Lengths { output, ..like }, plan.seeds), clip, plan.seeds);
    Ok(Some(renderer.labelled("warmup").requests(samples, load.warmups, None)))
}

/// Returns why the run stopped before it had sent all its `requests`, if it did.
fn stop(control: &Control, summary: &Summary, requests: Option<u64>, plan: &Plan) -> Option<Stop> {
    let (counts, requests) = (&summary.counts, requests.unwrap_or(u64::MAX));
    let all_failed = control.gave_up_on().filter(|_| counts.failed < requests);
    let is_decided =
        control.is_cut() && counts.completed + counts.failed + counts.cancelled < requests;
    (control.is_interrupted().then_some(Stop::Interrupted))
        .or(all_failed
            .map(|failure| Stop::AllFailed(without_secrets(failure.clone(), &plan.secrets))))
        .or(is_decided.then_some(Stop::Decided))
}

/// Sleeps until `lead` before the start time `wall`, and returns that time on both clocks. The event
/// loop's own timer waits for the rest.
fn await_start(wall: WallTime, lead: Nanos, control: &Control) -> Origin {
    while wall.0 - sys::wall_time().0 > lead && !control.is_interrupted() {
        std::thread::sleep((LEAD / 4).into());
    }
    let (now, wall_now) = (sys::now(), sys::wall_time());
    Origin { instant: Instant(now.0 + wall.0 - wall_now.0), wall }
}

fn begin<'a>(
    setting: AggregatorInputs<'a>,
    origin: Origin,
    observer: &mut dyn Observer,
) -> Aggregator<'a> {
    observer.handle_start(origin, setting.facts);
    Aggregator::new(setting, origin.instant)
}

/// Connects the event loops. The inner error names the server that could not be reached, by index.
fn connect(
    servers: &mut [ServerClient<'_>],
    plan: &Plan,
    pool_size: PoolSize,
    clock: &mut PacketClock,
    control: &Control,
) -> std::io::Result<Result<EventLoops, (usize, Failure)>> {
    let config = |(nth, server): (_, &mut ServerClient<'_>)| {
        server.loop_config().map_err(|failure| (nth, failure))
    };
    match servers.iter_mut().enumerate().map(config).collect::<Result<Vec<_>, _>>() {
        Ok(configs) => EventLoops::connect(&configs, &plan.loops, pool_size, clock, control),
        Err(unresolved) => Ok(Err(unresolved)),
    }
}

/// Returns what each reply must hold, for APIs that can return text or audio.
fn modalities(plan: &Plan) -> Modalities {
    let listed = plan.body.overrides.get("modalities").and_then(|list| list.as_array());
    let asks_for = |name: &str| listed.is_some_and(|list| list.iter().any(|item| item == name));
    match plan.dialect.output {
        ReplyKind::TextAndAudio => Modalities { text: asks_for("text"), audio: asks_for("audio") },
        ReplyKind::Audio => Modalities { text: false, audio: true },
        ReplyKind::Text | ReplyKind::Numbers => Modalities::default(),
    }
}

/// Returns the summary and start time of a run that could not reach its server. The run gets one
/// failed record, so that its files say what happened.
fn unreached(
    setting: AggregatorInputs<'_>,
    asked: Lengths,
    failure: &Failure,
    start_at: Option<WallTime>,
    observer: &mut dyn Observer,
) -> (Summary, WallTime) {
    let now = sys::now();
    let mut record =
        Record { asked, end: now, outcome: Outcome::Failure(failure.clone()), ..Record::default() };
    record.sending.due = now;
    let started = start_at.unwrap_or_else(|| sys::wall_time_at(now));
    let mut aggregator = begin(setting, Origin { instant: now, wall: started }, observer);
    aggregator.add(record, observer);
    observer.handle_pause();
    (aggregator.conclude(&Default::default()), started)
}
