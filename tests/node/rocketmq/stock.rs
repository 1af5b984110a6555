//! Stock RocketMQ clients, rocketmq-spring and mqadmin. The scenarios and their checks are in the
//! drivers under `tests/clients`, which `scripts/rocketmq-parity` also runs on real RocketMQ.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use crate::support::driver::{Run, installed};
use crate::support::http::{acl, secret_of};
use crate::support::network::PrivateNetwork;
use crate::support::node::Options;
use crate::support::tls::Authority;
use crate::support::{Cluster, Node, assert_says, note, scratch_dir};

const BROKER_CONF: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/rocketmq/broker.conf");

const OF_EVERY_CLIENT: &str = "quick-start sends request-reply rebalance offsets broadcast orderly \
    filters retries transactions";
const OF_JAVA: &str = "binary-headers oversized queries long-polling lite-pull delay-levels";
const OF_JAVA_5: &str = "codecs timers long-timers mqadmin spring kafka pop";
const OF_GO: &str = "pull delays";

fn configured(options: Options) -> Options {
    options.flag("--config", BROKER_CONF)
}

/// Runs a driver, behind the words of `wrapper`. `TEST_SCENARIOS` names the only ones to run.
fn play(driver: &Path, wrapper: &[&str], name_servers: &str, scenarios: &[&str]) {
    let only = std::env::var("TEST_SCENARIOS").unwrap_or_default();
    let wanted = scenarios.iter().flat_map(|list| list.split(' '));
    let wanted: Vec<_> =
        wanted.filter(|name| only.is_empty() || only.split(' ').any(|it| it == *name)).collect();
    if wanted.is_empty() {
        return;
    }
    let home = scratch_dir();
    let variable = format!("HOME={}", home.path().display());
    let words = [&[&*variable], wrapper, &[driver.to_str().unwrap(), name_servers], &wanted];
    let lines = Run::start(Path::new("env"), &words.concat(), Some("")).finish();
    let passed: BTreeSet<_> = lines.iter().filter_map(|line| line.strip_prefix("ok ")).collect();
    assert_eq!(passed, wanted.into_iter().collect());
}

fn play_on_one_node(driver: &str, scenarios: &[&str]) {
    let Some(driver) = installed("drivers", driver) else { return };
    let network = PrivateNetwork::new();
    let entry = network.as_ref().map_or_else(Vec::new, PrivateNetwork::entry);
    let options = configured(Node::options()).set("shards", 2).wrapped_in(&entry);
    let node = if network.is_some() {
        let node = options.unset("rocketmq.namesrv.port").unset("rocketmq.port").start();
        assert_eq!(node.namesrv().to_string(), "127.0.0.1:9876");
        node
    } else {
        note("NOTE", "without a network namespace, the name server has a free port and not 9876");
        options.start()
    };
    let kafka = format!("KAFKA={}", node.kafka());
    play(&driver, &[&[&*kafka], &entry[..]].concat(), &node.namesrv().to_string(), scenarios);
}

#[test]
fn java_5_with_mqadmin_spring_and_kafka() {
    play_on_one_node("rocketmq-java-5", &[OF_EVERY_CLIENT, OF_JAVA, OF_JAVA_5]);
}

#[test]
fn java_4() {
    play_on_one_node("rocketmq-java-4", &[OF_EVERY_CLIENT, OF_JAVA]);
}

#[test]
fn go() {
    play_on_one_node("rocketmq-go", &[OF_EVERY_CLIENT, OF_GO]);
}

/// Here sends are passed on to leaders, and consumers read from the nodes that they see as slaves.
#[test]
fn go_on_three_nodes() {
    let Some(driver) = installed("drivers", "rocketmq-go") else { return };
    let cluster = Cluster::stopped(3, configured(Cluster::options())).started();
    let name_servers = cluster.ids().into_iter().map(|id| cluster.namesrv(id).to_string());
    play(&driver, &[], &name_servers.collect::<Vec<_>>().join(";"), &[OF_EVERY_CLIENT, OF_GO]);
}

/// As an ordinary user, with no more than the roles of a producer and a consumer.
fn play_signed_over_tls(driver: &str, scenarios: &str) {
    let Some(driver) = installed("drivers", driver) else { return };
    let authority = Authority::new("test CA");
    let options = configured(Node::options()).closed().set("shards", 2).tls(&authority.server());
    let node = options.set("http.tls", "off").start();
    let admin = node.api().as_user("admin");
    admin.add_user("app", &["write topic *", "create topic *", "read topic *", "read group *"]);
    let mut denial = acl("app", "write topic forbidden");
    denial["permission"] = "deny".into();
    admin.call("POST acls", json!({ "acls": [denial] })).ok();
    let secret = format!("SECRET_KEY={}", secret_of("app"));
    let trust = format!("TLS_CA={}", authority.path().display());
    let scenarios = ["refusals sends request-reply orderly transactions", scenarios];
    play(&driver, &["ACCESS_KEY=app", &secret, &trust], &node.namesrv().to_string(), &scenarios);
    if std::env::var_os("TEST_SCENARIOS").is_none() {
        assert_says(&node.log(), &["signature is wrong", r#"refused write on topic "forbidden""#]);
    }
}

#[test]
fn java_5_logs_in() {
    play_signed_over_tls("rocketmq-java-5", "queries retries lite-pull");
}

#[test]
fn java_4_logs_in() {
    play_signed_over_tls("rocketmq-java-4", "queries retries");
}

#[test]
fn go_logs_in() {
    play_signed_over_tls("rocketmq-go", "retries");
}
