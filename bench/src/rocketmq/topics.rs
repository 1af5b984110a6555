//! Creating, finding, measuring and deleting a topic on one broker.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::wire::Client;
use crate::interrupt;

pub(super) const UPDATE_TOPIC: i32 = 17;
pub(super) const MAX_OFFSET: i32 = 30;
pub(super) const ROUTE: i32 = 105;
pub(super) const CLUSTER_INFO: i32 = 106;
pub(super) const DELETE_IN_BROKER: i32 = 215;
pub(super) const DELETE_IN_NAME_SERVER: i32 = 216;
pub(super) const TOPIC_NOT_EXIST: i32 = 17;
const ROUTE_PATIENCE: Duration = Duration::from_secs(60);

pub type Queue = u32;

/// A name server, and the master of the first broker that it lists.
pub struct Cluster {
    name_server: Client,
    broker: Client,
    pub broker_address: String,
}

/// What follows `mark` in a body, up to the end of that value. Bodies are not quite JSON.
fn value_after(body: &[u8], mark: &str) -> Option<String> {
    let text = String::from_utf8_lossy(body).replace('"', "");
    Some(text.split_once(mark)?.1.split([',', '}']).next()?.to_owned())
}

impl Cluster {
    pub fn connect(address: &str) -> Result<Self> {
        let mut name_server = Client::connect(address)?;
        let brokers = name_server.call(CLUSTER_INFO, &[]);
        let brokers = brokers.with_context(|| format!("{address} is no RocketMQ name server"))?;
        let master = ["{0:", ",0:"].iter().find_map(|mark| value_after(&brokers.body, mark));
        let broker_address = master.context("the name server lists no broker")?;
        Ok(Self { name_server, broker: Client::connect(&broker_address)?, broker_address })
    }

    /// How many queues take writes, if the topic exists.
    pub fn queues(&mut self, topic: &str) -> Result<Option<Queue>> {
        let route =
            self.name_server.call_unless(Some(TOPIC_NOT_EXIST), ROUTE, &[("topic", topic)])?;
        let Some(route) = route else { return Ok(None) };
        let count = value_after(&route.body, "writeQueueNums:").and_then(|it| it.parse().ok());
        count.filter(|&count| count > 0).context("the topic has no queue to write to").map(Some)
    }

    pub fn create_topic(&mut self, topic: &str, queues: Queue) -> Result<()> {
        let count = queues.to_string();
        let fields = [
            ("topic", topic),
            ("defaultTopic", "TBW102"),
            ("readQueueNums", &count),
            ("writeQueueNums", &count),
            ("perm", "6"),
            ("topicFilterType", "SINGLE_TAG"),
            ("order", "false"),
        ];
        self.broker.call(UPDATE_TOPIC, &fields).context("cannot create the topic")?;
        let began = Instant::now();
        while self.queues(topic)?.is_none() {
            ensure!(began.elapsed() < ROUTE_PATIENCE, "the new topic got no route");
            interrupt::check()?;
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    pub fn delete_topic(&mut self, topic: &str) -> Result<()> {
        self.broker.call(DELETE_IN_BROKER, &[("topic", topic)])?;
        self.name_server.call(DELETE_IN_NAME_SERVER, &[("topic", topic)]).map(drop)
    }

    /// The sum of the queues' end offsets.
    pub fn messages(&mut self, topic: &str, queues: Queue) -> Result<u64> {
        let end = |queue: Queue| -> Result<u64> {
            let fields = [("topic", topic), ("queueId", &queue.to_string())];
            let response = self.broker.call(MAX_OFFSET, &fields)?;
            Ok(response.fields.get("offset").context("a response names no offset")?.parse()?)
        };
        (0..queues).map(end).sum()
    }
}
