//! A log's files. An input replaces one file of a small node's log, which is then read whole.
//!
//! Its first byte picks the file. The rest is the file without its padding and its checksums, which
//! are put in here so that they hide nothing. With the first byte's top bit, it is taken as it is.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use ringmq::cluster::{Seats, is_seat};
use ringmq_io::sim::Simulation;
use ringmq_io::{BLOCK, Io, Pool, whole_blocks};
use ringmq_log::format::Body;
use ringmq_log::{Horizon, KeyIndex, Log, Lookup, Read, Recovery};
use ringmq_record::{
    Offset, Record, ReplicaId, Timestamp, crc32c, crc32c_of_parts, records, varint,
};
use ringmq_replica::{StoreConfig, replay_into};

use super::rig::{self, Cluster, DIRECTORY, PATIENCE, Setup};
use super::{Seeds, amqp, http, kafka, rocketmq};

const AS_IT_IS: u8 = 0x80;
const FRAME_FIXED_BYTES: usize = 9;
const ECHO: u8 = 3;
const PAGE_HEADER_BYTES: usize = 6;
const ROW_BYTES: usize = 40;
const MIRROR_HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Segment,
    /// Of offsets, of segments or of keys.
    Index,
    /// The log's or the key index's, or a file that goes with one.
    Manifest,
    Checkpoint,
}

struct File {
    path: PathBuf,
    kind: Kind,
    bytes: Vec<u8>,
    /// What its checksums are salted with. `None` if they are not, or it is unused.
    generation: Option<[u8; 8]>,
}

/// The log of a node that has served every protocol.
pub struct Image {
    files: Vec<File>,
    config: StoreConfig,
    offsets: Vec<(ReplicaId, Range<Offset>)>,
    pub records: Vec<Record>,
    pub seat: ReplicaId,
    pub commands: Vec<Bytes>,
}

pub static IMAGE: LazyLock<Image> = LazyLock::new(|| {
    rig::run(async |rig| {
        let cluster = Cluster::found(Setup::Cramped, &rig.pool);
        let changes =
            http::requests().into_iter().filter(|it| it.windows(5).any(|it| it == b"\"ann\""));
        changes.for_each(|request| _ = http::ask(&cluster, &request));
        for input in kafka::conversations() {
            kafka::converse(rig, &cluster, &input).await;
        }
        for input in rocketmq::conversations() {
            rocketmq::converse(rig, &cluster, &input).await;
        }
        amqp::converse(rig, &cluster, &amqp::sessions()[0]).await;
        cluster.run_for(Duration::from_secs(1));
        Image::of(&cluster)
    })
});

impl Image {
    fn of(cluster: &Cluster) -> Self {
        let (store, disk) = (cluster.nodes[0].store.clone(), cluster.machines[0].disk());
        let mut replicas = store.replicas();
        replicas.sort_unstable();
        let seat = replicas.pop_if(|it| is_seat(*it)).unwrap();
        let held = |&id: &ReplicaId| (id, store.status(id).map(|it| it.start..it.end).unwrap());
        let offsets: Vec<_> = replicas.iter().map(held).collect();
        let (log, wanted) = (store.log().clone(), offsets.clone());
        let reading = async move {
            let mut commands = Vec::new();
            for segment in log.segments() {
                let entries = log.scan_segment(segment.number).await.unwrap().entries.into_iter();
                let entries = entries.filter(|it| it.header.body == Body::Command);
                commands.extend(entries.filter_map(|it| it.command));
            }
            (commands, read_batches(&log, &wanted).await.unwrap())
        };
        let (commands, batches) = cluster.run(PATIENCE, reading).unwrap();
        let records =
            batches.iter().flat_map(|batch| records(batch, usize::MAX).unwrap()).collect();

        let list = |directory: PathBuf| {
            disk.list(&directory).into_iter().map(move |it| directory.join(it))
        };
        let paths =
            directories().into_iter().flat_map(list).filter(|it| !directories().contains(it));
        let mut files: Vec<_> = paths.map(|path| File::new(disk.read(&path), path)).collect();
        let manifests = files.iter().filter(|file| file.path.ends_with("manifest"));
        let manifests: Vec<_> = manifests.flat_map(File::bare).collect();
        files.iter_mut().for_each(|file| file.find_generation(&manifests));
        Self { files, config: Setup::Cramped.store_config(), offsets, records, seat, commands }
    }

    fn written(&self, kind: Kind) -> Vec<&File> {
        let is_written = |file: &&File| match kind {
            Kind::Segment | Kind::Index => file.generation.is_some(),
            Kind::Manifest | Kind::Checkpoint => !file.bare().is_empty(),
        };
        self.files.iter().filter(|file| file.kind == kind).filter(is_written).collect()
    }
}

fn directories() -> [PathBuf; 2] {
    [DIRECTORY.into(), Path::new(DIRECTORY).join("keys")]
}

/// Takes a frame off `rest`, and gives it with the length of its header.
fn take_frame(rest: &mut &[u8]) -> Option<(Vec<u8>, usize)> {
    let header_bytes = FRAME_FIXED_BYTES + usize::from(*rest.get(FRAME_FIXED_BYTES - 1)?);
    let payload_bytes = varint::take_u32(&mut rest.get(FRAME_FIXED_BYTES + 1..header_bytes)?)?;
    let frame = rest.split_off(..rest.len().min(header_bytes + payload_bytes as usize))?;
    Some((frame.to_vec(), header_bytes))
}

/// A checksum's place in an input is zero, or the bits in which it is to be wrong.
fn mix_in(place: &mut [u8], checksum: u32) {
    place.iter_mut().zip(checksum.to_le_bytes()).for_each(|(byte, right)| *byte ^= right);
}

fn salted(generation: [u8; 8], place: usize, bytes: &[u8]) -> u32 {
    crc32c_of_parts(&[&generation, &(place as u32).to_le_bytes(), bytes])
}

impl File {
    fn new(bytes: Vec<u8>, path: PathBuf) -> Self {
        let kind = match path.extension().and_then(|it| it.to_str()) {
            Some("segment") => Kind::Segment,
            Some("index" | "directory" | "keys") => Kind::Index,
            Some("checkpoint") => Kind::Checkpoint,
            _ => Kind::Manifest,
        };
        Self { path, kind, bytes, generation: None }
    }

    /// It is somewhere in a manifest, and makes the file's first checksum right.
    fn find_generation(&mut self, manifests: &[u8]) {
        let covered = match self.kind {
            Kind::Segment => take_frame(&mut &self.bytes[..]).map(|(_, header_bytes)| header_bytes),
            Kind::Index => Some(BLOCK),
            Kind::Manifest | Kind::Checkpoint => None,
        };
        let Some((sum, rest)) =
            covered.and_then(|it| self.bytes.get(..it)?.split_first_chunk::<4>())
        else {
            return;
        };
        let mut candidates = manifests.windows(8).map(|it| it.try_into().unwrap());
        self.generation = candidates.find(|it| salted(*it, 0, rest).to_le_bytes() == *sum);
    }

    /// As an input has it.
    fn bare(&self) -> Vec<u8> {
        let (mut bare, mut rest) = (Vec::new(), &self.bytes[..]);
        match self.kind {
            Kind::Segment => {
                while let Some((mut frame, _)) = take_frame(&mut rest) {
                    frame[..8].fill(0);
                    if frame[FRAME_FIXED_BYTES] == ECHO {
                        rest = &self.bytes[whole_blocks(self.bytes.len() - rest.len())..];
                    }
                    bare.extend(frame);
                }
            }
            Kind::Index => rest.chunks(BLOCK).for_each(|page| {
                bare.extend(&page[4..PAGE_HEADER_BYTES + usize::from(page[5]) * ROW_BYTES]);
            }),
            Kind::Manifest | Kind::Checkpoint => {
                let (header, contents) = rest.split_at(MIRROR_HEADER_BYTES);
                let length = u32::from_le_bytes(*header.last_chunk().unwrap());
                bare.extend(&contents[..length as usize]);
            }
        }
        bare
    }

    /// The reverse of [`Self::bare`].
    fn sealed(&self, mut bare: &[u8]) -> Vec<u8> {
        let (generation, mut out) = (self.generation.unwrap_or_default(), Vec::new());
        match self.kind {
            Kind::Segment => {
                while let Some((mut frame, header_bytes)) = take_frame(&mut bare) {
                    let checksum = crc32c(&frame[header_bytes..]);
                    mix_in(&mut frame[4..], checksum);
                    let checksum = salted(generation, out.len(), &frame[4..header_bytes]);
                    mix_in(&mut frame, checksum);
                    out.extend(&frame);
                    if frame[FRAME_FIXED_BYTES] == ECHO {
                        out.resize(whole_blocks(out.len()), 0);
                    }
                }
                out.extend(bare);
                out.resize(self.bytes.len(), 0);
            }
            Kind::Index => {
                while let [_, rows, ..] = *bare {
                    let length = bare.len().min(2 + usize::from(rows) * ROW_BYTES);
                    let mut page = [&[0; 4], bare.split_off(..length).unwrap()].concat();
                    page.resize(BLOCK, 0);
                    let checksum = salted(generation, out.len() / BLOCK, &page[4..]);
                    mix_in(&mut page, checksum);
                    out.extend(page);
                }
            }
            Kind::Manifest | Kind::Checkpoint => {
                let (magic_and_version, length) = (&self.bytes[4..12], bare.len() as u32);
                out = [&[0; 4], magic_and_version, &length.to_le_bytes(), bare].concat();
                let checksum = crc32c(&out[4..]);
                mix_in(&mut out, checksum);
                out.resize(whole_blocks(out.len()), 0);
                out.extend_from_within(..);
            }
        }
        out
    }
}

async fn read_batches(log: &Log, offsets: &[(ReplicaId, Range<Offset>)]) -> Option<Vec<Bytes>> {
    let mut batches = Vec::new();
    for &(replica, Range { start: mut from, end }) in offsets {
        while from < end {
            let read = Read { replica, from, end, max_bytes: 1 << 20, whole_first_batch: true };
            let loaded = log.read_each(read).await.ok()?;
            let next = loaded.last()?.extent.end;
            assert!(next > from, "a reader at {from} is sent to {next}");
            from = next;
            batches.extend(loaded.iter().map(|it| Bytes::copy_from_slice(&it.batch)));
        }
    }
    Some(batches)
}

async fn look_up_keys(log: &Log, offsets: &[(ReplicaId, Range<Offset>)]) -> bool {
    let keys = KeyIndex::open(log, |_| None).await;
    let mut lookup = Lookup {
        hash: keys.hash(&[1]),
        replicas: offsets.to_vec(),
        times: Timestamp(i64::MIN)..=Timestamp(i64::MAX),
        older_than: None,
        limit: 9,
    };
    let is_found = !keys.look_up(&mut lookup).await.is_empty();
    // So that most rows are of no use, and the files are read to be rewritten.
    let horizon = Horizon { start: Offset(20), compacted_until: Offset(20) };
    keys.tidy(|_| Some(horizon)).await.is_ok() && is_found
}

/// Says whether all is there.
async fn read_whole(io: Io, image: &Image) -> Option<bool> {
    let mut recovery = Recovery::begin(&io, Path::new(DIRECTORY), image.config.log).await.ok()?;
    replay_into(&mut recovery, &Seats::new(Arc::default()).machines()).await.ok()?;
    let log = recovery.log();
    let are_indexes_sound = log.check_indexes().await.is_empty();
    let has_batches = read_batches(log, &image.offsets).await.is_some();
    Some(are_indexes_sound & has_batches & look_up_keys(log, &image.offsets).await)
}

thread_local! {
    static POOL: Pool = Pool::new(8 << 20);
}

fn open_with(kind: Kind, input: &[u8]) -> bool {
    let Some((&choice, contents)) = input.split_first() else { return false };
    let (simulation, candidates) = (Simulation::new(1), IMAGE.written(kind));
    let chosen = candidates[usize::from(choice & !AS_IT_IS) % candidates.len()];
    let machine = simulation.add_machine();
    directories().iter().for_each(|directory| machine.disk().create_directory(directory));
    IMAGE.files.iter().for_each(|file| machine.disk().create(&file.path, &file.bytes));
    let bytes = if choice & AS_IT_IS == 0 { chosen.sealed(contents) } else { contents.to_vec() };
    machine.disk().create(&chosen.path, &bytes);
    let io = machine.boot(POOL.with(Pool::clone));
    let outcome = simulation.run(&io, PATIENCE, read_whole(io.clone(), &IMAGE));
    assert!(outcome.is_some() || machine.halt_reason().is_some(), "reading never ends");
    outcome.flatten() == Some(true)
}

/// The last file with each extension, and the one before.
fn seeds(kind: Kind) -> Seeds {
    let files = IMAGE.written(kind);
    let is_late = |at: usize| {
        let alike = |later: &&&File| later.path.extension() == files[at].path.extension();
        files[at + 1..].iter().filter(alike).count() < 2
    };
    let seed = |at: usize| [vec![at as u8], files[at].bare()].concat();
    (0..files.len()).filter(|at| is_late(*at)).map(seed).collect()
}

macro_rules! targets {
    ($($kind:ident: $run:ident, $seeds:ident;)+) => {$(
        pub fn $run(input: &[u8]) -> bool {
            open_with(Kind::$kind, input)
        }

        pub fn $seeds() -> Seeds {
            seeds(Kind::$kind)
        }
    )+};
}

targets! {
    Segment: segment, segments;
    Index: index, indexes;
    Manifest: manifest, manifests;
    Checkpoint: checkpoint, checkpoints;
}
