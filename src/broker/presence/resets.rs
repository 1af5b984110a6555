//! Moving the offsets of a group whose members are running.
//!
//! The coordinator stores a reset as a marked offset, and ignores members' commits until one has
//! begun to read there. Shards only know that pulls of that partition should ask the coordinator.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::Signal;
use ringmq_record::Offset;

use super::{Census, LineId, Notice, Sought};
use crate::broker::Broker;
use crate::broker::commits::Source;
use crate::broker::groups::Advance;
use crate::broker::remote::{Fault, PartitionKey};

/// How long a shard minds a reset, and how long a member that was sent one has to act on it. An
/// ignored commit brings a reminder.
const ATTENTION: Duration = Duration::from_secs(60);
const MAX_EXPECTED: usize = 4096;

#[derive(Default)]
pub(super) struct Resets {
    expected: RefCell<BTreeMap<(Source, String), Moment>>,
    arrived: Signal,
}

impl Broker {
    /// Gives the group's members. The caller sends the offsets to those that are told of resets.
    pub async fn reset_offsets(
        &self,
        group: &str,
        offsets: &[(PartitionKey, Offset)],
    ) -> Result<Census, Fault> {
        let members = self.census(Sought::Members(group.to_owned())).await;
        let is_running = members.sightings.iter().any(|it| !it.terms.is_broadcast);
        let kind = if is_running { Advance::Reset } else { Advance::Operator };
        self.flush_commits(group).await;
        self.advance_anywhere(group, kind, offsets).await?;
        self.reset_popped(group, offsets).await?;
        if is_running {
            let (group, keys) = (group.to_owned(), offsets.iter().map(|it| it.0).collect());
            self.notify_everywhere(Notice::Reset { group, keys, is_reminder: false }).await;
        }
        Ok(members)
    }

    pub(super) fn expect_reset(&self, group: &str, keys: &[PartitionKey], is_reminder: bool) {
        let (presence, now) = (&self.0.presence, self.io().now());
        for attendee in presence.roster.borrow_mut().values_mut().filter(|_| !is_reminder) {
            let membership = attendee.consuming.get_mut(group);
            if let Some(membership) = membership.filter(|it| it.terms.is_told_of_resets) {
                membership.told = Some(now);
            }
        }
        let expected = &mut *presence.resets.expected.borrow_mut();
        expected.retain(|_, since| now.since(*since) < ATTENTION);
        let keys = keys.iter().take(MAX_EXPECTED.saturating_sub(expected.len()));
        expected.extend(keys.map(|key| (((*key).into(), group.to_owned()), now)));
        presence.resets.arrived.notify();
    }

    fn expected_reset(&self, line: LineId, group: &str, key: PartitionKey) -> Option<Moment> {
        let (presence, now) = (&self.0.presence, self.io().now());
        let expected = Some(presence.resets.expected.borrow()).filter(|it| !it.is_empty())?;
        let since = *expected.get(&(key.into(), group.to_owned()))?;
        let roster = presence.roster.borrow();
        let told = roster.get(&line).and_then(|it| it.consuming.get(group)?.told);
        told.is_none_or(|told| now.since(told) >= ATTENTION).then_some(since)
    }

    pub async fn until_reset_is_expected(&self, line: LineId, group: &str, key: PartitionKey) {
        self.0.presence.resets.arrived.until_some(|| self.expected_reset(line, group, key)).await;
    }

    /// Where a member that is about to read `from` must go instead.
    pub async fn reset_for(
        &self,
        line: LineId,
        group: &str,
        (key, from): (PartitionKey, Offset),
    ) -> Result<Option<Offset>, Fault> {
        let Some(since) = self.expected_reset(line, group, key) else { return Ok(None) };
        // Commits from before the reset must not follow the end of its mark.
        self.flush_commits(group).await;
        let target = Box::pin(self.resume_anywhere(group, key, Some(from))).await?;
        if target.is_none() && self.expected_reset(line, group, key) == Some(since) {
            self.0.presence.resets.expected.borrow_mut().remove(&(key.into(), group.to_owned()));
        }
        Ok(target)
    }
}
