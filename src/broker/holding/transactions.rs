//! Half messages: their decisions, and the checks on those that have none.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_record::{Offset, Record, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use super::Held;
use super::courier::record_in;
use super::format::{Event, Owner, Timer, Transaction};
use super::keeper::Keeper;
use crate::broker::remote::{Fault, FaultKind, PartitionKey};
use crate::broker::{Broker, PartitionError};
use crate::cluster::{HOLDING_TOPIC, NewTopic};

/// Where a half message goes that is still undecided after its last check.
pub const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

/// The least time between two looks through all open transactions.
const SCAN_PAUSE: Duration = Duration::from_millis(50);
const CHECKS_AT_ONCE: usize = 64;
const CHECK_BYTES_AT_ONCE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Decision {
    Commit,
    Rollback,
}

/// A half message whose producer is to be asked for a decision.
pub struct Inquiry {
    pub held: Held,
    pub destination: PartitionKey,
    pub record: Record,
    /// From 1.
    pub number: u32,
}

impl Keeper {
    /// Says whether this decision is the one that counts: the first.
    pub async fn decide(
        self: &Rc<Self>,
        offset: Offset,
        owner: Owner,
        decision: Decision,
    ) -> Result<bool, Fault> {
        self.checkpoint_if_due()?;
        let open = self.ledger.borrow().transactions.get(&offset).copied();
        let completion = match (open, decision) {
            (None, _) => return Ok(self.tenure.confirm().await.map(|()| false)?),
            (Some(open), _) if open.half.owner != owner => {
                let message = "the half message belongs to another producer group";
                return Err(Fault::new(FaultKind::NotAllowed, message));
            }
            (Some(open), Decision::Commit) => self.note(Event::Committed(open.timer), [])?,
            (Some(_), Decision::Rollback) => self.note(Event::RolledBack(offset), [offset])?,
        };
        completion.await.map_err(PartitionError::from)?;
        Ok(true)
    }

    pub(super) fn check_by(&self, time: Timestamp) {
        if self.next_check.get().is_none_or(|next| time < next) {
            self.next_check.set(Some(time));
            self.changed.notify();
        }
    }

    pub(super) async fn check_forever(self: Rc<Self>) {
        loop {
            while self.next_check.get().is_none_or(|next| next > self.broker.now()) {
                self.sleep_until(|| self.next_check.get()).await;
            }
            match self.check_those_due().await {
                Ok(()) => self.broker.io().sleep(SCAN_PAUSE).await,
                Err(fault) => self.pause_after("check on its transactions", fault).await,
            }
            let ledger = self.ledger.borrow();
            self.next_check.set(ledger.transactions.values().map(|it| it.half.next_check).min());
        }
    }

    async fn check_those_due(self: &Rc<Self>) -> Result<(), Fault> {
        let (now, mut from) = (self.broker.now(), Offset(0));
        let last_check = self.broker.settings().rocketmq_transaction_check_max;
        loop {
            let mut bytes = 0;
            let due: Vec<_> = (self.ledger.borrow().transactions.range(from..))
                .map(|(_, open)| *open)
                .filter(|open| open.half.next_check <= now)
                .take(CHECKS_AT_ONCE)
                .take_while(|open| {
                    let before = bytes;
                    bytes += open.timer.bytes as usize;
                    before < CHECK_BYTES_AT_ONCE
                })
                .collect();
            let Some(last) = due.last() else { return Ok(()) };
            from = last.timer.turn.offset.after(1);
            let (spent, open): (Vec<_>, _) =
                due.into_iter().partition(|it| it.checks >= last_check);
            self.checkpoint_if_due()?;
            self.inquire(open).await?;
            self.give_up(spent).await?;
        }
    }

    async fn inquire(&self, transactions: Vec<Transaction>) -> Result<(), PartitionError> {
        if transactions.is_empty() {
            return Ok(());
        }
        let (broker, metadata) = (&self.broker, self.broker.metadata());
        let topic = metadata.topic(HOLDING_TOPIC).ok_or(PartitionError::NotLeader)?.id();
        let partition = PartitionKey { topic, index: self.index };
        let offsets: Vec<_> = transactions.iter().map(|open| open.timer.turn.offset).collect();
        let next_check = broker.now().after(broker.settings().rocketmq_transaction_check_interval);
        self.note(Event::Checked { transactions: offsets.clone(), next_check }, [])?.await?;
        let values = self.journal.values(&offsets).await?;
        let ask = |(value, offset): (Option<bytes::Bytes>, Offset)| {
            let ledger = self.ledger.borrow();
            let open = ledger.transactions.get(&offset)?;
            let inquiry = Inquiry {
                held: Held { partition, offset },
                destination: ledger.lanes.get(&open.timer.lane)?.destination,
                record: record_in(&value?)?,
                number: open.checks,
            };
            Some(broker.0.holding.inquirer.get()?(inquiry))
        };
        join_all(values.into_iter().zip(offsets).filter_map(ask)).await;
        Ok(())
    }

    async fn give_up(&self, transactions: Vec<Transaction>) -> Result<(), Fault> {
        if transactions.is_empty() {
            return Ok(());
        }
        let lane = self.lane_to(self.broker.undecided_partition().await?)?;
        let mut count = 0;
        for Transaction { mut timer, .. } in transactions {
            if self.ledger.borrow().transactions.contains_key(&timer.turn.offset) {
                timer.turn.due = Timestamp(0);
                drop(self.note(Event::Committed(Timer { lane, ..timer }), [])?);
                count += 1;
            }
        }
        if count > 0 {
            tracing::warn!(
                "{count} half messages had no decision after their last check, and go to \
                 {UNDECIDED_TOPIC}"
            );
        }
        Ok(())
    }
}

impl Broker {
    async fn undecided_partition(&self) -> Result<PartitionKey, Fault> {
        let topic = NewTopic {
            name: UNDECIDED_TOPIC.to_owned(),
            partitions: Some(1),
            ..NewTopic::default()
        };
        self.create_unless_known(topic).await?;
        let metadata = self.metadata();
        let topic = metadata.topic(UNDECIDED_TOPIC).ok_or(PartitionError::NotLeader)?.id();
        Ok(PartitionKey { topic, index: 0 })
    }
}
