//! The stamps that tokens get, and their error bounds, with and without stalls of the client.

use super::bench::{Bench, Ran, millis, ms, unpaced};
use super::script::Step::{Done, Token, Wait};
use super::script::{END, HEAD, good, send};
use super::world::Incident;

/// A token every `gap` milliseconds.
pub fn streaming(tokens: usize, gap: u64) -> Bench {
    Bench::new(1, move |_| {
        let stream = std::iter::repeat_n([Wait(gap), Token], tokens).flatten();
        [send(HEAD)].into_iter().chain(stream).chain([Wait(gap), Done, send(END)]).collect()
    })
}

/// Each read of the first reply: its time, its tokens, and how much earlier the first may have
/// come.
pub fn bursts(ran: &Ran) -> Vec<(u64, u32, u64)> {
    let bursts = ran.records[0].reply.bursts.iter();
    bursts.map(|b| (millis(b.stamp.at - ran.origin), b.events, millis(b.first_slack()))).collect()
}

#[test]
fn a_late_read_of_one_token_keeps_its_own_stamp() {
    let ran = streaming(3, 100).at(190, Incident::Stall(60)).run(unpaced(1));
    let stamps =
        Vec::from_iter(ran.assert_ok(1).records[0].reply.bursts.iter().map(|b| b.stamp.at));
    assert_eq!(stamps, ran.seen[0].tokens);
    assert_eq!(bursts(&ran), [(100, 1, 0), (200, 1, 0), (300, 1, 0)]);
    assert!((60..=61).contains(&millis(ran.stats().longest_stall)));
}

#[test]
fn tokens_that_pile_up_in_a_stall_share_a_stamp_whose_slack_reaches_back_to_its_start() {
    let ran = streaming(5, 100).at(150, Incident::Stall(270)).run(unpaced(1));
    let [first, (400, 3, slack), last] = bursts(ran.assert_ok(1))[..] else {
        panic!("{:?}", bursts(&ran))
    };
    assert_eq!((first, last), ((100, 1, 0), (500, 1, 0)));
    assert!((250..=251).contains(&slack), "{slack}");
}

#[test]
fn tokens_that_the_server_sends_together_have_little_slack() {
    let bench =
        Bench::new(1, |_| vec![send(HEAD), Wait(300), Token, Token, Wait(9), Done, send(END)]);
    assert!(matches!(bursts(&bench.run(unpaced(1)))[..], [(300, 2, 0..=1)]));
}

#[test]
fn without_kernel_stamps_a_token_is_as_late_as_its_read_and_says_so() {
    let bench = streaming(2, 100).policy(|policy| policy.kernel_stamps = false);
    let ran = bench.at(190, Incident::Stall(60)).run(unpaced(1));
    assert!(matches!(bursts(&ran)[..], [(100, 1, 0..=1), (250, 1, 60..=61)]), "{:?}", bursts(&ran));
    assert_eq!(ran.stats().kernel_stamped_reads, 0);
}

#[test]
fn a_step_of_the_realtime_clock_moves_no_token() {
    let ran = streaming(4, 100).at(150, Incident::ClockStep(5000)).run(unpaced(1));
    assert_eq!(Vec::from_iter(bursts(&ran).iter().map(|burst| burst.0)), [100, 200, 300, 400]);
    assert_eq!(ran.stats().user_stamped_reads, 1);
}

#[test]
fn a_loop_that_falls_behind_peeks_and_still_counts_each_token_once() {
    let stalls = (0..9).map(|nth| (25 + 20 * nth, Incident::Stall(14)));
    let ran =
        stalls.fold(streaming(20, 10), |bench, (at, stall)| bench.at(at, stall)).run(unpaced(2));
    assert_eq!(ran.assert_ok(2).each(|record| record.reply.token_events()), [20, 20]);
    assert!(ran.peeks > 0 && ran.links.len() == 1);
}

#[test]
fn a_stall_past_the_timeout_does_not_fail_a_reply_that_came_in_time() {
    let bench = Bench::new(1, |_| good()).policy(|policy| policy.timeouts.total = ms(100));
    assert_eq!(bench.at(2, Incident::Stall(500)).run(unpaced(1)).assert_ok(1).ends(), [10]);
}
