//! One data directory: its lock, and the logs in it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::StartError;
use super::record::{LogNumber, RECORD, Record, Roster};

const LOCK: &str = "lock";
const PROBE: &str = "probe";

/// A data directory that this process has to itself.
pub(super) struct DataDirectory {
    /// As the settings have it.
    pub path: PathBuf,
    pub absolute: PathBuf,
    pub record: Option<Record>,
    /// Those that were there at the start.
    pub logs: Vec<LogNumber>,
    _lock: File,
}

pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> StartError {
    |source| StartError::DataDirectory { path: path.to_owned(), source }
}

/// Creates a directory and those above it, durably.
pub(super) fn create(path: &Path) -> Result<(), StartError> {
    let absolute = std::path::absolute(path).map_err(at(path))?;
    let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(path).map_err(at(path))?;
    for parent in absolute.ancestors().skip(1).take(missing) {
        File::open(parent).and_then(|parent| parent.sync_all()).map_err(at(parent))?;
    }
    Ok(())
}

/// Fails unless files can be made in the directory. A full one passes, as it can still be read.
pub(super) fn check_writable(directory: &Path) -> Result<(), StartError> {
    let probe = directory.join(PROBE);
    match File::create(&probe).and_then(|_| fs::remove_file(&probe)) {
        Err(error) if !is_lack_of_room(&error) => Err(at(directory)(error)),
        _ => Ok(()),
    }
}

fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl DataDirectory {
    /// Whether no node has used it. A mount point without its disk looks the same.
    pub fn is_blank(path: &Path) -> bool {
        let has_no_logs = match list_logs(path) {
            Ok(logs) => logs.is_empty(),
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        has_no_logs && path.join(RECORD).try_exists().is_ok_and(|exists| !exists)
    }

    /// Creates the directory if it is missing, and locks it.
    pub fn lock(path: &Path) -> Result<Self, StartError> {
        create(path)?;
        let _lock = lock(path)?;
        check_writable(path)?;
        Ok(Self {
            path: path.to_owned(),
            absolute: std::path::absolute(path).map_err(at(path))?,
            record: Record::read(path)?,
            logs: list_logs(path).map_err(at(path))?,
            _lock,
        })
    }

    pub fn store(&mut self, roster: &Roster) -> Result<(), StartError> {
        let record = roster.record_for(&self.absolute);
        if self.record.as_ref() != Some(&record) {
            record.write(&self.path).map_err(at(&self.path.join(RECORD)))?;
            self.record = Some(record);
        }
        Ok(())
    }
}

pub(super) fn lock(path: &Path) -> Result<File, StartError> {
    let lock_path = path.join(LOCK);
    let lock = File::options().append(true).create(true).open(&lock_path);
    let mut lock = lock.map_err(at(&lock_path))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(at(&lock_path)(error)),
        Err(TryLockError::WouldBlock) => {
            let pid = fs::read_to_string(&lock_path).ok().and_then(|text| text.parse::<u32>().ok());
            let holder = pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
            return Err(StartError::Locked { path: path.to_owned(), holder });
        }
    }
    // Only for that message, so a full disk may refuse it.
    let _ = lock.set_len(0).and_then(|()| write!(lock, "{}", std::process::id()));
    Ok(lock)
}

fn list_logs(directory: &Path) -> io::Result<Vec<LogNumber>> {
    let mut logs = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let number = entry.file_name().to_str().and_then(LogNumber::parse);
        logs.extend(number.filter(|_| holds_log(&entry.path())));
    }
    logs.sort_unstable();
    Ok(logs)
}

/// A directory that is empty, or has only indexes, holds none. One that cannot be read may.
fn holds_log(path: &Path) -> bool {
    let is_stored = |file: PathBuf| {
        file.ends_with("manifest")
            || file.extension().is_some_and(|kind| kind == "segment" || kind == "checkpoint")
    };
    fs::read_dir(path).map_or(true, |mut files| {
        files.any(|file| file.map_or(true, |file| is_stored(file.path())))
    })
}

fn check_stopped(path: &Path) -> Result<(), StartError> {
    let lock = File::open(path.join(LOCK));
    match lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))) {
        true => Err(StartError::Running(path.to_owned())),
        false => Ok(()),
    }
}

/// For looking at a stopped node's files: the path of each of its logs, or that it is missing. Logs
/// that are not in `directories` are sought where the node last had them.
pub fn stored_logs(
    directories: &[PathBuf],
) -> Result<Vec<Result<PathBuf, StartError>>, StartError> {
    let (mut logs, mut records) = (BTreeMap::new(), Vec::new());
    for path in directories {
        check_stopped(path)?;
        if !path.is_dir() || DataDirectory::is_blank(path) {
            return Err(StartError::NoLogs(path.clone()));
        }
        records.extend(Record::read(path)?.map(|record| (path.as_path(), record)));
        for number in list_logs(path).map_err(at(path))? {
            let log = path.join(number.to_string());
            if let Some(Ok(twin)) = logs.insert(number, Ok(log.clone())) {
                return Err(StartError::LogTwice(twin, log));
            }
        }
    }
    let records: Vec<_> = records.iter().map(|(path, record)| (*path, record)).collect();
    for (number, home) in Roster::new(&records).homes {
        let log = home.join(number.to_string());
        logs.entry(number).or_insert_with(|| match log.exists() && holds_log(&log) {
            true => check_stopped(&home).map(|()| log),
            false => Err(StartError::MissingLog(log)),
        });
    }
    Ok(logs.into_values().collect())
}
