//! How the HTTP thread has a shard do something.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use tokio::sync::{Semaphore, oneshot};

use super::NodeView;
use super::error::{ApiError, Code};
use crate::broker::Broker;
use crate::cluster::Metadata;

/// The most jobs that are queued or running, including those whose clients have left.
pub const MAX_JOBS: usize = 128;

/// How long a shard may take over one job.
pub(super) const JOB_TIME: Duration = Duration::from_secs(30);

const ABANDONMENT_CHECK: Duration = Duration::from_millis(100);

/// Work for a shard, which calls it with its broker.
pub type Job = Box<dyn FnOnce(&Broker) + Send>;

pub(super) struct Gateway {
    pub node: Arc<dyn NodeView>,
    jobs: Arc<Semaphore>,
}

impl Gateway {
    pub fn new(node: Arc<dyn NodeView>) -> Self {
        Self { node, jobs: Arc::new(Semaphore::new(MAX_JOBS)) }
    }

    /// Runs `work` on a shard. Once begun it runs to its end, whether or not anybody still waits.
    pub async fn call<T, F>(
        &self,
        work: impl FnOnce(Broker) -> F + Send + 'static,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = T> + 'static,
        T: Send + 'static,
    {
        let unavailable = || ApiError::new(Code::Unavailable, "the node is starting or stopping");
        if !self.node.is_serving() {
            return Err(unavailable());
        }
        let slot = self.jobs.clone().try_acquire_owned();
        let slot = slot.map_err(|_| ApiError::busy("too many requests are under way"))?;
        let (answer, answered) = oneshot::channel();
        self.node.submit(Box::new(move |broker| {
            let working = work(broker.clone());
            broker.io().spawn(async move {
                answer.send(working.await).ok();
                drop(slot);
            });
        }));
        let late = |_| {
            let message = format!("no answer within {JOB_TIME:?}; a change may still take effect");
            ApiError::new(Code::TimedOut, message)
        };
        tokio::time::timeout(JOB_TIME, answered).await.map_err(late)?.map_err(|_| unavailable())
    }

    /// For a search, which only reads and may take long: it ends when nobody waits for it any more.
    pub async fn search<T, F>(
        &self,
        work: impl FnOnce(Broker) -> F + Send + 'static,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = T> + 'static,
        T: Send + 'static,
    {
        // A shard's tasks cannot be woken from this thread, so it looks at the count instead.
        let waiting = Arc::new(());
        let waiter = Arc::downgrade(&waiting);
        let watched = async move |broker: Broker| {
            let io = broker.io().clone();
            let abandoned = async {
                while waiter.strong_count() > 0 {
                    io.sleep(ABANDONMENT_CHECK).await;
                }
                None
            };
            future::or(async { Some(work(broker).await) }, abandoned).await
        };
        let outcome = self.call(watched).await.map_err(|error| match error.code {
            Code::TimedOut => ApiError::new(
                Code::TimedOut,
                format!(
                    "no answer within {JOB_TIME:?}; ask for a shorter time, or set key.index=true"
                ),
            ),
            _ => error,
        });
        Ok(outcome?.expect("this call was still waiting"))
    }

    /// It has every change that has been made through any node.
    pub async fn fresh_metadata(&self) -> Result<Arc<Metadata>, ApiError> {
        self.call(async |broker| broker.fresh_metadata().await).await
    }

    /// It has `topic` if that has been created through any node.
    pub async fn metadata_with(&self, topic: &str) -> Result<Arc<Metadata>, ApiError> {
        let topic = topic.to_owned();
        let look = async move |broker: Broker| match broker.metadata().topic(&topic).is_some() {
            true => Arc::clone(&broker.metadata()),
            false => broker.fresh_metadata().await,
        };
        self.call(look).await
    }
}
