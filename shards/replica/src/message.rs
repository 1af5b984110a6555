//! What stores send each other. A released type is never edited: add a new one.
//!
//! A frame is a 32-bit length, a [`Packet`] of that length, and the payloads of its messages. Any
//! frame may be lost, late or doubled.

use bytes::Bytes;
use ringmq_log::format::archive::Stored;
use ringmq_log::format::{EntryHeader, Extent};
use ringmq_record::{BootId, Offset, RaftIndex, ReplicaId, Term};
use rkyv::{Archive, Deserialize, Serialize};

/// An entry, as Raft tells entries apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub(crate) struct EntryId {
    pub index: RaftIndex,
    pub term: Term,
}

/// What a store says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub(crate) enum Condition {
    #[default]
    Sound,
    /// It still copies and votes, but wants to lead nothing.
    Leaving,
    /// Its disk has stopped taking writes.
    Stalled,
}

/// Every packet is also a sign of life.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub(crate) struct Pulse {
    pub boot: BootId,
    pub serial: u64,
    /// The receiver's run that the sender hears, if it hears any.
    pub hears: Option<BootId>,
    pub condition: Condition,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub(crate) struct Packet {
    pub pulse: Pulse,
    pub messages: Vec<Message>,
    /// The length of each payload.
    pub lengths: Vec<u32>,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub(crate) struct Message {
    pub from: ReplicaId,
    pub to: ReplicaId,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub(crate) enum Ballot {
    /// Asks whether an election could be won, and changes nothing.
    Trial,
    Real,
    /// The leader has asked for this election.
    Handover,
}

/// Counts a leader's checks that it still leads.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub(crate) struct Round(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Archive, Serialize, Deserialize)]
pub(crate) struct PullId(pub u64);

#[derive(Debug, Archive, Serialize, Deserialize)]
pub(crate) enum Content {
    /// With a payload for each entry.
    Append {
        term: Term,
        after: EntryId,
        commit: RaftIndex,
        entries: Vec<EntryHeader>,
    },
    /// A refusal says where the logs may agree.
    Appended {
        term: Term,
        index: RaftIndex,
        commit: RaftIndex,
        refusal: Option<EntryId>,
    },
    /// Every member has committed the records below `shared_end`.
    Heartbeat {
        term: Term,
        commit: RaftIndex,
        round: Round,
        shared_end: Offset,
    },
    Heard {
        term: Term,
        commit: RaftIndex,
        round: Round,
    },
    Campaign {
        term: Term,
        ballot: Ballot,
        last: EntryId,
        commit: EntryId,
    },
    Voted {
        term: Term,
        is_trial: bool,
        is_granted: bool,
        commit: EntryId,
    },
    TakeOver {
        term: Term,
    },
    /// Asks whether the receiver leads. The answer is a heartbeat, or the next.
    Seek,
    NotLeading,
    /// The leader no longer has the entries that the receiver needs, which must pull its batches.
    Behind {
        missing_bytes: u32,
    },
    /// Asks for committed batches: up to `end`, or else up to the receiver's state and for that.
    Pull {
        id: PullId,
        from: Offset,
        end: Option<Offset>,
        max_bytes: u32,
    },
    /// Without a chunk if the first batch cannot be read.
    Pulled {
        id: PullId,
        chunk: Option<ChunkHeader>,
    },
}

/// With a payload for each extent, and one more for the state.
#[derive(Debug, Archive, Serialize, Deserialize)]
pub(crate) struct ChunkHeader {
    pub start: Offset,
    pub horizon: Offset,
    pub is_compacted: bool,
    pub extents: Vec<Extent>,
    /// The last entry that the state reflects.
    pub state: Option<EntryId>,
}

impl Content {
    pub fn payloads(&self) -> usize {
        match self {
            Self::Append { entries, .. } => entries.len(),
            Self::Pulled { chunk: Some(chunk), .. } => {
                chunk.extents.len() + usize::from(chunk.state.is_some())
            }
            _ => 0,
        }
    }
}

/// A frame that no store would have sent.
#[derive(Debug, thiserror::Error)]
#[error("the frame is not a packet of replication messages")]
pub struct MalformedFrame;

impl Packet {
    pub fn into_frame(self, payloads: impl Iterator<Item = Bytes>) -> Vec<Bytes> {
        let encoded = self.encode();
        let head = [&(encoded.len() as u32).to_le_bytes()[..], &encoded].concat();
        std::iter::once(head.into()).chain(payloads.filter(|part| !part.is_empty())).collect()
    }

    pub fn from_frame(frame: &Bytes) -> Result<(Self, Vec<Bytes>), MalformedFrame> {
        let (length, rest) = frame.split_first_chunk().ok_or(MalformedFrame)?;
        let (encoded, mut rest) =
            rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(MalformedFrame)?;
        let packet = Self::decode(encoded).or(Err(MalformedFrame))?;
        let mut payloads = Vec::with_capacity(packet.lengths.len());
        for &length in &packet.lengths {
            let payload;
            (payload, rest) = rest.split_at_checked(length as usize).ok_or(MalformedFrame)?;
            payloads.push(frame.slice_ref(payload));
        }
        let expected: usize =
            packet.messages.iter().map(|message| message.content.payloads()).sum();
        (expected == payloads.len()).then_some((packet, payloads)).ok_or(MalformedFrame)
    }
}
