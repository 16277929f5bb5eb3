//! How much memory this process may use.

use std::{fs, path::Path};

/// For a system that does not tell.
const ASSUMED_BYTES: u64 = 4 << 30;

pub fn memory_limit() -> u64 {
    limit_from(|path| fs::read_to_string(path).ok()).unwrap_or(ASSUMED_BYTES)
}

/// The least of the machine's memory and the limits of the process's cgroup and those above it.
fn limit_from(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let machine = read(Path::new("/proc/meminfo")).and_then(|text| {
        let total = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        total.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
    });
    let mut limits = Vec::from_iter(machine);
    for line in read(Path::new("/proc/self/cgroup")).unwrap_or_default().lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let (mount, files): (_, &[_]) = match controllers {
            "" => ("/sys/fs/cgroup", &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", &["memory.limit_in_bytes"])
            }
            _ => continue,
        };
        // A container may have its own group mounted as the root, under a path that is the host's.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let texts = files.iter().filter_map(|file| read(&Path::new(mount).join(group).join(file)));
            limits.extend(texts.filter_map(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let system =
            [("/proc/meminfo", "MemTotal:       8 kB\nMemFree: 1 kB\n"), ("/proc/self/cgroup", groups)];
        limit_from(|path| {
            system.iter().chain(files).find(|file| Path::new(file.0) == path).map(|file| file.1.into())
        })
    }

    #[test]
    fn the_tightest_group_above_the_process_sets_the_limit() {
        let nested =
            [("/sys/fs/cgroup/pod/app/memory.max", "max\n"), ("/sys/fs/cgroup/pod/memory.max", "2000\n")];
        assert_eq!(limit("0::/pod/app\n", &nested), Some(2000));
        assert_eq!(limit("0::/\n", &[("/sys/fs/cgroup/memory.max", "3000\n")]), Some(3000));
        let version_1 = [("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n")];
        assert_eq!(limit("5:cpu:/other\n4:memory:/docker/abc\n0::/\n", &version_1), Some(1000));
    }

    #[test]
    fn with_no_tighter_group_the_machine_sets_it() {
        let unlimited = [("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n")];
        assert_eq!(limit("4:memory:/\nnonsense\n", &unlimited), Some(8192));
        assert_eq!(limit_from(|_| None), None);
    }
}
