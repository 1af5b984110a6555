//! Takes messages in, shows them, and takes them back.

use std::rc::Rc;
use std::time::Duration;

use ringmq_record::{Offset, ProducerStamp, Record, Sequence, Timestamp};
use ringmq_replica::AppendError;
use rkyv::{Archive, Deserialize, Serialize};

use super::absent;
use super::courier::distance;
use super::format::{Entry, Event, Half, LaneId, Message, Receipt, Turn};
use super::keeper::Keeper;
use crate::broker::PartitionError;
use crate::broker::remote::{Blob, Fault, FaultKind, PartitionKey};
use crate::cluster::TopicId;

/// A message that falls due is read with the rest of its batch.
const BATCH_BYTES: usize = 4 << 10;
/// How long a producer may go on retrying a batch: Kafka's default `delivery.timeout.ms`.
const RETRY_WINDOW: Duration = Duration::from_secs(120);
const MERGE_PATIENCE: Duration = Duration::from_secs(5);

/// A message to hold.
#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Deposit {
    pub(super) due: Timestamp,
    pub(super) half: Option<Half>,
    /// Its place in its producer's batch.
    pub(super) position: u32,
    /// As `Record::pack` gives it.
    pub(super) record: Blob,
}

/// Messages for one destination.
#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Consignment {
    pub destination: PartitionKey,
    /// That of the batch which they are from.
    pub(super) producer: Option<ProducerStamp>,
    pub(super) deposits: Vec<Deposit>,
}

impl Keeper {
    /// Gives the offset of the first message, once all are committed.
    pub async fn take_in(self: &Rc<Self>, consignment: Consignment) -> Result<Offset, Fault> {
        let Consignment { destination, producer, deposits } = consignment;
        self.until_there_is_room(deposits.iter().filter(|it| it.half.is_some()).count()).await?;
        self.checkpoint_if_due()?;
        let lane = self.lane_to(destination)?;
        let mut rest = &deposits[self.count_held(lane, producer, &deposits)?..];
        let (first, mut last_write) = (self.tenure.status()?.log_end, None);
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|deposit| {
                bytes += deposit.record.0.len();
                bytes <= BATCH_BYTES
            });
            let (batch, later) = rest.split_at(fitting.count().max(1));
            let entries = self.entries_for(lane, producer, batch);
            last_write = match self.record(entries, []) {
                Ok((_, completion)) => Some(completion),
                Err(error) if last_write.is_none() => return Err(error.into()),
                Err(_) => return Err(PartitionError::from(AppendError::Undecided).into()),
            };
            rest = later;
        }
        for half in deposits.iter().filter_map(|deposit| deposit.half) {
            self.check_by(half.next_check);
        }
        match last_write {
            Some(completion) => completion.await.map_err(PartitionError::from)?,
            None => self.tenure.confirm().await?,
        }
        Ok(first)
    }

    async fn until_there_is_room(&self, halves: usize) -> Result<(), Fault> {
        let (io, watermark, limits) = (self.broker.io(), &self.broker.0.watermark, self.limits);
        let log = self.tenure.place.log;
        if watermark.is_reached(log) && !watermark.admits(log).await {
            return Err(PartitionError::from(AppendError::DiskFull).into());
        }
        let is_merged = || self.ledger.borrow().timers.runs().len() < 2 * limits.runs;
        if io.before(io.now() + MERGE_PATIENCE, self.changed.until(is_merged)).await.is_none() {
            return Err(Fault::new(
                FaultKind::Unavailable,
                "timers come faster than they are sorted",
            ));
        }
        if halves > 0 && self.ledger.borrow().transactions.len() + halves > limits.transactions {
            let message = format!(
                "the {} open transactions that --memory allows wait for their producers' decisions",
                limits.transactions
            );
            return Err(Fault::new(FaultKind::Unavailable, message));
        }
        Ok(())
    }

    /// How many of the first `deposits` an earlier attempt of their producer has left here.
    fn count_held(
        &self,
        lane: LaneId,
        producer: Option<ProducerStamp>,
        deposits: &[Deposit],
    ) -> Result<usize, PartitionError> {
        let Some(stamp) = producer else { return Ok(0) };
        let receipts = &mut self.ledger.borrow_mut().receipts;
        if let Some(known) = receipts.get(&(lane, stamp.id)) {
            if known.epoch > stamp.epoch {
                return Err(
                    AppendError::StaleEpoch { sent: stamp.epoch, current: known.epoch }.into()
                );
            }
            let is_held = |deposit: &&Deposit| {
                let behind = distance(stamp.first_sequence.after(deposit.position), known.last);
                known.epoch == stamp.epoch && behind < i32::MAX as u32 / 2
            };
            return Ok(deposits.iter().take_while(is_held).count());
        }
        if receipts.len() >= self.limits.receipts {
            let oldest = self.broker.now().before(RETRY_WINDOW);
            receipts.retain(|_, receipt| receipt.time > oldest);
        }
        let has_room = receipts.len() < self.limits.receipts;
        has_room.then_some(0).ok_or(AppendError::TooManyProducers.into())
    }

    fn entries_for<'a>(
        &self,
        lane: LaneId,
        producer: Option<ProducerStamp>,
        batch: &'a [Deposit],
    ) -> Vec<Entry<'a>> {
        let message = |Deposit { due, half, record, .. }: &'a Deposit| {
            Entry::Message(Message { lane, due: *due, half: *half, record: &record.0 })
        };
        let receipt = producer.zip(batch.last()).map(|(stamp, last)| {
            let last: Sequence = stamp.first_sequence.after(last.position);
            let (producer, epoch, time) = (stamp.id, stamp.epoch, self.broker.now());
            Entry::Event(Event::Received(Receipt { lane, producer, epoch, last, time }))
        });
        batch.iter().map(message).chain(receipt).collect()
    }

    /// Reads the message at an offset that a client has named.
    async fn inspect<T>(
        &self,
        offset: Offset,
        look: impl FnOnce(PartitionKey, Message<'_>) -> T,
    ) -> Result<T, Fault> {
        if !(Offset(0)..self.tenure.status()?.end).contains(&offset) {
            return Err(absent());
        }
        let value = self.journal.values(&[offset]).await?.pop().flatten().ok_or_else(absent)?;
        let Entry::Message(message) = self.decode(offset, &value)? else { return Err(absent()) };
        let destination = self.ledger.borrow().lanes.get(&message.lane).map(|it| it.destination);
        Ok(look(destination.ok_or_else(absent)?, message))
    }

    /// A message's destination, and its packed record.
    pub async fn show(&self, offset: Offset) -> Result<(PartitionKey, Blob), Fault> {
        self.inspect(offset, |destination, it| (destination, Blob(it.record.to_vec().into()))).await
    }

    pub async fn recall(
        self: &Rc<Self>,
        offset: Offset,
        due: Timestamp,
        topic: TopicId,
    ) -> Result<(), Fault> {
        let is_meant = |destination: PartitionKey, message: Message<'_>| {
            (destination.topic, message.due, message.half) == (topic, due, None)
        };
        let turn = Turn { due, offset };
        let check_time = || match turn > self.ledger.borrow().timers.latest_fired {
            true if due > self.broker.now() => Ok(()),
            _ => Err(Fault::new(FaultKind::NotAllowed, "the message is already due")),
        };
        check_time()?;
        if !self.inspect(offset, is_meant).await? {
            return Err(absent());
        }
        check_time()?;
        self.checkpoint_if_due()?;
        Ok(self.note(Event::Recalled(turn), [offset])?.await.map_err(PartitionError::from)?)
    }
}

impl Deposit {
    pub(super) fn new(record: &Record, due: Timestamp, half: Option<Half>) -> Self {
        Self { due, half, position: 0, record: Blob(record.pack()) }
    }
}
