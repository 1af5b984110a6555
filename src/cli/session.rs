//! What the commands that talk to a node share.

use std::error::Error;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use super::address::Address;
use super::client::Client;
use super::secrets::LoginOptions;
use super::terminal;
use super::transport::TlsOptions;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[derive(clap::Args, Default)]
pub struct Options {
    /// The node's HTTP address, after https:// for TLS [default: 127.0.0.1:9644]
    #[arg(long, short, global = true, value_name = "HOST[:PORT]", display_order = 100)]
    broker: Option<Address>,
    #[command(flatten)]
    tls: TlsOptions,
    #[command(flatten)]
    login: LoginOptions,
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

// The options that may also come before the command's name.
#[derive(Clone, clap::Args)]
pub struct Outer {
    #[arg(id = "outer_broker", long = "broker", value_name = "HOST[:PORT]", hide = true)]
    pub broker: Option<Address>,
    #[arg(id = "outer_user", long = "user", value_name = "NAME", hide = true)]
    pub user: Option<String>,
}

pub struct Session {
    pub client: Client,
    pub json: bool,
}

impl Session {
    pub fn new(options: Options, outer: Outer) -> Outcome<Self> {
        let address = options.broker.or(outer.broker).unwrap_or_default();
        let tls = options.tls.load(&address)?;
        let client = Client::new(address, tls, options.login.authorization(outer.user)?)?;
        Ok(Self { client, json: options.json })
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
