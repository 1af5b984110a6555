//! How a node becomes a member, and stays one: it founds a cluster, joins one, or resumes its seat.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_io::Moment;
use ringmq_record::{ClusterId, NodeId, ReplicaId};
use ringmq_replica::{AppendError, Member, Membership};

use super::{Agent, PATIENCE};
use crate::cluster::format::{Assignment, Command, Duty, Edition, GroupEdit, GroupKey, Node};
use crate::cluster::request::{Admission, ChangeError, Reply, Request, Response};
use crate::cluster::{FIRST_SEAT, is_seat};
use crate::config::Endpoint;
use crate::net::peer::{Credentials, Greeting, LinkError, Refusal};

const SEARCH_INTERVAL: Duration = Duration::from_millis(100);
/// The log says this often what an empty node is waiting for.
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
/// How long a member that starts waits to hear of a forced recovery that it has missed.
const STARTING_PATIENCE: Duration = Duration::from_millis(500);
/// Longer than other nodes pause between their attempts to reach this one.
const CLAIM_PATIENCE: Duration = Duration::from_millis(1500);
const MAX_CANDIDATES: usize = 512;
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A node that has a controller asks it this often whether it is still a member.
const CHECK_IN_INTERVAL: Duration = Duration::from_secs(5);

/// Why a node cannot take part.
#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("cannot join the node at {0}: {1}")]
    Refused(Endpoint, Refusal),
    #[error("{0}")]
    DifferentPeers(String),
    #[error("the cluster refuses this node: {0}")]
    NotAdmitted(#[from] ChangeError),
}

fn show(peers: &[Endpoint]) -> String {
    peers.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(",")
}

impl Agent {
    fn greeting(&self) -> Greeting {
        self.controller.peers.greeting().expect("the node was introduced before it had an agent")
    }

    /// Returns once the node has a seat. That may take until other nodes are started.
    pub async fn enter(self: &Rc<Self>) -> Result<Admission, EntryError> {
        let admission = match self.stored_seat() {
            Some(stored) => self.resume(stored).await?,
            None if self.greeting().peers.is_empty() && self.others().is_empty() => {
                self.found().await?
            }
            None => self.search().await?,
        };
        let agent = self.clone();
        self.io().spawn(async move { agent.controller.review_forever().await });
        Ok(admission)
    }

    /// The seat on disk, if its own copy of the metadata knows it in this log.
    fn stored_seat(&self) -> Option<Admission> {
        let seat = self.store().replicas().into_iter().filter(|id| is_seat(*id)).max()?;
        let metadata = self.controller.seats.metadata(seat);
        let member = metadata.seats().member(seat)?;
        let admission = Admission {
            cluster: metadata.cluster_id(),
            era: metadata.era(),
            node: member.node,
            seat,
        };
        (member.site == self.application.borrow().home).then_some(admission)
    }

    /// The peer endpoints in the metadata, but for this node's.
    fn others(&self) -> Vec<Endpoint> {
        let (metadata, own) = (self.controller.seats.newest(), self.application.borrow().stored_id);
        let others =
            metadata.nodes().iter().filter(|node| Some(node.id) != own && !metadata.is_alone());
        others.filter_map(|node| node.profile.endpoints.peer.clone()).collect()
    }

    /// Every endpoint at which a member may be, the listed ones first.
    fn candidates(&self) -> Vec<Endpoint> {
        let mut candidates = self.greeting().peers;
        let more: Vec<_> =
            self.others().into_iter().filter(|it| !candidates.contains(it)).collect();
        candidates.extend(more);
        candidates
    }

    async fn probe_all(&self, endpoints: &[Endpoint]) -> Vec<Result<Greeting, LinkError>> {
        join_all(endpoints.iter().map(|endpoint| self.controller.peers.probe(endpoint))).await
    }

    async fn resume(&self, stored: Admission) -> Result<Admission, EntryError> {
        self.introduce(stored);
        let (others, deadline) = (self.others(), self.io().now() + STARTING_PATIENCE);
        let answers = self.io().before(deadline, self.probe_all(&others)).await;
        for (endpoint, answer) in others.iter().zip(answers.unwrap_or_default()) {
            if let Err(LinkError::Refused(refusal @ Refusal::ClusterVersion(..), _)) = answer {
                return Err(EntryError::Refused(endpoint.clone(), refusal));
            }
        }
        if self.controller.peers.take_recovered().is_some() {
            tracing::warn!(
                "the cluster was recovered by force without this node, which joins it anew"
            );
            return self.search().await;
        }
        self.admit(stored, Edition::default());
        Ok(stored)
    }

    async fn found(&self) -> Result<Admission, EntryError> {
        let application = self.application.borrow().clone();
        let node = application.given_id.or(application.stored_id).unwrap_or(NodeId(1));
        let members =
            vec![Member { replica: FIRST_SEAT, node, site: application.home, votes: true }];
        self.controller.seat.set(FIRST_SEAT);
        self.store().join(
            FIRST_SEAT,
            Some(Membership { members: members.clone(), ..Membership::default() }),
        );
        let (cluster, version) =
            (ClusterId(self.controller.random_id()), application.profile.versions.oldest);
        let seats = GroupEdit::Aim(Assignment { members, ..Assignment::default() });
        let founder =
            Node { id: node, profile: application.profile, duty: Duty::Serving, is_up: true };
        let commands = [
            Command::Found { cluster, version },
            Command::SetNode(founder.into()),
            Command::EditGroup(GroupKey::Seats, seats),
        ];
        self.controller.commit(commands.into()).await?;
        let admission = Admission { cluster, era: self.metadata().era(), node, seat: FIRST_SEAT };
        self.admit(admission, Edition::default());
        Ok(admission)
    }

    /// Joins the first member that answers. Only if all the listed nodes are empty does the first
    /// of them found a cluster, so that a node whose disk was wiped never founds a second.
    async fn search(&self) -> Result<Admission, EntryError> {
        let (own, mut endpoints) = (self.greeting(), self.candidates());
        // The nodes that have joined a lone founder are not on its list, and dial it by themselves.
        let earliest_founding =
            self.io().now() + if own.peers.len() == 1 { CLAIM_PATIENCE } else { Duration::ZERO };
        let mut next_reminder = self.io().now() + REMINDER_INTERVAL / 5;
        loop {
            let claimant = self
                .controller
                .peers
                .claimant()
                .filter(|it| !endpoints.contains(it) && endpoints.len() < MAX_CANDIDATES);
            endpoints.extend(claimant);
            let answers = self.probe_all(&endpoints).await;
            let is_own = |(endpoint, answer): (&Endpoint, &Result<Greeting, _>)| {
                answer
                    .as_ref()
                    .map_or(own.endpoint.as_ref() == Some(endpoint), |it| it.boot == own.boot)
            };
            let place = own.peers.iter().zip(&answers).position(is_own);
            self.application.borrow_mut().first_id =
                NodeId(place.unwrap_or(own.peers.len()) as i32 + 1);
            let mut awaited = Vec::new();
            for (endpoint, answer) in
                endpoints.iter().zip(answers).filter(|(it, answer)| !is_own((it, answer)))
            {
                match self.approach(endpoint, answer, place.is_some()).await? {
                    Approach::Admitted(admission) => return Ok(admission),
                    Approach::Empty => {}
                    Approach::Awaited(reason) => awaited.push(format!("{endpoint} ({reason})")),
                }
            }
            if awaited.is_empty()
                && place == Some(0)
                && own.credentials.is_none()
                && self.io().now() >= earliest_founding
            {
                return self.found().await;
            }
            if self.io().now() >= next_reminder {
                next_reminder = self.io().now() + REMINDER_INTERVAL;
                match awaited.is_empty() {
                    true => tracing::warn!(
                        "waiting for a cluster: none of {} has one yet",
                        show(&endpoints)
                    ),
                    false => tracing::warn!("waiting for a cluster: {}", awaited.join("; ")),
                }
            }
            self.io().sleep(SEARCH_INTERVAL).await;
        }
    }

    async fn approach(
        &self,
        endpoint: &Endpoint,
        answer: Result<Greeting, LinkError>,
        is_listed: bool,
    ) -> Result<Approach, EntryError> {
        let other = match answer {
            Ok(other) => other,
            // A founder cannot tell which of two is at fault, and waits for it to be replaced.
            Err(LinkError::Refused(refusal, _))
                if matches!(refusal, Refusal::ClusterVersion(..))
                    || matches!(refusal, Refusal::Versions(..)) && !is_listed =>
            {
                return Err(EntryError::Refused(endpoint.clone(), refusal));
            }
            Err(error) => return Ok(Approach::Awaited(error.to_string())),
        };
        let own = self.greeting();
        // A member whose disk was wiped may have been given a newer list.
        let is_founding = is_listed && own.credentials.is_none() && !other.peers.is_empty();
        if is_founding
            && other.peers != own.peers
            && !other.members.contains(&own.endpoint.unwrap_or_default())
        {
            let (theirs, ours) = (show(&other.peers), show(&own.peers));
            let complaint = format!(
                "the --peers lists differ: {endpoint} has {theirs}, and this node has {ours}. Give \
                 every node the same list; a node that joins later is not on it"
            );
            if other.credentials.is_some() {
                return Err(EntryError::DifferentPeers(complaint));
            }
            self.controller.peers.complain(complaint);
            return Ok(Approach::Awaited("its --peers differ".to_owned()));
        }
        if other.credentials.is_none() {
            return Ok(Approach::Empty);
        }
        let (request, deadline) = (self.join_request(), self.io().now() + PATIENCE / 3);
        match self.take_admission(self.call(endpoint, &request, true, deadline).await) {
            Ok(admission) => Ok(Approach::Admitted(admission)),
            Err(error) if error.is_passing() => Ok(Approach::Awaited(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    fn join_request(&self) -> Request {
        Request::Join(self.application.borrow().clone().into())
    }

    fn take_admission(
        &self,
        Response { outcome, edition }: Response,
    ) -> Result<Admission, ChangeError> {
        let Reply::Admitted(admission) = outcome? else { return Err(ChangeError::NoController) };
        match self.admission() {
            // An answer that was long on its way, or comes from those who were left behind.
            Some(known) if (admission.era, admission.seat) < (known.era, known.seat) => {
                Err(AppendError::Undecided.into())
            }
            Some(known) if known.seat == admission.seat => Ok(known),
            _ => {
                self.admit(admission, edition);
                Ok(admission)
            }
        }
    }

    fn introduce(&self, Admission { cluster, era, node, .. }: Admission) {
        let credentials = Some(Credentials { cluster, node, era, version: None });
        self.controller.peers.introduce(Greeting { credentials, ..self.greeting() });
        self.application.borrow_mut().stored_id = Some(node);
    }

    /// Takes a seat, and gives up any other.
    pub(super) fn admit(&self, admission: Admission, edition: Edition) {
        self.introduce(admission);
        self.admission.set(Some(admission));
        self.admitted_at.set(edition.max(self.admitted_at.get()));
        self.controller.seat.set(admission.seat);
        let is_old = |id: &ReplicaId| is_seat(*id) && *id != admission.seat;
        for old in self.store().replicas().into_iter().filter(is_old) {
            self.store().delete(old);
            self.controller.seats.forget(old);
        }
        self.store().join(admission.seat, self.metadata().seats().founders(admission.seat));
        self.controller.seats.changed().notify();
    }

    /// Whether the metadata has this node as it is now.
    pub fn is_recorded(&self) -> bool {
        let (metadata, application) = (self.metadata(), self.application.borrow());
        let node = application.stored_id.and_then(|id| metadata.node(id));
        node.is_some_and(|node| node.profile == application.profile)
    }

    /// Tells the controller of this node, and gives the edition that the controller then has.
    pub async fn check_in(&self, deadline: Moment) -> Result<Edition, ChangeError> {
        let request = self.join_request();
        let recovered = self.controller.peers.take_recovered();
        let mut response = match &recovered {
            Some(endpoint) => self.call(endpoint, &request, true, deadline).await,
            None => self.ask_once(&request, deadline).await,
        };
        // Its seat may have been taken away, so that no leader speaks to it.
        if recovered.is_none() && matches!(response.outcome, Err(ChangeError::NoController)) {
            let own = self.greeting().endpoint;
            let others: Vec<_> =
                self.candidates().into_iter().filter(|it| Some(it) != own.as_ref()).collect();
            if let Some(endpoint) = others.get(self.io().random() as usize % others.len().max(1)) {
                response = self.call(endpoint, &request, true, deadline).await;
            }
        }
        let edition = response.edition;
        self.take_admission(response)?;
        self.first_heard.set(self.first_heard.get().or(Some(edition)));
        Ok(edition)
    }

    /// Keeps the node's record true, until the cluster refuses it.
    pub async fn stay(&self) -> ChangeError {
        let mut next_check_in = self.io().now();
        loop {
            let is_settled = || {
                self.metadata().is_alone() && self.is_recorded() && self.greeting().peers.is_empty()
            };
            self.controller.seats.changed().until(|| !is_settled()).await;
            self.io().sleep(CHECK_INTERVAL).await;
            let is_due = self.io().now() >= next_check_in;
            if is_due {
                next_check_in = self.io().now() + CHECK_IN_INTERVAL;
                // A listed node of another cluster is complained of here.
                let known = self.others();
                let strangers: Vec<_> =
                    self.greeting().peers.into_iter().filter(|it| !known.contains(it)).collect();
                self.probe_all(&strangers).await;
            }
            let is_doubtful = !self.has_controller()
                || !self.is_recorded()
                || self.controller.peers.knows_recovered();
            if (is_due || is_doubtful)
                && let Err(error) = self.check_in(self.io().now() + CHECK_IN_INTERVAL).await
                && !error.is_passing()
            {
                return error;
            }
        }
    }
}

/// What came of asking one node.
enum Approach {
    Admitted(Admission),
    Empty,
    Awaited(String),
}
