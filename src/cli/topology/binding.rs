//! `ringmq binding`.

use super::{ArgumentList, Scope, spelled, typed};
use crate::admin::model::{BindingDefinition, Definition, DestinationType};
use crate::broker::exchanges::DEFAULT_HOST;
use crate::cli::session::{Outcome, Session};
use crate::cli::terminal::{escape, or_dash, titled_table};

pub const EXAMPLES: &str = "\
Examples:
  ringmq binding create events audit --key 'order.#'
  ringmq binding create amq.headers reports --arg x-match=any --arg format=pdf
  ringmq binding create events archive --to-exchange --key '#'
  ringmq binding list";

#[derive(clap::Subcommand)]
pub enum BindingCommand {
    /// List the bindings
    #[command(alias = "ls", after_help = "Examples:\n  ringmq binding list --vhost staging")]
    List(Scope),
    /// Route an exchange's messages to a queue, or to another exchange
    #[command(after_help = EXAMPLES)]
    Create(Ends),
    /// Delete the binding that the same words created
    #[command(
        alias = "rm",
        after_help = "Examples:\n  ringmq binding delete events audit --key 'order.#'"
    )]
    Delete(Ends),
}

#[derive(clap::Args)]
pub struct Ends {
    /// The exchange that messages come from
    source: String,
    /// The queue that they go to
    destination: String,
    /// The destination is an exchange
    #[arg(long)]
    to_exchange: bool,
    /// The routing key, or for a topic exchange its pattern
    #[arg(long, short, default_value = "")]
    key: String,
    #[command(flatten)]
    arguments: ArgumentList,
    /// Their virtual host
    #[arg(long, value_name = "NAME", default_value = DEFAULT_HOST)]
    vhost: String,
}

impl Ends {
    fn definition(self) -> Outcome<BindingDefinition> {
        let Self { source, destination, to_exchange, key: routing_key, arguments, vhost } = self;
        let destination_type =
            if to_exchange { DestinationType::Exchange } else { DestinationType::Queue };
        let arguments = typed(arguments.pairs)?;
        Ok(BindingDefinition {
            vhost,
            source,
            destination,
            destination_type,
            routing_key,
            arguments,
        })
    }
}

impl BindingCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        match self {
            Self::List(scope) => {
                let mut bindings: Vec<BindingDefinition> = session.client.get("bindings")?;
                bindings.retain(|binding| scope.has(&binding.vhost));
                bindings.sort_by(|a, b| (&a.vhost, &a.source).cmp(&(&b.vhost, &b.source)));
                session.show(&bindings, |bindings| table(bindings))
            }
            Self::Create(ends) => Definition::Binding(ends.definition()?).declare(session),
            Self::Delete(ends) => {
                let gone: BindingDefinition =
                    session.client.post("bindings/delete", &ends.definition()?)?;
                let title = Definition::Binding(gone.clone()).title();
                session.show(&gone, |_| format!("Deleted binding {}.\n", escape(&title)))
            }
        }
    }
}

pub(super) fn table(bindings: &[BindingDefinition]) -> String {
    let row = |it: &BindingDefinition| {
        let destination = match it.destination_type {
            DestinationType::Queue => format!("queue {}", it.destination),
            DestinationType::Exchange => format!("exchange {}", it.destination),
        };
        [
            it.vhost.clone(),
            it.source.clone(),
            destination,
            or_dash(&it.routing_key),
            spelled(&it.arguments),
        ]
    };
    titled_table(["VHOST", "SOURCE", "DESTINATION", "KEY", "ARGUMENTS"], bindings.iter().map(row))
}

/// What follows the description of a queue or an exchange.
pub(super) fn section(bindings: &[BindingDefinition]) -> String {
    if bindings.is_empty() { String::new() } else { format!("\n{}", table(bindings)) }
}
