//! Carries one store's frames. It opens a link to each site that it sends to, and each site that
//! sends to it opens another.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use ringmq_io::sync::{Promise, Signal, promise};
use ringmq_record::SiteId;
use ringmq_replica::Store;

use super::{Greeting, Link, MAX_FRAME_BYTES, Peers, Purpose, Refusal};
use crate::config::Endpoint;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A link that gets nothing through for this many peer timeouts is given up.
const PATIENCE: u32 = 2;

struct Inbound {
    endpoint: Option<Endpoint>,
    /// Dropping it ends the link.
    _hold: Promise<()>,
}

pub struct Carrier {
    peers: Rc<Peers>,
    store: Store,
    site: SiteId,
    peer_timeout: Duration,
    locate: Box<dyn Fn(SiteId) -> Option<Endpoint>>,
    /// Both are bounded by the cluster's sites.
    outbound: RefCell<BTreeSet<SiteId>>,
    inbound: RefCell<BTreeMap<SiteId, Inbound>>,
    greeted: Signal,
}

impl Carrier {
    /// `locate` says where the metadata has a site.
    pub fn start(
        peers: Rc<Peers>,
        store: Store,
        peer_timeout: Duration,
        locate: impl Fn(SiteId) -> Option<Endpoint> + 'static,
    ) -> Rc<Self> {
        let (site, locate) = (store.log().identity().site, Box::new(locate));
        let (outbound, inbound, greeted) = Default::default();
        let carrier =
            Rc::new(Self { peers, store, site, peer_timeout, locate, outbound, inbound, greeted });
        carrier.peers.io.spawn(carrier.clone().link_forever());
        carrier
    }

    pub fn site(&self) -> SiteId {
        self.site
    }

    async fn link_forever(self: Rc<Self>) {
        loop {
            let site = self.store.next_site().await;
            if self.outbound.borrow_mut().insert(site) {
                self.peers.io.spawn(self.clone().send_to(site));
            }
        }
    }

    fn heard_at(&self, site: SiteId) -> Option<Endpoint> {
        self.inbound.borrow().get(&site)?.endpoint.clone()
    }

    async fn send_to(self: Rc<Self>, site: SiteId) {
        let (io, mut pause) = (&self.peers.io, SHORTEST_PAUSE);
        while self.store.knows_site(site) {
            let was_heard = self.heard_at(site).is_some();
            let purpose = Purpose::Replicate { from: self.site, to: site };
            if let Some(endpoint) = self.heard_at(site).or_else(|| (self.locate)(site))
                && let Ok((link, _)) = self.peers.connect(&endpoint, purpose).await
            {
                self.send_over(&*link, site).await;
                pause = SHORTEST_PAUSE;
            }
            let is_back = self.greeted.until(|| !was_heard && self.heard_at(site).is_some());
            io.before(io.now() + pause, is_back).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
        self.outbound.borrow_mut().remove(&site);
    }

    async fn send_over(&self, link: &dyn Link, site: SiteId) {
        let sending = async {
            while let Some(frame) = self.store.next_frame(site).await
                && link.send(frame).await.is_ok()
            {}
        };
        let closed = async { drop(link.receive(0).await) };
        or(sending, or(closed, self.until_failing(|| self.store.is_in_touch(site)))).await;
    }

    async fn until_failing(&self, works: impl Fn() -> bool) {
        let mut failures = 0;
        while failures < PATIENCE {
            self.peers.io.sleep(self.peer_timeout).await;
            failures = if works() { 0 } else { failures + 1 };
        }
    }

    /// A copy of a running node's directory would vote a second time in its name.
    pub fn admit(&self, site: SiteId, greeting: &Greeting) -> Result<(), Refusal> {
        let is_rival = |known: &Endpoint| Some(known) != greeting.endpoint.as_ref();
        let known = match site == self.site {
            true => self.peers.greeting().and_then(|own| own.endpoint),
            false => self.heard_at(site).filter(|_| self.store.is_in_touch(site)),
        };
        match known.filter(is_rival).zip(greeting.credentials) {
            Some((endpoint, credentials)) => Err(Refusal::Duplicate(credentials.node, endpoint)),
            None => Ok(()),
        }
    }

    /// Gives the store what `site` sends, until the link ends or a newer one replaces it.
    pub async fn receive_over(&self, link: &dyn Link, site: SiteId, greeting: Greeting) {
        let (hold, replaced) = promise();
        self.inbound
            .borrow_mut()
            .insert(site, Inbound { endpoint: greeting.endpoint, _hold: hold });
        self.greeted.notify();
        let has_received = Cell::new(false);
        let receiving = async {
            while let Ok(frame) = link.receive(MAX_FRAME_BYTES).await {
                has_received.set(true);
                if let Err(error) = self.store.receive(site, &frame) {
                    return self.peers.complain(format!("hung up on {}: {error}", link.origin()));
                }
                drop(frame);
                self.store.until_receptive().await;
            }
        };
        let ended = async {
            or(receiving, self.until_failing(|| has_received.take())).await;
            self.inbound.borrow_mut().remove(&site);
            self.store.disconnected(site);
        };
        or(async { replaced.await.unwrap_or_default() }, ended).await;
    }
}
