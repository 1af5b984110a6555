//! A node's metrics and alerts, as Prometheus and an operator read them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Node, PATIENCE};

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

impl Node {
    /// The whole response to `GET /metrics`. Each of `headers` ends with its line.
    pub fn ask_for_metrics(&self, headers: &str) -> String {
        let mut stream = TcpStream::connect(self.http()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = "GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n";
        stream.write_all(format!("{request}{headers}\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn scrape_with(&self, headers: &str) -> Scrape {
        let response = self.ask_for_metrics(headers);
        let (head, text) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.1 200") && head.contains("version=0.0.4"), "{response}");
        Scrape { text: text.to_owned() }
    }

    pub fn scrape(&self) -> Scrape {
        self.scrape_with("")
    }

    /// The cluster's firing alerts of one rule.
    pub fn firing(&self, name: &str) -> Vec<Value> {
        let (_, answer) = self.get("/api/v1/alerts");
        let alerts = answer["alerts"].as_array().unwrap().iter();
        alerts.filter(|it| it["name"] == name && it["state"] == "firing").cloned().collect()
    }
}
