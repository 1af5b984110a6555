//! The data directory: its lock, and the record of how many logs it has.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ringmq_log::Directories;
use ringmq_record::LogId;
use serde::{Deserialize, Serialize};

use super::StartError;
use crate::config::Settings;

const LOCK: &str = "lock";
const IDENTITY: &str = "node.toml";

/// Without the count, a log that was lost would be made anew, empty.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Identity {
    logs: u32,
}

/// A data directory that this process has to itself.
pub struct DataDirectory {
    path: PathBuf,
    recorded: Option<Identity>,
    locks: Vec<File>,
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> StartError {
    |source| StartError::DataDirectory { path: path.to_owned(), source }
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

impl DataDirectory {
    /// Creates the directory if it is missing, and locks it.
    pub fn lock(path: &Path) -> Result<Self, StartError> {
        let absolute = std::path::absolute(path).map_err(at(path))?;
        let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(path).map_err(at(path))?;
        for parent in absolute.ancestors().skip(1).take(missing) {
            sync_directory(parent).map_err(at(parent))?;
        }

        let locks = vec![lock(path)?];
        let recorded = read_identity(path)?;
        check_logs(path, recorded)?;
        Ok(Self { path: path.to_owned(), recorded, locks })
    }

    /// For looking at a node's files: returns the number of logs, unless the node is running.
    pub fn check_stopped(path: &Path) -> Result<u32, StartError> {
        let lock = File::open(path.join(LOCK));
        if lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))) {
            return Err(StartError::Running(path.to_owned()));
        }
        check_logs(path, read_identity(path)?)?;
        Some(count_logs(path)).filter(|&logs| logs > 0).ok_or(StartError::NoLogs(path.to_owned()))
    }

    pub fn log_path(directory: &Path, log: LogId) -> PathBuf {
        directory.join(format!("log-{log}"))
    }

    pub fn log_directories(settings: &Settings, log: LogId) -> Directories {
        let indexes = settings.index_dir.as_ref().unwrap_or(&settings.data_dir);
        Directories {
            data: Self::log_path(&settings.data_dir, log),
            indexes: Self::log_path(indexes, log),
        }
    }

    /// Makes the directories for the indexes of `logs`, and locks them if they are on their own.
    pub fn use_index_directory(&mut self, path: &Path, logs: u32) -> Result<(), StartError> {
        for log in 0..logs {
            let path = Self::log_path(path, LogId(log));
            fs::create_dir_all(&path).map_err(at(&path))?;
        }
        if fs::canonicalize(path).ok() != fs::canonicalize(&self.path).ok() {
            if path.join(IDENTITY).exists() {
                return Err(StartError::IndexesInOtherData(path.to_owned()));
            }
            self.locks.push(lock(path)?);
        }
        Ok(())
    }

    pub fn logs(&self) -> u32 {
        count_logs(&self.path)
    }

    pub fn create_logs(&self, count: u32) -> Result<(), StartError> {
        for log in self.logs()..count {
            let path = Self::log_path(&self.path, LogId(log));
            fs::create_dir_all(&path).map_err(at(&path))?;
        }
        sync_directory(&self.path).map_err(at(&self.path))
    }

    /// Call it once the logs have their manifests, and before they are given partitions.
    pub fn record_logs(&self, logs: u32) -> Result<(), StartError> {
        let identity = Identity { logs };
        if self.recorded == Some(identity) {
            return Ok(());
        }
        let (path, draft) = (self.path.join(IDENTITY), self.path.join(format!("{IDENTITY}.new")));
        let replace = || {
            let mut file = File::create(&draft)?;
            file.write_all(toml::to_string(&identity).map_err(io::Error::other)?.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            sync_directory(&self.path)
        };
        replace().map_err(at(&path))
    }
}

fn lock(path: &Path) -> Result<File, StartError> {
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

fn read_identity(directory: &Path) -> Result<Option<Identity>, StartError> {
    let path = directory.join(IDENTITY);
    match fs::read(&path) {
        Ok(text) => toml::from_slice(&text)
            .map_err(|error| StartError::Identity { path, reason: error.message().to_owned() }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(at(&path)(error)),
    }
}

fn count_logs(directory: &Path) -> u32 {
    (0..).take_while(|&log| DataDirectory::log_path(directory, LogId(log)).is_dir()).count() as u32
}

fn check_logs(directory: &Path, recorded: Option<Identity>) -> Result<(), StartError> {
    let count = recorded.map_or(0, |recorded| recorded.logs);
    let mut logs = (0..count).map(|log| DataDirectory::log_path(directory, LogId(log)));
    let is_empty =
        |log: &PathBuf| fs::read_dir(log).map_or(true, |mut files| files.next().is_none());
    logs.find(is_empty).map_or(Ok(()), |log| Err(StartError::MissingLog(log)))
}
