//! The node's data directories, and the logs in each.

use std::future::ready;
use std::path::{Path, PathBuf};

use ringmq_io::Space;
use ringmq_record::LogId;
use ringmq_replica::Store;

use super::Broker;

/// One of the directories that the settings name.
#[derive(Clone, Debug)]
pub struct DirectoryStatus {
    /// As it was given, so it may be relative.
    pub path: PathBuf,
    pub is_online: bool,
    /// `None` if it is offline, or cannot be measured.
    pub space: Option<Space>,
    pub logs: Vec<LogId>,
}

fn directory_of(store: &Store) -> &Path {
    let log = store.log().directory();
    log.parent().unwrap_or(log)
}

impl Broker {
    /// The data directory of each of the node's logs, in the order of their ids.
    pub(super) async fn log_homes(&self) -> Vec<(LogId, PathBuf)> {
        let list = |broker: &Broker| {
            let router = &broker.0.router;
            let ids = (router.here().0..).step_by(router.shards()).map(|log| LogId(log as u32));
            let homes = broker.0.stores.iter().map(|store| directory_of(store).to_owned());
            ready(ids.zip(homes).collect::<Vec<_>>())
        };
        let mut homes = self.on_every_shard(list).await.concat();
        homes.sort();
        homes
    }

    /// `data.dir`, and then each of `data.extra.dirs`.
    pub async fn data_directories(&self) -> Vec<DirectoryStatus> {
        let homes = self.log_homes().await;
        let describe = |path: &Path| {
            let logs = homes.iter().filter(|(_, home)| home == path).map(|(log, _)| *log);
            let logs: Vec<_> = logs.collect();
            // A node that starts gives each sound directory a log.
            let is_online = !logs.is_empty();
            let space = is_online.then(|| self.io().space(path).ok()).flatten();
            DirectoryStatus { path: path.to_owned(), is_online, space, logs }
        };
        self.settings().data_dirs().map(describe).collect()
    }
}
