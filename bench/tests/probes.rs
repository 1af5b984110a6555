//! The probes of the machine's limits, at a tiny size.

use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

const BENCH: &str = env!("CARGO_BIN_EXE_ringmq-bench");

fn result_of(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(result["records"].as_u64().unwrap() > 0, "{result}");
    result
}

/// The generator checks every answer, the offsets that it fetches, and the growth of the log.
#[test]
fn the_socket_probe_passes_for_a_broker() {
    for (load, probe, span) in [
        ("--workload small", "--protocol kafka", "acknowledge"),
        ("--workload bulk", "--protocol kafka", "acknowledge"),
        ("--workload wide --partitions-per-request 200", "--protocol kafka", "acknowledge"),
        ("--workload tail", "--relay", "end-to-end"),
        ("--protocol rocketmq", "--protocol rocketmq", "acknowledge"),
    ] {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let result = result_of(
            Command::new(BENCH)
                .args(format!("{load} --json --warmup 0s --duration 100ms").split(' '))
                .args(["--broker", &address.to_string(), "--", BENCH])
                .args(format!("probe socket --port {} {probe}", address.port()).split(' ')),
        );
        assert_eq!(result["latencies"][0]["span"], span);
    }
}

#[test]
fn the_disk_probe_counts_every_record_and_leaves_nothing() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let probe = |flags: &str| {
        let flags = format!("probe disk --duration 100ms {flags} --scratch");
        result_of(Command::new(BENCH).args(flags.split(' ')).arg(scratch.path()))
    };
    assert_eq!(probe("--workload tail --rate 2000")["latencies"][0]["count"], 200);
    assert_eq!(probe("--workload bulk --replicas 3")["shape"]["replicas"], 3);
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
