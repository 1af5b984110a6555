//! The shapes of the requests about transactions.

use super::{BOOL, Field, INT16, INT32, INT32_ARRAY, INT64, Kind, STRING, STRING_ARRAY, array};

/// Each topic's name and partitions.
const TOPICS: Field = array(&[STRING, INT32_ARRAY]);

pub(super) const ADD_PARTITIONS_TO_TXN: &[Field] = &[
    array(&[STRING, INT64, INT16, BOOL, TOPICS]).since(4), // id, producer, epoch, verify only
    STRING.until(3),                                       // transactional id
    INT64.until(3),                                        // producer id
    INT16.until(3),                                        // producer epoch
    TOPICS.until(3),
];

pub(super) const ADD_OFFSETS_TO_TXN: &[Field] = &[
    STRING, // transactional id
    INT64,  // producer id
    INT16,  // producer epoch
    STRING, // group
];

pub(super) const END_TXN: &[Field] = &[
    STRING, // transactional id
    INT64,  // producer id
    INT16,  // producer epoch
    BOOL,   // committed
];

pub(super) const WRITE_TXN_MARKERS: &[Field] = &[
    array(&[INT64, INT16, BOOL, TOPICS, INT32]), // producer, epoch, result, coordinator's epoch
];

pub(super) const DESCRIBE_PRODUCERS: &[Field] = &[TOPICS];

pub(super) const DESCRIBE_TRANSACTIONS: &[Field] = &[STRING_ARRAY];

pub(super) const LIST_TRANSACTIONS: &[Field] = &[
    STRING_ARRAY,                   // states
    Field::of(Kind::FixedArray(8)), // producer ids
    INT64.since(1),                 // duration
    STRING.since(2),                // pattern of ids
];
