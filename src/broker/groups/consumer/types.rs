//! What members of the consumer protocol say, and what they and operators are told.

use std::time::Duration;

use super::{Assignor, Pattern};
use crate::broker::groups::{Generation, GroupState, Identity};
use crate::cluster::TopicId;

/// Partitions by topic.
pub type Share = Vec<(TopicId, Vec<i32>)>;

/// What a heartbeat is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
    /// Also after being fenced. The member owns nothing.
    #[default]
    Join,
    /// With the epoch that the member was last told.
    Stay(Generation),
    Leave,
    /// A static member stops, and its partitions wait for its successor.
    StepAway,
}

/// Who runs a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    pub id: String,
    /// Its IP address.
    pub host: String,
    /// Whose rights decide which topics its pattern matches.
    pub user: Option<String>,
}

/// `None` leaves a thing as the member last gave it.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub intent: Intent,
    pub identity: Identity,
    pub client: Client,
    pub rack: Option<String>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<Vec<String>>,
    pub pattern: Option<Option<Pattern>>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Share>,
}

/// The answer to a heartbeat.
#[derive(Clone, Debug)]
pub struct Standing {
    pub member_id: String,
    pub epoch: Generation,
    /// Until its next heartbeat.
    pub interval: Duration,
    /// What it may read from now on, unless it knows.
    pub assignment: Option<Share>,
}

#[derive(Clone, Debug)]
pub struct ConsumerGroupDescription {
    pub state: GroupState,
    pub epoch: Generation,
    pub assignor: Assignor,
    pub members: Vec<ConsumerDescription>,
}

#[derive(Clone, Debug)]
pub struct ConsumerDescription {
    pub identity: Identity,
    pub client: Client,
    pub rack: Option<String>,
    /// `None` for a static member that has stepped away.
    pub epoch: Option<Generation>,
    pub topics: Vec<String>,
    pub pattern: Option<String>,
    pub assignment: Share,
    pub target: Share,
}
