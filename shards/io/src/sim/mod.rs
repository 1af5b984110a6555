//! The platform's simulated twin: machines with clocks and disks that fail, run by one seed.
//!
//! Nothing here reads a real clock or random number, so the same seed and the same calls give the
//! same run. `docs/testing.md` lists the faults.

mod contents;
mod disk;
mod executor;
mod machine;
mod names;
mod operations;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

pub use self::disk::{Disk, DiskStatistics, Faults, Operation};
use self::executor::Executor;
pub use self::machine::Machine;
use crate::{Io, Moment};

/// Virtual time, and the tasks of every machine. They run only inside its `run` methods.
pub struct Simulation(Rc<Executor>);

impl Simulation {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(Executor::new(seed)))
    }

    /// A machine that is switched off, with an empty disk.
    pub fn add_machine(&self) -> Machine {
        Machine::new(self.0.clone())
    }

    pub fn now(&self) -> Moment {
        self.0.now()
    }

    /// A hash of which task ran when, to tell whether two runs were the same.
    pub fn fingerprint(&self) -> u64 {
        self.0.fingerprint()
    }

    /// Runs until `condition` holds, which is asked between any two steps, or for `limit`. Says
    /// whether it held.
    pub fn run_until(&self, limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let deadline = self.now() + limit;
        while !condition() {
            if !self.0.step(deadline) {
                return false;
            }
        }
        true
    }

    pub fn run_for(&self, duration: Duration) {
        self.run_until(duration, || false);
    }

    /// Runs `task` on the machine of `io`. `None` if that stops first, or `limit` passes.
    pub fn run<T: 'static>(
        &self,
        io: &Io,
        limit: Duration,
        task: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        let output = Rc::new(RefCell::new(None));
        let slot = output.clone();
        io.spawn(async move { drop(slot.replace(Some(task.await))) });
        self.run_until(limit, || Rc::strong_count(&output) == 1);
        output.take()
    }
}

impl Drop for Simulation {
    /// Tasks hold the executor that holds them.
    fn drop(&mut self) {
        self.0.drop_tasks(|_| true);
    }
}
