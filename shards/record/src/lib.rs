//! Record batches, the one stored form of every protocol's messages, and identifiers.

mod builder;
mod check;
mod checksum;
mod codec;
mod compact;
mod decode;
mod error;
mod excerpt;
mod format;
mod ids;
mod inflate;
mod keys;
mod scan;
mod search;
mod transaction;
mod unpack;
pub mod varint;
mod walk;

pub use builder::BatchBuilder;
pub use check::{Blame, Check, Checked, CheckedBatch, Culprits, Rules};
pub use checksum::{crc32c, crc32c_of_parts};
pub use codec::{Codec, UnknownCodec};
pub use compact::{Candidate, Inflated, Retained};
pub use decode::{Record, records};
pub use error::BatchError;
pub use excerpt::{Excerpt, Excerption};
pub use format::{BATCH_HEADER_BYTES, BatchHeader, Split, place, split};
pub use ids::*;
pub use inflate::MAX_DECODER_BYTES;
pub use keys::{Aliases, KeyScan, Keyed};
pub use search::{Search, TimeSearch};
pub use transaction::{Aborted, Aborts, Marker, ProducerLife, Role, Verdict};
pub use unpack::{Packing, Unpacker};
pub use walk::{DELAY_HEADER, DELIVER_AT_HEADER};
