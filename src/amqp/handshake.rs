//! From a connection's first byte to its open-ok.

use std::collections::VecDeque;
use std::time::Duration;

use super::Amqp;
use super::exception::{Code, Exception};
use super::reader::Reader;
use super::session::SessionId;
use super::wire::{
    FRAME_OVERHEAD_BYTES, FrameKind, Long, MAX_FRAME_BYTES, MIN_FRAME_BYTES, Method,
    PROTOCOL_HEADER, Table, TableBuilder, Value, put_method,
};
use crate::broker::Broker;
use crate::broker::access::{Caller, Origin, Protocol, Secret};
use crate::broker::exchanges::Visit;
use crate::broker::monitor::{FrontEnd, RequestKind};
use crate::config::Auth;
use crate::net::Connection;
use crate::net::tls::HANDSHAKE_RECORD;

const MAX_CHANNELS: u16 = 2047;
/// How long a client has to answer a close.
pub const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What a client and the node have agreed on.
pub struct Terms {
    /// With `auth=off`, whoever it has claimed to be.
    pub user: Box<str>,
    pub channels: u16,
    pub max_payload_bytes: usize,
    pub heartbeat: Option<Duration>,
    pub hears_cancels: bool,
    pub hears_blocks: bool,
    /// Celery raises the prefetch of a live consumer for each task that waits for its time.
    pub resizes_consumers: bool,
}

enum Failure {
    HungUp,
    /// The client would not understand a close.
    Unspoken(String),
    Spoken(Exception),
}

impl<E: Into<Exception>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Spoken(error.into())
    }
}

struct Handshake<'a> {
    broker: &'a Broker,
    connection: &'a Connection,
    reader: &'a mut Reader,
    stranger: Caller,
}

/// `None` once the client has been turned away.
pub async fn shake_hands(
    front: &Amqp,
    id: SessionId,
    connection: &Connection,
    reader: &mut Reader,
) -> Option<(Visit, Terms)> {
    let (broker, origin) = (&front.broker, Origin::new(connection.peer()?.ip(), Protocol::Amqp));
    let (io, patience) = (broker.io(), broker.settings().connections_max_login);
    let stranger = Caller::anonymous(origin, broker.settings());
    let (began, mut handshake) = (io.now(), Handshake { broker, connection, reader, stranger });
    match io.before(began + patience, handshake.run(id)).await {
        Some(Ok(agreed)) => {
            broker.count_request(FrontEnd::Amqp, RequestKind::Login, began);
            return Some(agreed);
        }
        Some(Err(Failure::HungUp)) => {}
        Some(Err(Failure::Unspoken(reason))) => connection.explain_closing(reason),
        Some(Err(Failure::Spoken(exception))) => {
            connection.explain_closing(exception.for_log());
            let close = async {
                handshake.send(|out| exception.put(out, 0)).await?;
                handshake.next_method().await
            };
            io.before(io.now() + CLOSE_PATIENCE, close).await;
        }
        None => {
            connection.explain_closing("its handshake took longer than connections.max.login.ms")
        }
    }
    None
}

impl Handshake<'_> {
    async fn send(&self, put: impl FnOnce(&mut Vec<u8>)) -> Result<(), Failure> {
        let mut frames = Vec::new();
        put(&mut frames);
        self.connection.send(&mut VecDeque::from([frames.into()])).await.or(Err(Failure::HungUp))
    }

    async fn next_method(&mut self) -> Result<Vec<u8>, Failure> {
        loop {
            let Some(piece) = self.reader.next_piece()? else {
                self.reader.receive(self.connection).await.ok_or(Failure::HungUp)?;
                continue;
            };
            match (piece.kind, piece.channel) {
                (FrameKind::Heartbeat, 0) => {}
                (FrameKind::Method, 0) => return Ok(piece.bytes.to_vec()),
                (_, channel) => {
                    self.stranger.record_refusal(format_args!("a frame before connection.open"));
                    let cause = format!("a frame on channel {channel} came before connection.open");
                    return Err(Code::ChannelError.because(cause).into());
                }
            }
        }
    }

    async fn out_of_turn(&self, method: Method<'_>, expected: &str) -> Failure {
        if let Method::Close { .. } = method {
            let answered = self.send(|out| put_method(out, 0, Method::CloseOk)).await;
            return answered.err().unwrap_or(Failure::HungUp);
        }
        let cause = format!("expected {expected}, not {}", method.name());
        self.stranger.record_refusal(format_args!("a handshake: {cause}"));
        Code::CommandInvalid.because(cause).during(method.id()).into()
    }

    async fn run(&mut self, id: SessionId) -> Result<(Visit, Terms), Failure> {
        self.start().await?;
        let payload = self.next_method().await?;
        let start_ok = Method::decode(&payload)?;
        let Method::StartOk { properties, mechanism, response, .. } = start_ok else {
            return Err(self.out_of_turn(start_ok, "connection.start-ok").await);
        };
        let capabilities =
            properties.get("capabilities").and_then(Value::as_table).unwrap_or_default();
        let hears = |name: &str| capabilities.get(name).and_then(Value::as_bool) == Some(true);
        let (caller, user) = match self.log_in(mechanism, response.0).await {
            Ok(known) => known,
            Err(cause) if hears("authentication_failure_close") => {
                return Err(Code::AccessRefused.because(cause).into());
            }
            Err(cause) => return Err(Failure::Unspoken(cause)),
        };
        let (channels, frame_bytes, heartbeat) = self.tune().await?;
        let terms = Terms {
            user,
            channels,
            max_payload_bytes: frame_bytes - FRAME_OVERHEAD_BYTES,
            heartbeat: (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into())),
            hears_cancels: hears("consumer_cancel_notify"),
            hears_blocks: hears("connection.blocked"),
            resizes_consumers: properties.text("product") == Some(b"py-amqp"),
        };
        let visit = self.open(caller, id).await?;
        // Some clients do not count a frame's overhead.
        self.reader.max_payload_bytes = frame_bytes;
        Ok((visit, terms))
    }

    async fn start(&mut self) -> Result<(), Failure> {
        let header = loop {
            match self.reader.take_bytes() {
                Some(header) => break header,
                None => self.reader.receive(self.connection).await.ok_or(Failure::HungUp)?,
            }
        };
        if header != *PROTOCOL_HEADER {
            self.send(|out| out.extend(PROTOCOL_HEADER)).await?;
            let reason = match header {
                [b'A', b'M', b'Q', b'P', _, 1, 0, 0] => {
                    "it speaks AMQP 1.0, and only 0-9-1 is served"
                }
                [HANDSHAKE_RECORD, 3, ..] => "it seems to speak TLS, which is off on this port",
                _ => "it does not speak AMQP 0-9-1",
            };
            return Err(Failure::Unspoken(reason.to_owned()));
        }
        let (mut capabilities, mut properties) = <(TableBuilder, TableBuilder)>::default();
        for name in CAPABILITIES {
            capabilities.put(name, Value::boolean(true));
        }
        properties.put("capabilities", capabilities.table().into());
        properties.text("product", "RingMQ").text("version", env!("CARGO_PKG_VERSION"));
        let properties = properties.text("platform", "Rust").text("cluster_name", "ringmq").table();
        let mechanisms = Long(match self.connection.certificate_name() {
            Some(_) => b"PLAIN AMQPLAIN EXTERNAL",
            None => b"PLAIN AMQPLAIN",
        });
        let start =
            Method::Start { major: 0, minor: 9, properties, mechanisms, locales: Long(b"en_US") };
        self.send(|out| put_method(out, 0, start)).await
    }

    async fn log_in(&self, mechanism: &str, response: &[u8]) -> Result<(Caller, Box<str>), String> {
        let (settings, origin) = (self.broker.settings(), self.stranger.origin());
        let login = self.broker.login(origin);
        let refusal = |why: &str| {
            format!("Login was refused using authentication mechanism {mechanism:?}: {why}")
        };
        let claim = match (mechanism, self.connection.certificate_name()) {
            ("EXTERNAL", Some(name)) => {
                return Ok((Caller::certified(name, origin, settings), name.into()));
            }
            ("EXTERNAL", None) => Err("the connection has no client certificate"),
            ("PLAIN", _) => plain(response).ok_or("its response is malformed"),
            ("AMQPLAIN", _) => amqplain(response).ok_or("its response is malformed"),
            _ => Err("the mechanisms are PLAIN, AMQPLAIN and EXTERNAL"),
        };
        let (name, password) = match claim {
            Ok(claim) => claim,
            Err(why) => {
                login.reject(why).await;
                return Err(refusal(why));
            }
        };
        let caller = match settings.auth {
            Auth::Off => self.stranger.clone(),
            Auth::Required => {
                let checked = login.with_password(name, Secret::new(password)).await;
                checked.map_err(|error| refusal(&error.to_string()))?
            }
        };
        Ok((caller, name.into()))
    }

    async fn tune(&mut self) -> Result<(u16, usize, u16), Failure> {
        let heartbeat = self.broker.settings().amqp_heartbeat.as_millis().div_ceil(1000) as u16;
        let offer =
            Method::Tune { channels: MAX_CHANNELS, frame_bytes: MAX_FRAME_BYTES as u32, heartbeat };
        self.send(|out| put_method(out, 0, offer)).await?;
        let payload = self.next_method().await?;
        let tune_ok = Method::decode(&payload)?;
        let Method::TuneOk { channels, frame_bytes, heartbeat } = tune_ok else {
            return Err(self.out_of_turn(tune_ok, "connection.tune-ok").await);
        };
        let cause = if !(1..=MAX_CHANNELS).contains(&channels) {
            format!("negotiated channel_max = {channels} is not from 1 to {MAX_CHANNELS}")
        } else if !(MIN_FRAME_BYTES..=MAX_FRAME_BYTES).contains(&(frame_bytes as usize)) {
            format!(
                "negotiated frame_max = {frame_bytes} is not from {MIN_FRAME_BYTES} to {MAX_FRAME_BYTES}"
            )
        } else {
            return Ok((channels, frame_bytes as usize, heartbeat));
        };
        Err(Code::NotAllowed.because(cause).during(tune_ok.id()).into())
    }

    async fn open(&mut self, caller: Caller, id: SessionId) -> Result<Visit, Failure> {
        let payload = self.next_method().await?;
        let open = Method::decode(&payload)?;
        let Method::Open { host } = open else {
            return Err(self.out_of_turn(open, "connection.open").await);
        };
        let refuse = |cause: String| Code::NotAllowed.because(cause).during(open.id());
        let visit =
            self.broker.visit(caller, host, id.0).await.map_err(|it| refuse(it.to_string()))?;
        let admitted = self.broker.admit_to_quotas(self.connection, visit.caller().name()).await;
        admitted.map_err(|error| refuse(error.to_string()))?;
        self.send(|out| put_method(out, 0, Method::OpenOk)).await?;
        Ok(visit)
    }
}

/// Whom the user wants to act for is passed over, as RabbitMQ does.
fn plain(response: &[u8]) -> Option<(&str, &[u8])> {
    let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
    Some((str::from_utf8(parts.next()?).ok()?, parts.next()?))
}

fn amqplain(response: &[u8]) -> Option<(&str, &[u8])> {
    let fields = Table::decode(response).ok()?;
    Some((str::from_utf8(fields.text("LOGIN")?).ok()?, fields.text("PASSWORD")?))
}
