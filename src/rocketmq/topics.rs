//! Topics and consumer groups by RocketMQ's rules: their names, queues and settings.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::RocketMq;
use super::codes::{Refusal, Status};
use super::command::Fields;
use super::json::bare_key;
pub use crate::broker::letters::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
use crate::broker::remote::PartitionKey;
pub use crate::cluster::{GroupSettings, Queues};
use crate::cluster::{Metadata, Topic, TopicId};
use crate::config::Settings;

/// Producers borrow its route for a topic that is still to be created.
pub const TEMPLATE_TOPIC: &str = "TBW102";

const MAX_TOPIC_BYTES: usize = 127;
const MAX_GROUP_BYTES: usize = 255;

const READ: i32 = 4;
const WRITE: i32 = 2;
const INHERIT: i32 = 1;

fn check_name(kind: &str, name: &str, limit: usize) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    let fault = match name {
        "" => "is empty".to_owned(),
        _ if name.len() > limit => format!("is longer than {limit} characters"),
        _ if !name.bytes().all(legal) => {
            format!("{name:?} has illegal characters: only ^[%|a-zA-Z0-9_-]+$ is allowed")
        }
        _ => return Ok(()),
    };
    Err(Refusal::new(Status::INVALID_PARAMETER, format!("the {kind} name {fault}")))
}

pub fn check_group_name(name: &str) -> Result<(), Refusal> {
    check_name("group", name, MAX_GROUP_BYTES)
}

/// A group's own topics are as long as its name makes them.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    match name.strip_prefix(RETRY_PREFIX).or_else(|| name.strip_prefix(DEAD_LETTER_PREFIX)) {
        Some(group) => check_group_name(group),
        None => check_name("topic", name, MAX_TOPIC_BYTES),
    }
}

/// The node's internal topics do not exist for RocketMQ's clients.
pub fn find_topic<'a>(metadata: &'a Metadata, name: &str) -> Result<&'a Topic, Refusal> {
    metadata.topic(name).filter(|topic| !topic.is_internal()).ok_or_else(|| {
        Refusal::new(Status::TOPIC_NOT_EXIST, format!("topic {name:?} does not exist"))
    })
}

/// Also one that is no longer shown to consumers. Permissions are in [`Topic::queues`].
pub fn find_queue(topic: &Topic, index: i32) -> Result<PartitionKey, Refusal> {
    let key = topic.partition(index).map(|_| PartitionKey { topic: topic.id(), index });
    key.ok_or_else(|| no_such_queue(topic, index, topic.partition_count() as i32))
}

/// The queue that a request's fields name.
pub fn named_queue(metadata: &Metadata, fields: &Fields) -> Result<PartitionKey, Refusal> {
    find_queue(find_topic(metadata, fields.text("topic")?)?, fields.value("queueId")?)
}

/// The queues that consumers are shown.
pub fn read_queues(topic: &Topic) -> Vec<PartitionKey> {
    PartitionKey::all_of(topic).take(topic.queues().read as usize).collect()
}

pub(super) fn no_such_queue(topic: &Topic, index: i32, count: i32) -> Refusal {
    let remark = format!("queueId {index} is illegal: topic {} has {count} queues", topic.name());
    Refusal::new(Status::INVALID_PARAMETER, remark)
}

/// Replies to requests are addressed to it, and are not stored.
pub fn reply_topic(settings: &Settings) -> String {
    format!("{}_REPLY_TOPIC", settings.rocketmq_cluster_name)
}

/// RocketMQ's `perm`.
fn permission(queues: Queues) -> i32 {
    READ * i32::from(queues.may_read) + WRITE * i32::from(queues.may_write)
}

pub fn queues_with(read: i32, write: i32, permission: i32) -> Queues {
    Queues { read, write, may_read: permission & READ != 0, may_write: permission & WRITE != 0 }
}

/// A topic as a name server shows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Listing {
    pub read: i32,
    pub write: i32,
    pub permission: i32,
}

impl Listing {
    /// Of a group's own topics.
    pub const ONE_QUEUE: Self = Self { read: 1, write: 1, permission: READ | WRITE };

    pub fn of(topic: &Topic) -> Self {
        let queues = topic.queues();
        Self { read: queues.read, write: queues.write, permission: permission(queues) }
    }

    /// RocketMQ's `TopicConfig`.
    pub fn config(self, name: &str) -> Value {
        let Self { read, write, permission } = self;
        json!({"topicName": name, "readQueueNums": read, "writeQueueNums": write, "perm": permission})
    }
}

/// A queue as bodies name it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageQueue {
    broker_name: String,
    pub queue_id: i32,
    pub topic: String,
}

impl RocketMq {
    pub fn message_queue(&self, topic: &str, queue_id: i32) -> MessageQueue {
        let broker_name = self.broker.settings().rocketmq_broker_name.clone();
        MessageQueue { broker_name, queue_id, topic: topic.to_owned() }
    }

    /// The same as the key of a table.
    pub fn queue_key(&self, topic: &str, queue: PartitionKey) -> String {
        bare_key(self.message_queue(topic, queue.index))
    }

    /// Creates a topic unless it exists, and returns once it can be used.
    pub async fn ensure_topic(&self, name: &str, queues: i32) -> Result<TopicId, Refusal> {
        if let Ok(topic) = find_topic(&self.broker.metadata(), name) {
            return Ok(topic.id());
        }
        check_topic_name(name)?;
        Ok(self.broker.ensure_queues(name.to_owned(), queues).await?)
    }

    /// Creates a topic, or changes its queue counts and permission.
    pub async fn shape_topic(&self, name: &str, queues: Queues) -> Result<TopicId, Refusal> {
        if self.broker.metadata().topic(name).is_none() {
            check_topic_name(name)?;
        }
        Ok(self.broker.shape_queues(name.to_owned(), queues).await?)
    }

    /// The topics that clients and tools expect a route for, although nothing is stored in them.
    pub fn built_in_topics(&self) -> Vec<(String, Listing)> {
        let settings = self.broker.settings();
        let (cluster, queues) = (&settings.rocketmq_cluster_name, settings.rocketmq_default_queues);
        let template = Listing { read: queues, write: queues, permission: READ | WRITE | INHERIT };
        let mut topics = vec![
            (cluster.clone(), Listing::ONE_QUEUE),
            (reply_topic(settings), Listing::ONE_QUEUE),
        ];
        topics
            .extend(settings.auto_create_topics_enable.then(|| (TEMPLATE_TOPIC.into(), template)));
        topics
    }

    pub fn built_in_topic(&self, name: &str) -> Option<Listing> {
        self.built_in_topics().into_iter().find(|(known, _)| known == name).map(|(_, it)| it)
    }

    /// A group that was never configured has the defaults, if such groups are allowed.
    pub fn group_settings(&self, group: &str) -> Result<GroupSettings, Refusal> {
        if let Some(settings) = self.broker.metadata().group_settings(group) {
            return Ok(settings);
        }
        let missing = |why| Refusal::new(Status::SUBSCRIPTION_GROUP_NOT_EXIST, why);
        check_group_name(group).map_err(|refusal| missing(refusal.remark))?;
        // RocketMQ's own tools consume as this group.
        if self.broker.settings().rocketmq_auto_create_groups || group == "TOOLS_CONSUMER" {
            return Ok(GroupSettings::default());
        }
        Err(missing(format!(
            "subscription group {group} does not exist; create it with `mqadmin updateSubGroup`"
        )))
    }

    /// `None` forgets them. `Metadata::configured_groups` lists all that are stored.
    pub async fn set_group_settings(
        &self,
        group: &str,
        settings: Option<GroupSettings>,
    ) -> Result<(), Refusal> {
        check_group_name(group)?;
        Ok(self.broker.set_group_settings(group.to_owned(), settings).await?)
    }
}
