//! `ringmq user`.

use serde::Serialize;

use super::client::user_path;
use super::secrets::NewSecret;
use super::session::{Consent, Outcome, Session};
use super::terminal::{self, cell, counted, escape, titled_table};
use crate::admin::model::{Acl, AlterQuota, AlterUser, CreateUser, Deleted, Password, Quota, User};
use crate::config::{parse_size, show_size};

pub const EXAMPLES: &str = "\
Examples:
  export RINGMQ_USER=admin
  ringmq user create alice
  ringmq user rocketmq-secret alice --generate
  ringmq user quota alice --produce 10MiB";

const PASSWORD: &str = "password";
const ROCKETMQ_SECRET: &str = "RocketMQ secret";

#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// List the users
    #[command(alias = "ls", after_help = "Examples:\n  ringmq user list --json")]
    List,
    /// Create a user, who may do nothing until `ringmq acl allow`
    #[command(
        alias = "add",
        after_help = "\
Examples:
  ringmq user create alice
  ringmq user create billing --generate
  ringmq user create shop --rocketmq --from-file /run/secrets/shop"
    )]
    Create {
        name: String,
        /// Give it a RocketMQ secret instead of a password
        #[arg(long)]
        rocketmq: bool,
        #[command(flatten)]
        source: NewSecret,
    },
    /// Set or remove a user's password, for Kafka, HTTP and the console
    #[command(
        alias = "passwd",
        after_help = "\
Examples:
  ringmq user password alice
  pass show ringmq/alice | ringmq user password alice"
    )]
    Password(ChangeSecret),
    /// Set or remove the secret key that signs a user's RocketMQ requests
    #[command(after_help = "\
The user's name is the access key. The node must store this secret as it is, so do not reuse a password.

Examples:
  ringmq user rocketmq-secret alice --generate
  ringmq user rocketmq-secret alice --remove")]
    RocketmqSecret(ChangeSecret),
    /// Show or set limits, which count on each node
    #[command(
        alias = "quotas",
        after_help = "\
Examples:
  ringmq user quota
  ringmq user quota alice --produce 10MiB --connections 100
  ringmq user quota --default --fetch 50MiB
  ringmq user quota alice --produce none"
    )]
    Quota(ChangeQuota),
    /// Delete a user, which ends its sessions and connections
    #[command(alias = "rm", after_help = "Examples:\n  ringmq user delete alice --yes")]
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct ChangeSecret {
    name: String,
    #[command(flatten)]
    source: NewSecret,
    /// Leave the user without one
    #[arg(long, conflicts_with = "source")]
    remove: bool,
}

#[derive(clap::Args)]
pub struct ChangeQuota {
    name: Option<String>,
    /// The limits of every user who has none of that kind
    #[arg(long, conflicts_with = "name")]
    default: bool,
    /// Bytes a second that it may send
    #[arg(long, value_name = "SIZE|none", value_parser = parse_rate)]
    produce: Option<Limit>,
    /// Bytes a second that it may read
    #[arg(long, value_name = "SIZE|none", value_parser = parse_rate)]
    fetch: Option<Limit>,
    /// Connections that it may have open
    #[arg(long, value_name = "N|none", value_parser = parse_count)]
    connections: Option<Limit>,
}

#[derive(Clone, Copy)]
struct Limit(Option<u64>);

fn parse_limit(text: &str, parse: impl Fn(&str) -> Option<u64>) -> Option<Limit> {
    if text.eq_ignore_ascii_case("none") {
        Some(Limit(None))
    } else {
        parse(text).map(Some).map(Limit)
    }
}

fn parse_rate(text: &str) -> Result<Limit, &'static str> {
    let parse = |text: &str| Some(parse_size(text.trim_end_matches("/s"))? as u64);
    parse_limit(text, parse).ok_or("expected a size such as 10MiB, or none")
}

fn parse_count(text: &str) -> Result<Limit, &'static str> {
    parse_limit(text, |text| text.parse().ok()).ok_or("expected a whole number, or none")
}

#[derive(Serialize)]
struct Changed {
    #[serde(flatten)]
    user: User,
    #[serde(skip_serializing_if = "Option::is_none")]
    generated: Option<String>,
}

impl UserCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        let client = &mut session.client;
        match self {
            Self::List => {
                let users: Vec<User> = client.get("users")?;
                let row = |user: &User| {
                    let flags = [user.has_password, user.has_rocketmq_secret, user.is_super_user];
                    let [a, b, c] = flags.map(|flag| if flag { "yes" } else { "-" }.to_owned());
                    [user.name.clone(), a, b, c]
                };
                let titles = ["NAME", "PASSWORD", "ROCKETMQ", "SUPER"];
                session.show(&users, |it| titled_table(titles, it.iter().map(row)))
            }
            Self::Create { name, rocketmq, source } => {
                let secret =
                    source.read(if rocketmq { ROCKETMQ_SECRET } else { PASSWORD }, &name)?;
                let generated = source.generate.then(|| secret.0.clone());
                let (password, rocketmq_secret) =
                    if rocketmq { (None, Some(secret)) } else { (Some(secret), None) };
                let user = client.post("users", &CreateUser { name, password, rocketmq_secret })?;
                report(&session, "Created user", Changed { user, generated })
            }
            Self::Password(change) => change.run(session, PASSWORD, |secret| AlterUser {
                password: Some(secret),
                rocketmq_secret: None,
            }),
            Self::RocketmqSecret(change) => change.run(session, ROCKETMQ_SECRET, |secret| {
                AlterUser { password: None, rocketmq_secret: Some(secret) }
            }),
            Self::Quota(change) => change.run(session),
            Self::Delete { name, consent } => {
                let acls: Vec<Acl> = client.get("acls")?;
                consent.ask(&format!("Delete user {name}?"))?;
                let deleted: Deleted = client.delete(&user_path(&name))?;
                session.show(&deleted, |_| format!("Deleted user {}.\n", escape(&name)))?;
                if let count @ 1.. = acls.iter().filter(|acl| acl.user == name).count() {
                    let left = counted(count as i64, "ACL");
                    terminal::note(&format!(
                        "A new user or a certificate of this name would inherit {left}; see `ringmq acl remove`."
                    ));
                }
                Ok(())
            }
        }
    }
}

/// A generated secret is alone on standard output, for a script to capture.
fn report(session: &Session, deed: &str, changed: Changed) -> Outcome {
    let done = format!("{deed} {}.", changed.user.name);
    session.show(&changed, |changed| match &changed.generated {
        Some(secret) => {
            terminal::note(&format!("{done} This is not shown again:"));
            format!("{secret}\n")
        }
        None => escape(&done) + "\n",
    })
}

impl ChangeSecret {
    fn run(
        self,
        mut session: Session,
        what: &str,
        body: fn(Option<Password>) -> AlterUser,
    ) -> Outcome {
        let Self { name, source, remove } = self;
        let secret = (!remove).then(|| source.read(what, &name)).transpose()?;
        let generated = secret.as_ref().filter(|_| source.generate).map(|it| it.0.clone());
        let user = session.client.patch(&user_path(&name), &body(secret))?;
        let deed = format!("{} the {what} of", if remove { "Removed" } else { "Set" });
        report(&session, &deed, Changed { user, generated })
    }
}

impl ChangeQuota {
    fn run(self, mut session: Session) -> Outcome {
        let Self { name: user, default, produce, fetch, connections } = self;
        let limits = [produce, fetch, connections].map(|limit| limit.map(|Limit(it)| it));
        let is_chosen = default || user.is_some();
        let quotas: Vec<Quota> = match limits {
            [None, None, None] => {
                let all: Vec<Quota> = session.client.get("quotas")?;
                let applies = |it: &Quota| !is_chosen || it.user.is_none() || it.user == user;
                all.into_iter().filter(applies).collect()
            }
            _ if !is_chosen => return Err("name a user, or give --default".into()),
            [produce_bytes, fetch_bytes, connections] => {
                let change = AlterQuota { user, produce_bytes, fetch_bytes, connections };
                vec![session.client.patch("quotas", &change)?]
            }
        };
        let rate = |bytes: Option<u64>| cell(bytes.map(|it| show_size(it as usize) + "/s"));
        let row = |it: &Quota| {
            let user = it.user.as_deref().unwrap_or("(default)").to_owned();
            [user, rate(it.produce_bytes), rate(it.fetch_bytes), cell(it.connections)]
        };
        let titles = ["USER", "PRODUCE", "FETCH", "CONNECTIONS"];
        session.show(&quotas, |it| titled_table(titles, it.iter().map(row)))
    }
}
