//! Who a client is and what it may do, for every protocol. `docs/security.md` has the model.

mod audit;
mod caller;
mod changes;
mod credentials;
mod hasher;
mod login;
mod scram;

use std::sync::Arc;
use std::time::Duration;

use ringmq_io::Sleep;

pub use self::caller::{Caller, Denied, Origin, Protocol};
pub use self::credentials::credential_from_salted;
pub use self::login::{Login, LoginError};
pub use self::scram::Scram;
use super::Broker;
pub use crate::cluster::security::{
    ADMIN, Acl, AclFilter, CLUSTER_NAME, Credential, Expect, Mechanism, Operation, Pattern,
    PatternFilter, Permission, QuotaChange, Quotas, Resource, ResourceKind, Security,
    SecurityError, Update, User, UserChange, WILDCARD, check_user_name,
};
pub use crate::config::Secret;

impl Broker {
    /// For other threads, and for work that waits.
    pub fn security(&self) -> Arc<Security> {
        self.with_security(Arc::clone)
    }

    /// Touches no count that other cores share.
    #[inline]
    pub fn with_security<T>(&self, look: impl FnOnce(&Arc<Security>) -> T) -> T {
        look(self.0.metadata.borrow().security())
    }

    /// [`Caller::may`], with the current metadata.
    #[inline]
    pub fn permits(&self, caller: &Caller, operation: Operation, resource: Resource<'_>) -> bool {
        self.with_security(|security| caller.may(security, operation, resource))
    }

    /// [`Caller::check`], with the current metadata.
    #[inline]
    pub fn authorize(
        &self,
        caller: &Caller,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Denied> {
        self.with_security(|security| caller.check(security, operation, resource))
    }

    pub fn login(&self, origin: Origin) -> Login<'_, impl Fn(Duration) -> Sleep> {
        let sleep = |duration| self.io().sleep(duration);
        Login { security: self.security(), settings: self.settings(), origin, sleep }
    }
}
