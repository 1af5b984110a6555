//! One queue at its partition's leader, for one term: the I/O around its [`Machine`].

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use ringmq_io::Moment;
use ringmq_io::sync::{Budget, Permit, Signal};
use ringmq_record::{Offset, Record};
use ringmq_replica::{AppendError, Change, Completion, Progress, Settlement, Status, Watch};

use super::admission::Admitted;
use super::machine::{Clock, Grant, Machine};
use super::protocol::SESSION_TIMEOUT;
use super::reader::{Reader, WINDOW};
use super::sessions::Attachment;
use super::{Depth, HolderId, Outcome, QueueError, Rules, Subscription};
use crate::broker::remote::PartitionKey;
use crate::broker::tenure::Tenure;
use crate::broker::{Broker, PartitionError};

/// One of a machine's entries, in a half-empty B-tree.
pub const ENTRY_BYTES: usize = 112;
pub const QUEUE_BYTES: usize = 4 << 10;
/// While nobody consumes, only the first few messages are kept in memory.
const IDLE_WINDOW: usize = 4;
/// A deep queue counts its messages this many reads at a time, and serves others in between.
const SKIMS_PER_TURN: usize = 64;
/// What nobody waits for is stored this often: first deliveries, expiry and the start.
const CHORE_INTERVAL: Duration = Duration::from_millis(200);
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A new leader gives the holders of leases this long to reclaim them.
const RECLAIM_TIME: Duration = Duration::from_millis(500);
/// One that the metadata does not describe is put away after this long without use.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// The wall clock may jump meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub struct Queue {
    pub broker: Broker,
    pub key: PartitionKey,
    pub subscription: Subscription,
    pub tenure: Rc<Tenure>,
    pub machine: RefCell<Machine>,
    pub attachments: RefCell<BTreeMap<HolderId, Attachment>>,
    pub reader: Reader,
    /// Notified when it has caught up.
    pub changed: Signal,
    pub last_used: Cell<Moment>,
    /// An earlier leader may have delivered what is below this, without a trace.
    pub doubtful_until: Offset,
    /// Until then, the consumers of an earlier leader may still turn up.
    settling_until: Cell<Moment>,
    deals_from: Moment,
    pub admitted: RefCell<Admitted>,
    /// Held while it catches up.
    pub turn: Budget,
    is_stirred: Cell<bool>,
    stirred: Signal,
    pub is_burying: Cell<bool>,
    memory: RefCell<Permit>,
}

impl From<PartitionError> for QueueError {
    fn from(error: PartitionError) -> Self {
        match error {
            PartitionError::Append(error) => error.into(),
            PartitionError::Unreadable(error) => Self::Unreadable(error.0),
            _ => Self::NotLeader,
        }
    }
}

impl From<AppendError> for QueueError {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::NotLeader | AppendError::UnknownReplica => Self::NotLeader,
            _ => Self::Unavailable,
        }
    }
}

impl Queue {
    /// `is_stored` says that an earlier leader has made `progress`.
    pub fn start(
        broker: &Broker,
        (key, subscription): (PartitionKey, Subscription),
        tenure: Rc<Tenure>,
        (progress, is_stored): (Progress, bool),
        rules: Rules,
    ) -> Outcome<Rc<Self>> {
        let (now, end) = (broker.io().now(), tenure.status()?.log_end);
        let machine = Machine::new(progress, rules);
        let is_awaited = subscription.is_standing() && !broker.metadata().is_alone();
        let waits = is_awaited && machine.backlog.may_have_leases();
        let (attachments, changed, admitted, is_stirred, stirred, is_burying) = Default::default();
        let queue = Rc::new(Self {
            broker: broker.clone(),
            machine: machine.into(),
            reader: Reader::new(key),
            last_used: Cell::new(now),
            doubtful_until: if is_stored { end } else { Offset(0) },
            settling_until: Cell::new(if is_awaited { now + SESSION_TIMEOUT } else { now }),
            deals_from: if waits { now + RECLAIM_TIME } else { now },
            turn: Budget::new(1),
            memory: broker.0.queues.entries.overdraw(QUEUE_BYTES).into(),
            key,
            subscription,
            tenure,
            attachments,
            changed,
            admitted,
            is_stirred,
            stirred,
            is_burying,
        });
        queue.tenure.spawn(queue.clone().work_forever());
        Ok(queue)
    }

    pub fn clock(&self) -> Clock {
        Clock { now: self.broker.io().now(), wall: self.broker.now() }
    }

    pub fn stir(&self) {
        self.is_stirred.set(true);
        self.stirred.notify();
    }

    /// Waits while the holders of an earlier leader's leases may reclaim them.
    pub async fn until_dealing(&self) {
        if self.broker.io().now() < self.deals_from {
            self.broker.io().sleep_until(self.deals_from).await;
        }
    }

    /// Its consumers have found it.
    pub fn note_settled_in(&self) {
        self.settling_until.set(self.broker.io().now());
    }

    /// How many more messages may be leased. Every queue may have one.
    pub fn room(&self, machine: &Machine) -> usize {
        let entries = &self.broker.0.queues.entries;
        self.memory.borrow_mut().resize(QUEUE_BYTES + machine.size() * ENTRY_BYTES);
        // No queue takes all that the others have left.
        (entries.available() / (8 * ENTRY_BYTES)).max(usize::from(machine.leased() == 0))
    }

    /// How many messages of each priority may be in memory. Leases need that memory more.
    fn window(&self, machine: &Machine) -> usize {
        let priorities = machine.backlog.progress().lanes.len();
        (2 * self.room(machine) / priorities).clamp(IDLE_WINDOW, WINDOW)
    }

    /// Reads, deals and sweeps as far as is committed now. `serve` has the first pick of each read.
    pub async fn catch_up(&self, mut serve: impl FnMut(&mut Machine, Clock)) -> Outcome<Status> {
        let _turn = self.turn.acquire(1).await;
        let (mut status, mut has_read) = (self.status()?, false);
        let (goal, mut skims) = (status.stable_end, 0);
        loop {
            let (unread, uncounted, window) = {
                let (machine, clock) = (&mut *self.machine.borrow_mut(), self.clock());
                machine.set_bounds(status.start..goal);
                machine.end_late_leases(clock.now);
                // Until then, what seems to wait may be with a consumer.
                if clock.now >= self.deals_from {
                    serve(machine, clock);
                    self.deal(machine, clock);
                    machine.sweep(clock.wall);
                }
                let is_wanted =
                    has_read || machine.consumers() > 0 || !self.subscription.is_standing();
                (
                    machine.backlog.next_read(),
                    machine.backlog.next_count(),
                    if is_wanted { self.window(machine) } else { IDLE_WINDOW },
                )
            };
            let Some(from) = unread.or(uncounted) else { break };
            skims += usize::from(unread.is_none());
            // Offsets bound the number of messages meanwhile, but nothing bounds their bytes.
            if skims > SKIMS_PER_TURN && self.machine.borrow().rules().max_bytes.is_none() {
                self.stir();
                break;
            }
            self.broker.io().share_time().await;
            let read = match unread {
                Some(_) => self.reader.read(&self.broker, from..goal).await,
                None => self.reader.skim(&self.broker, from..goal).await,
            };
            (status, has_read) = (self.status()?, true);
            match read {
                Ok((offsets, messages)) => {
                    let machine = &mut *self.machine.borrow_mut();
                    machine.feed(offsets, &messages, window);
                    if let Some(tally) = machine.backlog.tally() {
                        self.admitted.borrow_mut().note_counted(tally.until);
                    }
                }
                Err(_) if from < status.start => {}
                Err(error) => return Err(error),
            }
        }
        self.admitted.borrow_mut().note_counted(goal);
        self.reader.forget_unless_paid();
        self.changed.notify();
        Ok(Status { end: if goal == status.stable_end { status.end } else { goal }, ..status })
    }

    pub fn status(&self) -> Outcome<Status> {
        self.tenure.status().ok().filter(|_| !self.tenure.is_over()).ok_or(QueueError::NotLeader)
    }

    fn deal(&self, machine: &mut Machine, clock: Clock) {
        let attachments = self.attachments.borrow();
        for _ in 0..self.room(machine) {
            let Some(((holder, consumer), grant)) = machine.deal(clock.wall) else { return };
            attachments[&holder].post(self, (holder, consumer), grant);
            self.last_used.set(clock.now);
        }
    }

    pub fn is_redelivered(&self, grant: &Grant) -> bool {
        grant.deliveries > 1 || grant.message.offset < self.doubtful_until
    }

    /// `None` if retention has taken it.
    pub async fn load<T>(&self, offset: Offset, look: impl Fn(&Record) -> T) -> Outcome<Option<T>> {
        if let Some(found) = self.reader.with_record(offset, &look) {
            return Ok(found);
        }
        let read = self.reader.read(&self.broker, offset..self.status()?.stable_end).await;
        // So that it lets go of what was read.
        self.stir();
        match read {
            Ok(_) => Ok(self.reader.with_record(offset, look).flatten()),
            Err(_) if offset < self.status()?.start => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn store(
        &self,
        change: Option<Change>,
    ) -> (Result<Completion, AppendError>, Option<Change>) {
        let (Tenure { place, term, .. }, store) =
            (&*self.tenure, self.broker.store(self.tenure.place));
        let settlement = change.map(|change| Settlement(self.subscription.key(), change));
        (store.settle(place.replica, *term, settlement.as_ref()), settlement.map(|it| it.1))
    }

    /// Stores what has changed. It completes once all so far is committed.
    pub fn save(&self) -> Outcome<Completion> {
        let backlog = &mut self.machine.borrow_mut().backlog;
        let change = backlog.has_unsaved().then(|| Change::Advance(backlog.take_unsaved()));
        let (stored, change) = self.store(change);
        if let (Err(_), Some(Change::Advance(unsaved))) = (&stored, change) {
            backlog.restore_unsaved(unsaved);
        }
        Ok(stored?)
    }

    pub fn depth(&self) -> Outcome<Depth> {
        let (machine, status) = (self.machine.borrow(), self.status()?);
        Ok(Depth {
            subscription: self.subscription.clone(),
            start: machine.backlog.progress().start(),
            ready: machine.ready_below(status.stable_end),
            leased: machine.leased() as u64,
            consumers: machine.consumers() as u32,
            oldest: machine.backlog.heads().flatten().map(|message| message.time).min(),
        })
    }

    /// When it is to be deleted or put away, unless it is used before.
    pub fn end_of_use(&self) -> Option<Moment> {
        let machine = self.machine.borrow();
        let Rules { unused_for, ends_with_consumers, .. } = machine.rules();
        if !self.subscription.is_standing() {
            let is_idle = machine.leased() == 0 && !machine.backlog.has_unsaved();
            return is_idle.then(|| self.last_used.get() + IDLE_TIME);
        }
        let is_abandoned = ends_with_consumers && machine.backlog.progress().has_had_consumers;
        let left = if is_abandoned { Some(Duration::ZERO) } else { unused_for };
        let left = left.filter(|_| self.key.index == 0 && machine.consumers() == 0)?;
        Some((self.last_used.get() + left).max(self.settling_until.get()))
    }

    /// Deletes a queue whose time has come, or puts it away.
    pub async fn end_if_unused(&self) {
        if self.end_of_use().is_some_and(|end| end <= self.broker.io().now()) {
            match self.subscription.is_standing() {
                true => self.broker.retire_queue(self.key.topic, self.subscription.clone()).await,
                false => self.broker.close_queue(self),
            }
        }
    }

    async fn work_forever(self: Rc<Self>) {
        let (io, store) = (self.broker.io(), self.broker.store(self.tenure.place));
        let mut next_chores = io.now();
        loop {
            self.is_stirred.set(false);
            let status = match self.catch_up(|_, _| {}).await {
                Ok(status) => status,
                Err(QueueError::NotLeader) => return self.broker.close_queue(&self),
                Err(error) => {
                    self.complain(error);
                    io.sleep(RETRY_PAUSE).await;
                    continue;
                }
            };
            self.bury_soon();
            if io.now() >= next_chores && self.has_chores(status) {
                next_chores = io.now() + CHORE_INTERVAL;
                self.do_chores(status);
            }
            self.end_if_unused().await;

            let clock = self.clock();
            let deadlines = [
                self.machine
                    .borrow()
                    .next_deadline(clock)
                    .map(|it| it.max(self.deals_from).min(clock.now + LONGEST_SLEEP)),
                self.has_chores(status).then_some(next_chores),
                self.end_of_use()
                    .map(|end| if end > clock.now { end } else { clock.now + RETRY_PAUSE }),
                (self.deals_from > clock.now).then_some(self.deals_from),
            ];
            let watch = Watch::new(1);
            store.watch(self.tenure.place.replica, status.end, &watch);
            let news = or(watch.wait(), self.stirred.until(|| self.is_stirred.get()));
            match deadlines.into_iter().flatten().min() {
                Some(deadline) => io.before(deadline, news).await.unwrap_or_default(),
                None => news.await,
            }
            io.share_time().await;
        }
    }

    fn can_trim(&self, status: Status) -> Option<Offset> {
        let start = self.machine.borrow().backlog.progress().start();
        (self.subscription == Subscription::Owner && start > status.start).then_some(start)
    }

    fn has_chores(&self, status: Status) -> bool {
        let machine = self.machine.borrow();
        // Only the lack of memory leaves a consumer with room beside a message.
        let is_starved = machine.has_hungry_consumer() && machine.backlog.heads().next().is_some();
        is_starved
            || machine.backlog.has_unsaved()
            || self.reader.is_holding()
            || self.can_trim(status).is_some()
    }

    /// What fails is tried again.
    fn do_chores(&self, status: Status) {
        let has_unsaved = self.machine.borrow().backlog.has_unsaved();
        let is_saved = !has_unsaved || self.save().is_ok();
        // A start that is ahead of the settlements blurs the count, so only a full disk is worth it.
        let is_starved = self.broker.store(self.tenure.place).log().is_starved();
        if let Some(start) = self.can_trim(status).filter(|_| is_saved || is_starved) {
            self.broker.store(self.tenure.place).trim(self.tenure.place.replica, start).ok();
        }
        if self.broker.io().now().since(self.last_used.get()) >= CHORE_INTERVAL {
            self.reader.forget();
        }
    }

    pub fn complain(&self, error: impl std::fmt::Display) {
        let metadata = self.broker.metadata();
        let topic = metadata.topic_by_id(self.key.topic).map_or("", |topic| topic.name());
        let index = self.key.index;
        let complaint = format!("a queue in partition {index} of {topic} is held up: {error}");
        self.broker.0.peers.complain(complaint);
    }
}
