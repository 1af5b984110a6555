//! Records that ask for a delay with a header.
//!
//! They are held first. Then their batch is appended without them, spanning the same offsets and
//! sequences, so its producer is answered as for any other.

use bytes::Bytes;
use ringmq_record::{BatchError, CheckedBatch, DELAY_HEADER, DELIVER_AT_HEADER, Record, Timestamp};
use ringmq_replica::{AppendError, Demands};

use super::intake::{Consignment, Deposit};
use crate::broker::remote::{Blob, Fault, FaultKind, PartitionKey};
use crate::broker::routing::Outcome;
use crate::broker::{Broker, PartitionError};
use crate::cluster::Place;

/// About the most that one errand carries.
const CONSIGNMENT_BYTES: usize = 512 << 10;
const CONSIGNMENT_RECORDS: usize = 4096;

const NOT_A_NUMBER: BatchError = BatchError::Invalid(
    "ringmq.delay.ms and ringmq.deliver.at take a number of milliseconds, in decimal digits",
);

/// Removes the headers, so that a copy of the record does not wait again. The later time counts.
fn take_due(record: &mut Record, now: Timestamp) -> Result<Option<Timestamp>, BatchError> {
    let asks = |(name, _): &mut (Bytes, _)| *name == DELAY_HEADER || *name == DELIVER_AT_HEADER;
    let mut due = None;
    for (name, value) in record.headers.extract_if(.., asks) {
        let text = value.as_deref().and_then(|value| str::from_utf8(value).ok());
        let millis = text.and_then(|text| text.parse::<i64>().ok()).filter(|millis| *millis >= 0);
        // The clock is rounded down.
        let from = if name == DELAY_HEADER { now.0 + 1 } else { 0 };
        due = due.max(Some(Timestamp(from.saturating_add(millis.ok_or(NOT_A_NUMBER)?))));
    }
    Ok(due)
}

fn split(
    batch: &CheckedBatch,
    max_inflated_bytes: usize,
    now: Timestamp,
) -> Result<(CheckedBatch, Vec<Deposit>), BatchError> {
    let mut deposits = Vec::new();
    let plain = batch.without(max_inflated_bytes, |position, mut record| {
        let Some(due) = take_due(&mut record, now)? else { return Ok(false) };
        deposits.push(Deposit { due, half: None, position, record: Blob(record.pack()) });
        Ok(true)
    })?;
    Ok((plain, deposits))
}

/// Each of these has a producer try again.
fn refusal_for(fault: Fault) -> PartitionError {
    tracing::debug!("cannot hold delayed records: {fault}");
    match fault.kind {
        FaultKind::DiskFull => AppendError::DiskFull.into(),
        _ => AppendError::Undecided.into(),
    }
}

impl Broker {
    /// Holds a batch's delayed records, and gives what is left to append.
    pub(in crate::broker) async fn hold_delayed(
        &self,
        destination: PartitionKey,
        place: Place,
        batch: &CheckedBatch,
        demands: Demands,
    ) -> Outcome<CheckedBatch> {
        let (producer, records) = (batch.producer(), batch.record_count());
        let held = async {
            let mut room = self.0.holding.intake.acquire(2 * batch.bytes().len()).await;
            self.io().share_time().await;
            let (plain, deposits) = split(batch, self.memory().limits.decoder, self.now())?;
            let size = |deposit: &Deposit| deposit.record.0.len() + 2 * size_of::<Deposit>();
            room.resize(deposits.iter().map(size).sum());
            // Nothing is held for a batch that its partition would refuse, or already has.
            let is_new = move |broker: &Broker| {
                let store = broker.store(place);
                std::future::ready(store.foresee(place.replica, producer, records, demands))
            };
            if self.begin_on(self.owner(place), is_new).await.await? {
                let mut rest = deposits.into_iter().peekable();
                while rest.peek().is_some() {
                    let (mut deposits, mut bytes) = (Vec::new(), 0);
                    while bytes < CONSIGNMENT_BYTES
                        && deposits.len() < CONSIGNMENT_RECORDS
                        && let Some(deposit) = rest.next()
                    {
                        bytes += deposit.record.0.len();
                        deposits.push(deposit);
                    }
                    let consignment = Consignment { destination, producer, deposits };
                    self.consign(consignment).await.map_err(refusal_for)?;
                }
            }
            Ok(plain)
        };
        let outcome = held.await;
        if let Some(stamp) = producer
            && let Err(PartitionError::Append(AppendError::Undecided | AppendError::DiskFull)) =
                outcome
        {
            self.turn_away(place, stamp).await;
        }
        outcome
    }
}
