//! File operations on the ring.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Once;

use bytes::{Buf, Bytes};
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::reactor::Reactor;
use crate::{Access, BLOCK, Buffer, FileBackend, Pending};

const CURRENT_DIRECTORY: Fd = Fd(libc::AT_FDCWD);

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

async fn open_with(reactor: &Rc<Reactor>, path: &Path, flags: i32) -> io::Result<RingFile> {
    let path = c_path(path)?;
    let entry = opcode::OpenAt::new(CURRENT_DIRECTORY, path.as_ptr())
        .flags(flags | libc::O_CLOEXEC)
        .mode(if flags & libc::O_CREAT == 0 { 0 } else { 0o640 });
    // SAFETY: the operation owns the path, and returns a new descriptor.
    let descriptor = unsafe { reactor.submit(entry.build(), path).descriptor() }.await?;
    Ok(RingFile { reactor: reactor.clone(), descriptor: Rc::new(descriptor) })
}

pub(super) async fn open(
    reactor: &Rc<Reactor>,
    path: &Path,
    access: Access,
) -> io::Result<RingFile> {
    let flags = match access {
        Access::Read => libc::O_RDONLY,
        Access::Modify => libc::O_RDWR,
        Access::Create => libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC,
    };
    match open_with(reactor, path, flags | libc::O_DIRECT).await {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            static ONCE: Once = Once::new();
            ONCE.call_once(|| {
                tracing::warn!(
                    "the file system of {path:?} has no direct I/O, so data goes through the page \
                     cache. It is still synced, but more slowly; ext4 and XFS have direct I/O"
                );
            });
            open_with(reactor, path, flags).await
        }
        opened => opened,
    }
}

pub(super) async fn rename(reactor: &Rc<Reactor>, from: &Path, to: &Path) -> io::Result<()> {
    let (from, to) = (c_path(from)?, c_path(to)?);
    let entry =
        opcode::RenameAt::new(CURRENT_DIRECTORY, from.as_ptr(), CURRENT_DIRECTORY, to.as_ptr());
    // SAFETY: the operation owns both paths.
    unsafe { reactor.submit(entry.build(), (from, to)) }.await.0.map(drop)
}

pub(super) async fn remove(reactor: &Rc<Reactor>, path: &Path) -> io::Result<()> {
    let path = c_path(path)?;
    let entry = opcode::UnlinkAt::new(CURRENT_DIRECTORY, path.as_ptr());
    // SAFETY: the operation owns the path.
    unsafe { reactor.submit(entry.build(), path) }.await.0.map(drop)
}

pub(super) async fn sync_directory(reactor: &Rc<Reactor>, path: &Path) -> io::Result<()> {
    let directory = open_with(reactor, path, libc::O_RDONLY | libc::O_DIRECTORY).await?;
    // SAFETY: a sync refers to no memory.
    unsafe { directory.run(opcode::Fsync::new(directory.fd()).build()) }.await
}

#[derive(Clone)]
pub(super) struct RingFile {
    reactor: Rc<Reactor>,
    descriptor: Rc<OwnedFd>,
}

impl RingFile {
    fn fd(&self) -> Fd {
        Fd(self.descriptor.as_raw_fd())
    }

    /// # Safety
    /// `entry` must refer to this file's descriptor and to no memory.
    unsafe fn run(&self, entry: squeue::Entry) -> Pending<()> {
        // SAFETY: the operation keeps the descriptor open.
        let operation = unsafe { self.reactor.submit(entry, self.descriptor.clone()) };
        Box::pin(async { operation.await.0.map(drop) })
    }
}

impl FileBackend for RingFile {
    fn read(&self, position: u64, mut buffer: Buffer) -> Pending<(Buffer, usize)> {
        let file = self.clone();
        Box::pin(async move {
            let mut filled = 0;
            while filled < buffer.len() {
                let rest = &mut buffer[filled..];
                let index = file.reactor.registered_index(rest);
                let (start, length) = (rest.as_mut_ptr(), rest.len() as u32);
                let at = position + filled as u64;
                let entry = match index {
                    Some(index) => {
                        opcode::ReadFixed::new(file.fd(), start, length, index).offset(at).build()
                    }
                    None => opcode::Read::new(file.fd(), start, length).offset(at).build(),
                };
                file.reactor.statistics.disk_reads.add(1);
                let resources = (buffer, file.descriptor.clone());
                // SAFETY: the operation owns the buffer and keeps the descriptor open.
                let (read, resources) = unsafe { file.reactor.submit(entry, resources) }.await;
                buffer = resources.0;
                let read = read?;
                filled += read;
                if read == 0 || !read.is_multiple_of(BLOCK) {
                    break;
                }
            }
            Ok((buffer, filled))
        })
    }

    fn write(&self, mut position: u64, mut data: Bytes, sync: bool) -> Pending<()> {
        let file = self.clone();
        let flags = if sync { libc::RWF_DSYNC } else { 0 };
        Box::pin(async move {
            while !data.is_empty() {
                let statistics = &file.reactor.statistics;
                let (start, length) = (data.as_ptr(), data.len() as u32);
                let entry = match file.reactor.registered_index(&data) {
                    Some(index) => {
                        statistics.disk_writes_from_registered_buffers.add(1);
                        let write = opcode::WriteFixed::new(file.fd(), start, length, index);
                        write.offset(position).rw_flags(flags).build()
                    }
                    None => {
                        let write = opcode::Write::new(file.fd(), start, length);
                        write.offset(position).rw_flags(flags).build()
                    }
                };
                statistics.disk_writes.add(1);
                let resources = (data, file.descriptor.clone());
                // SAFETY: the operation owns the data and keeps the descriptor open.
                let (written, resources) = unsafe { file.reactor.submit(entry, resources) }.await;
                data = resources.0;
                let written = written?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                data.advance(written);
                position += written as u64;
            }
            Ok(())
        })
    }

    fn sync(&self) -> Pending<()> {
        // SAFETY: a sync refers to no memory.
        unsafe { self.run(opcode::Fsync::new(self.fd()).flags(FsyncFlags::DATASYNC).build()) }
    }

    fn allocate(&self, length: u64) -> Pending<()> {
        // SAFETY: an allocation refers to no memory.
        let allocating = unsafe { self.run(opcode::Fallocate::new(self.fd(), length).build()) };
        let file = self.clone();
        Box::pin(async move {
            match allocating.await {
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                    file.truncate(length).await
                }
                allocated => allocated,
            }
        })
    }

    fn truncate(&self, length: u64) -> Pending<()> {
        // SAFETY: a truncation refers to no memory.
        let truncating = unsafe { self.run(opcode::Ftruncate::new(self.fd(), length).build()) };
        let descriptor = self.descriptor.clone();
        Box::pin(async move {
            match truncating.await {
                // The ring has this operation since Linux 6.9.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                    Ok(rustix::fs::ftruncate(&*descriptor, length)?)
                }
                truncated => truncated,
            }
        })
    }

    fn length(&self) -> io::Result<u64> {
        Ok(rustix::fs::fstat(&*self.descriptor)?.st_size as u64)
    }
}
