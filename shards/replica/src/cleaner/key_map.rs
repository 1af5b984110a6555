//! The last offset of each key, in a fixed amount of memory.

use std::hash::Hasher;

use futures_lite::future::yield_now;
use ringmq_io::{Buffer, Io};
use ringmq_record::Offset;
use siphasher::sip128::{Hasher128, SipHasher13};

/// Keys are told apart by 96 bits of a hash that clients cannot predict. Among a billion keys, the
/// chance that one pass confuses any two is below one in 10^13.
const HASH_BYTES: usize = 12;
/// Then the offset's distance from the base, plus one; zero marks a free slot.
const SLOT_BYTES: usize = HASH_BYTES + 4;
/// Most lookups are of absent keys, which probe nine slots at this load and 23 at 85%.
const MAX_LOAD_PERCENT: usize = 75;
const CLEARED_PER_TURN: usize = 256 << 10;

pub(super) struct KeyMap {
    slots: Buffer,
    hasher: SipHasher13,
    base: Offset,
    room: usize,
}

impl KeyMap {
    /// For up to `keys` keys at offsets from `base`, as far as `max_bytes` allow.
    pub async fn new(io: &Io, base: Offset, keys: usize, max_bytes: usize) -> Self {
        let count = keys.saturating_add(1).saturating_mul(2).min(max_bytes / SLOT_BYTES).max(2);
        let mut slots = io.pool().allocate(count * SLOT_BYTES);
        for part in slots.chunks_mut(CLEARED_PER_TURN) {
            part.fill(0);
            yield_now().await;
        }
        let hasher = SipHasher13::new_with_keys(io.random(), io.random());
        Self { slots, hasher, base, room: count * MAX_LOAD_PERCENT / 100 }
    }

    /// The slot that holds `key`, or the free one where it belongs.
    fn find(&self, key: &[u8]) -> (usize, [u8; HASH_BYTES], u32) {
        let mut hasher = self.hasher;
        hasher.write(key);
        let hash = hasher.finish128();
        let tag = *hash.as_bytes().first_chunk().expect("the hash is longer");
        let slots = self.slots.as_chunks::<SLOT_BYTES>().0;
        let mut at = ((u128::from(hash.h2) * slots.len() as u128) >> 64) as usize;
        loop {
            let distance = u32::from_le_bytes(*slots[at].last_chunk().expect("the slot is longer"));
            if distance == 0 || slots[at][..HASH_BYTES] == tag {
                return (at, tag, distance);
            }
            at = if at + 1 == slots.len() { 0 } else { at + 1 };
        }
    }

    /// Says whether there was room.
    pub fn put(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(distance) = u32::try_from(offset.0 - self.base.0 + 1) else { return false };
        let (at, tag, earlier) = self.find(key);
        let Some(room) = self.room.checked_sub(usize::from(earlier == 0)) else { return false };
        self.room = room;
        let slot = &mut self.slots[at * SLOT_BYTES..][..SLOT_BYTES];
        slot[..HASH_BYTES].copy_from_slice(&tag);
        slot[HASH_BYTES..].copy_from_slice(&distance.to_le_bytes());
        true
    }

    pub fn last_offset(&self, key: &[u8]) -> Option<Offset> {
        self.find(key).2.checked_sub(1).map(|distance| self.base.after(distance))
    }
}
