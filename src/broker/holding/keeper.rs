//! The leader of one holding partition, for one term: its ledger, and the writes that change it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::Signal;
use ringmq_log::Unreadable;
use ringmq_record::{Offset, Sequence, Timestamp};
use ringmq_replica::Completion;

use super::format::{Entry, Event, LaneId, Run, Timer};
use super::journal::{Draft, Journal};
use super::ledger::Ledger;
use super::limits::Limits;
use crate::broker::Broker;
use crate::broker::remote::{Fault, PartitionKey};
use crate::broker::roster::{Officer, Roster};
use crate::broker::routing::Outcome;
use crate::broker::tenure::Tenure;
use crate::cluster::HOLDING_TOPIC;

/// After a failure that may pass.
pub const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The wall clock may jump meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const TOMBSTONES_PER_BATCH: usize = 4096;

pub struct Keeper {
    pub broker: Broker,
    pub index: i32,
    pub tenure: Rc<Tenure>,
    pub journal: Journal,
    pub limits: Limits,
    pub ledger: RefCell<Ledger>,
    /// The lanes that a task is emptying, and since when it has been failing to.
    pub couriers: RefCell<BTreeMap<LaneId, Option<Moment>>>,
    /// No open transaction is to be checked before this.
    pub next_check: Cell<Option<Timestamp>>,
    /// Notified when the ledger or the couriers change.
    pub changed: Signal,
    checkpoint_bytes: Cell<usize>,
}

impl Officer for Keeper {
    const TOPIC: &str = HOLDING_TOPIC;

    fn roster(broker: &Broker) -> &Roster<Self> {
        &broker.0.holding.roster
    }

    /// Reads the ledger, and begins to release what is due.
    async fn load(broker: Broker, index: i32, tenure: Rc<Tenure>) -> Outcome<Rc<Self>> {
        let journal = Journal::new(tenure.clone());
        let (mut ledger, mut damage, mut bytes) = (Ledger::default(), None, 0);
        let tail = journal.find_tail().await?;
        let replaying = tenure.visit(tail, |record| {
            let Some(value) = record.value else { return };
            bytes += value.len();
            match Entry::decode(value) {
                Ok(entry) => ledger.apply(record.offset, entry),
                Err(error) => _ = damage.get_or_insert((record.offset, error)),
            }
        });
        replaying.await?;
        if let Some((offset, error)) = damage {
            return Err(broker.cannot_decode(HOLDING_TOPIC, index, offset, error).into());
        }
        tenure.status()?;
        journal.tail_bytes.set(bytes);
        let (couriers, changed, checkpoint_bytes) = Default::default();
        let keeper = Rc::new(Self {
            limits: Limits::new(broker.memory().limits.holding),
            next_check: Cell::new(Some(Timestamp(0))),
            ledger: ledger.into(),
            broker,
            index,
            journal,
            couriers,
            changed,
            checkpoint_bytes,
            tenure,
        });
        keeper.tenure.spawn(keeper.clone().fire_forever());
        keeper.tenure.spawn(keeper.clone().merge_forever());
        keeper.tenure.spawn(keeper.clone().check_forever());
        Ok(keeper)
    }
}

impl Keeper {
    /// Waits until the wall clock may have reached the time that `next` gives, or that changes.
    pub async fn sleep_until(&self, next: impl Fn() -> Option<Timestamp>) {
        let (io, time) = (self.broker.io(), next());
        let changed = self.changed.until(|| next() != time);
        let Some(time) = time else { return changed.await };
        let left = u64::try_from(time.0.saturating_sub(self.broker.now().0)).unwrap_or(0);
        io.before(io.now() + Duration::from_millis(left).min(LONGEST_SLEEP), changed).await;
    }

    /// Logs a failure, unless the term is over, and waits before the next attempt.
    pub async fn pause_after(&self, what: &str, error: impl Into<Fault>) {
        let fault = error.into();
        if self.tenure.status().is_ok() && !fault.is_about_leadership() {
            let index = self.index;
            let complaint = format!("partition {index} of {HOLDING_TOPIC} cannot {what}: {fault}");
            self.broker.0.peers.complain(complaint);
        }
        self.broker.io().sleep(RETRY_PAUSE).await;
    }

    pub fn draft(&self) -> Outcome<Draft> {
        self.journal.draft(self.ledger.borrow().events)
    }

    /// Appends `entries`, and tombstones for the `finished` messages, as one batch, and applies
    /// them. Gives the offset of the first.
    pub fn record(
        &self,
        entries: Vec<Entry<'_>>,
        finished: impl IntoIterator<Item = Offset>,
    ) -> Outcome<(Offset, Completion)> {
        let mut draft = self.draft()?;
        let first = draft.next;
        for entry in &entries {
            draft.push(entry);
        }
        finished.into_iter().for_each(|offset| draft.bury(offset));
        let completion = self.journal.append(draft)?;
        let mut ledger = self.ledger.borrow_mut();
        (0..).zip(entries).for_each(|(at, entry)| ledger.apply(first.after(at), entry));
        drop(ledger);
        self.changed.notify();
        Ok((first, completion))
    }

    /// Records one event, and the end of some messages.
    pub fn note(
        &self,
        event: Event,
        finished: impl IntoIterator<Item = Offset>,
    ) -> Outcome<Completion> {
        Ok(self.record(vec![Entry::Event(event)], finished)?.1)
    }

    pub fn lane_to(&self, destination: PartitionKey) -> Outcome<LaneId> {
        let known = self.ledger.borrow().lane_of(destination);
        known.or_else(|new| {
            // If this partition was started empty, the destination remembers its earlier lane, and
            // would take messages with the same sequences for retries.
            let first = Sequence(self.broker.io().random() as i32 & i32::MAX);
            let events = [Event::Opened(new, destination), Event::Renumbered(new, first)];
            self.record(events.map(Entry::Event).into(), []).map(|_| new)
        })
    }

    pub fn write_page(&self, timers: &[Timer]) -> Outcome<(Offset, Completion)> {
        let mut draft = self.draft()?;
        let offset = draft.push(&Entry::Page(timers.to_vec()));
        Ok((offset, self.journal.append(draft)?))
    }

    pub fn decode<'a>(&self, offset: Offset, value: &'a [u8]) -> Outcome<Entry<'a>> {
        let refuse = |error| self.broker.cannot_decode(HOLDING_TOPIC, self.index, offset, error);
        Ok(Entry::decode(value).map_err(refuse)?)
    }

    pub async fn read_pages(&self, pages: &[Offset]) -> Outcome<Vec<Vec<Timer>>> {
        let decode = |(value, &page): (Option<bytes::Bytes>, &Offset)| match self
            .decode(page, &value.ok_or(Unreadable(page))?)?
        {
            Entry::Page(timers) => Ok(timers),
            _ => Err(Unreadable(page).into()),
        };
        self.journal.values(pages).await?.into_iter().zip(pages).map(decode).collect()
    }

    /// Bounds the heap, and what the next leader must read. Call it before adding to either.
    pub fn checkpoint_if_due(self: &Rc<Self>) -> Outcome<()> {
        let longest_tail = self.limits.tail_bytes.max(4 * self.checkpoint_bytes.get());
        let is_due = self.ledger.borrow().timers.fresh().len() >= self.limits.fresh_timers
            || self.journal.tail_bytes.get() >= longest_tail;
        if is_due { self.checkpoint() } else { Ok(()) }
    }

    pub fn checkpoint(self: &Rc<Self>) -> Outcome<()> {
        if self.ledger.borrow().timers.fresh().len() > self.limits.fresh_timers / 4 {
            self.write_run()?;
        }
        let mut draft = self.draft()?;
        draft.push(&Entry::Checkpoint(Box::new(self.ledger.borrow().checkpoint())));
        self.checkpoint_bytes.set(draft.bytes);
        drop(self.journal.append(draft)?);
        self.journal.tail_bytes.set(0);
        self.ledger.borrow_mut().events = 0;
        self.send_couriers();
        self.bury_scrap()
    }

    fn write_run(&self) -> Outcome<()> {
        let mut fresh: Vec<_> = self.ledger.borrow().timers.fresh().collect();
        fresh.sort_unstable();
        let mut run = Run::empty();
        let written = fresh
            .chunks(self.limits.page_timers)
            .try_for_each(|page| self.write_page(page).map(|(offset, _)| run.push_page(offset)));
        match written {
            Ok(()) => self.ledger.borrow_mut().timers.replace_fresh(run),
            Err(_) => self.ledger.borrow_mut().timers.scrap.extend(run.spans),
        }
        self.changed.notify();
        written
    }

    /// Only after a checkpoint does no later leader look for the spent pages. A merge still may.
    fn bury_scrap(&self) -> Outcome<()> {
        let timers = &mut self.ledger.borrow_mut().timers;
        if timers.merged.is_none() {
            let pages: Vec<_> = timers.scrap.iter().flat_map(|span| span.offsets()).collect();
            for pages in pages.chunks(TOMBSTONES_PER_BATCH) {
                let mut draft = self.journal.draft(0)?;
                pages.iter().for_each(|page| draft.bury(*page));
                drop(self.journal.append(draft)?);
            }
            timers.scrap.clear();
        }
        Ok(())
    }
}
