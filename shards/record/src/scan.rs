//! Visits a batch's records a budget of work at a time.

use std::fmt;
use std::ops::ControlFlow;

use bytes::Bytes;

use crate::inflate::Inflater;
use crate::walk::{Outline, Walker};
use crate::{BatchError, BatchHeader};

/// The least that a step of a decoder is charged, so that empty frames use up a budget too.
const MIN_STEP_COST: usize = 256;

pub(crate) enum Progress<T> {
    /// The budget is spent.
    Pending,
    /// The visitor broke off.
    Stopped(T),
    /// Every record was visited, and nothing follows them.
    Ended,
}

pub(crate) struct Scan {
    inflater: Inflater,
    walker: Walker,
    failure: Option<BatchError>,
}

impl Scan {
    /// `header` must view `batch`.
    pub fn new(batch: &Bytes, header: &BatchHeader<'_>, limit: usize) -> Result<Self, BatchError> {
        Ok(Self {
            inflater: Inflater::new(header.codec(), batch.slice_ref(header.payload()), limit)?,
            walker: Walker::new(header.record_count()),
            failure: None,
        })
    }

    /// Works through about `budget` bytes, and always makes progress. An error is final.
    pub fn advance<T>(
        &mut self,
        budget: usize,
        visit: impl FnMut(Outline) -> Result<ControlFlow<T>, BatchError>,
    ) -> Result<Progress<T>, BatchError> {
        match self.failure {
            Some(failure) => Err(failure),
            None => self.run(budget.max(1), visit).inspect_err(|&error| self.failure = Some(error)),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.inflater.memory_bytes()
    }

    fn run<T>(
        &mut self,
        mut budget: usize,
        mut visit: impl FnMut(Outline) -> Result<ControlFlow<T>, BatchError>,
    ) -> Result<Progress<T>, BatchError> {
        while budget > 0 {
            let chunk = self.inflater.chunk();
            if chunk.is_empty() {
                let Some(read) = self.inflater.refill()? else {
                    return self.walker.finish().map(|()| Progress::Ended);
                };
                // Output is charged as it is walked; here, only the work that it will not cover.
                let cost = read.max(MIN_STEP_COST).saturating_sub(self.inflater.chunk().len());
                budget = budget.saturating_sub(cost);
                continue;
            }
            let allowed = chunk.len().min(budget);
            let mut rest = &chunk[..allowed];
            while let Some(record) = self.walker.next(&mut rest)? {
                if let ControlFlow::Break(outcome) = visit(record)? {
                    self.inflater.consume(allowed - rest.len());
                    return Ok(Progress::Stopped(outcome));
                }
            }
            self.inflater.consume(allowed);
            budget -= allowed;
        }
        Ok(Progress::Pending)
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Scan").field("walker", &self.walker).finish_non_exhaustive()
    }
}
