//! `ringmq vhost`.

use crate::admin::model::{Definition, Deleted, VhostDefinition, VhostSummary};
use crate::cli::client::vhost_path;
use crate::cli::session::{Consent, Outcome, Session};
use crate::cli::terminal::{escape, titled_table};

pub const EXAMPLES: &str = "\
Examples:
  ringmq vhost create staging
  ringmq vhost list";

#[derive(clap::Subcommand)]
pub enum VhostCommand {
    /// List the virtual hosts
    #[command(alias = "ls", after_help = "Examples:\n  ringmq vhost list --json")]
    List,
    /// Create a virtual host
    #[command(after_help = "Examples:\n  ringmq vhost create staging")]
    Create { name: String },
    /// Delete a virtual host, with its queues and their messages
    #[command(alias = "rm", after_help = "Examples:\n  ringmq vhost delete staging --yes")]
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl VhostCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        match self {
            Self::List => {
                let hosts: Vec<VhostSummary> = session.client.get("vhosts")?;
                let row = |it: &VhostSummary| {
                    let [queues, exchanges, bindings, policies] =
                        [it.queues, it.exchanges, it.bindings, it.policies]
                            .map(|it| it.to_string());
                    [it.name.clone(), queues, exchanges, bindings, policies]
                };
                let titles = ["NAME", "QUEUES", "EXCHANGES", "BINDINGS", "POLICIES"];
                session.show(&hosts, |hosts| titled_table(titles, hosts.iter().map(row)))
            }
            Self::Create { name } => Definition::Vhost(VhostDefinition { name }).declare(session),
            Self::Delete { name, consent } => {
                consent
                    .ask(&format!("Delete vhost {name}, with its queues and their messages?"))?;
                let deleted: Deleted = session.client.delete(&vhost_path(&name))?;
                session.show(&deleted, |_| format!("Deleted vhost {}.\n", escape(&name)))
            }
        }
    }
}
