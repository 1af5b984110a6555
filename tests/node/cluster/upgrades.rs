//! Rolling upgrades and rollbacks, with a pretend next version.

use crate::support::{Batch, Cluster, Stop, Topic, assert_says, wait_for};

const OLD: &str = "1-1";
const NEW: &str = "1-2";

struct Rollout {
    cluster: Cluster,
    topic: Topic,
    written: Vec<String>,
}

impl Rollout {
    /// Stops a node, and writes a record without it.
    fn install(&mut self, id: i32, versions: &str) {
        self.cluster.stop(id, Stop::Terminate);
        self.cluster[id].reconfigure(|options| options.set("pretend.versions", versions));
        self.written.push(format!("{versions} on {id}"));
        self.cluster.produce(&self.topic, 0, &Batch::of(self.written.last()));
    }

    /// Waits until every node knows these newest versions of the nodes, and has this one itself.
    #[track_caller]
    fn start_and_expect(&mut self, newest: [u16; 3], version: u16) {
        self.cluster.start_all();
        self.cluster.settle();
        for id in self.cluster.ids() {
            wait_for(&format!("version {version} with {newest:?}"), || {
                let status = self.cluster.status(id);
                assert!(status["version"].as_u64() <= Some(version.into()), "too soon: {status}");
                let is_known = |at: usize| status["nodes"][at]["versions"][1] == newest[at];
                ((0..3).all(is_known) && status["version"] == version).then_some(())
            });
        }
    }
}

#[test]
fn the_version_rises_once_all_agree_and_only_until_then_can_a_node_go_back() {
    let cluster = Cluster::stopped(3, Cluster::options().set("pretend.versions", OLD)).started();
    let mut rollout = Rollout { topic: cluster.new_topic(1, 3, &[]), cluster, written: Vec::new() };
    for (id, versions, newest, version) in [
        (1, NEW, [2, 1, 1], 1),
        (2, NEW, [2, 2, 1], 1),
        (1, OLD, [1, 2, 1], 1),
        (3, NEW, [1, 2, 2], 1),
        (1, NEW, [2, 2, 2], 2),
    ] {
        rollout.install(id, versions);
        rollout.start_and_expect(newest, version);
    }

    rollout.install(3, OLD);
    let refusal = rollout.cluster[3].try_start().expect_err("an old node started");
    assert_says(&refusal.log, &["incompatible", "the cluster is at version 2", OLD]);
    rollout.cluster[3].reconfigure(|options| options.set("pretend.versions", NEW));
    rollout.start_and_expect([2, 2, 2], 2);
    let written: Vec<_> = rollout.written.iter().map(String::as_str).collect();
    rollout.cluster.wait_for_copy(3, &rollout.topic, &written);
}
