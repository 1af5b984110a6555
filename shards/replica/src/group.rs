//! One replica's Raft group. It does no I/O: entries go to the log's queue, and come back as
//! durable through [`Group::placed`] and [`Group::persisted`].

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};
use raft::{Config, RawNode};
use ringmq_log::format::{Body, EntryHeader};
use ringmq_log::{Location, Log, Ticket, Urgency};
use ringmq_record::{RaftIndex, ReplicaId, Term, Timestamp};

use crate::format::Vote;
use crate::state::State;
use crate::unapplied::{Slot, Unapplied};

thread_local! {
    static SILENT: slog::Logger = slog::Logger::root(slog::Discard, slog::o!());
}

/// What is proposed.
pub(crate) struct Content {
    pub body: Body,
    pub payload: Bytes,
    pub urgency: Urgency,
}

pub(crate) struct Group {
    id: ReplicaId,
    raft: RawNode<Unapplied>,
    /// Raft's batches of work that wait for the log, each with its last entry.
    unpersisted: VecDeque<(Ticket, u64)>,
}

impl Group {
    /// Starts a group of one, which elects itself.
    pub fn elect(id: ReplicaId, state: &mut State, log: &Log, now: Timestamp) -> Self {
        let config = Config {
            id: id.0,
            applied: state.applied.index.0,
            // One possible timeout, so that Raft draws no random number of its own.
            min_election_tick: 20,
            max_election_tick: 21,
            max_inflight_msgs: 8,
            skip_bcast_commit: true,
            ..Config::default()
        };
        let storage = Unapplied::new(id, state.vote, (state.applied.index, state.term()));
        let raft = SILENT.with(|logger| RawNode::new(&config, storage, logger));
        let raft = raft.expect("the configuration is valid");
        let mut group = Self { id, raft, unpersisted: VecDeque::new() };
        group.raft.campaign().expect("a voter may campaign");
        let noop = Content { body: Body::Noop, payload: Bytes::new(), urgency: Urgency::Sync };
        group.persist(noop, log, now);
        state.vote = group.vote();
        group
    }

    fn vote(&self) -> Vote {
        let raft = &self.raft.raft;
        Vote { term: Term(raft.term), candidate: Some(ReplicaId(raft.vote)).filter(|id| id.0 != 0) }
    }

    pub fn term(&self) -> Term {
        Term(self.raft.raft.term)
    }

    pub fn last_index(&self) -> RaftIndex {
        self.raft.store().last()
    }

    /// Appends an entry, and returns its ticket.
    pub fn propose(&mut self, content: Content, log: &Log, now: Timestamp) -> Ticket {
        let proposal = Message {
            msg_type: MessageType::MsgPropose,
            from: self.id.0,
            entries: vec![Entry::default()].into(),
            ..Message::default()
        };
        self.raft.step(proposal).expect("the only voter leads");
        self.persist(content, log, now)
    }

    /// Gives the log Raft's new vote, if any, and its one new entry.
    fn persist(&mut self, content: Content, log: &Log, time: Timestamp) -> Ticket {
        let ready = self.raft.ready();
        let [entry] = &ready.entries()[..] else { unreachable!("each entry is persisted at once") };
        let Content { body, payload, urgency } = content;
        let header = EntryHeader {
            replica: self.id,
            term: Term(entry.term),
            index: RaftIndex(entry.index),
            committed: RaftIndex(self.raft.raft.raft_log.committed),
            time,
            body,
        };
        if ready.hs().is_some() && body == Body::Noop {
            let body = Body::Vote(self.vote().candidate);
            log.append(EntryHeader { body, ..header }, Bytes::new(), Urgency::Sync);
        }
        let ticket = log.append(header, payload.clone(), urgency);
        // Applying a batch needs only its header, so its request's buffer can go once it is copied.
        let payload = if body == Body::Command { payload } else { Bytes::new() };
        self.raft.mut_store().push(Slot { header, payload, ticket, location: None });
        self.unpersisted.push_back((ticket, ready.number()));
        self.raft.advance_append_async(ready);
        ticket
    }

    /// Notes where an entry is, and says whether it is the group's last up to `durable`.
    pub fn placed(&mut self, ticket: Ticket, location: Location, durable: Ticket) -> bool {
        self.raft.mut_store().locate(ticket, location);
        let later = self.unpersisted.partition_point(|(last, _)| *last <= ticket);
        self.unpersisted.get(later).is_none_or(|(next, _)| *next > durable)
    }

    /// Tells Raft that the log is durable up to `durable`, and passes on what that commits.
    pub fn persisted(&mut self, durable: Ticket, mut apply: impl FnMut(Slot)) {
        let mut persisted = None;
        while let Some((_, number)) =
            self.unpersisted.pop_front_if(|(ticket, _)| *ticket <= durable)
        {
            persisted = Some(number);
        }
        let Some(persisted) = persisted else { return };
        self.raft.on_persist_ready(persisted);

        let ready = self.raft.ready();
        let committed = ready.committed_entries().len();
        self.raft.advance_append_async(ready);
        for _ in 0..committed {
            apply(self.raft.mut_store().pop().expect("committed entries are stored"));
        }
        self.raft.advance_apply();
    }
}
