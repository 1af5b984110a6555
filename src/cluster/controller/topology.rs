//! Changes to the topology, each in one commit with what it does to queues' topics.

use std::sync::Arc;

use super::{Controller, Decision};
use crate::cluster::format::Command;
use crate::cluster::request::{ChangeError, NewTopic, Reply};
use crate::cluster::topology::{Edit, Queue, QueueKind, TopologyChange, TopologyCommand};
use crate::cluster::{MAX_REPLICAS, Metadata, TopicId};

impl Controller {
    pub(super) fn change_topology(
        &self,
        metadata: &Metadata,
        change: TopologyChange,
    ) -> Result<Decision, ChangeError> {
        let topology = metadata.topology();
        let commands = topology.decide(change.clone(), metadata)?;
        let mut decision = Decision::new(Vec::new(), Reply::Changed(!commands.is_empty()));
        decision.log.extend(change.notice().filter(|_| !commands.is_empty()));
        for mut command in commands {
            match &mut command {
                TopologyCommand::RemoveHost(host) => {
                    decision.commands.extend(topology.find_host(host)?.queues().flat_map(deletion));
                }
                TopologyCommand::In(host, Edit::RemoveQueue(name)) => {
                    decision
                        .commands
                        .extend(topology.find_host(host)?.queue(name).and_then(deletion));
                }
                TopologyCommand::In(host, Edit::AddQueue(record)) => {
                    let queue = topology.find_host(host)?.resolve(record.clone());

                    if !queue.is_shared {
                        record.topic = self.create_own_topic(metadata, &queue, &mut decision)?;
                    }
                }
                TopologyCommand::In(host, Edit::SetPolicy(_) | Edit::RemovePolicy(_)) => {
                    follow_policy(metadata, host, change.clone(), &mut decision)?;
                }
                _ => {}
            }
            decision.commands.push(Command::Topology(command.into()));
        }
        Ok(decision)
    }

    fn create_own_topic(
        &self,
        metadata: &Metadata,
        queue: &Queue,
        decision: &mut Decision,
    ) -> Result<TopicId, ChangeError> {
        let open = metadata.nodes().iter().filter(|node| node.is_open());
        let most = open.clone().count().clamp(1, MAX_REPLICAS) as i64;
        let home = open.map(|node| node.id).find(|id| queue.owner.is_some_and(|it| it.node == *id));
        let topic = NewTopic {
            name: queue.topic_name(|name| metadata.topic(name).is_some()),
            partitions: Some(1),
            replicas: queue.replicas().map(|count| count.min(most) as i16),
            assignments: Vec::from_iter(home.map(|node| vec![node])),
            overrides: queue.topic_settings(),
            internal: false,
        };
        let (creation, created) = self.create_named(metadata, topic)?;
        decision.commands.extend(creation.commands);
        // Exclusive queues come and go with connections.
        if queue.owner.is_none() {
            decision.log.extend(creation.log);
        }
        Ok(created.id)
    }
}

fn deletion(queue: &Arc<Queue>) -> Option<Command> {
    (!queue.is_shared).then_some(Command::DeleteTopic(queue.topic))
}

/// Brings the retention of a host's streams into line with a change to its policies.
fn follow_policy(
    metadata: &Metadata,
    host: &str,
    change: TopologyChange,
    decision: &mut Decision,
) -> Result<(), ChangeError> {
    let mut after = metadata.topology().clone();
    after.rehearse(change, metadata)?;
    let after = after.find_host(host)?;
    for stream in after.queues().filter(|it| it.kind == QueueKind::Stream && !it.is_shared) {
        let (topic, overrides) = (stream.topic, stream.topic_settings());
        if metadata.topic_by_id(topic).is_some_and(|it| *it.overrides() != overrides) {
            decision.commands.push(Command::SetOverrides { topic, overrides });
        }
    }
    Ok(())
}
