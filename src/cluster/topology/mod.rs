//! Virtual hosts, with their exchanges, queues, bindings and policies, and routing through them.
//!
//! All of it is in persistent trees: a copy takes a few counts, and a change copies one path.

mod arguments;
mod decide;
mod exchange;
mod format;
mod host;
mod limits;
pub(crate) mod policy;
mod queue;
mod refusal;
mod route;
#[cfg(test)]
mod tests;
pub(crate) mod trie;
mod value;

use std::sync::Arc;

use ringmq_record::{BootId, NodeId};

pub use self::exchange::{Exchange, ExchangeKind};
pub use self::format::{
    Arguments, Binding, Declarer, Departed, Destination, Edit, HostChange, NewExchange, NewPolicy,
    NewQueue, Owner, QueueId, TopologyChange, TopologyCommand, Value,
};
pub use self::host::VirtualHost;
pub use self::limits::{MAX_MORE_KEYS, MAX_NAME_BYTES};
pub use self::policy::Policy;
pub use self::queue::{Queue, QueueKind, Terms, WhenFull};
pub use self::refusal::{Printable, Refusal, RefusalKind, Subject};
pub use self::route::{Envelope, Router, Stop};
pub use self::value::{MAX_LIFETIME_MS, parse_age};
use super::TopicId;

/// It exists without being created, and cannot be deleted.
pub const DEFAULT_HOST: &str = "/";

type Map<K, V> = rpds::RedBlackTreeMapSync<K, V>;

/// The journal then begins again, which costs its readers one look at every queue.
const MAX_JOURNAL_ENTRIES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Topology {
    hosts: Map<Arc<str>, VirtualHost>,
    /// A topic's owner has no id in its key.
    by_topic: Map<(TopicId, Option<QueueId>), Arc<Queue>>,
    by_owner: Map<(Owner, QueueId), Arc<Queue>>,
    /// The topics of the queues that changed, newest first. It is not stored.
    journal: rpds::ListSync<TopicId>,
}

impl Default for Topology {
    fn default() -> Self {
        let hosts = Map::default().insert(DEFAULT_HOST.into(), VirtualHost::new(DEFAULT_HOST));
        let (by_topic, by_owner, journal) = Default::default();
        Self { hosts, by_topic, by_owner, journal }
    }
}

impl Topology {
    pub fn host(&self, name: &str) -> Option<&VirtualHost> {
        self.hosts.get(name)
    }

    pub fn find_host(&self, name: &str) -> Result<&VirtualHost, Refusal> {
        limits::check_length("the vhost's name", name)?;
        let missing = || format!("vhost '{}' not found", Printable(name));
        self.host(name).ok_or_else(|| Refusal::new(RefusalKind::NotFound, missing()))
    }

    /// In the order of their names.
    pub fn hosts(&self) -> impl Iterator<Item = &VirtualHost> {
        self.hosts.values()
    }

    /// Of every host, in the order of the hosts' names and then their own.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.hosts().flat_map(VirtualHost::queues)
    }

    /// The queue that a topic exists for.
    pub fn owner_of(&self, topic: TopicId) -> Option<&Arc<Queue>> {
        self.by_topic.get(&(topic, None))
    }

    /// A queue over a topic that is not its own.
    pub fn sharer_of(&self, topic: TopicId, id: QueueId) -> Option<&Arc<Queue>> {
        self.by_topic.get(&(topic, Some(id)))
    }

    /// Every queue that reads a topic.
    pub fn queues_over(&self, topic: TopicId) -> impl Iterator<Item = &Arc<Queue>> {
        self.by_topic
            .range((topic, None)..=(topic, Some(QueueId(u64::MAX))))
            .map(|(_, queue)| queue)
    }

    /// The topics whose queues were added, changed or removed since an earlier snapshot, if that is known.
    pub fn changes_since(&self, old: &Self) -> Option<Vec<TopicId>> {
        let mut entries = self.journal.iter();
        let count = self.journal.len().checked_sub(old.journal.len())?;
        let topics = entries.by_ref().take(count).copied().collect();
        // Only a journal that goes on from the old one shares its memory.
        let [shared, newest] =
            [entries.next(), old.journal.first()].map(|it| it.map(std::ptr::from_ref));
        (shared == newest && (shared.is_some() || count == 0)).then_some(topics)
    }

    fn note_change(&mut self, queue: &Queue) {
        if self.journal.len() == MAX_JOURNAL_ENTRIES {
            self.journal = rpds::ListSync::default();
        }
        self.journal.push_front_mut(queue.topic);
    }

    /// The processes that have exclusive queues.
    pub fn owning_boots(&self) -> impl Iterator<Item = (NodeId, BootId)> {
        let first = self.by_owner.first().map(|((owner, _), _)| *owner);
        let next = |owner: &Owner| {
            let last = (Owner { connection: u64::MAX, ..*owner }, QueueId(u64::MAX));
            self.by_owner.range(last..).next().map(|((owner, _), _)| *owner)
        };
        std::iter::successors(first, next).map(|owner| (owner.node, owner.boot))
    }

    pub(super) fn apply(&mut self, command: TopologyCommand) {
        match command {
            TopologyCommand::AddHost(name) => {
                self.hosts.insert_mut(name.as_str().into(), VirtualHost::new(&name));
            }
            TopologyCommand::RemoveHost(name) => {
                let Some(host) = self.host(&name).cloned() else { return };
                self.hosts.remove_mut(name.as_str());
                host.queues().for_each(|queue| self.remove_queue(queue));
            }
            TopologyCommand::In(host, edit) => self.edit(&host, edit),
        }
    }

    fn edit(&mut self, name: &str, edit: Edit) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        let mut changed = Vec::new();
        match edit {
            Edit::AddExchange(exchange) => host.add_exchange(exchange),
            Edit::RemoveExchange(name) => host.remove_exchange(&name),
            Edit::AddQueue(record) => changed.push(host.resolve(record)),
            Edit::RemoveQueue(name) => {
                if let Some(queue) = host.queue(&name).cloned() {
                    self.remove_queue(&queue);
                }
            }
            Edit::Bind(binding) => host.bind(binding.into()),
            Edit::Unbind(binding) => host.unbind(vec![binding.into()]),
            Edit::SetPolicy(policy) => match Policy::new(name, policy).map(Arc::new) {
                Ok(policy) => changed = host.replace_policy(policy.name(), Some(policy.clone())),
                Err(refusal) => tracing::error!("a stored policy is left out: {refusal}"),
            },
            Edit::RemovePolicy(name) => changed = host.replace_policy(&name, None),
        }
        changed.into_iter().for_each(|queue| self.put_queue(queue.into()));
    }

    fn put_queue(&mut self, queue: Arc<Queue>) {
        let Some(host) = self.hosts.get_mut(&queue.host) else { return };
        host.put_queue(queue.clone());
        self.note_change(&queue);
        if let Some(owner) = queue.owner {
            self.by_owner.insert_mut((owner, queue.id), queue.clone());
        }
        self.by_topic.insert_mut((queue.topic, queue.is_shared.then_some(queue.id)), queue);
    }

    fn remove_queue(&mut self, queue: &Queue) {
        self.note_change(queue);
        if let Some(host) = self.hosts.get_mut(&queue.host) {
            host.remove_queue(queue);
        }
        if let Some(owner) = queue.owner {
            self.by_owner.remove_mut(&(owner, queue.id));
        }
        self.by_topic.remove_mut(&(queue.topic, queue.is_shared.then_some(queue.id)));
    }

    /// The queues over a topic go with it.
    pub(super) fn forget_topic(&mut self, topic: TopicId) {
        let queues: Vec<_> = self.queues_over(topic).cloned().collect();
        queues.iter().for_each(|queue| self.remove_queue(queue));
    }

    /// What makes a new topology the same as this one.
    pub(super) fn commands(&self) -> Vec<TopologyCommand> {
        let mut commands = Vec::new();
        for host in self.hosts() {
            commands.push(TopologyCommand::AddHost(host.name.to_string()));
            commands.extend(host.edits().map(|it| TopologyCommand::In(host.name.to_string(), it)));
        }
        commands
    }
}
