//! A blocking connection with one channel, for what comes before and after the load.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringmq::amqp::wire::{
    FrameHead, FrameKind, HEAD_BYTES, Long, MAX_FRAME_BYTES, Method, PROTOCOL_HEADER, Table,
    TableBuilder, Value, put_method,
};

use super::CHANNEL;
use crate::socket::Stream;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    stream: Stream,
    answer: Vec<u8>,
}

impl Client {
    /// Logs in as `guest`, without heartbeats.
    pub fn connect(address: &str) -> Result<Self> {
        let mut client = Self { stream: Stream::connect(address)?, answer: Vec::new() };
        client.stream.socket().set_read_timeout(Some(PATIENCE))?;
        client.greet().with_context(|| format!("the AMQP handshake with {address} failed"))?;
        Ok(client)
    }

    fn greet(&mut self) -> Result<()> {
        self.write(PROTOCOL_HEADER)?;
        self.receive()?;
        let (mut properties, mut capabilities) = <(TableBuilder, TableBuilder)>::default();
        capabilities.put("authentication_failure_close", Value::boolean(true));
        properties.text("product", "ringmq-bench").put("capabilities", capabilities.table().into());
        let (properties, response) = (properties.table(), Long(b"\0guest\0guest"));
        self.send(
            0,
            Method::StartOk { properties, mechanism: "PLAIN", response, locale: "en_US" },
        )?;
        self.receive()?;
        let frame_bytes = MAX_FRAME_BYTES as u32;
        self.send(0, Method::TuneOk { channels: CHANNEL, frame_bytes, heartbeat: 0 })?;
        self.send(0, Method::Open { host: "/" })?;
        self.receive()?;
        self.call(Method::ChannelOpen).map(drop)
    }

    /// Makes a quorum queue unless it exists, and tells how many messages are ready in it.
    pub fn declare_queue(&mut self, name: &str) -> Result<u32> {
        let mut arguments = TableBuilder::default();
        let arguments: Table = arguments.text("x-queue-type", "quorum").table();
        let (is_passive, is_exclusive, is_auto_delete, no_wait) = Default::default();
        match self.call(Method::QueueDeclare {
            name,
            is_passive,
            is_durable: true,
            is_exclusive,
            is_auto_delete,
            no_wait,
            arguments,
        })? {
            Method::QueueDeclareOk { messages, .. } => Ok(messages),
            other => bail!("the broker answered queue.declare with {}", other.name()),
        }
    }

    pub fn delete_queue(&mut self, name: &str) -> Result<()> {
        let (if_unused, if_empty, no_wait) = Default::default();
        self.call(Method::QueueDelete { name, if_unused, if_empty, no_wait }).map(drop)
    }

    pub fn into_publisher(mut self) -> Result<Stream> {
        self.call(Method::ConfirmSelect { no_wait: false })?;
        Ok(self.stream)
    }

    pub fn into_consumer(mut self, prefetch: u16) -> Result<Stream> {
        self.call(Method::Qos { bytes: 0, count: prefetch, is_global: false })?;
        Ok(self.stream)
    }

    fn call(&mut self, method: Method<'_>) -> Result<Method<'_>> {
        self.send(CHANNEL, method)?;
        self.receive().with_context(|| format!("{} failed", method.name()))
    }

    fn send(&mut self, channel: u16, method: Method<'_>) -> Result<()> {
        let mut frame = Vec::new();
        put_method(&mut frame, channel, method);
        self.write(&frame)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.stream.write_all(bytes).and_then(|()| self.stream.flush());
        written.context("cannot send to the broker")
    }

    fn receive(&mut self) -> Result<Method<'_>> {
        let mut head = [0; HEAD_BYTES];
        self.stream.read_exact(&mut head).context("cannot read from the broker")?;
        let head = decode_head(&head)?;
        ensure!(head.kind == FrameKind::Method, "a frame of content came unasked");
        self.answer.resize(head.length + 1, 0);
        self.stream.read_exact(&mut self.answer).context("cannot read from the broker")?;
        decode_method(&self.answer[..head.length])
    }
}

pub(super) fn decode_head(bytes: &[u8; HEAD_BYTES]) -> Result<FrameHead> {
    let head = FrameHead::decode(bytes).map_err(|_| anyhow!("the answer is not AMQP 0-9-1"))?;
    ensure!(head.length <= MAX_FRAME_BYTES, "a frame of {} bytes is too long", head.length);
    Ok(head)
}

/// A close is an error.
pub(super) fn decode_method(payload: &[u8]) -> Result<Method<'_>> {
    match Method::decode(payload)? {
        Method::Close { code, text, .. } | Method::ChannelClose { code, text, .. } => {
            bail!("the broker closed with {code}: {}", String::from_utf8_lossy(text))
        }
        method => Ok(method),
    }
}
