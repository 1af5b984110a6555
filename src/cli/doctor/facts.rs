//! What was found out about the machine, before anything is made of it.

use std::path::PathBuf;

use ringmq_io::Space;
use serde::Serialize;

use crate::node::Needs;

/// Each error is a sentence with the cause and its cure, as the node would print it.
pub struct Facts {
    /// As `uname -r` prints it.
    pub kernel: String,
    pub ring: Result<(), String>,
    pub needs: Result<Needs, String>,
    /// In bytes; `None` if there is no limit, or this process is exempt.
    pub locked_memory: Option<u64>,
    pub descriptors: Option<u64>,
    pub swap: Option<Swap>,
    pub certificates: Result<(), String>,
    pub occupancy: Occupancy,
    /// What is wrong with the logs that the node has had.
    pub lost_logs: Vec<String>,
    pub directories: Vec<Directory>,
}

pub struct Swap {
    pub is_on: bool,
    pub swappiness: u32,
}

pub enum Occupancy {
    /// A node has the data directory, and so the ports.
    Running,
    /// With the outcome of binding the ports.
    Vacant(Result<(), String>),
}

pub struct Directory {
    pub path: PathBuf,
    pub disk: Result<Disk, String>,
}

pub struct Disk {
    /// `None` for one that is not known by name.
    pub file_system: Option<FileSystem>,
    pub has_direct_io: bool,
    /// The block devices at the bottom of any stack of them.
    pub devices: Vec<Device>,
    /// `None` if the file system states no size.
    pub space: Option<Space>,
    /// `None` if it was not measured.
    pub speed: Option<Result<Speed, String>>,
}

#[derive(Clone, Copy)]
pub struct FileSystem {
    pub name: &'static str,
    pub kind: FileSystemKind,
}

#[derive(Clone, Copy)]
pub enum FileSystemKind {
    InPlace,
    CopyOnWrite,
    Memory,
    /// On another machine, or behind a program.
    Indirect,
    /// A container's own layer.
    Overlay,
}

pub struct Device {
    pub name: String,
    pub scheduler: String,
}

/// Of synced direct writes.
#[derive(Clone, Copy, Serialize)]
pub struct Speed {
    pub median_micros: u64,
    pub p99_micros: u64,
    pub bytes_per_second: u64,
}
