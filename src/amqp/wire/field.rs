//! The types that methods and properties are made of.

/// Why bytes cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it ends in the middle of a field")]
    Short,
    #[error("it has bytes after its last field")]
    Excess,
    #[error("a name is not UTF-8")]
    NotText,
    #[error("a table has a value of the unknown type {0:#04x}")]
    UnknownType(u8),
    #[error("tables and arrays are nested more than {} deep", super::MAX_NESTING)]
    TooDeep,
    #[error("there is no method {0}.{1}")]
    UnknownMethod(u16, u16),
    #[error("its class is {0}, but only basic has content")]
    NotBasic(u16),
    #[error("it has flags for properties that do not exist")]
    UnknownProperty,
}

/// A long string. `&str` and `&[u8]` are short ones, and are cut to 255 bytes when they are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Long<'a>(pub &'a [u8]);

pub(super) struct Decoder<'a> {
    pub rest: &'a [u8],
    /// Booleans that follow each other share a byte: that, and the mask of the next.
    bits: (u8, u8),
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, bits: (0, 0) }
    }

    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.bits.1 = 0;
        self.rest.split_off(..length).ok_or(Malformed::Short)
    }

    pub fn take<F: Field<'a>>(&mut self) -> Result<F, Malformed> {
        F::take(self)
    }

    pub fn finish(self) -> Result<(), Malformed> {
        self.rest.is_empty().then_some(()).ok_or(Malformed::Excess)
    }
}

pub(super) struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    /// Of the next boolean, if the last byte has room for it.
    mask: u8,
}

impl<'a> Encoder<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, mask: 0 }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.mask = 0;
        self.out.extend_from_slice(bytes);
    }
}

pub(super) trait Field<'a>: Sized {
    fn take(from: &mut Decoder<'a>) -> Result<Self, Malformed>;
    fn put(self, to: &mut Encoder<'_>);
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Field<'_> for $type {
            fn take(from: &mut Decoder<'_>) -> Result<Self, Malformed> {
                let bytes = from.bytes(size_of::<Self>())?;
                bytes.try_into().map(Self::from_be_bytes).or(Err(Malformed::Short))
            }

            fn put(self, to: &mut Encoder<'_>) {
                to.bytes(&self.to_be_bytes());
            }
        }
    )+};
}
integers!(u8, u16, u32, u64);

impl Field<'_> for bool {
    fn take(from: &mut Decoder<'_>) -> Result<Self, Malformed> {
        if from.bits.1 == 0 {
            from.bits = (from.take()?, 1);
        }
        let (byte, mask) = from.bits;
        from.bits.1 <<= 1;
        Ok(byte & mask != 0)
    }

    fn put(self, to: &mut Encoder<'_>) {
        if to.mask == 0 {
            to.out.push(0);
            to.mask = 1;
        }
        if let Some(byte) = to.out.last_mut().filter(|_| self) {
            *byte |= to.mask;
        }
        to.mask <<= 1;
    }
}

impl<'a> Field<'a> for &'a [u8] {
    fn take(from: &mut Decoder<'a>) -> Result<Self, Malformed> {
        let length = from.take::<u8>()?;
        from.bytes(length.into())
    }

    fn put(self, to: &mut Encoder<'_>) {
        let length = u8::try_from(self.len()).unwrap_or(u8::MAX);
        length.put(to);
        to.bytes(&self[..length.into()]);
    }
}

impl<'a> Field<'a> for &'a str {
    fn take(from: &mut Decoder<'a>) -> Result<Self, Malformed> {
        str::from_utf8(from.take()?).or(Err(Malformed::NotText))
    }

    fn put(self, to: &mut Encoder<'_>) {
        self.as_bytes()[..self.floor_char_boundary(u8::MAX.into())].put(to);
    }
}

impl<'a> Field<'a> for Long<'a> {
    fn take(from: &mut Decoder<'a>) -> Result<Self, Malformed> {
        let length = from.take::<u32>()?;
        from.bytes(length as usize).map(Self)
    }

    fn put(self, to: &mut Encoder<'_>) {
        (self.0.len() as u32).put(to);
        to.bytes(self.0);
    }
}
