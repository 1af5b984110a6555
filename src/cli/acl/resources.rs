//! The resources that the options of `ringmq acl` name.

use crate::admin::model::Acl;
use crate::broker::access::{CLUSTER_NAME, Pattern, ResourceKind};
use crate::broker::exchanges::{DEFAULT_HOST, qualified};

#[derive(clap::Args)]
pub struct Resources {
    /// Topics; 'orders*' is a prefix, and '*' is all
    #[arg(long, short, value_name = "NAME,...", value_delimiter = ',')]
    topic: Vec<String>,
    /// Consumer groups, with their RocketMQ retry and dead-letter topics
    #[arg(long, short, value_name = "NAME,...", value_delimiter = ',')]
    group: Vec<String>,
    /// Kafka's transactional ids
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    transactional_id: Vec<String>,
    /// Exchanges; amq.default is the one without a name
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    exchange: Vec<String>,
    /// AMQP queues
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    queue: Vec<String>,
    /// The virtual host of those [default: /]; by itself, that host and all in it
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

#[derive(Clone, PartialEq)]
pub struct Named {
    pub kind: ResourceKind,
    pub pattern: Pattern,
    pub name: String,
}

impl Named {
    pub fn new(kind: ResourceKind, typed: &str) -> Self {
        let (pattern, name) = match typed.strip_suffix('*') {
            Some(prefix) if !prefix.is_empty() => (Pattern::Prefixed, prefix),
            _ => (Pattern::Literal, typed),
        };
        Self { kind, pattern, name: name.to_owned() }
    }

    pub fn all_of(kind: ResourceKind) -> Self {
        Self::new(kind, if kind == ResourceKind::Cluster { CLUSTER_NAME } else { "*" })
    }

    pub fn is_that_of(&self, acl: &Acl) -> bool {
        (self.kind, self.pattern, &self.name) == (acl.resource, acl.pattern, &acl.name)
    }

    /// Whether the ACL applies to anything of this name.
    pub fn meets(&self, acl: &Acl) -> bool {
        let covers = |pattern, name: &str, other: &str| match pattern {
            Pattern::Literal => name == "*" || name == other,
            Pattern::Prefixed => other.starts_with(name),
        };
        self.kind == acl.resource
            && (covers(acl.pattern, &acl.name, &self.name)
                || covers(self.pattern, &self.name, &acl.name))
    }
}

impl Resources {
    pub fn named(&self) -> Vec<Named> {
        let kinds = [
            (ResourceKind::Topic, &self.topic),
            (ResourceKind::Group, &self.group),
            (ResourceKind::TransactionalId, &self.transactional_id),
        ];
        let named = kinds.into_iter();
        let named =
            named.flat_map(|(kind, names)| names.iter().map(move |it| Named::new(kind, it)));
        let cluster = self.cluster.then(|| Named::all_of(ResourceKind::Cluster));
        named.chain(cluster).chain(self.in_vhost()).collect()
    }

    pub fn vhost(&self) -> Named {
        let name = self.vhost.as_deref().unwrap_or(DEFAULT_HOST).to_owned();
        Named { kind: ResourceKind::VirtualHost, pattern: Pattern::Literal, name }
    }

    pub fn in_vhost(&self) -> Vec<Named> {
        let host = self.vhost();
        let name = |kind, name: &str| match (host.name.as_str(), name) {
            ("*", "*") => Named::all_of(kind),
            (host, _) => Named::new(kind, &qualified(host, name)),
        };
        let kinds = [(ResourceKind::Exchange, &self.exchange), (ResourceKind::Queue, &self.queue)];
        if self.vhost.is_some() && kinds.iter().all(|(_, names)| names.is_empty()) {
            return [host.clone()]
                .into_iter()
                .chain(kinds.map(|(kind, _)| name(kind, "*")))
                .collect();
        }
        let each =
            kinds.into_iter().flat_map(|(kind, names)| names.iter().map(move |it| (kind, it)));
        each.map(|(kind, it)| name(kind, it)).collect()
    }
}
