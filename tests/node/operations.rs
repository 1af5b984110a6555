//! An operator's tools and procedures: `ringmq doctor`, the man pages, and backup and restore.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::mount::{MemoryMount, script};
use crate::support::node::node_binary;
use crate::support::observe::files_in;
use crate::support::{Batch, Node, Stop, assert_says, scratch_dir};

/// Free ports, and no verdict on how full this machine's disk is.
const SETTINGS: &str = "--memory=256MiB --set=kafka.port=0 --set=http.port=0 --set=peer.port=off \
    --set=rocketmq.port=off --set=rocketmq.namesrv.port=off --set=amqp.port=off \
    --set=disk.watermark.percent=100";

/// Its exit code and output.
fn doctor(wrapper: &[&str], data_dir: &Path, flags: &str) -> (i32, String) {
    let mut command = Command::new("env");
    command.args(wrapper).args([node_binary(), "doctor", "--data-dir"]).arg(data_dir);
    let output = command.args(SETTINGS.split(' ')).args(flags.split(' ')).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[track_caller]
fn assert_fails(wrapper: &[&str], data_dir: &Path, flags: &str, parts: &[&str]) {
    let (code, report) = doctor(wrapper, data_dir, flags);
    assert_eq!(code, 1, "{report}");
    assert_says(&report, &[&["FAIL", "Fix: "], parts].concat());
}

#[test]
fn the_doctor_measures_this_machine_and_leaves_nothing() {
    let dir = scratch_dir();
    let (code, report) = doctor(&[], &dir.path().join("not/yet"), "--json");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(code == 0 && report["can_run"] == true, "{report:#}");
    let findings = report["findings"].as_array().unwrap();
    let finding = |check: &str| findings.iter().find(|it| it["check"] == check).expect(check);
    assert_eq!(finding("io_uring")["level"], "ok");
    let figure = |name: &str| finding("disk speed")["speed"][name].as_u64().unwrap();
    assert!((1..=figure("p99_micros")).contains(&figure("median_micros")));
    assert!(figure("bytes_per_second") > 0);
    assert!(files_in(dir.path()).is_empty());
}

#[test]
fn the_doctor_fails_where_a_node_would() {
    let (dir, taken) = (scratch_dir(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (data, quick) = (dir.path(), "--no-measure");
    let launcher = script("forbid_io_uring.py");
    assert_fails(&["python3", launcher.to_str().unwrap()], data, quick, &["seccomp profile"]);
    assert_fails(&["prlimit", "--nofile=64"], data, quick, &["LimitNOFILE="]);
    let port = format!("{quick} --set=kafka.port={}", taken.local_addr().unwrap().port());
    assert_fails(&[], data, &port, &["in use"]);
    fs::write(data.join("file"), "").unwrap();
    assert_fails(&[], &data.join("file/data"), quick, &["cannot create files"]);

    let mut node = Node::start();
    let (code, report) = doctor(&[], &node.data_dir(), &port);
    assert!(code == 0 && report.contains("a node is running"), "{report}");
    node.terminate();
    fs::remove_dir_all(node.data_dir().join("log-1")).unwrap();
    assert_fails(&[], &node.data_dir(), quick, &["log-1", "is missing"]);
}

#[test]
fn the_doctor_warns_of_a_file_system_in_memory() {
    let Some(disk) = MemoryMount::new("ramfs", "mode=700") else { return };
    let (code, report) = doctor(&[], &disk.path(), "--no-measure");
    assert!(code == 0 && report.contains("WARN  file system       ramfs is memory"), "{report}");
}

#[test]
fn each_command_has_a_man_page() {
    let dir = scratch_dir();
    assert!(Command::new(node_binary()).arg("manual").arg(dir.path()).status().unwrap().success());
    let page = |name: &str| fs::read_to_string(dir.path().join(name)).unwrap().replace("\\-", "-");
    assert_says(&page("ringmq.1"), &["ringmq-doctor(1)", ".SH FILES"]);
    assert_says(&page("ringmq-topic-create.1"), &["--partitions"]);
    assert_says(&page("ringmq-serve.1"), &[".nf\nringmq serve --data-dir"]);
}

/// Runs the first commands under a heading of the guide, with its paths below `root`. The test
/// itself stands in for systemd.
fn follow_guide(heading: &str, root: &Path) {
    let guide = include_str!("../../docs/operations.md");
    let section = guide.split_once(&format!("# {heading}\n")).unwrap().1;
    let commands = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let commands = commands.replace(" /", &format!(" {}/", root.display()));
    let stand_ins = r#"systemctl() { :; }; ringmq() { "$0" "$@"; }"#;
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", &format!("{stand_ins}\n{commands}"), node_binary()]).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{commands}{output:?}");
}

#[test]
fn a_backup_made_as_the_guide_says_restores_the_node() {
    let dir = scratch_dir();
    let root = dir.path();
    fs::create_dir(root.join("backup")).unwrap();
    let data = root.join("var/lib/ringmq");
    let mut node = Node::options().flag("--data-dir", data.display()).start();
    let mut client = node.client();
    let (topic, group) = (client.new_topic(4), client.new_group());
    client.alter(&topic, "retention.ms", "-1");
    for partition in 0..4 {
        client.produce(&topic, partition, &Batch::of(["one", "two"]));
    }
    assert_eq!(client.commit(&group, &topic, 1), 0);
    node.terminate();
    follow_guide("Backing up", root);

    node.start_again();
    node.client().produce(&topic, 0, &Batch::of(["after the backup"]));
    node.terminate();
    follow_guide("Restoring", root);

    node.start_again();
    assert_eq!(node.client().committed(&group, &topic), 1);
    assert_eq!(node.client().produce(&topic, 0, &Batch::of(["three"])), 2);
    node.restart(Stop::Kill);
    assert_eq!(node.client().values(&topic, 0), ["one", "two", "three"]);
    for partition in 1..4 {
        assert_eq!(node.client().values(&topic, partition), ["one", "two"]);
    }
}

#[test]
fn logins_beyond_loopback_without_tls_are_warned_of() {
    let notes = |flags: &str| {
        let mut command = Command::new(node_binary());
        let output = command.args(["serve", "--check"]).args(flags.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    let exposed = "--host=0.0.0.0 --advertise=mq.example --set=auth=required";
    assert_says(&notes(exposed), &["TLS is off (kafka.tls, rocketmq.tls, amqp.tls, http.tls)"]);
    let with_tls = format!("{exposed} --set=tls.cert=mq.pem --set=tls.key=mq.key");
    assert_says(&notes(&format!("{with_tls} --set=http.tls=off")), &["TLS is off (http.tls)"]);
    assert_eq!([notes(&with_tls), notes("--set=auth=required")], ["", ""]);
}
