//! The pages of index and directory files.
//!
//! ```text
//! u32 checksum    over the generation, the page number and the rest of the page
//! u8  flags       leaf, root; in the upper six bits, the format version less one
//! u8  rows
//! rows of 40 bytes, sorted by replica and end offset
//! ```

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use ringmq_io::BLOCK;
use ringmq_record::{Offset, ReplicaId, Timestamp, crc32c_of_parts};
use rkyv::{Archive, Deserialize, Serialize};

use super::{Generation, Newer};
use crate::StorageError;

const HEADER_BYTES: usize = 6;
const ROW_BYTES: usize = 40;
pub(crate) const PAGE_ROWS: usize = (BLOCK - HEADER_BYTES) / ROW_BYTES;

/// Consecutive offsets of one replica. A replica's extents leave no offset out, so a missing one
/// is always damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Extent {
    pub first: Offset,
    /// Exclusive.
    pub end: Offset,
    pub max_time: Timestamp,
}

impl Extent {
    pub fn last(&self) -> Offset {
        Offset(self.end.0 - 1)
    }
}

/// In an index, a batch: `target` is its position. In a directory, a span of batches: `target` is
/// their segment. In an inner page, the last key of the page `target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub replica: ReplicaId,
    pub extent: Extent,
    pub target: u32,
    pub bytes: u32,
}

impl Row {
    pub fn key(&self) -> (ReplicaId, Offset) {
        (self.replica, self.extent.end)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PageRole {
    pub leaf: bool,
    pub root: bool,
}

/// A page whose checksum is right.
#[derive(Clone)]
pub(crate) struct Page(Bytes);

fn checksum(page: &[u8], generation: Generation, number: u32) -> [u8; 4] {
    crc32c_of_parts(&[&generation.0.to_le_bytes(), &number.to_le_bytes(), &page[4..]]).to_le_bytes()
}

impl Page {
    pub fn write(
        out: &mut [u8],
        generation: Generation,
        number: u32,
        role: PageRole,
        rows: &[Row],
    ) {
        let mut rest = &mut out[4..];
        rest.put_u8(u8::from(role.leaf) | u8::from(role.root) << 1);
        rest.put_u8(rows.len() as u8);
        for row in rows {
            rest.put_u64_le(row.replica.0);
            rest.put_i64_le(row.extent.end.0);
            rest.put_i64_le(row.extent.first.0);
            rest.put_i64_le(row.extent.max_time.0);
            rest.put_u32_le(row.target);
            rest.put_u32_le(row.bytes);
        }
        rest.fill(0);
        let sum = checksum(out, generation, number);
        out[..4].copy_from_slice(&sum);
    }

    /// `path` is for the error.
    pub fn check(
        bytes: Bytes,
        path: &Path,
        generation: Generation,
        number: u32,
    ) -> Result<Self, StorageError> {
        let damaged =
            || StorageError::damaged(path, format_args!("page {number} fails its checksum"));
        if bytes.len() != BLOCK || bytes[..4] != checksum(&bytes, generation, number) {
            return Err(damaged());
        }
        Newer::check(format_args!("page {number}"), u32::from(bytes[4] >> 2) + 1)
            .map_err(|newer| StorageError::too_new(path, newer))?;
        (usize::from(bytes[5]) <= PAGE_ROWS).then_some(Self(bytes)).ok_or_else(damaged)
    }

    pub fn role(&self) -> PageRole {
        PageRole { leaf: self.0[4] & 1 != 0, root: self.0[4] & 2 != 0 }
    }

    fn stored_rows(&self) -> &[[u8; ROW_BYTES]] {
        &self.0[HEADER_BYTES..].as_chunks().0[..usize::from(self.0[5])]
    }

    pub fn row(&self, at: usize) -> Option<Row> {
        self.stored_rows().get(at).map(decode)
    }

    /// The place of the first row whose key is above `key`.
    pub fn first_above(&self, key: (ReplicaId, Offset)) -> usize {
        self.stored_rows().partition_point(|row| decode(row).key() <= key)
    }
}

fn decode(row: &[u8; ROW_BYTES]) -> Row {
    let mut row = &row[..];
    let replica = ReplicaId(row.get_u64_le());
    let (end, first) = (Offset(row.get_i64_le()), Offset(row.get_i64_le()));
    let extent = Extent { first, end, max_time: Timestamp(row.get_i64_le()) };
    Row { replica, extent, target: row.get_u32_le(), bytes: row.get_u32_le() }
}
