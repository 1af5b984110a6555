//! What workers and the leaders of their queues say to each other. Each shard with workers has one
//! session with each log that leads their partitions: it sends updates, and collects deliveries.

use std::time::Duration;

use ringmq_record::{Record, SiteId};
use rkyv::{Archive, Deserialize, Serialize};

use super::consumers::Wish;
use super::{ConsumerId, Delivery, Glance, HolderId, Receipt, Resolution, Subscription};
use crate::broker::remote::{Blob, PartitionKey};

/// A session that is silent for this long loses its leases.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a collection waits for deliveries.
pub const COLLECTION_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct SessionId(pub u64);

/// Counts a worker's attachments to one partition. Whatever belongs to an earlier one is void.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize,
)]
pub struct Incarnation(pub u32);

/// Who calls, and for which log.
#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Call {
    pub session: SessionId,
    pub site: SiteId,
    /// Otherwise a session that is not found has expired.
    pub is_new: bool,
}

/// A worker in one partition.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Address {
    pub holder: HolderId,
    pub key: PartitionKey,
    pub incarnation: Incarnation,
}

/// What a worker wants of one partition now.
#[derive(Archive, Serialize, Deserialize)]
pub struct Update {
    pub address: Address,
    pub subscription: Subscription,
    /// All that it holds, when it attaches or leaves.
    pub claims: Option<Vec<(Glance, Option<ConsumerId>)>>,
    pub wishes: Vec<Wish>,
    pub resolutions: Vec<(Glance, Resolution)>,
    pub is_leaving: bool,
}

/// A delivery that travels.
#[derive(Archive, Serialize, Deserialize)]
pub struct Parcel {
    pub message: Glance,
    pub deliveries: u16,
    pub is_redelivered: bool,
    /// As `Record::pack` gives it.
    pub record: Blob,
}

#[derive(Archive, Serialize, Deserialize)]
pub enum News {
    Delivered(Address, ConsumerId, Parcel),
    /// It has to attach again, wherever the leader is now.
    Detached(Address),
}

impl Parcel {
    /// `None` if its record cannot be decoded.
    pub fn unpack(self, partition: i32) -> Option<Delivery> {
        let Self { message: Glance { offset, time, .. }, deliveries, is_redelivered, record } =
            self;
        let record = Record { offset, timestamp: time, ..Record::unpack(&record.0).ok()? };
        Some(Delivery {
            receipt: Receipt { partition, offset },
            record,
            deliveries,
            is_redelivered,
        })
    }
}
