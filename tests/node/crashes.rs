//! Kills under load, and reopening with another number of shards.

use std::time::{Duration, Instant};

use crate::support::{Ledger, Node, Stop, seeded};

const KILLS_PER_MODE: usize = 25;
const PARTITIONS: usize = 8;

fn survives_kills(flush: &str) {
    let mut random = seeded();
    let mut node = Node::options().set("flush", flush).set("log.segment.bytes", "1MiB").start();
    let mut ledger = Ledger::new(&node, PARTITIONS);
    let mut start_took = None;
    for kill in 1..=KILLS_PER_MODE {
        ledger.load_until(&mut node, random.usize(1..1500), Node::kill);
        for _ in 0..random.usize(..3) {
            if let Some(took) = start_took {
                node.kill_while_starting(Duration::mul_f64(took, random.f64()));
            }
        }
        let began = Instant::now();
        node.start_again();
        start_took = Some(began.elapsed());
        assert_eq!(ledger.audit(&node), 0, "kill {kill} lost acknowledged records");
    }
    assert!(ledger.assert_whole(&node) > 0 && ledger.followed() > 0);
    node.terminate();
    node.log_tool(&["verify"]).succeeded();
    assert!(!node.log().contains("ERROR"), "a kill was taken for damage");
}

#[test]
fn kills_under_load_lose_nothing_with_flush_sync() {
    survives_kills("sync");
}

#[test]
fn kills_under_load_lose_nothing_with_flush_async() {
    survives_kills("async");
}

#[test]
fn a_kill_during_the_first_start_leaves_a_usable_directory() {
    let mut random = seeded();
    let began = Instant::now();
    let _first = Node::start();
    let took = began.elapsed();
    for _ in 0..15 {
        let mut node = Node::options().stopped();
        node.kill_while_starting(took.mul_f64(random.f64()));
        node.start_again();
        node.client().assert_served();
    }
}

#[test]
fn a_directory_reopens_with_fewer_and_more_shards() {
    let mut node = Node::options().set("log.segment.bytes", "1MiB").start();
    let mut ledgers = Vec::new();
    for shards in [1, 3, 7, 2, 4] {
        ledgers.push(Ledger::new(&node, PARTITIONS));
        for ledger in &mut ledgers {
            ledger.load_until(&mut node, 200, Node::kill);
            node.reconfigure(|options| options.set("shards", shards));
            node.start_again();
        }
        assert_eq!(node.shards(), shards);
    }
    node.restart(Stop::Terminate);
    for ledger in &mut ledgers {
        assert!(ledger.assert_whole(&node) > 0);
    }
}
