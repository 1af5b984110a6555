//! `ringmq produce`: a message for each line of standard input.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::json;

use super::client::{Client, ClientError, topic_path};
use super::lines::{Lines, Next};
use super::session::{Outcome, Session, parse_pair};
use super::terminal::{self, counted};
use crate::admin::model::{self, ApiError, Header, MAX_RECORDS, NewRecord, Payload, Produced};

/// How long a line waits for company.
const LINGER: Duration = Duration::from_millis(5);
/// JSON makes a byte at most six, so this fits in the 2MiB that every node takes.
const REQUEST_BYTES: usize = 320 << 10;
/// The JSON around a record or a header, at the same rate.
const ITEM_BYTES: usize = 10;

const EXAMPLES: &str = "\
Examples:
  echo hello | ringmq produce greetings
  ringmq produce orders --key-separator '\\t' --header source=import < orders.tsv
  ringmq produce prices --key-separator = --tombstones <<< 'discontinued='

A key goes to the same partition as with Kafka's Java producer.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
#[group(skip)]
pub struct Produce {
    /// Created if it is missing, unless the node forbids that
    topic: String,
    /// The key of every message
    #[arg(long, short, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Split each line into key and value where this first occurs; \t is a tab
    #[arg(long, short = 's', value_name = "TEXT", value_parser = parse_separator)]
    key_separator: Option<String>,
    /// Send everything to this partition
    #[arg(long, short, value_name = "N")]
    partition: Option<i32>,
    /// A header for every message; repeatable
    #[arg(long, short = 'H', value_name = "KEY=VALUE", value_parser = parse_pair)]
    header: Vec<(String, String)>,
    /// Send empty values as null, which deletes their keys from a compacted topic
    #[arg(long)]
    tombstones: bool,
    /// Keep the carriage returns that end lines, and a byte-order mark
    #[arg(long)]
    raw: bool,
}

pub fn parse_separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it cannot be empty") } else { Ok(text.replace("\\t", "\t")) }
}

fn text(text: &str) -> Payload {
    Payload(Bytes::copy_from_slice(text.as_bytes()))
}

fn find(separator: &str, line: &[u8]) -> Option<usize> {
    line.windows(separator.len()).position(|window| window == separator.as_bytes())
}

impl Produce {
    pub fn run(self, mut session: Session) -> Outcome {
        let path = format!("{}/records", topic_path(&self.topic));
        let batch = model::Produce { records: Vec::new() };
        // A wrong address or name is reported before anybody types.
        session.client.post::<Produced>(&path, &batch)?;
        let is_typed = io::stdin().is_terminal();
        if is_typed {
            terminal::note("Each line is a message. Ctrl-D ends.");
        }
        let client = &mut session.client;
        let mut sender =
            Sender { client, path, batch, lines: Vec::new(), bytes: 0, stored: 0, in_doubt: 0 };
        let outcome = self.send_input(&mut sender);
        let Sender { stored, in_doubt, .. } = sender;
        if session.json {
            terminal::print(&terminal::json_line(&json!({ "stored": stored }))?)?;
        }
        let stored = format!("Stored {}", counted(stored as i64, "message"));
        match (outcome, in_doubt) {
            (Err(error), 0) => Err(format!("{error}\n{stored}.").into()),
            (Err(error), _) => {
                Err(format!("{error}\n{stored}; {in_doubt} more may have been stored.").into())
            }
            (Ok(()), _) => {
                if !session.json && io::stderr().is_terminal() {
                    terminal::note(&format!("{stored} in {}.", self.topic));
                }
                Ok(())
            }
        }
    }

    /// Every line before a bad one is stored.
    fn send_input(&self, sender: &mut Sender<'_>) -> Outcome {
        let mut lines = Lines::new(io::stdin().as_fd().try_clone_to_owned()?.into(), self.raw);
        let (mut number, mut deadline) = (1, None);
        loop {
            let record = match lines.next(deadline) {
                Ok(Next::Line(line)) if self.is_padding(&line) => {
                    number += 1;
                    continue;
                }
                Ok(Next::Line(line)) => self.record(line.into()),
                Ok(Next::NotYet) => {
                    deadline = None;
                    sender.flush()?;
                    continue;
                }
                Ok(Next::End) => return sender.flush(),
                Err(error) => Err(format!("cannot read the input: {error}")),
            };
            match record {
                Ok(record) => sender.push(number, record)?,
                Err(reason) => {
                    sender.flush()?;
                    return Err(format!("line {number}: {reason}").into());
                }
            }
            number += 1;
            if sender.batch.records.len() == 1 {
                deadline = Some(Instant::now() + LINGER);
            }
        }
    }

    /// Where lines have keys, a blank one without the separator is no message.
    fn is_padding(&self, line: &[u8]) -> bool {
        line.trim_ascii().is_empty()
            && self.key_separator.as_ref().is_some_and(|it| find(it, line).is_none())
    }

    fn record(&self, line: Bytes) -> Result<NewRecord, String> {
        let (key, value) = match &self.key_separator {
            None => (self.key.as_deref().map(text), line),
            Some(separator) => {
                let at = find(separator, &line);
                let at = at.ok_or_else(|| format!("the key separator {separator:?} is missing"))?;
                (Some(Payload(line.slice(..at))), line.slice(at + separator.len()..))
            }
        };
        let value = (!self.tombstones || !value.is_empty()).then_some(Payload(value));
        let header =
            |(key, value): &(String, String)| Header { key: text(key), value: Some(text(value)) };
        let headers = self.header.iter().map(header).collect();
        Ok(NewRecord { partition: self.partition, timestamp: None, key, value, headers })
    }
}

/// Sends one request at a time, which keeps the order of the lines.
struct Sender<'a> {
    client: &'a mut Client,
    path: String,
    batch: model::Produce,
    /// The number of each record's line.
    lines: Vec<usize>,
    bytes: usize,
    stored: usize,
    in_doubt: usize,
}

impl Sender<'_> {
    fn push(&mut self, line: usize, record: NewRecord) -> Outcome {
        let size = |field: &Option<Payload>| field.as_ref().map_or(0, |payload| payload.0.len());
        let headers = record.headers.iter().map(|it| ITEM_BYTES + it.key.0.len() + size(&it.value));
        let bytes = ITEM_BYTES + size(&record.key) + size(&record.value) + headers.sum::<usize>();
        if self.bytes + bytes > REQUEST_BYTES || self.batch.records.len() == MAX_RECORDS {
            self.flush()?;
        }
        self.batch.records.push(record);
        self.lines.push(line);
        self.bytes += bytes;
        Ok(())
    }

    fn flush(&mut self) -> Outcome {
        let count = self.batch.records.len();
        if count == 0 {
            return Ok(());
        }
        match self.client.post::<Produced>(&self.path, &self.batch) {
            Ok(produced) => {
                self.stored += produced.stored;
                self.batch.records.clear();
                self.lines.clear();
                self.bytes = 0;
                Ok(())
            }
            Err(ClientError::Refused(ApiError { record: Some(bad), message, .. }))
                if bad < count =>
            {
                let line = self.lines[bad];
                self.batch.records.truncate(bad);
                self.flush()?;
                Err(format!("line {line}: {message}").into())
            }
            Err(error) => {
                let (line, last) = (self.lines[0], self.lines[count - 1]);
                let stored = match &error {
                    ClientError::Refused(refusal) => refusal.stored.unwrap_or(0),
                    _ => 0,
                };
                self.stored += stored;
                self.in_doubt = if error.leaves_doubt() { count.saturating_sub(stored) } else { 0 };
                Err(match count {
                    1 => format!("line {line}: {error}").into(),
                    _ => format!("lines {line} to {last}: {error}").into(),
                })
            }
        }
    }
}
