//! What one holding partition's records add up to. Its leader applies each as it appends it, and
//! the next leader applies the same ones, from the last checkpoint on.

use std::collections::BTreeMap;

use ringmq_record::{Offset, ProducerId, Sequence};

use super::format::{
    Checkpoint, Entry, Event, Lane, LaneId, Receipt, Span, Timer, Transaction, Turn,
};
use super::timers::Timers;
use crate::broker::remote::PartitionKey;

pub struct Ledger {
    pub timers: Timers,
    pub lanes: BTreeMap<LaneId, Lane>,
    lane_ids: BTreeMap<PartitionKey, LaneId>,
    last_lane: LaneId,
    /// In all lanes.
    pub queued: usize,
    pub transactions: BTreeMap<Offset, Transaction>,
    pub receipts: BTreeMap<(LaneId, ProducerId), Receipt>,
    /// Since the last checkpoint.
    pub events: u32,
}

impl Default for Ledger {
    fn default() -> Self {
        let (lanes, lane_ids, last_lane, queued, transactions, receipts, events) =
            Default::default();
        let timers = Timers::new(Vec::new(), Vec::new(), Vec::new(), Turn::BEFORE_ALL);
        Self { timers, lanes, lane_ids, last_lane, queued, transactions, receipts, events }
    }
}

impl From<Checkpoint> for Ledger {
    fn from(checkpoint: Checkpoint) -> Self {
        let Checkpoint {
            runs,
            fresh,
            latest_fired,
            scrap,
            last_lane,
            lanes,
            transactions,
            receipts,
        } = checkpoint;
        let name = |(id, lane): &(_, Lane)| (lane.destination, *id);
        Self {
            timers: Timers::new(fresh, runs, scrap, latest_fired),
            lane_ids: lanes.iter().map(name).collect(),
            queued: lanes.iter().map(|(_, lane)| lane.queue.len()).sum(),
            lanes: lanes.into_iter().collect(),
            last_lane,
            transactions: transactions.into_iter().map(|it| (it.timer.turn.offset, it)).collect(),
            receipts: receipts.into_iter().map(|it| ((it.lane, it.producer), it)).collect(),
            events: 0,
        }
    }
}

impl Ledger {
    pub fn checkpoint(&self) -> Checkpoint {
        let timers = &self.timers;
        let unfinished = timers.merged.iter().flat_map(|run| &run.spans);
        Checkpoint {
            runs: timers.runs().cloned().collect(),
            fresh: timers.fresh().collect(),
            latest_fired: timers.latest_fired,
            scrap: timers.scrap.iter().chain(unfinished).copied().collect(),
            last_lane: self.last_lane,
            lanes: self.lanes.iter().map(|(id, lane)| (*id, lane.clone())).collect(),
            transactions: self.transactions.values().copied().collect(),
            receipts: self.receipts.values().copied().collect(),
        }
    }

    /// The lane of a destination, or else the id for a new one.
    pub fn lane_of(&self, destination: PartitionKey) -> Result<LaneId, LaneId> {
        let known = self.lane_ids.get(&destination);
        known.copied().ok_or(LaneId(self.last_lane.0 + 1))
    }

    pub fn apply(&mut self, offset: Offset, entry: Entry<'_>) {
        match entry {
            Entry::Message(message) => match (message.timer(offset), message.half) {
                (timer, None) => self.timers.push(timer),
                (timer, Some(half)) => {
                    self.transactions.insert(offset, Transaction { timer, half, checks: 0 });
                }
            },
            Entry::Event(event) => {
                self.events += 1;
                self.apply_event(event);
            }
            // Only a checkpoint makes pages part of a run.
            Entry::Page(_) => self.timers.scrap.push(Span { first: offset, pages: 1 }),
            Entry::Checkpoint(checkpoint) => *self = Self::from(*checkpoint),
        }
    }

    fn apply_event(&mut self, event: Event) {
        match event {
            Event::Opened(id, destination) => {
                let lane = Lane { destination, sequence: Sequence(0), queue: Default::default() };
                self.lane_ids.insert(destination, id);
                self.lanes.insert(id, lane);
                self.last_lane = id;
            }
            Event::Closed(id) => {
                let Some(Lane { destination, queue, .. }) = self.lanes.remove(&id) else { return };
                self.lane_ids.remove(&destination);
                self.receipts.retain(|(lane, _), _| *lane != id);
                self.queued -= queue.len();
            }
            Event::Fired { through, queued, postponed } => {
                self.timers.fire_through(through);
                postponed.into_iter().for_each(|timer| self.timers.push(timer));
                for (id, parcel) in queued {
                    if let Some(lane) = self.lanes.get_mut(&id) {
                        lane.queue.push_back(parcel);
                        self.queued += 1;
                    }
                }
            }
            Event::Delivered { lane, count } => {
                let Some(Lane { sequence, queue, .. }) = self.lanes.get_mut(&lane) else { return };
                *sequence = sequence.after(count);
                self.queued -= queue.drain(..queue.len().min(count as usize)).count();
                queue.shrink_to(2 * queue.len());
            }
            Event::Renumbered(lane, sequence) => {
                self.lanes.entry(lane).and_modify(|lane| lane.sequence = sequence);
            }
            Event::Recalled(turn) => {
                self.timers.push(Timer { turn, lane: LaneId::RECALLED, bytes: 0 });
            }
            Event::Committed(timer) => {
                self.transactions.remove(&timer.turn.offset);
                self.timers.push(timer);
            }
            Event::RolledBack(offset) => drop(self.transactions.remove(&offset)),
            Event::Checked { transactions, next_check } => {
                for offset in transactions {
                    self.transactions.entry(offset).and_modify(|open| {
                        (open.checks, open.half.next_check) = (open.checks + 1, next_check);
                    });
                }
            }
            Event::Received(receipt) => {
                self.receipts.insert((receipt.lane, receipt.producer), receipt);
            }
        }
    }
}
