//! One caller in one virtual host: what it may do there, and looking names up for it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::access::{Caller, Operation, Resource};
use crate::cluster::topology::{
    DEFAULT_HOST, Departed, Exchange, Owner, Printable, Queue, Refusal, Subject, VirtualHost,
};

/// The exchange that has no name has one in ACLs.
pub fn exchange_in_acls(name: &str) -> &str {
    if name.is_empty() { "amq.default" } else { name }
}

/// An exchange's or a queue's name in ACLs and metrics: `HOST/NAME`, with no `/` in the first part.
pub fn qualified(host: &str, name: &str) -> String {
    match host {
        DEFAULT_HOST => format!("/{name}"),
        _ => format!("{}/{name}", host.replace('%', "%25").replace('/', "%2F")),
    }
}

/// Each method checks the permissions that it takes, and does so before it looks for anything.
pub struct Visit {
    pub(super) broker: Broker,
    caller: Caller,
    host: String,
    /// An operator has none.
    pub(super) connection: Option<Owner>,
    pub(super) may_own_queues: Cell<bool>,
    /// The host's part of a qualified name, which each check goes on from.
    prefix: RefCell<String>,
}

impl Broker {
    /// `connection` is unique on this node for as long as it runs.
    pub async fn visit(
        &self,
        caller: Caller,
        host: &str,
        connection: u64,
    ) -> Result<Visit, Refusal> {
        let mut visit = self.inspect_host(caller, host);
        visit.connection = Some(Owner { node: self.node_id(), boot: self.boot(), connection });
        visit.check_host(Operation::Read)?;
        visit.find(|_| Ok(())).await?;
        Ok(visit)
    }

    /// An operator's visit, to a host that need not exist.
    pub fn inspect_host(&self, caller: Caller, host: &str) -> Visit {
        Visit {
            broker: self.clone(),
            caller,
            host: host.to_owned(),
            connection: None,
            may_own_queues: Cell::new(false),
            prefix: qualified(host, "").into(),
        }
    }
}

impl Visit {
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Whether the host is still there, and the caller could still connect to it.
    pub fn is_welcome(&self) -> bool {
        self.broker.metadata().topology().host(&self.host).is_some()
            && self.broker.permits(&self.caller, Operation::Read, Resource::VirtualHost(&self.host))
    }

    /// Deletes its exclusive queues.
    pub async fn leave(&self) {
        if let Some(departed) = self.departure()
            && self.broker.release(departed).await.is_ok()
        {
            self.may_own_queues.set(false);
        }
    }

    fn departure(&self) -> Option<Departed> {
        self.connection.filter(|_| self.may_own_queues.get()).map(Departed::Connection)
    }

    pub(super) fn check(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Refusal> {
        self.broker.authorize(&self.caller, operation, resource).map_err(|denied| {
            let user = Printable(self.caller.name().unwrap_or_default());
            Refusal::forbidden(format!("user '{user}' is {}", denied.about(resource)))
        })
    }

    pub(super) fn check_host(&self, operation: Operation) -> Result<(), Refusal> {
        self.check(operation, Resource::VirtualHost(&self.host))
    }

    fn with_qualified<T>(&self, name: &str, act: impl FnOnce(&str) -> T) -> T {
        let mut text = self.prefix.borrow_mut();
        let prefix_bytes = text.len();
        text.push_str(name);
        let outcome = act(&text);
        text.truncate(prefix_bytes);
        outcome
    }

    pub(super) fn check_queue(&self, operation: Operation, name: &str) -> Result<(), Refusal> {
        self.with_qualified(name, |name| self.check(operation, Resource::Queue(name)))
    }

    pub(super) fn check_exchange(&self, operation: Operation, name: &str) -> Result<(), Refusal> {
        let name = exchange_in_acls(name);
        self.with_qualified(name, |name| self.check(operation, Resource::Exchange(name)))
    }

    /// Whoever may declare something can also learn whether it exists.
    fn check_sight(&self, resource: Resource<'_>) -> Result<(), Refusal> {
        match self.broker.permits(&self.caller, Operation::Create, resource) {
            true => Ok(()),
            false => self.check(Operation::Describe, resource),
        }
    }

    pub fn check_publish(&self, exchange: &Exchange) -> Result<(), Refusal> {
        self.check_exchange(Operation::Write, &exchange.name)?;
        if exchange.is_internal {
            let subject = Subject::exchange(&self.host, &exchange.name);
            return Err(Refusal::forbidden(format!("cannot publish to internal {subject}")));
        }
        Ok(())
    }

    /// Before it gives a refusal, it looks again with the changes made through other nodes.
    pub(super) async fn find<T>(
        &self,
        look: impl Fn(&VirtualHost) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let found = self.broker.metadata().topology().find_host(&self.host).and_then(&look);
        if found.is_ok() {
            return found;
        }
        self.broker.fresh_metadata().await.topology().find_host(&self.host).and_then(&look)
    }

    /// With no check of permissions.
    pub(super) async fn usable_queue(&self, name: &str) -> Result<Arc<Queue>, Refusal> {
        let look = |host: &VirtualHost| {
            let queue =
                host.queue(name).ok_or_else(|| Subject::queue(&self.host, name).missing())?;
            queue.check_access(self.connection).map(|()| queue.clone())
        };
        self.find(look).await
    }

    pub async fn find_exchange(&self, name: &str) -> Result<(), Refusal> {
        self.with_qualified(exchange_in_acls(name), |name| {
            self.check_sight(Resource::Exchange(name))
        })?;
        let missing = || Subject::exchange(&self.host, name).missing();
        self.find(|host| host.exchange(name).map(drop).ok_or_else(missing)).await
    }

    pub async fn find_queue(&self, name: &str) -> Result<Arc<Queue>, Refusal> {
        self.with_qualified(name, |name| self.check_sight(Resource::Queue(name)))?;
        self.usable_queue(name).await
    }

    /// A queue over a topic shows nothing that the caller could not read there.
    pub async fn queue_to_read(&self, name: &str) -> Result<Arc<Queue>, Refusal> {
        self.check_queue(Operation::Read, name)?;
        let (queue, metadata) = (self.usable_queue(name).await?, self.broker.metadata());
        if let Some(topic) = metadata.topic_by_id(queue.topic).filter(|_| queue.is_shared) {
            self.check(Operation::Read, Resource::Topic(topic.name()))?;
        }
        Ok(queue)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(departed) = self.departure() {
            self.broker.io().spawn(self.broker.clone().release_at_last(departed));
        }
    }
}
