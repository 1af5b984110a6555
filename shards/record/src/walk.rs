//! Finds the records in uncompressed bytes, however those are cut into chunks.
//!
//! A record is its length, an unused byte, a timestamp delta, an offset delta, a key, a value, a
//! count of headers and each header's name and value. Numbers are zig-zag varints, and byte strings
//! follow their length, which is -1 for null.

use crate::{BatchError, varint};

const MALFORMED: BatchError = BatchError::Invalid("a record's fields disagree with its length");

/// A record with this header is to be delivered after that many milliseconds.
pub const DELAY_HEADER: &[u8] = b"ringmq.delay.ms";
/// A record with this header is to be delivered at that Unix time, in milliseconds.
pub const DELIVER_AT_HEADER: &[u8] = b"ringmq.deliver.at";

/// What checks and searches need to know of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outline {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub has_key: bool,
    pub asks_delay: bool,
}

/// A record that lies whole in one slice.
pub(crate) struct Whole<'a> {
    pub outline: Outline,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// Takes a record off the front of `input`, passing its headers to `on_header`.
#[inline]
pub(crate) fn take_record<'a>(
    input: &mut &'a [u8],
    on_header: impl FnMut(&'a [u8], Option<&'a [u8]>),
) -> Result<Whole<'a>, BatchError> {
    take_field(input).flatten().and_then(|body| parse_body(body, on_header)).ok_or(MALFORMED)
}

#[inline]
fn parse_body<'a>(
    body: &'a [u8],
    mut on_header: impl FnMut(&'a [u8], Option<&'a [u8]>),
) -> Option<Whole<'a>> {
    let body = &mut body.get(1..)?;
    let timestamp_delta = varint::take_i64(body)?;
    let offset_delta = varint::take_i32(body)?;
    let key = take_field(body)?;
    let value = take_field(body)?;
    let mut asks_delay = false;
    for _ in 0..u32::try_from(varint::take_i32(body)?).ok()? {
        let name = take_field(body)??;
        asks_delay |= name == DELAY_HEADER || name == DELIVER_AT_HEADER;
        on_header(name, take_field(body)?);
    }
    let outline = Outline { timestamp_delta, offset_delta, has_key: key.is_some(), asks_delay };
    body.is_empty().then_some(Whole { outline, key, value })
}

/// The outer `None` is a malformed field, the inner a null one.
#[inline]
pub(crate) fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take_i32(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// The number that a [`Walker`] reads next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    Length,
    TimestampDelta,
    OffsetDelta,
    KeyLength,
    ValueLength,
    HeaderCount,
    HeaderNameLength,
    HeaderValueLength,
    End,
}

/// Reads a batch's records from successive chunks, keeping only an unfinished number between them.
#[derive(Debug, Default)]
pub(crate) struct Walker {
    records_left: u32,
    expect: Expect,
    /// Bytes to pass over before the expected number.
    skip: usize,
    /// Bytes of this record after those to skip.
    bytes_left: usize,
    headers_left: u32,
    /// The rest of the name being passed over, if that is to be one of a delay.
    delay_name: Option<&'static [u8]>,
    number: [u8; varint::MAX_BYTES],
    number_len: usize,
    outline: Outline,
}

impl Walker {
    pub fn new(record_count: u32) -> Self {
        Self { records_left: record_count, ..Self::default() }
    }

    /// Consumes `chunk` up to the end of the next record. `None` means that it is used up.
    #[inline]
    pub fn next(&mut self, chunk: &mut &[u8]) -> Result<Option<Outline>, BatchError> {
        if chunk.is_empty() {
            return Ok(None);
        }
        if self.records_left == 0 {
            return Err(BatchError::Invalid("bytes follow the last record that it counts"));
        }
        if self.expect == Expect::Length && self.number_len == 0 {
            let mut rest = *chunk;
            if let Some(Some(body)) = take_field(&mut rest) {
                *chunk = rest;
                self.records_left -= 1;
                return Ok(Some(parse_body(body, |_, _| {}).ok_or(MALFORMED)?.outline));
            }
        }
        self.next_across_chunks(chunk)
    }

    /// Confirms that the input may end here.
    pub fn finish(&self) -> Result<(), BatchError> {
        match self.records_left {
            0 => Ok(()),
            _ => Err(BatchError::Invalid("it holds fewer whole records than it counts")),
        }
    }

    fn next_across_chunks(&mut self, chunk: &mut &[u8]) -> Result<Option<Outline>, BatchError> {
        loop {
            let skipped = self.skip.min(chunk.len());
            self.delay_name = self.delay_name.and_then(|name| name.strip_prefix(&chunk[..skipped]));
            self.outline.asks_delay |= self.delay_name.take_if(|rest| rest.is_empty()).is_some();
            *chunk = &chunk[skipped..];
            self.skip -= skipped;
            if self.skip == 0 && self.expect == Expect::End {
                self.expect = Expect::Length;
                self.records_left -= 1;
                return Ok(Some(self.outline));
            }
            let Some(&byte) = chunk.split_off_first() else { return Ok(None) };
            *self.number.get_mut(self.number_len).ok_or(MALFORMED)? = byte;
            self.number_len += 1;
            if byte < 0x80 {
                self.expect = self.accept_number().ok_or(MALFORMED)?;
                self.number_len = 0;
            }
        }
    }

    /// Acts on the number just completed, and says which comes next.
    fn accept_number(&mut self) -> Option<Expect> {
        let encoded = &mut &self.number[..self.number_len];
        if self.expect != Expect::Length {
            self.bytes_left = self.bytes_left.checked_sub(self.number_len)?;
        }
        if self.expect == Expect::TimestampDelta {
            self.outline.timestamp_delta = varint::take_i64(encoded)?;
            return Some(Expect::OffsetDelta);
        }
        let number = varint::take_i32(encoded)?;
        match self.expect {
            Expect::Length => {
                self.bytes_left = usize::try_from(number).ok()?;
                self.outline.asks_delay = false;
                self.pass_over(1).map(|()| Expect::TimestampDelta)
            }
            Expect::OffsetDelta => {
                self.outline.offset_delta = number;
                Some(Expect::KeyLength)
            }
            Expect::KeyLength => {
                self.outline.has_key = number >= 0;
                self.pass_over_nullable(number).map(|()| Expect::ValueLength)
            }
            Expect::ValueLength => self.pass_over_nullable(number).map(|()| Expect::HeaderCount),
            Expect::HeaderCount => {
                self.headers_left = u32::try_from(number).ok()?;
                self.header_or_end()
            }
            Expect::HeaderNameLength => {
                let names = [DELAY_HEADER, DELIVER_AT_HEADER];
                self.delay_name = names.into_iter().find(|name| name.len() as i32 == number);
                self.pass_over(number).map(|()| Expect::HeaderValueLength)
            }
            Expect::HeaderValueLength => {
                self.pass_over_nullable(number)?;
                self.headers_left -= 1;
                self.header_or_end()
            }
            Expect::TimestampDelta | Expect::End => None,
        }
    }

    fn header_or_end(&self) -> Option<Expect> {
        match self.headers_left {
            0 => (self.bytes_left == 0).then_some(Expect::End),
            _ => Some(Expect::HeaderNameLength),
        }
    }

    fn pass_over_nullable(&mut self, length: i32) -> Option<()> {
        self.pass_over(if length == -1 { 0 } else { length })
    }

    fn pass_over(&mut self, length: i32) -> Option<()> {
        self.skip = usize::try_from(length).ok()?;
        self.bytes_left = self.bytes_left.checked_sub(self.skip)?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BATCH_HEADER_BYTES, BatchBuilder, Codec, Timestamp};

    #[test]
    fn a_delay_is_noticed_wherever_the_chunks_are_cut() {
        let names = [DELAY_HEADER, b"ringmq.delay.mz", DELIVER_AT_HEADER, b"ringmq.delay.ms.x"];
        let mut builder = BatchBuilder::new(Codec::None);
        for name in names {
            builder.push(
                Timestamp(0),
                None,
                Some(DELAY_HEADER),
                &[(name, Some(b"1")), (b"", None)],
            );
        }
        let batch = builder.finish();
        for size in 1..batch.len() {
            let (mut walker, mut found) = (Walker::new(4), Vec::new());
            for mut chunk in batch[BATCH_HEADER_BYTES..].chunks(size) {
                while let Some(record) = walker.next(&mut chunk).unwrap() {
                    found.push(record.asks_delay);
                }
            }
            assert_eq!(found, [true, false, true, false], "in chunks of {size}");
        }
    }
}
