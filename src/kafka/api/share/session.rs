//! Share sessions. Each belongs to a connection, and the records that it holds go back when it ends.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::StrBytes;
use ringmq_io::sync::{Permit, Signal};

use crate::broker::Broker;
use crate::broker::groups::{MAX_ID_BYTES, ShareTerms};
use crate::broker::queues::{HolderId, Subscription};
use crate::broker::remote::PartitionKey;
use crate::kafka::api::refusal::Refusal;

/// The epochs of a session's first request and its last.
pub(super) const OPEN: i32 = 0;
pub(super) const CLOSE: i32 = -1;

/// Stock clients have one.
const MAX_PER_CONNECTION: usize = 8;
/// Its ids, its task, and a fetch that waits.
const SESSION_BYTES: usize = 4096;
/// A partition's entry, and the wait for it, here and on its owner's shard.
const PARTITION_BYTES: usize = 512;
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(2);
/// Changes that are in flight together share syncs.
pub(super) const PARTITIONS_AT_ONCE: usize = 64;

#[derive(Default)]
struct Seat {
    is_wanted: bool,
    may_have_leases: bool,
}

/// What the coordinator said last.
#[derive(Clone)]
pub(super) enum Word {
    Unheard,
    Stranger,
    Member(Rc<ShareTerms>),
}

pub(super) struct Session {
    broker: Broker,
    group: String,
    member: String,
    /// Its own, so that the late end of one session takes nothing from the member's next.
    pub holder: HolderId,
    next_epoch: Cell<i32>,
    seats: RefCell<BTreeMap<PartitionKey, Seat>>,
    word: RefCell<Word>,
    memory: RefCell<Permit>,
    is_over: Cell<bool>,
    ended: Signal,
}

/// Those of one connection.
#[derive(Default)]
pub struct ShareSessions(RefCell<Vec<Rc<Session>>>);

/// How a request names its session.
pub(super) struct Claim<'a> {
    pub group: &'a Option<GroupId>,
    pub member: &'a Option<StrBytes>,
    pub epoch: i32,
}

fn no_room(what: &str) -> Refusal {
    Refusal::new(ResponseError::ShareSessionLimitReached, format!("{what} has no room for it"))
}

impl ShareSessions {
    /// The session that a request opens or goes on with. One that it closes is left for [`Self::end`].
    pub(super) async fn find(
        &self,
        broker: &Broker,
        Claim { group, member, epoch }: Claim<'_>,
    ) -> Result<Rc<Session>, Refusal> {
        let group = group.as_ref().map_or("", |group| group.as_str());
        let member = member.as_deref().unwrap_or_default();
        if [group, member].iter().any(|id| !(1..=MAX_ID_BYTES).contains(&id.len())) {
            let reason = format!("the group's id and the member's need 1 to {MAX_ID_BYTES} bytes");
            return Err(Refusal(ResponseError::InvalidRequest, reason));
        }
        let known =
            self.0.borrow().iter().find(|it| it.group == group && it.member == member).cloned();
        if epoch == OPEN {
            if let Some(old) = known {
                self.end(&old).await;
            }
            return self.open(broker, group, member);
        }
        let session = known.ok_or_else(|| {
            let reason = "the member has no session on this connection";
            Refusal::new(ResponseError::ShareSessionNotFound, reason)
        })?;
        let expected = session.next_epoch.get();
        if epoch != expected && epoch != CLOSE {
            let reason = format!("the session's next epoch is {expected}, not {epoch}");
            return Err(Refusal(ResponseError::InvalidShareSessionEpoch, reason));
        }
        session.next_epoch.set(expected.checked_add(1).unwrap_or(1));
        Ok(session)
    }

    fn open(&self, broker: &Broker, group: &str, member: &str) -> Result<Rc<Session>, Refusal> {
        if self.0.borrow().len() >= MAX_PER_CONNECTION {
            return Err(no_room("the connection"));
        }
        let memory = broker.memory().waiting_fetches.try_acquire(SESSION_BYTES);
        let session = Rc::new(Session {
            broker: broker.clone(),
            group: group.to_owned(),
            member: member.to_owned(),
            holder: HolderId(broker.io().random()),
            next_epoch: Cell::new(OPEN + 1),
            seats: RefCell::default(),
            word: RefCell::new(Word::Unheard),
            memory: memory.ok_or_else(|| no_room("the node's memory"))?.into(),
            is_over: Cell::new(false),
            ended: Signal::default(),
        });
        self.0.borrow_mut().push(session.clone());
        Ok(session)
    }

    pub(super) async fn end(&self, session: &Rc<Session>) {
        self.0.borrow_mut().retain(|other| !Rc::ptr_eq(other, session));
        session.is_over.set(true);
        session.ended.notify();
        session.release().await;
    }

    /// For when the connection has closed.
    pub async fn end_all(&self) {
        for session in self.0.take() {
            Box::pin(self.end(&session)).await;
        }
    }
}

impl Session {
    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn subscription(&self) -> Subscription {
        Subscription::ShareGroup(self.group.clone())
    }

    pub fn word(&self) -> Word {
        self.word.borrow().clone()
    }

    pub fn lock_duration(&self) -> Duration {
        match self.word() {
            Word::Member(terms) => terms.lock_duration,
            _ => self.broker.settings().group_share_record_lock_duration,
        }
    }

    /// After a refusal, the session must be ended.
    pub fn update(
        &self,
        added: impl Iterator<Item = PartitionKey>,
        forgotten: impl Iterator<Item = PartitionKey>,
    ) -> Result<(), Refusal> {
        let (mut seats, mut memory) = (self.seats.borrow_mut(), self.memory.borrow_mut());
        added.for_each(|key| seats.entry(key).or_default().is_wanted = true);
        for key in forgotten {
            seats.entry(key).and_modify(|seat| seat.is_wanted = false);
        }
        seats.retain(|_, seat| seat.is_wanted || seat.may_have_leases);
        let needed = SESSION_BYTES + seats.len() * PARTITION_BYTES;
        if needed > memory.amount() + self.broker.memory().waiting_fetches.available() {
            return Err(no_room("the node's memory"));
        }
        memory.resize(needed);
        Ok(())
    }

    /// Each request begins with another partition, so that none starves.
    pub fn wanted(&self) -> Vec<PartitionKey> {
        let seats = self.seats.borrow();
        let mut keys: Vec<_> = seats.iter().filter(|it| it.1.is_wanted).map(|it| *it.0).collect();
        let first = self.next_epoch.get() as usize % keys.len().max(1);
        keys.rotate_left(first);
        keys
    }

    pub fn note_leases(&self, key: PartitionKey) {
        self.seats.borrow_mut().entry(key).or_default().may_have_leases = true;
    }

    async fn release(&self) {
        let mut held = Vec::new();
        for (key, seat) in self.seats.borrow_mut().iter_mut() {
            held.extend(std::mem::take(&mut seat.may_have_leases).then_some(*key));
        }
        let release = |key| self.broker.release_all(key, self.subscription(), self.holder);
        stream::iter(held).for_each_concurrent(PARTITIONS_AT_ONCE, release).await;
    }

    /// While the coordinator does not answer, its last word stands.
    async fn ask(&self) {
        let (io, asking) =
            (self.broker.io(), self.broker.share_terms_anywhere(&self.group, &self.member));
        if let Some(Ok(terms)) = io.before(io.now() + COORDINATOR_PATIENCE, asking).await {
            self.word.replace(terms.map_or(Word::Stranger, |terms| Word::Member(terms.into())));
        }
    }

    /// Asks the coordinator now. From its first answer on, it is asked at intervals.
    pub async fn consult(self: &Rc<Self>) {
        let is_first = matches!(self.word(), Word::Unheard);
        self.ask().await;
        if is_first && !matches!(self.word(), Word::Unheard) {
            self.broker.io().spawn(self.clone().follow_group());
        }
    }

    /// Learns of new settings, and of the member's leaving or expiry.
    async fn follow_group(self: Rc<Self>) {
        let (io, mut pause) =
            (self.broker.io(), self.broker.settings().group_share_heartbeat_interval);
        loop {
            let before = self.word();
            if let Word::Member(terms) = &before {
                pause = terms.lifetime;
            }
            if io.before(io.now() + pause, self.ended.until(|| self.is_over.get())).await.is_some()
            {
                return;
            }
            self.ask().await;
            // Not at once, as a member's last acknowledgements may follow its leaving.
            if let (Word::Stranger, Word::Stranger) = (before, self.word()) {
                self.release().await;
            }
        }
    }
}
