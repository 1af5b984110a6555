//! Real nodes under load and faults, checked for the anomalies that Jepsen found in other brokers.

mod faults;
mod forgeries;
mod history;
mod queues;
mod transactions;
mod workload;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use self::faults::{Disks, Fault, Saboteur};
use self::history::Anomaly::TwoRecordsAtOneOffset;
use self::history::KINDS_OF_ANSWERS;
use self::workload::{GROUPS, PARTITIONS, Workload, group};
use crate::support::{Cluster, PATIENCE, note, seeded, wait_for};

const ALL: i16 = -1;

#[test]
fn each_fault_once_shows_no_anomaly() {
    deal_faults(Duration::ZERO, None);
}

#[test]
#[ignore = "long: scripts/cluster-soak"]
fn soak() {
    let variable = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let minutes = variable("SOAK_MINUTES").unwrap_or(30);
    let cuts_power = variable("SOAK_POWER_CUTS") == Some(1);
    deal_faults(
        Duration::from_secs(60 * minutes),
        cuts_power.then_some((256 + 32 * minutes) << 20),
    );
}

/// A cut-off leader acknowledges `acks=1` for a moment. That the loss shows proves the method.
#[test]
fn with_acks_1_a_cut_off_leader_loses_records_and_that_is_seen() {
    Run::start(1, None).under_load(|saboteur| {
        wait_for("an overwritten record", || {
            saboteur.strike(Fault::Isolate);
            let history = saboteur.workload.history();
            history.anomalies.iter().any(|(it, _)| *it == TwoRecordsAtOneOffset).then_some(())
        });
    });
}

/// Goes through all the faults, in a new order each time, until `duration` has passed.
fn deal_faults(duration: Duration, image_bytes: Option<u64>) {
    let mut deck = Fault::WITHOUT_ROOT.to_vec();
    deck.extend(image_bytes.iter().flat_map(|_| Fault::WITH_ROOT));
    let (mut run, began) = (Run::start(ALL, image_bytes), Instant::now());
    let mut struck = BTreeMap::new();
    run.under_load(|saboteur| {
        while struck.is_empty() || began.elapsed() < duration {
            saboteur.random.shuffle(&mut deck);
            for &fault in &deck {
                saboteur.strike(fault);
                *struck.entry(fault).or_insert(0) += 1;
                assert_no_anomaly(saboteur.workload);
            }
        }
    });
    audit(&run.cluster, &run.workload);
    run.workload.audit_transactions(&run.cluster);
    run.workload.audit_queues(&run.cluster);
    assert_no_anomaly(&run.workload);
    let orders = run.workload.orders().confirmed_count();
    let committed = run.workload.deals().counting.len();
    let (seconds, counts) = (began.elapsed().as_secs(), run.workload.history().counts.clone());
    note(
        "RESULT",
        &format!(
            "no anomaly in {seconds} s of {struck:?}; checked {counts:?}, {committed} transactions and {orders} AMQP messages"
        ),
    );
    assert_eq!(counts.len(), KINDS_OF_ANSWERS, "some kind of answer was never checked");
}

struct Run {
    cluster: Cluster,
    disks: Disks,
    workload: Workload,
}

impl Run {
    /// `acks` is for the producers that do not retry.
    fn start(acks: i16, image_bytes: Option<u64>) -> Self {
        let mut disks = Disks { image_bytes, images: BTreeMap::new() };
        let mut cluster = Cluster::stopped_with_links(3, Cluster::options());
        for id in cluster.ids() {
            disks.install(&mut cluster, id);
        }
        let cluster = cluster.started();
        queues::declare(&cluster);
        let ledger = cluster.new_topic(transactions::PARTITIONS, -1, &[]);
        let workload = Workload::new(cluster.new_topic(PARTITIONS, -1, &[]), ledger, acks);
        Self { cluster, disks, workload }
    }

    fn under_load(&mut self, sabotage: impl FnOnce(&mut Saboteur)) {
        let (Self { cluster, disks, workload }, mut random) = (self, seeded());
        let workload = &*workload;
        let producers: Vec<_> =
            (0..=PARTITIONS).map(|_| cluster.client().new_producer_id()).collect();
        thread::scope(|scope| {
            let _running = workload.start(scope, &producers, &mut random);
            for id in cluster.ids() {
                workload.attend(scope, id, (cluster.kafka(id), cluster.amqp(id)), &mut random);
            }
            wait_for("the load to begin", || {
                let progress = workload.history().progress();
                let begun = progress.into_iter().filter(|count| *count > 0).count();
                (begun == PARTITIONS as usize + GROUPS).then_some(())
            });
            let began = Instant::now();
            let mut saboteur = Saboteur { cluster, disks, workload, scope, random, began };
            saboteur.await_progress();
            sabotage(&mut saboteur);
        });
    }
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
