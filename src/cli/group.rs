//! `ringmq group`.

use super::client::group_path;
use super::session::{Consent, Outcome, Session, or_all};
use super::terminal::{DRY_RUN_NOTE, cell, counted, escape, or_dash, titled_table};
use super::when;
use crate::admin::model::{
    Deleted, GroupDetail, GroupPartition, GroupSummary, Member, MovedOffset, Point, ResetGroup,
};

pub const EXAMPLES: &str = "\
Examples:
  ringmq group list
  ringmq group describe billing
  ringmq group reset billing --to '2h ago' --dry-run";

#[derive(clap::Subcommand)]
pub enum GroupCommand {
    /// List the consumer groups
    #[command(alias = "ls", after_help = "Examples:\n  ringmq group list --json")]
    List,
    /// Show a group's members, offsets and lag
    #[command(after_help = "\
Examples:
  ringmq group describe billing
  ringmq group describe billing --json | jq .lag")]
    Describe { name: String },
    /// Move the offsets of a group that has no members
    #[command(after_help = format!("\
Examples:
  ringmq group reset billing --to start
  ringmq group reset billing --to '2026-03-01 14:30' --dry-run
  ringmq group reset billing --to 1500 --topic orders --partition 2\n\n{}", when::HELP))]
    Reset {
        name: String,
        /// Where the group goes on from
        #[arg(long, value_name = "start|end|OFFSET|TIME", value_parser = when::parse_point)]
        #[arg(allow_hyphen_values = true)]
        to: Point,
        /// Only these topics [default: all that the group has offsets in]
        #[arg(long, short, value_name = "TOPIC,...", value_delimiter = ',')]
        topic: Vec<String>,
        /// Only these partitions
        #[arg(long, short, value_name = "N,...", value_delimiter = ',')]
        partition: Vec<i32>,
        /// Show the new offsets, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete a group that has no members, and its offsets
    #[command(alias = "rm", after_help = "Examples:\n  ringmq group delete billing --yes")]
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl GroupCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        let client = &mut session.client;
        match self {
            Self::List => {
                let groups: Vec<GroupSummary> = client.get("groups")?;
                let row = |group: &GroupSummary| {
                    let GroupSummary { name, group_protocol, state, protocol_type, members } =
                        group;
                    let (members, kind) = (members.to_string(), or_dash(protocol_type));
                    [name.clone(), state.clone(), members, kind, group_protocol.clone()]
                };
                let titles = ["NAME", "STATE", "MEMBERS", "TYPE", "PROTOCOL"];
                session.show(&groups, |it| titled_table(titles, it.iter().map(row)))
            }
            Self::Describe { name } => {
                let group = client.get(&group_path(&name))?;
                session.show(&group, describe)
            }
            Self::Reset { name, to, topic, partition, dry_run } => {
                let (topics, partitions) = (or_all(topic), or_all(partition));
                let request = ResetGroup { to, topics, partitions, dry_run };
                let moved: Vec<MovedOffset> =
                    client.post(&format!("{}/reset", group_path(&name)), &request)?;
                let note = if dry_run { DRY_RUN_NOTE } else { "" };
                session.show(&moved, |moved| moves(moved) + note)
            }
            Self::Delete { name, consent } => {
                let group: GroupDetail = client.get(&group_path(&name))?;
                let offsets = group.partitions.iter().filter_map(|it| it.committed).count();
                let offsets = counted(offsets as i64, "committed offset");
                consent.ask(&format!("Delete group {name} and its {offsets}?"))?;
                let deleted: Deleted = client.delete(&group_path(&name))?;
                session.show(&deleted, |_| format!("Deleted group {}.\n", escape(&name)))
            }
        }
    }
}

fn moves(moved: &[MovedOffset]) -> String {
    let row = |MovedOffset { topic, partition, previous, offset }: &MovedOffset| {
        [topic.clone(), partition.to_string(), cell(*previous), offset.to_string()]
    };
    titled_table(["TOPIC", "PARTITION", "PREVIOUS", "NEW"], moved.iter().map(row))
}

fn describe(group: &GroupDetail) -> String {
    let GroupDetail { name, state, protocol, lag, members, partitions, warnings, .. } = group;
    let count = counted(members.len() as i64, "member");
    let protocol = protocol.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let lag = match partitions.iter().all(|partition| partition.end.is_some()) {
        true => lag.to_string(),
        false => format!("at least {lag}"),
    };
    let mut text = escape(&format!("Group {name}: {state}, {count}{protocol}, lag {lag}")) + "\n";
    for warning in warnings {
        text += &format!("Warning: {}.\n", escape(warning));
    }
    if !members.is_empty() {
        let titles = ["MEMBER", "INSTANCE", "CLIENT", "HOST", "ASSIGNED"];
        text += &format!("\n{}", titled_table(titles, members.iter().map(member_row)));
    }
    if !partitions.is_empty() {
        let titles = ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"];
        text += &format!("\n{}", titled_table(titles, partitions.iter().map(partition_row)));
    }
    text
}

fn member_row(Member { id, instance_id, client_id, host, assignment }: &Member) -> [String; 5] {
    let topics = assignment.iter().flatten().map(|(topic, partitions)| {
        let partitions: Vec<_> = partitions.iter().map(i32::to_string).collect();
        format!("{topic}:{}", partitions.join(","))
    });
    let assigned = or_dash(&topics.collect::<Vec<_>>().join(" "));
    [id.clone(), cell(instance_id.as_ref()), or_dash(client_id), or_dash(host), assigned]
}

fn partition_row(row: &GroupPartition) -> [String; 6] {
    let GroupPartition { topic, partition, committed, end, lag, member, .. } = row;
    let end = end.map_or("unavailable".to_owned(), |end| end.to_string());
    [topic.clone(), partition.to_string(), cell(*committed), end, cell(*lag), cell(member.as_ref())]
}
