//! `ringmq cluster promote` and `recover`.

use std::io::{self, IsTerminal};

use super::node_path;
use crate::admin::model::{self, Action, Promoted, Recovered, Takeover};
use crate::cli::session::{self, Outcome, Session};
use crate::cli::terminal::{self, cell, counted, listed, titled_table};

#[derive(clap::Args)]
pub struct Promote {
    /// The node whose slaves are to be masters
    node: i32,
    /// Only in this topic
    #[arg(long, short)]
    topic: Option<String>,
    /// Only in this partition of it
    #[arg(long, short, value_name = "N", requires = "topic")]
    partition: Option<i32>,
    /// Also promote slaves that were not in sync with their dead masters, and lose what they lack
    #[arg(long)]
    accept_loss: bool,
}

#[derive(clap::Args)]
pub struct Recover {
    /// Show what would be kept and lost, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Start the partitions that have no replica left anew, without their messages
    #[arg(long)]
    start_empty: bool,
    /// Do not ask first; without a terminal, this is required
    #[arg(long, short)]
    yes: bool,
}

impl Promote {
    pub fn run(self, mut session: Session) -> Outcome {
        let Self { node, topic, partition, accept_loss } = self;
        let request = model::Promote { topic, partition, accept_loss };
        let promoted: Promoted = session.client.post(&node_path(node, "promote"), &request)?;
        session.show(&promoted, describe_promotion)?;
        check_pending(promoted.pending)
    }
}

impl Recover {
    pub fn run(self, mut session: Session) -> Outcome {
        let start_empty = self.start_empty;
        let request = model::Recover { dry_run: true, start_empty, lost_nodes: None };
        let plan: Recovered = session.client.post("cluster/recover", &request)?;
        if self.dry_run || changes_nothing(&plan) {
            session.show(&plan, |plan| describe_plan(plan) + "Nothing has changed.\n")?;
            return if self.dry_run { Ok(()) } else { check_left(&plan) };
        }
        match session.json {
            true if self.yes => {}
            true => describe_plan(&plan).lines().for_each(terminal::note),
            false => terminal::print(&describe_plan(&plan))?,
        }
        if !self.yes && !io::stdin().is_terminal() {
            return Err("nothing has changed. To recover as shown, add --yes".into());
        }
        if !self.yes && !session::agrees("Are the lost nodes stopped, and is this to be forced?")? {
            return Err("nothing has changed".into());
        }
        let request =
            model::Recover { dry_run: false, start_empty, lost_nodes: Some(plan.lost_nodes) };
        let done: Recovered = session.client.post("cluster/recover", &request)?;
        session.show(&done, |done| {
            let forced = done.partitions.iter().filter(|it| it.action != Action::Leave).count();
            let metadata = if done.metadata.is_some() { "the metadata and " } else { "" };
            let advice = match done.lost_nodes[..] {
                [] => "",
                _ => {
                    "Start the lost nodes again, or add others and `ringmq cluster remove` them.\n"
                }
            };
            format!("Recovered {metadata}{}.\n{advice}", counted(forced as i64, "partition"))
        })?;
        check_pending(done.pending)?;
        check_left(&done)
    }
}

fn changes_nothing(plan: &Recovered) -> bool {
    plan.metadata.is_none() && plan.partitions.iter().all(|it| it.action == Action::Leave)
}

fn check_pending(pending: usize) -> Outcome {
    if pending == 0 {
        return Ok(());
    }
    Err(format!("{pending} of them have yet to take over; watch `ringmq cluster status`").into())
}

fn check_left(recovered: &Recovered) -> Outcome {
    match recovered.partitions.iter().filter(|it| it.action == Action::Leave).count() {
        0 => Ok(()),
        left => Err(format!(
            "no replica is left of {}. Bring their nodes back, or give their messages up with \
             --start-empty",
            counted(left as i64, "partition")
        )
        .into()),
    }
}

fn describe_promotion(Promoted { node, metadata, partitions, .. }: &Promoted) -> String {
    let mut text = takeovers(partitions);
    text += &match (partitions.len(), metadata) {
        (0, None) => format!("Node {node} has no slaves, so nothing has changed.\n"),
        (count, _) => format!("Promoted node {node} in {}.\n", counted(count as i64, "partition")),
    };
    text + match metadata {
        Some(Action::Swap) => "It now has the metadata's one vote.\n",
        Some(_) => {
            "Its copy of the metadata was forced. What the other node did while the two were cut \
             off is lost.\n"
        }
        None => "",
    }
}

fn describe_plan(Recovered { node, lost_nodes, metadata, partitions, .. }: &Recovered) -> String {
    let metadata = match metadata {
        None => "The metadata has a majority, and loses nothing.".to_owned(),
        Some(_) => format!(
            "The metadata has no majority. It goes on from node {node}'s copy, the newest left; \
             topics,\nsettings and moves that had not reached that copy are lost."
        ),
    };
    let lost = if lost_nodes.is_empty() { "none".to_owned() } else { listed(lost_nodes) };
    let partitions = match partitions.len() {
        0 => "Every partition has a majority.\n".to_owned(),
        count => {
            format!("{} without a majority:\n\n", counted(count as i64, "partition"))
                + &takeovers(partitions)
        }
    };
    format!("Nodes that do not answer: {lost}.\n{metadata}\n{partitions}")
}

fn takeovers(partitions: &[Takeover]) -> String {
    let row = |Takeover { topic, partition, action, survivor, end, in_sync }: &Takeover| {
        let loss = match action {
            Action::Swap => "nothing".to_owned(),
            Action::Force => format!("messages from offset {} on", cell(*end)),
            Action::StartEmpty => "all messages: it starts empty".to_owned(),
            Action::Leave => "no replica is left: it stays offline".to_owned(),
        };
        let in_sync = survivor.map(|_| if *in_sync { "yes" } else { "no" });
        [topic.clone(), partition.to_string(), cell(*survivor), cell(in_sync), loss]
    };
    if partitions.is_empty() {
        return String::new();
    }
    let titles = ["TOPIC", "PARTITION", "NODE", "WAS-IN-SYNC", "MAY-LOSE"];
    titled_table(titles, partitions.iter().map(row)) + "\n"
}
