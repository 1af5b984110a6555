//! A shard's fetch sessions, within a budget. A fetch takes its session out while it runs.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::{Budget, Permit};

use super::session::Session;

/// A session in use is never evicted: with too many consumers, each would evict the next.
const MIN_IDLE_TO_EVICT: Duration = Duration::from_secs(30);

/// A session with its id and the permit for its memory.
pub(super) struct Held {
    pub id: i32,
    pub session: Session,
    permit: Permit,
}

pub struct Sessions {
    budget: Budget,
    resting: RefCell<Resting>,
}

#[derive(Default)]
struct Resting {
    by_id: HashMap<i32, (Moment, Held)>,
    by_age: BTreeSet<(Moment, i32)>,
}

impl Sessions {
    pub fn new(bytes: usize) -> Self {
        Self { budget: Budget::new(bytes), resting: RefCell::default() }
    }

    /// Returns nothing if there is no room. `random` gives the id, which is hard to guess, and so
    /// unlikely to be in use on the shard that a consumer reconnects to.
    pub(super) fn admit(&self, session: Session, random: u64, now: Moment) -> Option<Held> {
        let id = (random % i32::MAX as u64) as i32 + 1;
        if self.resting.borrow().by_id.contains_key(&id) {
            return None;
        }
        self.recharge(Held { id, session, permit: self.budget.overdraw(0) }, now)
    }

    /// Charges a session for its present size, or ends it.
    pub(super) fn recharge(&self, mut held: Held, now: Moment) -> Option<Held> {
        let bytes = held.session.memory_bytes();
        if bytes > self.budget.capacity() {
            return None;
        }
        while bytes > held.permit.amount() + self.budget.available() {
            let oldest = self.resting.borrow().by_age.first().copied();
            let (_, id) = oldest.filter(|&(used, _)| used + MIN_IDLE_TO_EVICT <= now)?;
            self.take(id);
        }
        held.permit.resize(bytes);
        Some(held)
    }

    pub(super) fn take(&self, id: i32) -> Option<Held> {
        let mut resting = self.resting.borrow_mut();
        let (used, held) = resting.by_id.remove(&id)?;
        resting.by_age.remove(&(used, id));
        Some(held)
    }

    pub(super) fn put(&self, held: Held, now: Moment) {
        // A new session may have drawn this id while its owner was out.
        if self.take(held.id).is_some() {
            return;
        }
        let mut resting = self.resting.borrow_mut();
        resting.by_age.insert((now, held.id));
        resting.by_id.insert(held.id, (now, held));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_longest_idle_session_makes_room() {
        let session = || Session::new(false);
        let sessions = Sessions::new(2 * session().memory_bytes());
        let at = |seconds| Moment::default() + Duration::from_secs(seconds);
        let open = |random, now| {
            let held = sessions.admit(session(), random, now)?;
            let id = held.id;
            sessions.put(held, now);
            Some(id)
        };
        let (first, second) = (open(1, at(0)).unwrap(), open(2, at(1)).unwrap());
        assert_eq!(open(3, at(29)), None);

        sessions.put(sessions.take(first).unwrap(), at(2));
        let third = open(3, at(40)).unwrap();
        assert!(sessions.take(second).is_none());

        let in_use = [first, third].map(|id| sessions.take(id).unwrap());
        assert_eq!(open(4, at(1000)), None);
        drop(in_use);
        assert!(open(4, at(1000)).is_some());
    }
}
