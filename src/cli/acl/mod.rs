//! `ringmq acl`.

mod resources;
mod rights;

use std::net::IpAddr;

use self::resources::{Named, Resources};
use self::rights::Right;
use super::session::{Consent, Outcome, Session};
use super::terminal::{self, DRY_RUN_NOTE, counted, titled_table};
use crate::admin::model::{Acl, Acls, MAX_CHANGED_ACLS, User};
use crate::broker::access::{Operation, Pattern, Permission, ResourceKind};

pub const EXAMPLES: &str = "\
Examples:
  ringmq acl allow shop producer --topic orders
  ringmq acl allow billing consumer --topic 'orders*' --group billing
  ringmq acl allow worker consumer --vhost prod --queue 'jobs.*' --exchange jobs
  ringmq acl deny '*' all --topic secrets
  ringmq acl list billing";

const RIGHTS: &str = "\
Roles:
  producer  write and create on each --topic and --exchange, and write on each --transactional-id
  consumer  read on each --topic and --group; read and create on each --exchange, and those and
            write on each --queue, which is enough to declare, bind and consume
  monitor   describe on the cluster, which is enough for metrics and alerts
  viewer    describe and describe-configs on what is named, or else on everything; no messages
  admin     all on what is named, or else on everything

Operations: read, write, create, delete, alter, describe, describe-configs, alter-configs, all.
Read, write, delete and alter each include describe. A name that ends in * is a prefix.
Whoever is allowed something on an exchange or a queue is also let into its virtual host.";

#[derive(clap::Subcommand)]
pub enum AclCommand {
    /// List the ACLs
    #[command(
        alias = "ls",
        after_help = "\
Examples:
  ringmq acl list
  ringmq acl list billing --json
  ringmq acl list --topic orders"
    )]
    List {
        /// Only those that apply to this user
        user: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Let a user do something
    #[command(after_help = format!("\
Examples:
  ringmq acl allow shop producer --topic orders
  ringmq acl allow prometheus monitor --host 10.0.0.7
  ringmq acl allow alice read,delete --group 'test-*'\n\n{RIGHTS}"))]
    Allow(Grant),
    /// Forbid a user something, whatever other ACLs allow
    #[command(after_help = format!("Examples:\n  ringmq acl deny alice read --topic salaries\n\n{RIGHTS}"))]
    Deny(Grant),
    /// Remove a user's ACLs, or those of them that the same words would add
    #[command(alias = "rm", after_help = format!("\
Examples:
  ringmq acl remove shop producer --topic orders
  ringmq acl remove alice --only deny
  ringmq acl remove alice --dry-run\n\n{RIGHTS}"))]
    Remove(Removal),
}

#[derive(clap::Args)]
pub struct Grant {
    /// A user's name, or * for everyone who has logged in
    user: String,
    /// Roles or operations
    #[arg(required = true, value_name = "RIGHT,...", value_delimiter = ',')]
    rights: Vec<Right>,
    #[command(flatten)]
    resources: Resources,
    /// Only from these client addresses
    #[arg(long, value_name = "IP,...", value_delimiter = ',')]
    host: Vec<IpAddr>,
}

#[derive(clap::Args)]
pub struct Removal {
    user: String,
    /// Roles or operations [default: any]
    #[arg(value_name = "RIGHT,...", value_delimiter = ',')]
    rights: Vec<Right>,
    #[command(flatten)]
    resources: Resources,
    /// Only those for these client addresses
    #[arg(long, value_name = "IP,...", value_delimiter = ',')]
    host: Vec<IpAddr>,
    /// Only those that allow, or that deny
    #[arg(long, value_name = "allow|deny")]
    only: Option<Permission>,
    /// Show them, and remove nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Grant {
    fn acls(&self, permission: Permission) -> Outcome<Vec<Acl>> {
        let (named, mut acls) = (self.resources.named(), Vec::new());
        if self.resources.vhost().name == "*" && named.iter().any(|it| it.name.starts_with("*/")) {
            return Err(
                "--vhost '*' stands for all that is in every virtual host: name nothing in it"
                    .into(),
            );
        }
        let hosts = self.host.iter().copied().map(Some);
        let hosts: Vec<_> = hosts.chain(self.host.is_empty().then_some(None)).collect();
        for right in &self.rights {
            for Named { kind: resource, pattern, name } in right.resources(&named)? {
                for operation in right.operations(resource) {
                    for &host in &hosts {
                        let (user, name) = (self.user.clone(), name.clone());
                        let acl =
                            Acl { user, permission, operation, resource, name, pattern, host };
                        acls.extend(Some(acl).filter(|acl| !acls.contains(acl)));
                    }
                }
            }
        }
        let is_in_vhost =
            |acl: &Acl| matches!(acl.resource, ResourceKind::Exchange | ResourceKind::Queue);
        let is_use = |acl: &Acl| is_in_vhost(acl) && acl.operation != Operation::Describe;
        if permission == Permission::Allow && !named.is_empty() && acls.iter().any(is_use) {
            let (Named { kind: resource, pattern, name }, operation) =
                (self.resources.vhost(), Operation::Read);
            for host in hosts {
                let (user, name) = (self.user.clone(), name.clone());
                let acl = Acl { user, permission, operation, resource, name, pattern, host };
                acls.extend(Some(acl).filter(|acl| !acls.contains(acl)));
            }
        }
        // A virtual host by itself stands for more kinds than a role may be about.
        let is_whole_vhost = named.iter().any(|it| it.kind == ResourceKind::VirtualHost)
            && acls.iter().any(is_in_vhost);
        let implied = if is_whole_vhost { self.resources.in_vhost() } else { Vec::new() };
        match named
            .iter()
            .find(|it| !implied.contains(it) && !acls.iter().any(|acl| it.is_that_of(acl)))
        {
            Some(unused) => Err(format!("--{} has no meaning for these roles", unused.kind).into()),
            None => Ok(acls),
        }
    }

    fn run(self, mut session: Session, permission: Permission) -> Outcome {
        let body = Acls { acls: self.acls(permission)? };
        let added: Acls = session.client.post("acls", &body)?;
        session.show(&added.acls, |acls| table(acls))?;
        // The change has been made, and may have taken away the right to this list.
        let users: Option<Vec<User>> = session.client.get("users").ok();
        let user = &self.user;
        match users.map(|users| users.into_iter().find(|it| it.name == *user)) {
            Some(None) if user != "*" => terminal::note(&format!(
                "There is no user {user} yet. Until there is, only a certificate can have this name."
            )),
            Some(Some(User { is_super_user: true, .. })) => {
                terminal::note(&format!("No ACL applies to {user}, who is in super.users."));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Removal {
    fn matches(&self, named: &[Named], acl: &Acl) -> bool {
        let grants = |right: &Right| right.operations(acl.resource).contains(&acl.operation);
        acl.user == self.user
            && (self.rights.is_empty() || self.rights.iter().any(grants))
            && (named.is_empty() || named.iter().any(|it| it.is_that_of(acl)))
            && (self.host.is_empty() || acl.host.is_some_and(|host| self.host.contains(&host)))
            && self.only.is_none_or(|only| only == acl.permission)
    }

    fn run(self, mut session: Session) -> Outcome {
        let (mut acls, named): (Vec<Acl>, _) =
            (session.client.get("acls")?, self.resources.named());
        acls.retain(|acl| self.matches(&named, acl));
        if acls.is_empty() {
            return Err(format!("no ACL of {} matches; see `ringmq acl list`", self.user).into());
        }
        if self.dry_run {
            return session.show(&acls, |acls| table(acls) + DRY_RUN_NOTE);
        }
        let count = counted(acls.len() as i64, "ACL");
        self.consent.ask(&format!("Remove {count} of {}?", self.user))?;
        // If it fails part of the way, it must have opened nothing.
        acls.sort_by_key(|acl| acl.permission == Permission::Deny);
        let mut removed = Vec::new();
        for part in acls.chunks(MAX_CHANGED_ACLS) {
            let body = Acls { acls: part.to_vec() };
            removed.extend(session.client.post::<Acls>("acls/remove", &body)?.acls);
        }
        let count = counted(removed.len() as i64, "ACL");
        session.show(&removed, |acls| format!("{}Removed {count}.\n", table(acls)))
    }
}

impl AclCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        match self {
            Self::List { user, resources } => {
                let (mut acls, named): (Vec<Acl>, _) =
                    (session.client.get("acls")?, resources.named());
                acls.retain(|acl| {
                    user.as_ref().is_none_or(|user| acl.user == *user || acl.user == "*")
                        && (named.is_empty() || named.iter().any(|it| it.meets(acl)))
                });
                session.show(&acls, |acls| table(acls))
            }
            Self::Allow(grant) => grant.run(session, Permission::Allow),
            Self::Deny(grant) => grant.run(session, Permission::Deny),
            Self::Remove(removal) => removal.run(session),
        }
    }
}

fn table(acls: &[Acl]) -> String {
    let row = |Acl { user, permission, operation, resource, name, pattern, host }: &Acl| {
        let name = match pattern {
            _ if *resource == ResourceKind::Cluster => "-".to_owned(),
            Pattern::Prefixed => format!("{name}*"),
            // Kafka's tools can make these, which must not pass for prefixes.
            Pattern::Literal if name.len() > 1 && name.ends_with('*') => format!("{name:?}"),
            Pattern::Literal => name.clone(),
        };
        let host = host.map_or("*".to_owned(), |host| host.to_string());
        let words = [permission.name(), operation.name(), resource.name()].map(String::from);
        let [permission, operation, resource] = words;
        [user.clone(), permission, operation, resource, name, host]
    };
    titled_table(
        ["USER", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "HOST"],
        acls.iter().map(row),
    )
}
