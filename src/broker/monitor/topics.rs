//! Figures by topic. Only so many topics have their own, and the rest are summed.

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use ringmq_io::Moment;
use rustc_hash::FxHashMap;

use super::meters::Flow;
use crate::cluster::{Metadata, TopicId};

/// A topic that has been quiet for this long gives its place to one that is not.
const QUIET: Duration = Duration::from_secs(10 * 60);

/// What the partitions that a node leads hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stock {
    pub partitions: u64,
    pub messages: u64,
    pub bytes: u64,
}

impl AddAssign for Stock {
    fn add_assign(&mut self, other: Self) {
        self.partitions += other.partitions;
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicFigures {
    pub flow: Flow,
    pub stock: Stock,
    /// The messages that groups have yet to read, once for each group.
    pub backlog: u64,
}

/// One shard's findings by topic, and their sum.
#[derive(Default)]
pub(super) struct Tally<T> {
    topics: FxHashMap<TopicId, T>,
    pub total: T,
}

impl<T: AddAssign + Copy + Default> Tally<T> {
    pub fn add(&mut self, topic: TopicId, amount: T) {
        *self.topics.entry(topic).or_default() += amount;
        self.total += amount;
    }
}

fn sum<T: AddAssign + Default>(amounts: impl Iterator<Item = T>) -> T {
    let mut total = T::default();
    amounts.for_each(|amount| total += amount);
    total
}

/// Says what a topic is called, if it still exists.
pub(super) trait Names {
    fn name(&self, topic: TopicId) -> Option<&str>;
}

impl Names for Metadata {
    fn name(&self, topic: TopicId) -> Option<&str> {
        self.topic_by_id(topic).map(|topic| topic.name())
    }
}

struct Row {
    name: Arc<str>,
    figures: TopicFigures,
    last_active: Option<Moment>,
}

impl Row {
    fn is_quiet(&self, now: Moment) -> bool {
        self.last_active.is_none_or(|last| now.since(last) >= QUIET)
    }
}

/// A topic keeps its place while it is in use, so that no counter ever moves between series.
pub(super) struct Topics {
    limit: usize,
    rows: FxHashMap<TopicId, Row>,
    rest: TopicFigures,
    /// Those that were quiet when the rows were last tidied.
    quiet: Vec<TopicId>,
}

impl Topics {
    pub fn new(limit: usize) -> Self {
        Self { limit, rows: FxHashMap::default(), rest: TopicFigures::default(), quiet: Vec::new() }
    }

    /// Forgets deleted topics, and finds those that may be displaced.
    pub fn tidy(&mut self, names: &impl Names, now: Moment) {
        self.rows.retain(|topic, _| names.name(*topic).is_some());
        self.quiet.clear();
        self.quiet.extend(self.rows.iter().filter(|(_, row)| row.is_quiet(now)).map(|it| *it.0));
    }

    fn displace_one(&mut self, now: Moment) {
        while let Some(topic) = self.quiet.pop() {
            if self.rows.get(&topic).is_some_and(|row| row.is_quiet(now))
                && let Some(Row { figures, .. }) = self.rows.remove(&topic)
            {
                self.rest.stock += figures.stock;
                self.rest.backlog += figures.backlog;
                return;
            }
        }
    }

    /// The topic's own figures if it has or can be given a place, and otherwise those of the rest.
    fn admit(
        &mut self,
        topic: TopicId,
        names: &impl Names,
        active: Option<Moment>,
    ) -> &mut TopicFigures {
        if !self.rows.contains_key(&topic)
            && let Some(name) = names.name(topic)
        {
            if let Some(now) = active.filter(|_| self.rows.len() >= self.limit) {
                self.displace_one(now);
            }
            if self.rows.len() < self.limit {
                let figures = TopicFigures::default();
                self.rows.insert(topic, Row { name: name.into(), figures, last_active: None });
            }
        }
        let Some(row) = self.rows.get_mut(&topic) else { return &mut self.rest };
        row.last_active = active.or(row.last_active);
        &mut row.figures
    }

    pub fn add_flows(&mut self, flows: &[(TopicId, Flow)], names: &impl Names, now: Moment) {
        for (topic, flow) in flows {
            self.admit(*topic, names, Some(now)).flow += *flow;
        }
    }

    /// Gives each row its part of `tallies`, and returns the sums of all and of the rows. The work
    /// is bounded by the limit, and not by the number of topics.
    fn distribute<T: AddAssign + Copy + Default>(
        &mut self,
        tallies: &[Tally<T>],
        (names, active): (&impl Names, Option<Moment>),
        field: fn(&mut TopicFigures) -> &mut T,
    ) -> (T, T) {
        let limit = self.limit;
        for topic in tallies.iter().flat_map(|tally| tally.topics.keys().take(limit)) {
            self.admit(*topic, names, active);
        }
        let own = self.rows.iter_mut().map(|(topic, row)| {
            let amount = sum(tallies.iter().filter_map(|it| it.topics.get(topic).copied()));
            *field(&mut row.figures) = amount;
            amount
        });
        (sum(tallies.iter().map(|tally| tally.total)), sum(own))
    }

    pub fn set_stocks(&mut self, stocks: &[Tally<Stock>], names: &impl Names) {
        let (all, own) = self.distribute(stocks, (names, None), |figures| &mut figures.stock);
        self.rest.stock = Stock {
            partitions: all.partitions - own.partitions,
            messages: all.messages - own.messages,
            bytes: all.bytes - own.bytes,
        };
    }

    pub fn set_backlogs(&mut self, backlogs: &[Tally<u64>], names: &impl Names, now: Moment) {
        let (all, own) = self.distribute(backlogs, (names, Some(now)), |it| &mut it.backlog);
        self.rest.backlog = all - own;
    }

    /// The rest has no name, and is left out while it is empty.
    pub fn list(&self) -> Vec<(Option<Arc<str>>, TopicFigures)> {
        let rest = (self.rest != TopicFigures::default()).then_some((None, self.rest));
        self.rows.values().map(|row| (Some(row.name.clone()), row.figures)).chain(rest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::meters::Volume;
    use super::*;

    /// Topic `n` has the `n`th name.
    impl Names for Vec<&str> {
        fn name(&self, topic: TopicId) -> Option<&str> {
            self.get(topic.0 as usize).copied()
        }
    }

    fn receive(topics: &mut Topics, names: &Vec<&str>, topic: u128, now: Moment) {
        let flow = Flow { received: Volume { messages: 1, bytes: 1 }, ..Flow::default() };
        topics.tidy(names, now);
        topics.add_flows(&[(TopicId(topic), flow)], names, now);
    }

    /// Each name, with its received and stored messages.
    fn listed(topics: &Topics) -> Vec<String> {
        let line = |(name, it): (Option<Arc<str>>, TopicFigures)| {
            let name = name.unwrap_or("rest".into());
            format!("{name} {} {}", it.flow.received.messages, it.stock.messages)
        };
        topics.list().into_iter().map(line).collect()
    }

    #[test]
    fn a_topic_in_use_keeps_its_place_and_a_quiet_or_deleted_one_gives_way() {
        let (mut topics, mut names, start) = (Topics::new(1), vec!["a", "b"], Moment::default());
        let mut stocks = Tally::default();
        stocks.add(TopicId(0), Stock { partitions: 1, messages: 7, bytes: 70 });
        topics.set_stocks(&[stocks], &names);
        assert_eq!(listed(&topics), ["a 0 7"]);

        receive(&mut topics, &names, 1, start);
        receive(&mut topics, &names, 0, start + QUIET / 2);
        assert_eq!(listed(&topics), ["b 1 0", "rest 1 7"]);
        receive(&mut topics, &names, 0, start + QUIET);
        assert_eq!(listed(&topics), ["a 1 0", "rest 1 7"]);

        names.clear();
        topics.set_stocks(&[], &names);
        topics.tidy(&names, start + QUIET);
        assert_eq!(listed(&topics), ["rest 1 0"]);
    }
}
