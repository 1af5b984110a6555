//! `ringmq log`: looks at a stopped node's files, and changes nothing.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ringmq_io::Io;
use ringmq_io::ring;
use ringmq_log::format::Body;
use ringmq_log::{Log, LogConfig, Recovery, Scan, ScannedEntry, SegmentSummary, StorageError};
use ringmq_record::ReplicaId;
use serde::Serialize;

use super::own_ring::on_first_core;
use super::session::Outcome;
use super::terminal::{self, counted, titled_table};
use crate::cluster::Seats;
use crate::config::Settings;
use crate::node::stored_logs;

const POOL_BYTES: usize = 64 << 20;

#[derive(clap::Subcommand)]
pub enum LogCommand {
    /// List the segments of a stopped node, or their entries
    #[command(after_help = "\
Examples:
  ringmq log inspect ./data
  ringmq log inspect ./data --entries --json")]
    Inspect {
        #[command(flatten)]
        target: Target,
        /// List each entry instead of each segment
        #[arg(long)]
        entries: bool,
    },
    /// Check every checksum of a stopped node; fails if anything is damaged
    #[command(after_help = "Examples:\n  ringmq log verify ./data")]
    Verify(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The data directory. The node's others are found from it, unless they have moved: then name them all
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
}

impl LogCommand {
    pub fn run(self) -> Outcome {
        ring::run(on_first_core(POOL_BYTES)?, |core| async move {
            match self {
                Self::Inspect { target, entries } => inspect(core.io(), &target, entries).await,
                Self::Verify(target) => verify(core.io(), &target).await,
            }
        })?
    }
}

/// A node's logs, and the names that its metadata gives their replicas.
struct Stored {
    logs: Vec<Outcome<Log>>,
    /// Faults in manifests and checkpoints whose other copies are whole.
    bad_copies: Vec<String>,
    partitions: HashMap<ReplicaId, String>,
}

impl Stored {
    async fn open(io: &Io, directories: &[PathBuf]) -> Outcome<Self> {
        let settings = Arc::new(Settings::default());
        let config =
            LogConfig::new(settings.log_segment_bytes, settings.flush_async_interval, POOL_BYTES);
        let seats = Seats::new(settings);
        let (mut logs, mut bad_copies) = (Vec::new(), Vec::new());
        for path in stored_logs(directories)? {
            let open = async {
                let mut recovery = Recovery::begin(io, &path?, config).await?;
                recovery.checkpoint().await?;
                bad_copies.extend(recovery.log().faults());
                // Any log may hold the metadata.
                ringmq_replica::replay_into(&mut recovery, &seats.machines()).await?;
                Ok(recovery.log().clone())
            };
            let opened: Outcome<Log> = open.await;
            match opened {
                Err(error) if error.downcast_ref().is_some_and(StorageError::is_too_new) => {
                    return Err(error);
                }
                opened => logs.push(opened),
            }
        }
        let (metadata, mut partitions) = (seats.newest(), HashMap::new());
        partitions
            .extend(metadata.seats().members().map(|seat| (seat.replica, "(metadata)".to_owned())));
        for topic in metadata.topics() {
            for (index, partition) in topic.partitions().enumerate() {
                partitions.extend(
                    partition
                        .group
                        .members()
                        .map(|it| (it.replica, format!("{}/{index}", topic.name()))),
                );
            }
        }
        Ok(Self { logs, bad_copies, partitions })
    }

    fn row(&self, segment: &SegmentSummary, entry: &ScannedEntry) -> EntryRow<'_> {
        let header = entry.header;
        let kind = match header.body {
            Body::Noop => "election",
            Body::Vote(_) => "vote",
            Body::Command => "command",
            Body::Batch(_) => "batch",
            Body::Trim(_) => "trim",
            Body::Settlement => "settlement",
            Body::Copy(_) => "copy",
            Body::Members => "members",
            Body::Carried(_) => "carried",
            Body::Floor { .. } => "floor",
            Body::Install => "state",
            Body::Force => "force",
        };
        let offsets = header.body.extent().map(|extent| (extent.first.0, extent.end.0 - 1));
        EntryRow {
            segment: segment.path.display().to_string(),
            position: entry.location.position,
            bytes: entry.location.length,
            partition: self.partitions.get(&header.replica).map_or("(deleted)", String::as_str),
            replica: header.replica.0,
            term: header.term.0,
            index: header.index.0,
            kind,
            offsets,
            intact: entry.intact,
        }
    }
}

#[derive(Serialize)]
struct EntryRow<'a> {
    segment: String,
    position: u32,
    bytes: u32,
    partition: &'a str,
    replica: u64,
    term: u64,
    index: u64,
    kind: &'static str,
    /// The first and the last.
    offsets: Option<(i64, i64)>,
    intact: bool,
}

#[derive(Serialize)]
struct SegmentRow {
    segment: String,
    sealed: bool,
    bytes: u32,
    entries: usize,
    records: i64,
    damaged_bytes: usize,
}

impl SegmentRow {
    fn new(segment: &SegmentSummary, scan: &Scan) -> Self {
        let extents = scan.entries.iter().filter_map(|entry| entry.header.body.extent());
        Self {
            segment: segment.path.display().to_string(),
            sealed: segment.sealed,
            bytes: scan.length,
            entries: scan.entries.len(),
            records: extents.map(|extent| extent.end.0 - extent.first.0).sum(),
            damaged_bytes: scan.damage.iter().map(|range| range.len()).sum(),
        }
    }
}

fn print_json<T: Serialize>(rows: impl IntoIterator<Item = T>) -> Outcome {
    let lines: Result<String, _> = rows.into_iter().map(|row| terminal::json_line(&row)).collect();
    Ok(terminal::print(&lines?)?)
}

async fn inspect(io: &Io, target: &Target, lists_entries: bool) -> Outcome {
    let stored = Stored::open(io, &target.dirs).await?;
    let mut segments = Vec::new();
    for log in stored.logs.iter().flatten() {
        for segment in log.segments() {
            let scan = log.scan_segment(segment.number).await?;
            segments.push(SegmentRow::new(&segment, &scan));
            let entries = scan.entries.iter().map(|entry| stored.row(&segment, entry));
            match (lists_entries, target.json) {
                (false, _) => {}
                (true, true) => print_json(entries)?,
                (true, false) => print_entries(&segment, entries)?,
            }
        }
    }
    match (lists_entries, target.json) {
        (true, _) => {}
        (false, true) => print_json(segments)?,
        (false, false) => print_segments(segments)?,
    }
    stored.logs.into_iter().try_for_each(|log| log.map(drop))
}

fn print_segments(segments: Vec<SegmentRow>) -> Outcome {
    let cells = |row: SegmentRow| {
        let state = if row.sealed { "sealed" } else { "unsealed" }.to_owned();
        let [bytes, entries, damaged] =
            [row.bytes as usize, row.entries, row.damaged_bytes].map(|n| n.to_string());
        [row.segment, state, bytes, entries, row.records.to_string(), damaged]
    };
    let titles = ["SEGMENT", "STATE", "BYTES", "ENTRIES", "RECORDS", "DAMAGED"];
    Ok(terminal::print(&titled_table(titles, segments.into_iter().map(cells)))?)
}

fn print_entries<'a>(
    segment: &SegmentSummary,
    rows: impl Iterator<Item = EntryRow<'a>>,
) -> Outcome {
    terminal::print(&format!("{}\n", terminal::escape(&segment.path.display().to_string())))?;
    let cells = |row: EntryRow| {
        [
            row.position.to_string(),
            row.bytes.to_string(),
            row.partition.to_owned(),
            row.replica.to_string(),
            row.term.to_string(),
            row.index.to_string(),
            format!("{}{}", row.kind, if row.intact { "" } else { " (damaged)" }),
            row.offsets.map(|(first, last)| format!("{first}-{last}")).unwrap_or_default(),
        ]
    };
    let titles = ["POSITION", "BYTES", "PARTITION", "REPLICA", "TERM", "INDEX", "KIND", "OFFSETS"];
    Ok(terminal::print(&titled_table(titles, rows.map(cells)))?)
}

async fn verify(io: &Io, target: &Target) -> Outcome {
    let stored = Stored::open(io, &target.dirs).await?;
    let (mut faults, mut notes, mut segments, mut entries) =
        (stored.bad_copies.clone(), Vec::new(), 0, 0);
    for log in &stored.logs {
        let Ok(log) = log.as_ref().map_err(|error| faults.push(error.to_string())) else {
            continue;
        };
        for segment in log.segments() {
            let scan = match log.scan_segment(segment.number).await {
                Ok(scan) => scan,
                Err(error) if error.is_too_new() => return Err(error.into()),
                Err(error) => {
                    faults.push(error.to_string());
                    continue;
                }
            };
            (segments, entries) = (segments + 1, entries + scan.entries.len());
            for range in &scan.damage {
                faults.push(format!(
                    "{:?} is damaged at bytes {} to {}",
                    segment.path,
                    range.start,
                    range.end - 1
                ));
            }
            for row in scan.entries.iter().map(|entry| stored.row(&segment, entry)) {
                if let (false, Some((first, last))) = (row.intact, row.offsets) {
                    faults
                        .push(format!("{}: offsets {first} to {last} are damaged", row.partition));
                }
            }
        }
        for fault in log.check_indexes().await {
            if fault.is_too_new() {
                return Err(fault.into());
            }
            let list = if fault.is_missing() { &mut notes } else { &mut faults };
            list.push(format!("{fault}; the node rebuilds this file when it needs it"));
        }
    }
    if target.json {
        print_json([
            serde_json::json!({ "segments": segments, "entries": entries, "faults": faults, "notes": notes }),
        ])?;
    } else {
        let verdict = if faults.is_empty() { "no damage" } else { "DAMAGED" };
        let summary = format!("checked {entries} entries in {segments} segments: {verdict}");
        let lines = notes.iter().chain(&faults).chain([&summary]);
        terminal::print(&lines.map(|line| terminal::escape(line) + "\n").collect::<String>())?;
    }
    match faults.len() {
        0 => Ok(()),
        count => Err(format!("{:?} has {}", target.dirs[0], counted(count as i64, "fault")).into()),
    }
}
