//! Metrics, alerts and logs, and the files in `monitoring/`.

mod alerts;
mod cluster;
mod figures;
mod files;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::driver::installed;
use crate::support::metrics::Scrape;
use crate::support::node::Options;
use crate::support::{Node, wait_for};

/// For a node that looks often, and whose alerts fire at once.
fn watchful(options: Options) -> Options {
    options.set("metrics.interval.ms", 50).set("alerts.for.ms", 0)
}

#[track_caller]
fn scrape_until(node: &Node, name: &str, part: &str, value: f64) -> Scrape {
    wait_for(&format!("{name} with {part} to be {value}"), || {
        Some(node.scrape()).filter(|scrape| scrape.sum_of(name, part) == Some(value))
    })
}

#[track_caller]
fn wait_for_alert(node: &Node, name: &str) -> Value {
    wait_for(name, || node.firing(name).into_iter().next())
}

#[track_caller]
fn wait_for_no_alert(node: &Node, name: &str) {
    wait_for(&format!("{name} to clear"), || node.firing(name).is_empty().then_some(()));
}

/// Fails unless it succeeds.
#[track_caller]
fn promtool(arguments: &[&str], input: &str) {
    let Some(program) = installed("bin", "promtool") else { return };
    let mut command = Command::new(program);
    command.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}
