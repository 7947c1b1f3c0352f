//! The warm-up and the measured requests.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::discover::Server;
use super::flush::flush_caches;
use super::loops::{Loops, Stretch};
use super::sampler::Sampler;
use super::{Run, RunError, arrivals};
use crate::engine::{Control, StampKeeper, as_warm_up};
use crate::metrics::{Aggregator, Modalities, Observer, RunResult, Setting, Stop, Summary};
use crate::model::{
    Failure, Instant, Lengths, Nanos, Note, Origin, Outcome, Output, Pace, Record, WallTime,
};
use crate::run::plan::Plan;
use crate::sys;
use crate::workload::{Words, fillers};

/// The threads are started this long before an agreed start.
const LEAD: Nanos = Nanos::from_millis(100);

impl Run<'_> {
    /// Warms up and measures. Setting `interrupt` ends the run early, with what it has.
    pub fn execute(
        self,
        observer: &mut dyn Observer,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<RunResult, RunError> {
        let Self {
            mut facts,
            plan,
            mut servers,
            renderer,
            tokenizer,
            fingerprint,
            workload,
            capacity,
            total,
            mut rendezvous,
        } = self;
        if let Some((rendezvous, fingerprint)) = rendezvous.as_mut().zip(fingerprint) {
            rendezvous.compare_tokenizers(fingerprint, interrupt)?;
        }
        let load = &plan.load;
        let keeper = plan.policy.kernel_stamps.then(StampKeeper::start).and_then(Result::ok);
        let (control, mut notes) = (Control::new(Arc::clone(interrupt)), Vec::new());
        let (count, own) = (total.unwrap_or(u64::MAX), facts.requests.unwrap_or(u64::MAX));
        // Without a schedule or a concurrency limit, every request is due at the start.
        let at_once = load.max_concurrency.is_none().then_some(Nanos::ZERO);
        let mut samples = workload.samples.peekable();
        let mut warmup_lengths = samples.peek().map(|first| first.lengths).unwrap_or_default();
        warmup_lengths.output =
            warmup_lengths.output.min(load.warmup_output.unwrap_or(warmup_lengths.output));
        let requests = renderer.clone().requests(samples, count, arrivals(plan, count));
        let mut requests = requests
            .map(|mut request| {
                request.due_after = request.due_after.or(at_once);
                request
            })
            .peekable();
        let (first_lengths, first_due) =
            requests.peek().map(|first| (first.asked, first.due_after)).unwrap_or_default();

        facts.first_due = first_due.unwrap_or_default();
        facts.kernel_stamps = keeper.as_ref().is_some_and(|keeper| keeper.is_stamping);
        let count_tokens = |text: &str| tokenizer.as_ref()?.count(text).ok();
        let setting = Setting {
            facts: &facts,
            count_tokens: &count_tokens,
            secrets: &plan.secrets,
            modalities: modalities(plan),
            pcm: plan.pcm,
            keeps_details: plan.output.keeps_details(),
        };
        let mut loops = match connect(&mut servers, plan, capacity.sockets, &control)? {
            Ok(loops) => loops,
            Err((target, failure)) => {
                let (summary, started) =
                    unreached(setting, first_lengths, &failure, plan.start_at, observer);
                let stop =
                    Some(Stop::Unreachable { origin: plan.targets[target].origin(), failure });
                return Ok(RunResult::new(
                    facts,
                    summary,
                    started,
                    stop,
                    notes.into_iter().map(Note::from).collect(),
                ));
            }
        };
        let mut overlapping = None;
        if load.warmups > 0 {
            let words = Words::of(tokenizer.as_ref()).or_else(|_| Words::of(None))?;
            let samples = fillers(words, warmup_lengths, plan.seeds);
            let warmups = renderer.labelled("warmup").requests(samples, load.warmups, None);
            if load.warmup_overlap {
                overlapping = Some(warmups.map(as_warm_up));
            } else {
                let failures = loops.send_unmeasured(warmups, load.warmups, interrupt)?;
                failures.into_iter().for_each(|failure| control.handle_failed_warm_up(failure));
            }
        }
        notes.extend(flush_caches(plan, &mut servers, rendezvous.as_mut(), interrupt)?);
        let mut switch_profilers = |path| {
            let profiled = servers
                .iter_mut()
                .filter(|_| load.profile && plan.shard.is_none_or(|shard| shard.rank == 0));
            notes.extend(profiled.filter_map(|server| server.switch_profiler(path)));
        };
        switch_profilers("/start_profile");
        let stretch = Stretch {
            ahead: capacity.ahead,
            spares: capacity.spares,
            duration: load.duration,
            opens_with_warm_up: overlapping.is_some(),
        };
        let requests = overlapping.into_iter().flatten().chain(requests);
        let requests = loops.load(requests, stretch, &control)?;
        let agreed = rendezvous
            .as_mut()
            .map(|rendezvous| rendezvous.agree_on_start(interrupt))
            .transpose()?;
        let agreed = agreed.or(plan.start_at).map(|wall| await_start(wall, &control));
        let sampler = Sampler::begin(plan);
        let (ran, server) = sampler.during(|| {
            loops.run(
                requests,
                agreed.map(|origin| origin.instant),
                &control,
                |instant, records| {
                    let origin = agreed
                        .unwrap_or_else(|| Origin { instant, wall: sys::wall_time_at(instant) });
                    let mut aggregator = begin(setting, origin, observer);
                    aggregator.drain(records, observer, || control.cut());
                    (aggregator, origin.wall)
                },
            )
        });
        let ((aggregator, started), stats, breakdown) = ran?;
        drop(loops);
        switch_profilers("/stop_profile");
        notes.extend(control.failed_warm_ups().map(|(count, first)| {
            let first = plan.secrets.clean_message(&first.to_string());
            format!("{count} warm-up requests failed, the first with {first}")
        }));
        notes.extend(server.trouble);
        notes.extend(stats.gave_up_reuse.then(|| {
            "The server closes connections after one reply without saying so, so they were not reused. \
             Connecting is outside TTFT."
                .to_owned()
        }));

        let summary = aggregator.conclude(&stats);
        let was_cut_short = summary.counts.failed < own;
        let hopeless = control.gave_up_on().filter(|_| was_cut_short).map(|failure| {
            let message = plan.secrets.clean_message(&failure.message);
            Stop::Hopeless(Failure { message, ..failure.clone() })
        });
        let stop = (breakdown.map(|error| Stop::Broken(error.to_string())))
            .or(control.is_interrupted().then_some(Stop::Interrupted))
            .or(hopeless)
            .or((control.is_cut() && summary.counts.completed + summary.counts.failed < own)
                .then_some(Stop::Decided));
        let rate_changes = rate_changes(plan, count, &summary);
        Ok(RunResult {
            server: server.figures,
            rate_changes,
            ..RunResult::new(
                facts,
                summary,
                started,
                stop,
                notes.into_iter().map(Note::from).collect(),
            )
        })
    }
}

/// Sleeps until just before `wall`. The loop's own timer does the rest.
fn await_start(wall: WallTime, control: &Control) -> Origin {
    while wall.0 - sys::wall_time().0 > LEAD && !control.is_interrupted() {
        std::thread::sleep((LEAD / 4).into());
    }
    let (now, wall_now) = (sys::now(), sys::wall_time());
    Origin { instant: Instant(now.0 + wall.0 - wall_now.0), wall }
}

fn begin<'a>(setting: Setting<'a>, origin: Origin, observer: &mut dyn Observer) -> Aggregator<'a> {
    observer.handle_start(origin, setting.facts);
    Aggregator::new(setting, origin.instant)
}

fn connect(
    servers: &mut [Server<'_>],
    plan: &Plan,
    sockets: usize,
    control: &Control,
) -> std::io::Result<Result<Loops, (usize, Failure)>> {
    let configs = servers
        .iter_mut()
        .enumerate()
        .map(|(nth, server)| server.config().map_err(|failure| (nth, failure)));
    match configs.collect::<Result<Vec<_>, _>>() {
        Ok(configs) => Loops::connect(&configs, &plan.loops, sockets, control),
        Err(unresolved) => Ok(Err(unresolved)),
    }
}

fn modalities(plan: &Plan) -> Modalities {
    let listed = plan.body.overrides.get("modalities").and_then(|list| list.as_array());
    let asks_for = |name: &str| listed.is_some_and(|list| list.iter().any(|item| item == name));
    match plan.dialect.output {
        Output::TextAndAudio => Modalities { text: asks_for("text"), audio: asks_for("audio") },
        Output::Audio => Modalities { text: false, audio: true },
        Output::Text | Output::Numbers => Modalities::default(),
    }
}

fn rate_changes(plan: &Plan, count: u64, summary: &Summary) -> Vec<(u64, WallTime)> {
    let Pace::Ramp(ramp) = plan.load.pace else { return Vec::new() };
    let mut changes = vec![(ramp.start, sys::wall_time_at(summary.origin))];
    let schedule = (0..count).zip(arrivals(plan, count).into_iter().flatten());
    for (index, due) in schedule.take_while(|(_, due)| *due <= summary.duration) {
        let reached = changes.last().map_or(0, |(rate, _)| *rate) + 1
            ..=(ramp.rate_at(index, count).0 + 1e-9) as u64;
        changes.extend(reached.map(|rate| (rate, sys::wall_time_at(summary.origin + due))));
    }
    changes
}

/// The summary of a run whose first request found no server.
fn unreached(
    setting: Setting<'_>,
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
