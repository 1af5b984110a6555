//! A shard's session with one log of some node, for all its workers whose partitions that log leads.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ringmq_record::{NodeId, SiteId};

use super::protocol::{COLLECTION_TIME, Call, Incarnation, News, SessionId};
use super::tie::{Sent, Tie};
use super::{HolderId, QueueError};
use crate::broker::Broker;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// So that one partition that is slow to commit does not hold up all the others.
const UPDATES_AT_ONCE: usize = 4;
const TIES_PER_UPDATE: usize = 256;
const COLLECTION_BYTES: usize = 1 << 20;
pub const LEAST_COLLECTION_BYTES: usize = 16 << 10;

pub struct Route {
    broker: Broker,
    pub node: NodeId,
    site: SiteId,
    session: SessionId,
    is_new: Cell<bool>,
    ties: RefCell<BTreeMap<(HolderId, i32), Rc<Tie>>>,
    /// Those with changes, each once.
    listed: RefCell<Vec<(Rc<Tie>, Incarnation)>>,
    pushers: Cell<usize>,
    is_about_to_push: Cell<bool>,
}

impl Broker {
    /// Puts a tie on the route to its leader. Without a controller, the metadata misses elections,
    /// so odd attempts try the replicas in turn.
    pub(super) fn find_route(&self, tie: &Rc<Tie>, attempt: usize) {
        let metadata = self.metadata();
        let group = tie.key.partition(&metadata).map(|partition| &partition.group);
        let Some(group) =
            group.filter(|_| self.standing_rules(tie.key.topic, &tie.subscription).is_some())
        else {
            return tie.end(Some(QueueError::Gone));
        };
        let leader =
            group.leader.and_then(|id| group.member(id)).filter(|_| attempt.is_multiple_of(2));
        let next = group.members().nth(attempt / 2 % group.members().count().max(1));
        let Some(member) = leader.or(next) else { return tie.end(Some(QueueError::Gone)) };
        let mut routes = self.0.queues.routes.borrow_mut();
        let route = routes
            .entry(member.site)
            .or_insert_with(|| Route::open(self, member.node, member.site));
        route.ties.borrow_mut().insert((tie.holder, tie.key.index), tie.clone());
        tie.join(route);
    }

    pub(super) fn find_route_soon(&self, tie: Rc<Tie>, attempt: usize) {
        let broker = self.clone();
        self.io().spawn(async move {
            broker.io().sleep((RETRY_PAUSE * attempt.min(100) as u32).min(LONGEST_PAUSE)).await;
            if !tie.is_over() {
                broker.find_route(&tie, attempt);
            }
        });
    }
}

impl Route {
    fn open(broker: &Broker, node: NodeId, site: SiteId) -> Rc<Self> {
        let (ties, listed, pushers, is_about_to_push) = Default::default();
        let (session, is_new) = (SessionId(broker.io().random()), Cell::new(true));
        let route = Rc::new(Self {
            broker: broker.clone(),
            node,
            site,
            session,
            is_new,
            ties,
            listed,
            pushers,
            is_about_to_push,
        });
        broker.io().spawn(route.clone().pull());
        route
    }

    fn call(&self) -> Call {
        Call { session: self.session, site: self.site, is_new: self.is_new.get() }
    }

    pub fn ties(&self) -> Vec<Rc<Tie>> {
        self.ties.borrow().values().cloned().collect()
    }

    pub fn leave(&self, tie: &Tie) {
        self.ties.borrow_mut().remove(&(tie.holder, tie.key.index));
    }

    /// What either side has sent may be lost, so every tie attaches again.
    fn close(&self) {
        self.broker.0.queues.routes.borrow_mut().retain(|_, route| route.session != self.session);
        self.listed.take();
        self.ties.take().values().for_each(|tie| tie.detach(tie.address().incarnation));
    }

    /// The update is made once the tasks that are runnable now have had their turns.
    pub fn list(self: &Rc<Self>, tie: Rc<Tie>, incarnation: Incarnation) {
        self.listed.borrow_mut().push((tie, incarnation));
        if self.pushers.get() < UPDATES_AT_ONCE && !self.is_about_to_push.replace(true) {
            self.pushers.set(self.pushers.get() + 1);
            self.broker.io().spawn(self.clone().push());
        }
    }

    async fn push(self: Rc<Self>) {
        self.is_about_to_push.set(false);
        while !self.listed.borrow().is_empty() {
            let count = self.listed.borrow().len().min(TIES_PER_UPDATE);
            let listed: Vec<_> = self.listed.borrow_mut().drain(..count).collect();
            let made = listed.into_iter().filter_map(|(tie, incarnation)| {
                tie.next_update(incarnation).map(|(update, sent)| (update, (tie, sent)))
            });
            let (updates, ties): (Vec<_>, Vec<_>) = made.unzip();
            match self.broker.update_anywhere(self.node, self.call(), updates).await {
                Some(answers) if answers.len() == ties.len() => {
                    self.is_new.set(false);
                    for ((tie, sent), answer) in ties.into_iter().zip(answers) {
                        if tie.may_be_overtaken(sent) {
                            self.broker.io().spawn(self.clone().retract(tie.clone(), sent));
                        }
                        tie.answered(sent, answer);
                    }
                }
                _ => self.close(),
            }
        }
        self.pushers.set(self.pushers.get() - 1);
    }

    /// Otherwise a worker that has left would have consumers for as long as this session lasts.
    async fn retract(self: Rc<Self>, tie: Rc<Tie>, sent: Sent) {
        let retraction = vec![tie.retraction(sent).await];
        if self.broker.update_anywhere(self.node, self.call(), retraction).await.is_none() {
            self.close();
        }
    }

    async fn pull(self: Rc<Self>) {
        let (io, queues) = (self.broker.io(), &self.broker.0.queues);
        while !self.ties.borrow().is_empty() {
            if queues.inboxes.available() < LEAST_COLLECTION_BYTES {
                io.before(
                    io.now() + COLLECTION_TIME,
                    queues.inboxes.acquire(LEAST_COLLECTION_BYTES),
                )
                .await;
            }
            let max_bytes = queues.inboxes.available().min(COLLECTION_BYTES);
            let Some(news) = self.broker.collect_anywhere(self.node, self.call(), max_bytes).await
            else {
                break;
            };
            self.is_new.set(false);
            for news in news {
                let (News::Delivered(address, ..) | News::Detached(address)) = news;
                let tie = self.ties.borrow().get(&(address.holder, address.key.index)).cloned();
                match (tie, news) {
                    (Some(tie), News::Delivered(_, id, parcel)) => {
                        tie.deliver(address.incarnation, id, parcel)
                    }
                    (Some(tie), News::Detached(_)) => tie.detach(address.incarnation),
                    (None, _) => {}
                }
            }
            self.broker.recall_if_short();
            io.share_time().await;
        }
        self.close();
    }
}
