//! One queue's consumers, and whose turn it is. There is no I/O here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use ringmq_record::Timestamp;
use rkyv::{Archive, Deserialize, Serialize};

use super::{Appetite, ConsumerId, Glance, HolderId};

pub type Seat = (HolderId, ConsumerId);

pub fn seats_of(holder: HolderId) -> RangeInclusive<Seat> {
    (holder, ConsumerId(0))..=(holder, ConsumerId(u64::MAX))
}

/// A count of messages, and of their values' bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Amount {
    pub messages: u64,
    pub bytes: u64,
}

impl Amount {
    pub fn add(&mut self, message: &Glance) {
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + u64::from(message.bytes));
    }

    pub fn remove(&mut self, message: &Glance) {
        self.messages = self.messages.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(message.bytes.into());
    }
}

/// What a consumer's own node says of it.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Wish {
    pub id: ConsumerId,
    pub appetite: Appetite,
    /// Orders the consumers of a queue that serves only one, under any leader.
    pub since: Timestamp,
    /// How much it may have been sent in all. It rises as its client reads.
    pub credit: Amount,
}

struct Consumer {
    wish: Wish,
    unsettled: u32,
    sent: Amount,
    turn: u64,
}

impl Consumer {
    fn has_room(&self) -> bool {
        let Wish { appetite, credit, .. } = self.wish;
        appetite.limit.is_none_or(|limit| self.unsettled < limit)
            && self.sent.messages < credit.messages
            && self.sent.bytes < credit.bytes
    }

    fn rank(&self, seat: Seat) -> Rank {
        (Reverse(self.wish.appetite.priority), self.turn, seat)
    }
}

type Rank = (Reverse<i32>, u64, Seat);

#[derive(Default)]
pub struct Consumers {
    all: BTreeMap<Seat, Consumer>,
    hungry: BTreeSet<Rank>,
    by_seniority: BTreeSet<(Reverse<i32>, Timestamp, Seat)>,
    turns: u64,
}

impl Consumers {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn of(&self, holder: HolderId) -> Vec<ConsumerId> {
        self.all.range(seats_of(holder)).map(|((_, id), _)| *id).collect()
    }

    /// Adds a consumer or changes it, unless it and another are not to be together.
    pub fn set(&mut self, holder: HolderId, wish: Wish) -> bool {
        let seat = (holder, wish.id);
        let mut others = self.all.iter().filter(|(other, _)| **other != seat);
        if others
            .next()
            .is_some_and(|(_, it)| it.wish.appetite.is_exclusive || wish.appetite.is_exclusive)
        {
            return false;
        }
        self.turns += 1;
        let new = Consumer { wish, unsettled: 0, sent: Amount::default(), turn: self.turns };
        let consumer = self.take(seat).map_or(new, |old| Consumer { wish, ..old });
        self.hungry.extend(consumer.has_room().then(|| consumer.rank(seat)));
        self.by_seniority.insert((Reverse(wish.appetite.priority), wish.since, seat));
        self.all.insert(seat, consumer);
        true
    }

    fn take(&mut self, seat: Seat) -> Option<Consumer> {
        let old = self.all.remove(&seat)?;
        self.hungry.remove(&old.rank(seat));
        self.by_seniority.remove(&(Reverse(old.wish.appetite.priority), old.wish.since, seat));
        Some(old)
    }

    pub fn remove(&mut self, seat: Seat) {
        self.take(seat);
    }

    /// Who gets the next message, if anybody has room.
    pub fn next(&self, serves_only_one: bool) -> Option<Seat> {
        match serves_only_one {
            true => {
                self.by_seniority.first().map(|it| it.2).filter(|seat| self.all[seat].has_room())
            }
            false => self.hungry.first().map(|rank| rank.2),
        }
    }

    fn update(&mut self, seat: Seat, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(&seat) else { return };
        let before = consumer.has_room().then(|| consumer.rank(seat));
        change(consumer);
        let after = consumer.has_room().then(|| consumer.rank(seat));
        if before != after {
            before.inspect(|rank| _ = self.hungry.remove(rank));
            self.hungry.extend(after);
        }
    }

    /// It goes to the back, unless it is alone there.
    pub fn note_sent(&mut self, seat: Seat, message: &Glance) {
        self.turns += 1;
        let turn = (self.all.len() > 1).then_some(self.turns);
        self.update(seat, |it| {
            it.sent.add(message);
            it.turn = turn.unwrap_or(it.turn);
        });
    }

    pub fn note_leased(&mut self, seat: Seat) {
        self.update(seat, |it| it.unsettled += 1);
    }

    pub fn note_settled(&mut self, seat: Seat) {
        self.update(seat, |it| it.unsettled = it.unsettled.saturating_sub(1));
    }
}
