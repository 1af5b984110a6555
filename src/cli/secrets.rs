//! Where passwords and secrets come from. Never from arguments, which other users can see.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hyper::header::HeaderValue;
use ring::rand::{self, SystemRandom};

use super::session::Outcome;
use super::terminal::escape;
use crate::admin::model::Password;
use crate::config::{PASSWORD_VARIABLE, USER_VARIABLE};

const MAX_FILE_BYTES: u64 = 64 << 10;

#[derive(clap::Args, Default)]
pub struct LoginOptions {
    /// Log in as this user, with the password in RINGMQ_PASSWORD or else from a prompt [default:
    /// RINGMQ_USER]
    #[arg(id = "login", long = "user", short = 'u', global = true, value_name = "NAME")]
    #[arg(display_order = 102)]
    pub user: Option<String>,
    /// Read the password of --user from this file
    #[arg(long, global = true, value_name = "FILE", display_order = 102)]
    pub password_file: Option<PathBuf>,
}

impl LoginOptions {
    /// The `Authorization` header, if a user is named.
    pub fn authorization(self) -> Outcome<Option<HeaderValue>> {
        let Some(user) = self.user.or(variable(USER_VARIABLE)?) else {
            return match self.password_file {
                Some(_) => Err(format!("--password-file needs --user or {USER_VARIABLE}").into()),
                None => Ok(None),
            };
        };
        if user.contains(':') {
            let advice = format!("its password goes in {PASSWORD_VARIABLE} or --password-file");
            return Err(format!("--user takes only a name, without a colon; {advice}").into());
        }
        let password = match (self.password_file, variable(PASSWORD_VARIABLE)?) {
            (Some(path), _) => read_file(&path)?,
            (None, Some(password)) => password,
            // Standard input may hold messages, so this asks the terminal itself.
            (None, None) => prompt(&format!("Password of {user}: ")).map_err(|_| {
                format!("there is no terminal to ask for a password; set {PASSWORD_VARIABLE}, or give --password-file")
            })?,
        };
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        let mut header = HeaderValue::try_from(format!("Basic {pair}"))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

/// Without any of these, it comes from a prompt or else from standard input.
#[derive(clap::Args)]
#[group(id = "source", multiple = false)]
pub struct NewSecret {
    /// Read it from this file [default: a prompt, or standard input]
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
    /// Read it from this environment variable
    #[arg(long, value_name = "VARIABLE")]
    from_env: Option<String>,
    /// Make a random one, and print it
    #[arg(long)]
    pub generate: bool,
}

impl NewSecret {
    /// `what` is "password" or "RocketMQ secret".
    pub fn read(&self, what: &str, user: &str) -> Outcome<Password> {
        let text = if self.generate {
            let random = rand::generate::<[u8; 24]>(&SystemRandom::new());
            BASE64_URL_SAFE_NO_PAD.encode(random.map_err(|_| "no random bytes")?.expose())
        } else if let Some(path) = &self.from_file {
            read_file(path)?
        } else if let Some(name) = &self.from_env {
            variable(name)?.ok_or("the variable that --from-env names is not set, or empty")?
        } else if io::stdin().is_terminal() {
            let typed = prompt(&format!("New {what} of {user}: "))?;
            if prompt("Again: ")? != typed {
                return Err("the two differ; nothing was changed".into());
            }
            typed
        } else {
            read_line(io::stdin(), "standard input")?
        };
        if text.is_empty() {
            return Err(format!("the {what} is empty").into());
        }
        Ok(Password(text))
    }
}

fn prompt(question: &str) -> io::Result<String> {
    rpassword::prompt_password(escape(question))
}

fn variable(name: &str) -> Outcome<Option<String>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    let text = value.map(|value| value.into_string().map_err(|_| format!("{name} is not UTF-8")));
    Ok(text.transpose()?)
}

fn read_file(path: &Path) -> Outcome<String> {
    let file = File::open(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    read_line(file, &format!("{path:?}"))
}

/// The only line, without its end or an editor's byte order mark.
fn read_line(source: impl Read, name: &str) -> Outcome<String> {
    let text = io::read_to_string(source.take(MAX_FILE_BYTES));
    let text = text.map_err(|error| format!("cannot read {name}: {error}"))?;
    let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if line.contains(['\r', '\n']) {
        return Err(format!("{name} must have one line, with nothing but the secret").into());
    }
    Ok(line.to_owned())
}
