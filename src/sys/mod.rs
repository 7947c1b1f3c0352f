//! What the operating system provides: clocks, receive stamps, a precise timer and limits.

use std::time::{SystemTime, UNIX_EPOCH};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::time::{ClockId, clock_gettime};

use crate::record::{Instant, Nanos, WallTime};

pub mod atomic_file;
pub mod background_task;
mod cgroup;
mod cpu_yield;
mod host;
mod memory;
#[cfg_attr(all(target_os = "linux", not(feature = "portable")), path = "linux/mod.rs")]
#[cfg_attr(any(not(target_os = "linux"), feature = "portable"), path = "portable.rs")]
mod platform;
pub mod scoped_thread;
mod segment;
mod stamp_keeper;
pub mod text_file;

pub use cgroup::cpu_limit;
pub use cpu_yield::CpuYield;
pub use host::{Host, MAX_EVENTS, Os, Readiness};
pub use memory::{MemoryLimit, free_memory};
pub use platform::{
    Ring, Timer, allowed_cpus, enable_stamps, is_hangup_fatal, local_port_count, pin_thread,
    receive,
};
pub use segment::Segment;
pub use stamp_keeper::StampKeeper;

/// The result of one read from a socket.
pub struct Received {
    pub len: usize,
    /// When the kernel received the last of these bytes, if it reports that.
    pub stamp: Option<WallTime>,
}

/// The kernel's statistics of a TCP connection so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct TcpState {
    /// The shortest round-trip time that TCP has measured.
    pub round_trip: Option<Nanos>,
    /// The number of segments that this side retransmitted.
    pub resent: u32,
    /// The number of segments that arrived ahead of a missing one.
    pub out_of_order: u32,
    /// The number of segments with data that arrived, including duplicates.
    pub received: u32,
    /// The number of segments that this side sent, including bare acknowledgements.
    pub sent: u32,
    /// TCP does not delay an acknowledgement once more than this many bytes await it.
    pub acknowledged_after: u32,
    /// The most unread bytes that this side offers to take.
    pub receive_window: usize,
    /// Some of what was written is still waiting to leave.
    pub has_unsent: bool,
    /// The lower and the upper bound on the time since this side last sent data.
    pub since_sending: (Nanos, Nanos),
}

/// Reads the monotonic clock.
#[inline]
pub fn now() -> Instant {
    // POSIX requires this clock, so the call has no way to fail.
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).map(std::time::Duration::from);
    Instant(time.map_or(Nanos::ZERO, Nanos::from))
}

/// Reads the realtime clock, which the kernel also uses for its receive stamps.
#[inline]
pub fn wall_time() -> WallTime {
    WallTime(SystemTime::now().duration_since(UNIX_EPOCH).map_or(Nanos::ZERO, Nanos::from))
}

/// Returns what the realtime clock showed at a past instant.
pub fn wall_time_at(instant: Instant) -> WallTime {
    WallTime(wall_time().0 - (now() - instant))
}

/// Makes room for `wanted` open files as far as the system allows, and returns the limit on them.
pub fn reserve_files(wanted: usize) -> usize {
    let limit = raise_file_limit(wanted);
    // Each time Linux doubles a threaded process's table of files, it stalls the caller for about 20 ms.
    // Opening the highest descriptor once makes that happen now, and not in the event loop.
    if let (Ok((pipe, _)), Ok(highest)) =
        (std::io::pipe(), i32::try_from(wanted.min(limit).saturating_sub(1)))
    {
        let _ = fcntl(&pipe, FcntlArg::F_DUPFD_CLOEXEC(highest)).and_then(nix::unistd::close);
    }
    limit
}

fn raise_file_limit(wanted: usize) -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return wanted };
    let mut target = hard.min(rlim_t::try_from(wanted).unwrap_or(hard));
    // macOS reports an unlimited hard limit but refuses large values.
    while target > soft && setrlimit(Resource::RLIMIT_NOFILE, target, hard).is_err() {
        target /= 2;
    }
    limit_as_count(target.max(soft))
}

/// The type of a resource limit differs between systems, and is signed on FreeBSD.
fn limit_as_count(limit: rlim_t) -> usize {
    usize::try_from(limit).unwrap_or(usize::MAX)
}
