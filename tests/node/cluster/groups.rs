//! Consumer groups whose coordinator dies.

use std::net::TcpStream;

use crate::support::driver::{Driver, consumed_line};
use crate::support::groups::{Member, group_id};
use crate::support::{Batch, Cluster, Stop, assert_code, wait_for};

#[test]
fn members_and_offsets_move_with_the_coordinator() {
    let mut cluster = Cluster::start(3);
    let (topic, group) = (cluster.new_topic(1, 3, &[]), group_id("readers"));
    cluster.coordinator(&group);
    cluster.wait_for_preferred_leaders();
    let coordinator = cluster.coordinator(&group);
    let mut member = Member::new(cluster.kafka(coordinator), &group, &topic).alone();
    for (offset, stop) in [(5, Stop::Kill), (6, Stop::Terminate)] {
        assert_code!(member.commit(&topic, offset), None);
        cluster.stop(coordinator, stop);
        let heir = cluster.coordinator(&group);
        member.client = cluster[heir].client();
        assert_eq!(member.client.committed(&group, &topic), offset);
        assert_code!(member.heartbeat(4), None, "the member had to join again");
        assert_eq!(
            member.client.describe_group(&group).members[0].member_assignment,
            member.share()
        );

        cluster.start_all();
        cluster.wait_for_preferred_leaders();
        assert_code!(member.heartbeat(4), NotCoordinator);
        assert_eq!(cluster.coordinator(&group), coordinator);
        member.client = cluster[coordinator].client();
    }
}

#[test]
fn a_coordinator_that_has_lost_its_data_does_not_deny_its_groups() {
    let mut cluster = Cluster::start(3);
    let (topic, group) = (cluster.new_topic(1, 3, &[]), group_id("readers"));
    cluster.coordinator(&group);
    cluster.wait_for_preferred_leaders();
    let coordinator = cluster.coordinator(&group);
    assert_code!(cluster[coordinator].client().commit(&group, &topic, 5), None);

    // Without a controller it is not admitted, and the survivor still has it as a replica.
    let [survivor, other] = cluster.others(coordinator).try_into().unwrap();
    cluster.kill_together(&[other, coordinator]);
    cluster[coordinator].wipe();
    cluster[coordinator].launch();
    wait_for("its peer port", || TcpStream::connect(cluster.peer(coordinator)).ok());
    let described = cluster[survivor].command("group describe readers");
    described.assert_fails(&["__consumer_offsets"]);
}

#[test]
fn a_stock_consumer_reads_each_record_once_through_a_killed_coordinator_and_leader() {
    let Some(driver) = Driver::find("franz-go") else { return };
    let mut cluster = Cluster::start(3);
    let group = group_id("readers");
    let victim = cluster.coordinator(&group);
    let others = cluster.others(victim);
    let topic = cluster.new_topic_on(&[&[victim, others[0], others[1]]], &[]);
    let arguments = [topic.name.as_str(), group.as_str(), "cooperative-sticky", "30000"];
    let mut consumer = driver.join(cluster.kafka(others[0]), &arguments);
    let mut expected = vec!["assigned 0".to_owned()];
    let mut pass_on = |cluster: &Cluster, value: &str| {
        let batch = Batch::of([value]);
        let offset = cluster.produce(&topic, 0, &batch);
        expected.push(consumed_line(offset, 0, &batch.records[0]));
        wait_for("the consumer's commit", || {
            let position =
                cluster[cluster.coordinator(&group)].client().position(7, &group, &topic);
            position.ok().filter(|(committed, ..)| *committed == offset + 1)
        });
        assert_eq!(consumer.lines_so_far(), expected);
    };
    pass_on(&cluster, "before");
    cluster.stop(victim, Stop::Kill);
    pass_on(&cluster, "after");
}
