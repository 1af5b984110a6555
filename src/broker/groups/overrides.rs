//! A group's own values for the node's settings. They are stored with its offsets, and outlast it.

use std::time::Duration;

use rkyv::{Archive, Deserialize, Serialize};

use super::consumer::Timing;
use super::format::Change;
use super::offsets::Verdicts;
use super::table::Table;
use super::{Outcome, check_id};
use crate::broker::Broker;
use crate::config::Settings;

/// A session outlasts at least this many heartbeats, whatever is set.
const HEARTBEATS_PER_SESSION: u32 = 3;

/// In milliseconds. This is a stored layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Overrides {
    pub session_timeout: Option<u32>,
    pub heartbeat_interval: Option<u32>,
}

/// `None` keeps a value as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct OverridesEdit {
    pub session_timeout: Option<Option<u32>>,
    pub heartbeat_interval: Option<Option<u32>>,
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn timing(&self, node: &Settings) -> Timing {
        let or = |own: Option<u32>, usual| own.map_or(usual, |it| Duration::from_millis(it.into()));
        let session_timeout = or(self.session_timeout, node.group_consumer_session_timeout);
        let interval = or(self.heartbeat_interval, node.group_consumer_heartbeat_interval);
        let heartbeat_interval = interval.min(session_timeout / HEARTBEATS_PER_SESSION);
        Timing { session_timeout, heartbeat_interval }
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
        let new = Overrides {
            session_timeout: edit.session_timeout.unwrap_or(old.session_timeout),
            heartbeat_interval: edit.heartbeat_interval.unwrap_or(old.heartbeat_interval),
        };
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
