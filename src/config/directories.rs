//! Several data directories.

use std::path::{Path, PathBuf};

use super::Settings;
use super::error::SettingError;
use super::format::{Directory, Format, Kind};

pub(super) struct DirectoryList;

impl DirectoryList {
    const LIMIT: usize = 63;
}

impl Format for DirectoryList {
    type Value = Vec<PathBuf>;

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        let paths = text.split(',').map(str::trim).filter(|path| !path.is_empty());
        let paths: Vec<_> = paths.map(|path| Directory.parse(path)).collect::<Option<_>>()?;
        (1..=Self::LIMIT).contains(&paths.len()).then_some(paths)
    }

    fn expected(&self) -> String {
        format!("a list of up to {} paths that do not start with `~`", Self::LIMIT)
    }

    fn show(&self, value: &Self::Value) -> String {
        value.iter().map(|path| Directory.show(path)).collect::<Vec<_>>().join(",")
    }
}

impl Settings {
    /// `data.dir`, and then each of `data.extra.dirs`.
    pub fn data_dirs(&self) -> impl Iterator<Item = &Path> {
        let extra = self.data_extra_dirs.iter().flatten();
        std::iter::once(&self.data_dir).chain(extra).map(PathBuf::as_path)
    }

    pub(super) fn check_data_dirs(&self) -> Result<(), SettingError> {
        let resolve = |path| std::fs::canonicalize(path).or_else(|_| std::path::absolute(path));
        let paths: Vec<_> = self.data_dirs().filter_map(|path| resolve(path).ok()).collect();
        match paths.iter().enumerate().find(|(at, path)| paths[..*at].contains(path)) {
            Some((_, twice)) => Err(SettingError::Conflict(format!(
                "data.dir and data.extra.dirs name {twice:?} twice"
            ))),
            None => Ok(()),
        }
    }
}
