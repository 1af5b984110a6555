//! A follower that comes back after its leader has cleaned what it lacks.

use crate::support::{Batch, Cluster, Record, Stop, wait_for};

fn keyed(key: &'static str, value: Option<&'static str>) -> Batch {
    let (key, value) = (Some(key.into()), value.map(Into::into));
    Batch::new(vec![Record { key, value, ..Record::new("") }])
}

#[test]
fn a_follower_behind_retention_and_compaction_catches_up() {
    let options = Cluster::options().set("log.retention.check.interval.ms", 50);
    let mut cluster = Cluster::stopped(3, options).started();
    let trimmed = cluster.new_topic_on(&[&[1, 3, 2]], &[("retention.bytes", "1000000")]);
    let eager = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    let compacted = cluster.new_topic_on(&[&[1, 3, 2]], &eager);
    let producer = cluster.client().new_producer_id();
    let filler = |sequence| Batch::filler(200_000).sent_by(producer, 0, sequence);
    cluster.produce(&trimmed, 0, &filler(0));
    for key in ["kept", "changed", "deleted"] {
        cluster.produce(&compacted, 0, &keyed(key, Some("old")));
    }
    cluster.wait_for_copy(3, &compacted, &["old"; 3]);

    cluster.stop(3, Stop::Kill);
    for sequence in 1..30 {
        cluster.produce(&trimmed, 0, &filler(sequence));
    }
    for (key, value) in [("changed", Some("newer")), ("deleted", None), ("changed", Some("new"))] {
        cluster.produce(&compacted, 0, &keyed(key, value));
    }
    let offsets = |left: Vec<(i64, Record)>| left.iter().map(|(at, _)| *at).collect::<Vec<_>>();
    wait_for("the leader to clean", || {
        let mut leader = cluster[1].client();
        let left = offsets(leader.remaining(&compacted, 0));
        let is_compacted = left.iter().all(|offset| [0, 4, 5].contains(offset));
        (is_compacted && leader.start_offset(&trimmed, 0) > 20).then_some(())
    });

    cluster.start_all();
    cluster.settle();
    // Only the follower's copy can make the next leader, once it alone has the last writes.
    cluster.stop(2, Stop::Kill);
    cluster.produce(&trimmed, 0, &filler(30));
    cluster.produce(&compacted, 0, &keyed("last", Some("new")));
    cluster.stop(1, Stop::Kill);
    cluster.start_nodes(&[2]);
    assert_eq!([&trimmed, &compacted].map(|topic| cluster.leader(topic, 0)), [3, 3]);

    let mut client = cluster[3].client();
    assert_eq!(client.produce(&trimmed, 0, &filler(28)), 28, "a retry was not recognised");
    assert!(client.start_offset(&trimmed, 0) > 20);
    let last = client.fetch(&trimmed, 0, 27);
    assert_eq!((last.error_code, last.high_watermark), (0, 31));
    wait_for("the last record of each key to be all that is left", || {
        let mut left = offsets(client.remaining(&compacted, 0));
        left.retain(|offset| *offset != 4);
        assert!([0, 5, 6].iter().all(|offset| left.contains(offset)), "{left:?}");
        (left.len() == 3).then_some(())
    });
}
