//! Finds how much more memory this process may take. A limit that the system does not report is ignored.

use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::cgroup::{self, field, read};
use crate::record::ByteCount;

/// Address space to keep free for the threads that a run has yet to start. The allocator reserves 64 MiB
/// for each.
#[cfg(not(any(target_os = "freebsd", target_os = "netbsd", target_os = "openbsd")))]
const THREAD_ADDRESSES: u64 = 256 << 20;

/// What limits the memory: `ulimit -v`, `ulimit -d`, a container, or the machine itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryLimit {
    AddressSpace,
    Data,
    Cgroup,
    Machine,
}

/// Returns how much memory the tightest limit leaves, and which limit that is.
pub fn free_memory() -> Option<(ByteCount, MemoryLimit)> {
    let kib = |path, name| Some(field(&read(Path::new(path)), name)?.saturating_mul(1024));
    let under = |resource, used, spare| {
        let (limit, _) = getrlimit(resource).ok().filter(|(limit, _)| *limit != RLIM_INFINITY)?;
        let limit = super::limit_as_count(limit) as u64;
        let used = kib("/proc/self/status", used).unwrap_or(0);
        Some(limit.saturating_sub(used).saturating_sub(spare))
    };
    let all = [
        // nix has no such resource on these systems.
        #[cfg(not(any(target_os = "freebsd", target_os = "netbsd", target_os = "openbsd")))]
        (under(Resource::RLIMIT_AS, "VmSize:", THREAD_ADDRESSES), MemoryLimit::AddressSpace),
        (under(Resource::RLIMIT_DATA, "VmData:", 0), MemoryLimit::Data),
        (cgroup::free_memory().map(|free| free.0), MemoryLimit::Cgroup),
        (kib("/proc/meminfo", "MemAvailable:"), MemoryLimit::Machine),
    ];
    all.into_iter().filter_map(|(free, limit)| Some((ByteCount(free?), limit))).min()
}
