//! The shapes of the requests about share groups.

use super::{
    BOOL, BYTES, Field, INT8, INT32, INT32_ARRAY, INT64, STRING, STRING_ARRAY, UUID, array,
};

/// It is encoded like bytes, and its elements cost no more than those.
const INT8_ARRAY: Field = BYTES;

const ACKNOWLEDGED_TOPICS: Field = array(&[
    UUID, // topic
    array(&[
        INT32,                              // partition
        array(&[INT64, INT64, INT8_ARRAY]), // first offset, last offset, types
    ]),
]);

pub const ACKNOWLEDGE: &[Field] = &[
    STRING,        // group
    STRING,        // member
    INT32,         // session epoch
    BOOL.since(2), // renews
    ACKNOWLEDGED_TOPICS,
];

pub const ALTER_OFFSETS: &[Field] = &[
    STRING,                                   // group
    array(&[STRING, array(&[INT32, INT64])]), // topics: name, partitions with their offsets
];

pub const DELETE_OFFSETS: &[Field] = &[
    STRING,           // group
    array(&[STRING]), // topics
];

pub const DESCRIBE: &[Field] = &[
    STRING_ARRAY, // groups
    BOOL,         // include authorized operations
];

pub const DESCRIBE_OFFSETS: &[Field] = &[array(&[
    STRING,                        // group
    array(&[STRING, INT32_ARRAY]), // topics: name, partitions
])];

pub const FETCH: &[Field] = &[
    STRING,        // group
    STRING,        // member
    INT32,         // session epoch
    INT32,         // max wait
    INT32,         // min bytes
    INT32,         // max bytes
    INT32,         // max records
    INT32,         // batch size
    INT8.since(2), // acquire mode
    BOOL.since(2), // renews
    ACKNOWLEDGED_TOPICS,
    array(&[UUID, INT32_ARRAY]), // forgotten: topic, partitions
];

pub const HEARTBEAT: &[Field] = &[
    STRING,       // group
    STRING,       // member
    INT32,        // member epoch
    STRING,       // rack
    STRING_ARRAY, // topics
];
