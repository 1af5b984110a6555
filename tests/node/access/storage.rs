//! Users and ACLs across restarts and nodes, the first user, and a lost password.

use std::fs;
use std::path::Path;

use crate::support::http::password_of;

use crate::support::requests::*;
use crate::support::sasl::{all_acls_request, sha256};
use crate::support::{Batch, Cluster, Node, Stop, Topic, assert_code, assert_says, wait_for};

const VARIABLE: &str = "RINGMQ_ADMIN_PASSWORD";

fn logs_in(node: &Node, user: &str, password: &str) -> bool {
    node.client().try_plain(user, password).is_some_and(|response| response.error_code == 0)
}

fn salt_of(node: &Node, user: &str) -> Vec<u8> {
    node.client().challenge(sha256(), user).split(|byte| *byte == b',').nth(1).unwrap().to_vec()
}

#[test]
fn a_node_that_nobody_could_log_in_to_does_not_start() {
    for (options, says) in [
        (
            Node::options().set("auth", "required"),
            "there is no user yet. Start with RINGMQ_ADMIN_PASSWORD",
        ),
        (Node::options().set("admin.password.reset", true), "needs the new password"),
        (
            Node::options().env(VARIABLE, "sesame".repeat(200)),
            "admin.password must have 1 to 1024 bytes",
        ),
    ] {
        let log = options.stopped().try_start().unwrap_err().log;
        assert_says(&log, &[says]);
        assert!(!log.contains("sesame"), "{log}");
    }
}

#[test]
fn users_and_acls_survive_restarts_and_a_lost_password_is_replaced() {
    let options = Node::options().closed().set("shards", 1).set("log.segment.bytes", "1MiB");
    let mut node = options.set("connection.failed.authentication.delay.ms", 0).start();
    let mut admin = node.client_of("admin");
    let topic = admin.create(&Topic::named("kept"), 1, &[]);
    admin.add_user("ann", &["write topic kept", "alter cluster"]);
    admin.add_user("gone", &[]);
    admin.delete_user("gone");

    let (acls, made_up) = (admin.call(3, &all_acls_request()), salt_of(&node, "gone"));

    // The first start replays the log, and the second reads a snapshot.
    node.reconfigure(|options| options.env(VARIABLE, "another"));
    for stop in [Stop::Kill, Stop::Terminate] {
        node.restart(stop);
        assert_eq!(node.client_of("admin").call(3, &all_acls_request()), acls);
        assert_eq!(salt_of(&node, "gone"), made_up);
        let mut ann = node.client_of("ann");
        ann.produce(&topic, 0, &Batch::of(["x"]));
        assert_code!(ann.fetch(&topic, 0, 0).error_code, TopicAuthorizationFailed);
        assert!(
            !logs_in(&node, "gone", &password_of("gone")) && !logs_in(&node, "admin", "another")
        );
    }

    node.client_of("ann").delete_user("admin");
    node.restart(Stop::Terminate);
    assert!(!logs_in(&node, "admin", "another"), "a deleted admin came back by itself");
    node.reconfigure(|options| options.set("admin.password.reset", true));
    node.restart(Stop::Terminate);
    assert!(logs_in(&node, "admin", "another") && !logs_in(&node, "admin", &password_of("admin")));
    assert_says(&node.log(), &["audit: reset the password of user \"admin\""]);

    node.terminate();
    assert!(is_stored(&node.data_dir(), "kept") && !is_stored(&node.data_dir(), "swordfish"));
}

fn is_stored(path: &Path, word: &str) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| is_stored(&entry.unwrap().path(), word)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(word),
    }
}

#[test]
fn users_and_acls_hold_on_three_nodes_and_on_one_that_was_away() {
    let options = Cluster::options().closed().set("connection.failed.authentication.delay.ms", 0);
    let mut cluster = Cluster::stopped(3, options);
    cluster.start_all();
    let mut admin = cluster[2].client_of("admin");
    admin.add_user("ann", &["describe cluster"]);
    let mut anns: Vec<_> = (1..=3)
        .map(|id| {
            wait_for("the user", || {
                logs_in(&cluster[id], "ann", &password_of("ann")).then_some(())
            });
            cluster[id].client_of("ann")
        })
        .collect();
    for (rules, code) in [(&["describe cluster"][..], 0), (&[], 31)] {
        admin.set_acls("ann", rules);
        for ann in &mut anns {
            wait_for("the ACLs", || {
                (ann.call(3, &all_acls_request()).error_code == code).then_some(())
            });
        }
    }

    cluster.stop(1, Stop::Terminate);
    admin.add_user("bob", &["describe cluster"]);
    admin.delete_user("ann");
    wait_for("the deletion", || anns[2].try_call(3, &all_acls_request()).is_none().then_some(()));
    cluster[1].wipe();
    cluster.start_all();
    assert!(!logs_in(&cluster[1], "ann", &password_of("ann")));
    assert_eq!(
        only(cluster[1].client_of("bob").call(3, &all_acls_request()).resources).acls.len(),
        1
    );
    let salt = |id| salt_of(&cluster[id], "ann");
    assert_eq!([salt(1), salt(2)], [salt(3), salt(3)]);
}
