//! Holds each user to its byte rates and its number of connections, on this node.

use std::cell::RefCell;
use std::time::Duration;

use super::Broker;
use crate::config::Auth;
use crate::net::usage::{Account, Enrolment, Flow, Pause};
use crate::net::{Connection, ShardId, Tally};

/// The shard that opens accounts. Only a connection's first request goes there.
const REGISTRAR: ShardId = ShardId(0);
/// A long pause is cut into these, to notice a new quota or a client that has left.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// By user. `None` is all who have not logged in.
pub(super) type Accounts = RefCell<Tally<Option<Box<str>>, Account>>;

#[derive(Debug, thiserror::Error)]
#[error("{} the {limit} connections that the quota allows on this node", match user {
    Some(user) => format!("user {user:?} has"),
    None => "clients without a login have".to_owned(),
})]
pub struct TooManyConnections {
    user: Option<Box<str>>,
    limit: u64,
}

impl Broker {
    /// Whether the connection has yet to be counted against `user`.
    pub fn is_uncounted(&self, connection: &Connection, user: Option<&str>) -> bool {
        let enrolment = connection.usage.enrolment.borrow();
        let has_yet_to_log_in = user.is_none() && self.settings().auth == Auth::Required;
        !has_yet_to_log_in && enrolment.as_ref().is_none_or(|it| it.user.as_deref() != user)
    }

    /// Counts the connection, and its bytes from now on, against `user` and nobody else.
    pub async fn admit_to_quotas(
        &self,
        connection: &Connection,
        user: Option<&str>,
    ) -> Result<(), TooManyConnections> {
        let own = self.metadata().security().quotas_of(user).connections;
        let limit = own.or(self.settings().max_connections_per_user.map(u64::from));
        let user = user.map(Box::from);
        let key = user.clone();
        let open = move |broker: &Broker| {
            std::future::ready(broker.0.accounts.borrow_mut().take(key, limit, Account::is_in_use))
        };
        let Some(account) = self.begin_on(REGISTRAR, open).await.await else {
            return Err(TooManyConnections { user, limit: limit.unwrap_or_default() });
        };
        connection.usage.enrolment.replace(Some(Enrolment { user, account }));
        Ok(())
    }

    /// The bytes a second that the connection's user is allowed, if there is a limit.
    pub fn quota(&self, connection: &Connection, flow: Flow) -> Option<u64> {
        let enrolment = connection.usage.enrolment.borrow();
        let own = self.metadata().security().quotas_of(enrolment.as_ref()?.user.as_deref());
        let (own, default) = match flow {
            Flow::Produce => (own.produce_bytes, self.settings().quota_producer_default),
            Flow::Fetch => (own.fetch_bytes, self.settings().quota_consumer_default),
        };
        own.or(default.map(|rate| rate as u64))
    }

    /// Counts `bytes`, and says how long the user must wait to be within its quota again.
    pub fn charge(&self, connection: &Connection, flow: Flow, bytes: usize) -> Duration {
        let enrolment = connection.usage.enrolment.borrow();
        match enrolment.as_ref().zip(self.quota(connection, flow)) {
            Some((enrolment, rate)) => enrolment.account.bucket(flow).take(bytes, rate),
            None => Duration::ZERO,
        }
    }

    /// [Charges](Self::charge) the user, and has the connection wait that long before its next request is read.
    pub fn throttle(&self, connection: &Connection, flow: Flow, bytes: usize) -> Duration {
        let delay = self.charge(connection, flow, bytes);
        if !delay.is_zero() {
            let until = self.io().now() + delay;
            connection.usage.pause.set(self.quota(connection, flow).map(|rate| Pause {
                until,
                flow,
                rate,
            }));
        }
        delay
    }

    /// Before a request is read, so that a client that is held up holds no memory.
    pub async fn sit_out_pause(&self, connection: &Connection, Pause { until, flow, rate }: Pause) {
        let io = self.io();
        while io.now() < until && self.quota(connection, flow) == Some(rate) {
            io.sleep_until(until.min(io.now() + LONGEST_SLEEP)).await;
            if io.now() < until && connection.is_closed_by_peer() {
                return;
            }
        }
    }
}
