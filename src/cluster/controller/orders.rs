//! Operators' orders for single groups: moves, elections, promotions and forced recoveries.

use std::collections::BTreeSet;

use ringmq_record::NodeId;
use ringmq_replica::Member;

use super::topics::named_nodes;
use super::{Controller, Decision};
use crate::cluster::Metadata;
use crate::cluster::format::{Assignment, Command, Group, GroupEdit, GroupKey};
use crate::cluster::placement::Layout;
use crate::cluster::request::{ChangeError, Order, Reply};

impl Controller {
    pub(super) fn carry_out(
        &self,
        metadata: &Metadata,
        orders: Vec<(GroupKey, Order)>,
    ) -> Decision {
        let (mut layout, mut commands) = (self.layout(metadata), Vec::new());
        let mut seen = BTreeSet::new();
        let outcomes = orders.into_iter().map(|(key, order)| {
            let group = metadata.group(key).ok_or(ChangeError::Unknown)?;
            if !seen.insert(key) {
                return Err(ChangeError::InvalidAssignment(
                    "the partition is named twice".to_owned(),
                ));
            }
            commands.extend(layout.follow(key, group, order)?);
            Ok(())
        });
        let reply = Reply::Outcomes(outcomes.collect());
        Decision::new(commands, reply)
    }
}

impl Layout<'_> {
    fn follow(
        &mut self,
        key: GroupKey,
        group: &Group,
        order: Order,
    ) -> Result<Option<Command>, ChangeError> {
        let (metadata, target) = (self.metadata, group.target());
        let can_lead = |it: &Member| group.in_sync.contains(&it.replica) && metadata.is_online(it);
        let invalid = |fault: &str| ChangeError::InvalidAssignment(fault.to_owned());
        Ok(Some(match order {
            Order::Swap => match target.members[..] {
                [master, slave] if !slave.votes && can_lead(&slave) => self.aim(
                    key,
                    Assignment { members: vec![slave, master], is_pinned: true, ..*target },
                ),
                [_, slave] if !slave.votes => return Err(ChangeError::NotInSync),
                _ => return Err(invalid("only a master and its slave can be swapped")),
            },
            _ if key == GroupKey::Seats => {
                return Err(invalid("the controller places the metadata"));
            }
            Order::Reassign(nodes) if target.nodes().eq(nodes.iter().copied()) => return Ok(None),
            Order::Reassign(nodes) => {
                let target = self.reassign(group, &nodes)?;
                self.aim(key, target)
            }
            Order::CancelMove if group.change.is_none() => return Err(ChangeError::NoMove),
            Order::CancelMove => self.aim(key, group.settled.clone()),
            Order::ElectPreferred => match target.members.first() {
                Some(first) if group.leader == Some(first.replica) || metadata.is_alone() => {
                    return Err(ChangeError::AlreadyPreferred);
                }
                Some(first) if can_lead(first) => Command::EditGroup(key, GroupEdit::Prefer),
                _ => return Err(ChangeError::NotInSync),
            },
            Order::Promote => match group.settled.members[..] {
                // During a move, the master may have stopped waiting for this slave.
                [_, slave] if !slave.votes && group.change.is_none() && can_lead(&slave) => {
                    self.force(key, slave, group.revision.term)
                }
                [_, slave] if !slave.votes => return Err(ChangeError::NotInSync),
                _ => return Err(invalid("only a slave can be promoted")),
            },
            Order::Force { survivor: Some(survivor), last_term } => {
                group
                    .member(survivor.replica)
                    .ok_or(invalid("the partition has changed meanwhile"))?;
                self.force(key, survivor, last_term)
            }
            Order::Force { survivor: None, last_term } => {
                let node = self.choose(&[]).filter(|node| node.is_up);
                let member = self.new_member(node.ok_or(invalid("no node has room for it"))?, &[]);
                self.force(key, member, last_term)
            }
        }))
    }

    fn reassign(&mut self, group: &Group, ids: &[NodeId]) -> Result<Assignment, ChangeError> {
        let metadata = self.metadata;
        let present = |id: NodeId| {
            let mut known = [group.target(), &group.settled].into_iter().filter_map(|it| it.on(id));
            known.find(|it| !metadata.is_broken(group, it)).copied()
        };
        let mut members = Vec::new();
        for node in named_nodes(metadata, ids, |id| present(id).is_some())? {
            if present(node.id).is_none() && !self.loads[&node.id].has_room() {
                let limit = node.profile.capacity as usize;
                return Err(ChangeError::TooManyPartitions { wanted: 1, limit });
            }
            members.push(
                present(node.id).unwrap_or_else(|| self.new_member(node, &group.settled.members)),
            );
        }
        Ok(Assignment {
            copies: Some(members.len() as u8),
            members,
            is_pinned: true,
            ..*group.target()
        })
    }
}
