//! What pulls and pops have in common: who may, how much they get, and how they wait.

use std::time::Duration;

use ringmq_io::Moment;
use ringmq_io::sync::Permit;
use ringmq_record::Offset;

use super::Request;
use crate::broker::Broker;
use crate::cluster::Topic;
use crate::rocketmq::RocketMq;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::session::Session;

/// A response takes no further message that would make it longer.
pub const MAX_BYTES: usize = 256 << 10;
/// What a client's frame has room for.
pub const MAX_MESSAGE_BYTES: usize = (16 << 20) - 4096;
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// A request of a user that is over its quota looks again after this, and is held at least as long.
pub const QUOTA_WAIT: Duration = Duration::from_secs(1);
/// A waiting request, and its task.
const WAITING_BYTES: usize = 4096;
/// Without memory for a wait, a request keeps its admission, and so waits only this long.
const CRAMPED_WAIT: Duration = Duration::from_millis(200);

pub fn check_group(front: &RocketMq, session: &Session, group: &str) -> Result<(), Refusal> {
    let settings = front.group_settings(group)?;
    let is_broadcast =
        || front.broker.terms(session.line(), group).is_some_and(|it| it.is_broadcast);
    let forbidden = match settings.may_consume {
        false => "consume",
        true if !settings.may_broadcast && is_broadcast() => "consume by broadcast",
        true => return Ok(()),
    };
    Err(Refusal::new(Status::NO_PERMISSION, format!("group {group} may not {forbidden}")))
}

pub fn check_readable(topic: &Topic) -> Result<(), Refusal> {
    let remark = || format!("topic {} may not be read", topic.name());
    topic
        .queues()
        .may_read
        .then_some(())
        .ok_or_else(|| Refusal::new(Status::NO_PERMISSION, remark()))
}

pub fn too_large(offset: Offset) -> Refusal {
    let remark = format!("the message at offset {offset} is too large for a frame of 16 MiB");
    Refusal::new(Status::SYSTEM_ERROR, remark)
}

/// How long a request may wait for messages, and the memory that it holds meanwhile.
pub struct Wait {
    pub deadline: Moment,
    pub has_begun: bool,
    admitted: Option<Request>,
    memory: Option<Permit>,
}

impl Wait {
    pub fn new(request: Request, deadline: Moment) -> Self {
        Self { deadline, has_begun: false, admitted: Some(request), memory: None }
    }

    /// The first call trades the request's admission for memory that is meant for long waits.
    pub fn begin(&mut self, broker: &Broker, more_bytes: usize) {
        if std::mem::replace(&mut self.has_begun, true) {
            return;
        }
        self.memory = broker.memory().waiting_fetches.try_acquire(WAITING_BYTES + more_bytes);
        match self.memory {
            Some(_) => drop(self.admitted.take()),
            None => self.deadline = self.deadline.min(broker.io().now() + CRAMPED_WAIT),
        }
    }
}
