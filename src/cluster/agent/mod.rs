//! A node's part in the cluster. It lives on the shard whose log has the node's seat, and finds the
//! controller for all the others.

mod entry;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::or;
use ringmq_io::sync::Budget;
use ringmq_io::{Io, Moment};
use ringmq_log::format::archive::Stored;
use ringmq_record::{ProducerId, ReplicaId, Term};
use ringmq_replica::{AppendError, Leader, Member, Membership, Plan, Reach, Store};

pub use self::entry::EntryError;
use super::controller::Controller;
use super::format::{Assignment, Command, Edition, Force, GroupEdit, GroupKey};
use super::request::{Admission, Application, ChangeError, Reply, Request, Response};
use super::{Metadata, Seats};
use crate::config::{Endpoint, Settings};
use crate::net::peer::{CallError, Era, Peers};

/// The first byte of a call that is for [`Agent::answer`].
pub const CLUSTER_CALL: u8 = 0;

/// How long a request waits for a controller: less than clients wait for its answer.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(25);
/// How often a call looks whether another controller has been elected.
const SUCCESSION_CHECK: Duration = Duration::from_millis(100);

pub struct Agent {
    controller: Controller,
    /// What it asks to be known as.
    application: RefCell<Application>,
    /// `None` until it is a member.
    admission: Cell<Option<Admission>>,
    /// Earlier metadata does not know it as it is now.
    admitted_at: Cell<Edition>,
    /// What a controller had when it first answered this process.
    first_heard: Cell<Option<Edition>>,
    producer_ids: RefCell<Range<ProducerId>>,
    reserving: Budget,
}

impl Agent {
    /// `store` is the log of `application.home`. New replicas get ids above `last_stored_replica`.
    pub fn new(
        store: Store,
        seats: Seats,
        peers: Rc<Peers>,
        settings: Arc<Settings>,
        application: Application,
        last_stored_replica: ReplicaId,
    ) -> Rc<Self> {
        let io = store.io().clone();
        Rc::new(Self {
            controller: Controller::new(io, store, seats, peers, settings, last_stored_replica),
            application: application.into(),
            admission: Cell::new(None),
            admitted_at: Cell::default(),
            first_heard: Cell::new(None),
            producer_ids: RefCell::default(),
            reserving: Budget::new(1),
        })
    }

    fn io(&self) -> &Io {
        &self.controller.io
    }

    fn store(&self) -> &Store {
        &self.controller.store
    }

    fn seat(&self) -> ReplicaId {
        self.controller.seat.get()
    }

    pub fn admission(&self) -> Option<Admission> {
        self.admission.get()
    }

    /// All that the seat has applied, which shards may not have yet.
    pub fn metadata(&self) -> Arc<Metadata> {
        self.controller.metadata()
    }

    /// Waits for metadata after `edition` that knows this node, and that a restart will not undo.
    pub async fn next_metadata(&self, edition: Edition) -> Arc<Metadata> {
        let is_new =
            |it: &Arc<Metadata>| it.edition() > edition && it.edition() >= self.admitted_at.get();
        let changed = self.controller.seats.changed();
        let metadata = changed.until_some(|| Some(self.metadata()).filter(is_new)).await;
        self.store().set_goal(self.seat(), metadata.seats().goal(self.seat(), 1));
        // A replica that this deletes would come back empty with older metadata, and vote again.
        if edition != Edition::default() || self.admitted_at.get() != Edition::default() {
            self.store().persist_commit(self.seat()).await;
        }
        metadata
    }

    /// Whether the seat has had all of the metadata at some time since this process started.
    pub fn has_caught_up(&self) -> bool {
        self.first_heard.get().is_some_and(|edition| self.metadata().edition() >= edition)
    }

    /// Whether some seat is known to lead.
    pub fn has_controller(&self) -> bool {
        self.controller.leader() != Leader::Unknown
    }

    /// Has the controller carry out a request, wherever it is. Its future is not to be dropped.
    pub async fn ask(&self, request: Request) -> Response {
        self.ask_until(&request, self.io().now() + PATIENCE).await
    }

    async fn ask_until(&self, request: &Request, deadline: Moment) -> Response {
        loop {
            let response = self.ask_once(request, deadline).await;
            if !matches!(response.outcome, Err(ChangeError::NoController))
                || self.io().now() >= deadline
            {
                return response;
            }
            self.io().sleep(RETRY).await;
        }
    }

    async fn ask_once(&self, request: &Request, deadline: Moment) -> Response {
        let leader = self.controller.leader();
        let endpoint = match leader {
            Leader::This => return self.controller.handle(request.clone()).await,
            Leader::Other(seat, _) => self.endpoint_of(seat),
            Leader::Unknown => None,
        };
        let Some(endpoint) = endpoint else { return ChangeError::NoController.into() };
        let is_replaced = async {
            while self.controller.leader() == leader {
                self.io().sleep(SUCCESSION_CHECK).await;
            }
            // One that has only handed over still answers.
            self.io().sleep(SUCCESSION_CHECK).await;
            ChangeError::from(AppendError::Undecided).into()
        };
        or(self.call(&endpoint, request, false, deadline), is_replaced).await
    }

    fn endpoint_of(&self, seat: ReplicaId) -> Option<Endpoint> {
        let metadata = self.metadata();
        metadata.node(metadata.seats().member(seat)?.node)?.profile.endpoints.peer.clone()
    }

    /// With `may_forward`, any member will do.
    async fn call(
        &self,
        to: &Endpoint,
        request: &Request,
        may_forward: bool,
        deadline: Moment,
    ) -> Response {
        let parts = vec![
            Bytes::from_static(&[CLUSTER_CALL]),
            (request.clone(), may_forward).encode().into(),
        ];
        let undecided = || ChangeError::from(AppendError::Undecided).into();
        match self.controller.peers.call(to, parts, deadline).await {
            Ok(answer) => Response::decode(&answer).unwrap_or_else(|_| undecided()),
            Err(CallError::NotSent(_)) => ChangeError::NoController.into(),
            Err(CallError::Unanswered) => undecided(),
        }
    }

    /// Answers another node's call. Its future is not to be dropped.
    pub async fn answer(&self, call: &[u8]) -> Option<Bytes> {
        let (request, may_forward): (Request, bool) = Stored::decode(call).ok()?;
        let response = match may_forward {
            _ if self.admission().is_none() => ChangeError::NoController.into(),
            true => self.ask_once(&request, self.io().now() + PATIENCE).await,
            false => self.controller.handle(request).await,
        };
        Some(response.encode().into())
    }

    /// An id that no producer has had, on any node, before or after any restart.
    pub async fn new_producer_id(&self) -> Result<ProducerId, ChangeError> {
        // One deadline for all who wait in turn.
        let deadline = self.io().now() + PATIENCE;
        let _turn = self.reserving.acquire(1).await;
        if self.producer_ids.borrow().is_empty() {
            match self.ask_until(&Request::ReserveProducerIds, deadline).await.outcome? {
                Reply::ProducerIds(ids) => drop(self.producer_ids.replace(ids)),
                _ => return Err(ChangeError::NoController),
            }
        }
        let ids = &mut *self.producer_ids.borrow_mut();
        ids.start.0 += 1;
        Ok(ProducerId(ids.start.0 - 1))
    }

    /// How much of the metadata this node has.
    pub fn reach(&self) -> (Era, Reach) {
        (self.metadata().era(), self.store().reach(self.seat()).unwrap_or_default())
    }

    /// Makes this node's seat the only one, and so the controller. The others get new seats when
    /// they next meet it. What the metadata's group committed without this seat is lost.
    pub async fn force_seat(&self) -> Result<(), ChangeError> {
        let (seat, store) = (self.seat(), self.store());
        let node = self.admission().ok_or(ChangeError::NoController)?.node;
        let only =
            Member { replica: seat, node, site: self.application.borrow().home, votes: true };
        let (metadata, known) = (self.metadata(), store.membership(seat).unwrap_or_default());
        let fence = metadata.ledger.seat_fence().max(known.fence);
        // Above any plan in the entries that are not applied yet.
        let plan = Plan(metadata.ledger.last_plan.max(known.plan).0 + (1 << 31));
        let after_term = Term(self.reach().1.last_term.max(metadata.seats().revision.term).0);
        store.force(seat, Membership { plan, fence, members: vec![only] }, after_term).await;

        let assignment = Assignment { plan, members: vec![only], ..Assignment::default() };
        let force = GroupEdit::Force(assignment, Force { fence, after_term });
        let era = Era(self.metadata().era().0 + 1);
        self.controller
            .commit(vec![Command::EditGroup(GroupKey::Seats, force), Command::BeginEra(era)])
            .await?;
        self.admit(
            Admission { cluster: metadata.cluster_id(), era, node, seat },
            Edition::default(),
        );
        tracing::warn!("this node's copy of the metadata has been forced on the cluster");
        Ok(())
    }
}
