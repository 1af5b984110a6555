//! The frames that a segment is made of.
//!
//! ```text
//! u32 header checksum    over the generation, the position and the rest of the header
//! u32 payload checksum
//! u8  length of the fields
//! u8  kind, then varints: payload length, and the fields of that kind
//! payload
//! ```

use std::ops::RangeInclusive;

use ringmq_record::varint::{put_i64, put_u64, take_i64, take_u64};
use ringmq_record::{
    Offset, ProducerEpoch, ProducerId, ProducerStamp, RaftIndex, ReplicaId, Role, Sequence, Term,
    Timestamp, TransactionNumber, crc32c,
};
use rkyv::{Archive, Deserialize, Serialize};

use super::{Extent, Generation, Newer};

const FIXED_BYTES: usize = 9;
const SALT_BYTES: usize = 12;
/// The fixed part, the kind, a 32-bit length, eleven 64-bit fields, an epoch and a sequence.
pub(crate) const MAX_HEADER_BYTES: usize = FIXED_BYTES + 1 + 5 + 11 * 10 + 3 + 5;
/// That of any release.
pub(crate) const MAX_FUTURE_HEADER_BYTES: usize = FIXED_BYTES + u8::MAX as usize;

const WRITE: u8 = 1;
const CLOSING_WRITE: u8 = 2;
const ECHO: u8 = 3;
const NOOP: u8 = 4;
const VOTE: u8 = 5;
const COMMAND: u8 = 6;
const BATCH: u8 = 7;
const STAMPED_BATCH: u8 = 8;
const TRIM: u8 = 9;
const COPY: u8 = 10;
const MEMBERS: u8 = 11;
const CARRIED: u8 = 12;
const FLOOR: u8 = 13;
const INSTALL: u8 = 14;
const FORCE: u8 = 15;
const TRANSACTIONAL_BATCH: u8 = 16;
const COMMIT_MARKER: u8 = 17;
const ABORT_MARKER: u8 = 18;
const SETTLEMENT: u8 = 19;
/// The kinds of the frames that are entries.
pub const ENTRY_KINDS: RangeInclusive<u8> = NOOP..=SETTLEMENT;

/// All that replay needs to know about an entry, so that it can do without a damaged batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct EntryHeader {
    pub replica: ReplicaId,
    pub term: Term,
    pub index: RaftIndex,
    /// The replica's commit index when it wrote this; never above `index`.
    pub committed: RaftIndex,
    /// The leader's clock.
    pub time: Timestamp,
    pub body: Body,
}

/// What an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Body {
    /// A new leader's first entry.
    Noop,
    /// The replica's term and vote. It has no place in the Raft log.
    Vote(Option<ReplicaId>),
    /// An input to the group's state machine.
    Command,
    Batch(BatchInfo),
    /// Moves the replica's start up to this offset.
    Trim(Offset),
    /// The group's new membership.
    Members,
    /// A committed batch that the cleaner wrote, or that came from another replica outside Raft.
    /// Its extent takes in the offsets before it that compaction emptied.
    Copy(Extent),
    /// The batch of the entry with this term and index, written again because its segment was
    /// sealed before it was committed.
    Carried(Extent),
    /// Comes before copies from another replica: where that one starts, and below which offset it
    /// has dropped tombstones.
    Floor {
        start: Offset,
        horizon: Offset,
    },
    /// Another replica's state, which replaces this one's entries.
    Install,
    /// A membership that an operator has imposed. It commits every entry before it.
    Force,
    /// What a queue over the partition has settled or delivered.
    Settlement,
}

impl Body {
    /// The offsets of an entry that holds a batch.
    pub fn extent(&self) -> Option<Extent> {
        match self {
            Self::Batch(BatchInfo { extent, .. }) | Self::Copy(extent) | Self::Carried(extent) => {
                Some(*extent)
            }
            _ => None,
        }
    }

    /// Whether replay needs the payload, which the log therefore stores twice.
    pub fn holds_state(&self) -> bool {
        matches!(
            self,
            Self::Command | Self::Members | Self::Install | Self::Force | Self::Settlement
        )
    }

    /// Whether the entry has a place in its group's Raft log.
    pub fn is_ordered(&self) -> bool {
        matches!(
            self,
            Self::Noop
                | Self::Command
                | Self::Batch(_)
                | Self::Trim(_)
                | Self::Members
                | Self::Settlement
        )
    }
}

/// A record batch's offsets, producer and transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct BatchInfo {
    pub extent: Extent,
    pub producer: Option<ProducerStamp>,
    /// Plain without a producer.
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    /// Begins each write. The segment was durable up to `durable` by then.
    Write {
        durable: u32,
        closing: bool,
    },
    /// Ends each write; the next begins on a block boundary.
    Echo,
    Entry(EntryHeader),
}

/// A frame whose header is intact.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parsed {
    pub frame: Frame,
    pub header_bytes: usize,
    pub payload_bytes: usize,
    payload_checksum: u32,
}

impl Parsed {
    pub fn total_bytes(&self) -> usize {
        self.header_bytes + self.payload_bytes
    }

    /// Whether `whole`, which begins with this frame, holds its intact payload.
    pub fn payload_is_intact(&self, whole: &[u8]) -> bool {
        let payload = whole.get(self.header_bytes..self.total_bytes());
        payload.is_some_and(|payload| crc32c(payload) == self.payload_checksum)
    }

    /// How much of the frame an echo repeats.
    fn echoed_bytes(&self) -> usize {
        match self.frame {
            Frame::Entry(header) if header.body.holds_state() => self.total_bytes(),
            _ => self.header_bytes,
        }
    }
}

/// The length of the header of a frame that is known to be intact.
pub(crate) fn header_bytes(frame: &[u8]) -> usize {
    FIXED_BYTES + usize::from(frame[FIXED_BYTES - 1])
}

/// Encodes and checks the frame headers of one segment.
pub(crate) struct Framing {
    generation: Generation,
    /// The salt, then the header without its own checksum.
    scratch: Vec<u8>,
}

impl Framing {
    pub fn new(generation: Generation) -> Self {
        Self { generation, scratch: Vec::with_capacity(SALT_BYTES + 2 * MAX_HEADER_BYTES) }
    }

    fn salt(&mut self, position: u32) {
        self.scratch.clear();
        self.scratch.extend_from_slice(&self.generation.0.to_le_bytes());
        self.scratch.extend_from_slice(&position.to_le_bytes());
    }

    /// Writes a frame at the start of `out`, which is at `position` in the segment, and returns
    /// its header's length. `finish` may change the copy of the payload.
    pub fn write(
        &mut self,
        out: &mut [u8],
        position: u32,
        frame: &Frame,
        payload: &[u8],
        finish: impl FnOnce(&mut [u8]),
    ) -> usize {
        self.salt(position);
        self.scratch.extend_from_slice(&[0; FIXED_BYTES - 4]);
        put_fields(&mut self.scratch, frame, payload.len());
        let header_bytes = self.scratch.len() - SALT_BYTES + 4;

        let copy = &mut out[header_bytes..header_bytes + payload.len()];
        copy.copy_from_slice(payload);
        finish(copy);
        self.scratch[SALT_BYTES..SALT_BYTES + 4].copy_from_slice(&crc32c(copy).to_le_bytes());
        self.scratch[SALT_BYTES + 4] = (header_bytes - FIXED_BYTES) as u8;
        out[..4].copy_from_slice(&crc32c(&self.scratch).to_le_bytes());
        out[4..header_bytes].copy_from_slice(&self.scratch[SALT_BYTES..]);
        header_bytes
    }

    /// The frame that `bytes` begin with, if its header was written for `position`.
    pub fn parse(&mut self, bytes: &[u8], position: u32) -> Option<Parsed> {
        let (fixed, rest) = bytes.split_first_chunk::<FIXED_BYTES>()?;
        let fields = rest.get(..usize::from(fixed[8]))?;
        let (frame, payload_bytes) = take_fields(fields)?;
        let header_bytes = FIXED_BYTES + fields.len();
        self.is_intact(&bytes[..header_bytes], position).then_some(Parsed {
            frame,
            header_bytes,
            payload_bytes,
            payload_checksum: u32::from_le_bytes([fixed[4], fixed[5], fixed[6], fixed[7]]),
        })
    }

    fn is_intact(&mut self, header: &[u8], position: u32) -> bool {
        self.salt(position);
        self.scratch.extend_from_slice(&header[4..]);
        header[..4] == crc32c(&self.scratch).to_le_bytes()
    }

    /// Tells a header that is intact, and yet does not [parse](Self::parse), from damage. Ask only
    /// where a frame must begin: at every byte, one in 2^32 would pass by chance.
    pub fn newer(&mut self, bytes: &[u8], position: u32) -> Option<Newer> {
        let header = bytes.get(..FIXED_BYTES + usize::from(*bytes.get(FIXED_BYTES - 1)?))?;
        let fields = &header[FIXED_BYTES..];
        let kind = *fields.first()?;
        if take_fields(fields).is_some() || !self.is_intact(header, position) {
            return None;
        }
        let what = format!("the entry at position {position}");
        Some(match *ENTRY_KINDS.end() {
            last if kind > last => Newer::kind(what, kind, last),
            _ => Newer::fields(what, kind),
        })
    }

    /// Takes one item off an echo: the entry's position, its header, and the bytes repeated.
    pub fn take_echoed<'a>(&mut self, echo: &mut &'a [u8]) -> Option<(u32, Parsed, &'a [u8])> {
        let (position, rest) = echo.split_first_chunk::<4>()?;
        let position = u32::from_le_bytes(*position);
        let parsed = self.parse(rest, position)?;
        let (repeated, rest) = rest.split_at_checked(parsed.echoed_bytes())?;
        *echo = rest;
        Some((position, parsed, repeated))
    }
}

/// How an entry is repeated in the next write.
pub(crate) mod echoed {
    use super::{EntryHeader, MAX_HEADER_BYTES};

    pub fn payload_bytes(header: &EntryHeader, payload_bytes: usize) -> usize {
        if header.body.holds_state() { payload_bytes } else { 0 }
    }

    pub fn max_bytes(header: &EntryHeader, payload: usize) -> usize {
        4 + MAX_HEADER_BYTES + payload_bytes(header, payload)
    }

    pub fn put(echo: &mut Vec<u8>, position: u32, repeated: &[u8]) {
        echo.extend_from_slice(&position.to_le_bytes());
        echo.extend_from_slice(repeated);
    }
}

fn put_fields(out: &mut Vec<u8>, frame: &Frame, payload_bytes: usize) {
    out.push(match frame {
        Frame::Write { closing: false, .. } => WRITE,
        Frame::Write { closing: true, .. } => CLOSING_WRITE,
        Frame::Echo => ECHO,
        Frame::Entry(header) => match header.body {
            Body::Noop => NOOP,
            Body::Vote(_) => VOTE,
            Body::Command => COMMAND,
            Body::Batch(BatchInfo { producer: None, .. }) => BATCH,
            Body::Batch(BatchInfo { role, .. }) => match role {
                Role::Plain => STAMPED_BATCH,
                Role::Member(_) => TRANSACTIONAL_BATCH,
                Role::Commit(_) => COMMIT_MARKER,
                Role::Abort { .. } => ABORT_MARKER,
            },
            Body::Trim(_) => TRIM,
            Body::Copy(_) => COPY,
            Body::Members => MEMBERS,
            Body::Carried(_) => CARRIED,
            Body::Floor { .. } => FLOOR,
            Body::Install => INSTALL,
            Body::Force => FORCE,
            Body::Settlement => SETTLEMENT,
        },
    });
    put_u64(out, payload_bytes as u64);
    let header = match frame {
        Frame::Write { durable, .. } => return put_u64(out, u64::from(*durable)),
        Frame::Echo => return,
        Frame::Entry(header) => header,
    };
    put_u64(out, header.replica.0);
    put_u64(out, header.term.0);
    put_u64(out, header.index.0);
    put_u64(out, header.index.0 - header.committed.0);
    put_i64(out, header.time.0);
    match header.body {
        Body::Noop | Body::Command | Body::Members | Body::Install | Body::Force => {}
        Body::Settlement => {}
        Body::Vote(candidate) => put_u64(out, candidate.map_or(0, |candidate| candidate.0)),
        Body::Trim(start) => put_i64(out, start.0),
        Body::Floor { start, horizon } => {
            put_i64(out, start.0);
            put_i64(out, horizon.0);
        }
        Body::Copy(extent) | Body::Carried(extent) => put_extent(out, extent, header.time),
        Body::Batch(BatchInfo { extent, producer, role }) => {
            put_extent(out, extent, header.time);
            if let Some(stamp) = producer {
                put_i64(out, stamp.id.0);
                put_i64(out, stamp.epoch.0.into());
                put_i64(out, stamp.first_sequence.0.into());
                put_role(out, role);
            }
        }
    }
}

fn put_role(out: &mut Vec<u8>, role: Role) {
    match role {
        Role::Plain => {}
        Role::Member(number) | Role::Commit(number) => put_u64(out, number.0),
        Role::Abort { number, lists_until } => {
            put_u64(out, number.0);
            put_i64(out, lists_until.0);
        }
    }
}

fn take_role(kind: u8, rest: &mut &[u8]) -> Option<Role> {
    let mut number = || take_u64(rest).map(TransactionNumber);
    Some(match kind {
        TRANSACTIONAL_BATCH => Role::Member(number()?),
        COMMIT_MARKER => Role::Commit(number()?),
        ABORT_MARKER => Role::Abort { number: number()?, lists_until: Offset(take_i64(rest)?) },
        _ => Role::Plain,
    })
}

fn put_extent(out: &mut Vec<u8>, extent: Extent, time: Timestamp) {
    put_i64(out, extent.first.0);
    put_i64(out, extent.end.0 - extent.first.0);
    put_i64(out, extent.max_time.0.wrapping_sub(time.0));
}

fn take_extent(rest: &mut &[u8], time: Timestamp) -> Option<Extent> {
    let first = Offset(take_i64(rest)?);
    let end = Offset(first.0.checked_add(take_i64(rest)?)?);
    Some(Extent { first, end, max_time: Timestamp(time.0.wrapping_add(take_i64(rest)?)) })
}

fn take_fields(fields: &[u8]) -> Option<(Frame, usize)> {
    let (&kind, mut rest) = fields.split_first()?;
    let rest = &mut rest;
    let payload_bytes = u32::try_from(take_u64(rest)?).ok()? as usize;
    let frame = match kind {
        WRITE | CLOSING_WRITE => {
            Frame::Write { durable: take_u64(rest)?.try_into().ok()?, closing: kind != WRITE }
        }
        ECHO => Frame::Echo,
        _ if ENTRY_KINDS.contains(&kind) => Frame::Entry(take_entry(kind, rest)?),
        _ => return None,
    };
    rest.is_empty().then_some((frame, payload_bytes))
}

fn take_entry(kind: u8, rest: &mut &[u8]) -> Option<EntryHeader> {
    let replica = ReplicaId(take_u64(rest)?);
    let term = Term(take_u64(rest)?);
    let index = RaftIndex(take_u64(rest)?);
    let committed = RaftIndex(index.0.checked_sub(take_u64(rest)?)?);
    let time = Timestamp(take_i64(rest)?);
    let body = match kind {
        NOOP => Body::Noop,
        VOTE => Body::Vote(Some(ReplicaId(take_u64(rest)?)).filter(|id| id.0 != 0)),
        COMMAND => Body::Command,
        TRIM => Body::Trim(Offset(take_i64(rest)?)),
        COPY => Body::Copy(take_extent(rest, time)?),
        MEMBERS => Body::Members,
        CARRIED => Body::Carried(take_extent(rest, time)?),
        FLOOR => Body::Floor { start: Offset(take_i64(rest)?), horizon: Offset(take_i64(rest)?) },
        INSTALL => Body::Install,
        FORCE => Body::Force,
        SETTLEMENT => Body::Settlement,
        _ => {
            let extent = take_extent(rest, time)?;
            let producer = match kind {
                BATCH => None,
                _ => Some(ProducerStamp {
                    id: ProducerId(take_i64(rest)?),
                    epoch: ProducerEpoch(take_i64(rest)?.try_into().ok()?),
                    first_sequence: Sequence(take_i64(rest)?.try_into().ok()?),
                }),
            };
            Body::Batch(BatchInfo { extent, producer, role: take_role(kind, rest)? })
        }
    };
    Some(EntryHeader { replica, term, index, committed, time, body })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn widest() -> Frame {
        let extent =
            Extent { first: Offset(i64::MAX / 2), end: Offset(i64::MAX), max_time: Timestamp(-1) };
        let producer = Some(ProducerStamp {
            id: ProducerId(i64::MAX),
            epoch: ProducerEpoch(i16::MAX),
            first_sequence: Sequence(i32::MAX),
        });
        let role =
            Role::Abort { number: TransactionNumber(u64::MAX), lists_until: Offset(i64::MAX) };
        Frame::Entry(EntryHeader {
            replica: ReplicaId(u64::MAX),
            term: Term(u64::MAX),
            index: RaftIndex(u64::MAX),
            committed: RaftIndex(0),
            time: Timestamp(i64::MAX),
            body: Body::Batch(BatchInfo { extent, producer, role }),
        })
    }

    fn written(frame: &Frame) -> Vec<u8> {
        let mut bytes = vec![0; MAX_HEADER_BYTES + 5];
        let header = Framing::new(Generation(9)).write(&mut bytes, 4096, frame, b"hello", |_| {});
        bytes.truncate(header + 5);
        bytes
    }

    #[test]
    fn a_frame_is_valid_only_in_its_generation_and_position() {
        for frame in [widest(), Frame::Echo, Frame::Write { durable: 7, closing: true }] {
            let bytes = written(&frame);
            let parsed = Framing::new(Generation(9)).parse(&bytes, 4096).unwrap();
            assert_eq!(parsed.frame, frame);
            assert!(parsed.payload_is_intact(&bytes));
            assert!(Framing::new(Generation(9)).parse(&bytes, 8192).is_none());
            assert!(Framing::new(Generation(8)).parse(&bytes, 4096).is_none());
        }
    }

    #[test]
    fn an_intact_header_of_another_kind_or_with_more_fields_is_newer() {
        let mut framing = Framing::new(Generation(9));
        let mut newer = |fields: &[u8]| {
            let rest = [&[0; 4][..], &[fields.len() as u8], fields].concat();
            let salted = [&9u64.to_le_bytes()[..], &4096u32.to_le_bytes(), &rest].concat();
            let header = [&crc32c(&salted).to_le_bytes()[..], &rest].concat();
            assert_eq!(framing.newer(&header, 8192), None);
            framing.newer(&header, 4096).map(|newer| newer.to_string())
        };
        assert_eq!(newer(&[ECHO, 0]), None);
        assert!(newer(&[ECHO, 0, 7]).unwrap().contains("kind 3, with other fields"));
        assert!(newer(&[200; 255]).unwrap().contains("position 4096 is of kind 200"));
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let intact = written(&widest());
        for bit in 0..intact.len() * 8 {
            let mut bytes = intact.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let parsed = Framing::new(Generation(9)).parse(&bytes, 4096);
            assert!(!parsed.is_some_and(|parsed| parsed.payload_is_intact(&bytes)), "bit {bit}");
            assert_eq!(Framing::new(Generation(9)).newer(&bytes, 4096), None, "bit {bit}");
        }
    }
}
