//! Fills a topic with distinct keys, then times queries for them through RingMQ's JSON API.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ringmq_record::{BatchBuilder, Codec, Timestamp};
use serde_json::{Value, json};

use crate::kafka::{Cluster, Topic};
use crate::meter::{Measurement, Meter};
use crate::process::Process;
use crate::result::Span;
use crate::workload::Shape;
use crate::{interrupt, socket};

const QUERIES: u64 = 400;
const PATIENCE: Duration = Duration::from_secs(180);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

/// Numbered records, in batches that go round the partitions.
pub struct Keys<'a> {
    topic: &'a Topic,
    shape: &'a Shape,
    pub records: u64,
}

impl<'a> Keys<'a> {
    pub fn new(topic: &'a Topic, shape: &'a Shape, bytes: u64) -> Self {
        Self { topic, shape, records: bytes.div_ceil(shape.size) }
    }

    fn key(number: u64) -> String {
        format!("key-{number}")
    }

    /// Makes `value` that of a record: its number, then dots.
    fn write_value(&self, number: u64, value: &mut Vec<u8>) {
        value.clear();
        value.extend(number.to_string().bytes());
        value.resize(self.shape.size as usize, b'.');
    }

    fn partition_of(&self, number: u64) -> i32 {
        (number / u64::from(self.shape.batch) % self.topic.partitions as u64) as i32
    }

    fn batch_from(&self, first: u64) -> Bytes {
        let now =
            Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
        let (mut builder, mut value) = (BatchBuilder::new(Codec::None), Vec::new());
        for number in (first..self.records).take(self.shape.batch as usize) {
            self.write_value(number, &mut value);
            builder.push(now, Some(Self::key(number).as_bytes()), Some(&value), &[]);
        }
        builder.finish()
    }

    pub fn fill(&self, address: &str) -> Result<()> {
        let next = AtomicU64::new(0);
        let produce = || -> Result<()> {
            let mut cluster = Cluster::connect(address)?;
            loop {
                interrupt::check()?;
                let first = next.fetch_add(self.shape.batch.into(), Ordering::Relaxed);
                if first >= self.records {
                    return Ok(());
                }
                let (partition, batch) = (self.partition_of(first), self.batch_from(first));
                cluster.produce_batch(self.topic, partition, batch, self.shape.acks)?;
            }
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..self.shape.connections).map(|_| scope.spawn(produce)).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().ok().context("a producer failed")?)
        })
    }

    /// The first query is for the last key, which the index has had the least time to take in.
    pub fn measure(&self, http: &str, broker: &[Process]) -> Result<Measurement> {
        let mut meter = Meter::start("querying", Duration::ZERO, Duration::ZERO, broker)?;
        let (origin, mut value) = (Instant::now(), Vec::new());
        let path = format!("/api/v1/topics/{}/query", self.topic.name);
        let random = (1..QUERIES).map(|_| fastrand::u64(..self.records));
        for number in std::iter::once(self.records - 1).chain(random) {
            interrupt::check()?;
            let (key, asked) = (Self::key(number), Instant::now());
            let answer = post(http, &path, &json!({ "key": key }))?;
            meter.advance(origin.elapsed())?;
            meter.time(Span::Query, asked.elapsed(), 1);
            meter.count(1, self.shape.size);

            self.write_value(number, &mut value);
            let records = &answer["records"];
            ensure!(
                records[1].is_null()
                    && records[0]["key"] == key.as_str()
                    && records[0]["partition"] == self.partition_of(number)
                    && records[0]["value"].as_str().map(str::as_bytes) == Some(&value),
                "the answer for {key} is not the one record that has it"
            );
        }
        meter.finish(origin.elapsed())
    }
}

/// On a connection of its own, as `ringmq query` would.
fn post(address: &str, path: &str, body: &Value) -> Result<Value> {
    let (mut stream, body) = (socket::connect(address)?, body.to_string());
    stream.set_read_timeout(Some(PATIENCE))?;
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.take(MAX_ANSWER_BYTES).read_to_string(&mut response).context("no answer to a query")?;
    let (head, body) = response.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    ensure!(head.starts_with("HTTP/1.1 200"), "a query was refused: {body:?}");
    serde_json::from_str(body).context("the answer is not JSON")
}
