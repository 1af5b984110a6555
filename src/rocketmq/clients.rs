//! Sessions as the broker's presence knows them, and reaching a client on any shard or node.

use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::RocketMq;
use super::api::rules::check_recipient;
use super::codes::{Refusal, Status};
use super::command::Command;
use super::session::Session;
use crate::broker::Broker;
use crate::broker::groups::GroupError;
use crate::broker::presence::{Client, Heartbeat, Line, LineId, Sought};

const MEMBERS_CHANGED: i32 = 40;
/// As long as RocketMQ's broker waits for a client.
const CALL_PATIENCE: Duration = Duration::from_secs(10);

impl Session {
    pub fn line(&self) -> LineId {
        LineId(self.id.0)
    }

    /// As yet without an id.
    pub fn client(&self) -> Client {
        let (host, port) = (self.peer.ip().to_canonical().to_string(), self.peer.port());
        Client { host, port, language: "OTHER".to_owned(), ..Client::default() }
    }
}

struct SessionLine {
    session: Rc<Session>,
    broker: Broker,
}

impl SessionLine {
    fn check(&self, request: &Command) -> Result<(), Refusal> {
        let caller = self.session.identity.caller();
        match caller.is_unrestricted() && self.broker.with_security(|it| caller.is_admitted(it)) {
            true => Ok(()),
            false => check_recipient(&self.session.identity, self.broker.settings(), request),
        }
    }
}

impl Line for SessionLine {
    fn tell(&self, request: &Bytes) -> bool {
        let request = Command::decode(request).ok().filter(|it| self.check(it).is_ok());
        request.and_then(|request| self.session.tell(request)).is_some()
    }

    fn call<'a>(&'a self, request: &'a Bytes) -> Pin<Box<dyn Future<Output = Option<Bytes>> + 'a>> {
        Box::pin(async {
            let request = Command::decode(request).ok()?;
            let response = match self.check(&request) {
                Ok(()) => self.session.call(request, CALL_PATIENCE).await?,
                Err(Refusal { status, remark }) => {
                    Refusal::new(status, format!("the receiving client is {remark}")).into()
                }
            };
            Some(response.pack())
        })
    }

    fn members_changed(&self, group: &str) {
        if self.broker.metadata().group_settings(group).is_none_or(|it| it.notifies_members) {
            self.session.tell(Command::one_way(MEMBERS_CHANGED).with("consumerGroup", group));
        }
    }
}

/// Keeps a client known until it disconnects or falls silent.
async fn mind(broker: Broker, session: Rc<Session>) {
    let (io, timeout) = (broker.io(), broker.settings().rocketmq_client_timeout);
    while let Some(expiry) = broker.last_heard(session.line()).map(|heard| heard + timeout)
        && expiry > io.now()
        && !session.is_closed()
    {
        io.before(expiry, session.closed()).await;
    }
    broker.depart(session.line());
}

impl RocketMq {
    /// Gives the groups whose members must be told.
    pub(super) fn hear(
        &self,
        session: &Rc<Session>,
        heartbeat: Heartbeat,
    ) -> Result<Vec<String>, GroupError> {
        let is_new = self.broker.last_heard(session.line()).is_none();
        let line =
            || Rc::new(SessionLine { session: session.clone(), broker: self.broker.clone() }) as _;
        let changed = self.broker.hear(session.line(), line, heartbeat)?;
        if is_new {
            self.broker.io().spawn(mind(self.broker.clone(), session.clone()));
        }
        Ok(changed)
    }

    /// Makes a session one of the group's producers, without waiting for its next heartbeat.
    pub fn note_producer(&self, session: &Rc<Session>, group: &str) {
        if !self.broker.hear_producer(session.line(), group) {
            let (client, producing) = (session.client(), vec![group.to_owned()]);
            let heartbeat = Heartbeat { client, producing, consuming: Vec::new() };
            if let Err(error) = self.hear(session, heartbeat) {
                self.broker.warn_of_group(group, &format!("a producer is not noted: {error}"));
            }
        }
    }

    /// Sends a request to any one producer of the group, and says whether there was one.
    pub async fn tell_producer(&self, group: &str, request: Command) -> bool {
        let mut producers = self.broker.census(Sought::Producers(group.to_owned())).await.sightings;
        // A producer that is stuck must not get every request.
        let first = self.broker.io().random() as usize % producers.len().max(1);
        producers.rotate_left(first);
        let request = request.pack();
        for producer in producers {
            if self.broker.tell_anywhere(producer.at, request.clone()).await {
                return true;
            }
        }
        false
    }

    /// The ids of a group's members, unless a node has not told of its own.
    pub async fn member_ids(&self, group: &str) -> Result<Vec<String>, Refusal> {
        let census = self.broker.census(Sought::MemberIds(group.to_owned())).await;
        if let Some(node) = census.silent {
            let remark = format!("node {node} has not said which consumers it has");
            return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
        }
        Ok(census.clients().map(|connections| connections[0].client.id.clone()).collect())
    }

    /// Sends a client a request, and gives its response.
    pub async fn call_client(&self, client_id: &str, request: Command) -> Result<Command, Refusal> {
        let failure =
            |what| Refusal::new(Status::SYSTEM_ERROR, format!("client {client_id:?} {what}"));
        let sought = Sought::Client(client_id.to_owned());
        let mut found = self.broker.sightings_on_node(sought.clone()).await;
        if found.is_empty() {
            found = self.broker.census(sought).await.sightings;
        }
        let client = found.last().filter(|_| !client_id.is_empty());
        let client = client.ok_or_else(|| failure("is not online"))?;
        let response = self.broker.call_anywhere(client.at, request.pack()).await;
        response.and_then(|it| Command::decode(&it).ok()).ok_or_else(|| failure("did not answer"))
    }
}
