//! The messages of one queue that wait. Only the first of each priority are in memory; the rest are
//! found by reading on. There is no I/O here.

use std::collections::BTreeMap;
use std::ops::Range;

use ringmq_record::Offset;
use ringmq_replica::{Lane, Progress};

use super::Glance;
use super::consumers::Amount;

struct Cursor {
    /// The log has been read up to here.
    next: Offset,
    ready: BTreeMap<Offset, Glance>,
}

/// The messages that wait below `until`.
#[derive(Clone, Copy)]
pub struct Tally {
    pub until: Offset,
    pub waiting: Amount,
}

impl Tally {
    fn beginning_at(until: Offset) -> Self {
        Self { until, waiting: Amount::default() }
    }
}

pub struct Backlog {
    /// As it will be once `unsaved` is committed.
    progress: Progress,
    unsaved: Progress,
    /// By priority.
    cursors: Vec<Cursor>,
    /// Only a queue with a limit keeps one, as that takes reading all of it.
    tally: Option<Tally>,
    /// Of what is committed.
    end: Offset,
}

impl Backlog {
    pub fn new(progress: Progress) -> Self {
        let cursor = |_| Cursor { next: Offset(0), ready: BTreeMap::new() };
        let cursors = progress.lanes.values().map(cursor).collect();
        Self { progress, unsaved: Progress::default(), cursors, tally: None, end: Offset(0) }
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn has_unsaved(&self) -> bool {
        self.unsaved != Progress::default()
    }

    pub fn take_unsaved(&mut self) -> Progress {
        std::mem::take(&mut self.unsaved)
    }

    /// For a change that could not be stored. Nothing may have happened since it was taken.
    pub fn restore_unsaved(&mut self, unsaved: Progress) {
        self.unsaved = unsaved;
    }

    pub fn note_consumer(&mut self) {
        self.unsaved.has_had_consumers |=
            !std::mem::replace(&mut self.progress.has_had_consumers, true);
    }

    /// The entries that it has in memory.
    pub fn size(&self) -> usize {
        let runs = self.progress.lanes.values().map(|lane| lane.settled.runs().len());
        runs.chain(self.cursors.iter().map(|it| it.ready.len())).sum::<usize>()
            + self.progress.deliveries.len()
    }

    /// How many offsets below `end` are not settled.
    pub fn unsettled_below(&self, end: Offset) -> u64 {
        (end.0 as u64).saturating_sub(self.progress.removed)
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn tally(&self) -> Option<Tally> {
        self.tally
    }

    pub fn keep_tally(&mut self, is_wanted: bool) {
        let new = || Tally::beginning_at(self.progress.start());
        self.tally = is_wanted.then(|| self.tally.unwrap_or_else(new));
    }

    /// The first offset from `from` on that some priority has not settled.
    pub fn next_unsettled(&self, from: Offset) -> Offset {
        let lanes = self.progress.lanes.values();
        lanes.map(|lane| lane.settled.next_missing(from)).min().unwrap_or(from)
    }

    fn level(&self, message: &Glance) -> u8 {
        message.priority.min((self.cursors.len() - 1) as u8)
    }

    fn lane(&self, level: u8) -> &Lane {
        &self.progress.lanes[&level]
    }

    pub fn is_settled(&self, message: &Glance) -> bool {
        self.lane(self.level(message)).settled.contains(message.offset)
    }

    /// Gives how many of them were not settled in that lane before.
    fn mark(&mut self, level: u8, offsets: Range<Offset>) -> u64 {
        let new = self.progress.lanes.entry(level).or_default().settled.insert(offsets.clone());
        if new > 0 {
            self.unsaved.lanes.entry(level).or_default().settled.insert(offsets);
        }
        new
    }

    fn count_removed(&mut self, count: u64) {
        if count > 0 {
            self.progress.removed += count;
            self.unsaved.removed = self.progress.removed;
        }
    }

    /// For a message that has been taken out.
    pub fn settle(&mut self, message: &Glance) {
        let new = self.mark(self.level(message), message.offset..message.offset.after(1));
        self.count_removed(new);
        self.forget_deliveries(message.offset);
    }

    fn forget_deliveries(&mut self, offset: Offset) {
        if self.progress.deliveries.remove(&offset).is_some() {
            self.unsaved.deliveries.insert(offset, None);
        }
    }

    pub fn deliveries(&self, message: &Glance) -> u16 {
        let counted = self.progress.deliveries.get(&message.offset).copied().flatten();
        counted.unwrap_or_else(|| {
            (message.offset < self.lane(self.level(message)).leased_until).into()
        })
    }

    pub fn set_deliveries(&mut self, message: &Glance, count: u16) {
        let (level, end) = (self.level(message), message.offset.after(1));
        if self.lane(level).leased_until < end {
            for progress in [&mut self.progress, &mut self.unsaved] {
                progress.lanes.entry(level).or_default().leased_until = end;
            }
        }
        match count {
            1 => self.forget_deliveries(message.offset),
            _ => [&mut self.progress, &mut self.unsaved].into_iter().for_each(|progress| {
                progress.deliveries.insert(message.offset, Some(count));
            }),
        }
    }

    /// Whether a leader before this one may have left messages with consumers.
    pub fn may_have_leases(&self) -> bool {
        self.progress
            .lanes
            .values()
            .any(|lane| lane.settled.next_missing(Offset(0)) < lane.leased_until)
    }

    /// Says what the log has. What retention has taken is done with.
    pub fn set_bounds(&mut self, Range { start, end }: Range<Offset>) {
        self.end = end;
        if self.progress.start() < start {
            self.settle_below(start, &[]);
        }
        // With several priorities, that may count too few.
        self.count_removed((self.progress.start().0 as u64).saturating_sub(self.progress.removed));
        self.tally.iter_mut().for_each(|tally| tally.until = tally.until.max(start));
        for (level, cursor) in self.cursors.iter_mut().enumerate() {
            cursor.next = self.progress.lanes[&(level as u8)].settled.next_missing(cursor.next);
        }
    }

    /// Settles all below `end` but for the `spared`, which are sorted and have been taken out.
    pub fn settle_below(&mut self, end: Offset, spared: &[Glance]) {
        let kept = spared.iter().filter(|it| it.offset < end && !self.is_settled(it)).count();
        let mut new = 0;
        for level in (0..self.cursors.len()).map(|level| level as u8) {
            let own = spared.iter().filter(|it| self.level(it) == level && it.offset < end);
            let mut from = Offset(0);
            for gap in own.map(|it| it.offset).chain([end]).collect::<Vec<_>>() {
                new += self.mark(level, from..gap);
                from = gap.after(1);
            }
            let cursor = &mut self.cursors[usize::from(level)];
            (cursor.ready, cursor.next) = (cursor.ready.split_off(&end), cursor.next.max(end));
        }
        // Lanes settle each other's offsets, so with several their sum says nothing.
        let below = (end.0 as u64 - kept as u64).saturating_sub(self.progress.removed);
        self.count_removed(if self.cursors.len() == 1 { new } else { below });
        let counted = self.progress.deliveries.range(..end).map(|(offset, _)| *offset);
        let is_spared =
            |offset: &Offset| spared.binary_search_by_key(offset, |it| it.offset).is_ok();
        for offset in counted.filter(|it| !is_spared(it)).collect::<Vec<_>>() {
            self.forget_deliveries(offset);
        }
        self.tally = self.tally.map(|_| Tally::beginning_at(end));
    }

    /// Where it has to read on before it knows its first message of every priority.
    pub fn next_read(&self) -> Option<Offset> {
        let empty = self.cursors.iter().rev().filter(|it| it.ready.is_empty());
        empty.map(|it| it.next).find(|next| *next < self.end)
    }

    /// Where it has to read on before its tally is complete.
    pub fn next_count(&self) -> Option<Offset> {
        self.tally.map(|it| it.until).filter(|until| *until < self.end)
    }

    /// Takes in the messages of a read over `offsets`, up to `window` for each priority. Those that
    /// are `out` are leased.
    pub fn feed(
        &mut self,
        offsets: Range<Offset>,
        messages: &[Glance],
        window: usize,
        is_out: impl Fn(Offset) -> bool,
    ) {
        if let Some(Tally { until, mut waiting }) =
            self.tally.filter(|it| offsets.contains(&it.until))
        {
            let waits =
                |it: &&Glance| it.offset >= until && !self.is_settled(it) && !is_out(it.offset);
            messages.iter().filter(waits).for_each(|it| waiting.add(it));
            self.tally = Some(Tally { until: offsets.end, waiting });
        }
        for at in 0..self.cursors.len() {
            let (level, mut next, mut end) = (at as u8, self.cursors[at].next, offsets.end);
            if !offsets.contains(&next) {
                continue;
            }
            let unread = &messages[messages.partition_point(|it| it.offset < next)..];
            let mut others = 0;
            for message in unread {
                if self.level(message) != level {
                    others += u64::from(!self.lane(level).settled.contains(message.offset));
                    continue;
                }
                if self.cursors[at].ready.len() >= window {
                    end = message.offset;
                    break;
                }
                self.pass(level, next..message.offset, std::mem::take(&mut others));
                next = message.offset.after(1);
                if !self.is_settled(message) && !is_out(message.offset) {
                    self.cursors[at].ready.insert(message.offset, *message);
                }
            }
            self.pass(level, next..end, others);
            self.cursors[at].next = self.lane(level).settled.next_missing(end);
        }
    }

    /// Passes offsets that have no message of this priority. The lowest counts those that have none at all.
    fn pass(&mut self, level: u8, offsets: Range<Offset>, other_messages: u64) {
        if !offsets.is_empty() {
            let new = self.mark(level, offsets);
            self.count_removed(if level == 0 { new - other_messages } else { 0 });
        }
    }

    /// The first message of each priority from the lowest, as far as it is known. `None` stands for
    /// a priority that has yet to be read.
    pub fn heads(&self) -> impl DoubleEndedIterator<Item = Option<Glance>> {
        self.cursors.iter().filter_map(|cursor| match cursor.ready.first_key_value() {
            Some((_, message)) => Some(Some(*message)),
            None => (cursor.next < self.end).then_some(None),
        })
    }

    /// For a message that waits, whether or not it has been read yet.
    pub fn take_out(&mut self, message: &Glance) {
        let at = usize::from(self.level(message));
        self.cursors[at].ready.remove(&message.offset);
        if let Some(tally) = self.tally.as_mut().filter(|it| message.offset < it.until) {
            tally.waiting.remove(message);
        }
    }

    pub fn put_back(&mut self, message: Glance) {
        if self.is_settled(&message) {
            return self.forget_deliveries(message.offset);
        }
        if let Some(tally) = self.tally.as_mut().filter(|it| message.offset < it.until) {
            tally.waiting.add(&message);
        }
        let at = usize::from(self.level(&message));
        if message.offset < self.cursors[at].next {
            self.cursors[at].ready.insert(message.offset, message);
        }
    }
}
