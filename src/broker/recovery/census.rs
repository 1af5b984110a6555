//! What all the nodes that answer hold together, and which groups can do without the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_record::{NodeId, RaftIndex, ReplicaId, Term};
use ringmq_replica::{Member, Reach};
use rustc_hash::FxHashMap;

use super::RecoveryError;
use super::stock::{Holding, Stock, TakeStock};
use crate::broker::Broker;
use crate::cluster::{Group, Metadata, is_majority};

/// How long elections, and the news of a death, are waited for.
const SETTLING_PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(100);

pub(super) struct Census {
    pub metadata: Arc<Metadata>,
    here: NodeId,
    stocks: BTreeMap<NodeId, Stock>,
    holdings: FxHashMap<(NodeId, ReplicaId), Holding>,
}

/// A replica that could go on alone.
#[derive(Clone, Copy)]
pub(super) struct Survivor {
    /// With the site that its log has now.
    pub member: Member,
    pub reach: Reach,
    /// Whether its log is undamaged.
    pub is_intact: bool,
}

impl Survivor {
    /// The greatest loses least.
    pub fn rank(&self) -> (Term, RaftIndex, bool, Reach) {
        (self.reach.last_term, self.reach.last_index, self.is_intact, self.reach)
    }
}

impl Census {
    pub fn has_controller(&self) -> bool {
        self.stocks.get(&self.here).is_some_and(|own| own.has_controller)
    }

    pub fn lost(&self) -> BTreeSet<NodeId> {
        let nodes = self.metadata.nodes().iter().map(|node| node.id);
        nodes.filter(|node| !self.stocks.contains_key(node)).collect()
    }

    fn can_vote(&self, member: &Member) -> bool {
        self.stocks.get(&member.node).is_some_and(|stock| stock.sites.contains(&member.site))
    }

    fn holding(&self, member: &Member) -> Option<&Holding> {
        self.holdings.get(&(member.node, member.replica))
    }

    fn leader<'a>(&self, group: &'a Group) -> Option<&'a Member> {
        group.members().find(|it| self.holding(it).is_some_and(|it| it.is_elected))
    }

    /// In the middle of a move, only the replicas know who votes.
    pub fn has_majority(&self, group: &Group) -> bool {
        let intact = group.members().filter(|member| self.can_vote(member));
        let informed = intact.filter_map(|it| self.holding(it)).filter(|it| !it.voters.is_empty());
        // One that cannot catch up still votes, but commits nothing, and so leaves no leader.
        let is_led = self.leader(group).is_some();
        let counts =
            |voter: &Member| self.can_vote(voter) && (is_led || !group.is_unfit(voter.replica));
        match informed.max_by_key(|it| it.applied).filter(|_| group.force.is_none()) {
            Some(Holding { voters, .. }) => is_majority(voters.iter().map(counts)),
            None => group.settled.has_majority(counts),
        }
    }

    /// A replica that was only about to be copied is none.
    pub fn survivors(&self, group: &Group) -> impl Iterator<Item = Survivor> {
        group.members().filter_map(move |member| {
            let &Holding { site, reach, .. } = self.holding(member)?;
            let is_intact = site == member.site;
            (reach.last_index > RaftIndex(0) || group.settled.has(member.replica))
                .then_some(Survivor { member: Member { site, ..*member }, reach, is_intact })
        })
    }

    /// Fails unless the nodes agree on who is lost, so that what has no majority here has none.
    async fn check(&self, broker: &Broker) -> Result<(), RecoveryError> {
        let unsettled = |reason: String| Err(RecoveryError::Unsettled(reason));
        let (here, own, lost) = (self.here, &self.stocks[&self.here], self.lost());
        let progress = |it: &Stock| (it.era, it.seat.last_term, it.seat.last_index);
        if let Some((node, _)) = self.stocks.iter().find(|(_, it)| it.era > own.era) {
            return unsettled(format!(
                "node {node} has been through a recovery that {here} has not"
            ));
        }
        if own.has_controller {
            let is_missed = |id: &&NodeId| self.metadata.node(**id).is_some_and(|it| it.is_up);
            if let Some(node) = lost.iter().find(is_missed) {
                return unsettled(format!("node {node} is up, but does not answer node {here}"));
            }
        } else if let Some((node, _)) = self.stocks.iter().find(|(_, it)| it.has_controller) {
            return unsettled(format!("node {node} has a controller, which node {here} lacks"));
        } else if self.has_majority(self.metadata.seats()) {
            return unsettled("the metadata has a majority, which has yet to elect".to_owned());
        } else if let Some((node, _)) = self
            .stocks
            .iter()
            .filter(|it| progress(it.1) > progress(own))
            .max_by_key(|it| progress(it.1))
        {
            let http = self.metadata.node(*node).and_then(|it| it.profile.endpoints.http.as_ref());
            let flag = http.map(|http| format!(", with --broker {http}")).unwrap_or_default();
            return Err(RecoveryError::Refused(format!(
                "node {node} has newer metadata than node {here}; recover through it{flag}"
            )));
        }
        for (_, group) in self.metadata.groups() {
            if let Some(Member { node, .. }) =
                self.leader(group).filter(|_| !self.has_majority(group))
            {
                return unsettled(format!(
                    "node {node} still hears nodes that do not answer {here}"
                ));
            }
            broker.io().share_time().await;
        }
        Ok(())
    }
}

impl Broker {
    pub(super) async fn take_census(&self) -> Result<Census, RecoveryError> {
        let deadline = self.io().now() + SETTLING_PATIENCE;
        loop {
            match self.try_census().await {
                Err(RecoveryError::Unsettled(_)) if self.io().now() < deadline => {
                    self.io().sleep(RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_census(&self) -> Result<Census, RecoveryError> {
        let (metadata, here) = (self.fresh_metadata().await, self.node_id());
        let mut nodes = self.answering_nodes(&metadata).await;
        nodes.insert(here);
        let answers = join_all(nodes.iter().map(|node| self.send(*node, TakeStock))).await;
        let (stocks, holdings) = Default::default();
        let mut census = Census { metadata, here, stocks, holdings };
        for (node, answer) in nodes.into_iter().zip(answers) {
            // It has just greeted, so it must not be taken for lost.
            let mut stock = answer.map_err(|fault| RecoveryError::Unsettled(fault.message))?;
            let holdings = std::mem::take(&mut stock.holdings);
            census.holdings.extend(holdings.into_iter().map(|(id, it)| ((node, id), it)));
            census.stocks.insert(node, stock);
        }
        census.check(self).await?;
        Ok(census)
    }
}

#[cfg(test)]
mod tests {
    use ringmq_record::SiteId;

    use super::*;

    #[test]
    fn a_replica_that_cannot_catch_up_makes_no_majority_without_a_leader() {
        let [sound, other, lost] = [1, 2, 3].map(|id| Member {
            replica: ReplicaId(id),
            node: NodeId(id as i32),
            site: SiteId(id),
            votes: true,
        });
        let mut group = Group::default();
        group.settled.members = vec![sound, other, lost];
        let census = |is_elected| {
            let (reach, applied) = (Reach::default(), RaftIndex(1));
            let stock = |it: Member| {
                let (era, sites, holdings) = (Default::default(), vec![it.site], Vec::new());
                (it.node, Stock { has_controller: true, era, seat: reach, sites, holdings })
            };
            let voters = vec![sound, other, lost];
            let holding = Holding { site: sound.site, reach, applied, voters, is_elected };
            Census {
                metadata: Arc::default(),
                here: sound.node,
                stocks: [sound, other].map(stock).into(),
                holdings: [((sound.node, sound.replica), holding)].into_iter().collect(),
            }
        };
        assert!(census(false).has_majority(&group));
        group.unfit.push(other.replica);
        assert!(!census(false).has_majority(&group));
        assert!(census(true).has_majority(&group));
    }
}
