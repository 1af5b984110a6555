//! Finding another replica's copy of a batch, which compaction may have left in another state.

use bytes::Bytes;
use ringmq_log::format::Extent;
use ringmq_record::{BatchBuilder, Codec, Offset, ReplicaId, Timestamp, place};

use super::Cleaner;

pub(super) enum NoSpare {
    /// No replica that answers can read the batch.
    Unavailable,
    /// With any of the copies, a deleted key might come back.
    CompactedOtherwise,
}

/// Whether a replica that may have dropped the tombstones below `own` can take the batch of
/// `extent` from one that may have dropped those below `theirs`.
///
/// Other differences are harmless. A record that the copy lacks has a later one of its key, and a
/// record that only the copy has is compacted again.
fn is_interchangeable(extent: Extent, own: Offset, theirs: Offset) -> bool {
    let may_have_deleted_records = own > extent.first.max(theirs);
    let may_lack_tombstones = theirs.min(extent.end) > extent.first.max(own);
    !may_have_deleted_records && !may_lack_tombstones
}

impl Cleaner {
    pub(super) async fn is_held_elsewhere(&self, id: ReplicaId, offset: Offset) -> bool {
        for source in self.store.sources(id) {
            let pulled = self.store.pull(id, source, offset, Some(offset.after(1))).await;
            if pulled.is_ok_and(|chunk| !chunk.header.extents.is_empty()) {
                return true;
            }
        }
        false
    }

    /// A batch to take the place of the one of `extent`, and its greatest timestamp.
    pub(super) async fn find_spare(
        &self,
        id: ReplicaId,
        extent: Extent,
    ) -> Result<(Timestamp, Bytes), NoSpare> {
        let (store, mut failure) = (&self.store, NoSpare::Unavailable);
        for source in store.sources(id) {
            // On every replica an extent ends where its batch did when it was produced.
            let Ok(chunk) = store.pull(id, source, extent.last(), Some(extent.end)).await else {
                continue;
            };
            let Some((theirs, batch)) = chunk.header.extents.first().zip(chunk.payloads.first())
            else {
                continue;
            };
            let inherited = store.with(id, |it| it.holdings.horizon).ok_or(NoSpare::Unavailable)?;
            let dropped = store.log().compaction(id).map_or(Offset(0), |done| done.horizon);
            if !is_interchangeable(extent, inherited.max(dropped), chunk.header.horizon) {
                failure = NoSpare::CompactedOtherwise;
            } else if theirs.end == extent.end {
                return Ok((extent.max_time.max(theirs.max_time), batch.clone()));
            } else if theirs.end > extent.end {
                // Compaction has emptied it there.
                let mut empty = BatchBuilder::new(Codec::None).finish().to_vec();
                let term = store.term_at(id, extent.last()).unwrap_or_default();
                place(&mut empty, extent.last(), term);
                return Ok((extent.max_time, empty.into()));
            }
        }
        Err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn can_take(own: i64, theirs: i64) -> bool {
        let extent = Extent { first: Offset(10), end: Offset(20), max_time: Timestamp(0) };
        is_interchangeable(extent, Offset(own), Offset(theirs))
    }

    #[test]
    fn tombstones_before_the_batch_do_not_matter() {
        assert!(can_take(0, 0) && can_take(10, 0) && can_take(0, 10));
    }

    #[test]
    fn a_copy_must_not_have_records_whose_tombstones_are_gone_here() {
        assert!(!can_take(11, 0) && !can_take(90, 50));
        assert!(can_take(50, 50) && can_take(50, 90));
    }

    #[test]
    fn a_copy_must_have_the_tombstones_that_are_still_owed_here() {
        assert!(!can_take(0, 11) && !can_take(19, 90));
        assert!(can_take(15, 15) && can_take(20, 90));
    }
}
