//! Batches that travel outside Raft, by offset: to a follower that is further behind than its
//! leader's entries reach, and in place of damaged ones.

use std::cell::{Cell, RefCell};
use std::iter::empty;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Io;
use ringmq_io::sync::{Budget, Promise, promise};
use ringmq_log::format::archive::Versioned;
use ringmq_log::format::{Body, Extent};
use ringmq_log::{Read, Ticket};
use ringmq_record::{Offset, RaftIndex, ReplicaId};
use rustc_hash::FxHashMap;

use super::{ReplicationConfig, Store};
use crate::entries::APPEND_BYTES;
use crate::format::Snapshot;
use crate::group::{Context, Job, Peer};
use crate::message::{ChunkHeader, Content, EntryId, Message, PullId};
use crate::pace::Pace;
use crate::replica::Replica;

const MAX_CHUNK_BYTES: usize = 1 << 20;
/// What a pull counts for at least, which bounds their number.
const MIN_PULL_BYTES: usize = 32 << 10;
/// It doubles with each silence, as a large state takes longer.
const PULL_PATIENCE: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u8 = 4;
const LOADED_AT_ONCE: usize = 256;
/// A slow move takes chunks of this part of a second, so that it does not come in bursts.
const CHUNKS_PER_SECOND: usize = 4;

/// Consecutive committed batches of another replica.
pub(crate) struct Chunk {
    pub header: ChunkHeader,
    /// One for each extent, and then the state if there is one.
    pub payloads: Vec<Bytes>,
}

/// Why a pull brought nothing.
pub(crate) enum NoChunk {
    Silence,
    Unreadable,
}

pub(super) struct Transfers {
    chunk_bytes: usize,
    next_pull: Cell<u64>,
    pulls: RefCell<FxHashMap<PullId, Promise<Option<Chunk>>>>,
    /// Moves have their own share, so that their throttle holds up no follower.
    catching_up: Budget,
    moving: Budget,
    serving: Budget,
    pace: Pace,
}

impl Transfers {
    pub fn new(io: &Io, config: &ReplicationConfig) -> Self {
        let chunk_bytes = (config.queue_bytes / 8).min(MAX_CHUNK_BYTES);
        Self {
            chunk_bytes,
            // An answer to an earlier run's pull must not pass for one of ours.
            next_pull: Cell::new(io.random() >> 1),
            pulls: RefCell::default(),
            catching_up: Budget::new(config.queue_bytes / 4),
            moving: Budget::new(4 * chunk_bytes),
            serving: Budget::new(config.queue_bytes / MIN_PULL_BYTES + 8),
            pace: Pace::new(io.clone(), config.transfer_bytes_per_second),
        }
    }

    pub fn arrived(&self, id: PullId, header: Option<ChunkHeader>, payloads: &[Bytes]) {
        if let Some(pull) = self.pulls.borrow_mut().remove(&id) {
            pull.keep(header.map(|header| Chunk { header, payloads: payloads.to_vec() }));
        }
    }
}

/// What came of a chunk.
enum Taken {
    /// Its records are queued, up to this one.
    Queued {
        last: Ticket,
        is_complete: bool,
    },
    Stale,
    /// The source has dropped tombstones for records that this replica has.
    BeyondHorizon,
}

impl Replica {
    /// Where its committed batches end, and it needs more.
    fn held_end(&self) -> Offset {
        self.holdings.end.max(self.state.applied.start)
    }

    fn take_chunk(&mut self, from: Offset, chunk: Chunk, cx: &mut Context) -> Taken {
        let Chunk { header: ChunkHeader { start, horizon, extents, state, .. }, mut payloads } =
            chunk;
        let is_quiet = self.intake.is_none() && self.last_entry_is_durable();
        let bytes = payloads.iter().map(Bytes::len).sum();
        if !is_quiet || self.leads() || from != self.held_end() || !cx.log.admits(bytes) {
            return Taken::Stale;
        }
        let is_empty = from <= start.max(self.state.applied.start);
        if !is_empty && horizon > from.max(self.holdings.horizon) {
            return Taken::BeyondHorizon;
        }
        let start = start.max(self.state.applied.start);
        let horizon = if is_empty { horizon } else { Offset(0) };
        let snapshot = state.and_then(|id| Some((id, payloads.pop()?)));
        let before = self.last_ticket;
        if start > self.state.applied.start.min(self.holdings.end)
            || horizon > self.holdings.horizon
        {
            self.record(Body::Floor { start, horizon }, Bytes::new(), cx.log);
        }
        let mut next = from.max(start);
        for (extent, batch) in extents.into_iter().zip(payloads) {
            if (extent.first..extent.end).contains(&next) {
                self.record(Body::Copy(Extent { first: next, ..extent }), batch, cx.log);
                next = extent.end;
            }
        }
        let is_complete = snapshot.is_some();
        let install = snapshot.and_then(|(id, state)| self.adopt(id, state, next, cx));
        if self.last_ticket > before {
            self.intake = Some((self.last_ticket, install));
        }
        Taken::Queued { last: self.last_ticket, is_complete }
    }

    /// Gives the state if it has been queued to replace this replica's.
    fn adopt(
        &mut self,
        id: EntryId,
        state: Bytes,
        held: Offset,
        cx: &mut Context,
    ) -> Option<Bytes> {
        // Entries after it may have been promised to a leader, so they must stay.
        if id.index <= self.state.applied.index || self.entries.borrow().holds(id) {
            self.commit_to(id.index, cx);
            return None;
        }
        let snapshot =
            Snapshot::from_stored(&state).ok().filter(|it| self.state.can_restore(it))?;
        (snapshot.applied.end <= held && id.term <= self.vote.term).then(|| {
            self.record(Body::Install, state.clone(), cx.log);
            state
        })
    }

    fn last_entry_is_durable(&self) -> bool {
        let entries = self.entries.borrow();
        entries.get(entries.last()).is_none_or(|last| last.location.is_some())
    }
}

impl Store {
    /// Sets how fast replicas that are moved here are copied; `None` is as configured.
    pub fn set_transfer_rate(&self, bytes_per_second: Option<usize>) {
        let configured = self.0.config.replication.transfer_bytes_per_second;
        self.0.transfers.pace.set_rate(bytes_per_second.unwrap_or(configured).max(1));
    }

    pub(super) async fn run(self, id: ReplicaId, job: Job) {
        match job {
            Job::Load(first) => self.load(id, first).await,
            Job::CatchUp { leader, missing_bytes } => {
                self.pull_until_level(id, leader, missing_bytes).await;
                self.with(id, |replica| replica.is_catching_up = false);
            }
        }
    }

    /// Reads batches that a leader has to send, and did not keep.
    async fn load(&self, id: ReplicaId, first: RaftIndex) {
        let wanted = self.with(id, |replica| {
            let (entries, mut bytes) = (replica.entries.borrow(), 0);
            let slots = entries.after(RaftIndex(first.0 - 1)).take(LOADED_AT_ONCE);
            let slots = slots.filter(|slot| slot.payload.is_none());
            let batches = slots.filter_map(|slot| Some((slot.id(), slot.stored_batch()?)));
            let batches = batches.take_while(|(_, (_, location))| {
                bytes += location.length as usize;
                bytes - location.length as usize <= APPEND_BYTES
            });
            batches.unzip()
        });
        let (entries, places): (Vec<_>, Vec<_>) = wanted.unwrap_or_default();
        if entries.is_empty() {
            // It is not on disk yet.
            self.io().sleep(Duration::from_millis(5)).await;
        }
        let loaded = self.log().read_at(id, &places).await;
        self.drive(id, |replica, cx| {
            for (entry, stored) in entries.iter().zip(&loaded) {
                let batch = stored.detached(cx.io.pool());
                replica.entries.borrow_mut().update(*entry, |slot| slot.payload = Some(batch));
            }
            match entries.first().filter(|_| loaded.is_empty()) {
                Some(entry) if entry.index <= replica.state.applied.index => {
                    replica.entries.borrow_mut().release(entry.index);
                }
                Some(_) => replica.abstain(cx),
                None => {}
            }
            replica.loaded();
        });
    }

    /// The live replicas of a group but this one.
    pub(crate) fn sources(&self, id: ReplicaId) -> Vec<Peer> {
        let members =
            self.with(id, |it| [&it.state.membership.members[..], &it.goal.members].concat());
        let mut sources = Vec::new();
        for member in members.unwrap_or_default() {
            let peer = Peer { replica: member.replica, site: member.site };
            if member.replica != id && self.is_alive(member.site) && !sources.contains(&peer) {
                sources.push(peer);
            }
        }
        sources
    }

    /// Asks `source` for batches from the one that holds `from`, up to `end` or its state.
    pub(crate) async fn pull(
        &self,
        replica: ReplicaId,
        source: Peer,
        from: Offset,
        end: Option<Offset>,
    ) -> Result<Chunk, NoChunk> {
        let (transfers, io) = (&self.0.transfers, self.io());
        let id = PullId(transfers.next_pull.replace(transfers.next_pull.get() + 1));
        let (arrival, arrived) = promise();
        transfers.pulls.borrow_mut().insert(id, arrival);
        let slow_chunk = transfers.pace.rate() / CHUNKS_PER_SECOND;
        let is_moving = self.with(replica, |replica| replica.goal.is_arriving) == Some(true);
        let max_bytes =
            transfers.chunk_bytes.min(if is_moving { slow_chunk } else { usize::MAX }) as u32;
        let content = Content::Pull { id, from, end, max_bytes };
        let message = Message { from: replica, to: source.replica, content };
        self.0.sites.borrow_mut().send(source.site, message, empty());
        let silences = self.with(replica, |replica| replica.unanswered_pulls).unwrap_or(0);
        let answer = io.before(io.now() + PULL_PATIENCE * (1 << silences), arrived).await.flatten();
        let silences = if answer.is_none() && self.is_alive(source.site) {
            (silences + 1).min(MAX_DOUBLINGS)
        } else {
            0
        };
        self.with(replica, |replica| replica.unanswered_pulls = silences);
        transfers.pulls.borrow_mut().remove(&id);
        answer.ok_or(NoChunk::Silence)?.ok_or(NoChunk::Unreadable)
    }

    /// Ends at the first setback. The leader then says again that this replica is behind, and what
    /// has been copied is kept, also across a restart.
    async fn pull_until_level(
        &self,
        id: ReplicaId,
        leader: Peer,
        missing_bytes: usize,
    ) -> Option<()> {
        let transfers = &self.0.transfers;
        let mut expected = missing_bytes.max(MIN_PULL_BYTES).min(transfers.chunk_bytes);
        loop {
            let is_moving = self.with(id, |replica| replica.goal.is_arriving)?;
            let lane = if is_moving { &transfers.moving } else { &transfers.catching_up };
            let _memory =
                lane.acquire(std::mem::replace(&mut expected, transfers.chunk_bytes)).await;
            self.until_absorbed(self.with(id, |replica| replica.last_ticket)?).await;
            let from = self.with(id, |replica| replica.held_end())?;
            let mut pulled = self.pull(id, leader, from, None).await;
            for other in self.sources(id).into_iter().filter(|other| *other != leader) {
                if let Err(NoChunk::Unreadable) = pulled {
                    pulled = self.pull(id, other, from, None).await;
                }
            }
            let chunk = pulled.ok()?;
            let bytes = chunk.payloads.iter().map(Bytes::len).sum();
            match self.drive(id, |replica, cx| replica.take_chunk(from, chunk, cx))? {
                Taken::Queued { last, is_complete } => {
                    self.until_absorbed(last).await;
                    if is_moving {
                        transfers.pace.spend(bytes).await;
                    }
                    if is_complete || bytes == 0 {
                        return Some(());
                    }
                }
                Taken::Stale => return None,
                Taken::BeyondHorizon => {
                    self.declare_unfit(id, "it has missed tombstones that compaction has dropped");
                    return None;
                }
            }
        }
    }

    pub(super) fn serve_pull(&self, replica: ReplicaId, by: Peer, id: PullId, wanted: Wanted) {
        let Some(turn) = self.0.transfers.serving.try_acquire(1) else { return };
        let store = self.clone();
        self.io().spawn(async move {
            let chunk = store.read_chunk(replica, by.replica, wanted).await;
            let (chunk, payloads) = chunk.map(|it| (it.header, it.payloads)).unzip();
            let message =
                Message { from: replica, to: by.replica, content: Content::Pulled { id, chunk } };
            store.0.sites.borrow_mut().send(by.site, message, payloads.into_iter().flatten());
            drop(turn);
        });
    }

    async fn read_chunk(&self, id: ReplicaId, by: ReplicaId, wanted: Wanted) -> Option<Chunk> {
        let offsets = self.with(id, |it| it.listens_to(by).then(|| it.state.offsets()))??;
        let limit = wanted.max_bytes.min(self.0.transfers.chunk_bytes);
        let (mut extents, mut payloads, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut next = wanted.from.max(offsets.start);
        let (mut end, mut state) = (wanted.end.unwrap_or(offsets.end).min(offsets.end), None);
        loop {
            // Once the rest is little, the state is taken, and the entries after it are kept.
            if next >= end && wanted.end.is_none() && state.is_none() {
                (state, end) = self.with(id, |replica| {
                    replica.pin(by, replica.state.applied.index);
                    let state =
                        (replica.state.last_applied(), replica.state.snapshot().to_stored());
                    (Some(state), replica.state.applied.end)
                })?;
            }
            let allowed = if state.is_some() { 2 * limit } else { limit };
            if next >= end || bytes >= allowed.max(1) {
                break;
            }
            let max_bytes = allowed.saturating_sub(bytes);
            let read = Read { replica: id, from: next, end, max_bytes, whole_first_batch: true };
            let loaded = self.log().read_each(read).await.unwrap_or_default();
            if loaded.is_empty() {
                extents.first()?;
                break;
            }
            for stored in loaded {
                (next, bytes) = (stored.extent.end, bytes + stored.batch.len());
                extents.push(stored.extent);
                payloads.push(stored.batch);
            }
        }
        let (state, snapshot) = state.filter(|_| next >= end).unzip();
        payloads.extend(snapshot.map(Bytes::from));
        // Asked last, as compaction may have gone on meanwhile.
        let (compaction, inherited) =
            (self.log().compaction(id), self.with(id, |it| it.holdings.horizon)?);
        let horizon = compaction.as_ref().map_or(inherited, |done| done.horizon.max(inherited));
        let is_compacted = compaction.is_some() || horizon > Offset(0);
        let header = ChunkHeader { start: offsets.start, horizon, is_compacted, extents, state };
        Some(Chunk { header, payloads })
    }
}

/// What a pull asks for.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub from: Offset,
    pub end: Option<Offset>,
    pub max_bytes: usize,
}
