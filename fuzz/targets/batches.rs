//! Record batches with their compression framing, and RocketMQ's compressed bodies.

use std::io::Write;

use bytes::Bytes;
use ringmq_record::*;

use super::Seeds;
use super::panics::within;

const LIMIT: usize = 256 << 10;
/// Small, so that work pauses in the middle of records.
const STEP: usize = 50;
const LENGTH_AT: usize = 8;
const CHECKSUM_AT: usize = 17;
const CHECKED_FROM: usize = 21;
const CODEC_AT: usize = 22;
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

/// With the length and the checksum that would otherwise hide all else.
fn sealed(mut batch: Vec<u8>) -> Bytes {
    if batch.len() >= BATCH_HEADER_BYTES {
        let length = (batch.len() - LENGTH_AT - 4) as u32;
        batch[LENGTH_AT..][..4].copy_from_slice(&length.to_be_bytes());
        let checksum = crc32c(&batch[CHECKED_FROM..]);
        batch[CHECKSUM_AT..][..4].copy_from_slice(&checksum.to_be_bytes());
    }
    batch.into()
}

fn finish<T>(mut advance: impl FnMut() -> Result<Option<T>, BatchError>) -> Result<T, BatchError> {
    loop {
        if let Some(outcome) = advance()? {
            return Ok(outcome);
        }
    }
}

fn check_in_steps(batch: &Bytes, rules: &Rules) -> Result<CheckedBatch, BatchError> {
    match Check::begin(batch.clone(), rules)? {
        Checked::Done(checked) => Ok(checked),
        Checked::Compressed(mut check) => finish(|| check.advance(STEP)),
    }
}

/// The same records in blocks of a few bytes, so that each field crosses one.
fn shredded(plain: &[u8]) -> Bytes {
    let (header, records) = plain.split_at(BATCH_HEADER_BYTES);
    let mut batch = [header, XERIAL_HEADER].concat();
    batch[CODEC_AT] |= Codec::Snappy as u8;
    for piece in records.chunks(1 + plain.len() % 7) {
        // Its length, and one literal.
        let block = [&[piece.len() as u8, (piece.len() as u8 - 1) << 2], piece].concat();
        batch.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    sealed(batch)
}

/// A check gives one verdict however it is paused or its input is cut, and in bounded memory.
pub fn batch(input: &[u8]) -> bool {
    split(input).for_each(drop);
    let batch = sealed(input.to_vec());
    let Ok(header) = BatchHeader::parse(&batch) else { return false };
    let rules = Rules { max_decompressed_bytes: LIMIT, ..Rules::lenient(Timestamp(0)) };
    let verdict = within(MAX_DECODER_BYTES + 2 * batch.len(), || check_in_steps(&batch, &rules));
    assert_eq!(verdict.as_ref().ok(), CheckedBatch::check(batch.clone(), &rules).as_ref().ok());
    if header.codec() == Codec::None {
        let in_pieces = check_in_steps(&shredded(&batch), &rules);
        assert_eq!(verdict.is_ok(), in_pieces.is_ok(), "{verdict:?}, but in pieces {in_pieces:?}");
        in_pieces.into_iter().for_each(read_every_way);
    }
    let strict = Rules { require_keys: true, timestamp_after_max_ms: 5, ..rules };
    Blame::begin(&batch, &strict, 3).and_then(|mut blame| finish(|| blame.advance(STEP))).ok();
    Record::unpack(&batch.slice(BATCH_HEADER_BYTES..)).ok();
    header.marker().is_some() | verdict.map(read_every_way).is_ok()
}

/// Every reader of stored batches takes one that has passed the check, and they all agree.
fn read_every_way(checked: CheckedBatch) {
    let mut stored = checked.bytes().to_vec();
    place(&mut stored, Offset(100), Term(1));
    let stored = Bytes::from(stored);
    let all = records(&stored, LIMIT).unwrap();
    assert_eq!(all.len(), checked.record_count() as usize);

    let mut excerption = Excerption::begin(&stored, Offset(101), usize::MAX).unwrap();
    let mut excerpt = finish(|| excerption.advance(STEP)).unwrap();
    for record in &all[1..] {
        let taken = excerpt.take_record().unwrap().unwrap();
        assert_eq!((taken.offset, &taken.value), (record.offset, &record.value));
    }

    let (mut scan, mut keyed) = (KeyScan::begin(&stored, LIMIT).unwrap(), Vec::new());
    let mut note = |record: Keyed<'_>| {
        keyed.extend(record.under_each_key().map(|it| (it.offset, it.key_front.to_vec())));
        Ok(())
    };
    while !scan.advance(STEP, &mut note).unwrap() {}
    let keys = all.iter().filter_map(|it| Some((it.offset, it.key.as_ref()?.to_vec())));
    keys.take(100).for_each(|key| assert!(keyed.contains(&key), "{key:?} was not scanned"));

    let newest = all.iter().rev().max_by_key(|record| record.timestamp).unwrap();
    let mut search = TimeSearch::begin(stored.clone(), newest.timestamp, Offset(0)).unwrap();
    let found = finish(|| Ok(Some(search.advance(STEP)?).filter(|it| *it != Search::Pending)));
    assert_eq!(found, Ok(Search::Found(newest.offset, newest.timestamp)));

    let left = Inflated::new(&stored, LIMIT).unwrap().retain(|it| it.offset.0 > 100).unwrap();
    assert_eq!(records(&left.batch, LIMIT).unwrap(), all[1..]);
}

pub fn batches() -> Seeds {
    let producer = ProducerLife { id: ProducerId(1), epoch: ProducerEpoch(0) };
    let marker = Marker { producer, number: TransactionNumber(1), verdict: Verdict::Abort };
    let aborted = Aborted { producer: producer.id, first: Offset(1), marker: Offset(2) };
    let headers: [(&[u8], Option<&[u8]>); 4] = [
        (b"KEYS", Some(b"a b")),
        (b"UNIQ_KEY", Some(b"id")),
        (b"ringmq.rocketmq", None),
        (DELAY_HEADER, Some(b"1")),
    ];
    let build = |codec| {
        let mut builder = BatchBuilder::new(codec);
        builder.push(Timestamp(9), Some(b"a b"), Some(&[7; 40]), &headers);
        builder.push(Timestamp(3), None, None, &[]).finish().to_vec()
    };
    let mut seeds = Codec::ALL.map(build).to_vec();
    let (header, plain) = (&seeds[Codec::Snappy as usize], &seeds[0][BATCH_HEADER_BYTES..]);
    let unframed_snappy = snap::raw::Encoder::new().compress_vec(plain).unwrap();
    seeds.push([&header[..BATCH_HEADER_BYTES], &unframed_snappy].concat());
    seeds.push(marker.batch(Timestamp(1), &[aborted]).to_vec());
    seeds
}

/// The first byte picks the packing.
pub fn packed_body(input: &[u8]) -> bool {
    let Some((kind, body)) = input.split_first() else { return false };
    let packing = [Packing::Zlib, Packing::Lz4, Packing::Zstd][usize::from(*kind) % 3];
    let unpack = |step| {
        let mut unpacker = Unpacker::new(packing, Bytes::copy_from_slice(body), LIMIT).ok()?;
        finish(|| unpacker.advance(step)).ok()
    };
    let plain = within(MAX_DECODER_BYTES + 4 * LIMIT, || unpack(STEP));
    assert_eq!(plain, unpack(usize::MAX));
    plain.inspect(|plain| assert!(plain.len() <= LIMIT)).is_some()
}

pub fn packed_bodies() -> Seeds {
    use lz4_flex::frame::{FrameEncoder, FrameInfo};
    let plain = b"a body, a body, a body";
    let mut zlib = flate2::write::ZlibEncoder::new(vec![0], Default::default());
    zlib.write_all(plain).unwrap();
    let lz4 = |has_extras: bool| {
        let frame = FrameInfo::new().block_checksums(has_extras).content_checksum(has_extras);
        let frame = frame.content_size(has_extras.then_some(plain.len() as u64));
        let mut lz4 = FrameEncoder::with_frame_info(frame, vec![1]);
        lz4.write_all(plain).unwrap();
        lz4.finish().unwrap()
    };
    let zstd = [vec![2], zstd::bulk::compress(plain, 1).unwrap()].concat();
    vec![zlib.finish().unwrap(), lz4(false), lz4(true), zstd]
}
