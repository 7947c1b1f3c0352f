//! How much more memory this process may take. A limit that the system does not show is no limit.

use std::fs;
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::model::ByteCount;

/// The allocator sets aside 64 MiB of addresses for each thread that a run is yet to start.
const THREAD_ADDRESSES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryLimit {
    AddressSpace,
    Data,
    Cgroup,
    Machine,
}

/// What the tightest limit leaves.
pub fn free_memory() -> Option<(ByteCount, MemoryLimit)> {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let kib = |path, name| Some(field(&read(Path::new(path)), name)?.saturating_mul(1024));
    let under = |resource, used, spare| {
        let (limit, _) = getrlimit(resource).ok().filter(|(limit, _)| *limit != RLIM_INFINITY)?;
        Some(
            limit.saturating_sub(kib("/proc/self/status", used).unwrap_or(0)).saturating_sub(spare),
        )
    };
    let all = [
        (under(Resource::RLIMIT_AS, "VmSize:", THREAD_ADDRESSES), MemoryLimit::AddressSpace),
        (under(Resource::RLIMIT_DATA, "VmData:", 0), MemoryLimit::Data),
        (in_cgroups(read), MemoryLimit::Cgroup),
        (kib("/proc/meminfo", "MemAvailable:"), MemoryLimit::Machine),
    ];
    all.into_iter().filter_map(|(free, limit)| Some((ByteCount(free?), limit))).min()
}

/// Every group above the process's own limits it too. Cached files give way, so they count as free.
fn in_cgroups(read: impl Fn(&Path) -> String) -> Option<u64> {
    let free = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, used) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max", "anon"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
            _ => return None,
        };
        let free = |group: &Path| {
            let file = |name| read(&Path::new(root).join(group).join(name));
            let limit: u64 = file(limit).trim().parse().ok()?;
            Some(limit.saturating_sub(field(&file("memory.stat"), used).unwrap_or(0)))
        };
        Path::new(own.trim_start_matches('/')).ancestors().filter_map(free).min()
    };
    read(Path::new("/proc/self/cgroup")).lines().filter_map(free).min()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_the_process_counts_in_either_version() {
        for (own, expected) in
            [("0::/a/b", Some(70)), ("4:memory:/x\n0::/", Some(45)), ("0::/", None)]
        {
            let read = |path: &Path| match path.to_str().unwrap() {
                "/proc/self/cgroup" => own,
                "/sys/fs/cgroup/a/b/memory.max" => "max\n",
                "/sys/fs/cgroup/a/memory.max" => "100\n",
                "/sys/fs/cgroup/a/memory.stat" => "file 60\nanon 30\n",
                "/sys/fs/cgroup/memory/memory.limit_in_bytes" => "50\n",
                "/sys/fs/cgroup/memory/memory.stat" => "rss 1\ntotal_rss 5\n",
                _ => "",
            };
            assert_eq!(in_cgroups(|path| read(path).to_owned()), expected);
        }
    }
}
