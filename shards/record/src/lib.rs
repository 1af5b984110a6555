//! Record batches, the one stored form of every protocol's messages, and identifiers.

mod checksum;
mod ids;

pub use checksum::{crc32c, crc32c_of_parts};
pub use ids::*;
