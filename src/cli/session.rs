//! What the commands that talk to a node share.

use std::error::Error;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use super::address::Address;
use super::client::Client;
use super::terminal;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[derive(clap::Args, Default)]
pub struct Options {
    /// The node's HTTP address [default: 127.0.0.1:9644]
    #[arg(long, short, global = true, value_name = "HOST[:PORT]", display_order = 100)]
    broker: Option<Address>,
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

pub struct Session {
    pub client: Client,
    pub json: bool,
}

impl Session {
    /// `outer` is what was given before the command's name.
    pub fn new(options: Options, outer: Option<Address>) -> io::Result<Self> {
        let address = options.broker.or(outer).unwrap_or_default();
        Ok(Self { client: Client::new(address)?, json: options.json })
    }

    /// Prints `answer` as JSON, or as `for_people` puts it.
    pub fn show<T: Serialize>(&self, answer: &T, for_people: impl FnOnce(&T) -> String) -> Outcome {
        let text = if self.json { terminal::json_line(answer)? } else { for_people(answer) };
        Ok(terminal::print(&text)?)
    }
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first; without a terminal, nothing is asked
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless whoever is at the terminal agrees.
    pub fn ask(&self, question: &str) -> Outcome {
        if self.yes || !io::stdin().is_terminal() || agrees(question)? {
            return Ok(());
        }
        Err("nothing was deleted".into())
    }
}

/// Asks whoever is at the terminal.
pub fn agrees(question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{} [y/N] ", terminal::escape(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Reads `KEY=VALUE`.
pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    pair.map(|(key, value)| (key.trim().to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

/// A list of options in which none means all.
pub fn or_all<T>(listed: Vec<T>) -> Option<Vec<T>> {
    Some(listed).filter(|listed| !listed.is_empty())
}
