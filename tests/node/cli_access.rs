//! `ringmq user`, `ringmq acl`, and how commands log in.

use std::fs;

use serde_json::json;

use crate::support::http::password_of;
use crate::support::rocketmq::{Command, Remoting};
use crate::support::shell::{Ended, Running};
use crate::support::{Node, assert_says, scratch_dir};

fn run_as(node: &Node, (user, password): (&str, &str), input: &str, words: &str) -> Ended {
    let variables = [("RINGMQ_USER", user), ("RINGMQ_PASSWORD", password), ("NEW", "from-env")];
    Running::start_with(&variables, &format!("--broker {} {words}", node.http()))
        .finish(input.as_bytes())
}

fn by_admin(node: &Node, words: &str) -> Ended {
    run_as(node, ("admin", &password_of("admin")), "typed\r\n", words)
}

/// A table's lines, with one space between cells.
#[track_caller]
fn rows(ended: Ended) -> Vec<String> {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    ended.text().lines().skip(1).map(squeeze).collect()
}

#[test]
fn users_and_acls() {
    // A node is often started from the shell that runs its commands.
    let node = Node::options().closed().set("shards", 1).env("RINGMQ_USER", "admin").start();
    commands_log_in(&node);
    secrets_come_from_anywhere_but_arguments(&node);
    roles_are_enough_for_their_work(&node);
    quotas_are_set_one_by_one(&node);
    by_admin(&node, "user delete absent").assert_fails(&["does not exist"]);
    assert_says(&by_admin(&node, "user delete shop").stderr, &["inherit 2 ACLs"]);
    run_as(&node, ("shop", "typed"), "", "topic list").assert_fails(&["password is wrong"]);
}

fn commands_log_in(node: &Node) {
    let dir = scratch_dir();
    let file = dir.path().join("password");
    fs::write(&file, password_of("admin") + "\n").unwrap();
    node.command("topic list").assert_fails(&["needs a login", "--user"]);
    let large = "x".repeat(900_000);
    node.pipe(&large, "produce t").assert_fails(&["needs a login"]);
    run_as(node, ("admin", "wrong"), &large, "produce t").assert_fails(&["password is wrong"]);
    node.command(&format!("--user admin topic list --password-file {file:?}")).text();
    node.command(&format!("cluster status --password-file {file:?}"))
        .assert_fails(&["needs --user"]);
    node.command("group list -u admin:secret").assert_fails(&["only a name"]);
    let shown = node.on_terminal(&(password_of("admin") + "\n"), "user list --user admin").text();
    assert_says(&shown, &["Password of admin:", "SUPER"]);
}

fn secrets_come_from_anywhere_but_arguments(node: &Node) {
    let logs_in = |user, password: &str| run_as(node, (user, password), "", "topic list").success;
    assert_eq!(by_admin(node, "user create shop").text(), "Created user shop.\n");
    assert!(logs_in("shop", "typed"));
    by_admin(node, "user create shop").assert_fails(&["exists already"]);
    let generated = by_admin(node, "user create billing --generate").text();
    assert!(logs_in("billing", generated.trim()));
    by_admin(node, "user password billing --from-env NEW").text();
    assert!(logs_in("billing", "from-env"));
    by_admin(node, "user password billing --from-file /dev/null").assert_fails(&["empty"]);
    by_admin(node, "user password billing --remove").assert_fails(&["delete the user instead"]);
    by_admin(node, "user password billing plain").assert_fails(&["unexpected argument"]);

    let created = by_admin(node, "user create signer --rocketmq --generate --json").json();
    let mut signer =
        Remoting::connect(node.namesrv()).signing("signer", created["generated"].as_str().unwrap());
    signer.call(Command::route("TBW102")).ok();
    by_admin(node, "user rocketmq-secret billing").text();
    let listed = ["admin yes - yes", "billing yes yes -", "shop yes - -", "signer - yes -"];
    assert_eq!(rows(by_admin(node, "user list")), listed);
}

fn roles_are_enough_for_their_work(node: &Node) {
    let (shop, billing) = (("shop", "typed"), ("billing", "from-env"));
    run_as(node, shop, "a\n", "produce orders").assert_fails(&["needs the permission"]);
    let added = rows(by_admin(node, "acl allow shop producer --topic orders"));
    assert_eq!(added, ["shop allow write topic orders *", "shop allow create topic orders *"]);
    run_as(node, shop, "a\nb\n", "produce orders").text();

    by_admin(node, "acl allow billing consumer --topic 'ord*' --group billing --host 127.0.0.1")
        .text();
    let consume = || run_as(node, billing, "", "consume orders --group billing --count 1");
    assert_eq!(consume().text(), "a\n");
    by_admin(node, "acl deny '*' read --topic orders").text();
    consume().assert_fails(&[r#"read on the topic "orders""#]);
    let applying = ["* deny read topic orders *", "billing allow read topic ord* 127.0.0.1"];
    assert_eq!(rows(by_admin(node, "acl list billing --topic orders")), applying);
    assert_says(&by_admin(node, "acl remove '*' --dry-run").text(), &["deny", "dry run"]);
    assert_says(&by_admin(node, "acl remove '*'").text(), &["Removed 1 ACL."]);
    assert_eq!(consume().text(), "b\n");

    assert_says(&by_admin(node, "acl allow nobody viewer").stderr, &["no user nobody"]);
    by_admin(node, "acl allow billing monitor").text();
    run_as(node, billing, "", "cluster status").text();
    run_as(node, billing, "", "acl allow billing admin").assert_fails(&["alter on the cluster"]);
    let removed = by_admin(node, "acl remove billing monitor --json").json();
    assert_eq!(
        (removed.as_array().unwrap().len(), &removed[0]["resource"]),
        (1, &json!("cluster"))
    );
    for (words, cause) in [
        ("allow shop consumer --topic t", "needs --topic and --group"),
        ("allow shop producer --topic t --group g", "--group has no meaning"),
        ("allow shop read", "needs --topic"),
        ("allow shop fly --topic t", "or a role"),
        ("remove shop --topic other", "no ACL of shop matches"),
    ] {
        by_admin(node, &format!("acl {words}")).assert_fails(&[cause]);
    }
}

fn quotas_are_set_one_by_one(node: &Node) {
    by_admin(node, "user quota shop --produce 10MiB --connections 5").text();
    by_admin(node, "user quota --default --fetch 1GiB").text();
    by_admin(node, "user quota shop --connections none").text();
    assert_eq!(rows(by_admin(node, "user quota")), ["(default) - 1GiB/s -", "shop 10MiB/s - -"]);
    by_admin(node, "user quota --produce 1MiB").assert_fails(&["--default"]);
}
