//! Harms stored files, within the limits of what `docs/storage.md` promises to survive.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringmq_io::BLOCK;

use crate::support::{files, tags};
use crate::workload::Workload;

/// At most this much of an entry comes before its tag: its header and the batch's.
const BYTES_BEFORE_TAG: usize = 200;

impl Workload {
    pub fn damage(&mut self) {
        self.is_pristine = false;
        match self.random.u8(..10) {
            0..3 => self.damage_sealed_segment(),
            3..5 => self.damage_open_segment(),
            5..7 => self.damage_table(".index"),
            7..9 => self.damage_table(".directory"),
            _ => self.damage_one_copy(),
        }
    }

    /// Returns the bytes that it harmed. The first two `kinds` stay within one block.
    fn harm(&mut self, path: &Path, length: usize, kinds: u8) -> Range<usize> {
        let (disk, at) = (self.machine.disk(), self.random.usize(..length.max(1)));
        match self.random.u8(..kinds) % 4 {
            0 => {
                disk.flip_bit(path, at, self.random.u8(..8));
                at..at + 1
            }
            1 => {
                disk.zero_block(path, at);
                at / BLOCK * BLOCK..(at / BLOCK + 1) * BLOCK
            }
            2 => {
                disk.truncate(path, at);
                at..length
            }
            _ => {
                disk.delete(path);
                0..length
            }
        }
    }

    fn harm_segment(&mut self, path: &Path, kinds: u8) {
        let contents = self.machine.disk().read(path);
        let used = contents.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let harmed = self.harm(path, used, kinds);
        let mut model = self.model.borrow_mut();
        for (at, serial) in tags(&contents) {
            // A tag that was harmed before may name anything.
            let Some(length) = model.lengths.get(serial as usize) else { continue };
            let reaches_end = harmed.end >= used;
            if (reaches_end || at < harmed.end + BYTES_BEFORE_TAG) && harmed.start < at + length {
                model.harmed.insert(serial);
            }
        }
    }

    fn segments(&self, sealed: bool) -> Vec<PathBuf> {
        let present = files(self.machine.disk(), ".segment");
        let listed = self.traffic.iter().flat_map(|traffic| traffic.store.log().segments());
        let listed = listed.filter(|segment| segment.sealed == sealed).map(|segment| segment.path);
        listed.filter(|path| present.contains(path)).collect()
    }

    fn damage_sealed_segment(&mut self) {
        let segments = self.segments(true);
        if let Some(path) = self.random.choice(segments) {
            self.harm_segment(&path, 6);
        }
    }

    /// Only once a marker vouches for the last write, and once a segment, to spare the echo.
    fn damage_open_segment(&mut self) {
        if !self.disk_is_sound() || !self.drain() {
            return;
        }
        self.simulation.run_for(Duration::from_secs(2));
        let Some(path) = self.segments(false).into_iter().next() else { return };
        if self.harmed_open_segments.insert(path.clone()) {
            self.harm_segment(&path, 2);
            if self.random.bool() {
                self.crash();
            }
        }
    }

    fn damage_table(&mut self, suffix: &str) {
        let tables = files(self.machine.disk(), suffix);
        let Some(path) = self.random.choice(tables) else { return };
        let length = self.machine.disk().read(&path).len();
        self.harm(&path, length, 4);
        self.model.borrow_mut().indexes_harmed = true;
        // A read in progress may be rebuilding this very file, and need not do so for ever.
        self.model.borrow_mut().fault_periods += 1;
        self.note_disk_faults();
    }

    /// Always the same half, so that the other stays whole.
    fn damage_one_copy(&mut self) {
        let disk = self.machine.disk();
        let mirrored = [files(disk, "manifest"), files(disk, ".checkpoint")].concat();
        let Some(path) = self.random.choice(mirrored) else { return };
        // A checkpoint that is being written has only its first half.
        let contents = disk.read(&path);
        let half = contents.len() / 2;
        if half > 0 && contents[4..8] == contents[half + 4..half + 8] {
            let start = if self.harms_first_copy { 0 } else { half };
            disk.flip_bit(&path, start + self.random.usize(..64), self.random.u8(..8));
        }
    }
}
