//! Puts a publish together from its frames. A body that comes in one piece is used where it was received.

use std::rc::Rc;
use std::time::Duration;

use ringmq_io::sync::Permit;
use ringmq_io::{Buffer, Moment};

use super::channel::Channel;
use super::exception::{Code, Outcome};
use super::message::Publication;
use super::publish::Scratch;
use super::session::Session;
use super::wire::{ContentHeader, FrameKind, MethodId, Properties};

const PUBLISH: MethodId = MethodId(60, 40);
/// It leaves room in a frame for the headers that dead-lettering adds.
const MAX_PROPERTIES_BYTES: usize = 64 << 10;
/// Longer properties need memory of their own while their body is awaited.
const USUAL_PROPERTIES_BYTES: usize = 1 << 10;
/// How long a message may hold memory that others wait for, however busy its other channels are.
const LONGEST_ARRIVAL: Duration = Duration::from_secs(20);

/// A publish that has begun to arrive.
#[derive(Default)]
pub struct Arrival {
    exchange: String,
    key: Vec<u8>,
    is_mandatory: bool,
    properties: Vec<u8>,
    /// Known once its header has come.
    body_bytes: Option<usize>,
    body: Option<Buffer>,
    received: usize,
    memory: Option<Permit>,
    /// Since when it has had that.
    since: Moment,
}

impl Session {
    pub fn expect_content(
        &self,
        channel: &Channel,
        (exchange, key, is_mandatory): (&str, &[u8], bool),
        scratch: &mut Scratch,
    ) {
        let mut arrival = scratch.arrival.take().unwrap_or_default();
        exchange.clone_into(&mut arrival.exchange);
        key.clone_into(&mut arrival.key);
        arrival.is_mandatory = is_mandatory;
        channel.arrival.set(Some(arrival));
        self.arriving.update(|count| count + 1);
    }

    pub fn forget_arrival(&self, arrival: &Arrival) {
        self.arriving.update(|count| count - 1);
        self.arriving_bytes
            .update(|bytes| bytes - arrival.memory.as_ref().map_or(0, Permit::amount));
    }

    pub fn check_arrivals(&self) -> Outcome {
        if self.arriving_bytes.get() == 0 || !self.broker.memory().is_wanted() {
            return Ok(());
        }
        let now = self.broker.io().turn_began();
        for channel in self.channels.borrow().values() {
            let arrival = channel.arrival.take();
            let since = arrival.as_ref().filter(|it| it.memory.is_some()).map(|it| it.since);
            channel.arrival.set(arrival);
            if since.is_some_and(|since| now.since(since) > LONGEST_ARRIVAL) {
                let cause = "a large message arrives too slowly, while others wait for its memory";
                return Err(Code::ResourceError.because(cause).during(PUBLISH));
            }
        }
        Ok(())
    }

    pub async fn take_content(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        mut arrival: Box<Arrival>,
        (kind, bytes): (FrameKind, &[u8]),
        scratch: &mut Scratch,
    ) -> Outcome {
        let is_whole = self.add_content(&mut arrival, kind, bytes).await;
        if matches!(is_whole, Ok(false)) && channel.is_open() {
            channel.arrival.set(Some(arrival));
            return Ok(());
        }
        self.forget_arrival(&arrival);
        if !is_whole.map_err(|exception| exception.during(PUBLISH))? {
            return Ok(());
        }
        self.connection.pause_receiving();
        let body = match &arrival.body {
            Some(body) => body,
            None if kind == FrameKind::Body => bytes,
            None => &[],
        };
        let Arrival { exchange, key, properties, is_mandatory, .. } = &*arrival;
        let publication =
            Publication { exchange, key, properties: Properties::decode(properties)?, body };
        let outcome = self.publish(channel, publication, *is_mandatory, scratch).await;
        (arrival.body_bytes, arrival.body, arrival.received, arrival.memory) = Default::default();
        arrival.properties.clear();
        arrival.properties.shrink_to(USUAL_PROPERTIES_BYTES);
        scratch.arrival = Some(arrival);
        outcome.map_err(|exception| exception.during(PUBLISH))
    }

    /// Says whether the message is whole.
    async fn add_content(
        &self,
        arrival: &mut Arrival,
        kind: FrameKind,
        bytes: &[u8],
    ) -> Outcome<bool> {
        let length = match (kind, arrival.body_bytes) {
            (FrameKind::Header, None) => {
                let length = self.take_header(arrival, ContentHeader::decode(bytes)?)?;
                if length > 0 && bytes.len() > USUAL_PROPERTIES_BYTES {
                    Box::pin(self.make_room(arrival, length)).await?;
                }
                return Ok(length == 0);
            }
            (FrameKind::Body, Some(length)) => length,
            (_, length) => {
                let expected = if length.is_none() { "header" } else { "body" };
                let cause = format!(
                    "expected a content {expected}, but a frame of type {} came",
                    kind as u8
                );
                return Err(Code::UnexpectedFrame.because(cause));
            }
        };
        let (from, to) = (arrival.received, arrival.received + bytes.len());
        if to > length {
            let cause =
                format!("a body is longer than the {length} bytes that its header announced");
            return Err(Code::FrameError.because(cause));
        }
        if bytes.len() < length {
            if arrival.memory.is_none() {
                Box::pin(self.make_room(arrival, length)).await?;
            }
            let allocate = || self.broker.io().pool().allocate_unaligned(length);
            arrival.body.get_or_insert_with(allocate)[from..to].copy_from_slice(bytes);
        }
        arrival.received = to;
        Ok(to == length)
    }

    fn take_header(&self, arrival: &mut Arrival, header: ContentHeader<'_>) -> Outcome<usize> {
        let (ContentHeader { body_bytes, properties }, limit) = (header, self.front.max_body_bytes);
        let cause = if body_bytes > limit as u64 {
            format!(
                "message size {body_bytes} is larger than configured max size {limit} \
                 (amqp.max.message.bytes, or less if --memory is small)"
            )
        } else if properties.len() > MAX_PROPERTIES_BYTES {
            format!(
                "the properties have {} bytes, more than {MAX_PROPERTIES_BYTES}",
                properties.len()
            )
        } else {
            properties.clone_into(&mut arrival.properties);
            return Ok(*arrival.body_bytes.insert(body_bytes as usize));
        };
        Err(Code::PreconditionFailed.because(cause))
    }

    async fn make_room(&self, arrival: &mut Arrival, body_bytes: usize) -> Outcome {
        // Such a header may have come in a buffer that is held for it.
        let held = arrival.properties.len().saturating_sub(USUAL_PROPERTIES_BYTES);
        let permit = self.reserve(body_bytes + arrival.properties.len(), held).await?;
        self.arriving_bytes.update(|bytes| bytes + permit.amount());
        (arrival.memory, arrival.since) = (Some(permit), self.broker.io().now());
        Ok(())
    }
}
