//! Follows a drain or a removal to its end.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::admin::model::{ClusterStatus, Duty, NodeStatus};

use crate::cli::session::{Outcome, Session};
use crate::cli::terminal::{self, counted};

const POLL: Duration = Duration::from_millis(100);
/// The pause is this many times what an answer took, so that a large cluster is asked less often.
const REST_FACTOR: u32 = 4;
const NOTE_INTERVAL: Duration = Duration::from_secs(1);
/// What an election cures is over long before this.
const STANDSTILL_PATIENCE: Duration = Duration::from_secs(15);

/// Gives the status in which node `id` is drained, or with [`Duty::Leaving`] gone.
pub(super) fn follow(
    session: &mut Session,
    mut status: ClusterStatus,
    id: i32,
    duty: Duty,
) -> Outcome<ClusterStatus> {
    // A node that is removed ends, so the others must be asked, and it may be the one that was.
    let others = status.nodes.iter().filter(|it| it.up && it.id != id && it.id != status.node);
    let mut spares: VecDeque<_> = others.filter_map(|it| it.http.as_ref()?.parse().ok()).collect();
    let (mut noted, mut last_hope) = (None::<(String, Instant)>, Instant::now());
    loop {
        let node = match status.nodes.iter().find(|node| node.id == id) {
            None => return Ok(status),
            Some(node) if node.duty == Duty::Drained && duty == Duty::Draining => {
                return Ok(status);
            }
            Some(node) if node.duty == duty => node,
            Some(_) => {
                return Err(format!("node {id} has been given other orders meanwhile").into());
            }
        };
        match obstacle(&status, node) {
            None => last_hope = Instant::now(),
            Some(obstacle) if last_hope.elapsed() > STANDSTILL_PATIENCE => {
                return Err(format!("{obstacle}\nThe order stands until it is cancelled.").into());
            }
            Some(_) => {}
        }
        let note = progress(&status, node);
        if noted.as_ref().is_none_or(|(last, at)| *last != note && at.elapsed() >= NOTE_INTERVAL) {
            terminal::note(&note);
            noted = Some((note, Instant::now()));
        }
        // Its last seconds are spent without a seat, in which it learns nothing new.
        let is_deaf = status.node == id && duty == Duty::Leaving && node.replicas == 0;
        if is_deaf && let Some(spare) = spares.pop_front() {
            session.client.turn_to(spare);
        }
        let asked = Instant::now();
        status = loop {
            match session.client.get("cluster") {
                Ok(status) => break status,
                Err(error) => {
                    let lost = format!("{error}\nThe order stands; see `ringmq cluster status`.");
                    session.client.turn_to(spares.pop_front().ok_or(lost)?);
                }
            }
        };
        std::thread::sleep((asked.elapsed() * REST_FACTOR).clamp(POLL, NOTE_INTERVAL * 2));
    }
}

fn progress(status: &ClusterStatus, node: &NodeStatus) -> String {
    match node.replicas {
        0 => {
            format!("Node {} has no replicas left, and gives up its part in the metadata.", node.id)
        }
        left => format!(
            "Node {} has {} left; {} moving.",
            node.id,
            counted(left as i64, "replica"),
            counted(status.moving as i64, "partition")
        ),
    }
}

/// What keeps the node from getting any further.
fn obstacle(status: &ClusterStatus, node: &NodeStatus) -> Option<String> {
    let is_missed = |it: &&NodeStatus| !it.up && matches!(it.duty, Duty::Filling | Duty::Serving);
    if status.controller.is_none() {
        Some("the cluster has no controller; see `ringmq cluster status`".to_owned())
    } else if node.replicas > 0 && node.stranded == node.replicas {
        Some(format!(
            "node {} is left with {} without a leader, which cannot move. Bring their nodes back, \
             or see `ringmq cluster promote --help` and `ringmq cluster recover --help`",
            node.id,
            counted(node.stranded as i64, "partition")
        ))
    } else {
        let down = status.nodes.iter().find(is_missed).filter(|_| status.moving == 0)?;
        Some(format!("nothing moves while node {} is down. Start it, or remove it too", down.id))
    }
}
