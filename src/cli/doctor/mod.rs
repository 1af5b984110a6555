//! `ringmq doctor`: whether this machine can run a node with these settings, and how well.

mod facts;
mod judge;
mod measure;
mod probe;
#[cfg(test)]
mod tests;

use serde_json::json;

use self::judge::{Finding, Level};
use super::serve::SettingFlags;
use super::session::Outcome;
use super::terminal;

const EXAMPLES: &str = "\
Examples:
  ringmq doctor --data-dir /var/lib/ringmq --memory 4GiB
  ringmq doctor --config /etc/ringmq/ringmq.toml --no-measure --json

Run it as the node's user, with the node's settings: the limits that it sees are its own.
It exits with 1 if the node would not start or would take no messages, and with 0 after warnings.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true, allow_negative_numbers = true)]
pub struct Doctor {
    #[command(flatten)]
    flags: SettingFlags,
    /// Do not time the disks, which writes up to 68 MiB to each for up to two seconds
    #[arg(long)]
    no_measure: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self) -> Outcome {
        let settings = self.flags.settings(std::env::vars_os())?;
        let findings = judge::findings(&probe::gather(&settings, !self.no_measure), &settings);
        let failed = findings.iter().filter(|finding| finding.level == Level::Failure);
        let failed: Vec<_> = failed.map(|finding| finding.check).collect();
        terminal::print(&match self.json {
            true => {
                terminal::json_line(&json!({ "can_run": failed.is_empty(), "findings": findings }))?
            }
            false => report(&findings),
        })?;
        match failed.is_empty() {
            true => Ok(()),
            false => Err(format!("a node could not run here: see {}", failed.join(", ")).into()),
        }
    }
}

/// A table for the machine, and one for each data directory.
fn report(findings: &[Finding]) -> String {
    let section = |findings: &[Finding]| {
        let title = findings[0].directory.as_ref().map(|path| format!("Data directory {path}"));
        let title = terminal::escape(title.as_deref().unwrap_or("Machine"));
        format!("{title}\n{}", findings.iter().map(lines).collect::<String>())
    };
    let sections = findings.chunk_by(|one, next| one.directory == next.directory).map(section);
    sections.collect::<Vec<_>>().join("\n")
}

fn lines(Finding { level, check, found, fix, .. }: &Finding) -> String {
    let level = match level {
        Level::Ok => "ok",
        Level::Skipped => "-",
        Level::Warning => "WARN",
        Level::Failure => "FAIL",
    };
    let line =
        |level, check, text| format!("  {level:4}  {check:16}  {}\n", terminal::escape(text));
    let fix = fix.as_ref().map(|fix| format!("Fix: {fix}"));
    line(level, *check, found) + &fix.as_ref().map(|fix| line("", "", fix)).unwrap_or_default()
}
