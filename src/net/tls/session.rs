//! TLS over a socket on the ring.
//!
//! A connection waits for data in its caller's buffer. While more is due it borrows a wide one, so
//! that many records take one receive or send. If the shard has none to lend, it goes on a record
//! at a time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::ring::Socket;
use ringmq_io::sync::{Budget, Permit};
use ringmq_io::{Buffer, Io, Moment, Pool};
use rustls::client::UnbufferedClientConnection;
use rustls::server::{ParsedCertificate, UnbufferedServerConnection};
use rustls::{Error, ServerConfig};

use super::certificates::PeerConfigs;
use super::records::{End, RECORD_BYTES, Records, length_up_to, sealed_size};
use super::{Certificates, HANDSHAKE_RECORD, HandshakeError, name_in};

/// Few enough records to stay in the core's cache between the kernel's copy and ours.
const WIDE_BYTES: usize = 256 << 10;
const HANDSHAKE_BUFFER_BYTES: usize = 4 << 10;
/// Handshakes take at most one part in this many of a shard's time, beyond a burst.
const HANDSHAKE_SHARE: u32 = 3;
const HANDSHAKE_BURST: Duration = Duration::from_millis(100);
/// Clients' handshakes are bounded by their connections, and those on the peer port by this.
const MAX_PEER_HANDSHAKES: usize = 64;
/// For one that takes the last of those, so that strangers that stall do not keep nodes waiting.
const CROWDED_PATIENCE: Duration = Duration::from_millis(200);

/// Has handshakes compute in turn, with pauses between them.
struct Pace {
    turn: Budget,
    /// When the time that they have taken is made up for.
    paid_until: Cell<Moment>,
}

impl Pace {
    fn new() -> Self {
        Self { turn: Budget::new(1), paid_until: Cell::default() }
    }

    async fn run<T>(&self, io: &Io, work: impl FnOnce() -> T) -> T {
        let _turn = self.turn.acquire(1).await;
        io.share_time().await;
        let debt = self.paid_until.get().since(io.now());
        if debt > HANDSHAKE_BURST {
            io.sleep(debt - HANDSHAKE_BURST).await;
        }
        let (started, outcome) = (io.now(), work());
        // A thread that was kept off its core meanwhile must not lock clients out for long.
        let cost = (HANDSHAKE_SHARE * io.now().since(started)).min(HANDSHAKE_BURST);
        self.paid_until.set(self.paid_until.get().max(started) + cost);
        outcome
    }
}

/// What one shard's TLS connections share.
pub struct ShardTls {
    io: Io,
    pub certificates: Arc<Certificates>,
    wide_buffers: Budget,
    patience: Duration,
    /// A queue each, so that a flood of clients does not keep nodes apart.
    clients: Pace,
    peers: Pace,
    peer_seats: Budget,
}

impl ShardTls {
    /// `memory` is for wide buffers, and `patience` for each handshake.
    pub fn new(
        io: Io,
        certificates: Arc<Certificates>,
        memory: usize,
        patience: Duration,
    ) -> Rc<Self> {
        let (wide_buffers, clients, peers) = (Budget::new(memory), Pace::new(), Pace::new());
        Rc::new(Self {
            io,
            certificates,
            wide_buffers,
            patience,
            clients,
            peers,
            peer_seats: Budget::new(MAX_PEER_HANDSHAKES),
        })
    }

    pub async fn accept_client(
        &self,
        socket: &Socket,
        config: Arc<ServerConfig>,
    ) -> Result<Session, HandshakeError> {
        let end = End::Server(UnbufferedServerConnection::new(config)?);
        self.shake_hands(socket, end, Some(&self.clients)).await
    }

    pub async fn accept_peer(
        &self,
        socket: &Socket,
        PeerConfigs { server, name, .. }: PeerConfigs,
    ) -> Result<Session, HandshakeError> {
        let _seat = self.peer_seats.acquire(1).await;
        let patience =
            if self.peer_seats.available() == 0 { CROWDED_PATIENCE } else { self.patience };
        let end = End::Server(UnbufferedServerConnection::new(server)?);
        let shaking = Box::pin(self.shake_hands(socket, end, Some(&self.peers)));
        let session = self
            .io
            .before(self.io.now() + patience, shaking)
            .await
            .ok_or(HandshakeError::TimedOut)??;
        // The same authority may sign clients' certificates.
        let own =
            session.records.borrow().state().peer_certificates().and_then(<[_]>::first).cloned();
        let own = own.ok_or(Error::NoCertificatesPresented)?;
        rustls::client::verify_server_name(&ParsedCertificate::try_from(&own)?, &name)?;
        Ok(session)
    }

    pub async fn connect_to_peer(
        &self,
        socket: &Socket,
        PeerConfigs { client, name, .. }: PeerConfigs,
    ) -> Result<Session, HandshakeError> {
        let end = End::Client(UnbufferedClientConnection::new(client, name)?);
        self.shake_hands(socket, end, None).await
    }

    async fn shake_hands(
        &self,
        socket: &Socket,
        end: End,
        pace: Option<&Pace>,
    ) -> Result<Session, HandshakeError> {
        let session = Session {
            pool: self.io.pool().clone(),
            wide_buffers: self.wide_buffers.clone(),
            records: RefCell::new(Records::new(end)),
            surplus: RefCell::default(),
            is_sending: Cell::new(false),
        };
        let shaking = self.exchange(socket, &session, pace);
        let outcome = self.io.before(self.io.now() + self.patience, shaking).await;
        if let Some(Err(HandshakeError::Refused(_))) = outcome {
            session.say_farewell(socket);
        }
        outcome.unwrap_or(Err(HandshakeError::TimedOut)).map(|()| session)
    }

    async fn exchange(
        &self,
        socket: &Socket,
        session: &Session,
        pace: Option<&Pace>,
    ) -> Result<(), HandshakeError> {
        let (mut buffer, mut has_heard) = (Buffer::on_heap(HANDSHAKE_BUFFER_BYTES), false);
        session.open_narrow(&mut [], 0..0, 0)?;
        loop {
            let flight = session.records.borrow_mut().take_control();
            socket.send_all(flight.into()).await?;
            if !session.records.borrow().state().is_handshaking() {
                return Ok(());
            }
            let received;
            (received, buffer) = socket.receive(buffer, 0).await;
            let length = match (received.unwrap_or(0), has_heard) {
                (0, true) => return Err(HandshakeError::Closed),
                (0, false) => return Err(HandshakeError::Silent),
                (_, false) if pace.is_some() && buffer[0] != HANDSHAKE_RECORD => {
                    return Err(HandshakeError::Plaintext);
                }
                (length, _) => length,
            };
            let is_hello = !std::mem::replace(&mut has_heard, true);
            let mut open = || {
                // In a storm, those that have given up waiting must not cost the others their turn.
                if is_hello && pace.is_some() && socket.peer_has_left() {
                    return Err(HandshakeError::Closed);
                }
                // A request that follows the handshake at once is kept as surplus.
                Ok(session.open_narrow(&mut buffer, 0..length, HANDSHAKE_BUFFER_BYTES)?)
            };
            match pace {
                Some(pace) => pace.run(&self.io, open).await?,
                None => open()?,
            };
        }
    }
}

/// Plaintext for which the caller had no room.
struct Surplus {
    buffer: Buffer,
    unread: Range<usize>,
    _permit: Option<Permit>,
}

/// A connection whose handshake is over. As on its socket, one receive and one send may be in
/// flight at once.
pub struct Session {
    pool: Pool,
    wide_buffers: Budget,
    records: RefCell<Records>,
    surplus: RefCell<Option<Surplus>>,
    /// Stays set after a send that failed or was given up, perhaps in the middle of a record.
    is_sending: Cell<bool>,
}

impl Session {
    /// The name in the other end's certificate, which has been verified.
    pub fn certificate_name(&self) -> Option<String> {
        name_in(self.records.borrow().state().peer_certificates()?.first()?)
    }

    /// Receives plaintext into `buffer[from..]`, and returns its length: none at the stream's end.
    /// `from` is above zero if more is due. `waits` is called before waiting for the rest of a record.
    pub async fn receive(
        &self,
        socket: &Socket,
        mut buffer: Buffer,
        from: usize,
        waits: impl Fn(),
    ) -> io::Result<(usize, Buffer)> {
        let mut length = self.take_surplus(&mut buffer[from..]);
        while length == 0 && !self.records.borrow().is_closed() {
            let unfinished = self.records.borrow().unfinished().len();
            if unfinished > 0 {
                waits();
            }
            let is_due = from > 0 || unfinished > 0;
            let opened = match is_due.then(|| self.wide_buffers.try_acquire(WIDE_BYTES)).flatten() {
                Some(permit) => {
                    let mut wide = self.pool.allocate(WIDE_BYTES);
                    wide[..unfinished].copy_from_slice(self.records.borrow().unfinished());
                    let (received, mut wide) = socket.receive(wide, unfinished).await;
                    match received? {
                        0 => break,
                        received => {
                            let input = &mut wide[..unfinished + received];
                            self.open(input, &mut buffer[from..], Some(permit))
                        }
                    }
                }
                None => {
                    let (start, received);
                    start = from.max(buffer.len().saturating_sub(RECORD_BYTES));
                    (received, buffer) = socket.receive(buffer, start).await;
                    match received? {
                        0 => break,
                        received => self.open_narrow(&mut buffer, start..start + received, from),
                    }
                }
            };
            length = opened.map_err(io::Error::other)?;
        }
        Ok((length, buffer))
    }

    fn take_surplus(&self, room: &mut [u8]) -> usize {
        let mut slot = self.surplus.borrow_mut();
        let Some(Surplus { buffer, unread, .. }) = &mut *slot else { return 0 };
        let length = unread.len().min(room.len());
        room[..length].copy_from_slice(&buffer[unread.start..][..length]);
        unread.start += length;
        if unread.start == unread.end {
            *slot = None;
        }
        length
    }

    /// Replaces the records that came into `buffer[received]` with plaintext in `buffer[from..]`.
    fn open_narrow(
        &self,
        buffer: &mut [u8],
        received: Range<usize>,
        from: usize,
    ) -> Result<usize, Error> {
        let mut input = self.records.borrow_mut().take_unfinished_with(&buffer[received]);
        self.open(&mut input, &mut buffer[from..], None)
    }

    /// Fills `room`, returns how far, and keeps the rest of the plaintext.
    fn open(
        &self,
        input: &mut [u8],
        room: &mut [u8],
        mut permit: Option<Permit>,
    ) -> Result<usize, Error> {
        let (most, mut filled) = (input.len().saturating_sub(room.len()), 0);
        let mut surplus = self.surplus.borrow_mut();
        self.records.borrow_mut().open(input, |plain| {
            let (fitting, rest) = plain.split_at(plain.len().min(room.len() - filled));
            room[filled..][..fitting.len()].copy_from_slice(fitting);
            filled += fitting.len();
            if !rest.is_empty() {
                let Surplus { buffer, unread, .. } = surplus.get_or_insert_with(|| {
                    let buffer = match &mut permit {
                        Some(permit) => {
                            permit.resize(most);
                            self.pool.allocate_unaligned(most)
                        }
                        None => Buffer::on_heap(most),
                    };
                    Surplus { buffer, unread: 0..0, _permit: permit.take() }
                });
                buffer[unread.end..][..rest.len()].copy_from_slice(rest);
                unread.end += rest.len();
            }
        })?;
        Ok(filled)
    }

    /// Sends some of `parts`, removes what was sent, and returns how many bytes that took.
    pub async fn send(&self, socket: &Socket, parts: &mut VecDeque<Bytes>) -> io::Result<usize> {
        let length = length_up_to(parts, WIDE_BYTES - RECORD_BYTES);
        // A single record takes the place of its plaintext, which its sender has accounted for.
        let permit =
            (length > RECORD_BYTES).then(|| self.wide_buffers.try_acquire(sealed_size(length)));
        let permit = permit.flatten();
        let mut sealed = match permit {
            Some(_) => self.pool.allocate(sealed_size(length)),
            None => Buffer::on_heap(sealed_size(length.min(RECORD_BYTES))),
        };
        let control = self.records.borrow_mut().take_control();
        let length = self.records.borrow_mut().seal(parts, &mut sealed);
        let length = length.ok_or(io::ErrorKind::BrokenPipe)?;
        self.is_sending.set(true);
        socket.send_all(control.into()).await?;
        socket.send_all(sealed.freeze().slice(..length)).await?;
        self.is_sending.set(false);
        Ok(length)
    }

    /// Tells the other end that the connection ends, and why, if that takes no waiting.
    pub fn say_farewell(&self, socket: &Socket) {
        if !self.is_sending.get() {
            socket.offer(&self.records.borrow_mut().farewell());
        }
    }
}
