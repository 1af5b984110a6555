//! One queue in one partition: who has which message, and what is given up on. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_record::{Offset, Timestamp};
use ringmq_replica::Progress;

use super::backlog::{Backlog, Tally};
use super::consumers::{Amount, Consumers, Seat, Wish};
use super::{
    Cause, ConsumerId, Glance, HolderId, Outcome, Overflow, QueueError, Resolution, Rules,
};

/// Beyond this many dead letters that wait, messages stay where they are for now.
const MAX_DYING: usize = 1024;

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Moment,
    pub wall: Timestamp,
}

/// What a lease was made for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Consumer(ConsumerId),
    /// It was asked for, and lasts as long as its holder.
    Request,
    Until(Moment),
}

struct Lease {
    message: Glance,
    /// `None` for a dead letter.
    holder: Option<(HolderId, Purpose)>,
}

/// A message on its way to a holder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    pub message: Glance,
    pub deliveries: u16,
}

pub struct Machine {
    rules: Rules,
    pub backlog: Backlog,
    leases: BTreeMap<Offset, Lease>,
    by_holder: BTreeSet<(HolderId, Offset)>,
    by_deadline: BTreeSet<(Moment, Offset)>,
    dying: VecDeque<(Glance, Cause)>,
    consumers: Consumers,
}

impl Machine {
    pub fn new(progress: Progress, rules: Rules) -> Self {
        let (leases, by_holder, by_deadline, dying, consumers) = Default::default();
        let backlog = Backlog::new(progress);
        let mut machine = Self { rules, backlog, leases, by_holder, by_deadline, dying, consumers };
        machine.set_rules(rules);
        machine
    }

    pub fn rules(&self) -> Rules {
        self.rules
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
        self.review_tally();
    }

    /// Says what the log has.
    pub fn set_bounds(&mut self, offsets: Range<Offset>) {
        self.backlog.set_bounds(offsets);
        self.review_tally();
    }

    /// Not every offset has a message, so a queue that may be near its limit has to count them.
    fn review_tally(&mut self) {
        let is_near = |most| self.backlog.tally().is_some() || self.ready() > most / 2;
        let Rules { max_messages, max_bytes, .. } = self.rules;
        self.backlog.keep_tally(max_bytes.is_some() || max_messages.is_some_and(is_near));
    }

    /// The entries that it has in memory.
    pub fn size(&self) -> usize {
        self.backlog.size() + self.leases.len() + self.by_holder.len() + 2 * self.consumers.count()
    }

    /// An offset that has not been read counts as a message.
    pub fn ready_below(&self, end: Offset) -> u64 {
        let unleased = self.backlog.unsettled_below(end).saturating_sub(self.leases.len() as u64);
        let counted = |it: Tally| it.waiting.messages + (end.0 - it.until.0).max(0) as u64;
        self.backlog.tally().map_or(unleased, |tally| counted(tally).min(unleased))
    }

    pub fn ready(&self) -> u64 {
        self.ready_below(self.backlog.end())
    }

    pub fn leased(&self) -> usize {
        self.by_holder.len()
    }

    pub fn consumers(&self) -> usize {
        self.consumers.count()
    }

    pub fn feed(&mut self, offsets: Range<Offset>, messages: &[Glance], window: usize) {
        self.backlog.feed(offsets, messages, window, |offset| self.leases.contains_key(&offset));
    }

    fn lifetime(&self, message: &Glance) -> Option<Duration> {
        let own = message.lifetime.map(|millis| Duration::from_millis(millis.into()));
        own.into_iter().chain(self.rules.lifetime).min()
    }

    fn expiry(&self, message: &Glance) -> Option<Timestamp> {
        self.lifetime(message).map(|lifetime| message.time.after(lifetime))
    }

    fn can_give_up(&self) -> bool {
        self.dying.len() < MAX_DYING
    }

    /// For a message that has been taken out.
    fn give_up(&mut self, message: Glance, cause: Cause) {
        if self.rules.has_dead_letters && !self.backlog.is_settled(&message) {
            self.leases.insert(message.offset, Lease { message, holder: None });
            self.dying.push_back((message, cause));
        } else {
            self.backlog.settle(&message);
        }
    }

    fn is_spent(&self, message: &Glance) -> bool {
        self.rules.max_deliveries.is_some_and(|most| self.backlog.deliveries(message) >= most)
    }

    /// The next message that is fit to be delivered.
    pub fn peek(&mut self, wall: Timestamp) -> Option<Glance> {
        loop {
            let message = self.backlog.heads().next_back()??;
            // One without any time to live is offered once.
            let is_offered = self.lifetime(&message) == Some(Duration::ZERO)
                && self.backlog.deliveries(&message) == 0;
            let cause = match self.expiry(&message) {
                Some(expiry) if expiry <= wall && !is_offered => Cause::Expired,
                _ if self.is_spent(&message) => Cause::TooManyDeliveries,
                _ => return Some(message),
            };
            self.can_give_up().then_some(())?;
            self.backlog.take_out(&message);
            self.give_up(message, cause);
        }
    }

    /// For the message that [`Self::peek`] has given.
    pub fn lease(&mut self, message: Glance, holder: HolderId, purpose: Purpose) -> Grant {
        let deliveries = self.backlog.deliveries(&message).saturating_add(1);
        self.backlog.set_deliveries(&message, deliveries);
        self.backlog.take_out(&message);
        self.hold(message, holder, purpose);
        Grant { message, deliveries }
    }

    fn hold(&mut self, message: Glance, holder: HolderId, purpose: Purpose) {
        self.leases.insert(message.offset, Lease { message, holder: Some((holder, purpose)) });
        self.by_holder.insert((holder, message.offset));
        match purpose {
            Purpose::Consumer(id) => self.consumers.note_leased((holder, id)),
            Purpose::Until(deadline) => drop(self.by_deadline.insert((deadline, message.offset))),
            Purpose::Request => {}
        }
    }

    fn end_lease(&mut self, offset: Offset) -> Option<(Glance, HolderId, Purpose)> {
        let (holder, purpose) = self.leases.get(&offset)?.holder?;
        self.by_holder.remove(&(holder, offset));
        match purpose {
            Purpose::Consumer(id) => self.consumers.note_settled((holder, id)),
            Purpose::Until(deadline) => drop(self.by_deadline.remove(&(deadline, offset))),
            Purpose::Request => {}
        }
        Some((self.leases.remove(&offset)?.message, holder, purpose))
    }

    /// Gives the next message to the consumer whose turn it is.
    pub fn deal(&mut self, wall: Timestamp) -> Option<(Seat, Grant)> {
        let seat @ (holder, id) = self.consumers.next(self.rules.has_single_consumer)?;
        let message = self.peek(wall)?;
        self.consumers.note_sent(seat, &message);
        Some((seat, self.lease(message, holder, Purpose::Consumer(id))))
    }

    pub fn has_hungry_consumer(&self) -> bool {
        self.consumers.next(self.rules.has_single_consumer).is_some()
    }

    pub fn holder_of(&self, offset: Offset) -> Option<HolderId> {
        Some(self.leases.get(&offset)?.holder?.0)
    }

    /// Acts on the lease at `offset`, whoever has it.
    pub fn resolve(&mut self, offset: Offset, resolution: Resolution, now: Moment) {
        let Some((message, holder, purpose)) = self.end_lease(offset) else { return };
        match (resolution, purpose) {
            (Resolution::Accept, _) => self.backlog.settle(&message),
            (Resolution::Reject, _) => self.give_up(message, Cause::Rejected),
            (Resolution::Release, _) if self.is_spent(&message) => {
                self.give_up(message, Cause::TooManyDeliveries);
            }
            (Resolution::Release, _) => self.backlog.put_back(message),
            (Resolution::Unseen, _) => {
                let earlier = self.backlog.deliveries(&message).saturating_sub(1);
                self.backlog.set_deliveries(&message, earlier);
                self.backlog.put_back(message);
            }
            (Resolution::Extend(time), Purpose::Until(_)) => {
                self.hold(message, holder, Purpose::Until(now + time));
            }
            (Resolution::Extend(_), _) => self.hold(message, holder, purpose),
        }
    }

    /// Its work has been done, even if its lease has passed to another since.
    pub fn accept(&mut self, message: &Glance) {
        match self.leases.get(&message.offset) {
            Some(Lease { holder: None, .. }) => return,
            Some(_) => drop(self.end_lease(message.offset)),
            None if self.backlog.is_settled(message) => return,
            None => self.backlog.take_out(message),
        }
        self.backlog.settle(message);
    }

    /// Those of `offsets` that are leased or unsettled. A settled run takes one step, however long.
    fn open_offsets(&self, Range { start, end }: Range<Offset>) -> impl Iterator<Item = Offset> {
        let next = move |from: Offset| {
            let leased = self.leases.range(from..).next().map_or(end, |(offset, _)| *offset);
            Some(leased.min(self.backlog.next_unsettled(from))).filter(|it| *it < end)
        };
        std::iter::successors(next(start), move |offset| next(offset.after(1)))
    }

    /// Does all of them or none. With a `holder`, what is not settled must be leased to it. It is for
    /// queues without priorities or limits.
    pub fn resolve_all(
        &mut self,
        holder: Option<HolderId>,
        resolutions: &[(Range<Offset>, Resolution)],
        now: Moment,
    ) -> Outcome<()> {
        let bare = |offset| Glance {
            offset,
            priority: 0,
            bytes: 0,
            time: Timestamp::NONE,
            lifetime: None,
        };
        self.end_late_leases(now);
        let mut steps = Vec::new();
        for &(ref offsets, resolution) in resolutions {
            let earlier = steps.len();
            for offset in self.open_offsets(offsets.clone()) {
                let is_allowed = match (self.holder_of(offset), holder, resolution) {
                    (Some(known), ..) => holder.is_none_or(|holder| holder == known),
                    // Only what was delivered, so that no client can make a run of each offset.
                    (None, None, Resolution::Accept) => self.backlog.deliveries(&bare(offset)) > 0,
                    (None, ..) => false,
                };
                is_allowed.then_some(()).ok_or(QueueError::NotLeased)?;
                steps.push((offset, resolution));
            }
            let has_settled = ((steps.len() - earlier) as i64) < offsets.end.0 - offsets.start.0;
            if has_settled && !matches!(resolution, Resolution::Accept | Resolution::Reject) {
                return Err(QueueError::NotLeased);
            }
        }
        for (offset, resolution) in steps {
            match resolution {
                Resolution::Accept => self.accept(&bare(offset)),
                _ => self.resolve(offset, resolution, now),
            }
        }
        Ok(())
    }

    fn offsets_of(&self, holder: HolderId) -> Vec<Offset> {
        let own = self.by_holder.range((holder, Offset(0))..=(holder, Offset(i64::MAX)));
        own.map(|(_, offset)| *offset).collect()
    }

    /// A holder says which messages it has. It gets those that nobody else has, and loses any that
    /// never reached it. Its consumers begin afresh. Gives those of them that are refused.
    pub fn attach(
        &mut self,
        holder: HolderId,
        wishes: &[Wish],
        claims: &[(Glance, Option<ConsumerId>)],
        now: Moment,
    ) -> Vec<ConsumerId> {
        let claimed: BTreeSet<_> = claims.iter().map(|(message, _)| message.offset).collect();
        for offset in self.offsets_of(holder) {
            match claimed.contains(&offset) {
                true => {
                    self.end_lease(offset).into_iter().for_each(|it| self.backlog.put_back(it.0))
                }
                false => self.resolve(offset, Resolution::Unseen, now),
            }
        }
        self.set_consumers(holder, &[]);
        let refused = self.set_consumers(holder, wishes);
        for (message, consumer) in claims {
            if !self.leases.contains_key(&message.offset) && !self.backlog.is_settled(message) {
                self.backlog.set_deliveries(message, self.backlog.deliveries(message).max(1));
                self.backlog.take_out(message);
                self.hold(*message, holder, consumer.map_or(Purpose::Request, Purpose::Consumer));
            }
        }
        refused
    }

    /// Gives those that are refused.
    pub fn set_consumers(&mut self, holder: HolderId, wishes: &[Wish]) -> Vec<ConsumerId> {
        let wanted: BTreeSet<_> = wishes.iter().map(|wish| wish.id).collect();
        for id in self.consumers.of(holder).into_iter().filter(|id| !wanted.contains(id)) {
            self.consumers.remove((holder, id));
        }
        let refused = wishes.iter().filter(|wish| !self.consumers.set(holder, **wish));
        let refused = refused.map(|wish| wish.id).collect();
        if self.consumers.count() > 0 {
            self.backlog.note_consumer();
        }
        refused
    }

    pub fn detach(&mut self, holder: HolderId, now: Moment) {
        self.set_consumers(holder, &[]);
        for offset in self.offsets_of(holder) {
            self.resolve(offset, Resolution::Release, now);
        }
    }

    pub fn end_late_leases(&mut self, now: Moment) {
        while let Some(&(_, offset)) = self.by_deadline.first().filter(|(end, _)| *end <= now) {
            self.resolve(offset, Resolution::Release, now);
        }
    }

    /// Gives up on first messages that have expired, or that make the queue too long.
    pub fn sweep(&mut self, wall: Timestamp) {
        while self.can_give_up() {
            let has_expired = |it: &Glance| self.expiry(it).is_some_and(|expiry| expiry <= wall);
            let expired =
                self.backlog.heads().flatten().find(has_expired).map(|it| (it, Cause::Expired));
            let drops = self.rules.overflow == Overflow::DropOldest && self.is_too_long();
            let oldest = self.backlog.heads().next().flatten().filter(|_| drops);
            let Some((message, cause)) = expired.or(oldest.map(|it| (it, Cause::Overflow))) else {
                return;
            };
            self.backlog.take_out(&message);
            self.give_up(message, cause);
        }
    }

    fn allows(&self, Amount { messages, bytes }: Amount) -> bool {
        self.rules.max_messages.is_none_or(|most| messages <= most)
            && self.rules.max_bytes.is_none_or(|most| bytes <= most)
    }

    /// By the messages that it has read.
    pub fn is_too_long(&self) -> bool {
        self.backlog.tally().is_some_and(|tally| !self.allows(tally.waiting))
    }

    /// Whether it would be within its limits with a log that ends at `end`, and `unread_bytes` more.
    pub fn fits(&self, end: Offset, unread_bytes: u64) -> bool {
        let bytes = self.backlog.tally().map_or(0, |it| it.waiting.bytes) + unread_bytes;
        self.allows(Amount { messages: self.ready_below(end), bytes })
    }

    /// When a lease ends or a message expires.
    pub fn next_deadline(&self, Clock { now, wall }: Clock) -> Option<Moment> {
        let expiry = self.backlog.heads().flatten().filter_map(|it| self.expiry(&it)).min();
        let left =
            expiry.filter(|_| self.can_give_up()).map(|it| it.0.saturating_sub(wall.0).max(0));
        let expiry = left.map(|millis| now + Duration::from_millis(millis as u64));
        self.by_deadline.first().map(|(end, _)| *end).into_iter().chain(expiry).min()
    }

    /// Settles all that waits, and says how many that was.
    pub fn purge(&mut self) -> u64 {
        let (count, out) = (self.ready(), self.leases.values().map(|lease| lease.message));
        self.backlog.settle_below(self.backlog.end(), &out.collect::<Vec<_>>());
        count
    }

    pub fn dead_letters(&self) -> impl Iterator<Item = (Glance, Cause)> {
        self.dying.iter().copied()
    }

    /// The first `count` dead letters are stored elsewhere.
    pub fn buried(&mut self, count: usize) {
        for (message, _) in self.dying.drain(..count.min(self.dying.len())) {
            self.leases.remove(&message.offset);
            self.backlog.settle(&message);
        }
    }
}
