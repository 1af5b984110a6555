//! One fetch session: the partitions that a consumer reads, and what it knows of each.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use kafka_protocol::messages::FetchRequest;
use ringmq_record::Offset;
use uuid::Uuid;

use super::{Asked, OPEN, Outcome, WAITING_BYTES_PER_ITEM, Wanted};
use crate::broker::access::Operation;
use crate::broker::{Fetched, Isolation, PartitionFetch};
use crate::kafka::Kafka;

/// A session's structure, its places in the cache, and its fetch's future.
const SESSION_BYTES: usize = 1024;
/// An entry, in a vector that may be half empty, and its part of the session's one fetch.
const PARTITION_BYTES: usize = 2 * size_of::<Entry>() + WAITING_BYTES_PER_ITEM;

/// A topic as requests name it. It is looked up at each fetch, as it may be deleted or replaced.
#[derive(PartialEq, Eq, Hash)]
struct TopicKey {
    name: String,
    id: Uuid,
}

impl TopicKey {
    fn new(name: &str, id: Uuid) -> Self {
        Self { name: name.to_owned(), id }
    }
}

struct Entry {
    topic: Rc<TopicKey>,
    wanted: Wanted,
    /// The start, stable end and end that the consumer was last told, unless that was an error.
    told: Option<[Offset; 3]>,
}

pub(super) struct Session {
    /// The epoch of the next request.
    pub epoch: i32,
    pub uses_topic_ids: bool,
    /// In the order in which they are served.
    entries: Vec<Entry>,
}

impl Session {
    pub fn new(uses_topic_ids: bool) -> Self {
        Self { epoch: 0, uses_topic_ids, entries: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        // Serving can separate any partition from the others of its topic.
        let bytes = |entry: &Entry| PARTITION_BYTES + 2 * entry.topic.name.len();
        SESSION_BYTES + self.entries.iter().map(bytes).sum::<usize>()
    }

    /// Adds, moves and forgets partitions as the next request says.
    pub fn update(&mut self, request: &FetchRequest) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        let mut changes = changes_in(request);
        if changes.is_empty() {
            return;
        }
        let mut stays = Vec::with_capacity(self.entries.len());
        for run in self.entries.chunk_by_mut(|entry, next| entry.topic == next.topic) {
            let mut of_topic = changes.get_mut(&*run[0].topic);
            for entry in run {
                let change = of_topic.as_mut().and_then(|all| all.remove(&entry.wanted.index));
                if let Some(Change::Read(wanted)) = change {
                    entry.wanted = wanted;
                }
                stays.push(!matches!(change, Some(Change::Forget)));
            }
        }
        let mut stays = stays.into_iter();
        self.entries.retain(|_| stays.next() == Some(true));
        // What is left is new, and is served in the order of the request.
        for asked in &request.topics {
            let topic = Rc::new(TopicKey::new(&asked.topic, asked.topic_id));
            let Some(changes) = changes.get_mut(&*topic) else { continue };
            for partition in &asked.partitions {
                if let Some(Change::Read(wanted)) = changes.remove(&partition.partition) {
                    self.entries.push(Entry { topic: topic.clone(), wanted, told: None });
                }
            }
        }
        self.entries.shrink_to(2 * self.entries.len());
    }

    pub fn plan(&self, kafka: &Kafka, isolation: Isolation) -> Vec<Outcome<PartitionFetch>> {
        let metadata = kafka.broker.metadata();
        let mut partitions = Vec::with_capacity(self.entries.len());
        for run in self.entries.chunk_by(|entry, next| entry.topic == next.topic) {
            let TopicKey { name, id } = &*run[0].topic;
            let id = self.uses_topic_ids.then_some(*id);
            let topic = kafka.permitted_topic(Operation::Read, &metadata, name, id);
            partitions.extend(run.iter().map(|entry| entry.wanted.in_topic(topic, isolation)));
        }
        partitions
    }

    /// Keeps the outcomes that tell the consumer something new, and returns whose they are.
    pub fn report(&mut self, outcomes: &mut Vec<Outcome<Fetched>>) -> Vec<Asked> {
        let (mut asked, mut served) = (Vec::<Asked>::new(), Vec::with_capacity(outcomes.len()));
        let mut entries = self.entries.iter_mut();
        outcomes.retain(|outcome| {
            let entry = entries.next().expect("one outcome for each entry");
            let fetched = outcome.as_ref().ok();
            let bounds =
                fetched.map(|Fetched { status, .. }| [status.start, status.stable_end, status.end]);
            let has_records = fetched.is_some_and(|fetched| fetched.batches.bytes > 0);
            served.push(has_records);
            let is_referred = fetched.is_some_and(|fetched| fetched.elsewhere.is_some());
            if !has_records && !is_referred && bounds.is_some() && bounds == entry.told {
                return false;
            }
            entry.told = bounds;
            let (TopicKey { name, id }, index) = (&*entry.topic, entry.wanted.index);
            match asked.last_mut() {
                Some(last) if last.id == *id && last.name == *name => last.partitions.push(index),
                _ => asked.push(Asked { name: name.clone(), id: *id, partitions: vec![index] }),
            }
            true
        });
        // Those that were served go to the back, so that they cannot fill every response.
        let mut served = served.into_iter();
        let moved: Vec<_> = self.entries.extract_if(.., |_| served.next() == Some(true)).collect();
        self.entries.extend(moved);
        asked
    }
}

enum Change {
    Read(Wanted),
    Forget,
}

fn changes_in(request: &FetchRequest) -> HashMap<TopicKey, BTreeMap<i32, Change>> {
    let mut changes: HashMap<_, BTreeMap<_, _>> = HashMap::new();
    for topic in &request.topics {
        let reads = topic.partitions.iter().map(|p| (p.partition, Change::Read(p.into())));
        changes.entry(TopicKey::new(&topic.topic, topic.topic_id)).or_default().extend(reads);
    }
    // A full request lists all that it wants.
    for topic in request.forgotten_topics_data.iter().filter(|_| request.session_epoch != OPEN) {
        let gone = topic.partitions.iter().map(|&index| (index, Change::Forget));
        changes.entry(TopicKey::new(&topic.topic, topic.topic_id)).or_default().extend(gone);
    }
    changes
}
