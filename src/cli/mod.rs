//! The `ringmq` command.

mod address;
mod client;
mod cluster;
mod consume;
mod group;
mod lines;
mod log;
mod produce;
mod query;
mod serve;
mod session;
mod terminal;
mod topic;
mod when;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::address::Address;
use self::session::{Options, Outcome, Session};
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

/// A thread-per-core io_uring message broker that stock Kafka clients use.
///
/// With no command, it starts a single node, as `ringmq serve` does.
#[derive(Parser)]
#[command(name = "ringmq", version, after_help = EXAMPLES)]
struct CommandLine {
    /// `--broker` may also come before the command.
    #[arg(id = "outer_broker", long = "broker", value_name = "HOST[:PORT]", hide = true)]
    broker: Option<Address>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve(Box<serve::Serve>),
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
    /// Inspect the cluster, drain and remove nodes, and recover from losing them
    #[command(after_help = cluster::EXAMPLES)]
    Cluster {
        #[command(subcommand)]
        command: cluster::ClusterCommand,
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
    fn run(self, broker: Option<Address>) -> Outcome {
        let session = |options| Session::new(options, broker);
        match self {
            Self::Topic { command, options } => command.run(session(options)?),
            Self::Group { command, options } => command.run(session(options)?),
            Self::Cluster { command, options } => command.run(session(options)?),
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

fn run(CommandLine { broker, command }: CommandLine) -> Outcome {
    match command.unwrap_or_else(|| Command::Serve(Box::default())) {
        Command::Remote(command) => command.run(broker),
        _ if broker.is_some() => Err("--broker is for commands that talk to a node".into()),
        Command::Serve(serve) => serve.run(),
        Command::Settings => Ok(terminal::print(&config::reference_page())?),
        Command::Log(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "ringmq", &mut script);
            Ok(terminal::print(&String::from_utf8(script)?)?)
        }
    }
}
