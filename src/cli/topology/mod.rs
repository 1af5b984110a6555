//! `ringmq vhost`, `queue`, `exchange`, `binding`, `policy` and `import`.

mod binding;
pub(crate) mod definitions;
mod exchange;
mod import;
mod permissions;
mod policy;
mod queue;
mod vhost;

use serde_json::Value;

use super::session::{Options, Outcome, Outer, Session, parse_pair};
use super::terminal::{self, escape, or_dash};
use crate::admin::model::{Declared, Definition, NameInVhost, Table};
use crate::broker::exchanges::DEFAULT_HOST;

#[derive(clap::Subcommand)]
pub enum TopologyCommand {
    /// Create, inspect, purge and delete AMQP queues
    #[command(after_help = queue::EXAMPLES)]
    Queue {
        #[command(subcommand)]
        command: queue::QueueCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Create, inspect and delete exchanges
    #[command(after_help = exchange::EXAMPLES)]
    Exchange {
        #[command(subcommand)]
        command: exchange::ExchangeCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Bind queues and exchanges to exchanges
    #[command(after_help = binding::EXAMPLES)]
    Binding {
        #[command(subcommand)]
        command: binding::BindingCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Give settings to the queues and exchanges whose names match a pattern
    #[command(after_help = policy::EXAMPLES)]
    Policy {
        #[command(subcommand)]
        command: policy::PolicyCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Create and delete virtual hosts
    #[command(after_help = vhost::EXAMPLES)]
    Vhost {
        #[command(subcommand)]
        command: vhost::VhostCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Create what a definitions.json from RabbitMQ describes
    #[command(after_help = import::EXAMPLES)]
    Import {
        #[command(flatten)]
        command: import::ImportFile,
        #[command(flatten)]
        options: Options,
    },
}

impl TopologyCommand {
    pub fn run(self, outer: Outer) -> Outcome {
        let session = |options| Session::new(options, outer);
        match self {
            Self::Queue { command, options } => command.run(session(options)?),
            Self::Exchange { command, options } => command.run(session(options)?),
            Self::Binding { command, options } => command.run(session(options)?),
            Self::Policy { command, options } => command.run(session(options)?),
            Self::Vhost { command, options } => command.run(session(options)?),
            Self::Import { command, options } => command.run(session(options)?),
        }
    }
}

#[derive(clap::Args)]
pub struct Place {
    name: String,
    /// Its virtual host
    #[arg(long, value_name = "NAME", default_value = DEFAULT_HOST)]
    vhost: String,
}

impl From<Place> for NameInVhost {
    fn from(Place { name, vhost }: Place) -> Self {
        Self { vhost, name }
    }
}

#[derive(clap::Args)]
pub struct Scope {
    /// Only those in this virtual host
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,
}

impl Scope {
    fn has(&self, vhost: &str) -> bool {
        self.vhost.as_ref().is_none_or(|wanted| wanted == vhost)
    }
}

#[derive(clap::Args)]
pub struct ArgumentList {
    /// An argument. A value that is JSON, such as 5, true or '"5"', has that type; any other is text
    #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = parse_pair)]
    pairs: Vec<(String, String)>,
}

fn typed(pairs: Vec<(String, String)>) -> Outcome<Table> {
    let mut table = Table::new();
    for (key, text) in pairs {
        let value = serde_json::from_str(&text).unwrap_or(Value::String(text));
        if table.insert(key.clone(), value).is_some() {
            return Err(format!("{key} is given twice").into());
        }
    }
    Ok(table)
}

/// As they would be typed.
fn spelled(table: &Table) -> String {
    let pair = |(key, value): (&String, &Value)| match value {
        Value::String(text) if serde_json::from_str::<Value>(text).is_err() => {
            format!("{key}={text}")
        }
        _ => format!("{key}={value}"),
    };
    or_dash(&table.iter().map(pair).collect::<Vec<_>>().join(" "))
}

/// The names whose flags are set.
fn flags<const COUNT: usize>(flags: [(bool, &str); COUNT]) -> String {
    or_dash(&flags.iter().filter(|it| it.0).map(|it| it.1).collect::<Vec<_>>().join(","))
}

impl Definition {
    fn kind(&self) -> &'static str {
        match self {
            Self::Vhost(_) => "vhost",
            Self::Policy(_) => "policy",
            Self::Exchange(_) => "exchange",
            Self::Queue(_) => "queue",
            Self::Binding(_) => "binding",
        }
    }

    fn title(&self) -> String {
        let (vhost, name) = match self {
            Self::Vhost(it) => return it.name.clone(),
            Self::Policy(it) => (&it.vhost, it.name.clone()),
            Self::Exchange(it) => (&it.vhost, it.name.clone()),
            Self::Queue(it) => (&it.vhost, it.name.clone()),
            Self::Binding(it) => {
                (&it.vhost, format!("{} -> {} ({:?})", it.source, it.destination, it.routing_key))
            }
        };
        if vhost == DEFAULT_HOST { name } else { format!("{name} in {vhost}") }
    }

    fn send(
        &self,
        Session { client, .. }: &mut Session,
    ) -> Result<Declared, super::client::ClientError> {
        match self {
            Self::Vhost(it) => client.post_repeatable("vhosts", it),
            Self::Policy(it) => client.post_repeatable("policies", it),
            Self::Exchange(it) => client.post_repeatable("exchanges", it),
            Self::Queue(it) => client.post_repeatable("queues", it),
            Self::Binding(it) => client.post_repeatable("bindings", it),
        }
    }

    fn declare(self, mut session: Session) -> Outcome {
        let (declared, kind, title) =
            (self.send(&mut session)?, self.kind(), escape(&self.title()));
        session.show(&declared, |declared| match (declared.changed, &self) {
            (true, Self::Policy(_)) => format!("Set {kind} {title}.\n"),
            (true, _) => format!("Created {kind} {title}.\n"),
            (false, _) => format!("The {kind} {title} is there already.\n"),
        })?;
        if !declared.without_effect.is_empty() {
            terminal::note(&format!(
                "These have no effect: {}.",
                declared.without_effect.join(", ")
            ));
        }
        Ok(())
    }
}
