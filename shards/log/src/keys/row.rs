//! What the key index holds about one record, and the rows that are not in a file yet.

use std::cmp::Reverse;
use std::hash::Hasher;

use ringmq_record::{Offset, ReplicaId, Timestamp};
use siphasher::sip::SipHasher13;

use super::manifest::Secret;
use crate::format::{Extent, Row};

const BUCKET_BITS: u32 = 8;

/// A key's hash under the index's secret, so that clients cannot make keys collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub(super) u64);

impl KeyHash {
    /// Of a longer key, only this much and its length are hashed.
    pub const HASHED_BYTES: usize = 4096;

    pub(super) fn new(secret: Secret, front: &[u8], length: usize) -> Self {
        let mut hasher = SipHasher13::new_with_keys(secret.0, secret.1);
        hasher.write(&(length as u64).to_le_bytes());
        hasher.write(&front[..length.min(Self::HASHED_BYTES)]);
        Self(hasher.finish() << 1 | u64::from(length <= Self::HASHED_BYTES))
    }

    /// Whether equal hashes may be taken for equal keys.
    pub(super) fn is_of_whole_key(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Where a record is, or was. The greater is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Posting {
    pub time: Timestamp,
    pub replica: ReplicaId,
    pub offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeyRow {
    pub hash: KeyHash,
    pub posting: Posting,
}

impl KeyRow {
    /// The hash comes first, so that one descent serves all partitions of a topic.
    pub fn order(&self) -> (KeyHash, ReplicaId, Reverse<Posting>) {
        (self.hash, self.posting.replica, Reverse(self.posting))
    }

    /// A table is searched by two numbers, which here are the hash and the replica. This is the
    /// pair just before those of `replica`.
    pub fn table_key_before(hash: KeyHash, replica: ReplicaId) -> (ReplicaId, Offset) {
        (ReplicaId(hash.0), Offset(replica.0.cast_signed() - 1))
    }

    pub fn to_table(self) -> Row {
        let Posting { time, replica, offset } = self.posting;
        let extent = Extent { first: offset, end: Offset(replica.0.cast_signed()), max_time: time };
        Row { replica: ReplicaId(self.hash.0), extent, target: 0, bytes: 0 }
    }

    pub fn from_table(row: Row) -> Self {
        let Extent { first: offset, end, max_time: time } = row.extent;
        let posting = Posting { time, replica: ReplicaId(end.0.cast_unsigned()), offset };
        Self { hash: KeyHash(row.replica.0), posting }
    }
}

/// Rows by the first bits of their hashes: adding is a push, and a search or a sort takes one
/// bucket at a time.
#[derive(Default)]
pub(super) struct Fresh {
    buckets: Vec<Vec<KeyRow>>,
    pub rows: usize,
}

impl Fresh {
    pub const BUCKETS: usize = 1 << BUCKET_BITS;

    pub fn bucket_of(hash: KeyHash) -> usize {
        (hash.0 >> (u64::BITS - BUCKET_BITS)) as usize
    }

    pub fn push(&mut self, row: KeyRow) {
        self.buckets.resize_with(Self::BUCKETS, Vec::new);
        self.buckets[Self::bucket_of(row.hash)].push(row);
        self.rows += 1;
    }

    pub fn bucket(&self, number: usize) -> &[KeyRow] {
        self.buckets.get(number).map_or(&[], Vec::as_slice)
    }

    pub fn sort_bucket(&mut self, number: usize) {
        if let Some(bucket) = self.buckets.get_mut(number) {
            bucket.sort_unstable_by_key(KeyRow::order);
        }
    }
}
