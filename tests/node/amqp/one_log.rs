//! AMQP's messages as other protocols' records, and the reverse.

use bytes::Bytes;

use crate::support::amqp::{Method, Properties, Value, table};
use crate::support::transactions::{Style, Transactor};
use crate::support::{Batch, Node, Record, Topic};

fn header(name: &'static str, value: &[u8]) -> (Bytes, Option<Bytes>) {
    (name.into(), Some(Bytes::copy_from_slice(value)))
}

#[test]
fn kafka_and_amqp_clients_read_each_others_messages() {
    let node = Node::start();
    let (mut kafka, mut amqp) = (node.client(), node.amqp_client());
    let topic = kafka.create(&Topic::named("orders"), 1, &[]);
    amqp.declare("orders", &[("x-topic", "orders")]);
    amqp.bind("orders", "amq.topic", "#", &[]);
    let headers = table(&[("region", "eu"), ("size", "5"), ("ringmq.delay.ms", "never")]);
    let sent =
        Properties { headers: Some(headers.table()), priority: Some(3), ..Properties::default() };
    amqp.publish_with("amq.topic", "order.new", &sent, "from amqp");
    let own = amqp.get("orders", true).unwrap();
    assert_eq!(own.header("ringmq.delay.ms"), Some(Value::text("never")));

    let record = kafka.records(&topic, 0).remove(0);
    assert_eq!(
        (record.key.as_deref(), record.text()),
        (Some(&b"order.new"[..]), "from amqp".to_owned())
    );
    assert_eq!(record.headers[..2], [header("region", b"eu"), header("ringmq.priority", b"3")]);
    assert_eq!((record.headers.len(), &record.headers[2].0[..]), (3, &b"ringmq.amqp"[..]));

    let headers = vec![
        header("content-type", b"text/plain"),
        header("binary", b"\xff"),
        ("null".into(), None),
        header("huge", &[b'x'; 200_000]),
        header("ringmq.amqp", b"\0\x09damaged"),
    ];
    let keyed = Record { key: Some("customer".into()), headers, ..Record::new("from kafka") };
    let time = keyed.timestamp as u64 / 1000;
    let tombstone = Record { key: Some(vec![b'k'; 300].into()), value: None, ..Record::new("") };
    kafka.produce(&topic, 0, &Batch::new(vec![keyed, tombstone]));
    amqp.consume("orders", &[]);
    let message = amqp.receive();
    let properties = message.properties();
    assert_eq!(
        (message.text(), message.delivery().2, message.delivery().3),
        ("from kafka", "", "customer")
    );
    assert_eq!(
        (properties.content_type, properties.timestamp),
        (Some(&b"text/plain"[..]), Some(time))
    );
    let values: Vec<_> = properties.headers.unwrap().entries().map(|(_, value)| value).collect();
    assert_eq!(values, [Value::text("text/plain"), Value::binary(b"\xff"), Value::VOID]);
    let empty = amqp.receive();
    assert_eq!((empty.text(), empty.delivery().3), ("", "orders"));
    amqp.send(Method::Ack { tag: 0, multiple: true });
    amqp.close();
    assert_eq!(kafka.records(&topic, 0).len(), 3);
    kafka.alter(&topic, "max.message.bytes", "1000");
    what_a_topic_refuses_is_not_lost_in_silence(&node);
    a_length_limit_counts_only_messages(&node);
}

fn what_a_topic_refuses_is_not_lost_in_silence(node: &Node) {
    let (mut confirmed, mut plain) = (node.amqp_client(), node.amqp_client());
    confirmed.select_confirms();
    [10, 2000, 10].into_iter().for_each(|bytes| confirmed.publish("", "orders", vec![0; bytes]));
    assert_eq!(confirmed.confirms(1..=3), [true, false, true]);
    plain.publish("", "orders", [0; 2000]);
    plain.assert_closed(541, &["may not be stored", "1000"]);
}

fn a_length_limit_counts_only_messages(node: &Node) {
    let (mut amqp, topic) = (node.amqp_client(), Topic::named("amqp.short"));
    amqp.declare("short", &[("x-max-length", "8")]);
    let mut producer = Transactor::new(node.kafka(), Style::Implicit);
    for number in 0..12 {
        producer.transact(&topic, Batch::of([number.to_string()]), number % 3 > 0);
    }
    node.client().wait_until_stable(&topic, 0, 24);
    assert_eq!(amqp.count("short").0, 8);
    assert_eq!(amqp.drain("short"), ["1", "2", "4", "5", "7", "8", "10", "11"]);
}
