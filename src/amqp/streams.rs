//! Consumers of streams, which read a partition from an offset and remove nothing.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use ringmq_record::{Offset, Timestamp};

use super::channel::Channel;
use super::consume::{Consumer, Feed, Request, Stage};
use super::deliver::{Handover, Taker};
use super::exception::{Code, Exception, Outcome};
use super::replies::new_line;
use super::session::Session;
use super::wire::{TableBuilder, Value};
use crate::broker::exchanges::{Queue, parse_age};
use crate::broker::monitor::Volume;
use crate::broker::remote::{FaultKind, PartitionKey};
use crate::broker::{Position, Stretch};
use crate::cluster::Metadata;

const OFFSET: &str = "x-stream-offset";
const TASK_BYTES: usize = 4 << 10;
/// The unacked deliveries that a consumer may have however short memory is.
const ASSURED_LOAD: u32 = 32;
/// After a failed read, as while a leader is elected, and while memory is short.
const RETRY: Duration = Duration::from_millis(100);
/// A wait for more does not notice every move of its partition.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

enum Start {
    At(Offset),
    Found(Position),
    Last,
}

fn parse_start(value: Value<'_>, now: Timestamp) -> Option<Start> {
    if let Some(seconds) = value.as_time() {
        return Some(Start::Found(Position::Time(Timestamp(seconds.max(0).saturating_mul(1000)))));
    }
    if let Some(offset) = value.as_int() {
        return Some(Start::At(Offset(offset.max(0))));
    }
    Some(match str::from_utf8(value.as_text()?).ok()? {
        "first" => Start::Found(Position::Start),
        "last" => Start::Last,
        "next" => Start::Found(Position::End),
        age => Start::Found(Position::Time(now.before(parse_age(age)?).max(Timestamp(0)))),
    })
}

impl Session {
    pub async fn consume_stream(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        queue: Arc<Queue>,
        request: Request<'_>,
    ) -> Outcome {
        let refuse = |code: Code, cause: &str| {
            code.because(format_args!("{cause} stream {}", queue.subject()))
        };
        if request.no_ack {
            return Err(refuse(Code::NotImplemented, "automatic acknowledgement not supported by"));
        }
        if channel.prefetch.get() == 0 {
            return Err(refuse(Code::PreconditionFailed, "consumer prefetch count is not set for"));
        }
        let now = Timestamp(self.broker.io().unix_millis());
        let start = request
            .arguments
            .get(OFFSET)
            .map_or(Some(Start::Found(Position::End)), |it| parse_start(it, now));
        let cause =
            "x-stream-offset is not first, last, next, an offset, a time or an age such as 1h, for";
        let start = start.ok_or_else(|| refuse(Code::PreconditionFailed, cause))?;
        let key = PartitionKey { topic: queue.topic, index: queue.partition.unwrap_or(0) };
        self.until_published().await;
        let from = self.find_start(key, start).await?;
        let memory = self.front.lasting_memory(TASK_BYTES, "consumers")?;
        let consumer = self.enrol(channel, Feed::Stream(queue.clone()), request)?;
        self.start(&consumer, request);
        let session = self.clone();
        self.broker.io().spawn(async move {
            session.follow(&consumer, &queue, key, from).await;
            drop(memory);
        });
        Ok(())
    }

    async fn find_start(&self, key: PartitionKey, start: Start) -> Outcome<Offset> {
        let find = async |position| {
            let found = self.broker.find_anywhere(&[key], position).await.remove(0);
            found.map_err(|fault| {
                Code::InternalError.because(format_args!("cannot read the stream: {fault}"))
            })
        };
        let found = match start {
            Start::At(offset) => Some(offset),
            Start::Found(position) => find(position).await?,
            Start::Last => find(Position::End).await?.map(|end| Offset((end.0 - 1).max(0))),
        };
        match found {
            Some(offset) => Ok(offset),
            None => Ok(find(Position::End).await?.unwrap_or_default()),
        }
    }

    async fn follow(
        self: &Rc<Self>,
        consumer: &Rc<Consumer>,
        queue: &Queue,
        key: PartitionKey,
        from: Offset,
    ) {
        let is_deleted = |metadata: &Metadata| {
            let now =
                metadata.topology().host(&queue.host).and_then(|host| host.queue(&queue.name));
            now.is_none_or(|now| now.id != queue.id) || metadata.topic_by_id(queue.topic).is_none()
        };
        let deleted = async {
            self.broker.until_metadata(is_deleted).await;
            self.dismiss(consumer);
        };
        let ended = self.credited.until(|| consumer.stage.get() == Stage::Ended);
        let reading = async {
            let exception = self.read_stream(consumer, queue, key, from).await;
            self.interrupt(&consumer.channel, exception);
        };
        or(or(ended, deleted), reading).await;
    }

    /// Ends only if the stream cannot be read.
    async fn read_stream(
        &self,
        consumer: &Rc<Consumer>,
        queue: &Queue,
        key: PartitionKey,
        mut next: Offset,
    ) -> Exception {
        let (broker, io) = (&self.broker, self.broker.io());
        let reader = new_line(broker);
        let unreadable = |cause: String| {
            Code::InternalError.because(format_args!("{}: {cause}", queue.subject()))
        };
        loop {
            self.credited.until(|| consumer.has_room() && self.is_open()).await;
            if !self.affords_more(consumer) {
                io.sleep(RETRY).await;
                continue;
            }
            self.output.until_room_for_deliveries().await;
            let mut stretch = match broker.read_stretch(reader, key, next).await {
                Ok(stretch) if stretch.is_outside => {
                    next = next.min(stretch.end).max(stretch.start);
                    continue;
                }
                Ok(stretch) => stretch,
                Err(fault) if fault.kind == FaultKind::Unreadable => {
                    return unreadable(fault.message);
                }
                Err(_) => {
                    io.sleep(RETRY).await;
                    continue;
                }
            };
            let sent = match self.write_stretch(consumer, queue, &mut stretch).await {
                Ok(sent) => sent,
                Err(error) => return unreadable(error.to_string()),
            };
            broker.count_sent(queue.topic, sent);
            let is_stuck = std::mem::replace(&mut next, stretch.next) == next;
            if is_stuck && self.has_room_for_more(consumer) {
                io.before(io.now() + LONGEST_WAIT, broker.until_longer(key, stretch)).await;
            } else {
                broker.shelve(reader, key, stretch);
            }
            self.pay_for_deliveries(sent.bytes as usize).await;
        }
    }

    /// Half of the budget stays free for channels and consumers.
    fn affords_more(&self, consumer: &Consumer) -> bool {
        let budget = &self.broker.memory().waiting_fetches;
        consumer.load.get() < ASSURED_LOAD || budget.available() > budget.capacity() / 2
    }

    fn has_room_for_more(&self, consumer: &Consumer) -> bool {
        consumer.has_room() && self.output.takes_deliveries() && self.affords_more(consumer)
    }

    async fn write_stretch(
        &self,
        consumer: &Rc<Consumer>,
        queue: &Queue,
        stretch: &mut Stretch,
    ) -> Result<Volume, ringmq_record::BatchError> {
        let (channel, taker, mut sent) =
            (&consumer.channel, Taker::Consumer(consumer), Volume::default());
        while let Some(record) = stretch.take_record(&self.broker).await? {
            if consumer.stage.get() != Stage::Active || !self.has_room_for_more(consumer) {
                stretch.step_back(record.offset);
                break;
            }
            let mut added = TableBuilder::default();
            let added_headers = added.int(OFFSET, record.offset.0).table();
            let handover = Handover {
                record: &record,
                queue: &queue.name,
                is_redelivered: false,
                added_headers,
            };
            self.output.widen(&self.front.spare_buffers);
            sent +=
                Volume { messages: 1, bytes: self.write_delivery(channel, taker, handover) as u64 };
            self.await_ack(channel, taker, None);
            consumer.pay_for_load();
        }
        Ok(sent)
    }
}
