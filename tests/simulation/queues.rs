//! Publishers and workers of one queue. Every confirmed message is delivered, and none comes back
//! once its worker has accepted it and closed.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq::broker::Broker;
use ringmq::broker::access::{Caller, Origin, Protocol};
use ringmq::broker::exchanges::{NewQueue, Queue, Value};
use ringmq::broker::queues::{Appetite, ConsumerId, Event, Inbox, PRIORITY_HEADER, Resolution};
use ringmq::broker::remote::PartitionKey;
use ringmq_record::{BatchBuilder, Codec, Timestamp};

use crate::clients::Clients;
use crate::model::Serial;

const NAME: &str = "jobs";

#[derive(Default)]
pub struct Jobs {
    pub confirmed: BTreeSet<Serial>,
    accepted: BTreeSet<Serial>,
    /// Accepted by a worker that then closed.
    finished: BTreeSet<Serial>,
}

pub async fn declare(broker: Broker, max_priority: i64) {
    let origin = Origin::new(Ipv4Addr::LOCALHOST.into(), Protocol::Kafka);
    let visit = broker.visit(Caller::anonymous(origin, broker.settings()), "/", 1).await.unwrap();
    let priorities =
        (max_priority > 0).then(|| ("x-max-priority".into(), Value::Int(max_priority)));
    let queue = NewQueue {
        name: NAME.to_owned(),
        is_durable: true,
        is_exclusive: false,
        is_auto_delete: false,
        arguments: priorities.into_iter().collect(),
    };
    visit.declare_queue(queue).await.unwrap();
}

fn queue(broker: &Broker) -> Option<Arc<Queue>> {
    broker.metadata().topology().host("/")?.queue(NAME).cloned()
}

impl Clients {
    pub async fn publish_jobs(self: Rc<Self>) {
        while !self.are_ending.get() {
            let mut batch = BatchBuilder::new(Codec::None);
            let serials: Vec<_> =
                (0..=self.below(6)).map(|_| self.model.borrow_mut().new_serial()).collect();
            for serial in &serials {
                let (value, priority) =
                    (vec![0; self.below(4000) as usize], [b'0' + self.below(3) as u8]);
                let (now, headers) =
                    (Timestamp(self.io.unix_millis()), [(PRIORITY_HEADER, Some(&priority[..]))]);
                batch.push(now, Some(&serial.to_le_bytes()), Some(&value), &headers);
            }
            let batch = batch.finish();
            let publish = async move |broker: Broker| {
                let key = PartitionKey { topic: queue(&broker)?.topic, index: 0 };
                broker.append_anywhere(&[(key, batch)]).await.remove(0).ok()
            };
            if self.call(self.any_host(), publish).await.flatten().is_some() {
                self.model.borrow_mut().jobs.confirmed.extend(serials);
                self.count("confirmed batches of jobs");
            }
            self.rest(120).await;
        }
    }

    pub async fn work_forever(self: Rc<Self>) {
        while !self.are_ending.get() {
            self.clone().work_a_shift().await;
            self.rest(100).await;
        }
    }

    /// Until the end, the first job is stuck, so that the cleaner has to free what lies behind it.
    fn choose(&self, serial: Serial) -> Option<Resolution> {
        let is_stuck = self.model.borrow().jobs.confirmed.first() == Some(&serial);
        match self.below(12) {
            _ if self.are_ending.get() => Some(Resolution::Accept),
            _ if is_stuck => None,
            0 => None,
            1 => Some(Resolution::Release),
            _ => Some(Resolution::Accept),
        }
    }

    async fn work_a_shift(self: Rc<Self>) {
        let (clients, finished) = (self.clone(), self.model.borrow().jobs.finished.clone());
        let shift = async move |broker: Broker| {
            let (queue, inbox, io) = (queue(&broker)?, Inbox::new(), broker.io());
            let worker = broker.worker(queue.topic, queue.subscription(), &inbox);
            let appetite =
                Appetite { limit: Some(2 + clients.below(40) as u32), ..Appetite::default() };
            let gets = clients.below(5) == 0;
            if !gets {
                worker.consume(ConsumerId(1), appetite).await.ok()?;
            }
            let (end, mut accepted) =
                (io.now() + Duration::from_millis(clients.below(1500)), Vec::new());
            while io.now() < end {
                let delivery = match inbox.take(|_| true) {
                    Some(Event::Delivered(_, delivery)) => delivery,
                    Some(Event::Gone(_)) => panic!("promise broken: the queue is gone"),
                    None if gets => worker.get().await.ok()??.0,
                    None => {
                        io.before(end, inbox.until_news()).await;
                        continue;
                    }
                };
                let serial =
                    u64::from_le_bytes(delivery.record.key.unwrap()[..].try_into().unwrap());
                assert!(!finished.contains(&serial), "promise broken: job {serial} has come back");
                let Some(resolution) = clients.choose(serial) else { continue };
                if resolution == Resolution::Accept {
                    clients.model.borrow_mut().jobs.accepted.insert(serial);
                    accepted.push(serial);
                }
                worker.settle(delivery.receipt, resolution);
            }
            worker.close().await.ok()?;
            clients.model.borrow_mut().jobs.finished.extend(accepted);
            clients.count("workers that closed");
            Some(())
        };
        self.call(self.any_host(), shift).await;
    }

    /// Ends once the queue says that it is empty, and that every consumer has left.
    pub async fn drain_jobs(self: Rc<Self>) {
        let is_empty = async |broker: Broker| {
            let queue = queue(&broker)?;
            let depth =
                broker.inspect_queue(queue.topic, queue.subscription(), false).await.ok()?;
            (depth.ready + depth.leased == 0 && depth.consumers == 0).then_some(())
        };
        while self.call(self.any_host(), is_empty).await.flatten().is_none() {
            self.clone().work_a_shift().await;
            self.rest(100).await;
        }
        let jobs = &self.model.borrow().jobs;
        let lost = jobs.confirmed.difference(&jobs.accepted).next();
        assert_eq!(lost, None, "promise broken: a job is lost");
    }
}
