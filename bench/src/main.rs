//! `ringmq-bench`: a load generator for Kafka, RocketMQ and AMQP brokers, and its reports.

mod amqp;
mod broker;
mod cli;
mod idle_groups;
mod interrupt;
mod kafka;
mod load;
mod meter;
mod probe;
mod process;
mod query;
mod report;
mod result;
mod rocketmq;
mod run;
mod run_amqp;
mod run_rocketmq;
mod socket;
mod tls;
mod units;
mod workload;

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cli::{Action, Cli, RunOptions};

/// What a shell reports for Ctrl-C.
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.subcommand {
        Some(Action::Report(options)) => report::combine(&options),
        Some(Action::Probe(probe)) => probe::run(probe),
        None => measure(&cli.run),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) if interrupt::happened() => ExitCode::from(INTERRUPTED),
        Err(error) => {
            complain(&error);
            ExitCode::FAILURE
        }
    }
}

fn complain(error: &anyhow::Error) {
    eprintln!("ringmq-bench: {}", units::printable(&format!("{error:#}")));
}

fn measure(options: &RunOptions) -> Result<()> {
    interrupt::install()?;
    // The usual soft limit of 1,024 files would cap the connections.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    // Before the run, so that a bad path does not waste it.
    options.report.as_deref().map(report::make_directory).transpose()?;

    let (run, measurement) = run::run(options)?;
    let text = if options.json { serde_json::to_string(&run)? } else { report::plain_text(&run) };
    writeln!(stdout(), "{text}")?;
    match &options.report {
        Some(directory) => report::write_run(directory, run, &measurement),
        None => Ok(()),
    }
}
