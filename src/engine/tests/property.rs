//! Seeded runs against peers that misbehave at random. [`Bench::run`] checks the sockets; this
//! checks each record against what the peers saw and sent.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::bench::{Bench, Ran, limited, ms, request, with_turns};
use super::script::Step::{self, Close, Done, Ending, Lose, Reset, Token, Wait};
use super::script::{Accept, END, HEAD, Peer, send, whole};
use super::world::Incident;
use crate::record::{Instant, Nanos, Record};
use crate::workload::Request;

const TIMEOUT: Nanos = Nanos::from_millis(250);
/// A sample's turns take their indexes from a block of this many.
const BLOCK: u64 = 4;

#[derive(Clone, Debug)]
struct Case {
    slots: usize,
    ahead: usize,
    spares: usize,
    /// Milliseconds between arrivals, or none for a closed loop.
    gap: Option<u64>,
    duration: Option<u64>,
    retries: u32,
    requests_per_connection: Option<u32>,
    idle_timeout: Option<u64>,
    latency: Nanos,
    /// How long a system call takes. A slow one makes the loop fall behind.
    call_time: Nanos,
    /// The room in the packet ring, if there is one.
    frames: Option<usize>,
    /// Whether even these few streams are read lazily.
    is_busy: bool,
    /// The output limit of every request, or zero for none.
    limit: usize,
    /// Each sample's size, number of later turns and pause between turns.
    samples: Vec<(usize, u64, u64)>,
    /// The peers and the replies are each used in turn, and then again from the start.
    peers: Vec<Peer>,
    replies: Vec<Vec<Step>>,
    incidents: Vec<(u64, Incident)>,
}

fn endings() -> impl Strategy<Value = Vec<Step>> {
    let notice = [whole("408 Request Timeout", ""), vec![Close]].concat();
    (0..12u64, select(vec![vec![], vec![], vec![Close], vec![Reset], notice]))
        .prop_map(|(pause, ending)| [vec![Wait(pause)], ending].concat())
}

fn replies() -> impl Strategy<Value = Vec<Step>> {
    let stream = |(gaps, end): (Vec<(u64, Option<u64>)>, Vec<Step>)| {
        let tokens =
            gaps.into_iter().flat_map(|(gap, loss)| [Wait(gap), loss.map_or(Wait(0), Lose), Token]);
        [send(HEAD)].into_iter().chain(tokens).chain([Wait(1)]).chain(end).collect::<Vec<_>>()
    };
    let gaps = || {
        let uneven = vec((0..15u64, option::weighted(0.1, 1..40u64)), 1..6);
        prop_oneof![2 => uneven, 1 => vec((8..10u64, option::weighted(0.02, 1..40u64)), 6..18)]
    };
    let streams =
        move || (gaps(), select(vec![vec![Done, send(END)], vec![Ending]])).prop_map(stream);
    let cut = (streams(), prop_oneof![0..19usize, 19..55usize])
        .prop_map(|(steps, kept)| steps.into_iter().take(kept).collect());
    let refusals = select(vec!["500 No", "429 No\r\nretry-after-ms: 20", "503 No"])
        .prop_map(|head| whole(head, "no"));
    let reply = prop_oneof![5 => streams(), 2 => cut, 1 => refusals, 1 => Just(vec![send("what?\r\n\r\n")])];
    (reply, endings()).prop_map(|(reply, ending)| [reply, ending].concat())
}

fn peers() -> impl Strategy<Value = Peer> {
    let accept = prop_oneof![
        4 => Just(Accept::After(0)),
        3 => (1..30u64).prop_map(Accept::After),
        2 => select(vec![Accept::Refuse, Accept::Never, Accept::NoFile]),
    ];
    let read_pause = select(vec![Nanos::ZERO, Nanos::ZERO, Nanos::ZERO, ms(1), ms(3), Nanos::MAX]);
    let opening = prop_oneof![3 => Just(Vec::new()), 1 => endings()];
    (accept, select(vec![40, 4000, 1 << 20]), read_pause, opening).prop_map(
        |(accept, window, read_pause, opening)| Peer {
            accept,
            window,
            read_pause,
            opening,
            ..Peer::default()
        },
    )
}

fn incidents() -> impl Strategy<Value = (u64, Incident)> {
    let incident = prop_oneof![
        6 => (1..60u64).prop_map(Incident::Stall),
        1 => (1..9u64).prop_map(Incident::ClockStep),
        2 => select(vec![Incident::Interrupt, Incident::Cut, Incident::PollFails]),
    ];
    (0..200u64, incident)
}

prop_compose! {
    fn cases()(
        (slots, ahead, spares) in (1..6usize, 0..6usize, 0..3usize),
        (gap, duration) in (option::of(0..25u64), option::weighted(0.2, 0..200u64)),
        (retries, requests_per_connection) in (0..3u32, option::weighted(0.2, 1..4u32)),
        idle_timeout in option::of(10..60u64),
        latency in select(vec![Nanos::from_micros(5), Nanos::from_micros(700), ms(4)]),
        call_time in select(vec![1, 1, 110]).prop_map(Nanos::from_micros),
        (frames, is_busy) in (option::of(select(vec![1, 3, 10, 1000])), any::<bool>()),
        limit in prop_oneof![0..6usize, 6..19usize],
        samples in vec((select(vec![2, 2, 2, 300, 70_000]), 0..BLOCK - 1, 0..30u64), 1..14),
        (peers, replies) in (vec(peers(), 1..8), vec(replies(), 1..10)),
        incidents in vec(incidents(), 0..4),
    ) -> Case {
        // Slow calls would need most of a second to write a large request through a small window.
        let most = if call_time > Nanos::from_micros(1) { 300 } else { usize::MAX };
        let samples = samples.into_iter().map(|(len, later, pause)| (len.min(most), later, pause)).collect();
        Case {
            slots, ahead, spares, gap, duration, retries, requests_per_connection, idle_timeout,
            latency, call_time, frames, is_busy, limit, samples, peers, replies, incidents,
        }
    }
}

impl Case {
    fn run(self) -> Ran {
        let Self { peers, replies, gap, .. } = self;
        let mut bench =
            Bench::new(self.slots, move |seen| replies[seen.nth % replies.len()].clone())
                .peers(move |nth| peers[nth % peers.len()].clone());
        (bench.ahead, bench.spares) = (self.ahead.min(self.slots), self.spares);
        (bench.duration, bench.world.latency) = (self.duration.map(ms), self.latency);
        bench.world.call_time = self.call_time;
        let mut bench = self.frames.into_iter().fold(bench, Bench::with_ring);
        let policy = &mut bench.config.policy;
        (policy.retries, policy.requests_per_connection) =
            (self.retries, self.requests_per_connection);
        (policy.timeouts.connect, policy.timeouts.total) = (ms(50), TIMEOUT);
        policy.busy_spacing = if self.is_busy { Nanos::MAX } else { Nanos::ZERO };
        policy.timeouts.idle = self.idle_timeout.map(ms);
        let bench =
            self.incidents.into_iter().fold(bench, |bench, (at, incident)| bench.at(at, incident));
        let samples = self.samples.into_iter().zip(0..).map(move |((len, later, pause), nth)| {
            let due_after = gap.map(|gap| ms(gap * nth));
            with_turns(
                Request { due_after, ..request(nth * BLOCK, &vec![b'x'; len]) },
                later,
                pause,
            )
        });
        bench.run(limited(self.limit, samples))
    }

    fn stalled(&self) -> Nanos {
        let stall = |(_, incident): &(u64, Incident)| match incident {
            Incident::Stall(millis) => ms(*millis),
            _ => Nanos::ZERO,
        };
        self.incidents.iter().map(stall).sum()
    }

    fn steps_the_clock(&self) -> bool {
        self.incidents.iter().any(|(_, incident)| matches!(incident, Incident::ClockStep(_)))
    }

    fn may_end_early(&self) -> bool {
        let ends = |incident| {
            matches!(incident, Incident::Interrupt | Incident::Cut | Incident::PollFails)
        };
        self.duration.is_some() || self.incidents.iter().any(|(_, incident)| ends(*incident))
    }
}

fn released(record: &Record) -> Instant {
    record.sending.due + record.sending.slot_wait
}

fn assert_each_request_ends_once(case: &Case, ran: &Ran) {
    let samples = Vec::from_iter(ran.records.chunk_by(|a, b| a.index / BLOCK == b.index / BLOCK));
    assert!(samples.len() == case.samples.len() || case.may_end_early());
    for ((turns, (_, later, _)), nth) in samples.iter().zip(&case.samples).zip(0..) {
        assert!(turns.iter().zip(nth * BLOCK..).all(|(record, index)| record.index == index));
        let unsent: u64 = turns.iter().map(|record| record.unsent_turns).sum();
        assert_eq!(turns.len() as u64 + unsent, 1 + later, "sample {nth} has lost a turn");
    }
    assert!(
        ran.seen.iter().all(|seen| ran.records.iter().any(|record| record.index == seen.index))
    );
}

fn assert_the_limit_holds(case: &Case, ran: &Ran) {
    let samples = ran.records.chunk_by(|a, b| a.index / BLOCK == b.index / BLOCK);
    let held = Vec::from_iter(samples.map(|turns| released(&turns[0])..turns[turns.len() - 1].end));
    for Instant(began) in held.iter().map(|span| span.start) {
        let holders = held.iter().filter(|span| span.contains(&Instant(began))).count();
        assert!(holders <= case.slots, "{holders} requests were in flight at {began}");
    }
}

fn assert_the_record_is_true(case: &Case, ran: &Ran, record: &Record) {
    let sending = record.sending;
    let attempts = Vec::from_iter(ran.seen.iter().filter(|seen| seen.index == record.index));
    assert!(attempts.len() as u32 <= 1 + sending.replays + sending.retries, "{record:?}");
    // If the ring misses the end of a lazy stream, the silence after it shows that end.
    let may_miss_an_end = case.is_busy && case.frames.is_some_and(|frames| frames < 1000);
    let silence = if may_miss_an_end { ms(35) } else { Nanos::ZERO };
    let longest_lag = case.stalled() + silence + ms(2) + case.call_time.times(50.0);
    assert!(sending.retries <= case.retries && sending.send_lag <= longest_lag, "{record:?}");
    assert!(record.end - released(record) <= TIMEOUT + case.stalled() + ms(25), "{record:?}");
    assert!(
        case.duration.is_none_or(|span| released(record) <= ran.origin + ms(span)),
        "{record:?}"
    );
    if let (Some(start), 0) = (sending.start, sending.replays + sending.retries) {
        assert_eq!(released(record) + sending.socket_wait + sending.send_lag, start);
    }

    let heard = Vec::from_iter(attempts.iter().filter(|seen| seen.is_read_to_end));
    assert_eq!(heard.len(), usize::from(record.outcome.is_success()), "{record:?}");
    let Some(truth) = heard.first().map(|seen| &seen.tokens) else { return };
    assert_eq!(record.reply.answer.unescape(), format!("{} ", record.index).repeat(truth.len()));
    // The socket's stamp is trusted for bytes that are read within a millisecond, although they may
    // have waited for a lost segment.
    let sees_all = case.frames == Some(1000) && !case.steps_the_clock();
    let unseen = if record.network.out_of_order > 0 && !sees_all { ms(1) } else { Nanos::ZERO };
    let mut truth = truth.iter();
    for burst in &record.reply.bursts {
        for (nth, came) in (1..=burst.events).zip(&mut truth) {
            let slack = if nth == burst.events { burst.last_slack() } else { burst.stamp.slack };
            assert!(
                *came <= burst.stamp.at + unseen && burst.stamp.at - *came <= slack,
                "{came:?} {burst:?}"
            );
            // A trial marks a token that came just after its acknowledgement, even if that was chance.
            let is_exact = slack == Nanos::ZERO || case.is_busy;
            assert!(!sees_all || (*came == burst.stamp.at && is_exact), "{came:?} {burst:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(1000, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_request_ends_once_and_truly_within_the_limit_and_no_socket_leaks(case in cases()) {
        let ran = case.clone().run();
        assert_each_request_ends_once(&case, &ran);
        assert_the_limit_holds(&case, &ran);
        ran.records.iter().for_each(|record| assert_the_record_is_true(&case, &ran, record));
    }
}
