//! Field tables. They stay bytes, which are checked once and walked when they are read.

use super::field::{Decoder, Encoder, Field, Long, Malformed};

/// Of tables and arrays together. It bounds the recursion of the check.
pub const MAX_NESTING: usize = 32;

/// The entries of a table, without its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

/// A value as it was sent: its type's letter, and its bytes without their length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    tag: u8,
    bytes: &'a [u8],
}

fn has_length(tag: u8) -> bool {
    matches!(tag, b'S' | b'x' | b'A' | b'F')
}

impl<'a> Field<'a> for Value<'a> {
    fn take(from: &mut Decoder<'a>) -> Result<Self, Malformed> {
        let tag = from.take()?;
        let length = match tag {
            b'V' => 0,
            b't' | b'b' | b'B' => 1,
            b's' | b'u' => 2,
            b'I' | b'i' | b'f' => 4,
            b'D' => 5,
            b'l' | b'L' | b'd' | b'T' => 8,
            _ if has_length(tag) => from.take::<u32>()? as usize,
            _ => return Err(Malformed::UnknownType(tag)),
        };
        Ok(Self { tag, bytes: from.bytes(length)? })
    }

    fn put(self, to: &mut Encoder<'_>) {
        // py-amqp writes `L`, which most clients cannot read.
        (if self.tag == b'L' { b'l' } else { self.tag }).put(to);
        match has_length(self.tag) {
            true => Long(self.bytes).put(to),
            false => to.bytes(self.bytes),
        }
    }
}

impl<'a> Value<'a> {
    pub const VOID: Self = Self { tag: b'V', bytes: &[] };

    pub fn text(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { tag: b'S', bytes: text.as_ref() }
    }

    pub fn binary(bytes: &'a [u8]) -> Self {
        Self { tag: b'x', bytes }
    }

    pub fn boolean(value: bool) -> Self {
        Self { tag: b't', bytes: if value { &[1] } else { &[0] } }
    }

    pub fn parts(self) -> (u8, &'a [u8]) {
        (self.tag, self.bytes)
    }

    pub fn as_text(self) -> Option<&'a [u8]> {
        (self.tag == b'S').then_some(self.bytes)
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.tag == b't').then(|| self.bytes != [0])
    }

    /// Of any width.
    pub fn as_int(self) -> Option<i64> {
        let unused = 64 - 8 * self.bytes.len().min(8) as u32;
        match self.tag {
            b'B' | b'u' | b'i' => Some(self.bits() as i64),
            b'b' | b's' | b'I' | b'l' | b'L' => Some((self.bits() << unused) as i64 >> unused),
            _ => None,
        }
    }

    pub fn as_float(self) -> Option<f64> {
        match self.tag {
            b'f' => Some(f32::from_bits(self.bits() as u32).into()),
            b'd' => Some(f64::from_bits(self.bits())),
            _ => None,
        }
    }

    /// In seconds.
    pub fn as_time(self) -> Option<i64> {
        (self.tag == b'T').then(|| self.bits() as i64)
    }

    pub fn as_table(self) -> Option<Table<'a>> {
        (self.tag == b'F').then_some(Table(self.bytes))
    }

    pub fn as_array(self) -> Option<impl Iterator<Item = Self>> {
        let mut items = Decoder::new(self.bytes);
        (self.tag == b'A').then(|| std::iter::from_fn(move || items.take().ok()))
    }

    fn bits(self) -> u64 {
        self.bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
    }

    fn check(self, depth: usize) -> Result<(), Malformed> {
        if !matches!(self.tag, b'A' | b'F') {
            return Ok(());
        }
        if depth == MAX_NESTING {
            return Err(Malformed::TooDeep);
        }
        let mut inner = Decoder::new(self.bytes);
        while !inner.rest.is_empty() {
            if self.tag == b'F' {
                inner.take::<&[u8]>()?;
            }
            inner.take::<Value<'_>>()?.check(depth + 1)?;
        }
        Ok(())
    }
}

impl<'a> From<Table<'a>> for Value<'a> {
    fn from(table: Table<'a>) -> Self {
        Self { tag: b'F', bytes: table.0 }
    }
}

impl<'a> Field<'a> for Table<'a> {
    fn take(from: &mut Decoder<'a>) -> Result<Self, Malformed> {
        Self::decode(from.take::<Long<'_>>()?.0)
    }

    fn put(self, to: &mut Encoder<'_>) {
        Long(self.0).put(to);
    }
}

impl<'a> Table<'a> {
    pub fn decode(entries: &'a [u8]) -> Result<Self, Malformed> {
        Value::from(Self(entries)).check(0).map(|()| Self(entries))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut entries = Decoder::new(self.0);
        std::iter::from_fn(move || Some((entries.take().ok()?, entries.take().ok()?)))
    }

    /// The first of that name.
    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.entries().find_map(|(known, value)| (known == name.as_ref()).then_some(value))
    }

    pub fn text(self, name: &str) -> Option<&'a [u8]> {
        self.get(name)?.as_text()
    }
}

#[derive(Clone, Debug, Default)]
pub struct TableBuilder(Vec<u8>);

impl TableBuilder {
    pub fn put(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) -> &mut Self {
        let to = &mut Encoder::new(&mut self.0);
        name.as_ref().put(to);
        value.put(to);
        self
    }

    pub fn text(&mut self, name: &str, text: impl AsRef<[u8]>) -> &mut Self {
        self.put(name, Value::text(&text))
    }

    pub fn int(&mut self, name: &str, value: i64) -> &mut Self {
        self.put(name, Value { tag: b'l', bytes: &value.to_be_bytes() })
    }

    pub fn time(&mut self, name: &str, seconds: i64) -> &mut Self {
        self.put(name, Value { tag: b'T', bytes: &seconds.to_be_bytes() })
    }

    pub fn table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct ArrayBuilder(Vec<u8>);

impl ArrayBuilder {
    pub fn push(&mut self, value: Value<'_>) -> &mut Self {
        value.put(&mut Encoder::new(&mut self.0));
        self
    }

    pub fn value(&self) -> Value<'_> {
        Value { tag: b'A', bytes: &self.0 }
    }
}
