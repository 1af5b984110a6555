//! What each request makes of a transactional id. There is no I/O here.

use std::time::Duration;

use ringmq_record::{
    Marker, ProducerEpoch, ProducerId, ProducerLife, Timestamp, TransactionNumber, Verdict,
};

use super::format::{Ownership, Participant, Phase};
use super::{End, Enrol, Enrolment, TransactionError};

/// The last epoch is kept for the marker that fences the one before it.
const LAST_CLIENT_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX - 1);
/// Numbers keep ahead of the clock, so they rise even if an operator's recovery lost the latest.
const NUMBERS_PER_MILLISECOND: u64 = 64;

#[derive(Clone, Copy)]
pub struct World {
    pub now: Timestamp,
    pub unused_id: Option<ProducerId>,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Error(TransactionError),
    /// Take the step again with an unused id.
    NeedsProducerId,
}

impl From<TransactionError> for Refusal {
    fn from(error: TransactionError) -> Self {
        Self::Error(error)
    }
}

/// The new state. `None` if the request has succeeded before.
pub type Step = Result<Option<Ownership>, Refusal>;

impl World {
    fn new_producer(self) -> Result<ProducerLife, Refusal> {
        let id = self.unused_id.ok_or(Refusal::NeedsProducerId)?;
        Ok(ProducerLife { id, epoch: ProducerEpoch(0) })
    }
}

/// Gives the id to a producer, which says who it `was` unless it is a new instance.
pub fn init(
    known: Option<&Ownership>,
    was: Option<ProducerLife>,
    timeout: Duration,
    world: World,
) -> Step {
    let Some(known) = known else {
        return Ok(Some(Ownership {
            producer: world.new_producer()?,
            former: was,
            timeout,
            number: TransactionNumber(0),
            phase: Phase::Idle(None),
            participants: Vec::new(),
            metadata: Default::default(),
            began: Timestamp::NONE,
            updated: world.now,
        }));
    };
    let is_retry = was.is_some() && was == known.former;
    if !is_retry && was.is_some_and(|was| was != known.producer) {
        return Err(TransactionError::Fenced.into());
    }
    let next = match known.phase {
        Phase::Ending(_) => return Err(TransactionError::Ending.into()),
        _ if is_retry => return Ok(None),
        Phase::Open => known.ending(Verdict::Abort, true, world)?,
        Phase::Idle(_) => Ownership { phase: Phase::Idle(None), ..known.in_next_epoch(world)? },
    };
    Ok(Some(Ownership { former: was, timeout, ..next }))
}

impl Ownership {
    fn check(&self, producer: ProducerLife) -> Result<(), TransactionError> {
        match producer {
            _ if producer.id != self.producer.id => Err(TransactionError::UnknownProducer),
            _ if producer.epoch != self.producer.epoch => Err(TransactionError::Fenced),
            _ => Ok(()),
        }
    }

    fn fence(&self) -> ProducerLife {
        ProducerLife { epoch: ProducerEpoch(self.producer.epoch.0 + 1), ..self.producer }
    }

    fn in_next_epoch(&self, world: World) -> Result<Self, Refusal> {
        let is_exhausted = self.producer.epoch >= LAST_CLIENT_EPOCH;
        let producer = if is_exhausted { world.new_producer()? } else { self.fence() };
        Ok(Self { producer, former: Some(self.producer), updated: world.now, ..self.clone() })
    }

    fn ending(&self, verdict: Verdict, bumps_epoch: bool, world: World) -> Result<Self, Refusal> {
        let (producer, next) = match bumps_epoch {
            true => (self.fence(), self.in_next_epoch(world)?),
            false => (self.producer, Self { updated: world.now, ..self.clone() }),
        };
        Ok(Self { phase: Phase::Ending(Marker { producer, number: self.number, verdict }), ..next })
    }

    pub fn enrol(&self, request: &Enrol, World { now, .. }: World) -> Step {
        self.check(request.producer)?;
        let is_missing = |it: &&Participant| self.participants.binary_search(it).is_err();
        let mut missing = request.participants.iter().filter(is_missing).peekable();
        let mut next = match self.phase {
            Phase::Ending(_) => return Err(TransactionError::Ending.into()),
            Phase::Open if missing.peek().is_none() => return Ok(None),
            _ if request.how == Enrolment::Verify => {
                return Err(TransactionError::NotEnrolled.into());
            }
            Phase::Open => self.clone(),
            Phase::Idle(_) => {
                let by_clock = u64::try_from(now.0).unwrap_or(0) * NUMBERS_PER_MILLISECOND;
                let number = TransactionNumber(by_clock.max(self.number.0 + 1));
                Self { number, phase: Phase::Open, former: None, began: now, ..self.clone() }
            }
        };
        next.participants.extend(missing.cloned());
        next.participants.sort();
        next.participants.dedup();
        Ok(Some(Self { metadata: next.metadata.max(request.metadata), updated: now, ..next }))
    }

    pub fn end(&self, End { producer, verdict, bumps_epoch }: End, world: World) -> Step {
        let last = match self.phase {
            Phase::Idle(last) => last,
            Phase::Open => None,
            Phase::Ending(marker) => Some(marker.verdict),
        };
        let repeated = || match last == Some(verdict) {
            true => Ok(None),
            false => Err(TransactionError::InvalidState.into()),
        };
        if bumps_epoch && self.former == Some(producer) && last.is_some() {
            return repeated();
        }
        self.check(producer)?;
        match (self.phase, verdict) {
            (Phase::Open, _) => self.ending(verdict, bumps_epoch, world).map(Some),
            _ if !bumps_epoch => repeated(),
            (Phase::Ending(_), _) => Err(TransactionError::Ending.into()),
            // Its first batch may still be on its way, and must not open a transaction.
            (Phase::Idle(_), Verdict::Abort) => {
                Ok(Some(Self { phase: Phase::Idle(Some(verdict)), ..self.in_next_epoch(world)? }))
            }
            (Phase::Idle(_), Verdict::Commit) => Err(TransactionError::InvalidState.into()),
        }
    }

    /// Ends the open transaction without its producer's word.
    pub fn abort(&self, world: World) -> Step {
        match self.phase {
            Phase::Open => self.ending(Verdict::Abort, true, world).map(Some),
            _ => Err(TransactionError::InvalidState.into()),
        }
    }

    /// Once every participant has the marker.
    pub fn finished(&self, verdict: Verdict, now: Timestamp) -> Self {
        Self { phase: Phase::Idle(Some(verdict)), participants: Vec::new(), updated: now, ..*self }
    }

    /// Until its transaction is aborted, or the id is forgotten. A clock that is behind the one
    /// which wrote this does not make that longer than the whole time.
    pub fn time_left(&self, expiry: Duration, now: Timestamp) -> Option<Duration> {
        let (since, allowed) = match self.phase {
            Phase::Idle(_) => (self.updated, expiry),
            Phase::Open => (self.began, self.timeout),
            Phase::Ending(_) => return None,
        };
        Some(allowed.saturating_sub(now.since(since)))
    }
}

#[cfg(test)]
mod tests {
    use super::TransactionError::*;
    use super::*;
    use crate::broker::transactions::Selection;

    const WORLD: World = World { now: Timestamp(5), unused_id: Some(ProducerId(8)) };

    fn life(id: i64, epoch: i16) -> ProducerLife {
        ProducerLife { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
    }

    fn enrol(producer: ProducerLife, how: Enrolment) -> Enrol {
        let participants = vec![Participant::Group("g".into())];
        Enrol { producer, participants, how, metadata: Default::default() }
    }

    fn open(producer: ProducerLife) -> Ownership {
        let fresh = init(None, None, Duration::from_secs(1), WORLD).unwrap().unwrap();
        let idle = Ownership { producer, ..fresh };
        let verified = idle.enrol(&enrol(producer, Enrolment::Verify), WORLD);
        assert_eq!(verified, Err(NotEnrolled.into()));
        idle.enrol(&enrol(producer, Enrolment::Add), WORLD).unwrap().unwrap()
    }

    fn end(producer: ProducerLife, verdict: Verdict) -> End {
        End { producer, verdict, bumps_epoch: true }
    }

    #[test]
    fn an_end_is_recognised_again_even_when_it_used_up_the_epochs() {
        for (before, after) in [(life(1, 3), life(1, 4)), (life(1, i16::MAX - 1), life(8, 0))] {
            let commit = end(before, Verdict::Commit);
            let ending = open(before).end(commit, WORLD).unwrap().unwrap();
            let Phase::Ending(marker) = ending.phase else { panic!("{ending:?}") };
            assert_eq!((marker.producer, ending.producer), (life(1, before.epoch.0 + 1), after));
            // Or an operator's abort would take it for a transaction that nobody knows of.
            let sought = Selection { producers: vec![before.id], ..Selection::unfinished() };
            assert!(sought.takes(&ending, WORLD.now));
            let idle = ending.finished(Verdict::Commit, WORLD.now);
            for state in [&ending, &idle] {
                assert_eq!(state.end(commit, WORLD), Ok(None));
                let abort = end(before, Verdict::Abort);
                assert_eq!(state.end(abort, WORLD), Err(InvalidState.into()));
            }
            // A delayed end does not reach the next transaction.
            let next = idle.enrol(&enrol(after, Enrolment::Add), WORLD).unwrap().unwrap();
            assert!(next.number > idle.number && next.end(commit, WORLD).is_err());
        }
    }

    #[test]
    fn a_producer_recovers_from_a_timeout_but_not_from_a_successor() {
        let (producer, timeout) = (life(1, 3), Duration::from_secs(1));
        let finish = |step: Step| step.unwrap().unwrap().finished(Verdict::Abort, WORLD.now);
        let timed_out = finish(open(producer).abort(WORLD));
        assert_eq!(init(Some(&timed_out), Some(producer), timeout, WORLD), Ok(None));
        assert_eq!(timed_out.end(end(producer, Verdict::Commit), WORLD), Err(InvalidState.into()));

        let replaced = finish(init(Some(&open(producer)), None, timeout, WORLD));
        assert_eq!(init(Some(&replaced), Some(producer), timeout, WORLD), Err(Fenced.into()));
        assert_eq!(replaced.end(end(producer, Verdict::Abort), WORLD), Err(Fenced.into()));
        // Nor can it abort its successor's transaction.
        assert_eq!(
            init(Some(&open(life(1, 4))), Some(producer), timeout, WORLD),
            Err(Fenced.into())
        );
    }
}
