//! The survey of this node's replicas, and of the partitions of the whole cluster.

use std::sync::Arc;

use ringmq_record::NodeId;
use ringmq_replica::Leader;

use super::topics::{Stock, Tally};
use crate::broker::health::PARTITIONS_PER_TURN;
use crate::broker::{Broker, Trouble};
use crate::cluster::{Edition, GroupKey};

/// Of one shard's replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replicas {
    pub leaders: u64,
    pub bytes: u64,
    /// Of the partitions that it leads.
    pub followers_out_of_sync: u64,
    /// The most that one of their followers in sync lacks.
    pub entries_behind: u64,
    pub catching_up: u64,
    /// The messages beyond the last stable offsets of the partitions that it leads.
    pub held_back: u64,
}

/// What only one node reports, so that sums over a cluster are right.
#[derive(Clone, Debug, Default)]
pub struct ClusterFigures {
    pub has_controller: bool,
    /// Each, and whether it is up.
    pub nodes: Vec<(NodeId, bool)>,
    pub partitions: usize,
    pub leaderless: usize,
    pub under_replicated: usize,
    pub moving: usize,
}

impl ClusterFigures {
    fn is_calm(&self) -> bool {
        self.has_controller && self.leaderless + self.under_replicated == 0
    }
}

impl Broker {
    async fn survey_own_replicas(self) -> (Replicas, Tally<Stock>) {
        let (mut replicas, mut stocks) = (Replicas::default(), Tally::default());
        for store in &self.0.stores {
            for turn in store.replicas().chunks(PARTITIONS_PER_TURN) {
                for &id in turn {
                    let key = self.0.hosted.borrow().get(&id).copied();
                    let (Some(GroupKey::Partition(topic, _)), Some(status)) =
                        (key, store.status(id))
                    else {
                        continue;
                    };
                    replicas.bytes += status.bytes;
                    replicas.catching_up += u64::from(status.is_catching_up);
                    if status.leader == Leader::This {
                        let shortfall = store.shortfall(id).unwrap_or_default();
                        replicas.leaders += 1;
                        replicas.held_back += status.end.0.abs_diff(status.stable_end.0);
                        replicas.followers_out_of_sync += shortfall.out_of_sync as u64;
                        replicas.entries_behind = replicas.entries_behind.max(shortfall.entries);
                        let messages = u64::try_from(status.end.0 - status.start.0).unwrap_or(0);
                        stocks.add(topic, Stock { partitions: 1, messages, bytes: status.bytes });
                    }
                }
                self.io().share_time().await;
            }
        }
        (replicas, stocks)
    }

    pub(super) async fn survey_replicas_forever(self) {
        let monitor = &self.0.monitor;
        loop {
            let survey = |broker: &Broker| broker.clone().survey_own_replicas();
            let (replicas, stocks): (Vec<_>, Vec<_>) =
                self.on_every_shard(survey).await.into_iter().unzip();
            monitor.topics.borrow_mut().set_stocks(&stocks, &**self.metadata());
            monitor.replicas.replace(replicas);
            drop(stocks);
            let work = monitor.last.borrow().shards.iter().map(|shard| shard.replicas).sum();
            self.rest_after(work).await;
        }
    }

    /// The controller reports for the cluster, or without one, the first of the nodes that answer.
    async fn survey_cluster(&self) -> Option<ClusterFigures> {
        let health = self.health().await;
        let count = |trouble| health.counts.get(&trouble).copied().unwrap_or(0);
        let reporter = health.controller.or(health.up.first().copied());
        let nodes = health.metadata.nodes().iter().map(|it| (it.id, health.up.contains(&it.id)));
        (reporter == Some(self.node_id())).then(|| ClusterFigures {
            has_controller: health.controller.is_some(),
            nodes: nodes.collect(),
            partitions: health.metadata.partition_count(),
            leaderless: count(Trouble::Leaderless),
            under_replicated: count(Trouble::UnderReplicated),
            moving: count(Trouble::Moving),
        })
    }

    /// A calm cluster is looked at again only when its metadata or this node's leaderships change.
    pub(super) async fn survey_cluster_forever(self) {
        let (monitor, mut seen) = (&self.0.monitor, None::<(Edition, u64)>);
        loop {
            let has_controller = self.metadata().is_alone() || self.has_controller().await;
            let metadata = self.metadata();
            let leaders = monitor.replicas.borrow().iter().map(|shard| shard.leaders).sum();
            let state = Some((metadata.edition(), leaders));
            let is_left_to_another = has_controller
                && !metadata.is_alone()
                && metadata.seats().leader_node() != Some(self.node_id());
            let partitions = metadata.partition_count();
            drop(metadata);
            let is_calm = monitor.cluster.borrow().as_ref().is_some_and(|it| it.is_calm());
            let mut work = 0;
            if is_left_to_another {
                monitor.cluster.take();
            } else if !(has_controller && is_calm && state == seen) {
                let figures = self.survey_cluster().await;
                monitor.cluster.replace(figures.map(Arc::new));
                // Trouble is worth more of the node's time than a count of its bytes.
                (seen, work) = (state, partitions / 2);
            }
            self.rest_after(work).await;
        }
    }
}
