//! Which of a channel's publishes have been stored, and the fewest frames that say so.

use std::collections::VecDeque;

use super::wire::Method;

/// What a burst may leave allocated.
const IDLE_CAPACITY: usize = 16;

#[derive(Default)]
pub struct Confirms {
    last: u64,
    /// In order.
    undecided: VecDeque<u64>,
    /// Not sent yet, each with whether it was stored.
    decided: Vec<(u64, bool)>,
    highest_refused: u64,
}

impl Confirms {
    /// Gives the number of the next publish.
    pub fn begin(&mut self) -> u64 {
        self.last += 1;
        self.undecided.push_back(self.last);
        self.last
    }

    /// Says whether it is the first since the last report.
    pub fn decide(&mut self, number: u64, is_stored: bool) -> bool {
        if self.undecided.pop_front_if(|first| *first == number).is_none()
            && let Ok(place) = self.undecided.binary_search(&number)
        {
            self.undecided.remove(place);
        }
        if !is_stored {
            self.highest_refused = self.highest_refused.max(number);
        }
        self.decided.push((number, is_stored));
        self.decided.len() == 1
    }

    /// No cumulative ack spans a nack that came out of order: some clients would take it back.
    pub fn report(&mut self, mut send: impl FnMut(Method<'static>)) {
        self.decided.sort_unstable();
        let spannable =
            self.highest_refused + 1..self.undecided.front().copied().unwrap_or(u64::MAX);
        let is_spannable = |(number, _): &(u64, bool)| spannable.contains(number);
        for run in self.decided.chunk_by(|one, next| is_spannable(one) && is_spannable(next)) {
            send(match run[run.len() - 1] {
                (tag, true) => Method::Ack { tag, multiple: run.len() > 1 },
                (tag, false) => Method::Nack { tag, multiple: false, requeue: false },
            });
        }
        self.decided.clear();
        if self.undecided.is_empty() {
            self.decided.shrink_to(IDLE_CAPACITY);
            self.undecided.shrink_to(IDLE_CAPACITY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_learns_each_outcome_once_in_any_order() {
        for seed in 0..500 {
            let (mut random, mut confirms) = (fastrand::Rng::with_seed(seed), Confirms::default());
            let truth: Vec<_> = (0..40).map(|_| random.u8(..8) > 0).collect();
            let mut open: Vec<_> = truth.iter().map(|_| confirms.begin()).collect();
            let mut heard = vec![None; truth.len()];
            while !open.is_empty() {
                let number = open.remove(random.usize(..open.len().min(3)));
                confirms.decide(number, truth[number as usize - 1]);
                if random.u8(..5) > 0 && !open.is_empty() {
                    continue;
                }
                confirms.report(|method| match method {
                    Method::Ack { tag, multiple: true } => {
                        assert_eq!(heard[tag as usize - 1], None, "seed {seed}");
                        heard[..tag as usize].iter_mut().for_each(|it| *it = it.or(Some(true)));
                    }
                    Method::Ack { tag, .. } | Method::Nack { tag, .. } => {
                        let is_ack = matches!(method, Method::Ack { .. });
                        assert_eq!(heard[tag as usize - 1].replace(is_ack), None, "seed {seed}");
                    }
                    other => panic!("{other:?}"),
                });
                assert!(open.iter().all(|it| heard[*it as usize - 1].is_none()), "seed {seed}");
            }
            assert_eq!(heard, Vec::from_iter(truth.into_iter().map(Some)), "seed {seed}");
        }
    }
}
