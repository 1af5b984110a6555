//! `ringmq query`: the messages with one key.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::client::topic_path;
use super::session::{Outcome, Session, or_all};
use super::{terminal, when};
use crate::admin::model::{KeyQuery, Matches, Payload, Record};

const EXAMPLES: &str = "\
Examples:
  ringmq query orders --key customer-42
  ringmq query orders --key customer-42 --from yesterday --to '1h ago' --json";

#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", when::HELP))]
#[command(group = clap::ArgGroup::new("any_key").required(true))]
#[group(skip)]
pub struct Query {
    /// The topic to search
    topic: String,
    /// The whole key; for a RocketMQ message, also one of its keys or its unique key
    #[arg(long, short, group = "any_key", allow_negative_numbers = true)]
    key: Option<OsString>,
    /// The whole key, if it is binary
    #[arg(long, value_name = "BASE64", group = "any_key", value_parser = Payload::from_base64)]
    key_base64: Option<Payload>,
    /// Nothing older than this
    #[arg(long, value_name = "TIME", value_parser = parse_bound, allow_hyphen_values = true)]
    from: Option<i64>,
    /// Nothing newer than this
    #[arg(long, value_name = "TIME", value_parser = parse_bound, allow_hyphen_values = true)]
    to: Option<i64>,
    /// Only these partitions
    #[arg(long, short, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
    /// The most messages to show, up to 1000
    #[arg(long, short = 'n', alias = "count", value_name = "N", default_value_t = 100)]
    limit: usize,
}

fn parse_bound(text: &str) -> Result<i64, String> {
    match text {
        "start" => Ok(i64::MIN),
        "end" => Ok(i64::MAX),
        _ => when::parse_time(text),
    }
}

impl Query {
    pub fn run(self, mut session: Session) -> Outcome {
        let Self { topic, key, key_base64, from, to, partition, limit } = self;
        let key = key_base64.unwrap_or_else(|| Payload(key.unwrap_or_default().into_vec().into()));
        let query = KeyQuery { key, from, to, partitions: or_all(partition), limit: Some(limit) };
        let Matches { records, truncated } =
            session.client.post(&format!("{}/query", topic_path(&topic)), &query)?;
        if session.json {
            let lines: Result<String, _> = records.iter().map(terminal::json_line).collect();
            terminal::print(&lines?)?;
        } else if records.is_empty() {
            terminal::note("No message matches.");
        } else {
            let titles = ["TIME", "PARTITION", "OFFSET", "VALUE"];
            terminal::print(&terminal::titled_table(titles, records.iter().map(row)))?;
        }
        if truncated {
            terminal::note("Older messages match too; set --to, or raise --limit.");
        }
        Ok(())
    }
}

fn row(Record { partition, offset, timestamp, value, .. }: &Record) -> [String; 4] {
    let value = value.as_ref().map_or("(null)".into(), |value| terminal::escape_bytes(&value.0));
    [when::show_time(*timestamp), partition.to_string(), offset.to_string(), value]
}
