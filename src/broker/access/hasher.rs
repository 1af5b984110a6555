//! The side thread that hashes passwords. As it sees every login, it also counts wrong guesses.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender, TryRecvError};
use std::time::{Duration, Instant};

use crate::net::brake::{Brake, Pace};

const MAX_WAITING: usize = 512;
/// A shard's tasks cannot be woken from another thread, so they look, ever less often.
const FIRST_LOOK: Duration = Duration::from_micros(500);
const RAREST_LOOK: Duration = Duration::from_millis(16);
const NAME_PACE: Pace = Pace { burst: 20, interval: Duration::from_millis(500) };
/// Bounds the trying of many names, and the share of the thread that one address can waste.
const ADDRESS_PACE: Pace = Pace { burst: 200, interval: Duration::from_millis(50) };
const GUESS_SLOTS: usize = 1 << 14;

type Job = Box<dyn FnOnce(&mut Guesses) + Send>;

static JOBS: LazyLock<SyncSender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::sync_channel::<Job>(MAX_WAITING);
    let work = move || {
        let mut guesses = Guesses::new();
        jobs.into_iter().for_each(|job| job(&mut guesses));
    };
    // Without the thread, every login is told to try again.
    std::thread::Builder::new().name("hasher".to_owned()).spawn(work).ok();
    sender
});

/// Runs `work` on the thread, unless too much is waiting for it.
pub(super) async fn run<T: Send + 'static, F: Future<Output = ()>>(
    sleep: impl Fn(Duration) -> F,
    work: impl FnOnce(&mut Guesses) -> T + Send + 'static,
) -> Option<T> {
    let (answer, answered) = mpsc::sync_channel(1);
    JOBS.try_send(Box::new(move |guesses| drop(answer.try_send(work(guesses))))).ok()?;
    let mut pause = FIRST_LOOK;
    loop {
        sleep(pause).await;
        match answered.try_recv() {
            Err(TryRecvError::Empty) => pause = RAREST_LOOK.min(pause * 2),
            outcome => return outcome.ok(),
        }
    }
}

/// Wrong guesses. Keys share slots, so the tables cannot grow.
pub(super) struct Guesses {
    by_address: Vec<Brake>,
    by_address_and_name: Vec<Brake>,
    hasher: RandomState,
}

impl Guesses {
    fn new() -> Self {
        let slots = || vec![Brake::RELEASED; GUESS_SLOTS];
        Self { by_address: slots(), by_address_and_name: slots(), hasher: RandomState::new() }
    }

    /// Whether a guess is right. After too many wrong ones, it is not even looked at.
    pub fn judge(
        &mut self,
        address: IpAddr,
        name: &str,
        is_right: impl FnOnce() -> bool,
    ) -> Option<bool> {
        // One IPv6 machine usually has a whole /64 to choose from.
        let network = match address {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits() >> 64 << 64,
        };
        let [of_address, of_pair] =
            [self.hasher.hash_one(network), self.hasher.hash_one((network, name))]
                .map(|hash| hash as usize % GUESS_SLOTS);
        let brakes = [
            (&mut self.by_address[of_address], ADDRESS_PACE),
            (&mut self.by_address_and_name[of_pair], NAME_PACE),
        ];
        let now = Instant::now();
        let is_right =
            brakes.iter().all(|(brake, pace)| brake.allows(*pace, now)).then(is_right)?;
        if !is_right {
            brakes.into_iter().for_each(|(brake, pace)| brake.charge(pace, now));
        }
        Some(is_right)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_names_from_one_network_are_held_up_and_right_guesses_cost_nothing() {
        let address = |last: u16| IpAddr::from([0xfd00, 0, 0, 0, 0, 0, 0, last]);
        let (mut guesses, began) = (Guesses::new(), Instant::now());
        assert!((0..1000).all(|_| guesses.judge(address(0), "ann", || true) == Some(true)));
        let judged =
            (0..1000).filter_map(|it| guesses.judge(address(it), &it.to_string(), || false));
        let judged = judged.count() as u128;
        assert!((200..=201 + began.elapsed().as_millis() / 50).contains(&judged), "{judged}");
    }
}
