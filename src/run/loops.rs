//! The threads of one phase of a run, such as the warm-up or the measured requests: a feeder of
//! requests, a builder of sessions' later requests, the event loops, and a consumer of records.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Scope, ScopedJoinHandle};

use crossbeam_channel::Receiver;

use super::clock::PacketClock;
use super::plan::LoopPlan;
use super::pool_size::PoolSize;
use crate::engine::{
    Control, Engine, Feeder, LoopConfig, OverlappedWarmUp, Phase, RequestQueue, request_queues,
};
use crate::net::Route;
use crate::record::{Failure, Instant, LoopStats, Nanos, Record, Shard};
use crate::sys;
use crate::sys::scoped_thread::{self, join};
use crate::workload::Request;
use crate::workload::sessions::builder;

/// How one phase of a run is carried out.
#[derive(Clone, Copy, Default)]
pub struct PhasePlan {
    /// Sockets to connect before the clock starts.
    pub ahead: usize,
    /// Idle sockets to keep connected.
    pub spares: usize,
    pub duration: Option<Nanos>,
    /// With nothing in flight, sessions wait no longer than this.
    pub longest_idle: Option<Nanos>,
    /// The first requests are warm-ups, and the clock starts when they hand over a slot.
    pub opens_with_warm_up: bool,
}

/// A phase that is ready to start.
pub struct LoadedPhase<R> {
    requests: R,
    /// `None` if the queues already hold every request.
    feeder: Option<Feeder>,
    queues: Vec<RequestQueue>,
    phase: PhasePlan,
}

/// The event loops of a run. Each serves one server. The pool is divided among the servers, and then
/// among each server's loops, which all take requests from that server's queue.
pub struct EventLoops {
    engines: Vec<(LoopPlace, Engine)>,
    targets: usize,
    cpus: Vec<usize>,
    slots: usize,
    sockets: usize,
}

/// Which server a loop serves, and which of that server's loops it is.
#[derive(Clone, Copy)]
struct LoopPlace {
    target: usize,
    targets: usize,
    nth: usize,
    loops: usize,
}

impl LoopPlace {
    /// Returns this loop's part of `total`.
    fn share_of(self, total: usize) -> usize {
        share(share(total, self.target, self.targets), self.nth, self.loops)
    }
}

fn share(total: usize, nth: usize, parts: usize) -> usize {
    Shard { rank: nth, ranks: parts }.share_of(total)
}

impl EventLoops {
    /// Makes a first connection to each server, to choose among its addresses. The inner error holds
    /// the index of a server that could not be reached, and why.
    pub fn connect(
        configs: &[LoopConfig],
        plan: &LoopPlan,
        PoolSize { slots, sockets, .. }: PoolSize,
        clock: &mut PacketClock,
        control: &Control,
    ) -> io::Result<Result<Self, (usize, Failure)>> {
        let (targets, mut engines) = (configs.len(), Vec::new());
        for (target, config) in configs.iter().enumerate() {
            let streams = share(sockets, target, targets);
            let loops = share(plan.count.min(slots), target, targets).max(1);
            let part = |rank| Shard { rank, ranks: loops };
            let mut first = Engine::new(config.clone(), clock.open_ring(streams, part(0))?)?;
            let settled = match first.settle_address(control)? {
                Ok(address) => {
                    let route =
                        Route { addresses: address.into_iter().collect(), ..config.route.clone() };
                    LoopConfig { route, ..config.clone() }
                }
                Err(failure) => return Ok(Err((target, failure))),
            };
            clock.drop_ring_if_blind(&mut first);
            let has_ring = first.has_ring();
            let others = (1..loops).map(|nth| {
                let ring = if has_ring { clock.open_ring(streams, part(nth))? } else { None };
                Engine::new(settled.clone(), ring)
            });
            for (nth, engine) in [Ok(first)].into_iter().chain(others).enumerate() {
                engines.push((LoopPlace { target, targets, nth, loops }, engine?));
            }
        }
        Ok(Ok(Self { engines, targets, cpus: plan.cpus.clone(), slots, sockets }))
    }

    /// Sends `count` requests as fast as the pool allows, and returns their failures.
    pub fn send_unmeasured(
        &mut self,
        requests: impl Iterator<Item = Request> + Send,
        count: u64,
        interrupt: &Arc<AtomicBool>,
    ) -> io::Result<Vec<Failure>> {
        let ahead = usize::try_from(count).unwrap_or(usize::MAX).min(self.slots);
        let phase = PhasePlan { ahead, ..PhasePlan::default() };
        let control = Control::new(Arc::clone(interrupt));
        let loaded = self.load(requests, phase, &control)?;
        let (failures, _, breakdown) = self.run(loaded, None, &control, |_, records| {
            records.iter().filter_map(|record| record.outcome.into_failure()).collect()
        })?;
        breakdown.map_or(Ok(failures), Err)
    }

    /// Renders the first requests, and connects their sockets.
    pub fn load<R: Iterator<Item = Request>>(
        &mut self,
        mut requests: R,
        phase: PhasePlan,
        control: &Control,
    ) -> io::Result<LoadedPhase<R>> {
        let (feeder, queues) = request_queues(phase.ahead, self.targets);
        let feeder = feeder.fill(&mut requests).then_some(feeder);
        for (place, engine) in &mut self.engines {
            engine.connect_ahead(place.share_of(phase.ahead), control)?;
        }
        Ok(LoadedPhase { requests, feeder, queues, phase })
    }

    /// Sends the requests, on a schedule that begins at `start` or else now, while `consume` takes
    /// their records. If a loop breaks down midway, its error comes back beside what was measured.
    pub fn run<T: Send>(
        &mut self,
        LoadedPhase { requests, feeder, queues, phase }: LoadedPhase<
            impl Iterator<Item = Request> + Send,
        >,
        start: Option<Instant>,
        control: &Control,
        consume: impl FnOnce(Instant, &Receiver<Record>) -> T + Send,
    ) -> io::Result<(T, LoopStats, Option<io::Error>)> {
        let Self { engines, cpus, slots, sockets, .. } = self;
        let (builder, orders) = builder();
        let (sender, records) = crossbeam_channel::unbounded();
        let origin = &start.map_or_else(OnceLock::new, OnceLock::from);
        let warm_up_overlap = phase
            .opens_with_warm_up
            .then_some(OverlappedWarmUp { origin, duration: phase.duration });
        let other_cpus: Vec<_> =
            sys::allowed_cpus().into_iter().filter(|c| !cpus.contains(c)).collect();
        let other_cpus = if cpus.is_empty() { &[][..] } else { &other_cpus };
        let cpu_limit = sys::cpu_limit();

        thread::scope(|scope| {
            if let Some(feeder) = feeder {
                spawn(scope, "feeder", other_cpus, move || feeder.feed(requests))?;
            }
            spawn(scope, "builder", other_cpus, move || builder.serve())?;
            let orders = orders;
            let consumer =
                spawn(scope, "aggregator", other_cpus, move || consume(*origin.wait(), &records))?;
            let start_loop = |(nth, (place, engine)): (usize, (LoopPlace, _))| {
                let (queue, records) = (queues[place.target].clone(), sender.clone());
                let (own_slots, orders) = (place.share_of(*slots), orders.another());
                // Sockets are divided in proportion to the slots, whose sessions need them.
                let sockets = (own_slots as u128 * *sockets as u128 / *slots as u128) as usize;
                let spares = place.share_of(phase.spares).max(phase.spares.min(1));
                let cpu = cpus.chunks(1).cycle().nth(nth).unwrap_or_default();
                spawn(scope, "loop", cpu, move || {
                    let origin = if warm_up_overlap.is_some() {
                        sys::now()
                    } else {
                        *origin.get_or_init(sys::now)
                    };
                    let cutoff = phase.duration.map_or(Instant::NEVER, |span| origin + span);
                    let phase = Phase {
                        queue,
                        records,
                        control,
                        slots: own_slots,
                        sockets,
                        orders,
                        longest_idle: phase.longest_idle,
                        spares,
                        origin,
                        cutoff,
                        warm_up_overlap,
                    };
                    Engine::run(engine, phase)
                })
            };
            let placed = engines.iter_mut().map(|(place, engine)| (*place, engine));
            let started: Vec<_> = placed.enumerate().map(start_loop).collect();
            drop((queues, sender, orders));
            let (mut stats, mut breakdown) = (LoopStats::default(), None);
            for handle in started {
                match handle.and_then(join) {
                    Ok(own) => stats = stats.merged(own),
                    Err(error) => breakdown = Some(error),
                }
            }
            // The consumer waits for the start time. If every loop failed early, none has set it.
            origin.get_or_init(sys::now);
            consumer.thread().unpark();
            stats.cpu_limit = sys::cpu_limit().zip(cpu_limit).map(|(now, then)| now.since(then));
            Ok((join(consumer), stats, breakdown))
        })
    }
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    cpus: &'scope [usize],
    work: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    scoped_thread::spawn(scope, name, move || {
        if !cpus.is_empty() {
            // The CPUs were checked against those allowed when the flags were read.
            let _ = sys::pin_thread(cpus);
        }
        work()
    })
}
