//! The transactional clients of a fault run. Each transaction writes its number to every partition.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kafka_protocol::ResponseError::*;
use kafka_protocol::protocol::Request;

use super::workload::Workload;
use crate::support::cluster::{NO_RACK, is_retriable};
use crate::support::requests::*;
use crate::support::transactions::{Identity, Style, committed_in};
use crate::support::{Batch, Client, Cluster, Record, wait_for};

pub const PARTITIONS: i32 = 3;
pub const PRODUCERS: usize = 2;
const TIMEOUT_MS: i32 = 4000;
/// The partition that stands for the coordinator.
const COORDINATOR: i32 = -1;

/// What the producers have asked and been told.
#[derive(Default)]
pub struct Deals {
    begun: u64,
    may_commit: BTreeSet<u64>,
    /// Their commits were acknowledged, or they have been read.
    pub counting: BTreeSet<u64>,
    pub aborted: usize,
    pub aborted_reads: Vec<u64>,
}

impl Deals {
    fn note_read(&mut self, records: &[Record]) -> Vec<u64> {
        let numbers: Vec<_> = records.iter().map(|it| it.text().parse().unwrap()).collect();
        self.aborted_reads.extend(numbers.iter().filter(|it| !self.may_commit.contains(it)));
        self.counting.extend(&numbers);
        numbers
    }
}

struct Teller<'a> {
    workload: &'a Workload,
    identity: Identity,
    connections: BTreeMap<i32, Client>,
    random: Rng,
}

impl Teller<'_> {
    /// Follows the leader, or the coordinator, until it gives a lasting answer. `None` once the run
    /// is over, or if the transaction has timed out or been fenced by a request that came late.
    fn insist<R: Request>(
        &mut self,
        (partition, version): (i32, i16),
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Option<R::Response> {
        let (workload, find) = (self.workload, self.identity.find_request());
        let locate = |client: &mut Client| match partition {
            COORDINATOR => Some(client.try_call(3, &find)?.node_id),
            _ => {
                let metadata =
                    client.try_call(METADATA, &workload.ledger.metadata_request(false))?;
                Some(only(metadata.topics).partitions.get(partition as usize)?.leader_id)
            }
        };
        loop {
            let client = self.connections.remove(&partition);
            if let Some(mut client) =
                client.or_else(|| Some(workload.follow(&mut self.random, locate)?.1))
                && let Some(response) = client.try_call(version, request)
                && !is_retriable(code(&response))
            {
                self.connections.insert(partition, client);
                let ending = [ProducerFenced, InvalidProducerEpoch, InvalidTxnState];
                let is_lost = ending.iter().any(|error| error.code() == code(&response));
                return (!is_lost && workload.is_success(0, "a transaction", code(&response)))
                    .then_some(response);
            }
            workload.rest().then_some(())?;
        }
    }

    fn init(&mut self) -> Option<()> {
        self.identity.adopt((-1).into(), -1);
        let request = self.identity.init_request(TIMEOUT_MS);
        let answer = self.insist((COORDINATOR, INIT_PRODUCER_ID), &request, |it| it.error_code)?;
        self.identity.adopt(answer.producer_id, answer.producer_epoch);
        Some(())
    }

    fn transact(&mut self) -> Option<()> {
        let (workload, style) = (self.workload, self.identity.style);
        let number = {
            let mut deals = workload.deals();
            deals.begun += 1;
            deals.begun
        };
        for partition in 0..PARTITIONS {
            let request = self.identity.produce_request(
                &workload.ledger,
                partition,
                Batch::of([number.to_string()]),
            );
            let code = |it: &_| produced(Clone::clone(it)).error_code;
            self.insist(
                (partition, style.produce_version()),
                &request.with_timeout_ms(1000),
                code,
            )?;
        }
        let commits = self.random.u8(..3) > 0;
        workload.deals().may_commit.extend(commits.then_some(number));
        let request = self.identity.end_request(commits);
        let answer =
            self.insist((COORDINATOR, style.end_version()), &request, |it| it.error_code)?;
        self.identity.note_end(&answer);
        workload.deals().counting.extend(commits.then_some(number));
        workload.deals().aborted += usize::from(!commits);
        Some(())
    }
}

impl Workload {
    pub(super) fn transact(&self, producer: usize, random: Rng) {
        let identity = Identity::new(&format!("teller-{producer}"), Style::Implicit);
        let mut teller = Teller { workload: self, identity, connections: BTreeMap::new(), random };
        while self.rest() && teller.init().is_some() {
            while self.rest() && teller.transact().is_some() {}
        }
    }

    /// Follows the ends of the partitions at one node, whether it leads them or not.
    pub(super) fn read_committed(
        &self,
        node: i32,
        client: &mut Client,
        random: &mut Rng,
    ) -> Option<()> {
        let mut positions = [0; PARTITIONS as usize];
        while self.rest() {
            let partition = random.i32(0..PARTITIONS);
            let next = &mut positions[partition as usize];
            let request =
                self.ledger.committed_request(partition, *next).with_rack_id(text(NO_RACK));
            let data = only(fetched(client.try_call(FETCH, &request)?));
            if self.is_success(node, "a Fetch of what is committed", data.error_code) {
                let records = committed_in(&data, next);
                self.deals().note_read(&records);
            }
        }
        Some(())
    }

    /// Every partition has each transaction that counts, once, and no other.
    pub fn audit_transactions(&self, cluster: &Cluster) {
        let list =
            kafka_protocol::messages::ListTransactionsRequest::default().with_duration_filter(0);
        for id in cluster.running() {
            wait_for("every transaction to end", || {
                let listed = cluster[id].client().call(1, &list);
                (listed.error_code == 0 && listed.transaction_states.is_empty()).then_some(())
            });
        }
        let read = |partition| {
            let mut client = cluster.at_leader(&self.ledger, partition);
            let end = client.end_offset(&self.ledger, partition);
            client.wait_until_stable(&self.ledger, partition, end);
            let values = client.committed_values(&self.ledger, partition);
            self.deals().note_read(&values.iter().map(Record::new).collect::<Vec<_>>())
        };
        for mut numbers in Vec::from_iter((0..PARTITIONS).map(read)) {
            numbers.sort();
            assert!(
                numbers.iter().eq(&self.deals().counting),
                "a transaction is lost, repeated or half applied"
            );
        }
        let deals = self.deals();
        assert_eq!(deals.aborted_reads, [0; 0], "these were read, but never committed");
        assert!(!deals.counting.is_empty() && deals.aborted > 0, "too few transactions ended");
    }
}
