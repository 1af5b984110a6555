//! The faults of a run, and how each is undone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use super::workload::Workload;
use crate::support::mount::Image;
use crate::support::observe::files_in;
use crate::support::{Cluster, Stop, wait_for};

/// The default of `peer.timeout.ms`.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
/// More than can have been acknowledged before a fault and counted after it.
const ACKNOWLEDGEMENTS_OF_PROGRESS: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    Pause,
    Isolate,
    /// A node hears the others and is not heard, or the reverse.
    CutOneWay,
    /// Two nodes lose each other, and a third hears both.
    CutOneLink,
    Wipe,
    FlipBit,
    KillAll,
    /// A fourth node joins, or one of four is drained and removed.
    Resize,
    PowerCut,
    /// One node is paused, and then a second is killed: the latest writes must come from the third,
    /// whose power was cut.
    PowerCutBesidePause,
    PowerCutAll,
}

impl Fault {
    pub const WITHOUT_ROOT: [Self; 11] = [
        Self::Kill,
        Self::Terminate,
        Self::Pause,
        Self::Isolate,
        Self::CutOneWay,
        Self::CutOneLink,
        Self::Wipe,
        Self::FlipBit,
        Self::KillAll,
        Self::Resize,
        Self::Resize,
    ];
    pub const WITH_ROOT: [Self; 3] = [Self::PowerCut, Self::PowerCutBesidePause, Self::PowerCutAll];
}

/// A file system for each node, if power is to be cut. It must outlive the cluster.
pub struct Disks {
    pub image_bytes: Option<u64>,
    pub images: BTreeMap<i32, Image>,
}

impl Disks {
    pub fn install(&mut self, cluster: &mut Cluster, id: i32) {
        if let Some(image) = self.image_bytes.map(Image::new) {
            let directory = image.path().join("data");
            cluster[id].reconfigure(|options| options.flag("--data-dir", directory.display()));
            self.images.insert(id, image);
        }
    }
}

pub struct Saboteur<'scope, 'env> {
    pub cluster: &'scope mut Cluster,
    pub disks: &'scope mut Disks,
    pub workload: &'scope Workload,
    pub scope: &'scope Scope<'scope, 'env>,
    pub random: Rng,
    pub began: Instant,
}

impl Saboteur<'_, '_> {
    fn tell(&self, what: &str) {
        let now = jiff::Timestamp::now().strftime("%T%.3f");
        println!("{now} {:7.1}s {what}", self.began.elapsed().as_secs_f64());
    }

    /// Does and undoes a fault. The next may strike while its nodes are still catching up.
    pub fn strike(&mut self, fault: Fault) {
        let mut nodes = self.cluster.ids();
        self.random.shuffle(&mut nodes);
        let (victim, second) = (nodes[0], nodes[1]);
        self.tell(&format!("{fault:?}, with the nodes in the order {nodes:?}"));
        match fault {
            Fault::Kill | Fault::Terminate => {
                let stop = if fault == Fault::Kill { Stop::Kill } else { Stop::Terminate };
                self.cluster.stop(victim, stop);
                self.endure();
            }
            Fault::Pause => {
                self.cluster.pause(victim);
                self.endure();
                self.cluster.resume(victim);
            }
            Fault::Isolate => {
                self.cluster.isolate(victim);
                self.endure_cut();
            }
            Fault::CutOneWay => {
                let is_mute = self.random.bool();
                self.tell(if is_mute { "nobody hears it" } else { "it hears nobody" });
                for &other in &nodes[1..] {
                    let (from, to) = if is_mute { (victim, other) } else { (other, victim) };
                    self.cluster.cut(from, to);
                }
                self.endure_cut();
            }
            Fault::CutOneLink => {
                self.cluster.cut(victim, second);
                self.cluster.cut(second, victim);
                // Writes go on at first, and the test is whether they still do once it is noticed.
                thread::sleep(PEER_TIMEOUT);
                self.endure_cut();
            }
            Fault::Wipe => self.spoil_disk(victim, |it| {
                it.cluster[victim].wipe();
                it.cluster.relist(victim);
            }),
            Fault::FlipBit => self.spoil_disk(victim, |it| it.flip_bit(victim)),
            Fault::KillAll => self.cluster.kill_together(&nodes),
            Fault::Resize if nodes.len() == 3 => self.join(),
            Fault::Resize => self.remove(victim, second),
            Fault::PowerCut => {
                self.cut_power(&[victim]);
                self.endure();
            }
            Fault::PowerCutBesidePause => {
                self.cluster.settle_with_voters();
                self.cluster.pause(second);
                self.await_progress();
                self.cut_power(&[victim]);
                self.cluster.kill_together(&nodes[2..3]);
                self.cluster.resume(second);
                self.cluster.start_nodes(&[victim]);
                self.endure();
            }
            Fault::PowerCutAll => self.cut_power(&nodes),
        }
        self.cluster.start_all();
        self.await_progress();
    }

    /// Every partition, group and queue must take writes again, unless an anomaly has ended the run.
    pub fn await_progress(&self) {
        let before = self.workload.progress();
        wait_for("every partition, group and queue to acknowledge writes", || {
            let has_risen = |(now, then): (&u64, &u64)| *now >= then + ACKNOWLEDGEMENTS_OF_PROGRESS;
            let has_progressed = self.workload.progress().iter().zip(&before).all(has_risen);
            (has_progressed || !self.workload.history().anomalies.is_empty()).then_some(())
        });
    }

    /// Lets a fault last for a while, which may end amid elections. Mostly it then goes on until the
    /// others have taken over.
    fn endure(&mut self) {
        thread::sleep(PEER_TIMEOUT.mul_f64(1.5 * self.random.f64()));
        if self.random.u8(..4) > 0 {
            self.await_progress();
        }
        self.tell("undone");
    }

    fn endure_cut(&mut self) {
        self.endure();
        if self.random.bool() {
            self.cluster.links().reset();
        }
        self.cluster.links().heal();
    }

    /// Only one copy may be bad at a time, so all are whole before and after.
    fn spoil_disk(&mut self, victim: i32, spoil: impl FnOnce(&mut Self)) {
        self.cluster.settle_with_voters();
        self.cluster.stop(victim, Stop::Kill);
        spoil(self);
        self.cluster.start_all();
        self.cluster.settle_with_voters();
    }

    fn flip_bit(&mut self, victim: i32) {
        let logs = files_in(&self.cluster[victim].data_dir()).into_iter().filter(|it| it.is_dir());
        let mut segments: Vec<_> = logs.flat_map(|log| files_in(&log)).collect();
        segments.retain(|file| file.extension().is_some_and(|it| it == "segment"));
        // A copy, because the number of draws depends on timing and must not move the schedule.
        let mut random = self.random.fork();
        random.shuffle(&mut segments);
        let (segment, position, byte) = segments
            .iter()
            .find_map(|segment| {
                let bytes = fs::read(segment).unwrap();
                let used = bytes.iter().rposition(|byte| *byte != 0).filter(|end| *end > 8192)?;
                let mut draws = std::iter::repeat_with(|| random.usize(..=used));
                let position = draws.find(|at| bytes[*at] != 0)?;
                Some((segment, position, bytes[position] ^ (1 << random.u8(..8))))
            })
            .expect("no segment holds anything");
        let file = File::options().write(true).open(segment).unwrap();
        file.write_all_at(&[byte], position as u64).and_then(|()| file.sync_all()).unwrap();
        self.tell(&format!("flipped a bit at {position} of {}", segment.display()));
    }

    /// Stops the nodes first, so that they answer nobody once their disks are gone.
    fn cut_power(&mut self, ids: &[i32]) {
        ids.iter().for_each(|id| self.cluster.pause(*id));
        ids.iter().for_each(|id| self.disks.images[id].cut_power());
        self.cluster.kill_together(ids);
        ids.iter().for_each(|id| self.disks.images[id].restore_power());
    }

    fn join(&mut self) {
        let id = self.cluster.add_stopped();
        self.disks.install(self.cluster, id);
        self.cluster.start_all();
        let listeners = (self.cluster.kafka(id), self.cluster.amqp(id));
        self.workload.attend(self.scope, id, listeners, &mut self.random);
    }

    /// Another node is killed while the replicas move.
    fn remove(&mut self, victim: i32, bystander: i32) {
        self.cluster.settle_with_voters();
        self.cluster[bystander].command(&format!("cluster drain {victim} --no-wait")).text();
        self.cluster[bystander].restart(Stop::Kill);
        self.cluster.settle_with_voters();
        self.cluster[bystander].command(&format!("cluster remove {victim}")).text();
        self.workload.abandon(victim);
        // It would end by itself, but only after some seconds.
        let mut removed = self.cluster.take(victim);
        removed.signal(Signal::KILL);
        removed.wait_for_exit();
        self.tell(&format!("removed; its log:\n{}", removed.log()));
        self.disks.images.remove(&victim);
    }
}
