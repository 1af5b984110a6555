//! What the commands that talk to a node share.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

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

// The options that may also come before the command's name, as in an alias. Those after it win.
#[derive(Clone, clap::Args)]
pub struct Outer {
    #[arg(id = "outer_broker", long = "broker", value_name = "HOST[:PORT]", hide = true)]
    broker: Option<Address>,
    #[arg(id = "outer_user", long = "user", value_name = "NAME", hide = true)]
    user: Option<String>,
    #[arg(id = "outer_password_file", long = "password-file", value_name = "FILE", hide = true)]
    password_file: Option<PathBuf>,
    #[arg(id = "outer_tls_ca", long = "tls-ca", value_name = "FILE", hide = true)]
    tls_ca: Option<PathBuf>,
    #[arg(id = "outer_tls_cert", long = "tls-cert", value_name = "FILE", hide = true)]
    tls_cert: Option<PathBuf>,
    #[arg(id = "outer_tls_key", long = "tls-key", value_name = "FILE", hide = true)]
    #[arg(requires = "outer_tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Outer {
    /// For the commands that talk to no node.
    pub fn refuse(&self) -> Outcome {
        let flags = [
            ("--broker", self.broker.is_some()),
            ("--user", self.user.is_some()),
            ("--password-file", self.password_file.is_some()),
            ("--tls-ca", self.tls_ca.is_some()),
            ("--tls-cert", self.tls_cert.is_some()),
        ];
        match flags.into_iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) => Err(format!("{flag} is for commands that talk to a node").into()),
            None => Ok(()),
        }
    }
}

pub struct Session {
    pub client: Client,
    pub json: bool,
}

impl Session {
    pub fn new(options: Options, outer: Outer) -> Outcome<Self> {
        let Options { broker, mut tls, mut login, json } = options;
        let address = broker.or(outer.broker).unwrap_or_default();
        login.user = login.user.or(outer.user);
        login.password_file = login.password_file.or(outer.password_file);
        tls.tls_ca = tls.tls_ca.or(outer.tls_ca);
        if tls.tls_cert.is_none() {
            (tls.tls_cert, tls.tls_key) = (outer.tls_cert, outer.tls_key);
        }
        let tls = tls.load(&address)?;
        let client = Client::new(address, tls, login.authorization()?)?;
        Ok(Self { client, json })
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
        Err("nothing has changed".into())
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
