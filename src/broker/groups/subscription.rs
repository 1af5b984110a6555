//! The one thing that is read from members' metadata: the topics that consumers subscribe to,
//! whose offsets must neither expire nor be deleted.

use std::collections::HashSet;

/// The protocol type whose metadata starts with a version and a list of topics.
pub const CONSUMER: &str = "consumer";

/// Adds a consumer's topics to `topics`. Gives `None` if the metadata is malformed.
pub fn read_into<'a>(metadata: &'a [u8], topics: &mut HashSet<&'a str>) -> Option<()> {
    let (_version, rest) = metadata.split_first_chunk::<2>()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    for _ in 0..u32::from_be_bytes(*count) {
        let (length, tail) = rest.split_first_chunk()?;
        let (name, tail) = tail.split_at_checked(u16::from_be_bytes(*length).into())?;
        topics.insert(str::from_utf8(name).ok()?);
        rest = tail;
    }
    Some(())
}
