//! Beginning an epoch: from subscriptions and topics to a target for each member.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::assignor::{Claimant, Sizes};
use super::journal::Subject;
use super::member::Member;
use super::{Catalog, ConsumerGroup, PARTITION_BYTES, Revision, Scene};
use crate::broker::groups::machine::Context;
use crate::cluster::TopicId;

/// The last look at the topics.
#[derive(Clone, Copy)]
pub struct Survey {
    revision: Option<Revision>,
    /// Of all that the targets were made from.
    digest: u64,
    /// The memory that partitions need which were left out for the lack of it.
    shortfall: usize,
}

impl Survey {
    pub fn expire(&mut self) {
        self.revision = None;
    }
}

/// What the members' subscriptions stand for. Most members have the same.
#[derive(Default, Hash)]
struct Resolved {
    lists: Vec<Vec<TopicId>>,
    /// For each member, in the order of their ids.
    list_of: Vec<usize>,
    sizes: Sizes,
}

fn count(sizes: &Sizes) -> usize {
    sizes.values().map(|size| *size as usize).sum()
}

impl ConsumerGroup {
    fn resolve(&self, catalog: &dyn Catalog) -> Resolved {
        let (mut resolved, mut known) = (Resolved::default(), HashMap::new());
        for Member { subscription, client, .. } in self.members.values() {
            let pattern = subscription.pattern.as_ref();
            // Without a login, the address makes no difference to what a client may see.
            let rights = client.user.as_ref().map(|user| (user, &client.host));
            let key = (subscription.topics(), pattern.map(|pattern| (pattern.text(), rights)));
            let list = known.entry(key).or_insert_with(|| {
                let found = subscription.resolve(client, catalog);
                resolved.lists.push(found.iter().map(|(topic, _)| *topic).collect());
                resolved.sizes.extend(found);
                resolved.lists.len() - 1
            });
            resolved.list_of.push(*list);
        }
        resolved
    }

    /// Takes topics back to the partitions that the group has now, where `room` does not allow for
    /// more. Gives the memory that is lacking.
    fn fit(&self, sizes: &mut Sizes, room: usize) -> usize {
        let mut present = self.sizes.clone();
        for source in &self.held {
            let size = present.entry(source.topic()).or_default();
            *size = (*size).max(source.partition + 1);
        }
        let (mut room, mut shortfall) = (room, 0);
        for (topic, size) in sizes {
            let had = present.get(topic).map_or(0, |had| (*had).min(*size));
            let growth = (*size - had) as usize * PARTITION_BYTES;
            match room.checked_sub(growth) {
                Some(rest) => room = rest,
                None => (*size, shortfall) = (had, shortfall + growth),
            }
        }
        shortfall
    }

    /// Begins an epoch if members, subscriptions or topics have changed.
    pub(super) fn retarget(&mut self, Scene { catalog, .. }: Scene, context: &mut Context) {
        let revision = catalog.revision();
        let is_current = |it: Survey| {
            it.revision == Some(revision) && (it.shortfall == 0 || it.shortfall > context.room)
        };
        // A new coordinator that has yet to hear of a topic must not take it for deleted.
        let is_behind = catalog.edition() < self.edition && !self.members.is_empty();
        if is_behind || self.cause.is_none() && self.survey.is_some_and(is_current) {
            return;
        }
        let mut resolved = self.resolve(catalog);
        let shortfall = self.fit(&mut resolved.sizes, context.room);
        let mut hasher = DefaultHasher::new();
        resolved.hash(&mut hasher);
        let digest = hasher.finish();
        let last = self.survey.replace(Survey { revision: Some(revision), digest, shortfall });
        if self.cause.is_none() && last.is_some_and(|last| last.digest == digest) {
            return;
        }
        if shortfall > 0 {
            let count = shortfall / PARTITION_BYTES;
            context.log.push(format!(
                "leaves {count} partitions unread, as the memory for groups is used up"
            ));
        }
        let has_changed = self.divide(&resolved);
        (self.partitions, self.sizes) = (count(&resolved.sizes), resolved.sizes);
        let cause = match last {
            Some(_) => "its topics changed",
            None => "its topics or its coordinator changed",
        };
        if let Some(cause) = self.cause.take().or(has_changed.then(|| cause.to_owned())) {
            self.begin_epoch(&cause, catalog, context);
        }
    }

    /// Gives every member its target, and says whether any is new.
    fn divide(&mut self, resolved: &Resolved) -> bool {
        let assignor = self.assignor();
        let mut members: Vec<_> = self.members.values_mut().zip(&resolved.list_of).collect();
        // A static member keeps its place in the order when its id changes.
        members.sort_by(|(a, _), (b, _)| a.instance_id.cmp(&b.instance_id));
        let claim = |(member, list): &(&mut Member, &usize)| Claimant {
            topics: &resolved.lists[**list],
            held: member.assigned.keys().copied().collect(),
        };
        let claimants: Vec<_> = members.iter().map(claim).collect();
        let shares = assignor.assign(&claimants, &resolved.sizes);
        let mut has_changed = false;
        for ((member, _), share) in members.into_iter().zip(shares) {
            let target = BTreeSet::from_iter(share);
            has_changed |= target != member.target;
            member.target = target;
        }
        has_changed
    }

    fn begin_epoch(&mut self, cause: &str, catalog: &dyn Catalog, context: &mut Context) {
        self.epoch.0 = self.epoch.0.saturating_add(1);
        self.edition = catalog.edition();
        self.journal.note(Subject::Group);
        let mut moves = 0;
        for (id, Member { assigned, target, is_away, .. }) in &mut self.members {
            moves += target.iter().filter(|source| !assigned.contains_key(source)).count();
            // One that is away reads nothing, so nobody need wait for it.
            if *is_away {
                for (source, _) in assigned.extract_if(.., |source, _| !target.contains(source)) {
                    self.held.remove(&source);
                    self.journal.note(Subject::Member(id.clone()));
                }
            }
        }
        context.log.push(format!(
            "begins epoch {}: {cause}; members {}, partitions {}, of which {moves} get a new owner",
            self.epoch.0,
            self.members.len(),
            self.partitions,
        ));
    }
}
