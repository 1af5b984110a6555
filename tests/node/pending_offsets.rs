//! Offsets that are committed within transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::*;
use kafka_protocol::messages::*;

use crate::group_offsets::commit_with;
use crate::support::consumers::{Consumer, settle};
use crate::support::groups::{Member, group_id};
use crate::support::requests::{only, producer_id_request};
use crate::support::{Broker, Client, Cluster, Node, Stop, Topic, assert_code, wait_for};
use crate::versions::versions;

const UNSTABLE: Result<i64, i16> = Err(ResponseError::UnstableOffsetCommit.code());

/// Repeats a request while its coordinator is not ready for it.
fn patiently(mut call: impl FnMut() -> i16) -> i16 {
    use ResponseError::*;
    let passing = [
        ConcurrentTransactions,
        CoordinatorLoadInProgress,
        CoordinatorNotAvailable,
        NotCoordinator,
    ];
    wait_for("a coordinator", || {
        Some(call()).filter(|code| passing.iter().all(|it| it.code() != *code))
    })
}

/// A transactional producer that commits to partition 0 of one topic, for one group.
struct Committer(TxnOffsetCommitRequest);

impl Committer {
    fn new(client: &mut Client, id: TransactionalId, group: &GroupId, topic: &Topic) -> Self {
        let topic = TxnOffsetCommitRequestTopic::default().with_name(topic.name.clone());
        let mut commit = TxnOffsetCommitRequest::default()
            .with_transactional_id(id.clone())
            .with_group_id(group.clone())
            .with_topics(vec![topic.with_partitions(vec![Default::default()])]);
        let init = producer_id_request().with_transactional_id(Some(id.clone()));
        let init = init.with_transaction_timeout_ms(600_000);
        client.call(1, &FindCoordinatorRequest::default().with_key(id.0).with_key_type(1));
        let code = patiently(|| {
            let given = client.call(4, &init);
            (commit.producer_id, commit.producer_epoch) = (given.producer_id, given.producer_epoch);
            given.error_code
        });
        assert_code!(code, None);
        Self(commit)
    }

    fn unique(client: &mut Client, group: &GroupId, topic: &Topic) -> Self {
        Self::new(client, Topic::unique().name.0.into(), group, topic)
    }

    fn begin(&self, client: &mut Client) {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.0.transactional_id.clone())
            .with_producer_id(self.0.producer_id)
            .with_producer_epoch(self.0.producer_epoch)
            .with_group_id(self.0.group_id.clone());
        assert_code!(patiently(|| client.call(3, &request).error_code), None);
    }

    fn try_commit(&mut self, client: &mut Client, version: i16, offset: i64) -> i16 {
        self.0.topics[0].partitions[0].committed_offset = offset;
        patiently(|| only(only(client.call(version, &self.0).topics).partitions).error_code)
    }

    #[track_caller]
    fn commit(&mut self, client: &mut Client, offset: i64) {
        self.begin(client);
        assert_code!(self.try_commit(client, 3, offset), None);
    }

    fn end(&mut self, client: &mut Client, version: i16, commits: bool) {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.0.transactional_id.clone())
            .with_producer_id(self.0.producer_id)
            .with_producer_epoch(self.0.producer_epoch)
            .with_committed(commits);
        let code = patiently(|| {
            let ended = client.call(version, &request);
            self.0.producer_epoch = self.0.producer_epoch.max(ended.producer_epoch);
            ended.error_code
        });
        assert_code!(code, None);
    }

    /// Returns once the group has heard, as only then can the next transaction begin.
    fn finish(&mut self, client: &mut Client, commits: bool) {
        self.end(client, 3, commits);
        self.begin(client);
    }
}

fn stable(client: &mut Client, group: &GroupId, topic: &Topic) -> Result<i64, i16> {
    let asked = OffsetFetchRequestTopic::default().with_name(topic.name.clone());
    let request = OffsetFetchRequest::default()
        .with_group_id(group.clone())
        .with_topics(Some(vec![asked.with_partition_indexes(vec![0])]))
        .with_require_stable(true);
    let response =
        wait_for("the group", || Some(client.call(7, &request)).filter(|it| it.error_code == 0));
    let found = only(only(response.topics).partitions);
    if found.error_code == 0 { Ok(found.committed_offset) } else { Err(found.error_code) }
}

fn once_stable(client: &mut Client, group: &GroupId, topic: &Topic) -> i64 {
    wait_for("a stable offset", || stable(client, group, topic).ok())
}

#[test]
fn offsets_count_once_their_transaction_commits_in_every_version() {
    let broker = Broker::start();
    let client = &mut broker.client();
    let topic = client.new_topic(1);
    for version in versions::<TxnOffsetCommitRequest>(&broker) {
        let group = client.new_group();
        let mut producer = Committer::unique(client, &group, &topic);
        let enrols_itself = version >= 5;
        match version {
            ..4 => assert_code!(producer.try_commit(client, version, 1), InvalidTxnState),
            4 => assert_code!(producer.try_commit(client, version, 1), TransactionAbortable),
            _ => {}
        }
        for (offset, commits, before, after) in [(5, true, -1, 5), (9, false, 5, 5)] {
            if !enrols_itself {
                producer.begin(client);
            }
            assert_code!(producer.try_commit(client, version, offset), None);
            assert_eq!(stable(client, &group, &topic), UNSTABLE);
            assert_eq!(client.committed(&group, &topic), before);
            producer.end(client, if enrols_itself { 5 } else { 3 }, commits);
            assert_eq!(once_stable(client, &group, &topic), after);
        }
    }
}

#[test]
fn the_offset_that_was_sent_last_wins() {
    let broker = Broker::start();
    let client = &mut broker.client();
    let (group, topic) = (client.new_group(), client.new_topic(1));
    let [mut early, mut late] = [(); 2].map(|()| Committer::unique(client, &group, &topic));

    early.commit(client, 1);
    assert_code!(client.commit(&group, &topic, 2), None);
    early.finish(client, true);
    assert_eq!(stable(client, &group, &topic), Ok(2));

    for (base, late_commits, expected) in [(10, true, 11), (20, false, 20)] {
        early.commit(client, base);
        late.commit(client, base + 1);
        late.finish(client, late_commits);
        early.finish(client, true);
        assert_eq!(stable(client, &group, &topic), Ok(expected));
    }

    early.commit(client, 30);
    assert_code!(client.delete_group(2, &group), None);
    early.finish(client, true);
    assert_eq!(stable(client, &group, &topic), Ok(-1));

    // A successor aborts what its predecessor began, and fences it.
    early.commit(client, 40);
    Committer::new(client, early.0.transactional_id.clone(), &group, &topic);
    assert_code!(early.try_commit(client, 3, 41), InvalidProducerEpoch);
    assert_eq!(once_stable(client, &group, &topic), -1);
}

#[test]
fn members_of_both_protocols_are_checked() {
    let broker = Broker::start();
    let client = &mut broker.client();
    let (classic, modern, topic) = (client.new_group(), client.new_group(), client.new_topic(1));
    let member = Member::new(broker.address(), &classic, &topic).alone();
    let mut consumers = [Consumer::new(broker.address(), &modern, &[&topic])];
    settle(&mut consumers, 1);
    let [consumer] = consumers;
    for (group, id, generation) in [
        (classic, member.join.member_id, member.generation),
        (modern, consumer.join.member_id, consumer.epoch),
    ] {
        let mut producer = Committer::unique(client, &group, &topic);
        producer.commit(client, 1);
        let mut commit_as = |id: &str, generation| {
            (producer.0.member_id, producer.0.generation_id) = (id.to_owned().into(), generation);
            producer.try_commit(client, 3, generation.into())
        };
        assert_code!(commit_as(&id, generation), None);
        assert_code!(commit_as(&id, generation + 1), IllegalGeneration);
        assert_code!(commit_as("stranger", generation), UnknownMemberId);
        producer.finish(client, true);
        assert_eq!(stable(client, &group, &topic), Ok(generation.into()));
    }
}

#[test]
fn a_pending_offset_outlasts_a_kill_and_keeps_its_group_from_expiring() {
    let mut node = Node::options().set("offsets.retention.minutes", "2s").start();
    let client = &mut node.client();
    let (group, witness, topic) = (client.new_group(), client.new_group(), client.new_topic(1));
    let mut producer = Committer::unique(client, &group, &topic);
    producer.begin(client);
    assert_code!(client.commit(&group, &topic, 1), None);
    producer.commit(client, 2);
    assert_code!(client.commit(&witness, &topic, 1), None);

    node.restart(Stop::Kill);
    let client = &mut node.client();
    wait_for("a younger offset to expire", || {
        (client.committed(&witness, &topic) == -1).then_some(())
    });
    assert_eq!((stable(client, &group, &topic), client.committed(&group, &topic)), (UNSTABLE, 1));
    producer.end(client, 3, true);
    assert_eq!(once_stable(client, &group, &topic), 2);
    client.wait_for_group(&group, "Dead", 0);
}

#[test]
fn pending_offsets_and_consumers_move_with_their_coordinator() {
    let mut cluster = Cluster::start(3);
    let (topic, group) = (cluster.new_topic(4, 3, &[]), group_id("readers"));
    let id = Topic::unique().name.0;
    let find = FindCoordinatorRequest::default().with_key(id.clone()).with_key_type(1);
    let at_transactions = |cluster: &Cluster| {
        wait_for("the transaction's coordinator", || {
            let node = cluster.client().call(1, &find).node_id.0;
            cluster.running().contains(&node).then(|| cluster[node].client())
        })
    };
    cluster.coordinator(&group);
    at_transactions(&cluster);
    cluster.wait_for_preferred_leaders();
    let coordinator = cluster.coordinator(&group);
    let new = || Consumer::new(cluster.kafka(coordinator), &group, &[&topic]);
    let mut members = [new(), new()];
    members[0].await_owning(&topic.partitions(4));
    // The first is told to give up two partitions, and has yet to say that it has.
    members[1].beat();
    members[0].beat();
    let kept = members[0].owned.clone();
    let mut producer = Committer::new(&mut at_transactions(&cluster), id.into(), &group, &topic);
    producer.begin(&mut at_transactions(&cluster));
    assert_code!(producer.try_commit(&mut members[0].client, 3, 7), None);

    cluster.stop(coordinator, Stop::Kill);
    let heir = &cluster[cluster.coordinator(&group)];
    members.iter_mut().for_each(|member| member.client = heir.client());
    assert_eq!(stable(&mut heir.client(), &group, &topic), UNSTABLE);
    members[1].beat();
    assert!(members[1].owned.is_empty(), "it was given partitions that were not released");
    settle(&mut members, 4);
    assert_eq!((&members[0].owned, kept.len()), (&kept, 2));
    producer.end(&mut at_transactions(&cluster), 3, true);
    assert_eq!(once_stable(&mut heir.client(), &group, &topic), 7);
}

#[test]
fn pending_offsets_keep_their_order_through_compaction_and_are_bounded() {
    let mut node = crate::cleaning::options()
        .set("offsets.topic.num.partitions", 1)
        .set("offset.metadata.max.bytes", 32_000)
        .start();
    let client = &mut node.client();
    let (group, busy, topic) = (client.new_group(), client.new_group(), client.new_topic(1));
    let [mut superseded, mut late, mut early] =
        [(); 3].map(|()| Committer::unique(client, &group, &topic));
    superseded.commit(client, 1);
    assert_code!(client.commit(&group, &topic, 2), None);
    early.commit(client, 3);
    late.commit(client, 4);
    let metadata = "x".repeat(32_000);
    for offset in 0..200 {
        assert_code!(commit_with(client, &busy, &topic, offset, &metadata), None);
    }
    let offsets = Topic::named("__consumer_offsets");
    wait_for("compaction", || (client.remaining(&offsets, 0).len() < 100).then_some(()));

    node.restart(Stop::Kill);
    let client = &mut node.client();
    assert_eq!((stable(client, &group, &topic), client.committed(&group, &topic)), (UNSTABLE, 2));
    for producer in [&mut late, &mut early, &mut superseded] {
        producer.finish(client, true);
        assert_eq!(stable(client, &group, &topic), Ok(4));
    }

    // One transaction fills the memory for groups, and can still commit.
    let wide = client.new_topic(400);
    late.0.topics[0].name = wide.name.clone();
    late.0.topics[0].partitions[0].committed_metadata = Some(metadata.into());
    let mut codes = (0..400).map(|partition| {
        late.0.topics[0].partitions[0].partition_index = partition;
        only(only(client.call(3, &late.0).topics).partitions).error_code
    });
    assert_code!(
        codes.find(|code| *code != 0).expect("nothing was refused"),
        CoordinatorNotAvailable
    );
    late.finish(client, true);
    assert_eq!(stable(client, &group, &wide), Ok(4));
}
