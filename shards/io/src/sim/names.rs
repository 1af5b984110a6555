//! A file system's names, which are durable only once their directory is synced.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fastrand::Rng;

use super::contents::{Contents, Serial};

/// A file lives for as long as a name or an open handle refers to it.
pub(super) type Inode = Rc<RefCell<Contents>>;

#[derive(Clone)]
pub(super) enum Node {
    Directory,
    File(Inode),
}

/// A creation, a removal, or both at once: a rename.
pub(super) struct Edit {
    pub removed: Option<PathBuf>,
    pub added: Option<(PathBuf, Node)>,
}

/// Keyed by whole paths as strings, which compare faster than paths do.
#[derive(Clone, Default)]
struct Tree(BTreeMap<OsString, Node>);

impl Tree {
    fn get(&self, path: &Path) -> Option<&Node> {
        if path.parent().is_none() { Some(&Node::Directory) } else { self.0.get(path.as_os_str()) }
    }

    fn apply(&mut self, edit: &Edit) {
        if let Some(path) = &edit.removed {
            self.0.remove(path.as_os_str());
        }
        self.0.extend(edit.added.clone().map(|(path, node)| (path.into(), node)));
    }
}

impl Edit {
    fn is_in(&self, directory: &Path) -> bool {
        let added = self.added.as_ref().map(|(path, _)| path);
        added.into_iter().chain(&self.removed).any(|path| path.parent() == Some(directory))
    }
}

#[derive(Default)]
pub(super) struct Names {
    visible: Tree,
    durable: Tree,
    cached: Vec<(Serial, Edit)>,
}

impl Names {
    pub fn file(&self, path: &Path) -> io::Result<Inode> {
        match self.visible.get(path) {
            Some(Node::File(inode)) => Ok(inode.clone()),
            Some(Node::Directory) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    pub fn directory(&self, path: &Path) -> io::Result<()> {
        match self.visible.get(path) {
            Some(Node::Directory) => Ok(()),
            Some(Node::File(_)) => Err(ErrorKind::NotADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    pub fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.directory(directory)?;
        let paths = self.visible.0.keys().map(Path::new);
        let names = paths.filter(|path| path.parent() == Some(directory)).flat_map(Path::file_name);
        Ok(names.map(|name| name.to_string_lossy().into_owned()).collect())
    }

    pub fn files(&self) -> impl Iterator<Item = &Inode> {
        self.visible.0.values().filter_map(|node| match node {
            Node::File(inode) => Some(inode),
            Node::Directory => None,
        })
    }

    pub fn edit(&mut self, by: Serial, edit: Edit) -> io::Result<()> {
        if let Some(parent) = edit.added.as_ref().and_then(|(path, _)| path.parent()) {
            self.directory(parent)?;
        }
        self.visible.apply(&edit);
        self.cached.push((by, edit));
        Ok(())
    }

    /// Changes the medium itself, which no sync or power cut undoes.
    pub fn force(&mut self, edit: &Edit) {
        self.visible.apply(edit);
        self.durable.apply(edit);
    }

    /// The operations on `directory` that are not durable.
    pub fn unsynced(&self, directory: &Path) -> Vec<Serial> {
        self.cached.iter().filter(|(_, edit)| edit.is_in(directory)).map(|(by, _)| *by).collect()
    }

    pub fn sync(&mut self, operations: &[Serial]) {
        for (_, edit) in self.cached.extract_if(.., |(by, _)| operations.contains(by)) {
            self.durable.apply(&edit);
        }
    }

    /// Keeps any subset of the unsynced edits, and returns how many it lost.
    pub fn cut_power(&mut self, random: &mut Rng) -> u64 {
        let mut lost = 0;
        for (_, edit) in self.cached.drain(..) {
            if random.bool() { self.durable.apply(&edit) } else { lost += 1 }
        }
        // A directory sorts before its entries, which are lost with it.
        self.visible = Tree::default();
        for (path, node) in std::mem::take(&mut self.durable).0 {
            if Path::new(&path).parent().is_some_and(|parent| self.directory(parent).is_ok()) {
                self.visible.0.insert(path, node);
            }
        }
        self.durable = self.visible.clone();
        lost
    }
}
