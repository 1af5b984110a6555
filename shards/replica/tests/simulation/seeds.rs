//! Runs the workload under many seeds.

use std::ops::RangeInclusive;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{env, thread};

use crate::model::Counts;
use crate::workload::{Outcome, run};

const DEFAULT_SEEDS: u64 = 1000;
/// Enough for every rare path to be taken many times.
const COVERAGE_SEEDS: u64 = 60;

fn variable(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {value:?}")))
}

pub fn chosen_seeds(default: u64) -> RangeInclusive<u64> {
    match variable("SIMULATION_SEED") {
        Some(seed) => seed..=seed,
        None => 1..=variable("SIMULATION_SEEDS").unwrap_or(default),
    }
}

/// Runs the seeds on every core. Returns the counts of all, and the message of each that failed.
pub fn run_all(
    seeds: RangeInclusive<u64>,
    run: impl Fn(u64) -> Outcome + Sync + RefUnwindSafe,
) -> (Counts, Vec<String>) {
    let (seeds, totals) = (Mutex::new(seeds), Mutex::new((Counts::new(), Vec::new())));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let outcome = catch_unwind(|| run(seed));
            let (counts, failures) = &mut *totals.lock().unwrap();
            match outcome {
                Ok(outcome) => {
                    for (what, times) in outcome.counts {
                        *counts.entry(what).or_default() += times;
                    }
                }
                Err(panic) => {
                    // At once, as a long run may be interrupted.
                    eprintln!("SIMULATION_SEED={seed} failed");
                    let message = panic.downcast_ref::<String>().map(String::as_str);
                    let message = message.or(panic.downcast_ref::<&str>().copied());
                    failures.push(format!("SIMULATION_SEED={seed}: {}", message.unwrap_or("?")));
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

pub fn assert_none(failures: &[String]) {
    let first = failures[..failures.len().min(20)].join("\n");
    assert!(failures.is_empty(), "{} seeds failed:\n{first}", failures.len());
}

#[test]
fn every_seed_keeps_every_promise() {
    let (counts, failures) = run_all(chosen_seeds(DEFAULT_SEEDS), |seed| run(seed, false));
    println!("{counts:#?}");
    assert_none(&failures);
}

#[test]
fn a_seed_replays_identically() {
    for seed in 1..=5 {
        let elsewhere = thread::spawn(move || run(seed, false)).join().unwrap();
        assert_eq!(run(seed, false), elsewhere, "seed {seed}");
        assert_ne!(run(seed + 1, false).fingerprint, elsewhere.fingerprint, "seed {seed}");
    }
}

#[test]
fn the_rare_paths_are_reached() {
    let (counts, failures) = run_all(1..=COVERAGE_SEEDS, |seed| run(seed, false));
    assert_none(&failures);
    for what in [
        "acknowledgements",
        "appends refused for space",
        "bad copies",
        "batches over a segment",
        "batches read",
        "clean stops",
        "crashes in recovery",
        "damage found by scans",
        "damage replayed",
        "damaged reads",
        "deletions",
        "directory rebuilds",
        "disk reads",
        "failed reads",
        "halts",
        "index rebuilds",
        "I/O errors",
        "kills",
        "lost batches sent again",
        "lost names",
        "lost writes",
        "power cuts",
        "retries",
        "starts from several checkpoints",
        "starts on a full disk",
        "starts that failed",
        "starts with merged directories",
        "tails cut",
        "time lookups",
        "torn writes",
    ] {
        assert!(counts.get(what) >= Some(&10), "too few {what}: {counts:#?}");
    }
}

#[test]
fn a_disk_that_ignores_syncs_is_caught() {
    let (_, failures) = run_all(1..=20, |seed| run(seed, true));
    assert_eq!(failures.len(), 20, "{failures:#?}");
    assert!(failures.iter().any(|failure| failure.contains("promise broken")), "{failures:#?}");
}
