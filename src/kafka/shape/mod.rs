//! The guard in front of `kafka-protocol`'s decoder.
//!
//! That decoder reserves an array's declared length before it reads an element, so four bytes can
//! exhaust memory. A frame is therefore walked first, against a table of its shape, to prove that
//! everything it declares is there. The walk must see each byte as the decoder will: where the
//! decoder is lax (overlong varints, the size of a tagged field that it knows), the walk refuses.

mod admin;
mod groups;
mod requests;
mod security;
mod share;
mod transactions;

use kafka_protocol::messages::ApiKey;
use ringmq_record::varint;

/// The most that decoding allocates for each element that [`check`] counts: a structure's first
/// tagged field takes a whole B-tree node. Strings and records share the frame's `Bytes`.
pub const MAX_BYTES_PER_ELEMENT: usize = 512;

/// Why a frame must not be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    #[error("{0:?} requests are not supported")]
    UnsupportedApi(ApiKey),
    #[error("version {1} of {0:?} requests is not supported")]
    UnsupportedVersion(ApiKey, i16),
    #[error("the request ends before its fields do")]
    Truncated,
    #[error("the request is malformed: {0}")]
    Malformed(&'static str),
    #[error("the request has more than {limit} array elements and tagged fields")]
    TooManyElements { limit: usize },
}

/// Walks a request's header and body, and returns the number of array elements and tagged fields.
///
/// A frame that passes is safe to decode, which may still fail: on a null where none is allowed, or
/// on text that is not UTF-8. Bytes after the last field are ignored, as in Kafka.
pub fn check(
    api: ApiKey,
    version: i16,
    frame: &[u8],
    max_elements: usize,
) -> Result<usize, ShapeError> {
    let (versions, body) = requests::shape(api).ok_or(ShapeError::UnsupportedApi(api))?;
    let versions = super::newer::versions(api as i16, versions);
    if !(versions.min..=versions.max).contains(&version) {
        return Err(ShapeError::UnsupportedVersion(api, version));
    }
    let mut walk = Walk { rest: frame, version, flexible: false, elements: 0, max_elements };
    if walk.take()? != (api as i16).to_be_bytes() || walk.take()? != version.to_be_bytes() {
        return Err(ShapeError::Malformed("its header names another API or version"));
    }
    // The correlation id and the client id, which keeps its old encoding in every version.
    walk.structure(&[INT32, STRING])?;
    walk.flexible = api.request_header_version(version) >= 2;
    if walk.flexible {
        walk.tagged_fields(&[])?;
    }
    walk.structure(body)?;
    Ok(walk.elements)
}

/// A field of a request, and the versions that have it.
#[derive(Clone, Copy)]
struct Field {
    kind: Kind,
    since: i16,
    until: i16,
    tag: Option<u32>,
}

#[derive(Clone, Copy)]
enum Kind {
    Fixed(usize),
    String,
    Bytes,
    FixedArray(usize),
    StringArray,
    StructArray(&'static [Field]),
    Struct(&'static [Field]),
    NullableStruct(&'static [Field]),
}

const BOOL: Field = Field::of(Kind::Fixed(1));
const INT8: Field = Field::of(Kind::Fixed(1));
const INT16: Field = Field::of(Kind::Fixed(2));
const INT32: Field = Field::of(Kind::Fixed(4));
const INT64: Field = Field::of(Kind::Fixed(8));
const UUID: Field = Field::of(Kind::Fixed(16));
const STRING: Field = Field::of(Kind::String);
const BYTES: Field = Field::of(Kind::Bytes);
const INT32_ARRAY: Field = Field::of(Kind::FixedArray(4));
const STRING_ARRAY: Field = Field::of(Kind::StringArray);

const fn array(element: &'static [Field]) -> Field {
    Field::of(Kind::StructArray(element))
}

const fn structure(fields: &'static [Field]) -> Field {
    Field::of(Kind::Struct(fields))
}

impl Field {
    const fn of(kind: Kind) -> Self {
        Self { kind, since: 0, until: i16::MAX, tag: None }
    }

    const fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    /// The last version that has the field.
    const fn until(self, until: i16) -> Self {
        Self { until, ..self }
    }

    const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    fn is(&self, tag: Option<u32>, version: i16) -> bool {
        self.tag == tag && (self.since..=self.until).contains(&version)
    }
}

/// It recurses only as deep as the tables nest.
struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    /// Whether lengths are varints and each structure ends with tagged fields.
    flexible: bool,
    elements: usize,
    max_elements: usize,
}

impl<'a> Walk<'a> {
    fn structure(&mut self, fields: &[Field]) -> Result<(), ShapeError> {
        for field in fields {
            if field.is(None, self.version) {
                self.value(field.kind)?;
            }
        }
        if self.flexible { self.tagged_fields(fields) } else { Ok(()) }
    }

    #[inline]
    fn value(&mut self, kind: Kind) -> Result<(), ShapeError> {
        let bytes = match kind {
            Kind::Fixed(bytes) => bytes,
            Kind::String => self.string_length()?,
            Kind::Bytes => self.length()?,
            Kind::FixedArray(bytes) => self.array_length()?.saturating_mul(bytes),
            Kind::StringArray => {
                return (0..self.array_length()?).try_for_each(|_| self.value(Kind::String));
            }
            Kind::StructArray(fields) => {
                return (0..self.array_length()?).try_for_each(|_| self.structure(fields));
            }
            Kind::Struct(fields) => return self.structure(fields),
            Kind::NullableStruct(fields) => match i8::from_be_bytes(self.take()?) {
                1 => return self.structure(fields),
                -1 => 0,
                _ => return Err(ShapeError::Malformed("a structure is neither null nor present")),
            },
        };
        self.split_off(bytes).map(drop)
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), ShapeError> {
        let count = self.varint()? as usize;
        for _ in 0..self.count(count)? {
            let tag = self.varint()?;
            let size = self.varint()? as usize;
            let contents = self.split_off(size)?;
            if let Some(known) = fields.iter().find(|field| field.is(Some(tag), self.version)) {
                // The decoder ignores a known field's size and goes on from where its value ends.
                let after = std::mem::replace(&mut self.rest, contents);
                self.value(known.kind)?;
                if !self.rest.is_empty() {
                    return Err(ShapeError::Malformed("a tagged field is longer than its value"));
                }
                self.rest = after;
            }
        }
        Ok(())
    }

    fn array_length(&mut self) -> Result<usize, ShapeError> {
        let length = self.length()?;
        self.count(length)
    }

    /// Charges for `elements`, each of which needs at least a byte of the frame.
    fn count(&mut self, elements: usize) -> Result<usize, ShapeError> {
        if elements > self.rest.len() {
            return Err(ShapeError::Truncated);
        }
        self.elements += elements;
        if self.elements > self.max_elements {
            return Err(ShapeError::TooManyElements { limit: self.max_elements });
        }
        Ok(elements)
    }

    fn string_length(&mut self) -> Result<usize, ShapeError> {
        if !self.flexible {
            return nullable_length(i16::from_be_bytes(self.take()?).into());
        }
        // Kafka's limit too. A longer string could not be echoed in an older version's response.
        match self.length()? {
            length if length <= i16::MAX as usize => Ok(length),
            _ => Err(ShapeError::Malformed("a string is longer than 32767 bytes")),
        }
    }

    /// The length of an array or of bytes, with null as 0.
    fn length(&mut self) -> Result<usize, ShapeError> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1) as usize)
        } else {
            nullable_length(i32::from_be_bytes(self.take()?))
        }
    }

    fn varint(&mut self) -> Result<u32, ShapeError> {
        match varint::take_u32(&mut self.rest) {
            Some(value) => Ok(value),
            None if self.rest.len() < varint::MAX_BYTES_32 => Err(ShapeError::Truncated),
            None => Err(ShapeError::Malformed("a varint exceeds 32 bits")),
        }
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], ShapeError> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(ShapeError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn split_off(&mut self, bytes: usize) -> Result<&'a [u8], ShapeError> {
        self.rest.split_off(..bytes).ok_or(ShapeError::Truncated)
    }
}

fn nullable_length(length: i32) -> Result<usize, ShapeError> {
    match length {
        -1 => Ok(0),
        _ => usize::try_from(length).map_err(|_| ShapeError::Malformed("a length is negative")),
    }
}
