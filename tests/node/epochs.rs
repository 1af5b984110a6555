//! Leader epochs: fencing, OffsetForLeaderEpoch, and their agreement across APIs.

use kafka_protocol::ResponseError::{self, FencedLeaderEpoch, UnknownLeaderEpoch};

use crate::support::requests::*;
use crate::support::{Batch, Broker, Client, Node, Stop, assert_code, now_ms};

/// The epoch and end offset that OffsetForLeaderEpoch gives for partition 0.
#[track_caller]
fn end_of(client: &mut Client, topic: &Topic, epoch: i32) -> (i32, i64) {
    let response = client.call(OFFSET_FOR_LEADER_EPOCH, &topic.epoch_request(0, epoch));
    let end = only(only(response.topics).partitions);
    assert_code!(end.error_code, None);
    (end.leader_epoch, end.end_offset)
}

/// What Fetch, ListOffsets and OffsetForLeaderEpoch tell a client that believes in `epoch`.
fn verdicts(client: &mut Client, topic: &Topic, epoch: i32) -> [Option<ResponseError>; 3] {
    let mut fetch = topic.fetch_request([(0, 0)]);
    fetch.topics[0].partitions[0].current_leader_epoch = epoch;
    let mut list = topic.list_offsets_request(0, LATEST);
    list.topics[0].partitions[0].current_leader_epoch = epoch;
    let mut end = topic.epoch_request(0, 0);
    end.topics[0].partitions[0].current_leader_epoch = epoch;
    [
        only(fetched(client.call(FETCH, &fetch))).error_code,
        listed(client.call(LIST_OFFSETS, &list)).error_code,
        only(only(client.call(OFFSET_FOR_LEADER_EPOCH, &end).topics).partitions).error_code,
    ]
    .map(ResponseError::try_from_code)
}

#[test]
fn the_current_epoch_and_none_pass_and_a_newer_one_is_unknown() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let epoch = client.leader_epoch(&topic, 0);
    assert_eq!(verdicts(&mut client, &topic, epoch), [None; 3]);
    assert_eq!(verdicts(&mut client, &topic, -1), [None; 3]);
    assert_eq!(verdicts(&mut client, &topic, epoch + 1), [Some(UnknownLeaderEpoch); 3]);
}

#[test]
fn the_current_epoch_ends_at_the_log_end_and_a_later_one_nowhere() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let epoch = client.leader_epoch(&topic, 0);
    assert_eq!(end_of(&mut client, &topic, epoch), (epoch, 0));
    client.produce(&topic, 0, &Batch::of(["a", "b", "c"]));
    assert_eq!(end_of(&mut client, &topic, epoch), (epoch, 3));
    assert_eq!(end_of(&mut client, &topic, epoch + 1), (-1, -1));
    assert_eq!(end_of(&mut client, &topic, -1), (-1, -1));

    let response = client.call(OFFSET_FOR_LEADER_EPOCH, &topic.epoch_request(1, epoch));
    assert_code!(only(only(response.topics).partitions).error_code, UnknownTopicOrPartition);
}

#[test]
fn a_restart_fences_the_earlier_epoch() {
    let mut node = Node::start();
    let topic = node.client().new_topic(1);
    for stop in [Stop::Terminate, Stop::Kill, Stop::Kill] {
        let old = node.client().leader_epoch(&topic, 0);
        node.restart(stop);
        let mut client = node.client();
        let new = client.leader_epoch(&topic, 0);
        assert!(new > old, "epoch {old} became {new} after {stop:?}");
        assert_eq!(verdicts(&mut client, &topic, old), [Some(FencedLeaderEpoch); 3]);
        assert_eq!(verdicts(&mut client, &topic, new), [None; 3]);
    }
}

#[test]
fn every_api_agrees_on_the_epochs_of_a_log_written_across_restarts() {
    let mut node = Node::start();
    let topic = node.client().new_topic(1);
    let start = now_ms() - 1000;
    // Each life's epoch and offsets. Record `n` has the time `start + n`.
    let mut lives = Vec::new();
    let mut end = 0;
    let (kill, terminate) = (Stop::Kill, Stop::Terminate);
    for (records, stop) in [(3, kill), (2, terminate), (0, kill), (0, terminate), (4, kill)] {
        let mut client = node.client();
        let offsets = end..end + records;
        if records > 0 {
            client.produce(&topic, 0, &Batch::at(offsets.clone().map(|offset| start + offset)));
        }
        end = offsets.end;
        lives.push((client.leader_epoch(&topic, 0), offsets));
        node.restart(stop);
    }

    let mut client = node.client();
    let mut batches = client.fetch_all(&topic, 0).into_iter();
    let mut last_with_data = lives[0].0;
    for (epoch, offsets) in lives.iter().cloned() {
        if !offsets.is_empty() {
            last_with_data = epoch;
            assert_eq!(batches.next().unwrap().leader_epoch, epoch);
            let found = client.list_offset(&topic, 0, start + offsets.start + 1);
            assert_eq!((found.offset, found.leader_epoch), (offsets.start + 1, epoch));
        }
        // An epoch without records may be answered as the one before it.
        let (answered, end_offset) = end_of(&mut client, &topic, epoch);
        assert!((last_with_data..=epoch).contains(&answered), "{answered} for epoch {epoch}");
        assert_eq!(end_offset, offsets.end, "the end of epoch {epoch}");
    }
    let current = client.leader_epoch(&topic, 0);
    assert_eq!(end_of(&mut client, &topic, current), (current, end));
    assert_eq!(client.list_offset(&topic, 0, LATEST).leader_epoch, current);
    assert_eq!(client.list_offset(&topic, 0, EARLIEST).leader_epoch, lives[0].0);
}
