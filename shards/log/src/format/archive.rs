//! `rkyv`, always validated on reading.

use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::Error;
use rkyv::ser::allocator::ArenaHandle;
use rkyv::util::AlignedVec;
use rkyv::{Archive, Deserialize, Serialize};

/// Bytes that are not a value of the expected type.
#[derive(Debug, thiserror::Error)]
#[error("stored state does not decode: {0}")]
pub struct Undecodable(Error);

/// A type that can be stored.
pub trait Stored: Sized {
    fn encode(&self) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> Result<Self, Undecodable>;
}

impl<T> Stored for T
where
    T: Archive + for<'a> Serialize<HighSerializer<AlignedVec, ArenaHandle<'a>, Error>>,
    T::Archived:
        for<'a> CheckBytes<HighValidator<'a, Error>> + Deserialize<T, HighDeserializer<Error>>,
{
    fn encode(&self) -> Vec<u8> {
        rkyv::to_bytes::<Error>(self).expect("stored values are far below 4 GiB").into_vec()
    }

    fn decode(bytes: &[u8]) -> Result<Self, Undecodable> {
        rkyv::from_bytes::<T, Error>(bytes).map_err(Undecodable)
    }
}
