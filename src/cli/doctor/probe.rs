//! Gathers the facts. It leaves no file or directory behind.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ringmq_io::{Space, ring};
use rustix::fs::{Access, OFlags};
use rustix::process::{Resource, getrlimit};

use super::facts::{Device, Directory, Disk, Facts, FileSystem, FileSystemKind, Occupancy, Swap};
use super::measure;
use crate::config::Settings;
use crate::net::tls::Certificates;
use crate::node::{Needs, StartError, stored_logs, try_listening};

/// By their numbers in `statfs(2)`.
const FILE_SYSTEMS: [(u32, &str, FileSystemKind); 14] = [
    (0xef53, "ext4", FileSystemKind::InPlace),
    (0x5846_5342, "XFS", FileSystemKind::InPlace),
    (0x9123_683e, "Btrfs", FileSystemKind::CopyOnWrite),
    (0x2fc1_2fc1, "ZFS", FileSystemKind::CopyOnWrite),
    (0xca45_1a4e, "bcachefs", FileSystemKind::CopyOnWrite),
    (0x0102_1994, "tmpfs", FileSystemKind::Memory),
    (0x8584_58f6, "ramfs", FileSystemKind::Memory),
    (0x6969, "NFS", FileSystemKind::Indirect),
    (0xff53_4d42, "CIFS", FileSystemKind::Indirect),
    (0xfe53_4d42, "SMB", FileSystemKind::Indirect),
    (0x00c3_6400, "CephFS", FileSystemKind::Indirect),
    (0x0102_1997, "9p", FileSystemKind::Indirect),
    (0x6573_5546, "FUSE", FileSystemKind::Indirect),
    (0x794c_7630, "overlayfs", FileSystemKind::Overlay),
];

pub fn gather(settings: &Settings, measures: bool) -> Facts {
    // A node raises its soft limits too.
    ring::prepare_process(0);
    let ring = measure::on_ring(|_| async {});
    let measures = measures && ring.is_ok();
    let directory = |path: &Path| Directory {
        path: path.to_owned(),
        disk: disk(path, measures).map_err(|error| error.to_string()),
    };
    let (occupancy, logs) = match stored_logs(std::slice::from_ref(&settings.data_dir)) {
        Err(StartError::Running(_)) => (Occupancy::Running, Vec::new()),
        Err(StartError::NoLogs(_)) => (vacant(settings), Vec::new()),
        logs => (vacant(settings), logs.unwrap_or_else(|error| vec![Err(error)])),
    };
    Facts {
        kernel: read("/proc/sys/kernel/osrelease").unwrap_or_default(),
        ring,
        needs: Needs::of(settings, logs.len()).map_err(|error| error.to_string()),
        locked_memory: ring::lockable_bytes(),
        descriptors: getrlimit(Resource::Nofile).current,
        swap: swap(),
        certificates: Certificates::default().load(settings).map_err(|error| error.to_string()),
        occupancy,
        lost_logs: logs.into_iter().filter_map(fault_of).collect(),
        directories: settings.data_dirs().map(directory).collect(),
    }
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn vacant(settings: &Settings) -> Occupancy {
    Occupancy::Vacant(try_listening(settings).map_err(|error| error.to_string()))
}

fn fault_of(log: Result<PathBuf, StartError>) -> Option<String> {
    let writable = log.and_then(|path| {
        rustix::fs::access(&path, Access::WRITE_OK)
            .map_err(|error| StartError::DataDirectory { path, source: error.into() })
    });
    writable.err().map(|error| error.to_string())
}

fn swap() -> Option<Swap> {
    Some(Swap {
        // The first line has the titles.
        is_on: read("/proc/swaps")?.lines().count() > 1,
        swappiness: read("/proc/sys/vm/swappiness")?.parse().ok()?,
    })
}

/// A directory that the node would create is judged by the one that it would be created in.
fn disk(path: &Path, measures: bool) -> io::Result<Disk> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&path);
    let scratch = existing.join(format!("ringmq-doctor-{:016x}", fastrand::u64(..)));
    let file = File::create_new(&scratch)?;
    fs::remove_file(&scratch)?;

    let (volume, device) = (rustix::fs::fstatvfs(&file)?, rustix::fs::fstat(&file)?.st_dev);
    let space = (volume.f_blocks > 0).then(|| Space {
        total: volume.f_blocks * volume.f_frsize,
        available: volume.f_bavail * volume.f_frsize,
    });
    // The measurement must not be what fills the disk of a running node.
    let has_room = space.is_none_or(|space| space.available >= 4 * measure::FILE_BYTES);
    let number = rustix::fs::fstatfs(&file)?.f_type as u32;
    let known = FILE_SYSTEMS.into_iter().find(|known| known.0 == number);
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    Ok(Disk {
        file_system: known.map(|(_, name, kind)| FileSystem { name, kind }),
        has_direct_io: rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok(),
        devices: devices(Path::new(&format!("/sys/dev/block/{major}:{minor}"))),
        space,
        speed: (measures && has_room).then(|| measure::speed(scratch)),
    })
}

/// The disks under a block device's directory in sysfs: it may be a partition, a volume or an array.
fn devices(path: &Path) -> Vec<Device> {
    let Ok(mut path) = fs::canonicalize(path) else { return Vec::new() };
    if path.join("partition").exists() {
        path.pop();
    }
    let parts = fs::read_dir(path.join("slaves")).into_iter().flatten().flatten();
    let below: Vec<_> = parts.flat_map(|part| devices(&part.path())).collect();
    if !below.is_empty() {
        return below;
    }
    let itself = || {
        let choices = read(path.join("queue/scheduler"))?;
        let chosen = choices.split(['[', ']']).nth(1).unwrap_or(&choices);
        Some(Device { name: path.file_name()?.to_str()?.to_owned(), scheduler: chosen.to_owned() })
    };
    itself().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_volume_leads_to_the_disks_of_its_partitions() {
        let sys = tempfile::tempdir().unwrap();
        let at = |path: &str| sys.path().join(path);
        for directory in ["dm-0/slaves", "sda/sda2", "sda/queue"] {
            fs::create_dir_all(at(directory)).unwrap();
        }
        fs::write(at("sda/sda2/partition"), "2\n").unwrap();
        fs::write(at("sda/queue/scheduler"), "none mq-deadline [bfq]\n").unwrap();
        symlink(at("sda/sda2"), at("dm-0/slaves/sda2")).unwrap();
        let found = devices(&at("dm-0"));
        let found: Vec<_> = found.iter().map(|it| (&*it.name, &*it.scheduler)).collect();
        assert_eq!(found, [("sda", "bfq")]);
        assert!(devices(&at("absent")).is_empty());
    }
}
