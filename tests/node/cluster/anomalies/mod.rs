//! Real nodes under load and faults, checked for the anomalies that Jepsen has found in other brokers.

mod faults;
mod forgeries;
mod history;
mod workload;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use self::faults::{Disks, Fault, Saboteur};
use self::workload::{GROUPS, PARTITIONS, Workload, group};
use crate::support::{Cluster, PATIENCE, note, seeded, wait_for};

#[test]
fn each_fault_once_shows_no_anomaly() {
    run(Duration::ZERO, None);
}

#[test]
#[ignore = "long: scripts/cluster-soak"]
fn soak() {
    let variable = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let minutes = variable("SOAK_MINUTES").unwrap_or(30);
    let image_bytes =
        (variable("SOAK_POWER_CUTS") == Some(1)).then_some((256 + 32 * minutes) << 20);
    run(Duration::from_secs(60 * minutes), image_bytes);
}

/// Goes through all the faults, in a new order each time, until `duration` has passed.
fn run(duration: Duration, image_bytes: Option<u64>) {
    let mut random = seeded();
    let mut disks = Disks { image_bytes, images: BTreeMap::new() };
    let mut cluster = Cluster::stopped_with_links(3, Cluster::options());
    for id in cluster.ids() {
        disks.install(&mut cluster, id);
    }
    let mut cluster = cluster.started();
    let workload = Workload::new(cluster.new_topic(PARTITIONS, -1, &[]));
    let producers: Vec<_> = (0..=PARTITIONS).map(|_| cluster.client().new_producer_id()).collect();
    let mut deck = Fault::WITHOUT_ROOT.to_vec();
    deck.extend(image_bytes.iter().flat_map(|_| Fault::WITH_ROOT));
    let (began, mut struck) = (Instant::now(), BTreeMap::new());

    thread::scope(|scope| {
        let _running = workload.start(scope, &producers, &mut random);
        for id in cluster.ids() {
            workload.attend(scope, id, cluster.kafka(id), &mut random);
        }
        wait_for("the load to begin", || {
            let progress = workload.history().progress();
            (progress.len() == PARTITIONS as usize + GROUPS && !progress.contains(&0)).then_some(())
        });
        let (cluster, disks, workload) = (&mut cluster, &mut disks, &workload);
        let mut saboteur = Saboteur { cluster, disks, workload, scope, random, began };
        saboteur.await_progress();
        while struck.is_empty() || began.elapsed() < duration {
            saboteur.random.shuffle(&mut deck);
            for &fault in &deck {
                saboteur.strike(fault);
                *struck.entry(fault).or_insert(0) += 1;
                assert_no_anomaly(workload);
            }
        }
    });
    audit(&cluster, &workload);
    let (seconds, counts) = (began.elapsed().as_secs(), workload.history().counts.clone());
    note("RESULT", &format!("no anomaly in {seconds} s of {struck:?}; checked {counts:?}"));
    assert_eq!(counts.len(), 8, "some kind of answer was never checked");
}

#[track_caller]
fn assert_no_anomaly(workload: &Workload) {
    let describe = |(anomaly, detail): &(_, String)| format!("{anomaly:?}: {detail}\n");
    let found: String = workload.history().anomalies.iter().map(describe).collect();
    assert!(found.is_empty(), "anomalies:\n{found}");
}

/// Reads every replica from its start, and every group's offset.
fn audit(cluster: &Cluster, workload: &Workload) {
    let layout = cluster.settle();
    for partition in 0..PARTITIONS {
        let end =
            cluster.at_leader(&workload.topic, partition).end_offset(&workload.topic, partition);
        for &node in &layout[&(workload.topic.name.to_string(), partition)].replicas {
            let (mut client, mut next) = (cluster[node].client(), 0);
            let mut deadline = Instant::now() + PATIENCE;
            while next < end {
                let answer = workload.fetch(node, &mut client, vec![(partition, next)], 1 << 20);
                assert_no_anomaly(workload);
                match answer.expect("the node hung up")[0] {
                    Some(last) => (next, deadline) = (last.offset + 1, Instant::now() + PATIENCE),
                    None => thread::sleep(Duration::from_millis(5)),
                }
                let is_stuck = Instant::now() > deadline;
                assert!(!is_stuck, "node {node} does not serve offset {next} of {partition}");
            }
            workload.history().ended(node, partition, next);
        }
    }
    for index in 0..GROUPS {
        wait_for("a group's offset", || {
            let node = cluster.coordinator(&group(index));
            workload
                .ask_group(node, &mut cluster[node].client(), index)
                .filter(|is_given| *is_given)
        });
    }
    assert_no_anomaly(workload);
}
