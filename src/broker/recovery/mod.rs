//! Going on without lost nodes: promoting slaves, and forcing groups that have no majority.
//! Both look at what the nodes that answer really hold, as the metadata may be out of date.

mod census;
mod promote;
mod stock;

use std::collections::BTreeSet;
use std::time::Duration;

use ringmq_record::{NodeId, Offset, Term};

use self::census::{Census, Survivor};
pub use self::promote::Promotion;
pub(super) use self::stock::TakeStock;
use super::Broker;
use crate::cluster::{Agent, ChangeError, Group, GroupKey, Metadata, Order};

const ORDERS_AT_ONCE: usize = 4096;
/// How long the answer waits for new leaders.
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(8);

/// Why nothing, or not all, was promoted or recovered.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    /// It passes by itself, or shows that the nodes see different things.
    #[error("{0}; try again, or through another node")]
    Unsettled(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Change(#[from] ChangeError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Swap,
    Force,
    StartEmpty,
    /// It has no replica left, and waits for one to come back.
    Leave,
}

/// What is done with one partition.
#[derive(Debug)]
pub struct Cure {
    pub topic: String,
    pub index: i32,
    pub remedy: Remedy,
    /// The node that goes on, and the offset below which it has the records.
    pub survivor: Option<(NodeId, Offset)>,
    /// Whether that replica was last recorded as in sync.
    pub was_in_sync: bool,
    key: GroupKey,
    order: Option<Order>,
}

#[derive(Debug)]
pub struct Recovery {
    /// The members that did not answer.
    pub lost: BTreeSet<NodeId>,
    pub metadata: Option<Remedy>,
    pub cures: Vec<Cure>,
    /// How many groups had not taken over in time.
    pub pending: usize,
}

/// What an operator allows a forced recovery to do.
#[derive(Debug)]
pub struct RecoveryTerms {
    pub dry_run: bool,
    pub start_empty: bool,
    /// The nodes that the operator has given up, if any are named.
    pub lost: Option<BTreeSet<NodeId>>,
}

impl Cure {
    fn new(metadata: &Metadata, key: GroupKey, remedy: Remedy, survivor: Option<Survivor>) -> Self {
        let (topic, index) = match key {
            GroupKey::Partition(id, index) => (metadata.topic_by_id(id), index),
            GroupKey::Seats => (None, 0),
        };
        let is_in_sync = |it: Survivor| {
            metadata.group(key).is_some_and(|group| group.in_sync.contains(&it.member.replica))
        };
        let order = match remedy {
            Remedy::Swap => Some(Order::Swap),
            Remedy::Force | Remedy::StartEmpty => Some(Order::Force {
                survivor: survivor.map(|it| it.member),
                last_term: survivor.map_or(Term(0), |it| it.reach.last_term),
            }),
            Remedy::Leave => None,
        };
        Self {
            topic: topic.map_or("", |topic| topic.name()).to_owned(),
            index,
            remedy,
            survivor: survivor.map(|it| (it.member.node, it.reach.end)),
            was_in_sync: survivor.is_some_and(|it| it.is_intact && is_in_sync(it)),
            key,
            order,
        }
    }

    fn has_taken(&self, group: &Group) -> bool {
        match self.remedy {
            Remedy::Swap => {
                group.change.is_none() && group.leader_node() == self.survivor.map(|it| it.0)
            }
            Remedy::Force | Remedy::StartEmpty => group.force.is_none(),
            Remedy::Leave => true,
        }
    }
}

impl RecoveryTerms {
    fn check(&self, census: &Census) -> Result<(), RecoveryError> {
        let lost = census.lost();
        match self.lost.as_ref().and_then(|agreed| lost.difference(agreed).next()) {
            Some(node) => {
                Err(RecoveryError::Unsettled(format!("node {node} has stopped answering")))
            }
            None => Ok(()),
        }
    }
}

impl Broker {
    /// Forces each group that has no majority among the nodes that answer, the metadata's first.
    pub async fn recover(&self, terms: RecoveryTerms) -> Result<Recovery, RecoveryError> {
        let mut census = self.take_census().await?;
        terms.check(&census)?;
        let metadata = (!census.has_controller()).then_some(Remedy::Force);
        if metadata.is_some() && !terms.dry_run {
            census = self.force_metadata(&census).await?;
            terms.check(&census)?;
        }
        let mut cures = Vec::new();
        for (key, group) in census.metadata.groups() {
            if !census.has_majority(group) {
                let survivor = census.survivors(group).max_by_key(Survivor::rank);
                let remedy = match survivor {
                    Some(_) => Remedy::Force,
                    None if terms.start_empty => Remedy::StartEmpty,
                    None => Remedy::Leave,
                };
                cures.push(Cure::new(&census.metadata, key, remedy, survivor));
            }
            self.io().share_time().await;
        }
        let pending = if terms.dry_run { 0 } else { self.apply_cures(&cures).await? };
        Ok(Recovery { lost: census.lost(), metadata, cures, pending })
    }

    /// Gives a new census, as entries that were not applied may have changed the metadata.
    async fn force_metadata(&self, before: &Census) -> Result<Census, RecoveryError> {
        self.with_agent(async |_: &Broker, agent: &Agent| agent.force_seat().await).await?;
        // New replicas must not be placed on lost nodes, which are believed to be up at first.
        let lost = before.lost();
        let is_known =
            || self.metadata().nodes().iter().all(|it| it.is_up != lost.contains(&it.id));
        let patience = self.settings().peer_timeout * 2 + Duration::from_secs(2);
        self.fresh_metadata().await;
        self.io().before(self.io().now() + patience, self.0.installed.until(is_known)).await;
        self.take_census().await
    }

    /// Gives the number that have not taken effect in time.
    async fn apply_cures(&self, cures: &[Cure]) -> Result<usize, RecoveryError> {
        let due: Vec<_> = cures.iter().filter_map(|it| Some((it, it.order.clone()?))).collect();
        let mut refusals = Vec::new();
        for turn in due.chunks(ORDERS_AT_ONCE) {
            let orders = turn.iter().map(|(cure, order)| (cure.key, order.clone())).collect();
            for ((cure, _), outcome) in turn.iter().zip(self.give_orders(orders).await?) {
                refusals.extend(outcome.err().map(|error| (*cure, error)));
            }
        }
        let forced = due.iter().filter(|(cure, _)| cure.remedy != Remedy::Swap).count();
        if forced > 0 {
            tracing::warn!(
                "an operator has forced {forced} partitions to go on without a majority"
            );
        }
        if let Some((Cure { topic, index, key, .. }, error)) = refusals.first() {
            let first = match key {
                GroupKey::Seats => "the metadata".to_owned(),
                GroupKey::Partition(..) => format!("partition {index} of {topic}"),
            };
            let (failed, all) = (refusals.len(), due.len());
            let reason = format!("{failed} of {all} changes were refused, first {first}: {error}");
            return Err(RecoveryError::Unsettled(reason));
        }
        let pending = || {
            let metadata = self.metadata();
            let is_pending =
                |it: &&Cure| metadata.group(it.key).is_some_and(|to| !it.has_taken(to));
            cures.iter().filter(is_pending).count()
        };
        let deadline = self.io().now() + TAKEOVER_PATIENCE;
        self.io().before(deadline, self.0.installed.until(|| pending() == 0)).await;
        Ok(pending())
    }
}
