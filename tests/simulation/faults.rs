//! What goes wrong, and what operators do meanwhile.

use std::rc::Rc;
use std::time::Duration;

use ringmq::broker::Broker;
use ringmq::cluster::{Duty, GroupKey, NewTopic, Order};
use ringmq_io::sim::Faults;
use ringmq_record::NodeId;

use crate::network::Weather;
use crate::node::Node;
use crate::world::{Scenario, World};

const MAX_NODES: usize = 5;

impl World {
    fn any_node(&mut self) -> Rc<Node> {
        let nodes = self.nodes();
        nodes[self.random.usize(..nodes.len())].clone()
    }

    pub fn misfortune(&mut self) {
        let node = self.any_node();
        let what = match self.random.u8(..100) {
            0..6 => Some("kills").inspect(|_| node.stop(true)),
            6..12 => Some("power cuts").inspect(|_| node.stop(false)),
            12..17 => self.cut_all_power(),
            17..21 => Some("clean stops").inspect(|_| node.stop_cleanly()),
            21..26 => Some("pauses").inspect(|_| node.machine.pause()),
            26..38 => self.cut_links(&node),
            38..41 => self.change_weather(),
            41..43 => Some("clock jumps").inspect(|_| {
                let millis = self.random.i64(-600_000..600_000);
                self.clients.model.borrow_mut().clock_jumps += millis.abs();
                node.machine.shift_clock(millis);
            }),
            43..51 => self.trouble_disk(&node),
            51..57 => self.harm_data(),
            57..76 => self.operate(),
            _ => None,
        };
        self.clients.model.borrow_mut().count(what.unwrap_or("quiet moments"));
        for node in self.nodes() {
            if self.random.u8(..3) == 0 {
                self.mend(&node);
            }
        }
    }

    /// Ends a node's troubles.
    pub fn mend(&mut self, node: &Rc<Node>) {
        self.network.cuts.borrow_mut().retain(|(from, _)| *from != node.host);
        node.machine.disk().set_faults(|faults| {
            *faults = Faults { latency: self.disk_latency, ..Faults::default() }
        });
        // A node that wakes is asked before it has heard what it missed.
        let host = node.host;
        for at in 0..self.clients.model.borrow().partitions.len() {
            self.clients.spawn(async move |clients| clients.check_end(host, at).await);
        }
        node.machine.resume();
        if !node.machine.is_running() {
            node.start();
        }
    }

    /// Some come back at once, and perhaps without the one that had most.
    fn cut_all_power(&mut self) -> Option<&'static str> {
        let absent = self.any_node();
        self.nodes().iter().for_each(|node| node.stop(false));
        self.nodes()
            .iter()
            .filter(|node| node.host != absent.host)
            .for_each(|node| self.mend(node));
        Some("power cuts of all")
    }

    fn cut_links(&mut self, node: &Node) -> Option<&'static str> {
        let (here, kind) = (node.host, self.random.u8(..6));
        let others =
            self.nodes().into_iter().map(|other| other.host).filter(|other| *other != here);
        for other in others.filter(|_| kind < 5 || self.random.bool()) {
            let cuts = &mut *self.network.cuts.borrow_mut();
            cuts.extend((kind != 0).then_some((here, other)));
            cuts.extend((kind != 1).then_some((other, here)));
        }
        Some(if kind < 2 { "one-way partitions" } else { "partitions" })
    }

    fn change_weather(&mut self) -> Option<&'static str> {
        let latency = Duration::from_micros(50 << self.random.u32(..10));
        let trouble = [0.0, 0.0, 0.02, 0.1][self.random.usize(..4)];
        self.network.weather.set(Weather { latency, trouble });
        Some("changes of loss and delay")
    }

    fn trouble_disk(&mut self, node: &Node) -> Option<&'static str> {
        let (disk, kind) = (node.machine.disk(), self.random.u8(..8));
        let used = disk.used();
        disk.set_faults(|faults| match kind {
            0..2 => faults.error_rate = 0.02,
            2 => faults.capacity = used,
            3 => faults.latency = Duration::from_secs(1),
            _ => faults.latency = Duration::from_millis(60),
        });
        Some(
            ["failing disks", "failing disks", "full disks", "hung disks"]
                .get(usize::from(kind))
                .unwrap_or(&"slow disks"),
        )
    }

    /// Only one node's data is ever harmed, as that is all that three replicas can stand.
    fn harm_data(&mut self) -> Option<&'static str> {
        let Scenario::Fragile(host) = self.scenario else { return None };
        let node = self.nodes().into_iter().find(|node| node.host == host)?;
        let disk = node.machine.disk();
        if self.random.bool() {
            node.wipe();
            return Some("wiped disks");
        }
        let mut segments = node.files();
        segments.retain(|file| file.extension().is_some_and(|it| it == "segment"));
        let file = self.random.choice(segments)?;
        let contents = disk.read(&file);
        let written: Vec<_> =
            (0..contents.len()).step_by(7).filter(|at| contents[*at] != 0).collect();
        disk.flip_bit(&file, self.random.choice(written)?, self.random.u8(..8));
        Some("flipped bits")
    }

    fn operate(&mut self) -> Option<&'static str> {
        let metadata = self.any_node().broker()?.metadata();
        let at = self.random.usize(..self.clients.model.borrow().partitions.len());
        let (topic, index) = {
            let partition = &self.clients.model.borrow().partitions[at];
            (partition.topic, partition.index)
        };
        let key = GroupKey::Partition(metadata.topic(topic)?.id(), index);
        let mut open: Vec<NodeId> =
            metadata.nodes().iter().filter(|it| it.is_open()).map(|it| it.id).collect();
        self.random.shuffle(&mut open);
        let (what, order) = match self.random.u8(..12) {
            0..2 if self.clients.nodes.borrow().len() < MAX_NODES => {
                self.add_node().start();
                return Some("joins");
            }
            2..4 if open.len() > 3 => return self.retire(open[0]),
            4 => return self.churn_topic(),
            5 => ("cancelled moves", Order::CancelMove),
            6 => ("preferred elections", Order::ElectPreferred),
            7..9 if topic == "pair" => ("promotions", Order::Promote),
            9.. if topic == "pair" => ("swaps", Order::Swap),
            _ => {
                let least = if matches!(self.scenario, Scenario::Fragile(_)) { 3 } else { 1 };
                open.truncate(if topic == "pair" { 2 } else { self.random.usize(least..=4) });
                (
                    "reassignments",
                    Order::Reassign(Some(open).filter(|open| {
                        open.len() >= least.max(2 * usize::from(topic == "pair"))
                    })?),
                )
            }
        };
        let give = async move |broker: Broker| broker.give_orders(vec![(key, order)]).await;
        self.clients.spawn(async move |clients| {
            if clients
                .call(clients.any_host(), give)
                .await
                .is_some_and(|it| it.is_ok_and(|it| it[0].is_ok()))
            {
                clients.model.borrow_mut().count(what);
            }
        });
        None
    }

    /// Drains or removes one node at most, so that three stay whatever becomes of the request, and
    /// never the only one that joiners know.
    fn retire(&mut self, id: NodeId) -> Option<&'static str> {
        let node =
            self.nodes().into_iter().find(|it| it.broker().is_some_and(|it| it.node_id() == id))?;
        if self.nodes().iter().any(|node| node.is_retired.get())
            || self.scenario == Scenario::Fragile(node.host)
            || self.scenario == Scenario::Growing && node.host == 0
        {
            return None;
        }
        node.is_retired.set(true);
        let duties = [&[Duty::Leaving][..], &[Duty::Draining], &[Duty::Draining, Duty::Filling]]
            [self.random.usize(..3)];
        self.clients.spawn(async move |clients| {
            for &duty in duties {
                clients
                    .call(clients.any_host(), async move |it: Broker| {
                        it.set_duty(id, duty, false).await
                    })
                    .await;
                clients.io.sleep(Duration::from_millis(150)).await;
            }
        });
        Some("drains")
    }

    fn churn_topic(&mut self) -> Option<&'static str> {
        let (name, is_deleted) = (format!("other-{}", self.random.u32(..)), self.random.bool());
        self.clients.spawn(async move |clients| {
            let topic = NewTopic { name: name.clone(), ..NewTopic::default() };
            let create = async |it: Broker| it.create_topics(vec![topic], false).await.remove(0);
            let Some(Ok(created)) = clients.call(clients.any_host(), create).await else { return };
            let delete = async move |it: Broker| it.delete_topic(created.id).await;
            if !is_deleted || clients.call(clients.any_host(), delete).await == Some(Ok(())) {
                clients.model.borrow_mut().topics.insert(name, !is_deleted);
            }
        });
        Some("new topics")
    }
}
