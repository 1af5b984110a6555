//! Several data directories on a node that is alone.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::observe::{files_in, log_tool};
use crate::support::{Batch, Node, Stop, Topic, assert_says, scratch_dir};

const PARTITIONS: i32 = 8;

pub fn logs_in(directory: &Path) -> Vec<PathBuf> {
    let mut logs: Vec<_> = fs::read_dir(directory).unwrap().map(|it| it.unwrap().path()).collect();
    logs.retain(|log| log.join("manifest").exists());
    logs.sort();
    logs
}

/// Leaves an empty mount point, and gives the place of what was there.
pub fn unmount(directory: &Path) -> PathBuf {
    let away = directory.with_extension("away");
    fs::rename(directory, &away).unwrap();
    fs::create_dir(directory).unwrap();
    away
}

fn assert_whole(node: &Node, topic: &Topic) {
    for partition in 0..PARTITIONS {
        assert_eq!(node.client().values(topic, partition), [partition.to_string()]);
    }
}

fn records_in(node: &Node, directory: &Path) -> i64 {
    let segments = node.log_tool(&["inspect", "--json"]).succeeded().json_lines();
    let is_there = |path: &str| Path::new(path).starts_with(directory);
    let there = segments.iter().filter(|row| is_there(row["segment"].as_str().unwrap()));
    there.map(|row| row["records"].as_i64().unwrap()).sum()
}

#[test]
fn logs_are_spread_and_a_node_that_is_alone_needs_them_all() {
    let disks = scratch_dir();
    let [second, third, moved] = ["second", "third", "moved"].map(|name| disks.path().join(name));
    let mut node = Node::options().set("data.extra.dirs", second.display()).start();
    let topic = node.client().new_topic(PARTITIONS);
    for partition in 0..PARTITIONS {
        node.client().produce(&topic, partition, &Batch::of([partition.to_string()]));
    }
    node.kill();
    assert_eq!([&node.data_dir(), &second].map(|it| logs_in(it).len()), [2, 2]);
    assert_eq!([&node.data_dir(), &second].map(|it| records_in(&node, it)), [4, 4]);

    for directory in [node.data_dir(), second.clone()] {
        let away = unmount(&directory);
        let refusal = node.try_start().unwrap_err();
        assert_says(&refusal.log, &[directory.to_str().unwrap(), "missing or empty", "Mount its"]);
        assert_eq!(files_in(&directory), [] as [PathBuf; 0]);
        fs::rename(away, directory).unwrap();
    }
    node.reconfigure(|options| options.unset("data.extra.dirs"));
    assert_says(&node.try_start().unwrap_err().log, &["second/log-1", "is missing"]);

    // A disk may get another path, and one that is added gets a log.
    fs::rename(&second, &moved).unwrap();
    assert_says(&node.log_tool(&["verify"]).failed().out, &["second/log-1", "is missing"]);
    log_tool(&node.data_dir(), &["verify", moved.to_str().unwrap()]).succeeded();
    let list = format!("{},{}", third.display(), moved.display());
    node.reconfigure(|options| options.set("data.extra.dirs", list));
    node.start_again();
    assert_whole(&node, &topic);
    node.restart(Stop::Terminate);
    assert_whole(&node, &topic);
    assert_eq!([&node.data_dir(), &moved, &third].map(|it| logs_in(it).len()), [2, 2, 1]);
}

#[test]
fn a_directory_that_is_named_twice_is_refused() {
    let mut node = Node::options().stopped();
    let own = node.data_dir();
    node.reconfigure(|options| options.set("data.extra.dirs", own.display()));
    assert_says(&node.try_start().unwrap_err().log, &["data.extra.dirs", "twice"]);
}
