//! A blocking RocketMQ connection that sends any command in either encoding, or any bytes. It
//! shares no code with the node.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BufMut, Bytes};
use ring::hmac;
use serde_json::{Value, json};

use super::http::secret_of;
use super::{PATIENCE, now_ms, socket, wait_for};

/// The ordinal of RocketMQ 5.3.3.
pub const VERSION: i32 = 479;
pub const RESPONSE: i32 = 1;
pub const ONE_WAY: i32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Encoding {
    #[default]
    Json,
    /// RocketMQ's own.
    Binary,
}

/// A request or a response.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    pub code: i32,
    /// Of a request in JSON.
    pub language: &'static str,
    pub version: i32,
    pub opaque: i32,
    pub flag: i32,
    pub remark: String,
    pub fields: BTreeMap<String, String>,
    pub body: Bytes,
    pub encoding: Encoding,
}

impl Command {
    pub fn new(code: i32) -> Self {
        Self { code, language: "JAVA", version: VERSION, ..Self::default() }
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.fields.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.fields.remove(name);
        self
    }

    pub fn with_body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: Bytes::copy_from_slice(body.as_ref()), ..self }
    }

    pub fn with_json(self, body: Value) -> Self {
        self.with_body(body.to_string())
    }

    pub fn encoded_as(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// As `AclClientRPCHook` does.
    pub fn signed(self, user: &str, secret: &str) -> Self {
        let named = self.with("AccessKey", user);
        let values = named.fields.values().map(String::as_bytes);
        let content = values.chain([&named.body[..]]).collect::<Vec<_>>().concat();
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes());
        named.with("Signature", BASE64_STANDARD.encode(hmac::sign(&key, &content)))
    }

    /// 105.
    pub fn route(topic: &str) -> Self {
        Self::new(105).with("topic", topic)
    }

    /// 17, as `mqadmin updateTopic` sends it.
    pub fn update_topic(topic: &str, queues: i32) -> Self {
        let named = Self::new(17).with("topic", topic).with("defaultTopic", "TBW102");
        let sized = named.with("readQueueNums", queues).with("writeQueueNums", queues);
        sized.with("perm", 6).with("topicFilterType", "SINGLE_TAG").with("order", false)
    }

    /// 310, from the group `producers`. It creates a missing topic, with four queues.
    pub fn send(topic: &str, queue: i32, message: &Message) -> Self {
        let addressed = Self::new(310).with("a", "producers").with("b", topic).with("e", queue);
        let creating = addressed.with("c", "TBW102").with("d", 4);
        let flagged = creating.with("f", message.system_flag).with("h", message.flag);
        let dated = flagged.with("g", now_ms()).with("j", message.reconsume_times);
        let whole = dated.with("i", message.properties_text()).with_body(&message.body);
        whole.with("k", false).with("m", false)
    }

    /// 320.
    pub fn send_batch(topic: &str, queue: i32, messages: &[Message]) -> Self {
        let mut body = Vec::new();
        for message in messages {
            let properties = message.properties_text();
            body.put_i32((22 + message.body.len() + properties.len()) as i32);
            body.put_i64(0);
            body.put_i32(message.flag);
            body.put_i32(message.body.len() as i32);
            body.put_slice(&message.body);
            body.put_i16(properties.len() as i16);
            body.put_slice(properties.as_bytes());
        }
        Self { code: 320, ..Self::send(topic, queue, &Message::new(body)).with("m", true) }
    }

    /// 11, for up to 32 messages with any tag. It carries its subscription, and is not held.
    pub fn pull(group: &str, topic: &str, queue: i32, offset: i64) -> Self {
        let placed = Self::about(11, group, topic, queue).with("queueOffset", offset);
        let flagged = placed.with("maxMsgNums", 32).with("sysFlag", 4).with("commitOffset", 0);
        flagged.with("suspendTimeoutMillis", 0).with("subVersion", 0).filtered("TAG", "*")
    }

    /// Gives a pull another subscription. `kind` is `TAG` or `SQL92`.
    pub fn filtered(self, kind: &str, expression: &str) -> Self {
        self.with("expressionType", kind).with("subscription", expression)
    }

    /// Lets a pull wait for a message.
    pub fn held(self, time: Duration) -> Self {
        let flag = self.field::<i32>("sysFlag") | 2;
        self.with("sysFlag", flag).with("suspendTimeoutMillis", time.as_millis())
    }

    /// A request about a group's place in a queue, such as 14 and 15.
    pub fn about(code: i32, group: &str, topic: &str, queue: i32) -> Self {
        Self::new(code).with("consumerGroup", group).with("topic", topic).with("queueId", queue)
    }

    /// 34, of a clustering push consumer with these topics and tag expressions.
    pub fn consumer_heartbeat(client: &str, group: &str, subscriptions: &[(&str, &str)]) -> Self {
        let subscription = |(topic, tags): &(&str, &str)| {
            json!({"topic": topic, "subString": tags, "expressionType": "TAG", "subVersion": 1,
                "tagsSet": [], "codeSet": [], "classFilterMode": false})
        };
        let consumer = json!({"groupName": group, "consumeType": "CONSUME_PASSIVELY",
            "messageModel": "CLUSTERING", "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
            "subscriptionDataSet": subscriptions.iter().map(subscription).collect::<Vec<_>>(),
            "unitMode": false});
        let sets =
            json!({"clientID": client, "producerDataSet": [], "consumerDataSet": [consumer]});
        Self::new(34).with_json(sets)
    }

    /// 34.
    pub fn producer_heartbeat(client: &str, group: &str) -> Self {
        let producers = json!([{"groupName": group}]);
        let sets = json!({"clientID": client, "producerDataSet": producers, "consumerDataSet": []});
        Self::new(34).with_json(sets)
    }

    #[track_caller]
    pub fn field<T: FromStr<Err: Debug>>(&self, name: &str) -> T {
        self.text(name).parse().unwrap()
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> &str {
        self.fields.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    /// Itself, if it is a response that reports success.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{self:?}");
        self
    }

    #[track_caller]
    pub fn assert_refused(&self, code: i32, causes: &[&str]) {
        assert_eq!(self.code, code, "{self:?}");
        super::assert_says(&self.remark, causes);
    }

    /// The body. A key that fastjson writes as a number or an object becomes its own text.
    #[track_caller]
    pub fn json(&self) -> Value {
        let text = str::from_utf8(&self.body).unwrap();
        fastjson(&mut &*text).unwrap_or_else(|| panic!("no JSON in {self:?}"))
    }

    /// The body of a pull's or a query's response, or of a transaction's check.
    #[track_caller]
    pub fn messages(&self) -> Vec<Message> {
        let mut body = self.body.clone();
        std::iter::from_fn(|| body.has_remaining().then(|| Message::decode(&mut body))).collect()
    }

    /// The bodies of those messages.
    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.messages().iter().map(Message::text).collect()
    }

    /// The physical offset in the (first) message id of a send's response.
    #[track_caller]
    pub fn physical_offset(&self) -> i64 {
        let id = self.text("msgId").split(',').next().unwrap();
        i64::from_str_radix(&id[id.len() - 16..], 16).unwrap()
    }

    /// The whole frame.
    pub fn encode(&self) -> Vec<u8> {
        let Self { code, version, opaque, flag, remark, fields, .. } = self;
        let mut header = Vec::new();
        if self.encoding == Encoding::Json {
            let object = json!({"code": code, "language": self.language, "version": version,
                "opaque": opaque, "flag": flag, "remark": remark, "extFields": fields,
                "serializeTypeCurrentRPC": "JSON"});
            header.extend(object.to_string().bytes());
        } else {
            let mut map = Vec::new();
            for (name, value) in fields {
                map.put_i16(name.len() as i16);
                map.put_slice(name.as_bytes());
                put_sized(&mut map, value.as_bytes());
            }
            header.put_i16(*code as i16);
            header.put_u8(0);
            header.put_i16(*version as i16);
            header.put_i32(*opaque);
            header.put_i32(*flag);
            put_sized(&mut header, remark.as_bytes());
            put_sized(&mut header, &map);
        }
        frame(self.encoding as u8, &header, &self.body)
    }

    /// From a frame without its length.
    fn decode(mut body: Bytes) -> Self {
        let (encoding, length) = (body.get_u8(), body.get_uint(3));
        let mut header = body.split_to(length as usize);
        if encoding == Encoding::Json as u8 {
            let header: Value = serde_json::from_slice(&header).unwrap();
            let number = |name: &str| header[name].as_i64().unwrap() as i32;
            let fields: Option<_> = serde_json::from_value(header["extFields"].clone()).unwrap();
            return Self {
                code: number("code"),
                language: "JAVA",
                version: number("version"),
                opaque: number("opaque"),
                flag: number("flag"),
                remark: header["remark"].as_str().unwrap_or_default().to_owned(),
                fields: fields.unwrap_or_default(),
                body,
                encoding: Encoding::Json,
            };
        }
        let (code, _language, version) = (header.get_i16(), header.get_u8(), header.get_i16());
        let (opaque, flag) = (header.get_i32(), header.get_i32());
        let (remark, mut map) = (utf8(take_sized(&mut header, 4)), take_sized(&mut header, 4));
        assert!(header.is_empty(), "bytes follow a header");
        let mut fields = BTreeMap::new();
        while map.has_remaining() {
            fields.insert(utf8(take_sized(&mut map, 2)), utf8(take_sized(&mut map, 4)));
        }
        let (code, version, encoding) = (code.into(), version.into(), Encoding::Binary);
        Self { code, language: "JAVA", version, opaque, flag, remark, fields, body, encoding }
    }
}

/// Puts the lengths and the header's type in front.
pub fn frame(header_type: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_i32((4 + header.len() + body.len()) as i32);
    bytes.put_u8(header_type);
    bytes.put_uint(header.len() as u64, 3);
    [&bytes, header, body].concat()
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_i32(bytes.len() as i32);
    out.put_slice(bytes);
}

fn take_sized(bytes: &mut Bytes, length_bytes: usize) -> Bytes {
    let length = bytes.get_uint(length_bytes);
    bytes.split_to(length as usize)
}

fn utf8(bytes: Bytes) -> String {
    String::from_utf8_lossy(&bytes).into()
}

/// Takes one value, which has no white space between its parts, off the front of the text.
fn fastjson(text: &mut &str) -> Option<Value> {
    fn eat(text: &mut &str, mark: char) -> bool {
        text.strip_prefix(mark).map(|rest| *text = rest).is_some()
    }
    if eat(text, '[') {
        let mut items = Vec::new();
        while !eat(text, ']') {
            items.push(fastjson(text)?);
            eat(text, ',');
        }
        return Some(items.into());
    }
    if eat(text, '{') {
        let mut members = serde_json::Map::new();
        while !eat(text, '}') {
            let key = fastjson(text).filter(|_| eat(text, ':'))?;
            members.insert(key.as_str().map_or(key.to_string(), str::to_owned), fastjson(text)?);
            eat(text, ',');
        }
        return Some(members.into());
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let value = values.next()?.ok()?;
    *text = &text[values.byte_offset()..];
    Some(value)
}

/// A message to send, or one that was read, which also says where it is stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub body: Bytes,
    pub properties: BTreeMap<String, String>,
    pub flag: i32,
    pub system_flag: i32,
    pub reconsume_times: i32,
    pub topic: String,
    pub queue: i32,
    pub offset: i64,
    pub physical_offset: i64,
    pub born_time: i64,
    pub born_host: Option<SocketAddr>,
    pub store_time: i64,
    pub store_host: Option<SocketAddr>,
}

impl Message {
    pub fn new(body: impl AsRef<[u8]>) -> Self {
        Self { body: Bytes::copy_from_slice(body.as_ref()), ..Self::default() }
    }

    pub fn with(mut self, property: &str, value: impl ToString) -> Self {
        self.properties.insert(property.to_owned(), value.to_string());
        self
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    pub fn text(&self) -> String {
        utf8(self.body.clone())
    }

    pub fn properties_text(&self) -> String {
        self.properties.iter().map(|(name, value)| format!("{name}\x01{value}\x02")).collect()
    }

    #[track_caller]
    fn decode(all: &mut Bytes) -> Self {
        let size = all.get_i32();
        let mut bytes = all.split_to(size as usize - 4);
        assert_eq!(bytes.get_u32(), 0xDAA3_20A7, "a message's magic");
        let (checksum, queue, flag) = (bytes.get_u32(), bytes.get_i32(), bytes.get_i32());
        let (offset, physical_offset) = (bytes.get_i64(), bytes.get_i64());
        let system_flag = bytes.get_i32();
        let mut time_and_host = |v6_bit: i32| {
            let time = bytes.get_i64();
            let host = match system_flag & v6_bit {
                0 => IpAddr::V4(bytes.get_u32().into()),
                _ => IpAddr::V6(bytes.get_u128().into()),
            };
            (time, Some(SocketAddr::new(host, bytes.get_i32() as u16)))
        };
        let (born_time, born_host) = time_and_host(0x10);
        let (store_time, store_host) = time_and_host(0x20);
        let (reconsume_times, _prepared_offset) = (bytes.get_i32(), bytes.get_i64());
        let (body, topic) = (take_sized(&mut bytes, 4), utf8(take_sized(&mut bytes, 1)));
        let properties = utf8(take_sized(&mut bytes, 2));
        assert!(bytes.is_empty(), "bytes follow a message's properties");
        let mut crc = flate2::Crc::new();
        crc.update(&body);
        assert_eq!(checksum, crc.sum() & 0x7FFF_FFFF, "a message's checksum");
        let pairs = properties.split_terminator('\x02').map(|it| it.split_once('\x01').unwrap());
        Self {
            body,
            properties: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            flag,
            system_flag,
            reconsume_times,
            topic,
            queue,
            offset,
            physical_offset,
            born_time,
            born_host,
            store_time,
            store_host,
        }
    }
}

/// A connection to a name server or a broker.
pub struct Remoting {
    pub stream: TcpStream,
    next_opaque: i32,
    /// What came while something else was awaited.
    arrived: VecDeque<Command>,
    /// Whether a late answer counts as a broken connection, and not as a failed test.
    gives_up: bool,
    /// The user and the secret that sign every request.
    keys: Option<(String, String)>,
}

/// A request whose response has not been taken.
#[must_use]
pub struct Pending(pub i32);

impl Remoting {
    pub fn connect(address: SocketAddr) -> Self {
        Self { gives_up: false, ..Self::impatient(address, PATIENCE).unwrap() }
    }

    /// For a node that may be dead or hung: its `try_` calls give up after `patience`.
    pub fn impatient(address: SocketAddr, patience: Duration) -> io::Result<Self> {
        Self::over(TcpStream::connect_timeout(&address, patience)?, patience)
    }

    /// Also for the accepting end, where a test plays a name server.
    pub fn over(stream: TcpStream, patience: Duration) -> io::Result<Self> {
        socket::prepare(&stream, patience)?;
        Ok(Self { stream, next_opaque: 1, arrived: VecDeque::new(), gives_up: true, keys: None })
    }

    pub fn signing(self, user: &str, secret: &str) -> Self {
        Self { keys: Some((user.to_owned(), secret.to_owned())), ..self }
    }

    pub fn signing_as(self, user: &str) -> Self {
        self.signing(user, &secret_of(user))
    }

    #[track_caller]
    pub fn call(&mut self, request: Command) -> Command {
        self.try_call(request).expect("the broker hung up")
    }

    /// `None` if the connection broke, as it does when the node is killed.
    pub fn try_call(&mut self, request: Command) -> Option<Command> {
        let pending = self.try_begin(request)?;
        self.try_receive(pending)
    }

    /// Sends a request without waiting. Responses can be taken in any order.
    #[track_caller]
    pub fn begin(&mut self, request: Command) -> Pending {
        self.try_begin(request).expect("the broker hung up")
    }

    pub fn try_begin(&mut self, request: Command) -> Option<Pending> {
        let request = self.keys.iter().fold(request, |it, (user, secret)| it.signed(user, secret));
        let opaque = self.next_opaque;
        self.next_opaque += 1;
        let written = self.stream.write_all(&Command { opaque, ..request }.encode());
        written.ok().map(|()| Pending(opaque))
    }

    #[track_caller]
    pub fn one_way(&mut self, request: Command) {
        let _ = self.begin(Command { flag: request.flag | ONE_WAY, ..request });
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self, pending: Pending) -> Command {
        self.try_receive(pending).expect("the broker hung up")
    }

    pub fn try_receive(&mut self, Pending(opaque): Pending) -> Option<Command> {
        self.take(|it| it.flag & RESPONSE != 0 && it.opaque == opaque)
    }

    /// Waits for the other end's next request with this code.
    #[track_caller]
    pub fn request(&mut self, code: i32) -> Command {
        self.try_request(code).expect("the broker hung up")
    }

    pub fn try_request(&mut self, code: i32) -> Option<Command> {
        self.take(|it| it.flag & RESPONSE == 0 && it.code == code)
    }

    /// Takes all that has arrived and was not asked for, without waiting.
    pub fn drain(&mut self) -> Vec<Command> {
        while let Some(command) =
            socket::has_input(&self.stream).then(|| self.read_command()).flatten()
        {
            self.arrived.push_back(command);
        }
        self.arrived.drain(..).collect()
    }

    pub fn answer(&mut self, request: &Command, response: Command) {
        self.send_bytes(&Command { opaque: request.opaque, flag: RESPONSE, ..response }.encode());
    }

    /// The first command, kept or yet to come, that is wanted. `None` once the broker has hung up.
    pub fn take(&mut self, is_wanted: impl Fn(&Command) -> bool) -> Option<Command> {
        if let Some(at) = self.arrived.iter().position(&is_wanted) {
            return self.arrived.remove(at);
        }
        loop {
            match self.read_command()? {
                command if is_wanted(&command) => return Some(command),
                other => self.arrived.push_back(other),
            }
        }
    }

    #[track_caller]
    pub fn assert_hung_up(&mut self) {
        assert_eq!(self.read_command(), None, "the broker answered instead of hanging up");
    }

    /// The response, which must report success.
    #[track_caller]
    pub fn send(&mut self, topic: &str, queue: i32, message: &Message) -> Command {
        self.call(Command::send(topic, queue, message)).ok()
    }

    /// Every message that a queue holds now, read as the group `readers`.
    #[track_caller]
    pub fn messages(&mut self, topic: &str, queue: i32) -> Vec<Message> {
        let (mut messages, mut offset) = (Vec::new(), 0);
        loop {
            let response = self.call(Command::pull("readers", topic, queue, offset));
            match response.code {
                19 => return messages,
                0 | 20 | 21 => messages.extend(response.messages()),
                _ => panic!("cannot pull: {response:?}"),
            }
            offset = response.field("nextBeginOffset");
        }
    }

    /// Their bodies.
    #[track_caller]
    pub fn texts(&mut self, topic: &str, queue: i32) -> Vec<String> {
        self.messages(topic, queue).iter().map(Message::text).collect()
    }

    /// Waits until the topic exists and the queue holds at least `count` messages.
    #[track_caller]
    pub fn wait_for_messages(&mut self, topic: &str, queue: i32, count: usize) -> Vec<Message> {
        wait_for(&format!("{count} messages in {topic}"), || {
            let exists = self.call(Command::pull("readers", topic, queue, 0)).code != 17;
            exists.then(|| self.messages(topic, queue)).filter(|found| found.len() >= count)
        })
    }

    fn read_command(&mut self) -> Option<Command> {
        socket::read_frame(&self.stream, self.gives_up).map(Command::decode)
    }
}
