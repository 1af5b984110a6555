//! Retention, deletion and compaction among faults, compared with a model.

mod clients;
mod ending;
mod faults;
mod model;
mod world;

use std::time::Duration;

use ringmq_replica::Policy;

use self::faults::Menu;
use self::world::{World, whole};
use crate::seeds::{assert_none, chosen_seeds, run_all};
use crate::support::PATIENCE;
use crate::workload::Outcome;

const OPERATIONS: usize = 600;
const DEFAULT_SEEDS: u64 = 200;

fn run(seed: u64) -> Outcome {
    let mut world = World::new(seed);
    let mut one_in = |cases| world.random.u8(..cases) == 0;
    let menu = Menu {
        crashes: !one_in(5),
        errors: one_in(3),
        full_disk: one_in(3),
        lost_indexes: one_in(3),
        damage: one_in(5),
    };
    for _ in 0..OPERATIONS {
        world.ensure_running();
        world.request();
        world.pass_time();
        world.misfortune(menu);
    }
    if menu.full_disk && !menu.damage {
        world.escape_full_disk();
    }
    world.settle_and_verify();
    outcome(&world)
}

fn outcome(world: &World) -> Outcome {
    let counts = std::mem::take(&mut world.model.borrow_mut().counts);
    Outcome { fingerprint: world.simulation.fingerprint(), counts }
}

#[test]
fn the_cleaner_removes_all_that_it_should_and_nothing_else() {
    let seeds = chosen_seeds(DEFAULT_SEEDS);
    let (counts, failures) = run_all(seeds.clone(), run);
    println!("{counts:#?}");
    assert_none(&failures);
    if seeds.count() < DEFAULT_SEEDS as usize {
        return;
    }
    for what in [
        "clean stops",
        "commits within passes",
        "crashes in compactions",
        "crashes in joins",
        "crashes in retirements",
        "crashes in rewrites",
        "damaged reads",
        "deletions",
        "directory rebuilds",
        "escapes from a full disk",
        "failed reads",
        "halts",
        "index rebuilds",
        "joins",
        "partial passes",
        "reads across gaps",
        "recycled segments",
        "retired segments",
        "retries of removed batches",
        "rewrites",
        "sorts",
        "time lookups",
        "trims without an entry",
    ] {
        assert!(counts.get(what) >= Some(&5), "too few {what}");
    }
}

/// Their echoes take much of a segment, and their number closes it while it is still small.
#[test]
fn tiny_batches_that_all_live_are_not_copied_for_ever() {
    let (_, failures) = run_all(1..=16, |seed| {
        let mut world = World::new(seed);
        let (clients, id) = (world.clients(), world.replicas()[0]);
        world.set_policy(id, Policy::default());
        for _ in 0..20 {
            (0..200).for_each(|_| assert!(clients.append(id, 3, 1, &mut world.random)));
            world.simulation.run_for(Duration::from_millis(50));
        }
        world.settle_and_verify();
        outcome(&world)
    });
    assert_none(&failures);
}

/// Has tiny batches of many replicas in turn.
fn scattered_world(seed: u64) -> World {
    let mut world = World::with(seed, |log| {
        (log.segment_bytes, log.max_entries_per_segment) = (512 << 10, 256);
        (log.tail_cache_bytes, log.page_cache_bytes) = (0, 1 << 20);
    });
    while world.replicas().len() < 32 {
        world.add_replica();
    }
    let (clients, ids) = (world.clients(), world.replicas());
    ids.iter().for_each(|&id| world.set_policy(id, Policy::default()));
    for _ in 0..96 {
        ids.iter().for_each(|&id| assert!(clients.append(id, 1000, 1500, &mut world.random)));
        world.simulation.run_for(Duration::from_millis(20));
    }
    world
}

#[test]
fn crashes_in_a_sort_lose_nothing() {
    // Every fourth seed does not sort.
    let (counts, failures) = run_all(chosen_seeds(12), |seed| {
        let mut world = scattered_world(seed);
        for _ in 0..4 {
            let cleaner = world.clients().cleaner;
            if world.simulation.run_until(Duration::from_secs(60), || cleaner.activity().is_sorting)
            {
                world.run_steps(2000);
            }
            world.crash();
            world.ensure_running();
        }
        world.settle_and_verify();
        outcome(&world)
    });
    println!("{counts:#?}");
    assert_none(&failures);
    assert!(chosen_seeds(12).count() < 12 || counts.get("crashes in sorts") >= Some(&10));
}

#[test]
fn a_backlog_of_tiny_batches_among_many_replicas_is_sorted_and_then_takes_few_reads() {
    let mut world = scattered_world(3);
    let (clients, ids) = (world.clients(), world.replicas());
    let reads_of_backlog = |world: &World| {
        let before = world.machine.disk().statistics().reads;
        let reading =
            clients.clone().consume(whole(ids[7], clients.observe(ids[7]).unwrap().end), 1000);
        let records = world.simulation.run(&clients.io, PATIENCE, reading).unwrap().records;
        (records, world.machine.disk().statistics().reads - before)
    };
    let (written, scattered) = reads_of_backlog(&world);
    world.simulation.run_for(Duration::from_secs(60));
    let (copied, sorted) = reads_of_backlog(&world);
    assert!(clients.cleaner.activity().sorts > 0);
    assert!(copied == written, "the records changed");
    assert!(4 * sorted < scattered, "{sorted} reads, and {scattered} before");
    world.settle_and_verify();
}

#[test]
fn a_seed_replays_identically() {
    for seed in 1..=3 {
        let elsewhere = std::thread::spawn(move || run(seed)).join().unwrap();
        assert_eq!(run(seed), elsewhere, "seed {seed}");
    }
}
