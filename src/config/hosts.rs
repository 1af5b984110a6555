//! A list of host names.

use super::format::{Format, HostName, Kind};

pub(super) struct HostNames;

impl Format for HostNames {
    type Value = Vec<String>;

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        text.split(',').map(|name| HostName.parse(name.trim())).collect()
    }

    fn expected(&self) -> String {
        "a list of host names, without ports or wildcards".to_owned()
    }

    fn show(&self, value: &Self::Value) -> String {
        value.join(",")
    }
}
