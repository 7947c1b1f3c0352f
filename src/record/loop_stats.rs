//! What an event loop observed about itself.
//!
//! The last line of a record file holds this, so its fields are part of that format.

use serde::{Deserialize, Deserializer, Serialize};

use super::histogram::{MOST_SAMPLES, SpanHistogram};
use super::units::Nanos;

/// What one event loop, or several merged, measured about its own work.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct LoopStats {
    /// The TCP connect time of each connection that was opened, during warm-up too.
    pub connect_times: SpanHistogram,
    /// The TLS handshake time of each such connection.
    pub handshake_times: SpanHistogram,
    /// The reads whose arrival time came from the kernel.
    #[serde(deserialize_with = "bounded_count")]
    pub kernel_stamped_reads: u64,
    /// The reads that were timed by the loop's own clock.
    #[serde(deserialize_with = "bounded_count")]
    pub user_stamped_reads: u64,
    /// The time from the kernel's stamp on some bytes until the loop read them.
    pub read_delay: SpanHistogram,
    /// The share of the time that the loop spent outside the poll. For several loops, the highest
    /// share.
    #[serde(rename = "loop_load")]
    pub load: Option<f64>,
    /// The longest time for which the sockets of requests in flight went unwatched.
    #[serde(rename = "longest_stall_ns")]
    pub longest_stall: Nanos,
    /// Requests were held back because the aggregator had fallen behind.
    pub held_for_aggregator: bool,
    /// Requests left late because the memory for prompts was full of requests for a slower server.
    pub held_for_slow_server: bool,
    /// The server closes each connection after one reply without saying so, so the loop stopped
    /// reusing connections.
    pub gave_up_reuse: bool,
    /// The container's CPU limit. A merged run has the limit of its most throttled process.
    pub cpu_limit: Option<CpuLimit>,
}

/// Keeps the sums of a damaged file's counts from overflowing.
fn bounded_count<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    Ok(u64::deserialize(input)?.min(MOST_SAMPLES))
}

/// The CPU limit of the container that the client runs in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuLimit {
    pub cores: f64,
    /// How long the limit has kept the container from running, added up over its CPUs.
    #[serde(rename = "throttled_ns")]
    pub throttled: Nanos,
}

impl CpuLimit {
    /// The limit with only the throttling that happened after the reading `earlier`.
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
    /// Resets the counts of reads and stalls for a new phase, such as the run after its warm-up.
    /// What is known of the connections stays.
    pub fn begin_phase(&mut self) {
        (self.kernel_stamped_reads, self.user_stamped_reads) = (0, 0);
        self.read_delay = SpanHistogram::coarse();
        (self.longest_stall, self.held_for_aggregator) = (Nanos::ZERO, false);
        self.held_for_slow_server = false;
    }

    /// Counts a read. `delay` is present only if the kernel stamped the read.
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

    /// The statistics of two loops or processes together.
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
