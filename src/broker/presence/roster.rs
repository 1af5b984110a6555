//! One shard's clients, their groups, and how far they have read. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::Permit;
use ringmq_record::Offset;

use super::{Client, Line, LineId, Reading, Sighting, Sought, Terms, Whereabouts};
use crate::broker::commits::Source;

/// What an entry of any of the maps here counts for, beyond its text.
pub const ENTRY_BYTES: usize = 192;
/// Rates are over this long. A partition that is not pulled from for as long has been given up.
const WINDOW: Duration = Duration::from_secs(60);

/// A member's pulls from one partition.
pub struct Progress {
    next: Offset,
    pulled: Moment,
    /// When the current window began, and the messages in it and in the one before.
    since: Moment,
    counts: [u64; 2],
}

impl Progress {
    pub fn new(now: Moment) -> Self {
        Self { next: Offset(0), pulled: now, since: now, counts: [0; 2] }
    }

    /// `messages` is `None` when a pull begins.
    pub fn note(&mut self, next: Offset, messages: Option<usize>, now: Moment) {
        (self.since, self.counts) = self.windows(now);
        self.next = next;
        match messages {
            Some(messages) => self.counts[0] += messages as u64,
            None => self.pulled = now,
        }
    }

    fn windows(&self, now: Moment) -> (Moment, [u64; 2]) {
        match now.since(self.since).as_secs() / WINDOW.as_secs() {
            0 => (self.since, self.counts),
            1 => (self.since + WINDOW, [0, self.counts[0]]),
            _ => (now, [0; 2]),
        }
    }

    pub fn is_recent(&self, now: Moment) -> bool {
        now.since(self.pulled) < WINDOW
    }

    fn reading(&self, source: Source, now: Moment) -> Reading {
        let (since, [current, previous]) = self.windows(now);
        let overlap = 1.0 - now.since(since).div_duration_f64(WINDOW);
        Reading {
            key: source.into(),
            next: self.next,
            idle: now.since(self.pulled),
            messages_a_second: (current as f64 + previous as f64 * overlap) / WINDOW.as_secs_f64(),
        }
    }
}

#[derive(Default)]
pub struct Membership {
    pub terms: Rc<Terms>,
    pub progress: BTreeMap<Source, Progress>,
    /// When it was last sent a reset.
    pub told: Option<Moment>,
}

pub fn terms_bytes(group: &str, terms: &Terms) -> usize {
    let each =
        terms.subscriptions.iter().map(|it| ENTRY_BYTES + it.topic.len() + it.expression.len());
    ENTRY_BYTES + group.len() + terms.start.len() + each.sum::<usize>()
}

pub struct Attendee {
    pub line: Rc<dyn Line>,
    pub client: Client,
    pub heard: Moment,
    pub producing: BTreeSet<String>,
    pub consuming: BTreeMap<String, Membership>,
    pub memory: Permit,
}

impl Attendee {
    /// Brings its memory up to date.
    pub fn settle(&mut self) {
        let producing = self.producing.iter().map(|group| ENTRY_BYTES + group.len());
        let consuming = self.consuming.iter();
        let consuming = consuming
            .map(|(group, it)| terms_bytes(group, &it.terms) + it.progress.len() * ENTRY_BYTES);
        let own = 4 * ENTRY_BYTES + self.client.id.len();
        self.memory.resize(own + producing.chain(consuming).sum::<usize>());
    }

    pub fn sightings(&self, sought: &Sought, at: Whereabouts, now: Moment) -> Vec<Sighting> {
        let brief = |group: &String| Sighting {
            at,
            client: self.client.clone(),
            group: group.clone(),
            terms: Terms::default(),
            readings: Vec::new(),
        };
        let in_full = |(group, membership): (&String, &Membership)| {
            let recent = membership.progress.iter().filter(|(_, it)| it.is_recent(now));
            let readings = recent.map(|(source, it)| it.reading(*source, now)).collect();
            Sighting { terms: Terms::clone(&membership.terms), readings, ..brief(group) }
        };
        let consuming = &self.consuming;
        match sought {
            Sought::Members(group) => Vec::from_iter(consuming.get_key_value(group).map(in_full)),
            Sought::MemberIds(group) => Vec::from_iter(consuming.get(group).map(|_| brief(group))),
            Sought::Consumers => consuming.keys().map(brief).collect(),
            Sought::Subscribers(topic) => {
                let groups = consuming.iter().filter(|it| it.1.terms.subscription(topic).is_some());
                groups.map(|(group, _)| brief(group)).collect()
            }
            Sought::Producers(group) => Vec::from_iter(self.producing.get(group).map(brief)),
            Sought::Client(id) => {
                Vec::from_iter((*id == self.client.id).then(|| brief(&String::new())))
            }
        }
    }
}

pub type Roster = BTreeMap<LineId, Attendee>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::TopicId;

    #[test]
    fn a_rate_fades_over_a_window() {
        let at = |seconds| Moment(Duration::from_secs(seconds));
        let mut progress = Progress::new(at(0));
        progress.note(Offset(600), Some(600), at(10));
        let rate = |now| progress.reading(Source::new(TopicId(1), 0), at(now)).messages_a_second;
        assert_eq!([rate(30), rate(90), rate(120)], [10.0, 5.0, 0.0]);
    }
}
