//! Anonymous memory mappings, and exclusive views of parts of them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// Zeroed, page-aligned address space, which takes memory only where it is touched.
pub(super) struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping is plain memory that gives out no references itself; `Region` does.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Aborts the process, as the global allocator does, when there is no address space left.
    pub fn new(length: usize) -> Self {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: with a null hint the kernel picks addresses that nothing else uses.
        let mapped = unsafe { mmap_anonymous(ptr::null_mut(), length, protection, flags) };
        let start = mapped.ok().and_then(|start| NonNull::new(start.cast()));
        Self { start: start.unwrap_or_else(|| panic!("cannot map {length} bytes")), length }
    }

    pub fn prefer_huge_pages(&self) {
        // SAFETY: the range is this mapping, and the advice does not change its contents.
        // A kernel without huge pages refuses, which costs only speed.
        let _ = unsafe { madvise(self.start.as_ptr().cast(), self.length, Advice::LinuxHugepage) };
    }

    pub fn address(&self) -> usize {
        self.start.as_ptr() as usize
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every `Region` holds the mapping alive, so none is left.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.length) };
    }
}

/// The only view of one range of a mapping.
pub(super) struct Region {
    mapping: Arc<Mapping>,
    range: Range<usize>,
}

impl Region {
    /// All of a new mapping.
    pub fn whole(length: usize) -> Self {
        Self { mapping: Arc::new(Mapping::new(length)), range: 0..length }
    }

    /// # Safety
    /// No other region that overlaps `range` may be read or written while this one is.
    pub unsafe fn part(mapping: Arc<Mapping>, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= mapping.length);
        Self { mapping, range }
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    fn pointer(&self) -> *mut [u8] {
        let start = self.mapping.start.as_ptr().wrapping_add(self.range.start);
        ptr::slice_from_raw_parts_mut(start, self.range.len())
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range is inside a live, initialised mapping and has no other view.
        unsafe { &*self.pointer() }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `self` is borrowed exclusively.
        unsafe { &mut *self.pointer() }
    }
}
