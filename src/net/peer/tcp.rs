//! Links over TCP.
//!
//! A connection opens with eight magic bytes and the site that it is for, or zero, so that it can be
//! handed to that site's shard. Then each frame has a 32-bit length and a CRC-32C before it.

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

const MAGIC: [u8; 8] = *b"RingMQ\r\n";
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
}

impl Tcp {
    /// For a connection whose preface has been read.
    pub fn adopt(&self, stream: TcpStream) -> io::Result<Box<dyn Link>> {
        Ok(self.link(Socket::new(&self.core, stream, self.zero_copy)?))
    }

    fn link(&self, socket: Socket) -> Box<dyn Link> {
        Box::new(TcpLink { io: self.core.io().clone(), socket, unread: Cell::new(None) })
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
        let preface = [MAGIC, site.unwrap_or_default().0.to_le_bytes()].concat();
        send_all(&socket, [preface.into()].into()).await?;
        Ok(self.link(socket))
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
                        let (origin, refusal) = (origin.unwrap_or_default(), Refusal::Garbage);
                        peers.complain(format!(
                            "refused a peer connection from {origin}: {refusal}"
                        ));
                    }
                    _ => {}
                }
                drop(seat);
            });
        }
    }

    async fn read_preface(&self, stream: &TcpStream) -> io::Result<Option<SiteId>> {
        let socket = Socket::new(&self.core, stream.try_clone()?, ZeroCopy::Never)?;
        let (mut preface, mut filled) = (Buffer::on_heap(PREFACE_BYTES), 0);
        while filled < PREFACE_BYTES {
            (preface, filled) = receive_more(&socket, preface, filled).await?;
            if !MAGIC.starts_with(&preface[..filled.min(MAGIC.len())]) {
                return Err(ErrorKind::InvalidData.into());
            }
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

async fn send_all(socket: &Socket, mut parts: VecDeque<Bytes>) -> io::Result<()> {
    while !parts.is_empty() {
        socket.send(&mut parts).await?;
    }
    Ok(())
}

/// Gives the buffer back, with how much of it is filled now.
async fn receive_more(
    socket: &Socket,
    buffer: Buffer,
    filled: usize,
) -> io::Result<(Buffer, usize)> {
    match socket.receive(buffer, filled).await {
        (Ok(0), _) => Err(ErrorKind::UnexpectedEof.into()),
        (received, buffer) => Ok((buffer, filled + received?)),
    }
}

struct TcpLink {
    io: Io,
    socket: Socket,
    /// What came after the last frame.
    unread: Cell<Option<(Buffer, Range<usize>)>>,
}

impl TcpLink {
    async fn receive_frame(&self, max_bytes: usize) -> io::Result<Bytes> {
        let empty = || (Buffer::on_heap(BUFFER_BYTES), 0..0);
        let (mut buffer, Range { mut start, mut end }) = self.unread.take().unwrap_or_else(empty);
        while end - start < HEADER_BYTES {
            buffer.copy_within(start..end, 0);
            (buffer, end) = receive_more(&self.socket, buffer, end - start).await?;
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
            (frame, filled) = receive_more(&self.socket, frame, filled).await?;
        }
        (crc32c(&frame) == checksum).then(|| frame.freeze()).ok_or(ErrorKind::InvalidData.into())
    }
}

impl Link for TcpLink {
    fn send(&self, parts: Vec<Bytes>) -> Transfer<'_, ()> {
        let slices: Vec<&[u8]> = parts.iter().map(|part| &part[..]).collect();
        let length: usize = parts.iter().map(Bytes::len).sum();
        let header = [length as u32, crc32c_of_parts(&slices)].map(u32::to_le_bytes).concat();
        Box::pin(send_all(&self.socket, std::iter::once(header.into()).chain(parts).collect()))
    }

    fn receive(&self, max_bytes: usize) -> Transfer<'_, Bytes> {
        Box::pin(self.receive_frame(max_bytes))
    }

    fn is_closed(&self) -> bool {
        self.socket.peer_has_left()
    }

    fn origin(&self) -> String {
        self.socket.peer().map(|address| address.ip().to_string()).unwrap_or_default()
    }
}
