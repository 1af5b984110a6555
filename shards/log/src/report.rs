//! Tells the operator about damage, once however many readers meet it.

use std::cell::RefCell;
use std::fmt::Display;
use std::num::NonZeroUsize;

use lru::LruCache;

use crate::Log;
use crate::format::{FileKind, FileNumber};
use crate::scan::Scan;

const REMEMBERED_FAULTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(crate) struct Faults(RefCell<LruCache<String, ()>>);

impl Faults {
    pub fn new() -> Self {
        Self(RefCell::new(LruCache::new(REMEMBERED_FAULTS)))
    }
}

impl Log {
    /// Logs a fault, unless it was logged lately.
    pub fn report(&self, fault: impl Display) {
        let fault = fault.to_string();
        if self.0.faults.0.borrow_mut().put(fault.clone(), ()).is_none() {
            tracing::error!("{fault}");
        }
    }

    /// The faults that were reported last, oldest first.
    pub fn faults(&self) -> Vec<String> {
        self.0.faults.0.borrow().iter().rev().map(|(fault, ())| fault.clone()).collect()
    }

    pub(crate) fn report_damage(&self, segment: FileNumber, scan: &Scan) {
        let path = self.0.catalog.path(FileKind::Segment, segment);
        for range in &scan.damage {
            self.report(format_args!(
                "{path:?} is damaged at bytes {} to {}",
                range.start,
                range.end - 1
            ));
        }
        for entry in scan.entries.iter().filter(|entry| !entry.intact) {
            if let Some(extent) = entry.header.body.extent() {
                self.suspect(entry.header.replica, extent.last());
                self.report(format_args!(
                    "{path:?} has a damaged batch: replica {}, offsets {} to {}",
                    entry.header.replica,
                    extent.first,
                    extent.end.0 - 1
                ));
            }
        }
    }
}
