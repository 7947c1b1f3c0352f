//! A busy loop under the packet clock, which reads its steady streams only now and then.

use super::bench::{Bench, Ran, limited, ms, unpaced};
use super::script::Step::{self, Done, Ending, Repeat, Token, Wait};
use super::script::{END, HEAD, Peer, chunk, send};
use super::world::Incident;
use crate::record::{FailureKind, Nanos};
use crate::workload::Request;

const STREAMS: usize = 64;
const TOKENS: usize = 100;

/// Streams with a token every 10 ms, and then `ending`.
fn busy(ending: &[Step]) -> Bench {
    let tokens = std::iter::repeat_n([Wait(10), Token], TOKENS).flatten();
    let steps = Vec::from_iter([send(HEAD)].into_iter().chain(tokens).chain(ending.to_vec()));
    Bench::new(STREAMS, move |_| steps.clone()).with_ring(100_000)
}

fn complete() -> Bench {
    busy(&[Done, send(END)])
}

/// How many tokens reached the client's machine late, and how many have a stamp that is not exact.
fn late_and_uncertain(ran: &Ran) -> (usize, usize) {
    let gaps = ran.seen.iter().flat_map(|seen| seen.tokens.windows(2).map(|two| two[1] - two[0]));
    let bursts = ran.records.iter().flat_map(|record| &record.reply.bursts);
    let uncertain = bursts.filter(|burst| burst.stamp.slack > Nanos::ZERO).count();
    (gaps.filter(|gap| *gap > ms(11)).count(), uncertain)
}

#[test]
fn most_reads_are_spared_and_every_stamp_is_exact() {
    let ran = complete().run(unpaced(2 * STREAMS as u64));
    assert!(ran.assert_ok(2 * STREAMS).reads < 2 * STREAMS * TOKENS / 6, "{}", ran.reads);
    for seen in &ran.seen {
        let bursts = &ran.records[seen.index as usize].reply.bursts;
        assert_eq!(Vec::from_iter(bursts.iter().map(|burst| burst.stamp.at)), seen.tokens);
    }
    assert_eq!(late_and_uncertain(&ran), (0, 0));
}

#[test]
fn the_server_never_takes_a_late_acknowledgement_for_a_loss() {
    let ran = complete().run(unpaced(3 * STREAMS as u64));
    assert_eq!(ran.links.iter().map(|link| link.probes).sum::<usize>(), 0);
}

#[test]
fn a_long_silence_or_a_segment_that_comes_twice_starts_the_ramp_again() {
    let reads = |first: &[Step]| {
        let more = std::iter::repeat_n([Wait(10), Token], TOKENS).flatten();
        let ending = Vec::from_iter(first.iter().cloned().chain(more).chain([Ending]));
        busy(&ending).run(unpaced(STREAMS as u64)).assert_ok(STREAMS).reads / STREAMS
    };
    for first in [&[Wait(4), Repeat, Wait(6), Token][..], &[Wait(250), Token]] {
        let more_reads = reads(first) - reads(&[Wait(10), Token]);
        assert!((10..=18).contains(&more_reads), "{more_reads}");
    }
}

#[test]
fn a_connection_that_sat_idle_starts_the_ramp_again() {
    let reads = |pause: u64| {
        let due_after = move |index| Some(ms(index / STREAMS as u64 * (1010 + pause)));
        let requests = unpaced(2 * STREAMS as u64);
        let requests = requests.map(move |it| Request { due_after: due_after(it.index), ..it });
        complete().run(requests).reads / STREAMS
    };
    assert!((10..=18).contains(&(reads(300) - reads(0))));
}

#[test]
fn a_quiet_loop_reads_every_token_at_once() {
    assert!(complete().run(unpaced(8)).reads >= 8 * TOKENS);
}

#[test]
fn an_early_end_is_noticed_at_the_next_look_at_the_ring_or_after_one_and_a_half_gaps() {
    // This end is as long as a token's segment.
    let in_one_segment = format!("{}{:x<20}\r\n\r\n", chunk("[DONE]"), "0;");
    for (ending, silence) in
        [(vec![Done, send(END)], 0), (vec![Wait(10), send(&in_one_segment)], 15)]
    {
        let ran = busy(&ending).run(unpaced(3 * STREAMS as u64));
        let lags = ran.assert_ok(3 * STREAMS).each(|it| it.sending.send_lag);
        // The ring is polled faster once the first replies have ended early.
        for (lags, bound) in lags.chunks(STREAMS).skip(1).zip([silence + 3, silence + 2]) {
            let longest = *lags.iter().max().unwrap();
            assert!(longest <= ms(bound) && longest > ms(silence) / 3, "{longest}");
        }
    }
}

#[test]
fn lazy_reads_give_way_to_a_flood_of_ends_only_briefly() {
    let tokens = std::iter::repeat_n([Wait(10), Token], TOKENS / 2).flatten();
    let long = Vec::from_iter([send(HEAD)].into_iter().chain(tokens).chain([Wait(10), Ending]));
    let bench = Bench::new(STREAMS + 4, move |seen| {
        if seen.nth < STREAMS { long.clone() } else { vec![send(HEAD), Ending] }
    });
    let bench = bench.with_ring(100_000).with(|it| it.world.call_time = Nanos::from_micros(20));
    let ran = bench.with(|it| it.duration = Some(ms(700))).run(unpaced(u64::MAX));
    let longest_lag = ran.each(|record| record.sending.send_lag).into_iter().max().unwrap();
    assert!(longest_lag > ms(9) && longest_lag < ms(35), "{longest_lag}");
}

#[test]
fn the_loop_wakes_less_often_while_replies_run_to_their_limit() {
    let polls = |bench: Bench, limit| bench.run(limited(limit, unpaced(4 * STREAMS as u64))).polls;
    let early = polls(complete(), 2 * TOKENS);
    for exact in [polls(complete(), TOKENS), polls(busy(&[Ending]), TOKENS + 1)] {
        assert!(exact * 4 < early * 3, "{exact} {early}");
    }
}

#[test]
fn a_server_that_uses_nagles_algorithm_is_held_back_for_two_tokens_which_are_marked() {
    let ran = complete().peers(|_| Peer { uses_nagle: true, ..Peer::default() });
    assert_eq!(
        late_and_uncertain(ran.run(unpaced(3 * STREAMS as u64)).assert_ok(3 * STREAMS)),
        (2, 2)
    );
}

#[test]
fn each_connection_must_show_for_itself_that_its_server_does_not_wait() {
    let bench = complete().peers(|nth| Peer { uses_nagle: nth >= STREAMS - 5, ..Peer::default() });
    let ran = bench.run(unpaced(2 * STREAMS as u64));
    assert_eq!(late_and_uncertain(&ran), (10, 10));
    assert!(ran.reads < 2 * STREAMS * TOKENS / 3, "{}", ran.reads);
}

#[test]
fn one_slow_step_that_ends_with_the_loops_patience_does_not_end_lazy_reads() {
    // The loop acknowledges at its first look after 15 ms. Each pause is tried at each early token.
    for (slow, pause) in (1..8).flat_map(|slow| [15, 16].map(|pause| (slow, pause))) {
        let token = move |nth| [Wait(if nth == slow { pause } else { 10 }), Token];
        let steps = [send(HEAD)].into_iter().chain((0..TOKENS).flat_map(token));
        let steps = Vec::from_iter(steps.chain([Done, send(END)]));
        let bench = Bench::new(STREAMS, move |_| steps.clone()).with_ring(100_000);
        let ran = bench.with(|bench| bench.world.latency = ms(1)).run(unpaced(STREAMS as u64));
        assert!(ran.reads < STREAMS * TOKENS / 3, "{slow} {pause}: {}", ran.reads);
        assert!(ran.records.iter().all(|record| record.network.echoes == 0), "{slow} {pause}");
    }
}

#[test]
fn a_long_round_trip_rules_lazy_reads_out() {
    let bench = complete().with(|bench| bench.world.latency = ms(10));
    assert!(bench.run(unpaced(STREAMS as u64)).reads >= STREAMS * TOKENS);
}

#[test]
fn unread_tokens_are_no_silence_but_a_stall_times_out() {
    let bench = busy(&[]).policy(|policy| policy.timeouts.idle = Some(ms(50)));
    let ran = bench.run(unpaced(STREAMS as u64));
    for (nth, end) in ran.ends().into_iter().enumerate() {
        ran.assert_failed(nth, FailureKind::Timeout, "nothing came");
        assert!((1050..=1075).contains(&end), "{end}");
    }
}

#[test]
fn a_request_that_is_given_up_keeps_the_tokens_that_were_still_unread() {
    let cancelled = |request| Request { cancel_after: Some(ms(505)), ..request };
    let requests = || unpaced(STREAMS as u64);
    for ran in [
        complete().at(505, Incident::Interrupt).run(requests()),
        complete().run(requests().map(cancelled)),
        complete().policy(|policy| policy.timeouts.total = ms(505)).run(requests()),
    ] {
        for seen in &ran.seen {
            let events = ran.records[seen.index as usize].reply.token_events();
            assert!(events >= 50 && events == seen.tokens.len() as u64, "{events}");
        }
    }
}
