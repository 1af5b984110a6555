//! Lists the messages that wait, in the order of their times, a stretch at a time.

use std::collections::BTreeSet;

use ringmq_record::{Offset, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use super::Held;
use super::format::{LaneId, Run, Timer, Turn};
use super::keeper::Keeper;
use crate::broker::Broker;
use crate::broker::remote::{Fault, PartitionKey};
use crate::broker::routing::Outcome;
use crate::cluster::{HOLDING_TOPIC, TopicId};

/// One survey reads about this many pages of timers in each holding partition, and those that it
/// takes to find its place in each run.
const MAX_PAGES: usize = 256;
/// Half messages without a delay, and those that are being delivered, come first.
const AT_ONCE: Timestamp = Timestamp(0);

/// What a held message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum Awaiting {
    Time,
    Decision,
    /// It is due, and its partition has not taken it yet.
    Destination,
}

/// A held message's place in the order of all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Ticket {
    pub due: Timestamp,
    /// Of the holding topic.
    pub partition: i32,
    pub offset: Offset,
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Pending {
    pub ticket: Ticket,
    pub destination: PartitionKey,
    pub awaiting: Awaiting,
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct SurveyTerms {
    /// `None` is all.
    pub topic: Option<TopicId>,
    pub after: Option<Ticket>,
    pub limit: usize,
}

#[derive(Debug, Default, Archive, Serialize, Deserialize)]
pub struct Survey {
    pub pending: Vec<Pending>,
    /// Nothing up to this is left out. `None` if nothing at all is.
    pub horizon: Option<Ticket>,
}

impl Survey {
    /// Keeps the first `limit` of the messages that lie within every horizon.
    fn join(surveys: Vec<Self>, limit: usize) -> Self {
        let mut horizon = surveys.iter().filter_map(|it| it.horizon).min();
        let mut pending: Vec<_> = surveys.into_iter().flat_map(|it| it.pending).collect();
        pending.retain(|it| horizon.is_none_or(|horizon| it.ticket <= horizon));
        pending.sort_unstable_by_key(|it| it.ticket);
        if pending.len() > limit {
            pending.truncate(limit);
            horizon = pending.last().map(|it| it.ticket);
        }
        Self { pending, horizon }
    }
}

/// The earliest of the timers that it is offered, with the recalls among them.
struct Earliest {
    after: Turn,
    horizon: Option<Turn>,
    limit: usize,
    timers: BTreeSet<(Timer, Awaiting)>,
}

impl Earliest {
    fn is_beyond(&self, turn: Turn) -> bool {
        self.horizon.is_some_and(|horizon| turn > horizon)
    }

    fn end_at(&mut self, turn: Turn) {
        self.horizon = Some(self.horizon.map_or(turn, |horizon| horizon.min(turn)));
    }

    fn offer(&mut self, timer: Timer, awaiting: Awaiting) {
        if timer.turn > self.after && !self.is_beyond(timer.turn) {
            self.timers.insert((timer, awaiting));
            if self.timers.len() > self.limit {
                self.timers.pop_last();
                if let Some(&(last, _)) = self.timers.last() {
                    self.end_at(last.turn);
                }
            }
        }
    }

    /// A recall sorts just before the timer that it cancels, so that one is never kept without it.
    fn without_recalled(&self) -> impl Iterator<Item = (Timer, Awaiting)> {
        let mut recalled = None;
        self.timers.iter().copied().filter(move |(timer, _)| {
            if timer.lane == LaneId::RECALLED {
                recalled = Some(timer.turn);
            }
            recalled != Some(timer.turn) && !self.is_beyond(timer.turn)
        })
    }
}

impl Keeper {
    pub async fn survey(&self, terms: SurveyTerms) -> Result<Survey, Fault> {
        let after = terms.after.map_or(Turn::BEFORE_ALL, |Ticket { due, partition, offset }| {
            let offset = match self.index.cmp(&partition) {
                std::cmp::Ordering::Less => Offset(i64::MAX),
                std::cmp::Ordering::Equal => offset,
                std::cmp::Ordering::Greater => Offset(-1),
            };
            Turn { due, offset }
        });
        let is_wanted = |timer: &Timer| {
            let ledger = self.ledger.borrow();
            let destination = ledger.lanes.get(&timer.lane).map(|lane| lane.destination.topic);
            timer.lane == LaneId::RECALLED
                || destination.is_some_and(|it| terms.topic.is_none_or(|topic| topic == it))
        };
        let mut found =
            Earliest { after, horizon: None, limit: terms.limit, timers: BTreeSet::new() };
        let runs = self.survey_memory(&mut found, is_wanted);
        for run in &runs {
            self.survey_run(run, MAX_PAGES.div_ceil(runs.len()), &mut found, is_wanted).await?;
            self.broker.io().share_time().await;
        }
        let ticket = |Turn { due, offset }| Ticket { due, partition: self.index, offset };
        let ledger = self.ledger.borrow();
        let pending = found.without_recalled().filter_map(|(timer, awaiting)| {
            let destination = ledger.lanes.get(&timer.lane)?.destination;
            Some(Pending { ticket: ticket(timer.turn), destination, awaiting, bytes: timer.bytes })
        });
        Ok(Survey { pending: pending.collect(), horizon: found.horizon.map(ticket) })
    }

    /// Gives the runs, which have all the other timers of this moment.
    fn survey_memory(&self, found: &mut Earliest, is_wanted: impl Fn(&Timer) -> bool) -> Vec<Run> {
        let ledger = self.ledger.borrow();
        let timed = ledger.timers.fresh().map(|timer| (timer, Awaiting::Time));
        let halves = ledger.transactions.values().map(|open| (open.timer, Awaiting::Decision));
        let due = ledger.lanes.iter().flat_map(|(&lane, it)| {
            it.queue.iter().map(move |parcel| {
                let turn = Turn { due: AT_ONCE, offset: parcel.offset };
                (Timer { turn, lane, bytes: parcel.bytes }, Awaiting::Destination)
            })
        });
        let wanted = timed.chain(halves).chain(due).filter(|(timer, _)| is_wanted(timer));
        wanted.for_each(|(timer, awaiting)| found.offer(timer, awaiting));
        ledger.timers.runs().cloned().collect()
    }

    async fn survey_run(
        &self,
        run: &Run,
        max_pages: usize,
        found: &mut Earliest,
        is_wanted: impl Fn(&Timer) -> bool,
    ) -> Outcome<()> {
        let pages: Vec<_> = run.spans.iter().flat_map(|span| span.offsets()).collect();
        let read = async |at: usize| Outcome::Ok(self.read_pages(&[pages[at]]).await?.concat());
        let (mut first, mut end) = (0, if found.after > run.fired { pages.len() } else { 0 });
        while first < end {
            let middle = first.midpoint(end);
            match read(middle).await?.last().is_some_and(|last| last.turn > found.after) {
                true => end = middle,
                false => first = middle + 1,
            }
        }
        for at in first..pages.len() {
            let timers = read(at).await?;
            let waiting = timers.iter().filter(|it| it.turn > run.fired && is_wanted(it));
            waiting.for_each(|timer| found.offer(*timer, Awaiting::Time));
            let Some(last) = timers.last().filter(|last| last.turn > found.after) else { continue };
            if at + 1 - first >= max_pages && at + 1 < pages.len() || found.is_beyond(last.turn) {
                found.end_at(last.turn);
                break;
            }
        }
        Ok(())
    }
}

impl Broker {
    /// It may give fewer than the limit although there are more, as its horizon then tells.
    pub async fn survey_held(&self, terms: SurveyTerms) -> Result<Survey, Fault> {
        let metadata = self.fresh_metadata().await;
        let partitions = metadata.topic(HOLDING_TOPIC).into_iter().flat_map(PartitionKey::all_of);
        let surveys = self.survey_anywhere(&partitions.collect::<Vec<_>>(), terms).await;
        Ok(Survey::join(surveys.into_iter().collect::<Result<_, _>>()?, terms.limit))
    }

    /// `None` if no message has ever been held there.
    pub fn held_at(&self, Ticket { partition, offset, .. }: Ticket) -> Option<Held> {
        let metadata = self.metadata();
        let topic = metadata.topic(HOLDING_TOPIC).filter(|it| it.partition(partition).is_some())?;
        Some(Held { partition: PartitionKey { topic: topic.id(), index: partition }, offset })
    }
}
