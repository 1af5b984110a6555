//! All of a node's data directories: which are sound, and which logs the shards get from them.
//!
//! The shards first open the logs that are there. Only the metadata in those says whether the node
//! may do without the rest, so new logs are made afterwards, in the places that are still vacant.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use ringmq_log::{Directories, StorageError};
use ringmq_record::{LogId, ReplicaId};

use super::StartError;
use super::data_directory::{self, DataDirectory, check_writable};
use super::record::{LogNumber, RECORD, Roster};
use crate::config::Settings;

/// What one shard made of the logs that were there.
#[derive(Default)]
pub(super) struct Opened {
    pub failures: Vec<(LogId, StorageError)>,
    /// Each copy of the metadata, and whether it has other nodes in it.
    pub seats: Vec<(ReplicaId, bool)>,
    /// Whether a log has been part of a node, and so will not found a new cluster.
    pub has_owner: bool,
}

#[derive(Clone, Copy)]
struct Place {
    /// Among the online directories.
    directory: usize,
    number: LogNumber,
}

pub(super) struct Disks {
    online: Vec<DataDirectory>,
    /// Absolute paths.
    offline: Vec<PathBuf>,
    /// A directory or log that cannot be used, and what a node that is alone says of it.
    faults: Vec<(PathBuf, StartError)>,
    roster: Roster,
    /// The logs that are there to be opened, by [`LogId`].
    found: Vec<Place>,
    missing: Vec<LogNumber>,
    index_directory: Option<PathBuf>,
    _index_lock: Option<File>,
}

impl Disks {
    pub fn lock(settings: &Settings) -> Result<Self, StartError> {
        let mut disks = Self {
            online: Vec::new(),
            offline: Vec::new(),
            faults: Vec::new(),
            roster: Roster::default(),
            found: Vec::new(),
            missing: Vec::new(),
            index_directory: None,
            _index_lock: None,
        };
        let (blank, used): (Vec<_>, Vec<_>) =
            settings.data_dirs().partition(|path| DataDirectory::is_blank(path));
        for path in used {
            disks.add(path, DataDirectory::lock(path))?;
        }
        let records =
            disks.online.iter().filter_map(|it| Some((&*it.absolute, it.record.as_ref()?)));
        disks.roster = Roster::new(&records.collect::<Vec<_>>());
        disks.find_logs()?;
        for path in blank {
            let absolute = std::path::absolute(path).map_err(data_directory::at(path))?;
            let locked = match disks.missing.iter().any(|log| disks.roster.homes[log] == absolute) {
                true => Err(StartError::Unmounted(path.to_owned())),
                false => DataDirectory::lock(path),
            };
            disks.add(path, locked)?;
        }
        for log in &disks.missing {
            let home = &disks.roster.homes[log];
            if !disks.offline.contains(home) {
                let path = home.join(log.to_string());
                disks.faults.push((path.clone(), StartError::MissingLog(path)));
            }
        }
        if disks.online.is_empty() { Err(disks.faults.remove(0).1) } else { Ok(disks) }
    }

    fn add(
        &mut self,
        path: &Path,
        locked: Result<DataDirectory, StartError>,
    ) -> Result<(), StartError> {
        match locked {
            Ok(directory) => self.online.push(directory),
            Err(error @ (StartError::Locked { .. } | StartError::TooNew { .. })) => {
                return Err(error);
            }
            Err(error) => {
                self.offline.extend(std::path::absolute(path));
                self.faults.push((path.to_owned(), error));
            }
        }
        Ok(())
    }

    fn find_logs(&mut self) -> Result<(), StartError> {
        let mut present = BTreeMap::new();
        for (directory, DataDirectory { logs, .. }) in self.online.iter().enumerate() {
            for place in logs.iter().map(|&number| Place { directory, number }) {
                if let Some(twin) = present.insert(place.number, place) {
                    return Err(StartError::LogTwice(self.path(twin), self.path(place)));
                }
            }
        }
        let recorded = self.roster.homes.keys().copied();
        self.missing = recorded.filter(|log| !present.contains_key(log)).collect();
        let failed_before = std::mem::take(&mut self.roster.failed);
        for place in present.into_values() {
            self.enrol(place);
            match check_writable(&self.path(place)) {
                Ok(()) => self.found.push(place),
                Err(error) => self.fail(place, error),
            }
        }
        // A log that fails again then leaves no vacancy, which would get a new log at each start.
        self.found.sort_by_key(|place| failed_before.contains(&place.number));
        Ok(())
    }

    fn enrol(&mut self, Place { directory, number }: Place) {
        self.roster.next = self.roster.next.max(number.next());
        self.roster.homes.insert(number, self.online[directory].absolute.clone());
    }

    fn fail(&mut self, place: Place, error: StartError) {
        self.roster.failed.insert(place.number);
        self.faults.push((self.path(place), error));
    }

    fn path(&self, place: Place) -> PathBuf {
        self.online[place.directory].path.join(place.number.to_string())
    }

    /// Locks `index.dir`, unless it is a data directory too.
    pub fn use_index_directory(&mut self, path: &Path) -> Result<(), StartError> {
        data_directory::create(path)?;
        let is_same =
            |it: &DataDirectory| fs::canonicalize(path).ok() == fs::canonicalize(&it.path).ok();
        if !self.online.iter().any(is_same) {
            if path.join(RECORD).exists() {
                return Err(StartError::IndexesInOtherData(path.to_owned()));
            }
            self._index_lock = Some(data_directory::lock(path)?);
        }
        self.index_directory = Some(path.to_owned());
        Ok(())
    }

    /// Makes a log's directories, if it does not have them.
    fn prepare(&self, place: Place) -> Result<Directories, StartError> {
        let data = self.path(place);
        let indexes = self.index_directory.as_ref().map(|it| it.join(place.number.to_string()));
        let indexes = indexes.unwrap_or_else(|| data.clone());
        data_directory::create(&data)?;
        data_directory::create(&indexes)?;
        Ok(Directories { data, indexes })
    }

    /// The logs that are there, by [`LogId`].
    pub fn found_logs(&self) -> Result<Vec<Directories>, StartError> {
        self.found.iter().map(|place| self.prepare(*place)).collect()
    }

    /// The directories that are still to get their first log.
    fn bare_directories(&self) -> usize {
        self.online.iter().filter(|directory| directory.logs.is_empty()).count()
    }

    /// The most logs that the node will have: each shard needs one, and so does each directory.
    pub fn most_logs(&self, shards: usize) -> usize {
        shards.max(self.found.len() + self.bare_directories())
    }

    /// Takes each shard's report, and gives the node's logs by [`LogId`], the new ones too.
    pub fn settle(
        &mut self,
        reports: Vec<Opened>,
        has_peers: bool,
    ) -> Result<Vec<Directories>, StartError> {
        let shards = reports.len();
        let is_clustered = match reports.iter().flat_map(|report| &report.seats).max() {
            Some(&(_, has_others)) => has_others,
            None => has_peers && reports.iter().any(|report| report.has_owner),
        };
        let mut places: Vec<_> = self.found.iter().copied().map(Some).collect();
        for (log, error) in reports.into_iter().flat_map(|report| report.failures) {
            // Nothing is wrong with such a log, so its replicas must not be given up.
            if !error.is_loss() {
                return Err(error.into());
            }
            places[log.0 as usize] = None;
            self.fail(self.found[log.0 as usize], error.into());
        }
        if !is_clustered && !self.faults.is_empty() {
            return Err(self.faults.remove(0).1);
        }
        for (path, fault) in &self.faults {
            tracing::error!(
                "{path:?} is offline: {}. The node starts without it, and its replicas are made \
                 anew from the other nodes",
                fault.cause()
            );
        }

        let needed = shards.max(places.iter().flatten().count() + self.bare_directories());
        let last_open = places.iter().rposition(Option::is_some);
        places.resize(last_open.map_or(0, |last| last + 1).max(needed), None);
        while let Some(vacant) = places.iter().position(Option::is_none) {
            let place = Place { directory: self.choose(&places), number: self.roster.next };
            self.enrol(place);
            places[vacant] = Some(place);
        }
        places.into_iter().flatten().map(|place| self.prepare(place)).collect()
    }

    /// The directory for a new log: the one with fewest, among those in which none has failed.
    fn choose(&self, places: &[Option<Place>]) -> usize {
        let rank = |&directory: &usize| {
            let logs = &self.online[directory].logs;
            let has_failure = logs.iter().any(|log| self.roster.failed.contains(log));
            (has_failure, places.iter().flatten().filter(|it| it.directory == directory).count())
        };
        (0..self.online.len()).min_by_key(rank).expect("a node without a directory is refused")
    }

    /// Call it once the logs have their manifests, and before they are given partitions.
    pub fn record(&mut self) -> Result<(), StartError> {
        self.online.iter_mut().try_for_each(|directory| directory.store(&self.roster))
    }

    /// Stops expecting the missing logs, but for those of offline directories. Call it only once
    /// the cluster has taken the node back without them.
    pub fn give_up_missing(&mut self) -> Result<(), StartError> {
        let missing = BTreeSet::from_iter(self.missing.drain(..));
        self.roster.homes.retain(|log, home| !missing.contains(log) || self.offline.contains(home));
        self.record()
    }
}
