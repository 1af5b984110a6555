//! What a process asks of its disk. Each operation is a task of that process, which takes effect
//! in stages, so a kill or a power cut can come before, between or after them.

use std::cell::RefMut;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;

use super::contents::{Change, Serial};
use super::disk::{Disk, Drive, Operation};
use super::executor::{Executor, Process};
use super::names::{Edit, Inode, Node};
use crate::sync::promise;
use crate::{Access, BLOCK, Buffer, FileBackend, Pending};

/// One process's way to its disk.
#[derive(Clone)]
pub(super) struct Port {
    pub executor: Rc<Executor>,
    pub process: Rc<Process>,
    pub disk: Disk,
}

impl Port {
    pub fn drive(&self) -> RefMut<'_, Drive> {
        self.disk.0.borrow_mut()
    }

    async fn delay(&self) {
        let latency = self.drive().latency();
        self.executor.timers.sleep_until(self.executor.now() + latency).await;
    }

    fn submit<T: 'static>(
        &self,
        effect: impl AsyncFnOnce(&Self, Serial) -> io::Result<T> + 'static,
    ) -> Pending<T> {
        let (port, serial) = (self.clone(), self.drive().new_serial());
        let (done, outcome) = promise();
        self.drive().in_flight.push(serial);
        let task = async move {
            port.delay().await;
            let result = effect(&port, serial).await;
            port.delay().await;
            port.drive().in_flight.retain(|other| *other != serial);
            done.keep(result);
        };
        self.executor.spawn(&self.process, Box::pin(task));
        Box::pin(async { outcome.await.unwrap_or_else(|| Err(io::Error::other("process ended"))) })
    }

    /// An operation of one stage, which has no effect if it fails.
    fn atomic<T: 'static>(
        &self,
        operation: Operation,
        effect: impl FnOnce(&mut Drive, Serial) -> io::Result<T> + 'static,
    ) -> Pending<T> {
        self.submit(async move |port, serial| {
            let mut drive = port.drive();
            drive.attempt(operation)?;
            effect(&mut drive, serial)
        })
    }

    /// Those of `unsynced` that a sync covers if it begins now.
    fn covered(&self, mut unsynced: Vec<Serial>) -> Vec<Serial> {
        let drive = self.drive();
        unsynced.retain(|serial| !drive.faults.ignores_syncs && !drive.in_flight.contains(serial));
        unsynced
    }

    pub fn open(&self, path: PathBuf, access: Access) -> Pending<Rc<dyn FileBackend>> {
        let port = self.clone();
        self.atomic(Operation::Open, move |drive, serial| {
            let inode = match (drive.names.file(&path), access) {
                (Ok(inode), Access::Create) => {
                    inode.borrow_mut().change(serial, Change::Shrink(0));
                    inode
                }
                (Err(error), Access::Create) if error.kind() == io::ErrorKind::NotFound => {
                    let inode = Inode::default();
                    let added = Some((path, Node::File(inode.clone())));
                    drive.names.edit(serial, Edit { removed: None, added })?;
                    inode
                }
                (found, _) => found?,
            };
            Ok(Rc::new(OpenFile { port, inode, access }) as Rc<dyn FileBackend>)
        })
    }

    pub fn rename(&self, from: PathBuf, to: PathBuf) -> Pending<()> {
        self.atomic(Operation::Rename, move |drive, serial| {
            let added = Some((to, Node::File(drive.names.file(&from)?)));
            drive.names.edit(serial, Edit { removed: Some(from), added })
        })
    }

    pub fn remove(&self, path: PathBuf) -> Pending<()> {
        self.atomic(Operation::Remove, move |drive, serial| {
            drive.names.file(&path)?;
            drive.names.edit(serial, Edit { removed: Some(path), added: None })
        })
    }

    pub fn sync_directory(&self, path: PathBuf) -> Pending<()> {
        let unsynced = self.drive().names.unsynced(&path);
        let covered = self.covered(unsynced);
        self.atomic(Operation::SyncDirectory, move |drive, _| {
            drive.names.directory(&path).map(|()| drive.names.sync(&covered))
        })
    }

    pub fn create_directory(&self, path: &Path) -> io::Result<()> {
        let mut drive = self.drive();
        drive.attempt(Operation::CreateDirectory)?;
        match drive.names.directory(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let (serial, added) = (drive.new_serial(), Some((path.into(), Node::Directory)));
                drive.names.edit(serial, Edit { removed: None, added })
            }
            found => found,
        }
    }
}

struct OpenFile {
    port: Port,
    inode: Inode,
    access: Access,
}

fn assert_aligned(position: u64, bytes: &[u8]) {
    let (address, length) = (bytes.as_ptr() as usize, bytes.len());
    assert!(
        (position as usize | address | length).is_multiple_of(BLOCK),
        "direct I/O is misaligned: {length} bytes from address {address:#x} at {position}"
    );
}

impl OpenFile {
    fn writable(&self) -> Inode {
        assert_ne!(self.access, Access::Read, "the file is open for reading only");
        self.inode.clone()
    }

    fn resize(&self, length: usize, shrinks: bool) -> Pending<()> {
        let inode = self.writable();
        self.port.atomic(Operation::Resize, move |drive, serial| {
            drive.check_room(&inode, length)?;
            if shrinks {
                inode.borrow_mut().change(serial, Change::Shrink(length));
            }
            inode.borrow_mut().change(serial, Change::Grow(length));
            Ok(())
        })
    }
}

impl FileBackend for OpenFile {
    fn read(&self, position: u64, mut buffer: Buffer) -> Pending<(Buffer, usize)> {
        assert_aligned(position, &buffer);
        let inode = self.inode.clone();
        self.port.atomic(Operation::Read, move |drive, _| {
            drive.statistics.reads += 1;
            let filled = inode.borrow().visible.read(position as usize, &mut buffer);
            Ok((buffer, filled))
        })
    }

    fn write(&self, position: u64, data: Bytes, sync: bool) -> Pending<()> {
        assert_aligned(position, &data);
        let (inode, position) = (self.writable(), position as usize);
        self.port.submit(async move |port, serial| {
            let split = BLOCK * port.drive().random.usize(..=data.len() / BLOCK);
            for part in [0..split, split..data.len()].into_iter().filter(|part| !part.is_empty()) {
                port.drive().attempt(Operation::Write)?;
                port.drive().check_room(&inode, position + part.end)?;
                inode.borrow_mut().write(serial, position + part.start, &data[part]);
                port.delay().await;
            }
            if sync {
                port.drive().attempt(Operation::Sync)?;
                if !port.drive().faults.ignores_syncs {
                    inode.borrow_mut().sync(&[serial]);
                }
            }
            Ok(())
        })
    }

    fn sync(&self) -> Pending<()> {
        let inode = self.inode.clone();
        let covered = self.port.covered(inode.borrow().unsynced());
        self.port.atomic(Operation::Sync, move |_, _| {
            inode.borrow_mut().sync(&covered);
            Ok(())
        })
    }

    fn allocate(&self, length: u64) -> Pending<()> {
        self.resize(length as usize, false)
    }

    fn truncate(&self, length: u64) -> Pending<()> {
        self.resize(length as usize, true)
    }

    fn length(&self) -> io::Result<u64> {
        self.port.drive().attempt(Operation::Inspect)?;
        Ok(self.inode.borrow().visible.length as u64)
    }
}
