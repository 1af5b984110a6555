//! Creating, finding, measuring and deleting topics.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    BrokerId, CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest, MetadataRequest,
    MetadataResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use ringmq_record::Offset;

use super::client::{Client, PATIENCE, Versions};
use super::wire::check;
use crate::interrupt;
use crate::socket::Stream;

const LATEST: i64 = -1;
pub(super) const EARLIEST: i64 = -2;
const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;

/// A topic whose partitions all have a leader.
pub struct Topic {
    pub name: String,
    pub partitions: usize,
    pub leaders: Vec<Leader>,
}

/// A broker, and the partitions of one topic that it leads.
pub struct Leader {
    pub address: String,
    pub partitions: Vec<i32>,
    pub(super) versions: Versions,
}

impl Leader {
    /// A connection that the broker has taken on: it has answered there once.
    pub fn greet(&self) -> Result<Stream> {
        Client::connect(&self.address).map(Client::into_stream)
    }
}

pub struct Cluster {
    pub(super) bootstrap: String,
    clients: BTreeMap<String, Client>,
}

impl Cluster {
    pub fn connect(address: &str) -> Result<Self> {
        let mut cluster = Self { bootstrap: address.to_owned(), clients: BTreeMap::new() };
        cluster.client(address)?;
        Ok(cluster)
    }

    pub fn has_topic(&mut self, name: &str) -> Result<bool> {
        let unknown = ResponseError::UnknownTopicOrPartition.code();
        // Creating a topic with an invalid name gets the broker's explanation.
        let absent = [unknown, ResponseError::InvalidTopicException.code()];
        Ok(self.metadata(Some(name))?.topics.iter().any(|t| !absent.contains(&t.error_code)))
    }

    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: u32,
        replicas: u16,
        settings: &[(&'static str, String)],
    ) -> Result<()> {
        let configs = settings.iter().map(|(name, value)| {
            let value = Some(StrBytes::from_string(value.clone()));
            CreatableTopicConfig::default().with_name((*name).into()).with_value(value)
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_configs(configs.collect())
            .with_num_partitions(partitions.try_into()?)
            .with_replication_factor(replicas.try_into()?);
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        self.controller()?.call(&request, 2..=7)?.topics.iter().try_for_each(|topic| {
            check(topic.error_code).with_context(|| match topic.error_message.as_deref() {
                Some(reason) => format!("cannot create topic {name:?}: {reason:?}"),
                None => format!("cannot create topic {name:?}"),
            })
        })
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(TIMEOUT_MS);
        let response = self.controller()?.call(&request, 1..=5)?;
        response.responses.iter().try_for_each(|topic| check(topic.error_code))
    }

    /// Waits until the leader of every partition answers for it.
    pub fn await_topic(&mut self, name: &str) -> Result<Topic> {
        let began = Instant::now();
        loop {
            if let Some(topic) = self.locate(name)?
                && self.all_answer(&topic)?
            {
                return Ok(topic);
            }
            ensure!(began.elapsed() < PATIENCE, "topic {name:?} is not ready after {PATIENCE:?}");
            interrupt::check()?;
            // Asking costs the broker time, so ask only often enough to be right within 2%.
            std::thread::sleep((began.elapsed() / 50).max(Duration::from_micros(500)));
        }
    }

    /// The first offset of each partition.
    pub fn start_offsets(&mut self, topic: &Topic) -> Result<Vec<Offset>> {
        self.offsets(topic, EARLIEST)
    }

    /// The offset after the last record of each partition.
    pub fn end_offsets(&mut self, topic: &Topic) -> Result<Vec<Offset>> {
        self.offsets(topic, LATEST)
    }

    fn offsets(&mut self, topic: &Topic, time: i64) -> Result<Vec<Offset>> {
        let answers = self.list_offsets(topic, time)?.into_iter().enumerate();
        answers
            .map(|(partition, (code, offset))| {
                check(code).with_context(|| format!("listing offsets of partition {partition}"))?;
                Ok(offset)
            })
            .collect()
    }

    fn all_answer(&mut self, topic: &Topic) -> Result<bool> {
        let answers = self.list_offsets(topic, LATEST)?;
        answers.iter().try_fold(true, |all, &(code, _)| Ok(is_ready(code)? && all))
    }

    /// An error code and an offset for each partition.
    fn list_offsets(&mut self, topic: &Topic, time: i64) -> Result<Vec<(i16, Offset)>> {
        let mut answers = vec![None; topic.partitions];
        for leader in &topic.leaders {
            let partitions = leader.partitions.iter().map(|&index| {
                ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time)
            });
            let asked = ListOffsetsTopic::default()
                .with_name(topic_name(&topic.name))
                .with_partitions(partitions.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_topics(vec![asked]);
            let response = self.client(&leader.address)?.call(&request, 1..=7)?;
            for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                let slot = answers.get_mut(answer.partition_index as usize);
                *slot.context("the broker listed a partition that was not asked for")? =
                    Some((answer.error_code, Offset(answer.offset)));
            }
        }
        answers.into_iter().collect::<Option<_>>().context("the broker left out a partition")
    }

    /// The topic's leaders, once every partition has one.
    fn locate(&mut self, name: &str) -> Result<Option<Topic>> {
        let metadata = self.metadata(Some(name))?;
        let topic = metadata.topics.first().context("the broker left the topic out of Metadata")?;
        if !is_ready(topic.error_code)? || topic.partitions.is_empty() {
            return Ok(None);
        }
        let mut led = BTreeMap::<BrokerId, Vec<i32>>::new();
        for partition in &topic.partitions {
            let index = partition.partition_index;
            ensure!((index as usize) < topic.partitions.len(), "Metadata skips a partition");
            if !is_ready(partition.error_code)? {
                return Ok(None);
            }
            led.entry(partition.leader_id).or_default().push(index);
        }
        let mut leaders = Vec::new();
        for (id, mut partitions) in led {
            let Some(address) = address_of(&metadata, id) else { return Ok(None) };
            partitions.sort_unstable();
            let versions = self.client(&address)?.versions.clone();
            leaders.push(Leader { address, partitions, versions });
        }
        Ok(Some(Topic { name: name.to_owned(), partitions: topic.partitions.len(), leaders }))
    }

    pub(super) fn metadata(&mut self, topic: Option<&str>) -> Result<MetadataResponse> {
        let topics =
            topic.map(|name| MetadataRequestTopic::default().with_name(Some(topic_name(name))));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.into_iter().collect()))
            .with_allow_auto_topic_creation(false);
        self.client(&self.bootstrap.clone())?.call(&request, 4..=12)
    }

    fn controller(&mut self) -> Result<&mut Client> {
        let metadata = self.metadata(None)?;
        let address = address_of(&metadata, metadata.controller_id);
        self.client(&address.unwrap_or_else(|| self.bootstrap.clone()))
    }

    pub(super) fn client(&mut self, address: &str) -> Result<&mut Client> {
        Ok(match self.clients.entry(address.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Client::connect(address)?),
        })
    }
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

pub(super) fn address_of(metadata: &MetadataResponse, id: BrokerId) -> Option<String> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == id)?;
    Some(host_and_port(&broker.host, broker.port))
}

pub(super) fn host_and_port(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// False for the errors that a topic or a coordinator gives while it is being created.
pub(super) fn is_ready(code: i16) -> Result<bool> {
    match ResponseError::try_from_code(code) {
        Some(error) if error.is_retriable() => Ok(false),
        Some(ResponseError::ConcurrentTransactions) => Ok(false),
        _ => check(code).map(|()| true),
    }
}
