//! What the random workload and the direct tests share.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Io;
use ringmq_io::sim::Disk;
use ringmq_log::format::archive::{Stored, Undecodable};
use ringmq_log::{LogConfig, StorageError};
use ringmq_record::{
    BatchBuilder, CheckedBatch, Codec, ProducerStamp, ReplicaId, Rules, Timestamp,
};
use ringmq_replica::{ReplicationConfig, StateMachine, Store, StoreConfig};

pub const DIRECTORY: &str = "/log";
pub const POOL_BYTES: usize = 4 << 20;
/// The replica with a state machine.
pub const METADATA: ReplicaId = ReplicaId(1);
/// In virtual time: whatever takes longer is stuck.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// Begins each batch's first value, before its serial number, so that it can be found on disk.
const TAG: &[u8; 8] = b"<batch#>";

pub fn config() -> StoreConfig {
    StoreConfig {
        log: LogConfig {
            segment_bytes: 64 << 10,
            max_entries_per_segment: 256,
            sync_interval: Duration::from_millis(5),
            linger: Duration::from_millis(1),
            max_pending_bytes: 64 << 10,
            tail_cache_bytes: 0,
            page_cache_bytes: 8 << 10,
            read_bytes: 128 << 10,
            read_ahead_bytes: 256 << 10,
        },
        replication: ReplicationConfig::new(POOL_BYTES),
        producer_expiry: Duration::from_secs(365 * 86_400),
        max_producers: 1 << 20,
    }
}

/// A state machine that lists the numbers that its commands begin with.
#[derive(Clone, Default)]
pub struct Journal(pub Rc<RefCell<Vec<u64>>>);

impl StateMachine for Journal {
    fn apply(&mut self, command: &[u8]) -> Result<(), Undecodable> {
        self.0.borrow_mut().push(u64::from_le_bytes(*command[1..].first_chunk().unwrap()));
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.0.borrow().encode()
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Undecodable> {
        Stored::decode(snapshot).map(|commands| *self.0.borrow_mut() = commands)
    }

    fn can_apply(&self, command: &[u8]) -> bool {
        command.len() > 8
    }

    fn can_restore(&self, snapshot: &[u8]) -> bool {
        Vec::<u64>::decode(snapshot).is_ok()
    }
}

pub async fn open(io: Io, config: StoreConfig, journal: Journal) -> Result<Store, StorageError> {
    let machines = move |id| (id == METADATA).then(|| Box::new(journal.clone()) as _);
    Store::open(&io, Path::new(DIRECTORY), config, Box::new(machines)).await
}

/// One record for each of `times`; the first holds the tag and `padding` bytes more.
pub fn batch(
    serial: u64,
    padding: usize,
    times: &[i64],
    stamp: Option<ProducerStamp>,
) -> CheckedBatch {
    let mut builder = BatchBuilder::new(Codec::None);
    if let Some(stamp) = stamp {
        builder.producer(stamp);
    }
    let mut value = [*TAG, serial.to_le_bytes()].concat();
    value.resize(value.len() + padding, serial as u8 | 0x80);
    for &time in times {
        builder.push(Timestamp(time), None, Some(&value), &[]);
        value.truncate(1);
    }
    checked(builder.finish())
}

pub fn checked(batch: Bytes) -> CheckedBatch {
    let rules = Rules {
        max_batch_bytes: usize::MAX,
        max_decompressed_bytes: usize::MAX,
        now: Timestamp(0),
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
        require_keys: false,
        allow_zstd: true,
    };
    CheckedBatch::check(batch, &rules).unwrap()
}

/// The position and serial number of each tag in a segment.
pub fn tags(segment: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let starts = segment.iter().enumerate().filter(|(_, byte)| **byte == TAG[0]);
    starts.filter_map(|(at, _)| {
        Some((at, u64::from_le_bytes(*segment[at..].strip_prefix(TAG)?.first_chunk()?)))
    })
}

/// The log's files whose names end in `suffix`, oldest first.
pub fn files(disk: &Disk, suffix: &str) -> Vec<PathBuf> {
    let names = disk.list(Path::new(DIRECTORY)).into_iter().filter(|name| name.ends_with(suffix));
    names.map(|name| Path::new(DIRECTORY).join(name)).collect()
}
