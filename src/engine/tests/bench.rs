//! Runs one phase in a [`World`], and checks what must hold of every run.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::OnceLock;

use super::ring::Ring;
use super::script::{self, Peer, Seen};
use super::world::{Incident, Link, Virtual, World};
use crate::engine::control::Control;
use crate::engine::{
    BUSY_SPACING, Engine, LoopConfig, OverlappedWarmUp, Phase, Policy, Timeouts, request_queues,
};
use crate::net::Route;
use crate::protocol::{DIALECTS, Limits};
use crate::record::{
    FailureKind, Instant, Lengths, LoopStats, Nanos, Outcome, Record, Tags, Tokens,
};
use crate::wire::request::{Body, HeadTemplate};
use crate::workload::sessions::{Gate, Part, Play, Quote, Script, Session, Step, builder};
use crate::workload::{Label, Renderer, Request};

pub const POLICY: Policy = Policy {
    timeouts: Timeouts { connect: ms(1000), idle: None, total: ms(60_000) },
    requests_per_connection: None,
    retries: 0,
    limits: Limits::USUAL,
    kernel_stamps: true,
    quick_ack: false,
    busy_poll: false,
    busy_spacing: BUSY_SPACING,
};

pub fn config(policy: Policy) -> LoopConfig {
    let route = Route { addresses: vec![address(1)], tunnel: None, tls: None };
    LoopConfig { route, dialect: DIALECTS[0], policy, group_header: None, times_answer: false }
}

/// The setup of one simulated run.
pub struct Bench {
    pub world: World,
    pub config: LoopConfig,
    pub slots: usize,
    /// The most sockets. A value below `slots` means `slots`.
    pub sockets: usize,
    pub longest_idle: Option<Nanos>,
    /// The builder makes one request in every so many turns of the loop.
    pub builder_turns: u32,
    /// Sockets to connect before the clock starts.
    pub ahead: usize,
    pub spares: usize,
    pub duration: Option<Nanos>,
    pub opens_with_warm_up: bool,
    /// The number of targets. The loop serves the first one, and nothing takes the requests of a
    /// second.
    pub targets: usize,
    incidents: Vec<(u64, Incident)>,
}

/// The result of one simulated run.
pub struct Ran {
    /// The records, in the order of their indexes.
    pub records: Vec<Record>,
    /// The loop's statistics, or `None` if the loop failed.
    pub stats: Option<LoopStats>,
    pub control: Rc<Control>,
    pub origin: Instant,
    pub seen: Vec<Seen>,
    pub links: Vec<Link>,
    pub peeks: usize,
    pub reads: usize,
    pub polls: u32,
    /// When the loop emitted its records, in that order. The last ones may be missing.
    pub emitted: Vec<Instant>,
}

pub const fn ms(millis: u64) -> Nanos {
    Nanos::from_millis(millis)
}

/// Rounds to the nearest millisecond.
pub fn millis(span: Nanos) -> u64 {
    span.as_millis_f64().round() as u64
}

pub fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

pub fn request(index: u64, text: &[u8]) -> Request {
    let (head, mut body) =
        (HeadTemplate::new(&http::Method::POST, "/", &Default::default()), Body::default());
    body.push(text);
    let tags = Tags { sample: index, ..Tags::default() };
    Request { index, tags, payload: head.render(Some(("", index)), &body), ..Request::default() }
}

/// Requests that are sent as soon as a slot is free.
pub fn unpaced(count: u64) -> impl Iterator<Item = Request> {
    (0..count).map(|index| request(index, b"{}"))
}

/// Gives requests an output limit of this many tokens.
pub fn limited(
    tokens: usize,
    requests: impl Iterator<Item = Request>,
) -> impl Iterator<Item = Request> {
    let asked = Lengths { output: Tokens::of(tokens), ..Lengths::default() };
    requests.map(move |request| Request { asked, ..request })
}

/// Requests that are due `gap` milliseconds apart, the first after one gap.
pub fn paced(count: u64, gap: u64) -> impl Iterator<Item = Request> {
    unpaced(count)
        .map(move |request| Request { due_after: Some(ms(gap * (request.index + 1))), ..request })
}

/// Endless requests for `targets` in turn, each of which holds `mib` MiB that it never touches.
pub fn heavy(mib: usize, targets: u64) -> impl Iterator<Item = Request> {
    let head = HeadTemplate::new(&http::Method::POST, "/", &Default::default());
    (0..).map(move |index| {
        let mut body = Body::default();
        body.push_shared(&vec![0; mib << 20].into());
        let tags = Tags { target: (index % targets) as u8, ..Tags::default() };
        Request { index, tags, payload: head.render(None, &body), ..Request::default() }
    })
}

/// Makes `first` the opening of a session. The other steps' requests are chat bodies.
pub fn opening(first: Request, steps: Vec<Step>) -> Request {
    let renderer = Renderer {
        heads: vec![HeadTemplate::new(&http::Method::POST, "/", &Default::default())],
        id_prefix: Some(String::new()),
        ..Renderer::plain(DIALECTS[0])
    };
    let label = Label { index: first.index, tags: first.tags, session_id: None };
    let play = Play::new(
        renderer.into(),
        Script { steps, name: Some(String::new()), ..Script::default() },
        label,
    );
    let tags = play.unmade_request(0).tags;
    Request { tags, session: Some(Box::new(Session::new(play))), ..first }
}

/// Makes `first` the opening of a conversation. The only message of each later turn is the previous
/// answer.
pub fn with_turns(first: Request, later: u64, pause: u64) -> Request {
    let turn = |before: usize| Step {
        gate: Gate::after(before, ms(pause)),
        parts: vec![Part::Reply(Quote { step: before, tokens: Tokens::ZERO, calls: None })],
        ..Step::default()
    };
    let steps = [Step::default()].into_iter().chain((0..later as usize).map(turn));
    if later == 0 { first } else { opening(first, steps.collect()) }
}

/// Conversations of three turns.
pub fn conversations(count: u64, pause: u64) -> impl Iterator<Item = Request> {
    (0..count).map(move |nth| with_turns(request(3 * nth, b"{}"), 2, pause))
}

impl Bench {
    pub fn new(slots: usize, server: impl FnMut(&Seen) -> Vec<script::Step> + 'static) -> Self {
        Self {
            world: World::new(Box::new(server)),
            config: config(POLICY),
            slots,
            sockets: 0,
            longest_idle: None,
            builder_turns: 1,
            ahead: slots,
            spares: 0,
            duration: None,
            opens_with_warm_up: false,
            targets: 1,
            incidents: Vec::new(),
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn policy(self, change: impl FnOnce(&mut Policy)) -> Self {
        self.with(|bench| change(&mut bench.config.policy))
    }

    /// `peer` is given each connection's number.
    pub fn peers(self, mut peer: impl FnMut(usize) -> Peer + 'static) -> Self {
        self.with(|bench| bench.world.peers = Box::new(move |nth, _| peer(nth)))
    }

    /// Uses the packet clock, with room for this many segments.
    pub fn with_ring(self, frames: usize) -> Self {
        self.with(|bench| bench.world.ring = Ring::with_limit(frames))
    }

    pub fn at(self, millis: u64, incident: Incident) -> Self {
        self.with(|bench| bench.incidents.push((millis, incident)))
    }

    pub fn into_engine(self) -> (Engine<Virtual>, Rc<Control>) {
        let control = Rc::clone(&self.world.control);
        (Engine::on(Virtual(Rc::new(RefCell::new(self.world))), self.config), control)
    }

    pub fn run(self, mut requests: impl Iterator<Item = Request> + 'static) -> Ran {
        let (control, world) = (Rc::clone(&self.world.control), Rc::new(RefCell::new(self.world)));
        let mut engine = Engine::on(Virtual(Rc::clone(&world)), self.config);
        engine.connect_ahead(self.ahead, &control).unwrap();

        let (feeder, mut queues) = request_queues(self.ahead, self.targets);
        let ((mut builder, orders), sockets) = (builder(), self.sockets.max(self.slots));
        let start = {
            let mut world = world.borrow_mut();
            world.other_target = queues.drain(1..).next();
            let (mut feeder, mut turns) = (Some(feeder), (0..self.builder_turns).cycle());
            world.feed = Some(Box::new(move || {
                feeder.take_if(|feeder| !feeder.fill(&mut requests));
                if turns.next() == Some(0) {
                    builder.make_one();
                }
                true
            }));
            let start = world.now + ms(2);
            for (millis, incident) in self.incidents {
                world.plan_incident(start + ms(millis), incident);
            }
            world.pass_until(start);
            start
        };
        let (origin, (sender, records)) = (OnceLock::new(), crossbeam_channel::unbounded());
        world.borrow_mut().records = records.clone();
        let warm_up_overlap = OverlappedWarmUp { origin: &origin, duration: self.duration };
        let mut phase = |queue, warm_up_overlap| {
            engine.run(Phase {
                queue,
                records: sender.clone(),
                control: &control,
                slots: self.slots,
                sockets,
                orders: orders.another(),
                longest_idle: self.longest_idle,
                spares: self.spares,
                origin: start,
                cutoff: self.duration.map_or(Instant::NEVER, |span| start + span),
                warm_up_overlap,
            })
        };
        let stats =
            phase(queues.remove(0), self.opens_with_warm_up.then_some(warm_up_overlap)).ok();
        let mut records = Vec::from_iter(records.try_iter());
        records.sort_by_key(|record| record.index);

        // An empty phase shows whether the last one left anything behind.
        let empty = request_queues(0, 1).1.remove(0);
        let _ = phase(empty, None);
        let leaked = world.borrow().links.iter().position(Link::is_leaked);
        assert_eq!(leaked, None, "a socket has leaked");
        assert!(world.borrow().most_open <= sockets, "there were too many sockets");
        assert!(records.is_sorted_by(|a, b| a.index < b.index), "a request has two records");
        drop(engine);
        let World { seen, links, peeks, reads, polls, emitted, .. } =
            Rc::into_inner(world).unwrap().into_inner();
        let origin = origin.get().copied().unwrap_or(start);
        Ran { records, stats, control, origin, seen, links, peeks, reads, polls, emitted }
    }
}

impl Ran {
    pub fn each<T>(&self, figure: impl Fn(&Record) -> T) -> Vec<T> {
        self.records.iter().map(figure).collect()
    }

    /// An instant of each record, in milliseconds from the origin.
    pub fn times(&self, instant: impl Fn(&Record) -> Instant) -> Vec<u64> {
        self.each(|record| millis(instant(record) - self.origin))
    }

    pub fn starts(&self) -> Vec<u64> {
        self.times(|record| record.sending.start.unwrap())
    }

    pub fn ends(&self) -> Vec<u64> {
        self.times(|record| record.end)
    }

    /// Each record's outcome: "ok", the class of its failure, or how it was given up.
    pub fn outcomes(&self) -> Vec<String> {
        self.each(|record| match &record.outcome {
            Outcome::Success => "ok".to_owned(),
            Outcome::Failure(failure) => failure.class.to_string(),
            Outcome::Interrupted => "interrupted".to_owned(),
            Outcome::Cut => "cut".to_owned(),
            Outcome::Cancelled => "cancelled".to_owned(),
        })
    }

    #[track_caller]
    pub fn assert_ok(&self, count: usize) -> &Self {
        assert_eq!(self.outcomes(), vec!["ok"; count]);
        self
    }

    #[track_caller]
    pub fn assert_failed(&self, nth: usize, kind: FailureKind, words: &str) -> &Self {
        let failure = self.records[nth].outcome.failure();
        assert!(
            failure.is_some_and(|f| f.kind() == kind && f.message.contains(words)),
            "{failure:?}"
        );
        self
    }

    pub fn replays(&self) -> u32 {
        self.each(|record| record.sending.replays).iter().sum()
    }

    pub fn stats(&self) -> &LoopStats {
        self.stats.as_ref().unwrap()
    }
}
