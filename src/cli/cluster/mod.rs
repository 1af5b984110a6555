//! `ringmq cluster`.

mod progress;
mod recovery;
mod status;

use super::session::{Outcome, Session};
use crate::admin::model::{ClusterStatus, Drain, Duty, Remove};

pub const EXAMPLES: &str = "\
Examples:
  ringmq cluster status
  ringmq cluster drain 3
  ringmq cluster remove 3
  ringmq cluster recover --dry-run";

#[derive(clap::Subcommand)]
pub enum ClusterCommand {
    /// Show the nodes, and the partitions that need watching
    #[command(after_help = "\
Examples:
  ringmq cluster status
  ringmq cluster status --json | jq '.leaderless + .under_replicated'")]
    Status,
    /// Move every replica off a node, which stays a member
    #[command(after_help = "\
Examples:
  ringmq cluster drain 3
  ringmq cluster drain 3 --no-wait
  ringmq cluster drain 3 --cancel

Interrupting the command does not stop the drain.")]
    Drain {
        #[command(flatten)]
        departure: Departure,
        /// Take a drain or a removal back, and give the node its share again
        #[arg(long, conflicts_with_all = ["shrink", "no_wait"])]
        cancel: bool,
    },
    /// Drain a node, running or dead, and then forget it
    #[command(after_help = "\
Examples:
  ringmq cluster remove 3
  ringmq cluster remove 3 --shrink

A removed node that still runs ends by itself.")]
    Remove(Departure),
    /// Make a node's slaves masters, in partitions with two replicas
    #[command(after_help = "\
Examples:
  ringmq cluster promote 2
  ringmq cluster promote 2 --topic orders --partition 0
  ringmq cluster promote 2 --accept-loss

A live master hands over, and nothing is lost. A dead one must be stopped, not just cut off.")]
    Promote(recovery::Promote),
    /// Go on without a majority that is lost for good, which may lose messages
    #[command(after_help = "\
Examples:
  ringmq cluster recover --dry-run
  ringmq cluster recover
  ringmq cluster recover --yes --start-empty

The lost nodes must be stopped, not just cut off. What has a majority is never touched.")]
    Recover(recovery::Recover),
}

#[derive(clap::Args)]
pub struct Departure {
    /// The node's id
    node: i32,
    /// Let topics with the default number of replicas have fewer, if too few nodes are left
    #[arg(long)]
    shrink: bool,
    /// Return once it has begun, instead of showing progress until it is done
    #[arg(long)]
    no_wait: bool,
}

fn node_path(node: i32, verb: &str) -> String {
    format!("cluster/nodes/{node}/{verb}")
}

impl ClusterCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        let client = &mut session.client;
        match self {
            Self::Status => {
                let status = client.get("cluster")?;
                session.show(&status, status::describe)
            }
            Self::Drain { departure, cancel } => {
                let Departure { node, shrink, .. } = departure;
                let status = client.post(&node_path(node, "drain"), &Drain { cancel, shrink })?;
                if cancel {
                    return session
                        .show(&status, |_| format!("Node {node} takes its share again.\n"));
                }
                departure.see_through(session, status, Duty::Draining)
            }
            Self::Promote(promote) => promote.run(session),
            Self::Recover(recover) => recover.run(session),
            Self::Remove(departure) => {
                let Departure { node, shrink, .. } = departure;
                let status = client.post(&node_path(node, "remove"), &Remove { shrink })?;
                departure.see_through(session, status, Duty::Leaving)
            }
        }
    }
}

impl Departure {
    fn see_through(self, mut session: Session, status: ClusterStatus, duty: Duty) -> Outcome {
        let (node, done) = (self.node, if duty == Duty::Leaving { "removed" } else { "drained" });
        if self.no_wait {
            return session.show(&status, |_| format!("Node {node} is being {done}.\n"));
        }
        let status = progress::follow(&mut session, status, node, duty)?;
        session.show(&status, |_| format!("Node {node} is {done}.\n"))
    }
}
