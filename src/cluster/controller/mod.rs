//! The metadata's one writer, on the node whose seat leads. It checks each change against the
//! current state, and proposes it.

mod nodes;
mod orders;
mod queues;
mod topics;
mod topology;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_io::sync::Budget;
use ringmq_io::{Io, Moment};
use ringmq_log::format::archive::Versioned;
use ringmq_record::{NodeId, ProducerId, ReplicaId, Term};
use ringmq_replica::{AppendError, Leader, Store};

pub use self::topics::check_topic_name;
use super::format::{Command, Commands, Edition, GroupEdit, GroupKey, Report};
use super::placement::Layout;
use super::request::{ChangeError, Quorum, Reply, Request, Response};
use super::{Metadata, Seats, planner};
use crate::config::Settings;
use crate::net::peer::Peers;

const PRODUCER_IDS_PER_BLOCK: i64 = 1000;
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// How often a wait for the seat's election checks whether the disk is full, so that it cannot end.
const FULL_DISK_CHECK: Duration = Duration::from_millis(100);

/// The commands that carry a request out, and what to say once they are committed.
struct Decision {
    commands: Vec<Command>,
    reply: Reply,
    log: Vec<String>,
}

impl Decision {
    fn new(commands: Vec<Command>, reply: Reply) -> Self {
        Self { commands, reply, log: Vec::new() }
    }

    fn logged(mut self, line: String) -> Self {
        self.log.push(line);
        self
    }

    fn unless(self, check_only: bool) -> Self {
        if check_only { Self::new(Vec::new(), self.reply) } else { self }
    }
}

/// Every node has one, which acts while its seat leads.
pub(super) struct Controller {
    pub io: Io,
    pub store: Store,
    pub seats: Seats,
    pub seat: Cell<ReplicaId>,
    pub peers: Rc<Peers>,
    pub settings: Arc<Settings>,
    /// The highest replica id on disk, which damaged metadata may not know.
    last_stored_replica: ReplicaId,
    /// One change at a time, so that each is checked against all before it.
    turn: Budget,
    /// A node that has just joined is not taken for down before this.
    grace: RefCell<BTreeMap<NodeId, Moment>>,
}

impl Controller {
    pub fn new(
        io: Io,
        store: Store,
        seats: Seats,
        peers: Rc<Peers>,
        settings: Arc<Settings>,
        last_stored_replica: ReplicaId,
    ) -> Self {
        let (seat, grace, turn) = (Cell::default(), RefCell::default(), Budget::new(1));
        Self { io, store, seats, seat, peers, settings, last_stored_replica, turn, grace }
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.seats.metadata(self.seat.get())
    }

    pub fn leader(&self) -> Leader {
        self.store.status(self.seat.get()).map_or(Leader::Unknown, |status| status.leader)
    }

    fn elected_term(&self) -> Option<Term> {
        self.store.status(self.seat.get()).filter(|it| it.is_elected).map(|status| status.term)
    }

    fn layout<'a>(&self, metadata: &'a Metadata) -> Layout<'a> {
        Layout::of(metadata, self.last_stored_replica)
    }

    pub fn random_id(&self) -> u128 {
        // Kafka shows ids in Base64, and its tools would take a leading "-" for an option.
        (u128::from(self.io.random()) << 64 | u128::from(self.io.random())) >> 1 | 1 << 64
    }

    /// Decides on the latest state, and commits that. Its future is not to be dropped.
    async fn change(
        &self,
        decide: impl FnOnce(&Metadata) -> Result<Decision, ChangeError>,
    ) -> Result<Reply, ChangeError> {
        let _turn = self.turn.acquire(1).await;
        while self.elected_term().is_none() {
            if self.leader() != Leader::This {
                return Err(ChangeError::NoController);
            }
            if self.store.log().is_starved() {
                return Err(AppendError::DiskFull.into());
            }
            let elected = self.store.settled(self.seat.get());
            self.io.before(self.io.now() + FULL_DISK_CHECK, elected).await;
        }
        let Decision { commands, reply, log } = decide(&self.metadata())?;
        if !commands.is_empty() {
            let payload = Commands(commands).to_stored().into();
            match self.store.propose(self.seat.get(), payload) {
                Err(AppendError::NotLeader) => return Err(ChangeError::NoController),
                proposed => proposed?.await?,
            }
        }
        log.iter().for_each(|line| tracing::info!("{line}"));
        Ok(reply)
    }

    pub async fn commit(&self, commands: Vec<Command>) -> Result<(), ChangeError> {
        self.change(|_| Ok(Decision::new(commands, Reply::Done))).await.map(drop)
    }

    pub async fn handle(&self, request: Request) -> Response {
        let is_twin = match &request {
            Request::Join(application) => self.has_twin(application).await,
            _ => false,
        };
        let is_join = matches!(request, Request::Join(_));
        let decide = |metadata: &Metadata| match request {
            Request::Join(application) => self.admit(metadata, *application, is_twin),
            Request::Report(reports) => Ok(record(metadata, reports)),
            Request::Quorum => Ok(Decision::new(
                Vec::new(),
                Reply::Quorum(self.quorum().ok_or(ChangeError::NoController)?),
            )),
            Request::ReserveProducerIds => {
                let start = metadata.ledger.reserved_producer_ids;
                let end = ProducerId(start.0 + PRODUCER_IDS_PER_BLOCK);
                Ok(Decision::new(
                    vec![Command::ReserveProducerIds { end }],
                    Reply::ProducerIds(start..end),
                ))
            }
            Request::CreateTopic { topic, check_only } => {
                Ok(self.create_topic(metadata, topic)?.unless(check_only))
            }
            Request::AlterTopic { id, alteration, check_only } => {
                Ok(self.alter_topic(metadata, id, alteration)?.unless(check_only))
            }
            Request::AddPartitions { id, total, assignments, check_only } => {
                Ok(self.add_partitions(metadata, id, total, &assignments)?.unless(check_only))
            }
            Request::DeleteTopic(id) => self.delete_topic(metadata, id),
            Request::EnsureQueues { name, count } => self.ensure_queues(metadata, name, count),
            Request::ShapeQueues { name, queues } => self.shape_queues(metadata, name, queues),
            Request::NumberPartitions(id) => queues::number_partitions(metadata, id),
            Request::SetPopMode { group, topic, pops } => {
                queues::set_pop_mode(metadata, group, topic, pops)
            }
            Request::SetGroupSettings { group, settings } => {
                queues::set_group_settings(metadata, group, settings)
            }
            Request::Security(change) => {
                let commands = metadata.security().decide(*change)?.into_iter();
                let commands = commands.map(|command| Command::Security(command.into()));
                Ok(Decision::new(commands.collect(), Reply::Done))
            }
            Request::Topology(change) => self.change_topology(metadata, *change),
            Request::Order(orders) => Ok(self.carry_out(metadata, orders)),
            Request::SetDuty { node, duty, may_shrink } => {
                self.set_duty(metadata, node, duty, may_shrink)
            }
            Request::SetMoveRate(rate) => {
                Ok(Decision::new(vec![Command::SetMoveRate(rate)], Reply::Done))
            }
        };
        let mut outcome = self.change(decide).await;
        // A controller that has been deposed must neither end a node nor tell it that it is up to date.
        if is_join
            && !self.metadata().is_alone()
            && self.store.settled(self.seat.get()).await.is_err()
        {
            outcome = Err(ChangeError::NoController);
        }
        Response { outcome, edition: self.metadata().edition() }
    }

    fn quorum(&self) -> Option<Quorum> {
        let (seat, store) = (self.seat.get(), &self.store);
        let (membership, progress) = (store.membership(seat)?, store.progress(seat)?);
        let seats =
            progress.into_iter().filter_map(|(id, last)| Some((*membership.member(id)?, last)));
        Some(Quorum {
            leader: membership.member(seat)?.node,
            term: self.elected_term()?,
            committed: store.applied(seat)?,
            seats: seats.collect(),
        })
    }

    /// Records which nodes are up, and keeps the layout as it should be.
    pub async fn review_forever(&self) {
        let (mut reviewed, mut last_term) = (Edition::default(), None);
        loop {
            let has_work = || !self.metadata().is_alone() || self.metadata().layout != reviewed;
            self.seats.changed().until(has_work).await;
            self.io.sleep(REVIEW_INTERVAL).await;
            let term = self.elected_term();
            if std::mem::replace(&mut last_term, term) != term {
                self.metadata().nodes().iter().for_each(|node| self.give_grace(node.id));
            }
            if term.is_none() {
                continue;
            }
            let review = |metadata: &Metadata| {
                let mut decision = self.review_liveness(metadata);
                if decision.commands.is_empty() && metadata.layout != reviewed {
                    let copies = self.settings.default_replication_factor.into();
                    decision.commands = planner::plan(self.layout(metadata), copies);
                    decision.log = nodes::describe(metadata, &decision.commands);
                    if decision.commands.is_empty() {
                        reviewed = metadata.layout;
                    }
                }
                Ok(decision)
            };
            // What fails is decided again.
            self.change(review).await.ok();
        }
    }
}

fn record(metadata: &Metadata, reports: Vec<(GroupKey, Report)>) -> Decision {
    let is_news = |(key, report): &(GroupKey, Report)| {
        metadata.group(*key).is_some_and(|it| it.is_news(report))
    };
    let news = reports.into_iter().filter(is_news);
    let commands = news.map(|(key, report)| Command::EditGroup(key, GroupEdit::Report(report)));
    Decision::new(commands.collect(), Reply::Done)
}
