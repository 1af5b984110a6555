//! The fast path is the one in use: pinned shards, rings, direct I/O and registered buffers.

use std::fs;
use std::path::PathBuf;

use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::support::observe::{field, files_in};
use crate::support::{Batch, Node, note, seeded, wait_for};

const SHARDS: usize = 4;
const BATCHES: usize = 8;

/// Writes large batches to every shard, and reads them back on one connection a shard.
fn exchange(node: &Node) {
    let mut random = seeded();
    let topic = node.client().new_topic(SHARDS as i32);
    let mut clients: Vec<_> = (0..SHARDS).map(|_| node.client()).collect();
    for partition in 0..SHARDS as i32 {
        let mut written = Vec::new();
        for _ in 0..BATCHES {
            let mut value = vec![0; 200 << 10];
            random.fill(&mut value);
            let batch = Batch::of([value]);
            clients[0].produce(&topic, partition, &batch);
            written.extend(batch.records);
        }
        for client in &mut clients {
            assert!(client.records(&topic, partition) == written, "other bytes came back");
        }
    }
}

/// Whether the node may lock its pools. If not, it must have said so, once.
fn registers_buffers(node: &Node) -> bool {
    let exempt = capabilities(None).unwrap().effective.contains(CapabilitySet::IPC_LOCK);
    let warnings = node.log().matches("locked memory is too low").count();
    if exempt || getrlimit(Resource::Memlock).maximum.is_none() {
        assert_eq!(warnings, 0);
    } else if warnings > 0 {
        assert_eq!(warnings, 1);
        note("NOTE", "`ulimit -l` is too low for registered buffers; checked the fallback instead");
    }
    warnings == 0
}

/// The `fdinfo` files of the descriptors whose target ends so.
fn descriptors(node: &Node, suffix: &str) -> Vec<PathBuf> {
    let mut links = files_in(&node.proc_dir().join("fd"));
    links.retain(|link| fs::read_link(link).is_ok_and(|to| to.to_string_lossy().ends_with(suffix)));
    links
        .iter()
        .map(|link| node.proc_dir().join("fdinfo").join(link.file_name().unwrap()))
        .collect()
}

#[test]
fn each_shard_is_a_thread_pinned_to_one_core() {
    let node = Node::start();
    let cores = node.counts("core");
    assert_eq!(cores.len(), SHARDS);
    for (thread, core) in node.shard_threads().iter().zip(&cores) {
        assert_eq!(field(&thread.join("status"), "Cpus_allowed_list"), Some(core.to_string()));
    }
    let allowed = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    let distinct: std::collections::HashSet<_> = cores.iter().collect();
    assert_eq!(distinct.len(), allowed.min(SHARDS));
}

#[test]
fn each_shard_works_through_one_ring() {
    let node = Node::start();
    let rings = descriptors(&node, "[io_uring]");
    let submitted = || -> Vec<u64> {
        // The kernel leaves the figure out while the ring is locked.
        let tail = |ring: &PathBuf| wait_for("a ring's figures", || field(ring, "SqTail"));
        rings.iter().map(|ring| tail(ring).parse().unwrap()).collect()
    };
    let before = submitted();
    exchange(&node);
    // glommio's own rings stay idle.
    let busy = submitted().into_iter().zip(before).filter(|(after, before)| after > before);
    assert_eq!(busy.count(), SHARDS);
    assert!(node.counts("ring_entries").iter().all(|&entries| entries > 0));
}

#[test]
fn segments_are_written_directly_from_registered_buffers() {
    let node = Node::start();
    exchange(&node);
    let flags = descriptors(&node, ".segment").into_iter().filter_map(|info| field(&info, "flags"));
    let flags: Vec<_> = flags.map(|octal| u32::from_str_radix(&octal, 8).unwrap()).collect();
    assert!(flags.len() >= SHARDS);
    assert!(flags.iter().all(|flags| flags & OFlags::DIRECT.bits() != 0), "{flags:?}");

    if registers_buffers(&node) {
        let writes = node.counts("disk_writes");
        let registered = node.counts("disk_writes_from_registered_buffers");
        for (writes, registered) in writes.into_iter().zip(registered) {
            assert!(writes >= BATCHES as u64 && registered >= writes, "{registered} of {writes}");
        }
        assert!(node.counts("registered_bytes").iter().all(|&bytes| bytes > 0));
    }
}

#[test]
fn forced_zero_copy_sends_complete_with_the_right_bytes() {
    let node = Node::options().set("zero.copy", "always").start();
    exchange(&node);
    if registers_buffers(&node) {
        wait_for("each shard's zero-copy sends to complete", || {
            let sends = node.counts("zero_copy_sends");
            sends.iter().all(|&sends| sends >= BATCHES as u64).then_some(())
        });
    }
}

#[test]
fn zero_copy_turns_itself_off_on_loopback() {
    let node = Node::options().set("shards", 1).start();
    let mut client = node.client();
    let topic = client.new_topic(1);
    client.produce(&topic, 0, &Batch::filler(200 << 10));
    if !registers_buffers(&node) {
        return;
    }
    wait_for("a send that the kernel copied", || {
        client.records(&topic, 0);
        (node.total("zero_copy_sends_copied") > 0).then_some(())
    });
    const READS: u64 = 50;
    for _ in 0..READS {
        assert_eq!(client.records(&topic, 0).len(), 1);
    }
    // Only those that began before the kernel's first report.
    assert!(node.total("zero_copy_sends") < READS / 5);
}

#[test]
fn zero_copy_never_sends_none() {
    let node = Node::options().set("zero.copy", "never").start();
    exchange(&node);
    assert!(node.total("sends") > 0);
    assert_eq!(node.total("zero_copy_sends"), 0);
}
