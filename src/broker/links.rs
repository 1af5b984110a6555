//! Serves the links that other nodes open.

use bytes::Bytes;
use ringmq_record::SiteId;

use super::Broker;
use crate::cluster::CLUSTER_CALL;
use crate::net::ShardId;
use crate::net::peer::{Link, Purpose, Refusal};

impl Broker {
    /// The shard that serves a link for `site`, or one for none. `None` while the node starts.
    pub fn shard_for_link(&self, site: Option<SiteId>) -> Option<ShardId> {
        let map = self.0.site_map.get()?;
        Some(self.shard_of(site.and_then(|site| map.sites.log_of(site)).unwrap_or(map.home)))
    }

    /// Serves a link until either side ends it.
    pub async fn serve_link(self, link: Box<dyn Link>) {
        let carriers = || self.0.carriers.get().into_iter().flatten();
        let carrier = |site| carriers().find(|carrier| carrier.site() == site);
        let veto = |greeting: &_, purpose| match purpose {
            Purpose::Replicate { from, to } => {
                carrier(to).ok_or(Refusal::NoSuchSite)?.admit(from, greeting)
            }
            _ => Ok(()),
        };
        match self.0.peers.greet(&*link, veto).await {
            Some((greeting, Purpose::Replicate { from, to })) => {
                if let Some(carrier) = carrier(to) {
                    carrier.receive_over(&*link, from, greeting).await;
                }
            }
            Some((_, Purpose::Call)) => {
                let answer = async |call| self.answer_call(call, &*link).await;
                self.0.peers.serve_calls(&*link, answer).await;
            }
            Some((_, Purpose::Probe)) | None => {}
        }
    }

    /// The first byte of a call picks the service.
    async fn answer_call(&self, call: Bytes, link: &dyn Link) -> Option<Vec<Bytes>> {
        let agent = self.0.agent.get()?;
        let answer = match call.split_first()? {
            (&CLUSTER_CALL, request) => agent.answer(request).await,
            (&service, errand) => self.run_errand(service, errand, link).await,
        };
        Some(vec![answer?])
    }
}
