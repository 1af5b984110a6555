//! The compression codecs of record batches.

use std::io::{Read, Write};

use bytes::Buf;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    /// In the order of their numbers in a batch's attributes.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => {
                read_all(flate2::read::GzEncoder::new(plain, flate2::Compression::fast()))
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    pub fn decompress(self, packed: &[u8]) -> Vec<u8> {
        match self {
            Self::None => packed.to_vec(),
            Self::Gzip => read_all(flate2::read::GzDecoder::new(packed)),
            Self::Snappy => decompress_snappy(packed),
            Self::Lz4 => read_all(lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd => zstd::decode_all(packed).unwrap(),
        }
    }
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// librdkafka writes one raw block; Java writes a header, two version numbers and sized blocks.
fn decompress_snappy(packed: &[u8]) -> Vec<u8> {
    let block = |bytes: &[u8]| snap::raw::Decoder::new().decompress_vec(bytes).unwrap();
    let Some(mut rest) = packed.strip_prefix(b"\x82SNAPPY\0") else { return block(packed) };
    rest.advance(8);
    let mut plain = Vec::new();
    while !rest.is_empty() {
        let length = rest.get_u32() as usize;
        plain.extend(block(&rest.copy_to_bytes(length)));
    }
    plain
}
