//! What is asked of the topology, and the commands that change it. Its snapshot is commands too.

use std::collections::BTreeMap;

use ringmq_record::{BootId, NodeId};
use rkyv::{Archive, Deserialize, Serialize};

use crate::cluster::TopicId;

/// An argument, or a header that a binding compares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum Value {
    Void,
    Bool(bool),
    Int(i64),
    /// The bits of an `f64`.
    Float(u64),
    Text(Vec<u8>),
    /// Anything else, as bytes that are equal when the values are.
    Other(Vec<u8>),
}

pub type Arguments = BTreeMap<String, Value>;

/// The edition of the metadata that declared a queue.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize,
)]
pub struct QueueId(pub u64);

/// A connection, which may have exclusive queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Owner {
    pub node: NodeId,
    pub boot: BootId,
    pub connection: u64,
}

#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct NewExchange {
    pub name: String,
    pub kind: String,
    pub is_durable: bool,
    pub is_auto_delete: bool,
    pub is_internal: bool,
    pub arguments: Arguments,
}

#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct NewQueue {
    pub name: String,
    pub is_durable: bool,
    pub is_exclusive: bool,
    pub is_auto_delete: bool,
    pub arguments: Arguments,
}

/// Who declares a queue.
#[derive(Clone, Copy, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Declarer {
    /// An operator has none.
    pub connection: Option<Owner>,
    /// Whether it may write to the topic that `x-topic` names.
    pub may_feed: bool,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct QueueRecord {
    pub id: QueueId,
    pub declared: NewQueue,
    pub owner: Option<Owner>,
    pub topic: TopicId,
    pub is_fed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

/// They are in the order of their destinations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Binding {
    pub destination: Destination,
    pub source: String,
    pub key: String,
    pub arguments: Arguments,
}

#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct NewPolicy {
    pub name: String,
    pub pattern: String,
    pub apply_to: String,
    pub priority: i64,
    pub definition: Arguments,
}

/// Whose exclusive queues go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Departed {
    Connection(Owner),
    /// A node's processes before this one.
    EarlierBoots(NodeId, BootId),
    /// Unless the node is up.
    Node(NodeId),
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum HostChange {
    DeclareExchange(NewExchange),
    DeleteExchange { name: String, if_unused: bool },
    DeclareQueue(NewQueue, Declarer),
    DeleteQueue(String, QueueId),
    Bind(Binding),
    Unbind(Binding),
    SetPolicy(NewPolicy),
    DeletePolicy(String),
}

/// A request to the controller. Making one twice is the same as once.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum TopologyChange {
    AddHost(String),
    DeleteHost(String),
    In(String, HostChange),
    Release(Departed),
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Edit {
    AddExchange(NewExchange),
    RemoveExchange(String),
    AddQueue(QueueRecord),
    RemoveQueue(String),
    Bind(Binding),
    Unbind(Binding),
    SetPolicy(NewPolicy),
    RemovePolicy(String),
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum TopologyCommand {
    AddHost(String),
    RemoveHost(String),
    In(String, Edit),
}
