//! Prometheus's text format.

use std::fmt::{self, Display, Write};
use std::ops::RangeInclusive;
use std::time::Duration;

use ringmq_io::Histogram;

/// Of a histogram's bounds, those within this range that are 1, 2.5 or 5 times a power of ten.
const SHOWN_MICROS: RangeInclusive<u128> = 50..=50_000_000;

pub type Labels<'a> = &'a [(&'a str, &'a dyn Display)];

#[derive(Default)]
pub struct Exposition {
    text: String,
    /// The metric whose series are being written.
    name: &'static str,
}

struct Escaping<'a>(&'a mut String);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            match character {
                '\\' | '"' => self.0.extend(['\\', character]),
                '\n' => self.0.push_str("\\n"),
                _ => self.0.push(character),
            }
        }
        Ok(())
    }
}

fn is_shown(bound: Duration) -> bool {
    let micros = bound.as_micros();
    SHOWN_MICROS.contains(&micros)
        && [10, 25, 50].contains(&(micros / 10u128.pow(micros.ilog10() - 1)))
}

impl Exposition {
    fn begin(&mut self, kind: &str, name: &'static str, help: &str) -> &mut Self {
        self.name = name;
        writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}").ok();
        self
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin("counter", name, help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin("gauge", name, help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin("histogram", name, help)
    }

    fn line(&mut self, suffix: &str, labels: Labels, last: Labels, value: impl Display) {
        self.text.extend([self.name, suffix]);
        let mut separator = '{';
        for (name, value) in labels.iter().chain(last) {
            write!(self.text, "{}{name}=\"", std::mem::replace(&mut separator, ',')).ok();
            write!(Escaping(&mut self.text), "{value}").ok();
            self.text.push('"');
        }
        writeln!(self.text, "{} {value}", if separator == ',' { "}" } else { "" }).ok();
    }

    pub fn series(&mut self, labels: Labels, value: impl Display) {
        self.line("", labels, &[], value);
    }

    /// The metric's only series, if there is a value.
    pub fn value(&mut self, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.series(&[], value));
    }

    /// A series for each value of one label.
    pub fn by(
        &mut self,
        label: &str,
        rows: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        rows.into_iter().for_each(|(name, value)| self.series(&[(label, &name)], value));
    }

    pub fn times(&mut self, labels: Labels, times: &Histogram) {
        for (bound, count) in times.cumulative().filter(|(bound, _)| is_shown(*bound)) {
            self.line("_bucket", labels, &[("le", &(bound.as_micros() as f64 / 1e6))], count);
        }
        self.line("_bucket", labels, &[("le", &"+Inf")], times.count());
        self.line("_sum", labels, &[], times.sum().as_secs_f64());
        self.line("_count", labels, &[], times.count());
    }

    pub fn finish(self) -> Vec<u8> {
        self.text.into_bytes()
    }
}
