//! What the operating system provides: clocks, receive stamps, a precise timer and limits.

use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};

use crate::units::{Instant, Nanos, WallTime};

#[cfg_attr(all(target_os = "linux", not(feature = "portable")), path = "linux.rs")]
#[cfg_attr(any(not(target_os = "linux"), feature = "portable"), path = "portable.rs")]
mod platform;

pub use platform::{Receiver, Timer, allowed_cpus, enable_stamps, local_port_count, pin_thread};

/// What one read from a socket gave.
pub struct Received {
    pub len: usize,
    /// When the kernel took in the last of these bytes, if it says.
    pub stamp: Option<WallTime>,
}

pub fn now() -> Instant {
    // POSIX requires this clock, so the call has no way to fail.
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).map(std::time::Duration::from);
    Instant(time.map_or(Nanos::ZERO, Nanos::from))
}

pub fn wall_time() -> WallTime {
    WallTime(SystemTime::now().duration_since(UNIX_EPOCH).map_or(Nanos::ZERO, Nanos::from))
}

/// Raises the soft limit on open files towards `wanted`, and returns the limit now in force.
pub fn raise_file_limit(wanted: usize) -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return wanted };
    let mut target = hard.min(wanted as u64);
    // macOS reports an unlimited hard limit but refuses large values.
    while target > soft && setrlimit(Resource::RLIMIT_NOFILE, target, hard).is_err() {
        target /= 2;
    }
    usize::try_from(target.max(soft)).unwrap_or(usize::MAX)
}
