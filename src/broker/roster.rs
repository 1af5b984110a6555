//! Gives each partition of an internal topic that a shard leads an officer, for as long as the term lasts.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::sync::Signal;
use ringmq_log::Unreadable;
use ringmq_log::format::archive::Undecodable;
use ringmq_record::{Offset, Term};
use ringmq_replica::Leader;

use super::remote::{Fault, FaultKind};
use super::routing::Outcome;
use super::tenure::Tenure;
use super::{Broker, PartitionError, locate};
use crate::cluster::{Metadata, Place};

const LOAD_PATIENCE: Duration = Duration::from_secs(4);
/// By then the damage may have been repaired from another replica.
const RELOAD_PAUSE: Duration = Duration::from_secs(2);

/// The state machine of one partition, at its leader.
pub trait Officer: Sized + 'static {
    const TOPIC: &str;

    fn roster(broker: &Broker) -> &Roster<Self>;

    /// Reads the partition, and begins its work.
    fn load(
        broker: Broker,
        index: i32,
        tenure: Rc<Tenure>,
    ) -> impl Future<Output = Outcome<Rc<Self>>>;
}

/// A replica's lead in one term, and its officer once that is loaded.
type Post<O> = (Rc<Tenure>, Option<Rc<O>>);

pub struct Roster<O> {
    posts: RefCell<BTreeMap<i32, Post<O>>>,
    staffed: Signal,
    is_outdated: Cell<bool>,
    outdated: Signal,
}

impl<O> Default for Roster<O> {
    fn default() -> Self {
        let (posts, staffed, is_outdated, outdated) = Default::default();
        Self { posts, staffed, is_outdated, outdated }
    }
}

impl<O> Roster<O> {
    /// Those that are loaded.
    pub fn officers(&self) -> Vec<Rc<O>> {
        self.posts.borrow().values().filter_map(|(_, officer)| officer.clone()).collect()
    }

    pub fn leadership_changed(&self) {
        self.is_outdated.set(true);
        self.outdated.notify();
    }
}

impl Broker {
    /// Says why a record of an internal topic keeps its partition out of service.
    pub(super) fn cannot_decode(
        &self,
        topic: &str,
        partition: i32,
        offset: Offset,
        error: Undecodable,
    ) -> Unreadable {
        let complaint = format!("the record at offset {offset} of {topic}/{partition}: {error}");
        self.0.peers.complain(complaint);
        Unreadable(offset)
    }

    /// Call it when this shard's metadata has replaced `old`.
    pub(super) fn update_roster<O: Officer>(&self, old: &Metadata) {
        if self.metadata().topic(O::TOPIC).is_some() {
            if old.topic(O::TOPIC).is_none() {
                self.io().spawn(self.clone().staff_forever::<O>());
            }
            O::roster(self).leadership_changed();
        }
    }

    /// The partitions that this shard leads, and has applied all of.
    fn led_partitions(&self, topic: &str) -> BTreeMap<i32, (Place, Term)> {
        let metadata = self.metadata();
        let partitions = metadata.topic(topic).into_iter().flat_map(|it| it.partitions());
        let lead = |place: Place| {
            let status = self.store(place).status(place.replica).filter(|it| it.is_elected)?;
            Some((place, status.term))
        };
        (0..)
            .zip(partitions)
            .filter_map(|(index, it)| Some((index, self.own_places(&it.group).find_map(lead)?)))
            .collect()
    }

    async fn staff_forever<O: Officer>(self) {
        let roster = O::roster(&self);
        loop {
            roster.outdated.until(|| roster.is_outdated.take()).await;
            let (led, mut posts) = (self.led_partitions(O::TOPIC), roster.posts.borrow_mut());
            let is_over =
                |index: &i32, (it, _): &mut Post<O>| led.get(index) != Some(&(it.place, it.term));
            posts.extract_if(.., is_over).for_each(|(_, (tenure, _))| tenure.end());
            for (index, (place, term)) in led {
                posts.entry(index).or_insert_with(|| {
                    let tenure = Tenure::new(self.store(place).clone(), place, term);
                    self.io().spawn(self.clone().staff::<O>(index, tenure.clone()));
                    (tenure, None)
                });
            }
            roster.staffed.notify();
        }
    }

    async fn staff<O: Officer>(self, index: i32, tenure: Rc<Tenure>) {
        let roster = O::roster(&self);
        while !tenure.is_over() {
            match O::load(self.clone(), index, tenure.clone()).await {
                Ok(officer) if !tenure.is_over() => {
                    roster.posts.borrow_mut().insert(index, (tenure, Some(officer)));
                    return roster.staffed.notify();
                }
                Ok(_) | Err(PartitionError::NotLeader) => {}
                Err(error) => self.0.peers.complain(format!(
                    "partition {index} of {} is out of service: {error}",
                    O::TOPIC
                )),
            }
            self.io().sleep(RELOAD_PAUSE).await;
        }
    }

    /// Runs `work` on the shard that leads a partition, once that is loaded.
    pub(super) async fn with_officer<O: Officer, T: Send + 'static>(
        &self,
        index: i32,
        work: impl AsyncFnOnce(Rc<O>) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let place =
            locate(self.metadata().topic(O::TOPIC).ok_or(PartitionError::NotLeader)?, index)?;
        let work = move |broker: &Broker| {
            let broker = broker.clone();
            async move { Ok(work(broker.officer_of(index, place).await?).await) }
        };
        self.begin_on(self.owner(place), work).await.await
    }

    async fn officer_of<O: Officer>(&self, index: i32, place: Place) -> Result<Rc<O>, Fault> {
        let (io, roster) = (self.io(), O::roster(self));
        let found = || {
            let status = self.store(place).status(place.replica);
            if status.is_none_or(|status| status.leader != Leader::This) {
                return Some(Err(PartitionError::NotLeader.into()));
            }
            let posts = roster.posts.borrow();
            posts.get(&index).filter(|(tenure, _)| tenure.status().is_ok())?.1.clone().map(Ok)
        };
        if let Some(officer) = found() {
            return officer;
        }
        let found = io.before(io.now() + LOAD_PATIENCE, roster.staffed.until_some(found)).await;
        found.unwrap_or_else(|| {
            let message = format!("partition {index} of {} is not loaded yet", O::TOPIC);
            Err(Fault::new(FaultKind::Loading, message))
        })
    }
}
