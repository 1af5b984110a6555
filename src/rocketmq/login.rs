//! Who sends on a connection. There is no request to log in with: each one is signed, unless the
//! connection has a client certificate.

use std::cell::{Cell, Ref, RefCell};
use std::net::SocketAddr;

use futures_lite::future::{block_on, pending};
use ringmq_io::Moment;
use ringmq_io::sync::Signal;

use super::codes::{Refusal, Status};
use super::command::Command;
use super::signature::{ACCESS_KEY, Key};
use crate::broker::Broker;
use crate::broker::access::{Caller, Denied, LoginError, Operation, Origin, Protocol, Resource};
use crate::config::Auth;

pub struct Identity {
    broker: Broker,
    certified: Option<Caller>,
    /// The sender of the last request that was let in.
    caller: RefCell<Caller>,
    /// When the connection ends, unless it has sent a request that is let in.
    deadline: Cell<Option<Moment>>,
    deadline_is_set: Signal,
}

impl Identity {
    pub fn new(broker: &Broker, peer: SocketAddr, certificate_name: Option<&str>) -> Self {
        let (origin, settings) = (Origin::new(peer.ip(), Protocol::RocketMq), broker.settings());
        let certified = certificate_name.map(|name| Caller::certified(name, origin, settings));
        let caller = certified.clone().unwrap_or_else(|| Caller::anonymous(origin, settings));
        let identity = Self {
            broker: broker.clone(),
            certified,
            caller: caller.into(),
            deadline: Cell::new(None),
            deadline_is_set: Signal::default(),
        };
        if settings.auth == Auth::Required && identity.certified.is_none() {
            identity.start_deadline();
        }
        identity
    }

    pub fn caller(&self) -> Ref<'_, Caller> {
        self.caller.borrow()
    }

    /// Whether it has yet to log in, or its last request failed to.
    pub fn is_stranger(&self) -> bool {
        self.deadline.get().is_some()
    }

    fn start_deadline(&self) {
        let deadline = self.broker.io().now() + self.broker.settings().connections_max_login;
        self.deadline.set(self.deadline.get().or(Some(deadline)));
        self.deadline_is_set.notify();
    }

    /// Returns once the connection has been a stranger for too long.
    pub async fn overdue(&self) {
        let io = self.broker.io();
        loop {
            self.deadline_is_set.until(|| self.is_stranger()).await;
            match self.deadline.get() {
                Some(deadline) if deadline > io.now() => {
                    _ = io.before(deadline, pending::<()>()).await
                }
                _ => return,
            }
        }
    }

    /// Lets a request in, and makes its sender the connection's caller.
    pub async fn authenticate(&self, command: &Command) -> Result<(), Refusal> {
        let outcome = match command.fields.get(ACCESS_KEY) {
            Some(name) if self.is_signed_as_before(name, command).await => Ok(()),
            Some(name) => Box::pin(self.log_in(name, command)).await,
            None => Box::pin(self.take_unsigned(command)).await,
        };
        match outcome {
            Ok(()) => self.deadline.set(None),
            Err(_) => self.start_deadline(),
        }
        outcome
    }

    /// The usual case, which needs neither another thread nor a count of guesses.
    async fn is_signed_as_before(&self, name: &str, command: &Command) -> bool {
        let keyed = self.broker.with_security(|security| {
            let caller = self.caller();
            let is_same = caller.name() == Some(name)
                && caller.is_admitted(security)
                && caller.has_same_secrets(security);
            security
                .user(name)
                .filter(|_| is_same)?
                .rocketmq_secret
                .as_ref()
                .map(|it| Key::new(it.expose()))
        });
        let Some(key) = keyed else { return false };
        key.has_signed(command, async || self.broker.io().share_time().await).await
    }

    async fn log_in(&self, name: &str, command: &Command) -> Result<(), Refusal> {
        let (origin, command) = (self.caller().origin(), command.clone());
        let verify =
            move |secret: &[u8]| block_on(Key::new(secret).has_signed(&command, async || ()));
        match self.broker.login(origin).with_rocketmq_secret(name, verify).await {
            Ok(caller) => drop(self.caller.replace(caller)),
            Err(LoginError::Refused) => {
                let remark =
                    "the signature is wrong, or no user with a RocketMQ secret has this AccessKey";
                return Err(Refusal::new(Status::NO_PERMISSION, remark));
            }
            Err(busy @ LoginError::Busy) => return Err(Refusal::new(Status::SYSTEM_BUSY, busy)),
        }
        Ok(())
    }

    async fn take_unsigned(&self, command: &Command) -> Result<(), Refusal> {
        if let Some(certified) = &self.certified {
            self.caller.replace(certified.clone());
            return Ok(());
        }
        self.caller().record_refusal(format_args!("request {} is not signed", command.code));
        let delay = self.broker.settings().connection_failed_authentication_delay;
        self.broker.io().sleep(delay).await;
        let remark = "the request is not signed, and this node has auth=required: give the client \
            an access key and a secret key, in Java with AclClientRPCHook";
        Err(Refusal::new(Status::NO_PERMISSION, remark))
    }

    /// For filtering a list: a no is not audited.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.broker.permits(&self.caller(), operation, resource)
    }

    pub fn require(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Refusal> {
        let checked = self.broker.authorize(&self.caller(), operation, resource);
        checked.map_err(|denied| forbidden(denied, resource))
    }

    /// For a topic that the request did not name, and that the refusal must not name either.
    pub fn require_unnamed(&self, operation: Operation, topic: &str) -> Result<(), Refusal> {
        let checked = self.broker.authorize(&self.caller(), operation, Resource::Topic(topic));
        checked.map_err(|denied| Refusal::new(Status::NO_PERMISSION, denied))
    }

    pub fn require_creation(&self, topic: &str) -> Result<(), Refusal> {
        let checked = self.caller().check_create_topic(&self.broker.security(), topic);
        checked.map_err(|denied| forbidden(denied, Resource::Topic(topic)))
    }
}

fn forbidden(denied: Denied, resource: Resource<'_>) -> Refusal {
    Refusal::new(Status::NO_PERMISSION, denied.about(resource))
}
