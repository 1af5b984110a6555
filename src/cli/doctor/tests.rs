//! Judges made-up machines.

use ringmq_io::Space;

use super::facts::*;
use super::judge::{Level, findings};
use crate::config::{Argument, Settings};
use crate::node::Needs;

const GIB: u64 = 1 << 30;

fn sound_disk() -> Disk {
    Disk {
        file_system: Some(FileSystem { name: "XFS", kind: FileSystemKind::InPlace }),
        has_direct_io: true,
        devices: vec![Device { name: "nvme0n1".into(), scheduler: "none".into() }],
        space: Some(Space { total: 100 * GIB, available: 30 * GIB }),
        speed: Some(Ok(Speed { median_micros: 80, p99_micros: 300, bytes_per_second: GIB })),
    }
}

fn sound() -> Facts {
    Facts {
        kernel: "6.12.9-amd64".into(),
        ring: Ok(()),
        needs: Ok(Needs {
            shards: 4,
            idle_cores: 0,
            locked_bytes: 1 << 30,
            descriptors: 400,
            connections: 20_000,
        }),
        locked_memory: Some(2 * GIB),
        descriptors: Some(20_000),
        swap: Some(Swap { is_on: true, swappiness: 10 }),
        certificates: Ok(()),
        occupancy: Occupancy::Vacant(Ok(())),
        lost_logs: Vec::new(),
        directories: vec![Directory { path: "/disk".into(), disk: Ok(sound_disk()) }],
    }
}

fn disk(facts: &mut Facts) -> &mut Disk {
    facts.directories[0].disk.as_mut().unwrap()
}

fn free(facts: &mut Facts, bytes: u64) {
    disk(facts).space.as_mut().unwrap().available = bytes;
}

fn speed(facts: &mut Facts) -> &mut Speed {
    disk(facts).speed.as_mut().unwrap().as_mut().unwrap()
}

fn on(facts: &mut Facts, name: &'static str, kind: FileSystemKind) {
    disk(facts).file_system = Some(FileSystem { name, kind });
}

/// A line for each finding that is not `ok`.
fn remarks(settings: &[(&str, &str)], spoil: impl FnOnce(&mut Facts)) -> Vec<String> {
    let argument = |&(key, value): &(&str, &str)| Argument {
        flag: "--set",
        key: key.into(),
        value: value.into(),
    };
    let arguments: Vec<_> = settings.iter().map(argument).collect();
    let (mut facts, settings) = (sound(), Settings::load(None, [], &arguments).unwrap());
    spoil(&mut facts);
    let remarkable = findings(&facts, &settings).into_iter().filter(|it| it.level != Level::Ok);
    let line = |it: super::judge::Finding| {
        assert_eq!(it.fix.is_some(), it.level >= Level::Warning, "{}", it.found);
        format!("{:?} {}: {} | {}", it.level, it.check, it.found, it.fix.unwrap_or_default())
    };
    remarkable.map(line).collect()
}

#[track_caller]
fn assert_remark(start: &str, part: &str, spoil: impl FnOnce(&mut Facts)) {
    let remarks = remarks(&[], spoil);
    let is_it = |remark: &String| remark.starts_with(start) && remark.contains(part);
    assert!(remarks.len() == 1 && is_it(&remarks[0]), "{remarks:#?}");
}

#[test]
fn a_sound_machine_draws_no_remark() {
    assert_eq!(remarks(&[], |_| ()), [""; 0]);
    let unlimited = |facts: &mut Facts| {
        (facts.locked_memory, facts.descriptors) = (None, None);
        facts.swap = Some(Swap { is_on: false, swappiness: 60 });
        disk(facts).file_system = None;
    };
    assert_eq!(remarks(&[], unlimited), [""; 0]);
}

#[test]
fn an_old_kernel_fails_only_if_its_ring_does() {
    assert_remark("Warning kernel", "6.1 or later", |it| it.kernel = "5.14.0-503.el9".into());
    assert_remark("Skipped kernel", "not known", |it| it.kernel.clear());
    let remarks = remarks(&[], |it| {
        (it.kernel, it.ring) = ("5.4.0".into(), Err("it is lacking. Use another".into()));
    });
    assert!(remarks[0].starts_with("Failure kernel: Linux 5.4.0 is too old"), "{remarks:?}");
    assert_eq!(remarks[1], "Failure io_uring: it is lacking | Use another");
}

#[test]
fn each_limit_of_the_process_has_its_fix() {
    assert_remark("Warning locked", "LimitMEMLOCK", |it| it.locked_memory = Some(GIB));
    assert_remark("Warning descriptors", "leaves 624", |it| it.descriptors = Some(1024));
    assert_remark("Failure descriptors", "LimitNOFILE=40800", |it| it.descriptors = Some(403));
    assert_remark("Warning cores", "2 cores unused", |it| {
        it.needs.as_mut().unwrap().idle_cores = 2
    });
    assert_remark("Failure cores", "| Raise", |it| it.needs = Err("too little. Raise it".into()));
    assert_remark("Warning swappiness", "sysctl", |it| it.swap.as_mut().unwrap().swappiness = 11);
    assert_remark("Failure cert", "Renew", |it| it.certificates = Err("old. Renew it".into()));
    assert_remark("Skipped ports", "is running", |it| it.occupancy = Occupancy::Running);
}

#[test]
fn each_fault_of_a_disk_has_its_fix() {
    assert_remark("Warning file", "reboot", |it| on(it, "tmpfs", FileSystemKind::Memory));
    assert_remark("Warning file", "NFS is not", |it| on(it, "NFS", FileSystemKind::Indirect));
    assert_remark("Warning file", "page cache", |it| disk(it).has_direct_io = false);
    assert_remark("Warning disk scheduler", "/sys/block/nvme0n1/queue/scheduler", |it| {
        disk(it).devices[0].scheduler = "bfq".into();
    });
    assert_remark("Warning disk speed", "8.00 ms", |it| speed(it).median_micros = 8000);
    assert_remark("Warning disk speed", "1.0 MiB/s", |it| speed(it).bytes_per_second = 1 << 20);
    assert_remark("Failure disk speed", "dmesg", |it| disk(it).speed = Some(Err("EIO".into())));
}

#[test]
fn the_reserve_warns_under_30_percent_and_fails_at_the_watermark() {
    assert_remark("Warning disk reserve", "Free 1.0 GiB", |it| free(it, 29 * GIB));
    assert_remark("Failure disk reserve", "watermark", |it| free(it, 9 * GIB));
    let lenient = [("disk.watermark.percent", "100")];
    assert!(remarks(&lenient, |it| free(it, 9 * GIB))[0].starts_with("Warning"));
    assert!(remarks(&lenient, |it| free(it, 1 << 20))[0].contains("log.segment.bytes"));
}

#[test]
fn a_bad_disk_stops_only_a_node_that_cannot_do_without_it() {
    let bad = || Directory { path: "/other".into(), disk: Err("read-only".into()) };
    let cluster = [("peers", "127.0.0.1,127.0.0.2,127.0.0.3")];
    assert_remark("Failure directory", "read-only", |it| it.directories.push(bad()));
    assert_remark("Failure logs", "Restore", |it| it.lost_logs.push("gone. Restore it".into()));
    assert!(remarks(&cluster, |it| it.directories.push(bad()))[0].starts_with("Warning"));
    assert!(remarks(&cluster, |it| it.directories = vec![bad()])[0].starts_with("Failure"));
}
