//! The default memory budget, from the machine and the cgroup.

use std::fs;
use std::path::Path;

use super::units::{KIB, MIB};

pub(super) const MIN_BUDGET: usize = 64 * MIB;

/// For a system that hides `/proc`.
const FALLBACK_BUDGET: usize = 256 * MIB;

pub(super) fn default_budget() -> usize {
    budget_under(Path::new("/"))
}

pub(super) fn budget_under(root: &Path) -> usize {
    let of_machine = machine_bytes(root).map(|bytes| bytes / 4);
    let of_cgroup = cgroup_limit(root).map(|bytes| bytes / 4 * 3);
    let budget = of_machine.unwrap_or(FALLBACK_BUDGET).min(of_cgroup.unwrap_or(usize::MAX));
    (budget / MIB * MIB).max(MIN_BUDGET)
}

fn machine_bytes(root: &Path) -> Option<usize> {
    let meminfo = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.split_whitespace().next()?.parse::<usize>().ok()?.checked_mul(KIB)
}

fn cgroup_limit(root: &Path) -> Option<usize> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    memberships.lines().filter_map(|membership| hierarchy_limit(root, membership)).min()
}

/// The lowest limit on a group and its ancestors. Walking up also finds the limit in a container
/// that is told its path on the host but has its own group mounted as the top.
fn hierarchy_limit(root: &Path, membership: &str) -> Option<usize> {
    let (_id, rest) = membership.split_once(':')?;
    let (controllers, group) = rest.split_once(':')?;
    let (mount, file) = if controllers.is_empty() {
        ("sys/fs/cgroup", "memory.max")
    } else if controllers.split(',').any(|controller| controller == "memory") {
        ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
    } else {
        return None;
    };
    Path::new(group.trim_start_matches('/'))
        .ancestors()
        .filter_map(|group| fs::read_to_string(root.join(mount).join(group).join(file)).ok())
        .filter_map(|limit| limit.trim().parse().ok())
        .min()
}
