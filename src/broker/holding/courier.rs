//! Empties a lane into its destination, exactly once.
//!
//! A message's sequence is committed before it is sent, so every leader sends it under the same
//! one, and the destination drops what it already has.

use std::rc::Rc;

use bytes::Bytes;
use ringmq_log::{Unreadable, Urgency};
use ringmq_record::{
    BatchBuilder, CheckedBatch, Codec, Offset, ProducerEpoch, ProducerId, ProducerStamp, Record,
    Rules, Sequence,
};
use ringmq_replica::{AppendError, Demands};

use super::format::{Entry, Event, LaneId};
use super::keeper::Keeper;
use crate::broker::remote::{Fault, PartitionKey};
use crate::broker::routing::Outcome;
use crate::broker::{Broker, PartitionError};
use crate::cluster::Place;
use crate::config::TimestampType;

const MAX_BATCH_BYTES: usize = 256 << 10;
const MAX_BATCH_RECORDS: usize = 2048;
/// What a record's place in a batch may add to its size.
const RECORD_OVERHEAD_BYTES: usize = 4;
const DELIVERY_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

/// The front of a lane.
struct Shipment {
    destination: PartitionKey,
    sequence: Sequence,
    offsets: Vec<Offset>,
    bytes: usize,
}

/// How far `to` is after `from`. Sequences wrap, so one that is before gives a very large number.
pub fn distance(from: Sequence, to: Sequence) -> u32 {
    (to.0.wrapping_sub(from.0) & i32::MAX) as u32
}

pub fn record_in(value: &Bytes) -> Option<Record> {
    let Entry::Message(message) = Entry::decode(value).ok()? else { return None };
    Record::unpack(&value.slice_ref(message.record)).ok()
}

impl Keeper {
    /// To each lane that has messages, or whose topic seems to be deleted.
    pub(super) fn send_couriers(self: &Rc<Self>) {
        let metadata = self.broker.metadata();
        for (id, lane) in &self.ledger.borrow().lanes {
            if !lane.queue.is_empty() || metadata.topic_by_id(lane.destination.topic).is_none() {
                self.send_courier(*id);
            }
        }
    }

    pub(super) fn send_courier(self: &Rc<Self>, lane: LaneId) {
        if !self.couriers.borrow().contains_key(&lane) {
            self.couriers.borrow_mut().insert(lane, None);
            self.tenure.spawn(self.clone().empty_lane(lane));
        }
    }

    async fn empty_lane(self: Rc<Self>, lane: LaneId) {
        loop {
            let was_failing = self.couriers.borrow().get(&lane).is_some_and(Option::is_some);
            match self.ship(lane, was_failing).await {
                Ok(true) => drop(self.couriers.borrow_mut().insert(lane, None)),
                Ok(false) => break,
                Err(fault) => {
                    self.note_trouble(lane);
                    self.pause_after("deliver messages that are due", fault).await;
                }
            }
        }
        self.couriers.borrow_mut().remove(&lane);
    }

    fn note_trouble(&self, lane: LaneId) {
        self.couriers.borrow_mut().entry(lane).or_default().get_or_insert(self.broker.io().now());
    }

    fn next_shipment(&self, id: LaneId) -> Option<Shipment> {
        let (ledger, metadata) = (self.ledger.borrow(), self.broker.metadata());
        let lane = ledger.lanes.get(&id)?;
        let topic = metadata.topic_by_id(lane.destination.topic);
        let limit = topic.map_or(0, |it| it.settings.max_message_bytes.min(MAX_BATCH_BYTES));
        let (mut offsets, mut bytes) = (Vec::new(), ringmq_record::BATCH_HEADER_BYTES);
        for parcel in lane.queue.iter().take(MAX_BATCH_RECORDS) {
            let size = parcel.bytes as usize + RECORD_OVERHEAD_BYTES;
            if bytes + size > limit && !offsets.is_empty() {
                break;
            }
            offsets.push(parcel.offset);
            bytes += size;
        }
        Some(Shipment { destination: lane.destination, sequence: lane.sequence, offsets, bytes })
    }

    /// Says whether there was anything to do.
    async fn ship(&self, lane: LaneId, was_failing: bool) -> Result<bool, Fault> {
        let Some(shipment) = self.next_shipment(lane) else { return Ok(false) };
        let (broker, io, topic) = (&self.broker, self.broker.io(), shipment.destination.topic);
        if broker.metadata().topic_by_id(topic).is_none() {
            // This node may only be behind.
            let latest = broker.latest_metadata().await.or(Err(PartitionError::NotLeader))?;
            if latest.topic_by_id(topic).is_none() {
                drop(self.note(Event::Closed(lane), self.front_of(lane, usize::MAX))?);
            }
            return Ok(true);
        }
        if shipment.offsets.is_empty() {
            return Ok(false);
        }
        self.tenure.until_safe(self.tenure.status()?.log_end).await?;
        let holding = &broker.0.holding;
        let budget = if was_failing { &holding.failing_shipments } else { &holding.shipments };
        let _room = budget.acquire(2 * shipment.bytes).await;
        let batch = self.pack(&shipment).await?;
        let mut sending = std::pin::pin!(broker.deliver_anywhere(shipment.destination, batch));
        let expected = match io.before(io.now() + super::keeper::RETRY_PAUSE, &mut sending).await {
            Some(outcome) => outcome?,
            None => {
                self.note_trouble(lane);
                sending.await?
            }
        };
        let count = distance(shipment.sequence, expected);
        let arrived = self.front_of(lane, count as usize);
        if arrived.len() == count as usize {
            drop(self.note(Event::Delivered { lane, count }, arrived)?);
        } else {
            // So it also seems to a leader that is deposed, but that one cannot commit this.
            self.note(Event::Renumbered(lane, expected), [])?
                .await
                .map_err(PartitionError::from)?;
        }
        Ok(true)
    }

    fn front_of(&self, lane: LaneId, count: usize) -> Vec<Offset> {
        let ledger = self.ledger.borrow();
        let queue = ledger.lanes.get(&lane).into_iter().flat_map(|lane| &lane.queue);
        queue.take(count).map(|parcel| parcel.offset).collect()
    }

    /// The records get the present time, so that retention does not count their wait.
    async fn pack(&self, shipment: &Shipment) -> Outcome<Bytes> {
        let values = self.journal.values(&shipment.offsets).await?;
        let (mut batch, now) = (BatchBuilder::new(Codec::None), self.broker.now());
        batch.producer(ProducerStamp {
            id: ProducerId::reserved(self.index as u16),
            epoch: ProducerEpoch(0),
            first_sequence: shipment.sequence,
        });
        for (value, offset) in values.into_iter().zip(&shipment.offsets) {
            let value = value.ok_or(Unreadable(*offset))?;
            let Entry::Message(message) = self.decode(*offset, &value)? else {
                return Err(Unreadable(*offset).into());
            };
            let record = Record::unpack(&value.slice_ref(message.record))?;
            batch.push_record(&Record { timestamp: now, ..record });
        }
        Ok(batch.finish())
    }
}

impl Broker {
    /// Appends a courier's batch, unless it is out of order. Gives the sequence that the partition
    /// expects next, once all before that is committed.
    pub(in crate::broker) async fn accept_delivery(
        &self,
        destination: PartitionKey,
        place: Place,
        batch: Bytes,
    ) -> Outcome<Sequence> {
        let metadata = self.metadata();
        let topic = metadata.topic_by_id(destination.topic).ok_or(PartitionError::NotLeader)?;
        // The topic's limits were applied when the messages were held.
        let log_append_time = topic.settings.message_timestamp_type == TimestampType::LogAppendTime;
        let rules = Rules { log_append_time, ..Rules::lenient(self.now()) };
        let batch = CheckedBatch::check(batch, &rules)?;
        let first = batch.producer().map(|stamp| stamp.first_sequence).unwrap_or_default();
        let next = first.after(batch.record_count());
        let append = move |broker: &Broker| {
            let store = broker.store(place);
            let demands = Demands { patience: Some(DELIVERY_PATIENCE), ..Urgency::Sync.into() };
            let (begun, store) = (store.append(place.replica, batch, demands), store.clone());
            async move {
                match async { begun?.1.await }.await {
                    Ok(()) => Ok(next),
                    Err(AppendError::OutOfOrder { expected, .. }) => {
                        store.settled(place.replica).await?;
                        Ok(expected)
                    }
                    Err(error) => Err(error.into()),
                }
            }
        };
        self.begin_on(self.owner(place), append).await.await
    }
}
