//! Moves the timers that fall due into their destinations' lanes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ringmq_record::Timestamp;
use ringmq_replica::Completion;

use super::format::{Event, LaneId, Parcel, Timer, Turn};
use super::keeper::Keeper;
use crate::broker::routing::Outcome;

const TIMERS_PER_EVENT: usize = 2048;
/// Timers that fall due within this time share their writes.
const GATHERING: Duration = Duration::from_millis(4);
/// A full lane holds up the others until its destination has been failing for this long. From then
/// on its timers are put off, each time for as long as the failure has lasted.
const PATIENCE_WITH_A_LANE: Duration = Duration::from_secs(1);
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(60);
const FULL_LANE_PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
enum Fate {
    Queued,
    Postponed(Timestamp),
    /// Its topic is deleted.
    Dropped,
    Recalled,
}

impl Keeper {
    pub(super) async fn fire_forever(self: Rc<Self>) {
        self.send_couriers();
        loop {
            if let Err(error) = self.fire_next().await {
                self.pause_after("release messages", error).await;
            }
        }
    }

    /// When there is next something to do.
    fn next_firing(&self) -> Option<Timestamp> {
        let timers = &self.ledger.borrow().timers;
        timers.wanted_pages().next().map(|_| Timestamp(0)).or_else(|| timers.next_due())
    }

    async fn fire_next(self: &Rc<Self>) -> Outcome<()> {
        let io = self.broker.io();
        let pages: Vec<_> = self.ledger.borrow().timers.wanted_pages().collect();
        if !pages.is_empty() {
            for (page, timers) in pages.iter().zip(self.read_pages(&pages).await?) {
                self.ledger.borrow_mut().timers.take_page(*page, timers);
            }
            io.share_time().await;
            return Ok(());
        }
        if self.next_firing().is_none_or(|due| due > self.broker.now()) {
            self.sleep_until(|| self.next_firing()).await;
            return Ok(());
        }
        self.checkpoint_if_due()?;
        let began = io.now();
        let Some((lanes, completion)) = self.fire()? else {
            io.sleep(FULL_LANE_PAUSE).await;
            return Ok(());
        };
        let is_behind = self.next_firing().is_some_and(|due| due < self.broker.now());
        let keeper = self.clone();
        self.tenure.spawn(async move {
            if completion.await.is_ok() {
                lanes.into_iter().for_each(|lane| keeper.send_courier(lane));
            } else {
                keeper.send_couriers();
            }
        });
        match is_behind {
            true => futures_lite::future::yield_now().await,
            false => io.sleep_until(began + GATHERING).await,
        }
        Ok(())
    }

    /// Takes the timers that are due, up to one that must wait for room in its lane.
    fn take_due(&self) -> Vec<(Timer, Fate)> {
        let (now, moment) = (self.broker.now(), self.broker.io().now());
        let (ledger, couriers) = (&mut *self.ledger.borrow_mut(), self.couriers.borrow());
        let (mut taken, mut added, mut queued) = (Vec::new(), BTreeMap::new(), ledger.queued);
        let mut judge = |id: LaneId| {
            let Some(lane) = ledger.lanes.get(&id) else {
                return Some(if id == LaneId::RECALLED { Fate::Recalled } else { Fate::Dropped });
            };
            let added: &mut usize = added.entry(id).or_default();
            let length = lane.queue.len() + *added;
            let failure = couriers.get(&id).copied().flatten().map(|since| moment.since(since));
            // Lanes that fail leave half of the room to the others.
            let room = self.limits.queued / if failure.is_some() { 2 } else { 1 };
            if length == 0 || length < self.limits.queued_per_lane && queued < room {
                (*added, queued) = (*added + 1, queued + 1);
                return Some(Fate::Queued);
            }
            let failure = failure.filter(|it| *it >= PATIENCE_WITH_A_LANE)?;
            Some(Fate::Postponed(now.after(failure.min(LONGEST_POSTPONEMENT))))
        };
        while taken.len() < TIMERS_PER_EVENT {
            let mut fate = None;
            let timer = ledger.timers.pop_if(|timer| {
                fate = (timer.turn.due <= now).then(|| judge(timer.lane)).flatten();
                fate.is_some()
            });
            let Some(next) = timer.zip(fate) else { break };
            taken.push(next);
        }
        taken
    }

    /// Records what is due. Gives the lanes that it goes to, unless nothing could be taken.
    fn fire(&self) -> Outcome<Option<(Vec<LaneId>, Completion)>> {
        let taken = self.take_due();
        let Some(through) = taken.last().map(|(timer, _)| timer.turn) else { return Ok(None) };
        let (mut queued, mut postponed, mut dropped) = (Vec::new(), Vec::new(), Vec::new());
        for &(timer, fate) in &taken {
            let Timer { turn: Turn { offset, .. }, lane, bytes } = timer;
            match fate {
                Fate::Queued => queued.push((lane, Parcel { offset, bytes })),
                Fate::Postponed(due) => {
                    postponed.push(Timer { turn: Turn { due, offset }, ..timer })
                }
                Fate::Dropped => dropped.push(offset),
                Fate::Recalled => {}
            }
        }
        let mut lanes: Vec<_> = queued.iter().map(|(lane, _)| *lane).collect();
        lanes.sort_unstable();
        lanes.dedup();
        let noted = self.note(Event::Fired { through, queued, postponed }, dropped);
        if noted.is_err() {
            let timers = &mut self.ledger.borrow_mut().timers;
            timers.fire_through(through);
            taken.into_iter().for_each(|(timer, _)| timers.push(timer));
        }
        Ok(Some((lanes, noted?)))
    }
}
