//! The `ringmq` command.

mod log;
mod serve;
mod terminal;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config;

/// A thread-per-core io_uring message broker that stock Kafka clients use.
///
/// With no command, it starts a single node, as `ringmq serve` does.
#[derive(Parser)]
#[command(name = "ringmq", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve(Box<serve::Serve>),
    /// Print the reference of all settings, as Markdown
    Settings,
    /// Look at the files of a stopped node
    #[command(subcommand)]
    Log(log::LogCommand),
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let command = CommandLine::parse().command.unwrap_or_else(|| Command::Serve(Box::default()));
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With standard error closed, the exit status is all that is left to tell.
            writeln!(io::stderr(), "error: {}", terminal::escape_lines(&error.to_string())).ok();
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Serve(serve) => serve.run(),
        Command::Settings => Ok(terminal::print(&config::reference_page())?),
        Command::Log(command) => command.run(),
    }
}
