//! Links over TCP.
//!
//! A connection opens with eight magic bytes and the site that it is for, or zero, so that it can be
//! handed to that site's shard. With TLS the magic is another, and the handshake follows. Then each
//! frame has a 32-bit length and a CRC-32C before it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, TcpStream};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::ring::{Listener, Socket, ZeroCopy};
use ringmq_io::sync::Budget;
use ringmq_io::{Buffer, Core, Io, Pending};
use ringmq_record::{SiteId, crc32c, crc32c_of_parts};

use super::resolver::resolve;
use super::{Dialer, GREETING_PATIENCE, Link, Peers, Refusal, Transfer};
use crate::config::Endpoint;
use crate::net::stream::Stream;
use crate::net::tls::{HandshakeError, Session, ShardTls};

const MAGIC: [u8; 8] = *b"RingMQ\r\n";
const TLS_MAGIC: [u8; 8] = *b"RingMQs\n";
const PREFACE_BYTES: usize = 16;
const HEADER_BYTES: usize = 8;
const BUFFER_BYTES: usize = 16 << 10;
/// Connections whose preface has not come yet.
const MAX_UNIDENTIFIED: usize = 32;
const ACCEPT_RETRY: Duration = Duration::from_millis(20);

/// What one shard opens and takes TCP links with.
#[derive(Clone)]
pub struct Tcp {
    pub core: Core,
    /// Where outgoing connections start.
    pub host: IpAddr,
    pub zero_copy: ZeroCopy,
    pub tls: Rc<ShardTls>,
}

impl Tcp {
    /// For a connection whose preface has been read. `None` unless it is a node's.
    pub async fn adopt(&self, stream: TcpStream, peers: &Peers) -> Option<Box<dyn Link>> {
        let origin = stream.peer_addr().ok()?.ip();
        let socket = Socket::new(&self.core, stream, self.zero_copy).ok()?;
        let Some(configs) = self.tls.certificates.of_peers() else {
            return Some(self.link(socket, None));
        };
        let io = self.core.io();
        let accepting = Box::pin(self.tls.accept_peer(&socket, configs));
        match io.before(io.now() + GREETING_PATIENCE, accepting).await? {
            Ok(session) => return Some(self.link(socket, Some(session))),
            Err(error @ (HandshakeError::Refused(_) | HandshakeError::Plaintext)) => {
                peers.complain(format!("refused a peer connection from {origin}: {error}"));
            }
            Err(_) => {}
        }
        None
    }

    fn link(&self, socket: Socket, session: Option<Session>) -> Box<dyn Link> {
        let (io, stream) = (self.core.io().clone(), Stream::new(socket, session));
        Box::new(TcpLink { io, stream, unread: Cell::new(None) })
    }

    fn magic(&self) -> [u8; 8] {
        if self.tls.certificates.of_peers().is_some() { TLS_MAGIC } else { MAGIC }
    }

    async fn connect(self, to: Endpoint, site: Option<SiteId>) -> io::Result<Box<dyn Link>> {
        let mut outcome = Err(io::Error::other("it has no address of the same family as --host"));
        for address in resolve(self.core.io(), &to).await? {
            let is_usable = self.host.is_unspecified() || self.host.is_ipv4() == address.is_ipv4();
            if is_usable && outcome.is_err() {
                outcome = Socket::connect(&self.core, self.host, address, self.zero_copy).await;
            }
        }
        let socket = outcome?;
        let preface = [self.magic(), site.unwrap_or_default().0.to_le_bytes()].concat();
        socket.send_all(preface.into()).await?;
        let session = match self.tls.certificates.of_peers() {
            Some(configs) => Some(Box::pin(self.tls.connect_to_peer(&socket, configs)).await?),
            None => None,
        };
        Ok(self.link(socket, session))
    }

    /// Reads each connection's preface, and gives it to `hand_over`.
    pub async fn accept_forever(
        self,
        listener: Listener,
        peers: Rc<Peers>,
        hand_over: impl Fn(TcpStream, Option<SiteId>) + 'static,
    ) {
        let (io, seats) = (self.core.io(), Budget::new(MAX_UNIDENTIFIED));
        let hand_over = Rc::new(hand_over);
        loop {
            let seat = seats.acquire(1).await;
            let Ok(stream) = listener.accept().await else {
                io.sleep(ACCEPT_RETRY).await;
                continue;
            };
            // Strangers that say nothing must not keep peers waiting.
            let patience = GREETING_PATIENCE / if seats.available() == 0 { 100 } else { 1 };
            let (tcp, peers, hand_over) = (self.clone(), peers.clone(), hand_over.clone());
            io.spawn(async move {
                let io = tcp.core.io();
                match io.before(io.now() + patience, tcp.read_preface(&stream)).await {
                    Some(Ok(site)) => hand_over(stream, site),
                    Some(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                        let origin = stream.peer_addr().map(|address| address.ip().to_string());
                        let origin = origin.unwrap_or_default();
                        peers.complain(format!("refused a peer connection from {origin}: {error}"));
                    }
                    _ => {}
                }
                drop(seat);
            });
        }
    }

    async fn read_preface(&self, stream: &TcpStream) -> io::Result<Option<SiteId>> {
        let stream =
            Stream::new(Socket::new(&self.core, stream.try_clone()?, ZeroCopy::Never)?, None);
        let (mut preface, mut filled) = (Buffer::on_heap(PREFACE_BYTES), 0);
        let refuse = |reason: &str| Err(io::Error::new(ErrorKind::InvalidData, reason));
        while filled < PREFACE_BYTES {
            (preface, filled) = receive_more(&stream, preface, filled).await?;
            let start = &preface[..filled.min(MAGIC.len())];
            if !MAGIC.starts_with(start) && !TLS_MAGIC.starts_with(start) {
                return refuse(&Refusal::Garbage.to_string());
            }
        }
        if !preface.starts_with(&self.magic()) {
            return refuse(match preface.starts_with(&TLS_MAGIC) {
                true => "it uses TLS between nodes, and this node has no peer.tls.ca",
                false => "it speaks plaintext, and this node has peer.tls.ca",
            });
        }
        let site = preface.last_chunk().map(|site| SiteId(u64::from_le_bytes(*site)));
        Ok(site.filter(|site| *site != SiteId::default()))
    }
}

impl Dialer for Tcp {
    fn dial(&self, to: &Endpoint, site: Option<SiteId>) -> Pending<Box<dyn Link>> {
        Box::pin(self.clone().connect(to.clone(), site))
    }
}

/// Gives the buffer back, with how much of it is filled now.
async fn receive_more(
    stream: &Stream,
    buffer: Buffer,
    filled: usize,
) -> io::Result<(Buffer, usize)> {
    match stream.receive(buffer, filled, || {}).await? {
        (0, _) => Err(ErrorKind::UnexpectedEof.into()),
        (received, buffer) => Ok((buffer, filled + received)),
    }
}

struct TcpLink {
    io: Io,
    stream: Stream,
    /// What came after the last frame.
    unread: Cell<Option<(Buffer, Range<usize>)>>,
}

impl TcpLink {
    async fn receive_frame(&self, max_bytes: usize) -> io::Result<Bytes> {
        let empty = || (Buffer::on_heap(BUFFER_BYTES), 0..0);
        let (mut buffer, Range { mut start, mut end }) = self.unread.take().unwrap_or_else(empty);
        while end - start < HEADER_BYTES {
            buffer.copy_within(start..end, 0);
            (buffer, end) = receive_more(&self.stream, buffer, end - start).await?;
            start = 0;
        }
        let word = |at| u32::from_le_bytes(std::array::from_fn(|byte| buffer[start + at + byte]));
        let (length, checksum) = (word(0) as usize, word(4));
        if length > max_bytes {
            return Err(ErrorKind::InvalidData.into());
        }
        start += HEADER_BYTES;
        let (mut frame, mut filled) =
            (self.io.pool().allocate_unaligned(length), length.min(end - start));
        frame[..filled].copy_from_slice(&buffer[start..start + filled]);
        self.unread.set(Some((buffer, start + filled..end)));
        while filled < length {
            (frame, filled) = receive_more(&self.stream, frame, filled).await?;
        }
        (crc32c(&frame) == checksum).then(|| frame.freeze()).ok_or(ErrorKind::InvalidData.into())
    }
}

impl Link for TcpLink {
    fn send(&self, parts: Vec<Bytes>) -> Transfer<'_, ()> {
        let slices: Vec<&[u8]> = parts.iter().map(|part| &part[..]).collect();
        let length: usize = parts.iter().map(Bytes::len).sum();
        let header = [length as u32, crc32c_of_parts(&slices)].map(u32::to_le_bytes).concat();
        let mut parts: VecDeque<_> = std::iter::once(header.into()).chain(parts).collect();
        Box::pin(async move {
            while !parts.is_empty() {
                self.stream.send(&mut parts).await?;
            }
            Ok(())
        })
    }

    fn receive(&self, max_bytes: usize) -> Transfer<'_, Bytes> {
        Box::pin(self.receive_frame(max_bytes))
    }

    fn is_closed(&self) -> bool {
        self.stream.socket.peer_has_left()
    }

    fn origin(&self) -> String {
        self.stream.socket.peer().map(|address| address.ip().to_string()).unwrap_or_default()
    }
}
