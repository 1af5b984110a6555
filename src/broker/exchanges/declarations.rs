//! What a visit can change. Those that give a flag tell whether it was new.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::Visit;
use crate::broker::Broker;
use crate::broker::access::Operation::{Alter, Create, Delete, Read, Write};
use crate::broker::access::{Protocol, Resource};
use crate::broker::queues::QueueError;
use crate::broker::remote::PartitionKey;
use crate::cluster::topology::{
    Binding, Declarer, Departed, Destination, HostChange, NewExchange, NewPolicy, NewQueue, Queue,
    QueueKind, Refusal, RefusalKind, Subject, TopologyChange, Value,
};

type Outcome<T> = Result<T, Refusal>;

impl Broker {
    /// For what a client leaves unnamed.
    pub fn unique_name(&self, prefix: &str) -> String {
        let random = [(); 2].map(|()| self.io().random().to_le_bytes());
        format!("{prefix}-{}", URL_SAFE_NO_PAD.encode(random.as_flattened()))
    }
}

impl Visit {
    fn audit(&self, act: fmt::Arguments<'_>) {
        // The HTTP API records its own requests.
        if self.caller().origin().protocol != Protocol::Http {
            self.caller().record(act);
        }
    }

    fn within(&self, change: HostChange) -> TopologyChange {
        TopologyChange::In(self.host().to_owned(), change)
    }

    async fn change(&self, change: HostChange) -> Outcome<bool> {
        self.broker.change_topology(self.within(change)).await
    }

    /// Asks the controller only if this node does not have it already.
    async fn declare(&self, change: HostChange) -> Outcome<bool> {
        let (change, metadata) = (self.within(change), self.broker.metadata());
        if metadata.topology().has(&change, &metadata) {
            return Ok(false);
        }
        drop(metadata);
        self.broker.change_topology(change).await
    }

    pub async fn create_host(&self) -> Outcome<bool> {
        if !self.broker.permits(self.caller(), Create, Resource::Cluster) {
            self.check_host(Create)?;
        }
        self.broker.change_topology(TopologyChange::AddHost(self.host().to_owned())).await
    }

    /// With all that is in it.
    pub async fn delete_host(&self) -> Outcome<()> {
        self.check_host(Delete)?;
        let deletion = TopologyChange::DeleteHost(self.host().to_owned());
        self.broker.change_topology(deletion).await.map(drop)
    }

    /// It replaces one of the same name.
    pub async fn set_policy(&self, policy: NewPolicy) -> Outcome<bool> {
        self.check_host(Alter)?;
        self.change(HostChange::SetPolicy(policy)).await
    }

    pub async fn delete_policy(&self, name: &str) -> Outcome<()> {
        self.check_host(Alter)?;
        self.change(HostChange::DeletePolicy(name.to_owned())).await.map(drop)
    }

    pub async fn declare_exchange(&self, exchange: NewExchange) -> Outcome<bool> {
        let name = exchange.name.clone();
        self.check_exchange(Create, &name)?;
        if let Some(alternate) = exchange.alternate() {
            self.check_exchange(Read, &name)?;
            self.check_exchange(Write, alternate)?;
        }
        let is_new = self.declare(HostChange::DeclareExchange(exchange)).await?;
        if is_new {
            self.audit(format_args!("declared {}", Subject::exchange(self.host(), &name)));
        }
        Ok(is_new)
    }

    /// Tells whether it existed.
    pub async fn remove_exchange(&self, name: &str, if_unused: bool) -> Outcome<bool> {
        self.check_exchange(Delete, name)?;
        let existed =
            self.change(HostChange::DeleteExchange { name: name.to_owned(), if_unused }).await?;
        if existed {
            self.audit(format_args!("deleted {}", Subject::exchange(self.host(), name)));
        }
        Ok(existed)
    }

    /// A connection's queue without a name is given one.
    pub async fn declare_queue(&self, mut queue: NewQueue) -> Outcome<(Arc<Queue>, bool)> {
        let is_named_here = queue.name.is_empty() && self.connection.is_some();
        if is_named_here {
            queue.name = self.broker.unique_name("amq.gen");
        }
        let name = queue.name.clone();
        let declarer = self.check_declaration(&queue)?;
        if !is_named_here
            && let Err(reserved) = Subject::queue(self.host(), &name).check_not_reserved()
        {
            self.find(|host| host.queue(&name).map(drop).ok_or_else(|| reserved.clone())).await?;
        }
        self.release_if_orphaned(&name).await?;
        self.may_own_queues.update(|may| may || queue.is_exclusive);
        let is_new = self.declare(HostChange::DeclareQueue(queue, declarer)).await?;
        let queue = self.usable_queue(&name).await?;
        if is_new && queue.owner.is_none() {
            self.audit(format_args!("declared {}", queue.subject()));
        }
        Ok((queue, is_new))
    }

    fn check_declaration(&self, queue: &NewQueue) -> Outcome<Declarer> {
        self.check_queue(Create, &queue.name)?;
        if let Some(exchange) =
            queue.arguments.get("x-dead-letter-exchange").and_then(Value::as_str)
        {
            self.check_queue(Read, &queue.name)?;
            self.check_exchange(Write, exchange)?;
        }
        let topic = queue.shared_topic().map(Resource::Topic);
        topic.map_or(Ok(()), |topic| self.check(Read, topic))?;
        let may_feed = topic.is_some_and(|topic| self.broker.permits(self.caller(), Write, topic));
        Ok(Declarer { connection: self.connection, may_feed })
    }

    /// A client may be back, after this node's restart, before its old exclusive queue has gone.
    async fn release_if_orphaned(&self, name: &str) -> Outcome<()> {
        let owner = || self.broker.metadata().topology().host(self.host())?.queue(name)?.owner;
        match owner().zip(self.connection) {
            Some((old, new)) if old.node == new.node && old.boot != new.boot => {
                self.broker.release(Departed::EarlierBoots(new.node, new.boot)).await
            }
            _ => Ok(()),
        }
    }

    /// Its ready messages and its consumers. This counts as a use of it.
    pub async fn count(&self, queue: &Queue) -> Outcome<(u64, u32)> {
        if let (QueueKind::Stream, Some(index)) = (queue.kind, queue.partition) {
            let extent = self.broker.extents(&[PartitionKey { topic: queue.topic, index }]).await;
            let length = extent.iter().flatten().map(|it| (it.end.0 - it.start.0) as u64).next();
            return Ok((length.ok_or_else(|| failure(queue, QueueError::Unavailable))?, 0));
        }
        let depth = self.broker.inspect_queue(queue.topic, queue.subscription(), true).await;
        depth.map(|depth| (depth.ready, depth.consumers)).map_err(|error| failure(queue, error))
    }

    /// Gives how many messages were ready.
    pub async fn purge_queue(&self, name: &str) -> Outcome<u64> {
        self.check_queue(Read, name)?;
        let queue = self.usable_queue(name).await?;
        refuse_stream(&queue, "purged")?;
        let purged = self.broker.purge_queue(queue.topic, queue.subscription()).await;
        let count = purged.map_err(|error| failure(&queue, error))?;
        self.audit(format_args!("purged {count} messages from {}", queue.subject()));
        Ok(count)
    }

    /// Gives how many messages were ready. One that does not exist is fine.
    pub async fn delete_queue(&self, name: &str, if_unused: bool, if_empty: bool) -> Outcome<u64> {
        match self.remove_queue(name, if_unused, if_empty).await {
            Err(refusal) if refusal.kind == RefusalKind::NotFound => Ok(0),
            outcome => outcome,
        }
    }

    /// The same for one that must exist.
    pub async fn remove_queue(&self, name: &str, if_unused: bool, if_empty: bool) -> Outcome<u64> {
        self.check_queue(Delete, name)?;
        let queue = self.usable_queue(name).await?;
        if if_unused {
            refuse_stream(&queue, "deleted only if it is unused")?;
        }
        let (ready, consumers) = match self.count(&queue).await {
            // One without a leader can still be deleted.
            Err(_) if !if_unused && !if_empty => (0, 0),
            counted => counted?,
        };
        let faults = [(if_unused && consumers > 0, "in use"), (if_empty && ready > 0, "not empty")];
        if let Some((_, fault)) = faults.iter().find(|(holds, _)| *holds) {
            return Err(Refusal::precondition(format!("{} {fault}", queue.subject())));
        }
        if self.change(HostChange::DeleteQueue(name.to_owned(), queue.id)).await? {
            self.audit(format_args!("deleted {} with {ready} messages", queue.subject()));
        }
        Ok(ready)
    }

    /// Gives whether it is worth a line in the audit log, which an exclusive queue's is not.
    async fn check_binding(&self, Binding { destination, source, .. }: &Binding) -> Outcome<bool> {
        self.check_exchange(Read, source)?;
        let Destination::Queue(name) = destination else {
            return self.check_exchange(Write, destination.name()).map(|()| true);
        };
        self.check_queue(Write, name)?;
        match self.usable_queue(name).await {
            Ok(queue) => Ok(queue.owner.is_none()),
            // The controller says what is wrong with that, if anything is.
            Err(refusal) if refusal.kind == RefusalKind::NotFound => Ok(true),
            Err(refusal) => Err(refusal),
        }
    }

    fn audit_binding(&self, act: &str, Binding { destination, source, key, .. }: &Binding) {
        let destination = destination.subject(self.host());
        self.audit(format_args!("{act} {destination}: exchange {source:?}, key {key:?}"));
    }

    pub async fn bind(&self, binding: Binding) -> Outcome<bool> {
        let is_notable = self.check_binding(&binding).await?;
        let is_new = self.declare(HostChange::Bind(binding.clone())).await?;
        match is_new {
            true if is_notable => self.audit_binding("bound", &binding),
            true => {}
            // Another client's may still be on its way to the other nodes.
            false => self.broker.spread_metadata().await,
        }
        Ok(is_new)
    }

    /// Tells whether it existed.
    pub async fn remove_binding(&self, binding: Binding) -> Outcome<bool> {
        let is_notable = self.check_binding(&binding).await?;
        let existed = self.change(HostChange::Unbind(binding.clone())).await?;
        if existed && is_notable {
            self.audit_binding("unbound", &binding);
        }
        Ok(existed)
    }
}

fn refuse_stream(queue: &Queue, act: &str) -> Outcome<()> {
    if queue.kind != QueueKind::Stream {
        return Ok(());
    }
    let text = format!("{} is a stream, which cannot be {act}", queue.subject());
    Err(Refusal::new(RefusalKind::Unsupported, text))
}

fn failure(queue: &Queue, error: QueueError) -> Refusal {
    match error {
        QueueError::Gone => queue.subject().missing(),
        _ => Refusal::new(RefusalKind::Unavailable, format!("{}: {error}", queue.subject())),
    }
}
