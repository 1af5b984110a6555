//! A raw AMQP 0-9-1 client. `try_` methods give `None` once the connection is lost; the others panic.
//!
//! It uses the node's own codec. `amqp/codec.rs` and the stock clients check that against others'.

use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub use ringmq::amqp::wire::{ArrayBuilder, Method, Properties, Table, TableBuilder, Value};
use ringmq::amqp::wire::{
    ContentHeader, FRAME_END, FRAME_OVERHEAD_BYTES, FrameHead, FrameKind, Long, MAX_FRAME_BYTES,
    PROTOCOL_HEADER, put_frame, put_method,
};

use super::{Node, PATIENCE, assert_says, socket};

/// A method that has arrived, with its content if it has any.
#[derive(Clone, Default)]
pub struct Received {
    pub channel: u16,
    method: Vec<u8>,
    header: Vec<u8>,
    pub body: Vec<u8>,
}

impl Received {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.method).unwrap()
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(ContentHeader::decode(&self.header).unwrap().properties).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        self.properties().headers?.get(name)
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// Of a delivery or a get: its tag, whether it is redelivered, its exchange and its routing key.
    #[track_caller]
    pub fn delivery(&self) -> (u64, bool, &str, &str) {
        match self.method() {
            Method::Deliver { tag, is_redelivered, exchange, key, .. }
            | Method::GetOk { tag, is_redelivered, exchange, key, .. } => {
                (tag, is_redelivered, exchange, str::from_utf8(key).unwrap())
            }
            _ => panic!("not a delivery: {self:?}"),
        }
    }

    #[track_caller]
    pub fn tag(&self) -> u64 {
        self.delivery().0
    }

    #[track_caller]
    pub fn is_redelivered(&self) -> bool {
        self.delivery().1
    }

    /// The code and the text, if it closes the channel or the connection.
    pub fn closing(&self) -> Option<(u16, String)> {
        match self.method() {
            Method::Close { code, text, .. } | Method::ChannelClose { code, text, .. } => {
                Some((code, String::from_utf8_lossy(text).into()))
            }
            _ => None,
        }
    }

    /// Whether nobody has asked for it just now.
    fn is_event(&self) -> bool {
        use Method::{Ack, Blocked, Cancel, Deliver, Nack, Return, Unblocked};
        matches!(
            self.method(),
            Deliver { .. } | Return { .. } | Ack { .. } | Nack { .. } | Cancel { .. }
        ) || matches!(self.method(), Blocked { .. } | Unblocked)
    }
}

impl std::fmt::Debug for Received {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.closing() {
            Some(closing) => write!(formatter, "{} {closing:?}", self.method().name()),
            None => write!(formatter, "{:?} on channel {}", self.method(), self.channel),
        }
    }
}

/// What a client says in the handshake.
#[derive(Clone)]
pub struct Greeting {
    pub mechanism: &'static str,
    pub response: Vec<u8>,
    pub host: String,
    pub product: &'static str,
    pub channels: u16,
    pub frame_bytes: u32,
    pub heartbeat: u16,
}

impl Default for Greeting {
    fn default() -> Self {
        Self::of("guest", "guest")
    }
}

impl Greeting {
    pub fn of(user: &str, password: &str) -> Self {
        Self {
            mechanism: "PLAIN",
            response: format!("\0{user}\0{password}").into(),
            host: "/".to_owned(),
            product: "tests",
            channels: 2047,
            frame_bytes: MAX_FRAME_BYTES as u32,
            heartbeat: 0,
        }
    }
}

/// Arguments or headers. A value that is a number or a boolean is sent as one.
pub fn table(entries: &[(&str, &str)]) -> TableBuilder {
    let mut table = TableBuilder::default();
    for (name, value) in entries {
        match (value.parse(), value.parse()) {
            (Ok(number), _) => table.int(name, number),
            (_, Ok(boolean)) => table.put(name, Value::boolean(boolean)),
            _ => table.text(name, value),
        };
    }
    table
}

/// A durable queue.
pub fn declaration<'a>(name: &'a str, arguments: Table<'a>) -> Method<'a> {
    let (is_passive, is_exclusive, is_auto_delete, no_wait) = Default::default();
    let is_durable = true;
    Method::QueueDeclare {
        name,
        is_passive,
        is_durable,
        is_exclusive,
        is_auto_delete,
        no_wait,
        arguments,
    }
}

/// A passive declaration.
pub fn inquiry(name: &str) -> Method<'_> {
    let (is_durable, is_exclusive, is_auto_delete, no_wait, arguments) = Default::default();
    let is_passive = true;
    Method::QueueDeclare {
        name,
        is_passive,
        is_durable,
        is_exclusive,
        is_auto_delete,
        no_wait,
        arguments,
    }
}

pub fn exchange_declaration<'a>(name: &'a str, kind: &'a str, arguments: Table<'a>) -> Method<'a> {
    let (is_passive, is_auto_delete, is_internal, no_wait) = Default::default();
    let is_durable = true;
    Method::ExchangeDeclare {
        name,
        kind,
        is_passive,
        is_durable,
        is_auto_delete,
        is_internal,
        no_wait,
        arguments,
    }
}

pub fn consumption<'a>(
    queue: &'a str,
    consumer: &'a str,
    no_ack: bool,
    arguments: Table<'a>,
) -> Method<'a> {
    let (no_local, is_exclusive, no_wait) = Default::default();
    Method::Consume { queue, consumer, no_local, no_ack, is_exclusive, no_wait, arguments }
}

pub fn publication<'a>(exchange: &'a str, key: &'a str, is_mandatory: bool) -> Method<'a> {
    Method::Publish { exchange, key: key.as_bytes(), is_mandatory, is_immediate: false }
}

pub struct Amqp {
    stream: BufReader<TcpStream>,
    /// Whether a wait that is too long counts as a lost connection.
    gives_up: bool,
    frame_bytes: usize,
    /// What arrived while an answer was awaited.
    events: VecDeque<Received>,
    /// The channel that methods are sent on.
    pub channel: u16,
    pub heartbeats: usize,
}

impl Amqp {
    /// Logged in as a guest, with channel 1 open.
    pub fn connect(address: SocketAddr) -> Self {
        Self::connect_as(address, &Greeting::default())
    }

    pub fn connect_as(address: SocketAddr, greeting: &Greeting) -> Self {
        let mut client = Self::silent(address);
        let answer = client.greet(greeting).expect("the node hung up in the handshake");
        assert_eq!(answer.method(), Method::OpenOk, "{answer:?}");
        client.open_channel(1);
        client
    }

    /// As [`Self::connect`], for a node that may be down or hang.
    pub fn impatient(address: SocketAddr, patience: Duration) -> Option<Self> {
        let mut client =
            Self::over(TcpStream::connect_timeout(&address, patience).ok()?, patience)?;
        client.gives_up = true;
        client.greet(&Greeting::default()).filter(|it| it.method() == Method::OpenOk)?;
        client.channel = 1;
        client.try_call(Method::ChannelOpen).filter(|it| it.closing().is_none())?;
        Some(client)
    }

    /// Connected, with nothing sent.
    pub fn silent(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap(), PATIENCE).unwrap()
    }

    fn over(stream: TcpStream, patience: Duration) -> Option<Self> {
        socket::prepare(&stream, patience).ok()?;
        let (stream, frame_bytes) = (BufReader::with_capacity(64 << 10, stream), MAX_FRAME_BYTES);
        let (gives_up, events, channel, heartbeats) = Default::default();
        Some(Self { stream, gives_up, frame_bytes, events, channel, heartbeats })
    }

    /// Sends the protocol's header, and gives connection.start.
    pub fn start(&mut self) -> Option<Received> {
        self.try_send_bytes(PROTOCOL_HEADER)?;
        self.try_receive()
    }

    /// Gives connection.open-ok, or the close that came before it.
    pub fn greet(&mut self, greeting: &Greeting) -> Option<Received> {
        let &Greeting { mechanism, channels, frame_bytes, heartbeat, .. } = greeting;
        self.start()?;
        let heard =
            ["consumer_cancel_notify", "connection.blocked", "authentication_failure_close"];
        let capabilities = table(&heard.map(|name| (name, "true")));
        let mut properties = table(&[("product", greeting.product)]);
        let properties = properties.put("capabilities", capabilities.table().into()).table();
        let (response, locale) = (Long(&greeting.response), "en_US");
        let answer = self.try_call(Method::StartOk { properties, mechanism, response, locale })?;
        if answer.closing().is_some() {
            return Some(answer);
        }
        self.frame_bytes = frame_bytes as usize;
        self.try_send(Method::TuneOk { channels, frame_bytes, heartbeat })?;
        self.try_call(Method::Open { host: &greeting.host })
    }

    pub fn try_send_bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.stream.get_ref().write_all(bytes).ok()
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.try_send_bytes(bytes).expect("the node hung up");
    }

    pub fn send_frame(&mut self, kind: FrameKind, payload: &[u8]) {
        let mut frame = Vec::new();
        put_frame(&mut frame, kind, self.channel, |out| out.extend(payload));
        self.send_bytes(&frame);
    }

    pub fn try_send(&mut self, method: Method<'_>) -> Option<()> {
        let mut frame = Vec::new();
        put_method(&mut frame, self.channel, method);
        self.try_send_bytes(&frame)
    }

    pub fn send(&mut self, method: Method<'_>) {
        self.try_send(method).expect("the node hung up");
    }

    /// The frames of a method with content.
    pub fn content(&self, method: Method<'_>, properties: &Properties<'_>, body: &[u8]) -> Vec<u8> {
        let mut frames = Vec::new();
        put_method(&mut frames, self.channel, method);
        let header = |out: &mut Vec<u8>| ContentHeader::encode(body.len(), properties, out);
        put_frame(&mut frames, FrameKind::Header, self.channel, header);
        for part in body.chunks(self.frame_bytes - FRAME_OVERHEAD_BYTES) {
            put_frame(&mut frames, FrameKind::Body, self.channel, |out| out.extend(part));
        }
        frames
    }

    pub fn send_content(&mut self, method: Method<'_>, properties: &Properties<'_>, body: &[u8]) {
        self.send_bytes(&self.content(method, properties, body));
    }

    pub fn try_publish(&mut self, exchange: &str, key: &str, body: impl AsRef<[u8]>) -> Option<()> {
        let properties = Properties { delivery_mode: Some(2), ..Properties::default() };
        let frames = self.content(publication(exchange, key, false), &properties, body.as_ref());
        self.try_send_bytes(&frames)
    }

    pub fn publish(&mut self, exchange: &str, key: &str, body: impl AsRef<[u8]>) {
        self.try_publish(exchange, key, body).expect("the node hung up");
    }

    pub fn publish_with(
        &mut self,
        exchange: &str,
        key: &str,
        properties: &Properties<'_>,
        body: &str,
    ) {
        self.send_content(publication(exchange, key, false), properties, body.as_bytes());
    }

    pub fn read_bytes(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        match self.stream.read_exact(&mut bytes).map_err(|error| error.kind()) {
            Ok(()) => Some(bytes),
            Err(ErrorKind::WouldBlock) if !self.gives_up => panic!("nothing came in {PATIENCE:?}"),
            Err(_) => None,
        }
    }

    /// The next that is no heartbeat.
    fn read_frame(&mut self) -> Option<(FrameHead, Vec<u8>)> {
        loop {
            let head = FrameHead::decode(self.read_bytes(7)?.first_chunk().unwrap()).unwrap();
            let mut payload = self.read_bytes(head.length + 1)?;
            assert_eq!(payload.pop(), Some(FRAME_END));
            assert!(head.length + FRAME_OVERHEAD_BYTES <= self.frame_bytes, "{head:?}");
            if head.kind != FrameKind::Heartbeat {
                return Some((head, payload));
            }
            self.heartbeats += 1;
        }
    }

    fn read_method(&mut self) -> Option<Received> {
        let (FrameHead { kind, channel, .. }, method) = self.read_frame()?;
        assert_eq!(kind, FrameKind::Method);
        let mut received = Received { channel, method, ..Received::default() };
        if let Method::Deliver { .. } | Method::GetOk { .. } | Method::Return { .. } =
            received.method()
        {
            let mut read = |kind| {
                let (head, payload) = self.read_frame()?;
                assert_eq!((head.kind, head.channel), (kind, channel));
                Some(payload)
            };
            received.header = read(FrameKind::Header)?;
            let length = ContentHeader::decode(&received.header).unwrap().body_bytes as usize;
            while received.body.len() < length {
                received.body.extend(read(FrameKind::Body)?);
            }
        }
        Some(received)
    }

    /// Whatever comes next.
    pub fn try_receive(&mut self) -> Option<Received> {
        self.events.pop_front().or_else(|| self.read_method())
    }

    #[track_caller]
    pub fn receive(&mut self) -> Received {
        self.try_receive().expect("the node hung up")
    }

    /// The next answer or close. Deliveries, confirms and the like are kept for [`Self::receive`].
    pub fn try_answer(&mut self) -> Option<Received> {
        loop {
            match self.read_method()? {
                event if event.is_event() => self.events.push_back(event),
                answer => return Some(answer),
            }
        }
    }

    pub fn try_call(&mut self, method: Method<'_>) -> Option<Received> {
        self.try_send(method)?;
        self.try_answer()
    }

    /// A method that must succeed.
    #[track_caller]
    pub fn call(&mut self, method: Method<'_>) -> Received {
        let answer = self.try_call(method).expect("the node hung up");
        assert_eq!(answer.closing(), None, "for {method:?}");
        answer
    }

    /// Whether something can be read without a wait.
    pub fn has_input(&self) -> bool {
        !self.events.is_empty()
            || !self.stream.buffer().is_empty()
            || socket::has_input(self.stream.get_ref())
    }

    /// Takes what was put aside while answers were awaited.
    pub fn take_events(&mut self) -> Vec<Received> {
        self.events.drain(..).collect()
    }

    /// Expects the node to close the channel, and opens it again.
    #[track_caller]
    pub fn assert_channel_closed(&mut self, code: u16, causes: &[&str]) {
        let close = self.try_answer().expect("the node hung up");
        assert!(
            matches!(close.method(), Method::ChannelClose { code: it, .. } if it == code),
            "{close:?}"
        );
        assert_says(&close.closing().unwrap().1, causes);
        self.send(Method::ChannelCloseOk);
        self.open_channel(self.channel);
    }

    #[track_caller]
    pub fn assert_refused(&mut self, method: Method<'_>, code: u16, causes: &[&str]) {
        self.send(method);
        self.assert_channel_closed(code, causes);
    }

    #[track_caller]
    pub fn assert_closed(mut self, code: u16, causes: &[&str]) {
        let close = self.try_answer().expect("the node hung up without a close");
        assert!(
            matches!(close.method(), Method::Close { code: it, .. } if it == code),
            "{close:?}"
        );
        assert_says(&close.closing().unwrap().1, causes);
        self.channel = 0;
        self.try_send(Method::CloseOk);
        self.assert_hung_up();
    }

    #[track_caller]
    pub fn assert_hung_up(&mut self) {
        let more = self.read_method();
        assert!(more.is_none(), "{more:?}");
    }

    /// Methods are sent on it from now on.
    #[track_caller]
    pub fn open_channel(&mut self, channel: u16) {
        self.channel = channel;
        assert_eq!(self.call(Method::ChannelOpen).method(), Method::ChannelOpenOk);
    }

    /// `Some` once close-ok has come.
    pub fn try_close_channel(&mut self) -> Option<()> {
        let answer =
            self.try_call(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 })?;
        (answer.method() == Method::ChannelCloseOk).then_some(())
    }

    #[track_caller]
    pub fn reopen_channel(&mut self) {
        self.try_close_channel().expect("no close-ok came");
        self.open_channel(self.channel);
    }

    #[track_caller]
    pub fn close(mut self) {
        self.channel = 0;
        let answer = self.try_call(Method::Close { code: 200, text: b"", class: 0, method: 0 });
        assert_eq!(answer.as_ref().map(Received::method), Some(Method::CloseOk));
    }

    #[track_caller]
    pub fn declare(&mut self, queue: &str, arguments: &[(&str, &str)]) {
        self.call(declaration(queue, table(arguments).table()));
    }

    /// Its ready messages, and its consumers.
    #[track_caller]
    pub fn count(&mut self, queue: &str) -> (u32, u32) {
        match self.call(inquiry(queue)).method() {
            Method::QueueDeclareOk { messages, consumers, .. } => (messages, consumers),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn declare_exchange(&mut self, name: &str, kind: &str, arguments: &[(&str, &str)]) {
        self.call(exchange_declaration(name, kind, table(arguments).table()));
    }

    #[track_caller]
    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str, arguments: &[(&str, &str)]) {
        let arguments = table(arguments);
        self.call(Method::QueueBind {
            queue,
            exchange,
            key,
            no_wait: false,
            arguments: arguments.table(),
        });
    }

    #[track_caller]
    pub fn select_confirms(&mut self) {
        self.call(Method::ConfirmSelect { no_wait: false });
    }

    #[track_caller]
    pub fn prefetch(&mut self, count: u16) {
        self.call(Method::Qos { bytes: 0, count, is_global: false });
    }

    /// With acks, under the queue's name as its tag.
    #[track_caller]
    pub fn consume(&mut self, queue: &str, arguments: &[(&str, &str)]) {
        self.call(consumption(queue, queue, false, table(arguments).table()));
    }

    #[track_caller]
    pub fn get(&mut self, queue: &str, no_ack: bool) -> Option<Received> {
        Some(self.call(Method::Get { queue, no_ack })).filter(|it| it.method() != Method::GetEmpty)
    }

    /// The bodies of all that is ready.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        std::iter::from_fn(|| self.get(queue, true)).map(|it| it.text().to_owned()).collect()
    }

    pub fn ack(&mut self, tag: u64) {
        self.send(Method::Ack { tag, multiple: false });
    }

    /// Whether each of the publishes with these numbers was acked. Nothing else may be pending.
    #[track_caller]
    pub fn confirms(&mut self, numbers: std::ops::RangeInclusive<u64>) -> Vec<bool> {
        let (first, mut outcomes) = (*numbers.start(), vec![None; numbers.count()]);
        while outcomes.contains(&None) {
            let confirm = self.receive();
            let (tag, multiple, is_ack) = match confirm.method() {
                Method::Ack { tag, multiple } => (tag, multiple, true),
                Method::Nack { tag, multiple, .. } => (tag, multiple, false),
                _ => panic!("not a confirm: {confirm:?}"),
            };
            let place = (tag - first) as usize;
            assert_eq!(outcomes[place], None, "{tag} is confirmed twice");
            for outcome in &mut outcomes[if multiple { 0 } else { place }..=place] {
                outcome.get_or_insert(is_ack);
            }
        }
        outcomes.into_iter().flatten().collect()
    }
}

impl Node {
    pub fn amqp_client(&self) -> Amqp {
        Amqp::connect(self.amqp())
    }
}
