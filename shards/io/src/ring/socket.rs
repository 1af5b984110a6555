//! TCP on the ring.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::ptr;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use io_uring::opcode;
use io_uring::types::Fd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::addr::SocketAddrArg;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};

use super::Core;
use super::reactor::Reactor;
use crate::Buffer;

// From linux/io_uring.h.
const RECVSEND_POLL_FIRST: u16 = 1 << 0;
const SEND_ZC_REPORT_USAGE: u16 = 1 << 3;
const NOTIF_USAGE_ZC_COPIED: i32 = 1 << 31;

/// Below this, pinning pages and a second completion cost more than the copy.
const ZERO_COPY_MIN_BYTES: usize = 32 << 10;
/// A short part is counted as this much, since it keeps its whole buffer alive.
const ZERO_COPY_MIN_CHARGE: usize = 256 << 10;
const MAX_PARTS_PER_SEND: usize = 256;

/// When to send large registered buffers without copying them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroCopy {
    /// Until the kernel reports that it copied one after all, as it does on loopback.
    Auto,
    Always,
    Never,
}

/// A listening socket.
pub struct Listener {
    reactor: Rc<Reactor>,
    socket: Rc<TcpListener>,
}

impl Listener {
    pub fn new(core: &Core, socket: TcpListener) -> Self {
        Self { reactor: core.reactor().clone(), socket: Rc::new(socket) }
    }

    /// The next connection, which any shard may take.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        let entry =
            opcode::Accept::new(Fd(self.socket.as_raw_fd()), ptr::null_mut(), ptr::null_mut())
                .flags(libc::SOCK_CLOEXEC);
        // SAFETY: the operation keeps the listener open, and returns a new descriptor.
        let accepting =
            unsafe { self.reactor.submit(entry.build(), self.socket.clone()).descriptor() };
        accepting.await.map(TcpStream::from)
    }
}

/// A connection. One receive and one send may be in flight at once.
pub struct Socket {
    reactor: Rc<Reactor>,
    shared: Rc<Shared>,
    drained: Cell<bool>,
}

struct Shared {
    stream: TcpStream,
    zero_copy: Cell<ZeroCopy>,
}

/// The memory that the kernel reads during a gathering send.
struct Gather {
    header: Vec<libc::msghdr>,
    _vectors: Vec<libc::iovec>,
}

impl Socket {
    pub fn new(core: &Core, stream: TcpStream, zero_copy: ZeroCopy) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let shared = Rc::new(Shared { stream, zero_copy: Cell::new(zero_copy) });
        Ok(Self { reactor: core.reactor().clone(), shared, drained: Cell::new(false) })
    }

    /// Connects from the address `from`, unless that is a wildcard.
    pub async fn connect(
        core: &Core,
        from: IpAddr,
        to: SocketAddr,
        zero_copy: ZeroCopy,
    ) -> io::Result<Self> {
        let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let descriptor =
            rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        if !from.is_unspecified() {
            rustix::net::bind(&descriptor, &SocketAddr::new(from, 0))?;
        }
        let (socket, address) =
            (Self::new(core, descriptor.into(), zero_copy)?, Box::new(to.as_any()));
        let entry = opcode::Connect::new(socket.fd(), address.as_ptr().cast(), address.addr_len());
        // SAFETY: the operation owns the address and keeps the socket open.
        let (connected, _) =
            unsafe { socket.reactor.submit(entry.build(), (address, socket.shared.clone())) }.await;
        connected.map(|_| socket)
    }

    pub fn peer(&self) -> io::Result<SocketAddr> {
        self.shared.stream.peer_addr()
    }

    /// Whether the peer has closed its end, even if some of what it sent is unread.
    pub fn peer_has_left(&self) -> bool {
        let mut polled = [PollFd::new(&self.shared.stream, PollFlags::RDHUP)];
        poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    fn fd(&self) -> Fd {
        Fd(self.shared.stream.as_raw_fd())
    }

    /// Receives into `buffer[from..]`, and returns how many bytes came: none at the stream's end.
    pub async fn receive(&self, mut buffer: Buffer, from: usize) -> (io::Result<usize>, Buffer) {
        let room = &mut buffer[from..];
        let wanted = room.len();
        // After a short read, trying at once would nearly always find nothing.
        let hint = if self.drained.get() { RECVSEND_POLL_FIRST } else { 0 };
        let entry = opcode::Recv::new(self.fd(), room.as_mut_ptr(), wanted as u32).ioprio(hint);
        // SAFETY: the operation owns the buffer and keeps the socket open.
        let (received, (buffer, _)) =
            unsafe { self.reactor.submit(entry.build(), (buffer, self.shared.clone())) }.await;
        self.drained.set(received.as_ref().is_ok_and(|&length| length < wanted));
        (received, buffer)
    }

    /// Sends some of `parts`, removes what was sent, and returns its length.
    pub async fn send(&self, parts: &mut VecDeque<Bytes>) -> io::Result<usize> {
        let Some(first) = parts.front() else { return Ok(0) };
        self.reactor.statistics.sends.add(1);
        let sent = match self.zero_copy_index(first) {
            Some(index) => self.send_zero_copy(first.clone(), index).await?,
            None => self.send_copying(parts).await?,
        };
        let mut rest = sent;
        while let Some(part) = parts.pop_front_if(|part| part.len() <= rest) {
            rest -= part.len();
        }
        if let Some(part) = parts.front_mut() {
            part.advance(rest);
        }
        Ok(sent)
    }

    pub async fn send_all(&self, bytes: Bytes) -> io::Result<()> {
        let mut parts = VecDeque::from_iter((!bytes.is_empty()).then_some(bytes));
        while !parts.is_empty() {
            self.send(&mut parts).await?;
        }
        Ok(())
    }

    fn zero_copy_index(&self, part: &Bytes) -> Option<u16> {
        let wanted = part.len() >= ZERO_COPY_MIN_BYTES
            && self.shared.zero_copy.get() != ZeroCopy::Never
            && self.reactor.zero_copy.available() > 0;
        wanted.then(|| self.reactor.registered_index(part)).flatten()
    }

    async fn send_copying(&self, parts: &mut VecDeque<Bytes>) -> io::Result<usize> {
        let entry;
        let gather = if parts.len() == 1 {
            let send = opcode::Send::new(self.fd(), parts[0].as_ptr(), parts[0].len() as u32);
            entry = send.flags(libc::MSG_NOSIGNAL).build();
            None
        } else {
            let mut vectors: Vec<_> = (parts.iter().take(MAX_PARTS_PER_SEND))
                .take_while(|part| self.zero_copy_index(part).is_none())
                .map(|part| libc::iovec { iov_base: part.as_ptr() as _, iov_len: part.len() })
                .collect();
            // SAFETY: an all-zero `msghdr` is a message without address or control data.
            let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
            (header.msg_iov, header.msg_iovlen) = (vectors.as_mut_ptr(), vectors.len() as _);
            let gather = Gather { header: vec![header], _vectors: vectors };
            let send = opcode::SendMsg::new(self.fd(), gather.header.as_ptr());
            entry = send.flags(libc::MSG_NOSIGNAL as u32).build();
            Some(gather)
        };
        let resources = (std::mem::take(parts), gather, self.shared.clone());
        // SAFETY: the operation owns the parts and the header, and keeps the socket open.
        let (sent, resources) = unsafe { self.reactor.submit(entry, resources) }.await;
        *parts = resources.0;
        sent
    }

    async fn send_zero_copy(&self, part: Bytes, index: u16) -> io::Result<usize> {
        let entry = opcode::SendZc::new(self.fd(), part.as_ptr(), part.len() as u32)
            .buf_index(Some(index))
            .zc_flags(SEND_ZC_REPORT_USAGE)
            .flags(libc::MSG_NOSIGNAL);
        let (shared, statistics) = (Rc::downgrade(&self.shared), self.reactor.statistics.clone());
        let pinned = self.reactor.zero_copy.overdraw(part.len().max(ZERO_COPY_MIN_CHARGE));
        let released = move |usage: i32| {
            drop((part, pinned));
            if !matches!(usage, 0 | NOTIF_USAGE_ZC_COPIED) {
                return;
            }
            statistics.zero_copy_sends.add(1);
            if usage == NOTIF_USAGE_ZC_COPIED {
                statistics.zero_copy_sends_copied.add(1);
                if let Some(shared) = shared.upgrade()
                    && shared.zero_copy.get() == ZeroCopy::Auto
                {
                    shared.zero_copy.set(ZeroCopy::Never);
                }
            }
        };
        // SAFETY: `released` owns the part until the last completion, and the operation keeps
        // the socket open.
        let sending = unsafe { self.reactor.submit(entry.build(), self.shared.clone()) };
        match sending.finally(released).await.0 {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EINVAL | libc::EOPNOTSUPP | libc::ENOMEM | libc::ENOBUFS)
                ) =>
            {
                self.shared.zero_copy.set(ZeroCopy::Never);
                Ok(0)
            }
            sent => sent,
        }
    }

    /// Sends what the kernel takes at once, for last words that nobody waits for.
    pub fn offer(&self, bytes: &[u8]) {
        let _ = rustix::net::send(
            &self.shared.stream,
            bytes,
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        );
    }

    pub fn shut_down(&self) {
        // It fails only on a connection that is already gone.
        let _ = self.shared.stream.shutdown(Shutdown::Both);
    }

    /// Ends the operations in flight, and makes closing discard unsent data, which would otherwise
    /// pin its buffers for as long as the peer does not read.
    pub fn abort(&self) {
        // Both fail only on a connection that is already gone.
        let _ = rustix::net::sockopt::set_socket_linger(&self.shared.stream, Some(Duration::ZERO));
        let _ = self.shared.stream.shutdown(Shutdown::Both);
    }
}
