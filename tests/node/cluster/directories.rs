//! A node of a cluster starts without its bad data directories.

use std::fs;
use std::path::{Path, PathBuf};

use crate::directories::{logs_in, unmount};
use crate::support::cluster::Cluster;
use crate::support::observe::files_in;
use crate::support::{Batch, Stop, Topic, assert_says, scratch_dir, wait_for};

const PARTITIONS: i32 = 4;

/// Restarts the first node after `harm`, and waits until it leads every partition with all its data.
fn survives(cluster: &mut Cluster, topic: &Topic, harm: impl FnOnce()) -> String {
    cluster.stop(1, Stop::Terminate);
    harm();
    let before = cluster[1].log().len();
    cluster[1].start_again();
    for partition in 0..PARTITIONS {
        cluster.leader_among(&[1], topic, partition);
        assert_eq!(cluster.values(topic, partition), [partition.to_string()]);
    }
    cluster[1].log().split_off(before)
}

fn assert_offline(said: &str, path: &Path, cause: &str) {
    assert_says(said, &[&format!("{path:?} is offline"), cause]);
}

fn fill(cluster: &Cluster, nodes: &[i32]) -> Topic {
    let topic = cluster.new_topic_on(&[nodes; PARTITIONS as usize], &[]);
    for partition in 0..PARTITIONS {
        cluster.produce(&topic, partition, &Batch::of([partition.to_string()]));
    }
    topic
}

#[test]
fn a_bad_directory_is_offline_and_its_replicas_are_made_anew() {
    let (disks, mut cluster) = (scratch_dir(), Cluster::stopped(3, Cluster::options()));
    let (first, second) = (cluster[1].data_dir(), disks.path().join("second"));
    cluster[1].reconfigure(|options| options.set("data.extra.dirs", second.display()));
    let mut cluster = cluster.started();
    let (topic, lone) = (fill(&cluster, &[1, 2, 3]), fill(&cluster, &[1]));

    println!("an empty mount point, and then its disk again");
    let mut away = PathBuf::new();
    let said = survives(&mut cluster, &topic, || away = unmount(&second));
    assert_offline(&said, &second, "not mounted");
    assert_eq!(files_in(&second), [] as [PathBuf; 0]);
    let is_led = |partition: &i32| cluster.placement(1, &lone, *partition).unwrap().leader == 1;
    wait_for("half to wait", || ((0..PARTITIONS).filter(is_led).count() == 2).then_some(()));
    let said = survives(&mut cluster, &topic, || fs::rename(away, &second).unwrap());
    assert!(!said.contains("is offline"), "{said}");
    for partition in 0..PARTITIONS {
        assert_eq!(cluster.values(&lone, partition), [partition.to_string()]);
    }

    println!("the log with the metadata cannot be opened");
    let broken = first.join("log-0");
    let said = survives(&mut cluster, &topic, || fs::write(broken.join("manifest"), "?").unwrap());
    assert_offline(&said, &broken, "manifest");
    let logs = [&first, &second].map(|it| logs_in(it));
    assert_offline(&survives(&mut cluster, &topic, || ()), &broken, "manifest");
    assert_eq!([&first, &second].map(|it| logs_in(it)), logs, "each start makes a new log");

    println!("a directory that cannot be used, and then a new disk in its place");
    let said = survives(&mut cluster, &topic, || {
        fs::remove_dir_all(&first).unwrap();
        fs::write(&first, "").unwrap();
    });
    assert_offline(&said, &first, "cannot use");
    survives(&mut cluster, &topic, || {
        fs::remove_file(&first).unwrap();
        fs::create_dir(&first).unwrap();
        fs::write(first.join("node.toml"), "").unwrap();
    });
    assert_eq!(logs_in(&first).len(), 1);
    let said = survives(&mut cluster, &topic, || ());
    assert!(!said.contains("is offline"), "{said}");
}
