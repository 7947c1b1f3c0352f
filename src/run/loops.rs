//! The threads of a stretch of requests: one feeder, one builder, the event loops, and one consumer of records.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::{io, panic};

use crossbeam_channel::Receiver;

use super::clock::PacketClock;
use super::plan;
use super::socket_limit::Capacity;
use crate::engine::{Control, Engine, Feeder, Handover, Intake, LoopConfig, Phase, intake};
use crate::net::Route;
use crate::record::{Failure, Instant, LoopStats, Nanos, Record, Shard};
use crate::sys;
use crate::workload::Request;
use crate::workload::sessions::builder;

#[derive(Clone, Copy)]
pub struct Stretch {
    /// Sockets to connect before the clock starts.
    pub ahead: usize,
    pub spares: usize,
    pub duration: Option<Nanos>,
    pub longest_idle: Option<Nanos>,
    /// The first requests are warm-ups, and the clock starts when they hand over a slot.
    pub opens_with_warm_up: bool,
}

/// A stretch that is ready to start.
pub struct Loaded<R> {
    requests: R,
    /// Absent when the intakes hold every request.
    feeder: Option<Feeder>,
    intakes: Vec<Intake>,
    stretch: Stretch,
}

/// The event loops of a run. Each serves one target. The targets share out the pool, and so do the
/// loops of a target, which take turns at its queue of requests.
pub struct Loops {
    engines: Vec<(Seat, Engine)>,
    targets: usize,
    cpus: Vec<usize>,
    slots: usize,
    sockets: usize,
}

#[derive(Clone, Copy)]
struct Seat {
    target: usize,
    targets: usize,
    /// Its place among its target's loops.
    nth: usize,
    loops: usize,
}

impl Seat {
    fn share_of(self, total: usize) -> usize {
        share(share(total, self.target, self.targets), self.nth, self.loops)
    }
}

fn share(total: usize, nth: usize, parts: usize) -> usize {
    Shard { rank: nth, ranks: parts }.share_of(total)
}

impl Loops {
    /// Settles each server's address with a first connection. The inner error says to which none
    /// was made, and why.
    pub fn connect(
        configs: &[LoopConfig],
        plan: &plan::Loops,
        Capacity { slots, sockets, .. }: Capacity,
        clock: &mut PacketClock,
        control: &Control,
    ) -> io::Result<Result<Self, (usize, Failure)>> {
        let (targets, mut engines) = (configs.len(), Vec::new());
        for (target, config) in configs.iter().enumerate() {
            // Every loop's ring shows the segments of all that share its server.
            let streams = share(sockets, target, targets);
            let mut first = Engine::new(config.clone(), clock.open_ring(streams)?)?;
            let settled = match first.settle_address(control)? {
                Ok(address) => {
                    let route =
                        Route { addresses: address.into_iter().collect(), ..config.route.clone() };
                    LoopConfig { route, ..config.clone() }
                }
                Err(failure) => return Ok(Err((target, failure))),
            };
            let loops = share(plan.count.min(slots), target, targets).max(1);
            clock.drop_ring_if_blind(&mut first);
            let has_ring = first.has_ring();
            let others = (1..loops).map(|_| {
                let ring = if has_ring { clock.open_ring(streams)? } else { None };
                Engine::new(settled.clone(), ring)
            });
            for (nth, engine) in [Ok(first)].into_iter().chain(others).enumerate() {
                engines.push((Seat { target, targets, nth, loops }, engine?));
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
        let stretch = Stretch {
            ahead,
            spares: 0,
            duration: None,
            longest_idle: None,
            opens_with_warm_up: false,
        };
        let control = Control::new(Arc::clone(interrupt));
        let loaded = self.load(requests, stretch, &control)?;
        let (failures, _, breakdown) = self.run(loaded, None, &control, |_, records| {
            records.iter().filter_map(|record| record.outcome.into_failure()).collect()
        })?;
        breakdown.map_or(Ok(failures), Err)
    }

    /// Renders the first requests, and connects their sockets.
    pub fn load<R: Iterator<Item = Request>>(
        &mut self,
        mut requests: R,
        stretch: Stretch,
        control: &Control,
    ) -> io::Result<Loaded<R>> {
        let (feeder, intakes) = intake(stretch.ahead, self.targets);
        let feeder = feeder.fill(&mut requests).then_some(feeder);
        for (seat, engine) in &mut self.engines {
            engine.connect_ahead(seat.share_of(stretch.ahead), control)?;
        }
        Ok(Loaded { requests, feeder, intakes, stretch })
    }

    /// Sends the requests, on a schedule that begins at `start` or else now, while `consume` takes
    /// their records. If a loop breaks down midway, its error comes back beside what was measured.
    pub fn run<T: Send>(
        &mut self,
        Loaded { requests, feeder, intakes, stretch }: Loaded<impl Iterator<Item = Request> + Send>,
        start: Option<Instant>,
        control: &Control,
        consume: impl FnOnce(Instant, &Receiver<Record>) -> T + Send,
    ) -> io::Result<(T, LoopStats, Option<io::Error>)> {
        let Self { engines, cpus, slots, sockets, .. } = self;
        let (builder, orders) = builder();
        let (sender, records) = crossbeam_channel::unbounded();
        let origin = &start.map_or_else(OnceLock::new, OnceLock::from);
        let handover =
            stretch.opens_with_warm_up.then_some(Handover { origin, duration: stretch.duration });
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
            let start_loop = |(nth, (seat, engine)): (usize, (Seat, _))| {
                let (intake, records) = (intakes[seat.target].clone(), sender.clone());
                let (own_slots, orders) = (seat.share_of(*slots), orders.another());
                // Sockets go with the slots, whose sessions need them.
                let sockets = (own_slots as u128 * *sockets as u128 / *slots as u128) as usize;
                let spares = seat.share_of(stretch.spares).max(stretch.spares.min(1));
                let cpu = cpus.chunks(1).cycle().nth(nth).unwrap_or_default();
                spawn(scope, "loop", cpu, move || {
                    let origin =
                        if handover.is_some() { sys::now() } else { *origin.get_or_init(sys::now) };
                    let cutoff = stretch.duration.map_or(Instant::NEVER, |span| origin + span);
                    Engine::run(
                        engine,
                        Phase {
                            intake,
                            records,
                            control,
                            slots: own_slots,
                            sockets,
                            orders,
                            longest_idle: stretch.longest_idle,
                            spares,
                            origin,
                            cutoff,
                            handover,
                        },
                    )
                })
            };
            let started: Vec<_> = engines
                .iter_mut()
                .map(|(seat, engine)| (*seat, engine))
                .enumerate()
                .map(start_loop)
                .collect();
            drop((intakes, sender, orders));
            let (mut stats, mut breakdown) = (LoopStats::default(), None);
            for handle in started {
                match handle.and_then(join) {
                    Ok(own) => stats = stats.merged(own),
                    Err(error) => breakdown = Some(error),
                }
            }
            // The consumer waits for this, and no loop may have come far enough to set it.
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
    thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, move || {
        if !cpus.is_empty() {
            // The CPUs were checked against those allowed when the flags were read.
            let _ = sys::pin_thread(cpus);
        }
        work()
    })
}

fn join<T>(handle: ScopedJoinHandle<'_, T>) -> T {
    handle.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}
