//! Committed offsets.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use crate::support::groups::*;
use crate::support::mount::MemoryMount;
use crate::support::observe::files_in;
use crate::support::requests::*;
use crate::support::{Broker, Client, Node, Stop, assert_code, assert_says, wait_for};

pub fn commit_with(
    client: &mut Client,
    group: &GroupId,
    topic: &Topic,
    offset: i64,
    metadata: &str,
) -> i16 {
    let mut request = commit_request(group, topic, &[(0, offset)]);
    request.topics[0].partitions[0].committed_metadata = Some(text(metadata));
    request.topics[0].partitions[0].committed_leader_epoch = 3;
    only(commit_codes(client.call(COMMIT, &request)))
}

fn all_offsets(client: &mut Client, group: &GroupId) -> Vec<(i32, i64)> {
    let request = OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(None);
    let partitions = client.call(7, &request).topics.into_iter().flat_map(|topic| topic.partitions);
    let mut all: Vec<_> =
        partitions.map(|one| (one.partition_index, one.committed_offset)).collect();
    all.sort();
    all
}

#[test]
fn each_partition_of_a_commit_has_its_own_outcome() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (group, topic) = (client.new_group(), client.new_topic(3));
    assert_eq!(client.position(7, &group, &topic), Ok((-1, -1, String::new())));
    let mut request = commit_request(&group, &topic, &[(0, 5), (1, 6), (2, 7), (3, 8)]);
    request.topics[0].partitions[1].committed_metadata = Some(text(&"x".repeat(4097)));
    request.topics[0].partitions[2].committed_metadata = Some(text(&"x".repeat(4096)));
    let mut partitions = only(client.call(COMMIT, &request).topics).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    assert_code!(partitions[1].error_code, OffsetMetadataTooLarge);
    assert_code!(partitions[3].error_code, UnknownTopicOrPartition);
    assert_eq!(all_offsets(&mut client, &group), [(0, 5), (2, 7)]);

    let stranger = commit_request(&client.new_group(), &topic, &[(0, 1)]);
    let stranger = stranger.with_generation_id_or_member_epoch(1);
    assert_code!(only(commit_codes(client.call(8, &stranger))), IllegalGeneration);
    assert_code!(only(commit_codes(client.call(9, &stranger))), GroupIdNotFound);
}

#[test]
fn only_offsets_that_nobody_subscribes_to_can_be_deleted() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (group, used, unused) = (client.new_group(), client.new_topic(1), client.new_topic(1));
    assert_code!(client.delete_offset(&group, &used), GroupIdNotFound);
    let mut member = Member::new(broker.address(), &group, &used).alone();
    assert_eq!([member.commit(&used, 1), member.commit(&unused, 2)], [0, 0]);
    assert_code!(client.delete_offset(&group, &used), GroupSubscribedToTopic);
    assert_code!(client.delete_offset(&group, &unused), None);
    assert_eq!(all_offsets(&mut client, &group), [(0, 1)]);
}

#[test]
fn commits_and_deletions_survive_restarts() {
    let mut node = Node::start();
    let mut client = node.client();
    let (topic, doomed) = (client.new_topic(1), client.new_topic(1));
    let groups: Vec<_> = (0..40).map(|index| group_id(&format!("g{index}"))).collect();
    for (offset, group) in (0..).zip(&groups) {
        assert_code!(client.commit(group, &doomed, 7), None);
        assert_code!(commit_with(&mut client, group, &topic, offset, "é\0"), None);
    }
    assert_code!(client.delete_group(2, &groups[0]), None);
    assert_code!(client.delete_offset(&groups[1], &topic), None);
    client.delete(&doomed);
    let recreated = client.create(&doomed, 1, &[]);
    for stop in [None, Some(Stop::Kill), Some(Stop::Terminate)] {
        stop.into_iter().for_each(|stop| node.restart(stop));
        let mut client = node.client();
        for (offset, group) in (0..).zip(&groups) {
            let expected =
                if offset < 2 { (-1, -1, "".into()) } else { (offset, 3, "é\0".into()) };
            assert_eq!(client.position(9, group, &topic), Ok(expected));
            assert_eq!(client.committed(group, &recreated), -1);
        }
        // The second has lost its last offset with the topic.
        wait_for("38 groups", || {
            (client.call(4, &ListGroupsRequest::default()).groups.len() == 38).then_some(())
        });
    }
}

#[test]
fn concurrent_commits_end_as_the_log_has_them() {
    let mut node = Node::start();
    let (group, topic) = (group_id("g"), node.client().new_topic(1));
    std::thread::scope(|scope| {
        for writer in 0..8 {
            let (mut client, group, topic) = (node.client(), &group, &topic);
            scope.spawn(move || {
                (0..25).for_each(|at| {
                    assert_code!(client.commit(group, topic, writer * 100 + at), None)
                });
            });
        }
    });
    let last = node.client().committed(&group, &topic);
    assert_eq!(last % 100, 24);
    node.restart(Stop::Kill);
    assert_eq!(node.client().committed(&group, &topic), last);
}

#[test]
fn offsets_expire_once_they_are_abandoned() {
    let mut node = Node::options().set("offsets.retention.minutes", "300ms").start();
    let mut client = node.client();
    let (group, used, unused) = (client.new_group(), client.new_topic(1), client.new_topic(1));
    let mut member = Member::new(node.kafka(), &group, &used).alone();
    assert_eq!([member.commit(&used, 1), member.commit(&unused, 2)], [0, 0]);
    let (simple, patient) = (group_id("simple"), group_id("patient"));
    let request = commit_request(&patient, &used, &[(0, 3)]).with_retention_time_ms(3_600_000);
    assert_eq!(commit_codes(client.call(2, &request)), [0]);
    assert_code!(client.commit(&simple, &used, 4), None);

    client.wait_for_group(&simple, "Dead", 0);
    wait_for("an expiry", || (client.committed(&group, &unused) == -1).then_some(()));
    assert_eq!([client.committed(&group, &used), client.committed(&patient, &used)], [1, 3]);
    assert_code!(member.leave(5), None);
    client.wait_for_group(&group, "Dead", 0);

    node.reconfigure(|options| options.set("offsets.retention.minutes", 10));
    node.restart(Stop::Kill);
    assert_eq!(only(node.client().call(4, &ListGroupsRequest::default()).groups).group_id, patient);
}

#[test]
fn full_memory_refuses_new_offsets_until_a_group_is_deleted() {
    let node = Node::options().set("shards", 1).set("memory", "64MiB").start();
    let mut client = node.client();
    let (topic, metadata) = (client.new_topic(100), text(&"x".repeat(4096)));
    let mut fill = |group: usize| {
        let offsets: Vec<_> = (0..100).map(|partition| (partition, 1)).collect();
        let mut request = commit_request(&group_id(&group.to_string()), &topic, &offsets);
        for partition in &mut request.topics[0].partitions {
            partition.committed_metadata = Some(metadata.clone());
        }
        commit_codes(client.call(COMMIT, &request))[0]
    };
    let refused = (0..10).find(|&group| fill(group) != 0).expect("nothing was refused");
    assert_code!(fill(refused), CoordinatorNotAvailable);
    assert_says(&node.log(), &["the memory for groups is used up"]);
    assert_code!(fill(0), None);
    assert_code!(node.client().delete_group(2, &group_id("0")), None);
    assert_code!(fill(refused), None);
}

#[test]
fn a_full_disk_refuses_commits_with_an_error_that_clients_retry() {
    let Some(disk) = MemoryMount::new("tmpfs", "size=16m") else { return };
    let options = Node::options().flag("--data-dir", disk.path().join("data").display());
    let mut node = options.set("shards", 1).set("log.segment.bytes", "1MiB").start();
    let mut client = node.client();
    let (topic, metadata) = (client.new_topic(1), "x".repeat(4096));
    // With a key for each commit, there is nothing to compact.
    let group = |index: i64| group_id(&index.to_string());
    assert_code!(client.commit(&group(-1), &topic, 0), None);
    let path = disk.path().join("ballast");
    let mut ballast = File::create(&path).unwrap();
    while ballast.write_all(&[1; 4096]).is_ok() {}
    drop(ballast);
    let refused =
        (0..).find(|&at| commit_with(&mut client, &group(at), &topic, at, &metadata) != 0);
    let refused = refused.unwrap();
    assert_says(&node.log(), &["refuses a request", "disk is full"]);
    assert_code!(
        commit_with(&mut client, &group(refused), &topic, 0, &metadata),
        CoordinatorNotAvailable
    );
    assert_eq!(client.committed(&group(refused), &topic), -1);

    node.restart(Stop::Kill);
    fs::remove_file(path).unwrap();
    let mut client = node.client();
    assert_eq!(client.committed(&group(refused - 1), &topic), (refused - 1).max(0));
    wait_for("room", || (client.commit(&group(refused), &topic, 1) == 0).then_some(()));
}

#[test]
fn damage_gives_an_error_and_never_an_older_offset() {
    let mut node = Node::options().set("offsets.topic.num.partitions", 2).start();
    let mut client = node.client();
    let topic = client.new_topic(1);
    let groups: Vec<_> = (0..8).map(|index| group_id(&format!("g{index}"))).collect();
    groups.iter().for_each(|group| assert_code!(client.commit(group, &topic, 1), None));
    let mark = "the newest commit";
    assert_code!(commit_with(&mut client, &groups[0], &topic, 2, mark), None);
    node.terminate();
    let mut flipped = 0;
    let mut paths = vec![node.data_dir()];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(files_in(&path));
            continue;
        }
        let bytes = fs::read(&path).unwrap();
        let start = &bytes[..bytes.len().min(1 << 20)];
        if let Some(at) = start.windows(mark.len()).position(|window| window == mark.as_bytes()) {
            File::options().write(true).open(&path).unwrap().write_all_at(b"T", at as u64).unwrap();
            flipped += 1;
        }
    }
    assert_eq!(flipped, 1);
    node.start_again();
    let (mut client, unavailable) = (node.client(), ResponseError::CoordinatorNotAvailable.code());
    for version in [1, 7, 9] {
        assert_eq!(client.position(version, &groups[0], &topic), Err(unavailable));
    }
    assert_eq!(client.commit(&groups[0], &topic, 3), unavailable);
    assert!(groups.iter().any(|group| client.position(7, group, &topic).is_ok()));
    assert_says(&node.log(), &["of __consumer_offsets are out of service"]);
}

#[test]
fn asking_for_the_offsets_topic_creates_it() {
    let node = Node::options().set("auto.create.topics.enable", false).start();
    let request = Topic::named("__consumer_offsets").metadata_request(true);
    let topic = only(node.client().call(METADATA, &request).topics);
    assert_eq!((topic.error_code, topic.is_internal, topic.partitions.len()), (0, true, 16));
}
