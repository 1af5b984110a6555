//! A non-blocking connection that gathers requests into one write and splits responses in place.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail};
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::kafka::Frame;
use crate::socket::{self, Stream};

const FRAMES_PER_WRITE: usize = 16;
const INITIAL_INBOX_BYTES: usize = 16 << 10;

pub struct Link {
    stream: Stream,
    token: EventData,
    /// Bounded by the requests that its owner allows in flight.
    outbox: VecDeque<Frame>,
    /// How much of the first frame the socket has taken.
    written: usize,
    /// Requests that are not kept as frames, as far as they are unsent. Bounded likewise.
    loose: Vec<u8>,
    awaits_room: bool,
    inbox: Vec<u8>,
    filled: usize,
    next_request: i32,
    next_response: i32,
}

impl Link {
    pub fn open(address: &str, poller: &OwnedFd, token: usize) -> Result<Self> {
        Self::over(Stream::connect(address)?, poller, token)
    }

    pub fn over(stream: Stream, poller: &OwnedFd, token: usize) -> Result<Self> {
        stream.socket().set_nonblocking(true)?;
        let token = EventData::new_u64(token as u64);
        epoll::add(poller, stream.socket(), token, EventFlags::IN)?;
        Ok(Self {
            stream,
            token,
            outbox: VecDeque::new(),
            written: 0,
            loose: Vec::new(),
            awaits_room: false,
            inbox: vec![0; INITIAL_INBOX_BYTES],
            filled: 0,
            next_request: 0,
            next_response: 0,
        })
    }

    pub fn queue(&mut self, frame: Frame) {
        self.outbox.push_back(frame.numbered(self.next_request));
        self.next_request = self.next_request.wrapping_add(1);
    }

    /// Where to append whole requests, on a link that is given no frames.
    pub fn loose_bytes(&mut self) -> &mut Vec<u8> {
        &mut self.loose
    }

    /// Writes what the socket takes, and asks `poller` to report room for the rest.
    pub fn flush(&mut self, poller: &OwnedFd) -> Result<()> {
        while !self.outbox.is_empty() && self.write()? {}
        if !self.loose.is_empty() {
            match self.stream.write(&self.loose) {
                Ok(count) => drop(self.loose.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error).context("cannot send to the broker"),
            }
        }
        let is_flushed = match self.stream.flush() {
            Ok(()) => true,
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            Err(error) => return Err(error).context("cannot send to the broker"),
        };
        if self.awaits_room == (is_flushed && self.outbox.is_empty() && self.loose.is_empty()) {
            self.awaits_room = !self.awaits_room;
            let room = if self.awaits_room { EventFlags::OUT } else { EventFlags::empty() };
            epoll::modify(poller, self.stream.socket(), self.token, EventFlags::IN | room)?;
        }
        Ok(())
    }

    /// Whether the socket took all that it was offered.
    fn write(&mut self) -> Result<bool> {
        let mut slices = [IoSlice::new(&[]); 2 * FRAMES_PER_WRITE];
        for (pair, frame) in slices.chunks_exact_mut(2).zip(&self.outbox) {
            pair.copy_from_slice(&[IoSlice::new(&frame.head), IoSlice::new(&frame.body)]);
        }
        let offered = self.outbox.len().min(FRAMES_PER_WRITE);
        let mut unsent = &mut slices[..2 * offered];
        IoSlice::advance_slices(&mut unsent, self.written);
        match self.stream.write_vectored(unsent) {
            Ok(count) => self.written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error).context("cannot send to the broker"),
        }
        for _ in 0..offered {
            let length = self.outbox[0].head.len() + self.outbox[0].body.len();
            if self.written < length {
                return Ok(false);
            }
            self.written -= length;
            self.outbox.pop_front();
        }
        Ok(true)
    }

    /// Reads once, and passes on each whole response with the correlation id that it must carry.
    pub fn receive(&mut self, mut on_response: impl FnMut(&[u8], i32) -> Result<()>) -> Result<()> {
        let mut next_response = self.next_response;
        self.receive_bytes(|input| {
            let (mut used, mut needed) = (0, 0);
            while let Some((&prefix, rest)) = input[used..].split_first_chunk() {
                let length = socket::response_length(prefix)?;
                needed = prefix.len() + length;
                let Some(response) = rest.get(..length) else { break };
                on_response(response, next_response)?;
                next_response = next_response.wrapping_add(1);
                used += needed;
            }
            Ok((used, needed))
        })?;
        self.next_response = next_response;
        Ok(())
    }

    /// Reads once. `take` tells how much of the input it has used, and how much room it needs.
    pub fn receive_bytes(
        &mut self,
        mut take: impl FnMut(&[u8]) -> Result<(usize, usize)>,
    ) -> Result<()> {
        self.read(&mut take)?;
        while self.stream.has_unread() {
            self.read(&mut take)?;
        }
        Ok(())
    }

    fn read(&mut self, take: &mut impl FnMut(&[u8]) -> Result<(usize, usize)>) -> Result<()> {
        match self.stream.read(&mut self.inbox[self.filled..]) {
            Ok(0) => bail!("the broker closed a connection"),
            Ok(count) => self.filled += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error).context("cannot read from the broker"),
        }
        let (used, needed) = take(&self.inbox[..self.filled])?;
        if used > 0 {
            self.inbox.copy_within(used..self.filled, 0);
            self.filled -= used;
        }
        if needed > self.inbox.len() {
            self.inbox.resize(needed.next_power_of_two(), 0);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn frames_survive_partial_writes_and_reads() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let mut link = Link::open(&listener.local_addr().unwrap().to_string(), &poller, 0).unwrap();
        let (echo, _) = listener.accept().unwrap();
        std::thread::spawn(move || std::io::copy(&mut &echo, &mut &echo));

        let sizes: Vec<usize> = [1, 9 << 20, 70_000].into_iter().chain(0..40).collect();
        for &size in &sizes {
            let mut head = [0; 12];
            head[..4].copy_from_slice(&(size as u32 + 8).to_be_bytes());
            link.queue(Frame { head, body: vec![size as u8; size].into() });
        }
        let mut echoed = Vec::new();
        while echoed.len() < sizes.len() {
            link.flush(&poller).unwrap();
            link.receive(|response, id| {
                let body = &response[8..];
                assert_eq!(response[4..8], id.to_be_bytes());
                assert!(body.iter().all(|&byte| byte == body.len() as u8));
                echoed.push(body.len());
                Ok(())
            })
            .unwrap();
        }
        assert_eq!(echoed, sizes);
    }
}
