//! Results for a terminal and for Markdown.

use super::comparison::Comparison;
use super::figure::Figure;
use crate::result::{Latency, Run};
use crate::units::{self, printable};
use crate::workload::Workload;

pub fn plain_text(run: &Run) -> String {
    let figures = &run.figures;
    let mut lines = vec![format!("{} on {}: {}", run.workload, run.label, run.description)];
    lines.push(String::new());
    let mut fact = |name: &str, value: String| lines.push(format!("{name:<15}{value}"));
    let share = |cpu: f64| format!("{:.0}% of a core", 100.0 * cpu / figures.seconds);
    fact("time", units::seconds(figures.seconds));
    if let (Some(records), Some(bytes)) =
        (Figure::Throughput.value(run), Figure::Bandwidth.value(run))
    {
        let (records, bytes) = (units::number(records), units::bytes(bytes));
        fact("throughput", format!("{records} records/s, {bytes}/s"));
    }
    if let (Some(each), Some(total)) = (Figure::Cpu.value(run), figures.broker_cpu_seconds) {
        fact("broker CPU", format!("{} a record, {}", units::seconds(each), share(total)));
    }
    if run.workload == Workload::IdleGroups {
        fact("broker CPU", Figure::Idle.format(Figure::Idle.value(run).unwrap_or(0.0)));
    }
    if let Some(memory) = Figure::Memory.value(run) {
        fact("broker memory", format!("{} anonymous", units::memory(memory)));
    }
    if let Some(total) = figures.generator_cpu_seconds {
        fact("generator CPU", share(total));
    }
    let row = |name: &str, cells: [String; 6]| {
        format!("{name:<12}{}", cells.map(|cell| format!("{cell:>10}")).concat())
    };
    if !figures.latencies.is_empty() {
        lines.extend([String::new(), row("latency", Latency::COLUMNS.map(str::to_owned))]);
    }
    lines.extend(figures.latencies.iter().map(|l| row(l.span.name(), l.row().map(units::seconds))));
    if !run.notes.is_empty() {
        lines.push(String::new());
        lines.extend(run.notes.iter().cloned());
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// The summary table, padded so that it reads in a terminal too, and the notes.
pub fn markdown(comparison: &Comparison<'_>, notes: &[String]) -> String {
    let mut table = comparison.table();
    table.iter_mut().flatten().for_each(|cell| *cell = escape(cell));
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..table[0].len()).map(|c| width(c).unwrap_or(0).max(3)).collect();
    let is_text = |column: usize| column < 2;
    let rule = widths
        .iter()
        .enumerate()
        .map(|(column, width)| "-".repeat(width - 1) + if is_text(column) { "-" } else { ":" });
    table.insert(1, rule.collect());

    let mut text = String::new();
    for row in table {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            text += &if is_text(column) {
                format!("| {cell:<width$} ")
            } else {
                format!("| {cell:>width$} ")
            };
        }
        text += "|\n";
    }
    let own = comparison.notes().into_iter();
    let own = own.map(|(workload, label, note)| format!("{workload} on {label}: {note}"));
    let notes: String =
        notes.iter().cloned().chain(own).map(|note| format!("- {}\n", escape(&note))).collect();
    if notes.is_empty() { text } else { format!("{text}\n{notes}") }
}

fn escape(text: &str) -> String {
    let special = |c: char| r"\`*[]<>|&".contains(c).then_some('\\');
    printable(text).chars().flat_map(|c| special(c).into_iter().chain([c])).collect()
}
