//! `node.toml`: which logs a node has, and where. Each data directory has one, so that the others
//! can tell when it is gone. Without them, a log that was lost would be made anew, empty.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ringmq_log::format::{Newer, VERSION};
use serde::{Deserialize, Serialize};

use super::StartError;

pub(super) const RECORD: &str = "node.toml";
/// Far more than a node is ever given.
const MAX_LOGS: u32 = 1 << 16;

/// Names a log's directory. It is never used twice on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LogNumber(u32);

impl LogNumber {
    pub fn parse(name: &str) -> Option<Self> {
        let number = Self(name.strip_prefix("log-")?.parse().ok()?);
        (number.0 < MAX_LOGS && number.to_string() == name).then_some(number)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for LogNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "log-{}", self.0)
    }
}

/// One directory's file. An empty one is valid: it says that the directory is meant to be used.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    format: u32,
    /// Each number below this is a log in this directory, unless it is given up or elsewhere.
    logs: LogNumber,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    given_up: BTreeSet<LogNumber>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    failed: BTreeSet<LogNumber>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    elsewhere: BTreeMap<String, BTreeSet<LogNumber>>,
}

/// All that a record of any release is sure to have.
#[derive(Deserialize)]
struct Stamp {
    format: u32,
}

/// What the records of all directories add up to.
#[derive(Default)]
pub(super) struct Roster {
    pub next: LogNumber,
    /// The absolute path of each log's data directory.
    pub homes: BTreeMap<LogNumber, PathBuf>,
    /// The logs that could not be opened at the last start.
    pub failed: BTreeSet<LogNumber>,
}

impl Record {
    pub fn read(directory: &Path) -> Result<Option<Self>, StartError> {
        let path = directory.join(RECORD);
        let text = match fs::read(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(source) => return Err(StartError::DataDirectory { path, source }),
        };
        if let Ok(Stamp { format }) = toml::from_slice(&text)
            && let Err(newer) = Newer::check("the file", format)
        {
            return Err(StartError::TooNew { path, newer });
        }
        let reason = match toml::from_slice::<Self>(&text) {
            Ok(record) if record.logs.0 <= MAX_LOGS => return Ok(Some(record)),
            Ok(_) => "it counts more logs than a node can have".to_owned(),
            Err(error) => error.message().to_owned(),
        };
        Err(StartError::Identity { path, reason })
    }

    pub fn write(&self, directory: &Path) -> io::Result<()> {
        let draft = directory.join(format!("{RECORD}.new"));
        let mut file = File::create(&draft)?;
        file.write_all(toml::to_string(self).map_err(io::Error::other)?.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, directory.join(RECORD))?;
        File::open(directory)?.sync_all()
    }
}

impl Roster {
    /// Takes each record with the absolute path of its directory. That of a directory which has
    /// been offline knows less than the others.
    pub fn new(records: &[(&Path, &Record)]) -> Self {
        let mut roster = Self::default();
        for (_, record) in records {
            roster.next = roster.next.max(record.logs);
            roster.failed.extend(&record.failed);
            for (home, logs) in &record.elsewhere {
                roster.homes.extend(logs.iter().map(|log| (*log, home.into())));
            }
        }
        for (home, record) in records {
            let is_own = |log: &LogNumber| !record.elsewhere.values().any(|it| it.contains(log));
            let own = (0..record.logs.0).map(LogNumber).filter(is_own);
            roster.homes.extend(own.map(|log| (log, home.to_path_buf())));
        }
        roster.homes.retain(|log, _| !records.iter().any(|(_, it)| it.given_up.contains(log)));
        roster
    }

    pub fn record_for(&self, directory: &Path) -> Record {
        let mut elsewhere: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (log, home) in self.homes.iter().filter(|(_, home)| *home != directory) {
            elsewhere.entry(home.display().to_string()).or_default().insert(*log);
        }
        let numbers = (0..self.next.0).map(LogNumber);
        let given_up = numbers.filter(|log| !self.homes.contains_key(log)).collect();
        Record {
            format: VERSION.into(),
            logs: self.next,
            given_up,
            failed: self.failed.clone(),
            elsewhere,
        }
    }
}
