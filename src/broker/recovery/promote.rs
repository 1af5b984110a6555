//! Making a node's slaves masters.

use ringmq_record::NodeId;

use super::census::Census;
use super::{Cure, Recovery, RecoveryError, Remedy};
use crate::broker::Broker;
use crate::cluster::{Agent, Assignment, ChangeError, Group, GroupKey, Order, TopicId};

/// Which slaves are to be masters.
#[derive(Clone, Copy, Debug)]
pub struct Promotion {
    pub node: NodeId,
    /// One topic, or one partition of it. `None` is all, and the metadata too.
    pub scope: Option<(TopicId, Option<i32>)>,
    /// Whether a slave may take over from a dead master that it was not in sync with.
    pub accepts_loss: bool,
}

/// Of two nodes, the one that votes on the metadata has the masters that no operator has placed.
fn follows_voter(census: &Census, group: &Group) -> bool {
    census.metadata.seats().settled.members.len() == 2 && !group.target().is_pinned
}

impl Promotion {
    fn covers(&self, key: GroupKey) -> bool {
        match (self.scope, key) {
            (None, _) => true,
            (Some((wanted, only)), GroupKey::Partition(topic, index)) => {
                topic == wanted && only.is_none_or(|only| only == index)
            }
            (Some(_), GroupKey::Seats) => false,
        }
    }

    fn is_slave_in(&self, assignment: &Assignment) -> bool {
        matches!(assignment.members[..], [_, slave] if !slave.votes && slave.node == self.node)
    }

    fn refusal<T>(&self, reason: &str) -> Result<T, RecoveryError> {
        Err(RecoveryError::Refused(format!("node {} cannot be promoted: {reason}", self.node)))
    }

    /// `None` if the node has no slave in the group.
    fn cure(&self, census: &Census, key: GroupKey, group: &Group) -> Option<Cure> {
        let has_master = census.has_majority(group);
        // A move cannot go on without the master, so only the settled slave counts then.
        let pair = if has_master { group.target() } else { &group.settled };
        let slave = pair.members.last().filter(|_| self.is_slave_in(pair))?;
        let survivor = census.survivors(group).find(|it| it.member.replica == slave.replica);
        let remedy = match survivor {
            _ if has_master => Remedy::Swap,
            Some(_) => Remedy::Force,
            None => Remedy::Leave,
        };
        let mut cure = Cure::new(&census.metadata, key, remedy, survivor);
        // During a move, the master may have stopped waiting for this slave.
        cure.was_in_sync &= has_master || group.change.is_none();
        if remedy == Remedy::Force && !self.accepts_loss {
            // The controller checks again, in case the master has just gone on alone.
            cure.order = Some(Order::Promote);
        }
        if remedy == Remedy::Swap && key != GroupKey::Seats && follows_voter(census, group) {
            // The controller swaps it by itself, and an order could swap it back.
            cure.order = None;
        }
        Some(cure)
    }

    /// Fails, before anything is changed, unless every one of them can take over.
    fn cures(&self, census: &Census) -> Result<Vec<Cure>, RecoveryError> {
        if census.lost().contains(&self.node) {
            return self.refusal("it does not answer");
        }
        let groups = census.metadata.groups().filter(|(key, _)| self.covers(*key));
        let cures: Vec<_> = groups.filter_map(|(key, it)| self.cure(census, key, it)).collect();
        let is_refused = |cure: &&Cure| match cure.remedy {
            Remedy::Force => !cure.was_in_sync && !self.accepts_loss,
            _ => !cure.was_in_sync,
        };
        let count = cures.iter().filter(is_refused).count();
        let Some(first) = cures.iter().find(is_refused) else { return Ok(cures) };
        let advice = match (first.remedy, first.survivor) {
            (Remedy::Force, Some((_, end))) => format!(
                "was not in sync with its dead master. Bring the master back, or give up the \
                 records from offset {end} on with --accept-loss"
            ),
            (Remedy::Swap, _) => "is not in sync. Wait until it has caught up".to_owned(),
            _ => "has lost its data, and its master is dead".to_owned(),
        };
        let others = if count > 1 { format!(" (the first of {count})") } else { String::new() };
        let Cure { index, topic, .. } = first;
        self.refusal(&format!("its slave of partition {index} of {topic}{others} {advice}"))
    }
}

impl Broker {
    pub async fn promote(&self, promotion: Promotion) -> Result<Recovery, RecoveryError> {
        let mut census = self.take_census().await?;
        census.metadata.node(promotion.node).ok_or(ChangeError::UnknownNode(promotion.node))?;
        let (mut cures, mut metadata) = (promotion.cures(&census)?, None);
        if cures.is_empty() && promotion.scope.is_some() {
            return promotion.refusal(
                "it has no slave there. Only a partition with two replicas has one, the second",
            );
        }
        let seats = promotion.cure(&census, GroupKey::Seats, census.metadata.seats());
        let mut pending = 0;
        if !census.has_controller() {
            if seats.is_none() || promotion.node != self.node_id() {
                return promotion
                    .refusal("the metadata has lost its majority. See `ringmq cluster recover`");
            }
            let is_informed =
                self.with_agent(async |_: &Broker, it: &Agent| it.has_caught_up()).await;
            if !is_informed && !promotion.accepts_loss {
                return promotion.refusal(
                    "it has not met the other node since it started, so it cannot know what that \
                     stored alone. Bring the other back, or give that up with --accept-loss",
                );
            }
            census = self.force_metadata(&census).await?;
            (cures, metadata) = (promotion.cures(&census)?, Some(Remedy::Force));
            cures.iter_mut().for_each(|cure| cure.was_in_sync &= is_informed);
        } else if let Some(seats) = seats {
            if promotion.scope.is_none() {
                metadata = Some(seats.remedy);
                pending += self.apply_cures(&[seats]).await?;
            } else if cures.iter().any(|cure| cure.order.is_none()) {
                return promotion.refusal(
                    "of two nodes, the one that votes on the metadata has the masters. Promote the \
                     whole node",
                );
            }
        }
        pending += self.apply_cures(&cures).await?;
        Ok(Recovery { lost: census.lost(), metadata, cures, pending })
    }
}
