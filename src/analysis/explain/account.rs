//! Where each request's time went, by what an inquiry found.

use super::cache::Misses;
use super::explanation::{Account, Steps, Use};
use super::finding::Slowness;
use super::holds::{self, AckWait};
use super::ledger::{Entry, Stretches, rebook};
use super::quantile::quantile;
use super::server_view::Inquiry;
use super::stream::Stream;
use crate::record::Nanos;

impl Inquiry<'_> {
    pub fn account(&self) -> Account {
        let (mut account, pauses) =
            (Account::default(), Stretches::of(self.pauses.iter().copied()));
        // What a request takes while the writer keeps up.
        let quickest =
            |of: fn(&Stream) -> Option<Nanos>| quantile(self.streams.iter().filter_map(of), 0.02);
        let least_ttft = self.streams.iter().map(Stream::ttft).min().unwrap_or_default();
        // A first token takes a step at least, which bounds one where the writer never kept up.
        let least_pace = quickest(|it| {
            Some((it.last() - it.first()) / it.events().checked_sub(1).filter(|n| *n > 0)?)
        })
        .map(|pace| pace.min(least_ttft));
        for (nth, stream) in self.streams.iter().enumerate() {
            let (mut entry, gaps) =
                (Entry::open(&mut account, stream), stream.events().saturating_sub(1) as f64);
            self.book_holds(&mut entry, nth, stream);
            let (admitted, first, last) =
                (stream.start + self.queued(nth), stream.first(), stream.last());
            entry.ttft(Use::Lost(Slowness::Queue), self.queued(nth));
            entry.ttft(Use::Lost(Slowness::Pause), pauses.within(admitted, first));
            entry.gaps(Use::Lost(Slowness::Pause), pauses.within(first, last));
            if let Ok(steps) = &self.steps {
                self.book_steps(&mut entry, stream, admitted, steps);
            } else if self.writer.is_some() {
                entry.ttft(Use::UsualPace, least_ttft);
                entry.gaps(Use::UsualPace, least_pace.unwrap_or_default().times(gaps));
                entry.ttft(Use::Lost(Slowness::FrontEnd), Nanos::MAX);
                entry.gaps(Use::Lost(Slowness::FrontEnd), Nanos::MAX);
            } else {
                let is_known = !self.cost.is_upper_bound() || self.misses.is_some();
                entry.ttft(
                    Use::OwnPrompt,
                    if is_known { self.own_prompt(stream) } else { Nanos::ZERO },
                );
                entry.gaps(Use::UsualPace, self.pace.times(gaps));
            }
            entry.close();
        }
        if let Some(Misses { share_of_work, .. }) = self.misses {
            for from in [Use::OwnPrompt, Use::Lost(Slowness::Prefill)] {
                rebook(&mut account, from, Use::Lost(Slowness::CacheMiss), share_of_work);
            }
        }
        account
    }

    fn book_holds(&self, entry: &mut Entry<'_>, nth: usize, stream: &Stream) {
        let mut doubts = stream.waits().map(|(wait, it)| {
            if holds::is_uncertain(wait, it) { it.slack().min(wait) } else { Nanos::ZERO }
        });
        entry.ttft(Use::Lost(Slowness::Client), doubts.next().unwrap_or_default());
        entry.gaps(Use::Lost(Slowness::Client), doubts.sum());
        entry.ttft(Use::Lost(Slowness::Network), stream.round_trip.unwrap_or(self.round_trip));
        entry.gaps(
            Use::Lost(Slowness::Network),
            holds::repairs(stream, self.pace).iter().map(|it| it.span).sum(),
        );
        if let Some(piles) = &self.piles {
            entry.ttft(Use::Lost(Slowness::Buffering), piles.delays[nth]);
        }
        match self.ack_wait(stream) {
            Some(AckWait { nth: 0, held, .. }) => entry.ttft(Use::Lost(Slowness::Nagle), held),
            Some(AckWait { held, .. }) => entry.gaps(Use::Lost(Slowness::Nagle), held),
            None => {}
        }
    }

    fn book_steps(&self, entry: &mut Entry<'_>, stream: &Stream, admitted: Nanos, steps: &Steps) {
        // A step's time ends with its first event. The rest of the way is the writer's.
        let step_end = |at| steps.ended_by(at).map_or(at, |nth| steps.all[nth].ended);
        let (first, last) = (step_end(stream.first()).max(admitted), step_end(stream.last()));
        let [at_first, at_last] = [stream.first() - first, stream.last() - last];
        let was_held = self.ack_wait(stream).is_some();
        entry.ttft(Use::Lost(Slowness::FrontEnd), if was_held { Nanos::ZERO } else { at_first });
        entry.gaps(Use::Lost(Slowness::FrontEnd), at_last - at_first);
        let prefill = self.prefills.within(admitted, first);
        let own = prefill.min(self.own_prompt(stream));
        entry.ttft(Use::OwnPrompt, own);
        entry.ttft(Use::Lost(Slowness::Prefill), prefill - own);
        entry.ttft(Use::UsualPace, self.usual.within(admitted, first));
        entry.gaps(Use::Lost(Slowness::Prefill), self.prefills.within(first, last));
        entry.gaps(Use::UsualPace, self.usual.within(first, last));
    }
}
