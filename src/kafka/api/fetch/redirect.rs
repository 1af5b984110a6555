//! Sends consumers on from partitions that this node does not serve them.

use kafka_protocol::ResponseError;
use ringmq_replica::AppendError;

use super::{Asked, FIRST_WITH_TOPIC_IDS, Outcome};
use crate::broker::{Fetched, PartitionError};
use crate::kafka::api::find_topic;
use crate::kafka::api::hints::Hints;
use crate::kafka::{Kafka, errors};

const FIRST_WITH_HINTS: i16 = 16;

/// Gives a hint for each outcome, or for none. A replica that has moved away from a waiting fetch
/// looked like a deleted topic, and that is put right.
pub(super) async fn redirect(
    kafka: &Kafka,
    version: i16,
    asked: &[Asked],
    outcomes: &mut [Outcome<Fetched>],
) -> Hints {
    if outcomes.iter().all(Result::is_ok) {
        return Hints::default();
    }
    let metadata = kafka.broker.metadata();
    let partitions = asked.iter().flat_map(|asked| {
        let id = (version >= FIRST_WITH_TOPIC_IDS).then_some(asked.id);
        let topic = find_topic(&metadata, &asked.name, id).ok();
        asked.partitions.iter().map(move |&index| topic?.partition(index))
    });
    let (mut places, mut astray) = (Vec::new(), Vec::new());
    for (at, (outcome, partition)) in outcomes.iter_mut().zip(partitions).enumerate() {
        let (Err(error), Some(partition)) = (outcome, partition) else { continue };
        if let PartitionError::Unknown | PartitionError::Append(AppendError::UnknownReplica) = error
            && !metadata.is_alone()
        {
            *error = PartitionError::NotLeader;
        }
        if version >= FIRST_WITH_HINTS
            && matches!(
                errors::of_read(*error),
                ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch
            )
        {
            places.push(at);
            astray.push(partition);
        }
    }
    let Hints { leaders: found, nodes } = kafka.hints(&metadata, &astray).await;
    let mut leaders = vec![None; outcomes.len()];
    places.into_iter().zip(found).for_each(|(at, leader)| leaders[at] = leader);
    Hints { leaders, nodes }
}
