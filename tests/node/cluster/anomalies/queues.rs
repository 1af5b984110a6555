//! The AMQP clients of a fault run. A fanout exchange feeds two queues, and each node has a publisher
//! and, for each queue, a worker.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::history::Anomaly;
use super::workload::Workload;
use crate::support::amqp::{Amqp, Method, Received, Table, consumption};
use crate::support::{Cluster, wait_for};

const EXCHANGE: &str = "orders";
/// Each is named after its type.
const QUEUES: [&str; 2] = ["classic", "quorum"];
const PREFETCH: u16 = 8;
/// Connection forced, resource error and internal error: a client connects again after these.
const PASSING_CLOSES: [u16; 3] = [320, 506, 541];

/// The body of a message.
type Order = u64;
/// How many channels had been closed with close-ok, at some moment.
type Closings = u64;

#[derive(Default)]
struct Book {
    /// An ack was sent, which may or may not have taken effect.
    may_be_settled: BTreeSet<Order>,
    /// An ack was sent, and then close-ok came.
    settled: BTreeMap<Order, Closings>,
    closings: Closings,
}

/// What the clients have sent and been told.
#[derive(Default)]
pub struct Orders {
    published: Order,
    confirmed: BTreeSet<Order>,
    confirmed_rounds: u64,
    books: [Book; QUEUES.len()],
}

impl Orders {
    /// Numbers that rise while confirms and acks take effect.
    pub fn progress(&self) -> impl Iterator<Item = u64> {
        self.books.iter().map(|book| book.closings).chain([self.confirmed_rounds])
    }

    pub fn confirmed_count(&self) -> usize {
        self.confirmed.len()
    }

    fn begin(&mut self) -> Order {
        self.published += 1;
        self.published - 1
    }

    /// A delivery to a consumer that began after `began`. An older consumer's may have been on its way.
    fn judge(&self, queue: usize, began: Closings, body: &str) -> Result<Order, Anomaly> {
        let order = body.parse().ok().filter(|it| *it < self.published).ok_or(Anomaly::Foreign)?;
        match self.books[queue].settled.get(&order) {
            Some(&closing) if closing <= began => Err(Anomaly::SettledButRedelivered),
            _ => Ok(order),
        }
    }

    fn settle(&mut self, queue: usize, acknowledged: &[Order]) {
        let book = &mut self.books[queue];
        book.closings += 1;
        for &order in acknowledged {
            book.settled.entry(order).or_insert(book.closings);
        }
    }

    fn missing(&self, queue: usize) -> Vec<Order> {
        self.confirmed.difference(&self.books[queue].may_be_settled).copied().collect()
    }
}

pub fn declare(cluster: &Cluster) {
    let mut client = Amqp::connect(cluster.amqp(cluster.ids()[0]));
    client.declare_exchange(EXCHANGE, "fanout", &[]);
    // Faults may bring one message back any number of times.
    client.declare("quorum", &[("x-queue-type", "quorum"), ("x-delivery-limit", "-1")]);
    client.declare("classic", &[]);
    for queue in QUEUES {
        client.bind(queue, EXCHANGE, "", &[]);
    }
}

pub type Errand = fn(&Workload, i32, &mut Amqp, &mut Rng) -> Option<()>;

pub const ERRANDS: [Errand; 3] = [Workload::publish, Workload::work::<0>, Workload::work::<1>];

impl Workload {
    /// `None` for a close. One that a client would not recover from is an anomaly.
    fn unless_closed(&self, node: i32, received: Option<Received>) -> Option<Received> {
        let Some((code, text)) = received.as_ref()?.closing() else { return received };
        if !PASSING_CLOSES.contains(&code) {
            let detail = format!("node {node} closed an AMQP channel with {code}: {text}");
            self.history().report(Anomaly::FatalError, detail);
        }
        None
    }

    /// Sends each order once, whatever becomes of it.
    fn publish(&self, node: i32, client: &mut Amqp, random: &mut Rng) -> Option<()> {
        self.unless_closed(node, client.try_call(Method::ConfirmSelect { no_wait: false }))?;
        let (mut tags, mut unconfirmed) = (1.., BTreeMap::new());
        while self.rest() {
            for tag in tags.by_ref().take(random.usize(1..=2)) {
                let order = self.orders().begin();
                unconfirmed.insert(tag, order);
                client.try_publish(EXCHANGE, "", order.to_string())?;
            }
            let mut has_progressed = false;
            while !unconfirmed.is_empty() {
                let answer = self.unless_closed(node, client.try_receive())?;
                let (Method::Ack { tag, multiple } | Method::Nack { tag, multiple, .. }) =
                    answer.method()
                else {
                    continue;
                };
                let range = if multiple { 0 } else { tag }..=tag;
                let answered: Vec<Order> =
                    unconfirmed.range(range.clone()).map(|(_, it)| *it).collect();
                unconfirmed.retain(|tag, _| !range.contains(tag));
                if matches!(answer.method(), Method::Ack { .. }) {
                    self.orders().confirmed.extend(answered);
                    has_progressed = true;
                }
            }
            self.orders().confirmed_rounds += u64::from(has_progressed);
        }
        Some(())
    }

    /// Takes a few orders on each channel. It acknowledges most, and returns or keeps the others.
    fn work<const QUEUE: usize>(
        &self,
        node: i32,
        client: &mut Amqp,
        random: &mut Rng,
    ) -> Option<()> {
        while self.rest() {
            let began = self.orders().books[QUEUE].closings;
            let qos = Method::Qos { bytes: 0, count: PREFETCH, is_global: false };
            for method in [qos, consumption(QUEUES[QUEUE], "worker", false, Table::default())] {
                self.unless_closed(node, client.try_call(method))?;
            }
            let mut acknowledged = Vec::new();
            for _ in 0..random.u16(1..=PREFETCH) {
                let delivery = self.unless_closed(node, client.try_receive())?;
                let (order, tag) =
                    (self.note_delivery(node, QUEUE, began, &delivery)?, delivery.tag());
                match random.u8(..10) {
                    0 => client.try_send(Method::Reject { tag, requeue: true })?,
                    1 => {}
                    _ => {
                        self.orders().books[QUEUE].may_be_settled.insert(order);
                        acknowledged.push(order);
                        client.try_send(Method::Ack { tag, multiple: false })?;
                    }
                }
            }
            client.try_close_channel()?;
            self.orders().settle(QUEUE, &acknowledged);
            for delivery in client.take_events() {
                self.note_delivery(node, QUEUE, began, &delivery)?;
            }
            self.unless_closed(node, client.try_call(Method::ChannelOpen))?;
        }
        Some(())
    }

    fn note_delivery(
        &self,
        node: i32,
        queue: usize,
        began: Closings,
        delivery: &Received,
    ) -> Option<Order> {
        let verdict = self.orders().judge(queue, began, delivery.text());
        let detail = || {
            format!("node {node} sent {delivery:?} {:?} from {}", delivery.text(), QUEUES[queue])
        };
        verdict.map_err(|anomaly| self.history().report(anomaly, detail())).ok()
    }

    /// Empties the queues, in which must be each confirmed order that nobody has acknowledged.
    pub fn audit_queues(&self, cluster: &Cluster) {
        let node = cluster.ids()[0];
        // Whatever else is ready comes before this.
        let (mut publisher, last) = (Amqp::connect(cluster.amqp(node)), self.orders().begin());
        publisher.select_confirms();
        publisher.publish(EXCHANGE, "", last.to_string());
        assert_eq!(publisher.confirms(1..=1), [true]);
        self.orders().confirmed.insert(last);
        for (queue, name) in QUEUES.into_iter().enumerate() {
            let mut client = Amqp::connect(cluster.amqp(node));
            client.consume(name, &[]);
            let mut reported = Vec::new();
            wait_for("every confirmed order to be delivered", || {
                while client.has_input() {
                    let delivery = client.receive();
                    let order = self.note_delivery(node, queue, Closings::MAX, &delivery);
                    self.orders().books[queue].may_be_settled.extend(order);
                }
                let missing = self.orders().missing(queue);
                if missing != reported && missing.len() < 20 {
                    println!("{name} has yet to deliver {missing:?}");
                    reported.clone_from(&missing);
                }
                missing.is_empty().then_some(())
            });
        }
    }
}

#[test]
fn forged_losses_and_returns_are_seen() {
    let mut orders = Orders { published: 3, confirmed: [0, 1].into(), ..Orders::default() };
    orders.books[0].may_be_settled.insert(0);
    orders.settle(0, &[0]);
    assert_eq!(orders.judge(0, 0, "0"), Ok(0));
    assert_eq!(orders.judge(0, 1, "0"), Err(Anomaly::SettledButRedelivered));
    assert_eq!(orders.judge(1, 1, "0"), Ok(0));
    assert_eq!(orders.judge(0, 1, "3"), Err(Anomaly::Foreign));
    assert_eq!((orders.missing(0), orders.missing(1)), (vec![1], vec![0, 1]));
}
