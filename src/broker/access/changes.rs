//! Changing users, ACLs and quotas. Front ends check the caller's permission first.

use super::{
    ADMIN, Acl, Caller, Expect, Mechanism, QuotaChange, Secret, SecurityError, Update, UserChange,
    credentials, hasher,
};
use crate::broker::{Broker, ServiceError};
use crate::cluster::security::{ACLS_AT_ONCE, SecurityChange};
use crate::cluster::{ChangeError, Request};
use crate::config::Auth;

type Outcome<T> = Result<T, ChangeError>;

impl Broker {
    async fn change_security(&self, change: SecurityChange) -> Outcome<()> {
        self.ask_controller(Request::Security(change.into())).await.map(drop)
    }

    /// The change that gives a user a password, for every mechanism.
    async fn hash_password(&self, name: String, password: Update<Secret>) -> Outcome<UserChange> {
        let [sha256, sha512] = match password {
            Update::Keep => [Update::Keep, Update::Keep],
            Update::Remove => [Update::Remove, Update::Remove],
            Update::Set(password) if (1..=Secret::MAX_BYTES).contains(&password.expose().len()) => {
                let hash = move |_: &mut _| {
                    Mechanism::ALL.map(|it| Update::Set(credentials::create(it, &password)))
                };
                hasher::run(|pause| self.io().sleep(pause), hash)
                    .await
                    .ok_or(SecurityError::Busy)?
            }
            Update::Set(_) => {
                let fault = format!("a password must have 1 to {} bytes", Secret::MAX_BYTES);
                return Err(SecurityError::Invalid(fault).into());
            }
        };
        Ok(UserChange { name, sha256, sha512, ..UserChange::default() })
    }

    pub async fn set_user(
        &self,
        caller: &Caller,
        name: String,
        password: Update<Secret>,
        rocketmq_secret: Update<Secret>,
        expect: Expect,
    ) -> Outcome<()> {
        let change = self.hash_password(name, password).await?;
        self.change_user(caller, UserChange { rocketmq_secret, expect, ..change }).await
    }

    /// Its ACLs and quotas stay.
    pub async fn delete_user(&self, caller: &Caller, name: String) -> Outcome<()> {
        self.set_user(caller, name, Update::Remove, Update::Remove, Expect::Existing).await
    }

    pub async fn change_user(&self, caller: &Caller, change: UserChange) -> Outcome<()> {
        let name = change.name.clone();
        let parts = [
            verb(&change.sha256).map(|verb| format!("{verb} {}", Mechanism::Sha256)),
            verb(&change.sha512).map(|verb| format!("{verb} {}", Mechanism::Sha512)),
            verb(&change.rocketmq_secret).map(|verb| format!("{verb} the RocketMQ secret")),
        ];
        self.change_security(SecurityChange::User(change.into())).await?;
        let parts = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        match self.security().user(&name) {
            Some(user) if user.created == user.changed => {
                caller.record(format_args!("created user {name:?}: {parts}"));
            }
            Some(_) => caller.record(format_args!("changed user {name:?}: {parts}")),
            None => caller.record(format_args!("deleted user {name:?}")),
        }
        Ok(())
    }

    /// Adding one that exists changes nothing.
    pub async fn add_acls(&self, caller: &Caller, acls: Vec<Acl>) -> Outcome<()> {
        acls.iter().try_for_each(Acl::check)?;
        for some in acls.chunks(ACLS_AT_ONCE) {
            self.change_security(SecurityChange::AddAcls(some.to_vec())).await?;
            some.iter().for_each(|acl| caller.record(format_args!("added the ACL {acl}")));
        }
        Ok(())
    }

    /// Gives those that were removed.
    pub async fn remove_acls_if(
        &self,
        caller: &Caller,
        is_meant: impl Fn(&Acl) -> bool,
    ) -> Outcome<Vec<Acl>> {
        // An ACL that this node has not heard of yet must go too.
        let metadata = self.latest_metadata().await?;
        let acls: Vec<_> = metadata.security().acls().filter(|it| is_meant(it)).cloned().collect();
        for some in acls.chunks(ACLS_AT_ONCE) {
            self.change_security(SecurityChange::RemoveAcls(some.to_vec())).await?;
            some.iter().for_each(|acl| caller.record(format_args!("removed the ACL {acl}")));
        }
        Ok(acls)
    }

    /// For a user, or the default.
    pub async fn set_quotas(
        &self,
        caller: &Caller,
        user: Option<String>,
        change: QuotaChange,
    ) -> Outcome<()> {
        let whose = user.as_ref().map_or("the default user".into(), |it| format!("user {it:?}"));
        self.change_security(SecurityChange::Quotas(user, change)).await?;
        let QuotaChange { produce_bytes, fetch_bytes, connections } = change;
        for (quota, update) in
            [("produce", produce_bytes), ("fetch", fetch_bytes), ("connection", connections)]
        {
            match update {
                Update::Keep => {}
                Update::Set(value) => {
                    caller.record(format_args!("set the {quota} quota of {whose} to {value}"));
                }
                Update::Remove => {
                    caller.record(format_args!("removed the {quota} quota of {whose}"))
                }
            }
        }
        Ok(())
    }

    /// Acts on `admin.password`, once the node is in its cluster. It may wait for other nodes for
    /// ever.
    pub async fn set_up_admin(&self) -> Result<(), ServiceError> {
        let settings = self.settings();
        let Some(password) = &settings.admin_password else { return self.check_for_users() };
        if settings.auth == Auth::Off {
            tracing::warn!("admin.password is set, but nobody needs a login without auth=required");
        }
        let expect = if settings.admin_password_reset { Expect::Any } else { Expect::NoAdminYet };
        while expect == Expect::Any || self.security().awaits_admin() {
            let change = self.hash_password(ADMIN.to_owned(), Update::Set(password.clone())).await;
            let change = UserChange { expect, ..change.map_err(ServiceError::Admin)? };
            match self.change_security(SecurityChange::User(change.into())).await {
                Ok(()) if expect == Expect::Any => tracing::warn!(
                    target: "audit",
                    "audit: reset the password of user {ADMIN:?}; now turn admin.password.reset off"
                ),
                Ok(()) => {
                    tracing::info!(target: "audit", "audit: created user {ADMIN:?} from admin.password")
                }
                // Another node was first.
                Err(ChangeError::Security(SecurityError::UserExists)) => {}
                Err(error) if error.is_passing() && !self.metadata().is_alone() => {
                    tracing::warn!("cannot store admin.password yet: {error}");
                    self.io().sleep(settings.peer_timeout).await;
                    continue;
                }
                Err(error) => return Err(ServiceError::Admin(error)),
            }
            break;
        }
        Ok(())
    }

    /// Another node of a cluster may have been given the password.
    fn check_for_users(&self) -> Result<(), ServiceError> {
        let settings = self.settings();
        let takes_certificates = settings.tls_client_ca.is_some();
        if settings.auth == Auth::Off || takes_certificates || self.security().has_users() {
            return Ok(());
        }
        if settings.peers.is_none() && self.metadata().is_alone() {
            return Err(ServiceError::NoUsers);
        }
        tracing::warn!("{}", ServiceError::NoUsers);
        Ok(())
    }
}

fn verb<T>(update: &Update<T>) -> Option<&'static str> {
    match update {
        Update::Keep => None,
        Update::Set(_) => Some("set"),
        Update::Remove => Some("removed"),
    }
}
