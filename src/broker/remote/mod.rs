//! Work on partitions and groups that any node may lead, for clients that talk to only one.
//!
//! An [`Errand`] runs on the node that it is sent to, which may be this one. A released errand is
//! never edited: add a new one, with a new [`Errand::SERVICE`].

mod append;
mod blob;
mod fault;
mod groups;
mod holding;
mod keys;
mod leaders;
mod monitor;
mod offsets;
mod presence;
mod progress;
mod queues;
mod read;
mod relay;
mod transactions;

use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::or;
use ringmq_log::format::archive::Stored;
use ringmq_record::NodeId;

pub(super) use self::blob::Blob;
pub use self::fault::{Fault, FaultKind};
pub use self::groups::{Backlog, GroupListing, GroupOffset, GroupReport, MemberReport};
pub use self::keys::KeyQuestion;
pub use self::leaders::PartitionKey;
pub use self::offsets::Extent;
pub use self::read::Portion;
pub use self::relay::{Cargo, HEADER_OVERHEAD_BYTES, RECORD_OVERHEAD_BYTES, Relay};
use super::Broker;
use super::recovery::TakeStock;
use crate::net::peer::{CallError, Link};

/// How often an errand that only reads looks whether its sender still waits.
const ABANDONMENT_CHECK: Duration = Duration::from_millis(100);

/// Ends every answer, so that an empty one is a refusal.
const WAS_RUN: u8 = 1;

pub(super) type Outcome<T> = Result<T, Fault>;

/// The first byte of each errand's call. 0 is the agent's.
#[derive(Clone, Copy)]
pub(super) enum Service {
    Measure = 1,
    Find = 2,
    Trim = 3,
    Read = 4,
    Watch = 5,
    Append = 6,
    FindKey = 7,
    ListGroups = 8,
    DescribeGroup = 9,
    Commit = 10,
    DeleteGroup = 11,
    TakeStock = 12,
    ConfigureGroup = 18,
    AskShareTerms = 19,
    Forward = 20,
    LookForClients = 30,
    NotifyClients = 31,
    DeliverToClient = 32,
    StoreOffsets = 33,
    Resume = 34,
    Lock = 35,
    FindReaders = 36,
    Peek = 37,
    Hold = 40,
    ShowHeld = 41,
    Recall = 42,
    Decide = 43,
    Deliver = 44,
    SurveyHeld = 45,
    Gauge = 50,
    FindArrears = 51,
    ListAlerts = 52,
    Enrol = 70,
    Mark = 71,
    MarkGroup = 72,
    ListTransactions = 73,
    AbortTransaction = 74,
    UpdateWorkers = 80,
    Collect = 81,
    Get = 82,
    Lease = 83,
    Resolve = 84,
    AwaitWork = 85,
    SoundQueues = 86,
    InspectQueue = 87,
    ResetSubscription = 88,
    CatchUp = 100,
}

/// What an errand does, and so what may be done when its outcome is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    /// Doing it twice is the same as once.
    Repeatable,
    Unrepeatable,
}

pub(super) trait Errand: Stored {
    type Answer: Stored;
    const SERVICE: Service;
    const EFFECT: Effect;
    /// How long its sender waits for another node.
    const PATIENCE: Duration = Duration::from_secs(10);
    const NEEDS_METADATA: bool = true;

    async fn run(self, broker: &Broker) -> Self::Answer;
}

impl Broker {
    pub(super) async fn send<E: Errand>(&self, to: NodeId, errand: E) -> Outcome<E::Answer> {
        if to == self.node_id() {
            return Ok(errand.run(self).await);
        }
        let unsent = |why: String| Fault::new(FaultKind::NotLeader, format!("node {to}: {why}"));
        let node = self.metadata().node(to).map(|it| (it.profile.endpoints.peer.clone(), it.is_up));
        let Some((Some(endpoint), was_up)) = node else {
            return Err(unsent("it has left the cluster".to_owned()));
        };
        let parts = vec![vec![E::SERVICE as u8].into(), errand.encode().into()];
        drop(errand);
        let calling = self.0.peers.call(&endpoint, parts, self.io().now() + E::PATIENCE);
        // A node that hangs keeps its connections open.
        let is_down = || was_up && self.metadata().node(to).is_none_or(|node| !node.is_up);
        let gone_down = async {
            self.0.installed.until(is_down).await;
            Err(CallError::Unanswered)
        };
        let answer = match or(calling, gone_down).await {
            Ok(answer) => match answer.split_last() {
                Some((_, answer)) => E::Answer::decode(answer).ok(),
                None => return Err(unsent("it has yet to learn of its cluster".to_owned())),
            },
            Err(CallError::NotSent(error)) => return Err(unsent(error.to_string())),
            Err(CallError::Unanswered) => None,
        };
        answer.ok_or_else(|| match E::EFFECT {
            Effect::None => unsent("it did not answer".to_owned()),
            _ => Fault::new(
                FaultKind::Undecided,
                format!("node {to} did not answer; the change may or may not be made"),
            ),
        })
    }

    /// Runs what another node has sent over `link`. `None` ends the link.
    pub(super) async fn run_errand(
        &self,
        service: u8,
        call: &[u8],
        link: &dyn Link,
    ) -> Option<Bytes> {
        macro_rules! serve_among {
            ($($errand:ty),+) => {$(
                if service == <$errand>::SERVICE as u8 {
                    return Box::pin(self.serve::<$errand>(call, link)).await;
                }
            )+};
        }
        serve_among!(super::traffic::Gauge, monitor::FindArrears, monitor::ListAlerts);
        serve_among!(offsets::Measure, offsets::Find, offsets::Trim);
        serve_among!(presence::Look, presence::Notify, presence::Deliver, read::Peek);
        serve_among!(progress::Store, progress::Resume, progress::Lock, progress::Readers);
        serve_among!(append::Forward);
        serve_among!(queues::Apply, queues::Collect, queues::Get, queues::Lease, queues::Resolve);
        serve_among!(queues::AwaitWork, queues::Sound, queues::Inspect, queues::Reset);
        serve_among!(transactions::Join, transactions::Mark, transactions::MarkGroup);
        serve_among!(transactions::List, transactions::Abort);
        serve_among!(holding::Hold, holding::Show, holding::Recall, holding::Decide);
        serve_among!(holding::Deliver, holding::List);
        serve_among!(read::Read, read::Watch, append::Append, keys::FindKey);
        serve_among!(groups::List, groups::Describe, groups::Commit, groups::Delete, TakeStock);
        serve_among!(super::exchanges::CatchUp);
        serve_among!(groups::Configure, groups::AskShareTerms);
        None
    }

    async fn serve<E: Errand>(&self, call: &[u8], link: &dyn Link) -> Option<Bytes> {
        // A node that is joining, or has lost its data, takes itself for the whole cluster at first.
        // It would say that what it does not know does not exist.
        if E::NEEDS_METADATA && self.metadata().is_alone() {
            return Some(Bytes::new());
        }
        // Only changes carry records, and a read may wait for long. They do not queue behind clients'
        // requests, which may themselves be waiting for the node that sent this one.
        let _room = match E::EFFECT {
            Effect::None => None,
            _ => Some(self.0.errands.acquire(call.len()).await),
        };
        let errand = E::decode(call).ok()?;
        let deadline = self.io().now() + E::PATIENCE;
        let abandoned = async {
            if E::EFFECT != Effect::None {
                return pending().await;
            }
            loop {
                self.io().sleep(ABANDONMENT_CHECK).await;
                if link.is_closed() || self.io().now() >= deadline {
                    return None;
                }
            }
        };
        let mut answer = or(async { Some(errand.run(self).await.encode()) }, abandoned).await?;
        answer.push(WAS_RUN);
        Some(answer.into())
    }
}
