//! Send requests, encoded once before the clock starts, and their responses.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use serde_json::json;

use super::Queue;
use super::wire::{Header, encode};

const SEND: i32 = 310;
const MAX_PREPARED_BYTES: u64 = 1 << 30;
/// Every request's number has as many digits as this, so that it can be changed in place.
const FIRST_OPAQUE: i32 = 100_000;
const OPAQUE_DIGITS: usize = 6;

/// One request for each queue, with the fields and properties that the Java client sends.
pub struct SendFrames {
    /// Each with the place of its number.
    frames: Vec<(Vec<u8>, usize)>,
}

impl SendFrames {
    pub fn prepare(topic: &str, queues: Queue, size: u64) -> Result<Self> {
        ensure!(
            size.saturating_add(512).saturating_mul(queues.into()) <= MAX_PREPARED_BYTES,
            "one message for every queue takes over 1 GiB; lower --size or --partitions"
        );
        let born = SystemTime::UNIX_EPOCH.elapsed()?.as_millis().to_string();
        let (mut random, mut body) = (fastrand::Rng::new(), vec![0; size as usize]);
        let frame = |queue: Queue| {
            random.fill(&mut body);
            let properties = format!("UNIQ_KEY\x01{:032X}\x02WAIT\x01true\x02", random.u128(..));
            let fields = json!({"a": "ringmq-bench", "b": topic, "c": "TBW102", "d": "4",
                "e": queue.to_string(), "f": "0", "g": born, "h": "0", "i": properties, "j": "0",
                "k": "false", "m": "false"});
            let frame = encode(SEND, FIRST_OPAQUE, &fields, &body);
            let opaque = frame.len() - body.len() - 1 - OPAQUE_DIGITS;
            (frame, opaque)
        };
        Ok(Self { frames: (0..queues).map(frame).collect() })
    }

    /// Appends the request for a connection's `turn`th send. Its response will name `slot`.
    pub fn write(&self, turn: usize, slot: usize, out: &mut Vec<u8>) {
        let (frame, opaque) = &self.frames[turn % self.frames.len()];
        let at = out.len() + opaque;
        out.extend_from_slice(frame);
        let mut rest = FIRST_OPAQUE as usize + slot;
        for digit in out[at..at + OPAQUE_DIGITS].iter_mut().rev() {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
    }

    /// The slot that a response names, and whether the message was stored: RocketMQ turns sends
    /// away when they have waited too long. Any other refusal is an error.
    pub fn read_response(response: &[u8]) -> Result<(usize, bool)> {
        const SYSTEM_BUSY: i32 = 2;
        let (header, _) = Header::<IgnoredAny>::split(response)?;
        if header.code != SYSTEM_BUSY {
            header.check().context("sending")?;
        }
        let slot = header.opaque.checked_sub(FIRST_OPAQUE).and_then(|it| it.try_into().ok());
        Ok((slot.context("a response came unasked")?, header.code != SYSTEM_BUSY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_names_the_slot_of_its_request() {
        let mut request = vec![1, 2, 3];
        SendFrames::prepare("topic", 2, 100).unwrap().write(1, 4321, &mut request);
        let (header, body) = Header::<IgnoredAny>::split(&request[3 + 4..]).unwrap();
        assert_eq!((header.code, body.len()), (SEND, 100));
        let read =
            |code| SendFrames::read_response(&encode(code, header.opaque, &json!({}), &[])[4..]);
        assert_eq!((read(0).unwrap(), read(2).unwrap()), ((4321, true), (4321, false)));
        assert!(read(13).is_err());
    }
}
