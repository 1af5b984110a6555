//! One share group's membership (KIP-932), as a state machine without I/O.
//!
//! Every member is given every partition of its topics, so nothing is handed over and no member
//! waits for another. Which records a member has is for the queue engine to decide.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ringmq_io::Moment;
use ringmq_record::Timestamp;

use super::consumer::journal::{Journal, Subject};
use super::consumer::{
    Assignor, Client, ConsumerDescription, ConsumerGroupDescription, Heartbeat, Intent, Listing,
    Scene, Share, Standing, Timing,
};
use super::format::{Change, ShareRecord, SharerRecord};
use super::machine::{Context, Reply, Shown};
use super::{Generation, GroupError, GroupState, Identity, MAX_ID_BYTES, Outcome};
use crate::cluster::{Edition, TopicId};

/// The protocol type of such a group, and what Kafka calls its one assignor.
pub const SHARE: &str = "share";
pub const ASSIGNOR: &str = "simple";

/// A member in a half-empty B-tree, its copy in a record that is being written, and a request.
const MEMBER_BYTES: usize = 1024;
/// A topic's name or id in a list, without the name's text.
const TOPIC_BYTES: usize = 64;

struct Member {
    record: SharerRecord,
    expires: Moment,
}

#[derive(Default)]
pub struct ShareGroup {
    epoch: Generation,
    /// Of the newest metadata that an assignment was made from.
    edition: Edition,
    /// Those in whose partitions the queue engine may have a subscription of the group's.
    topics: BTreeSet<TopicId>,
    members: BTreeMap<String, Member>,
    journal: Journal,
}

fn names_bytes(member: &SharerRecord) -> usize {
    member.names.iter().map(|name| 2 * TOPIC_BYTES + name.len()).sum()
}

fn member_bytes(member: &SharerRecord) -> usize {
    let texts = [&member.id, &member.client_id, &member.host].into_iter().chain(&member.rack);
    MEMBER_BYTES + 2 * (texts.map(String::len).sum::<usize>() + names_bytes(member))
}

fn whole(listings: &[Listing]) -> Share {
    listings.iter().map(|(topic, size)| (*topic, (0..*size).collect())).collect()
}

impl ShareGroup {
    pub fn restore(ShareRecord { epoch, edition, topics, members }: ShareRecord) -> Self {
        let member = |record: SharerRecord| {
            (record.id.clone(), Member { record, expires: Moment::default() })
        };
        Self {
            epoch: Generation(epoch),
            edition,
            topics: topics.into_iter().collect(),
            members: members.into_iter().map(member).collect(),
            journal: Journal::default(),
        }
    }

    /// Gives every member a whole session in which to find the node again.
    pub fn resume(&mut self, timing: Timing, now: Moment) {
        self.members.values_mut().for_each(|it| it.expires = now + timing.session_timeout);
    }

    pub fn state(&self) -> GroupState {
        if self.members.is_empty() { GroupState::Empty } else { GroupState::Stable }
    }

    pub fn generation(&self) -> Generation {
        self.epoch
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// It never expires, as its progress is kept in its partitions.
    pub fn emptied(&self) -> Option<Timestamp> {
        None
    }

    pub fn is_blank(&self) -> bool {
        false
    }

    pub fn bytes(&self) -> usize {
        let members: usize = self.members.values().map(|it| member_bytes(&it.record)).sum();
        size_of::<Self>() + members + self.topics.len() * TOPIC_BYTES
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.members.values().map(|it| it.expires).chain(self.journal.next_deadline()).min()
    }

    pub fn topics(&self) -> &BTreeSet<TopicId> {
        &self.topics
    }

    /// The topics that a member has been given.
    pub fn topics_of(&self, member: &str) -> Option<Vec<TopicId>> {
        Some(self.members.get(member)?.record.listings.iter().map(|(topic, _)| *topic).collect())
    }

    pub fn subscriptions(&self) -> (HashSet<&str>, HashSet<TopicId>) {
        let names = self.members.values().flat_map(|member| &member.record.names);
        (names.map(String::as_str).collect(), HashSet::new())
    }

    fn begin_epoch(&mut self) {
        self.epoch.0 = self.epoch.0.saturating_add(1);
        self.journal.note(Subject::Group);
    }

    /// An operator's change of the topics that it has progress in.
    pub fn edit_topics(
        &mut self,
        added: &[TopicId],
        removed: &[TopicId],
        context: &Context,
    ) -> Outcome<()> {
        if !self.members.is_empty() {
            return Err(GroupError::NotEmpty);
        }
        if added.len() * TOPIC_BYTES > context.room_for_newcomers {
            return Err(GroupError::OutOfMemory);
        }
        self.topics.extend(added);
        removed.iter().for_each(|topic| _ = self.topics.remove(topic));
        self.begin_epoch();
        Ok(())
    }

    /// The answer may be given once [`Self::await_stored`] says so. A refusal changes nothing.
    pub fn heartbeat(
        &mut self,
        beat: Heartbeat,
        scene: Scene,
        context: &mut Context,
    ) -> Outcome<Standing> {
        let (id, interval) = (beat.identity.member_id.clone(), scene.timing.heartbeat_interval);
        let old = self.members.get(&id).map(|member| &member.record);
        // An earlier epoch means that an answer was lost, and no member can do harm in one.
        let told = match (beat.intent, old) {
            (Intent::Join, _) => 0,
            (_, None) => return Err(GroupError::UnknownMember),
            (Intent::Stay(told), Some(old)) if told.0 <= old.epoch => told.0,
            (Intent::Stay(_), Some(_)) => return Err(GroupError::FencedEpoch),
            (Intent::Leave | Intent::StepAway, Some(_)) => {
                self.remove(&id, "left", context);
                return Ok(Standing {
                    member_id: id,
                    epoch: self.epoch,
                    interval,
                    assignment: None,
                });
            }
        };
        // A client says everything again after an error, and then needs to be told everything.
        let is_full = beat.topics.is_some();
        let mut new = self.revise(old, beat, scene);
        if old != Some(&new) {
            self.admit(old, &new, context)?;
            if old.is_none() {
                context.log.push(format!("has member {} at {} join", Shown(&id), new.host));
            }
            self.begin_epoch();
            new.epoch = self.epoch.0;
            self.note_topics(&new.listings, scene);
        }
        let assignment = (is_full || told != new.epoch).then(|| whole(&new.listings));
        let (epoch, expires) = (Generation(new.epoch), context.now + scene.timing.session_timeout);
        self.members.insert(id.clone(), Member { record: new, expires });
        Ok(Standing { member_id: id, epoch, interval, assignment })
    }

    /// The member as a heartbeat leaves it, but for its epoch.
    fn revise(&self, old: Option<&SharerRecord>, beat: Heartbeat, scene: Scene) -> SharerRecord {
        let (Client { id: client, host, .. }, old) =
            (beat.client, old.cloned().unwrap_or_default());
        let names =
            beat.topics.map_or(old.names, |names| Vec::from_iter(BTreeSet::from_iter(names)));
        // A new coordinator that has yet to hear of a topic must not take it for deleted.
        let listings = match scene.catalog.edition() < self.edition {
            true => old.listings,
            false => names.iter().filter_map(|name| scene.catalog.find(name)).collect(),
        };
        SharerRecord {
            id: beat.identity.member_id,
            client_id: client[..client.floor_char_boundary(MAX_ID_BYTES)].to_owned(),
            host,
            rack: beat.rack.or(old.rack),
            epoch: old.epoch,
            names,
            listings,
        }
    }

    fn admit(
        &self,
        old: Option<&SharerRecord>,
        new: &SharerRecord,
        context: &Context,
    ) -> Outcome<()> {
        let room = old.map_or(context.room_for_newcomers, |old| context.room + member_bytes(old));
        if new.rack.iter().chain([&new.id]).any(|name| name.len() > MAX_ID_BYTES) {
            Err(GroupError::TooLarge("the member id or rack is too long"))
        } else if old.is_none() && self.members.len() >= context.settings.group_max_size as usize {
            Err(GroupError::TooManyMembers)
        } else if names_bytes(new) > context.settings.group_member_metadata_max_bytes {
            let reason = "the member's subscription exceeds group.member.metadata.max.bytes";
            Err(GroupError::TooLarge(reason))
        } else if member_bytes(new) > room {
            Err(GroupError::OutOfMemory)
        } else {
            Ok(())
        }
    }

    fn note_topics(&mut self, listings: &[Listing], Scene { catalog, .. }: Scene) {
        if catalog.edition() >= self.edition {
            self.edition = catalog.edition();
            self.topics.retain(|topic| catalog.has(*topic));
        }
        self.topics.extend(listings.iter().map(|(topic, _)| *topic));
    }

    fn remove(&mut self, id: &str, what: &str, context: &mut Context) {
        if let Some(Member { record, .. }) = self.members.remove(id) {
            context.log.push(format!(
                "loses member {} at {}, which {what}",
                Shown(id),
                record.host
            ));
            self.begin_epoch();
        }
    }

    /// Does all that is due.
    pub fn tick(&mut self, context: &mut Context) {
        self.journal.tick(context.now);
        let late = self.members.iter().filter(|(_, member)| member.expires <= context.now);
        for id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove(&id, "sent no heartbeat within the session timeout", context);
        }
    }

    pub fn describe(&self) -> ConsumerGroupDescription {
        let member = |Member { record, .. }: &Member| ConsumerDescription {
            identity: Identity { member_id: record.id.clone(), instance_id: None },
            client: Client { id: record.client_id.clone(), host: record.host.clone(), user: None },
            rack: record.rack.clone(),
            epoch: Some(Generation(record.epoch)),
            topics: record.names.clone(),
            pattern: None,
            assignment: whole(&record.listings),
            target: Share::new(),
        };
        ConsumerGroupDescription {
            state: self.state(),
            epoch: self.epoch,
            assignor: Assignor::default(),
            members: self.members.values().map(member).collect(),
        }
    }

    /// The whole group is one record. The next comes after [`Self::stored`].
    pub fn take_changes(&mut self) -> Option<Vec<Change>> {
        self.journal.begin()?;
        Some(vec![Change::Share(ShareRecord {
            epoch: self.epoch.0,
            edition: self.edition,
            topics: self.topics.iter().copied().collect(),
            members: self.members.values().map(|member| member.record.clone()).collect(),
        })])
    }

    pub fn stored(&mut self, outcome: Outcome<()>, now: Moment) {
        self.journal.end(outcome, now);
    }

    /// Answers once the group is stored as it is now.
    pub fn await_stored(&mut self, reply: Reply<()>) {
        self.journal.await_stored(&Subject::Group, reply);
    }

    /// Whether it has no members, and none are stored.
    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && self.journal.backlog() == 0
    }
}
