//! What can go wrong with stored data.

use std::io;
use std::path::{Path, PathBuf};

use ringmq_record::Offset;

use crate::format::Newer;

/// A fault in one of a log's files.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("{path:?}: {source}")]
    Io { path: PathBuf, source: io::Error },
    #[error("{path:?} is damaged: {reason}")]
    Damaged { path: PathBuf, reason: String },
    #[error("{path:?}: {newer}")]
    TooNew { path: PathBuf, newer: Newer },
}

impl StorageError {
    pub fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.to_string() }
    }

    pub fn too_new(path: &Path, newer: Newer) -> Self {
        Self::TooNew { path: path.to_owned(), newer }
    }

    pub fn is_too_new(&self) -> bool {
        matches!(self, Self::TooNew { .. })
    }

    /// Whether something is lost, so that it should be rebuilt or repaired.
    pub fn is_loss(&self) -> bool {
        !self.is_shortage() && !self.is_too_new()
    }

    fn io_error(&self) -> Option<&io::Error> {
        match self {
            Self::Io { source, .. } => Some(source),
            _ => None,
        }
    }

    pub fn is_missing(&self) -> bool {
        self.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Whether space or descriptors ran out, which harms nothing and may pass.
    pub fn is_shortage(&self) -> bool {
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        self.io_error().is_some_and(|error| {
            matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
                || matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
        })
    }
}

/// Names the file in an I/O error.
pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, StorageError>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StorageError> {
        self.map_err(|source| StorageError::Io { path: path.to_owned(), source })
    }
}

/// The batch that holds this offset cannot be read. The cause has been logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the batch at offset {0} is damaged or unreadable")]
pub struct Unreadable(pub Offset);
