//! Sends each partition's part of a request to its leader, and follows it when that changes.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_record::NodeId;
use rkyv::{Archive, Deserialize, Serialize};

use super::{Effect, Errand, Fault, FaultKind, Outcome};
use crate::broker::health::PARTITIONS_PER_TURN;
use crate::broker::{Broker, PartitionError, Target, locate};
use crate::cluster::{Metadata, Partition, Topic, TopicId};

/// Enough for an election after a node has gone silent.
pub(super) const FAILOVER_PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(50);

/// A partition, as every node knows it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize,
)]
pub struct PartitionKey {
    pub topic: TopicId,
    pub index: i32,
}

impl PartitionKey {
    pub fn all_of(topic: &Topic) -> impl Iterator<Item = Self> + use<> {
        let (count, topic) = (topic.partition_count() as i32, topic.id());
        (0..count).map(move |index| Self { topic, index })
    }

    pub(in crate::broker) fn partition(self, metadata: &Metadata) -> Option<&Partition> {
        metadata.topic_by_id(self.topic)?.partition(self.index)
    }

    /// The replica here, for reading what is committed. The sender may know of a partition sooner than this node.
    pub(in crate::broker) fn target(self, metadata: &Metadata) -> Result<Target, PartitionError> {
        let topic = metadata.topic_by_id(self.topic).ok_or(PartitionError::NotLeader)?;
        locate(topic, self.index).map(Target::committed).or(Err(PartitionError::NotLeader))
    }
}

/// The `items` at some places.
pub(super) fn pick<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| items[place].clone()).collect()
}

/// Makes a leader's outcomes fit to travel.
pub(super) fn faults<T, U>(
    outcomes: Vec<Result<T, PartitionError>>,
    convert: impl Fn(T) -> U,
) -> Vec<Outcome<U>> {
    outcomes.into_iter().map(|outcome| Ok(convert(outcome?))).collect()
}

impl Broker {
    pub(super) async fn ask_leader<T, E: Errand<Answer = Vec<Outcome<T>>> + Clone>(
        &self,
        partition: PartitionKey,
        patience: Duration,
        errand: E,
    ) -> Outcome<T> {
        self.ask_leaders(&[partition], patience, |_, _| errand.clone()).await.remove(0)
    }

    /// None until that topic has been needed.
    pub(super) async fn internal_partitions(&self, topic: &str) -> Vec<PartitionKey> {
        if self.metadata().topic(topic).is_none() {
            self.fresh_metadata().await;
        }
        self.metadata().topic(topic).into_iter().flat_map(PartitionKey::all_of).collect()
    }

    /// Groups `places` among `keys` by the node to try in a `round`, and leaves out those that have
    /// none. Without a controller, the metadata misses elections, so odd rounds try the replicas in
    /// turn.
    pub(super) async fn by_leader(
        &self,
        keys: &[PartitionKey],
        places: &[usize],
        round: usize,
    ) -> BTreeMap<NodeId, Vec<usize>> {
        let (metadata, mut shares) = (self.metadata(), BTreeMap::<_, Vec<_>>::new());
        if metadata.is_alone() {
            return [(self.node_id(), places.to_vec())].into();
        }
        for turn in places.chunks(PARTITIONS_PER_TURN) {
            let known = turn.iter().filter_map(|&at| Some((at, keys[at].partition(&metadata)?)));
            let (places, partitions): (Vec<_>, Vec<_>) = known.unzip();
            for (at, mut seen) in
                places.into_iter().zip(self.many_leaderships(&metadata, &partitions).await)
            {
                seen.replicas.retain(|node| !seen.offline.contains(node));
                let leader = seen.leader.map(|(node, _)| node).filter(|_| round.is_multiple_of(2));
                let next = seen.replicas.get(round / 2 % seen.replicas.len().max(1)).copied();
                if let Some(node) = leader.or(next) {
                    shares.entry(node).or_default().push(at);
                }
            }
        }
        shares
    }

    /// Gives an outcome for each of `keys`. `errand` makes one node's errand of some places among
    /// them, and is told how many nodes are asked at once.
    pub(super) async fn ask_leaders<T, E: Errand<Answer = Vec<Outcome<T>>>>(
        &self,
        keys: &[PartitionKey],
        patience: Duration,
        errand: impl Fn(&[usize], usize) -> E,
    ) -> Vec<Outcome<T>> {
        let deadline = self.io().now() + patience;
        let mut outcomes: Vec<Option<Outcome<T>>> = keys.iter().map(|_| None).collect();
        let mut open: Vec<_> = (0..keys.len()).collect();
        for round in 0.. {
            let shares = self.by_leader(keys, &open, round).await;
            let send = |(node, places): (&NodeId, &Vec<usize>)| {
                self.send(*node, errand(places, shares.len()))
            };
            for (places, answer) in shares.values().zip(join_all(shares.iter().map(send)).await) {
                let mut answers = answer.map(Vec::into_iter);
                for &at in places {
                    outcomes[at] = Some(match &mut answers {
                        Ok(answers) => answers.next().unwrap_or_else(|| {
                            Err(Fault::new(FaultKind::Other, "its leader left it out"))
                        }),
                        Err(fault) => Err(fault.clone()),
                    });
                }
            }
            let metadata = self.metadata();
            open.retain(|&at| {
                let exists = keys[at].partition(&metadata).is_some();
                is_open(&mut outcomes[at], exists, E::EFFECT)
            });
            if open.is_empty() || metadata.is_alone() || self.io().now() >= deadline {
                break;
            }
            self.io().sleep(RETRY).await;
        }
        let offline = || Err(Fault::new(FaultKind::NotLeader, "all its replicas are offline"));
        outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(offline)).collect()
    }
}

/// Whether to try again. Also corrects what only the sender's metadata can explain.
pub(super) fn is_open<T>(outcome: &mut Option<Outcome<T>>, exists: bool, effect: Effect) -> bool {
    let kind = match outcome {
        Some(Ok(_)) => return false,
        Some(Err(fault)) => fault.kind,
        None => FaultKind::NotLeader,
    };
    let mut correct = |fault| *outcome = Some(Err(fault));
    match (kind, effect) {
        _ if !exists => correct(PartitionError::Unknown.into()),
        (FaultKind::NotLeader, _) => return true,
        // The replica has moved away, perhaps with the change in it.
        (FaultKind::UnknownTopic, Effect::Unrepeatable) => correct(Fault::new(
            FaultKind::Undecided,
            "it has just moved; the change may or may not be made",
        )),
        (FaultKind::UnknownTopic | FaultKind::Undecided, Effect::None) => {
            correct(PartitionError::NotLeader.into());
            return true;
        }
        (FaultKind::UnknownTopic | FaultKind::Undecided, Effect::Repeatable) => return true,
        _ => {}
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(kind: FaultKind, exists: bool, effect: Effect) -> (bool, FaultKind) {
        let mut outcome = Some(Err::<(), _>(Fault::new(kind, "")));
        (is_open(&mut outcome, exists, effect), outcome.unwrap().unwrap_err().kind)
    }

    #[test]
    fn a_write_is_repeated_only_if_it_is_known_not_to_be_made() {
        use FaultKind::*;
        assert_eq!(verdict(NotLeader, true, Effect::Unrepeatable), (true, NotLeader));
        assert_eq!(verdict(Undecided, true, Effect::Unrepeatable), (false, Undecided));
        assert_eq!(verdict(UnknownTopic, true, Effect::Unrepeatable), (false, Undecided));
        assert_eq!(verdict(Undecided, true, Effect::Repeatable), (true, Undecided));
        assert_eq!(verdict(Undecided, true, Effect::None), (true, NotLeader));
        assert_eq!(verdict(NotLeader, false, Effect::None), (false, UnknownTopic));
    }
}
