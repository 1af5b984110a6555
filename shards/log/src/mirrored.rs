//! Small files that a log cannot open without, stored as two checksummed halves.
//!
//! ```text
//! each half: u32 checksum, "RMQ\0", u32 format version, u32 length, contents, padding to a block
//! ```

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use ringmq_io::{Access, BLOCK, Io, whole_blocks};
use ringmq_record::crc32c;

use crate::error::{AtPath, StorageError};
use crate::format::archive::Stored;
use crate::format::{Newer, VERSION};

const MAGIC: u32 = u32::from_le_bytes(*b"RMQ\0");
const HEADER_BYTES: usize = 16;

fn encode_half(io: &Io, contents: &[u8]) -> Bytes {
    let mut half = io.pool().allocate(whole_blocks(HEADER_BYTES + contents.len()));
    let mut rest = &mut half[4..];
    rest.put_u32_le(MAGIC);
    rest.put_u32_le(VERSION.into());
    rest.put_u32_le(contents.len() as u32);
    rest.put_slice(contents);
    rest.fill(0);
    let checksum = crc32c(&half[4..HEADER_BYTES + contents.len()]);
    half[..4].copy_from_slice(&checksum.to_le_bytes());
    half.freeze()
}

/// Writes and syncs the file, but not its directory. Returns the size of one half.
pub(crate) async fn write(io: &Io, path: &Path, contents: &[u8]) -> Result<u64, StorageError> {
    let half = encode_half(io, contents);
    let size = half.len() as u64;
    let file = io.open(path, Access::Create).await.at(path)?;
    file.write(0, half.clone(), false).await.at(path)?;
    file.write(size, half, false).await.at(path)?;
    file.sync().await.at(path)?;
    Ok(size)
}

/// Replaces the contents of a file without taking any space. One half is whole at all times.
pub(crate) async fn overwrite(io: &Io, path: &Path, contents: &[u8]) -> Result<(), StorageError> {
    let file = io.open(path, Access::Modify).await.at(path)?;
    let (half, middle) = (encode_half(io, contents), file.length().at(path)? / 2);
    if half.len() as u64 > middle || middle % BLOCK as u64 != 0 {
        return Err(std::io::Error::from(std::io::ErrorKind::StorageFull)).at(path);
    }
    file.sync().await.at(path)?;
    let first_is_whole = check(&file.read(0, middle as usize).await.at(path)?).is_some();
    for position in if first_is_whole { [middle, 0] } else { [0, middle] } {
        file.write(position, half.clone(), true).await.at(path)?;
    }
    Ok(())
}

pub(crate) struct Mirrored<T> {
    pub value: T,
    pub one_copy_is_bad: bool,
}

pub(crate) async fn read<T: Stored>(io: &Io, path: &Path) -> Result<Mirrored<T>, StorageError> {
    let file = io.open(path, Access::Read).await.at(path)?;
    let length = file.length().at(path)? as usize;
    // The first half says how long it is, so it is found in a truncated file too.
    let first = match file.read(0, BLOCK).await {
        Ok(start) if start.len() >= HEADER_BYTES => {
            let stated = (&start[12..]).get_u32_le() as usize;
            file.read(0, (HEADER_BYTES + stated).min(length)).await
        }
        other => other,
    };
    let second = file.read(length as u64 / 2, length / 2).await;
    let copies = [&first, &second].map(|half| half.as_ref().ok().and_then(|half| check(half)));
    for (version, _) in copies.iter().flatten() {
        Newer::check("the file", *version).map_err(|newer| StorageError::too_new(path, newer))?;
    }
    let Some((_, contents)) = copies[0].or(copies[1]) else {
        first.and(second).at(path)?;
        return Err(StorageError::damaged(path, "both of its copies fail their checksums"));
    };
    let value = T::decode(contents).map_err(|error| StorageError::damaged(path, error))?;
    Ok(Mirrored { value, one_copy_is_bad: copies.contains(&None) })
}

fn check(half: &[u8]) -> Option<(u32, &[u8])> {
    let mut header = half.get(..HEADER_BYTES)?;
    let [checksum, magic, version, length] = [(); 4].map(|()| header.get_u32_le());
    let covered = half.get(4..HEADER_BYTES + length as usize)?;
    (magic == MAGIC && crc32c(covered) == checksum).then(|| (version, &covered[HEADER_BYTES - 4..]))
}
