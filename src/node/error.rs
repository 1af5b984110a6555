//! Why a node does not run: each with its cause, and its cure.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;

use ringmq_io::ring::SetupError;
use ringmq_log::StorageError;
use ringmq_log::format::Newer;

use crate::broker::ServiceError;
use crate::net::tls::CertificateError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "the data directory {path:?} is locked by another process{holder}. Stop it, or choose \
         another directory with --data-dir"
    )]
    Locked { path: PathBuf, holder: String },
    #[error(
        "cannot use {path:?}: {source}. The data directory must be writable by this user; \
         --data-dir chooses another"
    )]
    DataDirectory { path: PathBuf, source: io::Error },
    #[error("{path:?} is unreadable: {reason}. Restore it, or delete it to have it made anew")]
    Identity { path: PathBuf, reason: String },
    #[error("{path:?}: {newer}")]
    TooNew { path: PathBuf, newer: Newer },
    #[error("{0:?} is missing, and its partitions with it. Restore it from a backup")]
    MissingLog(PathBuf),
    #[error(
        "{0:?} is missing or empty, although the node had logs in it. Mount its disk, or restore \
         it from a backup. A node of a cluster starts without it if it is given --peers"
    )]
    Unmounted(PathBuf),
    #[error(
        "{0:?} and {1:?} have the same name. If one is a copy, or another node's, move it away"
    )]
    LogTwice(PathBuf, PathBuf),
    #[error("index.dir {0:?} is another node's data directory. Give it a directory of its own")]
    IndexesInOtherData(PathBuf),
    #[error("a node is running in {0:?}, and its files are changing. Stop it first")]
    Running(PathBuf),
    #[error("{0:?} holds no logs. Give the directory that the node has as --data-dir")]
    NoLogs(PathBuf),
    #[error("cannot listen on {address}: {source}. {cure}")]
    Listen { address: SocketAddr, source: io::Error, cure: String },
    #[error(
        "core {core} does not exist, or this process may not use it. Choose among {allowed} \
         with --cores"
    )]
    NoSuchCore { core: usize, allowed: String },
    #[error(
        "a memory budget of {memory} is too little for {shards} shards. Raise --memory to \
         {needed}, or use fewer cores"
    )]
    TooLittleMemory { memory: String, shards: usize, needed: String },
    #[error(
        "this process may open {limit} files, and its logs need up to {needed}. Raise the limit \
         with `ulimit -n` or systemd's LimitNOFILE"
    )]
    TooFewDescriptors { limit: u64, needed: u64 },
    #[error(
        "the disk has no room for the first log segment. Free some space, or lower \
         log.segment.bytes"
    )]
    DiskFull,
    #[error(transparent)]
    Shard(#[from] SetupError),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Service(#[from] ServiceError),
    #[error("cannot open the log: {0}")]
    Storage(#[from] StorageError),
    #[error("cannot set up the process: {0}")]
    Process(io::Error),
    #[error("a shard did not stop in time. Nothing is lost: the next start replays its log")]
    StopTimedOut,
}

impl StartError {
    /// What is wrong with a directory or log, for a node that can do without it.
    pub(super) fn cause(&self) -> String {
        match self {
            Self::DataDirectory { path, source } => format!("cannot use {path:?}: {source}"),
            Self::Identity { path, reason } => format!("{path:?} is unreadable: {reason}"),
            Self::MissingLog(_) => "it is missing".to_owned(),
            Self::Unmounted(_) => "it is missing or empty, as if its disk were not mounted (for a \
                                   new disk, put an empty file named node.toml there)"
                .to_owned(),
            other => other.to_string(),
        }
    }

    pub(super) fn listening(key: &str, address: SocketAddr, source: io::Error) -> Self {
        let cure = match source.kind() {
            ErrorKind::AddrInUse => {
                format!(
                    "Stop the program that has the port, or choose another with --set {key}=PORT"
                )
            }
            ErrorKind::PermissionDenied => {
                format!("Choose a port above 1023 with --set {key}=PORT")
            }
            _ => "Give --host one of this machine's addresses".to_owned(),
        };
        Self::Listen { address, source, cure }
    }
}
