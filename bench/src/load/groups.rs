//! Gives each consumer a group of its own, in which a side thread commits what it has read.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ringmq_record::Offset;

use crate::kafka::{Cluster, Member, Topic};
use crate::run::conclude;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// For each group, where it is in each partition.
type Positions = Vec<Vec<Offset>>;

pub struct Groups {
    positions: SyncSender<Positions>,
    committer: JoinHandle<Result<()>>,
    next_commit: Duration,
}

impl Groups {
    pub fn join(topic: &Topic, count: u32) -> Result<Self> {
        let mut cluster = Cluster::connect(&topic.leaders[0].address)?;
        let prefix = format!("ringmq-bench-{:08x}-", fastrand::u32(..));
        let members = (0..count).map(|number| cluster.join(&format!("{prefix}{number}"), topic));
        let members: Vec<Member> = members.collect::<Result<_>>().context("joining a group")?;
        let (positions, queue) = sync_channel(1);
        let committer = thread::spawn(move || {
            let outcome = commit_all(&mut cluster, &members, queue);
            let left = members.iter().try_for_each(|member| cluster.leave(member));
            let deleted = left.and_then(|()| cluster.delete_groups(&prefix));
            conclude(outcome, deleted.with_context(|| format!("groups {prefix}* are left")))
        });
        Ok(Self { positions, committer, next_commit: COMMIT_INTERVAL })
    }

    /// Never waits: a turn is left out while earlier commits are unanswered.
    pub fn commit_if_due(&mut self, now: Duration, positions: impl FnOnce() -> Positions) {
        if now >= self.next_commit {
            self.next_commit = now + COMMIT_INTERVAL;
            self.positions.try_send(positions()).ok();
        }
    }

    /// Commits once more, and deletes the groups. Fails if any commit did.
    pub fn finish(self, last: Positions) -> Result<()> {
        self.positions.send(last).ok();
        drop(self.positions);
        self.committer.join().map_err(|_| anyhow!("the thread that commits panicked"))?
    }
}

fn commit_all(cluster: &mut Cluster, members: &[Member], queue: Receiver<Positions>) -> Result<()> {
    for positions in queue {
        for (member, offsets) in members.iter().zip(positions) {
            cluster.heartbeat(member)?;
            cluster.commit(member, &offsets)?;
        }
    }
    Ok(())
}
