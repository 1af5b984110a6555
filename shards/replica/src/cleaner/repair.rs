//! Repair: a damaged batch is replaced with another replica's, by a rewrite of its segment.
//!
//! A replica is given up only for damage that another has been seen not to share. Its group then
//! keeps it until the new one has every offset, from whichever replica can read it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Moment;
use ringmq_log::format::{Extent, FileNumber};
use ringmq_log::{Diagnosis, RewriteError};
use ringmq_record::{Offset, ReplicaId, Timestamp};

use super::Cleaner;
use super::spare::NoSpare;

/// Damage beyond this is forgotten until it is met again.
const MAX_CASES: usize = 1024;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After this many setbacks, a replica is made anew.
const MAX_SETBACKS: u32 = 3;
/// The pause while that goes on.
const UNFIT_PAUSE: Duration = Duration::from_secs(600);
/// The pause after which the log says that no copy is to be had.
const REPORTED_PAUSE: Duration = Duration::from_secs(3);

/// One offset that could not be read.
struct Case {
    due: Moment,
    pause: Duration,
    setbacks: u32,
}

/// What came of one attempt.
enum Attempt {
    Closed,
    /// For the offset to be committed, its segment to be sealed, or room on the disk.
    Waiting,
    NoCopy,
    /// Another replica has the offset, but for this reason it cannot be put in place.
    Setback(&'static str),
}

/// The batches of one replica that a rewrite has replaced.
struct Mended {
    batches: usize,
    first: Offset,
    last: Offset,
}

impl Cleaner {
    pub(super) async fn repair_forever(self: Rc<Self>) {
        let (io, log) = (self.store.io(), self.store.log());
        let mut cases: BTreeMap<(ReplicaId, Offset), Case> = BTreeMap::new();
        loop {
            let suspects = match cases.values().map(|case| case.due).min() {
                Some(due) => io.before(due, log.next_suspects()).await.unwrap_or_default(),
                None => log.next_suspects().await,
            };
            for suspect in suspects {
                let case = Case { due: io.now(), pause: FIRST_PAUSE, setbacks: 0 };
                if cases.len() < MAX_CASES {
                    cases.entry(suspect).or_insert(case);
                }
            }
            for ((id, offset), mut case) in std::mem::take(&mut cases) {
                if log.is_stopping() {
                    return;
                }
                if case.due > io.now() || self.pursue(id, offset, &mut case).await {
                    cases.insert((id, offset), case);
                }
            }
        }
    }

    /// Says whether the case stays open.
    async fn pursue(&self, id: ReplicaId, offset: Offset, case: &mut Case) -> bool {
        let (log, mut pause) = (self.store.log(), case.pause);
        match self.attempt_repair(id, offset).await {
            Attempt::Closed => return false,
            Attempt::NoCopy if pause >= REPORTED_PAUSE => log.report(format_args!(
                "{:?}: no replica that is up can supply offset {offset} of replica {id}, so the \
                 damage is kept until one can",
                log.directory()
            )),
            Attempt::NoCopy | Attempt::Waiting => {}
            Attempt::Setback(reason) => {
                case.setbacks += 1;
                if case.setbacks >= MAX_SETBACKS {
                    let reason = format!("offset {offset} is damaged, and {reason}");
                    self.store.declare_unfit(id, &reason);
                    pause = UNFIT_PAUSE;
                }
            }
        }
        (case.due, case.pause) = (self.store.io().now() + pause, (2 * pause).min(LONGEST_PAUSE));
        true
    }

    async fn attempt_repair(&self, id: ReplicaId, offset: Offset) -> Attempt {
        let log = self.store.log();
        let known = self.store.with(id, |replica| {
            let is_alone = replica.state.membership.members.len() <= 1;
            (replica.state.offsets(), is_alone)
        });
        let Some((offsets, false)) = known else { return Attempt::Closed };
        if offset < offsets.start {
            return Attempt::Closed;
        }
        if offset >= offsets.end {
            return Attempt::Waiting;
        }
        let (extent, segment, is_sealed) = match log.diagnose(id, offset).await {
            Diagnosis::Sound => return Attempt::Closed,
            Diagnosis::Batch { extent, segment, is_sealed } => (extent, segment, is_sealed),
            Diagnosis::Unindexed if self.is_held_elsewhere(id, offset).await => {
                return Attempt::Setback("no index says where it was");
            }
            Diagnosis::Unindexed => return Attempt::NoCopy,
        };
        // A rewrite that must fail is not begun.
        match self.find_spare(id, extent).await {
            Ok(_) if is_sealed => self.mend(segment).await,
            Ok(_) => {
                if log.filling_segment() == Some(segment) && !log.is_starved() {
                    log.roll();
                }
                Attempt::Waiting
            }
            Err(NoSpare::Unavailable) => Attempt::NoCopy,
            Err(NoSpare::CompactedOtherwise) => {
                Attempt::Setback("the other replicas have dropped other tombstones than this one")
            }
        }
    }

    async fn mend(&self, segment: FileNumber) -> Attempt {
        let (log, mended) = (self.store.log(), RefCell::new(BTreeMap::new()));
        let spare = async |id, extent: Extent| -> Option<(Timestamp, Bytes)> {
            let spare = self.find_spare(id, extent).await.ok()?;
            let mut mended = mended.borrow_mut();
            let (first, last) = (extent.first, extent.last());
            let tally = mended.entry(id).or_insert(Mended { batches: 0, first, last });
            (tally.batches, tally.last) = (tally.batches + 1, last);
            Some(spare)
        };
        let pace = async |bytes| self.pace.spend(bytes).await;
        let turn = self.copying.acquire(1).await;
        let outcome = log.mend(&[segment], |id| self.fate(id), pace, spare).await;
        drop(turn);
        match outcome {
            Ok(()) => self.planner.borrow_mut().forget(&[segment]),
            Err(RewriteError::Unreadable(_)) => {
                return Attempt::Setback("its segment has other damage that cannot be repaired");
            }
            Err(RewriteError::Storage(error)) => {
                log.report(format_args!("the repair will be tried again: {error}"));
                return Attempt::Waiting;
            }
        }
        for (id, Mended { batches, first, last }) in mended.take() {
            tracing::warn!(
                "repaired segment {segment} of {:?} from other replicas: {batches} batches of \
                 replica {id}, within offsets {first} to {last}",
                log.directory()
            );
            self.activity.borrow_mut().repaired_batches += batches as u64;
            self.store.with(id, |replica| replica.cleaning.spared_until = Moment::default());
        }
        // The cleaner may have moved the batch meanwhile, so only another look closes the case.
        Attempt::Waiting
    }
}
