//! RocketMQ's requests and responses, in both encodings.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BufMut, Bytes};
use ring::hmac;
use serde_json::{Value, json};

use super::{Message, VERSION, put_sized, take_sized, utf8};
use crate::support::{assert_says, now_ms};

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
        assert_says(&self.remark, causes);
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
    pub(super) fn decode(mut body: Bytes) -> Self {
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
