//! The metadata, which is one more Raft group, and the controller that changes it.

mod controller;
mod format;
mod metadata;

pub use controller::{Controller, NewTopic, TopicError, check_topic_name};
pub use format::{Place, TopicId};
pub use metadata::{Machine, Metadata, OFFSETS_TOPIC, Topic, is_internal_topic};

use ringmq_record::{LogId, ReplicaId};

/// Where the metadata group's replica is.
pub const METADATA: Place = Place { log: LogId(0), replica: ReplicaId(1) };
