//! Times a disk with the log's own kind of write: direct, synced, and through a shard's ring.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use ringmq_io::ring;
use ringmq_io::{Access, BLOCK, File, Io};

use super::facts::Speed;
use crate::cli::own_ring::on_first_core;

const SMALL_WRITES: usize = 1000;
const LARGE_WRITE_BYTES: usize = 1 << 20;
const LARGE_WRITES_AT_ONCE: usize = 4;
const LARGE_ROUNDS: usize = 16;
const ROUND_BYTES: usize = LARGE_WRITES_AT_ONCE * LARGE_WRITE_BYTES;
pub const FILE_BYTES: u64 = (SMALL_WRITES * BLOCK + LARGE_ROUNDS * ROUND_BYTES) as u64;

/// Each of the two parts ends early on a slow disk.
const PATIENCE: Duration = Duration::from_secs(1);
const POOL_BYTES: usize = 8 << 20;

/// Runs `work` as a shard would, on a thread of its own because that gets pinned.
pub fn on_ring<T: Send + 'static, F: Future<Output = T> + 'static>(
    work: impl FnOnce(Io) -> F + Send + 'static,
) -> Result<T, String> {
    let options = on_first_core(POOL_BYTES).map_err(|error| error.to_string())?;
    let thread = std::thread::spawn(|| ring::run(options, |core| work(core.io().clone())));
    let outcome = thread.join().map_err(|_| "the shard's thread panicked".to_owned())?;
    outcome.map_err(|error| error.to_string())
}

pub fn speed(scratch: PathBuf) -> Result<Speed, String> {
    on_ring(|io| async move { time(&io, &scratch).await })?.map_err(|error| error.to_string())
}

async fn time(io: &Io, scratch: &Path) -> io::Result<Speed> {
    let file = io.open(scratch, Access::Create).await?;
    // Without a name, it goes with the process, however that ends.
    io.remove(scratch).await?;
    file.allocate(FILE_BYTES).await?;
    file.sync().await?;
    // Some drives and file systems skip zeros, or compress.
    let mut data = io.pool().allocate(LARGE_WRITE_BYTES);
    fastrand::fill(&mut data);
    let data = data.freeze();

    let latencies = latencies(io, &file, data.slice(..BLOCK)).await?;
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100].as_micros() as u64;
    Ok(Speed {
        median_micros: percentile(50),
        p99_micros: percentile(99),
        bytes_per_second: throughput(io, &file, data).await?,
    })
}

/// Of one write at a time, sorted.
async fn latencies(io: &Io, file: &File, block: Bytes) -> io::Result<Vec<Duration>> {
    let (deadline, mut latencies) = (io.now() + PATIENCE, Vec::new());
    for number in 0..SMALL_WRITES {
        let began = io.now();
        file.write((number * BLOCK) as u64, block.clone(), true).await?;
        latencies.push(io.now().since(began));
        if io.now() >= deadline {
            break;
        }
    }
    latencies.sort_unstable();
    Ok(latencies)
}

async fn throughput(io: &Io, file: &File, data: Bytes) -> io::Result<u64> {
    let (began, mut written) = (io.now(), 0);
    for _ in 0..LARGE_ROUNDS {
        let start = SMALL_WRITES * BLOCK + written;
        let positions = (start..start + ROUND_BYTES).step_by(LARGE_WRITE_BYTES);
        try_join_all(positions.map(|at| file.write(at as u64, data.clone(), true))).await?;
        written += ROUND_BYTES;
        if io.now().since(began) >= PATIENCE {
            break;
        }
    }
    Ok((written as f64 / io.now().since(began).as_secs_f64()) as u64)
}
