//! A shard's buffers: one block-aligned arena for requests, direct I/O, caches and sends.
//!
//! The pool never makes anybody wait: budgets admit work before it allocates. A buffer may be
//! dropped on any thread, which only posts its range to the owner.

mod extents;
mod mapping;

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use bytes::Bytes;

use self::extents::Extents;
use self::mapping::{Mapping, Region};

/// The unit of direct I/O.
pub const BLOCK: usize = 4096;

/// The pool is registered with the ring a chunk at a time, as it grows. Registering faults the
/// chunk in, so a larger one would be a longer pause.
const CHUNK: usize = 4 << 20;

/// The kernel's limit on one ring's registered buffers.
const MAX_CHUNKS: usize = 1 << 14;

/// `length` rounded up to a multiple of [`BLOCK`].
pub const fn whole_blocks(length: usize) -> usize {
    length.next_multiple_of(BLOCK)
}

/// One shard's pool. Cheap to clone.
#[derive(Clone)]
pub struct Pool(Rc<Arena>);

struct Arena {
    mapping: Arc<Mapping>,
    capacity: usize,
    free: RefCell<Extents>,
    used: Cell<usize>,
    /// The end of the last range that has ever been given out.
    reached: Cell<usize>,
    // Holds at most one message for each buffer that was given out.
    returns: (mpsc::Sender<Returned>, mpsc::Receiver<Returned>),
}

enum Returned {
    Arena(Range<usize>),
    Overflow(usize),
}

impl Pool {
    /// A pool that grows up to `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        let capacity = whole_blocks(capacity.max(1));
        let mapping = Mapping::new(capacity);
        mapping.prefer_huge_pages();
        Self(Rc::new(Arena {
            mapping: Arc::new(mapping),
            capacity,
            free: RefCell::new(Extents::new(capacity, CHUNK)),
            used: Cell::new(0),
            reached: Cell::new(0),
            returns: mpsc::channel(),
        }))
    }

    /// A block-aligned buffer of `length` bytes, with whatever it held before.
    ///
    /// When no free range is long enough, the buffer is a mapping of its own until it is dropped.
    pub fn allocate(&self, length: usize) -> Buffer {
        let arena = &*self.0;
        let size = whole_blocks(length.max(1));
        arena.used.set(self.used() + size);
        let range = arena.free.borrow_mut().take(size);
        let in_arena = range.is_some();
        arena.reached.set(arena.reached.get().max(range.as_ref().map_or(0, |range| range.end)));
        let region = match range {
            #[allow(unsafe_code)]
            // SAFETY: `Extents` gives a range out once, and gets it back from the buffer's drop.
            Some(range) => unsafe { Region::part(arena.mapping.clone(), range) },
            None => Region::whole(size),
        };
        Buffer(Memory::Pooled(Loan { region, length, in_arena, owner: arena.returns.0.clone() }))
    }

    /// A buffer for data that never meets the disk directly: a short one comes from the heap.
    pub fn allocate_unaligned(&self, length: usize) -> Buffer {
        if length < BLOCK { Buffer::on_heap(length) } else { self.allocate(length) }
    }

    /// A copy of `bytes` that keeps nothing else alive.
    pub fn copy(&self, bytes: &[u8]) -> Bytes {
        if bytes.len() < BLOCK {
            return Bytes::copy_from_slice(bytes);
        }
        let mut buffer = self.allocate(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer.freeze()
    }

    /// The bytes in buffers that anybody, on any shard, still holds.
    pub fn used(&self) -> usize {
        let arena = &*self.0;
        for returned in arena.returns.1.try_iter() {
            let size = match returned {
                Returned::Overflow(size) => size,
                Returned::Arena(range) => {
                    arena.free.borrow_mut().give_back(range.clone());
                    range.len()
                }
            };
            arena.used.set(arena.used.get() - size);
        }
        arena.used.get()
    }

    /// The chunks that the pool has grown to, in bytes. They stay resident, in use or not.
    pub fn grown(&self) -> usize {
        self.0.reached.get().next_multiple_of(CHUNK).min(self.0.capacity)
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    pub(crate) fn chunk_count(&self) -> usize {
        self.0.capacity.div_ceil(CHUNK).min(MAX_CHUNKS)
    }

    /// The number and addresses of the chunk that holds all of `bytes`.
    pub(crate) fn chunk_of(&self, bytes: &[u8]) -> Option<(usize, Range<usize>)> {
        let base = self.0.mapping.address();
        let start = (bytes.as_ptr() as usize).checked_sub(base)?;
        let number = start / CHUNK;
        let end = ((number + 1) * CHUNK).min(self.0.capacity);
        (number < self.chunk_count() && start + bytes.len() <= end)
            .then(|| (number, base + number * CHUNK..base + end))
    }
}

/// Memory with one owner, whose address does not change when the buffer moves.
pub struct Buffer(Memory);

enum Memory {
    Pooled(Loan),
    Heap(Vec<u8>),
}

struct Loan {
    region: Region,
    length: usize,
    in_arena: bool,
    owner: mpsc::Sender<Returned>,
}

impl Buffer {
    /// A zeroed buffer outside every pool.
    pub fn on_heap(length: usize) -> Self {
        Self(Memory::Heap(vec![0; length]))
    }

    /// Makes the buffer shareable, between shards too.
    pub fn freeze(self) -> Bytes {
        match self.0 {
            Memory::Pooled(loan) => Bytes::from_owner(loan),
            Memory::Heap(bytes) => Bytes::from(bytes),
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Pooled(loan) => loan.as_ref(),
            Memory::Heap(bytes) => bytes,
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Memory::Pooled(loan) => &mut loan.region.bytes_mut()[..loan.length],
            Memory::Heap(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.region.bytes()[..self.length]
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let range = self.region.range();
        let returned =
            if self.in_arena { Returned::Arena(range) } else { Returned::Overflow(range.len()) };
        // An owner that has stopped needs nothing back.
        let _ = self.owner.send(returned);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_dropped_on_another_thread_returns_to_its_owner() {
        let pool = Pool::new(4 * BLOCK);
        let shared = pool.copy(&[7; BLOCK + 1]);
        let address = shared.as_ptr();
        assert_eq!(pool.used(), 2 * BLOCK);
        std::thread::spawn(move || assert_eq!(shared[BLOCK], 7)).join().unwrap();
        assert_eq!(pool.used(), 0);
        assert_eq!(pool.allocate(4 * BLOCK).as_ptr(), address);
    }

    #[test]
    fn a_full_pool_overflows_and_counts_it() {
        let pool = Pool::new(BLOCK);
        let (inside, outside) = (pool.allocate(1), pool.allocate(3 * BLOCK));
        assert!(pool.chunk_of(&inside).is_some() && pool.chunk_of(&outside).is_none());
        assert_eq!(pool.used(), 4 * BLOCK);
        drop(outside);
        assert_eq!(pool.used(), BLOCK);
    }
}
