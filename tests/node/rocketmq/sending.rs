//! Sends of every kind, on one node and through any node of a cluster.

use std::collections::{BTreeSet, VecDeque};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::support::rocketmq::{Command, Encoding, Message, Remoting};
use crate::support::{Cluster, Node, Stop, Topic, seeded, wait_for};

const LIMIT: usize = 4 << 20;
const ZLIB: i32 = 0x301;
const LZ4: i32 = 0x101;
const ZSTD: i32 = 0x201;

fn start() -> Node {
    Node::options().set("shards", 2).flag("--memory", "512MiB").start()
}

fn compressed(system_flag: i32, plain: &[u8]) -> Message {
    let body = match system_flag {
        LZ4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        ZSTD => zstd::bulk::compress(plain, 1).unwrap(),
        _ => {
            let mut encoder =
                flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
    };
    Message { system_flag, ..Message::new(body) }
}

/// As the Go client sends it.
fn with_long_names(short: Command) -> Command {
    let names = "producerGroup topic defaultTopic defaultTopicQueueNums queueId sysFlag bornTimestamp \
                 flag properties reconsumeTimes unitMode maxReconsumeTimes batch";
    let long =
        |letter: &str| names.split(' ').nth(usize::from(letter.as_bytes()[0] - b'a')).unwrap();
    let fields = short.fields.iter().map(|(name, value)| (long(name).to_owned(), value.clone()));
    Command { code: 10, fields: fields.collect(), ..short }
}

#[test]
fn every_kind_of_send_is_stored_in_order_and_kafka_reads_it() {
    let node = start();
    let (mut broker, topic) = (node.remoting(), Topic::named("TopicTest"));
    let first =
        Message::new("first").with("TAGS", "TagA").with("KEYS", "k1 k2").with("UNIQ_KEY", "AB");
    let send = |message: &Message| Command::send("TopicTest", 3, message);
    let large = "a long body ".repeat(100_000);
    let mut requests =
        vec![send(&first), send(&Message::new("binary")).encoded_as(Encoding::Binary)];
    requests.push(with_long_names(send(&Message::new("long names"))));
    requests.extend([1, ZLIB, LZ4, ZSTD].map(|flag| send(&compressed(flag, large.as_bytes()))));
    requests.push(Command::send_batch("TopicTest", 3, &["b1", "b2", "b3"].map(Message::new)));
    let pending: Vec<_> = requests.into_iter().map(|request| broker.begin(request)).collect();
    broker.one_way(send(&Message::new("one way")));
    let last = broker.call(send(&Message::new(vec![b'x'; LIMIT]))).ok();
    let responses: Vec<_> = pending.into_iter().map(|it| broker.receive(it).ok()).collect();
    assert_eq!(broker.drain(), []);

    let base = responses[0].physical_offset();
    let id = |offset| format!("7F000001{:08X}{:016X}", node.rocketmq().port(), base + offset);
    for (offset, response) in (0..).zip(&responses[..7]).chain([(11, &last)]) {
        assert_eq!((response.field("queueId"), response.field("queueOffset")), (3, offset));
        assert_eq!(response.text("msgId"), id(offset));
    }
    assert_eq!(responses[0].text("transactionId"), "AB");
    assert_eq!(responses[7].text("msgId"), [7, 8, 9].map(id).join(","));

    assert_eq!(node.client().describe(&topic).partitions.len(), 4);
    let records = node.client().records(&topic, 3);
    let (large, largest) = (large.as_str(), "x".repeat(LIMIT));
    let wanted = ["first", "binary", "long names", large, large, large, large, "b1", "b2", "b3"];
    assert!(records.iter().map(|it| it.text()).eq(wanted.into_iter().chain(["one way", &largest])));
    assert_eq!(records[0].key.as_deref(), Some(&b"k1 k2"[..]));
    for (name, value) in [("TAGS", "TagA"), ("CLUSTER", "DefaultCluster")] {
        assert!(records[0].headers.contains(&(name.into(), Some(value.into()))));
    }

    let any = broker.send("TopicTest", -1, &Message::new("anywhere"));
    assert!((0..4).contains(&any.field::<i32>("queueId")));
    broker.call(Command::send("a%b|c", 0, &first).with("d", 100)).ok();
    assert_eq!(node.client().describe(&Topic::named("a%b|c")).partitions.len(), 8);
    assert_ne!(node.client().try_create(Topic::named("d%e").creatable(1, &[])).error_code, 0);

    let (group, kafka) = ("g".repeat(255), &mut node.client());
    let retry = |times, text| {
        let message = Message { reconsume_times: times, ..Message::new(text) };
        Command::send(&format!("%RETRY%{group}"), 0, &message).with("l", 2)
    };
    broker.call(retry(2, "once more")).ok();
    broker.call(retry(3, "given up")).ok();
    assert_eq!(kafka.values(&Topic::named(&format!("%RETRY%{group}")), 0), ["once more"]);
    assert_eq!(kafka.values(&Topic::named(&format!("%DLQ%{group}")), 0), ["given up"]);
}

#[test]
fn a_bad_send_is_refused_with_its_cause_and_spoils_no_other() {
    let node = start();
    node.client().create(&Topic::named("Compacted"), 1, &[("cleanup.policy", "compact")]);
    node.client().create(&Topic::named("Narrow"), 1, &[("max.message.bytes", "1000")]);
    let (mut broker, good) = (node.remoting(), Message::new("good").with("KEYS", "k"));
    let send = |message: &Message| Command::send("T", 0, message);
    let batch = |messages: &[Message]| Command::send_batch("T", 0, messages);
    let whole_batch = batch(&[good.clone(), good.clone()]);
    let cut = |request: Command| Command {
        body: request.body.slice(..request.body.len() - 5),
        ..request
    };
    let mut cases = vec![
        (Command::send("a b", 0, &good), 29, "illegal characters"),
        (Command::send("", 0, &good), 29, "empty"),
        (Command::send(&"t".repeat(128), 0, &good), 29, "longer than 127"),
        (Command::send("SCHEDULE_TOPIC_XXXX", 0, &good), 16, "forbidden"),
        (Command::send("New", 0, &good).with("c", "Other"), 17, "createTopicKey"),
        (Command::send("T", 4, &good), 29, "has 4 queues"),
        (send(&good).without("b"), 1, "topic is missing"),
        (send(&good).with("e", "zero"), 1, "queueId cannot be \"zero\""),
        (send(&Message::new(vec![0; LIMIT + 1])), 13, "rocketmq.max.message.bytes"),
        (send(&good.clone().with("p", "v".repeat(32_768))), 13, "limit of 32767"),
        (send(&good.clone().with("ringmq.rocketmq", "forged")), 13, "reserved"),
        (send(&good).with("f", 0x701), 13, "compression type 7"),
        (batch(&[]), 13, "not 0"),
        (cut(whole_batch), 13, "message 2 of the batch is cut short"),
        (batch(&[good.clone(), good.clone().with("DELAY", 2)]), 13, "delayed"),
        (Command::send_batch("%RETRY%g", 0, std::slice::from_ref(&good)), 13, "no batches"),
        (Command::send("Compacted", 0, &Message::new("no key")), 13, "needs a key"),
        (Command::send("Narrow", 0, &Message::new([0; 1000])), 13, "limit of 1000"),
    ];
    for flag in [ZLIB, LZ4, ZSTD] {
        cases.push((send(&compressed(flag, &vec![0; LIMIT + 1])), 13, "inflates to more"));
        cases.push((cut(send(&compressed(flag, b"some words to inflate"))), 13, "cut short"));
        cases.push((send(&good).with("f", flag), 13, "not valid"));
    }
    let count = cases.len();
    for (request, code, cause) in cases {
        let topics = ["T", "Compacted", "Narrow"];
        let before = topics.map(|topic| broker.begin(Command::send(topic, 0, &good)));
        broker.call(request).assert_refused(code, &[cause]);
        before.into_iter().for_each(|pending| drop(broker.receive(pending).ok()));
    }
    assert_eq!(node.client().values(&Topic::named("T"), 0), vec!["good"; count]);

    let mut rng = seeded();
    let whole = batch(&[good.clone(), good.clone(), good]).with("e", 1);
    for _ in 0..100 {
        let mut body = whole.body.to_vec();
        body[rng.usize(..whole.body.len())] = rng.u8(..);
        let response = broker.call(whole.clone().with_body(body));
        assert!(matches!(response.code, 0 | 13), "{response:?}");
    }
}

fn addresses(cluster: &Cluster, asked: i32) -> Value {
    let route = Remoting::connect(cluster.namesrv(asked)).call(Command::route("TBW102")).ok();
    route.json()["brokerDatas"][0]["brokerAddrs"].clone()
}

/// Keeps many sends under way until it is told to stop. Each must succeed, at its queue's next offset.
fn send_steadily(mut broker: Remoting, topic: &str, sent: &AtomicUsize, stop: &AtomicBool) {
    let mut pending = VecDeque::new();
    while !(stop.load(Relaxed) && pending.is_empty()) {
        while pending.len() < 30 && !stop.load(Relaxed) {
            let number = sent.fetch_add(1, Relaxed);
            let request =
                Command::send(topic, number as i32 % 3, &Message::new(number.to_string()));
            pending.push_back((number, broker.begin(request)));
        }
        if let Some((number, oldest)) = pending.pop_front() {
            assert_eq!(broker.receive(oldest).ok().field::<usize>("queueOffset"), number / 3);
        }
    }
}

#[test]
fn any_node_takes_sends_and_replies_and_leaders_move_without_a_failure() {
    let mut cluster = Cluster::start(3);
    let topic = cluster.new_topic_on(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    let listed = addresses(&cluster, 1);
    let [one, two, three] = [1, 2, 3].map(|id| cluster.rocketmq(id));
    assert_eq!(listed, json!({"0": listed["0"], "1": one, "2": two, "3": three}));
    assert_eq!([addresses(&cluster, 2), addresses(&cluster, 3)], [listed.clone(), listed.clone()]);
    let entry = (1..=3).find(|id| listed["0"] == cluster.rocketmq(*id).to_string()).unwrap();
    let [second, third] = cluster.others(entry)[..] else { unreachable!() };

    let (mut requester, mut replier) = (cluster[second].remoting(), cluster[third].remoting());
    requester.send("Requests", 0, &Message::new("ping").with("REPLY_TO_CLIENT", "asker"));
    let reply = |to| {
        let message = Message::new("pong").with("REPLY_TO_CLIENT", to).with("CORRELATION_ID", 7);
        Command { code: 325, ..Command::send("DefaultCluster_REPLY_TOPIC", 0, &message) }
    };
    let pending = replier.begin(reply("asker"));
    let pushed = requester.request(326);
    assert_eq!(pushed.body, "pong");
    assert!(pushed.text("properties").contains("CORRELATION_ID\u{1}7"));
    requester.answer(&pushed, Command::new(0));
    replier.receive(pending).ok();
    replier.call(reply("nobody")).assert_refused(1, &["nobody"]);

    let (sent, stop, broker) =
        (AtomicUsize::new(0), AtomicBool::new(false), cluster[entry].remoting());
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| send_steadily(broker, &topic.name, &sent, &stop));
        let progress = || {
            let goal = sent.load(Relaxed) + 200;
            wait_for("sends", || {
                (sent.load(Relaxed) >= goal || sender.is_finished()).then_some(())
            });
        };
        progress();
        cluster.stop(second, Stop::Terminate);
        progress();
        cluster.start_nodes(&[second]);
        progress();
        stop.store(true, Relaxed);
    });
    for queue in 0..3 {
        let wanted = (queue..sent.load(Relaxed)).step_by(3).map(|number| number.to_string());
        assert_eq!(cluster.values(&topic, queue as i32), Vec::from_iter(wanted));
    }

    cluster.settle();
    cluster.stop(entry, Stop::Kill);
    let mut broker = cluster[third].remoting();
    for queue in 0..3 {
        let request = Command::send(&topic.name, queue, &Message::new("in an election"));
        let response = broker.call(request.clone());
        // The kernel closes a dead node's links a moment later, and a call on one has no known outcome.
        if response.code != 0 {
            response.assert_refused(1, &["may or may not"]);
            broker.call(request).ok();
        }
    }
    let heir = wait_for("routes without the dead node", || {
        Some(addresses(&cluster, second)).filter(|it| it.as_object().unwrap().len() == 3)
    });
    let left: BTreeSet<_> = heir.as_object().unwrap().values().map(Value::to_string).collect();
    assert_eq!(left, [second, third].map(|id| format!("\"{}\"", cluster.rocketmq(id))).into());
}
