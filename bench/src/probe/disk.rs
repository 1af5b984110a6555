//! Direct, synced, sequential writes of a workload's bytes, with no socket before them.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::{Args, value_parser};
use futures_util::future::try_join_all;
use ringmq_io::{Access, File, Io, whole_blocks};
use tempfile::TempDir;

use crate::meter::{Meter, Usage};
use crate::process::Process;
use crate::result::{Figures, Run, Span};
use crate::units::{self, parse_duration};
use crate::workload::{Shape, Workload};
use crate::{interrupt, run};

const MIB: usize = 1 << 20;
/// Each gets a short trial, and the fastest the whole duration.
const PATTERNS: [Pattern; 5] = [
    Pattern { bytes: MIB / 4, depth: 16, files: 1 },
    Pattern { bytes: MIB, depth: 4, files: 1 },
    Pattern { bytes: MIB, depth: 16, files: 1 },
    Pattern { bytes: MIB, depth: 12, files: 3 },
    Pattern { bytes: 4 * MIB, depth: 4, files: 1 },
];
const LARGEST_WRITE_BYTES: usize = 4 * MIB;
const TRIAL_SHARE: u32 = 16;
const TRIAL_BYTES: u64 = 512 << 20;
/// Paced appends try each of these numbers of writes in flight.
const APPEND_DEPTHS: [usize; 3] = [1, 2, 4];
/// They go round a file of this length, which was written before.
const APPEND_FILE_BYTES: u64 = 64 << 20;
const MAX_APPENDED_RECORDS: f64 = 50e6;

#[derive(Args)]
#[group(id = "disk")]
pub struct Options {
    /// Whose bytes to write: flat out, or at its rate if it has one
    #[arg(long, value_name = "NAME", default_value = "bulk")]
    workload: Workload,
    /// Records a second, each timed from when it was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// How many times each record is written
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=100))]
    replicas: u16,
    /// How long to measure, after short trials
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    duration: Duration,
    /// A directory on the disk
    #[arg(long, value_name = "DIR", default_value = ".")]
    scratch: PathBuf,
    /// The probe's name in reports
    #[arg(long, value_name = "TEXT", default_value = "disk")]
    label: String,
}

#[derive(Clone, Copy)]
struct Pattern {
    bytes: usize,
    depth: usize,
    files: usize,
}

struct Disk<'a> {
    io: Io,
    directory: &'a Path,
    files_made: Cell<usize>,
    noise: Bytes,
    /// What one record takes on the disk, with all its replicas.
    record_bytes: u64,
}

struct Written {
    bytes: u64,
    seconds: f64,
}

impl Written {
    fn rate(&self) -> f64 {
        self.bytes as f64 / self.seconds
    }
}

pub async fn measure(io: Io, options: Options) -> Result<Run> {
    let Options { workload, rate, replicas, duration, scratch, label } = options;
    ensure!(!duration.is_zero(), "--duration must be more than zero");
    let shape = Shape { rate: rate.or(workload.shape().rate), replicas, ..workload.shape() };
    let directory = TempDir::with_prefix_in("ringmq-probe-", &scratch)
        .with_context(|| format!("cannot make a directory in {scratch:?}"))?;
    let mut noise = io.pool().allocate(LARGEST_WRITE_BYTES);
    fastrand::fill(&mut noise);
    let disk = Disk {
        io,
        directory: directory.path(),
        files_made: Cell::new(0),
        noise: noise.freeze(),
        record_bytes: shape.size * u64::from(replicas),
    };
    let (mut figures, description, notes) = match shape.rate {
        Some(rate) => disk.latency(rate, duration).await?,
        None => disk.bandwidth(duration).await?,
    };
    figures.bytes = figures.records * shape.size;
    Ok(Run { label, workload, description, shape, notes, figures })
}

impl Disk<'_> {
    async fn bandwidth(&self, duration: Duration) -> Result<(Figures, String, Vec<String>)> {
        let (mut best, mut best_rate, mut recycled_rate) = (PATTERNS[0], 0.0, 0f64);
        for pattern in PATTERNS {
            let files = self.allocate(pattern.files, TRIAL_BYTES).await?;
            let fresh = self.stream(&files, pattern, TRIAL_BYTES, duration / TRIAL_SHARE).await?;
            let recycled = self.stream(&files, pattern, fresh.bytes, duration).await?;
            recycled_rate = recycled_rate.max(recycled.rate());
            if fresh.rate() > best_rate {
                (best, best_rate) = (pattern, fresh.rate());
            }
        }
        let room = ((2.0 * best_rate * duration.as_secs_f64()) as u64).min(run::DEFAULT_MAX_BYTES);
        let files = self.allocate(best.files, room).await?;
        let written = self.stream(&files, best, room, duration).await?;
        let description = format!(
            "synced writes of {}, {} in flight over {} file(s), into newly allocated space",
            units::memory(best.bytes as f64),
            best.depth,
            best.files,
        );
        let note = format!(
            "{}/s with {description}. The best short trials gave {}/s there, and {}/s in recycled \
             space.",
            units::bytes(written.rate()),
            units::bytes(best_rate),
            units::bytes(recycled_rate),
        );
        let (seconds, records) = (written.seconds, written.bytes / self.record_bytes);
        Ok((Figures { seconds, records, ..Figures::default() }, description, vec![note]))
    }

    async fn latency(
        &self,
        rate: u64,
        duration: Duration,
    ) -> Result<(Figures, String, Vec<String>)> {
        let records = rate as f64 * duration.as_secs_f64();
        ensure!(records <= MAX_APPENDED_RECORDS, "lower --rate or --duration");
        let files = self.allocate(1, APPEND_FILE_BYTES).await?;
        self.stream(&files, PATTERNS[1], APPEND_FILE_BYTES, Duration::MAX).await?;
        files[0].sync().await?;
        let (mut best, mut best_p99) = (APPEND_DEPTHS[0], f64::MAX);
        for depth in APPEND_DEPTHS {
            let trial = self.append(&files[0], depth, rate, duration / TRIAL_SHARE).await?;
            let p99 = trial.latencies.first().map_or(f64::MAX, |latency| latency.p99_us);
            if p99 < best_p99 {
                (best, best_p99) = (depth, p99);
            }
        }
        let description =
            format!("synced appends of all that is due, {best} in flight, into recycled space");
        Ok((self.append(&files[0], best, rate, duration).await?, description, Vec::new()))
    }

    /// New files that together have room for `bytes`.
    async fn allocate(&self, count: usize, bytes: u64) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for _ in 0..count {
            let name = self.files_made.replace(self.files_made.get() + 1).to_string();
            let file = self.io.open(&self.directory.join(name), Access::Create).await?;
            let length = bytes / count as u64 + LARGEST_WRITE_BYTES as u64;
            file.allocate(length).await.context("cannot allocate a file")?;
            file.sync().await?;
            files.push(file);
        }
        Ok(files)
    }

    /// Writes `files` from their start, until `bytes` are written or `duration` is over.
    async fn stream(
        &self,
        files: &[File],
        pattern: Pattern,
        bytes: u64,
        duration: Duration,
    ) -> Result<Written> {
        let (began, writes) = (self.io.now(), Cell::new(0));
        let written = || (writes.get() * pattern.bytes) as u64;
        let lane = async || {
            while written() == 0 || written() < bytes && self.io.now().since(began) < duration {
                interrupt::check()?;
                let number = writes.replace(writes.get() + 1);
                let position = (number / files.len() * pattern.bytes) as u64;
                let data = self.noise.slice(..pattern.bytes);
                files[number % files.len()].write(position, data, true).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..pattern.depth).map(|_| lane())).await?;
        Ok(Written { bytes: written(), seconds: self.io.now().since(began).as_secs_f64() })
    }

    /// Each write takes all the records that are due, in whole blocks.
    async fn append(
        &self,
        file: &File,
        depth: usize,
        rate: u64,
        duration: Duration,
    ) -> Result<Figures> {
        let count = (rate as f64 * duration.as_secs_f64()).ceil() as u64;
        let most_per_write = LARGEST_WRITE_BYTES as u64 / self.record_bytes;
        let due = |record: u64| Duration::from_secs_f64(record as f64 / rate as f64);
        let (began, next, position) = (self.io.now(), Cell::new(0), Cell::new(0));
        // Counted afterwards, so that no histogram's upkeep delays a write.
        let writes = RefCell::new(Vec::with_capacity(count as usize));
        let lane = async || {
            while next.get() < count {
                interrupt::check()?;
                let (first, now) = (next.get(), self.io.now().since(began));
                if now < due(first) {
                    self.io.sleep_until(began + due(first)).await;
                    continue;
                }
                let last = ((now.as_secs_f64() * rate as f64) as u64).max(first);
                next.set((last + 1).min(count).min(first + most_per_write));
                let records = first..next.get();
                let length = whole_blocks(((records.end - first) * self.record_bytes) as usize);
                let fits = position.get() + length as u64 <= APPEND_FILE_BYTES;
                let at = if fits { position.get() } else { 0 };
                position.set(at + length as u64);
                file.write(at, self.noise.slice(..length), true).await?;
                writes.borrow_mut().push((self.io.now().since(began), records));
            }
            anyhow::Ok(())
        };
        try_join_all((0..depth).map(|_| lane())).await?;
        let elapsed = self.io.now().since(began);
        let mut meter = Meter::replay(duration, Usage::start(&[], Process::current())?);
        for (synced, records) in writes.take() {
            meter.advance(synced)?;
            for record in records {
                meter.count(1, 0);
                meter.time(Span::Acknowledge, synced.saturating_sub(due(record)), 1);
            }
        }
        Ok(Figures { generator_cpu_seconds: None, ..meter.finish(elapsed)?.figures })
    }
}
