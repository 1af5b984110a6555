//! The rules, the dashboard and the manual agree with the node.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::promtool;
use crate::support::{Node, scratch_dir};

const RULES: &str = include_str!("../../../monitoring/rules.yml");
const DASHBOARD: &str = include_str!("../../../monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|it: char| !(it.is_ascii_alphanumeric() || it == '_')).collect()
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let is_metric = |word: &&str| word.starts_with("ringmq_") || word.starts_with("process_");
    let names = words(text).into_iter().filter(is_metric);
    names.map(|it| it.trim_end_matches("_bucket").trim_end_matches("_count")).collect()
}

#[test]
fn the_rules_pass_their_unit_tests() {
    promtool(&["test", "rules", "monitoring/rules.test.yml"], "");
}

#[test]
fn the_dashboards_queries_are_valid() {
    let text = DASHBOARD.replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let rules: Vec<_> = targets.map(|it| json!({"record": "query", "expr": it["expr"]})).collect();
    assert!(rules.len() > 20);
    let directory = scratch_dir();
    let file = directory.path().join("queries.yml");
    std::fs::write(&file, json!({"groups": [{"name": "all", "rules": rules}]}).to_string())
        .unwrap();
    promtool(&["check", "rules", "--lint=none", file.to_str().unwrap()], "");
}

#[test]
fn every_metric_and_alert_that_is_named_exists_and_the_manual_has_them_all() {
    let node = Node::start();
    let scrape = node.scrape();
    let names = scrape.names();
    for text in [RULES, DASHBOARD] {
        let unknown = &metrics_in(text) - &names;
        assert!(unknown.is_empty() && !metrics_in(text).is_empty(), "{unknown:?}");
    }
    assert_eq!(metrics_in(MANUAL), names);

    let (_, answer) = node.get("/api/v1/alerts");
    let mut shipped: BTreeSet<_> =
        RULES.lines().filter_map(|it| it.trim().strip_prefix("- alert: RingMQ")).collect();
    for rule in answer["rules"].as_array().unwrap() {
        let name = rule["name"].as_str().unwrap();
        assert!(shipped.remove(name) && words(MANUAL).contains(name), "{name}");
    }
    assert_eq!(shipped, ["Unreachable"].into());
}
