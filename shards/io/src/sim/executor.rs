//! Runs tasks one poll at a time in a seeded order, and moves the clock when none is runnable.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

use fastrand::Rng;

use crate::{Moment, Timers};

/// Tasks that keep waking each other would stop the clock, and so hang the test.
const MAX_POLLS_AT_ONE_MOMENT: u32 = 1_000_000;

/// The tasks of one boot of one machine.
#[derive(Default)]
pub(super) struct Process {
    pub ended: Cell<bool>,
    pub halt_reason: OnceCell<String>,
    /// While it is paused, the tasks that have become runnable.
    pub held: RefCell<Option<Vec<Waker>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TaskId(u64);

struct Task {
    process: Rc<Process>,
    future: Pin<Box<dyn Future<Output = ()>>>,
    waker: Waker,
}

/// Locked only because a waker must be `Send`.
#[derive(Default)]
struct Runnable(Mutex<Vec<TaskId>>);

impl Runnable {
    fn lock(&self) -> MutexGuard<'_, Vec<TaskId>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct TaskWaker(TaskId, Arc<Runnable>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut runnable = self.1.lock();
        if !runnable.contains(&self.0) {
            runnable.push(self.0);
        }
    }
}

pub(super) struct Executor {
    pub timers: Rc<Timers>,
    now: Cell<Moment>,
    random: RefCell<Rng>,
    tasks: RefCell<BTreeMap<TaskId, Task>>,
    spawned: Cell<u64>,
    runnable: Arc<Runnable>,
    polls_at_this_moment: Cell<u32>,
    fingerprint: Cell<u64>,
}

impl Executor {
    pub fn new(seed: u64) -> Self {
        Self {
            timers: Rc::default(),
            now: Cell::default(),
            random: RefCell::new(Rng::with_seed(seed)),
            tasks: RefCell::default(),
            spawned: Cell::new(0),
            runnable: Arc::default(),
            polls_at_this_moment: Cell::new(0),
            fingerprint: Cell::new(0),
        }
    }

    pub fn now(&self) -> Moment {
        self.now.get()
    }

    pub fn random(&self) -> RefMut<'_, Rng> {
        self.random.borrow_mut()
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint.get()
    }

    pub fn spawn(&self, process: &Rc<Process>, future: Pin<Box<dyn Future<Output = ()>>>) {
        if process.ended.get() {
            return;
        }
        let id = TaskId(self.spawned.replace(self.spawned.get() + 1));
        let waker = Arc::new(TaskWaker(id, self.runnable.clone())).into();
        self.tasks.borrow_mut().insert(id, Task { process: process.clone(), future, waker });
        self.runnable.lock().push(id);
    }

    /// Ends the processes that `doomed` picks.
    pub fn drop_tasks(&self, doomed: impl Fn(&Process) -> bool) {
        let dropped: Vec<_> =
            self.tasks.borrow_mut().extract_if(.., |_, task| doomed(&task.process)).collect();
        // First, as a task may spawn another while it is dropped.
        dropped.iter().for_each(|(_, task)| task.process.ended.set(true));
    }

    /// Polls one task or fires the next timers. `false` once `deadline` is reached.
    pub fn step(&self, deadline: Moment) -> bool {
        if let Some(id) = self.pick() {
            self.poll(id);
            return true;
        }
        let next = self.timers.next_deadline().filter(|next| *next <= deadline);
        self.now.set(next.unwrap_or(deadline).max(self.now()));
        self.polls_at_this_moment.set(0);
        self.timers.fire(self.now());
        next.is_some()
    }

    fn pick(&self) -> Option<TaskId> {
        let mut runnable = self.runnable.lock();
        let at = self.random().choice(0..runnable.len())?;
        Some(runnable.swap_remove(at))
    }

    fn poll(&self, id: TaskId) {
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { return };
        if let Some(held) = &mut *task.process.clone().held.borrow_mut() {
            held.push(task.waker.clone());
            self.tasks.borrow_mut().insert(id, task);
            return;
        }
        let polls = self.polls_at_this_moment.replace(self.polls_at_this_moment.get() + 1);
        assert!(polls < MAX_POLLS_AT_ONE_MOMENT, "a task spins without waiting for anything");
        let event = id.0 ^ (self.now().0.as_nanos() as u64).rotate_left(24);
        self.fingerprint.set((self.fingerprint() ^ event).wrapping_mul(0x0100_0000_01b3));

        let pending = task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending();
        if pending && !task.process.ended.get() {
            self.tasks.borrow_mut().insert(id, task);
        }
    }
}
