//! The cleaner: the one mechanism behind retention, deletion and compaction.
//!
//! One task keeps watch. It moves starts, surveys the segments and retires the dead ones, all of
//! which is cheap. A second does the paced copying, so that a long compaction never holds back
//! space that costs nothing to free. A third repairs damage, and a fourth looks for it.

mod activity;
mod compaction;
mod key_map;
mod plan;
mod policy;
mod repair;
mod retention;
mod scrub;
mod sieve;
mod spare;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::{Budget, Signal};
use ringmq_log::format::FileNumber;
use ringmq_log::{Fate, ReplicaUsage, RewriteError, StorageError};
use ringmq_record::{Offset, ReplicaId, Timestamp};

pub use self::activity::Activity;

use self::plan::Planner;
pub use self::policy::{CleanerConfig, CompactionPolicy, Policy, ScrubConfig};
use crate::Store;
use crate::pace::Pace;

const LONGEST_TICK: Duration = Duration::from_secs(1);
const SHORTEST_TICK: Duration = Duration::from_millis(100);
/// Surveys take no more than one part in this many of the time, however much is stored.
const SURVEY_SHARE: u32 = 20;
/// As in Kafka, a node that has just started gives records with old timestamps a moment.
const FIRST_CHECK: Duration = Duration::from_secs(30);
/// A retired file waits this long to become a new segment.
const RECYCLING_PATIENCE: Duration = Duration::from_secs(5);
const MIN_ROLL_INTERVAL: Duration = Duration::from_secs(1);
const ERROR_PAUSE: Duration = Duration::from_secs(5);
/// A sort takes up to this many times what it can hold, and reads its segments once for each.
const SORT_PASSES: u64 = 2;

/// What the cleaner knows of one replica. None of it is stored.
#[derive(Default)]
pub(crate) struct Cleaning {
    policy: Option<Rc<Policy>>,
    /// Live bytes at the last survey, and those committed since.
    pub bytes: u64,
    /// The highest start that was proposed.
    pub trimmed_to: Offset,
    sealed: ReplicaUsage,
    /// Since when records have been waiting in the open segment to be compacted.
    unsealed_since: Option<Moment>,
    /// The time of the first batch that had not expired at the last check.
    oldest: Option<Timestamp>,
    next_check: Moment,
    /// The end when the size was last compared with its limit.
    measured_end: Offset,
    compaction_goal: Offset,
    spared_until: Moment,
    /// A queue's start when it was last looked at, and when it is looked at next.
    stuck_at: (Offset, Moment),
}

/// One store's cleaner.
pub struct Cleaner {
    store: Store,
    config: CleanerConfig,
    is_deleted: Box<dyn Fn(ReplicaId) -> bool>,
    pace: Pace,
    /// Held during a rewrite, a compaction or a repair.
    copying: Budget,
    planner: RefCell<Planner>,
    /// What the log's files and the replicas' starts were when the last survey began.
    surveyed: Cell<Option<(u64, u64)>>,
    ticks: Cell<u64>,
    ticked: Signal,
    /// Ends the wait for the next tick.
    prodded: Cell<bool>,
    prod: Signal,
    soonest_expiry: Cell<Option<Timestamp>>,
    activity: RefCell<Activity>,
    shortest_interval: Cell<Duration>,
}

impl Cleaner {
    /// Starts cleaning. A replica that the store does not have is kept, unless it `is_deleted`.
    pub fn start(
        store: &Store,
        config: CleanerConfig,
        is_deleted: impl Fn(ReplicaId) -> bool + 'static,
    ) -> Rc<Self> {
        let cleaner = Rc::new(Self {
            store: store.clone(),
            config,
            is_deleted: Box::new(is_deleted),
            pace: Pace::new(store.io().clone(), config.bytes_per_second),
            copying: Budget::new(1),
            planner: RefCell::new(Planner::new(store.log().segment_bytes())),
            surveyed: Cell::new(None),
            ticks: Cell::new(0),
            ticked: Signal::default(),
            prodded: Cell::new(false),
            prod: Signal::default(),
            soonest_expiry: Cell::new(None),
            activity: RefCell::default(),
            shortest_interval: Cell::new(LONGEST_TICK),
        });
        store.io().spawn(cleaner.clone().watch_forever());
        store.io().spawn(cleaner.clone().copy_forever());
        store.io().spawn(cleaner.clone().repair_forever());
        if let Some(scrub) = config.scrub {
            store.io().spawn(cleaner.clone().scrub_forever(scrub));
        }
        cleaner
    }

    /// Says what a replica keeps from now on.
    pub fn set_policy(&self, id: ReplicaId, policy: Rc<Policy>) {
        let interval = self.check_interval(&policy);
        self.shortest_interval.set(self.shortest_interval.get().min(interval));
        let now = self.store.io().now();
        self.store.with(id, |replica| {
            replica.is_compacted = Some(policy.compaction.is_some());
            let cleaning = &mut replica.cleaning;
            let delay =
                if cleaning.policy.is_some() { Duration::ZERO } else { interval.min(FIRST_CHECK) };
            (cleaning.policy, cleaning.next_check) = (Some(policy), now + delay);
            cleaning.measured_end = Offset::default();
        });
    }

    /// On a disk near its watermark, the cleaner works sooner, faster and for less.
    pub fn set_tight(&self, tight: bool) {
        if !self.pace.tight.replace(tight) && tight {
            self.prodded.set(true);
            self.prod.notify();
        }
    }

    pub fn activity(&self) -> Activity {
        *self.activity.borrow()
    }

    fn is_tight(&self) -> bool {
        self.pace.tight.get() || self.store.log().is_starved()
    }

    /// Whether space is likely to come back within `time`.
    pub fn expects_to_free(&self, time: Duration) -> bool {
        let planner = self.planner.borrow();
        self.activity().is_rewriting
            || self.surveyed.get().is_none_or(|(_, removals)| removals != self.store.removals())
            || !planner.dead().is_empty()
            || planner.next_rewrite(self.store.io().now() + time, true).is_some()
            || self
                .soonest_expiry
                .get()
                .is_some_and(|expiry| expiry <= self.store.now().after(time))
    }

    fn fate(&self, id: ReplicaId) -> Fate {
        let known = self.store.with(id, |replica| {
            let (start, cleaning) = (replica.kept_start(), &replica.cleaning);
            let class = cleaning.policy.as_deref().copied().unwrap_or_default().class();
            Fate { start, class }
        });
        match known {
            Some(fate) => fate,
            None if (self.is_deleted)(id) => Fate::DELETED,
            None => Fate { start: Offset(0), class: Policy::default().class() },
        }
    }

    async fn watch_forever(self: Rc<Self>) {
        let (io, log) = (self.store.io(), self.store.log());
        let (mut next_survey, mut filling) = (io.now(), None);
        loop {
            log.keep_reserve().await;
            self.enforce_retention().await;
            if log.is_starved()
                && let Err(error) = self.store.force_trims().await
            {
                // Without a pause: dead segments may be waiting to make room.
                log.report(format_args!("the cleaner will try again: {error}"));
            }
            let state = Some((log.revision(), self.store.removals()));
            if state != self.surveyed.get() && (self.is_tight() || io.now() >= next_survey) {
                let began = io.now();
                let outcome = self.survey().await;
                next_survey = io.now() + io.now().since(began) * SURVEY_SHARE;
                match outcome {
                    Ok(()) => self.surveyed.set(state),
                    Err(error) => self.pause_after(error).await,
                }
            }
            let dead = self.planner.borrow().dead();
            if !dead.is_empty() {
                self.retire(&dead).await;
            }
            log.release_recycled(if self.is_tight() { Duration::ZERO } else { RECYCLING_PATIENCE })
                .await;
            self.roll_if_due(&mut filling);
            self.ticks.set(self.ticks.get() + 1);
            self.ticked.notify();

            let tick = if self.is_tight() { Duration::ZERO } else { self.shortest_interval.get() };
            let prodded = self.prod.until(|| self.prodded.take());
            io.before(io.now() + tick.max(SHORTEST_TICK), prodded).await;
        }
    }

    async fn retire(&self, dead: &[FileNumber]) {
        self.activity.borrow_mut().is_retiring = true;
        let outcome = self.store.log().retire_dead(dead, |id| self.fate(id).is_deleted()).await;
        self.activity.borrow_mut().is_retiring = false;
        if let Err(error) = outcome {
            return self.pause_after(error).await;
        }
        self.activity.borrow_mut().retired_segments += dead.len() as u64;
        self.planner.borrow_mut().forget(dead);
    }

    async fn survey(&self) -> Result<(), StorageError> {
        let survey = self.store.log().survey(|id| self.fate(id)).await?;
        self.store.update_each(|id, replica| {
            let (usage, cleaning) =
                (survey.replicas.get(&id).copied().unwrap_or_default(), &mut replica.cleaning);
            if usage.sealed_end > cleaning.sealed.sealed_end {
                cleaning.unsealed_since = None;
            }
            (cleaning.sealed, cleaning.bytes) = (usage, usage.sealed_bytes + usage.unsealed_bytes);
        });
        self.planner.borrow_mut().update(survey.segments, self.store.io().now());
        Ok(())
    }

    /// `filling` is the open segment, and when it was first seen to hold batches.
    fn roll_if_due(&self, filling: &mut Option<(FileNumber, Moment)>) {
        let (log, now) = (self.store.log(), self.store.io().now());
        let Some(segment) = log.filling_segment() else { return };
        filling.take_if(|(known, _)| *known != segment);
        let age = now.since(filling.get_or_insert((segment, now)).1);
        let mut due = age >= self.config.roll_after;
        self.store.update_each(|_, replica| {
            let cleaning = &mut replica.cleaning;
            let unsealed = cleaning.bytes - cleaning.sealed.sealed_bytes;
            if let Some(policy) = cleaning.policy.as_ref().and_then(|policy| policy.compaction)
                && unsealed > 0
            {
                let waited = now.since(*cleaning.unsealed_since.get_or_insert(now));
                let is_wanted = waited >= policy.roll_after.min(policy.max_lag)
                    || unsealed >= policy.roll_bytes;
                due |= is_wanted && age >= MIN_ROLL_INTERVAL;
            }
        });
        if due && !log.is_starved() {
            log.roll();
        }
    }

    async fn copy_forever(self: Rc<Self>) {
        let mut seen = 0;
        loop {
            self.ticked.until(|| self.ticks.get() != seen).await;
            seen = self.ticks.get();
            let turn = self.copying.acquire(1).await;
            // A job changes what is live, and the next is planned only once that is surveyed.
            let worked = match self.rewrite().await {
                Ok(rewrote) if rewrote && self.is_tight() => Ok(true),
                Ok(rewrote) => self.thin_out().await.map(|thinned| rewrote || thinned),
                failed => failed,
            };
            let worked = if matches!(worked, Ok(false)) { self.sort().await } else { worked };
            drop(turn);
            match worked {
                Ok(false) => continue,
                Ok(true) => self.prodded.set(true),
                Err(error) => self.pause_after(error).await,
            }
            self.prod.notify();
            let revision = self.store.log().revision();
            self.ticked.until(|| self.surveyed.get().is_some_and(|(at, _)| at >= revision)).await;
        }
    }

    async fn thin_out(&self) -> Result<bool, StorageError> {
        Ok(self.compact().await? | self.sieve().await?)
    }

    /// Copies the next few segments that hold dead batches or are small, and says whether there
    /// were any.
    async fn rewrite(&self) -> Result<bool, StorageError> {
        let now = self.store.io().now();
        let Some(segments) = self.planner.borrow().next_rewrite(now, self.is_tight()) else {
            return Ok(false);
        };
        let is_joining = self.planner.borrow().is_join(&segments);
        self.copy(&segments, is_joining, false).await.map(|()| true)
    }

    /// Copies the next few scattered segments. That frees nothing, so it comes last.
    async fn sort(&self) -> Result<bool, StorageError> {
        let bytes = SORT_PASSES * self.config.sort_bytes as u64;
        let segments = self.planner.borrow().next_sort(self.store.io().now(), bytes);
        let Some(segments) = segments.filter(|_| bytes > 0 && !self.is_tight()) else {
            return Ok(false);
        };
        self.copy(&segments, false, true).await.map(|()| true)
    }

    async fn copy(
        &self,
        segments: &[FileNumber],
        is_joining: bool,
        is_sorting: bool,
    ) -> Result<(), StorageError> {
        let (now, memory) = (self.store.io().now(), self.config.sort_bytes);
        self.activity.replace_with(|was| Activity {
            is_rewriting: true,
            is_joining,
            is_sorting,
            ..*was
        });
        let pace = async |bytes| self.pace.spend(bytes).await;
        let outcome = self.store.log().rewrite(segments, |id| self.fate(id), pace, memory).await;
        self.activity.replace_with(|was| Activity {
            is_rewriting: false,
            is_joining: false,
            is_sorting: false,
            rewrites: was.rewrites + u64::from(outcome.is_ok()),
            joins: was.joins + u64::from(outcome.is_ok() && is_joining),
            sorts: was.sorts + u64::from(outcome.is_ok() && is_sorting),
            ..*was
        });
        match outcome {
            Ok(()) => self.planner.borrow_mut().forget(segments),
            Err(RewriteError::Unreadable(segment)) => self.planner.borrow_mut().spare(segment, now),
            Err(RewriteError::Storage(error)) => return Err(error),
        }
        Ok(())
    }

    /// Nothing was changed, so the cleaner can simply try again.
    async fn pause_after(&self, error: StorageError) {
        self.store.log().report(format_args!("the cleaner will try again: {error}"));
        self.store.io().sleep(ERROR_PAUSE).await;
    }
}
