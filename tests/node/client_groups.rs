//! Consumer groups of stock clients, through killed members and a killed broker.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{DescribeGroupsRequest, GroupId, OffsetFetchRequest};

use crate::support::driver::{Driver, Run, Tool, consumed_line};
use crate::support::requests::{only, text};
use crate::support::{Batch, Node, PATIENCE, Stop, Topic, assert_code, wait_for};

const CLIENTS: [&str; 5] = ["java", "confluent-kafka", "kafka-python", "franz-go", "sarama"];
const GROUP: &str = "readers";
const PARTITIONS: i32 = 6;
const COOPERATIVE: &str = "cooperative-sticky";
/// With this assignor the drivers use `group.protocol=consumer`.
const UNIFORM: &str = "uniform";
/// Tests wait this long for a killed member to expire. A live one must never be silent for as long.
const SHORT_SESSION: Duration = Duration::from_secs(5);

type Partitions = BTreeSet<i32>;

/// A running driver, and what it has reported.
struct Member {
    run: Run,
    lines_seen: usize,
    owned: Partitions,
    revoked: Partitions,
    records: Vec<String>,
}

impl Member {
    fn catch_up(&mut self) {
        for line in self.run.lines_so_far().into_iter().skip(self.lines_seen) {
            self.lines_seen += 1;
            // Shown if the test fails.
            println!("{}: {line}", self.run.pid());
            if let Some(partition) = line.strip_prefix("assigned ") {
                self.owned.insert(partition.parse().unwrap());
            } else if let Some(partition) = line.strip_prefix("revoked ") {
                self.owned.remove(&partition.parse().unwrap());
                self.revoked.insert(partition.parse().unwrap());
            } else {
                self.records.push(line);
            }
        }
    }
}

struct Group {
    members: Vec<Member>,
    node: Node,
    topic: Topic,
    assignor: &'static str,
    /// The end of each partition. No two are alike, so that mixed-up commits show.
    ends: Vec<i64>,
    /// The records written since the group last committed everything, as drivers print them.
    unread: BTreeSet<String>,
}

impl Group {
    fn new(assignor: &'static str) -> Self {
        let node = Node::options()
            .set("group.min.session.timeout.ms", SHORT_SESSION.as_millis())
            .set("group.initial.rebalance.delay.ms", 0)
            .set("group.consumer.session.timeout.ms", SHORT_SESSION.as_millis())
            .set("group.consumer.heartbeat.interval.ms", 200)
            .start_on_fixed_port();
        let topic = node.client().new_topic(PARTITIONS);
        let ends = vec![0; PARTITIONS as usize];
        Self { members: Vec::new(), node, topic, assignor, ends, unread: BTreeSet::new() }
    }

    fn add(&mut self, driver: &Driver, session: Duration, instance: Option<&str>) {
        let session = session.as_millis().to_string();
        let mut arguments = vec![self.topic.name.as_str(), GROUP, self.assignor, &session];
        arguments.extend(instance);
        let run = driver.join(self.node.kafka(), &arguments);
        let (owned, revoked, records) = Default::default();
        self.members.push(Member { run, lines_seen: 0, owned, revoked, records });
    }

    /// Waits until every partition has one owner, and the shares are even.
    #[track_caller]
    fn settle(&mut self) {
        let share = PARTITIONS as usize / self.members.len();
        let even = share..=(PARTITIONS as usize).div_ceil(self.members.len());
        wait_for("the members to share the partitions", || {
            self.members.iter_mut().for_each(Member::catch_up);
            let mut owned: Vec<_> = self.members.iter().flat_map(|m| m.owned.clone()).collect();
            owned.sort_unstable();
            let is_even = self.members.iter().all(|member| even.contains(&member.owned.len()));
            (is_even && owned.into_iter().eq(0..PARTITIONS)).then_some(())
        });
    }

    /// The partitions that were taken from the members since the last call.
    fn take_revoked(&mut self) -> Partitions {
        self.members.iter_mut().flat_map(|member| std::mem::take(&mut member.revoked)).collect()
    }

    fn write(&mut self) {
        let mut client = self.node.client();
        for (partition, end) in (0..).zip(&mut self.ends) {
            let offsets = *end..*end + 2 + i64::from(partition);
            let batch = Batch::of(offsets.clone().map(|offset| format!("{partition}/{offset}")));
            assert_eq!(client.produce(&self.topic, partition, &batch), *end);
            *end = offsets.end;
            let records = offsets.zip(&batch.records);
            self.unread.extend(records.map(|(at, record)| consumed_line(at, partition, record)));
        }
    }

    /// Waits until the members have read and committed all that was written. They must not have
    /// read anything from below the previous commits. Returns how many records were read twice.
    #[track_caller]
    fn drain(&mut self) -> usize {
        let mut read = Vec::new();
        let mut missing = self.unread.clone();
        wait_for("every record to be read and committed", || {
            let committed = self.committed();
            for member in &mut self.members {
                member.catch_up();
                for line in member.records.drain(..) {
                    assert!(self.unread.contains(&line), "read below the commits: {line}");
                    missing.remove(&line);
                    read.push(line);
                }
            }
            (missing.is_empty() && committed == self.ends).then_some(())
        });
        read.len() - std::mem::take(&mut self.unread).len()
    }

    fn committed(&self) -> Vec<i64> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partition_indexes((0..PARTITIONS).collect());
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(text(GROUP)))
            .with_topics(Some(vec![topic]));
        let mut client = self.node.client();
        let response = wait_for("the coordinator", || {
            Some(client.call(7, &request)).filter(|response| response.error_code == 0)
        });
        let mut partitions = only(response.topics).partitions;
        partitions.sort_by_key(|partition| partition.partition_index);
        partitions.iter().map(|partition| partition.committed_offset).collect()
    }

    #[track_caller]
    fn assert_described(&self) {
        if self.assignor == UNIFORM {
            let group = self.node.client().describe_consumers(1, &GroupId(text(GROUP)));
            return assert_eq!(
                (&*group.assignor_name, group.members.len()),
                (UNIFORM, self.members.len())
            );
        }
        let request = DescribeGroupsRequest::default().with_groups(vec![GroupId(text(GROUP))]);
        let group = only(self.node.client().call(5, &request).groups);
        assert_code!(group.error_code, None);
        assert_eq!(group.protocol_data.as_str(), self.assignor);
        assert_eq!(group.members.len(), self.members.len());
    }
}

fn drivers(names: &[&'static str]) -> Option<Vec<Driver>> {
    names.iter().map(|name| Driver::find(name)).collect()
}

/// The life of a group with one member for each of `clients`.
fn shares_and_survives(clients: &[&'static str], assignor: &'static str) {
    let Some(drivers) = drivers(clients) else { return };
    let (latecomer, founders) = drivers.split_last().unwrap();
    let mut group = Group::new(assignor);
    founders.iter().for_each(|driver| group.add(driver, SHORT_SESSION, None));
    group.settle();
    group.take_revoked();

    println!("a member joins");
    group.add(latecomer, SHORT_SESSION, None);
    group.settle();
    let moved = group.members[founders.len()].owned.clone();
    let is_incremental = [COOPERATIVE, UNIFORM].contains(&assignor);
    let revoked = if is_incremental { moved } else { (0..PARTITIONS).collect() };
    assert_eq!(group.take_revoked(), revoked);
    group.write();
    assert_eq!(group.drain(), 0, "a stable group read records twice");
    group.assert_described();

    println!("a member is killed");
    drop(group.members.remove(0));
    group.write();
    group.settle();
    group.drain();
    group.assert_described();
    if is_incremental {
        assert_eq!(group.take_revoked(), Partitions::new());
    }

    println!("the broker is killed under the members");
    group.node.restart(Stop::Kill);
    group.write();
    group.drain();
    group.settle();

    println!("the members leave, the broker is killed, and new members resume");
    group.members.drain(..).for_each(|member| drop(member.run.finish()));
    let commits = group.ends.clone();
    group.write();
    group.node.restart(Stop::Kill);
    assert_eq!(group.committed(), commits);
    drivers[..2].iter().for_each(|driver| group.add(driver, SHORT_SESSION, None));
    group.settle();
    group.drain();
}

#[test]
fn java_cooperative() {
    shares_and_survives(&["java"; 3], COOPERATIVE);
}

#[test]
fn confluent_kafka_cooperative() {
    shares_and_survives(&["confluent-kafka"; 3], COOPERATIVE);
}

#[test]
fn java_and_confluent_kafka_under_the_consumer_protocol() {
    shares_and_survives(&["confluent-kafka", "java", "confluent-kafka"], UNIFORM);
}

#[test]
fn kafka_python_round_robin() {
    shares_and_survives(&["kafka-python"; 3], "roundrobin");
}

#[test]
fn franz_go_cooperative() {
    shares_and_survives(&["franz-go"; 3], COOPERATIVE);
}

#[test]
fn sarama_sticky() {
    shares_and_survives(&["sarama"; 3], "sticky");
}

#[test]
fn mixed_clients_range() {
    shares_and_survives(&CLIENTS, "range");
}

#[test]
fn static_members_restart_without_a_rebalance() {
    let Some(drivers) = drivers(&CLIENTS) else { return };
    // With this assignor any rebalance revokes every partition.
    let mut group = Group::new("range");
    drivers.iter().for_each(|driver| group.add(driver, PATIENCE, Some(driver.name)));
    group.settle();
    group.write();
    group.drain();
    group.take_revoked();

    // Each in turn, so the leader too.
    for driver in &drivers {
        let owned = group.members.remove(0).owned;
        group.write();
        group.add(driver, PATIENCE, Some(driver.name));
        group.settle();
        assert_eq!(group.members.last().unwrap().owned, owned, "what {} got back", driver.name);
        assert_eq!(group.drain(), 0, "records read twice after {} restarted", driver.name);
        assert_eq!(group.take_revoked(), Partitions::new(), "after {} restarted", driver.name);
        group.assert_described();
    }
}

#[test]
fn kcat_resumes_at_its_commits() {
    let Some(kcat) = Tool::find("kcat") else { return };
    let mut group = Group::new("range");
    let arguments =
        format!("-G {GROUP} -X auto.offset.reset=earliest -e -q -f %s\\n {}", *group.topic.name);
    for _ in 0..2 {
        let starts = group.ends.clone();
        group.write();
        group.node.restart(Stop::Kill);
        let mut expected = Vec::new();
        for (partition, (start, end)) in starts.into_iter().zip(&group.ends).enumerate() {
            expected.extend((start..*end).map(|offset| format!("{partition}/{offset}")));
        }
        let mut read = kcat.run(group.node.kafka(), &arguments);
        read.sort_by_key(|value| value.split_once('/').unwrap().0.to_owned());
        assert_eq!(read, expected);
        assert_eq!(group.committed(), group.ends);
    }
}
