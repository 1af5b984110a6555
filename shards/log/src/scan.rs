//! Reads one segment from its start, and tells a torn tail from damage. Recovery, the rebuilding
//! of indexes and `ringmq log` all see a segment through this.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use bytes::Bytes;
use ringmq_io::{BLOCK, File, whole_blocks};

use crate::Location;
use crate::format::{
    EntryHeader, FileNumber, Frame, Framing, Generation, MAX_FUTURE_HEADER_BYTES, MAX_HEADER_BYTES,
    Newer, Parsed,
};

const WINDOW_BYTES: usize = 2 << 20;
const READ_ATTEMPTS: usize = 3;

/// An entry found in a segment, or in the echo of one that is damaged.
#[derive(Clone, Debug)]
pub struct ScannedEntry {
    pub header: EntryHeader,
    pub location: Location,
    /// Whether the entry's own bytes are whole.
    pub intact: bool,
    /// A payload that holds state, from whichever copy is whole.
    pub command: Option<Bytes>,
}

/// What a segment holds.
#[derive(Debug, Default)]
pub struct Scan {
    /// In the order of their positions.
    pub entries: Vec<ScannedEntry>,
    /// Where the segment ends. Anything after that is a torn tail, or was never written.
    pub length: u32,
    /// Bytes that were durable and are now wrong.
    pub damage: Vec<Range<u32>>,
    /// Whether the damage could have taken an entry together with its echo.
    pub may_have_lost_entries: bool,
}

/// What is known about a segment's end before it is read.
#[derive(Clone, Copy)]
pub(crate) enum End {
    At(u32),
    /// The next segment was written, so this one was closed and all of it was durable.
    AtClosingMarker,
    Unknown,
}

struct Window<'a> {
    file: &'a File,
    file_length: usize,
    start: usize,
    bytes: Bytes,
}

impl Window<'_> {
    /// At least `length` bytes from `position`, unless the file ends sooner.
    async fn at(&mut self, position: usize, length: usize) -> io::Result<&[u8]> {
        let end = (position + length).min(self.file_length);
        if position >= end {
            return Ok(&[]);
        }
        if position < self.start || end > self.start + self.bytes.len() {
            self.bytes = Bytes::new();
            let wanted = (end - position).max(WINDOW_BYTES).min(self.file_length - position);
            self.bytes = read_patiently(self.file, position, wanted).await?;
            self.start = position;
        }
        Ok(&self.bytes[position - self.start..])
    }
}

async fn read_patiently(file: &File, position: usize, length: usize) -> io::Result<Bytes> {
    for _ in 1..READ_ATTEMPTS {
        if let Ok(bytes) = file.read(position as u64, length).await {
            return Ok(bytes);
        }
    }
    file.read(position as u64, length).await
}

/// Whether a segment's first write arrived.
pub(crate) async fn was_written(file: &File, generation: Generation) -> io::Result<bool> {
    Ok(Framing::new(generation).parse(&read_patiently(file, 0, BLOCK).await?, 0).is_some())
}

struct Scanner<'a> {
    segment: FileNumber,
    window: Window<'a>,
    framing: Framing,
    scan: Scan,
    /// Entries that only an echo told of.
    echoed: BTreeMap<u32, ScannedEntry>,
}

pub(crate) async fn scan(
    file: &File,
    segment: FileNumber,
    generation: Generation,
    end: End,
) -> io::Result<Result<Scan, Newer>> {
    let file_length = file.length()?.min(u32::MAX.into()) as usize;
    let mut scanner = Scanner {
        segment,
        window: Window { file, file_length, start: 0, bytes: Bytes::new() },
        framing: Framing::new(generation),
        scan: Scan::default(),
        echoed: BTreeMap::new(),
    };
    let (limit, mut durable) = match end {
        End::At(length) => (length as usize, Some(length as usize)),
        End::AtClosingMarker => (file_length, Some(file_length)),
        End::Unknown => (file_length, None),
    };
    let (mut position, mut closing) = (0, false);
    while position < limit {
        let parsed = scanner.header_at(position).await?;
        let intact = match parsed {
            Some(parsed) => scanner.payload_is_intact(position, parsed).await?,
            None => {
                let bytes = scanner.window.at(position, MAX_FUTURE_HEADER_BYTES).await?;
                if let Some(newer) = scanner.framing.newer(bytes, position as u32) {
                    return Ok(Err(newer));
                }
                false
            }
        };
        if !intact {
            let durable = match durable {
                Some(known) => known,
                None => *durable.insert(scanner.durable_according_to_later_writes(position).await?),
            };
            if position >= durable {
                break;
            }
        }
        let Some(parsed) = parsed else {
            position = scanner.skip_damage(position, durable.unwrap_or(limit)).await?;
            continue;
        };
        let next = position + parsed.total_bytes();
        if !intact {
            scanner.note_damage(position..next);
        }
        scanner.take(position, parsed, intact).await?;
        position = next;
        match parsed.frame {
            Frame::Write { closing: true, .. } => closing = true,
            Frame::Echo => {
                position = whole_blocks(position);
                if closing {
                    break;
                }
            }
            _ => {}
        }
    }
    Ok(Ok(scanner.finish(position)))
}

impl Scanner<'_> {
    async fn header_at(&mut self, position: usize) -> io::Result<Option<Parsed>> {
        let bytes = self.window.at(position, MAX_HEADER_BYTES).await?;
        Ok(self.framing.parse(bytes, position as u32))
    }

    async fn payload_is_intact(&mut self, position: usize, parsed: Parsed) -> io::Result<bool> {
        Ok(parsed.payload_is_intact(self.window.at(position, parsed.total_bytes()).await?))
    }

    async fn durable_according_to_later_writes(&mut self, fault: usize) -> io::Result<usize> {
        let mut furthest = 0;
        for position in (whole_blocks(fault)..self.window.file_length).step_by(BLOCK) {
            if let Some(Parsed { frame: Frame::Write { durable, .. }, .. }) =
                self.header_at(position).await?
            {
                furthest = furthest.max(durable as usize);
            }
        }
        Ok(furthest)
    }

    /// Finds the next intact header, byte by byte.
    async fn skip_damage(&mut self, from: usize, durable: usize) -> io::Result<usize> {
        let mut position = from + 1;
        while position < durable && self.header_at(position).await?.is_none() {
            position = if position < self.window.file_length { position + 1 } else { durable };
        }
        self.note_damage(from..position);
        Ok(position)
    }

    fn note_damage(&mut self, range: Range<usize>) {
        match self.scan.damage.last_mut() {
            Some(last) if last.end as usize == range.start => last.end = range.end as u32,
            _ => self.scan.damage.push(range.start as u32..range.end as u32),
        }
    }

    async fn take(&mut self, position: usize, parsed: Parsed, intact: bool) -> io::Result<()> {
        let segment = self.segment;
        let whole = self.window.at(position, parsed.total_bytes()).await?;
        if parsed.frame != Frame::Echo {
            self.scan.entries.extend(scanned(segment, position as u32, parsed, whole, intact));
            return Ok(());
        }
        // Items are checksummed one by one, so a damaged echo is good up to the damage.
        let echo = whole.get(parsed.header_bytes..).unwrap_or_default();
        let mut echo = &echo[..echo.len().min(parsed.payload_bytes)];
        while !self.scan.damage.is_empty()
            && let Some((at, item, repeated)) = self.framing.take_echoed(&mut echo)
        {
            let Some(entry) = scanned(segment, at, item, repeated, false) else { continue };
            let entries = &mut self.scan.entries;
            match entries.binary_search_by_key(&at, |known| known.location.position) {
                Ok(known) if entry.command.is_some() => entries[known].command = entry.command,
                Ok(_) => {}
                Err(_) => drop(self.echoed.insert(at, entry)),
            }
        }
        Ok(())
    }

    fn finish(mut self, length: usize) -> Scan {
        self.scan.length = length as u32;
        if !self.echoed.is_empty() {
            self.scan.entries.extend(self.echoed.into_values());
            self.scan.entries.sort_by_key(|entry| entry.location.position);
        }
        self.scan.may_have_lost_entries = may_have_lost_entries(&self.scan);
        self.scan
    }
}

/// An entry and its echo are in different blocks, so losing both leaves damage that no known entry
/// accounts for in two blocks at least.
fn may_have_lost_entries(scan: &Scan) -> bool {
    let mut blocks = BTreeSet::new();
    let mut unexplained = |bytes: Range<u32>| {
        if !bytes.is_empty() {
            blocks.extend([bytes.start, bytes.end - 1].map(|position| position as usize / BLOCK));
        }
    };
    for damage in &scan.damage {
        let first = scan.entries.partition_point(|entry| entry.location.position < damage.start);
        let mut from = damage.start;
        for Location { position, length, .. } in scan.entries[first..].iter().map(|it| it.location)
        {
            if position >= damage.end {
                break;
            }
            unexplained(from..position);
            from = position + length;
        }
        unexplained(from..damage.end);
    }
    blocks.len() > 1
}

fn scanned(
    segment: FileNumber,
    position: u32,
    parsed: Parsed,
    whole: &[u8],
    intact: bool,
) -> Option<ScannedEntry> {
    let Frame::Entry(header) = parsed.frame else { return None };
    let command = (header.body.holds_state() && parsed.payload_is_intact(whole))
        .then(|| Bytes::copy_from_slice(&whole[parsed.header_bytes..parsed.total_bytes()]));
    let location = Location { segment, position, length: parsed.total_bytes() as u32 };
    Some(ScannedEntry { header, location, intact, command })
}
