//! The versions that are served although `kafka-protocol` lacks them. Each only adds fields of fixed
//! size to the version before it, so the crate still does the rest.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, VersionRange};
use ringmq_record::varint;

use super::errors::Hangup;

const SHARE_FETCH: i16 = ApiKey::ShareFetch as i16;
const SHARE_ACKNOWLEDGE: i16 = ApiKey::ShareAcknowledge as i16;
const DESCRIBE_SHARE_GROUP_OFFSETS: i16 = ApiKey::DescribeShareGroupOffsets as i16;

/// The versions of an API that are served, given those that the crate has.
pub const fn versions(api: i16, known: VersionRange) -> VersionRange {
    let max = match api {
        SHARE_FETCH | SHARE_ACKNOWLEDGE => 2,
        DESCRIBE_SHARE_GROUP_OFFSETS => 1,
        _ => known.max,
    };
    VersionRange { min: known.min, max }
}

/// The body of a request that has passed the guard, in a version that the crate has.
#[inline]
pub fn as_known(api: ApiKey, version: i16, body: Bytes) -> (Bytes, i16) {
    // The acquire mode does not matter, as the limit on records is always kept. The flag for
    // renewals repeats what the acknowledgements say.
    match (api, version) {
        (ApiKey::ShareFetch, 2) => (without(&body, 6 * size_of::<i32>(), 2), 1),
        (ApiKey::ShareAcknowledge, 2) => (without(&body, size_of::<i32>(), 1), 1),
        (ApiKey::DescribeShareGroupOffsets, 1) => (body, 0),
        _ => (body, version),
    }
}

/// What follows a compact string.
fn after_string(mut bytes: &[u8]) -> Option<&[u8]> {
    let length = varint::take_u32(&mut bytes)?.saturating_sub(1);
    bytes.get(length as usize..)
}

/// Leaves out `length` bytes, which come `distance` bytes after the group and the member.
#[cold]
fn without(body: &[u8], distance: usize, length: usize) -> Bytes {
    let from = after_string(body).and_then(after_string).and_then(|rest| rest.get(distance..));
    let parts = from.and_then(|from| Some([&body[..body.len() - from.len()], from.get(length..)?]));
    parts.unwrap_or_default().concat().into()
}

/// Appends `known` as its `version` has it, with `field` put in at the place that `find` gives.
pub fn put_with(
    out: &mut BytesMut,
    (known, version): (&impl Encodable, i16),
    field: &[u8],
    find: impl FnOnce(&[u8]) -> usize,
) -> Result<(), Hangup> {
    let mut encoded = BytesMut::new();
    known.encode(&mut encoded, version).map_err(|error| Hangup::Unencodable(error.to_string()))?;
    let (before, after) = encoded.split_at(find(&encoded));
    out.put(before.chain(field).chain(after));
    Ok(())
}

/// Where a response goes on after its throttle time, its error code and its error message.
pub fn after_error(response: &[u8]) -> usize {
    let rest = response.get(size_of::<i32>() + size_of::<i16>()..).and_then(after_string);
    response.len() - rest.map_or(0, <[u8]>::len)
}
