//! Stock RabbitMQ clients. The scenarios and their checks are in `tests/clients/amqp`, which
//! `scripts/rabbitmq-parity` also runs on real RabbitMQ.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::driver::{Run, installed};
use crate::support::http::password_of;
use crate::support::tls::Authority;
use crate::support::{Cluster, Node};

const TUTORIALS: &str = "hello work-queues publish-subscribe routing topics rpc confirms";
const OF_PIKA: &str = "direct-reply-to round-robin headers properties retries poison priorities \
    transactions streams standby refusals";
const OF_JAVA: &str = "direct-reply-to cancel-under-load";
const OF_CELERY: &str = "results retries delays control quorum-delays many-delays";

/// Each connection goes to the next URL.
fn play(driver: &str, variables: &[&str], urls: &[String], scenarios: &[&str]) {
    let Some(driver) = installed("drivers", driver) else { return };
    let wanted: Vec<_> = scenarios.iter().flat_map(|list| list.split(' ')).collect();
    let urls = urls.join(",");
    let words = [variables, &[driver.to_str().unwrap(), &urls], &wanted].concat();
    let lines = Run::start(Path::new("env"), &words, Some("")).finish();
    let passed: BTreeSet<_> = lines.iter().filter_map(|line| line.strip_prefix("ok ")).collect();
    assert_eq!(passed, wanted.into_iter().collect());
}

fn as_guest(address: SocketAddr) -> String {
    format!("amqp://guest:guest@{address}/%2F")
}

/// A scenario's publishers, consumers and queues are then on different nodes.
#[test]
fn pika_and_java_on_three_nodes() {
    let cluster = Cluster::start(3);
    let urls: Vec<_> = cluster.ids().into_iter().map(|id| as_guest(cluster.amqp(id))).collect();
    play("amqp-pika", &[], &urls, &[TUTORIALS, OF_PIKA]);
    play("amqp-java", &[], &urls, &[TUTORIALS, OF_JAVA]);
}

#[test]
fn pika_logs_in_over_tls() {
    let authority = Authority::new("test CA");
    let options = Node::options().closed().set("shards", 2).tls(&authority.server());
    let node = options.set("http.tls", "off").start();
    node.api()
        .as_user("admin")
        .add_user("app", &["all vhost /", "all exchange /*", "all queue /*"]);
    let password = utf8_percent_encode(&password_of("app"), NON_ALPHANUMERIC).to_string();
    let url = format!("amqps://app:{password}@{}/%2F", node.amqp());
    let trust = format!("TLS_CA={}", authority.path().display());
    play("amqp-pika", &[&trust], &[url], &[TUTORIALS, OF_PIKA]);
}

#[test]
fn celery_workers() {
    let node = Node::options().set("shards", 2).start();
    play("amqp-celery", &[], &[as_guest(node.amqp())], &[OF_CELERY]);
}
