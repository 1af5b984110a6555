//! `ringmq consume`: a line of standard output for each message.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IsTerminal, Write};

use super::client::{Client, ClientError, group_path, topic_path};
use super::produce::parse_separator;
use super::session::{Outcome, Session, or_all};
use super::{terminal, when};
use crate::admin::model::{
    Code, Commit, Fetch, Fetched, FindOffsets, FoundOffset, GroupDetail, MAX_RECORDS, Payload,
    Point, Position, Record,
};

use crate::broker::filter::{Filter, FilterError};

/// New partitions are noticed between fetches.
const WAIT_MS: u64 = 2000;

const EXAMPLES: &str = "\
Examples:
  ringmq consume orders --count 10
  ringmq consume orders --from end --json
  ringmq consume orders --from '10m ago' --to-end --key-separator '\\t' > recent.tsv
  ringmq consume orders --filter \"TAGS = 'paid' AND amount > 100\"
  ringmq consume orders --group export --to-end >> orders.txt";

#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", when::HELP))]
#[group(skip)]
pub struct Consume {
    /// The topic to read
    topic: String,
    /// Where to begin in each partition; with --group, in those that it has no offset for
    #[arg(long, value_name = "start|end|OFFSET|TIME", default_value = "start")]
    #[arg(value_parser = when::parse_point, allow_hyphen_values = true)]
    from: Point,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N", allow_negative_numbers = true)]
    count: Option<usize>,
    /// Stop at the last message that is there now, instead of waiting for more
    #[arg(long, short = 'e')]
    to_end: bool,
    /// Only these partitions
    #[arg(long, short, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Begin at this group's offsets, and commit what has been printed
    #[arg(long, short)]
    group: Option<String>,
    /// Only messages whose headers satisfy this, in RocketMQ's SQL92
    #[arg(long, short, value_name = "SQL92", allow_hyphen_values = true, value_parser = check_filter)]
    filter: Option<String>,
    /// Print each key, and this, before the value; \t is a tab
    #[arg(long, short = 's', value_name = "TEXT", value_parser = parse_separator)]
    key_separator: Option<String>,
}

fn check_filter(text: &str) -> Result<String, FilterError> {
    Filter::strict_sql(text).map(|_| text.to_owned())
}

impl Consume {
    pub fn run(self, mut session: Session) -> Outcome {
        let (client, json) = (&mut session.client, session.json);
        let found = self.find(client, self.from, or_all(self.partition.clone()))?;
        let mut positions = self.starting_positions(client, &found)?;
        let ends: BTreeMap<_, _> = found.iter().map(|at| (at.partition, at.end)).collect();
        let end_of = |partition| if self.to_end { ends[&partition] } else { i64::MAX };
        let mut left = self.count.unwrap_or(usize::MAX);
        // A group that begins at the end must not skip what arrives before its next run.
        self.commit(client, positions.clone())?;
        loop {
            positions.retain(|at| at.offset < end_of(at.partition));
            if left == 0 || positions.is_empty() {
                return Ok(());
            }
            let mut fetched = self.fetch(client, &mut positions, left)?;
            fetched.records.retain(|record| record.offset < end_of(record.partition));
            fetched
                .positions
                .iter_mut()
                .for_each(|at| at.offset = at.offset.min(end_of(at.partition)));
            match self.print(&fetched.records, json) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                Err(error) => return Err(format!("cannot write the output: {error}").into()),
                Ok(()) => left = left.saturating_sub(fetched.records.len()),
            }
            let moved = fetched.positions.iter().zip(&positions).filter(|(new, old)| new != old);
            self.commit(client, moved.map(|(new, _)| *new).collect())?;

            positions = fetched.positions;
            // The first is served first, so each takes its turn there.
            let turn = positions.len().min(1);
            positions.rotate_left(turn);
            if self.partition.is_empty() && !self.to_end {
                let added = positions.len() as i32..fetched.partitions as i32;
                positions.extend(added.map(|partition| Position { partition, offset: 0 }));
            }
        }
    }

    fn find(
        &self,
        client: &mut Client,
        at: Point,
        partitions: Option<Vec<i32>>,
    ) -> Result<Vec<FoundOffset>, ClientError> {
        client
            .post(&format!("{}/offsets", topic_path(&self.topic)), &FindOffsets { at, partitions })
    }

    fn starting_positions(
        &self,
        client: &mut Client,
        found: &[FoundOffset],
    ) -> Outcome<Vec<Position>> {
        let last = found.iter().map(|at| at.end).max().unwrap_or(0);
        if let Point::Offset(offset) = self.from
            && offset > last
        {
            return Err(format!("offset {offset} is beyond the end, which is {last}").into());
        }
        let committed = self.committed(client)?;
        if !committed.is_empty() && self.from != Point::Start {
            terminal::note("The group's offsets come before --from; `group reset` moves them.");
        }
        let position = |&FoundOffset { partition, offset, end, .. }: &FoundOffset| {
            let wanted = match self.from {
                Point::Offset(wanted) => wanted,
                _ => offset,
            };
            Position { partition, offset: end.min(*committed.get(&partition).unwrap_or(&wanted)) }
        };
        Ok(found.iter().map(position).collect())
    }

    fn committed(&self, client: &mut Client) -> Outcome<BTreeMap<i32, i64>> {
        let Some(group) = &self.group else { return Ok(BTreeMap::new()) };
        let partitions = match client.get::<GroupDetail>(&group_path(group)) {
            Err(error) if error.is(Code::UnknownGroup) => Vec::new(),
            outcome => outcome?.partitions,
        };
        let ours = partitions.iter().filter(|it| it.topic == self.topic);
        Ok(ours.filter_map(|it| Some((it.partition, it.committed?))).collect())
    }

    fn commit(&self, client: &mut Client, positions: Vec<Position>) -> Outcome {
        if let Some(group) = self.group.as_ref().filter(|_| !positions.is_empty()) {
            let path = format!("{}/commit", group_path(group));
            let commit = Commit { topic: self.topic.clone(), positions };
            client.post_repeatable::<Commit>(&path, &commit)?;
        }
        Ok(())
    }

    /// Moves `positions` past messages that have been deleted.
    fn fetch(
        &self,
        client: &mut Client,
        positions: &mut [Position],
        left: usize,
    ) -> Outcome<Fetched> {
        let path = format!("{}/fetch", topic_path(&self.topic));
        let wait_ms = if self.to_end { 0 } else { WAIT_MS };
        let max_records = Some(left.min(MAX_RECORDS));
        loop {
            let request = Fetch {
                positions: positions.to_vec(),
                max_records,
                wait_ms,
                filter: self.filter.clone(),
            };
            let error = match client.post_repeatable(&path, &request) {
                Err(error) if error.is(Code::OffsetOutOfRange) => error,
                outcome => return Ok(outcome?),
            };
            let partitions = positions.iter().map(|at| at.partition).collect();
            let starts = self.find(client, Point::Start, Some(partitions))?;
            for (Position { partition, offset }, found) in positions.iter_mut().zip(starts) {
                if *offset < found.start {
                    let gone = format!("offsets {offset} to {}", found.start - 1);
                    terminal::note(&format!("Partition {partition} no longer has {gone}."));
                    *offset = found.start;
                }
            }
            if *positions == *request.positions {
                return Err(error.into());
            }
        }
    }

    fn print(&self, records: &[Record], json: bool) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        let is_terminal = stdout.is_terminal();
        let put = |text: &mut Vec<u8>, field: &Option<Payload>| match field {
            Some(Payload(bytes)) if is_terminal => {
                text.extend_from_slice(terminal::escape_bytes(bytes).as_bytes());
            }
            Some(Payload(bytes)) => text.extend_from_slice(bytes),
            None => {}
        };
        let mut text = Vec::new();
        for record in records {
            if json {
                text.extend_from_slice(terminal::json_line(record)?.as_bytes());
                continue;
            }
            if let Some(separator) = &self.key_separator {
                put(&mut text, &record.key);
                text.extend_from_slice(separator.as_bytes());
            }
            put(&mut text, &record.value);
            text.push(b'\n');
        }
        stdout.write_all(&text)?;
        stdout.flush()
    }
}
