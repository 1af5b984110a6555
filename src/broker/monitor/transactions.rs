//! The survey of the Kafka transactions that this node coordinates.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::broker::Broker;
use crate::broker::transactions::{Selection, TransactionReport};
use crate::cluster::TRANSACTION_TOPIC;

/// As many as can have alerts.
const MAX_NAMED: usize = 100;

/// Those that are open or ending. Each holds back `read_committed` consumers of its partitions.
#[derive(Debug, Default)]
pub struct OpenTransactions {
    pub count: usize,
    /// The ids and ages of the oldest, in that order.
    pub oldest: Vec<(String, Duration)>,
}

impl Broker {
    pub(super) async fn survey_transactions_forever(self) {
        self.0.installed.until(|| self.metadata().topic(TRANSACTION_TOPIC).is_some()).await;
        loop {
            let mut work = 0;
            // While a coordinator is loading, the last findings stand.
            if let Ok(reports) = self.transactions_here(Selection::unfinished()).await {
                work = reports.iter().map(|it| 1 + it.participants.len()).sum();
                let (count, now) = (reports.len(), self.now());
                let aged = |it: TransactionReport| Some((it.id, now.since(it.began?)));
                let mut oldest: Vec<_> = reports.into_iter().filter_map(aged).collect();
                oldest.sort_unstable_by_key(|(_, age)| Reverse(*age));
                oldest.truncate(MAX_NAMED);
                self.0.monitor.transactions.replace(Arc::new(OpenTransactions { count, oldest }));
            }
            self.rest_after(work).await;
        }
    }
}
