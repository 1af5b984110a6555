//! One standalone plot of a whole comparison: a bar for each goal and for each loss.

use super::comparison::{Comparison, Row, Verdict};
use super::plot::{self, Axis, rule, text};
use crate::units;
use crate::workload::Workload;

const WIDTH: f64 = 880.0;
const MARGIN: f64 = 16.0;
const FIGURE_X: f64 = 178.0;
const LEFT: f64 = 284.0;
const RIGHT: f64 = 546.0;
const TOP: f64 = 84.0;
const ROW_HEIGHT: f64 = 28.0;
const HALF_BAR: f64 = 7.0;
/// Where the columns of the ratio, the two values and the verdict end.
const COLUMNS: [f64; 4] = [616.0, 704.0, 786.0, WIDTH - MARGIN];
const HEADING_CHARACTERS: usize = 11;
/// Longer bars end in an arrow, or they would leave the others no room.
const LONGEST_RATIO: f64 = 20.0;

pub fn render(comparison: &Comparison<'_>) -> Option<String> {
    let (ours, theirs) = (comparison.labels[0], comparison.baseline?);
    let has_goals = comparison.rows.iter().any(|row| row.goal.is_some());
    let rows = comparison.rows.iter().filter_map(|row| Some((row, row.advantage?)));
    let rows: Vec<(&Row, f64)> =
        rows.filter(|(row, ratio)| !has_goals || row.goal.is_some() || *ratio < 1.0).collect();
    let ratios = || rows.iter().flat_map(|(row, ratio)| [*ratio, row.goal.unwrap_or(1.0)]);
    let most = ratios().fold(1.0, f64::max).min(LONGEST_RATIO);
    let axis = Axis::logarithmic(ratios().fold(1.0, f64::min), most, times);
    let x_of = |ratio: f64| axis.place(ratio, LEFT, RIGHT);
    let bottom = TOP + ROW_HEIGHT * rows.len() as f64;

    let title = format!("{ours} against {theirs}");
    let mut svg = plot::open(WIDTH, bottom + 60.0, &title);
    svg += &format!("<style>{}</style>", plot::STYLE);
    svg += r#"<rect class="page" width="100%" height="100%"/>"#;
    svg += &text(MARGIN, 22.0, "start", "title", &title);
    svg += &text(MARGIN, 44.0, "start", "", comparison.caption.unwrap_or_default());
    svg += &text(x_of(1.0), TOP - 12.0, "start", "", "times better →");
    let headings = [ours, theirs].into_iter().chain(has_goals.then_some("Goal"));
    for (x, label) in COLUMNS[1..].iter().zip(headings) {
        let short: String = label.chars().take(HEADING_CHARACTERS).collect();
        svg += &text(*x, TOP - 12.0, "end", "strong", &short);
    }
    for (ratio, label) in &axis.ticks {
        svg += &rule("grid", (x_of(*ratio), TOP), (x_of(*ratio), bottom));
        svg += &text(x_of(*ratio), bottom + 14.0, "middle", "", label);
    }
    for (index, &(row, ratio)) in rows.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * (index as f64 + 0.5);
        if index == 0 || rows[index - 1].0.workload != row.workload {
            let top = y - ROW_HEIGHT / 2.0;
            svg += &rule("grid", (MARGIN, top), (WIDTH - MARGIN, top));
            svg += &text(MARGIN, y, "start", "strong", &in_words(row.workload));
        }
        svg += &bar(x_of(1.0), x_of(ratio), y, ratio);
        svg += &row.goal.map(|goal| goal_mark(x_of(goal), y)).unwrap_or_default();
        svg += &cells(row, ratio, y)?;
    }
    svg += &rule("even", (x_of(1.0), TOP), (x_of(1.0), bottom));
    svg += &key(bottom + 42.0, has_goals);
    (!rows.is_empty()).then(|| svg + "</svg>\n")
}

fn times(ratio: f64) -> String {
    units::number(ratio) + "×"
}

/// For a reader who does not know the workloads.
fn in_words(workload: Workload) -> String {
    let words = match workload {
        Workload::Small => "Small requests",
        Workload::Bulk => "Large batches",
        Workload::Wide => "Many partitions",
        Workload::Tail => "Producer to consumer",
        Workload::Transactions => "Transactions",
        Workload::Backlog => "Reading a backlog",
        Workload::Start => "Starting",
        Workload::Create => "Creating a wide topic",
        other => return other.to_string(),
    };
    words.to_owned()
}

fn bar(from: f64, to: f64, y: f64, ratio: f64) -> String {
    let class = if ratio < 1.0 { "loss" } else { "gain" };
    // Even a slight loss must show.
    let to = if ratio < 1.0 { to.min(from - 3.0) } else { to.max(from + 1.0) };
    let tip = if ratio > LONGEST_RATIO { to + 1.5 * HALF_BAR } else { to };
    let (top, bottom) = (y - HALF_BAR, y + HALF_BAR);
    format!(
        r#"<path class="{class}" d="M{from:.1} {top}H{to:.1}L{tip:.1} {y}L{to:.1} {bottom}H{from:.1}Z"/>"#
    )
}

fn goal_mark(x: f64, y: f64) -> String {
    rule("mark", (x, y - HALF_BAR - 3.0), (x, y + HALF_BAR + 3.0))
}

fn cells(row: &Row, ratio: f64, y: f64) -> Option<String> {
    let mut svg = text(FIGURE_X, y, "start", "", row.figure.name());
    let class = if ratio < 1.0 { "ratio loss" } else { "ratio" };
    svg += &text(COLUMNS[0], y, "end", class, &times(ratio));
    for (x, value) in COLUMNS[1..].iter().zip([row.medians[0], *row.medians.last()?]) {
        svg += &text(*x, y, "end", "", &row.figure.format(value?));
    }
    if let Some(verdict) = row.verdict {
        let class = if verdict == Verdict::Missed { "loss" } else { "" };
        svg += &text(COLUMNS[3], y, "end", class, verdict.name());
    }
    Some(svg)
}

fn key(y: f64, has_goals: bool) -> String {
    let mut svg = text(WIDTH - MARGIN, y, "end", "", "The scale is logarithmic.");
    for (x, ratio, name) in [(MARGIN, 2.0, "better"), (MARGIN + 80.0, 0.5, "worse")] {
        let (from, to) = if ratio < 1.0 { (x + 16.0, x) } else { (x, x + 16.0) };
        svg += &(bar(from, to, y, ratio) + &text(x + 22.0, y, "start", "", name));
    }
    if has_goals {
        svg += &goal_mark(MARGIN + 164.0, y);
        svg += &text(MARGIN + 172.0, y, "start", "", "goal");
    }
    svg
}
