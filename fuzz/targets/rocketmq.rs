//! RocketMQ's commands in both encodings, its JSON, its messages, and requests on a connection.

use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use bytes::{Bytes, BytesMut};
use ringmq::net::Door;
use ringmq::rocketmq::command::{Command, Encoding};
use ringmq::rocketmq::message::{Locator, Message, MessageId, Position, Properties};
use ringmq::rocketmq::{REQUEST_CODES, json};
use ringmq_record::{Offset, Record, Timestamp};
use serde_json::Value;

use super::panics::within;
use super::rig::{self, Cluster, Rig, Setup};
use super::{Seeds, framed, halves, joined, texts, unframed};

const HERE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);
/// A text in base64 would hide what it says.
const ENCODED_FIELD: &str = "recallHandle";

fn with_length(command: &Command) -> Vec<u8> {
    let mut frame = BytesMut::new();
    command.encode_head(&mut frame);
    [&frame[..], &command.body].concat()
}

pub fn command(frame: &[u8]) -> bool {
    let frame = Bytes::copy_from_slice(frame);
    let Ok(command) = within(8192 + 16 * frame.len(), || Command::decode(&frame)) else {
        return false;
    };
    assert_eq!(Command::decode(&Bytes::from(with_length(&command)).slice(4..)).unwrap(), command);
    true
}

pub fn commands() -> Seeds {
    let in_form = |encoding| {
        let mut command = Command::request(310).with("b", "t\"").with_body("body");
        (command.encoding, command.remark) = (encoding, Some("remark".into()));
        with_length(&command).split_off(4)
    };
    let bare = br#"{"code":1,"extFields":{"a":1,"b":true,"c":null,"d":-1}}"#;
    let bare = [&[0, 0, 0, bare.len() as u8], &bare[..]].concat();
    vec![in_form(Encoding::Json), in_form(Encoding::Binary), bare]
}

/// What is plain JSON is read as such.
pub fn json_body(body: &[u8]) -> bool {
    let decoded = json::decode::<Value>(body).ok();
    if let Ok(plain) = serde_json::from_slice::<Value>(body) {
        assert_eq!(decoded, Some(plain));
    }
    decoded.inspect(|value| drop(json::encode(value))).is_some()
}

pub fn json_bodies() -> Seeds {
    texts(&[r#"{"a":[1,{0:"x",-1 :"\"}"}],"b":{{"id":0,"t":"{"}:5}}"#, "{\"\u{fdd0}{}\":null}"])
}

/// Properties, which also serve as an id, and then the header that any producer can forge.
pub fn message(input: &[u8]) -> bool {
    let (text, origin) = halves(input);
    if let Some(locator) = str::from_utf8(text).ok().and_then(Locator::in_message_id) {
        assert_eq!(Locator::in_message_id(&MessageId(HERE, locator).to_string()), Some(locator));
    }
    let encode = |properties: &Properties| {
        let mut encoded = BytesMut::new();
        properties.encode(&mut encoded);
        encoded
    };
    let properties = within(1024 + 64 * text.len(), || Properties::parse(text));
    let encoded = encode(&properties);
    assert_eq!(encode(&Properties::parse(&encoded)), encoded);

    let headers = vec![("ringmq.rocketmq".into(), Some(Bytes::copy_from_slice(origin)))];
    let (offset, timestamp) = (Offset(0), Timestamp(1));
    let record = Record { offset, timestamp, key: None, value: None, headers };
    let is_allowed = properties.check().is_ok();
    let message = Message { properties, ..Message::from_record(record, HERE) };
    let deliver = |message: &Message| {
        let mut delivered = BytesMut::new();
        let position = Position { topic: "t", queue: 0, offset, locator: Locator(1) };
        message.encode(position, &mut delivered);
        delivered
    };
    let delivered = deliver(&message);
    if is_allowed {
        assert_eq!(deliver(&Message::from_record(message.into_record(), HERE)), delivered);
    }
    is_allowed
}

pub fn messages() -> Seeds {
    let properties = b"KEYS\x01a b\x02TAGS\x01A\x02";
    vec![joined([&properties[..], &[0; 36]]), MessageId(HERE, Locator(5)).to_string().into()]
}

/// Reads `CODE&name=value&...`, and the body on the next line. Digits mutate better than bytes do.
fn spelled(text: &[u8]) -> Vec<u8> {
    let mut lines = text.splitn(2, |byte| *byte == b'\n');
    let head = String::from_utf8_lossy(lines.next().unwrap_or_default());
    let mut words = head.split('&');
    let mut command = Command::request(words.next().unwrap_or_default().parse().unwrap_or(0));
    for (name, value) in words.filter_map(|word| word.split_once('=')) {
        match name {
            ENCODED_FIELD => command.fields.push(name, BASE64_URL_SAFE.encode(value)),
            _ => command.fields.push_text(name, value),
        }
    }
    with_length(&command.with_body(lines.next().unwrap_or_default().to_vec()))
}

/// Whatever is asked, the node answers in commands.
pub async fn converse(rig: &Rig, cluster: &Cluster, input: &[u8]) -> bool {
    let client = rig.converse(cluster, Door::RocketMq, framed(input, spelled)).await;
    let decode = |frame| Command::decode(&Bytes::copy_from_slice(frame)).unwrap();
    let remarks: Vec<_> = unframed(&client.received).map(|it| decode(it).remark).collect();
    let is_unread = |remark: &String| remark.starts_with("the field") || remark.contains("JSON");
    !remarks.is_empty() && !remarks.iter().flatten().any(is_unread)
}

pub fn session(input: &[u8]) -> bool {
    let input = input.to_vec();
    rig::run(async move |rig| {
        let cluster = rig.cluster(Setup::Alone);
        converse(rig, &cluster, &input).await
    })
}

fn send(code: i32, system_flag: i32, properties: &str, body: &[u8]) -> Vec<u8> {
    let fields = format!("{code}&a=p&b=t&c=TBW102&d=1&e=0&f={system_flag}&g=1&h=0&j=0&l=16");
    let properties = properties.replace(':', "\x01").replace(';', "\x02");
    [format!("{fields}&i={properties}\n").as_bytes(), body].concat()
}

/// Those that leave something stored.
pub fn conversations() -> Seeds {
    let item = [&[0; 16][..], &[0, 0, 0, 1, b'x', 0, 4], b"a\x01b\x02"].concat();
    let queues = r#"[{"brokerName":"broker-a","queueId":0,"topic":"t"}]"#;
    let reader = "consumerGroup=g&topic=t&queueId=0";
    let timers = (1..12).map(|it| send(310, 0, &format!("TIMER_DELAY_SEC:{it}000;"), b"x"));
    vec![
        joined([send(310, 0, "KEYS:a b;TAGS:A;n:1;", b"x"), send(320, 0, "", &item.repeat(2))]),
        joined(timers.chain([send(310, 0, "DELAY:3;", b"x")])),
        joined([
            send(310, 4, "TRAN_MSG:true;PGROUP:p;", b"x"),
            "37&producerGroup=p&commitLogOffset=0&commitOrRollback=8".into(),
        ]),
        format!("41\n{{\"consumerGroup\":\"g\",\"clientId\":\"c\",\"mqSet\":{queues}}}").into(),
        joined([
            "401\n{\"topic\":\"t\",\"consumerGroup\":\"g\",\"mode\":\"POP\"}".to_owned(),
            format!("200050&{reader}&maxMsgNums=2&invisibleTime=50&pollTime=1&initMode=0&exp=A"),
            format!("200053&{reader}&offset=0&invisibleTime=9&extraInfo=0 1 50 0 0 broker-a 0 0"),
            format!("200051&{reader}&offset=0"),
            "200151\n{\"acks\":[{\"c\":\"g\",\"t\":\"t\",\"q\":0,\"so\":1,\"b\":\"Aw==\"}]}".into(),
        ]),
    ]
}

fn example(code: i32) -> Option<String> {
    let reader = "consumerGroup=g&topic=t&queueId=0";
    let subscription =
        r#"{"topic":"t","subString":"n > 0","expressionType":"SQL92","subVersion":1}"#;
    Some(match code {
        // The conversations have these, or their twins.
        10 | 37 | 41 | 42 | 310 | 320 | 324 | 325 | 361 | 401 | 200_000.. => return None,
        11 => format!(
            "11&{reader}&queueOffset=0&maxMsgNums=9&maxMsgBytes=999&sysFlag=7&commitOffset=0\
             &suspendTimeoutMillis=1&subscription=n > 0&expressionType=SQL92&subVersion=1"
        ),
        12 => "12&topic=t&key=a&maxNum=3&beginTimestamp=0&endTimestamp=1800000000000".into(),
        17 => "17&topic=u&readQueueNums=1&writeQueueNums=1&perm=6".into(),
        33 | 36 => format!("{code}&offset=1099511627776&group=g&delayLevel=1&maxReconsumeTimes=2"),
        34 => format!(
            "34\n{{\"clientID\":\"c\",\"producerDataSet\":[{{\"groupName\":\"p\"}}],\
             \"consumerDataSet\":[{{\"groupName\":\"g\",\"consumeType\":1,\
             \"messageModel\":\"CLUSTERING\",\"subscriptionDataSet\":[{subscription}]}}]}}"
        ),
        46 => format!("46\n{{\"group\":\"g\",\"subscriptionData\":{subscription}}}"),
        200 => "200\n{\"groupName\":\"h\",\"retryMaxTimes\":3,\"consumeEnable\":true}".into(),
        207 | 215 => format!("{code}&groupName=h&cleanOffset=true&topic=u"),
        370 => "370&topic=t&recallHandle=v1 t broker-a 1700001000000 key 0 1".into(),
        400 => "400\n{\"topic\":\"t\",\"consumerGroup\":\"g\",\"clientId\":\"c\"}".into(),
        _ => format!(
            "{code}&{reader}&group=g&producerGroup=p&clientId=c&commitOffset=1&timestamp=1&isForce=true"
        ),
    })
}

pub fn sessions() -> Seeds {
    let examples = REQUEST_CODES.iter().filter_map(|code| example(*code)).map(String::into_bytes);
    let packed = send(310, 0x201, "", &zstd::bulk::compress(b"x", 1).unwrap());
    let reply = send(325, 0, "REPLY_TO_CLIENT:c;CORRELATION_ID:1;TTL:9;", b"x");
    conversations().into_iter().chain(examples).chain([packed, reply]).collect()
}
