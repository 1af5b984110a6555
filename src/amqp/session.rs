//! One client's connection, once it is open. Its frames are handled one after another; publishes go on
//! behind them, and deliveries and confirms leave as they become ready.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::future::join_all;
use ringmq_io::Moment;
use ringmq_io::sync::{Permit, Signal};
use rustc_hash::FxHashMap;

use super::Amqp;
use super::channel::Channel;
use super::consume::{Consumer, Source};
use super::exception::{Code, Exception, Outcome};
use super::handshake::{CLOSE_PATIENCE, Terms, shake_hands};
use super::outbox::Outbox;
use super::output::Output;
use super::publish::Scratch;
use super::reader::{Piece, Reader};
use super::wire::{FrameKind, Method, put_method};
use crate::broker::Broker;
use crate::broker::exchanges::Visit;
use crate::broker::monitor::FrontEnd;
use crate::broker::queues::{ConsumerId, Inbox};
use crate::net::Connection;

/// How long a connection that holds memory waits for more. It may be waiting for itself.
const MEMORY_PATIENCE: Duration = Duration::from_secs(10);
/// What it takes beyond the memory that any connection is given.
const SESSION_BYTES: usize = 2 << 10;

/// Tells a node's sessions apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub u64);

#[derive(Clone, Debug)]
pub enum Phase {
    Open,
    /// The node closes the connection, and discards all that comes but the answer.
    Closing(Exception),
    /// Nothing more is read.
    Leaving,
    Over,
}

/// Why no more is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The client waits for close-ok.
    Asked,
    Unasked,
}

pub struct Session {
    pub front: Rc<Amqp>,
    pub broker: Broker,
    pub connection: Rc<Connection>,
    pub visit: Visit,
    pub terms: Terms,
    pub output: Output,
    pub outbox: Outbox,
    pub inbox: Rc<Inbox>,
    pub channels: RefCell<FxHashMap<u16, Rc<Channel>>>,
    /// Those of all channels, by the numbers in their ids.
    pub consumers: RefCell<FxHashMap<u64, Rc<Consumer>>>,
    pub last_consumer: Cell<ConsumerId>,
    /// Those that have been given messages back, which a count or a get must find there.
    pub unflushed: RefCell<Vec<Rc<Source>>>,
    /// Set when a consumer may take what it could not before.
    pub has_credit: Cell<bool>,
    pub credited: Signal,
    /// Messages that have begun to arrive, and the memory that they hold.
    pub arriving: Cell<usize>,
    pub arriving_bytes: Cell<usize>,
    /// Since when the node has been waiting for the client's bytes.
    pub listening: Cell<Option<Moment>>,
    pub phase: RefCell<Phase>,
    pub phase_changed: Signal,
}

/// Serves a client until either side ends the connection.
pub async fn serve(front: &Rc<Amqp>, id: SessionId, connection: Rc<Connection>) {
    let (broker, mut reader) = (&front.broker, Reader::new());
    let _open = broker.count_connection(FrontEnd::Amqp);
    let agreed = Box::pin(shake_hands(front, id, &connection, &mut reader)).await;
    let Some((visit, terms)) = agreed else { return connection.hang_up() };
    connection.keep_while_idle();
    let _memory = broker.memory().waiting_fetches.overdraw(SESSION_BYTES);
    let session = Session::new(front, connection, visit, terms);
    front.sessions.borrow_mut().insert(id, session.clone());
    front.attendance.notify();
    if front.is_stopping.get() {
        session.end_for_shutdown();
    }
    broker.io().spawn(session.clone().attend());
    let work = async {
        let ending = session.read(reader).await;
        Box::pin(session.wind_up(ending)).await;
    };
    // Sending comes last, and so takes what the others have added in the same turn.
    let sending = session.output.send_forever(&session.connection, &front.spare_buffers);
    let publishing = or(session.dispatch_forever(), session.confirm_forever());
    or(or(work, publishing), or(session.deliver_forever(), sending)).await;
    session.enter(Phase::Over);
    session.connection.hang_up();
    front.sessions.borrow_mut().remove(&id);
    front.attendance.notify();
}

impl Session {
    fn new(front: &Rc<Amqp>, connection: Rc<Connection>, visit: Visit, terms: Terms) -> Rc<Self> {
        Rc::new(Self {
            front: front.clone(),
            broker: front.broker.clone(),
            connection,
            visit,
            output: Output::new(&front.broker.memory().responses, terms.max_payload_bytes),
            terms,
            outbox: Outbox::default(),
            inbox: Inbox::new(),
            channels: RefCell::default(),
            consumers: RefCell::default(),
            last_consumer: Cell::new(ConsumerId(0)),
            unflushed: RefCell::default(),
            has_credit: Cell::new(false),
            credited: Signal::default(),
            arriving: Cell::new(0),
            arriving_bytes: Cell::new(0),
            listening: Cell::new(None),
            phase: RefCell::new(Phase::Open),
            phase_changed: Signal::default(),
        })
    }

    pub fn is_open(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Open)
    }

    fn enter(&self, phase: Phase) {
        self.phase.replace(phase);
        self.phase_changed.notify();
    }

    /// Has [`Self::attend`] close the connection, unless it is ending anyway.
    pub fn fail(&self, exception: Exception) {
        if self.is_open() {
            self.connection.explain_closing(exception.for_log());
            self.enter(Phase::Closing(exception));
        }
    }

    pub fn end_for_shutdown(&self) {
        if self.is_open() {
            let cause = "broker forced connection closure with reason 'shutdown'";
            self.enter(Phase::Closing(Code::ConnectionForced.because(cause)));
        }
    }

    async fn read(self: &Rc<Self>, mut reader: Reader) -> Ending {
        let (mut scratch, mut is_garbled) = (Scratch::default(), false);
        loop {
            while !is_garbled {
                match reader.next_piece() {
                    Ok(Some(piece)) => {
                        if let Some(ending) = self.take(piece, &mut scratch).await {
                            return ending;
                        }
                    }
                    Ok(None) => break,
                    Err(exception) => {
                        self.fail(exception);
                        is_garbled = true;
                    }
                }
            }
            if let Some(bytes) = reader.lacks_room_for() {
                match Box::pin(self.reserve(bytes, reader.borrowed_bytes())).await {
                    Ok(permit) => reader.borrow(&self.front, permit),
                    Err(exception) => {
                        self.fail(exception);
                        is_garbled = true;
                    }
                }
            }
            if is_garbled {
                reader.discard();
            }
            if let Err(exception) = self.check_arrivals() {
                self.fail(exception);
            }
            scratch.trim();
            self.output.until_room_for_answers().await;
            if self.receive(&mut reader).await.is_none() {
                return Ending::Unasked;
            }
        }
    }

    async fn receive(&self, reader: &mut Reader) -> Option<()> {
        let is_in_message = self.arriving.get() > 0;
        reader.fit(&self.front, is_in_message);
        let held = reader.borrowed_bytes() + self.arriving_bytes.get();
        self.connection.set_held_memory(held);
        if is_in_message && held > 0 {
            self.connection.resume_receiving();
        }
        self.listening.set(Some(self.broker.io().turn_began()));
        let received = reader.receive(&self.connection).await;
        self.listening.set(None);
        received
    }

    async fn take(self: &Rc<Self>, piece: Piece<'_>, scratch: &mut Scratch) -> Option<Ending> {
        let Piece { kind, channel: number, bytes } = piece;
        // A body that holds memory has to keep coming, but a method may make its client wait.
        if kind == FrameKind::Method || self.arriving_bytes.get() == 0 {
            self.connection.pause_receiving();
        }
        let outcome = match (number, kind) {
            (0, FrameKind::Method) => match Box::pin(self.take_connection_method(bytes)).await {
                Ok(ending) => return ending,
                Err(exception) => Err(exception),
            },
            (0, FrameKind::Heartbeat) => Ok(()),
            _ if !self.is_open() => Ok(()),
            (0, _) | (_, FrameKind::Heartbeat) => {
                let cause = format!("a frame of type {} cannot be on channel {number}", kind as u8);
                Err(Code::UnexpectedFrame.because(cause))
            }
            _ => self.take_on_channel(number, kind, bytes, scratch).await,
        };
        if let Err(exception) = outcome {
            self.fail(exception);
        }
        None
    }

    /// Memory for a large frame or message, of a connection that holds `held` for another.
    pub async fn reserve(&self, bytes: usize, held: usize) -> Outcome<Permit> {
        self.connection.pause_receiving();
        let (io, lanes) = (self.broker.io(), &self.broker.memory().large_requests);
        let acquiring = self.explaining_waits(lanes.acquire(bytes));
        if held + self.arriving_bytes.get() == 0 {
            return Ok(acquiring.await);
        }
        let cause = "--memory is too small for the large messages that are sent on several channels at once";
        let permit = io.before(io.now() + MEMORY_PATIENCE, acquiring).await;
        permit.ok_or_else(|| Code::ResourceError.because(cause))
    }

    /// What the client has published is stored, and then what it holds is given back.
    async fn wind_up(&self, ending: Ending) {
        let farewell = match self.phase.replace(Phase::Leaving) {
            Phase::Closing(exception) => Some(exception),
            _ => None,
        };
        self.phase_changed.notify();
        self.until_published().await;
        self.send_confirms();
        let channels: Vec<_> = self.channels.take().into_values().collect();
        let released = join_all(channels.iter().map(|channel| self.release(channel))).await;
        self.unflushed.take();
        self.visit.leave().await;
        if ending == Ending::Asked {
            // Close-ok says that all is committed, which is not so after a failure of the node's own.
            let failure = released.into_iter().find_map(Result::err).or(self.outbox.loss.take());
            match failure.or(farewell.filter(|it| it.code == Code::InternalError)) {
                Some(exception) => self.output.last_words(|out| exception.put(out, 0)),
                None => self.output.last_words(|out| put_method(out, 0, Method::CloseOk)),
            }
            let io = self.broker.io();
            io.before(io.now() + 5 * CLOSE_PATIENCE, self.output.until_sent()).await;
        }
    }
}
