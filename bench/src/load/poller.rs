//! Waits for sockets, or for an exact time.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::interrupt;

const TIMER: u64 = u64::MAX;
const LONGEST_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const STALL_LIMIT: Duration = Duration::from_secs(60);

pub struct Poller {
    pub fd: OwnedFd,
    /// Unlike epoll's own timeout, a timerfd is neither rounded nor given slack.
    timer: OwnedFd,
    armed_for: Option<Instant>,
    events: Vec<Event>,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let fd = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&fd, &timer, EventData::new_u64(TIMER), EventFlags::IN | EventFlags::ET)?;
        Ok(Self { fd, timer, armed_for: None, events: Vec::with_capacity(1024) })
    }

    /// Returns when a link is ready, at `alarm`, or after a short while.
    pub fn wait(&mut self, alarm: Option<Instant>) -> Result<()> {
        if let Some(time) = alarm
            && std::mem::replace(&mut self.armed_for, alarm) != alarm
        {
            // A delay of zero would disarm the timer.
            let delay = time.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let once = Itimerspec { it_interval: Timespec::default(), it_value: delay.try_into()? };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        }
        self.events.clear();
        match epoll::wait(&self.fd, spare_capacity(&mut self.events), Some(&LONGEST_WAIT)) {
            Ok(_) | Err(Errno::INTR) => interrupt::check(),
            Err(error) => Err(error.into()),
        }
    }

    /// The tokens of the links that the last wait found ready.
    pub fn ready(&self) -> impl Iterator<Item = usize> {
        let tokens = self.events.iter().map(|event| event.data.u64());
        tokens.filter(|&token| token != TIMER).map(|token| token as usize)
    }
}

/// Ends a run in which the broker owes something and delivers nothing.
#[derive(Default)]
pub struct Watchdog {
    progress: u64,
    since: Duration,
}

impl Watchdog {
    pub fn check(&mut self, now: Duration, progress: u64, waiting: bool) -> Result<()> {
        if progress != self.progress || !waiting {
            *self = Self { progress, since: now };
        }
        ensure!(now - self.since < STALL_LIMIT, "the broker delivered nothing for {STALL_LIMIT:?}");
        Ok(())
    }
}
