//! Record batches, tested through the crate's public interface.

mod compression;
mod properties;
mod refusals;

use bytes::Bytes;
use fastrand::Rng;
use ringmq_record::*;

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const RULES: Rules = Rules {
    max_batch_bytes: 4 << 20,
    max_decompressed_bytes: 4 << 20,
    now: NOW,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: 3_600_000,
    require_keys: false,
    allow_zstd: true,
};

// Stated apart from the crate's own, so that a mistake there shows.
const MAGIC_AT: usize = 16;
const FLAGS_AT: usize = 22;
const LAST_OFFSET_DELTA_AT: usize = 23;
const MAX_TIMESTAMP_AT: usize = 35;
const RECORD_COUNT_AT: usize = 57;

/// Runs `case` once for each seed. A failing test's output ends with its seed.
fn for_seeds(seeds: u64, mut case: impl FnMut(&mut Rng)) {
    for seed in 0..seeds {
        println!("seed {seed}");
        case(&mut Rng::with_seed(seed));
    }
}

fn random_field(rng: &mut Rng, max_bytes: usize) -> Option<Bytes> {
    let alphabet = if rng.bool() { 1 } else { u8::MAX };
    let length = match rng.u8(..10) {
        0 => return None,
        1 => 0,
        2 => rng.usize(..max_bytes),
        _ => rng.usize(..20),
    };
    Some((0..length).map(|_| rng.u8(..=alphabet)).collect())
}

fn random_records(rng: &mut Rng, max_value_bytes: usize) -> Vec<Record> {
    (0..rng.i64(1..12))
        .map(|offset| Record {
            offset: Offset(offset),
            timestamp: Timestamp(NOW.0 + rng.i64(-100_000..100_000)),
            key: random_field(rng, 200),
            value: random_field(rng, max_value_bytes),
            headers: (0..rng.u8(..3))
                .map(|n| (format!("h{n}").into(), random_field(rng, 200)))
                .collect(),
        })
        .collect()
}

fn build(codec: Codec, records: &[Record]) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    for record in records {
        let headers: Vec<_> =
            record.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &headers);
    }
    builder.finish()
}

fn batch_of(codec: Codec, value: &[u8]) -> Bytes {
    BatchBuilder::new(codec).push(NOW, None, Some(value), &[]).finish()
}

/// Changes a batch, then repairs its length and CRC.
fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut batch = batch.to_vec();
    edit(&mut batch);
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

fn overwritten(batch: &[u8], at: usize, field: &[u8]) -> Bytes {
    edited(batch, |batch| batch[at..at + field.len()].copy_from_slice(field))
}

/// Replaces an uncompressed batch's records with what `compress` makes of them.
fn repacked(plain: &[u8], codec: Codec, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Bytes {
    edited(plain, |batch| {
        let records = batch.split_off(BATCH_HEADER_BYTES);
        batch.extend(compress(&records));
        batch[FLAGS_AT] |= codec as u8;
    })
}

fn check(batch: &Bytes) -> Result<CheckedBatch, BatchError> {
    CheckedBatch::check(batch.clone(), &RULES)
}

/// The outcome, and how many times the check paused.
fn check_in_steps(
    batch: &Bytes,
    rules: &Rules,
    budget: usize,
) -> (Result<CheckedBatch, BatchError>, usize) {
    let mut check = match Check::begin(batch.clone(), rules) {
        Ok(Checked::Compressed(check)) => check,
        Ok(Checked::Done(batch)) => return (Ok(batch), 0),
        Err(error) => return (Err(error), 0),
    };
    let mut pauses = 0;
    loop {
        assert!(check.memory_bytes() <= MAX_DECODER_BYTES);
        match check.advance(budget).transpose() {
            Some(outcome) => return (outcome, pauses),
            None => pauses += 1,
        }
    }
}

fn search(
    batch: &Bytes,
    target: Timestamp,
    from: Offset,
    budget: usize,
) -> Result<Search, BatchError> {
    let mut search = TimeSearch::begin(batch.clone(), target, from)?;
    loop {
        match search.advance(budget)? {
            Search::Pending => {}
            outcome => return Ok(outcome),
        }
    }
}
