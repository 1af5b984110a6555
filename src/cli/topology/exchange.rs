//! `ringmq exchange`.

use super::{ArgumentList, Place, Scope, binding, flags, spelled, typed};
use crate::admin::model::{
    Definition, DeleteExchange, Deleted, ExchangeDefinition, ExchangeDetail, ExchangeSummary,
    NameInVhost,
};
use crate::cli::session::{Consent, Outcome, Session};
use crate::cli::terminal::{cell, escape, table, titled_table};

pub const EXAMPLES: &str = "\
Examples:
  ringmq exchange create events --type topic --arg alternate-exchange=unrouted
  ringmq exchange create later --type x-delayed-message --arg x-delayed-type=direct
  ringmq exchange describe events";

#[derive(clap::Subcommand)]
pub enum ExchangeCommand {
    /// List the exchanges
    #[command(alias = "ls", after_help = "Examples:\n  ringmq exchange list --vhost staging")]
    List(Scope),
    /// Show an exchange and its bindings
    #[command(after_help = "Examples:\n  ringmq exchange describe events --json")]
    Describe(Place),
    /// Create an exchange
    #[command(after_help = EXAMPLES)]
    Create {
        #[command(flatten)]
        place: Place,
        /// direct, fanout, topic, headers or x-delayed-message
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// For clients that declare it as not durable; it is stored all the same
        #[arg(long)]
        transient: bool,
        /// Delete it when its last binding goes
        #[arg(long)]
        auto_delete: bool,
        /// Only other exchanges can route to it
        #[arg(long)]
        internal: bool,
        #[command(flatten)]
        arguments: ArgumentList,
    },
    /// Delete an exchange and its bindings
    #[command(alias = "rm", after_help = "Examples:\n  ringmq exchange delete events --if-unused")]
    Delete {
        #[command(flatten)]
        place: Place,
        /// Refuse if anything is bound to it
        #[arg(long)]
        if_unused: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl ExchangeCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        match self {
            Self::List(scope) => {
                let mut all: Vec<ExchangeSummary> = session.client.get("exchanges")?;
                all.retain(|exchange| scope.has(&exchange.vhost));
                let row = |it: &ExchangeSummary| {
                    let (bindings, policy) = (it.bindings.to_string(), cell(it.policy.as_ref()));
                    [it.vhost.clone(), name(it), it.kind.clone(), bindings, features(it), policy]
                };
                let titles = ["VHOST", "NAME", "TYPE", "BINDINGS", "FEATURES", "POLICY"];
                session.show(&all, |all| titled_table(titles, all.iter().map(row)))
            }
            Self::Describe(place) => {
                let body = NameInVhost::from(place);
                session
                    .client
                    .post("exchanges/describe", &body)
                    .map(|it| session.show(&it, describe))?
            }
            Self::Create {
                place: Place { name, vhost },
                kind,
                transient,
                auto_delete,
                internal,
                arguments,
            } => {
                let (durable, arguments) = (!transient, typed(arguments.pairs)?);
                let exchange = ExchangeDefinition {
                    vhost,
                    name,
                    kind,
                    durable,
                    auto_delete,
                    internal,
                    arguments,
                };
                Definition::Exchange(exchange).declare(session)
            }
            Self::Delete { place: Place { name, vhost }, if_unused, consent } => {
                consent.ask(&format!("Delete exchange {name} and its bindings?"))?;
                let body = DeleteExchange { vhost, name, if_unused };
                let done: Deleted = session.client.post("exchanges/delete", &body)?;
                session.show(&done, |done| format!("Deleted exchange {}.\n", escape(&done.deleted)))
            }
        }
    }
}

fn name(exchange: &ExchangeSummary) -> String {
    if exchange.name.is_empty() { "(default)".to_owned() } else { exchange.name.clone() }
}

fn features(it: &ExchangeSummary) -> String {
    flags([(it.durable, "durable"), (it.auto_delete, "auto-delete"), (it.internal, "internal")])
}

fn describe(ExchangeDetail { exchange, bindings }: &ExchangeDetail) -> String {
    let facts = [
        ("Exchange", name(exchange)),
        ("Vhost", exchange.vhost.clone()),
        ("Type", exchange.kind.clone()),
        ("Features", features(exchange)),
        ("Arguments", spelled(&exchange.arguments)),
        ("Policy", cell(exchange.policy.as_ref())),
        ("Alternate", cell(exchange.alternate.as_ref())),
    ];
    table(facts.map(|(title, fact)| [title.to_owned(), fact])) + &binding::section(bindings)
}
