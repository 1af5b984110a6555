//! Starting and stopping: each refusal names its cause and cure, and each fallback says so once.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Signal, geteuid};
use serde_json::json;

use crate::support::mount::{MemoryMount, script};
use crate::support::node::Options;
use crate::support::{Batch, Node, Stop, assert_says, note};

#[track_caller]
fn assert_refused(node: &mut Node, parts: &[&str]) {
    let refusal = node.try_start().expect_err("the node started");
    assert_eq!(refusal.status.code(), Some(1), "{refusal:?}");
    assert_says(refusal.log.lines().last().unwrap(), &[&["error: "], parts].concat());
}

#[test]
fn a_locked_directory_is_refused() {
    let first = Node::start();
    let mut second = Node::options().flag("--data-dir", first.data_dir().display()).stopped();
    assert_refused(&mut second, &["locked", &format!("pid {}", first.pid()), "--data-dir"]);
    first.client().assert_served();
}

#[test]
fn a_port_in_use_is_refused() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    for key in ["kafka.port", "http.port", "rocketmq.port", "amqp.port"] {
        let mut node = Node::options().set(key, address.port()).stopped();
        assert_refused(&mut node, &[&address.to_string(), "in use", &format!("--set {key}=")]);
    }
}

#[test]
fn a_core_that_does_not_exist_is_refused() {
    let mut node = Node::options().flag("--cores", 1023).stopped();
    assert_refused(&mut node, &["core 1023 does not exist", "Choose among", "--cores"]);
}

#[test]
fn too_little_memory_is_refused_and_the_amount_that_it_names_works() {
    let mut node = Node::options().flag("--memory", "64MiB").stopped();
    assert_refused(&mut node, &["too little for 4 shards", "Raise --memory to 112MiB"]);
    node.reconfigure(|options| options.flag("--memory", "112MiB"));
    node.start_again();
    let topic = node.client().new_topic(1);
    node.client().produce(&topic, 0, &Batch::filler((1 << 20) - 100));
    assert_eq!(node.client().records(&topic, 0).len(), 1);
}

#[test]
fn too_few_descriptors_are_refused() {
    let mut node = Node::options().wrapped_in(&["prlimit", "--nofile=64"]).stopped();
    assert_refused(&mut node, &["may open 64 files", "ulimit -n"]);
}

#[test]
fn a_missing_log_or_another_node_id_is_refused() {
    let mut node = Node::start();
    node.terminate();
    node.reconfigure(|options| options.flag("--node-id", 2));
    assert_refused(&mut node, &["belongs to node 1", "--node-id 1"]);
    node.reconfigure(|options| options.flag("--node-id", 1));
    for log in ["log-3", "log-1"] {
        fs::remove_dir_all(node.data_dir().join(log)).unwrap();
        assert_refused(&mut node, &[log, "is missing", "Restore it"]);
    }
}

#[test]
fn forbidden_io_uring_is_refused() {
    let launcher = script("forbid_io_uring.py");
    let mut node = Node::options().wrapped_in(&["python3", launcher.to_str().unwrap()]).stopped();
    assert_refused(&mut node, &["io_uring is forbidden", "seccomp profile", "Docker"]);
}

fn assert_falls_back(mut node: Node, warning: &str) {
    let topic = node.client().new_topic(4);
    let batch = Batch::filler(200 << 10);
    for partition in 0..4 {
        node.client().produce(&topic, partition, &batch);
    }
    assert_eq!(node.log().matches(warning).count(), 1);
    node.restart(Stop::Kill);
    for partition in 0..4 {
        assert!(node.client().records(&topic, partition) == batch.records);
    }
}

fn as_ordinary_user(options: Options, locked_bytes: usize) -> Options {
    const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups --pdeathsig=KILL";
    let limit = format!("--memlock={locked_bytes}");
    let mut wrapper = vec!["prlimit", &limit];
    wrapper.extend(NOBODY.split(' ').filter(|_| geteuid().is_root()));
    options.wrapped_in(&wrapper)
}

/// One test, because locked memory is counted for the user.
#[test]
fn an_ordinary_user_with_little_locked_memory_falls_back() {
    for locked_bytes in [64 << 10, 8 << 20] {
        // The build directory may be closed to other users.
        let shared = tempfile::tempdir().unwrap();
        fs::set_permissions(shared.path(), Permissions::from_mode(0o777)).unwrap();
        let options = Node::options().flag("--data-dir", shared.path().join("data").display());
        let mut node = as_ordinary_user(options.set("zero.copy", "always"), locked_bytes).stopped();
        match node.try_start() {
            Ok(()) => {
                assert_eq!(node.total("registered_bytes"), 0);
                assert_falls_back(node, "locked memory is too low");
            }
            Err(refusal) => {
                assert!(locked_bytes == 64 << 10, "{refusal:?}");
                assert_says(&refusal.log, &["not enough locked memory", "ulimit -l"]);
                note("NOTE", "this kernel counts rings as locked memory; checked the refusal");
            }
        }
    }
}

#[test]
fn a_file_system_without_direct_io_falls_back() {
    let Some(disk) = MemoryMount::new("ramfs", "mode=700") else { return };
    let node = Node::options().flag("--data-dir", disk.path().join("data").display()).start();
    assert_falls_back(node, "has no direct I/O");
}

#[test]
fn health_answers_while_the_node_serves() {
    let node = Node::start();
    assert_eq!(node.get("/health"), (200, json!({ "status": "serving" })));
    assert_eq!(node.get("/nothing").0, 404);
}

#[test]
fn sigint_stops_cleanly_and_leaves_nothing_to_replay() {
    let mut node = Node::start();
    let mut client = node.client();
    let topic = client.new_topic(1);
    client.produce(&topic, 0, &Batch::of(["kept"]));
    node.signal(Signal::INT);
    assert!(node.wait_for_exit().success());
    client.assert_hung_up();
    let segments = node.log_tool(&["inspect", "--json"]).succeeded().json_lines();
    assert!(segments.iter().all(|segment| segment["sealed"] == true || segment["entries"] == 0));
    node.start_again();
    assert_eq!(node.client().values(&topic, 0), ["kept"]);
}
