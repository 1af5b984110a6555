//! A group's own values for the node's settings. They are stored with its offsets, and outlast it.

use std::time::Duration;

use ringmq_record::Timestamp;
use rkyv::{Archive, Deserialize, Serialize};

use super::consumer::Timing;
use super::format::Change;
use super::offsets::Verdicts;
use super::table::Table;
use super::{Outcome, check_id};
use crate::broker::Broker;
use crate::broker::queues::{Origin, Rules};
use crate::config::Settings;

/// A session outlasts at least this many heartbeats, whatever is set.
const HEARTBEATS_PER_SESSION: u32 = 3;

/// What a group can have a value of its own for. Its number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    /// This and the next four are in milliseconds.
    SessionTimeout,
    HeartbeatInterval,
    ShareSessionTimeout,
    ShareHeartbeatInterval,
    LockDuration,
    DeliveryLimit,
    /// How many seconds back a share group begins in a partition that is new to it.
    Lookback,
}

const KNOBS: usize = Knob::Lookback as usize + 1;
/// The lookback that reaches a partition's start.
pub const EARLIEST: u32 = u32::MAX;

/// This is a stored layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Overrides([Option<u32>; KNOBS]);

/// The default keeps every value as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct OverridesEdit([Option<Option<u32>>; KNOBS]);

impl OverridesEdit {
    pub const CLEAR: Self = Self([Some(None); KNOBS]);

    pub fn set(&mut self, knob: Knob, value: Option<u32>) {
        self.0[knob as usize] = Some(value);
    }

    pub(super) fn applied_to(self, old: Overrides) -> Overrides {
        Overrides(std::array::from_fn(|knob| self.0[knob].unwrap_or(old.0[knob])))
    }
}

fn timing(session_timeout: Duration, interval: Duration) -> Timing {
    let heartbeat_interval = interval.min(session_timeout / HEARTBEATS_PER_SESSION);
    Timing { session_timeout, heartbeat_interval }
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn get(&self, knob: Knob) -> Option<u32> {
        self.0[knob as usize]
    }

    fn time_or(&self, knob: Knob, usual: Duration) -> Duration {
        self.get(knob).map_or(usual, |millis| Duration::from_millis(millis.into()))
    }

    pub(super) fn timing(&self, node: &Settings) -> Timing {
        timing(
            self.time_or(Knob::SessionTimeout, node.group_consumer_session_timeout),
            self.time_or(Knob::HeartbeatInterval, node.group_consumer_heartbeat_interval),
        )
    }

    pub(super) fn share_timing(&self, node: &Settings) -> Timing {
        timing(
            self.time_or(Knob::ShareSessionTimeout, node.group_share_session_timeout),
            self.time_or(Knob::ShareHeartbeatInterval, node.group_share_heartbeat_interval),
        )
    }

    pub(super) fn lock_duration(&self, node: &Settings) -> Duration {
        self.time_or(Knob::LockDuration, node.group_share_record_lock_duration)
    }

    pub(super) fn share_rules(&self, node: &Settings, now: Timestamp) -> Rules {
        let origin = match self.get(Knob::Lookback) {
            None | Some(0) => Origin::End,
            Some(EARLIEST) => Origin::Start,
            Some(seconds) => Origin::Time(now.before(Duration::from_secs(seconds.into()))),
        };
        let limit = self.get(Knob::DeliveryLimit).unwrap_or(node.group_share_delivery_count_limit);
        Rules { origin, max_deliveries: limit.try_into().ok(), ..Rules::default() }
    }
}

impl Table {
    fn edit_overrides(
        &mut self,
        group: &str,
        partition: i32,
        edit: OverridesEdit,
    ) -> Outcome<(Verdicts, Overrides)> {
        if edit == OverridesEdit::default() {
            let stored = self.groups.get(group).map(|entry| entry.overrides);
            return Ok((Verdicts::default(), stored.unwrap_or_default()));
        }
        let id = self.find_or_add(group, partition)?;
        let unwritten = self.unwritten(&id).find_map(|change| match change {
            Change::Overrides(overrides) => Some(*overrides),
            _ => None,
        });
        let old = unwritten.unwrap_or(self.groups[&id].overrides);
        let new = edit.applied_to(old);
        let verdicts = self.queue_commit(&id, vec![Change::Overrides(new)], 0);
        self.settle(&id);
        Ok((verdicts, new))
    }
}

impl Broker {
    /// Gives the group's overrides after the edit, which may be empty. The group need not exist.
    pub(in crate::broker) async fn edit_group_overrides(
        &self,
        group: &str,
        edit: OverridesEdit,
    ) -> Outcome<Overrides> {
        check_id(group)?;
        self.at_group(group, move |table, group, partition, _| {
            let (verdicts, overrides) = table.edit_overrides(group, partition, edit)?;
            Ok(async move { verdicts.once_durable().await.map(|_| overrides) })
        })
        .await
    }
}
