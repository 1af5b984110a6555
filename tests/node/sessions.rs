//! Fetch sessions.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::support::requests::*;
use crate::support::{Batch, Broker, Client, Node, StoredBatch, assert_code, wait_for};
use crate::versions::versions;

const BY_ID: i16 = 13;

struct Session {
    client: Client,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    /// Reads the first `partitions` of `topic` from their starts.
    fn open(mut client: Client, version: i16, topic: &Topic, partitions: i32) -> Self {
        let request = topic.fetch_request((0..partitions).map(|partition| (partition, 0)));
        let response = client.call(version, &request.with_session_epoch(0));
        let id = response.session_id;
        assert_ne!(id, 0);
        assert_eq!(fetched(response).len(), partitions as usize);
        Self { client, version, id, epoch: 0 }
    }

    fn next(&mut self, request: FetchRequest) -> FetchRequest {
        self.epoch += 1;
        request.with_session_id(self.id).with_session_epoch(self.epoch)
    }

    fn call(&mut self, request: FetchRequest) -> FetchResponse {
        let request = self.next(request);
        self.client.call(self.version, &request)
    }

    #[track_caller]
    fn news(&mut self, request: FetchRequest) -> Vec<(i32, usize)> {
        let response = self.call(request);
        assert_eq!(response.session_id, self.id);
        news_in(response)
    }
}

/// Each partition that a response lists, with its number of batches.
#[track_caller]
fn news_in(response: FetchResponse) -> Vec<(i32, usize)> {
    assert_code!(response.error_code, None);
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|data| (data.partition_index, StoredBatch::all_in(data).len())).collect()
}

fn unchanged() -> FetchRequest {
    FetchRequest::default().with_max_bytes(1 << 20)
}

fn forget(request: FetchRequest, topic: &Topic, partitions: &[i32]) -> FetchRequest {
    let topic = ForgottenTopic::default().with_topic(topic.name.clone()).with_topic_id(topic.id);
    request.with_forgotten_topics_data(vec![topic.with_partitions(partitions.to_vec())])
}

#[test]
fn a_session_lists_only_what_is_new() {
    let broker = Broker::start();
    let mut producer = broker.client();
    for version in versions::<FetchRequest>(&broker).filter(|&version| version >= 7) {
        println!("v{version}");
        let topic = producer.new_topic(4);
        let mut session = Session::open(broker.client(), version, &topic, 3);
        assert_eq!(session.news(unchanged()), []);
        producer.produce(&topic, 1, &Batch::of(["a"]));
        assert_eq!(session.news(unchanged()), [(1, 1)]);
        assert_eq!(session.news(unchanged()), [(1, 1)], "the position has not moved");
        assert_eq!(session.news(topic.fetch_request([(1, 1)])), []);
        assert_eq!(session.news(topic.fetch_request([(3, 0)])), [(3, 0)]);

        producer.produce(&topic, 0, &Batch::of(["b"]));
        assert_eq!(session.news(forget(unchanged(), &topic, &[0])), []);
        assert_eq!(session.call(forget(unchanged(), &topic, &[1, 2, 3])).session_id, 0);
        assert_code!(session.call(unchanged()).error_code, FetchSessionIdNotFound);
    }
}

#[test]
fn a_request_that_lists_nothing_waits_for_records() {
    let broker = Broker::start();
    let mut producer = broker.client();
    let topic = producer.new_topic(8);
    let mut session = Session::open(broker.client(), FETCH, &topic, 8);
    let request = session.next(unchanged().with_min_bytes(1).with_max_wait_ms(50_000));
    let pending = session.client.send(FETCH, &request);
    assert_eq!(producer.end_offset(&topic, 5), 0);
    assert!(!session.client.has_input());
    producer.produce(&topic, 5, &Batch::of(["a"]));
    assert_eq!(news_in(session.client.receive(pending)), [(5, 1)]);
}

#[test]
fn partitions_take_turns_when_responses_are_full() {
    let broker = Broker::start();
    let mut producer = broker.client();
    let topic = producer.new_topic(3);
    let mut session = Session::open(broker.client(), FETCH, &topic, 3);
    for partition in 0..3 {
        producer.produce(&topic, partition, &Batch::filler(1000));
    }
    // A new end is news even without records.
    assert_eq!(session.news(unchanged().with_max_bytes(1)), [(0, 1), (1, 0), (2, 0)]);
    for partition in [1, 2, 0] {
        assert_eq!(session.news(unchanged().with_max_bytes(1)), [(partition, 1)]);
    }
}

#[test]
fn a_wrong_epoch_or_version_is_refused_and_a_full_request_closes() {
    let broker = Broker::start();
    let topic = broker.client().new_topic(1);
    let mut session = Session::open(broker.client(), FETCH, &topic, 1);
    let at = |session: &Session, epoch| {
        unchanged().with_session_id(session.id).with_session_epoch(epoch)
    };
    let (first, second) = (at(&session, 1), at(&session, 2));
    assert_code!(session.client.call(FETCH, &second).error_code, InvalidFetchSessionEpoch);
    assert_code!(session.client.call(BY_ID, &first).error_code, FetchSessionTopicIdError);
    assert_eq!(session.news(unchanged()), []);

    let close = topic.fetch_request([(0, 0)]).with_session_id(session.id);
    let response = session.client.call(FETCH, &close);
    assert_eq!((response.session_id, fetched(response).len()), (0, 1));
    assert_code!(session.call(unchanged()).error_code, FetchSessionIdNotFound);
}

#[test]
fn a_recreated_topic_is_not_read_under_its_old_id() {
    let broker = Broker::start();
    let mut client = broker.client();
    let old = client.new_topic(1);
    let mut session = Session::open(broker.client(), BY_ID, &old, 1);
    client.delete(&old);
    let new = client.create(&old, 1, &[]);
    client.produce(&new, 0, &Batch::of(["a"]));
    for _ in 0..2 {
        let data = only(fetched(session.call(unchanged())));
        assert!(data.error_code != 0 && StoredBatch::all_in(&data).is_empty());
    }
    assert_eq!(session.news(forget(new.fetch_request([(0, 0)]), &old, &[0])), [(0, 1)]);
}

#[test]
fn another_shard_does_not_find_the_session() {
    let node = Node::start();
    let topic = node.client().new_topic(1);
    let mut session = Session::open(node.client(), FETCH, &topic, 1);
    let mut left = Vec::new();
    let error = wait_for("a connection to another shard", || {
        left.push(std::mem::replace(&mut session.client, node.client()));
        Some(session.call(unchanged()).error_code).filter(|&code| code != 0)
    });
    assert_code!(error, FetchSessionIdNotFound);
    assert_eq!(Session::open(session.client, FETCH, &topic, 1).news(unchanged()), []);
}

#[test]
fn without_room_consumers_are_served_without_sessions() {
    let node = Node::start();
    let topic = node.client().new_topic(100);
    let mut session = Session::open(node.client(), FETCH, &topic, 100);
    let request =
        topic.fetch_request((0..100).map(|partition| (partition, 0))).with_session_epoch(0);
    let mut responses = (0..1000).map(|_| session.client.call(FETCH, &request));
    let declined = responses.find(|response| response.session_id == 0).expect("no limit");
    assert_eq!(fetched(declined).len(), 100);

    let too_many = topic.fetch_request((100..5000).map(|partition| (partition, 0)));
    assert_code!(session.call(too_many).error_code, FetchSessionIdNotFound);
    Session::open(session.client, FETCH, &topic, 100);
}
