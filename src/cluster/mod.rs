//! The metadata, which is one more Raft group, the controller that changes it, and each node's
//! agent. `docs/cluster.md` says what operators see of them.

mod agent;
mod controller;
pub mod format;
mod group;
mod machine;
mod metadata;
mod placement;
mod planner;
mod request;
pub mod security;
mod topic;
pub mod topology;

use ringmq_record::ReplicaId;

pub use self::agent::{Agent, CLUSTER_CALL, EntryError};
pub use self::controller::check_topic_name;
pub use self::format::{
    Assignment, Duty, Edition, Endpoints, Group, GroupKey, GroupSettings, Node, PartitionNumber,
    Profile, Report, TopicId,
};
pub use self::group::is_majority;
pub use self::machine::Seats;
pub use self::metadata::Metadata;
pub use self::request::{
    Admission, Application, ChangeError, Created, NewTopic, Order, Queues, Quorum, Reply, Request,
    Response,
};
pub use self::topic::{
    HOLDING_TOPIC, LocalSites, OFFSETS_TOPIC, Partition, Place, TRANSACTION_TOPIC, Topic,
    is_internal_topic,
};

/// The most replicas of one partition.
pub const MAX_REPLICAS: usize = 9;

/// A seat is a node's replica of the metadata. Their ids lie above those of partitions' replicas.
const FIRST_SEAT: ReplicaId = ReplicaId(1 << 62);

pub fn is_seat(replica: ReplicaId) -> bool {
    replica >= FIRST_SEAT
}
