//! A shard's client connections: taking them on, and closing those that idle or stall.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::ring::{Socket, ZeroCopy};
use ringmq_io::sync::{Budget, Permit, Signal};
use ringmq_io::{Buffer, Core, Io, Moment};
use rustls::ServerConfig;

use super::brake::{Allowance, Pace};
use super::stream::Stream;
use super::tls::{HandshakeError, Session, ShardTls};
use super::usage::Usage;
use super::{Accepted, Complaints};
use crate::config::ClientListener;

/// A transfer must finish, or move this much, within the stall limit.
const PROGRESS_BYTES: usize = 64 << 10;
/// The stall limit while others wait for the memory that transfers hold.
const STALL_UNDER_PRESSURE: Duration = Duration::from_secs(1);
/// Nothing reads from a connection while its request waits. After this long, which is above the
/// wait of stock consumers, the patrol asks the kernel whether the client is still there.
const LONG_WAIT: Duration = Duration::from_secs(1);
const PATROL_INTERVAL: Duration = Duration::from_millis(250);
/// Of the log lines that say why connections are closed, which anybody can cause.
const CLOSING_PACE: Pace = Pace { burst: 1000, interval: Duration::from_millis(100) };
/// A reason may quote the request.
const MAX_REASON_BYTES: usize = 512;

/// Which addresses a client is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Internal,
    External,
}

/// Which listener a connection came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Kafka(Audience),
    RocketMq,
    Amqp,
}

impl Door {
    fn listener(self) -> ClientListener {
        match self {
            Self::Kafka(Audience::Internal) => ClientListener::Kafka,
            Self::Kafka(Audience::External) => ClientListener::ExternalKafka,
            Self::RocketMq => ClientListener::RocketMq,
            Self::Amqp => ClientListener::Amqp,
        }
    }
}

/// What one shard allows its connections.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    pub count: usize,
    pub idle: Duration,
    pub stall: Duration,
    pub zero_copy: ZeroCopy,
}

/// One shard's connections.
pub struct Connections {
    core: Core,
    limits: ConnectionLimits,
    seats: Budget,
    tls: Rc<ShardTls>,
    complaints: RefCell<Complaints>,
    closings: Allowance,
    open: RefCell<Vec<Weak<Connection>>>,
    opened: Signal,
    draining: Cell<bool>,
    began_draining: Signal,
}

impl Connections {
    pub fn new(core: &Core, limits: ConnectionLimits, tls: Rc<ShardTls>) -> Rc<Self> {
        Rc::new(Self {
            core: core.clone(),
            limits,
            seats: Budget::new(limits.count),
            tls,
            complaints: RefCell::default(),
            closings: Allowance::new("closed connections", CLOSING_PACE),
            open: RefCell::default(),
            opened: Signal::default(),
            draining: Cell::new(false),
            began_draining: Signal::default(),
        })
    }

    /// Takes a connection on, unless there are too many or its TLS handshake fails.
    pub async fn admit(self: &Rc<Self>, accepted: Accepted) -> Option<Rc<Connection>> {
        let Accepted { stream, door, ticket } = accepted;
        let Some(seat) = self.seats.try_acquire(1) else {
            let count = self.limits.count;
            self.complain(format!(
                "refusing connections: this shard has its {count} (see max.connections)"
            ));
            return None;
        };
        let io = self.core.io().clone();
        let socket = Socket::new(&self.core, stream, self.limits.zero_copy).ok()?;
        let session = match self.tls.certificates.of(door.listener()) {
            Some(config) => Some(Box::pin(self.shake_hands(&socket, config, door)).await?),
            None => None,
        };
        let connection = Rc::new(Connection {
            _seat: seat,
            _ticket: ticket,
            usage: Usage::default(),
            certificate_name: session.as_ref().and_then(Session::certificate_name),
            stream: Stream::new(socket, session),
            all: self.clone(),
            last_active: Cell::new(io.now()),
            receiving: Transfer::default(),
            sending: Transfer::default(),
            held_memory: Cell::new(0),
            unanswered: Cell::new(0),
            may_idle: Cell::new(false),
            peer_has_left: Cell::new(false),
            peer_left: Signal::default(),
            io,
        });
        self.open.borrow_mut().push(Rc::downgrade(&connection));
        self.opened.notify();
        Some(connection)
    }

    async fn shake_hands(
        &self,
        socket: &Socket,
        config: Arc<ServerConfig>,
        door: Door,
    ) -> Option<Session> {
        let address = socket.peer().ok()?.ip();
        match self.tls.accept_client(socket, config).await {
            Ok(session) => return Some(session),
            Err(HandshakeError::Silent) => {}
            Err(error) => {
                let key = door.listener().key();
                self.complain(format!("refused a connection from {address} ({key}): {error}"));
            }
        }
        None
    }

    fn complain(&self, complaint: String) {
        if self.complaints.borrow_mut().admit(&complaint, self.core.io().now()) {
            tracing::warn!("{complaint}");
        }
    }

    /// Closes connections that idle or stall. One timer serves them all.
    pub async fn patrol_forever(self: Rc<Self>, memory_is_wanted: impl Fn() -> bool) {
        let ConnectionLimits { idle, stall, .. } = self.limits;
        loop {
            self.opened.until(|| !self.open.borrow().is_empty()).await;
            self.core.io().sleep(PATROL_INTERVAL).await;
            let now = self.core.io().now();
            let holding = if memory_is_wanted() { stall.min(STALL_UNDER_PRESSURE) } else { stall };
            self.open.borrow_mut().retain(|connection| {
                let Some(connection) = connection.upgrade() else { return false };
                let receive_limit = if connection.held_memory.get() > 0 { holding } else { stall };
                if connection.receiving.has_stalled(now, receive_limit) {
                    connection.abort("its request stopped arriving");
                } else if connection.sending.has_stalled(now, holding) {
                    connection.abort("it stopped reading its responses");
                } else if connection.unanswered.get() == 0
                    && !connection.may_idle.get()
                    && now.since(connection.last_active.get()) > idle
                {
                    connection.stream.socket.abort();
                } else {
                    connection.look_for_peer(now);
                    return true;
                }
                false
            });
        }
    }

    pub async fn until_draining(self: Rc<Self>) {
        self.began_draining.until(|| self.draining.get()).await;
    }

    /// Stops taking requests, and waits for a while for those that were taken to be answered.
    pub async fn drain(&self, patience: Duration) {
        self.draining.set(true);
        self.began_draining.notify();
        let io = self.core.io();
        let deadline = io.now() + patience;
        let busy =
            |open: &Weak<Connection>| open.upgrade().is_some_and(|open| open.unanswered.get() > 0);
        while self.open.borrow().iter().any(busy) && io.now() < deadline {
            io.sleep(Duration::from_millis(2)).await;
        }
    }
}

/// When a transfer last made progress, and what it has moved since.
#[derive(Default)]
struct Transfer(Cell<Option<(Moment, usize)>>);

impl Transfer {
    fn begin(&self, now: impl FnOnce() -> Moment) {
        self.0.set(self.0.get().or_else(|| Some((now(), 0))));
    }

    /// The more of `held` there is, the faster it has to fill.
    fn moved(&self, bytes: usize, held: usize, now: Moment) {
        let step = PROGRESS_BYTES.max(held / 16);
        self.0.set(self.0.get().map(|(since, earlier)| {
            if earlier + bytes >= step { (now, 0) } else { (since, earlier + bytes) }
        }));
    }

    fn end(&self) {
        self.0.set(None);
    }

    fn has_stalled(&self, now: Moment, limit: Duration) -> bool {
        self.0.get().is_some_and(|(since, _)| now.since(since) > limit)
    }
}

/// A client's socket, and what the patrol needs to know about it.
pub struct Connection {
    pub usage: Usage,
    io: Io,
    stream: Stream,
    certificate_name: Option<String>,
    all: Rc<Connections>,
    last_active: Cell<Moment>,
    receiving: Transfer,
    sending: Transfer,
    held_memory: Cell<usize>,
    unanswered: Cell<usize>,
    may_idle: Cell<bool>,
    peer_has_left: Cell<bool>,
    peer_left: Signal,
    _seat: Permit,
    _ticket: Option<Arc<()>>,
}

impl Connection {
    /// Receives into `buffer[from..]`; bytes before `from` are the start of a request. Gives
    /// `None` at the end of the stream.
    pub async fn receive(&self, buffer: Buffer, from: usize) -> Option<(usize, Buffer)> {
        let begin = || self.receiving.begin(|| self.io.now());
        if from > 0 {
            begin();
        }
        let receiving = self.stream.receive(buffer, from, begin);
        let (received, buffer) = receiving.await.ok().filter(|(received, _)| *received > 0)?;
        self.last_active.set(self.io.now());
        self.receiving.moved(received, self.held_memory.get(), self.last_active.get());
        Some((received, buffer))
    }

    /// Stops the clock of the request that is arriving: it is whole, or it waits for us.
    pub fn pause_receiving(&self) {
        self.receiving.end();
    }

    /// Starts that clock, for a request that has begun although the buffer has nothing of it.
    pub fn resume_receiving(&self) {
        self.receiving.begin(|| self.io.now());
    }

    /// For a protocol whose clients wait in silence, and that has heartbeats of its own.
    pub fn keep_while_idle(&self) {
        self.may_idle.set(true);
    }

    /// Says how much memory, which others may want, the request that is arriving has.
    pub fn set_held_memory(&self, bytes: usize) {
        self.held_memory.set(bytes);
    }

    /// Sends all of `parts`.
    pub async fn send(&self, parts: &mut VecDeque<Bytes>) -> io::Result<()> {
        self.sending.begin(|| self.io.now());
        while !parts.is_empty() {
            let sent = self.stream.send(parts).await?;
            self.last_active.set(self.io.now());
            self.sending.moved(sent, 0, self.last_active.get());
        }
        self.sending.end();
        Ok(())
    }

    /// Counts a request as taken, unless the node is stopping.
    pub fn take_request(&self) -> bool {
        let taken = !self.all.draining.get();
        self.unanswered.set(self.unanswered.get() + usize::from(taken));
        taken
    }

    pub fn answered(&self, requests: usize) {
        self.unanswered.set(self.unanswered.get() - requests);
    }

    /// The requests that were taken and are not answered.
    pub fn unanswered(&self) -> usize {
        self.unanswered.get()
    }

    /// Ends once a client whose request has waited for long is known to have closed its end.
    pub async fn abandoned(&self) {
        self.peer_left.until(|| self.peer_has_left.get()).await;
    }

    fn look_for_peer(&self, now: Moment) {
        let waits = self.unanswered.get() > 0 && now.since(self.last_active.get()) > LONG_WAIT;
        if waits && self.is_closed_by_peer() {
            self.peer_has_left.set(true);
            self.peer_left.notify();
        }
    }

    /// Asks the kernel. Some of what the client sent may be unread.
    pub fn is_closed_by_peer(&self) -> bool {
        self.stream.socket.peer_has_left()
    }

    /// The name in the client's certificate, which has been verified.
    pub fn certificate_name(&self) -> Option<&str> {
        self.certificate_name.as_deref()
    }

    /// `None` once the connection has broken.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.stream.socket.peer().ok()
    }

    /// Logs why the node is ending the connection.
    pub fn explain_closing(&self, reason: impl std::fmt::Display) {
        if let Some(peer) = self.peer()
            && self.all.closings.take(|gap| tracing::info!("{gap}"))
        {
            let reason = reason.to_string();
            let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
            tracing::info!("closing the connection from {peer}: {reason}");
        }
    }

    /// Ends the connection, once what has been sent has arrived.
    pub fn hang_up(&self) {
        self.stream.shut_down();
    }

    fn abort(&self, reason: &str) {
        self.explain_closing(reason);
        self.stream.socket.abort();
    }
}
