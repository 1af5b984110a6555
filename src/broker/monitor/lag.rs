//! The survey of how far each group that this node coordinates is behind.

use std::sync::Arc;
use std::time::Duration;

use ringmq_record::Offset;
use rustc_hash::FxHashMap;

use super::meters::FrontEnd;
use super::topics::Tally;
use crate::broker::Broker;
use crate::broker::groups::{DETACHED, GroupKind, GroupSummary};
use crate::broker::remote::PartitionKey;
use crate::cluster::OFFSETS_TOPIC;

/// The committed offsets that the leaders are asked about at once.
const OFFSETS_PER_ROUND: usize = 2048;
/// Finding a batch's time costs about as much as this many comparisons of offsets.
const LOOKUP_WORK: usize = 10;

#[derive(Clone, Debug)]
pub struct GroupLag {
    pub group: Arc<str>,
    pub front_end: FrontEnd,
    /// The coordinator does not know those of a RocketMQ group.
    pub members: Option<usize>,
    pub messages: u64,
    /// The age of the oldest message that it has not read.
    pub time: Duration,
}

impl From<GroupSummary> for GroupLag {
    fn from(GroupSummary { id, protocol_type, members, .. }: GroupSummary) -> Self {
        let (front_end, members) = match &*protocol_type == DETACHED {
            true => (FrontEnd::RocketMq, None),
            false => (FrontEnd::Kafka, Some(members)),
        };
        Self { group: id, front_end, members, messages: 0, time: Duration::ZERO }
    }
}

/// One shard's findings.
#[derive(Default)]
struct Survey {
    groups: Vec<GroupLag>,
    backlogs: Tally<u64>,
    work: usize,
}

impl Broker {
    /// Adds the lag at each offset to the group with that place in the survey.
    async fn measure_lag(&self, offsets: &[(usize, (PartitionKey, Offset))], survey: &mut Survey) {
        // Many groups are often at the same offset.
        let (mut places, mut distinct) = (FxHashMap::default(), Vec::new());
        let mut place_of = |cursor| {
            *places.entry(cursor).or_insert_with(|| {
                distinct.push(cursor);
                distinct.len() - 1
            })
        };
        let asked: Vec<usize> = offsets.iter().map(|(_, cursor)| place_of(*cursor)).collect();
        let (answers, now) = (self.arrears(&distinct).await, self.now());
        let lookups: usize = answers.iter().flatten().map(|it| it.lookups as usize).sum();
        survey.work += offsets.len() + LOOKUP_WORK * lookups;
        for ((group, (key, _)), place) in offsets.iter().zip(asked) {
            let Some(arrears) = answers[place].as_ref().ok().filter(|it| it.messages > 0) else {
                continue;
            };
            let age = arrears.oldest.map_or(Duration::ZERO, |oldest| now.since(oldest));
            let lag = &mut survey.groups[*group];
            (lag.messages, lag.time) = (lag.messages + arrears.messages, lag.time.max(age));
            survey.backlogs.add(key.topic, arrears.messages);
        }
        self.io().share_time().await;
    }

    async fn survey_own_groups(self) -> Survey {
        let (mut survey, mut offsets) = (Survey::default(), Vec::new());
        // The survey of queues has share groups, and the topics that others pop.
        for summary in
            self.0.groups.summaries().into_iter().filter(|it| it.kind != GroupKind::Share)
        {
            let (group, mut cursors) = (survey.groups.len(), self.0.groups.cursors(&summary.id));
            for popped in self.metadata().popped_by(&summary.id) {
                cursors.retain(|(key, _)| key.topic != popped);
            }
            survey.groups.push(summary.into());
            for cursor in cursors {
                offsets.push((group, cursor));
                if offsets.len() == OFFSETS_PER_ROUND {
                    self.measure_lag(&std::mem::take(&mut offsets), &mut survey).await;
                }
            }
            self.io().share_time().await;
        }
        if !offsets.is_empty() {
            self.measure_lag(&offsets, &mut survey).await;
        }
        survey
    }

    pub(super) async fn survey_groups_forever(self) {
        let monitor = &self.0.monitor;
        self.0.installed.until(|| self.metadata().topic(OFFSETS_TOPIC).is_some()).await;
        loop {
            let survey = |broker: &Broker| broker.clone().survey_own_groups();
            let (mut groups, mut backlogs, mut work) = (Vec::new(), Vec::new(), 0);
            for shard in self.on_every_shard(survey).await {
                work += shard.work + shard.groups.len();
                groups.extend(shard.groups);
                backlogs.push(shard.backlogs);
            }
            let now = self.io().now();
            monitor.topics.borrow_mut().set_backlogs(&backlogs, &**self.metadata(), now);
            monitor.groups.replace(Arc::new(groups));
            drop(backlogs);
            self.rest_after(work).await;
        }
    }
}
