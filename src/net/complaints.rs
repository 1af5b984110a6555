//! Keeps those who are refused again and again from flooding the log.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_io::Moment;

const INTERVAL: Duration = Duration::from_secs(60);
const MAX_IN_INTERVAL: usize = 64;

#[derive(Default)]
pub struct Complaints(BTreeMap<String, Moment>);

impl Complaints {
    /// Whether to log it: each only once a minute, and only so many in all.
    pub fn admit(&mut self, complaint: &str, now: Moment) -> bool {
        self.0.retain(|_, logged| now.since(*logged) < INTERVAL);
        let is_admitted = self.0.len() < MAX_IN_INTERVAL && !self.0.contains_key(complaint);
        self.0.extend(is_admitted.then(|| (complaint.to_owned(), now)));
        is_admitted
    }
}
