//! The shapes of the requests that administer topics and the cluster.

use super::{BOOL, INT8, INT32, INT32_ARRAY, INT64, STRING, STRING_ARRAY};
use super::{Field, Kind, array};

pub(super) const ALTER_CONFIGS: &[Field] = &[
    array(&[INT8, STRING, array(&[STRING, STRING])]), // type, name, settings: name, value
    BOOL,                                             // validate only
];

pub(super) const ALTER_PARTITION_REASSIGNMENTS: &[Field] = &[
    INT32,                                          // timeout
    BOOL.since(1),                                  // allow another replication factor
    array(&[STRING, array(&[INT32, INT32_ARRAY])]), // topic, partitions: index, brokers
];

pub(super) const ALTER_REPLICA_LOG_DIRS: &[Field] = &[
    array(&[STRING, array(&[STRING, INT32_ARRAY])]), // path, topics: name, partitions
];

pub(super) const CREATE_PARTITIONS: &[Field] = &[
    array(&[STRING, INT32, array(&[INT32_ARRAY])]), // name, count, assignments: brokers
    INT32,                                          // timeout
    BOOL,                                           // validate only
];

pub(super) const DELETE_RECORDS: &[Field] = &[
    array(&[STRING, array(&[INT32, INT64])]), // topic, partitions: index, offset
    INT32,                                    // timeout
];

pub(super) const DESCRIBE_CLUSTER: &[Field] = &[
    BOOL,          // include the authorized operations
    INT8.since(1), // endpoint type
    BOOL.since(2), // include fenced brokers
];

pub(super) const DESCRIBE_CONFIGS: &[Field] = &[
    array(&[INT8, STRING, STRING_ARRAY]), // type, name, keys
    BOOL,                                 // include synonyms
    BOOL.since(3),                        // include documentation
];

pub(super) const DESCRIBE_LOG_DIRS: &[Field] = &[
    array(&[STRING, INT32_ARRAY]), // topic, partitions
];

pub(super) const DESCRIBE_QUORUM: &[Field] = &[
    array(&[STRING, array(&[INT32])]), // topic, partitions
];

pub(super) const DESCRIBE_TOPIC_PARTITIONS: &[Field] = &[
    array(&[STRING]),                                  // topics
    INT32,                                             // partition limit
    Field::of(Kind::NullableStruct(&[STRING, INT32])), // cursor: topic, partition
];

pub(super) const ELECT_LEADERS: &[Field] = &[
    INT8.since(1),                 // election type
    array(&[STRING, INT32_ARRAY]), // topic, partitions
    INT32,                         // timeout
];

pub(super) const INCREMENTAL_ALTER_CONFIGS: &[Field] = &[
    array(&[
        INT8,                           // type
        STRING,                         // name
        array(&[STRING, INT8, STRING]), // settings: name, operation, value
    ]),
    BOOL, // validate only
];

pub(super) const LIST_CONFIG_RESOURCES: &[Field] = &[
    Field::of(Kind::FixedArray(1)).since(1), // resource types
];

pub(super) const LIST_PARTITION_REASSIGNMENTS: &[Field] = &[
    INT32,                         // timeout
    array(&[STRING, INT32_ARRAY]), // topic, partitions
];

pub(super) const UNREGISTER_BROKER: &[Field] = &[
    INT32, // broker
];
