//! The frames of the load. Each message begins with its number.

use anyhow::{Context, Result, bail, ensure};
use ringmq::amqp::wire::{
    ContentHeader, FRAME_OVERHEAD_BYTES, FrameKind, HEAD_BYTES, MAX_FRAME_BYTES, Method,
    Properties, put_frame, put_method,
};

use super::CHANNEL;
use super::client::{decode_head, decode_method};

const PERSISTENT: u8 = 2;

pub struct Writer {
    queue: String,
    /// One message, encoded before the clock starts.
    message: Vec<u8>,
    number_at: usize,
}

impl Writer {
    pub const NUMBER_BYTES: usize = size_of::<u64>();

    pub fn prepare(queue: &str, size: usize) -> Self {
        let (mut message, mut body) = (Vec::new(), vec![0; size]);
        fastrand::Rng::new().fill(&mut body);
        let (key, (is_mandatory, is_immediate)) = (queue.as_bytes(), Default::default());
        let publish = Method::Publish { exchange: "", key, is_mandatory, is_immediate };
        put_method(&mut message, CHANNEL, publish);
        let properties = Properties { delivery_mode: Some(PERSISTENT), ..Properties::default() };
        let header = |out: &mut Vec<u8>| ContentHeader::encode(size, &properties, out);
        put_frame(&mut message, FrameKind::Header, CHANNEL, header);
        let number_at = message.len() + HEAD_BYTES;
        for part in body.chunks(MAX_FRAME_BYTES - FRAME_OVERHEAD_BYTES) {
            put_frame(&mut message, FrameKind::Body, CHANNEL, |out| out.extend(part));
        }
        Self { queue: queue.to_owned(), message, number_at }
    }

    pub fn publish(&self, number: u64, out: &mut Vec<u8>) {
        let at = out.len() + self.number_at;
        out.extend_from_slice(&self.message);
        out[at..at + Self::NUMBER_BYTES].copy_from_slice(&number.to_be_bytes());
    }

    pub fn consume(&self, out: &mut Vec<u8>) {
        let (no_local, no_ack, is_exclusive, arguments) = Default::default();
        let (queue, consumer, no_wait) = (self.queue.as_str(), "bench", true);
        let consume =
            Method::Consume { queue, consumer, no_local, no_ack, is_exclusive, no_wait, arguments };
        put_method(out, CHANNEL, consume);
    }

    pub fn acknowledge(tag: u64, out: &mut Vec<u8>) {
        put_method(out, CHANNEL, Method::Ack { tag, multiple: false });
    }

    pub fn close_channel(out: &mut Vec<u8>) {
        put_method(
            out,
            CHANNEL,
            Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 },
        );
    }
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// With `multiple`, every earlier publish too. Tags count from 1.
    Confirmed {
        tag: u64,
        multiple: bool,
    },
    Delivered {
        tag: u64,
        number: u64,
        bytes: u64,
    },
    ChannelClosed,
}

/// Remembers the delivery whose frames are arriving.
#[derive(Default)]
pub struct Reader {
    tag: u64,
    number: Option<u64>,
    bytes: u64,
    arrived: u64,
}

impl Reader {
    /// Takes the whole frames at the start of `input`, and tells their length.
    pub fn read(
        &mut self,
        input: &[u8],
        mut on_event: impl FnMut(Event) -> Result<()>,
    ) -> Result<usize> {
        let mut rest = input;
        while let Some(head) = rest.first_chunk().map(decode_head).transpose()?
            && let Some((frame, after)) = rest.split_at_checked(head.length + FRAME_OVERHEAD_BYTES)
        {
            self.take(head.kind, &frame[HEAD_BYTES..][..head.length])?
                .map_or(Ok(()), &mut on_event)?;
            rest = after;
        }
        Ok(input.len() - rest.len())
    }

    fn take(&mut self, kind: FrameKind, payload: &[u8]) -> Result<Option<Event>> {
        match kind {
            FrameKind::Method => match decode_method(payload)? {
                Method::Ack { tag, multiple } => {
                    return Ok(Some(Event::Confirmed { tag, multiple }));
                }
                Method::ChannelCloseOk => return Ok(Some(Event::ChannelClosed)),
                Method::Deliver { tag, .. } => *self = Self { tag, ..Self::default() },
                other => bail!("the broker sent {}", other.name()),
            },
            FrameKind::Header => self.bytes = ContentHeader::decode(payload)?.body_bytes,
            FrameKind::Body => {
                let first = || payload.first_chunk().copied().map(u64::from_be_bytes);
                self.number = self.number.or_else(first);
                self.arrived += payload.len() as u64;
                ensure!(self.arrived <= self.bytes, "a body is longer than its header says");
                if self.arrived == self.bytes {
                    let number = self.number.context("a message came that was not sent")?;
                    return Ok(Some(Event::Delivered { tag: self.tag, number, bytes: self.bytes }));
                }
            }
            FrameKind::Heartbeat => {}
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_several_frames_is_read_in_pieces() {
        let (mut published, mut input) = (Vec::new(), Vec::new());
        Writer::prepare("queue", 300_000).publish(77, &mut published);
        let (consumer, is_redelivered, exchange, key) = Default::default();
        let deliver = Method::Deliver { consumer, tag: 5, is_redelivered, exchange, key };
        put_method(&mut input, CHANNEL, deliver);
        let publish = decode_head(published.first_chunk().unwrap()).unwrap();
        input.extend(&published[publish.length + FRAME_OVERHEAD_BYTES..]);

        let (mut reader, mut events, mut used) = (Reader::default(), Vec::new(), 0);
        for end in [3, 50, 200_000, input.len() - 1, input.len()] {
            assert_eq!(events, []);
            let keep = |event| {
                events.push(event);
                Ok(())
            };
            used += reader.read(&input[used..end], keep).unwrap();
        }
        assert_eq!(events, [Event::Delivered { tag: 5, number: 77, bytes: 300_000 }]);
    }
}
