//! The Java client and librdkafka log in over TLS, renew their logins, and manage users and ACLs.

use crate::support::driver::{Run, installed};
use crate::support::http::password_of;
use crate::support::tls::Authority;
use crate::support::{Node, wait_for};

fn logs_in(driver: &'static str, denial: &str, wrong_password: &str) {
    let Some(program) = installed("drivers", driver) else { return };
    let authority = Authority::new("test CA");
    let options = Node::options().closed().tls(&authority.server()).set("log.level", "debug");
    let options = options.set("offsets.topic.num.partitions", 1);
    let node = options.set("connections.max.reauth.ms", "2s").start();
    let (broker, trusted) = (node.kafka().to_string(), authority.path().display().to_string());
    let mut run = Run::start(&program, &["log-in", &broker, &trusted, &password_of("admin")], None);
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let renewal = format!("user \"ann\" has renewed its login with {mechanism}");
        wait_for(&renewal, || {
            run.lines_so_far();
            node.log().contains(&renewal).then_some(())
        });
    }
    assert_eq!(
        run.finish(),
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
}

#[test]
fn the_java_client_logs_in_over_tls() {
    logs_in("java", "TopicAuthorizationException", "SaslAuthenticationException");
}

#[test]
fn librdkafka_logs_in_over_tls() {
    logs_in("confluent-kafka", "TOPIC_AUTHORIZATION_FAILED", "_AUTHENTICATION");
}
