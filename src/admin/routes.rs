//! Every route: who may call it, its handler, and its bodies. The OpenAPI description is made from
//! this table, comments included.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::Method;
use schemars::{Schema, SchemaGenerator};

use super::api::topology::{changes, lists};
use super::api::{
    self, acls, cluster, fetch, groups, offsets, produce, query, recovery, session, topics, users,
};
use super::console;
use super::model::*;
use super::openapi;
use super::request::{Answer, Request};

use super::rule::Rule::{self, *};
use crate::broker::access::Operation::*;
use crate::broker::access::ResourceKind::{Exchange, Queue, VirtualHost};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Reads,
    /// Stores records or offsets, as clients do all day.
    Stores,
    /// An administrator's act, which goes into the audit log with its body.
    Changes,
    /// Changes who may do what. Its body may hold a secret, so the broker audits it instead.
    Grants,
}

type Describer = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Route {
    pub method: Method,
    /// It may have one name, as in `{topic}`. One written as `{*file}` may contain slashes.
    pub path: &'static str,
    pub effect: Effect,
    pub rule: Rule,
    pub handler: fn(Request) -> BoxFuture<'static, Answer>,
    pub handler_name: &'static str,
    pub comment: &'static str,
    pub takes: Option<Describer>,
    /// `None` if the answer is not JSON.
    pub gives: Option<Describer>,
    pub status: Option<u16>,
}

macro_rules! optional {
    () => {
        None
    };
    ($value:expr) => {
        Some($value)
    };
}

macro_rules! routes {
    ($(
        $(#[doc = $comment:literal])+
        $method:ident $path:literal $effect:ident $rule:expr
            => $($handler:ident)::+($($takes:ty)?) $(-> $gives:ty $(as $status:literal)?)?;
    )+) => {
        pub(super) static ROUTES: &[Route] = &[$(Route {
            method: Method::$method,
            path: $path,
            effect: Effect::$effect,
            rule: $rule,
            handler: |request| $($handler)::+(request).boxed(),
            handler_name: stringify!($($handler)::+),
            comment: concat!($($comment),+),
            takes: optional!($(SchemaGenerator::subschema_for::<$takes>)?),
            gives: optional!($(SchemaGenerator::subschema_for::<$gives>)?),
            status: optional!($($($status)?)?),
        }),+];
    };
}

routes! {
    /// The web console.
    GET "/" Reads Page => console::page();
    /// One of the web console's files.
    GET "/console/{*file}" Reads Page => console::file();
    /// Tells whether the node serves clients. If not, the status is 503.
    GET "/health" Reads Probe => api::node::health() -> Health;
    /// Gives each shard's core and I/O counts since this node started.
    GET "/api/v1/shards" Reads Cluster(Describe) => api::node::shards() -> Vec<ShardCounts>;
    /// Gives this node's metrics, in Prometheus's text format.
    GET "/metrics" Reads Cluster(Describe) => api::metrics::text();
    /// Gives this node's last 450 samples of its rates, latencies and load.
    GET "/api/v1/history" Reads Cluster(Describe) => api::monitoring::history() -> History;
    /// Gives the last 5 of those.
    GET "/api/v1/history/latest" Reads Cluster(Describe) => api::monitoring::latest() -> History;
    /// Lists the alerts of every node that answers, and this node's rules.
    GET "/api/v1/alerts" Reads Cluster(Describe) => api::monitoring::alerts() -> Alerts;

    /// Gives this description.
    GET "/api/v1/openapi.json" Reads LoggedIn => openapi::describe();

    /// Tells whether the node needs a login, and who is logged in.
    GET "/api/v1/session" Reads BeforeLogin => session::describe() -> Session;
    /// Logs a browser in to this node, and sets the session's cookie.
    POST "/api/v1/session" Grants BeforeLogin => session::open(Credentials) -> Session;
    /// Ends the session of the request's cookie.
    DELETE "/api/v1/session" Grants BeforeLogin => session::close() -> Session;

    /// Lists the users.
    GET "/api/v1/users" Reads Cluster(Describe) => users::list() -> Vec<User>;
    /// Creates a user.
    POST "/api/v1/users" Grants Cluster(Alter) => users::create(CreateUser) -> User as 201;
    /// Sets or removes a user's password or RocketMQ secret, which ends the user's sessions.
    PATCH "/api/v1/users/{user}" Grants Cluster(Alter) => users::alter(AlterUser) -> User;
    /// Deletes a user. Its ACLs and quotas stay.
    DELETE "/api/v1/users/{user}" Grants Cluster(Alter) => users::delete() -> Deleted;
    /// Lists the quotas that are set.
    GET "/api/v1/quotas" Reads Cluster(DescribeConfigs) => users::quotas() -> Vec<Quota>;
    /// Changes a user's quotas, or the default.
    PATCH "/api/v1/quotas" Grants Cluster(AlterConfigs) => users::alter_quota(AlterQuota) -> Quota;
    /// Lists the ACLs.
    GET "/api/v1/acls" Reads Cluster(Describe) => acls::list() -> Vec<Acl>;
    /// Adds ACLs. Those that exist are left as they are.
    POST "/api/v1/acls" Grants Cluster(Alter) => acls::add(Acls) -> Acls;
    /// Removes exactly these ACLs, and gives those that existed.
    POST "/api/v1/acls/remove" Grants Cluster(Alter) => acls::remove(Acls) -> Acls;

    /// Describes the cluster as this node sees it.
    GET "/api/v1/cluster" Reads Cluster(Describe) => cluster::status() -> ClusterStatus;
    /// Begins to move every replica off a node, or takes that back.
    POST "/api/v1/cluster/nodes/{node}/drain" Changes Cluster(Alter)
        => cluster::drain(Drain) -> ClusterStatus;
    /// Begins to drain a node, which then leaves the cluster.
    POST "/api/v1/cluster/nodes/{node}/remove" Changes Cluster(Alter)
        => cluster::remove(Remove) -> ClusterStatus;
    /// Makes a node's slaves the masters of their partitions.
    POST "/api/v1/cluster/nodes/{node}/promote" Changes Cluster(Alter)
        => recovery::promote(Promote) -> Promoted;
    /// Goes on without the nodes that do not answer, which may lose records.
    POST "/api/v1/cluster/recover" Changes Cluster(Alter)
        => recovery::recover(Recover) -> Recovered;

    /// Lists the topics that the caller may describe.
    GET "/api/v1/topics" Reads Filtered => topics::list() -> Vec<TopicSummary>;
    /// Creates a topic. It needs `create` on the topic or on the cluster.
    POST "/api/v1/topics" Changes InHandler => topics::create(CreateTopic) -> TopicDetail as 201;
    /// Describes a topic. Its settings are given to those with `describe-configs`.
    GET "/api/v1/topics/{topic}" Reads Topic(Describe) => topics::describe() -> TopicDetail;
    /// Adds partitions, which needs `alter`, or changes settings, which needs `alter-configs`.
    PATCH "/api/v1/topics/{topic}" Changes Topic(Describe)
        => topics::alter(AlterTopic) -> TopicDetail;
    /// Deletes a topic and its records.
    DELETE "/api/v1/topics/{topic}" Changes Topic(Delete) => topics::delete() -> Deleted;
    /// Stores records, and waits as with `acks=all`. A missing topic is created if
    /// `auto.create.topics.enable` allows and the caller has `create`.
    POST "/api/v1/topics/{topic}/records" Stores Topic(Write)
        => produce::produce(Produce) -> Produced;
    /// Deletes the records before a point, and gives the new starts.
    POST "/api/v1/topics/{topic}/delete-records" Changes Topic(Delete)
        => offsets::delete_records(DeleteRecords) -> Vec<Position>;
    /// Finds a point in each partition.
    POST "/api/v1/topics/{topic}/offsets" Reads Topic(Describe)
        => offsets::find(FindOffsets) -> Vec<FoundOffset>;
    /// Reads records from given offsets on, and can wait for them.
    POST "/api/v1/topics/{topic}/fetch" Reads Topic(Read) => fetch::fetch(Fetch) -> Fetched;
    /// Finds records by key.
    POST "/api/v1/topics/{topic}/query" Reads Topic(Read) => query::query(KeyQuery) -> Matches;
    /// Gives the lag in a topic of up to 1,000 groups that read it.
    GET "/api/v1/topics/{topic}/groups" Reads Topic(Describe)
        => api::lag::in_topic() -> Vec<GroupLag>;
    /// Stores copies of up to 100 records, such as dead letters, in a topic that the caller may
    /// write. The originals stay.
    POST "/api/v1/topics/{topic}/resend" Changes Topic(Read) => api::resend::resend(Resend) -> Resent;
    /// Withdraws a delayed message that is not due yet.
    POST "/api/v1/topics/{topic}/delayed/cancel" Changes Topic(Write)
        => api::delayed::cancel(CancelDelayed) -> CancelDelayed;
    /// Lists the delayed and half messages that wait for the topics that the caller may read.
    POST "/api/v1/delayed" Reads Filtered => api::delayed::list(ListDelayed) -> DelayedList;
    /// Finds a message by RocketMQ's `offsetMsgId`, in the topics that the caller may read.
    GET "/api/v1/messages/{id}" Reads Filtered => api::lookup::find() -> FoundMessage;

    /// Lists the groups that the caller may describe.
    GET "/api/v1/groups" Reads Filtered => groups::list() -> Vec<GroupSummary>;
    /// Gives the lag of up to 1,000 groups, as far as the caller may describe them and their topics.
    POST "/api/v1/lag" Reads Filtered => api::lag::of_groups(FindLag) -> Vec<GroupLag>;
    /// Describes a group, with its lag in the topics that the caller may describe.
    GET "/api/v1/groups/{group}" Reads Group(Describe) => groups::describe() -> GroupDetail;
    /// Deletes a group that has no members.
    DELETE "/api/v1/groups/{group}" Changes Group(Delete) => groups::delete() -> Deleted;
    /// Commits offsets for a group that has no members. It also needs `read` on the topic.
    POST "/api/v1/groups/{group}/commit" Stores Group(Read) => groups::commit(Commit) -> Commit;
    /// Moves the offsets of a group that has no members. It also needs `read` on the topics.
    POST "/api/v1/groups/{group}/reset" Changes Group(Read)
        => groups::reset(ResetGroup) -> Vec<MovedOffset>;

    /// Lists the virtual hosts that the caller may describe.
    GET "/api/v1/vhosts" Reads Filtered => lists::vhosts() -> Vec<VhostSummary>;
    /// Creates a virtual host unless it exists. `create` on the cluster will also do.
    POST "/api/v1/vhosts" Changes Named(Create, VirtualHost)
        => changes::create_vhost(VhostDefinition) -> Declared;
    /// Deletes a virtual host, with its queues and their messages.
    DELETE "/api/v1/vhosts/{vhost}" Changes Named(Delete, VirtualHost)
        => changes::delete_vhost() -> Deleted;
    /// Lists the queues that the caller may describe, with their depths.
    GET "/api/v1/queues" Reads Filtered => lists::queues() -> Vec<QueueSummary>;
    /// Declares a queue. It needs what an AMQP client needs for the same arguments.
    POST "/api/v1/queues" Changes Named(Create, Queue)
        => changes::create_queue(QueueDefinition) -> Declared;
    /// Gives a queue's depth, settings and bindings.
    POST "/api/v1/queues/describe" Reads Named(Describe, Queue)
        => lists::queue(NameInVhost) -> QueueDetail;
    /// Drops a queue's ready messages.
    POST "/api/v1/queues/purge" Changes Named(Read, Queue)
        => changes::purge_queue(NameInVhost) -> Dropped;
    /// Deletes a queue and its own topic.
    POST "/api/v1/queues/delete" Changes Named(Delete, Queue)
        => changes::delete_queue(DeleteQueue) -> Dropped;
    /// Lists the queues, share groups and POP groups of a topic that the caller may describe.
    GET "/api/v1/topics/{topic}/subscriptions" Reads Topic(Describe)
        => lists::subscriptions() -> Vec<TopicSubscription>;
    /// Lists the exchanges that the caller may describe.
    GET "/api/v1/exchanges" Reads Filtered => lists::exchanges() -> Vec<ExchangeSummary>;
    /// Declares an exchange. It needs what an AMQP client needs for the same arguments.
    POST "/api/v1/exchanges" Changes Named(Create, Exchange)
        => changes::create_exchange(ExchangeDefinition) -> Declared;
    /// Gives an exchange and its bindings.
    POST "/api/v1/exchanges/describe" Reads Named(Describe, Exchange)
        => lists::exchange(NameInVhost) -> ExchangeDetail;
    /// Deletes an exchange and its bindings.
    POST "/api/v1/exchanges/delete" Changes Named(Delete, Exchange)
        => changes::delete_exchange(DeleteExchange) -> Deleted;
    /// Lists the bindings of which the caller may describe both ends.
    GET "/api/v1/bindings" Reads Filtered => lists::bindings() -> Vec<BindingDefinition>;
    /// Adds a binding. It needs `read` on the source and `write` on the destination.
    POST "/api/v1/bindings" Changes InHandler => changes::bind(BindingDefinition) -> Declared;
    /// Removes a binding, which needs the same.
    POST "/api/v1/bindings/delete" Changes InHandler
        => changes::unbind(BindingDefinition) -> BindingDefinition;
    /// Lists the policies of the virtual hosts that the caller may describe.
    GET "/api/v1/policies" Reads Filtered => lists::policies() -> Vec<PolicyDefinition>;
    /// Creates or replaces a policy.
    POST "/api/v1/policies" Changes Named(Alter, VirtualHost)
        => changes::set_policy(PolicyDefinition) -> Declared;
    /// Deletes a policy.
    POST "/api/v1/policies/delete" Changes Named(Alter, VirtualHost)
        => changes::delete_policy(NameInVhost) -> Deleted;
    /// Tells what would come of declaring these in this order, and changes nothing.
    POST "/api/v1/definitions/check" Reads Cluster(Alter)
        => changes::check(CheckDefinitions) -> Vec<Foreseen>;

    /// Lists up to 1,000 Kafka transactions that have not ended, as far as the caller may describe them.
    GET "/api/v1/transactions" Reads Filtered => api::transactions::list() -> TransactionList;
    /// Aborts a producer's open transaction, as its timeout would.
    POST "/api/v1/transactions/{id}/abort" Changes TransactionalId(Write)
        => api::transactions::abort(AbortTransaction) -> AbortedTransaction;
}

impl Route {
    /// The text before the path's name, the name's label, and the text after it.
    pub fn parts(&self) -> Option<(&'static str, &'static str, &'static str)> {
        let (before, rest) = self.path.split_once('{')?;
        let (label, after) = rest.split_once('}')?;
        Some((before, label, after))
    }

    /// The name in `path`, still encoded, if the path is this route's.
    pub fn name_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, label, after)) = self.parts() else {
            return (path == self.path).then_some("");
        };
        let name = path.strip_prefix(before)?.strip_suffix(after)?;
        (label.starts_with('*') || !name.contains('/')).then_some(name)
    }
}
