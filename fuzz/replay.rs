//! Runs each target's seeds, and the inputs in `fuzz/findings` that once broke it.

// Only so that it keeps compiling.
mod engine;
mod targets;

use std::fs;
use std::path::Path;
use std::time::Instant;

use targets::{TARGETS, panics};

/// One test, as a panic on any thread counts against the input that is running.
#[test]
fn seeds_are_accepted_and_findings_stay_fixed() {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/findings");
    let mut findings: Vec<_> = fs::read_dir(findings).unwrap().map(|it| it.unwrap()).collect();
    let mut failures = Vec::new();
    panics::watch();
    for target in TARGETS {
        let (name, began) = (target.name, Instant::now());
        let seeds = panics::catch(target.seeds).unwrap_or_else(|panic| {
            failures.push(format!("{name}: making the seeds {panic}"));
            Vec::new()
        });
        failures.extend(seeds.is_empty().then(|| format!("{name} has no seeds")));
        for seed in &seeds {
            let shown = seed[..seed.len().min(200)].escape_ascii();
            match panics::catch(|| (target.run)(seed)) {
                Ok(true) => {}
                Ok(false) => failures.push(format!("{name} refuses its seed {shown}")),
                Err(panic) => failures.push(format!("{name}: the seed {shown} {panic}")),
            }
        }
        let prefix = format!("{name}.");
        let is_own = |it: &mut fs::DirEntry| it.file_name().to_string_lossy().starts_with(&prefix);
        for path in findings.extract_if(.., is_own).map(|it| it.path()) {
            if let Err(panic) = panics::catch(|| (target.run)(&fs::read(&path).unwrap())) {
                failures.push(format!("{} {panic}", path.display()));
            }
        }
        println!("{name}: {} seeds, {:.0?}", seeds.len(), began.elapsed());
    }
    drop(std::panic::take_hook());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(findings.is_empty(), "not named TARGET.CAUSE: {findings:?}");
}
