//! Variable-length integers: LEB128, and its zig-zag form for signed numbers.

/// The longest encoding of 64 bits.
pub const MAX_BYTES: usize = 10;
/// The longest encoding of 32 bits.
pub const MAX_BYTES_32: usize = 5;

/// Appends `value` in LEB128.
#[inline]
pub fn put_u64(output: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

/// Appends `value` in zig-zag LEB128.
#[inline]
pub fn put_i64(output: &mut Vec<u8>, value: i64) {
    put_u64(output, zig_zag(value));
}

/// How many bytes [`put_u64`] appends.
#[inline]
pub fn len_u64(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// How many bytes [`put_i64`] appends.
#[inline]
pub fn len_i64(value: i64) -> usize {
    len_u64(zig_zag(value))
}

/// Takes a number off the front of `input`. `None`, with `input` unchanged, if it is cut short or
/// exceeds 64 bits.
#[inline]
pub fn take_u64(input: &mut &[u8]) -> Option<u64> {
    take(input, MAX_BYTES)
}

/// Like [`take_u64`], for a zig-zag number.
#[inline]
pub fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take_u64(input).map(zag_zig)
}

/// Like [`take_u64`], for at most 32 bits in at most five bytes.
#[inline]
pub fn take_u32(input: &mut &[u8]) -> Option<u32> {
    let mut rest = *input;
    let value = u32::try_from(take(&mut rest, MAX_BYTES_32)?).ok()?;
    *input = rest;
    Some(value)
}

/// Like [`take_u32`], for a zig-zag number.
#[inline]
pub fn take_i32(input: &mut &[u8]) -> Option<i32> {
    take_u32(input).map(|value| zag_zig(value.into()) as i32)
}

#[inline]
fn take(input: &mut &[u8], max_bytes: usize) -> Option<u64> {
    let mut value = 0;
    for index in 0..max_bytes {
        let byte = *input.get(index)?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            if index == MAX_BYTES - 1 && byte > 1 {
                return None;
            }
            *input = &input[index + 1..];
            return Some(value);
        }
    }
    None
}

#[inline]
fn zig_zag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
fn zag_zig(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
