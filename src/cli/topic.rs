//! `ringmq topic`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::client::topic_path;
use super::session::{Consent, Outcome, Session, or_all, parse_pair};
use super::terminal::{cell, counted, escape, listed, rounded_size, titled_table};
use super::when;
use crate::admin::model::{
    AlterTopic, CreateTopic, DeleteRecords, Deleted, FindOffsets, FoundOffset, Partition,
    Placement, Point, Position, Setting, TopicDetail, TopicSummary,
};
use crate::config::show_duration;

pub const EXAMPLES: &str = "\
Examples:
  ringmq topic create orders --partitions 6 --set retention.ms=7d
  ringmq topic list
  ringmq topic describe orders --json";

#[derive(clap::Subcommand)]
pub enum TopicCommand {
    /// Create a topic
    #[command(
        allow_negative_numbers = true,
        after_help = "\
Examples:
  ringmq topic create orders --partitions 6 --set retention.ms=7d --set retention.bytes=1.5GiB
  ringmq topic create prices --set cleanup.policy=compact"
    )]
    Create {
        name: String,
        /// How many partitions [default: the node's num.partitions]
        #[arg(long, short, value_name = "N")]
        partitions: Option<i32>,
        /// How many copies of each partition [default: 3, or as many as there are nodes]
        #[arg(long, short, value_name = "N")]
        replicas: Option<i16>,
        /// A topic setting; repeatable
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
        set: Vec<(String, String)>,
    },
    /// List the topics, with their sizes
    #[command(
        alias = "ls",
        after_help = "\
Examples:
  ringmq topic list
  ringmq topic list --json | jq -r '.[].name'"
    )]
    List {
        /// Include the node's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions and settings
    #[command(after_help = "Examples:\n  ringmq topic describe orders")]
    Describe { name: String },
    /// Change a topic's settings, or add partitions
    #[command(
        allow_negative_numbers = true,
        after_help = "\
Examples:
  ringmq topic alter orders --set retention.ms=30d --unset retention.bytes
  ringmq topic alter orders --partitions 12"
    )]
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        name: String,
        /// The new total, which changes the partition that a key goes to
        #[arg(long, short, value_name = "N", group = "change")]
        partitions: Option<i32>,
        /// A topic setting; repeatable
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair, group = "change")]
        set: Vec<(String, String)>,
        /// Go back to the node's value of a setting; repeatable
        #[arg(long, value_name = "KEY", group = "change")]
        unset: Vec<String>,
    },
    /// Delete a topic and its messages
    #[command(alias = "rm", after_help = "Examples:\n  ringmq topic delete orders --yes")]
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a topic's oldest messages
    #[command(after_help = format!("\
Examples:
  ringmq topic trim orders --before '3d ago'
  ringmq topic trim orders --before 1500 --partition 2\n\n{}", when::HELP))]
    Trim {
        name: String,
        /// The first message to keep
        #[arg(long, value_name = "end|OFFSET|TIME", value_parser = when::parse_point)]
        #[arg(allow_hyphen_values = true)]
        before: Point,
        /// Only these partitions
        #[arg(long, short, value_name = "N,...", value_delimiter = ',')]
        partition: Vec<i32>,
        #[command(flatten)]
        consent: Consent,
    },
}

impl TopicCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        let client = &mut session.client;
        match self {
            Self::Create { name, partitions, replicas, set } => {
                let request = CreateTopic { name, partitions, replicas, settings: once_each(set)? };
                let topic: TopicDetail = client.post("topics", &request)?;
                session.show(&topic, |topic| changed("Created", topic))
            }
            Self::List { internal } => {
                let mut topics: Vec<TopicSummary> = client.get("topics")?;
                topics.retain(|topic| internal || !topic.internal);
                session.show(&topics, |topics| list(topics))
            }
            Self::Describe { name } => {
                let topic = client.get(&topic_path(&name))?;
                session.show(&topic, describe)
            }
            Self::Alter { name, partitions, set, unset } => {
                let set = set.into_iter().map(|(key, value)| (key, Some(value)));
                let settings = once_each(set.chain(unset.into_iter().map(|key| (key, None))))?;
                let topic =
                    client.patch(&topic_path(&name), &AlterTopic { partitions, settings })?;
                session.show(&topic, |topic| changed("Altered", topic))
            }
            Self::Delete { name, consent } => {
                let topic: TopicDetail = client.get(&topic_path(&name))?;
                let counts = topic.partitions.iter().map(|it| Some(it.end? - it.start?));
                let messages = counts.sum::<Option<i64>>();
                let messages = messages.map_or("messages".to_owned(), |it| counted(it, "message"));
                consent.ask(&format!("Delete topic {name} and its {messages}?"))?;
                let deleted: Deleted = client.delete(&topic_path(&name))?;
                session.show(&deleted, |_| format!("Deleted topic {}.\n", escape(&name)))
            }
            Self::Trim { name, before, partition, consent } => {
                let (path, partitions) = (topic_path(&name), or_all(partition));
                let question = FindOffsets { at: before, partitions };
                let found: Vec<FoundOffset> = client.post(&format!("{path}/offsets"), &question)?;
                let messages = found.iter().map(|at| at.offset - at.start).sum::<i64>();
                consent.ask(&format!("Delete {} from {name}?", counted(messages, "message")))?;
                // What was agreed to is deleted, not what has arrived while the question was open.
                let mut cuts = BTreeMap::<i64, Vec<i32>>::new();
                for at in &found {
                    let offset = if let Point::Offset(given) = before { given } else { at.offset };
                    cuts.entry(offset).or_default().push(at.partition);
                }
                let mut starts = Vec::<Position>::new();
                for (offset, partitions) in cuts {
                    let request = DeleteRecords {
                        before: Point::Offset(offset),
                        partitions: Some(partitions),
                    };
                    let cut: Vec<Position> =
                        client.post(&format!("{path}/delete-records"), &request)?;
                    starts.extend(cut);
                }
                starts.sort_by_key(|start| start.partition);
                let row = |at: &Position| [at.partition.to_string(), at.offset.to_string()];
                session.show(&starts, |it| titled_table(["PARTITION", "START"], it.iter().map(row)))
            }
        }
    }
}

fn once_each<V>(pairs: impl IntoIterator<Item = (String, V)>) -> Outcome<BTreeMap<String, V>> {
    let mut settings = BTreeMap::new();
    for (key, value) in pairs {
        if settings.insert(key.clone(), value).is_some() {
            return Err(format!("the setting {key:?} is given twice").into());
        }
    }
    Ok(settings)
}

fn changed(verb: &str, topic: &TopicDetail) -> String {
    let own = topic.settings.iter().filter(|setting| setting.source == "topic");
    let own: String =
        own.map(|setting| format!(", {}={}", setting.key, readable(setting))).collect();
    let partitions = counted(topic.partitions.len() as i64, "partition");
    escape(&format!("{verb} topic {}: {partitions}{own}.", topic.name)) + "\n"
}

fn list(topics: &[TopicSummary]) -> String {
    let row = |TopicSummary { name, partitions, messages, bytes, .. }: &TopicSummary| {
        [name.clone(), partitions.to_string(), messages.to_string(), rounded_size(*bytes)]
    };
    let gap = |TopicSummary { name, unavailable, .. }: &TopicSummary| {
        let partitions = counted(*unavailable as i64, "unavailable partition");
        escape(&format!("The figures of {name} lack {partitions}.")) + "\n"
    };
    let gaps: String = topics.iter().filter(|topic| topic.unavailable > 0).map(gap).collect();
    titled_table(["NAME", "PARTITIONS", "MESSAGES", "SIZE"], topics.iter().map(row)) + &gaps
}

fn partition_row(
    Partition { partition, placement, start, end, bytes, .. }: &Partition,
) -> [String; 7] {
    let Placement { leader, replicas, in_sync } = placement;
    let (partition, size) = (partition.to_string(), cell(bytes.map(rounded_size)));
    [partition, cell(*start), cell(*end), size, cell(*leader), listed(replicas), listed(in_sync)]
}

fn describe(topic: &TopicDetail) -> String {
    let titles = ["PARTITION", "START", "END", "SIZE", "LEADER", "REPLICAS", "IN-SYNC"];
    let gap = |Partition { partition, error, .. }: &Partition| {
        Some(escape(&format!("Partition {partition} is unavailable: {}.", error.as_ref()?)) + "\n")
    };
    let gaps: String = topic.partitions.iter().filter_map(gap).collect();
    let settings = topic.settings.iter().filter(|it| it.has_effect || it.source == "topic");
    let settings = settings.map(|it| [it.key.clone(), readable(it), it.source.clone()]);
    format!(
        "{}\n\n{}\n{}",
        escape(&format!("Topic {}, id {}", topic.name, topic.id)),
        titled_table(titles, topic.partitions.iter().map(partition_row)) + &gaps,
        titled_table(["SETTING", "VALUE", "SOURCE"], settings),
    )
}

/// The value as Kafka spells it, and in words where that is a long number.
fn readable(Setting { key, value, has_effect, .. }: &Setting) -> String {
    let words = match (value.parse::<i64>(), key.rsplit('.').next()) {
        _ if !has_effect => "no effect".to_owned(),
        (Ok(-1 | i64::MAX), Some("ms" | "bytes")) => "unlimited".to_owned(),
        (Ok(millis @ 1000..), Some("ms")) => show_duration(Duration::from_millis(millis as u64)),
        (Ok(bytes @ 1024..), Some("bytes")) => rounded_size(bytes as u64),
        _ => return value.clone(),
    };
    format!("{value} ({words})")
}
