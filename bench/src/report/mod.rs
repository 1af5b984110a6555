//! Results as text, tables, plots and files.

mod comparison;
mod figure;
mod hlog;
mod html;
mod limit;
mod plot;
mod summary;
mod text;

use std::fs;
use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use comparison::Goal;
pub use text::plain_text;

use self::comparison::{Comparison, Verdict};
use crate::cli::ReportOptions;
use crate::meter::Measurement;
use crate::result::Run;

const RESULTS_FILE: &str = "results.json";

pub fn make_directory(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory).with_context(|| format!("cannot create {directory:?}"))
}

/// The report of one run.
pub fn write_run(directory: &Path, run: Run, measurement: &Measurement) -> Result<()> {
    write(directory, "latency.hlog", hlog::render(measurement)?)?;
    write_page(directory, &Comparison::new(&[run], None, &[], 0.0)?, &[])
}

/// The `report` subcommand.
pub fn combine(options: &ReportOptions) -> Result<()> {
    let mut runs = Vec::new();
    for path in &options.results {
        runs.extend(read_runs(path).with_context(|| format!("cannot read results from {path:?}"))?);
    }
    let tolerance = f64::from(options.tolerance) / 100.0;
    let (probes, runs): (Vec<Run>, Vec<Run>) =
        runs.into_iter().partition(|run| options.limit.contains(&run.label));
    ensure!(!runs.is_empty(), "every run has the label of a --limit");
    let comparison = Comparison::new(&runs, options.baseline.as_deref(), &options.goal, tolerance)?;
    let comparison =
        Comparison { caption: options.caption.as_deref(), ..comparison.with_limits(&probes) };
    let notes: Vec<String> =
        options.note.iter().cloned().chain(comparison.notes_on_limits()).collect();
    let (directory, markdown) = (&options.out, text::markdown(&comparison, &notes));
    make_directory(directory)?;
    write_page(directory, &comparison, &notes)?;
    write(directory, "summary.md", &markdown)?;
    write(directory, "summary.json", serde_json::to_vec_pretty(&comparison)?)?;
    if let Some(plot) = summary::render(&comparison) {
        write(directory, "summary.svg", plot)?;
    }
    write!(stdout(), "{markdown}")?;
    let missed = comparison.rows.iter().filter(|row| row.verdict == Some(Verdict::Missed));
    let missed: Vec<String> = missed.map(|row| row.name()).collect();
    ensure!(!options.check || missed.is_empty(), "missed: {}", missed.join(", "));
    Ok(())
}

/// A file holds runs, or lists of them.
fn read_runs(path: &Path) -> Result<Vec<Run>> {
    let bytes = fs::read(if path.is_dir() { path.join(RESULTS_FILE) } else { path.to_owned() })?;
    let values = serde_json::Deserializer::from_slice(&bytes).into_iter::<serde_json::Value>();
    let mut runs = Vec::new();
    for value in values {
        match value? {
            list @ serde_json::Value::Array(_) => {
                runs.extend(serde_json::from_value::<Vec<Run>>(list)?);
            }
            run => runs.push(serde_json::from_value(run)?),
        }
    }
    ensure!(!runs.is_empty(), "it holds no run");
    Ok(runs)
}

fn write_page(directory: &Path, comparison: &Comparison<'_>, notes: &[String]) -> Result<()> {
    let runs: Vec<&Run> = comparison.runs.iter().chain(comparison.probes).collect();
    write(directory, RESULTS_FILE, serde_json::to_vec(&runs)?)?;
    write(directory, "index.html", html::render(comparison, notes))
}

fn write(directory: &Path, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = directory.join(name);
    fs::write(&path, contents).with_context(|| format!("cannot write {path:?}"))
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

/// `text` as text in HTML and SVG.
fn escape(text: &str) -> String {
    let text = crate::units::printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::result::Figures;
    use crate::workload::Workload;

    /// A one-second run of `small` in which the broker used its whole core.
    pub fn run(label: &str, records: u64) -> Run {
        let figures =
            Figures { seconds: 1.0, records, broker_cpu_seconds: Some(1.0), ..Figures::default() };
        let (workload, text) = (Workload::Small, label.to_owned());
        let (description, notes) = (text.clone(), vec![text.clone()]);
        Run { label: text, workload, description, shape: workload.shape(), notes, figures }
    }

    #[test]
    fn labels_stay_text_everywhere() {
        let hostile = "<script>|\x1b";
        let (runs, notes) = ([run(hostile, 2), run("b", 1)], [hostile.to_owned()]);
        let comparison = Comparison::new(&runs, Some("b"), &[], 0.0).unwrap();
        for page in [html::render(&comparison, &notes), summary::render(&comparison).unwrap()] {
            assert!(page.contains("&lt;script&gt;") && !page.contains("<script"), "{page}");
        }
        let markdown = text::markdown(&comparison, &notes);
        assert!(markdown.contains(r"\<script\>\|") && !markdown.contains('\x1b'), "{markdown}");
        assert!(!plain_text(&runs[0]).contains('\x1b'));
    }

    #[test]
    fn reads_back_both_kinds_of_result() {
        let directory = tempfile::tempdir().unwrap();
        write_run(directory.path(), run("a", 5), &Measurement::default()).unwrap();
        write(directory.path(), "one", serde_json::to_vec(&run("b", 7)).unwrap()).unwrap();
        assert_eq!(read_runs(directory.path()).unwrap()[0].figures.records, 5);
        assert_eq!(read_runs(&directory.path().join("one")).unwrap()[0].figures.records, 7);
    }
}
