//! The disk must be as harsh as it says, or the tests that use it prove nothing.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use super::{Machine, Simulation};
use crate::{Access, BLOCK, File, Io, Pool};

const LIMIT: Duration = Duration::from_secs(1);

/// Everything that `look` can see after `task`, which gets a durable `/a` of two zero blocks, a
/// kill and a power cut.
fn outcomes<T: Ord>(
    task: impl AsyncFn(&Io, &File) + Copy + 'static,
    look: impl Fn(&Machine) -> T,
) -> Vec<T> {
    let pool = Pool::new(8 * BLOCK);
    let outcome = |seed| {
        let simulation = Simulation::new(seed);
        let machine = simulation.add_machine();
        machine.disk().create(Path::new("/a"), &[0; 2 * BLOCK]);
        let io = machine.boot(pool.clone());
        let finished = simulation.run(&io.clone(), LIMIT, async move {
            task(&io, &io.open(Path::new("/a"), Access::Modify).await.unwrap()).await;
        });
        assert!(finished.is_some());
        machine.kill();
        machine.cut_power();
        look(&machine)
    };
    (0..200).map(outcome).collect::<BTreeSet<_>>().into_iter().collect()
}

fn ones(io: &Io) -> bytes::Bytes {
    io.pool().copy(&[1; BLOCK])
}

/// For each block of `/a`, whether it has any old bytes and any new ones.
fn blocks(machine: &Machine) -> Vec<(bool, bool)> {
    let bytes = machine.disk().read(Path::new("/a"));
    bytes.chunks(BLOCK).map(|block| (block.contains(&0), block.contains(&1))).collect()
}

const LOST: (bool, bool) = (true, false);
const KEPT: (bool, bool) = (false, true);
const TORN: (bool, bool) = (true, true);

#[test]
fn a_synced_write_saves_only_its_own_bytes() {
    let task = async |io: &Io, file: &File| {
        file.write(0, ones(io), false).await.unwrap();
        file.write(BLOCK as u64, ones(io), true).await.unwrap();
    };
    assert_eq!(outcomes(task, blocks), [[KEPT, KEPT], [LOST, KEPT], [TORN, KEPT]]);
}

#[test]
fn a_sync_covers_only_writes_that_had_completed() {
    let task = async |io: &Io, file: &File| {
        file.write(0, ones(io), false).await.unwrap();
        let write = file.write(BLOCK as u64, ones(io), false);
        file.sync().await.unwrap();
        write.await.unwrap();
    };
    assert_eq!(outcomes(task, blocks), [[KEPT, KEPT], [KEPT, LOST], [KEPT, TORN]]);
}

#[test]
fn a_length_needs_a_sync() {
    let task = async |_: &Io, file: &File| file.allocate(3 * BLOCK as u64).await.unwrap();
    assert_eq!(outcomes(task, |machine| blocks(machine).len()), [2, 3]);
}

#[test]
fn any_subset_of_unsynced_names_survives_and_a_rename_is_atomic() {
    let task = async |io: &Io, _: &File| {
        io.open(Path::new("/synced"), Access::Create).await.unwrap();
        io.sync_directory(Path::new("/")).await.unwrap();
        io.rename(Path::new("/a"), Path::new("/b")).await.unwrap();
        io.open(Path::new("/c"), Access::Create).await.unwrap();
    };
    let names = outcomes(task, |machine| machine.disk().list(Path::new("/")).join(" "));
    assert_eq!(names, ["a c synced", "a synced", "b c synced", "b synced"]);
}

#[test]
fn an_open_file_outlives_its_name() {
    let task = async |io: &Io, file: &File| {
        io.remove(Path::new("/a")).await.unwrap();
        io.sync_directory(Path::new("/")).await.unwrap();
        assert_eq!(file.read(0, 3 * BLOCK).await.unwrap().len(), 2 * BLOCK);
    };
    assert_eq!(outcomes(task, |machine| machine.disk().used()), [0]);
}

#[test]
fn machines_fail_and_keep_time_apart() {
    let simulation = Simulation::new(1);
    let machines = [simulation.add_machine(), simulation.add_machine()];
    let [first, second] = machines.each_ref().map(|machine| machine.boot(Pool::new(BLOCK)));
    machines[1].shift_clock(-5);
    assert_eq!(first.unix_millis() - second.unix_millis(), 5);

    let (sleeper, halter) = (first.clone(), first.clone());
    first.spawn(async move { halter.halt("on purpose").await });
    assert_eq!(simulation.run(&first, 2 * LIMIT, sleeper.sleep(LIMIT)), None);
    assert_eq!(machines[0].halt_reason().as_deref(), Some("on purpose"));
    assert_eq!(simulation.run(&second, 2 * LIMIT, second.sleep(LIMIT)), Some(()));
    assert_eq!(machines.each_ref().map(Machine::is_running), [false, true]);
}
