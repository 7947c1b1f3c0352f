//! The limits that a container sets, in version 1 or 2 of cgroups.
//!
//! Every group above the process's own limits it too, so the tightest one counts.

use std::fs;
use std::path::{Path, PathBuf};

use crate::record::{ByteCount, CpuLimit, Nanos};

/// Returns the memory that the tightest limit leaves. The page cache can be reclaimed, so it counts as free.
pub fn free_memory() -> Option<ByteCount> {
    free_memory_in(read)
}

/// Returns the tightest CPU limit, and how long the groups have been throttled since they were created.
pub fn cpu_limit() -> Option<CpuLimit> {
    cpu_limit_in(read)
}

/// Returns the number after the word `name`, in a file such as `memory.stat` or `/proc/meminfo`.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

/// Reads a file of the kernel. One that cannot be read counts as empty.
pub(super) fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// Returns the folders of the process's groups for `controller`, and of all their ancestors.
fn groups(controller: &str, read: impl Fn(&Path) -> String) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for line in read(Path::new("/proc/self/cgroup")).lines() {
        if let [_, controllers, own] = line.splitn(3, ':').collect::<Vec<_>>()[..]
            && (controllers.is_empty() || controllers.split(',').any(|name| name == controller))
        {
            let root = Path::new("/sys/fs/cgroup").join(controllers);
            folders
                .extend(Path::new(own.trim_start_matches('/')).ancestors().map(|it| root.join(it)));
        }
    }
    folders
}

fn free_memory_in(read: impl Fn(&Path) -> String) -> Option<ByteCount> {
    let free = |group: PathBuf| {
        let file = |name| read(&group.join(name));
        let under = |limit, used| {
            let limit: u64 = file(limit).trim().parse().ok()?;
            Some(limit.saturating_sub(field(&file("memory.stat"), used).unwrap_or(0)))
        };
        under("memory.max", "anon").or_else(|| under("memory.limit_in_bytes", "total_rss"))
    };
    groups("memory", &read).into_iter().filter_map(free).min().map(ByteCount)
}

fn cpu_limit_in(read: impl Fn(&Path) -> String) -> Option<CpuLimit> {
    let limit = |group: PathBuf| {
        let file = |name| read(&group.join(name));
        let words = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"].map(file).join(" ");
        let mut numbers = words.split_whitespace().map(|word| word.parse::<u64>().ok());
        let (quota, period) = (numbers.next()??, numbers.next()?.filter(|period| *period > 0)?);
        let stat = file("cpu.stat");
        let throttled = field(&stat, "throttled_usec").map(Nanos::from_micros);
        let throttled = throttled.or(field(&stat, "throttled_time").map(Nanos))?;
        Some(CpuLimit { cores: quota as f64 / period as f64, throttled })
    };
    groups("cpu", &read).into_iter().filter_map(limit).reduce(|one, other| CpuLimit {
        cores: one.cores.min(other.cores),
        throttled: one.throttled + other.throttled,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(own: &'static str) -> impl Fn(&Path) -> String {
        move |path| {
            String::from(match path.to_str().unwrap().trim_start_matches("/sys/fs/cgroup/") {
                "/proc/self/cgroup" => own,
                "a/b/memory.max" => "max\n",
                "a/memory.max" => "100\n",
                "a/memory.stat" => "file 60\nanon 30\n",
                "a/b/cpu.max" => "max 100000\n",
                "a/cpu.max" => "25000 100000\n",
                "a/cpu.stat" => "usage_usec 9\nnr_throttled 2\nthrottled_usec 7\n",
                "memory/memory.limit_in_bytes" => "50\n",
                "memory/memory.stat" => "rss 1\ntotal_rss 5\n",
                "cpu,cpuacct/x/cpu.cfs_quota_us" => "-1\n",
                "cpu,cpuacct/cpu.cfs_quota_us" => "75000\n",
                "cpu,cpuacct/x/cpu.cfs_period_us" | "cpu,cpuacct/cpu.cfs_period_us" => "50000\n",
                "cpu,cpuacct/cpu.stat" => "nr_throttled 2\nthrottled_time 9\n",
                _ => "",
            })
        }
    }

    #[test]
    fn the_tightest_group_above_the_process_counts_in_either_version() {
        for (own, memory, cpu) in [
            ("0::/a/b", Some(70), Some((0.25, 7000))),
            ("4:memory:/x\n3:cpu,cpuacct:/x\n2:cpuset:/a\n0::/", Some(45), Some((1.5, 9))),
            ("0::/", None, None),
        ] {
            assert_eq!(free_memory_in(files(own)), memory.map(ByteCount));
            assert_eq!(cpu_limit_in(files(own)).map(|it| (it.cores, it.throttled.0)), cpu);
        }
    }
}
