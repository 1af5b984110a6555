//! The records of the transaction topic. A released layout is never edited: add a new one.
//!
//! A key is `0x80` and the transactional id. Kafka's keys start with a small version, so its tools
//! skip these. A value is the id's whole state, or null once it has expired.

use std::time::Duration;

use ringmq_log::format::Newer;
use ringmq_log::format::archive::{Undecodable, Versioned};
use ringmq_record::{Marker, ProducerLife, Timestamp, TransactionNumber, Verdict};
use rkyv::{Archive, Deserialize, Serialize};

use crate::broker::remote::PartitionKey;
use crate::cluster::Edition;

const KEY_PREFIX: u8 = 0x80;

/// What a transaction writes to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum Participant {
    Partition(PartitionKey),
    Group(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Phase {
    /// With the end of the last transaction, if this producer has had one.
    Idle(Option<Verdict>),
    Open,
    /// It is decided, and some participants may not have the marker yet.
    Ending(Marker),
}

/// The producer that holds a transactional id, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct Ownership {
    pub producer: ProducerLife,
    /// What the same producer was before, until it has shown that it knows of the change.
    pub former: Option<ProducerLife>,
    pub timeout: Duration,
    pub number: TransactionNumber,
    pub phase: Phase,
    /// Sorted. None while it is idle.
    pub participants: Vec<Participant>,
    /// Metadata this new knows every participant that has not been deleted.
    pub metadata: Edition,
    pub began: Timestamp,
    pub updated: Timestamp,
}

impl Versioned for Ownership {
    const NAME: &str = "a transactional id's state";
}

pub fn key(id: &str) -> Vec<u8> {
    [&[KEY_PREFIX], id.as_bytes()].concat()
}

pub fn value(ownership: &Ownership) -> Vec<u8> {
    ownership.to_stored()
}

pub fn decode<'a>(
    key: &'a [u8],
    value: Option<&[u8]>,
) -> Result<(&'a str, Option<Ownership>), Undecodable> {
    let id = match key {
        [KEY_PREFIX, id @ ..] => str::from_utf8(id).or(Err(Undecodable::Malformed))?,
        [0..KEY_PREFIX, ..] | [] => return Err(Undecodable::Malformed),
        [kind, ..] => return Err(Newer::kind("its key", *kind, KEY_PREFIX).into()),
    };
    Ok((id, value.map(Ownership::from_stored).transpose()?))
}
