//! Gives each holding partition that a shard leads a keeper, for as long as its term lasts.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::sync::{Budget, Signal};
use ringmq_record::Term;
use ringmq_replica::Leader;

use super::Inquirer;
use super::journal::Journal;
use super::keeper::Keeper;
use crate::broker::remote::{Fault, FaultKind, PartitionKey};
use crate::broker::{Broker, PartitionError, locate};
use crate::cluster::{HOLDING_TOPIC, Metadata, Place};

const LOAD_PATIENCE: Duration = Duration::from_secs(4);
/// By then the damage may have been repaired from another replica.
const RELOAD_PAUSE: Duration = Duration::from_secs(2);

/// A replica's lead in one term, and its keeper once that is loaded.
type Post = ((Place, Term), Option<Rc<Keeper>>);

/// One shard's part in holding messages.
pub struct Holding {
    posts: RefCell<BTreeMap<i32, Post>>,
    staffed: Signal,
    is_outdated: Cell<bool>,
    outdated: Signal,
    pub(super) inquirer: OnceCell<Box<Inquirer>>,
    /// For the records taken out of producers' batches.
    pub(super) intake: Budget,
    pub(super) shipments: Budget,
    /// Destinations that do not answer must not take the memory of those that do.
    pub(super) failing_shipments: Budget,
}

impl Holding {
    pub fn new(bytes: usize) -> Self {
        let (posts, staffed, is_outdated, outdated, inquirer) = Default::default();
        let [intake, shipments, failing_shipments] = [2, 4, 16].map(|it| Budget::new(bytes / it));
        Self {
            posts,
            staffed,
            is_outdated,
            outdated,
            inquirer,
            intake,
            shipments,
            failing_shipments,
        }
    }

    pub fn leadership_changed(&self) {
        self.is_outdated.set(true);
        self.outdated.notify();
    }
}

impl Broker {
    /// Call it when this shard's metadata has replaced `old`.
    pub(in crate::broker) fn update_holding(&self, old: &Metadata) {
        if self.metadata().topic(HOLDING_TOPIC).is_some() {
            if old.topic(HOLDING_TOPIC).is_none() {
                self.io().spawn(self.clone().staff_forever());
            }
            self.0.holding.leadership_changed();
        }
    }

    /// The holding partitions that this shard leads, and has applied all of.
    fn led_holding_partitions(&self) -> BTreeMap<i32, (Place, Term)> {
        let metadata = self.metadata();
        let partitions = metadata.topic(HOLDING_TOPIC).into_iter().flat_map(|it| it.partitions());
        let lead = |place: Place| {
            let status = self.store(place).status(place.replica).filter(|it| it.is_elected)?;
            Some((place, status.term))
        };
        (0..)
            .zip(partitions)
            .filter_map(|(index, it)| Some((index, self.own_places(&it.group).find_map(lead)?)))
            .collect()
    }

    async fn staff_forever(self) {
        let holding = &self.0.holding;
        loop {
            holding.outdated.until(|| holding.is_outdated.take()).await;
            let (led, mut posts) = (self.led_holding_partitions(), holding.posts.borrow_mut());
            let ended = posts.extract_if(.., |index, (lead, _)| led.get(index) != Some(lead));
            ended.filter_map(|(_, (_, keeper))| keeper).for_each(|keeper| keeper.dismiss());
            for (index, lead) in led {
                posts.entry(index).or_insert_with(|| {
                    self.io().spawn(self.clone().staff(index, lead));
                    (lead, None)
                });
            }
            holding.staffed.notify();
        }
    }

    async fn staff(self, index: i32, lead @ (place, term): (Place, Term)) {
        let holding = &self.0.holding;
        let is_wanted = || holding.posts.borrow().get(&index).is_some_and(|post| post.0 == lead);
        while is_wanted() {
            let journal = Journal::new(self.store(place).clone(), place, term);
            match Keeper::load(self.clone(), index, journal).await {
                Ok(keeper) if is_wanted() => {
                    holding.posts.borrow_mut().insert(index, (lead, Some(keeper)));
                    return holding.staffed.notify();
                }
                Ok(keeper) => keeper.dismiss(),
                Err(PartitionError::NotLeader) => {}
                Err(error) => self.0.peers.complain(format!(
                    "the messages in partition {index} of {HOLDING_TOPIC} cannot be released: {error}"
                )),
            }
            self.io().sleep(RELOAD_PAUSE).await;
        }
    }

    /// Runs `work` on the shard that leads a holding partition, once that is loaded.
    pub(in crate::broker) async fn with_keeper<T: Send + 'static>(
        &self,
        partition: PartitionKey,
        work: impl AsyncFnOnce(Rc<Keeper>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let metadata = self.metadata();
        let topic = metadata.topic_by_id(partition.topic).ok_or(PartitionError::NotLeader)?;
        if topic.name() != HOLDING_TOPIC {
            return Err(Fault::new(FaultKind::OutOfRange, "no such message is held"));
        }
        let place = locate(topic, partition.index)?;
        let work = move |broker: &Broker| {
            let broker = broker.clone();
            async move { work(broker.keeper_of(partition.index, place).await?).await }
        };
        self.begin_on(self.owner(place), work).await.await
    }

    async fn keeper_of(&self, index: i32, place: Place) -> Result<Rc<Keeper>, Fault> {
        let (io, holding) = (self.io(), &self.0.holding);
        let found = || {
            let status = self.store(place).status(place.replica);
            if status.is_none_or(|status| status.leader != Leader::This) {
                return Some(Err(PartitionError::NotLeader.into()));
            }
            let keeper = holding.posts.borrow().get(&index)?.1.clone()?;
            keeper.journal.status().is_ok().then_some(Ok(keeper))
        };
        let found = io.before(io.now() + LOAD_PATIENCE, holding.staffed.until_some(found)).await;
        found.unwrap_or_else(|| {
            let message = format!("partition {index} of {HOLDING_TOPIC} is not loaded yet");
            Err(Fault::new(FaultKind::Loading, message))
        })
    }
}
