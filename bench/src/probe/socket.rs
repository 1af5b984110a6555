//! A server that reads requests and answers each, with no log behind it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use clap::{Args, value_parser};
use ringmq_io::ring::{Listener, Socket, ZeroCopy};
use ringmq_io::sync::Signal;
use ringmq_io::{Core, Io};

use crate::cli::Protocol;
use crate::{kafka, rocketmq};

const INITIAL_INBOX_BYTES: usize = 32 << 10;
/// One receive can take this many requests of the largest size seen.
const REQUESTS_PER_INBOX: usize = 4;
const MAX_REQUEST_BYTES: usize = 64 << 20;
const LONGEST_WAIT: Duration = Duration::from_millis(500);

#[derive(Args)]
#[group(id = "socket")]
pub struct Options {
    /// Where to listen on 127.0.0.1
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// What to speak: kafka or rocketmq
    #[arg(long, value_name = "NAME", default_value = "kafka")]
    protocol: Protocol,
    /// Keep each batch in memory until the one consumer has fetched it, as tail needs
    #[arg(long)]
    relay: bool,
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Written,
    /// Not before another request has brought records.
    Later,
}

/// The part of the server that knows a protocol.
pub trait Responder {
    /// Appends the whole response to `request`, which comes without its length.
    fn respond(&mut self, request: &[u8], may_wait: bool, out: &mut BytesMut) -> Result<Reply>;
}

struct Server<R> {
    io: Io,
    responder: RefCell<R>,
    answered: Signal,
}

pub async fn serve(core: Core, Options { port, protocol, relay }: Options) -> Result<()> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    match (protocol, relay) {
        (Protocol::Kafka, _) => accept(core, address, kafka::Sink::new(address, relay)).await,
        (Protocol::Rocketmq, false) => accept(core, address, rocketmq::Sink::new(address)).await,
        _ => bail!("the probe speaks kafka, or rocketmq without --relay"),
    }
}

async fn accept(
    core: Core,
    address: SocketAddr,
    responder: impl Responder + 'static,
) -> Result<()> {
    let socket = TcpListener::bind(address).with_context(|| format!("cannot bind {address}"))?;
    let (listener, io) = (Listener::new(&core, socket), core.io().clone());
    let server = Rc::new(Server { io, responder: responder.into(), answered: Signal::default() });
    loop {
        let socket = Socket::new(&core, listener.accept().await?, ZeroCopy::Never)?;
        let server = server.clone();
        core.io().spawn(async move {
            if let Err(error) = server.converse(socket).await {
                crate::complain(&error);
            }
        });
    }
}

impl<R: Responder> Server<R> {
    /// One receive and one send for all the requests that have come.
    async fn converse(&self, socket: Socket) -> Result<()> {
        let (mut inbox, mut filled) = (self.io.pool().allocate(INITIAL_INBOX_BYTES), 0);
        let (mut out, mut unsent) = (BytesMut::new(), VecDeque::new());
        loop {
            let received;
            (received, inbox) = socket.receive(inbox, filled).await;
            let Ok(count @ 1..) = received else { return Ok(()) };
            filled += count;
            let (mut used, mut needed) = (0, 0);
            while let Some((&prefix, rest)) = inbox[used..filled].split_first_chunk() {
                let length = u32::from_be_bytes(prefix) as usize;
                ensure!(length <= MAX_REQUEST_BYTES, "a request has {length} bytes");
                needed = prefix.len() + length;
                let Some(request) = rest.get(..length) else { break };
                if self.responder.borrow_mut().respond(request, true, &mut out)? == Reply::Later {
                    self.respond_later(request, &mut out).await?;
                }
                used += needed;
            }
            if needed * REQUESTS_PER_INBOX > inbox.len() {
                let mut larger = self.io.pool().allocate(needed * REQUESTS_PER_INBOX);
                larger[..filled - used].copy_from_slice(&inbox[used..filled]);
                inbox = larger;
            } else if used > 0 {
                inbox.copy_within(used..filled, 0);
            }
            filled -= used;
            if !out.is_empty() {
                self.answered.notify();
                unsent.push_back(out.split().freeze());
            }
            while !unsent.is_empty() {
                let Ok(_) = socket.send(&mut unsent).await else { return Ok(()) };
            }
        }
    }

    async fn respond_later(&self, request: &[u8], out: &mut BytesMut) -> Result<()> {
        let mut respond =
            |may_wait| match self.responder.borrow_mut().respond(request, may_wait, out) {
                Ok(Reply::Later) => None,
                outcome => Some(outcome.map(drop)),
            };
        let written = self.answered.until_some(|| respond(true));
        let outcome = self.io.before(self.io.now() + LONGEST_WAIT, written).await;
        outcome.or_else(|| respond(false)).context("a request was left unanswered")?
    }
}
