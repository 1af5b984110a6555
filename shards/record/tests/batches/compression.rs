use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;

const COMPRESSED: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

pub fn raw_snappy(bytes: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(bytes).unwrap()
}

fn xerial(bytes: &[u8]) -> Vec<u8> {
    let block = raw_snappy(bytes);
    [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &(block.len() as u32).to_be_bytes(), &block].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let builder = flate2::GzBuilder::new().filename("records");
    let mut encoder = builder.write(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn lz4(frame: FrameInfo, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A frame of unknown length, as the Java client writes it.
fn zstd_stream(window_log: u32, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_framing_that_clients_use_is_read() {
    for_seeds(30, |rng| {
        let sent = random_records(rng, 300_000);
        let plain = build(Codec::None, &sent);
        let payload = &plain[BATCH_HEADER_BYTES..];
        let (front, back) = payload.split_at(rng.usize(..payload.len()));
        let sizes = [BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max1MB, BlockSize::Max4MB];
        let frame = FrameInfo::new()
            .block_size(sizes[rng.usize(..4)])
            .block_checksums(rng.bool())
            .content_checksum(rng.bool())
            .content_size(rng.bool().then_some(payload.len() as u64));
        for (codec, packed) in [
            (Codec::Snappy, raw_snappy(payload)),
            (Codec::Snappy, [xerial(front), xerial(back)].concat()),
            (Codec::Gzip, [gzip(front), gzip(b""), gzip(back)].concat()),
            (Codec::Lz4, lz4(frame, payload)),
            (Codec::Zstd, [zstd_stream(21, front), zstd_stream(10, back)].concat()),
        ] {
            let batch = repacked(&plain, codec, |_| packed);
            assert_eq!(check_in_steps(&batch, &RULES, 1000).0.unwrap().bytes(), &batch);
            assert_eq!(records(&batch, usize::MAX).unwrap(), sent);
        }
    });
}

#[test]
fn the_densest_blocks_are_read() {
    let plain = batch_of(Codec::None, &vec![0; 4_000_000]);
    let frame = FrameInfo::new().block_size(BlockSize::Max4MB);
    assert!(check(&repacked(&plain, Codec::Lz4, |records| lz4(frame, records))).is_ok());
    assert!(check(&repacked(&plain, Codec::Snappy, raw_snappy)).is_ok());
}

#[test]
fn a_large_snappy_block_is_inflated_in_steps_as_the_library_would() {
    let header = batch_of(Codec::None, b"");
    for_seeds(4, |rng| {
        let mut value = Vec::new();
        while value.len() < 1_200_000 {
            let phrase = random_field(rng, 1000).unwrap_or_default();
            value.extend(phrase.repeat(rng.usize(..6)));
        }
        let block = raw_snappy(&batch_of(Codec::None, &value)[BATCH_HEADER_BYTES..]);
        let batch = repacked(&header, Codec::Snappy, |_| block.clone());
        assert!(records(&batch, usize::MAX).unwrap()[0].value == Some(value.into()));
        let Ok(Checked::Compressed(mut check)) = Check::begin(batch, &RULES) else { panic!() };
        let before = check.memory_bytes();
        assert_eq!(check.advance(10_000), Ok(None));
        assert!(check.memory_bytes() - before < 200_000);

        for _ in 0..25 {
            let mut block = block.clone();
            let at = rng.usize(..block.len());
            match rng.u8(..5) {
                0 => block.truncate(at),
                _ => block[at] = rng.u8(..),
            }
            let read = |codec, payload: &[u8]| {
                records(&repacked(&header, codec, |_| payload.to_vec()), 4 << 20).ok()
            };
            let inflated = snap::raw::Decoder::new().decompress_vec(&block).ok();
            let expected = inflated.and_then(|plain| read(Codec::None, &plain));
            assert!(read(Codec::Snappy, &block) == expected);
        }
    });
}

#[test]
fn the_window_of_zstd_level_22_is_the_largest_allowed() {
    let with_window = |log: u8| {
        repacked(&batch_of(Codec::None, b"value"), Codec::Zstd, |records| {
            let mut frame = zstd_stream(10, records);
            frame[5] = (log - 10) << 3;
            frame
        })
    };
    assert!(check_in_steps(&with_window(27), &RULES, 1).0.is_ok());
    assert!(matches!(check(&with_window(28)), Err(BatchError::Undecodable(Codec::Zstd, _))));
}

#[test]
fn streams_that_consumers_could_not_read_are_refused() {
    for codec in COMPRESSED {
        let batch = batch_of(codec, &[7; 500]);
        for end in BATCH_HEADER_BYTES..batch.len() {
            assert!(check(&edited(&batch, |batch| batch.truncate(end))).is_err(), "{codec} {end}");
        }
        let padded = edited(&batch, |batch| batch.push(0));
        assert!(matches!(check(&padded), Err(BatchError::Undecodable(..))), "{codec}");
    }
    let linked = FrameInfo::new().block_mode(BlockMode::Linked);
    let batch = repacked(&batch_of(Codec::None, b"v"), Codec::Lz4, |records| lz4(linked, records));
    assert!(check(&batch).unwrap_err().to_string().contains("linked"));
}

#[test]
fn bombs_stop_at_the_limit_in_small_steps_and_little_memory() {
    let (limit, budget) = (8 << 20, 64 << 10);
    let rules = Rules { max_decompressed_bytes: limit, ..RULES };
    let zeros = vec![0; 32 << 20];
    for codec in COMPRESSED {
        let bomb = batch_of(codec, &zeros);
        let allocations = allocation_counter::measure(|| {
            let (outcome, pauses) = check_in_steps(&bomb, &rules, budget);
            assert_eq!(outcome, Err(BatchError::InflatesTooFar { limit }));
            assert!(pauses.abs_diff(limit / budget) <= 2, "{codec} paused {pauses} times");
            assert_eq!(records(&bomb, 1000), Err(BatchError::InflatesTooFar { limit: 1000 }));
        });
        assert!(allocations.bytes_max < 256 << 10, "{codec}: {allocations:?}");
    }

    let raw = repacked(&batch_of(Codec::None, &zeros), Codec::Snappy, raw_snappy);
    let boast = repacked(&batch_of(Codec::None, b""), Codec::Snappy, |_| vec![0xff, 0xff, 0x7f, 0]);
    let allocations = allocation_counter::measure(|| {
        assert_eq!(
            check_in_steps(&raw, &rules, budget),
            (Err(BatchError::InflatesTooFar { limit }), 0)
        );
        assert!(matches!(check(&boast), Err(BatchError::Undecodable(..))));
    });
    assert!(allocations.bytes_max < 4096, "{allocations:?}");
}

#[test]
fn input_that_inflates_to_nothing_still_spends_the_budget() {
    let plain = batch_of(Codec::None, b"value");
    let payload = &plain[BATCH_HEADER_BYTES..];
    let padding = |unit: &[u8]| unit.repeat((1 << 20) / unit.len());
    let member = gzip(payload);
    let (member_header, blocks) = member.split_at(10 + b"records\0".len());
    for (codec, packed) in [
        (Codec::Gzip, [member_header, &padding(&[0, 0, 0, 0xff, 0xff]), blocks].concat()),
        (Codec::Gzip, [padding(&gzip(b"")), gzip(payload)].concat()),
        (Codec::Snappy, [padding(&xerial(b"")), xerial(payload)].concat()),
        (Codec::Zstd, [padding(&zstd_stream(10, b"")), zstd_stream(10, payload)].concat()),
    ] {
        let (outcome, pauses) =
            check_in_steps(&repacked(&plain, codec, |_| packed), &RULES, 32 << 10);
        assert!(outcome.is_ok() && pauses >= 30, "{codec}: {pauses} pauses, {:?}", outcome.err());
    }
}
