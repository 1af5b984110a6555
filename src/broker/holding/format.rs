//! The records of the holding topic. A released type is never edited: add a new one.
//!
//! | Record | Key | It goes when |
//! |---|---|---|
//! | a held message, a page of timers | its own offset | a tombstone follows |
//! | an [`Event`] | its number since the last checkpoint | an event after a later checkpoint has that number |
//! | the [`Checkpoint`] | always the same | the next is written |

use std::collections::VecDeque;

use bytes::{Buf, BufMut, TryGetError};
use ringmq_log::format::Newer;
use ringmq_log::format::archive::{Stored, Undecodable};
use ringmq_record::{Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use crate::broker::remote::PartitionKey;

pub const CHECKPOINT_KEY: &[u8] = b"checkpoint";

const TIMED: u8 = 0;
const HALF: u8 = 1;
const PAGE: u8 = 2;
const EVENT: u8 = 3;
const CHECKPOINT: u8 = 4;

/// Stands for a destination in one holding partition. Never reused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub struct LaneId(pub u32);

impl LaneId {
    /// A timer in this lane sorts just before the one that it cancels.
    pub const RECALLED: Self = Self(0);
}

/// A place in the order in which timers fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Turn {
    pub due: Timestamp,
    /// Of the held message.
    pub offset: Offset,
}

impl Turn {
    pub const BEFORE_ALL: Self = Self { due: Timestamp(i64::MIN), offset: Offset(0) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Timer {
    pub turn: Turn,
    pub lane: LaneId,
    /// The size of the message.
    pub bytes: u32,
}

/// Tells producer groups apart, so that one cannot end another's transaction by mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Owner(u32);

impl Owner {
    pub fn of(group: &str) -> Self {
        Self(ringmq_record::crc32c(group.as_bytes()))
    }
}

/// What a message waits for besides its time: a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Half {
    pub owner: Owner,
    pub next_check: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Transaction {
    /// What a commit starts.
    pub timer: Timer,
    pub half: Half,
    pub checks: u32,
}

/// A message that is due, on its way to its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Parcel {
    pub offset: Offset,
    pub bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Lane {
    pub destination: PartitionKey,
    /// That of the first in the queue. Each message keeps its sequence under any leader.
    pub sequence: Sequence,
    pub queue: VecDeque<Parcel>,
}

/// How far an idempotent producer's delayed records for one destination are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Receipt {
    pub lane: LaneId,
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    pub last: Sequence,
    pub time: Timestamp,
}

/// Pages at consecutive offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Span {
    pub first: Offset,
    pub pages: u32,
}

/// Timers in order, in pages.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Run {
    pub spans: VecDeque<Span>,
    /// Its timers up to this one have fired.
    pub fired: Turn,
}

/// None depends on an earlier message being there, as compaction may have taken that.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Event {
    Opened(LaneId, PartitionKey),
    /// Its topic is deleted.
    Closed(LaneId),
    /// Every timer so far that is not after `through` has fired.
    Fired {
        through: Turn,
        queued: Vec<(LaneId, Parcel)>,
        postponed: Vec<Timer>,
    },
    /// The first of a lane's queue have arrived.
    Delivered {
        lane: LaneId,
        count: u32,
    },
    /// One of the two partitions was recovered by force, and has lost records.
    Renumbered(LaneId, Sequence),
    Recalled(Turn),
    Committed(Timer),
    RolledBack(Offset),
    Checked {
        transactions: Vec<Offset>,
        next_check: Timestamp,
    },
    Received(Receipt),
}

/// What all records before it add up to.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Checkpoint {
    pub runs: Vec<Run>,
    /// The timers that are in no run.
    pub fresh: Vec<Timer>,
    pub latest_fired: Turn,
    /// Pages that no run has, and that may lack their tombstones.
    pub scrap: Vec<Span>,
    pub last_lane: LaneId,
    pub lanes: Vec<(LaneId, Lane)>,
    pub transactions: Vec<Transaction>,
    pub receipts: Vec<Receipt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub lane: LaneId,
    pub due: Timestamp,
    pub half: Option<Half>,
    /// As `Record::pack` gives it.
    pub record: &'a [u8],
}

impl<'a> Message<'a> {
    fn decode(mut rest: &'a [u8], is_half: bool) -> Result<Self, TryGetError> {
        let (lane, due) = (LaneId(rest.try_get_u32()?), Timestamp(rest.try_get_i64()?));
        let half = match is_half {
            true => Some(Half {
                owner: Owner(rest.try_get_u32()?),
                next_check: Timestamp(rest.try_get_i64()?),
            }),
            false => None,
        };
        Ok(Self { lane, due, half, record: rest })
    }

    pub fn timer(&self, offset: Offset) -> Timer {
        let turn = Turn { due: self.due, offset };
        Timer { turn, lane: self.lane, bytes: self.record.len() as u32 }
    }
}

/// A record's value. Its first byte is its kind, and a new [`Event`] needs a new kind too.
#[derive(Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    Message(Message<'a>),
    Page(Vec<Timer>),
    Event(Event),
    Checkpoint(Box<Checkpoint>),
}

pub fn key_at(offset: Offset) -> [u8; 8] {
    offset.0.to_be_bytes()
}

impl<'a> Entry<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut tagged = |tag, archive: Vec<u8>| {
            out.push(tag);
            out.extend_from_slice(&archive);
        };
        match self {
            Self::Page(timers) => tagged(PAGE, timers.encode()),
            Self::Event(event) => tagged(EVENT, event.encode()),
            Self::Checkpoint(checkpoint) => tagged(CHECKPOINT, Checkpoint::encode(checkpoint)),
            Self::Message(Message { lane, due, half, record }) => {
                out.put_u8(if half.is_some() { HALF } else { TIMED });
                out.put_u32(lane.0);
                out.put_i64(due.0);
                if let Some(Half { owner, next_check }) = half {
                    out.put_u32(owner.0);
                    out.put_i64(next_check.0);
                }
                out.put_slice(record);
            }
        }
    }

    pub fn decode(value: &'a [u8]) -> Result<Self, Undecodable> {
        let (&tag, rest) = value.split_first().ok_or(Undecodable::Malformed)?;
        Ok(match tag {
            PAGE => Self::Page(Stored::decode(rest)?),
            EVENT => Self::Event(Stored::decode(rest)?),
            CHECKPOINT => Self::Checkpoint(Box::new(Checkpoint::decode(rest)?)),
            TIMED | HALF => {
                Self::Message(Message::decode(rest, tag == HALF).or(Err(Undecodable::Malformed))?)
            }
            _ => return Err(Newer::kind("its value", tag, CHECKPOINT).into()),
        })
    }
}
