//! The console's journeys.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use kafka_protocol::messages::SyncGroupRequest;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use serde_json::{Value, json};

use super::{UNIQUE_KEY, make_dead_letter};
use crate::support::consumers::Consumer;
use crate::support::driver::{Run, installed};
use crate::support::groups::{JOIN, Member, SYNC, group_id};
use crate::support::http::password_of;
use crate::support::node::Options;
use crate::support::requests::{create_request, text};
use crate::support::rocketmq::Command;
use crate::support::transactions::{Style, Transactor};
use crate::support::{Batch, Cluster, Node, Topic, assert_code, wait_for};

const MARKUP: &str = r#""><img src=/x onerror=alert(1)><marquee>&amp;?#%2F"#;

struct Browser(PathBuf);

impl Browser {
    fn find() -> Option<Self> {
        installed("drivers", "chromium").map(Self)
    }

    /// `suites` are files in `tests/console`.
    fn run(&self, suites: &str, node: &Node, mut facts: Value) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        facts["origin"] = format!("http://{}", node.http()).into();
        let journeys = Run::start(&self.0, &[suites, &facts.to_string()], Some("")).finish();
        assert!(!journeys.is_empty());
        println!("{journeys:#?}");
    }

    /// The group `stalled` raises an alert, and the journeys resend a dead letter.
    fn run_journeys(&self, node: &Node, nodes: usize) {
        let mut client = node.remoting();
        let id = make_dead_letter(&mut client);
        client.call(Command::about(15, "stalled", "payments", 0).with("commitOffset", 0)).ok();
        let facts = json!({ "nodes": nodes, "messageId": id, "uniqueKey": UNIQUE_KEY });
        self.run("journeys", node, facts);
        assert_eq!(client.texts("%RETRY%refunds", 0), ["poison"]);
    }
}

/// It is assigned the first partition of `payments`, and reads nothing.
fn join_under_markup(node: &Node) -> Member {
    let (group, topic) = (group_id(MARKUP), Topic::named("payments"));
    let mut member =
        Member::new(node.kafka(), &group, &topic).with_instance(&format!("instance {MARKUP}"));
    member.join(JOIN);
    let partition =
        [&[0, 0, 0, 0, 0, 1, 0, 8][..], b"payments", &[0, 0, 0, 1], &[0; 4], &[0xff; 4]];
    let share = SyncGroupRequestAssignment::default()
        .with_member_id(member.join.member_id.clone())
        .with_assignment(partition.concat().into());
    let sync = SyncGroupRequest::default()
        .with_group_id(group)
        .with_generation_id(member.generation)
        .with_member_id(member.join.member_id.clone())
        .with_group_instance_id(member.join.group_instance_id.clone())
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(Some(text("range")))
        .with_assignments(vec![share]);
    assert_code!(member.client.call(SYNC, &sync).error_code, None);
    assert_code!(member.commit(&topic, 0), None);
    member
}

fn watchful(options: Options) -> Options {
    options.set("metrics.interval.ms", "500ms").set("alerts.lag.ms", "1ms").set("alerts.for.ms", 0)
}

#[test]
fn the_console_works_on_one_node() {
    let Some(browser) = Browser::find() else { return };
    // The member below is silent for as long as the browser takes.
    let node = watchful(Node::options()).set("group.consumer.session.timeout.ms", "1h").start();
    browser.run_journeys(&node, 1);
    let _member = join_under_markup(&node);
    let ledger = node.client().create(&Topic::named("ledger"), 1, &[]);
    let mut exporter = Transactor::named(node.kafka(), MARKUP, Style::Explicit, 600_000);
    exporter.write(&ledger, 0, Batch::of(["never", "committed"]));
    let mut modern = Consumer::new(node.kafka(), &group_id("modern"), &[&ledger]);
    wait_for("an assignment", || {
        modern.beat();
        (!modern.owned.is_empty()).then_some(())
    });
    modern.beat();
    browser.run("text,kafka,queues,diagnosis", &node, json!({ "markup": MARKUP }));
    node.client().wait_until_stable(&ledger, 0, 3);
}

#[test]
fn the_console_works_through_one_of_three_nodes() {
    let Some(browser) = Browser::find() else { return };
    let cluster = Cluster::stopped(3, watchful(Cluster::options())).started();
    browser.run_journeys(&cluster[2], 3);
}

/// Topics are created one at a time, so the journey adds 9,900 to the node's list of them.
#[test]
fn the_console_stays_usable_with_ten_thousand_partitions_and_topics() {
    let Some(browser) = Browser::find() else { return };
    let node = Node::options().flag("--memory", "1GiB").set("shards", 2).start();
    let shape = |n| (Topic::named(&format!("topic-{n}")), if n == 99 { 9901 } else { 1 });
    let topics = (0..100).map(shape).map(|(topic, partitions)| topic.creatable(partitions, &[]));
    for created in node.client().call(7, &create_request(topics.collect())).topics {
        assert_code!(created.error_code, None);
    }
    browser.run("scale", &node, json!({}));
}

#[test]
fn the_console_asks_for_a_login_and_shows_only_what_is_permitted() {
    let Some(browser) = Browser::find() else { return };
    let node = Node::options().closed().start();
    browser.run("access", &node, json!({ "password": password_of("admin") }));
}
