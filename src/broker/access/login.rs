//! Checking a client's claim to be a user.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::audit::{self, Entry};
use super::{Caller, Mechanism, Origin, Secret, Security, credentials, hasher};
use crate::config::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the user name or the password is wrong")]
    Refused,
    #[error("there are too many logins, or wrong passwords, at the moment; try again")]
    Busy,
}

/// What a login needs, on any thread.
pub struct Login<'a, S> {
    pub security: Arc<Security>,
    pub settings: &'a Settings,
    pub origin: Origin,
    /// The timer of the thread that waits.
    pub sleep: S,
}

impl<S: Fn(Duration) -> F, F: Future<Output = ()>> Login<'_, S> {
    pub async fn with_password(&self, name: &str, password: Secret) -> Result<Caller, LoginError> {
        let user = self.security.user(name);
        let mechanism = match user.is_some_and(|it| it.sha256.is_none() && it.sha512.is_some()) {
            true => Mechanism::Sha512,
            false => Mechanism::Sha256,
        };
        let known = credentials::real_or_decoy(&self.security, name, mechanism);
        self.with_proof(name, move || {
            let given = credentials::derive(mechanism, &known.salt, known.iterations, &password);
            given.stored_key == known.stored_key
        })
        .await
    }

    /// `verify` says whether a request was signed with the secret that it is given.
    pub async fn with_rocketmq_secret(
        &self,
        name: &str,
        verify: impl FnOnce(&[u8]) -> bool + Send + 'static,
    ) -> Result<Caller, LoginError> {
        let secret = self.security.user(name).and_then(|user| user.rocketmq_secret.clone());
        // Signing a large request takes time, which must pass for an unknown user too.
        let is_right =
            move || verify(secret.as_ref().map_or(b"-", Secret::expose)) && secret.is_some();
        self.with_proof(name, is_right).await
    }

    pub(super) async fn with_proof(
        &self,
        name: &str,
        is_right: impl FnOnce() -> bool + Send + 'static,
    ) -> Result<Caller, LoginError> {
        let (began, address, claimed) = (Instant::now(), self.origin.address, name.to_owned());
        let judged = hasher::run(&self.sleep, move |it| it.judge(address, &claimed, is_right));
        let (error, why) = match (judged.await, self.security.user(name)) {
            (Some(Some(true)), Some(user)) => {
                return Ok(Caller::logged_in(name, user, self.origin, self.settings));
            }
            (Some(Some(_)), Some(_)) => (LoginError::Refused, "the password or signature is wrong"),

            (Some(Some(_)), None) => (LoginError::Refused, "there is no such user"),
            (Some(None), _) => (LoginError::Busy, "there have been too many wrong guesses"),
            (None, _) => (LoginError::Busy, "too many logins are waiting"),
        };
        // An unknown name is left out: it may be a password in the wrong field.
        let user = self.security.user(name).map(|_| name);
        self.refuse(user, why, began).await;
        Err(error)
    }

    /// For a message that is no proper attempt.
    pub async fn reject(&self, why: &str) -> LoginError {
        self.refuse(None, why, Instant::now()).await;
        LoginError::Refused
    }

    /// Ends at the same time after `began`, however long hashing took.
    async fn refuse(&self, user: Option<&str>, why: &str, began: Instant) {
        crate::broker::monitor::REFUSED_LOGINS.count(self.origin.protocol);
        audit::refusal(Entry { user, origin: self.origin, what: format_args!("a login: {why}") });
        let delay = self.settings.connection_failed_authentication_delay;
        (self.sleep)(delay.saturating_sub(began.elapsed())).await;
    }
}
