//! `ringmq import`, and the permissions that it and `ringmq acl` give.

use serde_json::json;

use super::rows;
use crate::support::http::password_of;
use crate::support::shell::{Ended, Running};
use crate::support::{Node, assert_says};

const DEFINITIONS: &str = include_str!("definitions.json");

fn run_as(node: &Node, user: &str, input: impl AsRef<[u8]>, words: &str) -> Ended {
    let variables = [("RINGMQ_USER", user), ("RINGMQ_PASSWORD", &password_of(user))];
    Running::start_with(&variables, &format!("--broker {} {words}", node.http()))
        .finish(input.as_ref())
}

#[test]
fn definitions_are_imported_once_and_grant_no_more_than_they_did() {
    let node = Node::options().closed().set("shards", 1).start();
    let admin = |words: &str| run_as(&node, "admin", "", words);
    let import =
        |file: &str, words: &str| run_as(&node, "admin", file, &format!("import - {words}"));
    let mut foreseen = rows(import(DEFINITIONS, "--dry-run"));
    assert_says(&foreseen.pop().unwrap(), &["dry run"]);
    assert_eq!((rows(admin("vhost list")).len(), rows(admin("acl list")).len()), (2, 1));

    let report = rows(import(&format!("\u{feff}{}", DEFINITIONS.replace('\n', "\r\n")), ""));
    assert_eq!(report, foreseen);
    assert_says(
        &report.join("\n"),
        &[
            "clients must send x-queue-type=quorum",
            "policy limits in prod: no effect: queue-leader-locator",
            "skipped user shop: a hash of a password",
            "'[a-c]+' is not a list of names",
            "skipped permission of shop in /: without its topic permissions",
            "RingMQ has no shovel",
            "queue 2 0 1 0",
            "binding 1 0 0 0",
        ],
    );
    let again = import(DEFINITIONS, "--json").json();
    assert!(again.as_array().unwrap().iter().all(|it| it["outcome"] != "imported"), "{again}");
    let jobs = admin("queue describe jobs.émail --vhost prod --json").json();
    let in_effect =
        json!({ "max-length": 1000, "delivery-limit": 20, "dead-letter-exchange": "failed" });
    assert_eq!((&jobs["type"], &jobs["in_effect"]), (&json!("quorum"), &in_effect));

    let worker = |words: &str| run_as(&node, "worker", "", words);
    assert_eq!(rows(worker("queue list"))[1..], ["prod jobs.émail quorum 0 0 0 limits"]);
    worker("queue purge secrets --vhost prod")
        .assert_fails(&[r#"read on the queue "prod/secrets""#]);
    worker("queue create jobs.new --vhost prod").assert_fails(&["create on the queue"]);
    roles_cover_declaring_and_no_detour(&node);

    let faulty = r#"{"queues": [{"name": "a", "auto-delete": true}, {"name": "b"}], "bindings": [
        {"source": "absent", "destination": "b"}], "Exchanges": [{}]}"#;
    let ended = import(faulty, "--vhost prod");
    let said = ["unknown field `auto-delete`", "no exchange 'absent'", "failed section Exchanges"];
    assert_says(&String::from_utf8_lossy(&ended.stdout), &said);
    assert!(!ended.success && ended.stderr.contains("3 items cannot be imported"));
    admin("queue describe b --vhost prod").text();
    import("{\"queues\": [\n{,}]}", "").assert_fails(&["not JSON", "line 2"]);
    import("[]", "").assert_fails(&["it has no vhosts"]);
    run_as(&node, "admin", b"\xff\xfe{\0}\0", "import -").assert_fails(&["not UTF-8"]);
}

fn roles_cover_declaring_and_no_detour(node: &Node) {
    let (admin, worker) =
        (|words| run_as(node, "admin", "", words), |words| run_as(node, "worker", "", words));
    let added = rows(admin("acl allow worker consumer --queue 'mine*' --exchange amq.topic"));
    assert_says(
        &added.join("\n"),
        &["read queue /mine*", "read exchange /amq.topic", "read vhost /"],
    );
    worker("queue create mine").text();
    worker("binding create amq.topic mine").text();
    worker("binding create amq.direct mine").assert_fails(&["read on the exchange"]);
    worker("queue create mine.2 --arg x-dead-letter-exchange=")
        .assert_fails(&[r#"write on the exchange "/amq.default""#]);

    admin("topic create orders").text();
    worker("queue create mine.3 --topic orders").assert_fails(&["read on the topic"]);
    admin("acl allow worker read --topic orders").text();
    worker("queue create mine.3 --topic orders").text();
    worker("binding create amq.topic mine.3").assert_fails(&["may not write to its topic"]);

    admin("acl allow worker admin --vhost prod").text();
    worker("queue delete secrets --vhost prod").text();
    worker("policy set p '' expires=1").assert_fails(&["alter on the vhost"]);
}
