//! Promoting slaves, and forced recovery.

use ringmq_record::NodeId;

use super::cluster::node_in;
use super::{find_key, find_topic};
use crate::admin::error::{ApiError, Code};
use crate::admin::model::{Action, Promote, Promoted, Recover, Recovered, Takeover};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::{Broker, Cure, Promotion, Recovery, RecoveryError, RecoveryTerms, Remedy};

pub async fn promote(mut request: Request) -> Answer {
    let Promote { topic, partition, accept_loss } = request.parse()?;
    let (gateway, node) = (&request.service.gateway, node_in(&request)?);
    let scope = match (topic, partition) {
        (None, None) => None,
        (None, Some(_)) => return Err(ApiError::invalid("a partition needs a topic")),
        (Some(name), _) => {
            let metadata = gateway.metadata_with(&name).await?;
            let topic = find_topic(&metadata, &name)?;
            partition.map(|partition| find_key(topic, partition)).transpose()?;
            Some((topic.id(), partition))
        }
    };
    let promotion = Promotion { node, scope, accepts_loss: accept_loss };
    let promote = async move |broker: Broker| broker.promote(promotion).await;
    let Recovery { metadata, cures, pending, .. } = gateway.call(promote).await??;
    let (metadata, partitions) = (metadata.map(action), cures.into_iter().map(takeover).collect());
    Ok(Reply::ok(&Promoted { node: node.0, metadata, partitions, pending }))
}

pub async fn recover(mut request: Request) -> Answer {
    let Recover { dry_run, start_empty, lost_nodes } = request.parse()?;
    let lost = lost_nodes.map(|nodes| nodes.into_iter().map(NodeId).collect());
    let terms = RecoveryTerms { dry_run, start_empty, lost };
    let recover = async move |broker: Broker| (broker.node_id(), broker.recover(terms).await);
    let (NodeId(node), recovery) = request.service.gateway.call(recover).await?;
    let Recovery { lost, metadata, cures, pending } = recovery?;
    Ok(Reply::ok(&Recovered {
        dry_run,
        node,
        lost_nodes: lost.into_iter().map(|node| node.0).collect(),
        metadata: metadata.map(action),
        partitions: cures.into_iter().map(takeover).collect(),
        pending,
    }))
}

fn action(remedy: Remedy) -> Action {
    match remedy {
        Remedy::Swap => Action::Swap,
        Remedy::Force => Action::Force,
        Remedy::StartEmpty => Action::StartEmpty,
        Remedy::Leave => Action::Leave,
    }
}

fn takeover(Cure { topic, index, remedy, survivor, was_in_sync, .. }: Cure) -> Takeover {
    Takeover {
        topic,
        partition: index,
        action: action(remedy),
        survivor: survivor.map(|(node, _)| node.0),
        end: survivor.map(|(_, end)| end.0),
        in_sync: was_in_sync,
    }
}

impl From<RecoveryError> for ApiError {
    fn from(error: RecoveryError) -> Self {
        match error {
            RecoveryError::Unsettled(_) => Self::new(Code::Unavailable, error),
            RecoveryError::Refused(_) => Self::new(Code::Unsafe, error),
            RecoveryError::Change(error) => error.into(),
        }
    }
}
