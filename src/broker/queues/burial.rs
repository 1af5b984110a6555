//! Handing a queue's dead letters to the undertaker. They are settled only afterwards, so a failover
//! may repeat one, but loses none.

use std::rc::Rc;
use std::time::Duration;

use ringmq_record::Record;

use super::protocol::Update;
use super::queue::{Queue, RETRY_PAUSE};
use super::reader::size;
use super::{DeadLetters, Resolution, Undertaker};
use crate::broker::Broker;
use crate::broker::remote::Fault;

const LETTERS_AT_ONCE: usize = 128;
const LETTER_BYTES_AT_ONCE: usize = 1 << 20;
/// Other partitions' updates wait as long for a dead letter.
const BURIAL_PATIENCE: Duration = Duration::from_millis(100);

impl Broker {
    /// Says what becomes of this shard's dead letters.
    pub fn bury_with(&self, undertaker: Box<Undertaker>) {
        self.0.queues.undertaker.get_or_init(|| undertaker);
    }
}

impl Queue {
    pub fn bury_soon(self: &Rc<Self>) {
        if self.machine.borrow().dead_letters().next().is_some() && !self.is_burying.replace(true) {
            self.tenure.spawn(self.clone().bury());
        }
    }

    /// So that a worker which has flushed a rejection finds the dead letter, unless that is held up.
    pub async fn await_burial(&self, update: &Update) {
        let rejected = update.resolutions.iter().rfind(|(_, it)| *it == Resolution::Reject);
        if let Some((message, _)) = rejected {
            let is_buried = || {
                let machine = self.machine.borrow();
                machine.dead_letters().next().is_none() || machine.backlog.is_settled(message)
            };
            let io = self.broker.io();
            io.before(io.now() + BURIAL_PATIENCE, self.changed.until(is_buried)).await;
        }
    }

    async fn bury(self: Rc<Self>) {
        while self.machine.borrow().dead_letters().next().is_some() {
            match self.bury_some().await {
                Ok(count) => {
                    self.machine.borrow_mut().buried(count);
                    self.save().ok();
                    self.stir();
                }
                Err(error) => {
                    // A failover of the queue that they go to mends itself.
                    if !error.downcast_ref().is_some_and(Fault::is_about_leadership) {
                        self.complain(format_args!("its dead letters cannot be stored: {error}"));
                    }
                    self.broker.io().sleep(RETRY_PAUSE).await;
                }
            }
        }
        self.is_burying.set(false);
    }

    async fn bury_some(&self) -> Result<usize, Box<dyn std::error::Error>> {
        let dying: Vec<_> = self.machine.borrow().dead_letters().take(LETTERS_AT_ONCE).collect();
        let (mut letters, mut count, mut bytes) = (Vec::new(), 0, 0);
        for (message, cause) in dying {
            if bytes < LETTER_BYTES_AT_ONCE {
                let record = self.load(message.offset, Record::clone).await?;
                (count, bytes) = (count + 1, bytes + record.as_ref().map_or(0, size));
                letters.extend(record.map(|record| (record, cause)));
            }
        }
        let undertaker = self.broker.0.queues.undertaker.get().ok_or("nothing here routes them")?;
        let subscription = self.subscription.clone();
        undertaker(DeadLetters { partition: self.key, subscription, letters }).await?;
        Ok(count)
    }
}
