//! A send's body: its limit, its compression, and the messages of a batch.

use bytes::{Buf, Bytes};
use ringmq_io::sync::Permit;
use ringmq_record::{BatchError, Packing};

use crate::rocketmq::RocketMq;
use crate::rocketmq::codes::{Refusal, Status};

pub const COMPRESSED: i32 = 1;

pub fn illegal(remark: impl ToString) -> Refusal {
    Refusal::new(Status::MESSAGE_ILLEGAL, remark)
}

pub fn check_size(front: &RocketMq, body: &[u8]) -> Result<(), Refusal> {
    match (body.len(), front.broker.settings().rocketmq_max_message_bytes) {
        (bytes, limit) if bytes > limit => Err(illegal(format!(
            "the body has {bytes} bytes, more than the {limit} of rocketmq.max.message.bytes"
        ))),
        _ => Ok(()),
    }
}

/// With the memory that the inflated body takes.
pub async fn inflate(
    front: &RocketMq,
    body: Bytes,
    system_flag: i32,
) -> Result<(Bytes, Permit), Refusal> {
    let (packing, name) = match system_flag >> 8 & 7 {
        0 | 3 => (Packing::Zlib, "zlib"),
        1 => (Packing::Lz4, "LZ4"),
        2 => (Packing::Zstd, "zstd"),
        other => return Err(illegal(format!("compression type {other} is unknown"))),
    };
    let limit = front.broker.settings().rocketmq_max_message_bytes;
    let mut room = front.unpacked.acquire(limit).await;
    let body = front.broker.unpack(packing, body, limit).await.map_err(|error| match error {
        BatchError::InflatesTooFar { .. } => illegal(format!(
            "the body inflates to more than the {limit} bytes of rocketmq.max.message.bytes"
        )),
        BatchError::Undecodable(_, cause) | BatchError::Invalid(cause) => {
            illegal(format!("the body is not valid {name}: {cause}"))
        }
        other => illegal(other),
    })?;
    room.resize(body.len());
    Ok((body, room))
}

/// One message of a batch.
#[derive(Debug, PartialEq)]
pub struct Item<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a [u8],
}

/// A malformed item is the last.
pub fn items(mut rest: &[u8]) -> impl Iterator<Item = Result<Item<'_>, Refusal>> {
    fn take<'a>(rest: &mut &'a [u8]) -> Option<Item<'a>> {
        // Its size, a magic number and a checksum, which RocketMQ does not read either.
        rest.split_off(..12)?;
        let (flag, length) = (rest.try_get_i32().ok()?, rest.try_get_u32().ok()?);
        let (body, length) = (rest.split_off(..length as usize)?, rest.try_get_u16().ok()?);
        Some(Item { flag, body, properties: rest.split_off(..length.into())? })
    }
    (1..).map_while(move |number: usize| {
        (!rest.is_empty()).then(|| {
            take(&mut rest).ok_or_else(|| {
                rest = &[];
                illegal(format!("message {number} of the batch is cut short"))
            })
        })
    })
}
