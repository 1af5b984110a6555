//! Line plots in SVG. Colours come from the classes in `plot.css`.

use super::escape;

pub const STYLE: &str = include_str!("plot.css");
const COLOURS: usize = 6;

const WIDTH: f64 = 528.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = HEIGHT - 28.0;

/// Runs from its first tick to its last.
pub struct Axis {
    logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From zero to at least `max`, in round steps.
    pub fn linear(max: f64, label: impl Fn(f64) -> String) -> Self {
        let max = max.clamp(1e-9, 1e18);
        let decade = 10f64.powf((max / 6.0).log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
        let step = steps.find(|step| max / step <= 6.0).unwrap_or(10.0 * decade);
        let values = (0..=(max / step).ceil() as u32).map(|index| f64::from(index) * step);
        let label = |value: f64| if value == 0.0 { "0".to_owned() } else { label(value) };
        Self { logarithmic: false, ticks: values.map(|value| (value, label(value))).collect() }
    }

    /// Around `min..=max`, with fewer ticks in each decade the wider that is.
    pub fn logarithmic(min: f64, max: f64, label: impl Fn(f64) -> String) -> Self {
        let factors: &[f64] = match max / min {
            ..200.0 => &[1.0, 2.0, 5.0],
            200.0..5000.0 => &[1.0, 3.0],
            _ => &[1.0],
        };
        let round = (-9..=9).flat_map(|power| factors.iter().map(move |f| f * 10f64.powi(power)));
        let round: Vec<f64> = round.collect();
        let first = round.iter().rposition(|&value| value <= min).unwrap_or(0).min(round.len() - 2);
        let last = round.iter().position(|&value| value >= max).unwrap_or(round.len() - 1);
        let values = &round[first..=last.max(first + 1)];
        Self { logarithmic: true, ticks: values.iter().map(|&v| (v, label(v))).collect() }
    }

    /// Percentiles by their count of nines, so that the tail gets most of the room.
    pub fn percentiles(max_nines: f64) -> Self {
        let ticks = (0..=max_nines.ceil().clamp(1.0, 6.0) as usize).map(|nines| {
            let percentile = 100.0 - 100.0 / 10f64.powi(nines as i32);
            (nines as f64, format!("{percentile:.*}%", nines.saturating_sub(2)))
        });
        Self { logarithmic: false, ticks: ticks.collect() }
    }

    /// Where `value` lies between the coordinates of the two ends.
    pub fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        let (low, high) = (scale(self.ticks[0].0), scale(self.ticks[self.ticks.len() - 1].0));
        from + (to - from) * ((scale(value) - low) / (high - low)).clamp(0.0, 1.0)
    }
}

pub struct Line<'a> {
    pub label: &'a str,
    pub colour: usize,
    pub faint: bool,
    pub points: Vec<(f64, f64)>,
}

pub fn colour_class(colour: usize) -> String {
    format!("c{}", colour % COLOURS)
}

pub fn text(x: f64, y: f64, anchor: &str, class: &str, text: &str) -> String {
    let text = escape(text);
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" class="{class}">{text}</text>"#)
}

pub fn rule(class: &str, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> String {
    format!(r#"<path class="{class}" d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}"/>"#)
}

pub fn open(width: f64, height: f64, title: &str) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" aria-label="{}">"#,
        escape(title)
    )
}

pub fn render(title: &str, x_axis: &Axis, y_axis: &Axis, lines: &[Line<'_>]) -> String {
    let mut svg = open(WIDTH, HEIGHT, title) + &text(0.0, 14.0, "start", "title", title);
    for (value, label) in &x_axis.ticks {
        let x = x_axis.place(*value, LEFT, RIGHT);
        svg += &rule("grid", (x, TOP), (x, BOTTOM));
        svg += &text(x, BOTTOM + 15.0, "middle", "", label);
    }
    for (value, label) in &y_axis.ticks {
        let y = y_axis.place(*value, BOTTOM, TOP);
        svg += &rule("grid", (LEFT, y), (RIGHT, y));
        svg += &text(LEFT - 8.0, y, "end", "", label);
    }
    for line in lines {
        let points = line.points.iter().map(|&(x, y)| {
            format!("{:.1},{:.1} ", x_axis.place(x, LEFT, RIGHT), y_axis.place(y, BOTTOM, TOP))
        });
        svg += &format!(
            r#"<polyline class="{}{}" points="{}"><title>{}</title></polyline>"#,
            colour_class(line.colour),
            if line.faint { " faint" } else { "" },
            points.collect::<String>(),
            escape(line.label),
        );
    }
    svg + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::number;

    fn labels(axis: Axis) -> String {
        axis.ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn axes_cover_the_data_with_round_ticks() {
        assert_eq!(labels(Axis::linear(730.0, number)), "0 200 400 600 800");
        assert_eq!(labels(Axis::logarithmic(0.7, 12.0, number)), "0.5 1 2 5 10 20");
        assert_eq!(labels(Axis::logarithmic(0.7, 900.0, number)), "0.3 1 3 10 30 100 300 1,000");
        assert_eq!(labels(Axis::logarithmic(1.0, 1.0, number)), "1 2");
        assert_eq!(labels(Axis::percentiles(3.2)), "0% 90% 99% 99.9% 99.99%");
    }
}
