//! The report page: one file, with no scripts and nothing fetched.

use super::comparison::Comparison;
use super::figure::Figure;
use super::plot::{self, Axis, Line};
use super::{escape, summary};
use crate::result::{Latency, Run};
use crate::units;
use crate::workload::Workload;

/// A run, and how it is drawn.
struct Trace<'a> {
    run: &'a Run,
    colour: usize,
    /// Whether it is the middle one of its repeats, by the workload's chief figure.
    is_median: bool,
}

pub fn render(comparison: &Comparison<'_>, notes: &[String]) -> String {
    let title = escape(&format!("ringmq-bench: {}", comparison.labels.join(", ")));
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{}{}</style>\n<h1>{title}</h1>\n",
        plot::STYLE,
        include_str!("page.css"),
    );
    if let Some(plot) = summary::render(comparison) {
        page += &format!("<div class=\"summary\">{plot}</div>\n");
    }
    if comparison.runs.len() > 1 {
        page += &table(&comparison.table());
    }
    page += &list(notes.iter().cloned());
    for first in comparison.first_of_each_workload() {
        page += &section(comparison, first);
    }
    page + "</html>\n"
}

fn section(comparison: &Comparison<'_>, first: &Run) -> String {
    let workload = first.workload;
    let traces = traces(comparison, workload, Figure::of(first)[0]);
    let mut html = format!("<h2>{workload}</h2>\n");
    if traces.iter().all(|trace| trace.run.description == first.description) {
        html += &format!("<p>{}</p>\n", escape(&first.description));
    } else {
        html += &list(traces.iter().map(|t| format!("{}: {}", t.run.label, t.run.description)));
    }
    if let Some(latency) = first.figures.latencies.first() {
        let keys = traces.iter().filter(|trace| trace.is_median).map(|trace| {
            let (class, label) = (plot::colour_class(trace.colour), escape(&trace.run.label));
            format!("<span class=\"key {class}\">{label}</span>")
        });
        html += &format!("<p class=\"legend\">{}", keys.collect::<String>());
        if traces.iter().any(|trace| !trace.is_median) {
            html += "<span>Thick lines are the median runs.</span>";
        }
        let (left, right) = (latency_plot(&traces, latency), throughput_plot(&traces, workload));
        html += &format!("</p>\n<div class=\"plots\">\n{left}{right}</div>\n");
    }
    html += &figures_table(&traces);
    html += &latency_table(&traces);
    let notes = comparison.notes().into_iter().filter(|&(about, ..)| about == workload);
    html + &list(notes.map(|(_, label, note)| format!("{label}: {note}")))
}

fn traces<'a>(comparison: &Comparison<'a>, workload: Workload, chief: Figure) -> Vec<Trace<'a>> {
    let mut traces = Vec::new();
    for (colour, label) in comparison.labels.iter().enumerate() {
        let runs = comparison.repeats(workload, label);
        let value = |index: &usize| chief.value(runs[*index]).unwrap_or(0.0);
        let mut order: Vec<usize> = (0..runs.len()).collect();
        order.sort_by(|a, b| value(a).total_cmp(&value(b)));
        for (index, run) in runs.iter().enumerate() {
            traces.push(Trace { run, colour, is_median: index == order[order.len() / 2] });
        }
    }
    traces
}

fn lines<'a>(traces: &[Trace<'a>], points: impl Fn(&Run) -> Vec<(f64, f64)>) -> Vec<Line<'a>> {
    let line = |&Trace { run, colour, is_median }: &Trace<'a>| Line {
        label: &run.label,
        colour,
        faint: !is_median,
        points: points(run),
    };
    traces.iter().map(line).collect()
}

/// The largest x, the smallest y and the largest y.
fn extent(lines: &[Line<'_>]) -> (f64, f64, f64) {
    let points = lines.iter().flat_map(|line| &line.points);
    points.fold((0.0, f64::MAX, 0.0), |(right, low, high), &(x, y)| {
        (x.max(right), y.min(low), y.max(high))
    })
}

fn latency_plot(traces: &[Trace<'_>], like: &Latency) -> String {
    let lines = lines(traces, |run| {
        let alike = run.figures.latencies.iter().filter(|latency| latency.span == like.span);
        let points = alike.flat_map(|latency| &latency.curve).filter(|(nines, _)| *nines <= 6.0);
        points.map(|&(nines, micros)| (nines, micros / 1e6)).collect()
    });
    let (nines, low, high) = extent(&lines);
    let title = format!("Latency by percentile ({})", like.span.name());
    let y_axis = Axis::logarithmic(low, high, units::seconds);
    plot::render(&title, &Axis::percentiles(nines), &y_axis, &lines)
}

fn throughput_plot(traces: &[Trace<'_>], workload: Workload) -> String {
    let in_bytes = workload.reads_backlog();
    let lines = lines(traces, |run| {
        let intervals = &run.figures.intervals;
        // The last interval is cut short, and holds the wait for the last answers.
        let whole = &intervals[..intervals.len() - usize::from(intervals.len() > 2)];
        let points = whole.iter().filter(|interval| interval.seconds > 0.0).map(|interval| {
            let amount = if in_bytes { interval.bytes } else { interval.records };
            (interval.start_seconds + interval.seconds / 2.0, amount as f64 / interval.seconds)
        });
        points.collect()
    });
    let (end, _, high) = extent(&lines);
    let (title, label): (_, fn(f64) -> String) = if in_bytes {
        ("Throughput over time (bytes a second)", units::bytes)
    } else {
        ("Throughput over time (records a second)", units::number)
    };
    let x_axis = Axis::linear(end, |seconds| units::number(seconds) + " s");
    plot::render(title, &x_axis, &Axis::linear(high, label), &lines)
}

/// The label of each run, and its number among its repeats.
fn names(traces: &[Trace<'_>]) -> Vec<[String; 2]> {
    let repeats = traces.chunk_by(|a, b| a.colour == b.colour);
    let numbered = repeats.flat_map(|repeats| repeats.iter().zip(1u32..));
    numbered.map(|(trace, number)| [trace.run.label.clone(), number.to_string()]).collect()
}

fn figures_table(traces: &[Trace<'_>]) -> String {
    let mut figures = vec![
        Figure::Time,
        Figure::Throughput,
        Figure::Bandwidth,
        Figure::Cpu,
        Figure::Idle,
        Figure::Memory,
    ];
    figures.retain(|figure| traces.iter().any(|trace| figure.value(trace.run).is_some()));
    let heading = ["Broker", "Run"].into_iter().chain(figures.iter().map(|figure| figure.name()));
    let mut rows = vec![heading.map(str::to_owned).collect()];
    for (trace, name) in traces.iter().zip(names(traces)) {
        let cells = figures.iter().map(|f| f.value(trace.run).map(|value| f.format(value)));
        rows.push(name.into_iter().chain(cells.map(Option::unwrap_or_default)).collect());
    }
    table(&rows)
}

/// Percentiles of the median runs.
fn latency_table(traces: &[Trace<'_>]) -> String {
    let heading = ["Broker", "Latency"].into_iter().chain(Latency::COLUMNS);
    let mut rows = vec![heading.map(str::to_owned).collect()];
    for Trace { run, .. } in traces.iter().filter(|trace| trace.is_median) {
        for latency in &run.figures.latencies {
            let name = [run.label.clone(), latency.span.name().to_owned()];
            rows.push(name.into_iter().chain(latency.row().map(units::seconds)).collect());
        }
    }
    table(&rows)
}

/// The first row is the heading.
fn table(rows: &[Vec<String>]) -> String {
    let [heading, body @ ..] = rows else { return String::new() };
    if body.is_empty() {
        return String::new();
    }
    let mut html = "<div class=\"scroll\"><table>\n<tr>".to_owned();
    html.extend(heading.iter().map(|cell| format!("<th>{}</th>", escape(cell))));
    for row in body {
        html += "</tr>\n<tr>";
        html.extend(row.iter().map(|cell| match cell.as_str() {
            "met" | "missed" => format!("<td class=\"{cell}\">{cell}</td>"),
            _ => format!("<td>{}</td>", escape(cell)),
        }));
    }
    html + "</tr>\n</table></div>\n"
}

fn list(items: impl Iterator<Item = String>) -> String {
    let items: String = items.map(|item| format!("<li>{}</li>\n", escape(&item))).collect();
    if items.is_empty() { items } else { format!("<ul>\n{items}</ul>\n") }
}
