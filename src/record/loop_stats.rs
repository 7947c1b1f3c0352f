//! What an event loop observed about itself.
//!
//! The last line of a record file holds this, so its fields are part of that format.

use serde::{Deserialize, Deserializer, Serialize};

use super::histogram::{MOST_SAMPLES, SpanHistogram};
use super::units::Nanos;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct LoopStats {
    /// One entry for each connection opened, in this phase or before it.
    pub connect_times: SpanHistogram,
    pub handshake_times: SpanHistogram,
    #[serde(deserialize_with = "bounded_count")]
    pub kernel_stamped_reads: u64,
    #[serde(deserialize_with = "bounded_count")]
    pub user_stamped_reads: u64,
    /// From a kernel stamp until its bytes were read.
    pub read_delay: SpanHistogram,
    /// The share of the time spent outside the poll. Of several loops, the busiest.
    #[serde(rename = "loop_load")]
    pub load: Option<f64>,
    /// The longest time for which the sockets of requests in flight went unwatched.
    #[serde(rename = "longest_stall_ns")]
    pub longest_stall: Nanos,
    /// Requests were held back because the aggregator had fallen behind.
    pub held_for_aggregator: bool,
    /// Requests left late because those that waited for another server had filled the memory.
    pub held_for_slow_server: bool,
    /// The server was found to close each connection after one reply, unannounced.
    pub gave_up_reuse: bool,
    /// The container's CPU limit. A merged run has that of its most throttled process.
    pub cpu_limit: Option<CpuLimit>,
}

/// Keeps the sums of a damaged file's counts from overflowing.
fn bounded_count<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    Ok(u64::deserialize(input)?.min(MOST_SAMPLES))
}

/// What a container allows the process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuLimit {
    pub cores: f64,
    /// How long the limit has kept the container from running, added up over its CPUs.
    #[serde(rename = "throttled_ns")]
    pub throttled: Nanos,
}

impl CpuLimit {
    pub fn since(self, earlier: Self) -> Self {
        Self { throttled: self.throttled - earlier.throttled, ..self }
    }
}

impl Default for LoopStats {
    fn default() -> Self {
        Self {
            connect_times: SpanHistogram::fine(),
            handshake_times: SpanHistogram::fine(),
            kernel_stamped_reads: 0,
            user_stamped_reads: 0,
            read_delay: SpanHistogram::coarse(),
            load: None,
            longest_stall: Nanos::ZERO,
            held_for_aggregator: false,
            held_for_slow_server: false,
            gave_up_reuse: false,
            cpu_limit: None,
        }
    }
}

impl LoopStats {
    /// Forgets everything but the connections.
    pub fn begin_phase(&mut self) {
        (self.kernel_stamped_reads, self.user_stamped_reads) = (0, 0);
        self.read_delay = SpanHistogram::coarse();
        (self.longest_stall, self.held_for_aggregator) = (Nanos::ZERO, false);
        self.held_for_slow_server = false;
    }

    /// Counts a read; it has a delay only if the kernel stamped it.
    #[inline]
    pub fn count_read(&mut self, delay: Option<Nanos>) {
        match delay {
            Some(delay) => {
                self.kernel_stamped_reads += 1;
                self.read_delay.record(delay, 1);
            }
            None => self.user_stamped_reads += 1,
        }
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.connect_times.add(&other.connect_times);
        self.handshake_times.add(&other.handshake_times);
        self.kernel_stamped_reads += other.kernel_stamped_reads;
        self.user_stamped_reads += other.user_stamped_reads;
        self.read_delay.add(&other.read_delay);
        self.load = self.load.into_iter().chain(other.load).reduce(f64::max);
        self.longest_stall = self.longest_stall.max(other.longest_stall);
        self.held_for_aggregator |= other.held_for_aggregator;
        self.held_for_slow_server |= other.held_for_slow_server;
        self.gave_up_reuse |= other.gave_up_reuse;
        let limits = self.cpu_limit.into_iter().chain(other.cpu_limit);
        self.cpu_limit = limits.max_by_key(|limit| limit.throttled);
        self
    }
}
