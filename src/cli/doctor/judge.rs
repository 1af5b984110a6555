//! Turns facts into findings. It does not look at the machine.

use ringmq_io::Space;
use serde::Serialize;

use super::facts::{Device, Directory, Disk, Facts, FileSystemKind, Occupancy, Speed, Swap};
use crate::broker::disk_reserve;
use crate::cli::terminal::{counted, rounded_size};
use crate::config::Settings;
use crate::node::Needs;

const OLDEST_KERNEL: (u32, u32) = (5, 19);
/// From here on a ring's completions wait for the shard, and do not interrupt it.
const BEST_KERNEL: (u32, u32) = (6, 1);
/// With descriptors for this many, few nodes would miss the rest that their memory allows.
const AMPLE_CONNECTIONS: u64 = 10_000;
const MAX_SWAPPINESS: u32 = 10;
/// Room for a backlog, for the cleaner's copies, and for the replicas of a node that is lost.
const RESERVE_PERCENT: u64 = 30;
const SLOW_SYNC_MICROS: u64 = 5_000;
const SLOW_BYTES_PER_SECOND: u64 = 50 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// There was nothing to judge by.
    Skipped,
    Warning,
    /// The node would not start, or would take no messages.
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    /// The data directory that it is about.
    pub directory: Option<String>,
    pub level: Level,
    pub found: String,
    pub fix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<Speed>,
}

/// A finding that has yet to be told what it is about.
struct Verdict(Level, String, Option<String>);

fn ok(found: impl Into<String>) -> Verdict {
    Verdict(Level::Ok, found.into(), None)
}

fn skipped(why: &str) -> Verdict {
    Verdict(Level::Skipped, why.to_owned(), None)
}

fn warning(found: String, fix: impl Into<String>) -> Verdict {
    Verdict(Level::Warning, found, Some(fix.into()))
}

fn failure(found: String, fix: impl Into<String>) -> Verdict {
    Verdict(Level::Failure, found, Some(fix.into()))
}

/// The node's own refusals are a cause, and then a cure.
fn refusal(level: Level, text: &str) -> Verdict {
    match text.split_once(". ") {
        Some((cause, cure)) => Verdict(level, cause.to_owned(), Some(cure.to_owned())),
        None => Verdict(level, text.to_owned(), None),
    }
}

impl Verdict {
    fn on(self, check: &'static str) -> Finding {
        let Self(level, found, fix) = self;
        Finding { check, directory: None, level, found, fix, speed: None }
    }
}

pub fn findings(facts: &Facts, settings: &Settings) -> Vec<Finding> {
    let ring = match &facts.ring {
        Ok(()) => ok("a shard's ring starts"),
        Err(error) => refusal(Level::Failure, error),
    };
    let mut findings =
        vec![kernel(&facts.kernel, facts.ring.is_ok()).on("kernel"), ring.on("io_uring")];
    match &facts.needs {
        Ok(needs) => findings.extend([
            shards(needs, settings).on("cores and memory"),
            locked_memory(facts.locked_memory, needs, settings).on("locked memory"),
            descriptors(facts.descriptors, needs).on("descriptors"),
        ]),
        Err(error) => findings.push(refusal(Level::Failure, error).on("cores and memory")),
    }
    findings.push(swappiness(facts.swap.as_ref()).on("swappiness"));
    findings.push(ports(&facts.occupancy).on("ports"));
    if let Err(error) = &facts.certificates {
        findings.push(refusal(Level::Failure, error).on("certificates"));
    }

    // A node of a cluster starts without its bad disks, as long as it has a good one.
    let has_good_disk = facts.directories.iter().any(|directory| directory.disk.is_ok());
    let loss = match settings.peers.is_some() && has_good_disk {
        true => Level::Warning,
        false => Level::Failure,
    };
    findings.extend(facts.lost_logs.iter().map(|fault| refusal(loss, fault).on("logs")));
    findings.extend(facts.directories.iter().flat_map(|it| directory(it, loss, settings)));
    findings
}

/// Vendors add features to old kernels, so the ring has the last word.
fn kernel(release: &str, has_ring: bool) -> Verdict {
    let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().ok());
    let Some(version) = numbers.next().flatten().zip(numbers.next().flatten()) else {
        return skipped("the release is not known");
    };
    let fix = format!("Use Linux {}.{} or later", BEST_KERNEL.0, BEST_KERNEL.1);
    if version < OLDEST_KERNEL && !has_ring {
        failure(format!("Linux {release} is too old"), fix)
    } else if version < BEST_KERNEL {
        warning(format!("Linux {release} has an older io_uring, which takes more CPU"), fix)
    } else {
        ok(format!("Linux {release}"))
    }
}

fn shards(needs: &Needs, settings: &Settings) -> Verdict {
    let memory = rounded_size(settings.memory_budget() as u64);
    let found = format!("{} in {memory}", counted(needs.shards as i64, "shard"));
    match needs.idle_cores {
        0 => ok(found),
        idle => warning(
            format!("{found}, which leaves {} unused", counted(idle as i64, "core")),
            "Raise --memory, or choose the cores with --cores",
        ),
    }
}

fn locked_memory(limit: Option<u64>, needs: &Needs, settings: &Settings) -> Verdict {
    let Some(limit) = limit else { return ok("unlimited") };
    let found = format!(
        "{} for buffers of {}",
        rounded_size(limit),
        rounded_size(needs.locked_bytes as u64)
    );
    if limit > needs.locked_bytes as u64 {
        return ok(found);
    }
    warning(
        format!("{found}: they are not registered, which costs a few percent of CPU"),
        format!(
            "Set LimitMEMLOCK=infinity in the systemd unit, `--ulimit memlock=-1` for Docker, or \
             `* - memlock {}` in /etc/security/limits.conf",
            settings.memory_budget() >> 10
        ),
    )
}

fn descriptors(limit: Option<u64>, needs: &Needs) -> Verdict {
    let Some(limit) = limit else { return ok("unlimited") };
    let wanted = 2 * (needs.descriptors + needs.connections);
    let fix = format!(
        "Set LimitNOFILE={wanted} in the systemd unit, `--ulimit nofile={wanted}` for Docker, or \
         `* - nofile {wanted}` in /etc/security/limits.conf"
    );
    let spare = limit.saturating_sub(needs.descriptors);
    if spare < needs.shards as u64 {
        failure(format!("{limit}, and the logs need up to {}", needs.descriptors), fix)
    } else if spare < needs.connections.min(AMPLE_CONNECTIONS) {
        warning(format!("{limit}, which leaves {spare} for {} connections", needs.connections), fix)
    } else {
        ok(format!("{limit}, of which {spare} are left for connections"))
    }
}

fn swappiness(swap: Option<&Swap>) -> Verdict {
    match swap {
        None => skipped("/proc does not tell"),
        Some(Swap { is_on: false, .. }) => ok("there is no swap"),
        Some(Swap { swappiness, .. }) if *swappiness <= MAX_SWAPPINESS => {
            ok(swappiness.to_string())
        }
        Some(Swap { swappiness, .. }) => warning(
            format!("{swappiness}: a shard stands still while its memory is swapped in"),
            "Run `sysctl vm.swappiness=1`, and keep it in a file under /etc/sysctl.d",
        ),
    }
}

fn ports(occupancy: &Occupancy) -> Verdict {
    match occupancy {
        Occupancy::Running => skipped("a node is running in the data directory"),
        Occupancy::Vacant(Ok(())) => ok("free"),
        Occupancy::Vacant(Err(error)) => refusal(Level::Failure, error),
    }
}

fn directory(
    Directory { path, disk }: &Directory,
    loss: Level,
    settings: &Settings,
) -> Vec<Finding> {
    let mut findings = match disk {
        Ok(disk) => vec![
            file_system(disk).on("file system"),
            scheduler(&disk.devices).on("disk scheduler"),
            reserve(disk.space, settings).on("disk reserve"),
            Finding {
                speed: disk.speed.clone().and_then(Result::ok),
                ..speed(disk.speed.as_ref()).on("disk speed")
            },
        ],
        Err(error) => {
            let fix = "Give the directory to the user that runs the node, or choose another";
            let found = format!("this user cannot create files: {error}");
            vec![Verdict(loss, found, Some(fix.to_owned())).on("directory")]
        }
    };
    findings.iter_mut().for_each(|finding| finding.directory = Some(path.display().to_string()));
    findings
}

fn file_system(disk: &Disk) -> Verdict {
    let name = disk.file_system.map_or("an unknown kind", |known| known.name);
    let drawback = match disk.file_system.map(|known| known.kind) {
        Some(FileSystemKind::Memory) => "is memory, so a reboot loses every message",
        Some(FileSystemKind::Overlay) => "is a container's own layer, and is deleted with it",
        Some(FileSystemKind::Indirect) => "is not a local disk, and may not honour syncs or locks",
        Some(FileSystemKind::CopyOnWrite) => {
            "copies on write, so syncs are slow and preallocation reserves no space"
        }
        _ if !disk.has_direct_io => "has no direct I/O, so data goes through the page cache",
        Some(FileSystemKind::InPlace) | None => return ok(format!("{name}, with direct I/O")),
    };
    warning(format!("{name} {drawback}"), "Put the data directory on ext4 or XFS")
}

fn scheduler(devices: &[Device]) -> Verdict {
    let show = |device: &Device| format!("{} on {}", device.scheduler, device.name);
    let idling: Vec<_> = devices.iter().filter(|device| device.scheduler == "bfq").collect();
    if devices.is_empty() {
        return skipped("no block device is known for it");
    } else if idling.is_empty() {
        return ok(devices.iter().map(show).collect::<Vec<_>>().join(", "));
    }
    let queues = idling.iter().map(|device| format!("/sys/block/{}/queue/scheduler", device.name));
    warning(
        format!("{}: it delays synced writes to be fair to other programs", show(idling[0])),
        format!(
            "Run `echo none | tee {}` (mq-deadline for a spinning disk), and keep it with a udev \
             rule",
            queues.collect::<Vec<_>>().join(" ")
        ),
    )
}

fn reserve(space: Option<Space>, settings: &Settings) -> Verdict {
    let Some(space) = space else { return skipped("the file system states no size") };
    let percent = u128::from(space.available) * 100 / u128::from(space.total.max(1));
    let found = format!(
        "{} of {} is free ({percent}%)",
        rounded_size(space.available),
        rounded_size(space.total)
    );
    let wanted = (space.total / 100 * RESERVE_PERCENT).max(settings.log_segment_bytes as u64);
    let needed = disk_reserve(settings, space);
    let fix = format!(
        "Free {}: lower retention.ms or retention.bytes, run `ringmq topic trim`, or grow the disk",
        rounded_size(wanted.max(needed).saturating_sub(space.available))
    );
    if space.available < needed {
        failure(format!("{found}, which is over the watermark: produces are refused"), fix)
    } else if space.available < settings.log_segment_bytes as u64 {
        failure(format!("{found}, which is less than log.segment.bytes"), fix)
    } else if space.available < wanted {
        warning(format!("{found}, and {RESERVE_PERCENT}% should be"), fix)
    } else {
        ok(found)
    }
}

fn speed(speed: Option<&Result<Speed, String>>) -> Verdict {
    let Speed { median_micros, p99_micros, bytes_per_second } = match speed {
        None => return skipped("not measured"),
        Some(Ok(speed)) => *speed,
        Some(Err(error)) => {
            let fix = "Look for disk errors in `dmesg`, and for a quota or `ulimit -f`";
            return failure(format!("a synced write failed: {error}"), fix);
        }
    };
    let found = format!(
        "a synced 4 KiB write takes {:.2} ms (p99 {:.2} ms); large ones reach {}/s",
        median_micros as f64 / 1e3,
        p99_micros as f64 / 1e3,
        rounded_size(bytes_per_second)
    );
    if median_micros > SLOW_SYNC_MICROS {
        let fix = "Every acknowledgement waits that long. Use an SSD with power-loss protection, \
                   or set flush=async";
        warning(found, fix)
    } else if bytes_per_second < SLOW_BYTES_PER_SECOND {
        warning(found, "Use a faster or less busy disk, or add disks with data.extra.dirs")
    } else {
        ok(found)
    }
}
