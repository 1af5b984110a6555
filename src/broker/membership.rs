//! Bringing a node into its cluster when it starts, and out of service when it stops.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_log::StorageError;
use ringmq_log::format::Identity;
use ringmq_record::{BootId, LogId, NodeId, ReplicaId, SiteId};
use ringmq_replica::Store;

use super::{Broker, Shard, SiteMap};
use crate::cluster::{
    Admission, Agent, Application, ChangeError, Edition, Endpoints, EntryError, Group, LocalSites,
    Metadata, Profile, is_seat,
};
use crate::config::Endpoint;
use crate::net::peer::{Carrier, Credentials, Era, Greeting};

/// A log remembers this many of the ids that it gave up.
const MAX_FORMER_SITES: usize = 8;
/// A node that starts is ready after this long even if it has no controller, or has not caught up.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(2);
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(20);
const READINESS_CHECK: Duration = Duration::from_millis(20);
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);

/// Why a node does not come into service.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("the data directory belongs to node {stored}, not {given}. Use --node-id {stored}")]
    OtherNode { stored: NodeId, given: NodeId },
    #[error("{0:?} belongs to another node or cluster than the other logs. Move it away")]
    ForeignLog(std::path::PathBuf),
    #[error("peer.port is off, but this node is part of a cluster. Give it a port")]
    NoPeerPort,
    #[error(transparent)]
    Entry(#[from] EntryError),
    #[error("cannot open the log: {0}")]
    Storage(#[from] StorageError),
    #[error(
        "auth=required, but there is no user yet. Start with RINGMQ_ADMIN_PASSWORD set, which \
         creates the user admin"
    )]
    NoUsers,
    #[error("cannot store admin.password: {0}")]
    Admin(ChangeError),
}

/// What one log holds.
struct Survey {
    log: LogId,
    directory: std::path::PathBuf,
    identity: Identity,
    last_seat: Option<ReplicaId>,
    last_replica: ReplicaId,
    /// Whether its shard has metadata with other nodes in it.
    is_clustered: bool,
}

impl Broker {
    /// Brings the node into service. Call it on one shard, once all have their brokers. It may wait
    /// for other nodes for ever.
    pub async fn enter(&self, endpoints: Endpoints) -> Result<(), ServiceError> {
        let mut logs = self.survey_logs().await;
        let owner = logs.iter().find_map(|log| log.identity.owner);
        if let Some(log) =
            logs.iter().find(|log| log.identity.owner.is_some_and(|it| Some(it) != owner))
        {
            return Err(ServiceError::ForeignLog(log.directory.clone()));
        }
        let (stored_id, given_id) = (owner.map(|(_, node)| node), self.settings().node_id);
        if let Some((stored, given)) =
            stored_id.zip(given_id).filter(|(stored, given)| stored != given)
        {
            return Err(ServiceError::OtherNode { stored, given });
        }
        let (peers, has_seat) = (
            self.settings().peer_list(&endpoints.peer),
            logs.iter().any(|it| it.last_seat.is_some()),
        );
        let is_clustered =
            logs.iter().any(|log| log.is_clustered) || !has_seat && !peers.is_empty();
        if endpoints.peer.is_none() && (is_clustered || !peers.is_empty()) {
            return Err(ServiceError::NoPeerPort);
        }
        if logs.iter().any(|log| log.identity.is_doubtful) {
            let renew = move |store: &Store| renewed(store, is_clustered);
            self.change_identities(renew).await?;
            logs = self.survey_logs().await;
        }

        let home = logs.iter().rev().max_by_key(|log| log.last_seat).expect("a node has a log");
        let sites = LocalSites(logs.iter().map(|log| log.identity.site).collect());
        let map = SiteMap { sites: sites.clone(), home: home.log, endpoints: endpoints.clone() };
        let succession = |it: &Identity| {
            it.former_sites.iter().map(|former| (*former, it.site)).collect::<Vec<_>>()
        };
        let profile = Profile {
            endpoints,
            rack: self.settings().broker_rack.clone(),
            sites: sites.0.to_vec(),
            former_sites: logs.iter().flat_map(|log| succession(&log.identity)).collect(),
            versions: self.settings().versions(),
            capacity: (self.memory().limits.partitions * self.0.router.shards())
                .try_into()
                .unwrap_or(u32::MAX),
        };
        let greeting = Greeting {
            versions: profile.versions,
            boot: BootId(self.io().random()),
            endpoint: profile.endpoints.peer.clone(),
            peers,
            members: Vec::new(),
            credentials: owner.map(|(cluster, node)| Credentials {
                cluster,
                node,
                era: Era(0),
                version: None,
            }),
        };
        let (boot, home_site, home_shard) =
            (greeting.boot, home.identity.site, self.shard_of(home.log));
        let application = Application {
            profile,
            boot,
            home: home_site,
            stored_id,
            given_id,
            first_id: NodeId(1),
        };
        let last_replica = logs.iter().map(|log| log.last_replica).max().unwrap_or_default();
        self.on_every_shard(move |broker: &Broker| {
            broker.settle_in(map, greeting);
            ready(())
        })
        .await;
        let take_seat = move |broker: &Broker| broker.clone().take_seat(application, last_replica);
        self.begin_on(home_shard, take_seat).await.await
    }

    async fn survey_logs(&self) -> Vec<Survey> {
        let survey = async |broker: Broker| {
            let (router, mut logs) = (&broker.0.router, Vec::new());
            for (log, store) in (router.here().0..).step_by(router.shards()).zip(&broker.0.stores) {
                store.log().opened().await;
                let (seats, replicas): (Vec<_>, Vec<_>) =
                    store.replicas().into_iter().partition(|it| is_seat(*it));
                logs.push(Survey {
                    log: LogId(log as u32),
                    directory: store.log().directory().to_owned(),
                    identity: store.log().identity(),
                    last_seat: seats.into_iter().max(),
                    last_replica: replicas.into_iter().max().unwrap_or_default(),
                    is_clustered: !broker.0.seats.newest().is_alone(),
                });
            }
            logs
        };
        let surveys = self.on_every_shard(move |broker: &Broker| survey(broker.clone())).await;
        let mut logs: Vec<_> = surveys.into_iter().flatten().collect();
        logs.sort_by_key(|survey| survey.log);
        logs
    }

    async fn change_identities(
        &self,
        change: impl Fn(&Store) -> Identity + Clone + Send + 'static,
    ) -> Result<(), StorageError> {
        let change_all = move |broker: &Broker| {
            let stores = broker.0.stores.clone();
            async move {
                for store in stores {
                    store.log().set_identity(change(&store)).await?;
                }
                Ok(())
            }
        };
        self.on_every_shard(change_all).await.into_iter().collect()
    }

    fn settle_in(&self, map: SiteMap, greeting: Greeting) {
        self.0.seats.localize(&map.sites);
        self.0.site_map.get_or_init(|| map);
        self.0.peers.introduce(greeting);
        let carrier = |store: &Store| {
            let broker = self.downgrade();
            let locate = move |site| broker()?.endpoint_of(site);
            Carrier::start(
                self.0.peers.clone(),
                store.clone(),
                self.settings().peer_timeout,
                locate,
            )
        };
        self.0.carriers.get_or_init(|| self.0.stores.iter().map(carrier).collect());
        for store in &self.0.stores {
            self.io().spawn(self.clone().report_forever(store.clone()));
            self.io().spawn(self.clone().follow_leadership_forever(store.clone()));
        }
    }

    fn endpoint_of(&self, site: SiteId) -> Option<Endpoint> {
        let newest =
            self.0.agent.get().map_or_else(|| self.0.hosting.borrow().clone(), |it| it.metadata());
        newest.node_with(site)?.profile.endpoints.peer.clone()
    }

    /// Tells other nodes what the metadata says of this one.
    pub(super) fn introduce(&self, metadata: &Metadata) {
        let Some(greeting) = self.0.peers.greeting() else { return };
        let era =
            greeting.credentials.map(|known| known.era).unwrap_or_default().max(metadata.era());
        let (cluster, version) = (metadata.cluster_id(), Some(metadata.version()));
        let credentials = Some(Credentials { cluster, node: self.node_id(), era, version });
        let members =
            metadata.nodes().iter().filter_map(|node| node.profile.endpoints.peer.clone());
        self.0.peers.introduce(Greeting { credentials, members: members.collect(), ..greeting });
    }

    /// This runs on the shard of the seat's log.
    async fn take_seat(
        self,
        application: Application,
        last_replica: ReplicaId,
    ) -> Result<(), ServiceError> {
        let Shard { seats, peers, settings, agent, .. } = &*self.0;
        let store = self.store_of(self.site_map().home).clone();
        let new = || {
            Agent::new(
                store,
                seats.clone(),
                peers.clone(),
                settings.clone(),
                application,
                last_replica,
            )
        };
        let agent = agent.get_or_init(new);
        let Admission { cluster, node, .. } = agent.enter().await?;
        if let Some(given) = settings.node_id.filter(|given| *given != node) {
            return Err(ServiceError::OtherNode { stored: node, given });
        }
        let owner = Some((cluster, node));
        // The seat says the same, so nothing has to wait for this copy, which outlives the seat's log.
        let broker = self.clone();
        self.io().spawn(async move {
            let own = move |store: &Store| Identity { owner, ..store.log().identity() };
            if let Err(error) = broker.change_identities(own).await {
                tracing::warn!("cannot mark the logs as this node's: {error}");
            }
        });
        self.on_every_shard(move |broker: &Broker| {
            broker.0.node.set(node);
            ready(())
        })
        .await;

        let (broker, staying) = (self.clone(), agent.clone());
        self.io().spawn(async move {
            let refusal = staying.stay().await;
            broker.io().halt(EntryError::from(refusal)).await
        });
        self.publish(agent.next_metadata(Edition::default()).await).await;
        self.on_every_shard(|broker: &Broker| {
            broker.report_strangers();
            ready(())
        })
        .await;
        self.watch_disk().await;
        let (broker, agent) = (self.clone(), agent.clone());
        self.io().spawn(async move {
            loop {
                broker.publish(agent.next_metadata(broker.0.published.get()).await).await;
            }
        });
        if !self.metadata().is_alone() && self.settings().peers.is_none() {
            tracing::warn!(
                "this node is in a cluster: give it --peers, or it will found another if its disk is replaced"
            );
        }
        self.learn_latest().await
    }

    /// Waits briefly for what the node has missed, so that it takes no writes for a partition that has
    /// been deleted or given to another.
    async fn learn_latest(&self) -> Result<(), ServiceError> {
        let (io, agent) = (self.io(), self.agent());
        let (deadline, is_alone) = (io.now() + CONTROLLER_PATIENCE, self.metadata().is_alone());
        while !(is_alone && agent.is_recorded()) && io.now() < deadline {
            match agent.check_in(deadline).await {
                Ok(edition) => {
                    let is_published =
                        self.0.publication.until(|| self.0.published.get() >= edition);
                    io.before(io.now() + CATCH_UP_PATIENCE, is_published).await;
                    break;
                }
                Err(error) if !error.is_passing() => return Err(EntryError::from(error).into()),
                Err(_) if is_alone => break,
                Err(_) => io.sleep(READINESS_CHECK).await,
            }
        }
        Ok(())
    }

    /// Waits, within limits, until the cluster counts on this node again, so that the next one can be
    /// restarted. A new cluster waits for all its founders.
    pub async fn until_ready(&self) {
        let wait = |broker: &Broker| broker.clone().catch_up();
        self.begin_on(self.home_shard(), wait).await.await
    }

    async fn catch_up(self) {
        let (io, agent, began) = (self.io(), self.agent(), self.io().now());
        let founders = self.0.peers.greeting().map_or(0, |greeting| greeting.peers.len());
        let is_ready = |metadata: &Metadata| {
            let is_caught_up = |group: &Group| {
                let mut own = group
                    .settled
                    .members
                    .iter()
                    .filter(|it| metadata.local_sites().place_of(it).is_some());
                own.all(|member| group.in_sync.contains(&member.replica))
                    || !group.settled.has_majority(|member| metadata.is_online(member))
            };
            let is_founded =
                metadata.nodes().len() >= founders || io.now() >= began + CONTROLLER_PATIENCE;
            let voters = metadata.seats().settled.voters().count();
            let has_voters = voters >= 3
                || metadata.nodes().iter().filter(|it| it.is_up && it.is_open()).count() < 3;
            is_founded
                && (metadata.is_alone()
                    || !agent.has_controller()
                    || has_voters
                        && metadata.node(self.node_id()).is_some_and(|node| node.is_up)
                        && is_caught_up(metadata.seats())
                        && metadata.groups().all(|(_, group)| is_caught_up(group)))
        };
        while !is_ready(&Arc::clone(&self.metadata())) && io.now() < began + CATCH_UP_PATIENCE {
            let published = self.0.published.get();
            let next = self.0.publication.until(|| self.0.published.get() > published);
            io.before(io.now() + READINESS_CHECK, next).await;
        }
    }

    /// Hands this shard's leaderships over to other nodes.
    pub async fn leave(&self) {
        if !self.metadata().is_alone() {
            join_all(self.0.stores.iter().map(|store| store.leave(HANDOVER_PATIENCE))).await;
        }
    }
}

/// A log that may have lost votes or entries must not go on in a cluster under the same name.
fn renewed(store: &Store, is_clustered: bool) -> Identity {
    let mut identity = store.log().identity();
    if std::mem::take(&mut identity.is_doubtful) && is_clustered {
        tracing::error!(
            "{:?} may have lost entries, so its replicas will be made anew from the other nodes",
            store.log().directory()
        );
        identity
            .former_sites
            .push(std::mem::replace(&mut identity.site, SiteId(store.io().random())));
        identity.former_sites.drain(..identity.former_sites.len().saturating_sub(MAX_FORMER_SITES));
    }
    identity
}
