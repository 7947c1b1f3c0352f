//! Interleaves the samples of several classes of traffic by their weights.
//!
//! Each class cuts an imaginary time axis into intervals of length 1 / weight, and its nth sample
//! gets a random time in its nth interval. Samples are sent in the order of those times. So a run
//! of any length gives each class its share, to within about one sample, and the order has no
//! repeating pattern.

use super::ranges::Ranges;
use super::{Seeds, Wanted, Workload};
use crate::record::digest;

#[derive(Clone)]
pub struct Mix {
    /// Each class's share of the samples.
    shares: Vec<f64>,
    /// How many samples each class has given so far.
    drawn: Vec<u64>,
    seed: u64,
}

impl Mix {
    pub fn new(weights: impl Iterator<Item = f64> + Clone, seeds: Seeds) -> Self {
        let total: f64 = weights.clone().sum();
        let shares = Vec::from_iter(weights.map(|weight| weight / total));
        Self { drawn: vec![0; shares.len()], shares, seed: seeds.shape }
    }

    /// How many samples each class must load for a run. Every class loads at least one.
    pub fn demands(&self, wanted: Wanted) -> Vec<Wanted> {
        let Wanted::Count(count) = wanted else { return vec![wanted; self.shares.len()] };
        // An interval that ends before this time is sure to be among the first `count` samples, so
        // only the last few samples have to be drawn.
        let early = count.saturating_sub(self.shares.len() as u64 + 1) as f64;
        let drawn = self.shares.iter().map(|share| (early * share) as u64).collect();
        let mut rest = Self { drawn, ..self.clone() };
        (rest.drawn.iter().sum::<u64>()..count).for_each(|_| _ = rest.next_class());
        rest.drawn.into_iter().map(|count| Wanted::Count(count.max(1))).collect()
    }

    /// Joins the classes' workloads into one. It ends when any class runs out, so that the shares
    /// hold.
    pub fn of(mut self, mut classes: Vec<Workload>) -> Workload {
        let most_requests = classes.iter().map(|class| class.most_requests).max().unwrap_or(1);
        let width = classes.iter().map(|class| class.width).max().unwrap_or(1);
        let ranges = Ranges::spanning(classes.iter().map(|class| class.ranges));
        let samples = std::iter::from_fn(move || {
            let class = self.next_class();
            let mut sample = classes.get_mut(class)?.samples.next()?;
            sample.class = class as u8;
            // Two classes may play the same file, and their sessions must still have different ids.
            let name = sample.script.as_mut().and_then(|script| script.name.as_mut());
            name.into_iter().for_each(|name| *name += &format!("__class_{class}"));
            Some(sample)
        });
        Workload { most_requests, width, ..Workload::endless(samples.fuse(), ranges) }
    }

    fn next_class(&mut self) -> usize {
        let time = |class: &usize| {
            let within = digest((self.seed, *class, self.drawn[*class])) as f64 / u64::MAX as f64;
            (self.drawn[*class] as f64 + within) / self.shares[*class]
        };
        let times = (0..self.shares.len()).map(|class| (class, time(&class)));
        let class = times.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(class, _)| class);
        self.drawn[class] += 1;
        class
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_gets_its_share_and_is_loaded_for_just_that() {
        let mix = Mix::new([3.0, 1.0, 1.0].into_iter(), Seeds { shape: 5, text: 0 });
        let mut running = mix.clone();
        for count in 1..=500 {
            running.next_class();
            let needed = running.drawn.iter().map(|count| Wanted::Count(*count.max(&1)));
            assert_eq!(mix.demands(Wanted::Count(count)), Vec::from_iter(needed));
            if count % 5 == 0 {
                assert_eq!(running.drawn, [count / 5 * 3, count / 5, count / 5]);
            }
        }
    }
}
