//! `ringmq policy`.

use super::{Place, Scope, spelled, typed};
use crate::admin::model::{Definition, Deleted, NameInVhost, PolicyDefinition};
use crate::cli::session::{Outcome, Session, parse_pair};
use crate::cli::terminal::{escape, titled_table};

pub const EXAMPLES: &str = "\
Examples:
  ringmq policy set retries '^jobs\\.' message-ttl=60000 dead-letter-exchange=failed
  ringmq policy list";

const SETTING: &str = "\
Examples:
  ringmq policy set retries '^jobs\\.' message-ttl=60000 dead-letter-exchange=failed
  ringmq policy set history '' max-age=7D --apply-to streams --priority 5

Settings: message-ttl, expires, max-length, max-length-bytes, overflow, dead-letter-exchange,
dead-letter-routing-key, delivery-limit, alternate-exchange, max-age.
Of the policies that match a name, only the one of the highest priority applies.";

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// List the policies
    #[command(alias = "ls", after_help = "Examples:\n  ringmq policy list --vhost staging")]
    List(Scope),
    /// Create or replace a policy
    #[command(alias = "create", after_help = SETTING)]
    Set {
        #[command(flatten)]
        place: Place,
        /// A regular expression, which may match any part of a name
        pattern: String,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_pair)]
        settings: Vec<(String, String)>,
        /// all, queues, exchanges, classic_queues, quorum_queues or streams
        #[arg(long, value_name = "KIND", default_value = "all")]
        apply_to: String,
        /// The highest of those that match applies
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
    },
    /// Delete a policy
    #[command(alias = "rm", after_help = "Examples:\n  ringmq policy delete retries")]
    Delete(Place),
}

impl PolicyCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        match self {
            Self::List(scope) => {
                let mut policies: Vec<PolicyDefinition> = session.client.get("policies")?;
                policies.retain(|policy| scope.has(&policy.vhost));
                let row = |policy: &PolicyDefinition| {
                    let PolicyDefinition { vhost, name, pattern, apply_to, priority, definition } =
                        policy.clone();
                    [
                        vhost,
                        name,
                        format!("'{pattern}'"),
                        apply_to,
                        priority.to_string(),
                        spelled(&definition),
                    ]
                };
                let titles = ["VHOST", "NAME", "PATTERN", "APPLY-TO", "PRIORITY", "SETTINGS"];
                session.show(&policies, |policies| titled_table(titles, policies.iter().map(row)))
            }
            Self::Set { place: Place { name, vhost }, pattern, settings, apply_to, priority } => {
                let definition = typed(settings)?;
                let policy =
                    PolicyDefinition { vhost, name, pattern, apply_to, priority, definition };
                Definition::Policy(policy).declare(session)
            }
            Self::Delete(place) => {
                let done: Deleted =
                    session.client.post("policies/delete", &NameInVhost::from(place))?;
                session.show(&done, |done| format!("Deleted policy {}.\n", escape(&done.deleted)))
            }
        }
    }
}
