//! Damaged batches are replaced from other replicas.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::damage::flip_bit;
use crate::support::cluster::{Cluster, is_retriable};
use crate::support::node::Options;
use crate::support::observe::files_in;
use crate::support::{
    Batch, Node, Record, Stop, StoredBatch, Topic, assert_code, assert_says, wait_for,
};

const REPAIRED: &str = "repaired segment";
const MADE_ANEW: &str = "has to be made anew";

fn options() -> Options {
    Cluster::options().set("shards", 1).set("log.scrub.interval.ms", "off")
}

fn scrubbing(options: Options) -> Options {
    options.set("log.scrub.interval.ms", 200).set("log.scrub.bytes.per.second", "64MiB")
}

fn value(topic: &Topic, offset: i64) -> String {
    format!("<{}:{offset}>{}", topic.name.as_str(), ".".repeat(9000))
}

fn fill(cluster: &Cluster, topic: &Topic, count: i64) -> Vec<String> {
    let values: Vec<_> = (0..count).map(|offset| value(topic, offset)).collect();
    for value in &values {
        cluster.produce(topic, 0, &Batch::of([value]));
    }
    values
}

/// Each place in the node's segments that has `text`.
fn find(node: &Node, text: &str) -> Vec<(PathBuf, u64)> {
    let mut files = files_in(&node.data_dir().join("log-0"));
    files.retain(|file| file.extension().is_some_and(|kind| kind == "segment"));
    let search = |file: PathBuf| {
        let contents = fs::read(&file).ok()?;
        let at = contents.windows(text.len()).position(|window| window == text.as_bytes())?;
        Some((file, at as u64))
    };
    files.into_iter().filter_map(search).collect()
}

/// Flips a bit in every copy of `text`, dead or live.
fn damage(node: &Node, text: &str) {
    let places = find(node, text);
    assert!(!places.is_empty(), "the node does not have {text:.40}");
    places.iter().for_each(|(file, at)| flip_bit(file, at + 1));
}

/// Waits until a follower has stored `text`, and has had a later write.
fn wait_until_stored(cluster: &Cluster, id: i32, text: &str) {
    wait_for("a follower's copy", || find(&cluster[id], text).pop());
    cluster.new_topic(1, 3, &[]);
}

fn wait_until_said(node: &Node, text: &str, times: usize) {
    wait_for(text, || (node.log().matches(text).count() >= times).then_some(()));
}

/// All that node `id` serves as the leader, once no batch gives an error.
fn read_at(cluster: &Cluster, id: i32, topic: &Topic) -> Vec<(i64, Record)> {
    let (mut records, mut next) = (Vec::new(), 0);
    wait_for("every batch to be readable", || {
        loop {
            let data = cluster[id].client().fetch(topic, 0, next);
            assert!(data.error_code == 0 || is_retriable(data.error_code), "{data:?}");
            for batch in StoredBatch::all_with_gaps_in(&data) {
                next = batch.next_offset;
                records.extend(batch.offsets.into_iter().zip(batch.records));
            }
            if data.error_code != 0 || next == data.high_watermark {
                return (data.error_code == 0).then_some(());
            }
        }
    });
    records
}

fn values_at(cluster: &Cluster, id: i32, topic: &Topic) -> Vec<String> {
    cluster.leader_among(&[id], topic, 0);
    read_at(cluster, id, topic).iter().map(|(_, record)| record.text()).collect()
}

fn assert_repaired_in_place(mut cluster: Cluster) {
    for id in cluster.ids() {
        cluster.stop(id, Stop::Kill);
    }
    for id in cluster.ids() {
        cluster[id].log_tool(&["verify"]).succeeded();
        assert!(!cluster[id].log().contains(MADE_ANEW), "{}", cluster[id].log());
    }
}

#[test]
fn a_flipped_bit_is_repaired_by_a_reader_the_scrub_and_a_replay() {
    let mut cluster = Cluster::stopped(3, options()).started();
    let topic = cluster.new_topic_on(&[&[1, 2, 3]], &[]);
    let values = fill(&cluster, &topic, 20);
    wait_until_stored(&cluster, 2, &values[19]);
    wait_until_stored(&cluster, 3, &values[19]);

    // Only the third node has a whole copy of offset 5.
    for (id, offsets) in [(2, [5, 19]), (1, [5, 6])] {
        cluster.stop(id, Stop::Terminate);
        offsets.iter().for_each(|offset| damage(&cluster[id], &values[*offset]));
        cluster[id].log_tool(&["verify"]).failed();
        cluster[id].start_again();
    }
    println!("a leader, with a reader");
    assert!(values_at(&cluster, 1, &topic) == values);
    assert_says(&cluster[1].log(), &["fails its checksum", REPAIRED, "2 batches", "5 to 6"]);

    println!("a follower, by the scrub");
    cluster[2].reconfigure(scrubbing);
    cluster[2].restart(Stop::Terminate);
    wait_until_said(&cluster[2], REPAIRED, 1);

    println!("a follower, in a segment that is replayed");
    cluster.stop(3, Stop::Kill);
    damage(&cluster[3], &values[10]);
    cluster[3].start_again();
    wait_until_said(&cluster[3], REPAIRED, 1);

    println!("a running leader, by the scrub");
    cluster[1].reconfigure(scrubbing);
    cluster[1].restart(Stop::Terminate);
    cluster.leader_among(&[1], &topic, 0);
    damage(&cluster[1], &values[0]);
    wait_until_said(&cluster[1], REPAIRED, 2);
    assert!(values_at(&cluster, 1, &topic) == values);
    assert_repaired_in_place(cluster);
}

#[test]
fn damage_in_the_open_segment_is_repaired_when_a_reader_meets_it() {
    let cluster =
        Cluster::stopped(2, options().flag("--memory", "64MiB").set("log.segment.bytes", "16MiB"))
            .started();
    let (topic, other) =
        (cluster.new_topic_on(&[&[1, 2]], &[]), cluster.new_topic_on(&[&[1]], &[]));
    let values = fill(&cluster, &topic, 3);
    damage(&cluster[1], &values[1]);
    // That pushes the batch out of the cache of recent writes.
    for _ in 0..18 {
        cluster.produce(&other, 0, &Batch::filler(512 << 10));
    }
    assert!(values_at(&cluster, 1, &topic) == values);
    wait_until_said(&cluster[1], REPAIRED, 1);
    assert_repaired_in_place(cluster);
}

#[test]
fn damage_without_a_copy_is_kept_and_a_replica_beside_it_is_made_anew() {
    let mut cluster = Cluster::stopped(3, scrubbing(options())).started();
    let (lone, topic) =
        (cluster.new_topic_on(&[&[1]], &[]), cluster.new_topic_on(&[&[1, 2, 3]], &[]));
    let (lone_values, values) = (fill(&cluster, &lone, 3), fill(&cluster, &topic, 3));
    cluster.stop(1, Stop::Terminate);
    damage(&cluster[1], &lone_values[1]);
    damage(&cluster[1], &values[1]);
    cluster[1].start_again();

    wait_until_said(&cluster[1], MADE_ANEW, 1);
    wait_for("a new copy", || find(&cluster[1], &values[1]).pop());
    assert!(values_at(&cluster, 1, &topic) == values);
    let mut client = cluster.at_leader(&lone, 0);
    assert_code!(client.fetch(&lone, 0, 1).error_code, KafkaStorageError);
    assert_eq!(
        StoredBatch::all_in(&client.fetch(&lone, 0, 2))[0].records[0].text(),
        lone_values[2]
    );
}

#[test]
fn a_followers_pull_sets_off_a_repair_and_lost_segments_are_replaced() {
    let mut cluster = Cluster::stopped(3, options()).started();
    let topic = cluster.new_topic_on(&[&[1, 2, 3]], &[]);
    cluster.stop(3, Stop::Terminate);
    let values = fill(&cluster, &topic, 10);
    restart_damaged(&mut cluster, 1, &values[4]);
    cluster.leader_among(&[1], &topic, 0);
    cluster[3].start_again();
    wait_until_said(&cluster[1], REPAIRED, 1);

    cluster[1].reconfigure(scrubbing);
    let losses = [(&["segment"][..], REPAIRED, 2), (&["segment", "index"], MADE_ANEW, 1)];
    for (kinds, outcome, times) in losses {
        cluster.stop(1, Stop::Terminate);
        for (segment, _) in find(&cluster[1], &values[4]) {
            kinds.iter().for_each(|kind| drop(fs::remove_file(segment.with_extension(kind))));
        }
        cluster[1].start_again();
        wait_until_said(&cluster[1], outcome, times);
        assert!(values_at(&cluster, 1, &topic) == values);
    }
}

fn keyed(key: &str, value: Option<&str>) -> Record {
    let (key, value) = (Some(key.to_owned().into()), value.map(|it| it.to_owned().into()));
    Record { key, value, ..Record::new("") }
}

fn offsets_at(cluster: &Cluster, id: i32, topic: &Topic) -> Vec<i64> {
    read_at(cluster, id, topic).into_iter().map(|(offset, _)| offset).collect()
}

fn wait_for_offsets(cluster: &Cluster, id: i32, topic: &Topic, expected: &[i64]) {
    wait_for("compaction", || (offsets_at(cluster, id, topic) == expected).then_some(()));
}

/// Offsets 0 to 4. Its first batch is superseded whole, and its second has the one live record.
fn table(cluster: &Cluster, nodes: &[i32], delete_retention: &str) -> Topic {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", delete_retention),
    ];
    let topic = cluster.new_topic_on(&[nodes], &settings);
    let batches = [
        vec![keyed("kept", Some(&value(&topic, 0)))],
        vec![keyed("gone", Some("old")), keyed("kept", Some(&value(&topic, 2)))],
        vec![keyed("gone", None)],
        vec![keyed("last", Some("new"))],
    ];
    for records in batches {
        cluster.produce(&topic, 0, &Batch::new(records));
    }
    topic
}

fn restart_damaged(cluster: &mut Cluster, id: i32, text: &str) {
    cluster.stop(id, Stop::Terminate);
    damage(&cluster[id], text);
    cluster[id].start_again();
}

#[test]
fn replicas_that_are_compacted_differently_repair_each_other_and_revive_nothing() {
    let mut cluster = Cluster::stopped(3, options());
    for id in [2, 3] {
        cluster[id].reconfigure(|options| options.set("log.cleaner.min.compaction.lag.ms", "1d"));
    }
    let mut cluster = cluster.started();
    let keeping = table(&cluster, &[1, 2, 3], "86400000");
    let mastered = table(&cluster, &[2, 1], "86400000");
    let dropping = table(&cluster, &[1, 2, 3], "0");
    wait_for_offsets(&cluster, 1, &keeping, &[2, 3, 4]);
    wait_for_offsets(&cluster, 1, &dropping, &[2, 4]);

    println!("a copy with superseded records is compacted again");
    restart_damaged(&mut cluster, 1, &value(&keeping, 2));
    wait_for_offsets(&cluster, 1, &keeping, &[2, 3, 4]);
    assert_says(&cluster[1].log(), &[REPAIRED]);

    println!("a batch that compaction has emptied elsewhere is emptied here");
    restart_damaged(&mut cluster, 2, &value(&mastered, 0));
    assert_eq!(offsets_at(&cluster, 2, &mastered), [1, 2, 3, 4]);
    assert!(![1, 2].iter().any(|id| cluster[*id].log().contains(MADE_ANEW)));

    println!("a copy whose tombstones are gone here is not taken");
    restart_damaged(&mut cluster, 1, &value(&dropping, 2));
    let records = read_at(&cluster, 1, &dropping).into_iter();
    let mut latest: BTreeMap<_, _> = records.map(|(_, it)| (it.key.unwrap(), it.value)).collect();
    latest.retain(|_, value| value.is_some());
    assert_eq!(latest.keys().collect::<Vec<_>>(), ["kept", "last"]);
    assert_says(&cluster[1].log(), &[MADE_ANEW, "tombstones"]);
}
