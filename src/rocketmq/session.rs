//! One client's connection. Its requests begin in order and are answered in any, and the node sends
//! requests of its own on it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_lite::future::{or, pending};
use ringmq_io::Moment;
use ringmq_io::sync::{Permit, Promise, Signal, promise};
use rustc_hash::FxHashMap;

use super::api::{self, Request};
use super::command::{Command, Encoding, MAX_HEADER_BYTES};
use super::kinds::kind_of;
use super::login::Identity;
use super::{Outcome, RocketMq};
use crate::broker::monitor::{FrontEnd, RequestKind};
use crate::broker::{Broker, Frames};
use crate::net::Connection;
use crate::net::usage::Flow;

/// RocketMQ's own limit on a frame.
const MAX_FRAME_BYTES: usize = 16 << 20;
/// A consumer holds a pull for each of its queues, all on one connection.
const MAX_UNANSWERED: usize = 16 << 10;
/// Reading pauses, and the node sends no requests, while this much waits to be sent.
const MAX_UNSENT_BYTES: usize = 1 << 20;
const MAX_CALLS: usize = 256;
/// What a request costs beyond its frame: its decoded header, its task and its response.
const REQUEST_OVERHEAD_BYTES: usize = 2048;
/// A shorter body is cheaper to copy than to send as a part of its own.
const MIN_SEPARATE_BYTES: usize = 4096;
const USUAL_HEAD_BYTES: usize = 512;

/// Tells a shard's sessions apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

#[derive(Default)]
struct Outgoing {
    parts: VecDeque<Bytes>,
    tail: BytesMut,
    bytes: usize,
    responses: usize,
}

pub struct Session {
    pub id: SessionId,
    pub peer: SocketAddr,
    pub identity: Identity,
    broker: Broker,
    pub connection: Rc<Connection>,
    outgoing: RefCell<Outgoing>,
    /// For all that is queued or being sent.
    unsent: RefCell<Permit>,
    /// That of the client's last request.
    encoding: Cell<Encoding>,
    last_opaque: Cell<i32>,
    calls: RefCell<FxHashMap<i32, Promise<Command>>>,
    is_closed: Cell<bool>,
    queued: Signal,
    sent: Signal,
    ended: Signal,
}

/// What is owed to one request. Dropping it sends nothing.
pub struct Responder {
    session: Rc<Session>,
    /// `None` for a one-way request, and once it is answered.
    envelope: Option<(i32, Encoding)>,
    is_answered: bool,
    kind: RequestKind,
    began: Moment,
}

impl Responder {
    pub fn answer(mut self, outcome: Outcome) {
        let broker = &self.session.broker;
        broker.count_request(FrontEnd::RocketMq, self.kind, self.began);
        if self.kind == RequestKind::Produce && outcome.is_err() {
            broker.count_failed_produce(FrontEnd::RocketMq);
        }
        match (self.envelope, outcome) {
            (Some((opaque, encoding)), outcome) => {
                let mut response = outcome.unwrap_or_else(Command::from);
                (response.opaque, response.encoding) = (opaque, encoding);
                self.session.queue(response);
                self.session.outgoing.borrow_mut().responses += 1;
                self.is_answered = true;
            }
            (None, Err(refusal)) => {
                tracing::debug!(
                    "a one-way request from {} failed: {:?}",
                    self.session.peer,
                    refusal.remark
                );
            }
            (None, Ok(_)) => {}
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if !self.is_answered {
            self.session.connection.answered(1);
            self.session.sent.notify();
        }
    }
}

impl Session {
    fn queue(&self, command: Command) {
        if self.is_closed.get() {
            return;
        }
        let Outgoing { parts, tail, bytes, .. } = &mut *self.outgoing.borrow_mut();
        let before = tail.len();
        tail.reserve(USUAL_HEAD_BYTES);
        command.encode_head(tail);
        let length = tail.len() - before + command.body.len();
        if command.body.len() < MIN_SEPARATE_BYTES {
            tail.extend_from_slice(&command.body);
        } else {
            parts.extend([tail.split().freeze(), command.body]);
        }
        *bytes += length;
        let unsent = &mut self.unsent.borrow_mut();
        let amount = unsent.amount() + length;
        unsent.resize(amount);
        self.queued.notify();
    }

    fn is_congested(&self) -> bool {
        self.unsent.borrow().amount() >= MAX_UNSENT_BYTES
    }

    /// Sends the client a request, unless it has gone or does not read. Gives its `opaque`.
    pub fn tell(&self, mut request: Command) -> Option<i32> {
        if self.is_closed.get() || self.is_congested() {
            return None;
        }
        self.last_opaque.set(self.last_opaque.get().wrapping_add(1));
        (request.opaque, request.encoding) = (self.last_opaque.get(), self.encoding.get());
        self.queue(request);
        Some(self.last_opaque.get())
    }

    /// Sends the client a request, and waits for its response.
    pub async fn call(&self, request: Command, patience: Duration) -> Option<Command> {
        if self.calls.borrow().len() >= MAX_CALLS {
            return None;
        }
        let (opaque, (answer, answered)) = (self.tell(request)?, promise());
        self.calls.borrow_mut().insert(opaque, answer);
        let response = self.broker.io().before(self.broker.io().now() + patience, answered).await;
        self.calls.borrow_mut().remove(&opaque);
        response?
    }

    /// Ends the connection, where any answer would be misread.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.calls.take();
        self.ended.notify();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    pub async fn closed(&self) {
        self.ended.until(|| self.is_closed.get()).await;
    }

    async fn read(self: &Rc<Self>, front: &Rc<RocketMq>) -> Result<(), Box<dyn std::error::Error>> {
        let (connection, memory) = (&*self.connection, front.broker.memory());
        let mut frames = Frames::new(&front.broker, connection, MAX_FRAME_BYTES);
        loop {
            let _turn = match self.identity.is_stranger() {
                true => Box::pin(make_room_for_stranger(front, &mut frames)).await?,
                false => None,
            };
            let Some(frame) = frames.next().await? else { break };
            let length = frame.bytes.len();
            let own_bytes = if frame.permit.is_some() { 0 } else { length };
            let permit = memory.requests.acquire(own_bytes + REQUEST_OVERHEAD_BYTES).await;
            let command = Command::decode(&frame.bytes)?;
            if command.is_response() {
                let call = self.calls.borrow_mut().remove(&command.opaque);
                call.into_iter().zip([command]).for_each(|(call, response)| call.keep(response));
                continue;
            }
            self.sent
                .until(|| connection.unanswered() < MAX_UNANSWERED && !self.is_congested())
                .await;
            if !connection.take_request() {
                // The node is stopping, and still answers what it has taken.
                return pending().await;
            }
            self.encoding.set(command.encoding);
            let envelope = (!command.is_one_way()).then_some((command.opaque, command.encoding));
            let (kind, began) = (kind_of(command.code), self.broker.io().turn_began());
            let responder =
                Responder { session: self.clone(), envelope, is_answered: false, kind, began };
            let admission = [frame.permit, Some(permit)];
            let request = Request { command, session: self.clone(), admission };
            api::begin(front, request, responder).await;
            if kind == RequestKind::Produce {
                self.broker.throttle(connection, Flow::Produce, length);
            }
        }
        Ok(())
    }

    async fn write(&self) {
        loop {
            self.queued.until(|| self.outgoing.borrow().bytes > 0).await;
            let Outgoing { mut parts, tail, bytes, responses } = self.outgoing.take();
            parts.extend((!tail.is_empty()).then(|| tail.freeze()));
            if self.connection.send(&mut parts).await.is_err() {
                return;
            }
            let left = self.unsent.borrow().amount() - bytes;
            self.unsent.borrow_mut().resize(left);
            self.connection.answered(responses);
            self.sent.notify();
        }
    }
}

/// A producer's first request may be its largest message, whose signature covers all of it. So that
/// is allowed before a login, but only to one of a shard's connections at a time.
async fn make_room_for_stranger(
    front: &RocketMq,
    frames: &mut Frames<'_>,
) -> Result<Option<Permit>, String> {
    let limit = front.broker.settings().rocketmq_max_message_bytes + MAX_HEADER_BYTES;
    match frames.large_length().await {
        None => Ok(None),
        Some(length) if length <= limit => Ok(Some(front.strangers.acquire(1).await)),
        Some(length) => Err(format!("a request of {length} bytes is too large before a login")),
    }
}

/// Serves a client until either side ends the connection.
pub(super) async fn serve(front: &Rc<RocketMq>, id: SessionId, connection: Rc<Connection>) {
    let Some(peer) = connection.peer() else { return };
    let (outgoing, encoding, last_opaque, calls, is_closed, queued, sent, ended) =
        Default::default();
    let _open = front.broker.count_connection(FrontEnd::RocketMq);
    let (broker, unsent) =
        (front.broker.clone(), front.broker.memory().responses.overdraw(0).into());
    let identity = Identity::new(&front.broker, peer, connection.certificate_name());
    let session = Rc::new(Session {
        id,
        peer,
        identity,
        broker,
        connection,
        outgoing,
        unsent,
        encoding,
        last_opaque,
        calls,
        is_closed,
        queued,
        sent,
        ended,
    });
    let reading = async {
        if let Err(reason) = session.read(front).await {
            session.connection.explain_closing(reason);
        }
    };
    // Java's clients keep idle connections to spare name servers, so this is no news.
    let overdue = async {
        session.identity.overdue().await;
        tracing::debug!("closing the connection from {peer}, which has not logged in");
    };
    or(or(reading, session.write()), or(session.closed(), overdue)).await;
    session.close();
    session.outgoing.take();
    session.unsent.borrow_mut().resize(0);
    // Requests that are still under way keep the socket, but must not keep the client waiting.
    session.connection.hang_up();
}
