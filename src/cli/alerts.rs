//! `ringmq alerts`.

use super::session::{Outcome, Session};
use super::terminal::{counted, escape, listed, titled_table};
use super::when::show_time;
use crate::admin::model::{Alert, AlertState, Alerts};

const EXAMPLES: &str = "\
Examples:
  ringmq alerts
  ringmq alerts --check || echo 'something is firing'
  ringmq alerts --json | jq '.rules'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ShowAlerts {
    /// Fail if any alert is firing
    #[arg(long)]
    check: bool,
}

impl ShowAlerts {
    pub fn run(self, mut session: Session) -> Outcome {
        let answer: Alerts = session.client.get("alerts")?;
        session.show(&answer, describe)?;
        match answer.alerts.iter().filter(|alert| alert.state == AlertState::Firing).count() {
            firing @ 1.. if self.check => {
                Err(format!("{} firing", counted(firing as i64, "alert")).into())
            }
            _ => Ok(()),
        }
    }
}

fn describe(Alerts { alerts, silent, omitted, .. }: &Alerts) -> String {
    let row = |alert: &Alert| {
        let state = if alert.state == AlertState::Firing { "firing" } else { "pending" };
        let Alert { name, severity, since, summary, .. } = alert;
        [state.to_owned(), severity.clone(), name.clone(), show_time(*since), summary.clone()]
    };
    let mut text = match alerts.is_empty() {
        true => "No alerts.\n".to_owned(),
        false => {
            titled_table(["STATE", "SEVERITY", "ALERT", "SINCE", "WHAT"], alerts.iter().map(row))
        }
    };
    if *omitted > 0 {
        text += &format!("There are {omitted} more.\n");
    }
    if !silent.is_empty() {
        text += &format!("Nodes that did not answer, and may have more: {}\n", listed(silent));
    }
    let mut advised = Vec::new();
    for Alert { name, advice, .. } in alerts {
        if !advised.contains(&name) {
            text += &format!("\n{}\n", escape(&format!("{name}: {advice}")));
            advised.push(name);
        }
    }
    text
}
