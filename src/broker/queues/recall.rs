//! A shard's inboxes share one budget. When that runs short, deliveries that their consumers do not
//! take go back to their queues, so that those consumers hold up no others.

use std::time::Duration;

use super::Queues;
use super::route::LEAST_COLLECTION_BYTES;
use crate::broker::Broker;

/// How long a delivery may wait then.
const PATIENCE: Duration = Duration::from_millis(100);

impl Queues {
    fn are_inboxes_full(&self) -> bool {
        self.inboxes.available() < (self.inboxes.capacity() / 8).max(LEAST_COLLECTION_BYTES)
    }
}

impl Broker {
    pub(super) fn recall_if_short(&self) {
        let queues = &self.0.queues;
        if queues.are_inboxes_full() && !queues.is_recalling.replace(true) {
            self.io().spawn(self.clone().keep_recalling());
        }
    }

    async fn keep_recalling(self) {
        let (queues, io) = (&self.0.queues, self.io());
        while queues.are_inboxes_full() {
            let began = io.now();
            io.sleep(PATIENCE).await;
            let ties: Vec<_> = queues.routes.borrow().values().flat_map(|it| it.ties()).collect();
            for tie in ties.iter().take_while(|_| queues.are_inboxes_full()) {
                tie.inbox.recall(tie.holder, began);
                io.share_time().await;
            }
        }
        queues.is_recalling.set(false);
    }
}
