//! Runs many seeds, and shows that the checks catch planted bugs.

use std::ops::RangeInclusive;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::{env, thread};

use ringmq_replica::planted::{Bug, plant};

use crate::model::Counts;
use crate::world::{Outcome, run, wipe_after_an_absence};

const DEFAULT_SEEDS: u64 = 40;
/// Each planted bug must be caught within this many.
const SEEDS_PER_BUG: u64 = 500;
/// Such seeds are rare, so the search begins at the last that was found.
const SEED_WITH_A_STALE_READ: u64 = 427;

fn variable(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {value:?}")))
}

fn attempt(seed: u64) -> Result<Outcome, String> {
    catch_unwind(|| run(seed)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("?");
        let headline = message.lines().next().unwrap_or_default();
        format!("SIMULATION_SEED={seed}: {headline}")
    })
}

/// Runs the seeds on every core. Returns the counts of all, and the message of each that failed.
fn run_all(seeds: RangeInclusive<u64>) -> (Counts, Vec<String>) {
    let (seeds, totals) = (Mutex::new(seeds), Mutex::new((Counts::new(), Vec::new())));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let outcome = attempt(seed);
            let (counts, failures) = &mut *totals.lock().unwrap();
            match outcome {
                Ok(outcome) => outcome
                    .counts
                    .into_iter()
                    .for_each(|(what, times)| *counts.entry(what).or_default() += times),
                Err(failure) => {
                    // At once, as a long run may be interrupted.
                    eprintln!("{failure}");
                    failures.push(failure);
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    totals.into_inner().unwrap()
}

#[test]
fn every_seed_keeps_every_promise() {
    let (counts, failures) = match variable("SIMULATION_SEED") {
        Some(seed) => {
            tracing_subscriber::fmt().with_test_writer().without_time().init();
            run_all(seed..=seed)
        }
        None => run_all(
            variable("SIMULATION_FIRST").unwrap_or(1)
                ..=variable("SIMULATION_SEEDS").unwrap_or(DEFAULT_SEEDS),
        ),
    };
    println!("{counts:#?}");
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn a_replica_that_was_long_away_still_makes_a_majority_when_another_is_wiped() {
    let outcomes: Vec<_> = (1..=DEFAULT_SEEDS).filter_map(wipe_after_an_absence).take(3).collect();
    assert_eq!(outcomes.len(), 3);
    assert!(outcomes.iter().all(|it| !it.counts.contains_key("forced recoveries")));
}

#[test]
fn a_seed_replays_identically() {
    let elsewhere = thread::spawn(|| run(1)).join().unwrap();
    assert_eq!(run(1), elsewhere);
    assert_ne!(run(2).fingerprint, elsewhere.fingerprint);
}

fn assert_caught(bug: Bug) {
    assert_caught_from(1, bug);
}

fn assert_caught_from(first: u64, bug: Bug) {
    plant(Some(bug));
    let first = variable("SIMULATION_FIRST").unwrap_or(first);
    let failure = (first..first + SEEDS_PER_BUG)
        .find_map(|seed| attempt(seed).err().filter(|it| it.contains("promise broken")));
    println!("{bug:?} is caught by {}", failure.expect("no seed catches the bug"));
}

#[test]
fn acknowledging_before_the_majority_syncs_is_caught() {
    assert_caught(Bug::AcknowledgeAlone);
}

#[test]
fn a_follower_that_answers_before_it_syncs_is_caught() {
    assert_caught(Bug::AnswerBeforeSync);
}

#[test]
fn voting_for_any_log_is_caught() {
    assert_caught(Bug::VoteForAnyLog);
}

#[test]
fn reading_without_checking_the_leader_is_caught() {
    assert_caught_from(SEED_WITH_A_STALE_READ, Bug::SkipLeaderCheck);
}

#[test]
fn forgetting_producers_in_flight_is_caught() {
    assert_caught(Bug::ForgetProducersInFlight);
}
