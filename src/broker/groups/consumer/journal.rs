//! Which of a group's records are behind, and the answers that wait for them.
//!
//! All that is behind goes into one atomic write, and one write is under way at a time. What is
//! stored is therefore always a state that the group was in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ringmq_io::Moment;

use crate::broker::groups::GroupError;
use crate::broker::groups::machine::Reply;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Group,
    Member(Arc<str>),
}

#[derive(Default)]
struct Round {
    subjects: BTreeSet<Subject>,
    waiting: Vec<Reply<()>>,
}

#[derive(Default)]
pub struct Journal {
    next: Round,
    under_way: Round,
    /// After a failure, when to write again although nobody asks.
    retry: Option<Moment>,
}

impl Journal {
    pub fn note(&mut self, subject: Subject) {
        self.next.subjects.insert(subject);
    }

    /// How many records are behind.
    pub fn backlog(&self) -> usize {
        self.next.subjects.len() + self.under_way.subjects.len()
    }

    /// Answers once the subject is stored as it is now. The writes of others delay nobody.
    pub fn await_stored(&mut self, subject: &Subject, reply: Reply<()>) {
        if self.next.subjects.contains(subject) {
            self.retry = None;
            self.next.waiting.push(reply);
        } else if self.under_way.subjects.contains(subject) {
            self.under_way.waiting.push(reply);
        } else {
            reply.keep(Ok(()));
        }
    }

    /// What to write now, if anything. [`Self::end`] must follow.
    pub fn begin(&mut self) -> Option<&BTreeSet<Subject>> {
        let is_busy = self.retry.is_some() || !self.under_way.subjects.is_empty();
        if is_busy || self.next.subjects.is_empty() {
            return None;
        }
        self.under_way = std::mem::take(&mut self.next);
        Some(&self.under_way.subjects)
    }

    pub fn end(&mut self, outcome: Result<(), GroupError>, now: Moment) {
        let Round { mut subjects, mut waiting } = std::mem::take(&mut self.under_way);
        if outcome.is_err() {
            self.next.subjects.append(&mut subjects);
            waiting.append(&mut self.next.waiting);
            self.retry = Some(now + RETRY_PAUSE);
        }
        waiting.into_iter().for_each(|reply| reply.keep(outcome));
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.retry
    }

    pub fn tick(&mut self, now: Moment) {
        self.retry.take_if(|retry| *retry <= now);
    }
}
