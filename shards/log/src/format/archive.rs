//! `rkyv`, always validated on reading.

use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::Error;
use rkyv::ser::allocator::ArenaHandle;
use rkyv::util::AlignedVec;
use rkyv::{Archive, Deserialize, Serialize};

use super::{Newer, VERSION};

/// Bytes that are not a value of the expected type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("stored state does not decode")]
    Malformed,
    #[error(transparent)]
    Newer(#[from] Newer),
}

/// A type that can be stored or sent inside something that has a version.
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
        rkyv::from_bytes::<T, Error>(bytes).or(Err(Undecodable::Malformed))
    }
}

/// A type that is stored by itself, behind a byte with its format version. An archive cannot tell
/// that it is of another type: even a new variant of an enum may move every byte of the others.
pub trait Versioned: Stored {
    /// What a refusal calls it.
    const NAME: &'static str;

    fn to_stored(&self) -> Vec<u8> {
        let mut bytes = self.encode();
        bytes.insert(0, VERSION);
        bytes
    }

    fn from_stored(bytes: &[u8]) -> Result<Self, Undecodable> {
        let (&version, archive) = bytes.split_first().ok_or(Undecodable::Malformed)?;
        Newer::check(Self::NAME, version.into())?;
        Self::decode(archive)
    }
}
