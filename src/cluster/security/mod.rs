//! The part of the metadata that says who may connect, and what they may do.

mod acls;
mod change;
mod format;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use self::acls::Acls;
pub use self::acls::{AclFilter, CLUSTER_NAME, PatternFilter, Resource, WILDCARD};
pub use self::change::{
    ACLS_AT_ONCE, Expect, QuotaChange, SecurityChange, SecurityError, Update, UserChange,
    check_user_name,
};
pub use self::format::{
    Acl, Credential, Mechanism, Operation, Pattern, Permission, Quotas, ResourceKind,
    SecurityEdition, User,
};
pub use self::format::{SecurityCommand, SecurityRecord};
use crate::config::Secret;

/// The user that `admin.password` creates.
pub const ADMIN: &str = "admin";

/// What a SCRAM client is told of a credential before it has proved anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outline {
    pub mechanism: Mechanism,
    pub iterations: u32,
    /// `None` for a salt of digits and small letters, as Kafka's Java client and this node make.
    pub salt_bytes: Option<usize>,
}

/// An immutable snapshot.
#[derive(Clone, Debug, Default)]
pub struct Security {
    edition: SecurityEdition,
    users: Arc<BTreeMap<Arc<str>, Arc<User>>>,
    acls: Arc<Acls>,
    default_quotas: Quotas,
    quotas: Arc<BTreeMap<String, Quotas>>,
    /// How many credentials have each.
    outlines: Arc<BTreeMap<Outline, usize>>,
    decoy_key: Option<Secret>,
    has_had_admin: bool,
}

impl User {
    pub fn credential(&self, mechanism: Mechanism) -> Option<&Credential> {
        match mechanism {
            Mechanism::Sha256 => self.sha256.as_ref(),
            Mechanism::Sha512 => self.sha512.as_ref(),
        }
    }

    fn outlines(&self) -> impl Iterator<Item = Outline> {
        Mechanism::ALL.into_iter().filter_map(|mechanism| {
            let Credential { salt, iterations, .. } = self.credential(mechanism)?;
            let is_text = salt.iter().all(|it| it.is_ascii_digit() || it.is_ascii_lowercase());
            let salt_bytes = (!is_text).then_some(salt.len());
            Some(Outline { mechanism, iterations: *iterations, salt_bytes })
        })
    }
}

impl Security {
    /// Changes with every change.
    pub fn edition(&self) -> u64 {
        self.edition.0
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name).map(|user| &**user)
    }

    /// In the order of their names.
    pub fn users(&self) -> impl Iterator<Item = (&str, &User)> {
        self.users.iter().map(|(name, user)| (&**name, &**user))
    }

    pub fn has_users(&self) -> bool {
        !self.users.is_empty()
    }

    /// Whether `admin.password` is to create its user. One that was deleted stays so, unless that
    /// leaves nobody who can log in.
    pub fn awaits_admin(&self) -> bool {
        !self.has_had_admin || !self.has_users()
    }

    /// The distinct outlines of all credentials.
    pub fn outlines(&self) -> impl Iterator<Item = Outline> + Clone {
        self.outlines.keys().copied()
    }

    /// The same on every node, for making up what is said of users that do not exist.
    pub fn decoy_key(&self) -> &[u8] {
        self.decoy_key.as_ref().map_or(&[], Secret::expose)
    }

    /// By user, kind, pattern and name.
    pub fn acls(&self) -> impl Iterator<Item = &Acl> {
        self.acls.iter()
    }

    /// What the ACLs alone say.
    pub fn allows(
        &self,
        user: &str,
        address: IpAddr,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        self.acls.allow(user, address, operation, resource)
    }

    /// The same, for at least one resource of a kind.
    pub fn allows_any(
        &self,
        user: &str,
        address: IpAddr,
        operation: Operation,
        kind: ResourceKind,
    ) -> bool {
        self.acls.allow_any(user, address, operation, kind)
    }

    /// Those in effect for a user, or for a client that has not logged in.
    pub fn quotas_of(&self, user: Option<&str>) -> Quotas {
        let (own, default) = (self.stored_quotas(user), self.default_quotas);
        Quotas {
            produce_bytes: own.produce_bytes.or(default.produce_bytes),
            fetch_bytes: own.fetch_bytes.or(default.fetch_bytes),
            connections: own.connections.or(default.connections),
        }
    }

    /// A user's own, or the default.
    pub fn stored_quotas(&self, user: Option<&str>) -> Quotas {
        user.map_or(self.default_quotas, |user| self.quotas.get(user).copied().unwrap_or_default())
    }

    /// All that are set. The default has no user.
    pub fn quotas(&self) -> impl Iterator<Item = (Option<&str>, Quotas)> {
        let default = Some((None, self.default_quotas)).filter(|(_, it)| *it != Quotas::default());
        default.into_iter().chain(self.quotas.iter().map(|(user, it)| (Some(&**user), *it)))
    }

    pub(super) fn apply(&mut self, command: SecurityCommand) {
        self.edition.0 += 1;
        match command {
            SecurityCommand::SetUser(name, user) => self.set_user(name, user),
            SecurityCommand::AddAcls(added) => {
                let acls = Arc::make_mut(&mut self.acls);
                added.into_iter().for_each(|acl| acls.insert(acl));
            }
            SecurityCommand::RemoveAcls(removed) => {
                let acls = Arc::make_mut(&mut self.acls);
                removed.iter().for_each(|acl| acls.remove(acl));
            }
            SecurityCommand::SetQuotas(None, quotas) => self.default_quotas = quotas,
            SecurityCommand::SetQuotas(Some(user), quotas) => {
                let all = Arc::make_mut(&mut self.quotas);
                match quotas == Quotas::default() {
                    true => all.remove(&user),
                    false => all.insert(user, quotas),
                };
            }
            SecurityCommand::SetDecoyKey(key) => self.decoy_key = Some(key),
        }
    }

    fn set_user(&mut self, name: String, user: Option<User>) {
        self.has_had_admin |= name == ADMIN;
        let (users, outlines) = (Arc::make_mut(&mut self.users), Arc::make_mut(&mut self.outlines));
        for outline in users.remove(&*name).iter().flat_map(|old| old.outlines()) {
            match outlines.get_mut(&outline) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(outlines.remove(&outline)),
            }
        }
        if let Some(user) = user {
            user.outlines().for_each(|outline| *outlines.entry(outline).or_default() += 1);
            users.insert(name.into(), user.into());
        }
    }

    /// Skips editions that a copy of the metadata may have missed.
    pub(super) fn skip(&mut self, editions: u64) {
        self.edition.0 += editions;
    }

    /// `None` while nothing has ever been set.
    pub(super) fn record(&self) -> Option<SecurityRecord> {
        (self.edition != SecurityEdition::default()).then(|| SecurityRecord {
            edition: self.edition,
            users: self.users().map(|(name, user)| (name.to_owned(), user.clone())).collect(),
            acls: self.acls().cloned().collect(),
            default_quotas: self.default_quotas,
            quotas: (*self.quotas).clone(),
            decoy_key: self.decoy_key.clone(),
            has_had_admin: self.has_had_admin,
        })
    }
}

impl From<SecurityRecord> for Security {
    fn from(record: SecurityRecord) -> Self {
        let SecurityRecord { edition, users, acls, default_quotas, quotas, decoy_key, .. } = record;
        let (quotas, has_had_admin) = (quotas.into(), record.has_had_admin);
        let mut security =
            Self { default_quotas, quotas, decoy_key, has_had_admin, ..Self::default() };
        users.into_iter().for_each(|(name, user)| security.set_user(name, Some(user)));
        security.apply(SecurityCommand::AddAcls(acls));
        Self { edition, ..security }
    }
}
