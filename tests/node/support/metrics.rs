//! A node's metrics and alerts, as Prometheus and an operator read them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Node;
use super::http::Http;

pub struct Scrape {
    pub text: String,
}

impl Scrape {
    /// The value of each series of a metric, by its labels as they are written.
    pub fn series(&self, name: &str) -> BTreeMap<&str, f64> {
        let rests = self.text.lines().filter_map(|line| line.strip_prefix(name));
        let own = rests.filter(|rest| rest.starts_with(['{', ' ']));
        let pairs = own.map(|rest| rest.rsplit_once(' ').unwrap());
        pairs.map(|(labels, value)| (labels, value.parse().unwrap())).collect()
    }

    /// Of the series whose labels have `part` in them. `None` if there are none.
    pub fn sum_of(&self, name: &str, part: &str) -> Option<f64> {
        let series = self.series(name).into_iter().filter(|(labels, _)| labels.contains(part));
        series.map(|(_, value)| value).reduce(|sum, value| sum + value)
    }

    pub fn sum(&self, name: &str) -> Option<f64> {
        self.sum_of(name, "")
    }

    /// Those of the metrics, whether they have series or not.
    pub fn names(&self) -> BTreeSet<&str> {
        self.text.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next()).collect()
    }
}

impl Http {
    pub fn scrape(&self) -> Scrape {
        let response = self.get("/metrics");
        assert!(response.status == 200 && response.head.contains("version=0.0.4"), "{response:?}");
        Scrape { text: response.text }
    }
}

impl Node {
    pub fn scrape(&self) -> Scrape {
        self.api().scrape()
    }

    /// The cluster's firing alerts of one rule.
    pub fn firing(&self, name: &str) -> Vec<Value> {
        let (_, answer) = self.get("/api/v1/alerts");
        let alerts = answer["alerts"].as_array().unwrap().iter();
        alerts.filter(|it| it["name"] == name && it["state"] == "firing").cloned().collect()
    }
}
