//! Gives libFuzzer the target that `FUZZ_TARGET` names, with its files in `FUZZ_DIRECTORY`.
//!
//! A panic does not end the run. The shortest input is kept for each place that panics.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, process};

use crate::targets::{TARGETS, Target, panics};

static CHOSEN: LazyLock<(&Target, PathBuf)> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    let target = TARGETS.iter().find(|target| target.name == name).expect("no such target");
    (target, env::var_os("FUZZ_DIRECTORY").expect("FUZZ_DIRECTORY is not set").into())
});

/// libFuzzer reads its corpus after this.
fn write_seeds() {
    let (target, directory) = &*CHOSEN;
    panics::watch();
    let seeds = panics::catch(target.seeds).unwrap_or_else(|panic| {
        eprintln!("making the seeds {panic}");
        process::exit(1);
    });
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(directory.join(format!("corpus/seed-{number}")), seed).unwrap();
    }
}

fn try_input(input: &[u8]) {
    let (target, directory) = &*CHOSEN;
    let Err(panic) = panics::catch(|| (target.run)(input)) else { return };
    let name = panic.place.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let path = directory.join("findings").join(name);
    let shortest = path.metadata().ok().map(|known| known.len());
    if shortest.is_none_or(|bytes| bytes > input.len() as u64) {
        fs::write(&path, input).unwrap();
        fs::write(path.with_extension("txt"), panic.to_string()).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| try_input(input));
