//! Books each request's time, so that every part of it has one use.

use super::explanation::{Account, Spent, Use};
use super::finding::Sign;
use super::stream::Stream;
use crate::record::Nanos;

/// Stretches of time that do not overlap, for asking how much of them lies in another.
#[derive(Default)]
pub struct Stretches {
    /// In order of time, each with the length of all before it.
    all: Vec<(Sign, Nanos)>,
}

impl Stretches {
    pub fn of(signs: impl Iterator<Item = Sign>) -> Self {
        let with_sum =
            |sum: &mut Nanos, sign: Sign| Some((sign, std::mem::replace(sum, *sum + sign.span)));
        Self {
            all: signs.filter(|sign| sign.span > Nanos::ZERO).scan(Nanos::ZERO, with_sum).collect(),
        }
    }

    pub fn within(&self, from: Nanos, to: Nanos) -> Nanos {
        let up_to = |at: Nanos| {
            let latest = self.all[..self.all.partition_point(|(sign, _)| sign.at < at)].last();
            latest.map_or(Nanos::ZERO, |(sign, before)| *before + sign.span.min(at - sign.at))
        };
        up_to(to) - up_to(from)
    }
}

/// What is left to book of one request. Whatever is never booked is unexplained.
pub struct Entry<'a> {
    account: &'a mut Account,
    left: Spent,
}

impl<'a> Entry<'a> {
    pub fn open(account: &'a mut Account, stream: &Stream) -> Self {
        Self { account, left: Spent { ttft: stream.ttft(), gaps: stream.last() - stream.first() } }
    }

    pub fn ttft(&mut self, on: Use, span: Nanos) {
        self.book(on, Spent { ttft: span, gaps: Nanos::ZERO });
    }

    pub fn gaps(&mut self, on: Use, span: Nanos) {
        self.book(on, Spent { ttft: Nanos::ZERO, gaps: span });
    }

    pub fn close(mut self) {
        self.book(Use::Unexplained, self.left);
    }

    fn book(&mut self, on: Use, asked: Spent) {
        let taken =
            Spent { ttft: asked.ttft.min(self.left.ttft), gaps: asked.gaps.min(self.left.gaps) };
        self.left = Spent { ttft: self.left.ttft - taken.ttft, gaps: self.left.gaps - taken.gaps };
        if taken.total() > Nanos::ZERO {
            self.account.add(on, taken);
        }
    }
}

/// Moves `share` of what was spent on one use to another.
pub fn rebook(account: &mut Account, from: Use, to: Use, share: f64) {
    let Some(spent) = account.0.get_mut(&from) else { return };
    let moved = Spent { ttft: spent.ttft.times(share), gaps: spent.gaps.times(share) };
    *spent = Spent { ttft: spent.ttft - moved.ttft, gaps: spent.gaps - moved.gaps };
    account.add(to, moved);
}
