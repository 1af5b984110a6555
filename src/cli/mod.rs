//! The `ringmq` command.

mod acl;
mod address;
mod alerts;
mod client;
mod cluster;
mod consume;
mod doctor;
mod group;
mod lines;
mod log;
mod logging;
mod manual;
mod own_ring;
mod produce;
mod query;
mod secrets;
mod serve;
mod session;
mod terminal;
mod topic;
pub(crate) mod topology;
mod transaction;
mod transport;
mod user;
mod when;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::session::{Options, Outcome, Outer, Session};
use crate::config;

const EXAMPLES: &str = "\
Examples:
  ringmq serve --data-dir ./data
  ringmq topic create orders --partitions 6
  echo hello | ringmq produce orders
  ringmq consume orders --count 1";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(ringmq completions bash)
  ringmq completions zsh > ~/.zfunc/_ringmq
  ringmq completions fish > ~/.config/fish/completions/ringmq.fish";

/// A thread-per-core io_uring message broker that stock Kafka, RocketMQ and RabbitMQ clients use.
///
/// With no command, it starts a single node, as `ringmq serve` does.
#[derive(Parser)]
#[command(name = "ringmq", version, after_help = EXAMPLES)]
pub(crate) struct CommandLine {
    #[command(flatten)]
    outer: Outer,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "there is only one")]
enum Command {
    /// Run a node
    Serve(Box<serve::Serve>),
    /// Check this machine for a node, time its disks, and print the fix for each finding
    Doctor(Box<doctor::Doctor>),
    #[command(flatten)]
    Remote(RemoteCommand),
    /// Print the reference of all settings, as Markdown
    #[command(after_help = "Examples:\n  ringmq settings | grep retention")]
    Settings,
    /// Look at the files of a stopped node
    #[command(subcommand)]
    Log(log::LogCommand),
    /// Print a shell's completion script
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    #[command(after_help = "Examples:\n  ringmq manual ~/.local/share/man/man1")]
    Manual {
        /// Where the pages go; created if missing
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

/// The commands that talk to a running node.
#[derive(Subcommand)]
enum RemoteCommand {
    /// Create, inspect, change and delete topics
    #[command(after_help = topic::EXAMPLES)]
    Topic {
        #[command(subcommand)]
        command: topic::TopicCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Inspect, reset and delete consumer groups
    #[command(after_help = group::EXAMPLES)]
    Group {
        #[command(subcommand)]
        command: group::GroupCommand,
        #[command(flatten)]
        options: Options,
    },
    #[command(flatten)]
    Topology(topology::TopologyCommand),
    /// Find and abort the Kafka transactions that hold readers back
    #[command(after_help = transaction::EXAMPLES)]
    Transaction {
        #[command(subcommand)]
        command: transaction::TransactionCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Inspect the cluster, drain and remove nodes, and recover from losing them
    #[command(after_help = cluster::EXAMPLES)]
    Cluster {
        #[command(subcommand)]
        command: cluster::ClusterCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Show the cluster's alerts, and what to do about them
    Alerts {
        #[command(flatten)]
        command: alerts::ShowAlerts,
        #[command(flatten)]
        options: Options,
    },
    /// Create and delete users, and set their passwords, secrets and quotas
    #[command(after_help = user::EXAMPLES)]
    User {
        #[command(subcommand)]
        command: user::UserCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Say who may do what with topics, groups, queues and the cluster
    #[command(after_help = acl::EXAMPLES)]
    Acl {
        #[command(subcommand)]
        command: acl::AclCommand,
        #[command(flatten)]
        options: Options,
    },
    /// Send each line of standard input as a message
    Produce {
        #[command(flatten)]
        command: produce::Produce,
        #[command(flatten)]
        options: Options,
    },
    /// Print a topic's messages, one a line
    Consume {
        #[command(flatten)]
        command: consume::Consume,
        #[command(flatten)]
        options: Options,
    },
    /// Find the messages with a key, newest first
    Query {
        #[command(flatten)]
        command: query::Query,
        #[command(flatten)]
        options: Options,
    },
}

impl RemoteCommand {
    fn run(self, outer: Outer) -> Outcome {
        let session = |options| Session::new(options, outer.clone());
        match self {
            Self::Topology(command) => command.run(outer.clone()),
            Self::Topic { command, options } => command.run(session(options)?),
            Self::Group { command, options } => command.run(session(options)?),
            Self::Transaction { command, options } => command.run(session(options)?),
            Self::Cluster { command, options } => command.run(session(options)?),
            Self::Alerts { command, options } => command.run(session(options)?),
            Self::User { command, options } => command.run(session(options)?),
            Self::Acl { command, options } => command.run(session(options)?),
            Self::Produce { command, options } => command.run(session(options)?),
            Self::Consume { command, options } => command.run(session(options)?),
            Self::Query { command, options } => command.run(session(options)?),
        }
    }
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    match run(CommandLine::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With standard error closed, the exit status is all that is left to tell.
            writeln!(io::stderr(), "error: {}", terminal::escape_lines(&error.to_string())).ok();
            ExitCode::FAILURE
        }
    }
}

fn run(CommandLine { outer, command }: CommandLine) -> Outcome {
    let command = command.unwrap_or_else(|| Command::Serve(Box::default()));
    if !matches!(command, Command::Remote(_)) {
        outer.refuse()?;
    }
    match command {
        Command::Remote(command) => command.run(outer),
        Command::Serve(serve) => serve.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Manual { directory } => Ok(manual::write(CommandLine::command(), &directory)?),
        Command::Settings => Ok(terminal::print(&config::reference_page())?),
        Command::Log(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "ringmq", &mut script);
            Ok(terminal::print(&String::from_utf8(script)?)?)
        }
    }
}
