//! Checking a change, and finding the commands that make it. There are none if it is made already.

use std::sync::Arc;

use ringmq_record::{BootId, NodeId};

use super::arguments::{self, PARTITION, TOPIC};
use super::format::{
    Binding, Declarer, Departed, Destination, Edit, HostChange, NewExchange, NewPolicy, NewQueue,
    Owner, QueueId, QueueRecord, TopologyChange, TopologyCommand, Value,
};
use super::limits::{self, MAX_HOSTS, MAX_POLICIES_IN_HOST, Usage};
use super::refusal::{Printable, Refusal, RefusalKind, Subject};
use super::{DEFAULT_HOST, Policy, Queue, QueueKind, Topology, VirtualHost};
use crate::cluster::{Metadata, TopicId};

const RESERVED_PREFIX: &str = "amq.";

type Decided = Result<Option<Edit>, Refusal>;

impl Topology {
    /// Whether a change has been made already.
    pub fn has(&self, change: &TopologyChange, metadata: &Metadata) -> bool {
        self.decide(change.clone(), metadata).is_ok_and(|commands| commands.is_empty())
    }

    /// Makes a change to this copy alone, and tells whether that changed anything.
    pub fn rehearse(&mut self, change: TopologyChange, of: &Metadata) -> Result<bool, Refusal> {
        let commands = self.decide(change, of)?;
        let is_change = !commands.is_empty();
        commands.into_iter().for_each(|command| self.apply(command));
        Ok(is_change)
    }

    /// The controller fills in a new queue's own topic.
    pub(in crate::cluster) fn decide(
        &self,
        change: TopologyChange,
        metadata: &Metadata,
    ) -> Result<Vec<TopologyCommand>, Refusal> {
        Ok(match change {
            TopologyChange::AddHost(name) if self.host(&name).is_some() => Vec::new(),
            TopologyChange::AddHost(name) => {
                self.check_new_host(&name)?;
                vec![TopologyCommand::AddHost(name)]
            }
            TopologyChange::DeleteHost(name) if name == DEFAULT_HOST => {
                return Err(Refusal::precondition("the vhost '/' cannot be deleted"));
            }
            TopologyChange::DeleteHost(name) => {
                self.find_host(&name)?;
                vec![TopologyCommand::RemoveHost(name)]
            }
            TopologyChange::In(name, change) => {
                let host = self.find_host(&name)?;
                let edit = Judge { topology: self, host, metadata }.decide(change)?;
                Vec::from_iter(edit.map(|edit| TopologyCommand::In(name, edit)))
            }
            TopologyChange::Release(departed) => {
                let remove = |queue: &Arc<Queue>| {
                    let edit = Edit::RemoveQueue(queue.name.to_string());
                    TopologyCommand::In(queue.host.to_string(), edit)
                };
                self.left_by(departed, metadata).map(remove).collect()
            }
        })
    }

    fn check_new_host(&self, name: &str) -> Result<(), Refusal> {
        limits::check_name("vhost", name)?;
        let fault = match name {
            "." | ".." | "*" => "a vhost's name cannot be '.', '..' or '*'",
            _ if name.contains(char::is_control) => "a vhost's name cannot have control characters",
            _ if self.hosts.size() >= MAX_HOSTS => {
                &format!("a cluster can have at most {MAX_HOSTS} vhosts")
            }
            _ => return Ok(()),
        };
        Err(Refusal::precondition(fault))
    }

    fn left_by(
        &self,
        departed: Departed,
        metadata: &Metadata,
    ) -> impl Iterator<Item = &Arc<Queue>> {
        let all_of = |node: NodeId| {
            [0, u64::MAX].map(|end| Owner { node, boot: BootId(end), connection: end })
        };
        let [first, last] = match departed {
            Departed::Connection(owner) => [owner; 2],
            Departed::EarlierBoots(node, _) | Departed::Node(node) => all_of(node),
        };
        let is_up = metadata.node(first.node).is_some_and(|node| node.is_up);
        let is_gone = move |owner: &Owner| match departed {
            Departed::Connection(_) => true,
            Departed::EarlierBoots(_, boot) => owner.boot != boot,
            Departed::Node(_) => !is_up,
        };
        let owned = self.by_owner.range((first, QueueId(0))..=(last, QueueId(u64::MAX)));
        owned.filter(move |((owner, _), _)| is_gone(owner)).map(|(_, queue)| queue)
    }
}

struct Judge<'a> {
    topology: &'a Topology,
    host: &'a VirtualHost,
    metadata: &'a Metadata,
}

impl Judge<'_> {
    fn decide(&self, change: HostChange) -> Decided {
        let host = self.host;
        match change {
            HostChange::DeclareExchange(exchange) => self.declare_exchange(exchange),
            HostChange::DeleteExchange { name, if_unused } => self.delete_exchange(name, if_unused),
            HostChange::DeclareQueue(queue, declarer) => self.declare_queue(queue, declarer),
            HostChange::DeleteQueue(name, id) => {
                Ok(host.queue(&name).filter(|it| it.id == id).map(|_| Edit::RemoveQueue(name)))
            }
            HostChange::Bind(binding) => self.bind(binding),
            HostChange::Unbind(binding) => {
                check_ends(&binding)?;
                Ok(host.has_binding(&binding).then_some(Edit::Unbind(binding)))
            }
            HostChange::SetPolicy(policy) => self.set_policy(policy),
            HostChange::DeletePolicy(name) => {
                host.policy(&name).ok_or_else(|| Subject::policy(&host.name, &name).missing())?;
                Ok(Some(Edit::RemovePolicy(name)))
            }
        }
    }

    fn check_room(&self, mut usage: Usage) -> Result<(), Refusal> {
        self.topology.hosts().for_each(|host| usage += host.usage);
        usage.check(self.metadata.nodes())
    }

    fn declare_exchange(&self, exchange: NewExchange) -> Decided {
        let subject = Subject::exchange(&self.host.name, &exchange.name);
        check_not_default(&exchange.name)?;
        exchange.check(subject)?;
        if let Some(current) = self.host.exchange(&exchange.name) {
            return exchange.compare(subject, &current.declared).map(|()| None);
        }
        subject.check_not_reserved()?;
        self.check_room(Usage::of_exchange(&exchange.name, &exchange.arguments))?;
        Ok(Some(Edit::AddExchange(exchange)))
    }

    fn delete_exchange(&self, name: String, if_unused: bool) -> Decided {
        let subject = Subject::exchange(&self.host.name, &name);
        check_not_default(&name)?;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(Refusal::forbidden(format!("deletion of system {subject} not allowed")));
        }
        match self.host.exchange(&name) {
            Some(exchange) if if_unused && !exchange.trie.is_empty() => {
                Err(Refusal::precondition(format!("{subject} in use")))
            }
            exchange => Ok(exchange.map(|_| Edit::RemoveExchange(name))),
        }
    }

    /// Its name may be one that the node has made up, with the reserved prefix.
    fn declare_queue(&self, mut queue: NewQueue, declarer: Declarer) -> Decided {
        limits::check_name("queue", &queue.name)?;
        limits::check_size(&queue.arguments)?;
        queue.is_durable &= !queue.is_exclusive;
        let subject = Subject::queue(&self.host.name, &queue.name);
        let owner = declarer.connection.filter(|_| queue.is_exclusive);
        arguments::check_forms(subject, &queue.arguments)?;
        if let Some(current) = self.host.queue(&queue.name) {
            if current.owner != owner {
                return Err(current.locked());
            }
            subject.compare("durable", Some(queue.is_durable), Some(current.is_durable))?;
            let auto_delete = [queue.is_auto_delete, current.is_auto_delete].map(Some);
            subject.compare("auto_delete", auto_delete[0], auto_delete[1])?;
            return arguments::compare(subject, &queue.arguments, &current.arguments)
                .map(|()| None);
        }
        arguments::check_new(subject, &queue)?;
        self.check_room(Usage::of_queue(&queue.name, &queue.arguments))?;
        let (topic, is_fed) = match queue.shared_topic() {
            Some(name) => (self.shared_topic(subject, name, &queue)?, declarer.may_feed),
            None => (TopicId(0), true),
        };
        let id = QueueId(self.metadata.edition().0 + 1);
        Ok(Some(Edit::AddQueue(QueueRecord { id, declared: queue, owner, topic, is_fed })))
    }

    fn shared_topic(
        &self,
        subject: Subject<'_>,
        name: &str,
        queue: &NewQueue,
    ) -> Result<TopicId, Refusal> {
        let topic = self.metadata.topic(name).ok_or_else(|| {
            let text = format!("no topic '{}' for {subject}", Printable(name));
            Refusal::new(RefusalKind::NotFound, text)
        })?;
        if topic.is_internal() || self.topology.owner_of(topic.id()).is_some() {
            return Err(subject.invalid(TOPIC, "that topic is the node's own, or another queue's"));
        }
        let count = topic.partition_count() as i64;
        let is_unclear = match queue.arguments.get(PARTITION).and_then(Value::as_int) {
            Some(partition) => partition >= count,
            None => count > 1 && QueueKind::of(&queue.arguments) == QueueKind::Stream,
        };
        if is_unclear {
            let fault = format!("a stream reads one partition: name one from 0 to {}", count - 1);
            return Err(subject.invalid(PARTITION, fault));
        }
        Ok(topic.id())
    }

    fn bind(&self, binding: Binding) -> Decided {
        let (host, name) = (self.host, &*self.host.name);
        check_ends(&binding)?;
        let source = host.exchange(&binding.source);
        let source = source.ok_or_else(|| Subject::exchange(name, &binding.source).missing())?;
        let subject = binding.destination.subject(name);
        let is_fed = match &binding.destination {
            Destination::Queue(name) => host.queue(name).map(|queue| queue.is_fed),
            Destination::Exchange(name) => host.exchange(name).map(|_| true),
        };
        if !is_fed.ok_or_else(|| subject.missing())? {
            return Err(Refusal::forbidden(format!(
                "{subject} takes no messages: whoever declared it may not write to its topic"
            )));
        }
        source.check_binding(name, &binding.arguments)?;
        if host.has_binding(&binding) {
            return Ok(None);
        }
        self.check_room(Usage::of_binding(&binding))?;
        Ok(Some(Edit::Bind(binding)))
    }

    fn set_policy(&self, declared: NewPolicy) -> Decided {
        let current = self.host.policy(&declared.name);
        if current.is_some_and(|current| current.declared == declared) {
            return Ok(None);
        }
        if current.is_none() && self.host.policies().len() >= MAX_POLICIES_IN_HOST {
            let fault = format!("a vhost can have at most {MAX_POLICIES_IN_HOST} policies");
            return Err(Refusal::precondition(fault));
        }
        let policy = Policy::new(&self.host.name, declared)?;
        self.check_room(policy.usage())?;
        Ok(Some(Edit::SetPolicy(policy.declared)))
    }
}

impl TopologyChange {
    fn inert(&self) -> Option<(Subject<'_>, Vec<&str>)> {
        let Self::In(host, change) = self else { return None };
        Some(match change {
            HostChange::DeclareExchange(it) => {
                (Subject::exchange(host, &it.name), it.without_effect().collect())
            }
            HostChange::DeclareQueue(it, _) => {
                (Subject::queue(host, &it.name), arguments::without_effect(&it.arguments).collect())
            }
            HostChange::SetPolicy(it) => {
                (Subject::policy(host, &it.name), it.without_effect().collect())
            }
            _ => return None,
        })
    }

    /// The arguments or settings in it that are kept, and do nothing.
    pub fn without_effect(&self) -> Vec<String> {
        self.inert().into_iter().flat_map(|(_, keys)| keys).map(str::to_owned).collect()
    }

    /// The same, as a line for the log.
    pub(in crate::cluster) fn notice(&self) -> Option<String> {
        let (subject, keys) = self.inert().filter(|(_, keys)| !keys.is_empty())?;
        Some(format!("{subject}: these have no effect: {}", Printable(&keys.join(", "))))
    }
}

impl Subject<'_> {
    /// Refuses a name that only the node gives.
    pub fn check_not_reserved(self) -> Result<(), Refusal> {
        if !self.name.starts_with(RESERVED_PREFIX) {
            return Ok(());
        }
        let (kind, name) = (self.kind, Printable(self.name));
        Err(Refusal::forbidden(format!("{kind} name '{name}' contains reserved prefix 'amq.*'")))
    }
}

fn check_not_default(exchange: &str) -> Result<(), Refusal> {
    match exchange.is_empty() {
        true => Err(Refusal::forbidden("operation not permitted on the default exchange")),
        false => limits::check_length("the exchange's name", exchange),
    }
}

fn check_ends(Binding { destination, source, key, arguments }: &Binding) -> Result<(), Refusal> {
    check_not_default(source)?;
    match destination {
        Destination::Queue(name) => limits::check_length("the queue's name", name)?,
        Destination::Exchange(name) => check_not_default(name)?,
    }
    limits::check_length("the binding's key", key)?;
    limits::check_size(arguments)
}
