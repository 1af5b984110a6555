//! What one node holds, whether or not the cluster counts on it.

use ringmq_record::{RaftIndex, ReplicaId, SiteId};
use ringmq_replica::{Member, Reach, Store};
use rkyv::{Archive, Deserialize, Serialize};

use crate::broker::Broker;
use crate::broker::remote::{Effect, Errand, Service};
use crate::cluster::Agent;
use crate::net::peer::Era;

#[derive(Archive, Serialize, Deserialize)]
pub(in crate::broker) struct Stock {
    pub has_controller: bool,
    /// How much of the metadata it has.
    pub era: Era,
    pub seat: Reach,
    pub sites: Vec<SiteId>,
    pub holdings: Vec<(ReplicaId, Holding)>,
}

#[derive(Archive, Serialize, Deserialize)]
pub(in crate::broker) struct Holding {
    /// Its log's, which differs from its member's if that log was damaged.
    pub site: SiteId,
    pub reach: Reach,
    pub applied: RaftIndex,
    /// The group's, as far as it has applied.
    pub voters: Vec<Member>,
    pub is_elected: bool,
}

#[derive(Archive, Serialize, Deserialize)]
pub(in crate::broker) struct TakeStock;

fn holding(store: &Store, site: SiteId, id: ReplicaId) -> Option<Holding> {
    Some(Holding {
        site,
        reach: store.reach(id)?,
        applied: store.applied(id)?,
        voters: store.membership(id)?.voters().copied().collect(),
        is_elected: store.status(id).is_some_and(|status| status.is_elected),
    })
}

impl Errand for TakeStock {
    type Answer = Stock;
    const SERVICE: Service = Service::TakeStock;
    const NEEDS_METADATA: bool = false;
    const EFFECT: Effect = Effect::None;

    async fn run(self, broker: &Broker) -> Stock {
        let list = async |broker: Broker| {
            let mut holdings = Vec::new();
            for store in &broker.0.stores {
                let site = store.log().identity().site;
                for id in store.replicas() {
                    holdings.extend(holding(store, site, id).map(|it| (id, it)));
                    broker.io().share_time().await;
                }
            }
            holdings
        };
        let holdings = broker.on_every_shard(move |broker: &Broker| list(broker.clone())).await;
        let ask = async |_: &Broker, agent: &Agent| (agent.has_controller(), agent.reach());
        let (has_controller, (era, seat)) = broker.with_agent(ask).await;
        let sites = broker.site_map().sites.0.to_vec();
        Stock {
            has_controller,
            era,
            seat,
            sites,
            holdings: holdings.into_iter().flatten().collect(),
        }
    }
}
