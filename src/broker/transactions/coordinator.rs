//! The leader of one partition of the transaction topic, for one term: it stores each step of its
//! ids, sends their markers, and keeps their deadlines.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::future::join_all;
use ringmq_io::Moment;
use ringmq_io::sync::{Permit, Signal};
use ringmq_record::{BatchBuilder, Codec, Offset, ProducerLife, TransactionNumber};
use ringmq_replica::{AppendError, Completion};

use super::format::{self, Ownership, Participant, Phase};
use super::machine::{Refusal, Step, World};
use super::{Outcome, Selection, TransactionError, TransactionReport};
use crate::broker::roster::{Officer, Roster};
use crate::broker::tenure::Tenure;
use crate::broker::{Broker, PartitionError};
use crate::cluster::TRANSACTION_TOPIC;

/// An entry of a half-empty B-tree.
const ENTRY_BYTES: usize = 2 * size_of::<(Rc<str>, Entry)>();
/// How long a request waits for markers. After that, the client is told to come again.
const MARKER_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

const DEADLINES_AT_ONCE: usize = 256;
/// When memory is short, an id that has been idle this long makes room for a new one.
const EARLIEST_EXPIRY: Duration = Duration::from_secs(3600);

struct Entry {
    ownership: Ownership,
    /// It counts once the partition is committed up to here.
    stored_until: Offset,
    /// By the clock that never jumps.
    deadline: Option<Moment>,
    _memory: Permit,
}

pub struct Coordinator {
    broker: Broker,
    tenure: Rc<Tenure>,
    table: RefCell<BTreeMap<Rc<str>, Entry>>,
    finished: Signal,
    /// No deadline is earlier.
    alarm: Cell<Option<Moment>>,
    alarm_moved: Signal,
}

/// How a request that changes nothing makes sure of its answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// The state is committed. That will do for a partition, which refuses a transaction that has ended.
    Committed,
    /// No other node has taken over, and knows better.
    Latest,
}

fn bytes(id: &str, ownership: &Ownership) -> usize {
    let participant = |it: &Participant| match it {
        Participant::Partition(_) => 2 * size_of::<Participant>(),
        Participant::Group(group) => 2 * size_of::<Participant>() + group.len(),
    };
    ENTRY_BYTES + id.len() + ownership.participants.iter().map(participant).sum::<usize>()
}

impl From<PartitionError> for TransactionError {
    fn from(error: PartitionError) -> Self {
        match error {
            PartitionError::NotLeader
            | PartitionError::Append(
                AppendError::NotLeader | AppendError::Undecided | AppendError::UnknownReplica,
            ) => Self::NotCoordinator,
            _ => Self::Unavailable,
        }
    }
}

impl Officer for Coordinator {
    const TOPIC: &str = TRANSACTION_TOPIC;

    fn roster(broker: &Broker) -> &Roster<Self> {
        &broker.0.transactions.roster
    }

    async fn load(
        broker: Broker,
        index: i32,
        tenure: Rc<Tenure>,
    ) -> Result<Rc<Self>, PartitionError> {
        let (table, finished, alarm, alarm_moved) = Default::default();
        let this = Rc::new(Self { broker, tenure, table, finished, alarm, alarm_moved });
        let (status, mut damage) = (this.tenure.status()?, None);
        let replaying =
            this.tenure.visit(status.start..status.end, |record| {
                match format::decode(record.key.unwrap_or_default(), record.value) {
                    Ok((id, ownership)) => this.set(id, ownership, Offset(0)),
                    Err(error) => _ = damage.get_or_insert((record.offset, error)),
                }
            });
        replaying.await?;
        if let Some((offset, error)) = damage {
            return Err(this.broker.cannot_decode(TRANSACTION_TOPIC, index, offset, error).into());
        }
        for (id, entry) in this.table.borrow().iter() {
            if let Phase::Ending(_) = entry.ownership.phase {
                this.tenure.spawn(this.clone().finish(id.clone(), None));
            }
        }
        this.tenure.spawn(this.clone().keep_deadlines_forever());
        Ok(this)
    }
}

impl Coordinator {
    /// Takes a step, and gives the id's producer and latest transaction once that is durable.
    pub async fn step(
        self: &Rc<Self>,
        id: &str,
        proof: Proof,
        step: impl Fn(Option<&Ownership>, World) -> Step,
    ) -> Outcome<(ProducerLife, TransactionNumber)> {
        self.until_finished(id).await;
        let mut unused_id = None;
        let stepped = loop {
            let world = World { now: self.broker.now(), unused_id };
            let stepped = step(self.table.borrow().get(id).map(|it| &it.ownership), world);
            match stepped {
                Ok(next) => break Ok(next),
                Err(Refusal::Error(error)) => break Err(error),
                Err(Refusal::NeedsProducerId) => {
                    let new = Box::pin(self.broker.new_producer_id()).await;
                    unused_id = Some(new.or(Err(TransactionError::Unavailable))?);
                }
            }
        };
        let written = match stepped {
            Ok(Some(next)) => {
                self.make_room(id, &next)?;
                Some(self.store(id, Some(next))?)
            }
            Ok(None) => None,
            // Most refusals end a producer.
            Err(error) => {
                return self
                    .tenure
                    .confirm()
                    .await
                    .map_or_else(|it| Err(it.into()), |()| Err(error));
            }
        };
        let (Ownership { producer, number, phase, .. }, stored_until) = {
            let table = self.table.borrow();
            let entry = table.get(id).ok_or(TransactionError::UnknownProducer)?;
            (Ownership { participants: Vec::new(), ..entry.ownership }, entry.stored_until)
        };
        match (written, phase) {
            (Some(written), Phase::Ending(_)) => {
                self.tenure.spawn(self.clone().finish(id.into(), Some(written)));
                // So a reader that starts after the answer finds the records.
                self.until_finished(id).await;
                if self.is_ending(id) {
                    self.tenure.until_safe(stored_until).await?;
                }
            }
            (Some(written), _) => written.await.map_err(PartitionError::from)?,
            (None, _) if proof == Proof::Latest => self.tenure.confirm().await?,
            (None, _) => self.tenure.until_safe(stored_until).await?,
        }
        Ok((producer, number))
    }

    pub fn is_ending(&self, id: &str) -> bool {
        self.table.borrow().get(id).is_some_and(|it| matches!(it.ownership.phase, Phase::Ending(_)))
    }

    async fn until_finished(&self, id: &str) {
        if self.is_ending(id) {
            let finished =
                or(self.finished.until(|| !self.is_ending(id)), self.tenure.until_over());
            self.broker.io().before(self.broker.io().now() + MARKER_PATIENCE, finished).await;
        }
    }

    /// New ids leave a quarter of the memory to the transactions of those that exist.
    fn make_room(&self, id: &str, next: &Ownership) -> Outcome<()> {
        let memory = &self.broker.0.transactions.memory;
        let held = self.table.borrow().get(id).map(|it| bytes(id, &it.ownership));
        let growth = bytes(id, next).saturating_sub(held.unwrap_or(0));
        if growth > 0 && bytes(id, next) > memory.capacity() / 2 {
            return Err(TransactionError::TooLarge);
        }
        let needed = growth + if held.is_none() { memory.capacity() / 4 } else { 0 };
        if memory.available() < needed {
            let oldest = self.broker.now().before(EARLIEST_EXPIRY);
            let unused = self.find(|other, Entry { ownership: it, .. }| {
                other != id && matches!(it.phase, Phase::Idle(_)) && it.updated <= oldest
            });
            for (id, _) in unused {
                if memory.available() < needed {
                    drop(self.store(&id, None)?);
                }
            }
        }
        if memory.available() < needed {
            self.broker.0.peers.complain(
                "transactions have all the memory that --memory allows them: new ids wait until \
                 others expire (transactional.id.expiration.ms) or have been idle for an hour"
                    .to_owned(),
            );
            return Err(TransactionError::OutOfMemory);
        }
        Ok(())
    }

    fn store(&self, id: &str, ownership: Option<Ownership>) -> Outcome<Completion> {
        let (key, value) = (format::key(id), ownership.as_ref().map(format::value));
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(self.broker.now(), Some(&key), value.as_deref(), &[]);
        let (end, written) = self.tenure.append(batch.finish())?;
        self.set(id, ownership, end);
        Ok(written)
    }

    fn set(&self, id: &str, ownership: Option<Ownership>, stored_until: Offset) {
        let mut table = self.table.borrow_mut();
        let Some(ownership) = ownership else { return drop(table.remove(id)) };
        let expiry = self.broker.settings().transactional_id_expiration;
        let left = ownership.time_left(expiry, self.broker.now());
        let old = table.get_mut(id);
        let deadline = match &old {
            Some(old)
                if (old.ownership.phase, ownership.phase) == (Phase::Open, Phase::Open)
                    && old.ownership.number == ownership.number =>
            {
                old.deadline
            }
            _ => left.map(|left| self.broker.io().now() + left),
        };
        if deadline.is_some_and(|it| self.alarm.get().is_none_or(|alarm| it < alarm)) {
            self.alarm.set(deadline);
            self.alarm_moved.notify();
        }
        let _memory = self.broker.0.transactions.memory.overdraw(bytes(id, &ownership));
        let entry = Entry { ownership, stored_until, deadline, _memory };
        match old {
            Some(old) => *old = entry,
            None => drop(table.insert(id.into(), entry)),
        }
    }

    /// Once its decision is `written`, brings a transaction's marker to every participant.
    async fn finish(self: Rc<Self>, id: Rc<str>, written: Option<Completion>) {
        let ending = self.table.borrow().get(&id).map(|it| (it.ownership.clone(), it.stored_until));
        let Some((mut ownership, stored_until)) = ending else { return };
        let Phase::Ending(marker) = ownership.phase else { return };
        let is_safe = match written {
            Some(written) => written.await.is_ok(),
            None => false,
        };
        while !is_safe && self.tenure.until_safe(stored_until).await.is_err() {
            self.broker.io().sleep(RETRY_PAUSE).await;
        }
        while let Err(fault) =
            self.broker.mark(&mut ownership.participants, marker, ownership.metadata).await
        {
            if !fault.is_about_leadership() {
                let complaint =
                    format!("a transaction cannot end, and holds readers back: {fault}");
                self.broker.0.peers.complain(complaint);
            }
            self.broker.io().sleep(RETRY_PAUSE).await;
        }
        // Nobody waits for this: without it, a successor only repeats the markers.
        while self.store(&id, Some(ownership.finished(marker.verdict, self.broker.now()))).is_err()
        {
            self.broker.io().sleep(RETRY_PAUSE).await;
        }
        self.finished.notify();
    }

    /// Some of the `wanted` ids, each with the transaction that it has open.
    fn find(
        &self,
        wanted: impl Fn(&str, &Entry) -> bool,
    ) -> Vec<(Rc<str>, Option<TransactionNumber>)> {
        let table = self.table.borrow();
        let found = table.iter().filter(|(id, entry)| wanted(id, entry)).take(DEADLINES_AT_ONCE);
        let open = |it: &Ownership| (it.phase == Phase::Open).then_some(it.number);
        found.map(|(id, entry)| (id.clone(), open(&entry.ownership))).collect()
    }

    async fn keep_deadlines_forever(self: Rc<Self>) {
        let io = self.broker.io();
        loop {
            let (now, mut aborts) = (io.now(), Vec::new());
            for (id, open) in self.find(|_, it| it.deadline.is_some_and(|deadline| deadline <= now))
            {
                match open {
                    Some(number) => aborts.push(self.time_out(id, number)),
                    None => drop(self.store(&id, None)),
                }
            }
            join_all(aborts).await;
            io.sleep(RETRY_PAUSE).await;

            self.alarm.set(self.table.borrow().values().filter_map(|it| it.deadline).min());
            while self.alarm.get().is_none_or(|alarm| io.now() < alarm) {
                let alarm = self.alarm.get();
                let moved = self.alarm_moved.until(|| self.alarm.get() != alarm);
                match alarm {
                    Some(alarm) => io.before(alarm, moved).await.unwrap_or_default(),
                    None => moved.await,
                }
            }
        }
    }

    async fn time_out(self: &Rc<Self>, id: Rc<str>, number: TransactionNumber) {
        let abort = |known: Option<&Ownership>, world: World| {
            known
                .filter(|it| it.number == number)
                .ok_or(TransactionError::InvalidState)?
                .abort(world)
        };
        if self.step(&id, Proof::Committed, abort).await.is_ok() {
            tracing::info!("aborted the transaction of {id:?}, which outlasted its timeout");
        }
    }

    pub async fn report(&self, selection: &Selection) -> Outcome<Vec<TransactionReport>> {
        let now = self.broker.now();
        let report = |(id, entry): (&Rc<str>, &Entry)| {
            let is_selected = selection.takes(&entry.ownership, now);
            is_selected.then(|| TransactionReport::of(id, &entry.ownership))
        };
        let reports = match &selection.id {
            Some(id) => {
                self.table.borrow().get_key_value(&**id).and_then(report).into_iter().collect()
            }
            None => self.table.borrow().iter().filter_map(report).collect(),
        };
        if !selection.may_be_stale {
            self.tenure.confirm().await?;
        }
        Ok(reports)
    }
}
