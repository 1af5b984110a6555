//! Keeps each shard's replicas as the metadata says, and tells the controller what they have to say.

use std::collections::BTreeMap;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_record::ReplicaId;
use ringmq_replica::{Membership, Store};

use super::Broker;
use crate::cluster::{
    Group, GroupKey, Metadata, OFFSETS_TOPIC, Place, Report, Request, Topic, is_seat,
};

/// How often a wait for elections checks whether the disk is full, so that they cannot happen.
const FULL_DISK_CHECK: Duration = Duration::from_millis(100);
const REPORTS_AT_ONCE: usize = 4096;
/// Lets news gather, as each report is a write on every node.
const REPORT_PAUSE: Duration = Duration::from_millis(10);

impl Broker {
    /// Brings metadata to every shard. New replicas are started on all of them before any tells a
    /// client of those.
    pub(super) async fn publish(&self, metadata: Arc<Metadata>) {
        let new = metadata.clone();
        self.on_every_shard(move |broker: &Broker| broker.clone().host_changed(new)).await;
        let new = metadata.clone();
        self.on_every_shard(move |broker: &Broker| {
            broker.install(new);
            ready(())
        })
        .await;
        self.0.published.set(metadata.edition());
        self.0.publication.notify();
    }

    /// This shard's replicas of a group.
    pub(super) fn own_places(&self, group: &Group) -> impl Iterator<Item = Place> {
        let places = group.members().filter_map(|member| self.site_map().sites.place_of(member));
        places.filter(|place| self.owner(*place) == self.0.router.here())
    }

    async fn host_changed(self, new: Arc<Metadata>) {
        let (old, mut alone) = (self.0.hosting.replace(new.clone()), BTreeMap::new());
        // A cluster of one records no leaders, so it has some to catch up on when it grows.
        // Metadata that was forced may have missed some.
        let is_behind = old.is_alone() && !new.is_alone() || old.era() != new.era();
        let followed = if is_behind { Arc::default() } else { old };
        for topic in new.topics_changed_since(&followed) {
            let known = followed.topic_by_id(topic.id());
            for (index, partition) in topic.changed_since(known) {
                for place in self.own_places(&partition.group) {
                    let key = GroupKey::Partition(topic.id(), index);
                    let is_new = self.0.hosted.borrow_mut().insert(place.replica, key).is_none();
                    self.host(place, &partition.group, topic).await;
                    self.0.queues.note_changed(place.replica);
                    if is_behind {
                        self.store(place).repeat_news(place.replica);
                    }
                    alone.extend(
                        (is_new && partition.group.is_lone()).then_some((place.log, place)),
                    );
                    self.io().share_time().await;
                }
            }
        }
        // Replicas without others are elected in the order of their log, so its last will do.
        for place in alone.into_values() {
            let store = self.store(place);
            let mut elected = store.settled(place.replica);
            while !store.log().is_starved()
                && self.io().before(self.io().now() + FULL_DISK_CHECK, &mut elected).await.is_none()
            {
            }
        }
    }

    async fn host(&self, place: Place, group: &Group, topic: &Topic) {
        let (store, id) = (self.store(place), place.replica);
        if let Some(force) = group.force.as_deref().filter(|_| group.settled.has(id)) {
            let (plan, members) = (group.settled.plan, group.settled.members.clone());
            let membership = Membership { plan, fence: force.fence, members };
            Box::pin(store.force(id, membership, force.after_term)).await;
        }
        store.join(id, group.founders(id));
        if !group.is_lone() {
            store.set_goal(id, group.goal(id, topic.settings.min_insync_replicas));
            store.recorded(id, group.revision);
        }
    }

    fn install(&self, new: Arc<Metadata>) {
        let old = self.0.metadata.replace(Rc::new(new.clone()));
        self.apply_policies(&new, &old);
        if new.has_deletions_since(&old) {
            for store in &self.0.stores {
                for replica in store.replicas().into_iter().filter(|it| new.is_deleted(*it)) {
                    self.0.hosted.borrow_mut().remove(&replica);
                    store.delete(replica);
                    self.0.queues.note_changed(replica);
                }
            }
        }
        let node_rate = new
            .move_rate()
            .map_or(self.settings().replica_move_bytes_per_second, |rate| rate as usize);
        let rate = node_rate / self.site_map().sites.0.len();
        self.0.stores.iter().for_each(|store| store.set_transfer_rate(Some(rate)));
        if old.nodes() != new.nodes() || old.version() != new.version() || old.era() != new.era() {
            self.introduce(&new);
        }
        self.update_groups(&old);
        self.update_holding(&old);
        self.update_roster::<super::transactions::Coordinator>(&old);
        self.review_queues_since(&old);
        self.0.installed.notify();
    }

    /// Says which replicas on disk the first metadata does not know.
    pub(super) fn report_strangers(&self) {
        let metadata = self.metadata();
        let hosted = self.0.hosted.borrow();
        for store in self.0.stores.iter().filter(|it| it.log().identity().former_sites.is_empty()) {
            let mut strangers = store.replicas();
            strangers.retain(|id| {
                !is_seat(*id) && !hosted.contains_key(id) && !metadata.is_deleted(*id)
            });
            if let Some(first) = strangers.iter().min() {
                tracing::error!(
                    "{:?} holds {} replicas, from id {first}, that the metadata does not know; \
                     it is damaged, and their data is kept",
                    store.log().directory(),
                    strangers.len()
                );
            }
        }
    }

    /// Passes the changes of a store's replicas on to this shard's groups.
    pub(super) async fn follow_leadership_forever(self, store: Store) {
        loop {
            let changed = store.next_leadership_changes().await;
            if self.metadata().topic(OFFSETS_TOPIC).is_some() {
                self.0.groups.leadership_changed();
            }
            self.0.holding.leadership_changed();
            self.0.transactions.roster.leadership_changed();
            self.review_queues(changed);
        }
    }

    /// Tells the controller who leads, who is in sync and who is unfit, until it has recorded that.
    pub(super) async fn report_forever(self, store: Store) {
        loop {
            let news = store.next_news(REPORTS_AT_ONCE).await;
            let reports = self.reports(&store, &news);
            if !reports.is_empty() {
                if self.ask_controller(Request::Report(reports)).await.is_err() {
                    news.into_iter().for_each(|id| store.repeat_news(id));
                }
                self.io().sleep(REPORT_PAUSE).await;
            }
            self.io().share_time().await;
        }
    }

    fn reports(&self, store: &Store, replicas: &[ReplicaId]) -> Vec<(GroupKey, Report)> {
        let (metadata, hosted, mut reports) =
            (self.0.hosting.borrow(), self.0.hosted.borrow(), Vec::new());
        for (&id, &key) in replicas.iter().filter_map(|id| hosted.get_key_value(id)) {
            let Some(group) = metadata.group(key) else { continue };
            if metadata.is_alone() && group.change.is_none() && group.force.is_none() {
                continue;
            }
            let unfit = store.is_unfit(id).then_some(Report::IsUnfit(id));
            let news = store.standing(id).map(Report::Leads).into_iter().chain(unfit);
            reports.extend(news.filter(|report| group.is_news(report)).map(|report| (key, report)));
        }
        reports
    }
}
