//! What blocking and non-blocking connections share.

use std::io::{self, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use crate::tls::{self, Session};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

pub fn connect(address: &str) -> Result<TcpStream> {
    let mut outcome = Err(anyhow!("the name has no address"));
    let candidates = address.to_socket_addrs();
    for candidate in candidates.with_context(|| format!("cannot resolve {address:?}"))? {
        outcome = TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT).map_err(Into::into);
        if outcome.is_ok() {
            break;
        }
    }
    let stream = outcome.with_context(|| format!("cannot connect to {address:?}"))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A connection to the broker.
pub enum Stream {
    Plain(TcpStream),
    Tls(Box<Session>),
}

impl Stream {
    pub fn connect(address: &str) -> Result<Self> {
        let socket = connect(address)?;
        if !tls::is_on() {
            return Ok(Self::Plain(socket));
        }
        socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        let session = Session::open(socket, address);
        Ok(Self::Tls(session.with_context(|| format!("TLS with {address} failed"))?.into()))
    }

    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(session) => session.socket(),
        }
    }

    /// Whether there is input that polling the socket would not report.
    pub fn has_unread(&self) -> bool {
        matches!(self, Self::Tls(session) if session.has_unread())
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(session) => session,
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(session) => session.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.writer().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}

/// The length that the four bytes before a response announce.
pub fn response_length(prefix: [u8; 4]) -> Result<usize> {
    let length = u32::from_be_bytes(prefix) as usize;
    ensure!(length <= MAX_RESPONSE_BYTES, "a response of {length} bytes is over the 256 MiB limit");
    Ok(length)
}
