//! Medians of repeated runs, ratios to a baseline, goals and limits.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;

use super::figure::Figure;
use super::limit::Limit;
use super::median;
use crate::result::Run;
use crate::units;
use crate::workload::Workload;

#[derive(Clone, Debug)]
pub struct Goal {
    workload: Workload,
    figure: Figure,
    ratio: f64,
}

impl FromStr for Goal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (name, ratio) = text.split_once('=')?;
            let (workload, figure) = name.split_once('.')?;
            Some(Self {
                workload: Workload::from_str(workload, true).ok()?,
                figure: Figure::from_str(figure, true).ok()?,
                ratio: ratio
                    .parse()
                    .ok()
                    .filter(|ratio: &f64| ratio.is_normal() && *ratio > 0.0)?,
            })
        };
        parse().ok_or(
            "expected WORKLOAD.FIGURE=RATIO, where FIGURE is throughput, bandwidth, cpu, p50, \
             p99, p999, time or memory",
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Met,
    /// Short of the goal, but as good as the machine allows.
    AtTheLimit,
    Missed,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::AtTheLimit => "at the limit",
            Self::Missed => "missed",
        }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub workload: Workload,
    pub figure: Figure,
    /// One for each label.
    pub medians: Vec<Option<f64>>,
    /// How many times better the first label is than the baseline.
    pub advantage: Option<f64>,
    pub goal: Option<f64>,
    /// One for each probe.
    pub limits: Vec<Limit>,
    pub verdict: Option<Verdict>,
}

impl Row {
    pub fn name(&self) -> String {
        format!("{} {}", self.workload, self.figure.name())
    }

    fn show(&self, limit: &Limit) -> String {
        format!("{} ({})", self.figure.format(limit.value), limit.probe)
    }
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    #[serde(skip)]
    pub runs: &'a [Run],
    #[serde(skip)]
    pub probes: &'a [Run],
    #[serde(skip)]
    pub caption: Option<&'a str>,
    /// The baseline comes last.
    pub labels: Vec<&'a str>,
    pub baseline: Option<&'a str>,
    pub rows: Vec<Row>,
}

impl<'a> Comparison<'a> {
    /// Goals for workloads that did not run are ignored.
    pub fn new(
        runs: &'a [Run],
        baseline: Option<&'a str>,
        goals: &[Goal],
        tolerance: f64,
    ) -> Result<Self> {
        let mut seen = BTreeSet::new();
        let labels = runs.iter().map(|run| run.label.as_str());
        let mut labels: Vec<&str> = labels.filter(|&label| seen.insert(label)).collect();
        labels.sort_by_key(|&label| Some(label) == baseline);
        if let Some(baseline) = baseline {
            ensure!(seen.contains(baseline), "no run has the label {baseline:?}: {labels:?}");
            ensure!(labels.len() > 1, "every run has the baseline's label; see --label");
        }
        let mut comparison =
            Self { runs, probes: &[], caption: None, labels, baseline, rows: Vec::new() };
        for first in comparison.first_of_each_workload() {
            let workload = first.workload;
            let goals = || goals.iter().filter(|goal| goal.workload == workload);
            let usual = Figure::of(first);
            let extra = goals().map(|goal| goal.figure).filter(|figure| !usual.contains(figure));
            for figure in usual.iter().copied().chain(extra) {
                let goal = goals().find(|goal| goal.figure == figure).map(|goal| goal.ratio);
                comparison.add_row(workload, figure, goal, tolerance)?;
            }
        }
        Ok(comparison)
    }

    /// Holds the first label's figures against those of `probes`.
    pub fn with_limits(mut self, probes: &'a [Run]) -> Self {
        for row in &mut self.rows {
            let Some(ours) = row.medians[0] else { continue };
            row.limits = Limit::all(probes, row.workload, row.figure, ours);
            let limit = Limit::binding(&row.limits);
            if row.verdict == Some(Verdict::Missed)
                && limit.is_some_and(|limit| limit.is_reached(row.figure))
            {
                row.verdict = Some(Verdict::AtTheLimit);
            }
        }
        Self { probes, ..self }
    }

    /// A sentence for each figure whose probes are not all in the table.
    pub fn notes_on_limits(&self) -> impl Iterator<Item = String> {
        let is_partly_shown =
            |row: &&Row| row.limits.len() > usize::from(Limit::binding(&row.limits).is_some());
        self.rows.iter().filter(is_partly_shown).map(|row| {
            let show = |limit: &Limit| {
                let remark = if limit.is_outdone() { ", outdone and so no limit" } else { "" };
                row.show(limit) + remark
            };
            let limits: Vec<String> = row.limits.iter().map(show).collect();
            format!("Probes of {}: {}.", row.name(), limits.join("; "))
        })
    }

    pub fn first_of_each_workload(&self) -> Vec<&'a Run> {
        let mut runs: Vec<&Run> = self.runs.iter().collect();
        runs.sort_by_key(|run| run.workload);
        runs.dedup_by_key(|run| run.workload);
        runs
    }

    pub fn repeats(&self, workload: Workload, label: &str) -> Vec<&'a Run> {
        self.runs.iter().filter(|run| run.workload == workload && run.label == label).collect()
    }

    /// The runs' own notes, each once, with the run that it is about.
    pub fn notes(&self) -> BTreeSet<(Workload, &'a str, &'a str)> {
        let about =
            |run: &'a Run| run.notes.iter().map(|note| (run.workload, &*run.label, &**note));
        self.runs.iter().chain(self.probes).flat_map(about).collect()
    }

    /// The heading and the rows of the summary table.
    pub fn table(&self) -> Vec<Vec<String>> {
        let has_goals = self.rows.iter().any(|row| row.goal.is_some());
        let has_limits = self.rows.iter().any(|row| !row.limits.is_empty());
        let present = [self.baseline.is_some(), has_goals, has_limits, has_goals];
        let line = |mut cells: Vec<String>, optional: [String; 4]| {
            cells.extend(optional.into_iter().zip(present).filter(|it| it.1).map(|it| it.0));
            cells
        };
        let heading = ["Workload", "Figure"].iter().chain(&self.labels).map(|&cell| cell.into());
        let heading =
            line(heading.collect(), ["Advantage", "Goal", "Limit", "Result"].map(String::from));
        let times = |ratio: Option<f64>| ratio.map(|r| units::number(r) + "×").unwrap_or_default();
        let rows = self.rows.iter().map(|row| {
            let mut cells = vec![row.workload.to_string(), row.figure.name().to_owned()];
            let medians = row.medians.iter().map(|median| median.map(|m| row.figure.format(m)));
            cells.extend(medians.map(Option::unwrap_or_default));
            let limit = Limit::binding(&row.limits).map(|limit| row.show(limit));
            let verdict = row.verdict.map_or("", Verdict::name).to_owned();
            line(cells, [times(row.advantage), times(row.goal), limit.unwrap_or_default(), verdict])
        });
        [heading].into_iter().chain(rows).collect()
    }

    fn add_row(
        &mut self,
        workload: Workload,
        figure: Figure,
        goal: Option<f64>,
        tolerance: f64,
    ) -> Result<()> {
        let medians = self.labels.iter().map(|label| {
            median(self.repeats(workload, label).iter().filter_map(|r| figure.value(r)).collect())
        });
        let medians: Vec<Option<f64>> = medians.collect();
        let advantage = match medians[..] {
            [Some(ours), .., Some(theirs)] if self.baseline.is_some() => {
                Some(figure.advantage(ours, theirs))
            }
            _ => None,
        };
        let verdict = goal.map(|goal| {
            let advantage = advantage.with_context(|| {
                format!("{workload} {} has a goal, but not a value on both sides", figure.name())
            })?;
            let is_met = advantage >= goal * figure.slack(tolerance);
            anyhow::Ok(if is_met { Verdict::Met } else { Verdict::Missed })
        });
        let (verdict, limits) = (verdict.transpose()?, Vec::new());
        if medians.iter().any(Option::is_some) {
            self.rows.push(Row { workload, figure, medians, advantage, goal, limits, verdict });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::run;
    use super::*;

    fn goals(texts: &[&str]) -> Vec<Goal> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn compares_medians_with_goals() {
        let runs = [run("b", 90), run("b", 110), run("a", 900), run("a", 250), run("a", 1)];
        let goals = goals(&["small.throughput=2", "small.cpu=3", "wide.throughput=3"]);
        let expected = [
            ["Workload", "Figure", "a", "b", "Advantage", "Goal", "Result"],
            ["small", "throughput", "250/s", "100/s", "2.5×", "2×", "met"],
            ["small", "CPU a record", "4 ms", "10.1 ms", "2.53×", "3×", "missed"],
        ];
        assert_eq!(Comparison::new(&runs, Some("b"), &goals, 0.0).unwrap().table(), expected);
    }

    #[test]
    fn tolerance_is_a_share_of_the_baseline_in_either_direction() {
        let verdicts = |records| {
            let runs = [run("new", records), run("old", 1000)];
            let goals = goals(&["small.throughput=1", "small.cpu=1"]);
            let rows = Comparison::new(&runs, Some("old"), &goals, 0.15).unwrap().rows;
            [0, 1].map(|row| rows[row].verdict == Some(Verdict::Met))
        };
        assert_eq!([875, 855, 845].map(verdicts), [[true, true], [true, false], [false, false]]);
    }

    #[test]
    fn a_missed_goal_is_at_the_limit_only_near_a_probe_that_stands() {
        let runs = [run("a", 900), run("b", 600)];
        let goals = goals(&["small.throughput=2", "small.cpu=2"]);
        let judge = |socket, disk| {
            let probes = [run("socket", socket), run("disk", disk)];
            let comparison = Comparison::new(&runs, Some("b"), &goals, 0.0).unwrap();
            let table = comparison.with_limits(&probes).table();
            assert_eq!(table[2][6..], ["", "missed"], "no probe bounds the CPU");
            table[1][6..].join(" ")
        };
        assert_eq!(judge(5000, 990), "990/s (disk) at the limit");
        assert_eq!(judge(1010, 5000), "1,010/s (socket) missed");
        assert_eq!(judge(850, 5000), "850/s (socket) at the limit");
        assert_eq!(judge(800, 5000), "5,000/s (disk) missed");
        assert_eq!(judge(800, 700), " missed");
    }

    #[test]
    fn a_goal_that_cannot_be_judged_is_an_error() {
        let runs = [run("a", 1), run("b", 1)];
        assert!(Comparison::new(&runs, Some("b"), &goals(&["small.p99=1"]), 0.0).is_err());
        assert!(Comparison::new(&runs, Some("c"), &[], 0.0).is_err());
        assert!("small.speed=2".parse::<Goal>().is_err());
    }
}
