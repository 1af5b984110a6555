//! The Java client and librdkafka log in over TLS, renew their logins, and manage users and ACLs.

use crate::support::driver::Driver;
use crate::support::http::password_of;
use crate::support::tls::Authority;
use crate::support::{Node, assert_says};

/// The drivers keep each producer busy for longer than this.
const LOGIN_LIFETIME: &str = "2s";

fn logs_in(driver: &'static str, denial: &str, wrong_password: &str) {
    let Some(driver) = Driver::find(driver) else { return };
    let authority = Authority::new("test CA");
    let options = Node::options().closed().tls(&authority.server()).set("log.level", "debug");
    let options = options.set("offsets.topic.num.partitions", 1);
    let node = options.set("connections.max.reauth.ms", LOGIN_LIFETIME).start();
    let arguments = [&*authority.path().display().to_string(), &password_of("admin")];
    let lines = driver.run("log-in", node.kafka(), &arguments);
    assert_eq!(
        lines,
        [
            "mechanisms 2",
            "acls 2",
            "produced with PLAIN",
            "produced with SCRAM-SHA-256",
            "produced with SCRAM-SHA-512",
            "consumed all",
            denial,
            wrong_password,
            "deleted acls 2",
        ]
    );
    let log = node.log();
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        assert_says(&log, &[&format!("user \"ann\" has renewed its login with {mechanism}")]);
    }
}

#[test]
fn the_java_client_logs_in_over_tls() {
    logs_in("java", "TopicAuthorizationException", "SaslAuthenticationException");
}

#[test]
fn librdkafka_logs_in_over_tls() {
    logs_in("confluent-kafka", "TOPIC_AUTHORIZATION_FAILED", "_AUTHENTICATION");
}
