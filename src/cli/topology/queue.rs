//! `ringmq queue`.

use super::{ArgumentList, Place, Scope, binding, flags, spelled, typed};
use crate::admin::model::{
    Definition, DeleteQueue, Dropped, NameInVhost, QueueDefinition, QueueDetail, QueueSummary,
};
use crate::cli::session::{Consent, Outcome, Session};
use crate::cli::terminal::{cell, counted, escape, or_dash, table, titled_table};

pub const EXAMPLES: &str = "\
Examples:
  ringmq queue create jobs --type quorum --arg x-dead-letter-exchange=failed
  ringmq queue create billing --topic orders
  ringmq queue list
  ringmq queue purge jobs";

#[derive(clap::Subcommand)]
pub enum QueueCommand {
    /// List the queues, with their depths
    #[command(alias = "ls", after_help = "Examples:\n  ringmq queue list --vhost staging")]
    List(Scope),
    /// Show a queue's depth, settings and bindings
    #[command(after_help = "Examples:\n  ringmq queue describe jobs --json")]
    Describe(Place),
    /// Create a queue
    #[command(after_help = EXAMPLES)]
    Create {
        #[command(flatten)]
        place: Place,
        /// classic, quorum or stream [default: classic]
        #[arg(long = "type", value_name = "TYPE")]
        kind: Option<String>,
        /// Work through this existing topic, and delete nothing from it
        #[arg(long, value_name = "NAME")]
        topic: Option<String>,
        /// For clients that declare it as not durable; it is stored all the same
        #[arg(long)]
        transient: bool,
        /// Delete it when its last consumer leaves
        #[arg(long)]
        auto_delete: bool,
        #[command(flatten)]
        arguments: ArgumentList,
    },
    /// Drop a queue's ready messages; those that consumers hold stay
    #[command(after_help = "Examples:\n  ringmq queue purge jobs --yes")]
    Purge {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a queue and its messages
    #[command(alias = "rm", after_help = "Examples:\n  ringmq queue delete jobs --if-empty")]
    Delete {
        #[command(flatten)]
        place: Place,
        /// Refuse if it has consumers
        #[arg(long)]
        if_unused: bool,
        /// Refuse if it has ready messages
        #[arg(long)]
        if_empty: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl QueueCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        match self {
            Self::List(scope) => {
                let mut queues: Vec<QueueSummary> = session.client.get("queues")?;
                queues.retain(|queue| scope.has(&queue.vhost));
                let titles = ["VHOST", "NAME", "TYPE", "READY", "UNSETTLED", "CONSUMERS", "POLICY"];
                session.show(&queues, |queues| titled_table(titles, queues.iter().map(row)))
            }
            Self::Describe(place) => {
                let queue = session.client.post("queues/describe", &NameInVhost::from(place))?;
                session.show(&queue, describe)
            }
            Self::Create {
                place: Place { name, vhost },
                kind,
                topic,
                transient,
                auto_delete,
                arguments,
            } => {
                let mut arguments = typed(arguments.pairs)?;
                for (key, text) in [("x-queue-type", kind), ("x-topic", topic)] {
                    if text.and_then(|text| arguments.insert(key.to_owned(), text.into())).is_some()
                    {
                        return Err(format!("{key} is given twice").into());
                    }
                }
                let queue =
                    QueueDefinition { vhost, name, durable: !transient, auto_delete, arguments };
                Definition::Queue(queue).declare(session)
            }
            Self::Purge { place, consent } => {
                let name = escape(&place.name);
                consent.ask(&format!("Drop the ready messages of queue {name}?"))?;
                let dropped = session.client.post("queues/purge", &NameInVhost::from(place))?;
                session.show(&dropped, |it| format!("Purged {} from queue {name}.\n", messages(it)))
            }
            Self::Delete { place: Place { name, vhost }, if_unused, if_empty, consent } => {
                let body = DeleteQueue { vhost, name, if_unused, if_empty };
                let name = escape(&body.name);
                consent.ask(&format!("Delete queue {name} and its messages?"))?;
                let dropped = session.client.post("queues/delete", &body)?;
                session
                    .show(&dropped, |it| format!("Deleted queue {name} with {}.\n", messages(it)))
            }
        }
    }
}

fn messages(dropped: &Dropped) -> String {
    counted(dropped.messages as i64, "message")
}

fn row(it: &QueueSummary) -> [String; 7] {
    let (ready, unsettled, consumers) =
        (cell(it.depth.ready), cell(it.depth.unsettled), cell(it.depth.consumers));
    let policy = cell(it.policy.as_ref());
    [it.vhost.clone(), it.name.clone(), it.kind.clone(), ready, unsettled, consumers, policy]
}

fn describe(queue: &QueueDetail) -> String {
    let (it, [vhost, name, kind, ready, unsettled, consumers, policy]) =
        (&queue.summary, row(&queue.summary));
    let features =
        [(it.durable, "durable"), (it.auto_delete, "auto-delete"), (it.exclusive, "exclusive")];
    let facts = [
        ("Queue", name),
        ("Vhost", vhost),
        ("Type", kind),
        ("Features", flags(features)),
        (if it.shared { "Over topic" } else { "Own topic" }, it.topic.clone()),
        ("Ready", ready),
        ("Unsettled", unsettled),
        ("Consumers", consumers),
        ("Arguments", spelled(&queue.arguments)),
        ("Policy", policy),
        ("In effect", spelled(&queue.in_effect)),
        ("No effect", or_dash(&queue.without_effect.join(" "))),
    ];
    table(facts.map(|(title, fact)| [title.to_owned(), fact])) + &binding::section(&queue.bindings)
}
