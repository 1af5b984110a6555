//! Changing the metadata through the controller. Each change returns once every shard here has it.

use std::time::Duration;

use ringmq_io::sync::promise;
use ringmq_record::{NodeId, ProducerId};

use super::Broker;
use super::remote::{Fault, FaultKind};
use crate::cluster::{
    Agent, ChangeError, Created, Duty, GroupKey, GroupSettings, Metadata, NewTopic, Order, Queues,
    Quorum, Reply, Request, Response, TopicId,
};
use crate::config::Alteration;

/// How long a change that has been made waits to be seen here, and new partitions for leaders.
const PATIENCE: Duration = Duration::from_secs(10);

type Outcome<T> = Result<T, ChangeError>;

impl Broker {
    /// Runs `work` to its end on the agent's shard.
    pub(super) async fn with_agent<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Broker, &Agent) -> T + Send + 'static,
    ) -> T {
        let work = |broker: &Broker| {
            let (done, outcome) = promise();
            let (io, broker) = (broker.io(), broker.clone());
            io.spawn(async move { done.keep(work(&broker, broker.agent()).await) });
            outcome
        };
        self.begin_on(self.home_shard(), work).await.await.expect("the work runs to its end")
    }

    pub(super) async fn ask_controller(&self, request: Request) -> Outcome<Reply> {
        self.with_agent(async |broker: &Broker, agent: &Agent| {
            let Response { outcome, edition } = agent.ask(request).await;
            let is_published = broker.0.publication.until(|| broker.0.published.get() >= edition);
            broker.io().before(broker.io().now() + PATIENCE, is_published).await;
            outcome
        })
        .await
    }

    /// Waits, within a limit, until the partitions of these topics that can have a leader have one.
    pub(super) async fn until_led(&self, topics: &[TopicId]) {
        let is_led = || {
            let metadata = self.metadata();
            let topics = topics.iter().filter_map(|id| metadata.topic_by_id(*id));
            let mut groups = topics.flat_map(|topic| topic.partitions()).map(|it| &it.group);
            metadata.is_alone()
                || groups.all(|it| {
                    it.leader.is_some() || !it.settled.has_majority(|it| metadata.is_online(it))
                })
        };
        self.io().before(self.io().now() + PATIENCE, self.0.installed.until(is_led)).await;
    }

    /// Returns once the new topics can be used.
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        check_only: bool,
    ) -> Vec<Outcome<Created>> {
        let mut outcomes: Vec<Outcome<Created>> = Vec::with_capacity(topics.len());
        for topic in topics {
            outcomes.push(match outcomes.last() {
                // Each would wait as long again.
                Some(Err(ChangeError::NoController)) => Err(ChangeError::NoController),
                _ => match self.ask_controller(Request::CreateTopic { topic, check_only }).await {
                    Ok(Reply::Created(created)) => Ok(created),
                    other => Err(other.err().unwrap_or(ChangeError::NoController)),
                },
            });
        }
        self.until_led(&outcomes.iter().flatten().map(|it| it.id).collect::<Vec<_>>()).await;
        outcomes
    }

    /// For the node's own topics.
    pub(super) async fn create_unless_known(&self, topic: NewTopic) -> Result<(), Fault> {
        if self.metadata().topic(&topic.name).is_some() {
            return Ok(());
        }
        let name = topic.name.clone();
        match Box::pin(self.create_topics(vec![topic], false)).await.remove(0) {
            Ok(_) | Err(ChangeError::Exists(_)) => Ok(()),
            Err(error) => {
                Err(Fault::new(FaultKind::Unavailable, format!("cannot create {name}: {error}")))
            }
        }
    }

    pub async fn alter_topic(
        &self,
        id: TopicId,
        alteration: Alteration,
        check_only: bool,
    ) -> Outcome<()> {
        self.ask_controller(Request::AlterTopic { id, alteration, check_only }).await.map(drop)
    }

    /// Brings a topic to `total` partitions, and returns once they can all be used. `assignments`
    /// names the nodes of each new one, or is empty.
    pub async fn add_partitions(
        &self,
        id: TopicId,
        total: i32,
        assignments: Vec<Vec<NodeId>>,
        check_only: bool,
    ) -> Outcome<()> {
        self.ask_controller(Request::AddPartitions { id, total, assignments, check_only }).await?;
        self.until_led(&[id]).await;
        Ok(())
    }

    async fn ask_for_topic(&self, request: Request) -> Outcome<TopicId> {
        let Reply::Topic(id) = self.ask_controller(request).await? else {
            return Err(ChangeError::NoController);
        };
        self.until_led(&[id]).await;
        Ok(id)
    }

    /// Creates a topic with numbered partitions unless it exists. Its name may have `%` and `|`.
    pub async fn ensure_queues(&self, name: String, count: i32) -> Outcome<TopicId> {
        self.ask_for_topic(Request::EnsureQueues { name, count }).await
    }

    /// Creates or changes a topic, so that it has these queues.
    pub async fn shape_queues(&self, name: String, queues: Queues) -> Outcome<TopicId> {
        self.ask_for_topic(Request::ShapeQueues { name, queues }).await
    }

    pub async fn number_partitions(&self, id: TopicId) -> Outcome<()> {
        self.ask_controller(Request::NumberPartitions(id)).await.map(drop)
    }

    pub(super) async fn set_pop_mode(
        &self,
        group: String,
        topic: TopicId,
        pops: bool,
    ) -> Outcome<()> {
        self.ask_controller(Request::SetPopMode { group, topic, pops }).await.map(drop)
    }

    pub async fn set_group_settings(
        &self,
        group: String,
        settings: Option<GroupSettings>,
    ) -> Outcome<()> {
        self.ask_controller(Request::SetGroupSettings { group, settings }).await.map(drop)
    }

    /// Waits until this shard has metadata of which something holds.
    pub async fn until_metadata(&self, holds: impl Fn(&Metadata) -> bool) {
        self.0.installed.until(|| holds(&self.metadata())).await;
    }

    pub async fn delete_topic(&self, id: TopicId) -> Outcome<()> {
        self.ask_controller(Request::DeleteTopic(id)).await.map(drop)
    }

    pub async fn new_producer_id(&self) -> Outcome<ProducerId> {
        self.with_agent(async |_: &Broker, agent: &Agent| agent.new_producer_id().await).await
    }

    /// Gives an outcome for each order, once those accepted have begun.
    pub async fn give_orders(&self, orders: Vec<(GroupKey, Order)>) -> Outcome<Vec<Outcome<()>>> {
        match self.ask_controller(Request::Order(orders)).await? {
            Reply::Outcomes(outcomes) => Ok(outcomes),
            _ => Err(ChangeError::NoController),
        }
    }

    pub async fn quorum(&self) -> Outcome<Quorum> {
        match self.ask_controller(Request::Quorum).await? {
            Reply::Quorum(quorum) => Ok(quorum),
            _ => Err(ChangeError::NoController),
        }
    }

    /// Begins to drain or remove a node, or with [`Duty::Filling`] takes that back.
    pub async fn set_duty(&self, node: NodeId, duty: Duty, may_shrink: bool) -> Outcome<()> {
        self.ask_controller(Request::SetDuty { node, duty, may_shrink }).await.map(drop)
    }

    /// Sets the bytes a second at which each node copies replicas that move to it. `None` leaves
    /// that to each node's setting.
    pub async fn set_move_rate(&self, rate: Option<u64>) -> Outcome<()> {
        self.ask_controller(Request::SetMoveRate(rate)).await.map(drop)
    }
}
