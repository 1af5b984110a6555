//! `ringmq-bench` without `--broker`: each workload, at a tiny size, on a node of its own.
//!
//! It runs the `ringmq` beside it, which `cargo test --workspace` builds.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

fn scratch_dir() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn bench(flags: &str, report: &TempDir) -> Output {
    let scratch = scratch_dir();
    let output = Command::new(env!("CARGO_BIN_EXE_ringmq-bench"))
        .args("--json --memory 256MiB --set shards=2 --set log.segment.bytes=8MiB".split(' '))
        .args(flags.split(' '))
        .arg("--scratch")
        .arg(scratch.path())
        .arg("--report")
        .arg(report.path())
        .output()
        .unwrap();
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0, "the node's data was left");
    output
}

/// Checks the report's files, and returns the result.
fn run(workload: &str, flags: &str) -> Value {
    let report = scratch_dir();
    let output = bench(&format!("--workload {workload} --warmup 0s {flags}"), &report);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(result["workload"], workload);
    assert!(result["seconds"].as_f64().unwrap() > 0.0, "{result}");
    assert!(result["broker_memory_bytes"].as_u64().unwrap() > 0, "{result}");

    let read = |name| fs::read_to_string(report.path().join(name)).unwrap();
    let stored: Value = serde_json::from_str(&read("results.json")).unwrap();
    assert_eq!(stored[0]["records"], result["records"]);
    assert!(read("index.html").contains(workload));
    let log = read("latency.hlog");
    for latency in result["latencies"].as_array().unwrap() {
        assert!(log.contains(&format!("Tag={}", latency["span"].as_str().unwrap())), "{log}");
    }
    result
}

fn assert_measures(workload: &str, flags: &str, span: &str) {
    let result = run(workload, &format!("--duration 2s --max-bytes 8MB {flags}"));
    let records = result["records"].as_u64().unwrap();
    assert!(records > 0 && result["bytes"].as_u64() >= Some(records * 1024), "{result}");
    assert_eq!(result["latencies"][0]["span"], span);
    assert!(result["latencies"][0]["count"].as_u64().unwrap() > 0, "{result}");
}

#[test]
fn small() {
    assert_measures("small", "--connections 4", "acknowledge");
}

#[test]
fn transactions() {
    assert_measures("transactions", "--connections 4 --partitions 2", "acknowledge");
}

#[test]
fn small_over_rocketmq() {
    assert_measures("small", "--protocol rocketmq --connections 4 --partitions 8", "acknowledge");
}

#[test]
fn amqp() {
    assert_measures("amqp", "--protocol amqp --in-flight 100", "end-to-end");
}

#[test]
fn deep_queue_over_tls() {
    assert_eq!(run("deep-queue", "--tls --depth 20000")["records"], 20_000);
}

#[test]
fn bulk_over_tls_with_a_consumer() {
    assert_measures("bulk", "--tls --consumers 1", "end-to-end");
}

#[test]
fn bulk() {
    assert_measures("bulk", "--connections 2", "acknowledge");
}

#[test]
fn wide() {
    assert_measures("wide", "--connections 2 --partitions 200", "acknowledge");
}

#[test]
fn tail() {
    assert_measures("tail", "--rate 1000", "end-to-end");
}

#[test]
fn backlog() {
    assert_measures("backlog", "--connections 2", "fetch");
}

#[test]
fn compressed_and_pinned() {
    assert_measures("zstd", "--pin 1", "acknowledge");
}

#[test]
fn ten_groups() {
    assert_measures("ten-groups", "--groups 3", "end-to-end");
}

#[test]
fn drain_reads_only_the_old_records() {
    let result = run("drain", "--max-bytes 8MiB --partitions 2 --rate 5000");
    // A response may go on beyond the backlog by one fetch of each partition.
    assert!((8192..=8192 + 2048).contains(&result["records"].as_u64().unwrap()), "{result}");
}

#[test]
fn sparse_backlog_reads_one_partition() {
    let flags = "--partitions 64 --read-partition 7 --max-bytes 256000";
    assert_eq!(run("sparse-backlog", flags)["records"], 40);
}

#[test]
fn query() {
    assert_measures("query", "--connections 2", "query");
}

#[test]
fn start() {
    run("start", "--partitions 1");
}

#[test]
fn create() {
    assert_eq!(run("create", "--partitions 200")["shape"]["partitions"], 200);
}

#[test]
fn idle_groups() {
    let result = run("idle-groups", "--groups 50 --duration 100ms");
    assert_eq!(result["shape"]["groups"], 50);
    assert!(result["broker_cpu_seconds"].is_f64(), "{result}");
}

#[test]
fn a_node_that_does_not_start_fails_the_run_with_its_reason() {
    let output = bench("--set flsh=sync", &scratch_dir());
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && errors.contains("flush"), "{errors}");
}
