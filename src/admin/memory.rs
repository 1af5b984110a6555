//! What HTTP clients can make the node hold. It is apart from the shards' budgets, so that a slow
//! one cannot delay Kafka clients. `docs/http.md` gives the same bounds to operators.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::ApiError;
use crate::config::Settings;

const MIB: usize = 1 << 20;

/// A body this small needs no loan: each connection has at most one.
const FREE_BYTES: usize = 16 << 10;
/// Reads whose batches are on their way to the HTTP thread.
const CONCURRENT_READS: usize = 2;
/// Fetches that wait for records. A shard does not notice when their clients leave.
const CONCURRENT_WAITS: usize = 64;

pub(super) struct Memory {
    /// The largest request body. It is also the size of each of the two budgets.
    pub body_bytes: usize,
    /// What one batch may decompress to. One is decoded at a time.
    pub decoded_bytes: usize,
    requests: Arc<Semaphore>,
    responses: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    waits: Arc<Semaphore>,
}

/// Repaid when it is dropped, on any thread.
pub(super) struct Loan {
    _permit: Option<OwnedSemaphorePermit>,
}

struct Lent {
    body: Vec<u8>,
    _loan: Loan,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Memory {
    pub fn new(settings: &Settings) -> Self {
        let budget = settings.memory_budget();
        let body_bytes = (budget / 128).clamp(2 * MIB, 64 * MIB);
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            body_bytes,
            decoded_bytes: budget / 16,
            requests: semaphore(body_bytes),
            responses: semaphore(body_bytes),
            reads: semaphore(CONCURRENT_READS),
            waits: semaphore(CONCURRENT_WAITS),
        }
    }

    /// More than a budget holds is lent when nothing else is.
    fn cost(&self, bytes: usize) -> u32 {
        if bytes <= FREE_BYTES { 0 } else { bytes.min(self.body_bytes) as u32 }
    }

    /// Waits for room for a request's body.
    pub async fn request(&self, bytes: usize) -> Loan {
        Loan { _permit: self.requests.clone().acquire_many_owned(self.cost(bytes)).await.ok() }
    }

    /// Counts a response's body until it is sent. Gives it back if there is no room.
    pub fn response(&self, mut body: Vec<u8>) -> Result<Bytes, Vec<u8>> {
        match self.responses.clone().try_acquire_many_owned(self.cost(body.len())) {
            Ok(permit) => {
                body.shrink_to_fit();
                Ok(Bytes::from_owner(Lent { body, _loan: Loan { _permit: Some(permit) } }))
            }
            Err(_) => Err(body),
        }
    }

    /// Waits for a turn to read records.
    pub async fn read(&self) -> Loan {
        Loan { _permit: self.reads.clone().acquire_owned().await.ok() }
    }

    /// A place to wait for records in.
    pub fn wait(&self) -> Result<Loan, ApiError> {
        match self.waits.clone().try_acquire_owned() {
            Ok(permit) => Ok(Loan { _permit: Some(permit) }),
            Err(_) => Err(ApiError::busy("too many fetches are waiting")),
        }
    }
}
