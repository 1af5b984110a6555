//! Links between nodes. They carry frames, over TCP or in the simulator.

mod carrier;
mod greeting;
mod outside;
mod resolver;
pub mod tcp;

use std::cell::RefCell;

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::{Io, Moment, Pending};
use ringmq_record::SiteId;

pub use self::carrier::Carrier;
pub use self::greeting::{Credentials, Era, Greeting, Purpose, Refusal};
pub use self::outside::look_up;
use super::Complaints;
use super::tls::HandshakeError;
use crate::config::Endpoint;

/// Above the largest batch that a node can be set to take, and any state that it can hold.
pub const MAX_FRAME_BYTES: usize = 1 << 31;
const MAX_GREETING_BYTES: usize = 96 << 10;
const GREETING_PATIENCE: Duration = Duration::from_secs(2);
/// A link for calls is used again for this long, and its other end keeps it for twice that.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const MAX_IDLE_LINKS: usize = 16;

pub type Transfer<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + 'a>>;

/// One connection, which ends when it is dropped. It is of no more use once a transfer has failed
/// or been given up.
pub trait Link {
    /// Sends the parts as one frame.
    fn send(&self, parts: Vec<Bytes>) -> Transfer<'_, ()>;
    fn receive(&self, max_bytes: usize) -> Transfer<'_, Bytes>;
    /// Whether the other end is known to have closed it.
    fn is_closed(&self) -> bool;
    /// The other end's host, for messages.
    fn origin(&self) -> String;
}

/// Opens links.
pub trait Dialer {
    /// The link arrives on the shard that owns `site`, if one is named.
    fn dial(&self, to: &Endpoint, site: Option<SiteId>) -> Pending<Box<dyn Link>>;
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("it cannot be reached: {0}")]
    Unreachable(#[from] io::Error),
    /// With its greeting, if that could be read.
    #[error("{0}")]
    Refused(Refusal, Option<Box<Greeting>>),
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    NotSent(#[from] LinkError),
    #[error("it did not answer")]
    Unanswered,
}

/// To whom, and since when.
type IdleLink = (Endpoint, Moment, Box<dyn Link>);

/// One shard's way to the other nodes.
pub struct Peers {
    io: Io,
    dialer: Box<dyn Dialer>,
    /// `None` until the node knows who it is. It must not be taken for an empty one meanwhile.
    own: RefCell<Option<Greeting>>,
    idle: RefCell<Vec<IdleLink>>,
    /// A node of this cluster that has been through a forced recovery without this one.
    recovered: RefCell<Option<Endpoint>>,
    /// A node whose cluster has a member at this empty node's endpoint.
    claimant: RefCell<Option<Endpoint>>,
    complaints: RefCell<Complaints>,
}

fn timed_out() -> LinkError {
    io::Error::from(io::ErrorKind::TimedOut).into()
}

impl Peers {
    pub fn new(io: Io, dialer: impl Dialer + 'static) -> Rc<Self> {
        let (own, idle, recovered, claimant, complaints) = Default::default();
        Rc::new(Self { io, dialer: Box::new(dialer), own, idle, recovered, claimant, complaints })
    }

    /// Sets what this shard says of the node.
    pub fn introduce(&self, greeting: Greeting) {
        self.own.replace(Some(greeting));
    }

    pub fn greeting(&self) -> Option<Greeting> {
        self.own.borrow().clone()
    }

    fn own(&self) -> io::Result<Greeting> {
        self.greeting().ok_or(io::ErrorKind::NotConnected.into())
    }

    /// A node that was met since the last call, and is in a later era than this one.
    pub fn take_recovered(&self) -> Option<Endpoint> {
        self.recovered.take()
    }

    pub fn claimant(&self) -> Option<Endpoint> {
        self.claimant.borrow().clone()
    }

    pub fn knows_recovered(&self) -> bool {
        self.recovered.borrow().is_some()
    }

    pub fn complain(&self, complaint: String) {
        if self.complaints.borrow_mut().admit(&complaint, self.io.now()) {
            tracing::error!("{complaint}");
        }
    }

    fn judge(&self, own: &Greeting, other: &Greeting, purpose: Purpose) -> Result<(), Refusal> {
        if other.has_outlived(own) {
            self.recovered.replace(other.endpoint.clone());
        }
        if own.credentials.is_none()
            && other.members.iter().any(|it| Some(it) == own.endpoint.as_ref())
        {
            self.claimant.replace(other.endpoint.clone());
        }
        own.judge(other, purpose)
    }

    pub async fn connect(
        &self,
        to: &Endpoint,
        purpose: Purpose,
    ) -> Result<(Box<dyn Link>, Greeting), LinkError> {
        let connecting = async {
            let own = self.own()?;
            let link = self.dialer.dial(to, purpose.target()).await?;
            link.send(vec![own.encode_hello(purpose)]).await?;
            let answer = own.decode_answer(&link.receive(MAX_GREETING_BYTES).await?);
            let (other, refusal) = answer.map_err(|refusal| LinkError::Refused(refusal, None))?;
            match self.judge(&own, &other, purpose).err().or(refusal) {
                Some(refusal) => Err(LinkError::Refused(refusal, Some(other.into()))),
                None => Ok((link, other)),
            }
        };
        let outcome = self.io.before(self.io.now() + GREETING_PATIENCE, connecting).await;
        let lasting = match &outcome {
            Some(Err(LinkError::Refused(refusal, _))) if refusal.is_lasting() => {
                Some(refusal.to_string())
            }
            Some(Err(LinkError::Unreachable(error))) => HandshakeError::refusal_in(error),
            _ => None,
        };
        if let Some(reason) = lasting {
            self.complain(format!("cannot work with the node at {to}: {reason}"));
        }
        outcome.unwrap_or_else(|| Err(timed_out()))
    }

    /// Asks who is at an endpoint.
    pub async fn probe(&self, endpoint: &Endpoint) -> Result<Greeting, LinkError> {
        Ok(self.connect(endpoint, Purpose::Probe).await?.1)
    }

    /// Answers a link that another node has opened, and says what it is for unless it is refused.
    pub async fn greet(
        &self,
        link: &dyn Link,
        veto: impl FnOnce(&Greeting, Purpose) -> Result<(), Refusal>,
    ) -> Option<(Greeting, Purpose)> {
        let greeting = async {
            let hello = link.receive(MAX_GREETING_BYTES).await;
            let own = self.own().ok()?;
            let hello = match hello {
                Ok(hello) => own.decode_hello(&hello),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(Refusal::Garbage),
                Err(_) => return None,
            };
            let origin = hello.as_ref().ok().and_then(|(other, _)| other.endpoint.as_ref());
            let origin = origin.map_or_else(|| link.origin(), Endpoint::to_string);
            let verdict = hello.and_then(|(other, purpose)| {
                self.judge(&own, &other, purpose).and_then(|()| veto(&other, purpose))?;
                Ok((other, purpose))
            });
            if let Some(refusal) = verdict.as_ref().err().filter(|refusal| refusal.is_lasting()) {
                self.complain(format!("refused a peer connection from {origin}: {refusal}"));
            }
            link.send(vec![own.encode_answer(verdict.as_ref().err())]).await.ok()?;
            verdict.ok()
        };
        self.io.before(self.io.now() + GREETING_PATIENCE, greeting).await?
    }

    fn take_idle(&self, to: &Endpoint) -> Option<Box<dyn Link>> {
        let (now, idle) = (self.io.now(), &mut *self.idle.borrow_mut());
        idle.retain(|(_, since, _)| now.since(*since) < IDLE_LIMIT);
        loop {
            let (.., link) = idle.remove(idle.iter().rposition(|(endpoint, ..)| endpoint == to)?);
            if !link.is_closed() {
                return Some(link);
            }
        }
    }

    /// Sends a request, and waits for its answer until `deadline`.
    pub async fn call(
        &self,
        to: &Endpoint,
        request: Vec<Bytes>,
        deadline: Moment,
    ) -> Result<Bytes, CallError> {
        let link = match self.take_idle(to) {
            Some(link) => link,
            None => self.connect(to, Purpose::Call).await?.0,
        };
        let calling = async {
            link.send(request).await?;
            link.receive(MAX_FRAME_BYTES).await
        };
        let answer = self.io.before(deadline, calling).await.and_then(Result::ok);
        let idle = &mut *self.idle.borrow_mut();
        if answer.is_some() && idle.len() < MAX_IDLE_LINKS {
            idle.push((to.clone(), self.io.now(), link));
        }
        answer.ok_or(CallError::Unanswered)
    }

    /// Answers the calls on a link, one after another. No answer ends the link.
    pub async fn serve_calls(
        &self,
        link: &dyn Link,
        answer: impl AsyncFn(Bytes) -> Option<Vec<Bytes>>,
    ) -> Option<()> {
        let deadline = || self.io.now() + 2 * IDLE_LIMIT;
        loop {
            let request = self.io.before(deadline(), link.receive(MAX_FRAME_BYTES)).await?.ok()?;
            let answer = answer(request).await?;
            self.io.before(deadline(), link.send(answer)).await?.ok()?;
        }
    }
}
