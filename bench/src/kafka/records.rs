//! What the generator's batches hold.

use std::io::Write;
use std::time::SystemTime;

use bytes::Bytes;
use fastrand::Rng;
use ringmq_record::{BatchBuilder, Codec, Timestamp};
use serde::{Deserialize, Serialize};

use crate::workload::Shape;

const ACTIONS: [&str; 5] = ["viewed", "added", "removed", "paid", "refunded"];
const COUNTRIES: [&str; 6] = ["BR", "CN", "DE", "IN", "NG", "US"];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Compression {
    pub fn codec(self) -> Codec {
        match self {
            Self::Gzip => Codec::Gzip,
            Self::Snappy => Codec::Snappy,
            Self::Lz4 => Codec::Lz4,
            Self::Zstd => Codec::Zstd,
        }
    }
}

/// Values are random bytes, or in a compressed batch random events as JSON.
pub(super) fn random_batch(shape: &Shape, random: &mut Rng) -> Bytes {
    let now = Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
    let mut builder = BatchBuilder::new(shape.compression.map_or(Codec::None, Compression::codec));
    let (mut key, mut value) = (vec![0; shape.key_size.into()], vec![0; shape.size as usize]);
    for _ in 0..shape.batch {
        random.fill(&mut key);
        match shape.compression {
            None => random.fill(&mut value),
            Some(_) => fill_with_events(&mut value, now, random),
        }
        builder.push(now, (!key.is_empty()).then_some(&key[..]), Some(&value), &[]);
    }
    builder.finish()
}

fn fill_with_events(mut room: &mut [u8], now: Timestamp, random: &mut Rng) {
    // The last event is cut short where the room ends.
    while writeln!(
        room,
        r#"{{"time":{},"session":"{:08x}","customer":{},"action":"{}","item":"sku-{}","quantity":{},"price":{}.99,"currency":"USD","country":"{}"}}"#,
        now.0 - random.i64(0..1000),
        random.u32(..),
        random.u32(..100_000),
        ACTIONS[random.usize(..ACTIONS.len())],
        random.u32(..5000),
        random.u32(1..5),
        random.u32(..200),
        COUNTRIES[random.usize(..COUNTRIES.len())],
    )
    .is_ok()
    {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;

    #[test]
    fn events_compress_about_as_real_ones_do() {
        for workload in [Workload::Gzip, Workload::Snappy, Workload::Lz4, Workload::Zstd] {
            let shape = workload.shape();
            let batch = random_batch(&shape, &mut Rng::with_seed(1));
            let ratio = (shape.size * u64::from(shape.batch)) as f64 / batch.len() as f64;
            assert!((2.5..8.0).contains(&ratio), "{workload}: {ratio}");
        }
    }
}
