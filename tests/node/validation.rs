//! Batches that Produce must refuse or repair.

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};

use crate::support::batch::{CONTROL, at};
use crate::support::requests::*;
use crate::support::{Batch, Broker, Client, Codec, Node, assert_code, now_ms};

const HOUR: i64 = 3_600_000;

/// For bytes that cannot be parsed: which of the two is named depends on what is noticed first.
const MALFORMED: &[ResponseError] = &[CorruptMessage, InvalidRecord];

/// A partition that a test offers batches to.
struct Target {
    client: Client,
    topic: Topic,
    _broker: Broker,
}

impl Target {
    fn new(settings: &[(&str, &str)]) -> Self {
        Self::on(Broker::start(), settings)
    }

    /// For faults that Kafka itself lets through, or does not name.
    fn stricter_than_kafka() -> Self {
        Self::on(Broker::Own(Box::new(Node::start())), &[])
    }

    fn on(broker: Broker, settings: &[(&str, &str)]) -> Self {
        let mut client = broker.client();
        let topic = client.create(&Topic::unique(), 1, settings);
        Self { client, topic, _broker: broker }
    }

    /// The batch takes no offset, and the connection and the partition go on working.
    #[track_caller]
    fn refuses(&mut self, batch: Bytes, expected: &[ResponseError]) {
        let end = self.client.end_offset(&self.topic, 0);
        let result = self.client.try_produce(&self.topic, 0, batch);
        let error = ResponseError::try_from_code(result.error_code);
        assert!(error.is_some_and(|e| expected.contains(&e)), "{error:?} is not in {expected:?}");
        assert_eq!(result.base_offset, -1);
        assert_eq!(self.accepts(&Batch::of(["next"])), end);
    }

    #[track_caller]
    fn accepts(&mut self, batch: &Batch) -> i64 {
        self.client.produce(&self.topic, 0, batch)
    }
}

fn three(codec: Codec) -> Batch {
    println!("{codec:?}");
    Batch::of(["a", "b", "c"]).compressed(codec)
}

#[test]
fn a_wrong_checksum() {
    let mut target = Target::new(&[]);
    for codec in Codec::ALL {
        let good = three(codec).encode();
        for position in [at::CRC, at::MAX_TIMESTAMP + 7, good.len() - 1] {
            let mut bytes = good.to_vec();
            bytes[position] ^= 1;
            target.refuses(bytes.into(), &[CorruptMessage]);
        }
    }
}

#[test]
fn a_count_that_differs_from_the_offset_range() {
    let mut target = Target::new(&[]);
    for batch in Codec::ALL.map(three) {
        for count in [0, 2, 4, -1, i32::MAX] {
            target.refuses(batch.forge(at::RECORD_COUNT, &count.to_be_bytes()), &[InvalidRecord]);
        }
        for delta in [1i32, 3, -1] {
            target.refuses(
                batch.forge(at::LAST_OFFSET_DELTA, &delta.to_be_bytes()),
                &[InvalidRecord],
            );
        }
    }
}

#[test]
fn a_count_that_differs_from_the_records() {
    let mut target = Target::new(&[]);
    for codec in Codec::ALL {
        for actual in [2, 4] {
            let records = Batch::of(vec!["a"; actual]).plain_records(0..);
            target.refuses(three(codec).encode_around(&codec.compress(&records)), &[InvalidRecord]);
        }
    }
}

#[test]
fn offset_deltas_that_do_not_count_up() {
    let mut target = Target::stricter_than_kafka();
    for batch in Codec::ALL.map(three) {
        for deltas in [[0, 0, 2], [0, 2, 1], [1, 2, 3], [0, 1, 900]] {
            let payload = batch.codec.compress(&batch.plain_records(deltas));
            target.refuses(batch.encode_around(&payload), &[InvalidRecord]);
        }
    }
}

#[test]
fn a_record_that_is_cut_short() {
    let mut target = Target::new(&[]);
    for batch in Codec::ALL.map(three) {
        let plain = batch.plain_records(0..);
        let payload = batch.codec.compress(&plain[..plain.len() - 2]);
        target.refuses(batch.encode_around(&payload), MALFORMED);
    }
}

#[test]
fn a_payload_that_is_not_in_its_codec() {
    let mut target = Target::stricter_than_kafka();
    for batch in Codec::ALL.map(three) {
        target.refuses(batch.encode_around(&[0xff; 40]), MALFORMED);
    }
    let unknown_codec = three(Codec::None).forge(at::ATTRIBUTES, &7i16.to_be_bytes());
    target.refuses(unknown_codec, &[CorruptMessage, InvalidRecord, UnsupportedCompressionType]);
}

#[test]
fn a_control_batch() {
    let batch = Batch::of(["a"]).forge(at::ATTRIBUTES, &CONTROL.to_be_bytes());
    Target::new(&[]).refuses(batch, &[InvalidRecord]);
}

#[test]
fn a_batch_without_records() {
    let mut target = Target::new(&[]);
    target.refuses(Batch::new(vec![]).encode(), &[InvalidRecord]);
    target.refuses(Bytes::new(), MALFORMED);
}

#[test]
fn null_records() {
    let Target { client, topic, .. } = &mut Target::stricter_than_kafka();
    let mut request = topic.produce_request([(0, Bytes::new())]);
    request.topic_data[0].partition_data[0].records = None;
    assert_code!(produced(client.call(PRODUCE, &request)).error_code, InvalidRecord);
}

#[test]
fn a_wrong_length() {
    let mut target = Target::stricter_than_kafka();
    let batch = three(Codec::None);
    let whole = batch.encode();
    for length in [5, at::RECORDS - 1, whole.len() - 1] {
        target.refuses(whole.slice(..length), MALFORMED);
    }
    for length in [-1, 0, i32::MAX] {
        target.refuses(batch.forge(at::LENGTH, &length.to_be_bytes()), MALFORMED);
    }
}

#[test]
fn two_batches_for_one_partition() {
    let batch = three(Codec::None).encode();
    Target::new(&[]).refuses([&batch[..], &batch].concat().into(), &[InvalidRecord]);
}

#[test]
fn another_format_version() {
    let mut target = Target::new(&[]);
    for magic in [0, 1, 3] {
        target.refuses(three(Codec::None).forge(at::MAGIC, &[magic]), MALFORMED);
    }
}

#[test]
fn a_producer_id_without_a_sequence() {
    Target::new(&[]).refuses(Batch::of(["a"]).sent_by(5, 0, -1).encode(), &[InvalidRecord]);
}

#[test]
fn zstd_before_produce_v7() {
    let Target { client, topic, .. } = &mut Target::new(&[]);
    let request = topic.produce_request([(0, three(Codec::Zstd).encode())]);
    assert_code!(produced(client.call(6, &request)).error_code, UnsupportedCompressionType);
    assert_eq!(produced(client.call(7, &request)).base_offset, 0);
}

#[test]
fn max_message_bytes_limits_the_batch_as_sent() {
    let limit = Batch::filler(1000).encode().len().to_string();
    let mut target = Target::new(&[("max.message.bytes", &limit)]);
    target.accepts(&Batch::filler(1000));
    target.refuses(Batch::filler(1001).encode(), &[MessageTooLarge]);
    target.accepts(&Batch::filler(50_000).compressed(Codec::Gzip));
}

#[test]
fn the_default_size_limit_is_about_a_mebibyte_and_a_topic_can_raise_it() {
    let mut target = Target::new(&[]);
    target.accepts(&Batch::filler(1_048_000));
    target.refuses(Batch::filler(1_049_000).encode(), &[MessageTooLarge]);

    let client = &mut target.client;
    let roomy = client.create(&Topic::unique(), 1, &[("max.message.bytes", "4000000")]);
    let large = Batch::filler(3_000_000);
    client.produce(&roomy, 0, &large);
    assert!(client.records(&roomy, 0) == large.records);
}

#[test]
fn by_default_a_time_may_be_long_ago_but_not_over_an_hour_ahead() {
    let mut target = Target::new(&[]);
    let now = now_ms();
    for codec in Codec::ALL {
        target.accepts(&Batch::at([0, now + HOUR / 2]).compressed(codec));
        let batch = Batch::at([now, now + 2 * HOUR, now]).compressed(codec);
        target.refuses(batch.encode(), &[InvalidTimestamp]);
        target.refuses(batch.forge(at::MAX_TIMESTAMP, &now.to_be_bytes()), &[InvalidTimestamp]);
    }
    target.accepts(&Batch::at([-1]));
}

#[test]
fn a_topic_sets_its_own_window_of_times() {
    let (before, after) = (HOUR.to_string(), (10 * HOUR).to_string());
    let mut target = Target::new(&[
        ("message.timestamp.before.max.ms", &before),
        ("message.timestamp.after.max.ms", &after),
    ]);
    let now = now_ms();
    target.accepts(&Batch::at([now - HOUR / 2, now + 9 * HOUR]));
    for outside in [now - 2 * HOUR, now + 11 * HOUR] {
        target.refuses(Batch::at([now, outside, now]).encode(), &[InvalidTimestamp]);
    }
}

#[test]
fn a_wrong_max_timestamp_is_recomputed() {
    let Target { client, topic, .. } = &mut Target::new(&[]);
    let mut time = now_ms() - HOUR;
    for codec in Codec::ALL {
        for claimed in [-1, time + HOUR / 2] {
            time += 100;
            let batch = Batch::at([time, time + 20, time + 10]).compressed(codec);
            let result = client.try_produce(
                topic,
                0,
                batch.forge(at::MAX_TIMESTAMP, &claimed.to_be_bytes()),
            );
            assert_code!(result.error_code, None);
            assert_eq!(client.fetch_all(topic, 0).pop().unwrap().max_timestamp, time + 20);
            assert_eq!(client.list_offset(topic, 0, time + 15).offset, result.base_offset + 1);
        }
    }
}

#[test]
fn a_refusal_names_the_records_that_caused_it() {
    let mut target = Target::new(&[("cleanup.policy", "compact")]);
    for codec in [Codec::None, Codec::Lz4] {
        let mut batch = Batch::of(["a", "b", "c", "d"]).compressed(codec);
        for keyed in [0, 2] {
            batch.records[keyed].key = Some("key".into());
        }
        let result = target.client.try_produce(&target.topic, 0, batch.encode());
        assert_code!(result.error_code, InvalidRecord);
        assert_eq!(
            result.record_errors.iter().map(|it| it.batch_index).collect::<Vec<_>>(),
            [1, 3]
        );
    }
}
