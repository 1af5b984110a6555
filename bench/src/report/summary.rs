//! One standalone plot of a whole comparison: a bar for each ratio, and a mark for its goal.

use super::comparison::{Comparison, Row};
use super::plot::{self, Axis, rule, text};
use crate::units;

const WIDTH: f64 = 860.0;
const LEFT: f64 = 200.0;
const RIGHT: f64 = 570.0;
const TOP: f64 = 72.0;
const ROW_HEIGHT: f64 = 26.0;
/// Where the columns of the ratio and the two values end.
const COLUMNS: [f64; 3] = [636.0, 740.0, WIDTH - 16.0];
const HEADING_CHARACTERS: usize = 14;

pub fn render(comparison: &Comparison<'_>) -> Option<String> {
    let (ours, theirs) = (comparison.labels[0], comparison.baseline?);
    let rows = comparison.rows.iter().filter_map(|row| Some((row, row.advantage?)));
    let rows: Vec<(&Row, f64)> = rows.collect();
    let ratios = || rows.iter().flat_map(|(row, ratio)| [*ratio, row.goal.unwrap_or(1.0)]);
    let times = |ratio: f64| units::number(ratio) + "×";
    let axis = Axis::logarithmic(ratios().fold(1.0, f64::min), ratios().fold(1.0, f64::max), times);
    let x_of = |ratio: f64| axis.place(ratio, LEFT, RIGHT);
    let bottom = TOP + ROW_HEIGHT * rows.len() as f64;

    let title = format!("{ours} against {theirs}");
    let mut svg = plot::open(WIDTH, bottom + 34.0, &title);
    svg += &format!("<style>{}</style>", plot::STYLE);
    svg += &text(16.0, 20.0, "start", "title", &title);
    let has_goals = rows.iter().any(|(row, _)| row.goal.is_some());
    let key = if has_goals { "; upright marks are goals" } else { "" };
    svg += &text(16.0, 41.0, "start", "", &format!("Times better, on a logarithmic scale{key}"));
    for (x, label) in COLUMNS[1..].iter().zip([ours, theirs]) {
        let short: String = label.chars().take(HEADING_CHARACTERS).collect();
        svg += &text(*x, TOP - 10.0, "end", "", &short);
    }
    for (ratio, label) in &axis.ticks {
        svg += &rule("grid", (x_of(*ratio), TOP), (x_of(*ratio), bottom));
        svg += &text(x_of(*ratio), bottom + 14.0, "middle", "", label);
    }
    for (index, &(row, ratio)) in rows.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * (index as f64 + 0.5);
        if index == 0 || rows[index - 1].0.workload != row.workload {
            let top = y - ROW_HEIGHT / 2.0;
            svg += &rule("grid", (16.0, top), (WIDTH - 16.0, top));
            svg += &text(16.0, y, "start", "strong", &row.workload.to_string());
        }
        svg += &text(88.0, y, "start", "", row.figure.name());
        let (from, to) = (x_of(ratio.min(1.0)), x_of(ratio.max(1.0)));
        svg += &format!(
            r#"<rect class="{}" x="{from:.1}" y="{:.1}" width="{:.1}" height="12" rx="1"/>"#,
            plot::colour_class(if ratio >= 1.0 { 0 } else { comparison.labels.len() - 1 }),
            y - 6.0,
            (to - from).max(1.0),
        );
        if let Some(goal) = row.goal {
            svg += &rule("mark", (x_of(goal), y - 9.0), (x_of(goal), y + 9.0));
        }
        svg += &text(COLUMNS[0], y, "end", "strong", &times(ratio));
        for (x, value) in COLUMNS[1..].iter().zip([row.medians[0], *row.medians.last()?]) {
            svg += &text(*x, y, "end", "", &row.figure.format(value?));
        }
    }
    (!rows.is_empty()).then(|| svg + "</svg>\n")
}
