//! The shapes of the requests about groups.

use super::{
    BOOL, BYTES, Field, INT16, INT32, INT32_ARRAY, INT64, STRING, STRING_ARRAY, UUID, array,
};

pub const CONSUMER_GROUP_DESCRIBE: &[Field] = &[
    STRING_ARRAY, // groups
    BOOL,         // include authorized operations
];

pub const CONSUMER_GROUP_HEARTBEAT: &[Field] = &[
    STRING,                      // group
    STRING,                      // member
    INT32,                       // member epoch
    STRING,                      // instance
    STRING,                      // rack
    INT32,                       // rebalance timeout
    STRING_ARRAY,                // topics
    STRING.since(1),             // regular expression
    STRING,                      // assignor
    array(&[UUID, INT32_ARRAY]), // owned: topic, partitions
];

pub const DELETE_GROUPS: &[Field] = &[STRING_ARRAY];

pub const DESCRIBE_GROUPS: &[Field] = &[
    STRING_ARRAY,  // groups
    BOOL.since(3), // include authorized operations
];

pub const HEARTBEAT: &[Field] = &[
    STRING,          // group
    INT32,           // generation
    STRING,          // member
    STRING.since(3), // instance
];

pub const JOIN_GROUP: &[Field] = &[
    STRING,                  // group
    INT32,                   // session timeout
    INT32.since(1),          // rebalance timeout
    STRING,                  // member
    STRING.since(5),         // instance
    STRING,                  // protocol type
    array(&[STRING, BYTES]), // protocols: name, metadata
    STRING.since(8),         // reason
];

pub const LEAVE_GROUP: &[Field] = &[
    STRING,                                             // group
    STRING.until(2),                                    // member
    array(&[STRING, STRING, STRING.since(5)]).since(3), // members: id, instance, reason
];

pub const LIST_GROUPS: &[Field] = &[
    STRING_ARRAY.since(4), // states
    STRING_ARRAY.since(5), // types
];

pub const OFFSET_COMMIT: &[Field] = &[
    STRING,          // group
    INT32,           // generation
    STRING,          // member
    STRING.since(7), // instance
    INT64.until(4),  // retention
    array(&[
        STRING,                                         // topic
        array(&[INT32, INT64, INT32.since(6), STRING]), // partition, offset, epoch, metadata
    ]),
];

pub const OFFSET_DELETE: &[Field] = &[
    STRING,                            // group
    array(&[STRING, array(&[INT32])]), // topics: name, partitions
];

pub const OFFSET_FETCH: &[Field] = &[
    STRING.until(7),                        // group
    array(&[STRING, INT32_ARRAY]).until(7), // topics: name, partitions
    array(&[
        STRING,                        // group
        STRING.since(9),               // member
        INT32.since(9),                // member epoch
        array(&[STRING, INT32_ARRAY]), // topics: name, partitions
    ])
    .since(8),
    BOOL.since(7), // require stable
];

pub const SYNC_GROUP: &[Field] = &[
    STRING,                  // group
    INT32,                   // generation
    STRING,                  // member
    STRING.since(3),         // instance
    STRING.since(5),         // protocol type
    STRING.since(5),         // protocol
    array(&[STRING, BYTES]), // assignments: member, share
];

pub const TXN_OFFSET_COMMIT: &[Field] = &[
    STRING,          // transactional id
    STRING,          // group
    INT64,           // producer id
    INT16,           // producer epoch
    INT32.since(3),  // generation
    STRING.since(3), // member
    STRING.since(3), // instance
    array(&[
        STRING,                                         // topic
        array(&[INT32, INT64, INT32.since(2), STRING]), // partition, offset, epoch, metadata
    ]),
];
